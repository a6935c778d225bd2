"""Undoing what a command did to a repository's settings, key by key.

A merge of the text knows nothing of sections or of what refers to what. It could move a person's
setting into another section, or remove a remote that their new branch tracks.
"""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from counterfoil.registry.contract import Change, Undo
from counterfoil.registry.errors import Conflict
from counterfoil.support.errors import Failure
from counterfoil.tools.files.extension import Op, Script, Unmergeable, merge, saved_contents
from counterfoil.tools.git.stage import Stage
from counterfoil.tools.git_cli.entries import short, split_nul
from counterfoil.tools.git_cli.program import without_credentials

Values = dict[str, list[str]]
"""The values of each key, in order."""
_MOST_NAMED = 3
_WHERE_FROM = re.compile(r"remote\.(.+)\.(?:url|pushurl|fetch)")
_NAMES_A_REMOTE = re.compile(r"branch\.(.+)\.(?:remote|pushremote)|remote\.pushdefault")
_PARTIAL = re.compile(r"(remote\..+)\.(?:promisor|partialclonefilter)")


def parse(stage: Stage, text: bytes) -> Values | None:
    """Return the settings in a file's text, or None if git cannot read it."""
    how = ("config", "--file", "-", "--list", "-z")
    ran, found = stage.program.run(how, stage.scratch.folder(), stdin=text), Values()
    for key, has_value, value in (row.partition("\n") for row in split_nul(ran.output)):
        found.setdefault(key, []).append(value if has_value else "true")
    return found if ran.status == 0 else None


def tracking_around(stage: Stage, text: bytes, branch: str) -> list[str]:
    """Return the names of the branches that track a local one, with its own if it tracks any."""
    name = short(branch)
    settings = (os.fsencode(name) in text and parse(stage, text)) or {}
    merging = (re.fullmatch(r"branch\.(.+)\.merge", key) for key in settings)
    return [
        found[1]
        for found in filter(None, merging)
        if found[1] == name
        or (branch in settings[found[0]] and settings.get(f"branch.{found[1]}.remote") == ["."])
    ]


def is_for_settings(path: str) -> bool:
    """Whether a path is that of a repository's settings."""
    *folders, name = path.split(os.sep)
    return name in ("config", "config.worktree") and ".git" in folders


def is_edited_by(script: Script) -> bool:
    """Whether a command's script is a rewrite of a repository's settings."""
    if not script.is_observed or len(script.ops) != 1:
        return False
    path, before, after, *_ = script.ops[0]
    is_rewrite = before is not None and after is not None and before.kind == after.kind == "file"
    return is_rewrite and is_for_settings(path)


def prepare_undo(stage: Stage, step: Undo, prepare: Callable[[Undo], Change]) -> Change:
    """Put back the keys that a script changed, and leave all others. Raises `Conflict`."""
    done, view = Script.from_json(step.of.undo), stage.view
    path, before, after, *_ = done.ops[0]
    assert before is not None and after is not None
    is_divided = step.parts.kept or step.parts.undone
    if is_divided or view.kind(path) != "file" or (current := view.capture(path)) is None:
        return prepare(step)
    texts = [saved_contents(node, view.blobs) for node in (before, after)] + [view.read(path)]
    was, made, now = (parse(stage, text) for text in texts)
    if was is None or made is None or now is None:
        return prepare(step)
    changed = _differing(was, made)
    added = (key for key in changed if key in now and key not in was)
    needed = {key: user for key in added if (user := _what_needs(stage, path, key, was))}
    goal = {**now, **{key: was.get(key, []) for key in changed if key not in needed}}
    goal = {key: values for key, values in goal.items() if values}
    since = set(_differing(now, made)).intersection(_differing(now, was))
    clashes = [f"{key} has been set differently since." for key in changed if key in since]
    stranded = list(_relying_on_remotes(sorted(since.difference(changed)), now, goal))
    if (clashes or stranded) and not step.force:
        reason = " ".join([*stranded, *clashes][:_MOST_NAMED])
        raise Conflict(without_credentials(reason), [stage.paths.resource(path)], remains=True)
    if current.content != after.content or needed:
        text = _text_for(stage, goal, now, texts)
        wanted = before._replace(content=view.blobs.put(text), size=len(text))
        # It is undone as if it had found this text, and made the one that is there now.
        done = replace(done, ops=[Op(path, wanted, current)] * (text != texts[-1]))
    change = prepare(replace(step, of=replace(step.of, undo=done.to_json())))
    notes = [change.summary, "overwriting later settings (which are saved)" * bool(clashes)]
    notes += ["keeping later settings"] * bool(since.difference(changed))
    staying = (f"{key} stays: {user} needs it." for key, user in needed.items())
    residue = map(without_credentials, (*stranded, *staying))
    summary = ", ".join(filter(None, notes))
    return replace(change, summary=summary, residue=(*change.residue, *residue))


def _differing(one: Values, other: Values) -> list[str]:
    return [key for key in {**one, **other} if one.get(key) != other.get(key)]


def _what_needs(stage: Stage, path: str, key: str, was: Values) -> str | None:
    """Name what git could not read without a new key of the settings at a path."""
    if (found := _PARTIAL.fullmatch(key)) and f"{found[1]}.url" in was:
        return "what was fetched"
    if key == "extensions.worktreeconfig":
        view, shared = stage.view, os.path.dirname(path)
        trees = os.path.join(shared, "worktrees")
        linked = view.listing(trees) if view.kind(trees) == "folder" else ()
        for folder in (shared, *(os.path.join(trees, name) for name in linked)):
            if view.kind(own := os.path.join(folder, "config.worktree")) == "file":
                return stage.paths.name(own)
    return None


def _relying_on_remotes(keys: Iterable[str], now: Values, goal: Values) -> Iterable[str]:
    """Describe those of the keys that rely on a remote which `goal` removes or redirects."""
    changing = (_WHERE_FROM.fullmatch(key) for key in _differing(now, goal))
    remotes = {found[1] for found in changing if found and f"remote.{found[1]}.url" in now}
    for key in (key for key in keys if key in goal):
        naming = _NAMES_A_REMOTE.fullmatch(key)
        name = goal[key][-1] if naming else key.removeprefix("remote.").rpartition(".")[0]
        stays = f"remote.{name}.url" in goal
        if name in remotes and (naming or (key.startswith("remote.") and not stays)):
            user = f"The branch {naming[1]}" if naming and naming[1] else f"The setting {key}"
            fate = "changes back" if stays else "takes away"
            yield f"{user} has come to rely on the remote {name}, which this undo {fate}."


def _text_for(stage: Stage, goal: Values, now: Values, texts: list[bytes]) -> bytes:
    """Return a text with the goal's settings. A merge is best, as it takes comments back too."""
    was, made, current = texts
    with suppress(Unmergeable):
        if parse(stage, merged := merge(made, was, current)) == goal:
            return merged
    (copy := Path(stage.scratch.folder(), "config")).write_bytes(current)
    for key in _differing(goal, now):
        values = goal.get(key, [])
        edits = [["--add" if at else "--replace-all", key, v] for at, v in enumerate(values)]
        for edit in edits or [["--unset-all", key]]:
            ran = stage.program.run(["config", "--file", str(copy), *edit], str(copy.parent))
            if ran.status != 0:
                raise Failure("rejected", stage.program.explain("config", ran))
    return copy.read_bytes()
