"""Holding the undo of a switch against what has happened since that switch."""

from dataclasses import replace

from anyio import from_thread

from counterfoil.registry.contract import Change, Later, Undo
from counterfoil.registry.errors import Conflict
from counterfoil.support.values import counted
from counterfoil.tools.git.record import Record
from counterfoil.tools.git_cli.entries import short

_MOST_NAMED = 5


def checked(step: Undo, change: Change) -> Change:
    """Return any prepared undo, with the residue of a switch back. Raises `Conflict`."""
    undo = Record.from_json(change.undo)
    if undo.kind != "switch" or not undo.heads:
        return change
    later = () if step.force else from_thread.run(step.history.later, change.resources)
    # HEAD is then that call's work, though it looks just as this switch left it.
    if any(_has_switched_to(effect, undo.top, undo.heads[0]) for effect in later):
        raise Conflict(f"{undo.top} has left {short(undo.heads[0])} and come back since.")
    return replace(change, residue=(*change.residue, *_later_commits(step, undo)))


def _has_switched_to(effect: Later, top: str, branch: str) -> bool:
    is_left_in_place = effect.stands and not (effect.planned or effect.undoes)
    if not (is_left_in_place and "script" in (effect.recorded.undo or ())):
        return False
    record = Record.from_json(effect.recorded.undo)
    return record.top == top and record.heads is not None and record.heads[1] == branch


def _later_commits(step: Undo, undo: Record) -> list[str]:
    """Name the files of which either branch now has another version than at the switch.

    The undo of an edit that someone has committed is an uncommitted change, and a switch to a
    branch that never had the edit leaves nothing of that.
    """
    done = Record.from_json(step.of.undo)
    if done.is_undo or not undo.heads or (undo.old, undo.new) == (done.new, done.old):
        return []
    names = sorted(n for n, (old, new) in undo.index.items() if done.index.get(n) != (new, old))
    more = f" and {counted(len(names) - _MOST_NAMED, 'other file')}" * (len(names) > _MOST_NAMED)
    return [
        f"Later commits on {' or '.join(map(short, undo.heads))} stay, with whatever they hold of "
        f"the undone work. They change {', '.join(names[:_MOST_NAMED])}{more}."
    ] * bool(names)
