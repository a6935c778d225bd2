"""Beginning, joining and ending runs, and the status that follows from a run's effects."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from counterfoil.engine.context import Engine
from counterfoil.ledger.book import Book
from counterfoil.ledger.runs import Checkpoint, Run
from counterfoil.ledger.states import STANDING, UNSETTLED, RunKind, RunStatus, State
from counterfoil.registry.errors import Failure
from counterfoil.registry.values import JsonObject, clip

IDLE_SECONDS = 15 * 60


async def begin_run(
    engine: Engine,
    goal: str,
    notes: str | None = None,
    owner: str | None = None,
    labels: Mapping[str, str] | None = None,
    invariants: Sequence[str] = (),
) -> JsonObject:
    if invariants:
        raise Failure("not_found", f"No invariant named '{invariants[0]}' is configured.")

    def begin(book: Book) -> str:
        details = {"notes": notes, "owner": owner, "labels": labels or {}}
        run = start(engine, book, RunKind.NAMED, goal, **details)
        engine.recent.named[run.id] = book.now
        return run.id

    return {"run": await engine.ledger.write(begin)}


def start(engine: Engine, book: Book, kind: RunKind, goal: str, **details: Any) -> Run:
    ledger = engine.ledger
    return book.runs.add(
        Run(ledger.new_id("r"), kind, goal, engine.caller, book.now, ledger.process, **details)
    )


async def checkpoint(engine: Engine, run: str, label: str, notes: str | None = None) -> JsonObject:
    def mark(book: Book) -> JsonObject:
        joined = join(engine, book, run)
        made = Checkpoint(
            engine.ledger.new_id("c"), joined, label, notes, book.now, book.effects.last_seq()
        )
        book.runs.add_checkpoint(made)
        return {"checkpoint": made.id, "run": joined}

    return await engine.ledger.write(mark)


async def end_run(
    engine: Engine, run: str, outcome: Literal["completed", "failed"], summary: str | None = None
) -> JsonObject:
    def end(book: Book) -> JsonObject:
        found = book.runs[book.complete(run, "run")]
        if not found.closed:
            found = change(
                book, found, outcome=outcome, summary=summary, closed=True, rolled_back=False
            )
        result = {"run": found.id, "status": found.status}
        if found.status is RunStatus.NEEDS_ATTENTION:
            result["next"] = "The run has loose ends. See them with show, and tell the person."
        elif found.status is RunStatus.FAILED:
            result["next"] = "Its changes are still in place. plan_rollback shows how to undo them."
        return result

    return await engine.ledger.write(end)


def join(engine: Engine, book: Book, given: str | None) -> str:
    """The run that a write belongs to. Called in the transaction that records its intent."""
    run = book.runs[book.complete(given, "run")] if given else _implied(engine, book)
    if run.closed or run.kind is RunKind.ROLLBACK:
        raise Failure(
            "run_closed",
            f"The run {run.id} is {run.status} and takes no more writes.",
            hint="Start another with begin_run.",
        )
    if run.fence and engine.attended(run.fence, book.proposals[run.fence].process):
        raise Failure(
            "paused",
            f"The run {run.id} is being rolled back.",
            hint=f"Wait with show(id='{run.fence}', wait_seconds=30), then look at what is left.",
        )
    if run.outcome or run.rolled_back or run.process != engine.ledger.process:
        change(book, run, outcome=None, rolled_back=False, process=engine.ledger.process)
    if run.kind is RunKind.NAMED:
        engine.recent.named[run.id] = book.now
    else:
        engine.recent.automatic = (run.id, book.now)
    return run.id


def _implied(engine: Engine, book: Book) -> Run:
    def still_open(run: str, used_at: float) -> Run | None:
        found = book.runs.get(run) if book.now - used_at <= IDLE_SECONDS else None
        return found if found and not found.closed else None

    recent = engine.recent
    named = [run for each in recent.named.items() if (run := still_open(*each))]
    recent.named = {run.id: recent.named[run.id] for run in named}
    if len(named) > 1:
        choices = "; ".join(f'{run.id} "{clip(run.goal, 80)}"' for run in named[-20:])
        raise Failure(
            "invalid_arguments",
            f"Several runs are open, and the call names none: {choices}.",
            hint="Repeat the call with `run`.",
        )
    if named:
        return named[0]
    automatic = recent.automatic and still_open(*recent.automatic)
    return automatic or start(engine, book, RunKind.AUTOMATIC, "Changes made outside a named run")


def change(book: Book, run: Run, **changes: Any) -> Run:
    """Change facts about a run, and with them its status."""
    run = book.runs.update(run, **changes)
    return book.runs.update(run, status=_status(book, run))


def _status(book: Book, run: Run) -> RunStatus:
    if run.fence:
        return RunStatus.COMPENSATING
    doubts = book.effects.doubts(run.id)
    # A half-done undo matters only until its plan is finished, which the next test covers.
    mismatched = State.MISMATCHED in doubts and run.kind is not RunKind.ROLLBACK
    if State.UNKNOWN in doubts or mismatched or any_standing(book, run.stuck):
        return RunStatus.NEEDS_ATTENTION
    if run.rolled_back:
        left = book.effects.any_change(run.id, (*STANDING, *UNSETTLED))
        return RunStatus.PARTLY_RECOVERED if left else RunStatus.RECOVERED
    return RunStatus(run.outcome or (RunStatus.COMPLETED if run.closed else RunStatus.ACTIVE))


def any_standing(book: Book, effects: Sequence[str]) -> bool:
    return any(state in STANDING for state in book.effects.states(effects).values())


def gone_quiet(engine: Engine, book: Book) -> list[Run]:
    """The active runs that have been idle too long, and for named ones lost their process."""
    return [
        run
        for run in list(book.runs.newest_first([RunStatus.ACTIVE]))
        if book.now - book.entries.last_at(run.id) > IDLE_SECONDS
        and (run.kind is RunKind.AUTOMATIC or not engine.ledger.alive(run.process))
    ]
