"""What work changed in all, by file and by row, and the history of a file."""

from typing import Literal

from counterfoil.engine.api.access import ANY_ROLE, PEOPLE, Operations, allowed_for
from counterfoil.engine.core.results import WHOLE, Listing, Span
from counterfoil.engine.operations import recovery
from counterfoil.engine.views import changed_rows, net_change
from counterfoil.engine.views.changed_rows import ChangedRow, ChangedRows, ChangeInFull
from counterfoil.engine.views.file_history import FileEvent, file_history
from counterfoil.engine.views.net_change import (
    ChangeTotals,
    FileChange,
    NetChange,
    OtherChange,
    TableChange,
    Work,
)

__all__ = [
    "ChangeInFull",
    "ChangeTotals",
    "ChangedRow",
    "ChangedRows",
    "Changes",
    "FileChange",
    "FileEvent",
    "NetChange",
    "OtherChange",
    "TableChange",
    "Work",
]


class Changes(Operations):
    """Views of the changes that effects made."""

    @allowed_for(*ANY_ROLE)
    async def net(self, work: Work) -> NetChange:
        """Say what some work changed in all, by file and by table."""
        await recovery.recover(self._engine)
        return (await net_change.compare(self._engine, work)).change

    @allowed_for(*ANY_ROLE)
    async def in_full(self, work: Work, rows: Span = WHOLE) -> ChangeInFull:
        """Like `net`, with a span of the changed rows."""
        await recovery.recover(self._engine)
        return await changed_rows.in_full(self._engine, work, rows)

    @allowed_for(*ANY_ROLE)
    async def rows(
        self, work: Work, table: str | None = None, plan: str | None = None, span: Span = WHOLE
    ) -> ChangedRows:
        """List the rows that some work changed. Those that conflict in `plan` come first."""
        return await changed_rows.changed_rows(self._engine, work, table, plan, span)

    @allowed_for(*PEOPLE)
    async def picture(self, work: Work, path: str, side: Literal["before", "after"]) -> bytes:
        """Return a picture as it was before or after some work."""
        return await net_change.picture(self._engine, work, path, side)

    @allowed_for(*ANY_ROLE)
    async def history(
        self, path: str, *, before: str | None = None, limit: int | None = None
    ) -> Listing[FileEvent]:
        """List the project's effects on a file or folder, newest first, following its moves."""
        await recovery.recover(self._engine)
        return await file_history(self._engine, path, before, limit)
