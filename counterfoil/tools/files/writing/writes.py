"""The write tools. Each checks its arguments, and builds the script for its change."""

import os
from collections import Counter

from counterfoil.registry.contract import Change, Implied
from counterfoil.support.errors import Failure
from counterfoil.support.letter_case import differ_in_case
from counterfoil.support.paths import within
from counterfoil.support.values import JsonObject, clip, counted, digest_of, encodable
from counterfoil.tools.files import diffs
from counterfoil.tools.files.access import masking, ordinary_files, path_mistakes
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.builder import Builder
from counterfoil.tools.files.nodes import Node
from counterfoil.tools.files.script import Op
from counterfoil.tools.files.text import encodings, file_format
from counterfoil.tools.files.versions import RESTORE_FILE, restore_file
from counterfoil.tools.files.writing import edits, overwrite_checks
from counterfoil.tools.files.writing.shortcuts import SET_CONTENTS

_DIFF_CHARACTERS = 8000


def write_file(build: Builder, arguments: JsonObject) -> Change:
    given, content = arguments["path"], arguments["content"]
    path = _file_to_write(build, build.paths.resolve(_checked_name(build, given)))
    if _names_a_folder(given):
        raise Failure("invalid_arguments", f"{given} names a folder, not a file.")
    _check_new(build, given, path)
    masking.refuse_if_masked(build.paths, path, given)
    old = build.view.capture(path)
    start = build.view.read_start(path, file_format.EXAMINED_BYTES) if old else b""
    data = file_format.encode_like(path, start, content, arguments.get("encoding"))
    _check_size(path, len(data))
    overwrite_checks.refuse_cut_notice(path, start, content)
    # If an earlier step moves a file here, the agent read it under its name on disk.
    seen = build.paths.last_seen.get(build.reader, build.view.origin(path) or path)
    digest = digest_of(data)
    if old and seen and old.content != digest:
        overwrite_checks.refuse_unseen(build.view, path, old, content, seen)
    _make_parents(build, path)
    # An agent often copies a file by reading it and writing it out again.
    original = build.paths.last_seen.read_with(build.reader, digest)
    if original and original != path and build.view.kind(original) == "file":
        build.script.originals[path] = original
    build.write(path, data)
    summary = f"{'Overwrite' if old else 'Create'} {build.paths.name(path)}"
    return build.change(summary, _result(path, bytes=len(data)))


def edit_file(build: Builder, arguments: JsonObject) -> Change:
    path = _file_to_write(
        build, build.paths.existing(_checked_name(build, arguments["path"]), "file")
    )
    old, new = edited(build.paths, path, arguments)
    build.write(path, new)
    diff = clip(diffs.fenced(path, old, new), _DIFF_CHARACTERS)
    return build.change(f"Edit {build.paths.name(path)}", _result(path, diff=diff))


def set_contents(build: Builder, arguments: JsonObject) -> Change:
    """Prepare a call from `shortcuts`. Its basis equals that of the first step that it replaces."""
    path = _file_to_write(build, build.paths.resolve(_checked_name(build, arguments["path"])))
    data = arguments["bytes"].encode("latin-1")
    if before := build.view.capture(path):
        build.rewrite(path, before, build.view.blobs.put(data), len(data))
    else:
        _make_parents(build, path)
        build.write(path, data)
    return build.change(f"Write {build.paths.name(path)}")


def edited(paths: Paths, path: str, arguments: JsonObject) -> tuple[bytes, bytes]:
    """Return a file's contents before and after a call's edits."""
    node = paths.view.node(path)
    _check_size(path, node.size if node else 0)
    masking.refuse_if_masked(paths, path, arguments["path"])
    old = paths.view.read(path)
    if "encoding" not in arguments:
        encodings.refuse_split_character(
            path, old, (edit["oldText"] for edit in arguments["edits"])
        )
    new = edits.edit(path, old, arguments["edits"], arguments.get("encoding"))
    _check_size(path, len(new))
    return old, new


def create_directory(build: Builder, arguments: JsonObject) -> Change:
    path = build.paths.resolve(_checked_name(build, arguments["path"]))
    build.paths.protection.check_write(path)
    _check_new(build, arguments["path"], path)
    build.add_subjects(path)
    build.make_folders(path)
    return build.change(f"Create folder {build.paths.name(path)}", _result(path))


