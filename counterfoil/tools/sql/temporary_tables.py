"""The temporary tables that a script makes and drops again, as a table's rebuild may.

All that happens while one exists is recorded as one change to the schema, so no undo needs it.
"""

import re

from counterfoil.support.errors import Failure
from counterfoil.tools.sql import targets
from counterfoil.tools.sql.statements import Statement

_SCHEMAS = {"sqlite": "temp", "postgresql": "pg_temp"}
_IN_SCHEMA = r"(\w+ ){0,2}(table|view|index|trigger|sequence|function) (if not exists )?"
_TEMPORARY = r"create ((or replace |global |local )?temp(orary)? |{}{} \.)"
_TABLE = re.compile(r"create ((global|local) )?(temp(orary)? )?table ")


def would_outlast() -> Failure:
    return Failure(
        "rejected",
        "A temporary object would not outlast the call.",
        hint="A script may make a temporary table if it has a DROP TABLE for it too.",
    )


class TemporaryTables:
    """Follows one script."""

    def __init__(self) -> None:
        self.existing: set[str] = set()
        self._ordinary: set[str | None] = set()
        """The other tables that the script has made."""

    def follow(self, statement: Statement) -> bool:
        """Return whether the next statement has one to work with. Raises if it is refused."""
        schema = _SCHEMAS[statement.dialect]
        opening = " ".join(token.plain for token in statement.tokens[:10])
        if re.match(_TEMPORARY.format(_IN_SCHEMA, schema), opening):
            if not _TABLE.match(opening):
                raise would_outlast()
            self.existing.add(targets.after(statement, "table").bare)
        self._ordinary.add(targets.created(statement))
        if not self.existing:
            return False
        written = targets.written(statement)
        if not (
            statement.changes_schema or (written and written in self.existing | self._ordinary)
        ):
            raise Failure(
                "rejected",
                "While it has a temporary table, a script can only change the schema and write to "
                "tables that it has made, without RETURNING.",
                hint="Use a WITH clause, or an ordinary table.",
            )
        for target in targets.removed(statement)[1] if targets.dropped(statement) else ():
            if len(target.name) == 1 or (target.name and target.name[0].plain == schema):
                self.existing.discard(target.bare)
        return True
