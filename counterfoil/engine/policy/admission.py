"""The checks that every change must pass before it starts.

They cover tokens, fences, pauses, unknown outcomes, policy, budgets and approval. `admit` runs in
the transaction that records an intent, so its answer holds across processes. `screen` runs before
anything is prepared, and refuses early what `admit` is certain to refuse.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Final, NamedTuple

from counterfoil.engine.core import runs
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.settings import Rules
from counterfoil.engine.policy import approval_requests, evaluation, permissions
from counterfoil.engine.policy.cases import PolicyCase
from counterfoil.engine.policy.evaluation import ApprovalNeed, Ruling
from counterfoil.engine.policy.spending import Overspent, Tally
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.pauses import Pause
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.runs import Run
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure


class WorkKind(Enum):
    """The kinds of work that ask for admission. `_EXEMPT` lists the checks that each kind skips."""

    STAGING = auto()
    WRITE = auto()
    COMMIT = auto()
    ROLLBACK = auto()
    SCHEDULED = auto()
    RESEND = auto()


class _Check(Enum):
    FENCE = auto()
    PAUSE = auto()
    UNKNOWN_OUTCOME = auto()
    BUDGETS = auto()
    APPROVAL = auto()


_EXEMPT: Final[Mapping[WorkKind, set[_Check]]] = {
    # Staging changes nothing. Any approval that the draft needs is only noted, for its commit.
    WorkKind.STAGING: {_Check.PAUSE, _Check.UNKNOWN_OUTCOME, _Check.APPROVAL},
    WorkKind.WRITE: set(),
    WorkKind.COMMIT: set(),
    # A rollback set the fence itself, and its plan has dealt with each unknown effect.
    WorkKind.ROLLBACK: {_Check.FENCE, _Check.UNKNOWN_OUTCOME},
    # These two were charged to the budgets when they were first admitted. The effect that is
    # being resent is itself the unknown outcome.
    WorkKind.SCHEDULED: {_Check.BUDGETS},
    WorkKind.RESEND: {_Check.BUDGETS, _Check.UNKNOWN_OUTCOME},
}


@dataclass(frozen=True)
class Work:
    """A request for admission: some calls, their run, and any approval that may cover them."""

    kind: WorkKind
    run: str | None
    """The run's id. It may be None only for `screen`, if the work is going to begin a run."""
    calls: Sequence[PolicyCase]
    """The calls that the work makes or redoes. A pause stops only these, so never a plain undo."""
    plan: PolicyCase | None = None
    """For a rollback: the plan as a whole, which rules match as the tool `rollback`."""
    proposal: Proposal | None = None
    """The draft or plan whose approvals can cover the work."""
    earlier: ApprovalNeed = field(default_factory=ApprovalNeed)
    """The approval that the work is already known to need."""
    agreed_at: float | None = None
    """The time at which the approvals must not have expired. None means now."""
    person_agrees: bool = False
    """One person is approving the work at this moment."""
    rules: Rules | None = None
    """The rules to apply in place of the engine's."""
    heeds_policy: bool = True
    heeds_pauses: bool = True


class Admission(NamedTuple):
    """What policy has decided about some work."""

    rulings: Sequence[Ruling]
    """The ruling for each of the work's calls, in order."""
    need: ApprovalNeed
    totals: Mapping[str, float]
    """The sum of the calls' measures. For staging, it includes the draft's earlier steps."""


class Held(Exception):
    """The work has to wait: for approval if `need` gives reasons, and otherwise for a commit."""

    def __init__(self, need: ApprovalNeed) -> None:
        self.need = need


class BlockedByUnknown(Failure):
    """Refuses a write in a run that has an unknown effect, because the write may depend on it."""

    def __init__(self, effects: list[Effect]) -> None:
        first = effects[0]
        super().__init__(
            "outcome_unknown",
            f"The run {first.run} takes no more writes until it is known whether {first.id} "
            f"({first.intent.summary}) happened.",
            state="This call was not made.",
            hint=f"Call reconcile(target='{first.id}'). If still unknown, tell the person "
            "and stop.",
            for_a_person=f"Settle {first.id} first, with `counterfoil reconcile` or `resolve`.",
        )
        self.ids = {effect.id for effect in effects}


