"""The calls that an agent can make, each with what it would do to the cells."""

from collections.abc import Callable
from dataclasses import dataclass

from simulator.provider import DOCUMENTS
from simulator.world import FILES, LINES, LONG_FILES, PARENTS, part_of, text_of


@dataclass(eq=False)
class Write:
    mark: str
    tool: str
    arguments: dict
    wanted: Callable[[dict], dict]
    """From today's cells to the values that it would set. `None` removes a cell."""
    thing: tuple
    whole: bool = True
    """It makes, replaces or removes its thing, and does not merely change one cell of it."""
    source: str | None = None
    """The file that it moves or copies to its thing."""
    run: str = ""
    keyed: bool = True
    needs_yes: bool = False
    approved: bool = False
    previewed: dict | None = None
    """What it would have changed when it was staged."""
    may_be_idle: bool = False
    """It was tried when there was nothing for it to change."""
    landed: dict | None = None
    """What it was seen to change: by cell, the values before and after."""
    taken_back: bool = False
    expired: bool = False
    hidden_by: tuple = ()
    """The later writes that had replaced some of its work when it was taken back."""
    targeted: bool = False
    is_uncertain: bool = False
    """It is a command whose end was not seen in time, so only a person's choice undoes it."""
    first_try: int | None = None
    last_try: int = -1

    def change(self, cells):
        wanted = self.wanted(cells).items()
        return {cell: (cells.get(cell), new) for cell, new in wanted if cells.get(cell) != new}

    @property
    def call(self):
        key = {"idempotency_key": self.mark} if self.keyed else {}
        return {"tool": self.tool, "arguments": {**self.arguments, **key}}

    @property
    def names(self):
        """The files that it acts on, its source first."""
        own = self.thing[1:] if self.thing[0] == "files" else ()
        return (self.source, *own) if self.source else own

    @property
    def copied(self):
        is_copy = self.tool == "copy_path" and self.landed
        return {new for _, new in self.landed.values()} if is_copy else set()

    @property
    def saved_an_only_copy(self):
        """Whether it removed a file or a row, which then lives on in its undo data alone."""
        landed = (self.landed or {}).items()
        if self.tool == "move_file":
            return any(old for cell, (old, _) in landed if cell[:2] == self.thing)
        return bool(landed) and all(new is None for _, (_, new) in landed)

    def clashes_with(self, other):
        if self.source or other.source:
            return not set(self.names).isdisjoint(other.names)
        same_cell = self.wanted({}).keys() & other.wanted({}).keys() or self.thing[0] == "rows"
        return self.thing == other.thing and (self.whole or other.whole or same_cell)


def _removing(*prefix):
    return lambda cells: dict.fromkeys(part_of(cells, *prefix))


def edit_line(random, mark, cells):
    name = random.choice(LONG_FILES)
    cell = ("files", name, f"k{random.randrange(LINES)}")
    old, new = text_of({cell[2]: cells.get(cell)}), text_of({cell[2]: mark})
    arguments = {"path": name, "edits": [{"oldText": old, "newText": new}]}
    return Write(mark, "edit_file", arguments, lambda _: {cell: mark}, cell[:2], whole=False)


def write_file(random, mark, cells):
    name, lines = random.choice(FILES[1:]), {"k0": mark, "k1": mark}

    def wanted(cells):
        return {**_removing("files", name)(cells), **{("files", name, key): mark for key in lines}}

    arguments = {"path": name, "content": text_of(lines)}
    return Write(mark, "write_file", arguments, wanted, ("files", name))


def delete_file(random, mark, cells):
    name = random.choice([name for name in FILES[1:] if part_of(cells, "files", name)] or FILES)
    return Write(mark, "delete_path", {"path": name}, _removing("files", name), ("files", name))


