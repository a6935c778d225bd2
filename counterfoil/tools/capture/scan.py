"""One comparison of the roots with their baseline, as the engine uses it."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from anyio import to_thread

from counterfoil.registry.contract import LostBlob, Recorded
from counterfoil.registry.observing import GONE, MAX_FORESEEN_BYTES, Findings, text_digest
from counterfoil.support.errors import Failure
from counterfoil.support.paths import real_path, within
from counterfoil.support.values import encodable, fingerprint
from counterfoil.tools.capture import outside_git
from counterfoil.tools.capture.baseline import Baseline
from counterfoil.tools.capture.differences import Differences
from counterfoil.tools.capture.entries import Kept
from counterfoil.tools.capture.file_effects import FileEffects
from counterfoil.tools.capture.git_folders import GitFolders
from counterfoil.tools.capture.regenerable import Regenerable
from counterfoil.tools.capture.scanner import Oversized, Scanner
from counterfoil.tools.capture.settings import CaptureSettings
from counterfoil.tools.files.extension import Script, describe_error
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.stage import Stage

_REFUSAL_SECONDS = 600
"""For how long roots that were too large are refused without another try."""
_MOST_NAMED_PATHS = 50
_GIT = f"{os.sep}.git"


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
        self._outside: list[outside_git.OutsideGit] = []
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
        folders = self._paths.protection.git.folders
        subjects.update(folders(top)[1] for top in {record.top for record in self._own_records})
        # What our own effects changed is scanned too, so that no later scan takes it for news.
        if self.had_baseline and len(subjects) > _MOST_NAMED_PATHS:
            whole = True
        paths = [
            *map(real_path, named),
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
            if whole or (self.had_baseline and self._own_records):
                self._outside = list(outside_git.around_roots(self._paths))
                scanner.scan_outside(path for git in self._outside for path in git.watched)
        except Oversized as refusal:
            baseline.begin()
            baseline.facts.refusal = time.time(), fingerprint(vars(self._settings)), refusal.message
            baseline.commit()
            raise
        self._differences = scanner.differences
        scanned = self._paths.root_of if self.had_baseline else set(paths).__contains__
        self._differences.subtract(self._own_scripts, scanned)

    def _refuse_at_once(self) -> None:
        home = real_path(self._paths.protection.git.home)
        if root := next((root for root in self._paths.roots if within(home, root)), None):
            message = f"{root} is or holds your home folder, which is too much to save."
            raise Failure("too_large", message, hint="Work in a project's own folder.")
        at, settings, message = self._baseline.facts.refusal or (0.0, "", "")
        if 0 <= time.time() - at < _REFUSAL_SECONDS and settings == fingerprint(
            vars(self._settings)
        ):
            raise Oversized(message)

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

    def too_large(self) -> list[str]:
        return sorted(map(self._paths.name, filter(self._paths.root_of, self._baseline.too_large)))

    def is_as_foreseen(self, foreseen: Mapping[str, str]) -> bool:
        def digest(path: str) -> str | None:
            if (entry := self._baseline.entry(path)) is None:
                return GONE
            if entry.kept is Kept.COPY and entry.node.size <= MAX_FORESEEN_BYTES:
                with suppress(LostBlob):
                    return text_digest(self._baseline.read(entry))
            return None

        real = {real_path(path): wanted for path, wanted in foreseen.items()}
        with baseline_errors():
            return all(
                digest(path) == real[path] for path in real if path in self._differences.pairs
            )

    async def take(self, named: Sequence[str] | None, new_id: Callable[[], str]) -> Findings:
        with baseline_errors():
            if named is not None:
                return await to_thread.run_sync(self._take_named, named, new_id)
            if self._differences.pairs or self._differences.earlier or self._differences.apart:
                return await to_thread.run_sync(self._take_all, new_id)
        return Findings([], [], self._unseen())

    def _take_named(self, named: Sequence[str], new_id: Callable[[], str]) -> Findings:
        paths = list(map(real_path, named))
        effects = FileEffects(self._paths, self._baseline, new_id, ())
        found = effects.of(self._differences.take(lambda at: any(within(p, at) for p in paths)))
        outside = [path for path in paths if self._paths.root_of(path) is None]
        notes = [f"{path} is outside the project, and is not saved." for path in outside]
        notes += [
            f"{self._paths.name(path)} is in a folder that is not saved."
            for path in paths
            if path not in outside and os.path.lexists(path) and self._baseline.entry(path) is None
        ]
        return Findings(found, [*notes, *effects.not_covered], effects.remarks)

    def _unseen(self) -> list[str]:
        names = map(self._paths.name, self._differences.unseen)
        return [f"{name} could not be listed." for name in names]

    def _take_all(self, new_id: Callable[[], str]) -> Findings:
        differences, own = self._differences, (self._own_records, self._own_scripts)
        git = GitFolders(self._stage, self._baseline, differences, own, self._settings.max_file)
        git.describe(new_id)
        for outside in self._outside:
            git.describe_outside(outside, new_id)
        files = FileEffects(self._paths, self._baseline, new_id, git.restaged)
        found = [*files.of(differences.earlier), *files.of({**git.plain, **differences.pairs})]
        remarks = [*self._unseen(), *git.remarks, *files.remarks]
        self._differences = Differences(self._baseline)
        notes = [*git.not_covered, *files.not_covered]
        return Findings([*git.first, *found, *git.last], notes, remarks)

    async def finish(self, position: int) -> None:
        self._baseline.facts.position = position
        with baseline_errors():
            await to_thread.run_sync(self._baseline.commit)

    async def erase(self) -> None:
        with baseline_errors():
            await to_thread.run_sync(self._baseline.erase)
