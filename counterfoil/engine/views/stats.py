"""How often things went wrong, and how they were put right, counted over the whole ledger."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import Result
from counterfoil.engine.rollback import plan as plans
from counterfoil.ledger.entries import RESOLVED_IN_FORMAT_1
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.payloads import Payloads
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import (
    HAPPENED,
    Event,
    ProposalStatus,
    RunKind,
    RunStatus,
    State,
)
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import LostBlob
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure

_REMOTE_UNDO = (EffectClass.COMPENSATABLE, EffectClass.TIME_BOUNDED)
_GONE_WRONG = (
    RunStatus.NEEDS_ATTENTION,
    RunStatus.FAILED,
    RunStatus.ABANDONED,
    RunStatus.COMPENSATING,
)
_UNTROUBLED = (RunStatus.ACTIVE, RunStatus.PAUSED, RunStatus.COMPLETED)
_BEGUN = (ProposalStatus.RUNNING, ProposalStatus.DONE, ProposalStatus.FAILED)
_ROLLED_BACK = (RunStatus.RECOVERED, RunStatus.PARTLY_RECOVERED)


class Share(NamedTuple):
    """A number of cases, out of all those that could have been one."""

    part: int
    whole: int


class Stats(Result):
    """Counts over the whole ledger."""

    unknown_outcomes: Share
    """Of the effects that were sent, those whose outcome was ever unknown."""
    duplicates_prevented: int
    compensation_success: Share
    """Of the effects that someone tried to compensate, those that are compensated."""
    seconds_to_safe_state: Sequence[float]
    """For each time that a run went wrong, how long it took to roll it back or clear it."""
    writes_verified: Share
    manual_resolutions: int
    irreversible_denied: Share
    """Of the irreversible calls that waited for a person, those that were denied."""
    rollbacks_with_residue: Share


def stats(engine: Engine, tx: LedgerTransaction) -> Stats:
    counts = _count_effects(tx) + _count_held(tx) + _count_rollbacks(tx, engine.ledger.payloads())
    return Stats(
        unknown_outcomes=Share(counts["unknown"], counts["sent"]),
        duplicates_prevented=counts["duplicates"],
        compensation_success=Share(counts["compensated"], counts["compensating"]),
        seconds_to_safe_state=list(_seconds_to_safe_state(tx)),
        writes_verified=Share(counts["verified"], counts["writes"]),
        manual_resolutions=counts["resolved"],
        irreversible_denied=Share(counts["denied"], counts["held"]),
        rollbacks_with_residue=Share(counts["residue"], counts["rollbacks"]),
    )


def _count_effects(tx: LedgerTransaction) -> Counter[str]:
    doubted, mismatched = set(), set()
    resolved = {entry.subject for entry in tx.entries.of_kind(RESOLVED_IN_FORMAT_1)}
    for entry in tx.entries.of_kind("receipt"):
        body = entry.body
        if body["event"] == Event.UNKNOWN:
            doubted.add(entry.subject)
        if body["event"] == Event.MISMATCHED:
            mismatched.add(entry.subject)
        if body["receipt"].get("resolved"):
            resolved.add(entry.subject)
    counts = Counter(unknown=len(doubted), resolved=len(resolved))
    counts["duplicates"] = sum(1 for _ in tx.entries.of_kind("duplicate"))
    unverified = resolved | mismatched
    verifies: dict[str, bool] = {}
    tried = set()
    # Newest first, so that an undo is met before what it undoes.
    for effect in tx.effects.newest_first():
        intent, context = effect.intent, effect.intent.context
        counts["sent"] += effect.state not in (State.SCHEDULED, State.CANCELLED)
        final = intent.effect_class is EffectClass.IRREVERSIBLE
        if final and effect.receipt and effect.receipt.denied:
            # It was denied during its delay. `_count_held` counts it as held if its draft waited.
            counts.update(denied=1, held=not (intent.draft and _waited(tx.proposals[intent.draft])))
        if intent.undoes:
            tried.add(intent.undoes)
            continue
        if effect.id in tried and intent.effect_class in _REMOTE_UNDO:
            counts.update(compensating=1, compensated=effect.state is State.COMPENSATED)
        if intent.observed:
            # It is known only because it was read from the disk.
            counts.update(writes=1, verified=1)
        elif effect.state in HAPPENED:
            if context not in verifies:
                verifies[context] = bool(tx.definition(context)["tool"]["profile"]["verification"])
            counts.update(writes=1, verified=verifies[context] and effect.id not in unverified)
    return counts


def _waited(draft: Proposal) -> bool:
    return bool(draft.asked or draft.denial or draft.approvals)


def _count_held(tx: LedgerTransaction) -> Counter[str]:
    """Count the irreversible steps of the drafts that waited for approval."""
    counts: Counter[str] = Counter()
    for draft in tx.proposals.newest_first(list(ProposalStatus)):
        if kind_of(draft.id) == "draft" and _waited(draft):
            steps = tx.steps.of(draft.id)
            calls = sum(step.effect_class is EffectClass.IRREVERSIBLE for step in steps)
            counts.update(held=calls, denied=calls * (draft.status is ProposalStatus.DENIED))
    return counts


def _count_rollbacks(tx: LedgerTransaction, payloads: Payloads) -> Counter[str]:
    """Count the ended rollbacks whose plans have not been pruned, and those that left residue."""
    counts: Counter[str] = Counter()
    for proposal in tx.proposals.newest_first([ProposalStatus.DONE, ProposalStatus.FAILED]):
        if kind_of(proposal.id) == "plan":
            with suppress(Failure, LostBlob):
                found = payloads.get_json(proposal.report)["residue"] if proposal.report else {}
                left = any(found.values()) or bool(plans.load(payloads, proposal).residue)
                counts.update(rollbacks=1, residue=left)
    return counts


def _seconds_to_safe_state(tx: LedgerTransaction) -> Iterator[float]:
    """Yield the seconds from a run's first sign of trouble until it was rolled back or cleared."""
    rollbacks: set[str] = set()
    flagged: set[str] = set()
    since: dict[str, float] = {}
    fences: dict[str, str | None] = {}
    not_begun = [status for status in ProposalStatus if status not in _BEGUN]
    refused = {proposal.id for proposal in tx.proposals.newest_first(not_begun)}
    for entry in tx.entries.of_kind("run"):
        run, body = entry.run, entry.body
        if "fence" in body:
            fences[run] = body["fence"]
        if body.get("kind") == RunKind.ROLLBACK:
            rollbacks.add(run)
        if run in rollbacks or (status := body.get("status")) is None:
            continue
        if fences.get(run) in refused:
            # The plan held the run only while it was checked, and changed nothing.
            continue
        cleared = run in flagged and status in _UNTROUBLED
        if status in _GONE_WRONG:
            since.setdefault(run, entry.at)
            flagged.update([run] if status == RunStatus.NEEDS_ATTENTION else ())
        elif run in since and (cleared or status in _ROLLED_BACK):
            flagged.discard(run)
            yield entry.at - since.pop(run)
        elif status in _UNTROUBLED:
            since.pop(run, None)
