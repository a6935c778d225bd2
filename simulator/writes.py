"""A call that an agent can make, with what it would do to the cells and what became of it."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(eq=False)
class Write:
    mark: str
    tool: str
    arguments: dict
    wanted: Callable[[dict], dict]
    """From today's cells to the values that it would set. `None` removes a cell."""
    things: tuple
    """What it acts on. Of a move or a copy, the source comes first."""
    whole: bool = True
    """It makes, replaces or removes its things, and does not merely change cells of them."""
    split: str | None = None
    """What it can be undone by, if in parts: `file`, `hunk`, `row` or `object`."""
    relies_on: tuple = ()
    """Prefixes of the cells, besides its own, whose change may keep it from being undone."""
    kind: str = ""
    """Its name in the report of what was reached. By default, its tool's."""
    who: str = "agent"
    run: str = ""
    keyed: bool = True
    needs_yes: bool = False
    destroys: bool = False
    """It needs a yes if it takes away any value of a row."""
    approved: bool = False
    previewed: dict | None = None
    """What it would have changed when it was staged."""
    may_be_idle: bool = False
    """It was tried when there was nothing for it to change."""
    landed: dict | None = None
    """What it was seen to change: by cell, the values before and after."""
    is_half_made: bool = False
    branch: str | None = None
    """The one that was checked out when it landed."""
    reverted: set = field(default_factory=set)
    """The cells that an undo of it has changed at some time."""
    taken_back: bool = False
    expired: bool = False
    hidden_by: tuple = ()
    """The later writes that had replaced some of its work when it was taken back."""
    is_by_the_release: bool = False
    """Its undo data names no branch, and does not trace a trigger's rows to those that fired it."""
    targeted: bool = False
    is_uncertain: bool = False
    """It is a command whose end was not seen in time, so only a person's choice undoes it."""
    first_try: int | None = None
    last_try: int = -1

    def __post_init__(self):
        self.kind = (self.kind or self.tool) + f" of several {self.split}s" * bool(self.split)

    def change(self, cells):
        wanted = self.wanted(cells).items()
        return {cell: (cells.get(cell), new) for cell, new in wanted if cells.get(cell) != new}

    @property
    def call(self):
        key = {"idempotency_key": self.mark} if self.keyed else {}
        return {"tool": self.tool, "arguments": {**self.arguments, **key}}

    @property
    def names(self):
        """The files that it acts on."""
        return tuple(thing[1] for thing in self.things if thing[0] == "files" and thing[1:])

    @property
    def copied(self):
        is_copy = self.tool == "copy_path" and self.landed
        return {new for _, new in self.landed.values()} if is_copy else set()

    @property
    def saved_an_only_copy(self):
        """Whether it removed a file or a row, which then lives on in its undo data alone."""
        landed = (self.landed or {}).items()
        if self.tool == "move_file":
            return any(old for cell, (old, _) in landed if cell[:2] == self.things[1])
        values = [new for cell, (_, new) in landed if cell[1] != "schema"]
        return bool(values) and not any(values)

    def part_with(self, cell):
        """The part that a cell belongs to. Its parts are in the order of these."""
        return cell if self.split == "hunk" else cell[:2]

    def clashes_with(self, other, cells):
        """Whether, in one draft, either's change would depend on the other's."""
        pairs = [(one, two) for one in self.things for two in other.things]
        meets = any(one[: len(two)] == two[: len(one)] for one, two in pairs)
        same_cell = self.wanted(cells).keys() & other.wanted(cells).keys()
        return meets and (self.whole or other.whole or same_cell or self.things[0][0] == "rows")
