"""Telling from its text whether a statement, or a trigger, looks only at rows that it names."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from counterfoil.support.values import Json
from counterfoil.tools.sql import targets
from counterfoil.tools.sql.statements import Statement
from counterfoil.tools.sql.tokens import Dialect, Token, split, tokens

READS_LAST_WRITE = re.compile(r"(?i)\b(lastval|currval|last_insert_rowid|(total_)?changes)\s*\(")
"""Matches the functions whose result depends on the connection's previous write."""
ON_COLLISION = {"conflict", "ignore", "replace"}
"""The words by which a write may go on when another row has its unique value."""
_READING = {"table", "using", "execute", "call", "update", "delete", "merge"}


def named_cells(statement: Statement) -> dict[str, Json] | None:
    """Return the values by which an UPDATE or a DELETE picks its rows, by lower-case column.

    For an INSERT that is empty. Returns `None` if the statement may read any other row.
    """
    found = statement.tokens
    if READS_LAST_WRITE.search(statement.sql):
        return None
    if statement.verb in ("insert", "replace"):
        own_row = [token for token in found if token.plain != "update"]
        return None if _reads_tables(own_row) else {}
    if statement.verb not in ("update", "delete") or _reads_tables(found[2:]):
        return None
    cells: dict[str, Json] = {}
    for column, value in _equalities(found):
        if len(value) == 1:
            cells.update((column, given) for given in _value_of(statement, value[0]))
    return cells or None


def table_of(statement: Statement) -> str:
    """Return the table of an INSERT, an UPDATE or a DELETE, as it is written."""
    word = {"update": "update", "delete": "from"}.get(statement.verb, "into")
    return targets.after(statement, word).sql_name


def code_reads_rows(code: str, dialect: Dialect) -> bool:
    """Whether a function's body or an expression may depend on what tables hold."""
    found = list(tokens(code, dialect))
    collides = any(token.kind == "word" and token.plain in ON_COLLISION for token in found)
    return collides or _reads_tables(found) or bool(READS_LAST_WRITE.search(code))


def trigger_reads_rows(code: str, table: str, keys: Collection[str]) -> bool:
    """Whether a SQLite trigger may depend on more than the row that fires it.

    `keys` are the columns that each identify a row of its table, in lower case.
    """
    found = list(tokens(code, "sqlite"))
    body = found[next(pos for pos, token in enumerate(found) if token.plain == "on") :]
    begin = next(pos for pos, token in enumerate(body) if token.text.lower() == "begin")
    for part in (body[:begin], *split(body[begin + 1 :], ";")):
        updates_its_row = [token.plain for token in part[:2]] == ["update", table.lower()] and any(
            column in keys and [token.plain for token in value[1:]] == [".", column]
            for column, value in _equalities(part)
            if value and value[0].plain in ("new", "old")
        )
        rest = part[1:] if updates_its_row else part
        if code_reads_rows(" ".join(token.text for token in rest), "sqlite"):
            return True
    return False


def _reads_tables(found: Sequence[Token]) -> bool:
    plain = ["", *(token.plain if token.kind in ("word", "mark") else "" for token in found), ""]
    # On SQLite, IN can be followed by a table's name.
    return any(
        word in _READING
        or (word == "from" and before != "distinct")
        or (before == "in" and word != "(")
        for before, word in pairwise(plain)
    )


def _equalities(found: Sequence[Token]) -> Iterator[tuple[str, Sequence[Token]]]:
    """Yield each `column = value` that a WHERE clause requires of all its rows."""
    found = [t._replace(text=t.plain) if t.kind == "word" else t for t in found]
    clauses = split(split(found, "returning")[0], "where")
    if len(clauses) != 2 or {"or", "between", "case"} & {token.text for token in clauses[1]}:
        return
    for condition in split([token for token in clauses[1] if token.text != ";"], "and"):
        if len(condition) > 2 and condition[1].text == "=":
            yield condition[0].plain, condition[2:]


def _value_of(statement: Statement, token: Token) -> list[Json]:
    """Return the value of a literal or a parameter as a list of one, or else an empty list."""
    if token.kind == "place":
        places = [other for other in statement.tokens if other.kind == "place"]
        numbered = token.text[1:].isdigit()
        pos = int(token.text[1:]) - 1 if numbered else places.index(token)
        return list(statement.params[pos : pos + 1])
    return list(literals([token]))


def literals(found: Sequence[Token]) -> Iterator[Json]:
    """Yield the plain strings and whole numbers among these tokens."""
    for token in found:
        if token.kind == "text" and token.text.startswith("'"):
            yield token.text[1:-1].replace("''", "'")
        elif token.text.isdigit():
            yield token.text
