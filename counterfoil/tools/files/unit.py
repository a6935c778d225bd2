"""The files backend's unit of work, and the protocol through which another backend joins it."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Protocol

from anyio import to_thread

from counterfoil.registry.contract import (
    Blobs,
    Call,
    Change,
    DraftHints,
    LostBlob,
    Outcome,
    Reading,
    Recorded,
    SavedFile,
    Undo,
    Verdict,
)
from counterfoil.registry.resources import Footprint, Resource
from counterfoil.support.errors import Failure
from counterfoil.support.letter_case import fold
from counterfoil.support.values import encodable, fingerprint
from counterfoil.tools.files import attachments, undo_context
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.builder import Builder
from counterfoil.tools.files.disk import evidence, index_writer
from counterfoil.tools.files.nodes import describe_error, system_errors
from counterfoil.tools.files.reading.dispatch import run_read
from counterfoil.tools.files.script import Script
from counterfoil.tools.files.undo.planner import UndoPlanner
from counterfoil.tools.files.writing import shortcuts
from counterfoil.tools.files.writing.writes import WRITES

_MAX_BATCH_STEPS = 1000
_SMALL_WRITE_BYTES = 8 * 1024


class Extension(Protocol):
    """Another backend's steps inside one unit of the files backend.

    The unit holds the lock, and calls every method but `owns` on a worker thread, one at a time.
    """

    def owns(self, tool: str) -> bool:
        """Whether the extension handles this tool's calls, undos, reads and probes."""

    def finish_staging(self) -> None:
        """Put into the view whatever `prepare` deferred. Called before each use of the view."""

    def prepare(self, step: Call | Undo) -> Change:
        """Work out one of the extension's steps and stage it in the view. Nothing outside changes.

        If this raises, the unit removes the step's ops from the view. The change must set `waits`
        and `ends_unit`, so that it is applied alone and later steps are prepared again.
        """

    def prepare_file_undo(self, step: Undo, prepare: Callable[[Undo], Change]) -> Change:
        """Prepare the undo of a file tool's effect. `prepare` does that in the ordinary way."""

    def read(self, call: Call) -> Reading:
        """Run one of the extension's read tools against the view."""

    def apply(self, change: Change) -> Outcome:
        """Make one prepared change real, and read it back."""

    def probe(self, intent: Recorded) -> Outcome:
        """Judge from evidence whether an effect that has no receipt happened."""


