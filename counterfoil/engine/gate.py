"""What stands between a prepared call and its intent: pauses and policy."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from counterfoil.engine import policy, runs
from counterfoil.engine.context import Engine, Spent
from counterfoil.engine.policy import MEASURES, Case, Ruling
from counterfoil.ledger.book import Book
from counterfoil.ledger.effects import Effect
from counterfoil.registry.contract import LostBlob
from counterfoil.registry.errors import Failure
from counterfoil.registry.values import JsonObject

_REMEMBERED_RUNS = 10_000


def refuse_if_paused(book: Book, run: str | None, *tools: str) -> None:
    for pause in book.pauses.all():
        if any(pause.covers(run, tool) for tool in tools):
            raise Failure(
                "paused",
                f"A person has paused {pause}.",
                hint="Reads and rollback still work. Tell the person, and stop until they resume.",
            )


def call_of(engine: Engine, effect: Effect) -> Case:
    """A recorded call, as policy sees it."""
    intent = effect.intent
    try:
        arguments = engine.ledger.payloads().get_arguments(str(intent.arguments))
    except LostBlob:
        arguments = {}
    change = {name: intent.measures.get(name, 0) for name in MEASURES}
    names = [resource.name for resource in intent.resources]
    return Case(
        intent.tool, arguments, {**change, "resources": names, "class": intent.effect_class.value}
    )


def denial(engine: Engine, book: Book, run: str, case: Case) -> Ruling | None:
    """Of a call that was admitted earlier and is sent only now. Its budgets were charged then."""
    rules = engine.rules.model_copy(update={"budgets": []})
    ruling = policy.judge(rules, case, lambda: (runs.facts(book.runs[run]), {}))
    return ruling if ruling.action == "deny" else None


class HeldBack(Failure):
    """What a run does next may rest on an effect of it that may not have happened."""

    def __init__(self, effects: list[Effect]) -> None:
        first = effects[0]
        super().__init__(
            "outcome_unknown",
            f"The run {first.run} takes no more writes until it is known whether {first.id} "
            f"({first.intent.summary}) happened.",
            state="This call was not made.",
            hint=f"Call reconcile(target='{first.id}'). If in vain, tell the person and stop.",
            for_a_person=f"Settle {first.id} first, with `counterfoil reconcile` or `resolve`.",
        )
        self.ids = {effect.id for effect in effects}


def refuse_if_in_doubt(engine: Engine, book: Book, run: str) -> None:
    own = (effect for effect in book.effects.in_doubt() if effect.run == run)
    if doubts := [each for each in own if engine.is_unsettled(each)]:
        raise HeldBack(doubts)


class Gate:
    """Judges calls in one transaction, each on top of those that it has judged before."""

    def __init__(
        self, engine: Engine, book: Book, run: str, pending: Mapping[str, float] | None = None
    ) -> None:
        self._engine = engine
        self._book = book
        self._run = run
        self.pending: Counter[str] = Counter(pending or {})

    def judge(self, case: Case) -> Ruling:
        ruling = policy.judge(self._engine.rules, case, self._facts)
        self.pending.update(ruling.measures)
        if (own := self._engine.catalogue.delay_seconds(case.tool)) > ruling.delay_seconds:
            return replace(ruling, delay_seconds=own)
        return ruling

    def judge_draft(self, draft: str, totals: Mapping[str, float]) -> Ruling:
        """The ruling on a draft as a whole. Raises if it is denied."""
        ruling = Gate(self._engine, self._book, self._run).judge(Case.of_draft(draft, totals))
        if ruling.action == "deny":
            raise policy.denied("this draft", ruling)
        return ruling

    def _facts(self) -> tuple[JsonObject, Mapping[str, float]]:
        run = self._book.runs[self._run]
        if len(self._engine.spent) > _REMEMBERED_RUNS:
            self._engine.spent.clear()
        spent = self._engine.spent.setdefault(run.id, Spent())
        for effect in self._book.effects.of_run(run.id, spent.through):
            # A scheduled effect takes a new place when it is sent, and so turns up twice.
            if effect.id not in spent.scheduled:
                spent.totals.update(effect.intent.measures)
            if effect.intent.due_at is not None:
                spent.scheduled.add(effect.id)
            spent.through = effect.seq
        return runs.facts(run), spent.totals + self.pending
