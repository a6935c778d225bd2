"""Holding what a call answered, and how a schedule ended, against the model's cells."""

import re

from simulator.places.repository import HEAD
from simulator.promises import Broken


def _is_missing(write):
    return write.is_half_made or not (write.landed or write.may_be_idle)


def check_write(write, answer, had_landed):
    if answer.get("status") in ("applied", "duplicate") and answer["result"] is not None:
        if _is_missing(write):
            raise Broken(4, f"{write.mark} was answered as {answer['status']}, and is not there.")
    elif write.landed and not had_landed and answer.get("state") == "Nothing was changed.":
        raise Broken(3, f"{write.mark} happened, and the answer says that nothing changed.")


def check_committed(steps, answer):
    if answer.get("status") == "committed" and (missing := [*filter(_is_missing, steps)]):
        raise Broken(4, f"it says committed, and {missing[0].mark} did not happen.")


def check_recovered(model, writes, spared, report):
    residue = " ".join(each["detail"] for each in report["residue"])
    for write in writes:
        left = [cell for cell in model.is_still_there(write, writes) if (write, cell) not in spared]
        left = [cell for cell in left if not re.search(f"Later commits .*{cell[1]}", residue)]
        if left and not re.search(rf"\b{write.mark}\b", residue):
            raise Broken(4, f"it says recovered, and {left} still holds {write.mark}.")
    refunded = [step["effect"] for step in report["steps"] if step.get("status") == "compensated"]
    if unnamed := set(refunded) - {each["effect"] for each in report["residue"]}:
        raise Broken(4, f"the fee of {unnamed} is not named as residue.")


def check_partly_undone(model, write, along_with, step):
    """No more of a write's parts stand than the report says that it has left."""
    standing = {write.part_with(cell) for cell in model.is_still_there(write, along_with)}
    if len(standing) > step["left_count"]:
        raise Broken(4, f"{standing} still hold {write.mark}, and it names only {step['left']}.")


def _is_contested(write, theirs):
    prefixes = [*write.relies_on, *write.landed]
    prefixes += [cell[:2] for cell in write.landed] if write.whole else ()
    prefixes += [HEAD] if write.things[0][0] in ("files", "git") else ()
    # The release had no undo for some migrations, and asked for a yes instead.
    had_a_yes = write.is_by_the_release and write.approved and "TRIGGER" in write.kind
    return (
        write.expired
        or had_a_yes
        or any(cell[: len(each)] == each for each in prefixes for cell in theirs)
    )


def check_all_rolled_back(model):
    """None of the agent's work is left, unless the two actors met or its undo has expired."""
    landed = [write for write in model.writes if write.landed]
    contested = {"notices"}
    contested.update(c[0] for w in landed if _is_contested(w, model.theirs) for c in w.landed)
    if contested & {"files", "git"}:
        contested |= {"files", "git"}
    for cell in (cell for write in landed for cell in write.landed):
        is_back = model.cells.get(cell) == model.first.get(cell)
        if not (is_back or cell[0] in contested or cell[1] in ("branch", "commit")):
            raise Broken(1, f"{cell} is {model.cells.get(cell)}, with no way back.")
