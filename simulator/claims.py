"""What the ledger says, read from its file. The model holds this against the world."""

import re
import sqlite3
from contextlib import closing
from typing import NamedTuple

NEVER_HAPPENED = ("not_sent", "rejected", "absent", "cancelled")
IN_DOUBT = ("in_flight", "unknown")
REVERSED = ("undone", "compensated")

_EFFECTS = """
SELECT effects.id, state, undoes, tool, expired, effects.run, coalesce(
    json_extract(intent, '$.key'), CAST(data AS TEXT), json_extract(observations.body, '$.what'), ''
)
FROM effects LEFT JOIN payloads ON digest = json_extract(intent, '$.arguments')
LEFT JOIN observations ON observations.id = json_extract(intent, '$.observed') ORDER BY seq
"""


class Claim(NamedTuple):
    effect: str
    state: str
    undoes: str | None
    tool: str
    expired: bool
    run: str
    mark: str | None


def read(state, earlier):
    """An expired effect's arguments are gone, so its mark comes from an `earlier` reading."""
    with closing(sqlite3.connect(state / "ledger.sqlite3")) as ledger:
        rows = ledger.execute(_EFFECTS).fetchall()
    known = {claim.effect: claim.mark for claim in earlier}
    marks = (re.search(r"\bm\d+\b", row[6]) for row in rows)
    return [
        Claim(*row[:6], mark[0] if mark else known.get(row[0]))
        for row, mark in zip(rows, marks, strict=True)
    ]
