"""The DO blocks that only change the schema, as migration tools write them to allow a second run.

Such a block is recorded like the commands in it. All of it runs at once, so the code that it may
reach has to be found beforehand. That rules out new functions, and writes to rows, which could set
off a trigger that the block has only just attached.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from counterfoil.tools.sql.tokens import Token, constant, split, tokens

BEFORE_A_STATEMENT = ("begin", "then", "else", "loop")
_COMMAND = re.compile(
    r"(create (or replace )?(unique |unlogged |materialized |constraint )?|alter )"
    r"(table|index|sequence|type|domain|view|policy|trigger|schema|default privileges) "
    r"|comment on |(drop|grant|revoke) \w"
)
_DOES_MORE = re.compile(r" pg_temp | [()] (insert|update|delete|merge) ")
_RENAMES = re.compile(r"alter .* (rename|set schema) ")
_ACTING = {
    *("insert", "update", "delete", "merge", "truncate", "refresh"),
    *("create", "alter", "drop", "grant", "revoke", "execute", "do"),
}


class SchemaBlock(NamedTuple):
    commands: list[str]
    """Each change to the schema that it may make, whatever the conditions around it."""
    control: str
    """The rest of its code: conditions, loops and exception handlers."""


def schema_block(statement: Sequence[Token]) -> SchemaBlock | None:
    """Take a statement apart, if it is such a block."""
    bodies = [constant(token) for token in statement if token.kind == "text"]
    others = {token.plain for token in statement if token.kind != "text"}
    if statement[0].plain != "do" or others - {"do", "language", "plpgsql"} or len(bodies) != 1:
        return None
    # Where a string with \' ends depends on a setting.
    if (body := bodies[0]) is None or "\\'" in body:
        return None
    commands, control = [], []
    for piece in split(list(tokens(body, "postgresql")), ";"):
        start, command = _find_command(body, piece)
        if any(token.kind == "word" and token.plain in _ACTING for token in piece[:start]):
            return None
        commands += [command] if command else []
        control.append(_text(body, piece[:start]))
    texts = [_spaced(list(tokens(command, "postgresql"))) for command in commands]
    # A rename is told from the schema before and after, which any other change would blur.
    is_blurred = len(texts) > 1 and any(map(_RENAMES.match, texts))
    if not commands or is_blurred or any(map(_DOES_MORE.search, texts)):
        return None
    return SchemaBlock(commands, ";\n".join(control))


def _find_command(body: str, piece: Sequence[Token]) -> tuple[int, str | None]:
    """Return where in a statement of the block a command starts, and its text."""
    for pos, token in enumerate(piece):
        if pos and piece[pos - 1].text.lower() not in BEFORE_A_STATEMENT:
            continue
        source, own = body, piece[pos:]
        if token.text.lower() == "execute" and len(own) == 2:
            source = constant(own[1]) or ""
            own, *more = split(list(tokens(source, "postgresql")), ";") or [[]]
            if more:
                continue
        if _COMMAND.match(_spaced(own[:6])):
            return pos, _text(source, own)
    return len(piece), None


def _text(source: str, found: Sequence[Token]) -> str:
    return source[found[0].start : found[-1].start + len(found[-1].text)] if found else ""


def _spaced(found: Sequence[Token]) -> str:
    """Return the tokens in lower case, each followed by a space, with strings left empty."""
    return "".join("'' " if token.kind == "text" else f"{token.plain} " for token in found)
