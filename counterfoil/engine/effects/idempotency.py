"""Recognising a call that repeats an earlier effect, by its idempotency key or by its arguments."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.effects import late_outcomes, reconcile, resend
from counterfoil.engine.policy import approval_requests
from counterfoil.engine.policy.evaluation import Ruling
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.effects import scoped_key
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.payloads import arguments_digest
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import (
    LIVE,
    NEVER_HAPPENED,
    PENDING,
    STANDING,
    UNSETTLED,
    ProposalStatus,
    State,
)
from counterfoil.ledger.steps import DraftStep
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import SavedFile
from counterfoil.registry.resources import Footprint, Resource
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure
from counterfoil.support.values import JsonObject

_RECENT_SECONDS = 600


def is_recent(tx: LedgerTransaction, earlier: Effect | Proposal, run: str | None) -> bool:
    """Whether an earlier effect or draft can answer a repeat: it is recent, or in the same run."""
    at = earlier.at if isinstance(earlier, Effect) else earlier.ended_at or 0
    return earlier.run == run or tx.now - at <= _RECENT_SECONDS


@dataclass
class CallIdentity:
    """What makes two calls the same, with the look-ups that find a call's earlier effects."""

    engine: Engine
    tool: str
    arguments: JsonObject
    key: str | None
    draft: str | None = None
    """The call's draft. Equal steps within one draft are deliberate, and are not repeats."""
    resent: str | None = None
    """The earlier effect that this call has itself sent again, under its provider's key."""
    files: Sequence[SavedFile] | None = None
    """The files that the call attaches. None if they could not be read, as when one is gone."""
    preceding: Callable[[], Iterable[DraftStep]] = tuple
    """Yields the steps of the call's draft that are made before the call."""

    @cached_property
    def digest(self) -> str:
        """The digest of the arguments, as `Intent.arguments` stores it."""
        return arguments_digest(self.arguments)

    @cached_property
    def call(self) -> str:
        """The digest of the caller, tool and arguments, as `Intent.call` stores it."""
        return scoped_key(self.engine.caller.name, self.tool, self.digest)

    @property
    def sends_what_is_new(self) -> bool:
        """Whether the tool sends only what is new, so that equal arguments are not a repeat."""
        return self.engine.catalogue.find(self.tool).tool.sends_what_is_new

    def attaches(self, digests: Iterable[str] | None) -> bool:
        """Whether the call attaches these contents. True if either side is not known."""
        if self.files is None or digests is None:
            return True
        return [file.digest for file in self.files] == list(digests)

    def earlier(self, tx: LedgerTransaction, run: str | None) -> Effect | None:
        """Return the earlier effect that answers this call, if there is one.

        That is the effect with the same key, or else an unsettled effect with the same arguments,
        or else a recent effect of the same call. Raises `key_reused` if the key was used for a
        different call.
        """
        return self._with_same_key(tx) or self._unsettled_match(tx) or self._recent_match(tx, run)

    def _with_same_key(self, tx: LedgerTransaction) -> Effect | None:
        """Return the effect that this call's idempotency key stands for."""
        if self.key is None:
            return None
        caller = self.engine.caller.name
        found = tx.effects.with_key(caller, self.tool, self.key)
        subject = tx.effects.aliased(scoped_key(caller, self.tool, self.key))
        if subject and (found is None or found.state in NEVER_HAPPENED):
            if kind_of(subject) == "effect":
                found = tx.effects[subject]
            else:
                found = next(reversed(tx.effects.of_draft(subject)), None)
                (step,) = tx.steps.at(subject, [0])
                if tx.proposals[subject].status in PENDING:
                    files = (file.digest for file in step.files)
                    self._refuse_unless_same(step.arguments, files, subject, step.summary)
        if found is None or found.state in NEVER_HAPPENED or _has_freed_its_key(tx, found):
            return None
        if self.draft and found.id in tx.proposals[self.draft].restarted:
            return None
        intent = found.intent
        self._refuse_unless_same(intent.arguments, intent.attachments, found.id, intent.summary)
        return found

    def _refuse_unless_same(
        self, arguments: str | None, files: Iterable[str] | None, holder: str, summary: str
    ) -> None:
        if arguments != self.digest or not self.attaches(files):
            what = "other arguments" if arguments != self.digest else "other contents attached"
            raise Failure(
                "key_reused",
                f"That key was used with {what}, by {holder} ({summary}).",
                hint="Use a fresh key for a different call.",
            )

    def _unsettled_match(self, tx: LedgerTransaction) -> Effect | None:
        """Return an unknown effect or an orphan that has this call's tool and arguments."""
        for effect in tx.effects.in_doubt():
            intent = effect.intent
            # If two agents of a team make the same call, those are two separate changes.
            foreign = tx.viewer.caller not in (None, intent.caller)
            if foreign or intent.tool != self.tool or intent.arguments != self.digest:
                continue
            # Configuring one more folder makes a new caller, but the service is still the same.
            backend = self.engine.catalogue.find(self.tool).backend_for(self.arguments)
            remote = intent.effect_class is not EffectClass.REVERSIBLE or backend.traits.is_service
            same_service = remote and tx.definition(intent.source)["target"] == backend.target
            if self.engine.is_unsettled(effect) and (
                same_service or intent.caller == self.engine.caller.name
            ):
                return effect
        return None

    def _recent_effects(self, tx: LedgerTransaction, run: str | None) -> Iterator[Effect]:
        """Yield the recent effects of the same caller, tool and arguments, newest first."""
        for position, effect in enumerate(tx.effects.with_call(self.call)):
            own = self.draft is not None and effect.intent.draft == self.draft
            if own or not self.attaches(effect.intent.attachments):
                continue
            # Only the newest can still await a retry, and asking reads its run's history.
            if is_recent(tx, effect, run) or (
                position == 0 and late_outcomes.awaits_retry(tx, effect, _RECENT_SECONDS)
            ):
                yield effect

    def _recent_match(self, tx: LedgerTransaction, run: str | None) -> Effect | None:
        """Return a recent effect of the same call that was denied, or that must not be doubled."""
        for effect in self._recent_effects(tx, run):
            if effect.receipt and effect.receipt.denied:
                return effect
            if self.key is not None or effect.state not in LIVE:
                continue
            if effect.intent.effect_class is EffectClass.REVERSIBLE or self.sends_what_is_new:
                if effect.state is State.SCHEDULED:
                    return effect
            elif effect.state in UNSETTLED or not self.is_overtaken(tx, effect):
                return effect
        return None

    def is_overtaken(self, tx: LedgerTransaction, effect: Effect) -> bool:
        """Whether an effect's resources have been written since, or will be before this call."""
        intent = effect.intent
        touched = Footprint(_with_keys(intent.resources, intent.bears_on))
        target = tx.definition(intent.source)["target"]
        if any(
            touched.overlaps(_with_keys(step.resources, step.bears_on))
            or (step.unchecked and step.target == target)
            for step in self.preceding()
        ):
            return True
        return any(
            later.state not in (*NEVER_HAPPENED, State.CANCELLED)
            and not later.intent.idle
            and touched.overlaps(_with_keys(later.intent.resources, later.intent.bears_on))
            for later in tx.effects.after(effect.seq)
        )

    def repeated(self, tx: LedgerTransaction, run: str) -> str | None:
        """Return the id of a recent effect, not undone, that this call is about to make again.

        The caller is told of it, because the caller may be retrying after a lost reply.
        """
        if self.key is not None or self.sends_what_is_new:
            return None
        return next(
            (effect.id for effect in self._recent_effects(tx, run) if effect.state in STANDING),
            None,
        )

    def held_as(self, tx: LedgerTransaction) -> Proposal | None:
        """Return the latest draft that was made by holding the same call."""
        held = tx.proposals.holding(self.call)
        files = (
            (file.digest for step in tx.steps.at(held.id, [0]) for file in step.files)
            if held
            else None
        )
        return held if self.attaches(files) else None

    def waiting_request(self, tx: LedgerTransaction, run: str) -> Ruling | None:
        """Return a ruling that holds this call, if the same call is already awaiting approval.

        Raises if a person recently denied that call. Without this check, a new run or a draft would
        get a call past the budget that held it.
        """
        held = self.held_as(tx)
        if held is None or held.id == self.draft:
            return None
        if held.status is ProposalStatus.DENIED and is_recent(tx, held, run):
            approval_requests.refuse_unless_pending(tx, held)
        waits = held.status is ProposalStatus.AWAITING_APPROVAL and tx.now < held.expires_at
        reason = f"the same call is waiting as {held.id}"
        return Ruling("approve", reason, approvers=held.approvers) if waits else None

    def bind_key(self, tx: LedgerTransaction, run: str, subject: str) -> None:
        """Bind the call's key, if any, to the earlier effect or draft that answered the call."""
        scoped = self.key and scoped_key(self.engine.caller.name, self.tool, self.key)
        if scoped and tx.effects.aliased(scoped) != subject:
            tx.effects.alias(scoped, run, subject)

    async def earlier_after_reconcile(self, run: str | None) -> Effect | None:
        """Like `earlier`, but first reconciles a match that is in flight or unknown.

        An unknown match is resent if that is safe. None means that the call may be sent.
        """

        def look(tx: LedgerTransaction) -> tuple[Effect, bool] | None:
            found = self.earlier(tx, run)
            return (found, self.engine.is_unsettled(found)) if found else None

        while found := await self.engine.ledger.read(look, expecting=look):
            effect, was_unsettled = found
            if self.key not in (None, effect.intent.key):
                await self.engine.ledger.write(
                    partial(self.bind_key, run=effect.run, subject=effect.id)
                )
            if effect.state in UNSETTLED:
                effect = await reconciled_effect(self.engine, effect)
                # Do not resend an effect that was in flight a moment ago: its sender has just
                # used up all its retries.
                if was_unsettled and effect.state is State.UNKNOWN:
                    unknown, effect = effect, await resend_if_safe(self.engine, effect, self.draft)
                    self.resent = effect.id if effect.seq != unknown.seq else None
            if effect.state not in NEVER_HAPPENED:
                return effect
        return None


