"""The ledger, and the view of its tables that one transaction has."""

import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from copy import copy
from math import inf

import anyio

from counterfoil.ledger.alerts import Alerts
from counterfoil.ledger.effects import Effects
from counterfoil.ledger.entries import Entries
from counterfoil.ledger.expiry import Expiry
from counterfoil.ledger.holds import WORK, Holds, process_of
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.narrow import claim_everything
from counterfoil.ledger.observations import Observations
from counterfoil.ledger.pauses import Pauses
from counterfoil.ledger.payload_writer import PayloadWriter
from counterfoil.ledger.payloads import Payloads
from counterfoil.ledger.projects import EVERY_RUN, Projects, Scope
from counterfoil.ledger.proposals import Proposals
from counterfoil.ledger.runs import Runs
from counterfoil.ledger.scratch import Scratch
from counterfoil.ledger.steps import Steps
from counterfoil.ledger.store import Disconnected, PayloadStore, Reads, Sql, Store, T, all_of
from counterfoil.ledger.tokens import Tokens
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, canonical, clip, digest_of

log = logging.getLogger(__name__)

_TABLES = {
    "run": "runs",
    "effect": "effects",
    "checkpoint": "checkpoints",
    "draft": "proposals",
    "plan": "proposals",
}


class Definition:
    """A small JSON description that many intents share by its digest. It is never pruned."""

    def __init__(self, value: Json) -> None:
        self.value = value
        self.text = canonical(value)
        self.digest = digest_of(self.text.encode())


class _RollBack(Exception):
    """Ends a transaction that was only a dry run."""


class LedgerTransaction:
    """The tables within one transaction. Every change to them also appends an entry."""

    def __init__(
        self,
        sql: Sql,
        payload_store: PayloadStore,
        now: float,
        viewer: Scope = EVERY_RUN,
        focus: Scope = EVERY_RUN,
    ) -> None:
        self.sql = sql
        self.now = now
        self.viewer = viewer
        """The runs that the caller may see. `complete` finds no id outside them."""
        self.focus = focus
        """The runs that lists and `last` are about."""
        self.entries = Entries(sql, now)
        self.runs = Runs(sql, self.entries)
        self.effects = Effects(sql, self.entries, now)
        self.proposals = Proposals(sql, self.entries, now)
        self.steps = Steps(sql, self.entries)
        self.pauses = Pauses(sql, self.entries)
        self.alerts = Alerts(sql, now)
        self.tokens = Tokens(sql, self.entries)
        self.projects = Projects(sql)
        self.observations = Observations(sql, now)
        self.holds = Holds(sql, payload_store)
        self.expiry = Expiry(sql, self.entries, self.holds, now)

    def define(self, definition: Definition) -> None:
        """Store a definition, unless it is already stored."""
        self.sql.execute(
            "INSERT INTO definitions VALUES (?, ?) ON CONFLICT DO NOTHING",
            (definition.digest, definition.text),
        )

    def definition(self, digest: str) -> Json:
        """Return the value of a stored definition."""
        ((body,),) = self.sql.execute("SELECT body FROM definitions WHERE digest = ?", (digest,))
        return json.loads(body)

    def definitions(self) -> list[Json]:
        return [json.loads(row[0]) for row in self.sql.execute("SELECT body FROM definitions")]

    def save(self, payloads: PayloadWriter, records: Mapping[str, Iterable[str | None]]) -> None:
        """Store the payloads that each record names. Refuses if any of them cannot be found."""
        if missing := payloads.hand_over(self.holds, records):
            raise Failure(
                "conflict",
                f"The saved copy {min(missing)[:12]}, which this needs, is missing.",
                hint="Try again. If that fails too, a person can run `counterfoil verify`.",
            )

    def claim_everything(self) -> None:
        """Make sure that no other write is under way, even if this transaction began as narrow."""
        claim_everything(self.sql)

    def payload_bytes(self) -> int:
        """Return the total size of all stored payloads."""
        return self.holds.used_bytes()

    def run_of(self, identifier: str) -> str:
        """Return the run that a full id of any kind belongs to."""
        if (kind := kind_of(identifier)) in ("run", None):
            return identifier
        query = f"SELECT run FROM {_TABLES[str(kind)]} WHERE id = ?"
        ((run,),) = self.sql.execute(query, (identifier,))
        return str(run)

    def can_see(self, run: str) -> bool:
        return self._is_in(self.viewer, run)

    def is_in_focus(self, run: str) -> bool:
        return self._is_in(self.focus, run)

    def _is_in(self, scope: Scope, run: str) -> bool:
        return scope == EVERY_RUN or scope.includes((found := self.runs[run]).caller, found.project)

    def complete(self, prefix: str, *kinds: str) -> str:
        """Expand `prefix` to the one visible id of the given kinds that starts with it."""
        kind = kind_of(prefix)
        wanted = " or ".join(filter(None, (", ".join(kinds[:-1]), kinds[-1])))
        found: list[str] = []
        if kind is not None and kind in kinds:
            table = _TABLES[kind]
            visible = self.viewer.conditions(f"{table}.{'id' if kind == 'run' else 'run'}")
            where, values = all_of({"id >= ?": [prefix], "id < ?": [f"{prefix}~"], **visible})
            query = f"SELECT id FROM {table} WHERE {where} ORDER BY id LIMIT 6"
            found = [row[0] for row in self.sql.execute(query, values)]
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


