"""Putting a saved version of a file back, and erasing saved contents."""

from counterfoil.engine.api.access import NO_TOKEN, Operations, allowed_for
from counterfoil.engine.operations import forgetting, recovery, restoring
from counterfoil.engine.operations.forgetting import ForgetPreview, Forgotten
from counterfoil.engine.operations.restoring import Restored, RestorePreview

__all__ = ["ForgetPreview", "Forgotten", "RestorePreview", "Restored", "SavedContents"]


class SavedContents(Operations):
    """A person's operations. Each has a preview, whose `basis` binds it to what was shown."""

    @allowed_for(*NO_TOKEN)
    async def preview_restore(self, path: str, before: str | float) -> RestorePreview:
        """Show an absolute path's version before an effect, a run or a time, as a diff."""
        await recovery.recover(self._engine)
        return await restoring.preview(self._engine, path, before)

    @allowed_for(*NO_TOKEN)
    async def restore(self, path: str, before: str | float, basis: str) -> Restored:
        """Put that version back, as an effect that can be undone."""
        return await restoring.restore(self._engine, path, before, basis)

    @allowed_for(*NO_TOKEN)
    async def preview_forget(self, subject: str, folder: str) -> ForgetPreview:
        """Say what is lost by erasing a target's saved contents, or those of a path in `folder`."""
        await recovery.recover(self._engine)
        return await forgetting.preview(self._engine, subject, folder)

    @allowed_for(*NO_TOKEN)
    async def forget(self, subject: str, basis: str) -> Forgotten:
        """Erase those contents for good, and say which copies are left."""
        return await forgetting.forget(self._engine, subject, basis)