def _carrying(random, mark, cells, tool, **more):
    source = random.choice([name for name in FILES[1:] if part_of(cells, "files", name)] or FILES)
    others = [name for name in FILES[1:] if name != source]
    free = [name for name in others if not part_of(cells, "files", name)]
    name = random.choice(others if more else free or others)

    def wanted(cells):
        lines = {("files", name, c[2]): v for c, v in part_of(cells, "files", source).items()}
        left = _removing("files", source)(cells) if tool == "move_file" else {}
        return {**_removing("files", name)(cells), **left, **lines} if lines else {}

    arguments = {"source": source, "destination": name, **more}
    return Write(mark, tool, arguments, wanted, ("files", name), source=source)


def move_file(random, mark, cells):
    return _carrying(random, mark, cells, "move_file")


def move_over_file(random, mark, cells):
    return _carrying(random, mark, cells, "move_file", overwrite=True)


def copy_file(random, mark, cells):
    return _carrying(random, mark, cells, "copy_path")


def commit(random, mark, cells):
    def tree(cells, domain, name):
        return {cell[2]: value for cell, value in part_of(cells, domain, name).items()}

    changed = [name for name in FILES if tree(cells, "files", name) != tree(cells, "git", name)]
    name = random.choice(changed or FILES)

    def wanted(cells):
        lines = {("git", name, key): value for key, value in tree(cells, "files", name).items()}
        return {**_removing("git", name)(cells), **lines, ("git", "commit", mark): 1}

    return Write(mark, "git_commit", {"message": mark, "paths": [name]}, wanted, ("files", name))


def branch(random, mark, cells):
    cell = ("git", "branch", mark)
    return Write(mark, "git_create_branch", {"name": mark}, lambda _: {cell: 1}, cell)


def _statement(mark, row, sql, wanted, **more):
    return Write(mark, "sql_execute", {"sql": sql}, wanted, ("rows", row), **more)


def _a_row(random, cells, *, present):
    rows = [row for row in PARENTS if (("rows", row, "a") in cells) == present]
    return random.choice(rows or PARENTS)


def update_row(random, mark, cells):
    row, column = _a_row(random, cells, present=True), random.choice("ab")
    cell, sql = ("rows", row, column), f"UPDATE parents SET {column} = '{mark}' WHERE id = {row}"
    return _statement(mark, row, sql, lambda now: {cell: mark} if cell in now else {}, whole=False)


def insert_row(random, mark, cells):
    row = _a_row(random, cells, present=False)
    sql = f"INSERT INTO parents VALUES ({row}, '{mark}', '{mark}')"
    return _statement(mark, row, sql, lambda _: {("rows", row, column): mark for column in "ab"})


def insert_child(random, mark, cells):
    row = _a_row(random, cells, present=True)
    cell = ("rows", row, "child", mark)
    sql = f"INSERT INTO children (parent, note) VALUES ({row}, '{mark}')"
    return _statement(mark, row, sql, lambda now: {cell: now.get(cell, 0) + 1})


def delete_row(random, mark, cells):
    row = _a_row(random, cells, present=True)
    return _statement(mark, row, f"DELETE FROM parents WHERE id = {row}", _removing("rows", row))


def _posting(random, mark, tool, domain, **more):
    cell, keyed = (domain, mark), random.random() < 0.5
    return Write(
        mark,
        tool,
        {"mark": mark},
        lambda now: {cell: now.get(cell, 0) + 1},
        cell,
        keyed=keyed,
        **more,
    )


def charge(random, mark, cells):
    return _posting(random, mark, "shop_charge", "charges")


def notify(random, mark, cells):
    return _posting(random, mark, "shop_notify", "notices", needs_yes=True)


def put_document(random, mark, cells):
    cell = ("documents", random.choice(DOCUMENTS))
    arguments = {"name": cell[1], "value": {"text": mark}}
    return Write(mark, "shop_put", arguments, lambda _: {cell: mark}, cell)


BY_KIND = {
    "files": (edit_line, edit_line, edit_line, write_file, write_file, delete_file),
    "names": (move_file, move_file, move_over_file, copy_file, copy_file, write_file),
    "git": (commit, commit, commit, commit, branch),
    "sql": (update_row, update_row, update_row, insert_row, insert_child, delete_row),
    "http": (charge, charge, charge, notify, put_document, put_document),
}
