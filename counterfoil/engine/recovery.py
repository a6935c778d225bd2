"""Picking up after processes that died. It only probes: no effect is made or undone."""

from counterfoil.engine import fence, reconcile, runs
from counterfoil.engine import plan as plans
from counterfoil.engine.context import Engine
from counterfoil.engine.paging import FIRST_PAGE, Page
from counterfoil.engine.selection import complete_target, scope
from counterfoil.ledger.book import Book
from counterfoil.ledger.effects import Effect
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import UNSETTLED, ProposalStatus, RunKind, RunStatus, State
from counterfoil.registry.values import JsonObject, clip, counted


async def recover(engine: Engine) -> None:
    """Settle orphans, conclude the plans that they belonged to, and end runs that went quiet."""
    await reconcile.settle(engine, lambda effect: effect.state is State.IN_FLIGHT)
    await _tidy(engine)


async def _tidy(engine: Engine) -> None:
    def dropped(book: Book) -> list[Proposal]:
        return [
            proposal
            for proposal in list(book.proposals.newest_first([ProposalStatus.RUNNING]))
            if not engine.attended(proposal.id, proposal.process)
        ]

    def tidy(book: Book) -> None:
        for proposal in dropped(book):
            plan = plans.load(engine.ledger.payloads(), proposal)
            fence.lift(book, proposal.id, plan, None, ran=proposal.own_run is not None)
        for run in runs.gone_quiet(engine, book):
            named = run.kind is RunKind.NAMED
            runs.change(book, run, outcome=RunStatus.ABANDONED if named else RunStatus.COMPLETED)

    # Most calls find nothing, and should not have to wait for the writers to learn that.
    if await engine.ledger.read(lambda book: dropped(book) or runs.gone_quiet(engine, book)):
        await engine.ledger.write(tidy, durable=False)


async def reconcile_target(
    engine: Engine, target: str | None = None, page: Page = FIRST_PAGE
) -> JsonObject:
    def members(book: Book) -> tuple[list[Effect], bool]:
        whole = complete_target(book, target or "")
        return scope(book, whole)[1], kind_of(whole) == "effect"

    effects, single = await engine.ledger.read(members) if target else (None, False)
    ids = {effect.id for effect in effects or ()}
    findings = await reconcile.settle(engine, lambda effect: not target or effect.id in ids)
    await _tidy(engine)
    if single and effects and not findings:
        findings = [(e, e.receipt.evidence if e.receipt else "It is under way.") for e in effects]
    findings.sort(key=lambda each: each[0].state not in UNSETTLED)
    rows = [
        {"effect": e.id, "state": e.state, "summary": e.intent.summary, "evidence": clip(why, 600)}
        for e, why in findings
    ]
    unknown = sum(effect.state in UNSETTLED for effect, _ in findings)
    result = {
        "totals": {"settled": len(rows) - unknown, "unknown": unknown},
        **page.cut(effects=rows),
    }
    # Reconciling again would probe again; the rest of the list is in list_effects.
    result.pop("next_cursor", None)
    if unknown:
        result["next"] = (
            f"{counted(unknown, 'effect')} could not be settled. Do not repeat the work. "
            "Tell the person, who can use `counterfoil resolve`."
        )
    return result