class Unit:
    """Prepares steps on one staged view, then applies them. The caller holds the lock."""

    def __init__(self, paths: Paths, blobs: Blobs, extension: Extension | None = None) -> None:
        self._paths = paths
        self._blobs = blobs
        self._extension = extension
        self._extension_effects: set[str] = set()
        self._prepared: dict[str, tuple[Script, str | None]] = {}
        """Each prepared effect's script, and the agent that called for it (`None` for an undo)."""
        self._batch = Footprint()
        self._batch_steps = 0
        self._batch_is_closed = False
        self._small_write: str | None = None
        """The effect that is prepared and applied on the event loop, if there is one."""
        self._undos: list[Undo] = []
        self._joining: dict[str, Change] = {}
        """The undos that have been prepared ahead, with the first undo of their series."""

    async def prepare(self, steps: Sequence[Call | Undo]) -> Sequence[Change | Failure]:
        self._undos += (step for step in steps if isinstance(step, Undo))
        if len(steps) == 1 and self._is_small_write(steps[0]):
            self._small_write = steps[0].effect
            return [self._try_to_prepare(steps[0])]
        return await to_thread.run_sync(lambda: [self._try_to_prepare(step) for step in steps])

    def _is_small_write(self, step: Call | Undo) -> bool:
        """Whether a step writes a little text to a small or new file, and so gets no thread."""
        # Moving `prepare` and `apply` to a thread adds about 0.2 ms, or 7%, to a 4 KiB write. The
        # price of staying here is that the event loop waits for this write's syncs.
        if self._extension is None and isinstance(step, Call) and step.tool == "write_file":
            with suppress(Failure, OSError):
                old = self._paths.view.node(self._paths.resolve(step.arguments["path"]))
                size = max(len(step.arguments["content"]), old.size if old else 0)
                return size <= _SMALL_WRITE_BYTES
        return False

    def _try_to_prepare(self, step: Call | Undo) -> Change | Failure:
        try:
            with system_errors():
                if self._extension is None:
                    return self._prepare_file_step(step)
                return self._prepare_extended(self._extension, step)
        except Failure as error:
            failure = error
        except LostBlob as lost:
            failure = Failure("conflict", f"A saved copy that this change needs is {lost}.")
        self._paths.forget()
        failure.message = encodable(failure.message)
        return failure

    def _prepare_extended(self, extension: Extension, step: Call | Undo) -> Change:
        extension.finish_staging()
        if extension.owns(step.tool if isinstance(step, Call) else step.of.tool):
            with self._paths.view.attempt():
                change = extension.prepare(step)
            self._paths.forget()
            self._extension_effects.add(step.effect)
            return change
        if isinstance(step, Undo):
            return extension.prepare_file_undo(step, self._prepare_file_step)
        return self._prepare_file_step(step)

    @cached_property
    def _undo_planner(self) -> UndoPlanner:
        return UndoPlanner(self._paths, self._undos)

    def _prepare_file_step(self, step: Call | Undo) -> Change:
        if joining := self._joining.pop(step.effect, None):
            return joining
        call = step if isinstance(step, Call) else None
        build = Builder(step.effect, self._paths, call)
        if isinstance(step, Undo) and (netted := self._undo_planner.prepare_chain(step)):
            build.script, (change, *others) = netted
            self._joining.update((other.effect, other) for other in others)
        else:
            with self._paths.view.attempt():
                if isinstance(step, Undo):
                    change = self._undo_planner.prepare(build, step)
                else:
                    change = self._with_concerns(self._prepare_call(build, step), build.script)
        self._paths.ordinary.clear()
        self._paths.protection.forget_after(build.script.ops)
        self._paths.loaded.forget_after(build.script.ops)
        if not all(node.kind == "file" for op in build.script.ops for node in op[1:3] if node):
            self._paths.checkouts.forget()
        if call:
            whole = call.tool == "write_file"
            self._paths.last_seen.note_prepared(
                call.situation.caller, build.script.ops, whole=whole
            )
        self._prepared[step.effect] = build.script, call.situation.caller if call else None
        return self._add_to_batch(change, build.script)

    def _prepare_call(self, build: Builder, call: Call) -> Change:
        try:
            change = WRITES[call.tool](build, call.arguments)
        except Failure as failure:
            failure.looked_at = tuple(map(self._paths.resource, build.reads))
            raise
        if not call.situation.may_run_later:
            return change
        hints = DraftHints(shortcut=shortcuts.shortcut(build, call, change))
        return replace(change, draft_hints=hints)

    def _with_concerns(self, change: Change, script: Script) -> Change:
        """Add a concern if the script changes a file that some program would load or run."""
        if not (found := self._paths.loaded.concerns(script.ops, script.subjects)):
            return change
        script.is_loaded = True
        change = replace(change, concerns=found, undo=script.to_json())
        # Approving a client's hook covers its scripts only as they were at the time of the request.
        if named := self._paths.loaded.scripts_named_by(script.ops):
            relations = change.relations
            if relations.reads is not None:
                scripts = map(self._paths.resource, named)
                relations = relations._replace(reads=(*relations.reads, *scripts))
            basis = fingerprint([change.basis, sorted(named.items())])
            change = replace(change, basis=basis, relations=relations)
        return change

    def _add_to_batch(self, change: Change, script: Script) -> Change:
        """Add a change to the current batch, or start a new batch if the two overlap.

        The steps of a batch must be independent, so that each can be judged alone after a crash.
        """
        # Two hard links to one file overlap although their paths do not.
        is_linked = any(op.twin or (op.before and op.before.links > 1) for op in script.ops)
        # So may two spellings of one name.
        places = [Resource(fold(key), name) for key, name in change.resources]
        if is_linked or self._batch_is_closed or self._batch.overlaps(places):
            self._batch, self._batch_steps = Footprint(), 0
            change = replace(change, waits=True)
        self._batch.add(places)
        self._batch_steps += 1
        self._batch_is_closed = is_linked or self._batch_steps >= _MAX_BATCH_STEPS
        return change

    async def read(self, call: Call) -> Reading:
        return await to_thread.run_sync(self._read, call)

    def _read(self, call: Call) -> Reading:
        self._finish_staging()
        if self._extension and self._extension.owns(call.tool):
            return self._extension.read(call)
        return run_read(self._paths, call)

    def _finish_staging(self) -> None:
        if self._extension:
            with system_errors():
                self._extension.finish_staging()

    async def lend(
        self, paths: Sequence[str], to: Blobs, limit_bytes: int, after: Sequence[Call]
    ) -> Sequence[SavedFile]:
        """Prepare the calls in `after`, then save the files in `to` as those calls leave them."""
        for prepared in await self.prepare(after):
            if isinstance(prepared, Failure):
                raise prepared

        def save() -> Sequence[SavedFile]:
            self._finish_staging()
            return attachments.save(self._paths, paths, to, limit_bytes)

        return await to_thread.run_sync(save)

    async def apply(self, changes: Sequence[Change]) -> Sequence[Outcome]:
        if self._extension and changes[0].effect in self._extension_effects:
            (change,) = changes
            return [await to_thread.run_sync(self._extension.apply, change)]
        if [change.effect for change in changes] == [self._small_write]:
            return self._apply(changes)
        return await to_thread.run_sync(self._apply, changes)

    def _apply(self, changes: Sequence[Change]) -> Sequence[Outcome]:
        prepared = [self._prepared.pop(change.effect) for change in changes if not change.joins]
        scripts = [script for script, _ in prepared]
        outcomes = index_writer.apply_with_index(self._paths, scripts, self._blobs)
        for at, (script, reader) in enumerate(prepared):
            if outcomes[at].verdict is Verdict.APPLIED:
                self._paths.last_seen.note_applied(reader, script.ops)
                outcomes[at] = undo_context.with_new_folders(script, outcomes[at])
        return [outcomes[count - 1] for count in accumulate(not each.joins for each in changes)]

    async def probe(self, intents: Sequence[Recorded]) -> Sequence[Outcome]:
        by_write: dict[str, Outcome] = {}

        def probe_once(intent: Recorded) -> Outcome:
            """Undos that one write makes are judged alike, since a probe clears evidence away."""
            write = net[1] if (net := intent.undo.get("net")) else intent.effect
            if write not in by_write:
                by_write[write] = self._probe(intent)
            return by_write[write]

        return await to_thread.run_sync(lambda: list(map(probe_once, intents)))

    def _probe(self, intent: Recorded) -> Outcome:
        if self._extension and self._extension.owns(intent.tool):
            return self._extension.probe(intent)
        script = Script.from_json(intent.undo).on_disk()
        try:
            for root in filter(None, map(self._paths.root_of, script.subjects)):
                # Otherwise a volume that is not mounted would look as if nothing had been created.
                os.stat(root)
            outcome = evidence.read_back(script, self._blobs)
            if staying := evidence.remove_scratch_files(script):
                message = " ".join((outcome.evidence, *staying))
                outcome = replace(outcome, evidence=message, residue=tuple(staying))
            # If the script changes no file, git's index is the only evidence.
            if not script.ops and not index_writer.is_restaged(self._paths, script):
                return Outcome(Verdict.ABSENT, "Read back: git's index still holds the change.")
        except Failure as failure:
            return Outcome(Verdict.UNKNOWN, encodable(f"No read-back: {failure.message}"))
        except OSError as error:
            return Outcome(Verdict.UNKNOWN, encodable(f"No read-back: {describe_error(error)}."))
        return outcome
