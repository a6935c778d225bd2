"""Beginning and joining runs, and working out a run's status from its effects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from counterfoil.engine.core.caller import CallerName
from counterfoil.engine.core.engine import Engine, Job
from counterfoil.engine.core.results import Result
from counterfoil.engine.core.run_titles import UNNAMED
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.observations import Session
from counterfoil.ledger.runs import Checkpoint, Run
from counterfoil.ledger.states import LIVE, NEVER_HAPPENED, RunKind, RunStatus, State
from counterfoil.ledger.transactions import LedgerTransaction, no_queries
from counterfoil.support.errors import Failure, did_you_mean
from counterfoil.support.values import JsonObject, clip

IDLE_SECONDS = 15 * 60


class RunBegun(Result):
    """A run that is ready for writes."""

    run: str


class CheckpointMade(Result):
    """A new checkpoint, and the run that it is in."""

    checkpoint: str
    run: str


async def begin_run(
    engine: Engine,
    goal: str,
    notes: str | None = None,
    owner: str | None = None,
    labels: Mapping[str, str] | None = None,
    invariants: Sequence[str] = (),
) -> RunBegun:
    """Begin a named run. `invariants` names configured invariants that also apply to this run."""
    known = [invariant.name for invariant in engine.rules.invariants]
    if unknown := [name for name in invariants if name not in known]:
        message = f"No invariant named '{clip(unknown[0], 80)}' is configured."
        raise Failure("not_found", message, hint=did_you_mean(unknown[0], known))

    def begin(tx: LedgerTransaction) -> str:
        details = {"notes": notes, "owner": owner, "labels": labels or {}, "invariants": invariants}
        run = change(tx, start(engine, tx, RunKind.NAMED, goal, **details))
        return _note_use(engine, tx, run).id

    return RunBegun(run=await engine.ledger.write(begin, narrow=no_queries))


def start(engine: Engine, tx: LedgerTransaction, kind: RunKind, goal: str, **details: Any) -> Run:
    """Begin a run in the engine's project, unless `details` name another."""
    ledger = engine.ledger
    if engine.project and "project" not in details:
        tx.projects.add(engine.project)
        details["project"] = engine.project.id
    details.update(
        client=engine.caller.client, conversation=engine.caller.conversation and ledger.process
    )
    return tx.runs.add(
        Run(ledger.new_id("r"), kind, goal, engine.caller.name, tx.now, ledger.process, **details)
    )


async def checkpoint(
    engine: Engine, run: str, label: str, notes: str | None = None
) -> CheckpointMade:
    """Mark the present point of a run, so that the run can later be rolled back to it."""

    def mark(tx: LedgerTransaction) -> CheckpointMade:
        joined = join(engine, tx, run)
        made = Checkpoint(
            engine.ledger.new_id("c"), joined, label, notes, tx.now, tx.effects.last_seq()
        )
        tx.runs.add_checkpoint(made)
        return CheckpointMade(checkpoint=made.id, run=joined)

    return await engine.ledger.write(mark, narrow=partial(rehearse_change, run=run))


def rehearse_change(tx: LedgerTransaction, run: str) -> None:
    """Claim a run, and make the queries that marking or ending it makes."""
    tx.entries.head(run)
    tx.effects.last_seq()
    tx.effects.doubtful_states(run)
    tx.runs.get(run)
    tx.complete(run, "run")


def join(
    engine: Engine, tx: LedgerTransaction, given: str | None, *, ended_too: bool = False
) -> str:
    """Return the id of the run that a write belongs to, and make that run active.

    Call this in the transaction that records the write's intent. With no run `given`, the write
    joins the caller's recent run, or begins an automatic one. Raises if the run is closed or is
    being rolled back.

    `ended_too` accepts a closed run, unless it has been wholly rolled back. A commit needs that,
    because an approval can come after the run has ended.
    """
    found = tx.runs[tx.complete(given, "run")] if given else _implied_run(engine, tx)
    run = found or _start_automatic(engine, tx)
    refuse_if_fenced(engine, tx, run)
    if run.closed and ended_too and not run.wound_up:
        return run.id
    if run.closed:
        raise Failure(
            "run_closed",
            f"The run {run.id} is {run.status} and takes no more writes.",
            hint="Start another with begin_run.",
        )
    # A token's calls go to any replica, so a change of replica is not worth recording.
    moved = run.process != engine.ledger.process and not CallerName.parse(run.caller).is_token
    if run.outcome or run.rolled_back or moved:
        run = change(tx, run, outcome=None, rolled_back=False, process=engine.ledger.process)
    return _note_use(engine, tx, run).id