def delete_path(build: Builder, arguments: JsonObject) -> Change:
    path = _checked_source(build, arguments["path"])
    name = build.paths.name(path)
    full = build.view.kind(path) == "folder" and build.view.listing(path)
    if full and not arguments.get("recursive"):
        raise Failure(
            "invalid_arguments",
            f"{path} is a folder that is not empty.",
            hint="List it first. Pass recursive=true only if all of it should go.",
        )
    _remove(build, path)
    removed = len(build.script.ops)
    summary = f"Delete {name} ({counted(removed - 1, 'item')} inside)" if full else f"Delete {name}"
    return build.change(summary, _result(path, removed=removed))


def _remove(build: Builder, path: str) -> None:
    masking.refuse_unmasking(build.paths, path, path)
    with masking.staying_masked(build.paths, path, path):
        build.remove_tree(path)


def move_file(build: Builder, arguments: JsonObject) -> Change:
    source = _checked_source(build, arguments["source"])
    respelt = _respelt(build, arguments["destination"], source)
    destination = respelt or _checked_destination(
        build, arguments["destination"], source, renames=True
    )
    replaces = not respelt and build.view.kind(destination) is not None
    if replaces and not arguments.get("overwrite"):
        more = " Pass overwrite=true only if it should be replaced."
        raise _already_exists(build, source, destination, more)
    if build.view.kind(source) == "file" and _leads_to_folder(build, destination):
        raise _already_exists(build, source, destination)
    crosses = _device(build, source) != _device(build, os.path.dirname(destination))
    origin = build.view.origin(source) if build.view.kind(source) == "folder" else None
    # Moving a folder rewrites its `..` entry. Check that before the destination is removed.
    rehomed = os.path.dirname(source) != os.path.dirname(destination)
    if origin and rehomed and not os.access(origin, os.W_OK):
        raise Failure("rejected", f"The folder {source} is not writable.")
    if replaces:
        build.paths.protection.check_whole(destination, destination)
        build.paths.check_not_root(destination)
        _delete_to_make_way(build, destination)
    _make_parents(build, destination)
    with masking.staying_masked(build.paths, source, destination):
        if crosses:
            _copy_tree(build, source, destination, moving=True)
            build.remove_tree(source)
        else:
            build.move(source, destination)
    names = f"{build.paths.name(source)} to {build.paths.name(destination)}"
    return build.change(f"Move {names}{', replacing it' if replaces else ''}", _result(destination))


def _respelt(build: Builder, given: str, source: str) -> str | None:
    """If a destination is the source in another case, and the volume ignores case, return it."""
    folder, name = os.path.split(source)
    new_name = os.path.basename(build.paths.absolute(given))
    if not differ_in_case(name, new_name) or build.paths.resolve(given, follow=False) != source:
        return None
    return _checked_arrival(build, os.path.join(folder, new_name), source)


def _delete_to_make_way(build: Builder, path: str) -> None:
    """Remove what a move overwrites. The policy rules for `delete_path` apply to this too."""
    arguments = {"path": build.paths.name(path), "recursive": build.view.kind(path) == "folder"}
    _remove(build, path)
    names = dict.fromkeys((build.paths.name(path), *build.names_inside()))
    build.implies.append(Implied("delete_path", arguments, list(names), build.measures()))


def copy_path(build: Builder, arguments: JsonObject) -> Change:
    source = build.paths.existing(arguments["source"])
    build.paths.protection.check_holds_nothing_own(source)
    masking.refuse_if_masked(build.paths, source, arguments["source"])
    destination = _checked_destination(build, arguments["destination"], source)
    if build.view.kind(destination) is not None:
        raise _already_exists(build, source, destination)
    _make_parents(build, destination)
    with masking.staying_masked(build.paths, source, destination):
        _copy_tree(build, source, destination, moving=False)
    build.script.originals[destination] = source
    names = f"{build.paths.name(source)} to {build.paths.name(destination)}"
    return build.change(f"Copy {names}", _result(destination))


def _as_new(node: Node) -> Node:
    """Return the node for a copy: owned by this user, dated now and, if a folder, writable."""
    mode = node.mode and (node.mode & 0o777) | (0o700 if node.kind == "folder" else 0)
    return Node(node.kind, node.content, node.size, mode, attributes=node.attributes)


def _copy_tree(build: Builder, source: str, destination: str, *, moving: bool) -> None:
    tree = build.capture_tree(source)
    linked = [node for _, node in tree if moving and node.links > 1]
    names = Counter(node.inode for node in linked)
    first_names: dict[str, str] = {}
    for path, node in tree:
        build.paths.protection.check_read(path)
        to = destination + path[len(source) :]
        copy = node._replace(inode="", links=1, ctime_ns=None) if moving else _as_new(node)
        build.add(Op(to, None, copy, twin=first_names.get(node.inode)))
        if names[node.inode] > 1:
            first_names.setdefault(node.inode, to)
        if copy.kind == "folder" and copy.mtime_ns is not None:
            build.script.dates[to] = copy.mtime_ns
    if parted := sum(node.links > names[node.inode] for node in linked):
        build.residue.append(
            f"{counted(parted, 'hard-linked file')} moved to another volume, apart from the "
            "names that stay behind."
        )


