"""The second way into the ledger: a scan, whose differences go to the windows that are open.

Every event that opens or closes a window scans first. So each difference arose in one interval, in
which the same windows were open throughout. With none open, it is someone else's.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from counterfoil.engine.core.engine import Engine, recorded
from counterfoil.engine.effects import observed_effects, reconcile
from counterfoil.engine.effects.observed_effects import Share, Stored
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.observations import Observation
from counterfoil.ledger.states import HAPPENED, State
from counterfoil.ledger.transactions import Definition, LedgerTransaction
from counterfoil.registry.contract import LostBlob, Recorded
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.registry.observing import Findings, Scan
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip

CERTAIN_SECONDS = 10.0
"""A command's window may last this long before a person's save in it becomes likely."""
_BRIEF_EFFECTS = 10
_MOST_NOTES = 50
_MOST_OUTSIDE = 200
_BASELINE_LOST = "What it changed is not saved: the baseline was lost meanwhile."


@dataclass(frozen=True)
class Turn:
    """What one event does to the open windows."""

    opens: Observation | None = None
    ends: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The windows that end on time, by id, each with what it is known not to cover."""
    abandons: Callable[[Observation], bool] = lambda observation: False
    """Picks the windows to close although their own end has not been seen."""
    whole: bool = False
    """Scan everything, even if no command opens or closes."""


@dataclass
class Observed:
    """What a scan recorded, by window."""

    effects: dict[str, list[Effect]] = field(default_factory=dict)
    not_covered: dict[str, list[str]] = field(default_factory=dict)
    running_code: list[Effect] = field(default_factory=list)
    """The effects that changed what git, a client or Counterfoil runs or obeys."""
    too_large: Sequence[str] = ()
    """The names of the files whose changes could not be undone."""


