"""Which drafted undos `drill` has proved, and which tools it has seen make new records.

A proof is kept in the ledger, which no tool can write. It is for one definition on one target, so
drilling a weaker example, or the same tools on a stand-in, proves nothing here.
"""

from counterfoil.registry.contract import Concern
from counterfoil.registry.workspace import Workspace
from counterfoil.support.values import fingerprint
from counterfoil.tools.remote.declarations.manifest import Manifest

UNPROVED = Concern("unproved", "its undo is a draft that `counterfoil drill` has not proved")
_PROVED = "proved"


class Proofs:
    def __init__(self, workspace: Workspace, target: str) -> None:
        self._workspace = workspace
        self._target = target

    async def lacks(self, manifest: Manifest, tool: str) -> bool:
        """Whether a tool has a drafted undo that is not proved as it is declared now."""
        if not (manifest[tool].drafted and manifest[tool].undo):
            return False
        shared = self._workspace.shared
        return shared is None or await shared.read(self._key(manifest, tool)) != _PROVED

    async def record(self, manifest: Manifest, tool: str, *, proved: bool) -> None:
        if manifest[tool].drafted and (shared := self._workspace.shared):
            await shared.update(self._key(manifest, tool), lambda _: _PROVED if proved else "")

    async def origin_drilled(self, manifest: Manifest, tool: str) -> str | None:
        """Return what `record_origin` was last given for this way of making a record."""
        shared = self._workspace.shared
        return await shared.read(self._origin_key(manifest, tool)) if shared else None

    async def record_origin(self, manifest: Manifest, tool: str, origin: str) -> None:
        if shared := self._workspace.shared:
            await shared.update(self._origin_key(manifest, tool), lambda _: origin)

    def _origin_key(self, manifest: Manifest, tool: str) -> str:
        table = manifest.written[tool]
        return f"origin {fingerprint([self._target, table.get('call'), table.get('before')])}"

    def _key(self, manifest: Manifest, tool: str) -> str:
        example = manifest[tool].example
        used = {call.tool for call in (example.read, *example.given)} if example else set()
        names = {*manifest.closure(tool), *(used & manifest.written.keys())}
        tables = {name: manifest.written[name] for name in names}
        return f"proof {fingerprint([self._target, tool, tables])}"