def _checked_name(build: Builder, given: str) -> str:
    """Refuse a protected name, even if it is a link to a harmless one. Returns `given`."""
    build.paths.protection.check_name(path := build.paths.absolute(given))
    build.reads.append(path)
    return given


def _file_to_write(build: Builder, path: str) -> str:
    ordinary_files.note_if_ordinary(build.paths, path)
    build.paths.protection.check_write(path)
    build.paths.protection.check_holds_nothing_own(path)
    build.paths.expect(path, "file")
    if (origin := build.view.origin(path)) and not os.access(origin, os.W_OK):
        raise Failure("rejected", f"{path} is read-only.")
    build.reads.append(path)
    build.add_subjects(path)
    return path


def _make_parents(build: Builder, path: str) -> None:
    if outermost := build.make_folders(os.path.dirname(path)):
        build.paths.protection.check_write(outermost)


def _checked_source(build: Builder, given: str) -> str:
    """Resolve and check a path that is about to be deleted or moved away."""
    path = build.paths.existing(_checked_name(build, given), follow=False)
    build.paths.check_not_root(path)
    build.paths.protection.check_whole(path, path)
    build.paths.look_alikes.note_leaving(path)
    build.add_subjects(path)
    return path


def _checked_destination(build: Builder, given: str, source: str, *, renames: bool = False) -> str:
    """Resolve and check the destination of a move or a copy."""
    path = build.paths.resolve(_checked_name(build, given), follow=False)
    if renames and path == source:
        # The new name may be the plain look-alike of the old one.
        typed = os.path.join(os.path.dirname(path), os.path.basename(build.paths.absolute(given)))
        path = build.paths.resolve(typed, follow=False, exact=True)
    _check_new(build, given, path)
    # As with `mv`, `lib/` is a folder's new name unless a folder `lib` exists to put it in.
    is_file = build.view.kind(source) != "folder"
    if _names_a_folder(given) and (is_file or _leads_to_folder(build, path)):
        inside = os.path.join(given, os.path.basename(source))
        path = build.paths.resolve(_checked_name(build, inside), follow=False)
    if within(path, source) or within(source, path):
        raise Failure(
            "invalid_arguments",
            f"{source} and {path} are the same, or one is inside the other.",
            hint="The destination is the whole new path, with the name at its end.",
        )
    return _checked_arrival(build, path, source)


def _checked_arrival(build: Builder, path: str, source: str) -> str:
    build.paths.protection.check_whole(path, source)
    masking.refuse_unmasking(build.paths, source, path)
    build.rely_on(source)
    build.add_subjects(path)
    return path


def _names_a_folder(given: str) -> bool:
    return os.path.basename(given) in ("", ".", "..")


def _leads_to_folder(build: Builder, path: str) -> bool:
    return build.view.kind(build.paths.real_path(path)) == "folder"


def _check_new(build: Builder, given: str, path: str) -> None:
    path_mistakes.check_new(given, path, build.paths.roots, build.view)


def _device(build: Builder, path: str) -> str:
    while not ((node := build.view.node(path)) and build.view.origin(path)):
        path = os.path.dirname(path)
    return node.device


def _already_exists(build: Builder, source: str, path: str, more: str = "") -> Failure:
    """Return the error for a destination that already exists."""
    if not _leads_to_folder(build, path):
        return Failure("conflict", f"{path} already exists.", hint=f"Choose another name.{more}")
    inside = os.path.join(path, os.path.basename(source))
    hint = f"To put it inside, give {inside} as the destination."
    hint += more if build.view.kind(source) != "file" else ""
    return Failure("conflict", f"{path} already exists, and is a folder.", hint=hint)


def _check_size(path: str, size: int) -> None:
    if size > encodings.MAX_TEXT_BYTES:
        limit = encodings.MAX_TEXT_BYTES >> 20
        message = f"A text may be at most {limit} MiB. That of {path} has {size:,} bytes."
        raise Failure("too_large", message)


def _result(path: str, **more: object) -> JsonObject:
    return {"path": encodable(path), **more}


WRITES = {
    tool.__name__: tool
    for tool in (write_file, edit_file, create_directory, delete_path, move_file, copy_path)
} | {SET_CONTENTS: set_contents, RESTORE_FILE.name: restore_file}
