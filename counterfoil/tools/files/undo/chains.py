"""Undoing an unbroken series of edits to one file with a single write.

Each edit still gets an undo of its own, whose ops say what it takes back, so that any of them can
be redone alone. What really happens to the file is in their `Script.net`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from counterfoil.registry.contract import Change, Undo
from counterfoil.support.values import Json
from counterfoil.tools.files.nodes import Node, same_contents
from counterfoil.tools.files.script import Net, Op, Script

_BEYOND_ONE_FILE = ("dates", "chmods", "restaged", "caches", "originals")


def is_self_contained(undo: Json) -> bool:
    """Whether undoing a stored script looks at nothing but the script's own paths."""
    if not (isinstance(undo, dict) and "ops" in undo) or undo.get("originals"):
        return False
    ops = Script.from_json(undo).ops
    return not any(op.source or op.twin or (op.before and op.before.links > 1) for op in ops)


def has_choices(step: Undo) -> bool:
    """Whether an undo is forced, or takes back only some of its effect."""
    parts = step.parts
    return bool(step.force or parts.kept or parts.forced or parts.undone)


class Edit(NamedTuple):
    """An undo whose effect only rewrote one ordinary file."""

    step: Undo
    done: Script
    before: Node
    after: Node

    @classmethod
    def of(cls, step: Undo, parsed: Script | None = None) -> "Edit | None":
        stored, is_chosen = step.of.undo, has_choices(step)
        if is_chosen or len(stored.get("ops", ())) != 1 or any(map(stored.get, _BEYOND_ONE_FILE)):
            return None
        done = parsed or Script.from_json(stored)
        _, before, after, *_ = done.ops[0]
        if before and after and before.kind == after.kind == "file":
            return None if before.database or after.database else cls(step, done, before, after)
        return None

    def follows(self, earlier: "Edit") -> bool:
        """Whether this edit began where an earlier one ended, and in the same surroundings."""
        is_next = same_contents(self.before, earlier.after)
        return is_next and _surroundings(self.done) == _surroundings(earlier.done)


def _surroundings(done: Script) -> object:
    branches = {top: checkout.head for top, checkout in done.checkouts.items()}
    return done.ops[0].path, done.takes_back, done.is_observed, done.is_loaded, branches


class Chain:
    """Several edits of one file, the newest first."""

    def __init__(self, edits: Sequence[Edit]) -> None:
        self.edits = edits
        self.oldest = edits[-1].done

    def as_one(self) -> Undo:
        """Return the undo of a single edit that would have done what all of these did."""
        newest, oldest = self.edits[0], self.edits[-1]
        op, net = Op(oldest.done.ops[0].path, oldest.before, newest.after), oldest.done.net
        # A redo of all that one write took back starts from what that write really found.
        if net and net.undos == len(self.edits) and all(e.done.net == net for e in self.edits):
            op = net.op
        identities = {**newest.done.identities, **oldest.done.identities}
        done = replace(oldest.done, ops=[op], identities=identities, net=None)
        recorded = replace(oldest.step.of, undo=done.to_json())
        return replace(oldest.step, of=recorded, effect=newest.step.effect)

    def shares_of(self, change: Change, script: Script) -> Iterator[Change]:
        """Yield each edit's change, given the one that was prepared for `as_one`."""
        (op,) = script.ops
        net = Net(op, script.effect, len(self.edits))
        for step, _, before, after in self.edits:
            own = replace(script, effect=step.effect, ops=[Op(op.path, after, before)], net=net)
            yield replace(
                change,
                effect=step.effect,
                undo=own.to_json(),
                blobs=own.blobs(),
                joins=step.effect != script.effect,
            )


def chains_in(steps: Sequence[Undo]) -> dict[str, Chain]:
    """Find the series among a unit's undos. They are given by the id of each one's first undo."""
    runs: list[list[Edit]] = [[]]
    for step, following in zip(steps, (*steps[1:], None), strict=False):
        edit = Edit.of(step) if step.chained or (following and following.chained) else None
        if runs[-1] and not (edit and step.chained and runs[-1][-1].follows(edit)):
            runs.append([])
        runs[-1] += [edit] if edit else []
    for run in runs:
        # A series that ends where it began would look as if its work were gone already.
        while len(run) > 1 and same_contents(run[-1].before, run[0].after):
            run.pop()
    return {run[0].step.effect: Chain(run) for run in runs if len(run) > 1}
