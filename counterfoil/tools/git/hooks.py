"""Noticing what a repository's hooks change while git runs."""

import os
from contextlib import suppress

from counterfoil.registry.values import clip
from counterfoil.tools.files.nodes import holds, look
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import OURS, Repository
from counterfoil.tools.git.working import Survey

UNWATCHED = "Its hooks ran unwatched. Whatever else they changed stays."
_NAMED = 5


def are_present(repo: Repository) -> bool:
    with suppress(OSError), os.scandir(repo.layout.hooks) as found:
        if any("." not in each.name and os.access(each, os.X_OK) for each in found):
            return True
    return False


class Watch:
    """Made before git runs. Files that git ignores, and the world outside, are not watched."""

    def __init__(self, repo: Repository) -> None:
        self._before = _state(repo) if are_present(repo) else None

    def residue(self, repo: Repository, record: Record) -> list[str]:
        changed = [] if self._before is None else self._changes(self._before, repo, record)
        if record.carried:
            changed += (
                repo.name(path)
                for path, node in record.script.after().items()
                if node.kind != "folder" and not holds(path, look(path), node)
            )
        if not changed:
            return []
        more = f" and {len(changed) - _NAMED:,} more" * (len(changed) > _NAMED)
        names = ", ".join(clip(name, 100) for name in sorted(changed)[:_NAMED])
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
    for name in survey.suspects | survey.untracked:
        node = look(repo.path(name))
        state[name] = state.get(name), node and (node.size, node.mtime_ns, node.mode)
    listed = repo.lines("for-each-ref", "--format=%(refname) %(objectname)")
    return state | {line.partition(" ")[0]: line for line in listed}
