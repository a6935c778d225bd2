"""Adding up a run's totals, for the rules and budgets that read them."""

from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial

from counterfoil.engine.core import runs
from counterfoil.engine.core.caches import RunTotals
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.policy import approval_requests
from counterfoil.engine.policy.evaluation import Ruling
from counterfoil.ledger.runs import Run
from counterfoil.ledger.states import UNSETTLED
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure
from counterfoil.support.values import JsonObject

_REMEMBERED_RUNS = 10_000


class Overspent(Failure):
    """A denial that is due to a run's totals. Beginning a new run must not get round it."""

    def __init__(self, message: str, hint: str, run: str) -> None:
        super().__init__("denied", message, hint=hint)
        self.run = run


@asynccontextmanager
async def remembering_denials(engine: Engine) -> AsyncIterator[None]:
    """Record the run of an `Overspent` that the block raises, and raise it again.

    The denial's own transaction cannot record this, because it is rolled back.
    """
    try:
        yield
    except Overspent as denial:
        with suppress(Failure):
            await engine.ledger.write(
                partial(approval_requests.note_limit_reached, run=denial.run), durable=False
            )
        raise


class Tally:
    """The totals that a run's calls are judged against, within one transaction.

    `pending` holds the measures of the calls that have been judged but not yet recorded.
    """

    def __init__(
        self,
        engine: Engine,
        tx: LedgerTransaction,
        run: Run | None,
        pending: Mapping[str, float] = {},
    ) -> None:
        self._engine = engine
        self._tx = tx
        self.run = run
        self.pending: Counter[str] = Counter(pending)

    @cached_property
    def carried(self) -> list[str]:
        """The ids of the conversation's other runs that reached a limit. Their totals count too."""
        others = map(self._tx.runs.__getitem__, self._tx.pauses.overspent(self._tx.now))
        return [
            other.id
            for other in others
            if not (self.run and other.id == self.run.id)
            and runs.in_conversation_of(other, self._engine, self.run)
        ]

    def explained(self, ruling: Ruling) -> Ruling:
        """Add to a ruling's reason which other runs it has counted."""
        if not ruling.rests_on_totals or not self.carried:
            return ruling
        reason = (
            f"{ruling.reason}, counting {', '.join(self.carried)}, which reached a limit in this "
            f"conversation (a person ends that with `counterfoil resume --run {self.carried[-1]}`)"
        )
        return replace(ruling, reason=reason)

    def facts(self) -> tuple[JsonObject, Mapping[str, float]]:
        """Return the run's fields, if the run has begun, and its totals. See `RunFacts`."""
        counted = [*self.carried, self.run.id] if self.run else self.carried
        totals = sum(map(self._spent, counted), self.pending)
        return runs.facts(self.run) if self.run else {}, totals

    def rehearse(self, run: str) -> None:
        """Make the queries that `facts` makes, if no other run's totals count."""
        self._tx.pauses.overspent(self._tx.now)
        self._tx.effects.of_run(run, self._engine.caches.spent.get(run, RunTotals()).through)

    def _spent(self, run: str) -> Counter[str]:
        """Return one run's totals, reading only the effects that the cache has not seen."""
        if len(self._engine.caches.spent) > _REMEMBERED_RUNS:
            self._engine.caches.spent.clear()
        # A copy, since transactions in other threads may be adding the same effects to theirs.
        known = self._engine.caches.spent.get(run) or RunTotals()
        spent = RunTotals(known.through, known.totals.copy(), known.counted.copy())
        for effect in self._tx.effects.of_run(run, spent.through):
            # An effect gets a new `seq` when it is sent late or sent again, so it can appear twice.
            if effect.id not in spent.counted:
                spent.totals.update(effect.intent.measures)
            if effect.intent.due_at is not None or effect.state in UNSETTLED:
                spent.counted.add(effect.id)
            spent.through = effect.seq
        self._engine.caches.spent[run] = spent
        return spent.totals