def _start_automatic(engine: Engine, tx: LedgerTransaction) -> Run:
    tx.runs.claim_next_of(engine.caller.name)
    if (session := _session_of(engine, tx)) is None:
        return start(engine, tx, RunKind.AUTOMATIC, UNNAMED)
    run = start(engine, tx, RunKind.AUTOMATIC, session.goal, session=session.id)
    tx.observations.put_session(replace(session, run=run.id))
    return run


def _session_of(engine: Engine, tx: LedgerTransaction) -> Session | None:
    return tx.observations.session(engine.caller.session) if engine.caller.session else None


def run_to_join(engine: Engine, tx: LedgerTransaction, given: str | None) -> str | None:
    """Return the id of the run that `join` would use, or None for a new run. It writes nothing."""
    if given:
        return tx.complete(given, "run")
    return run.id if (run := _implied_run(engine, tx)) else None


def in_conversation_of(other: Run, engine: Engine, run: Run | None) -> bool:
    """Whether a write in `run` belongs to the same conversation as the run `other`.

    `run` is None if the engine's caller is about to begin a run. A server without tokens has one
    conversation for as long as it lives. A token has one conversation for each project.
    """
    if other.session and other.session == (run.session if run else engine.caller.session):
        return True
    caller = run.caller if run else engine.caller.name
    if caller != other.caller:
        return False
    if CallerName.parse(caller).is_token:
        return other.project == (run.project if run else engine.project and engine.project.id)
    current = engine.ledger.process if engine.caller.conversation else run and run.conversation
    return other.conversation is not None and other.conversation == current


def _note_use(engine: Engine, tx: LedgerTransaction, run: Run) -> Run:
    """Record that the caller's conversation, if it has one, has just used a run."""
    if engine.caller.conversation is None:
        return run
    engine.caller.conversation.note_use(run.id, tx.now)
    return tx.runs.update(run, conversation=engine.ledger.process)


def refuse_if_fenced(engine: Engine, tx: LedgerTransaction, run: Run) -> None:
    """Raise `paused` if a live process is rolling the run back."""
    if run.fence and engine.is_in_progress(
        Job("carry_out_proposal", run.fence), tx.proposals[run.fence].process
    ):
        raise Failure(
            "paused",
            f"The run {run.id} is being rolled back.",
            hint=f"Wait with show(id='{run.fence}', wait_seconds=30), then look at what is left.",
        )


def _implied_run(engine: Engine, tx: LedgerTransaction) -> Run | None:
    """Return the run for a call that names none: the one recent named run, or else the latest."""
    if session := _session_of(engine, tx):
        run = tx.runs[session.run] if session.run else None
        return None if run is None or run.closed else run
    recent = _recently_used(engine, tx)
    named = [run for run in recent if run.kind is RunKind.NAMED]
    if len(named) > 1:
        choices = "; ".join(f'{run.id} "{clip(run.goal, 80)}"' for run in named[-20:])
        raise Failure(
            "invalid_arguments",
            f"Several runs are open, and the call names none: {choices}.",
            hint="Repeat the call with `run`.",
        )
    return (named or recent)[-1] if recent else None