def screen(engine: Engine, tx: LedgerTransaction, work: Work) -> None:
    """Raise a `Failure` if the work would be refused whatever it changes. It writes nothing."""
    run = tx.runs[work.run] if work.run else None
    _refuse_if_stopped(engine, tx, work, run)
    rules, tally = _rules_for(engine, work), Tally(engine, tx, run)
    for case in work.calls:
        if ruling := evaluation.certain_denial(rules, case, tally.facts):
            raise _denial(case, tally.explained(ruling), tally)


def rehearse(engine: Engine, tx: LedgerTransaction, run: str | None) -> None:
    """Make the queries that `screen` and `admit` make for every write."""
    _refuse_if_stopped(engine, tx, Work(WorkKind.WRITE, run, []), tx.runs.get(run) if run else None)
    if run and engine.rules.budgets:
        Tally(engine, tx, None).rehearse(run)


def admit(engine: Engine, tx: LedgerTransaction, work: Work) -> Admission:
    """Run every check on prepared work, and return what policy decided.

    Raises a `Failure` if the work is refused, and `Held` if it has to wait.
    """
    assert work.run is not None
    exempt = _EXEMPT[work.kind]
    _refuse_if_stopped(engine, tx, work, tx.runs[work.run])
    if _Check.UNKNOWN_OUTCOME not in exempt:
        own = (effect for effect in tx.effects.in_doubt() if effect.run == work.run)
        if unsettled := [effect for effect in own if engine.is_unsettled(effect)]:
            raise BlockedByUnknown(unsettled)
    admission = evaluate_policy(engine, tx, work)
    if _Check.APPROVAL not in exempt and not _is_approved(tx, work, admission.need):
        raise Held(admission.need)
    if work.kind is WorkKind.WRITE and admission.rulings[0].action == "stage":
        raise Held(ApprovalNeed())
    return admission


def evaluate_policy(
    engine: Engine, tx: LedgerTransaction, work: Work, *, denials_too: bool = True
) -> Admission:
    """Apply only the rules and budgets, as a preview does.

    Raises if they deny the work, unless `denials_too` is false.
    """
    assert work.run is not None
    if not work.heeds_policy:
        return Admission([Ruling("allow")] * len(work.calls), work.earlier, {})
    rules, run, draft = _rules_for(engine, work), tx.runs[work.run], work.proposal

    def rule_on(case: PolicyCase, tally: Tally) -> Ruling:
        ruling = tally.explained(evaluation.judge(rules, case, tally.facts))
        if ruling.action == "deny" and denials_too:
            raise _denial(case, ruling, tally)
        tally.pending.update(ruling.measures)
        return _adjusted_ruling(engine, work, case, ruling)

    tally = Tally(engine, tx, run, draft.totals if draft and work.kind is WorkKind.STAGING else {})
    overall = [rule_on(work.plan, tally)] if work.plan else []
    rulings = [rule_on(case, tally) for case in work.calls]
    if draft and work.kind in (WorkKind.STAGING, WorkKind.COMMIT):
        totals = tally.pending if work.kind is WorkKind.STAGING else draft.totals
        overall.append(rule_on(PolicyCase.of_draft(draft.id, totals), Tally(engine, tx, run)))
    ordered = (*overall, *rulings) if work.plan else (*rulings, *overall)
    return Admission(rulings, work.earlier.plus(ordered), dict(tally.pending))


def _rules_for(engine: Engine, work: Work) -> Rules:
    rules = work.rules or engine.rules
    if _Check.BUDGETS in _EXEMPT[work.kind]:
        return rules.model_copy(update={"budgets": []})
    return rules


