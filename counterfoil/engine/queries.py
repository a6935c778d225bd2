"""Listing runs and effects, and the ledger's overall condition."""

from datetime import datetime
from fnmatch import fnmatchcase

from counterfoil.engine import recovery
from counterfoil.engine.context import Engine
from counterfoil.engine.drafts.preview import headline
from counterfoil.engine.paging import FIRST_PAGE, Page, timestamp
from counterfoil.engine.selection import complete_run
from counterfoil.ledger.audit import audit
from counterfoil.ledger.book import Book
from counterfoil.ledger.effects import Effect
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.runs import Run
from counterfoil.ledger.states import ProposalStatus, RunStatus, State
from counterfoil.registry.errors import Failure
from counterfoil.registry.values import Json, JsonObject, clip, counted


def run_row(book: Book, run: Run) -> dict[str, Json]:
    counts = book.effects.counts(run.id)
    tally = ", ".join(f"{number:,} {state}" for state, number in counts.items()) or "no effects"
    return {
        "run": run.id,
        "kind": run.kind,
        "goal": clip(run.goal, 300),
        "status": run.status,
        "started_at": timestamp(run.started_at),
        "caller": run.caller,
        "summary": clip(run.summary, 300) if run.summary else tally,
        "totals": counts,
    }


def effect_row(effect: Effect) -> dict[str, Json]:
    return {
        "effect": effect.id,
        "run": effect.run,
        "tool": effect.intent.tool,
        "state": effect.state,
        "summary": effect.intent.summary,
        "at": timestamp(effect.at),
        **({"due_at": timestamp(effect.intent.due_at)} if effect.intent.due_at else {}),
        **({"expired": True} if effect.expired else {}),
    }


async def list_runs(
    engine: Engine, status: str | None = None, label: str | None = None, page: Page = FIRST_PAGE
) -> JsonObject:
    def labelled(run: Run) -> bool:
        return label is None or any(label in (k, v, f"{k}={v}") for k, v in run.labels.items())

    def query(book: Book) -> JsonObject:
        before = page.cursor and book.complete(page.cursor, "run")
        found = filter(labelled, book.runs.newest_first([status] if status else (), before))
        return page.take("runs", (run_row(book, run) for run in found), lambda row: row["run"])

    await recovery.recover(engine)
    return await engine.ledger.read(query)


async def list_effects(
    engine: Engine,
    run: str | None = None,
    state: str | None = None,
    tool: str | None = None,
    resource: str | None = None,
    since: str | None = None,
    until: str | None = None,
    page: Page = FIRST_PAGE,
) -> JsonObject:
    def wanted(effect: Effect) -> bool:
        touches = not resource or any(each.matches(resource) for each in effect.intent.resources)
        return touches and fnmatchcase(effect.intent.tool, tool or "*")

    def query(book: Book) -> JsonObject:
        found = book.effects.newest_first(
            run=run and complete_run(book, run),
            state=state,
            since=_moment("since", since),
            until=_moment("until", until),
            before=page.cursor and book.complete(page.cursor, "effect"),
        )
        rows = map(effect_row, filter(wanted, found))
        return page.take("effects", rows, lambda row: row["effect"])

    await recovery.recover(engine)
    return await engine.ledger.read(query)


async def list_drafts(
    engine: Engine, status: str | None = None, page: Page = FIRST_PAGE
) -> JsonObject:
    def query(book: Book) -> JsonObject:
        before = page.cursor and book.complete(page.cursor, "draft")
        found = book.proposals.newest_first([status] if status else list(ProposalStatus), before)
        rows = (_draft_row(book, each) for each in found if kind_of(each.id) == "draft")
        return page.take("drafts", rows, lambda row: row["draft"])

    await recovery.recover(engine)
    return await engine.ledger.read(query)


def _draft_row(book: Book, draft: Proposal) -> JsonObject:
    (first,) = book.steps.at(draft.id, [0])
    more = f", and {counted(draft.length - 1, 'more step')}" if draft.length > 1 else ""
    return {**headline(draft), "summary": first.summary + more}


def _moment(name: str, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        # Times are shown cut to the millisecond, and `until` includes the time that it names.
        return datetime.fromisoformat(text).timestamp() + (0.001 if name == "until" else 0)
    except (ValueError, OverflowError, OSError):
        raise Failure(
            "invalid_arguments",
            f"{name}: '{clip(text, 80)}' is not a time.",
            hint="Use ISO 8601, such as 2026-03-01T09:30:00Z.",
        ) from None


async def status(engine: Engine) -> JsonObject:
    def query(book: Book) -> JsonObject:
        troubled = list(book.runs.newest_first([RunStatus.NEEDS_ATTENTION]))
        doubtful = book.effects.in_doubt()
        return {
            "ledger": engine.ledger.store.location,
            "runs": book.runs.counts(),
            "paused": [str(pause) for pause in book.pauses.all()],
            "awaiting_approval": [
                {"id": each.id, "run": each.run, "reasons": each.reasons}
                for each in book.proposals.newest_first([ProposalStatus.AWAITING_APPROVAL])
            ],
            "scheduled": [effect_row(effect) for effect in book.effects.scheduled()],
            "payload_bytes": book.payload_bytes(),
            "needs_attention": [run_row(book, run) for run in troubled],
            "unknown": [
                effect_row(e) for e in doubtful if e.state is State.UNKNOWN or engine.is_orphan(e)
            ],
        }

    await recovery.recover(engine)
    return await engine.ledger.read(query)


async def verify(engine: Engine) -> JsonObject:
    damage = await engine.ledger.store.damage()
    found = await engine.ledger.read(lambda book: audit(book, engine.ledger.payloads()))
    found.problems[:0] = damage
    return {"ledger": engine.ledger.store.location, "ok": not found.problems, **vars(found)}
