"""Putting a change to the schema in words, and finding why it should wait for a person."""

from collections.abc import Iterator, Sequence

from counterfoil.tools.sql.schema.parts import Differences, Part, in_order
from counterfoil.tools.sql.schema.stored import SchemaChange

_MOST_LINES = 8


def _owner_changes(part: Part, parts: Differences) -> bool:
    """Whether a part only comes or goes along with the object that it belongs to."""
    owners = (f"{kind} {part.table}" for kind in ("table", "view", "materialized view", "sequence"))
    whole = part.key.rpartition(" of ")[2]
    keys = (*owners, whole, f"column {whole}", f"generated column {whole}", f"function {whole}")
    return any(key != part.key and None in parts.get(key, (part, part)) for key in keys)


def lines(changes: Sequence[SchemaChange]) -> list[str]:
    """Return a clause for each of the main things that some changes do."""
    found = list(dict.fromkeys(line for change in changes for line in _lines(change)))
    more = len(found) - _MOST_LINES
    return [*found[:_MOST_LINES], *[f"{more:,} more changes to the schema"] * (more > 0)]


def _lines(change: SchemaChange) -> list[str]:
    if change.rename:
        was, is_now = change.renamed
        return [f"{was.title} becomes {is_now.name.replace('public.', '')}"]
    found = []
    for part in in_order(filter(None, (new or old for old, new in change.parts.values()))):
        old, new = change.parts[part.key]
        if _owner_changes(part, change.parts):
            continue
        if old and new and part.kind == "column":
            found.append(f"{part.title} changes from {old.state} to {new.state}")
        elif not (old and new and part.kind == "table" and part.name in change.columns):
            verb = "changes" if old and new else "is added" if new else "is dropped"
            found.append(f"{part.title} {verb}")
    return found or [f"the {key.replace('public.', '')} is restarted" for key in change.counters]


def widenings(change: SchemaChange, *, grants: bool) -> Iterator[str]:
    """Yield each way in which a change lets a role see or do more.

    A new object gets some privileges by default, which count only if a statement `grants` any.
    """
    for old, new in () if change.rename else change.parts.values():
        part = new or old
        assert part is not None
        is_carried = _owner_changes(part, change.parts)
        if part.kind == "privilege":
            widens = bool(new) and " to its owner " not in part.name and (grants or not is_carried)
        elif part.kind == "policy":
            is_restrictive = " AS RESTRICTIVE " in part.state
            widens = bool(old and new) or (
                bool(new) != is_restrictive and bool(new or not is_carried)
            )
        elif part.kind == "setting":
            widens = part.name.startswith(("row security", "forced row")) and not (
                new or is_carried
            )
            widens |= part.name.startswith("security_") and bool(old) and not is_carried
        elif part.kind == "owner":
            widens = bool(old and new)
        elif part.kind == "body":
            widens = bool(new) and "SECURITY DEFINER" in part.state
        else:
            widens = part.kind == "extension" and bool(new)
        if widens:
            yield f"{'changes' if old and new else 'adds' if new else 'drops'} {part.title}"
