"""The ledger, and the book that one transaction sees of it."""

import json
from collections.abc import Awaitable, Callable
from copy import copy
from math import inf

from counterfoil.ledger.alerts import Alerts
from counterfoil.ledger.effects import Effects
from counterfoil.ledger.entries import Entries
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.pauses import Pauses
from counterfoil.ledger.payloads import Payloads
from counterfoil.ledger.proposals import Proposals
from counterfoil.ledger.runs import IN_RUNS_OF, Runs
from counterfoil.ledger.steps import Steps
from counterfoil.ledger.store import Disconnected, Sql, Store, T
from counterfoil.ledger.tokens import Tokens
from counterfoil.registry.errors import Failure
from counterfoil.registry.values import Json, canonical, clip, digest_of

_TABLES = {
    "run": "runs",
    "effect": "effects",
    "checkpoint": "checkpoints",
    "draft": "proposals",
    "plan": "proposals",
}


class Definition:
    """A small description that many intents share. It is never pruned."""

    def __init__(self, value: Json) -> None:
        self.value = value
        self.text = canonical(value)
        self.digest = digest_of(self.text.encode())


class Book:
    """The tables within one transaction. Every change to them also appends an entry."""

    def __init__(self, sql: Sql, now: float, viewer: str | None = None) -> None:
        self.sql = sql
        self.now = now
        self.viewer = viewer
        """If set, the ids of other callers' runs, and of all that is in them, are not found."""
        self.entries = Entries(sql, now)
        self.runs = Runs(sql, self.entries)
        self.effects = Effects(sql, self.entries, now)
        self.proposals = Proposals(sql, self.entries)
        self.steps = Steps(sql, self.entries)
        self.pauses = Pauses(sql, self.entries)
        self.alerts = Alerts(sql, now)
        self.tokens = Tokens(sql, self.entries)
        self.saved: list[Payloads] = []

    def define(self, definition: Definition) -> None:
        self.sql.execute(
            "INSERT INTO definitions VALUES (?, ?) ON CONFLICT DO NOTHING",
            (definition.digest, definition.text),
        )

    def definition(self, digest: str) -> Json:
        ((body,),) = self.sql.execute("SELECT body FROM definitions WHERE digest = ?", (digest,))
        return json.loads(body)

    def definitions(self) -> list[Json]:
        return [json.loads(row[0]) for row in self.sql.execute("SELECT body FROM definitions")]

    def save(self, payloads: Payloads) -> None:
        payloads.save(self.sql)
        self.saved.append(payloads)

    def payload_bytes(self) -> int:
        ((used,),) = self.sql.execute("SELECT bytes FROM usage")
        return int(used)

    def complete(self, prefix: str, *kinds: str) -> str:
        """The one id that starts with `prefix`, which must be of one of the given kinds."""
        kind = kind_of(prefix)
        wanted = " or ".join(filter(None, (", ".join(kinds[:-1]), kinds[-1])))
        found: list[str] = []
        if kind is not None and kind in kinds:
            conditions = {"id >= ?": prefix, "id < ?": f"{prefix}~"}
            if self.viewer:
                conditions["caller = ?" if kind == "run" else IN_RUNS_OF] = self.viewer
            where = " AND ".join(conditions)
            query = f"SELECT id FROM {_TABLES[kind]} WHERE {where} ORDER BY id LIMIT 6"
            found = [row[0] for row in self.sql.execute(query, [*conditions.values()])]
        if len(found) > 1:
            raise Failure(
                "invalid_arguments",
                f"'{prefix}' starts several ids, among them {', '.join(found)}.",
                hint="Give more of the id.",
            )
        if not found:
            raise Failure(
                "not_found",
                f"No {wanted} has the id '{clip(prefix, 80)}'.",
                hint="List the runs or effects to find it.",
            )
        return found[0]


class Ledger:
    def __init__(
        self, store: Store, clock: Callable[[], float], new_id: Callable[[str], str]
    ) -> None:
        self.store = store
        self.clock = clock
        self.new_id = new_id
        self.alive = store.liveness.alive
        self.viewer: str | None = None
        self.undelivered: list[Callable[[], Awaitable[None]]] = []
        """Writes that must not be forgotten, and that wait for the database to come back."""
        self._pin: list[str] | None = None

    @property
    def process(self) -> str:
        return self.store.liveness.process

    def pinned(self) -> "Ledger":
        """For work that claims something in its first write. A claim ends with the process's lock,
        so from then on this view refuses to write."""
        view = copy(self)
        view._pin = [] if self._pin is None else self._pin
        return view

    def unpinned(self) -> "Ledger":
        view = copy(self)
        view._pin = None
        return view

    def seen_by(self, viewer: str | None) -> "Ledger":
        seen = copy(self)
        seen.viewer = viewer
        return seen

    def payloads(self, *, preview: bool = False, limit_bytes: float = inf) -> Payloads:
        return Payloads(self.store.shelf, preview=preview, limit_bytes=limit_bytes)

    async def read(self, work: Callable[[Book], T]) -> T:
        return await self.store.read(lambda sql: work(Book(sql, self.clock(), self.viewer)))

    async def write(self, work: Callable[[Book], T], *, durable: bool = True) -> T:
        """Run `work` in one transaction. It must not wait for anything outside the ledger."""

        def run(sql: Sql) -> tuple[T, list[Payloads]]:
            # Before any row names this process, or a sibling would take it for dead.
            self.store.liveness.announce()
            self._hold_to_pin()
            book = Book(sql, self.clock(), self.viewer)
            result = work(book)
            book.entries.flush()
            return result, book.saved

        result, saved = await self.store.write(run, durable=durable)
        for payloads in saved:
            payloads.saved()
        return result

    def _hold_to_pin(self) -> None:
        if self._pin == []:
            self._pin.append(self.process)
        if self._pin and self._pin != [self.process]:
            raise Disconnected(f"The connection to {self.store.location} was lost meanwhile.")
