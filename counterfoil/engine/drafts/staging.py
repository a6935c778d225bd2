"""Adding steps to a draft. Staging changes nothing outside the ledger."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from anyio import to_thread

from counterfoil.engine.core import runs
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import Span
from counterfoil.engine.drafts import references, staged_attachments, stored_steps
from counterfoil.engine.drafts.earlier_steps import EarlierSteps
from counterfoil.engine.drafts.new_steps import NewStep, StepParser, StepRequest, naming_step
from counterfoil.engine.drafts.preview import DraftPreview, contents_of, preview
from counterfoil.engine.drafts.step_order import goes_last
from counterfoil.engine.drafts.stored_steps import case_of
from counterfoil.engine.effects import idempotency, quota
from counterfoil.engine.effects.draft_status import has_begun
from counterfoil.engine.effects.execution import check
from counterfoil.engine.effects.step import Step
from counterfoil.engine.policy import admission, approval_requests
from counterfoil.engine.policy.admission import Work, WorkKind
from counterfoil.engine.policy.evaluation import ApprovalNeed, Ruling
from counterfoil.engine.policy.spending import remembering_denials
from counterfoil.ledger.payload_writer import PayloadWriter
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.scratch import Scratch
from counterfoil.ledger.states import Move
from counterfoil.ledger.steps import DraftStep
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip, fingerprint

MAX_DRAFT_STEPS = 10_000


async def stage_draft(
    engine: Engine,
    steps: Sequence[StepRequest],
    draft: str | None = None,
    run: str | None = None,
    limit: int | None = None,
) -> DraftPreview:
    """Add steps to a new or an existing draft, and preview up to `limit` of its steps."""
    while True:
        async with remembering_denials(engine), engine.ledger.saving() as payloads:
            staging = Staging(engine, run, payloads)
            await staging.prepare(steps, draft)
            try:
                stored = await engine.ledger.write(staging.store)
                break
            except _DraftChanged:
                continue
    await staging.keep_shortcuts(stored.id)
    # A long draft answers with just the new steps, so that each addition costs the same.
    start = stored.length - len(steps) if limit is not None and stored.length > limit else 0
    return await engine.ledger.read(lambda tx: preview(engine, tx, stored, Span(0, limit), start))


class _DraftChanged(Exception):
    """Another call added to the draft while these steps were being prepared."""


class Staging:
    """Adds one call's steps to a draft: `prepare` them, and then `store` them."""

    def __init__(self, engine: Engine, run: str | None, payloads: PayloadWriter) -> None:
        self._engine = engine
        self._run = run
        self._draft: Proposal | None = None
        self._new: list[NewStep] = []
        self._parser: StepParser
        self._earlier: EarlierSteps | None = None
        self._replayed: list[tuple[DraftStep, Step]] = []
        self._payloads = payloads
        self._digest = ""

    async def prepare(self, steps: Sequence[StepRequest], draft: str | None = None) -> None:
        """Parse, check and preview steps for a new draft, or for the existing `draft`."""
        await self._engine.catalogue.discover(request["tool"] for request in steps)
        await self._engine.ledger.read(lambda tx: self._parse(tx, steps, draft))
        views = await self._prepare_steps()
        if attached := [new for new in self._new if new.awaits_files]:
            for new in attached:
                with naming_step(new.stored.name, new.stored.tool):
                    await self._save_attachments(new)
            views = await self._prepare_steps()
        await to_thread.run_sync(self._save_previews, views)

    @property
    def first_basis(self) -> str:
        """The basis of the first new step, once it has been prepared."""
        return self._new[0].stored.basis

    def _parse(
        self, tx: LedgerTransaction, steps: Sequence[StepRequest], given: str | None
    ) -> None:
        if given is not None:
            self._draft = stored_steps.own_draft(self._engine, tx, given)
            self._refuse_unless_extendable(tx, self._draft)
            self._digest = self._draft.digest
            self._earlier = EarlierSteps(self._engine, self._draft)
        start = self._draft.length if self._draft else 0
        if start + len(steps) > MAX_DRAFT_STEPS:
            raise Failure("too_large", f"A draft holds at most {MAX_DRAFT_STEPS:,} steps.")
        self._parser = StepParser(self._engine, self._draft, self._payloads)
        self._new = [self._parser.parse(tx, *numbered) for numbered in enumerate(steps, start)]
        self._run = self._run or self._parser.run
        run = self._draft.run if self._draft else runs.run_to_join(self._engine, tx, self._run)
        cases = [case_of(new.stored, new.arguments, None) for new in self._new]
        admission.screen(self._engine, tx, Work(WorkKind.STAGING, run, cases))

    def _refuse_unless_extendable(self, tx: LedgerTransaction, draft: Proposal) -> None:
        approval_requests.refuse_unless_pending(tx, draft)
        stored_steps.refuse_if_elsewhere(self._engine, draft)
        if has_begun(tx, draft.id):
            raise Failure("conflict", f"{draft.id} is partly committed, so no steps can be added.")
        if self._run is not None and tx.complete(self._run, "run") != draft.run:
            raise Failure("invalid_arguments", f"{draft.id} belongs to the run {draft.run}.")

    async def _save_attachments(self, new: NewStep) -> None:
        engine, draft, tool = self._engine, self._draft, new.offer.tool
        assert tool.attaches is not None
        argument = tool.attaches.argument
        new.arguments[argument] = await engine.ledger.with_payloads(
            lambda: references.fill(new.arguments[argument], self._parser.result_of)
        )
        pending = [
            name for name, value in new.arguments.items() if references.has_references(value)
        ]
        new.arguments = new.offer.checker.check(new.arguments, pending=pending)
        older = await engine.ledger.read(lambda tx: tx.steps.of(draft.id)) if draft else []
        earlier = [staged_attachments.EarlierStep.stored(stored) for stored in older]
        for other in self._new[: new.stored.position - len(older)]:
            resources = other.change.resources if other.change else None
            earlier.append(staged_attachments.EarlierStep(other.stored, resources, other.arguments))
        paths = new.arguments[argument]
        new.stored.files = await staged_attachments.save_files(
            engine, tool, paths, earlier, self._payloads
        )

    async def _prepare_steps(self) -> dict[LoadedBackend, Scratch]:
        """Prepare the new steps on top of just the stored steps that they rely on.

        Returns, by backend, the copies that the steps would save.
        """
        while True:
            self._build_ready_steps()
            earlier, ready = self._earlier, self._ready_steps()
            self._replayed = await earlier.to_replay() if earlier else []
            views = await check(self._engine, [step for _, step in (*self._replayed, *ready)])
            widened = earlier is not None and await self._engine.ledger.read(
                partial(earlier.widen, replayed=self._replayed, new=ready)
            )
            if not widened and not self._build_ready_steps():
                break
        for pair in self._replayed:
            stored_steps.refuse_if_stale(*pair)
        for new in self._new:
            with naming_step(new.stored.name, new.stored.tool):
                if new.step and isinstance(new.step.prepared, Failure):
                    raise new.step.prepared
        return views

    def _ready_steps(self) -> list[tuple[DraftStep, Step]]:
        return [(new.stored, new.step) for new in self._new if new.step]

    async def keep_shortcuts(self, draft: str) -> None:
        """Cache shortcuts for the draft's steps.

        Call this only after `store`. Until then, another call may take the same positions.
        """
        ready = self._ready_steps()
        steps = [*(self._earlier.steps if self._earlier else ()), *(stored for stored, _ in ready)]
        cached = self._engine.caches.drafts.of(draft)
        await stored_steps.keep_shortcuts(cached, steps, [*self._replayed, *ready])

    def _build_ready_steps(self) -> bool:
        """Build a `Step` for each call whose arguments are now known. Returns whether any was."""
        found = False
        # A step cannot be prepared after an unchecked step on its target: its view would be wrong.
        unchecked_targets = set(self._draft.blind if self._draft else ())
        for new in self._new:
            if new.step or new.stored.target in unchecked_targets:
                continue
            with naming_step(new.stored.name, new.stored.tool):
                new.arguments = references.fill(new.arguments, self._parser.result_of)
                if not (references.has_references(new.arguments) or new.awaits_files):
                    new.arguments = new.offer.checker.check(new.arguments)
                    new.step = stored_steps.to_step(self._engine, new.stored, new.arguments)
                    found = True
                    situation = new.step.request.situation._replace(
                        is_being_staged=True, extends_draft=self._draft is not None
                    )
                    new.step.request = replace(new.step.request, situation=situation)
                else:
                    unchecked_targets.add(new.stored.target)
        return found

    def _save_previews(self, views: dict[LoadedBackend, Scratch]) -> None:
        """Fill in each new `DraftStep` from its change, and extend the draft's digest with it."""
        for new in self._new:
            stored, change, backend = new.stored, new.change, new.backend
            stored.unchecked = change is None or change.relations.unchecked
            stored.summary = f"{stored.tool}, checked when its turn comes"
            if change is not None:
                stored.effect_class, stored.basis = change.effect_class, change.basis
                stored.resources, stored.reads = change.resources, change.relations.reads
                stored.atomic, stored.bears_on = change.atomic, change.relations.bears_on
                stored.ties = change.draft_hints.ties
                stored.summary = clip(change.summary, 300)
            view = views[backend] if change else self._payloads
            shown = contents_of(backend, stored, new.arguments, change, view)
            if stored.effect_class is not EffectClass.IRREVERSIBLE:
                stored.undo = new.offer.tool.profile.compensation
            stored.arguments = self._payloads.put_arguments(new.arguments)
            stored.preview = self._payloads.put_json(shown)
            call = (stored.name, stored.tool, stored.target, stored.arguments)
            inputs = (stored.basis, stored.after, stored.depends_on, *stored.files)
            self._digest = fingerprint([self._digest, *call, *inputs])

    def store(self, tx: LedgerTransaction, call: str | None = None) -> Proposal:
        """Admit the prepared steps, add them to the draft, and return the draft.

        `call` identifies the held call that the draft stands for, if there is one.
        """
        engine = self._engine
        expires_at = tx.now + engine.rules.timing.draft_expires_after
        if self._draft is None:
            source = engine.backends.source_of(self._new[0].backend)
            tx.define(source)
            head = (engine.ledger.new_id("d"), runs.join(engine, tx, self._run), engine.caller.name)
            draft = tx.proposals.add(Proposal(*head, tx.now, expires_at, source=source.digest))
        else:
            draft = tx.proposals[self._draft.id]
            self._refuse_unless_extendable(tx, draft)
            if draft.digest != self._draft.digest:
                raise _DraftChanged
            runs.join(engine, tx, draft.run)
        cases = [case_of(new.stored, new.arguments, new.change) for new in self._new]
        work = Work(
            WorkKind.STAGING,
            draft.run,
            cases,
            proposal=draft,
            earlier=approval_requests.need_of(draft),
        )
        rulings, need, totals = admission.admit(engine, tx, work)
        for new, ruling in zip(self._new, rulings, strict=True):
            if earlier := self._apply_ruling(tx, new, ruling, draft):
                need = need.also(ApprovalNeed([f"it repeats {earlier}"]))
        steps = [new.stored for new in self._new]
        needs = (
            digest
            for step in steps
            for digest in (step.arguments, step.preview, *(file.digest for file in step.files))
        )
        quota.save(engine, tx, self._payloads, {draft.id: needs})
        tx.steps.add(draft.run, draft.id, steps)
        local = any(new.backend.traits.is_local for new in self._new)
        # The digest changes, so an approval of the shorter draft is void.
        return tx.proposals.move(
            draft,
            Move.EXTEND,
            approvals=[],
            lapsed=[],
            last_approver=None,
            problem=None,
            question=None,
            asked=False,
            digest=self._digest,
            call=call,
            length=draft.length + len(steps),
            host=engine.backends.host if local else draft.host,
            reordered=draft.reordered or any(map(goes_last, steps)),
            blind=sorted({*draft.blind, *(step.target for step in steps if step.unchecked)}),
            totals=totals,
            **vars(need),
            expires_at=expires_at,
        )

    def _apply_ruling(
        self, tx: LedgerTransaction, new: NewStep, ruling: Ruling, draft: Proposal
    ) -> str | None:
        """Set a step's delay and its reason for approval.

        If the step needs approval and repeats an earlier effect, returns that effect's id.
        """
        stored = new.stored
        stored.delay_seconds = ruling.delay_seconds
        if ruling.action != "approve":
            return None
        call = (self._engine, stored.tool, new.arguments, stored.key, draft.id)
        earlier = idempotency.CallIdentity(*call, files=stored.files).repeated(tx, draft.run)
        stored.reason = f"{ruling.reason}, and it repeats {earlier}" if earlier else ruling.reason
        return earlier