@dataclass(frozen=True)
class Watch:
    """The means to observe one project."""

    engine: Engine
    project: str
    observer: LoadedBackend
    sources: Mapping[str, Definition]
    """The sources of the backends that undo what is found, by target."""

    @classmethod
    def of_server(cls, engine: Engine) -> "Watch":
        """Return the watch on the roots of an engine that has been opened to observe them."""
        opened = engine.backends.opened
        observer = next((backend for backend in opened if backend.traits.observing), None)
        if observer is None or engine.project is None:
            raise Failure("wrong_backend", "There is no folder to observe.")
        undoing = (other for other in opened if other.target == observer.traits.domain)
        sources = {each.target: engine.backends.source_of(each) for each in (*undoing, observer)}
        return cls(engine, engine.project.id, observer, sources)

    def new(self, now: float, **details: Any) -> Observation:
        """Build an observation of this project, without storing it."""
        sources = {target: source.digest for target, source in self.sources.items()}
        identifier = self.engine.ledger.new_id("o")
        return Observation(
            identifier, project=self.project, began_at=now, sources=sources, **details
        )

    def define_sources(self, tx: LedgerTransaction) -> None:
        """Store what an observation's `sources` name. A rollback scans through them."""
        for source in self.sources.values():
            tx.define(source)

    async def advance(self, turn: Turn) -> Observed:
        """Scan, record what the open windows did, and open and close windows as `turn` says.

        If the scan fails, the gap is recorded, and the failure is raised.
        """
        try:
            return await self._advance(turn)
        except Failure as failure:
            with suppress(Failure):
                await self.engine.ledger.write(partial(self._note_gap, turn=turn, failure=failure))
            raise

    async def _advance(self, turn: Turn) -> Observed:
        ledger, observing = self.engine.ledger, self.observer.traits.observing
        assert observing is not None
        # What a killed write did, and the scratch files that it left, are no command's work.
        await reconcile.settle(self.engine, self._is_orphan_here)
        async with ledger.saving() as payloads, observing.scanning(payloads) as scan:
            windows, late, own = await ledger.read(partial(self._look_up, turn=turn, scan=scan))
            moving = [w for w in windows if w.id in turn.ends or w.id in late]
            kinds = {window.kind for window in (*moving, turn.opens) if window}
            whole = turn.whole or "command" in kinds
            # If they can be, another edit's files are left for its own end to find.
            named = [p for w in (*(windows if whole else moving), turn.opens) if w for p in w.paths]
            await scan.compare(named, own, whole=whole)
            as_said = {w.id for w in windows if w.foreseen and scan.is_as_foreseen(w.foreseen)}
            now = ledger.clock()
            doubts = {
                w.id: None
                if w.id in as_said
                else _doubt(w, windows, now, w.id in late, w.id in turn.ends)
                for w in windows
            }
            shares = await self._shared_out(scan, windows, turn, doubts)
            outside = dict(list(scan.changed_at().items())[:_MOST_OUTSIDE])
            prepared = await observed_effects.prepare(self.engine, shares, payloads)

            def record(tx: LedgerTransaction) -> tuple[Observed, int]:
                self.define_sources(tx)
                observed = Observed(too_large=scan.too_large())
                stored = observed_effects.store(self.engine, tx, prepared, payloads)
                for window in windows:
                    mine = [each for each in stored if window in each.share.windows]
                    is_lost = window.kind == "command" and not scan.had_baseline
                    noted = _credited(window, mine, turn, window.id in late, is_lost, observed)
                    tx.observations.put(
                        replace(noted, ended_at=tx.now) if window in moving else noted
                    )
                if outside:
                    tx.observations.put(
                        self.new(tx.now, kind="outside", ended_at=tx.now, changed_at=outside)
                    )
                if turn.opens:
                    tx.observations.put(replace(turn.opens, began_at=tx.now))
                self._note_health(tx, None)
                return observed, tx.effects.last_seq()

            # The ledger comes first: once the baseline has moved on, the old contents are gone.
            is_brief = sum(len(own) for _, own in prepared) <= _BRIEF_EFFECTS
            observed, position = await ledger.write(record, brief=is_brief)
            await scan.finish(position)
        return observed

    def _is_orphan_here(self, effect: Effect) -> bool:
        is_here = any(map(self.observer.reaches, effect.intent.resources))
        return is_here and effect.state is State.IN_FLIGHT

    def _look_up(
        self, tx: LedgerTransaction, turn: Turn, scan: Scan
    ) -> tuple[list[Observation], set[str], list[Recorded]]:
        """Return the open windows, the ids of those to close late, and the newer effects."""
        windows = tx.observations.open_in(self.project)
        late = {
            window.id
            for window in windows
            if window.id not in turn.ends
            and (turn.abandons(window) or self._has_lapsed(tx, window))
        }
        own, payloads = [], self.engine.ledger.payloads()
        for effect in () if scan.position is None else tx.effects.after(scan.position):
            if effect.state in HAPPENED and any(
                map(self.observer.reaches, effect.intent.resources)
            ):
                with suppress(LostBlob):
                    own.append(recorded(effect, payloads))
        return windows, late, [effect for effect in own if isinstance(effect.undo, dict)]

    def _has_lapsed(self, tx: LedgerTransaction, window: Observation) -> bool:
        if window.process is not None:
            return not self.engine.ledger.alive(window.process)
        return tx.now > (window.lease_until or 0)

    async def _shared_out(
        self,
        scan: Scan,
        windows: Sequence[Observation],
        turn: Turn,
        doubts: Mapping[str, str | None],
    ) -> list[Share]:
        """Give the edits their files, and the rest of the differences to all the open commands."""
        new_id = partial(self.engine.ledger.new_id, "e")
        commands = [window for window in reversed(windows) if window.kind == "command"]
        edits = [window for window in reversed(windows) if window.kind == "edit"]
        for command in commands[:1]:
            # An edit that its own agent has followed with a command has failed, if it has no end.
            later = windows[windows.index(command) :]
            edits = [e for e in edits if e.id in turn.ends or e in later or e.run != command.run]
        shares = []
        for edit in sorted(edits, key=lambda edit: edit.id not in turn.ends):
            found, doubt = await scan.take(edit.paths, new_id), doubts[edit.id]
            owners = [edit, *commands] if doubt and found.found else [edit]
            shares.append(self._share(owners, found, doubt))
        if commands:
            found = await scan.take(None, new_id)
            shares.append(self._share(commands, found, doubts[commands[0].id]))
        return shares

    def _share(self, windows: list[Observation], found: Findings, doubt: str | None) -> Share:
        holder = windows[0]
        if len(windows) > 1:
            kept = {"kind": holder.kind, "run": holder.run, "what": holder.what}
            members = [window.id for window in reversed(windows)]
            holder = self.new(holder.began_at, **kept, members=members, has_effects=True)
            holder = replace(holder, sources=windows[0].sources)
        return Share(windows, holder, found, doubt)

    def _note_gap(self, tx: LedgerTransaction, turn: Turn, failure: Failure) -> None:
        note = f"What it changed is not saved. {failure.message}"
        self.define_sources(tx)
        for window in filter(None, (*tx.observations.open_in(self.project), turn.opens)):
            ends = window.id in turn.ends
            # An edit's paths may be scanned although the whole project cannot be.
            is_lost = failure.code == "too_large" and (ends or window.kind == "command")
            if is_lost or window is turn.opens:
                noted = _noting(window, [note])
                tx.observations.put(replace(noted, ended_at=tx.now, has_unsaved=True))
            elif ends:
                # The baseline has not moved on, so the next scan that works still finds it all.
                tx.observations.put(replace(window, is_late=True, process=None, lease_until=0))
        self._note_health(tx, f"{failure.message} {failure.hint}".strip())

    def _note_health(self, tx: LedgerTransaction, problem: str | None) -> None:
        if session := tx.observations.session(self.engine.caller.session or ""):
            worked_at = session.worked_at if problem else tx.now
            tx.observations.put_session(replace(session, worked_at=worked_at, problem=problem))


