"""Putting a change to the schema in words."""

from collections.abc import Sequence

from counterfoil.tools.sql.schema.parts import Differences, Part, in_order
from counterfoil.tools.sql.schema.stored import SchemaChange

_MOST_LINES = 8


def is_carried(part: Part, parts: Differences) -> bool:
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
        if is_carried(part, change.parts):
            continue
        if old and new and part.kind == "column":
            found.append(f"{part.title} changes from {old.state} to {new.state}")
        elif not (old and new and part.kind == "table" and part.name in change.columns):
            verb = "changes" if old and new else "is added" if new else "is dropped"
            found.append(f"{part.title} {verb}")
    return found or [f"the {key.replace('public.', '')} is restarted" for key in change.counters]
