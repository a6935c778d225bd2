"""Noticing changes to a repository that is outside the roots, as a linked working tree's is."""

import os
from contextlib import suppress

from counterfoil.support.errors import Failure
from counterfoil.support.paths import walk
from counterfoil.support.values import digest_of, fingerprint
from counterfoil.tools.capture.entries import stamp_of
from counterfoil.tools.git import git_state
from counterfoil.tools.git.repository import BRANCHES, TAGS
from counterfoil.tools.git.stage import Stage

_ASKED = {
    "HEAD": ("rev-parse", "HEAD", "--symbolic-full-name", "HEAD"),
    "index": ("ls-files", "-svz"),
    "branches, tags or stash": ("for-each-ref", BRANCHES, TAGS, "refs/stash"),
    "settings": ("config", "--local", "--list"),
}


def changes(stage: Stage, known: dict[str, dict[str, str]]) -> list[str]:
    """Bring `known` up to date, and return a sentence for each repository that has changed."""
    paths, notes = stage.paths, []
    for root in paths.roots:
        top = next(iter(paths.checkouts.around([os.path.join(root, "_")])), None)
        own, shared = paths.protection.git.folders(top) if top else (root, root)
        if paths.root_of(own) is not None:
            continue
        was, stamp = known.get(own, {}), _stamp(own, shared)
        if was.get("stamp") != stamp:
            # Git rewrites these files in passing too, so it is asked what they mean.
            now = known[own] = {"stamp": stamp, **_answers(stage, own)}
            if changed := [what for what in _ASKED if was and was.get(what) != now.get(what)]:
                notes.append(
                    f"Git's {'; '.join(changed)} changed, in {shared}. That is outside the "
                    "project, and is not saved."
                )
    return notes


def _stamp(own: str, shared: str) -> str:
    paths = [os.path.join(own, name) for name in ("HEAD", "index")]
    paths += [os.path.join(shared, *n.split("/")) for n in ("packed-refs", "config", "reftable")]
    paths += [os.path.join(shared, "logs", "refs", "stash")]
    # Git renames a ref into place, which shows in its folder's times.
    for refs in ("heads", "tags"):
        paths += [folder for folder, _ in walk(os.path.join(shared, "refs", refs))]
    stamps = []
    for path in paths:
        with suppress(OSError):
            stamps.append(stamp_of(os.lstat(path)))
    return fingerprint(stamps)


def _answers(stage: Stage, own: str) -> dict[str, str]:
    with suppress(Failure):
        repo = git_state.without_tree(stage, own)
        return {what: digest_of(repo.attempt(*words).output) for what, words in _ASKED.items()}
    return dict.fromkeys(_ASKED, _stamp(own, own))
