"""Sorting the changes to remote-tracking refs into those to undo and those only to name."""

import re
from collections.abc import Iterable

from counterfoil.tools.git import config_files, tracking
from counterfoil.tools.git.git_state import SYMBOLIC, GitState
from counterfoil.tools.git.repository import REMOTES, Repository
from counterfoil.tools.git_cli.entries import short

PUSH_MARK = b"\tupdate by push"
"""What git writes in a remote-tracking ref's log for a push."""


def pushed_note(ref: str) -> str:
    return f"{short(ref)} was pushed to, and no undo calls that back."


class RemoteRefs:
    """What a fetch or a push put in a ref stays, since the remote has it. The rest is undone."""

    def __init__(self, repo: Repository, old: GitState, new: GitState) -> None:
        self._old, self._new = old, new
        is_same = old.read("config") == new.read("config")
        was, now = ({} if is_same else _addresses(repo, state) for state in (old, new))
        self._gone = {name: was[name] for name in was.keys() - now.keys()}
        by_address = {address: name for name, address in self._gone.items()}
        self.added = {name: by_address.get(now[name], "") for name in now.keys() - was.keys()}
        """The new remotes, each with its earlier name if it was renamed."""
        self.has_other_remotes = was.keys() != now.keys()
        self.undone: dict[str, tuple[str, str]] = {}
        self.not_covered: list[str] = []
        self.remarks: list[str] = []

    def sort(self, refs: Iterable[str]) -> None:
        for ref in sorted(refs):
            old, new = self._old.value(ref), self._new.value(ref)
            if old == new:
                continue
            is_symbolic = old.startswith(SYMBOLIC) or new.startswith(SYMBOLIC)
            is_set_up = is_symbolic or self._among(ref, {**self._gone, **self.added})
            if is_set_up or not new:
                self.undone[ref] = old, new
            if self.was_pushed(ref):
                self.not_covered.append(pushed_note(ref))
            elif not (is_set_up or new):
                self.not_covered.append(
                    f"{short(ref)} is put back only here. If a push deleted it on the remote, no "
                    "undo calls that back."
                )
            elif not is_set_up:
                self.remarks.append(f"{short(ref)} was fetched.")

    def _among(self, ref: str, remotes: Iterable[str]) -> str | None:
        return next((name for name in remotes if ref.startswith(f"{REMOTES}{name}/")), None)

    def was_pushed(self, ref: str) -> bool:
        name = self._among(ref, self.added)
        # A renamed remote takes its logs along.
        was = tracking.renamed(ref, name, self.added[name]) if name and self.added[name] else ref
        return PUSH_MARK in self._new.read(f"logs/{ref}")[len(self._old.read(f"logs/{was}")) :]

    @property
    def summary(self) -> str:
        told = [
            f"renamed the remote {was} to {name}" if was else f"added the remote {name}"
            for name, was in sorted(self.added.items())
        ]
        told += [f"removed the remote {name}" for name in self._gone.keys() - self.added.values()]
        if not told:
            (first, (_, new)), *more = self.undone.items()
            others = f" and {len(more):,} more" * bool(more)
            told = [f"{'changed' if new else 'deleted'} {short(first)}{others}"]
        text = ", and ".join(told)
        return text[0].upper() + text[1:]


def _addresses(repo: Repository, state: GitState) -> dict[str, str]:
    settings = config_files.parse(repo.stage, state.read("config")) or {}
    keys = (re.fullmatch(r"remote\.(.+)\.url", key) for key in settings)
    return {key[1]: settings[key[0]][-1] for key in keys if key}
