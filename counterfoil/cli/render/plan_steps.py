"""A plan's steps as a table, with a row for each file however many effects changed it."""

from collections.abc import Iterator, Sequence

from counterfoil.cli.terminal import table
from counterfoil.engine.api.rollbacks import Part, PlanStep
from counterfoil.support.values import counted

_VERBS = {
    "restore": "revert",
    "compensate": "offset",
    "cancel": "cancel",
    "stays": "stays",
    "keep": "keep",
    "uncertain": "leave",
    "conflict": "conflict",
    "blocked": "waits",
}


def step_table(steps: Sequence[PlanStep]) -> Iterator[str]:
    """List steps. A row whose changes were all found after one command stands under that."""
    rows: dict[object, list[PlanStep]] = {}
    for step in steps:
        is_alone = "subject" not in step or "left" in step or step["action"] == "stays"
        key = step["effect"] if is_alone else (step["subject"], step["action"], step.get("status"))
        rows.setdefault(key, []).append(step)
    by_command: dict[str | None, list[list[PlanStep]]] = {None: []}
    for row in rows.values():
        commands = {step.get("command") for step in row}
        by_command.setdefault(commands.pop() if len(commands) == 1 else None, []).append(row)
    for command, group in by_command.items():
        if command is not None:
            yield f"  {command}"
        indent = "  " if command is None else "    "
        for row, line in zip(group, table(list(map(_cells, group)), indent), strict=True):
            yield line
            left = row[0].get("left", [])
            yield from part_lines(left, row[0].get("left_count", 0) - len(left), f"{indent}  ")


def part_lines(parts: Sequence[Part], unlisted: int, indent: str) -> Iterator[str]:
    yield from (f"{indent}{part['name']} {part['reason']}" for part in parts)
    if unlisted > 0:
        yield f"{indent}and {counted(unlisted, 'more part')}"


def _cells(row: Sequence[PlanStep]) -> tuple[str, ...]:
    step = row[0]
    has_failed = step.get("status") in ("failed", "blocked")
    what = step.get("redoes") or step["summary"]
    if "subject" in step and ("verb" in step or len(row) > 1):
        what = step["subject"]
    which = step["effect"] if len(row) == 1 else counted(len(row), "change")
    if has_failed:
        return step["status"], what, which, step["detail"]
    acting = [each for each in row if "already_gone" not in each]
    notes = (each.get("note", "") if "verb" in each else each["detail"] for each in acting or row)
    verb = _verb(acting) if acting else "skip"
    return verb, what, which, "; ".join(dict.fromkeys(filter(None, notes)))


def _verb(steps: Sequence[PlanStep]) -> str:
    """Name the net result of some steps on one file, which are in the order of undoing."""
    first, last = steps[0].get("verb"), steps[-1].get("verb")
    if last == "remove":
        return "leave out" if first == "put back" else last
    if first == "put back" or (first and len(steps) == 1 and first != "revert"):
        return first
    is_redo = "redoes" in steps[0] and steps[0]["action"] == "restore"
    return "redo" if is_redo else _VERBS[steps[0]["action"]]
