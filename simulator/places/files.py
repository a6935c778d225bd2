"""Files of lines such as `k0 = m3`, in the project and in a second one beside it."""

import os
import time

from simulator.cells import below, part_of, removing, replacing
from simulator.places import Kind, Place, unmarked
from simulator.writes import Write

LONG_FILES = ("a.txt", "b.txt")
FILES = (*LONG_FILES, "new0.txt", "sub/new1.txt")
FOLDER = ("notes/x.txt", "notes/y.txt")
ANNEX = ("../annex/a.txt", "../annex/b.txt")
"""The second project's files. These paths lead to them from either root."""
_UPPER, _LOWER = ("k0", "k1", "k2"), ("k3", "k4", "k5")
_GAP = tuple(f"gap{number}" for number in range(10))


def text_of(lines):
    return "".join(f"{key} = {value}\n" for key, value in lines.items())


def lines_in(text):
    """A line that is torn or doubled gets a cell that no write can explain."""
    lines = {}
    for line in text.splitlines():
        key, _, value = line.partition(" = ")
        lines[f"{key} again" if key in lines else key] = value or "torn"
    return lines or {"nothing": "empty"}


class Files(Place):
    def __init__(self, world, kinds):
        self.root, self._world = world.root, world
        self.section = f"[files]\nroots = ['{self.root}']\n"
        more = (*FOLDER * ("parts" in kinds), *ANNEX * ("annex" in kinds))
        self.names = [*FILES, *more]
        """Every name that a file may have. The colleague's renames add to them."""
        for name in (*LONG_FILES, *more):
            # The gap makes two hunks of an edit above it and below.
            gap = _GAP if name == FILES[0] and "parts" in kinds else ()
            self.write(name, dict.fromkeys((*_UPPER, *gap, *_LOWER), "base"))

    def write(self, name, lines):
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).write_text(text_of(lines))
        self._date(name)

    def _date(self, name):
        if ahead := self._world.ahead_seconds:
            os.utime(self.root / name, (time.time() + ahead,) * 2)

    def rename(self, old, new):
        (self.root / old).rename(self.root / new)
        self.names.append(new if new.endswith(".txt") else f"{new}/new1.txt")
        self._date(new)
        return old

    def lines(self, name):
        try:
            with open(f"{self.root}/{name}", "rb", buffering=0) as file:
                return lines_in(file.read().decode())
        except FileNotFoundError:
            return {}

    def cells(self):
        return {
            ("files", name, key): value
            for name in self.names
            for key, value in self.lines(name).items()
        }

    def litter(self):
        files = {self.root / name for name in self.names}
        folders = {each.parent for each in files}
        found = {each for folder in folders for each in folder.glob("*")}
        return found - files - folders - {self.root / ".git", self._world.config.parent}


def _editing(mark, cells, name, keys, **more):
    edits = [
        {"oldText": text_of({key: cells.get(("files", name, key))}), "newText": f"{key} = {mark}\n"}
        for key in keys
    ]
    arguments, wanted = {"path": name, "edits": edits}, {("files", name, k): mark for k in keys}
    return Write(mark, "edit_file", arguments, lambda _: wanted, (("files", name),), False, **more)


def edit_line(random, mark, cells, names=LONG_FILES):
    return _editing(mark, cells, random.choice(names), [random.choice(_UPPER + _LOWER)])


def edit_two_hunks(random, mark, cells):
    keys = [random.choice(_UPPER), random.choice(_LOWER)]
    return _editing(mark, cells, FILES[0], keys, split="hunk")


def write_file(random, mark, cells, names=FILES[1:]):
    thing = ("files", random.choice(names))
    arguments = {"path": thing[1], "content": text_of({"k0": mark, "k1": mark})}
    lines = {("k0",): mark, ("k1",): mark}
    return Write(mark, "write_file", arguments, lambda now: replacing(now, thing, lines), (thing,))


def _a_file(random, cells, names=FILES[1:]):
    return random.choice([name for name in names if part_of(cells, "files", name)] or names)


def delete_file(random, mark, cells, names=FILES[1:]):
    thing = ("files", _a_file(random, cells, names))
    return Write(mark, "delete_path", {"path": thing[1]}, removing(*thing), (thing,))


def delete_folder(random, mark, cells):
    things = tuple(("files", name) for name in FOLDER)

    def wanted(cells):
        return {cell: None for cell in cells if cell[:2] in things}

    arguments = {"path": "notes", "recursive": True}
    return Write(mark, "delete_path", arguments, wanted, things, split="file")


def write_in_folder(random, mark, cells):
    return write_file(random, mark, cells, FOLDER)


def write_in_annex(random, mark, cells):
    write = random.choice((edit_line, write_file, delete_file))(random, mark, cells, ANNEX)
    write.who, write.kind = "neighbour", "a write in the second project"
    return write


def _carrying(random, mark, cells, tool, **more):
    source = _a_file(random, cells)
    others = [name for name in FILES[1:] if name != source]
    free = [name for name in others if not part_of(cells, "files", name)]
    things = ("files", source), ("files", random.choice(others if more else free or others))

    def wanted(cells):
        lines = below(cells, *things[0])
        left = removing(*things[0])(cells) if tool == "move_file" else {}
        return {**left, **replacing(cells, things[1], lines)} if lines else {}

    return Write(
        mark, tool, {"source": source, "destination": things[1][1], **more}, wanted, things
    )


def move_file(random, mark, cells):
    return _carrying(random, mark, cells, "move_file")


def move_over_file(random, mark, cells):
    return _carrying(random, mark, cells, "move_file", overwrite=True)


def copy_file(random, mark, cells):
    return _carrying(random, mark, cells, "copy_path")


def change_line(random, mark, files, names=None):
    name = random.choice(names or files.names)
    lines = files.lines(name)
    keys = [key for key in lines if key not in _GAP]
    files.write(name, {**lines, random.choice(keys or ["k0"]): mark})


def change_a_part(random, mark, files):
    change_line(random, mark, files, (FILES[0], FILES[0], *FOLDER))


def insert_line(random, mark, files):
    name = random.choice(files.names)
    lines = list(files.lines(name).items())
    lines.insert(random.randint(0, len(lines)), (mark, mark))
    files.write(name, dict(lines))


@unmarked
def remove_file(random, mark, files):
    (files.root / random.choice(FILES[2:])).unlink(missing_ok=True)


@unmarked
def rename_file(random, mark, files):
    """Like `rename_folder`, it returns the old name."""
    present = [name for name in FILES[1:] if files.lines(name)]
    return files.rename(random.choice(present), f"{mark}.txt") if present else None


@unmarked
def rename_folder(random, mark, files):
    return files.rename("sub", mark) if (files.root / "sub").exists() else None


KINDS = {
    "files": Kind(
        (edit_line, edit_line, edit_line, write_file, write_file, delete_file),
        (change_line, change_line, change_line, insert_line, remove_file),
    ),
    "names": Kind(
        (move_file, move_file, move_over_file, copy_file, copy_file, write_file),
        (rename_file, rename_file, rename_folder, remove_file, change_line),
    ),
    "parts": Kind(
        (edit_two_hunks, edit_two_hunks, delete_folder, delete_folder, write_in_folder),
        (change_a_part,),
    ),
    "annex": Kind((write_in_annex,), (change_line,)),
}
