"""Looking after the ledger as a whole."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from counterfoil.engine.api.access import NO_TOKEN, PEOPLE, Operations, allowed_for
from counterfoil.engine.core.settings import Rules
from counterfoil.engine.effects import quota
from counterfoil.engine.operations import pruning, recovery, transfer
from counterfoil.engine.operations.pruning import Pruned
from counterfoil.engine.operations.transfer import Transfer
from counterfoil.engine.views import verification
from counterfoil.engine.views.stats import Share, Stats, stats
from counterfoil.engine.views.verification import Verification

__all__ = ["Maintenance", "Pruned", "Share", "Stats", "Transfer", "Verification"]


class Maintenance(Operations):
    """Operations on the whole ledger, whatever project the caller means."""

    @allowed_for(*PEOPLE)
    async def stats(self) -> Stats:
        """Count how often things went wrong, and how they were put right."""
        await recovery.recover(self._engine)
        return await self._engine.ledger.read(partial(stats, self._engine))

    @allowed_for(*NO_TOKEN)
    async def verify(self) -> Verification:
        """Check the database, the hash chains, the tables and every saved copy."""
        return await verification.verify(self._engine)

    @allowed_for(*NO_TOKEN)
    async def prune(
        self, *, free_bytes: float = 0, agreed: Collection[str] = (), rules: Rules | None = None
    ) -> Pruned:
        """Remove the saved copies that are past their window, then make room within the quota.

        The quota is that of `rules` or else, for a person, of the server that wrote last. An
        effect that holds the only copy of something expires early only if its id is `agreed`.
        """
        engine = self._engine
        rules = rules or await engine.ledger.read(lambda tx: quota.rules_in_force(engine, tx))
        return await pruning.prune(
            replace(engine, rules=rules), free_bytes=free_bytes, agreed=agreed
        )

    @allowed_for(*NO_TOKEN)
    async def export_ledger(
        self, file: str, open_output: Callable[[], AbstractContextManager[BinaryIO]]
    ) -> Transfer:
        """Write the whole ledger as JSON Lines. `file` is the output's name, for messages."""
        return await transfer.export_ledger(self._engine, file, open_output)

    @allowed_for(*NO_TOKEN)
    async def import_ledger(
        self, file: str, source: BinaryIO, scratch: Path, *, despite_problems: bool
    ) -> Transfer:
        """Fill an empty ledger from an export, all or nothing, and verify it.

        `file` is the source's name, for messages. `scratch` is a folder for temporary files.
        """
        return await transfer.import_ledger(
            self._engine, file, source, scratch, despite_problems=despite_problems
        )
