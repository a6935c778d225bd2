"""Describing what a change to the schema does, and how much data it loses.

This is worked out before the statement runs, so the counting blocks nobody.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from counterfoil.support.values import clip, counted, fingerprint
from counterfoil.tools.sql import targets
from counterfoil.tools.sql.adapter import Catalog, DroppedObject, RowCount
from counterfoil.tools.sql.rows import label
from counterfoil.tools.sql.statements import Statement
from counterfoil.tools.sql.tokens import Dialect, Token, identifier

_MAX_LISTED = 3
_NO_LOSS = "no data is lost"
_PLURALS = {"index": "indexes", "policy": "policies"}


@dataclass
class Losses:
    """What a change to the schema does, and the data that it destroys."""

    actions: list[str] = field(default_factory=list)
    """A clause for each part of the statement, such as "drop the index by_name"."""
    rows: dict[str, int] = field(default_factory=dict)
    """By table, the number of rows lost."""
    values: dict[str, int] = field(default_factory=dict)
    """By `table.column`, the number of lost cells that are not NULL."""
    views: list[str] = field(default_factory=list)
    """Those of `rows` that are materialized views."""
    objects: list[str] = field(default_factory=list)
    estimated: bool = False
    converted: int = 0
    """How many values get another type."""
    on_large_table: str | None = None
    """A very large table whose index, constraint or requirement it drops."""
    obstacle: str | None = None
    """Why the statement is sure to fail, if it is."""

    @property
    def total(self) -> str:
        """The loss in words, such as "3 rows and 2 values". Empty if no data is lost."""
        sums = ((sum(self.rows.values()), "row"), (sum(self.values.values()), "value"))
        about = "about " * self.estimated
        return " and ".join(about + counted(count, noun) for count, noun in sums if count)

    @property
    def basis(self) -> str:
        """A digest that has only how many digits each count has, since tables keep changing."""
        counts = sorted({**self.rows, **self.values}.items())
        sizes = [(name, count and len(str(count))) for name, count in counts]
        return fingerprint([sizes, sorted(self.objects)])


def assess(catalog: Catalog, script: Sequence[Statement]) -> Losses:
    """Work out the losses of each DROP, TRUNCATE and ALTER TABLE, from the schema as it is now."""
    assessment = _Assessment(catalog, script[0].dialect)
    replaced = {names[1] for statement in script if (names := targets.renamed(statement))}
    for statement in script:
        if statement.verb in ("drop", "truncate"):
            kind, named = targets.removed(statement)
            for target in (target for target in named if target.bare not in replaced):
                assessment.add_removal(statement, kind, target)
        elif found := targets.altered(statement):
            target, actions = found
            if table := catalog.resolve(target.sql_name) if target.name else None:
                for action in actions:
                    assessment.add_action(table, action)
    return assessment.losses


def _join_with_and(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def _first_few(names: Sequence[str]) -> str:
    more = [f"{len(names) - _MAX_LISTED:,} more"] if len(names) > _MAX_LISTED else []
    return _join_with_and([*names[:_MAX_LISTED], *more])


def _number(count: int, noun: str, row_count: RowCount) -> str:
    return "about " * row_count.estimated + counted(count, noun)


class _Assessment:
    def __init__(self, catalog: Catalog, dialect: Dialect) -> None:
        self._catalog = catalog
        self._dialect = dialect
        self.losses = Losses()

    def add_removal(self, statement: Statement, kind: str, target: targets.Target) -> None:
        arguments = [
            token.text for token in target.rest if token.plain not in ("cascade", "restrict")
        ]
        sql_name = target.sql_name + " ".join(arguments) * (arguments[:1] == ["("])
        dropped = self._catalog.dropped_with(kind, sql_name, None) if target.name else []
        if kind == "index" and (index := self._catalog.resolve(sql_name)):
            self._note_size(index)
        if statement.verb == "truncate":
            cascades = statement.tokens[-1].plain == "cascade"
            dropped = self._catalog.truncated_with(sql_name, cascade=cascades) if dropped else []
            what = f"empty the table {target.sql_name}"
        elif kind == "owned by":
            what = f"drop all that {target.sql_name} owns"
        else:
            what = f"drop the {kind} {target.sql_name}"
        self.losses.actions.append(what + self._consequences(dropped, target.sql_name))

    def _note_size(self, name: str) -> None:
        if table := self._catalog.large_table(name):
            self.losses.on_large_table = label(table)

    def _consequences(self, dropped: Sequence[DroppedObject], named: str) -> str:
        """Add the objects to the losses, and return the clause that says what goes with them."""
        own, holding = Losses(), []
        others: defaultdict[str, list[str]] = defaultdict(list)
        for dropped_object in dropped:
            if dropped_object.table:
                row_count = self._catalog.row_count(dropped_object.table, dropped_object.column)
                name = (
                    f"{dropped_object.table}.{dropped_object.column}"
                    if dropped_object.column
                    else dropped_object.table
                )
                (own.values if dropped_object.column else own.rows)[name] = row_count.filled
                own.estimated |= row_count.estimated
                self.losses.views += [name] * (dropped_object.kind == "materialized view")
                holding += [(row_count.filled, label(name))] if row_count.filled else []
            if not dropped_object.is_named:
                others[dropped_object.kind].append(dropped_object.name)
        self.losses.rows.update(own.rows)
        self.losses.values.update(own.values)
        self.losses.estimated |= own.estimated
        self.losses.objects += [dropped_object.name for dropped_object in dropped]
        holding.sort(reverse=True)
        text = f", losing {own.total}" if own.total else ""
        if len(holding) > 1:
            text += f" ({_first_few([f'{count:,} in {name}' for count, name in holding])})"
        elif holding and holding[0][1] != named:
            text += f" in {holding[0][1]}"
        if dropped and not own.total:
            text = ", which loses no rows or values"
        kinds = [
            f"the {kind if len(names) == 1 else _PLURALS.get(kind, f'{kind}s')} {_first_few(names)}"
            for kind, names in others.items()
        ]
        only_tables = all(dropped_object.kind == "table" for dropped_object in dropped)
        return text + (f"; also gone: {'; '.join(kinds)}" if kinds and not only_tables else "")

    def add_action(self, table: str, action: Sequence[Token]) -> None:
        """Add one action of an ALTER TABLE."""
        verb, *rest = [token for token in action if token.text.lower() != "column"] or action
        target = targets.named_at(rest)
        column = self._column(table, target.name[0]) if target.name else None
        sql_words = [token.text.lower() for token in target.rest]
        if target.sql_name.lower() == "constraint" and verb.plain == "drop":
            self._note_size(table)
        if column and verb.plain == "drop":
            dropped = self._catalog.dropped_with("column", self._catalog.sql_name(table), column)
            name = f"{label(table)}.{column}"
            clause = f"drop the column {name}{self._consequences(dropped, name)}"
        elif column and verb.plain == "alter":
            clause = self._alteration(table, column, sql_words)
        else:
            text = clip(" ".join(token.text for token in action), 80)
            harmless = verb.plain in ("add", "validate") or target.sql_name.lower() == "constraint"
            clause = f"change the table {label(table)}: {text}" + f"; {_NO_LOSS}" * harmless
        self.losses.actions.append(clause)

    def _column(self, table: str, token: Token) -> str | None:
        columns = self._catalog.columns(table)
        if self._dialect == "sqlite":
            return next((column for column in columns if column.lower() == token.plain), None)
        return identifier(token) if identifier(token) in columns else None

    def _alteration(self, table: str, column: str, sql_words: Sequence[str]) -> str:
        name = f"{label(table)}.{column}"
        if sql_words[:3] == ["set", "not", "null"]:
            row_count = self._catalog.row_count(table, column)
            rows, empty = (
                _number(row_count.rows, "row", row_count),
                row_count.rows - row_count.filled,
            )
            if empty and not row_count.estimated:
                self.losses.obstacle = f"{name} is NULL in {empty:,} of {rows}."
            return f"make {name} required in {rows}; {_NO_LOSS}, but a write of NULL will fail"
        if sql_words[:3] == ["drop", "not", "null"]:
            self._note_size(table)
            return f"let {name} be NULL; {_NO_LOSS}"
        if sql_words[1:2] == ["default"]:
            verb = "remove" if sql_words[0] == "drop" else "replace"
            return f"{verb} the default of {name}; existing rows stay as they are"
        if "type" in sql_words[:3]:
            row_count = self._catalog.row_count(table, column)
            self.losses.converted += row_count.filled
            old = self._catalog.columns(table)[column]
            return (
                f"convert {_number(row_count.filled, 'value', row_count)} in {name} from {old} to "
                "another type; whatever the conversion rounds or cuts is lost"
            )
        return f"change the column {name}: {clip(' '.join(sql_words), 80)}"
