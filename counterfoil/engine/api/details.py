"""All that the ledger holds about one id."""

from dataclasses import replace

from counterfoil.engine.api.access import ANY_ROLE, PEOPLE, Operations, allowed_for
from counterfoil.engine.core.results import WHOLE, Span
from counterfoil.engine.drafts.preview import DraftPreview, StepPreview
from counterfoil.engine.operations import recovery
from counterfoil.engine.rollback.selection import full_id
from counterfoil.engine.views import saved_attachments
from counterfoil.engine.views.changed_rows import in_full
from counterfoil.engine.views.details import (
    CheckpointDetails,
    CheckpointRow,
    Details,
    DraftDetails,
    PlanDetails,
    RunDetails,
    details_of,
    wait_while_busy,
)
from counterfoil.engine.views.effect_details import EffectContents, EffectDetails
from counterfoil.engine.views.net_change import Work

__all__ = [
    "CheckpointDetails",
    "CheckpointRow",
    "DetailViews",
    "Details",
    "DraftDetails",
    "DraftPreview",
    "EffectContents",
    "EffectDetails",
    "PlanDetails",
    "RunDetails",
    "StepPreview",
]


class DetailViews(Operations):
    """Views of one run, checkpoint, draft, plan or effect."""

    @allowed_for(*ANY_ROLE)
    async def show(
        self,
        identifier: str,
        wait_seconds: float = 0,
        steps: Span = WHOLE,
        rows: Span | None = None,
        *,
        with_net_change: bool = False,
    ) -> Details:
        """Describe whatever an id names. Of a draft, only the given span of `steps` is loaded.

        It first waits for up to `wait_seconds`, and at most 45, for work or approval to end.
        `rows` asks for a span of the rows that an effect changed. `with_net_change` adds the net
        change of a run or since a checkpoint, with that span of its rows.
        """
        identifier = await full_id(self._engine, identifier)
        await recovery.recover(self._engine)
        await wait_while_busy(self._engine, identifier, wait_seconds)
        details = await details_of(self._engine, identifier, steps, rows)
        if with_net_change and isinstance(details, RunDetails | CheckpointDetails):
            net = await in_full(self._engine, Work(identifier), rows or WHOLE)
            return replace(details, net=net)
        return details

    @allowed_for(*PEOPLE)
    async def attachment(self, identifier: str, digest: str) -> bytes:
        """Return the saved bytes of a file that a draft or an effect attaches."""
        return await saved_attachments.contents(self._engine, identifier, digest)
