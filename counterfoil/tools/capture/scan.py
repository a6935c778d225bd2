"""One comparison of the roots with their baseline, as the engine uses it."""

import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from anyio import to_thread

from counterfoil.registry.contract import LostBlob, Recorded
from counterfoil.registry.observing import Findings, Found
from counterfoil.support.errors import Failure
from counterfoil.support.paths import within
from counterfoil.support.values import encodable, fingerprint
from counterfoil.tools.capture.baseline import Baseline
from counterfoil.tools.capture.differences import Differences, Pair
from counterfoil.tools.capture.entries import Kept
from counterfoil.tools.capture.file_effects import FileEffects
from counterfoil.tools.capture.git_effects import BY_MEANING, PASSING, GitEffects
from counterfoil.tools.capture.regenerable import Regenerable
from counterfoil.tools.capture.scanner import Oversized, Scanner
from counterfoil.tools.capture.settings import CaptureSettings
from counterfoil.tools.files.extension import Script, describe_error
from counterfoil.tools.git import lookup
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.stage import Stage
from counterfoil.tools.git_cli.entries import name_in

_REFUSAL_SECONDS = 600
"""For how long roots that were too large are refused without another try."""
_MOST_NAMED_PATHS = 50
_GIT = f"{os.sep}.git"
_ELSEWHERE_IN_GIT = ("modules/", "worktrees/")


@contextmanager
def baseline_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        cause = describe_error(error) if isinstance(error, OSError) else str(error)
        message = encodable(f"The project could not be scanned and saved: {cause}.")
        raise Failure("unavailable", message, hint="Check the space in the state folder.") from None


