"""Reading from a statement's text which objects it acts on."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from counterfoil.tools.sql.statements import Statement
from counterfoil.tools.sql.tokens import Token, split

_FIRST_OF_TWO = ("materialized", "foreign", "event")
_SKIPPED = ("if", "not", "exists", "only", "concurrently", "table")


class Target(NamedTuple):
    """The tokens of an object's name, and the tokens that follow it."""

    name: Sequence[Token]
    rest: Sequence[Token]

    @property
    def sql_name(self) -> str:
        return "".join(token.text for token in self.name)

    @property
    def bare(self) -> str:
        """The name in lower case, without its schema or quotes."""
        return self.name[-1].plain.strip("'") if self.name else ""


def named_at(found: Sequence[Token]) -> Target:
    """Return the name that these tokens start with, skipping words such as IF EXISTS."""
    start = next(
        (pos for pos, token in enumerate(found) if token.text.lower() not in _SKIPPED), len(found)
    )
    end = start + 1
    while end + 1 < len(found) and found[end].text == ".":
        end += 2
    return Target(found[start:end], found[end:])


def after(statement: Statement, word: str) -> Target:
    """Return the name that follows the first use of a word."""
    sql_words = [token.text.lower() for token in statement.tokens]
    return named_at(statement.tokens[sql_words.index(word) + 1 :] if word in sql_words else [])


def altered(statement: Statement) -> tuple[Target, list[list[Token]]] | None:
    """Return the table of an ALTER TABLE and its actions, or `None` for any other statement."""
    if not statement.opening.startswith("alter table "):
        return None
    target = after(statement, "table")
    return target, split([token for token in target.rest if token.text != "*"], ",")


def removed(statement: Statement) -> tuple[str, list[Target]]:
    """Return the kind of object that a DROP or a TRUNCATE names, and the objects."""
    found = list(statement.tokens[1:])
    kind = "table"
    if statement.verb == "drop" and found:
        length = 2 if found[0].plain in (*_FIRST_OF_TWO, "owned") else 1
        kind, found = " ".join(token.plain for token in found[:length]), found[length:]
    return kind, [named_at(part) for part in split(found, ",")]


def renamed(statement: Statement) -> tuple[str, str] | None:
    """For a statement that renames or moves something: a table's bare name, and its new one."""
    text = " ".join(token.text.lower() for token in statement.tokens)
    if not re.fullmatch(r"alter .* (rename (.* )?to|set schema) (\S+|[\"'`\[].*)", text):
        return None
    if not (found := altered(statement)):
        return "", ""
    is_whole = [token.plain for token in found[0].rest[:2]] == ["rename", "to"]
    return found[0].bare, statement.tokens[-1].plain.strip("'") if is_whole else ""


def created(statement: Statement) -> str | None:
    """Return the bare name of the table that a statement is sure to create."""
    is_sure = re.match(r"create (unlogged )?table (?!if not exists )", statement.opening)
    return after(statement, "table").bare if is_sure else None


def dropped(statement: Statement) -> list[str]:
    """Return the bare names in a DROP TABLE."""
    is_drop = statement.opening.startswith("drop table ")
    return [target.bare for target in removed(statement)[1]] if is_drop else []


def locked(statement: Statement) -> list[Target]:
    """Return the tables that a LOCK keeps others from writing."""
    text = " ".join(token.plain for token in statement.tokens) if statement.verb == "lock" else ""
    if not text or re.search(r" in (access share|row \w+|share update exclusive) mode", text):
        return []
    return [named_at(part) for part in split(statement.tokens[1:], ",")]


def written(statement: Statement) -> str | None:
    """Return the bare name of the table of an INSERT, UPDATE or DELETE that returns nothing."""
    word = {"insert": "into", "update": "update", "delete": "from"}.get(statement.verb)
    returns = any(token.text.lower() == "returning" for token in statement.tokens)
    return after(statement, word).bare if word and not returns else None


def filled(statement: Statement) -> str | None:
    """Return the bare name of the table of an INSERT that returns nothing."""
    return written(statement) if statement.verb == "insert" else None
