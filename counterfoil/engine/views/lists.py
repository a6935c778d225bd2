"""Listing runs, effects and drafts, and finding ids."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from itertools import islice
from typing import Literal, NamedTuple

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.projects import Origin, origin_of
from counterfoil.engine.core.results import FieldGroup, Listing, Result, Span, take
from counterfoil.engine.core.run_titles import rollback_title, title_of
from counterfoil.engine.effects.draft_status import latest_effects, totals_of
from counterfoil.engine.effects.effect_row import EffectRow, effect_row
from counterfoil.engine.policy import approval_requests
from counterfoil.engine.policy.approval_requests import Parties
from counterfoil.engine.rollback.selection import complete_run
from counterfoil.engine.views.run_search import RunSearch, matching
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.projects import EVERY_RUN
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.runs import Run
from counterfoil.ledger.states import LIVE, PENDING, ProposalStatus, RunKind, RunStatus, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip, counted, utc_time

IdKind = Literal["run", "effect", "proposal"]

_RECENT_IDS = 50


class RunRow(FieldGroup):
    """The main facts about a run."""

    run: str
    kind: RunKind
    goal: str
    status: RunStatus
    started_at: datetime
    caller: str
    origin: Origin
    summary: str
    """The agent's own summary or, if it gave none, `totals` in words."""
    totals: Mapping[State, int]
    """The number of effects in each state."""


class DraftRow(Result):
    """The main facts about a draft."""

    draft: str
    status: ProposalStatus
    run: str
    origin: Origin
    needs_approval: bool
    totals: Mapping[str, float]
    expires_at: datetime
    parties: Parties
    summary: str
    created_at: datetime


class EffectFilter(NamedTuple):
    """Which effects to list. An effect has to match every field that is given."""

    run: str | None = None
    state: str | None = None
    tool: str | None = None
    """A name or a glob."""
    resource: str | None = None
    """A path or a glob."""
    since: str | None = None
    """A time in ISO 8601, as is `until`. Both are inclusive."""
    until: str | None = None


def run_row(tx: LedgerTransaction, run: Run) -> RunRow:
    counts = tx.effects.counts(run.id)
    tally = ", ".join(f"{number:,} {state}" for state, number in counts.items()) or "no effects"
    return RunRow(
        run=run.id,
        kind=run.kind,
        goal=clip(title_of(tx, run), 300),
        status=run.status,
        started_at=utc_time(run.started_at),
        caller=run.caller,
        origin=origin_of(tx, run),
        summary=clip(run.summary, 300) if run.summary else tally,
        totals=counts,
    )


async def list_runs(
    engine: Engine,
    status: str | None,
    label: str | None,
    search: RunSearch,
    before: str | None,
    limit: int | None,
) -> Listing[RunRow]:
    def has_label(run: Run) -> bool:
        spellings = ((name, value, f"{name}={value}") for name, value in run.labels.items())
        return label is None or any(label in spelling for spelling in spellings)

    def query(tx: LedgerTransaction) -> Listing[RunRow]:
        start = before and tx.complete(before, "run")
        found = tx.runs.newest_first([status] if status else [], start, tx.focus)
        found = matching(engine, tx, search, filter(has_label, found))
        wanted, has_more = take(found, Span(limit=limit))
        return Listing([run_row(tx, run) for run in wanted], has_more)

    return await engine.ledger.read(query)


async def list_effects(
    engine: Engine, where: EffectFilter, before: str | None, limit: int | None
) -> Listing[EffectRow]:
    def matches(effect: Effect) -> bool:
        glob, resources = where.resource, effect.intent.resources
        touches = not glob or any(resource.matches(glob) for resource in resources)
        return touches and fnmatchcase(effect.intent.tool, where.tool or "*")

    def query(tx: LedgerTransaction) -> Listing[EffectRow]:
        found = tx.effects.newest_first(
            run=where.run and complete_run(engine, tx, where.run),
            state=where.state,
            since=_parse_time("since", where.since),
            until=_parse_time("until", where.until),
            before=before and tx.complete(before, "effect"),
            scope=EVERY_RUN if where.run else tx.focus,
        )
        return take(map(effect_row, filter(matches, found)), Span(limit=limit))

    return await engine.ledger.read(query)


def _parse_time(name: str, text: str | None) -> float | None:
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


async def list_drafts(
    engine: Engine, status: str | None, before: str | None, limit: int | None
) -> Listing[DraftRow]:
    def query(tx: LedgerTransaction) -> Listing[DraftRow]:
        start = before and tx.complete(before, "draft")
        statuses = [status] if status else list(ProposalStatus)
        found = tx.proposals.newest_first(statuses, start, tx.focus)
        drafts = (proposal for proposal in found if kind_of(proposal.id) == "draft")
        wanted, has_more = take(drafts, Span(limit=limit))
        return Listing([_draft_row(tx, draft) for draft in wanted], has_more)

    return await engine.ledger.read(query)


def _draft_row(tx: LedgerTransaction, draft: Proposal) -> DraftRow:
    return DraftRow(
        draft=draft.id,
        status=draft.status,
        run=draft.run,
        origin=origin_of(tx, tx.runs[draft.run]),
        needs_approval=bool(draft.reasons),
        totals=totals_of(draft),
        expires_at=utc_time(draft.expires_at),
        parties=approval_requests.parties(tx, draft),
        summary=summary_of(tx, draft),
        created_at=utc_time(draft.created_at),
    )


def summary_of(tx: LedgerTransaction, proposal: Proposal) -> str:
    """Say in one line what a draft or a plan does."""
    if kind_of(proposal.id) == "plan":
        return clip(rollback_title(tx, tx.runs[proposal.run]), 200)
    made = latest_effects(tx, proposal.id) if proposal.status is not ProposalStatus.DONE else {}
    # A step that needs approval, or that is still to run, says more than the first step does.
    steps = tx.steps.of(proposal.id) if proposal.reasons or made else tx.steps.at(proposal.id, [0])
    done = {position for position, effect in made.items() if effect.state in LIVE}
    left = [step for step in steps if step.position not in done]
    held = [step for step in left if step.reason]
    irreversible = (step for step in held if step.effect_class is EffectClass.IRREVERSIBLE)
    more = f", and {counted(proposal.length - 1, 'more step')}" if proposal.length > 1 else ""
    return next(irreversible, (held or left or steps)[0]).summary + more


async def troubled_run(engine: Engine, given: str | None) -> str:
    """Return the id of the given run, or else of the latest that went wrong, or else the last."""

    def find(tx: LedgerTransaction) -> str:
        wrong = (RunStatus.NEEDS_ATTENTION, RunStatus.FAILED, RunStatus.ABANDONED)
        latest = (run.id for run in tx.runs.newest_first(wrong, scope=tx.focus) if not run.target)
        return complete_run(engine, tx, given or next(latest, "last"))

    return await engine.ledger.read(find)


async def recent_ids(engine: Engine, kinds: Sequence[IdKind]) -> dict[str, str]:
    """Map the ids of the latest runs, effects or pending proposals to a few words about each."""

    def find(tx: LedgerTransaction) -> dict[str, str]:
        found = {
            "run": ((run.id, title_of(tx, run)) for run in tx.runs.newest_first(scope=tx.focus)),
            "effect": ((effect.id, effect.intent.summary) for effect in tx.effects.newest_first()),
            "proposal": (
                (proposal.id, proposal.status) for proposal in tx.proposals.newest_first(PENDING)
            ),
        }
        return {
            name: str(about) for kind in kinds for name, about in islice(found[kind], _RECENT_IDS)
        }

    return await engine.ledger.read(find)
