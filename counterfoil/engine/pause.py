"""Stopping writes, in every process on the ledger."""

from counterfoil.engine import runs
from counterfoil.engine.context import Engine
from counterfoil.engine.selection import complete_run
from counterfoil.ledger.book import Book
from counterfoil.ledger.pauses import Pause
from counterfoil.ledger.states import RunStatus
from counterfoil.registry.values import JsonObject


async def set_paused(
    engine: Engine, *, paused: bool, run: str | None = None, tool: str | None = None
) -> JsonObject:
    def record(book: Book) -> JsonObject:
        pause = Pause(run and complete_run(book, run), tool)
        changed = (pause in book.pauses.all()) != paused
        if changed:
            book.pauses.set(pause, engine.caller, paused=paused)
        for each in list(book.runs.newest_first([RunStatus.ACTIVE, RunStatus.PAUSED])):
            runs.change(book, each)
        standing = [str(each) for each in book.pauses.all()]
        return {"scope": str(pause), "changed": changed, "paused": standing}

    return await engine.ledger.write(record)
