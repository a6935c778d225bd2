"""The outside world as the model sees it: a dict of cells.

A cell is `(domain, thing, ...)`: a line of a file, a column of a row, a commit, a charge. Each
write puts a mark of its own there, so a value tells who wrote it.
"""


class Cells(dict):
    merged = None
    """Gives the files that merging the repository's branches would leave at this moment."""


def part_of(cells, *prefix):
    return {cell: value for cell, value in cells.items() if cell[: len(prefix)] == prefix}


def below(cells, *prefix):
    """Like `part_of`, but by what follows the prefix."""
    return {cell[len(prefix) :]: value for cell, value in part_of(cells, *prefix).items()}


def removing(*prefix):
    return lambda cells: dict.fromkeys(part_of(cells, *prefix))


def replacing(cells, prefix, contents):
    """The values that leave nothing under a prefix but `contents`, as `below` gives them."""
    return {**removing(*prefix)(cells), **{(*prefix, *rest): new for rest, new in contents.items()}}
