"""Splitting a call's `sql` into statements, and grouping those that are undone together."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject, clip
from counterfoil.tools.sql import script_settings, statements, targets
from counterfoil.tools.sql.statements import Statement
from counterfoil.tools.sql.temporary_tables import TemporaryTables, would_outlast
from counterfoil.tools.sql.tokens import Dialect, Token

_BEGINS = re.compile(
    r"(begin|start) (?:(?:deferred|immediate|exclusive|transaction|work|isolation|level|read"
    r"|write|committed|repeatable|serializable|,) )*"
)
_COMMITS = re.compile(r"(commit|end) ((transaction|work) )?")
_TRIGGER = re.compile(r"create (temp |temporary )?trigger ")


class Step(NamedTuple):
    """A statement of a script that does some work."""

    statement: Statement
    settings: Sequence[Statement] = ()
    """The script's SET and PRAGMA statements that come before it."""
    place: str = ""
    """How an error names it. Empty if it is the call's only statement."""
    has_temporary_table: bool = False

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            if self.place and not failure.message.startswith("Statement "):
                failure.message = f"{self.place} failed. {failure.message}"
            raise


class Group(NamedTuple):
    """Steps that are recorded as one: a write to rows, a rename, or a run of other DDL."""

    steps: list[Step]
    changes_schema: bool
    is_rename: bool = False

    @property
    def sql(self) -> str:
        return ";\n".join(step.statement.sql.strip() for step in self.steps)


@dataclass(frozen=True)
class Script:
    """What one call runs, which is usually a single statement."""

    sql: str
    params: Sequence[Json]
    steps: Sequence[Step]

    @property
    def statements(self) -> list[Statement]:
        return [step.statement for step in self.steps]

    @property
    def commands(self) -> list[Statement]:
        """The statements, with those that a DO block may run in its place."""
        return [command for step in self.steps for command in step.statement.commands]

    @property
    def is_one_command(self) -> bool:
        """Whether it is a single statement whose text says what it does."""
        return len(self.steps) == 1 and not self.steps[0].statement.block

    def groups(self) -> list[Group]:
        """Group the steps. A table that is copied, dropped and replaced then counts as altered."""
        groups: list[Group] = []
        made: set[str] = set()
        for pos, step in enumerate(self.steps):
            statement = step.statement
            renamed = targets.renamed(statement.commands[0])
            if step.has_temporary_table:
                is_part = True
            elif renamed:
                dropped = (
                    name for it in self.steps[pos:] for name in targets.dropped(it.statement)
                )
                is_part = renamed[0] in made or renamed[1] in dropped
            else:
                is_part = statement.changes_schema or targets.filled(statement) in made
            if not is_part:
                groups.append(Group([step], bool(renamed), bool(renamed)))
                made = set()
            elif groups and groups[-1].changes_schema and not groups[-1].is_rename:
                groups[-1].steps.append(step)
            else:
                groups.append(Group([step], True))
            if is_part and (name := targets.created(statement)):
                made.add(name)
        return groups


def parse(arguments: JsonObject, dialect: Dialect) -> Script:
    """Return the script in a call's arguments. Raises if it holds what `sql_execute` refuses."""
    whole = statements.numbered(arguments, dialect)
    pieces = list(_pieces(whole)) if any(token.text == ";" for token in whole.tokens) else []
    steps, settings, is_open = [], list[Statement](), False
    temporary = TemporaryTables()
    for number, (line, statement) in enumerate(pieces or [(1, whole)], 1):
        text = clip(" ".join(statement.sql.split()), 80)
        place = f"Statement {number} of {len(pieces)}, on line {line} ({text})," * (len(pieces) > 1)
        step = Step(statement, tuple(settings), place)
        plain = "".join(f"{token.plain} " for token in statement.tokens[:12])
        with step.named_in_errors():
            if _BEGINS.fullmatch(plain) or _COMMITS.fullmatch(plain):
                is_open = statement.verb in ("begin", "start")
            elif script_settings.is_setting(statement):
                settings += script_settings.to_apply(statement)
            else:
                statement.refuse_if_unsupported()
                steps.append(step._replace(has_temporary_table=temporary.follow(statement)))
    if temporary.existing:
        raise would_outlast()
    if not steps or is_open:
        raise Failure(
            "rejected",
            "The script has a BEGIN but no COMMIT."
            if steps
            else "`sql` changes nothing by itself.",
            hint="Each call is one transaction, and its settings end with it. Send the whole "
            "script in one call.",
        )
    return Script(whole.sql.strip(), whole.params, steps)


def _pieces(whole: Statement) -> Iterator[tuple[int, Statement]]:
    """Yield each statement with the number of its first line, and with its own parameters."""
    sql, dialect = whole.sql, whole.dialect
    line, counted_to = 1, 0
    for own in _split(statements.from_sql(sql, dialect).tokens, dialect):
        start, end = own[0].start, own[-1].start + len(own[-1].text)
        line, counted_to = line + sql.count("\n", counted_to, start), start
        numbers: dict[int, int] = {}
        text = ""
        for token in own if whole.params else ():
            if token.kind == "place" and re.fullmatch(
                r"\?\d+" if dialect == "sqlite" else r"\$\d+", token.text
            ):
                number = numbers.setdefault(int(token.text[1:]), len(numbers) + 1)
                text += f"{sql[start : token.start]}{token.text[0]}{number}"
                start = token.start + len(token.text)
        statement = statements.from_sql(text + sql[start:end], dialect)
        yield line, replace(statement, params=[whole.params[number - 1] for number in numbers])


def _split(found: Sequence[Token], dialect: Dialect) -> Iterator[list[Token]]:
    """Split tokens at each semicolon that is outside brackets, and outside a BEGIN ... END body."""
    own: list[Token] = []
    depth, in_body = 0, False
    for token in found:
        word = token.text.lower()
        last = [each.text.lower() for each in own[-2:]]
        if (
            word == ";"
            and depth <= 0
            and (not in_body or last in ([";", "end"], ["atomic", "end"]))
        ):
            if own:
                yield own
            own, depth, in_body = [], 0, False
            continue
        own.append(token)
        depth += (word == "(") - (word == ")")
        if dialect == "sqlite" and word == "begin":
            in_body = bool(_TRIGGER.match("".join(f"{each.plain} " for each in own[:3])))
        elif word == "atomic" and last[-1:] == ["begin"]:
            in_body = True
    if own:
        yield own
