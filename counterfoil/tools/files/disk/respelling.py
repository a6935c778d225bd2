"""Changing only the case of a name, on a volume where both spellings lead to the same file.

Some systems take such a rename for a clash, and others do nothing. So the file goes by way of the
op's `.swp` name. After a crash, what is found there is the only copy, and is moved back.
"""

import os
from collections import Counter
from collections.abc import Sequence

from counterfoil.support.letter_case import as_on_disk, exists, fold, name_on_disk
from counterfoil.tools.files import syscalls
from counterfoil.tools.files.script import Op


def is_due(op: Op) -> bool:
    """Whether an op is a move whose destination is only another spelling of its source."""
    if op.source is None or fold(op.source) != fold(op.path):
        return False
    return exists(op.path) and as_on_disk(op.path) == as_on_disk(op.source)


def carry_out(op: Op, aside: str) -> None:
    assert op.source is not None
    syscalls.rename_to_free_name(op.source, aside)
    syscalls.rename_to_free_name(aside, op.path)


def take_back(op: Op, aside: str) -> bool:
    """Move back what an interrupted op left at `aside`. Returns false if its name is taken."""
    assert op.source is not None
    if exists(op.source):
        return False
    syscalls.rename_to_free_name(aside, op.source)
    return True


def spelt_twice(ops: Sequence[Op]) -> set[str]:
    """Return the ops' paths that they also name in another spelling."""
    paths = {path for op in ops for path in (op.path, op.source) if path}
    if len(paths) < 2:
        return set()
    counts = Counter(map(fold, paths))
    return {path for path in paths if counts[fold(path)] > 1}


def is_listed(path: str, doubtful: set[str]) -> bool:
    """Whether the disk spells a path so, as far as it and its folders are `doubtful`."""
    while path in doubtful:
        folder, name = os.path.split(path)
        if name_on_disk(folder, name) != name:
            return False
        path = folder
    return True
