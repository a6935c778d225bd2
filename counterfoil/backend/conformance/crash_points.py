"""Watching the engine's calls into a backend, and crashing between them.

A crash is an exception that neither the engine nor a backend catches. From then on the driver
refuses every write to the ledger, so the ledger stays as a killed process would have left it.

The points are before and after `prepare`, after the intent, between two changes of a batch that is
not atomic, after `apply`, after the receipt, and during `probe`.
"""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

from counterfoil.backend import Change, Outcome, Plugin, Verdict


class Crash(BaseException):
    """Stands for the death of the process. `except Exception` does not catch it."""


class Point(NamedTuple):
    """A place where a piece of work can crash."""

    name: str
    occurrence: int = 1
    """Which of the places with this name it is, counting from 1."""

    def __str__(self) -> str:
        return self.name if self.occurrence == 1 else f"{self.name} (occurrence {self.occurrence})"


DURING_PROBE = Point("during probe, before its answer is recorded")


class Watcher:
    """Records the points that the backends pass and the effects that they make."""

    def __init__(self) -> None:
        self.made: dict[str, Outcome] = {}
        """What `apply` answered for each effect that it did not refuse, by the effect's id."""
        self.passed: list[Point] = []
        """The points that were passed since `arm` was last called."""
        self.has_crashed = False
        self._occurrences = Counter[str]()
        self._crash_at: Point | None = None

    def arm(self, crash_at: Point | None) -> None:
        """Start counting points afresh, and crash at this one. `None` means never."""
        self.passed, self._occurrences, self._crash_at = [], Counter(), crash_at

    def is_due(self, name: str) -> bool:
        """Count a point, and tell whether the crash is to happen there."""
        self._occurrences[name] += 1
        self.passed.append(Point(name, self._occurrences[name]))
        return self.passed[-1] == self._crash_at

    def pass_point(self, name: str) -> None:
        if self.has_crashed or self.is_due(name):
            self.crash()

    def crash(self) -> None:
        self.has_crashed = True
        raise Crash

    def watch(self, plugin: Plugin) -> Plugin:
        """Wrap a plugin so that the units of work of all its backends pass through this watcher."""

        def open_all(*arguments: Any) -> list[Any]:
            return [self._watch_backend(backend) for backend in plugin.open(*arguments)]

        def reopen(*arguments: Any) -> Any:
            return self._watch_backend(plugin.reopen(*arguments))

        watched: Plugin = _proxy(plugin, open=open_all, reopen=reopen)
        return watched

    def _watch_backend(self, backend: Any) -> Any:
        @asynccontextmanager
        async def begin(*arguments: Any) -> AsyncIterator[Any]:
            async with backend.begin(*arguments) as unit:
                watched = _WatchedUnit(self, unit)
                yield _proxy(
                    unit, prepare=watched.prepare, apply=watched.apply, probe=watched.probe
                )
                if watched.has_applied:
                    self.pass_point("after the receipt, before the unit of work ends")

        return _proxy(backend, begin=begin)


class _WatchedUnit:
    def __init__(self, watcher: Watcher, unit: Any) -> None:
        self._watcher = watcher
        self._unit = unit
        self.has_applied = False

    async def prepare(self, steps: Sequence[object]) -> Any:
        self._watcher.pass_point("before prepare")
        prepared = await self._unit.prepare(steps)
        self._watcher.pass_point("after prepare, before the intent")
        return prepared

    async def apply(self, changes: Sequence[Change]) -> Sequence[Outcome]:
        self._watcher.pass_point("after the intent, before apply")
        if not any(change.atomic for change in changes):
            for count in range(1, len(changes)):
                if self._watcher.is_due("between two changes of a batch"):
                    await self._apply(changes[:count])
                    self._watcher.crash()
        outcomes = await self._apply(changes)
        self._watcher.pass_point("after apply, before the receipt")
        return outcomes

    async def _apply(self, changes: Sequence[Change]) -> Sequence[Outcome]:
        self.has_applied = True
        outcomes: Sequence[Outcome] = await self._unit.apply(changes)
        for change, outcome in zip(changes, outcomes, strict=True):
            if outcome.verdict not in (Verdict.REJECTED, Verdict.NOT_SENT):
                self._watcher.made[change.effect] = outcome
        return outcomes

    async def probe(self, intents: Sequence[object]) -> Any:
        outcomes = await self._unit.probe(intents)
        self._watcher.pass_point(DURING_PROBE.name)
        return outcomes


def _proxy(target: object, **replacements: object) -> Any:
    """Return an object that has the target's public attributes, with some of them replaced.

    Each attribute is a property of a new class. `__getattr__` would not do, because `isinstance`
    ignores it when it tests for a protocol, which is how the engine finds optional methods.
    """

    def forward(name: str, proxy: object) -> object:
        return replacements[name] if name in replacements else getattr(target, name)

    names = {name for name in dir(target) if not name.startswith("_")} | replacements.keys()
    members = {name: property(partial(forward, name)) for name in names}
    return type(type(target).__name__, (), members)()