Queries = Callable[[LedgerTransaction], object]
"""Rehearses the queries that some work is going to make. It finds an empty ledger."""


def no_queries(tx: LedgerTransaction) -> None:
    """The `Queries` of a narrow transaction that claims nothing."""


class Ledger:
    """Runs transactions on a store. Views, such as `seen_by`, are copies that share the store."""

    def __init__(
        self, store: Store, clock: Callable[[], float], new_id: Callable[[str], str]
    ) -> None:
        self.store = store
        self.clock = clock
        self.new_id = new_id
        self.alive = store.liveness.alive
        self.with_payloads = store.with_payloads
        self.viewer = self.focus = EVERY_RUN
        self.spends_reserve = False
        """Whether this view's writes are a person's, which may use the reserved disk space."""
        self.undelivered: list[Callable[[], Awaitable[None]]] = []
        """Writes to retry when the database can be reached again."""
        self._pin: list[str] | None = None
        self._running: set[str] = set()
        """The names of this process's running work that holds payloads."""

    @property
    def process(self) -> str:
        """This process's current name in the ledger."""
        return self.store.liveness.process

    def pinned(self) -> "Ledger":
        """Return a view for work that claims a draft or a plan in its first write.

        A claim ends if the process loses its liveness lock. From then on the view refuses to write.
        """
        view = copy(self)
        view._pin = [] if self._pin is None else self._pin
        return view

    def unpinned(self) -> "Ledger":
        """Return a view that writes even after the process has lost its liveness lock."""
        view = copy(self)
        view._pin = None
        return view

    def seen_by(self, viewer: Scope, focus: Scope | None = None) -> "Ledger":
        """Return a view that finds only `viewer`'s runs, and lists `focus`'s by default."""
        seen = copy(self)
        seen.viewer, seen.focus = viewer, focus or viewer
        return seen

    def with_reserve(self) -> "Ledger":
        """Return a view whose writes may use the reserved disk space."""
        view = copy(self)
        view.spends_reserve = True
        return view

    def payloads(self) -> Payloads:
        """Return a reader of stored payloads, with its own cache."""
        return Payloads(self.store.payload_store)

    def scratch(self) -> Scratch:
        """Return a place for a preview's payloads, which stores nothing in the ledger."""
        return Scratch(self.store.payload_store)

    @asynccontextmanager
    async def saving(self, limit_bytes: float = inf) -> AsyncIterator[PayloadWriter]:
        """Yield the only means of storing payloads.

        When the block ends, any payload that no record holds is removed.
        """
        payloads = PayloadWriter(
            self.store, self._running, limit_bytes, careful=not self.spends_reserve
        )
        end = self._abandon
        try:
            yield payloads
            end = self._release
        finally:
            if payloads.work:
                self._running.discard(payloads.work)
                try:
                    with anyio.CancelScope(shield=True):
                        await end(payloads.work)
                except Failure as failure:
                    log.warning("Saved copies are left for the next pruning. %s", failure.message)

    async def _release(self, work: str) -> None:
        await self.unpinned().write(
            lambda tx: tx.holds.release_work(work), durable=False, narrow=no_queries
        )

    async def _abandon(self, work: str) -> None:
        """Release failed work's payloads in small transactions: it may have filled the disk."""
        ledger = self.unpinned().with_reserve()
        while await ledger.write(lambda tx: tx.holds.release_some(work), durable=False):
            pass
        await self.store.give_back_space()
        if self.store.reserve and not self.spends_reserve:
            self.store.reserve.restore()

    @asynccontextmanager
    async def unpruned(self) -> AsyncIterator[None]:
        """Keep large payloads from being deleted while the block reads the whole ledger."""
        async with self.saving() as work:
            # A ledger that cannot be written cannot be pruned either.
            with suppress(Failure):
                await anyio.to_thread.run_sync(work.hold_everything)
            yield

    def release_ended_work(self, tx: LedgerTransaction) -> None:
        """Release the payloads of work whose process died, or failed to release them."""
        for work in tx.holds.holders(WORK):
            own = self.store.liveness.is_own(process := process_of(work))
            if not (work in self._running if own else self.alive(process)):
                self.store.payload_store.drop_unfinished(work)
                tx.holds.release([work])

    def _tx(self, sql: Sql) -> LedgerTransaction:
        return LedgerTransaction(
            sql, self.store.payload_store, self.clock(), self.viewer, self.focus
        )

    def _reads(self, queries: Queries | None) -> Reads | None:
        return None if queries is None else lambda sql: queries(self._tx(sql))

    async def read(
        self,
        work: Callable[[LedgerTransaction], T],
        *,
        brief: bool = False,
        expecting: Queries | None = None,
    ) -> T:
        """Run `work` on one consistent snapshot. `Store.read` says what the options allow."""
        return await self.store.read(
            lambda sql: work(self._tx(sql)), brief=brief, expecting=self._reads(expecting)
        )

    async def write(
        self,
        work: Callable[[LedgerTransaction], T],
        *,
        durable: bool = True,
        brief: bool = False,
        narrow: Queries | None = None,
    ) -> T:
        """Run `work` in one transaction. It must not wait for anything outside the ledger.

        With `narrow`, it may run beside other writers, and may be run twice: see `narrow.py`.
        """

        def run(sql: Sql) -> tuple[T, bool]:
            # Announce before any row names this process, or others would presume it dead.
            self.store.liveness.announce()
            self._check_pin()
            tx = self._tx(sql)
            result = work(tx)
            tx.entries.flush()
            return result, tx.holds.needs_sweep

        if self.spends_reserve and self.store.reserve:
            self.store.reserve.spend_if_needed()
        result, needs_sweep = await self.store.write(
            run, durable=durable, brief=brief, narrow=self._reads(narrow)
        )
        if needs_sweep:
            # The work has committed, and the next pruning sweeps whatever this leaves.
            with suppress(Failure):
                await self.store.write(lambda sql: self._tx(sql).holds.sweep(), durable=False)
        return result

    async def dry_run(
        self, work: Callable[[LedgerTransaction], object], *, narrow: Queries | None = None
    ) -> None:
        """Run `work` in a write transaction and roll that back, to see whether `work` raises."""

        def run(tx: LedgerTransaction) -> None:
            work(tx)
            raise _RollBack

        with suppress(_RollBack):
            await self.write(run, durable=False, narrow=narrow)

    def _check_pin(self) -> None:
        if self._pin == []:
            self._pin.append(self.process)
        if self._pin and self._pin != [self.process]:
            raise Disconnected(f"The connection to {self.store.location} was lost meanwhile.")
