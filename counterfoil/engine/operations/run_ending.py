"""Ending a run."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from counterfoil.engine.core import alerts, runs
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import Result
from counterfoil.engine.effects import reconcile
from counterfoil.engine.policy import invariants
from counterfoil.ledger.states import RunStatus
from counterfoil.ledger.transactions import LedgerTransaction


class RunEnded(Result):
    """A run that takes no more writes."""

    run: str
    status: RunStatus
    invariants: Sequence[str] = ()
    """The invariants that are broken."""


async def end_run(
    engine: Engine, run: str, outcome: Literal["completed", "failed"], summary: str | None = None
) -> RunEnded:
    """Close a run, reconcile its unknown effects and check the invariants."""

    def end(tx: LedgerTransaction) -> str:
        found = tx.runs[tx.complete(run, "run")]
        if not found.closed:
            runs.change(tx, found, outcome=outcome, summary=summary, closed=True, rolled_back=False)
            if outcome == "failed":
                text = f"The agent ended {found.id} as failed. {summary or ''}".strip()
                alerts.queue(tx, "run_failed", found.id, found.id, text)
        return found.id

    identifier = await engine.ledger.write(end, narrow=partial(runs.rehearse_change, run=run))
    await reconcile.settle(engine, lambda effect: effect.run == identifier)
    await invariants.check(engine, identifier)
    ended = await engine.ledger.read(lambda tx: tx.runs[identifier])
    return RunEnded(run=ended.id, status=ended.status, invariants=invariants.broken(ended))
