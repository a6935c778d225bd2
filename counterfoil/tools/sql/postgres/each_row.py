"""Running a statement once for each row of a file, without waiting for each reply."""

import time
from collections.abc import Sequence
from itertools import islice

from psycopg.pq.abc import PGresult

from counterfoil.support.errors import Failure
from counterfoil.tools.sql.csv_rows import CsvRows
from counterfoil.tools.sql.postgres.session import Session

_BATCH_ROWS = 1000
_TYPES = """
SELECT format_type(CASE typtype WHEN 'd' THEN typbasetype ELSE oid END, NULL)
FROM unnest($1::oid[]) WITH ORDINALITY given(oid, pos) JOIN pg_type USING (oid) ORDER BY pos
"""


def types_of(session: Session, described: PGresult) -> dict[int, str]:
    """Return by position the types of a described statement's parameters."""
    oids = ",".join(str(described.param_type(pos)) for pos in range(described.nparams))
    return {pos: name for pos, (name,) in enumerate(session.run(_TYPES, f"{{{oids}}}"))}


def execute(
    session: Session, sql: str, rows: CsvRows, texts: Sequence[str | None], oids: Sequence[int]
) -> None:
    """Run `sql` for each row. `texts` and `oids` are its parameters, the file's as NULL."""
    deadline = time.monotonic() + session.limits.timeout_seconds
    pending = rows.values(types_of(session, session.describe(sql, oids)))
    with session.with_watchdog():
        while batch := list(islice(pending, _BATCH_ROWS)):
            if time.monotonic() > deadline:
                raise session.limits.exceeded()
            params = [[*cells, *texts[len(cells) :]] for _, cells in batch]
            done = 0
            try:
                for _ in session.send_many(sql, params, oids):
                    done += 1
            except Failure as failure:
                rows.blame(failure, batch[done][0])
                raise
