"""Which of a repository's hooks a call would run, and what they change when they run."""

import os
import re
import sys
from contextlib import suppress

from counterfoil.support.durable import digest_file
from counterfoil.support.paths import real_path, within
from counterfoil.support.values import clip
from counterfoil.tools.files.extension import has_contents, node_at
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import OURS, Repository
from counterfoil.tools.git.survey import Survey

UNWATCHED = "Its hooks ran unwatched, so anything else that they changed stays."
_NAMED = 5
_MAX_COMPARED_BYTES = 64 << 20
_ON_COMMIT = ("prepare-commit-msg", "commit-msg", "post-index-change", "pre-auto-gc")
_RUN_BY = {
    "commit": ("pre-commit", *_ON_COMMIT, "post-commit"),
    "branch": (),
    "switch": ("post-checkout", "post-index-change"),
    "worktree": ("post-checkout", "post-index-change"),
    "merge": ("pre-merge-commit", *_ON_COMMIT, "post-merge"),
    "push": ("pre-push",),
}
_ONLY_WITH_A_COMMIT = ("pre-merge-commit", "prepare-commit-msg", "commit-msg")
_RECEIVING = ("pre-receive", "update", "post-receive", "post-update", "push-to-checkout")
# The hook that `git lfs install` writes. Only its error message differs between versions.
_LFS = re.compile(
    r"#!/bin/sh\n(command -v git-lfs >/dev/null 2>&1 \|\| "
    r"\{ (echo|printf) >&2( \"[^\"$`]*\")+; exit 2; \}\n)?git lfs [a-z-]+ \"\$@\"\s*"
)
# Husky installs this stub for every hook. It runs the script of that name in the folder above.
_HUSKY = re.compile(r'#!/usr/bin/env sh\n\. "(\$\(dirname "\$0"\)|\$\{0%/\*\})/h"\s*')


def due(repo: Repository, record: Record) -> list[str]:
    """Return the hooks that git would run for a call, except those that only call Git LFS."""
    names = [n for n in _RUN_BY[record.kind] if record.makes_commit or n not in _ONLY_WITH_A_COMMIT]
    paths = [os.path.join(repo.layout.hooks, n) for n in (*names, "reference-transaction")]
    if record.remote:
        paths += _hooks_of_local_remote(repo, record.remote[1])
    return [*(path for path in paths if _does_something(repo, path)), *repo.named_programs.hooks]


def _hooks_of_local_remote(repo: Repository, address: str) -> list[str]:
    folder = real_path(os.path.join(repo.top, address.removeprefix("file://")))
    if "://" in address.removeprefix("file://") or not repo.stage.paths.root_of(folder):
        return []
    return [os.path.join(folder, *at, "hooks", n) for at in ((), (".git",)) for n in _RECEIVING]


def _does_something(repo: Repository, path: str) -> bool:
    """Whether a hook is executable, and is more than Git LFS's hook or an unused Husky stub."""
    paths = repo.stage.paths
    # Git reports the folder's path on disk, but an earlier step may be going to move it.
    if not within(path, repo.shared) and within(path, repo.disk_shared):
        path = repo.shared + path[len(repo.disk_shared) :]
    node = repo.view.node(paths.real_path(path))
    if node is None or node.kind != "file":
        return sys.platform == "win32" and os.path.exists(f"{path}.exe")
    if sys.platform != "win32" and not (node.mode or 0) & 0o111:
        return False
    text, (folder, name) = paths.loaded.text_of(path) or "", os.path.split(path)
    if os.path.basename(folder) == "_" and _HUSKY.fullmatch(text):
        return repo.view.kind(os.path.join(os.path.dirname(folder), name)) is not None
    return not _LFS.fullmatch(text)


def are_present(repo: Repository) -> bool:
    """Whether the repository has any executable hook."""
    with suppress(OSError), os.scandir(repo.layout.hooks) as found:
        if any("." not in entry.name and os.access(entry, os.X_OK) for entry in found):
            return True
    return False


class Watch:
    """Detects what hooks change. Create it before git runs.

    Ignored files, and anything outside the repository, are not watched.
    """

    def __init__(self, repo: Repository) -> None:
        self._before = _state(repo) if are_present(repo) else None

    def residue(self, repo: Repository, record: Record) -> list[str]:
        """Describe what has changed since the watch began, other than the record's own changes."""
        changed = [] if self._before is None else self._changes(self._before, repo, record)
        if record.carried:
            changed += (
                repo.name(path)
                for path, node in record.script.after().items()
                if node.kind != "folder" and not has_contents(path, node_at(path), node)
            )
        if not changed:
            return []
        more = f" and {len(changed) - _NAMED:,} more" * (len(changed) > _NAMED)
        shown = (n if n.startswith("refs/") else repo.shown(n) for n in sorted(changed)[:_NAMED])
        names = ", ".join(clip(name, 100) for name in shown)
        return [f"While git ran, a hook or another program changed {names}{more}. That stays."]

    @staticmethod
    def _changes(before: dict[str, object], repo: Repository, record: Record) -> list[str]:
        after = _state(repo)
        ours = set(record.index)
        if not record.branch or repo.tip(record.branch) == record.new:
            ours.add(record.branch)
        return [
            name
            for name in (before.keys() | after.keys()) - ours
            if before.get(name) != after.get(name)
            and not name.startswith((OURS, "refs/remotes/" if record.remote else OURS))
        ]


def _state(repo: Repository) -> dict[str, object]:
    survey = Survey(repo, [""])
    state: dict[str, object] = dict(survey.index)
    for name in survey.maybe_changed | survey.untracked:
        state[name] = state.get(name), _version(repo, repo.path(name))
    listed = repo.lines("for-each-ref", "--format=%(refname) %(objectname)")
    return state | {line.partition(" ")[0]: line for line in listed}


def _version(repo: Repository, path: str) -> object:
    """Tell a file by its contents, since a hook manager stashes it and then writes it back."""
    if (node := node_at(path)) is None or node.kind == "link":
        return node and node.content
    is_small = node.kind == "file" and node.size <= _MAX_COMPARED_BYTES
    with suppress(OSError):
        if is_small and not repo.stage.paths.protection.hides(path):
            return digest_file(path), node.mode
    return node.size, node.mtime_ns, node.mode
