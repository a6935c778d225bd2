"""Building a script one op at a time, and staging each op in the view."""

import os
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress

from counterfoil.registry.contract import (
    AlreadyDone,
    Call,
    Change,
    Implied,
    PolicyFacts,
    Relations,
    Situation,
)
from counterfoil.registry.contract.core import Verb
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure
from counterfoil.support.paths import portable
from counterfoil.support.values import Json, encodable, fingerprint
from counterfoil.tools.files import undo_context
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.nodes import FOLDER, Node, can_be_made, node_at
from counterfoil.tools.files.script import Op, Script

if sys.platform == "win32":
    from counterfoil.tools.files import ntfs

MAX_TREE_ENTRIES = 200_000
_SURELY_SHORT_BYTES = 140


class Builder:
    """Collects the ops of one step, and turns them into the `Change` that the engine records."""

    def __init__(self, effect: str, paths: Paths, call: Call | None = None) -> None:
        self._situation = call.situation if call else Situation()
        self.reader = self._situation.caller
        """The agent that made the call."""
        self.paths = paths
        self.view = paths.view
        self.script = Script(effect)
        self.residue: list[str] = []
        self.reads: list[str] = []
        """The paths that the step depends on, besides the script's subjects."""
        self.implies: list[Implied] = []
        self._relied_on: list[Json] = []
        self._relies_on_links = False
        self._writable: set[str] = set()

    def rely_on(self, top: str) -> None:
        """Record that the step depends on a file or a tree that it copies or moves.

        If the step may run later, the basis covers the contents, so that a change to them makes it
        stale.
        """
        self.reads.append(top)
        for path in self.view.walk(top) if self._situation.may_run_later else ():
            if node := self.view.node(path):
                self._relies_on_links |= node.links > 1
                content = self.view.digest(path) if node.kind == "file" else node.content
                self._relied_on.append((path, node.kind, content))

    def start_again(self) -> None:
        """Discard all that has been built, and take it out of the view."""
        self.view.unstage()
        self.script, self.residue = Script(self.script.effect), []
        self._writable.clear()

    def add_subjects(self, *subjects: str) -> None:
        """Add paths to the script's subjects."""
        self.script.subjects += [path for path in subjects if path not in self.script.subjects]

    def add(self, op: Op) -> None:
        """Check that an op can be applied, stage it in the view, and append it to the script."""
        if op.before is None or op.after is None:
            for path in filter(None, (op.path, op.source)):
                self._check_folder_writable(os.path.dirname(path))
        if op.source is None and op.after and not can_be_made(op.after):
            raise Failure("rejected", self.unmade_link(op.path, op.after))
        if op.before is None and sys.platform != "win32":
            self._check_length(op.path)
        self.view.stage(op)
        self.script.ops.append(op)
        if sys.platform == "win32":
            # There the limit is low enough for the scratch file's name to matter too.
            is_folder = op.source is None and op.after is not None and op.after.kind == "folder"
            for path in (op.path, self.script.scratch(len(self.script.ops) - 1)):
                ntfs.check_length(path, is_folder=is_folder)

    def unmade_link(self, path: str, link: Node) -> str:
        """Say why a link cannot be made, with all that a person needs to make it."""
        return encodable(
            f"The symbolic link {self.paths.name(path)}, to {link.content}, cannot be made again: "
            "Windows allows that only in Developer Mode, or to an administrator."
        )

    def _check_length(self, path: str) -> None:
        """Raise if the system finds a name too long, even if its folder does not exist yet."""
        folder, name = os.path.split(path)
        if len(os.fsencode(path)) > _SURELY_SHORT_BYTES:
            while (origin := self.view.origin(folder)) is None:
                folder = os.path.dirname(folder)
            node_at(os.path.join(origin, name))
            with suppress(PermissionError):
                node_at(path)

    def _check_folder_writable(self, folder: str) -> None:
        """Refuse a read-only folder now, so that applying does not fail half-way through a tree."""
        if folder not in self._writable:
            origin = self.view.origin(folder)
            if origin and not (os.access(origin, os.W_OK | os.X_OK) or self._is_opened_up(folder)):
                raise Failure("rejected", f"The folder {folder} is not writable.")
            self._writable.add(folder)

    def _is_opened_up(self, folder: str) -> bool:
        """Whether an earlier step gives a folder's owner the right to write in it."""
        staged, found = self.view.node(folder), node_at(str(self.view.origin(folder)))
        return bool(staged and found and (staged.mode or 0) & ~(found.mode or 0) & stat.S_IWUSR)

    def set_mode(self, path: str, old: int, new: int) -> None:
        self.view.stage_mode(path, new)
        self.script.chmods[path] = old, new

    def make_folders(self, folder: str, modes: Mapping[str, int] | None = None) -> str | None:
        """Create a folder and its missing parents. Returns the outermost one that was missing."""
        missing = []
        while self.view.kind(folder) is None:
            missing.append(folder)
            folder = os.path.dirname(folder)
        self.paths.expect(folder, "folder")
        if missing and self.paths.root_of(folder) is None:
            raise Failure("not_found", f"The allowed directory at {missing[-1]} is gone.")
        for path in reversed(missing):
            self.add(Op(path, None, FOLDER._replace(mode=(modes or {}).get(path))))
        if missing:
            self.add_subjects(missing[-1])
        return missing[-1] if missing else None

    def write(self, path: str, data: bytes) -> None:
        """Create a file, or replace its contents and keep its metadata."""
        before = self.view.capture(path)
        content = self.view.blobs.put(data)
        if before is None:
            self.add(Op(path, None, Node("file", content, len(data))))
        elif before.content != content:
            self.rewrite(path, before, content, len(data))

    def rewrite(
        self, path: str, before: Node, content: str, size: int, database: str | None = None
    ) -> None:
        """Replace a file's contents with the saved copy whose digest is `content`.

        The file gets the current time, even in an undo, so that build tools such as `make` notice.
        """
        after = before._replace(content=content, size=size, mtime_ns=None, ctime_ns=None)
        self.add(Op(path, before, after._replace(database=database)))

    def move(self, source: str, destination: str) -> None:
        node = undo_context.note_moved(self.view, self.script, source, destination)
        self.add(Op(destination, None, node, source))

    def capture_tree(self, top: str) -> list[tuple[str, Node]]:
        """Save everything at and under a path.

        Returns folders (outermost first), files, then links.
        """
        found = []
        for path in self.view.walk(top):
            found.append(path)
            if len(found) > MAX_TREE_ENTRIES:
                raise _too_many(top)
            if self.view.kind(path) == "special":
                raise Failure(
                    "rejected", f"{path} is a device, pipe or socket, which cannot be saved."
                )
        tree = [(path, node) for path in found if (node := self.view.capture(path))]
        # Files are kept together because consecutive file writes share one sync.
        return sorted(tree, key=lambda entry: ("folder", "file", "link").index(entry[1].kind))

    def remove(self, path: str, node: Node) -> None:
        if node.kind == "folder" and node.mtime_ns is not None:
            self.script.prior_dates[path] = node.mtime_ns
        self.add(Op(path, node, None))

    def remove_tree(self, top: str) -> None:
        for path, node in reversed(self.capture_tree(top)):
            self.remove(path, node)

    def names_inside(self) -> list[str]:
        """Return the name of every path that the ops touch, if a policy rule reads names.

        For a move, that includes the old and the new name of everything that moves.
        """
        paths: list[str] = []
        for op in self.script.ops if self._situation.rules_read_names else ():
            paths.append(op.path)
            for path in self.view.walk(op.path) if op.source else ():
                paths += (path, f"{op.source}{path[len(op.path) :]}")
                if len(paths) > 2 * MAX_TREE_ENTRIES:
                    raise _too_many(str(op.source))
        return list(dict.fromkeys(map(self.paths.name, paths)))

    def measures(self) -> dict[str, int]:
        """Count the files and bytes that the script changes, for policy rules and budgets."""
        ops = self.script.ops
        files = [op for op in ops if (node := op.after or op.before) and node.kind != "folder"]
        sizes = (max(node.size for node in (op.before, op.after) if node) for op in files)
        return {"files": len(files), "bytes": sum(sizes)}

    def change(self, summary: str, result: Json = None, verb: Verb | None = None) -> Change:
        """Finish the script, and describe it to the engine."""
        undo_context.note(self.paths, self.script)
        ops = self.script.ops
        # The basis covers only contents, so touching a file or saving it unchanged is harmless.
        basis = [(op.path, op.source, op.before and op.before[:2]) for op in ops]
        # A hard-linked file may be written under another name, so its reads cannot be listed.
        nodes = (*(op.before for op in ops), *map(self.view.node, self.reads))
        linked = self._relies_on_links or any(node and node.links > 1 for node in nodes)
        lost = [
            self.unmade_link(op.path, op.before)
            for op in ops
            if op.before and not (self.script.takes_back or can_be_made(op.before))
        ]
        return Change(
            effect=self.script.effect,
            effect_class=EffectClass.COMPENSATABLE if lost else EffectClass.REVERSIBLE,
            summary=summary,
            resources=tuple(map(self.paths.resource, self.script.subjects)),
            undo=self.script.to_json(),
            blobs=self.script.blobs(),
            result=result,
            residue=(*self.residue, *lost),
            basis=fingerprint([basis, self._relied_on]),
            measures=self.measures(),
            already_done=AlreadyDone.of(
                wholly=not (ops or self.script.dates or self.script.chmods or self.script.restaged)
            ),
            verb=verb,
            supersedes=self.script.superseded(),
            policy=PolicyFacts(inside=tuple(self.names_inside()), implies=tuple(self.implies)),
            relations=Relations(
                reads=None if linked else tuple(map(self.paths.resource, self.reads)),
                moves=tuple((portable(op.source), portable(op.path)) for op in ops if op.source),
            ),
        )


def _too_many(top: str) -> Failure:
    return Failure(
        "too_large",
        f"{top} holds more than {MAX_TREE_ENTRIES:,} files and folders.",
        hint="Work on its subfolders one at a time.",
    )
