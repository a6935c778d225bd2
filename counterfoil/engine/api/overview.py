"""Lists of what the ledger holds, and its overall condition."""

from collections.abc import Sequence
from functools import partial

from counterfoil.engine.api.access import ANY_ROLE, NO_TOKEN, PEOPLE, Operations, allowed_for
from counterfoil.engine.core.results import Listing
from counterfoil.engine.effects.effect_row import EffectRow
from counterfoil.engine.operations import recovery
from counterfoil.engine.policy.approval_requests import ApprovalTally
from counterfoil.engine.rollback.selection import full_id
from counterfoil.engine.views import lists, status
from counterfoil.engine.views.lists import DraftRow, EffectFilter, IdKind, RunRow
from counterfoil.engine.views.run_search import ANY_RUN, RunSearch
from counterfoil.engine.views.status import Pulse, Status, WaitingRow
from counterfoil.engine.views.waits import Group, Wait

__all__ = [
    "ApprovalTally",
    "DraftRow",
    "EffectFilter",
    "EffectRow",
    "Group",
    "IdKind",
    "Overview",
    "Pulse",
    "RunRow",
    "RunSearch",
    "Status",
    "Wait",
    "WaitingRow",
]


class Overview(Operations):
    """Views across runs. Lists are newest first, and go on after the id given as `before`."""

    @allowed_for(*ANY_ROLE)
    async def runs(
        self,
        status: str | None = None,
        label: str | None = None,
        *,
        search: RunSearch = ANY_RUN,
        before: str | None = None,
        limit: int | None = None,
    ) -> Listing[RunRow]:
        """List the project's runs. `label` is a label's name or value, or `name=value`."""
        await recovery.recover(self._engine)
        return await lists.list_runs(self._engine, status, label, search, before, limit)

    @allowed_for(*ANY_ROLE)
    async def effects(
        self, where: EffectFilter, *, before: str | None = None, limit: int | None = None
    ) -> Listing[EffectRow]:
        """List the effects that match a filter: those of its run, or else of the project."""
        await recovery.recover(self._engine)
        return await lists.list_effects(self._engine, where, before, limit)

    @allowed_for(*ANY_ROLE)
    async def drafts(
        self, status: str | None = None, *, before: str | None = None, limit: int | None = None
    ) -> Listing[DraftRow]:
        """List the project's drafts."""
        await recovery.recover(self._engine)
        return await lists.list_drafts(self._engine, status, before, limit)

    @allowed_for(*PEOPLE)
    async def status(self) -> Status:
        """Say what waits in the project, what is paused, and how full the ledger is."""
        await recovery.recover(self._engine)
        return await self._engine.ledger.read(partial(status.status, self._engine))

    @allowed_for(*PEOPLE)
    async def pulse(self) -> Pulse:
        """Say whether anything has changed. It writes nothing, and can be asked every second."""
        return await self._engine.ledger.read(partial(status.pulse, self._engine))

    @allowed_for(*ANY_ROLE)
    async def full_id(self, given: str) -> str:
        """Expand a prefix of an id of any kind, or `last`."""
        return await full_id(self._engine, given)

    @allowed_for(*ANY_ROLE)
    async def troubled_run(self, given: str | None = None) -> str:
        """Return the id of the given run, or else of the latest that went wrong, or the last."""
        await recovery.recover(self._engine)
        return await lists.troubled_run(self._engine, given)

    @allowed_for(*NO_TOKEN)
    async def recent_ids(self, kinds: Sequence[IdKind]) -> dict[str, str]:
        """Map recent ids of these kinds to a few words about each, for completion in a shell."""
        return await lists.recent_ids(self._engine, kinds)

    @allowed_for(*NO_TOKEN)
    async def project_roots(self) -> list[str]:
        """List the roots of every project in the ledger: the folders where agents may write."""
        known = await self._engine.ledger.read(lambda tx: tx.projects.all())
        return [root for project in known for root in project.roots]
