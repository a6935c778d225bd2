"""What a person has paused: everything, a run, or the tools that match a glob."""

import json
from dataclasses import dataclass
from fnmatch import fnmatchcase

from counterfoil.ledger.entries import LEDGER_CHAIN, Entries
from counterfoil.ledger.store import Sql
from counterfoil.registry.values import canonical


@dataclass(frozen=True)
class Pause:
    run: str | None = None
    tool: str | None = None

    def covers(self, run: str | None, tool: str | None) -> bool:
        """With no tool, whether it covers all of the run's tools."""
        by_tool = self.tool is None or (tool is not None and fnmatchcase(tool, self.tool))
        return by_tool and self.run in (None, run)

    def __str__(self) -> str:
        if self.run:
            return f"the run {self.run}"
        return f"the tools that match '{self.tool}'" if self.tool else "everything"


class Pauses:
    def __init__(self, sql: Sql, entries: Entries) -> None:
        self._sql = sql
        self._entries = entries

    def all(self) -> list[Pause]:
        return [
            Pause(**json.loads(row[0])) for row in self._sql.execute("SELECT scope FROM pauses")
        ]

    def set(self, pause: Pause, by: str, *, paused: bool) -> None:
        scope, body = canonical(vars(pause)), canonical({**vars(pause), "by": by, "paused": paused})
        self._sql.execute("DELETE FROM pauses WHERE scope = ?", (scope,))
        if paused:
            self._sql.execute("INSERT INTO pauses VALUES (?, ?)", (scope, body))
        self._entries.append(LEDGER_CHAIN, "pause", str(pause), body)
