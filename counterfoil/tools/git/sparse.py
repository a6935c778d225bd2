"""Which files a sparse checkout leaves out of its working tree. Git itself is asked."""

import os
from collections.abc import Iterable

from counterfoil.tools.git.repository import Repository
from counterfoil.tools.git_cli import entries


def is_sparse(repo: Repository) -> bool:
    return repo.is_on("core.sparsecheckout")


def outside_patterns(repo: Repository, names: Iterable[str]) -> set[str]:
    """Return those of the names at which git would check no file out."""
    found: set[str] = set()
    pending = set(names) if is_sparse(repo) else set()
    while pending:
        # No tree can hold both `a` and `a/b`.
        later = pending & {f for name in pending for f in list(entries.with_parents(name))[1:]}
        tree = repo.tree_with("", dict.fromkeys(pending - later, f"100644 {repo.add_blob(b'')}"))
        scratch = repo.stage.scratch
        where = {"GIT_INDEX_FILE": scratch.name(), "GIT_WORK_TREE": scratch.folder()}
        repo.git("read-tree", "-m", "-u", tree, env=where)
        rows = entries.split_nul(repo.git("ls-files", "-tz", env=where))
        found.update(row[2:] for row in rows if row[0] == "S")
        pending = later
    return found


def left_out(repo: Repository, names: Iterable[str]) -> set[str]:
    """Return those of the names that are outside the patterns, and have no file in the view."""
    return outside_patterns(repo, (n for n in names if repo.view.kind(repo.path(n)) is None))


def copy_patterns(repo: Repository, own: str) -> None:
    """Make the git folder of a staged working tree as sparse as this one, as git will."""
    for name in ("config.worktree", os.path.join("info", "sparse-checkout")):
        if is_sparse(repo) and repo.view.kind(source := os.path.join(repo.own, name)) == "file":
            os.makedirs(os.path.dirname(copy := os.path.join(own, name)), exist_ok=True)
            with open(copy, "wb") as sink:
                sink.write(repo.view.read(source))
