"""Giving a statement the rows of a file.

SQLite does not say which column a parameter is for, so that is read from the statement's text.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from counterfoil.tools.sql import named_rows
from counterfoil.tools.sql.adapter import Catalog, Refused
from counterfoil.tools.sql.statements import Statement
from counterfoil.tools.sql.tokens import Token, split, tokens

_OF_THE_STATEMENT = re.compile(r"no such |has no column|syntax error|values (for|were supplied)")


@contextmanager
def values(catalog: Catalog, statement: Statement) -> Iterator[Iterator[list[str | None]] | None]:
    """Yield the values of the statement's file, if it has one, and name the line in a refusal."""
    if (rows := statement.rows) is None:
        yield None
        return
    types, line = _declared(catalog, statement), 0

    def each() -> Iterator[list[str | None]]:
        nonlocal line
        for line, cells in rows.values(types):  # noqa: B007 - it is read after a refusal
            yield cells

    try:
        yield each()
    except Refused as refusal:
        if not _OF_THE_STATEMENT.search(refusal.message):
            rows.blame(refusal, line)
        raise


def _declared(catalog: Catalog, statement: Statement) -> dict[int, str]:
    """Return by position the column type of each parameter that is stored or compared bare."""
    written = named_rows.table_of(statement)
    if not (table := written and catalog.resolve(written)):
        return {}
    types = {column.lower(): kind for column, kind in catalog.columns(table).items()}
    found = list(tokens(f"{statement.sql}\n,", "sqlite"))
    stored = catalog.table(table)
    in_order = (
        [column.lower() for column in stored.declared(tuple(stored.columns))] if stored else []
    )
    return {
        int(value.text[1:]) - 1: types[column]
        for column, value in (*_assigned(found), *_inserted(found, in_order))
        if column in types and value.kind == "place" and value.text[1:].isdigit()
    }


def _assigned(found: Sequence[Token]) -> Iterator[tuple[str, Token]]:
    for column, sign, value, then in zip(found, found[1:], found[2:], found[3:], strict=False):
        if sign.text == "=" and (then.kind == "word" or then.text in ",)"):
            yield column.plain, value


def _inserted(found: Sequence[Token], columns: Sequence[str]) -> Iterator[tuple[str, Token]]:
    sql_words = [token.text.lower() for token in found]
    if "into" not in sql_words:
        return
    start = sql_words.index("into")
    ends = (pos for pos in range(start, len(found)) if sql_words[pos] in ("values", "select"))
    if (end := next(ends, None)) is None:
        return
    if "(" in sql_words[start:end]:
        listed = found[sql_words.index("(", start) + 1 : end - 1]
        columns = [token.plain for token in listed if token.text != ","]
    # The list's closing bracket, or a word such as WHERE, is what follows its last item.
    items = split(found[end + 1 + (sql_words[end] == "values") :], ",")
    for column, (value, *rest) in zip(columns, items, strict=False):
        if not rest or rest[0].kind == "word" or rest[0].text == ")":
            yield column, value
