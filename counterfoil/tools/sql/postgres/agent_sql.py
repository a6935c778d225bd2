"""Running an agent's statement, with its parameters and its result as JSON."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import chain

from psycopg.postgres import types
from psycopg.pq.abc import PGresult

from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, clip
from counterfoil.tools.sql.adapter import MAX_VALUE_BYTES, value_too_large
from counterfoil.tools.sql.postgres import each_row
from counterfoil.tools.sql.postgres.session import Session, rows_of
from counterfoil.tools.sql.statements import Statement
from counterfoil.tools.sql.values import RESULT_CHARACTERS, as_text, compact, from_json, page

_FETCHED_CELLS = 1000
_READERS: dict[int, Callable[[str], object]] = {
    **{types[name].oid: int for name in ("int2", "int4", "int8", "oid")},
    **{types[name].oid: float for name in ("float4", "float8")},
    types["bool"].oid: lambda text: text == "t",
    types["bytea"].oid: lambda text: bytes.fromhex(text[2:]),
}
_JSON = (types["json"].oid, types["jsonb"].oid)
_QUERIES = ("select", "with", "values", "table", "(")


def send(session: Session, sql: str, params: Sequence[Json]) -> PGresult:
    """Run a statement under the time limit, and return libpq's result."""
    bound = _bind(session, sql, params)
    with session.with_watchdog():
        return session.send(sql, *bound)


def execute(session: Session, statement: Statement) -> Json:
    """Run a write to its end. Of any rows that it returns, keep only those that fit in a result."""
    bound = _bind(session, statement.sql, statement.params)
    if statement.rows:
        each_row.execute(session, statement.sql, statement.rows, *bound)
        return None
    with session.with_watchdog(), closing(session.stream(statement.sql, *bound)) as stream:
        results = map(_within_limit, stream)
        first = next(results)
        returned = to_result(session, first, results) if first.nfields else None
        deque(results, maxlen=0)
    return returned


def _within_limit(result: PGresult) -> PGresult:
    positions = range(result.nfields if result.ntuples else 0)
    if sum(len(result.get_value(0, pos) or b"") for pos in positions) > MAX_VALUE_BYTES:
        raise value_too_large()
    return result


def describe(session: Session, sql: str, params: Sequence[Json]) -> PGresult:
    """Return a statement's parameters and columns, without running it."""
    return session.describe(sql, [_type_of(from_json(value)) for value in params])


def validate(session: Session, statement: Statement) -> None:
    """Raise if a statement or the values of its file are wrong, without running it."""
    described = describe(session, statement.sql, statement.params)
    if statement.rows:
        deque(statement.rows.values(each_row.types_of(session, described)), maxlen=0)


def _bind(session: Session, sql: str, params: Sequence[Json]) -> tuple[list[str | None], list[int]]:
    """Return the parameters as text, and their type OIDs."""
    values = [from_json(value) for value in params]
    oids = [_type_of(value) for value in values]
    if any(isinstance(value, list) for value in values):
        # A list is an array, unless the statement wants JSON there.
        wanted = session.describe(sql, oids)
        oids = [wanted.param_type(pos) for pos in range(wanted.nparams)]
    texts = [
        compact(value) if isinstance(value, list) and oid in _JSON else _text(value)
        for value, oid in zip(values, oids, strict=True)
    ]
    if any("\0" in text for text in texts if text):
        raise Failure("invalid_arguments", "PostgreSQL's text cannot hold a NUL character.")
    return texts, oids


def _type_of(value: object) -> int:
    """Return the type OID that the value would have as a literal. For a string, 0: inferred."""
    if isinstance(value, bool | bytes):
        return types["bool" if isinstance(value, bool) else "bytea"].oid
    if isinstance(value, int) and abs(value) < 2**63:
        return types["int4" if abs(value) < 2**31 else "int8"].oid
    return types["numeric"].oid if isinstance(value, int | float) else 0


def _text(value: Json) -> str | None:
    if isinstance(value, list):
        return "{" + ",".join(map(_element, value)) + "}"
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    return as_text(value)


def _element(value: Json) -> str:
    text = _text(from_json(value))
    if text is None or isinstance(value, list):
        return text or "NULL"
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def to_result(
    session: Session,
    first: PGresult,
    more: Iterator[PGresult] | None = None,
    named: PGresult | None = None,
) -> Json:
    """Convert libpq's results to a tool's result. `named` supplies the column names, if given."""
    positions = range(first.nfields)
    readers = [_READERS.get(first.ftype(pos), str) for pos in positions]
    rows = (
        [None if text is None else read(text) for read, text in zip(readers, row, strict=True)]
        for result in chain([first], more or ())
        for row in rows_of(result)
    )
    columns = [((named or first).fname(pos) or b"").decode() for pos in positions]
    return page(columns, rows, session.limits.max_rows)


def query(session: Session, statement: Statement) -> Json:
    """Run a read-only query.

    Call it inside a savepoint that is rolled back. There, no code can switch read-only mode off.
    """
    if statement.verb not in (*_QUERIES, "show", "explain"):
        message = f"sql_query only reads, and does not run {clip(statement.verb, 40)!r}."
        hint = "It takes SELECT, WITH, VALUES, TABLE, SHOW and EXPLAIN. Use sql_execute to write."
        raise Failure("rejected", message, hint=hint)
    session.use_original_settings(timed=True)
    session.script("SET LOCAL transaction_read_only = on")
    if statement.verb not in _QUERIES:
        return to_result(session, send(session, statement.sql, statement.params))
    columns = describe(session, statement.sql, statement.params)
    declare = f"DECLARE asked NO SCROLL CURSOR FOR {_with_values_cut(statement.sql, columns)}"
    send(session, declare, statement.params)

    def fetches() -> Iterator[PGresult]:
        # Fetch few rows at first, since the server computes every requested row, however large.
        rows = 8
        while True:
            yield (result := session.send(f"FETCH {rows} FROM asked"))
            if result.ntuples < rows:
                return
            rows = min(rows + 4 + rows // 2, _FETCHED_CELLS // (columns.nfields or 1) + 1)

    with session.with_watchdog():
        results = fetches()
        return to_result(session, next(results), results, columns)


def _with_values_cut(sql: str, columns: PGresult) -> str:
    """Wrap a query so that the server cuts each value that is too long for a result."""
    names, cells, room = [f"c{pos}" for pos in range(columns.nfields)], [], RESULT_CHARACTERS + 1
    for pos, name in enumerate(names):
        if columns.ftype(pos) == types["bytea"].oid:
            cells.append(f"substr({name}, 1, {room})")
        elif columns.fsize(pos) < 0:
            cells.append(f"CASE num_nulls({name}) WHEN 0 THEN left(concat({name}), {room}) END")
        else:
            cells.append(name)
    if cells == names:
        return sql
    # OFFSET makes the server compute each value once, however often it is used.
    inner = f"SELECT * FROM ({sql}\n) asked({', '.join(names)}) OFFSET 0"
    return f"SELECT {', '.join(cells)} FROM ({inner}) asked"
