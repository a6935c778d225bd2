"""Recording what commands have done so far, before a rollback is planned."""

from collections.abc import Set
from contextlib import suppress

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.effects.observing import Turn, Watch
from counterfoil.engine.rollback.selection import complete_target
from counterfoil.ledger.observations import Observation
from counterfoil.ledger.transactions import Definition, LedgerTransaction
from counterfoil.support.errors import Failure


async def close_before_rollback(engine: Engine, target: str) -> None:
    """Scan the target's project, and close the windows that are still open in the target's run.

    For `last` that is any run, since a command whose end was never seen may be the latest.
    """

    def find(tx: LedgerTransaction) -> tuple[list[Observation], set[str | None]]:
        windows: list[Observation] = []
        if target == "last":
            projects = tx.focus.projects or [project.id for project in tx.projects.all()]
            windows = [window for name in projects for window in tx.observations.open_in(name)]
            own = engine.caller.session
            windows = [each for each in windows if engine.caller.is_person or each.session == own]
        with suppress(Failure):
            windows += tx.observations.of_run(tx.run_of(complete_target(engine, tx, target)))
        scanned = [window for window in windows if window.kind in ("command", "edit")]
        return list({w.project: w for w in scanned}.values()), {window.run for window in scanned}

    latest, runs = await engine.ledger.read(find)
    for window in latest:
        # Whatever goes wrong is noted on the windows, and so in the plan.
        with suppress(Failure):
            await _scan(engine, window, runs)


async def record_so_far(engine: Engine) -> None:
    """Scan the projects in focus that have open windows, and leave the live ones open."""

    def find(tx: LedgerTransaction) -> list[Observation]:
        projects = tx.focus.projects or [project.id for project in tx.projects.all()]
        windows = (window for name in projects for window in tx.observations.open_in(name))
        return list({w.project: w for w in windows if w.kind in ("command", "edit")}.values())

    for window in await engine.ledger.read(find):
        with suppress(Failure):
            await _scan(engine, window, set())


async def _scan(engine: Engine, like: Observation, runs: Set[str | None]) -> None:
    sources = await engine.ledger.read(
        lambda tx: {
            target: Definition(tx.definition(name)) for target, name in like.sources.items()
        }
    )
    for backend in engine.backends.find({each.digest: each for each in sources.values()}).values():
        if not isinstance(backend, Failure) and backend.traits.observing:
            turn = Turn(abandons=lambda window: window.run in runs, whole=True)
            await Watch(engine, like.project, backend, sources).advance(turn)
