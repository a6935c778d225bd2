"""Files whose lines come and go with a switch of branches.

Undoing a switch leads to where the other branch is now, and not to what the switch had changed. So
these checks go by the branches' trees.
"""

from simulator.cells import part_of
from simulator.places.repository import BRANCHES, HEAD
from simulator.promises import Broken


def _has_a_switch(writes):
    return any(write.tool == "git_switch" and write.landed for write in writes)


def sources(cell, writes):
    """The committed lines that undoing or redoing these can bring to a cell."""
    if cell[0] != "files" or not _has_a_switch(writes):
        return []
    return [("git", branch, *cell[1:]) for branch in BRANCHES]


def marks_put_aside(cells, writes):
    """The marks that may leave the files because a switch leaves their branch."""
    trees = (part_of(cells, "git", branch) for branch in BRANCHES if _has_a_switch(writes))
    return {mark for tree in trees for mark in tree.values()}


def is_another_branchs(write, cell, cells):
    """Whether a line of a file is where a merge put it only because `side` is checked out."""
    return write.tool == "git_merge" and cell[0] == "files" and cells[HEAD] != write.branch


def is_committed_here(cell, cells):
    """Whether a line of a file is as the branch that is checked out has it."""
    return cell[0] == "files" and cells.get(cell) == cells.get(("git", cells[HEAD], *cell[1:]))


def is_out_of_reach(write, cells):
    """Whether an edit was committed on a branch that is not checked out, and never taken out."""
    if write.branch == cells.get(HEAD) or write.reverted or write.is_by_the_release:
        return False
    return any(
        cell[0] == "files" and cells.get(("git", write.branch, *cell[1:])) == write.mark
        for cell in write.landed or ()
    )


def check_files_followed(before, after, writes):
    """After a switch is undone, a committed line is the new branch's, and any other has stayed."""
    touched = {name for write in writes if write.tool != "git_switch" for name in write.names}
    if before.get(HEAD) == after.get(HEAD) or any(w.tool == "git_merge" for w in writes):
        return
    lines = {cell[-2:] for cell in (*before, *after) if cell[:-2] in _LINE_PREFIXES}
    for line in sorted(line for line in lines if line[0] not in touched):
        old = before.get(("files", *line))
        is_committed = old == before.get(("git", before[HEAD], *line))
        due = {after.get(("git", after[HEAD], *line)) if is_committed else old}
        # Git checks out a deleted file if the branches differ in it. The undo deletes it again.
        due.update(v for w in writes for v in (w.landed or {}).get(("files", *line), ()) if not v)
        if (new := after.get(("files", *line))) not in due:
            raise Broken(4, f"{line} is {new} on {after[HEAD]}, and should be {due}.")


_LINE_PREFIXES = (("files",), *(("git", branch) for branch in BRANCHES))