def _credited(
    window: Observation,
    stored: Sequence[Stored],
    turn: Turn,
    is_late: bool,
    is_lost: bool,
    observed: Observed,
) -> Observation:
    """Return a window with what a scan found for it, and add that to `observed` too."""
    ends, findings = window.id in turn.ends, [each.share.findings for each in stored]
    # An edit that has not ended may never run.
    has_run = window.kind != "edit" or ends
    unsaved = [note for found in findings for note in found.not_covered if has_run or is_late]
    unsaved += [_BASELINE_LOST] * (is_lost and (ends or is_late))
    remarks = (note for found in findings for note in found.remarks)
    notes = [*unsaved, *remarks, *turn.ends.get(window.id, ())]
    effects = [effect for each in stored for effect in each.effects]
    observed.effects[window.id], observed.not_covered[window.id] = effects, notes
    flagged = {each.change.effect for found in findings for each in found.found if each.runs_code}
    flagged -= {effect.id for effect in observed.running_code}
    observed.running_code += [effect for effect in effects if effect.id in flagged]
    joint = (each.share.holder for each in stored if each.effects and each.share.holder.members)
    return replace(
        _noting(window, notes),
        has_effects=window.has_effects or bool(effects),
        has_unsaved=window.has_unsaved or (has_run and bool(unsaved)),
        is_late=window.is_late or is_late,
        shares=[*window.shares, *(holder.id for holder in joint)],
    )


def _noting(window: Observation, notes: Sequence[str]) -> Observation:
    every = list(dict.fromkeys((*window.not_covered, *(clip(note, 400) for note in notes))))
    if len(every) > _MOST_NOTES:
        every[_MOST_NOTES:] = ["There is more of the kind."]
    return replace(window, not_covered=every)


def _doubt(
    window: Observation, windows: Sequence[Observation], now: float, is_late: bool, ends: bool
) -> str | None:
    """Say why what a window is given may be someone else's work, if it may be."""
    if is_late or window.is_late:
        return "its end was not seen, so anyone may have made this change"
    if window.kind == "edit" and not ends:
        return "the edit had not ended, so anyone may have made this change"
    if window.foreseen and window.is_exact:
        return "it is not just what the edit asked for, so someone else may have saved the file"
    if (seconds := now - window.began_at) > CERTAIN_SECONDS:
        return f"its call took {seconds:,.0f} s, in which anyone may have made this change"
    others = (other for other in windows if other.kind == "command" and other.run != window.run)
    if window.kind == "command" and any(others):
        return "another run's command was running too"
    return None