def _has_freed_its_key(tx: LedgerTransaction, effect: Effect) -> bool:
    """Whether an effect's key may be used again, because its retention window has ended.

    An effect whose undo data was pruned early, to make room, keeps its key until then.
    """
    if not effect.expired:
        return False
    window_seconds: float = tx.definition(effect.intent.context)["retention"]["window"]
    return tx.now >= effect.at + window_seconds


def _with_keys(resources: Sequence[Resource], keys: Sequence[str]) -> list[Resource]:
    return [*resources, *(Resource(key, key) for key in keys)]


async def reconciled_effect(engine: Engine, effect: Effect) -> Effect:
    """Wait for an effect that is in flight, reconcile it if necessary, and return it afresh."""
    await reconcile.wait_for(engine, lambda other: other.id == effect.id)
    findings = await reconcile.settle(engine, lambda other: other.id == effect.id)
    current = await engine.ledger.read(lambda tx: tx.effects[effect.id])
    latest = next((evidence for probed, evidence in findings if probed.id == effect.id), "")
    if (
        current.state is State.UNKNOWN
        and current.receipt
        and latest not in current.receipt.evidence
    ):
        # A probe that settles nothing is not recorded, so add its evidence for the caller, unless
        # the receipt says the same already. This affects only the wording of the answer.
        current.receipt = replace(current.receipt, evidence=f"{current.receipt.evidence} {latest}")
    return current


async def resend_if_safe(engine: Engine, effect: Effect, draft: str | None) -> Effect:
    """Resend an unknown effect if its provider's key makes that safe, and return it afresh."""
    await resend.under_its_key(engine, effect, draft)
    await reconcile.wait_for(engine, lambda other: other.id == effect.id)
    current = await engine.ledger.read(lambda tx: tx.effects[effect.id])
    return effect if (current.state, current.seq) == (effect.state, effect.seq) else current


def check_causes(tx: LedgerTransaction, causes: Sequence[str], *, waiting: bool = False) -> None:
    """Raise unless every effect in a call's `depends_on` is applied.

    If the call is `waiting` out a delay, a cause may also be scheduled.
    """
    for given in causes:
        cause = tx.effects[tx.complete(given, "effect")]
        if cause.id != given:
            raise Failure("invalid_arguments", "depends_on takes whole effect ids.")
        if cause.state is not State.APPLIED and not (waiting and cause.state is State.SCHEDULED):
            raise Failure("conflict", f"This call depends on {cause.id}, which is {cause.state}.")
