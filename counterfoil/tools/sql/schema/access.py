"""Finding how a change to the schema lets a role see or do more. No I/O."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from counterfoil.tools.sql.rows import label
from counterfoil.tools.sql.schema.parts import Part, Parts, dependents
from counterfoil.tools.sql.schema.review import is_carried
from counterfoil.tools.sql.schema.stored import SchemaChange

_VIEWS = ("view", "materialized view")
_GUARDS = ("row security", "forced row", "security_", "check_option", "withheld")
"""How the names start of the settings that keep roles out."""
_IS_ON = re.compile(r"= '(t|y|on|1)", re.IGNORECASE)


def widenings(
    change: SchemaChange, before: Parts, after: Parts, *, grants: bool, copied: Collection[str]
) -> list[str]:
    """Return each way in which a change widens access, as a clause.

    A new object gets some privileges by default. They count if a statement `grants` any, or if it
    shows a role what was closed to it. `copied` has the tables that new rows were read from.
    """
    access = _Access(before, after)
    if change.rename:
        return list(access.by_moving(*change.renamed))
    found = []
    for old, new in change.parts.values():
        part = new or old
        assert part is not None
        if _widens(part, old, new, is_carried(part, change.parts), grants):
            found.append(f"{'changes' if old and new else 'adds' if new else 'drops'} {part.title}")
        elif new and new.kind in _VIEWS:
            found += access.by_view(after[new.key])
        elif new and new.kind == "table" and not old:
            found += access.by_showing(new.name, copied)
        elif new and new.kind == "parent":
            found += access.by_showing(new.table, [new.bare])
            found += access.by_showing(new.bare, [new.table])
        elif new and new.kind == "rule":
            found += access.by_rule(new)
        if old and new and new.kind in (*_VIEWS, "body"):
            found += access.by_redefining(after[new.key.removeprefix("body of ")])
    return list(dict.fromkeys(found))


def _widens(part: Part, old: Part | None, new: Part | None, carried: bool, grants: bool) -> bool:
    """Whether the change to one part widens access by itself."""
    if part.kind == "privilege":
        return bool(new and part.bare) and (grants or not carried)
    if part.kind == "policy":
        is_restrictive = " AS RESTRICTIVE " in part.state
        return bool(old and new) or (bool(new) != is_restrictive and bool(new or not carried))
    if part.kind == "setting":
        return part.name.startswith(_GUARDS) and bool(old) and not carried
    if part.kind == "owner":
        return bool(old and new)
    return bool(new) and (part.kind == "extension" or _runs_as_owner(part))


def _runs_as_owner(part: Part) -> bool:
    return part.kind == "body" and "SECURITY DEFINER" in part.state


def _holders(parts: Parts, privilege: str = "") -> defaultdict[str, set[str]]:
    """Return by an object's key the roles, besides its owner, that have this or any privilege."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for part in parts.values():
        if part.kind == "privilege" and part.bare and part.name.startswith(privilege):
            found[part.name.partition(f" to {part.bare} of ")[2]].add(part.bare)
    return found


class _Access:
    """Finds what roles reach by way of other objects, with no new privilege on the thing itself."""

    def __init__(self, before: Parts, after: Parts) -> None:
        self._before, self._after = before, after
        self._readers = _holders(before, "SELECT")
        self._users: defaultdict[str, set[str]] = defaultdict(set)
        """By table or view, the roles with a privilege on it or on one of its columns."""
        for part in after.values():
            if part.kind == "privilege" and part.bare and " of sequence " not in part.name:
                self._users[part.table].add(part.bare)

    def _could_read(self, role: str, name: str) -> bool:
        """Whether a role could read all of a table or view. A new one had nothing to hide."""
        keys = [key for kind in ("table", *_VIEWS) if (key := f"{kind} {name}") in self._before]
        return f"setting row security of {name}" not in self._before and all(
            self._readers[key] & {role, "PUBLIC"} for key in keys
        )

    def by_showing(self, name: str, sources: Collection[str]) -> Iterator[str]:
        """For a table or view that shows the rows of `sources`."""
        is_new = f"table {name}" not in self._before
        if is_new and f"setting row security of {name}" in self._after:
            return
        for role in sorted(self._users[name]):
            for source in sorted(sources):
                if not self._could_read(role, source):
                    yield f"lets {role} reach {label(source)} through {label(name)}"

    def by_view(self, view: Part) -> Iterator[str]:
        invoker = self._after.get(f"setting security_invoker of {view.name}")
        if not (invoker and _IS_ON.search(invoker.state)):
            yield from self.by_showing(view.name, self._sources(view))

    def _sources(self, view: Part) -> set[str]:
        """Return the tables and views that a view reads, looking through those that are new."""
        found = set()
        for part in (self._after[key] for key in view.needs if key in self._after):
            if part.kind in _VIEWS and part.key not in self._before:
                found |= self._sources(part)
            elif part.kind in (*_VIEWS, "table", "column", "generated column"):
                found.add(part.table)
        return found

    def by_rule(self, rule: Part) -> Iterator[str]:
        """A rule acts with the privileges of its table's owner, whoever sets it off."""
        for role in sorted(self._users[rule.table]):
            yield f"lets {role} act as the owner through {rule.title}"

    def by_redefining(self, changed: Part) -> Iterator[str]:
        """For a view or function that policies, views or privileged functions may rely on."""
        parts, reached, pending = self._after, {changed.key}, {changed.key}
        while pending:
            # What a function's code uses is not recorded, so any mention of a name counts.
            callees = (parts[key] for key in pending if parts[key].kind in (*_VIEWS, "function"))
            names = "|".join(re.escape(part.bare) for part in callees) or "(?!)"
            mention = re.compile(rf"(?<!\w)({names})(?!\w)", re.IGNORECASE)
            callers = {
                key.removeprefix("body of ")
                for key, part in parts.items()
                if part.kind == "body" and mention.search(part.state)
            }
            pending = (dependents(parts, pending) | callers) - reached
            reached |= pending
        for user in (parts[key] for key in sorted(reached - {changed.key})):
            is_guard = user.kind == "policy" or (user.kind in _VIEWS and any(self.by_view(user)))
            if is_guard or _runs_as_owner(parts.get(f"body of {user.key}", user)):
                yield f"changes {changed.title}, which {user.title} relies on"

    def by_moving(self, old: Part, new: Part) -> Iterator[str]:
        """For an object that goes to a schema which more roles may use."""
        if old.kind == "type":
            return
        was, is_now = self._before[old.key].schema, self._after[new.key].schema
        usage = _holders(self._after, "USAGE")
        gained = usage[f"schema {is_now}"] - usage[f"schema {was}"]
        holders = self._users[new.name] | _holders(self._after)[new.key]
        if was != is_now and gained and holders and "PUBLIC" not in usage[f"schema {was}"]:
            yield f"moves {old.title} to a schema that {min(gained)} may use"
