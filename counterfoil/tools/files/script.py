"""A change to files as a list of primitive ops. It is also the change's undo data."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from counterfoil.registry.errors import check_format
from counterfoil.registry.values import Json
from counterfoil.registry.workspace import within
from counterfoil.tools.files.nodes import Node

FORMAT = 1


class Op(NamedTuple):
    """Creates (no `before`), removes (no `after`) or rewrites a file (both), or moves."""

    path: str
    before: Node | None
    after: Node | None
    source: str | None = None
    """A move brings `after` here from this path, with whatever it holds."""
    twin: str | None = None
    """A file is created as another name for the one at this path."""

    @property
    def writes_file(self) -> bool:
        return self.source is None and self.after is not None and self.after.kind == "file"


@dataclass
class Script:
    """Ops run in order. An undo is the opposite of each, last first, and is a script too."""

    effect: str
    subjects: list[str] = field(default_factory=list)
    """The paths that the change is about. Every op is at or under one of them."""
    ops: list[Op] = field(default_factory=list)
    dates: dict[str, int] = field(default_factory=dict)
    """Modification times to give folders once the ops have filled them."""
    prior_dates: dict[str, int] = field(default_factory=dict)
    """The times that removed folders had."""

    def scratch(self, index: int) -> str:
        """Where an op builds its node. The name is recorded first, so a crash cannot lose it."""
        folder = os.path.dirname(self.ops[index].path)
        return os.path.join(folder, f".counterfoil-{self.effect}-{index}.tmp")

    def before(self) -> dict[str, Node]:
        """By path, what the ops remove or rewrite."""
        return {op.path: op.before for op in self.ops if op.before}

    def after(self) -> dict[str, Node]:
        """By path, what the ops leave."""
        return {op.path: op.after for op in self.ops if op.after}

    def blobs(self) -> tuple[str, ...]:
        nodes = (node for op in self.ops if op.source is None for node in (op.before, op.after))
        return tuple({node.content: None for node in nodes if node and node.kind == "file"})

    def relocated(self, moved: Mapping[str, str]) -> "Script":
        """The same change, had these paths been where they have moved to."""

        def to(path: str) -> str:
            old = max((each for each in moved if within(path, each)), key=len, default=None)
            return path if old is None else moved[old] + path[len(old) :]

        ops = [
            Op(to(path), before, after, source and to(source), twin and to(twin))
            for path, before, after, source, twin in self.ops
        ]
        dates = ({to(k): v for k, v in each.items()} for each in (self.dates, self.prior_dates))
        return Script(self.effect, list(map(to, self.subjects)), ops, *dates)

    def to_json(self) -> Json:
        # Ops and nodes are stored as arrays in field order, so fields are only ever appended.
        return {"format": FORMAT, **vars(self)}

    @classmethod
    def from_json(cls, data: Json) -> "Script":
        check_format(data["format"], FORMAT)
        ops = [
            Op(path, before and Node(*before), after and Node(*after), *rest)
            for path, before, after, *rest in data["ops"]
        ]
        return cls(data["effect"], data["subjects"], ops, data["dates"], data["prior_dates"])
