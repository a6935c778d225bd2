"""A file's versions, as effects' scripts record them, and the write that puts one back."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from counterfoil.registry.contract import Change, Recorded
from counterfoil.registry.tool import EffectClass, Profile, Tool, parameters
from counterfoil.registry.versions import Version
from counterfoil.support.durable import digest_file
from counterfoil.support.errors import Failure
from counterfoil.support.paths import portable, within
from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.files.nodes import Node, node_at, same_contents, system_errors
from counterfoil.tools.files.script import Op, Script

if TYPE_CHECKING:
    from counterfoil.tools.files.builder import Builder

RESTORE_FILE = Tool(
    "restore_file",
    "Put one file back as it was.",
    parameters(),
    Profile(
        EffectClass.REVERSIBLE,
        "restoring the saved contents around later edits",
        "read back from the disk",
        idempotent=True,
    ),
)
_ABSENT = Version(None)


class FileVersions:
    """Implements `Versions` for a backend whose undo data holds a script.

    `holds_more` says that the undo data may have a file's contents outside the script too.
    """

    tool = RESTORE_FILE

    def __init__(self, script_of: Callable[[Json], Script], *, holds_more: bool = False) -> None:
        self._script_of = script_of
        self._holds_more = holds_more

    def around(self, effect: Recorded, key: str) -> tuple[Version, Version] | None:
        script, path = self._script_of(effect.undo), os.path.normpath(key)
        found = [sides for op in script.ops if (sides := _sides(script, op, path))]
        return (found[0][0], found[-1][1]) if found else None

    def copies_apart(self, effect: Recorded, keys: set[str]) -> tuple[set[str], set[str]] | None:
        script, paths = self._script_of(effect.undo), list(map(os.path.normpath, keys))
        if self._holds_more or script.restaged or script.samples:
            return None
        inside, others = Script(script.effect), Script(script.effect)
        for op in script.ops:
            (inside if any(within(op.path, path) for path in paths) else others).ops.append(op)
        return (set(inside.blobs()), set(others.blobs())) if others.blobs() else None

    def present(self, key: str) -> Version:
        with system_errors():
            node = node_at(path := os.path.normpath(key))
            if node and node.kind == "file":
                node = node._replace(content=digest_file(path))
        return _version(node, source=path)

    def arguments(self, key: str, version: Version) -> JsonObject:
        return {"path": os.path.normpath(key), **(version.saved or {})}


def _sides(script: Script, op: Op, path: str) -> tuple[Version, Version] | None:
    if op.source is None:
        if op.path != path:
            return None
        removed = {at: node.mode for at, node in script.before().items()}
        modes = {at: mode for at, mode in {**script.modes, **removed}.items() if within(path, at)}
        return _version(op.before, modes=modes), _version(op.after, modes=modes)
    if within(path, op.source):
        return Version("", moved=portable(op.path + path[len(op.source) :])), _ABSENT
    if within(path, op.path):
        return _ABSENT, Version("", moved=portable(op.source + path[len(op.path) :]))
    return None


def _version(node: Node | None, **more: Json) -> Version:
    if node is None:
        return _ABSENT
    written_at = None if node.mtime_ns is None else node.mtime_ns / 1e9
    contents = f"{node.kind}:{node.database or node.content}"
    return Version(contents, {"node": list(node), **more}, written_at)


def restore_file(build: "Builder", arguments: JsonObject) -> Change:
    """Make a path hold a version. A file that is still there keeps its mode and owner."""
    paths, view = build.paths, build.view
    path = paths.resolve(arguments["path"], follow=False, exact=True)
    wanted = Node(*arguments["node"]) if "node" in arguments else None
    if {view.kind(path), wanted and wanted.kind} - {"file", "link", None}:
        raise Failure(
            "invalid_arguments",
            f"{paths.name(path)} is not a file, or was not one then.",
            hint="`counterfoil undo PATH` takes a folder.",
        )
    paths.protection.check_write(path)
    paths.protection.check_holds_nothing_own(path)
    build.add_subjects(path)
    if "source" in arguments:
        wanted = view.capture(paths.existing(arguments["source"], follow=False))
    elif wanted and wanted.kind == "file":
        view.blobs.open(wanted.content).close()
        if wanted.database:
            view.capture_database(path)
    if not same_contents(current := view.capture(path), wanted):
        _replace(build, path, current, wanted, arguments.get("modes"))
    return build.change(f"Restore {paths.name(path)}")


def _replace(
    build: "Builder", path: str, current: Node | None, wanted: Node | None, modes: Json
) -> None:
    if current and wanted and current.kind == wanted.kind == "file":
        build.rewrite(path, current, wanted.content, wanted.size, wanted.database)
        return
    if current:
        build.remove(path, current)
    if wanted:
        if outermost := build.make_folders(os.path.dirname(path), modes):
            build.paths.protection.check_write(outermost)
        # It gets the current time, so that build tools notice.
        build.add(Op(path, None, wanted.as_restored()._replace(mtime_ns=None, inode="")))