def _adjusted_ruling(engine: Engine, work: Work, case: PolicyCase, ruling: Ruling) -> Ruling:
    """Adjust a ruling for the tool's own delay and for the kind of work."""
    if (tool_delay := engine.catalogue.delay_seconds(case.tool)) > ruling.delay_seconds:
        ruling = replace(ruling, delay_seconds=tool_delay)
    if work.kind is WorkKind.ROLLBACK and case is not work.plan and ruling.delay_seconds:
        # A redo cannot be scheduled, so a person's approval takes the place of the delay.
        return evaluation.stricter(ruling, Ruling("approve", ruling.reason or "it has a delay"))
    if _Check.BUDGETS in _EXEMPT[work.kind] and ruling.rests_on_totals:
        # The call was admitted earlier. What its run has spent since is no reason to hold it now.
        return replace(ruling, action="allow")
    return ruling


def _denial(case: PolicyCase, ruling: Ruling, tally: Tally) -> Failure:
    message = f"Policy refuses {case.label}: {ruling.reason}."
    hint = "Do not look for a way round it. Tell the person if the work cannot go on."
    if ruling.rests_on_totals and tally.run:
        return Overspent(message, hint, tally.run.id)
    return Failure("denied", message, hint=hint)


def _is_approved(tx: LedgerTransaction, work: Work, need: ApprovalNeed) -> bool:
    if not need.reasons or (work.person_agrees and need.approvers == 1):
        return True
    now = tx.now if work.agreed_at is None else work.agreed_at
    return work.proposal is not None and approval_requests.is_approved(
        tx, work.proposal, need.approvers, now
    )


def _refuse_if_stopped(engine: Engine, tx: LedgerTransaction, work: Work, run: Run | None) -> None:
    """Raise if a lapsed token, a fence or a pause stops the work."""
    exempt, proposal = _EXEMPT[work.kind], work.proposal
    permissions.refuse_unless_authorised(engine, tx)
    if proposal and proposal.caller != engine.caller.name:
        permissions.refuse_if_lapsed(tx, proposal.caller)
    if proposal and work.kind is WorkKind.SCHEDULED:
        # The approvals were valid when the effect was scheduled, but an approver's token may
        # have expired or been revoked since.
        approvers = (
            approval["by"] for approval in proposal.approvals if approval["via"] == "token"
        )
        permissions.refuse_if_lapsed(tx, *approvers)
    if run and _Check.FENCE not in exempt:
        runs.refuse_if_fenced(engine, tx, run)
    if work.heeds_pauses and _Check.PAUSE not in exempt:
        _refuse_if_paused(engine, tx, run, work.calls)


def _refuse_if_paused(
    engine: Engine, tx: LedgerTransaction, run: Run | None, calls: Iterable[PolicyCase]
) -> None:
    made = ((case.run, call.tool) for case in calls for call in (case, *case.implies))
    if pause := pause_covering(engine, tx, run, made):
        rest = ", and with it the rest of its conversation" if pause.run else ""
        raise Failure(
            "paused",
            f"A person has paused {pause}{rest}.",
            hint="Reads and rollback still work. Tell the person, and stop until they resume.",
        )


def pause_covering(
    engine: Engine, tx: LedgerTransaction, run: Run | None, calls: Iterable[tuple[str | None, str]]
) -> Pause | None:
    """Return a pause that stops one of these calls, if there is one.

    Each call is a run's id and a tool's name. An id of None means `run`.
    """
    if not (pauses := tx.pauses.all()):
        return None
    made = set(calls)
    for pause in pauses:
        paused = tx.runs.get(pause.run) if pause.run else None
        for made_in, tool in made:
            call_run = tx.runs[made_in] if made_in else run
            # A run's pause covers its whole conversation, or a new run would get round the pause.
            same_conversation = paused is not None and runs.in_conversation_of(
                paused, engine, call_run
            )
            if pause.covers(
                pause.run if same_conversation else (call_run.id if call_run else None), tool
            ):
                return pause
    return None
