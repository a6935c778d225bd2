"""What `counterfoil check` reports about the roots and the repositories in them."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from counterfoil.registry.findings import Finding
from counterfoil.support.errors import Failure
from counterfoil.support.paths import is_folder
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.git.places import GIT_HOOKS
from counterfoil.tools.files.undo.finder import NOT_SEARCHED

MAX_FOLDERS = 20_000
HOOK_MANAGERS = {
    "pre-commit": (".pre-commit-config.yaml", "prek.toml"),
    "lefthook": ("lefthook*.*", ".lefthook*", ".config/lefthook*.*"),
    "husky": (".husky", ".huskyrc*", "husky.config.*"),
    "lint-staged": (".lintstagedrc*", "lint-staged.config.*"),
    "simple-git-hooks": (".simple-git-hooks.*", "simple-git-hooks.*"),
    "overcommit": (".overcommit.yml", ".git-hooks"),
}
"""The globs of each git hook manager's configuration files."""
_IN_PACKAGE_JSON = ("husky", "lint-staged", "simple-git-hooks")
_ADVICE = "Read the agent's changes before you commit, or hold such writes with a policy rule."


def findings(paths: Paths) -> Iterator[Finding]:
    """Report whether each root is usable, and which git hooks could run the agent's code."""
    trees: list[Path] = []
    for root in map(Path, paths.roots):
        if not os.path.exists(root):
            yield Finding("warning", f"{root} is not there. Its drive may be unplugged.")
            continue
        if not os.access(root, os.R_OK | os.X_OK):
            yield Finding("error", f"{root} cannot be read.")
            continue
        writable = os.access(root, os.W_OK)
        yield Finding("ok", f"{root} can be read{' and written' if writable else ', not written'}.")
        if not add_trees(root, trees):
            text = f"Hooks were looked for in only the first {MAX_FOLDERS:,} folders of {root}."
            yield Finding("warning", text)
    for tree in dict.fromkeys(trees):
        yield from (Finding("warning", f"{hazard} {_ADVICE}") for hazard in _hazards(paths, tree))


def add_trees(root: Path, trees: list[Path]) -> bool:
    """Add to `trees` the git working trees around and inside a root, nearest first.

    Returns false if the search stopped at `MAX_FOLDERS`.
    """
    trees += [parent for parent in root.parents if os.path.lexists(parent / ".git")][:1]
    queue = deque([root])
    for _ in range(MAX_FOLDERS):
        folder = queue.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name == ".git":
                    trees.append(folder)
                elif entry.name not in NOT_SEARCHED and is_folder(entry):
                    queue.append(Path(entry.path))
        if not queue:
            return True
    return False


def _places(paths: Paths, tree: Path, kind: str) -> list[str]:
    return sorted({place for place, what in paths.protection.git.of(str(tree)) if what == kind})


def _hazards(paths: Paths, tree: Path) -> Iterator[str]:
    """Describe each way in which a person's git could run a file that the agent wrote."""
    hooks = [
        hook
        for folder in _places(paths, tree, GIT_HOOKS)
        for hook in sorted(Path(folder).glob("*"))
        if "." not in hook.name and os.path.isfile(hook) and os.access(hook, os.X_OK)
    ]
    for hook in hooks:
        if is_writable(paths, hook):
            yield f"The agent can write {os.path.realpath(hook)}, which git runs as {hook.name}."
    if hooks:
        names = ", ".join(dict.fromkeys(hook.name for hook in hooks))
        yield (
            f"{tree} has git hooks ({names}). When you use git, one that runs the project's "
            "scripts, tests or linters runs code that the agent can write."
        )
    for manager, path in _manager_files(tree):
        if is_writable(paths, path):
            yield f"The agent can write {path}, which tells {manager} what to run in a git hook."


def _manager_files(tree: Path) -> Iterator[tuple[str, Path]]:
    for manager, patterns in HOOK_MANAGERS.items():
        yield from ((manager, path) for pattern in patterns for path in sorted(tree.glob(pattern)))
    if os.path.isfile(package := tree / "package.json"):
        with suppress(OSError):
            data = package.read_bytes()
            yield from [(key, package) for key in _IN_PACKAGE_JSON if key.encode() in data][:1]


def is_writable(paths: Paths, path: Path) -> bool:
    """Whether the file tools would be allowed to write a path."""
    try:
        paths.protection.check_write(paths.resolve(str(path)))
    except (Failure, OSError):
        return False
    return True
