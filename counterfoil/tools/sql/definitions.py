"""The SQL tools as clients see them."""

from counterfoil.registry.tool import (
    READ,
    Attaches,
    EffectClass,
    Profile,
    Tool,
    parameter,
    parameters,
)
from counterfoil.tools.sql.csv_rows import MAX_FILE_BYTES

MAX_SQL_CHARACTERS = 1_000_000

_SQL = {"sql": parameter("string", "The SQL.", maxLength=MAX_SQL_CHARACTERS)}
_PARAMS = {
    "type": ["array", "object"],
    "items": {},
    "description": "Values for $1, $2 or ? as a list, or for :name as an object. Binary data is "
    '{"base64": "..."}.',
}
_ROWS_FROM = parameter("string", "A CSV file. `sql` runs for each row, with its cells as :heading.")
_WRITE = Profile(
    EffectClass.REVERSIBLE,
    compensation="putting back the rows and columns that it changed",
    verification="its rows are read inside the transaction, and COMMIT is confirmed",
)


def tools(database: str) -> list[Tool]:
    """Return the three tools of the database with this name."""
    choice = ("database", database)
    return [
        Tool(
            "sql_schema",
            "Give the database's kind (SQLite or PostgreSQL), and its tables and views with their "
            "columns, keys, indexes and triggers.",
            parameters(table=parameter("string", "Only this one.")),
            READ,
            chosen_by=choice,
        ),
        Tool(
            "sql_query",
            "Run one read-only statement, giving `columns` and `rows`. Decimals, and integers "
            "past 2^53, come as strings.",
            parameters(_SQL, params=_PARAMS),
            READ,
            chosen_by=choice,
        ),
        Tool(
            "sql_execute",
            "Run and commit a statement or a script, as one transaction, to change rows or the "
            "schema. Cascades, trigger writes and dropped data are undone too. What destroys "
            "stored values or widens access waits for a person. To preview, use stage_draft.",
            parameters(_SQL, params=_PARAMS, rows_from=_ROWS_FROM),
            _WRITE,
            attaches=Attaches("rows_from", MAX_FILE_BYTES),
            chosen_by=choice,
        ),
    ]
