"""Entries of git's index and trees, and the formats in which git reads and prints lists of them.

An entry is the string `MODE OBJECT_ID`, or one of `ABSENT`, `INTENDED` and `UNMERGED`.

An *exact* entry, which is kept of a command's work, says more. It ends with a space and a flag if
it is marked skip-worktree or assume-unchanged, and an unmerged one lists its versions after colons.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeAlias

Entries: TypeAlias = dict[str, str]
"""Entries by name: the path from the top of the working tree, with `/` between its parts."""
EntryChanges: TypeAlias = dict[str, tuple[str, str]]
"""The entry before and the entry after, by name."""

ABSENT = ""
INTENDED = "intended"
"""The entry of a path that was added with `git add --intent-to-add`."""
UNMERGED = "unmerged"

FLAGS = {"--skip-worktree": ("S", "s"), "--assume-unchanged": ("h", "s")}
"""For each option of `update-index`, the flags that need it. They are those of `ls-files -v`."""

_MAX_PATHSPEC_CHARACTERS = 8000


def object_of(entry: str) -> str:
    return entry.partition(" ")[2].partition(" ")[0]


def flag_of(entry: str) -> str:
    return "".join(entry.split(" ")[2:])


def with_flag(entry: str, flag: str) -> str:
    """Return an entry with this flag, or with none, in place of its own."""
    return f"{entry[:6]} {object_of(entry)} {flag}".rstrip() if object_of(entry) else entry


def versions_of(entry: str) -> list[str]:
    """Return an exact unmerged entry's versions, each as `MODE OBJECT_ID STAGE`."""
    return [version.replace(",", " ") for version in entry.split(":")[1:]]


def inexact(entry: str) -> str:
    return with_flag(entry.partition(":")[0], "")


def is_file(entry: str) -> bool:
    return entry.startswith("100")


def file_mode(permissions: int | None) -> str:
    """Return git's mode for a file. Git records only whether the file is executable."""
    return "100755" if (permissions or 0) & 0o100 else "100644"


def is_submodule(entry: str) -> bool:
    return entry.startswith("160000")


def short(name: str) -> str:
    """Shorten a ref or a commit id to the form that people write."""
    if name.startswith("refs/"):
        return name.split("/", 2)[-1]
    return name if name.endswith("HEAD") else name[:10]


def name_in(top: str, path: str) -> str | None:
    """Return git's name for a path, or `None` if the path is outside the working tree."""
    prefix = top.rstrip(os.sep) + os.sep
    return path[len(prefix) :].replace(os.sep, "/") if path.startswith(prefix) else None


def native(name: str) -> str:
    return name.replace("/", os.sep)


def split_nul(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def join_nul(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def literal_pathspecs(paths: Iterable[str]) -> list[str]:
    """Make pathspecs that are not globs. Hooks would inherit the option `--literal-pathspecs`."""
    return [f":(literal){path}" for path in paths]


def limit_to_paths(paths: Collection[str]) -> list[str]:
    """Return arguments that limit a command to these paths, or none if they would be too long.

    So the caller must still filter the output.
    """
    fits = sum(len(path) + 12 for path in paths) < _MAX_PATHSPEC_CHARACTERS
    return ["--", *literal_pathspecs(paths)] if fits and "" not in paths else []


def with_parents(path: str) -> Iterator[str]:
    """Yield a name and each folder above it, ending with the top, whose name is empty."""
    yield path
    while path:
        yield (path := path.rpartition("/")[0])


def is_under(path: str, folders: Collection[str]) -> bool:
    """Whether a name is one of `folders`, or is inside one."""
    return any(parent in folders for parent in with_parents(path))


def index_info(entries: Mapping[str, str], no_object: str) -> bytes:
    """Format the input of `update-index --index-info`. Removals come first, to free their names."""
    ordered = sorted(entries.items(), key=lambda item: bool(object_of(item[1])))
    rows = [(inexact(e) if object_of(e) else f"0 {no_object}", path) for path, e in ordered]
    rows += [(version, path) for path, entry in ordered for version in versions_of(entry)]
    return join_nul(map("\t".join, rows))


def parse_tree(output: bytes) -> Entries:
    """Parse the output of `ls-tree -r -z`."""
    rows = (row.split("\t", 1) for row in split_nul(output))
    return {path: f"{about[:6]} {about.rpartition(' ')[2]}" for about, path in rows}


def parse_index(output: bytes) -> Entries:
    """Parse the output of `ls-files -s -z`."""
    rows = (row.split("\t", 1) for row in split_nul(output))
    return {path: about[:-2] for about, path in rows}


def parse_exact_index(output: bytes) -> Entries:
    """Parse the output of `ls-files -s -v -z` into exact entries."""
    found = Entries()
    for row in split_nul(output):
        about, path = row[2:].split("\t", 1)
        if about[-1] != "0":
            found[path] = f"{found.get(path, UNMERGED)}:{about.replace(' ', ',')}"
        else:
            found[path] = about[:-2] if row[0] == "H" else f"{about[:-2]} {row[0]}"
    return found


def parse_raw_diff(output: bytes) -> EntryChanges:
    """Parse the output of `diff-tree -r -z --raw`."""
    parts, moves = split_nul(output), {}
    for line, path in zip(parts[::2], parts[1::2], strict=True):
        old_mode, new_mode, old, new, _ = line[1:].split()
        before = f"{old_mode} {old}" if int(old_mode) else ABSENT
        moves[path] = before, f"{new_mode} {new}" if int(new_mode) else ABSENT
    return moves


def reversed_changes(moves: EntryChanges) -> EntryChanges:
    return {path: (after, before) for path, (before, after) in moves.items()}


def new_entries(moves: EntryChanges) -> Entries:
    return {path: after for path, (_, after) in moves.items()}
