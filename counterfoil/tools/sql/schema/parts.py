"""The schema as a set of parts, which can be compared, removed and made one by one."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from counterfoil.tools.sql.tokens import Dialect, words

KINDS = (
    *(
        "schema",
        "extension",
        "type",
        "label",
        "sequence",
        "function",
        "virtual table",
        "table",
        "column",
    ),
    *("body", "generated column", "default", "requirement", "identity", "view"),
    *("materialized view", "constraint", "index", "parent", "foreign key", "trigger", "rule"),
    *("policy", "statistics", "setting", "comment", "owner", "privilege"),
)
"""The kinds of part, in an order in which they can usually be made."""
HOLDERS = ("sequence", "virtual table", "table", "column")
"""The kinds that hold data, and so are never dropped just to be made again."""
DETAILS = ("body", "setting", "comment", "owner", "privilege")
"""The kinds that only describe another part. Nothing depends on them."""


class Part(NamedTuple):
    """One object, or one property of an object. The first six fields are stored, as a list."""

    kind: str
    name: str
    table: str
    """The table, view or sequence that it is or belongs to. Empty if there is none."""
    state: str
    """What is compared. For a column, its type."""
    create: str
    """Empty if it can only come along with another part."""
    drop: str
    """Empty if it goes with another part, or if `create` replaces it."""
    bare: str = ""
    """Its own name, without quotes, schema or table."""
    id: str = ""
    """What the database knows it by, whatever its name."""
    storage: str = ""
    """Changes when a table's or a sequence's contents are written anew, or a type loses a field."""
    rename: str = ""
    """A statement that renames it, up to the new name."""
    schema: str = ""
    needs: tuple[str, ...] = ()
    """The keys of the parts that it depends on."""

    @property
    def key(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def title(self) -> str:
        """How a message names it, such as "the index by_name"."""
        return f"the {self.kind} {self.name.replace('public.', '')}"

    @property
    def subject(self) -> str:
        """The name of the resource that a change to it acts on."""
        whole = self.key.rpartition(" of ")[2]
        return self.table or re.sub(r"^(function|type|domain|schema|extension|setting) ", "", whole)

    def stored(self) -> "Part":
        """Return it without what holds only within one transaction."""
        return Part(*self[:7])


Parts = Mapping[str, Part]
"""Parts by key. A table's columns are in their order."""
Differences = dict[str, tuple[Part | None, Part | None]]
"""By key, each changed part before and after. `None` where it did not exist."""


class Irreversible(Exception):
    """A change to the schema cannot be undone. The message says why."""


def state_of(part: Part | None) -> str | None:
    return part.state if part else None


def alike(one: Part | None, other: Part | None, dialect: Dialect) -> bool:
    """Whether two parts mean the same. SQLite changes quotes and spaces when it alters a table."""
    if one and other and dialect == "sqlite":
        return words(one.state, dialect) == words(other.state, dialect)
    return state_of(one) == state_of(other)


def differences(before: Parts, after: Parts) -> Differences:
    pairs = ((key, before.get(key), after.get(key)) for key in {**before, **after})
    return {
        key: (old and old.stored(), new and new.stored())
        for key, old, new in pairs
        if state_of(old) != state_of(new)
    }


def in_order(parts: Iterable[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: KINDS.index(part.kind))


def tables_of(parts: Parts) -> dict[str, Part]:
    return {part.name: part for part in parts.values() if part.kind == "table"}


def columns_of(parts: Parts) -> defaultdict[str, dict[str, Part]]:
    """Return each table's stored columns, by their bare names."""
    found: defaultdict[str, dict[str, Part]] = defaultdict(dict)
    for part in parts.values():
        if part.kind == "column":
            found[part.table][part.bare] = part
    return found


def dependents(parts: Parts, keys: Collection[str]) -> set[str]:
    """Return the keys of the parts that depend on any of these, directly or not."""
    users: defaultdict[str, list[str]] = defaultdict(list)
    for key, part in parts.items():
        for needed in part.needs if part.kind == "column" or part.kind not in HOLDERS else ():
            users[needed].append(key)
    found: set[str] = set()
    pending = list(keys)
    while pending:
        new = set(users[pending.pop()]) - found
        found |= new
        pending += new
    return found


def families(parts: Parts) -> dict[str, set[str]]:
    """Return for each table its own name, and those of all that it is a partition or heir of."""
    parents: defaultdict[str, list[str]] = defaultdict(list)
    for part in parts.values():
        if part.kind == "parent":
            parents[part.table].append(part.bare)

    def family(table: str) -> set[str]:
        return {table}.union(*map(family, parents[table]))

    return {table: family(table) for table in tables_of(parts)}
