"""Policy for rollback plans. Rules match `rollback` as they match any tool."""

from dataclasses import replace

from counterfoil.engine.context import Engine
from counterfoil.engine.gate import Gate, call_of, refuse_if_paused
from counterfoil.engine.plan import Plan
from counterfoil.engine.policy import MEASURES, Case, Need, Ruling, denied
from counterfoil.ledger.book import Book, Definition
from counterfoil.ledger.proposals import Proposal
from counterfoil.registry.tool import EffectClass


def rulings(engine: Engine, book: Book, plan: Plan) -> list[Ruling]:
    """The plan's own ruling, and one for each call that it would redo."""
    gate = Gate(engine, book, plan.run)
    exact = all(step["action"] != "compensate" for step in plan.steps)
    change = {
        **dict.fromkeys(MEASURES, 0),
        **plan.measures,
        "effects": len(plan.to_undo),
        "resources": plan.resources,
        "class": (EffectClass.REVERSIBLE if exact else EffectClass.IRREVERSIBLE).value,
    }
    concern = f"it {' and '.join(plan.concerns)}" if plan.concerns else None
    own = gate.judge(Case("rollback", plan.request, change, concern))
    redone = [gate.judge(call_of(engine, effect)) for effect in book.effects.many(plan.redone)]
    # A redo cannot be scheduled, so a person stands in for the cooling-off.
    waits = (
        replace(r, action="approve") if r.delay_seconds and r.action != "deny" else r
        for r in redone
    )
    return [own, *waits]


def check(engine: Engine, book: Book, plan: Plan) -> Need:
    """Why a plan needs a person. Raises if it is denied."""
    found = rulings(engine, book, plan)
    if refusal := next((each for each in found if each.action == "deny"), None):
        raise denied("this rollback", refusal)
    return Need.of(found)


def check_for_a_person(engine: Engine, book: Book, proposal: Proposal, plan: Plan) -> Need:
    """A person's own yes is enough, unless a rule asks for several approvers."""
    rules = engine.rules
    if proposal.source:
        rules = engine.backends.rules_of(Definition(book.definition(proposal.source)))
    if all(rule.approvers == 1 for rule in rules.policy):
        return Need()
    # A denial does not bind a person, so it must not hide the rule that does.
    policy = [rule for rule in rules.policy if rule.then != "deny"]
    lenient = rules.model_copy(update={"policy": policy, "budgets": []})
    if Need.of(rulings(replace(engine, rules=lenient), book, plan)).approvers == 1:
        return Need()
    return check(replace(engine, rules=rules), book, plan)


def refuse_paused_redo(book: Book, plan: Plan) -> None:
    """A pause lets work be taken back, but not be made again."""
    if not (plan.redone and book.pauses.all()):
        return
    for effect in book.effects.many(plan.redone):
        refuse_if_paused(book, effect.run, effect.intent.tool)
