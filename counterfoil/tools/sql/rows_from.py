"""The script of a call, whose statement may run once for each row of a CSV file."""

from dataclasses import replace

from counterfoil.registry.contract import Blobs, Call
from counterfoil.support.errors import Failure
from counterfoil.support.values import counted
from counterfoil.tools.sql import scripts, statements
from counterfoil.tools.sql.csv_rows import CsvRows
from counterfoil.tools.sql.rows import check_size
from counterfoil.tools.sql.scripts import Script, Step
from counterfoil.tools.sql.tokens import Dialect, tokens

_WRITES = ("insert", "replace", "update", "delete", "merge")


def script_of(call: Call, blobs: Blobs, dialect: Dialect) -> Script:
    """Return what a call of `sql_execute` runs. Raises if its statement or its file is wrong."""
    if not call.files:
        return scripts.parse(call.arguments, dialect)
    (file,), sql = call.files, call.arguments["sql"]
    constants = call.arguments.get("params") or {}
    named = (token.text for token in tokens(sql, dialect) if token.kind == "place")
    names = dict.fromkeys(text[1:] for text in named if text.startswith(":"))
    wanted = [name for name in names if name not in constants]
    if not (wanted and isinstance(constants, dict)):
        raise _misused("names the file's columns as :placeholders, and any `params` by name")
    params = {**dict.fromkeys(wanted), **constants}
    statement = statements.numbered({"sql": sql, "params": params}, dialect)
    sql_words = {token.text.lower() for token in statement.tokens}
    if statement.verb not in _WRITES or sql_words & {";", "returning"}:
        raise _misused("is one INSERT, UPDATE, DELETE or MERGE, with no RETURNING")
    with blobs.open(file.digest) as source:
        rows = CsvRows(" ".join(file.resource.name.split()), source.read(), wanted)
    check_size(rows.count, 0)
    shown = f"{sql.strip()}\n-- for each of {counted(rows.count, 'row')} in {rows.name}"
    return Script(shown, list(constants.values()), [Step(replace(statement, rows=rows))])


def _misused(rule: str) -> Failure:
    return Failure(
        "invalid_arguments",
        f"With `rows_from`, the statement {rule}.",
        hint="For headings Name and Unit Price: INSERT INTO t (a, b) VALUES (:name, :unit_price)",
    )
