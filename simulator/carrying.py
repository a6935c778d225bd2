"""Files whose lines are carried to another name: by a move, a copy or the colleague's rename.

A cell holds a file's name, so a move changes every cell of two files. These checks go by the marks,
which stay the same wherever a line is.
"""

from simulator.cells import part_of


def marks_in_files(cells):
    return set(part_of(cells, "files").values())


class Carrying:
    def __init__(self, landings):
        self._landings = landings
        self._orphaned = set()
        """The copies whose originals the colleague has deleted."""
        self._left_behind = set()
        """The writes in a folder that the colleague has since renamed."""

    def _moves(self, writes):
        return [write for write in writes if write.tool == "move_file" and write.landed]

    def names_of(self, name):
        """The names between which the agent has moved files, starting from this one."""
        found, pairs = {name}, [set(write.names) for write in self._moves(self._landings)]
        while more := {each for pair in pairs if pair & found for each in pair} - found:
            found |= more
        return found

    def cells_like(self, cell):
        """Where the same line may be, or may have been."""
        if cell[0] != "files":
            return [cell]
        return [("files", name, cell[2]) for name in self.names_of(cell[1])]

    def may_carry(self, cell, writes):
        """Whether undoing or redoing these can bring another file's line to this cell."""
        names = self.names_of(cell[1]) if cell[0] == "files" else set()
        return any(names.intersection(write.names) for write in self._moves(writes))

    def strays(self, write, cells):
        """The lines that hold a write's mark under any name, unless it has been copied."""
        if any(write.mark in each.copied for each in self._landings):
            return []
        return [cell for cell, value in part_of(cells, "files").items() if value == write.mark]

    def colleague_left(self, before, after, renamed):
        """`renamed` is the old name of a file or a folder, if that is what they did."""
        gone = {cell[1] for cell in part_of(before, "files")}
        gone -= {cell[1] for cell in part_of(after, "files")}
        if renamed:
            inside = [
                w for w in self._landings if any(n.startswith(f"{renamed}/") for n in w.names)
            ]
            self._left_behind.update(write for write in inside if not write.taken_back)
        else:
            copies = (write for write in self._landings if write.copied and not write.taken_back)
            self._orphaned.update(write for write in copies if write.names[0] in gone)

    def lost_marks(self, before, after, undo, redo):
        """The marks that a rollback has taken out of the files, and had no right to."""
        allowed = {"base", *(write.mark for write in undo)}
        allowed.update(mark for w in undo if w not in self._orphaned for mark in w.copied)
        merges = (write for write in undo if write.tool == "git_merge" and write.landed)
        allowed.update(new for write in merges for _, new in write.landed.values())
        allowed.update(old for write in redo for old, _ in (write.landed or {}).values())
        return marks_in_files(before) - marks_in_files(after) - allowed

    def is_put_in_a_renamed_folder(self, cell, new, undo):
        """Whether an undo has made a folder again beside the one that the colleague renamed."""
        return (
            cell[0] == "files"
            and "/" in cell[1]
            and any(w.landed.get(cell) == (new, None) for w in self._left_behind.intersection(undo))
        )
