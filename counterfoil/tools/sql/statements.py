"""An agent's statement: checking it, and numbering its parameters."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject, clip
from counterfoil.tools.sql.csv_rows import CsvRows
from counterfoil.tools.sql.do_blocks import SchemaBlock, schema_block
from counterfoil.tools.sql.tokens import Dialect, Token, tokens

_ROW_VERBS = {
    *("insert", "update", "delete", "replace", "merge"),
    *("with", "select", "call", "do", "notify", "("),
}
_SCHEMA_VERBS = {"create", "alter", "drop", "comment", "grant", "revoke", "refresh"}
_CONCURRENT = re.compile(r"((create( unique)?|drop) index|reindex \w+) concurrently ")
_ALSO_OF_SCHEMA = re.compile(
    r"truncate |lock |set constraints |pragma (main \. )?(user_version|application_id) [=(] "
)


@dataclass(frozen=True)
class Statement:
    """One statement, with its parameters and its tokens."""

    sql: str
    """The text, with its placeholders numbered in the database's own style."""
    params: Sequence[Json]
    tokens: Sequence[Token]
    dialect: Dialect
    rows: CsvRows | None = None
    """If set, it runs once for each of these, whose values replace the first of `params`."""

    @property
    def verb(self) -> str:
        return self.tokens[0].text.lower()

    @property
    def opening(self) -> str:
        """The first six tokens in lower case, each followed by a space."""
        return "".join(f"{token.text.lower()} " for token in self.tokens[:6])

    @cached_property
    def block(self) -> SchemaBlock | None:
        """Set if it is a DO block that only changes the schema."""
        return schema_block(self.tokens) if self.dialect == "postgresql" else None

    @property
    def commands(self) -> list["Statement"]:
        """The statements in its `block`, or else itself."""
        return (
            [from_sql(sql, self.dialect) for sql in self.block.commands] if self.block else [self]
        )

    @property
    def changes_schema(self) -> bool:
        return bool(self.verb in _SCHEMA_VERBS or self.block or _ALSO_OF_SCHEMA.match(self.opening))

    @property
    def stands_alone(self) -> bool:
        """Whether it runs outside a transaction."""
        is_concurrent = self.dialect == "postgresql" and bool(_CONCURRENT.match(self.opening))
        return is_concurrent or self.verb in ("analyze", "analyse")

    def refuse_if_unsupported(self) -> None:
        """Raise if a transaction of `sql_execute` does not accept it."""
        if self.stands_alone:
            hint = "Send it in a call or a draft of its own, with no BEGIN or SET."
            raise Failure("rejected", "It runs outside a transaction.", hint=hint)
        if not (self.verb in _ROW_VERBS or self.changes_schema):
            raise Failure(
                "rejected",
                f"sql_execute changes rows or the schema. It cannot run {clip(self.verb, 40)!r}.",
                hint="Each call is one transaction, which is committed whole or not at all. "
                "Attached files and maintenance are for a person.",
            )

    @property
    def may_read_other_tables(self) -> bool:
        """Whether its outcome may depend on tables besides those that it writes."""
        if self.verb in ("call", "do", "refresh", "merge"):
            return True
        return any(
            word in ("select", "using") or (word == "from" and previous != "delete")
            for previous, word in pairwise(("", *(token.plain for token in self.tokens)))
        )


def parse(arguments: JsonObject, dialect: Dialect) -> Statement:
    """Return the statement in a read's arguments. Raises unless there is exactly one."""
    statement = numbered(arguments, dialect)
    if any(token.text == ";" for token in statement.tokens):
        raise several_statements()
    return statement


def numbered(arguments: JsonObject, dialect: Dialect) -> Statement:
    """Return all of a call's `sql` as if it were one statement."""
    sql: str = arguments["sql"].removeprefix("\ufeff")
    if "\0" in sql:
        raise Failure("invalid_arguments", "The statement holds a NUL character.")
    found = list(tokens(sql, dialect))
    while found and found[-1].text == ";":
        sql = sql[: found.pop().start]
    if not found:
        raise Failure("invalid_arguments", "There is no statement in `sql`.")
    text, params = _number_placeholders(sql, found, arguments.get("params") or [], dialect)
    return Statement(text, params, found, dialect)


def from_sql(sql: str, dialect: Dialect) -> Statement:
    """Return a `Statement` for SQL that Counterfoil wrote, or that has been through `parse`."""
    return Statement(sql, (), list(tokens(sql, dialect)), dialect)


def several_statements() -> Failure:
    """Return the error for a call that holds more than one statement."""
    return Failure(
        "rejected",
        "`sql` holds more than one statement.",
        hint="Send one at a time. Only sql_execute takes a script.",
    )


def _number_placeholders(
    sql: str, found: list[Token], given: Json, dialect: Dialect
) -> tuple[str, list[Json]]:
    """Rewrite placeholders in the database's style, and return the SQL and the ordered values.

    Any driver's style is accepted, since a model writes the one that it knows.
    """
    placeholders = [token for token in found if token.kind == "place"]
    if isinstance(given, dict):
        positions = {name: pos for pos, name in enumerate(given, 1)}
        names = {
            token: token.text[2:-2] if token.text.startswith("%(") else token.text[1:]
            for token in placeholders
        }
        numbers = {
            placeholder: positions[name] for placeholder, name in names.items() if name in positions
        }
        given = list(given.values())
    else:
        # `?` and `%` are operators too, so only the first style that is present counts.
        styles = (r"\$\d+", "%s", r"\?\d*") if given else ()
        alike = (
            [token for token in placeholders if re.fullmatch(style, token.text)] for style in styles
        )
        numbers = {
            placeholder: int(placeholder.text[1:8]) if placeholder.text[1:].isdigit() else pos
            for pos, placeholder in enumerate(next(filter(None, alike), []), 1)
        }
    if set(numbers.values()) != set(range(1, len(given) + 1)):
        raise Failure(
            "invalid_arguments",
            f"The statement's placeholders do not match its {len(given)} params.",
            hint="Write $1, $2 or ? for a list of params, and :name for an object.",
        )
    parts, end = [], 0
    for placeholder, number in numbers.items():
        # To PostgreSQL, LIMIT$1 is one word.
        mark = "?" if dialect == "sqlite" else " $" if sql[placeholder.start - 1].isalnum() else "$"
        parts += [sql[end : placeholder.start], f"{mark}{number}"]
        end = placeholder.start + len(placeholder.text)
    return "".join((*parts, sql[end:])), given