class Scan:
    """Implements the `Scan` of `registry/observing.py`. Its baseline has begun a transaction."""

    def __init__(self, stage: Stage, baseline: Baseline, settings: CaptureSettings) -> None:
        self._stage = stage
        self._paths = stage.paths
        self._baseline = baseline
        self._settings = settings
        self._differences = Differences(baseline)
        self._own_records: list[Record] = []
        self._own_scripts: list[Script] = []
        self._moved_outside: list[str] = []
        self.position = baseline.facts.position
        self.had_baseline = baseline.facts.is_complete

    async def compare(self, named: Sequence[str], own: Sequence[Recorded], *, whole: bool) -> None:
        for undo in (effect.undo for effect in own):
            if "ops" in undo:
                script = Script.from_json(undo).on_disk()
                # One write that makes several undos is counted once.
                self._own_scripts += [script] * (script.effect == undo["effect"])
            elif "script" in undo:
                self._own_records.append(record := Record.from_json(undo))
                self._own_scripts.append(record.script)
        subjects = {path for script in self._own_scripts for path in script.subjects}
        subjects.update(os.path.join(record.top, ".git") for record in self._own_records)
        # What our own effects changed is scanned too, so that no later scan takes it for news.
        if self.had_baseline and len(subjects) > _MOST_NAMED_PATHS:
            whole = True
        paths = [
            *map(os.path.realpath, named),
            *(subjects if self.had_baseline and not whole else ()),
        ]
        with baseline_errors():
            await to_thread.run_sync(
                self._compare, sorted(filter(self._paths.root_of, paths)), whole
            )

    def _compare(self, paths: list[str], whole: bool) -> None:
        stage, baseline = self._stage, self._baseline
        regenerable = Regenerable(self._settings, stage.workspace.roots, stage.program)
        scanner = Scanner(baseline, stage.workspace, self._settings, regenerable)
        if whole:
            self._refuse_at_once()
        try:
            scanner.scan_paths(paths)
            if whole:
                scanner.scan_roots()
                self._watch_outside_git()
        except Oversized as refusal:
            baseline.begin()
            baseline.facts.refusal = time.time(), fingerprint(vars(self._settings)), refusal.message
            baseline.commit()
            raise
        self._differences = scanner.differences
        scanned = self._paths.root_of if self.had_baseline else set(paths).__contains__
        self._differences.subtract(self._own_scripts, scanned)

    def _refuse_at_once(self) -> None:
        home = os.path.realpath(self._paths.protection.git.home)
        if root := next((root for root in self._paths.roots if within(home, root)), None):
            message = f"{root} is or holds your home folder, which is too much to save."
            raise Failure("too_large", message, hint="Work in a project's own folder.")
        at, settings, message = self._baseline.facts.refusal or (0.0, "", "")
        if 0 <= time.time() - at < _REFUSAL_SECONDS and settings == fingerprint(
            vars(self._settings)
        ):
            raise Oversized(message)

    def _watch_outside_git(self) -> None:
        """Notice a commit or a switch in a root whose repository is kept somewhere else."""
        known = self._baseline.facts.outside_git
        for root in self._paths.roots:
            top = next(iter(self._paths.checkouts.around([os.path.join(root, "_")])), None)
            own = self._paths.protection.git.folders(top)[0] if top else root
            if self._paths.root_of(own) is None:
                with suppress(OSError):
                    info = os.stat(os.path.join(own, "logs", "HEAD"))
                    stamp = [info.st_size, info.st_mtime_ns]
                    self._moved_outside += [own] * (known.get(own, stamp) != stamp)
                    known[own] = stamp

    def changed_at(self) -> dict[str, float]:
        pairs = (
            {**self._differences.earlier, **self._differences.pairs} if self.had_baseline else {}
        )
        return {
            self._paths.name(path): new.node.mtime_ns / 1e9
            if new and new.node.mtime_ns
            else time.time()
            for path, (old, new) in pairs.items()
            if f"{_GIT}{os.sep}" not in path + os.sep
            if all(entry.kept not in (Kept.REGENERABLE, Kept.OWN) for entry in (old, new) if entry)
            if not (new and new.is_walked)
        }

    async def take(self, named: Sequence[str] | None, new_id: Callable[[], str]) -> Findings:
        with baseline_errors():
            if named is not None:
                return await to_thread.run_sync(self._take_named, named, new_id)
            if self._differences.pairs or self._differences.earlier:
                return await to_thread.run_sync(self._take_all, new_id)
        return Findings([], self._unseen())

    def _take_named(self, named: Sequence[str], new_id: Callable[[], str]) -> Findings:
        paths = list(map(os.path.realpath, named))
        effects = FileEffects(self._paths, self._baseline, new_id, ())
        found = effects.of(self._differences.take(lambda at: any(within(p, at) for p in paths)))
        outside = [path for path in paths if self._paths.root_of(path) is None]
        notes = [f"{path} is outside the project, and is not saved." for path in outside]
        notes += [
            f"{self._paths.name(path)} is in a folder that is not saved."
            for path in paths
            if path not in outside and os.path.lexists(path) and self._baseline.entry(path) is None
        ]
        return Findings(found, [*notes, *effects.not_covered])

    def _unseen(self) -> list[str]:
        return [
            *(
                f"{self._paths.name(path)} could not be listed."
                for path in self._differences.unseen
            ),
            *(
                f"Git's HEAD moved, in {own}. That is outside the project, and is not saved."
                for own in self._moved_outside
            ),
        ]

    def _take_all(self, new_id: Callable[[], str]) -> Findings:
        found: list[Found] = []
        notes, restaged = self._unseen(), set[str]()
        plain: dict[str, Pair] = {}
        for top, changed in self._by_repository().items():
            by_meaning = {
                name: pair for name, pair in changed.items() if BY_MEANING.fullmatch(name)
            }
            if any(
                name.startswith(_ELSEWHERE_IN_GIT) and name.endswith("/logs/HEAD")
                for name in changed
            ):
                notes.append("Git's HEAD moved in a submodule or a linked working tree, and stays.")
            try:
                git = self._git_effects(top, new_id) if by_meaning else None
                found += git.of(by_meaning, *self._own_in(top)) if git else ()
            except (Failure, LostBlob):
                # Git cannot read the repository, so its files are put back as they were.
                by_meaning = {n: pair for n, pair in by_meaning.items() if _is_new_object(pair)}
            else:
                notes += git.not_covered if git else ()
                restaged.update([top] if git and git.changes_checkout else ())
            for name in changed.keys() - by_meaning.keys():
                is_whole = None in changed.get("/".join(name.split("/")[:2]), ())
                if is_whole or not name.startswith(_ELSEWHERE_IN_GIT):
                    plain[os.path.join(top + _GIT, *name.split("/"))] = changed[name]
        effects = FileEffects(self._paths, self._baseline, new_id, restaged)
        found += effects.of(self._differences.earlier)
        found += effects.of({**plain, **self._differences.pairs})
        self._differences = Differences(self._baseline)
        return Findings(found, [*notes, *effects.not_covered])

    def _by_repository(self) -> dict[str, dict[str, Pair]]:
        """Set apart the differences inside each git folder that is there both before and after."""
        differences = self._differences
        found: defaultdict[str, dict[str, Pair]] = defaultdict(dict)
        for path in list(differences.pairs):
            top, is_inside, _ = path.partition(_GIT + os.sep)
            sides = (differences.before(top + _GIT), self._baseline.entry(top + _GIT))
            if is_inside and all(side and side.is_walked for side in sides):
                differences.set_apart(path)
                if not PASSING.fullmatch(name := str(name_in(top + _GIT, path))):
                    found[top][name] = differences.apart[path]
        return found

    def _git_effects(self, top: str, new_id: Callable[[], str]) -> GitEffects:
        repo = lookup.at(self._stage, top)
        return GitEffects(repo, self._baseline, self._differences, new_id, self._settings.max_file)

    def _own_in(self, top: str) -> tuple[list[Record], set[str]]:
        staged = {name for script in self._own_scripts for name in script.restaged.get(top, ())}
        return [record for record in self._own_records if record.top == top], staged

    async def finish(self, position: int) -> None:
        self._baseline.facts.position = position
        with baseline_errors():
            await to_thread.run_sync(self._baseline.commit)


def _is_new_object(pair: Pair) -> bool:
    old, new = pair
    return old is None and new is not None and (new.kept is Kept.LINKED or new.is_walked)