def _recently_used(engine: Engine, tx: LedgerTransaction) -> list[Run]:
    since = tx.now - IDLE_SECONDS
    if engine.caller.conversation is None:
        # The caller's last call may have gone to another replica.
        used = tx.runs.used_since(engine.caller.name, since)
        return [run for run in used if tx.focus.includes(run.caller, run.project)]
    recent = takewhile(
        lambda use: use[1] >= since, reversed(engine.caller.conversation.runs.items())
    )
    found = [tx.runs.get(run) for run, _ in recent]
    return [run for run in reversed(found) if run and not run.closed]


def change(tx: LedgerTransaction, run: Run, **changes: Any) -> Run:
    """Update fields of a run, and work out its status again."""
    run = tx.runs.update(run, **changes)
    return tx.runs.update(run, status=_status(tx, run))


def flag(tx: LedgerTransaction, run: str, subject: str, trouble: str | None) -> None:
    """Flag a problem with `subject` for a person to look at. A `trouble` of None lifts the flag."""
    found = tx.runs[run]
    troubles = {name: text for name, text in found.troubles.items() if name != subject}
    change(tx, found, troubles={**troubles, subject: trouble} if trouble else troubles)


def troubles(tx: LedgerTransaction, run: Run) -> dict[str, str]:
    """Return the text of each flag that still applies, by its subject.

    A flag about a draft or an effect lapses once that draft or effect has been dealt with.
    """

    def applies(subject: str) -> bool:
        if kind_of(subject) == "draft":
            return any(effect.state in LIVE for effect in tx.effects.of_draft(subject))
        if kind_of(subject) == "effect":
            # An effect that is flagged while it is still scheduled is waiting for approval.
            state = tx.effects[subject].state
            return state is State.SCHEDULED or is_unacknowledged_failure(run, subject, state)
        return True

    return {subject: text for subject, text in run.troubles.items() if applies(subject)}


def is_unacknowledged_failure(run: Run, effect: str, state: State) -> bool:
    """Whether a scheduled effect failed when due, and no person has acknowledged that."""
    return effect in run.troubles and state in NEVER_HAPPENED and not run.wound_up


def _status(tx: LedgerTransaction, run: Run) -> RunStatus:
    if run.fence:
        return RunStatus.COMPENSATING
    if run.reconciler:
        return RunStatus.RECONCILING
    doubtful_states = tx.effects.doubtful_states(run.id)
    # A partly applied undo matters only until its plan is finished, and `stuck` covers that.
    mismatched = State.MISMATCHED in doubtful_states and run.kind is not RunKind.ROLLBACK
    stuck = any(state in LIVE for state in tx.effects.states(run.stuck).values())
    if State.UNKNOWN in doubtful_states or mismatched or stuck or troubles(tx, run):
        return RunStatus.NEEDS_ATTENTION
    if State.IN_FLIGHT in doubtful_states and any(
        effect.run == run.id and effect.intent.first_seq and not effect.intent.due_at
        for effect in tx.effects.in_doubt()
    ):
        return RunStatus.RETRYING
    if run.rolled_back:
        has_live_changes = tx.effects.any_change(run.id, LIVE)
        return RunStatus.PARTLY_RECOVERED if has_live_changes else RunStatus.RECOVERED
    if run.outcome or run.closed:
        return RunStatus(run.outcome or RunStatus.COMPLETED)
    paused = any(pause.covers(run.id, None) for pause in tx.pauses.all())
    return RunStatus.PAUSED if paused else RunStatus.ACTIVE


def facts(run: Run) -> JsonObject:
    """Return the fields of a run that rules can read, apart from its totals."""
    return {"id": run.id, "goal": run.goal, "labels": run.labels, "caller": run.caller}


def idle_runs(engine: Engine, tx: LedgerTransaction) -> list[Run]:
    """Return the active runs that have been idle too long, except named runs with a live agent."""

    def has_agent(run: Run) -> bool:
        # A team's server outlives its agents, so a live server does not imply a live agent.
        named = run.kind is RunKind.NAMED
        return (
            named and not CallerName.parse(run.caller).is_token and engine.ledger.alive(run.process)
        )

    return [run for run in tx.runs.idle_since(tx.now - IDLE_SECONDS) if not has_agent(run)]
