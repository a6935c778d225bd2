"""Advisory locks: those that writers take, and one for each process that is alive.

Writers take theirs in this order, so that they cannot deadlock:

1. A narrow transaction's claims, and shares of what is around them, in the order of their keys.
2. The ledger's lock, which narrow transactions share and any other has alone.
3. The lock for applying a narrow transaction's changes. It is sent with them and with the COMMIT,
   so nobody holds it across a round trip.
"""

import hashlib
import secrets
from collections.abc import Iterable

from counterfoil.ledger.narrow import Query, Rehearsal
from counterfoil.ledger.postgres.connection import Connection
from counterfoil.ledger.store import CurrentTransaction

STALL_SECONDS = 20
"""A writer that is idle in its transaction for this long is disconnected, to unblock others."""

# A shared lock, so that two processes that ask at once do not mistake each other for the owner.
_IS_DEAD = "SELECT pg_try_advisory_xact_lock_shared(?)"
_CLAIM = (
    "SELECT count(CASE WHEN alone THEN pg_advisory_xact_lock(key) "
    "ELSE pg_advisory_xact_lock_shared(key) END) "
    "FROM unnest(?::bigint[], ?::boolean[]) wanted (key, alone)"
)


def _key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"counterfoil {name}".encode()).digest()[:8]) >> 1


def _array(values: Iterable[object]) -> str:
    return "{" + ",".join(map(str, values)) + "}"


def begin_saving(connection: Connection, *, lengthy: bool = False) -> None:
    """Queue the BEGIN of a transaction that others may have to wait for."""
    connection.queue("BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE")
    connection.queue(
        "SELECT set_config('idle_in_transaction_session_timeout', ?, true)",
        (0 if lengthy else STALL_SECONDS * 1000,),
    )


def begin_write(connection: Connection, *, lengthy: bool = False) -> None:
    """Queue a BEGIN and a wait for the whole ledger. Later statements see all earlier commits."""
    begin_saving(connection, lengthy=lengthy)
    connection.confirm_session()
    connection.queue("SELECT pg_advisory_xact_lock(?) IS NULL", (_key("writing"),))


def begin_narrow_write(connection: Connection, rehearsal: Rehearsal, process: str) -> None:
    """Queue a BEGIN, and a wait for the claims and for a share of the ledger."""
    begin_saving(connection)
    connection.confirm_session()
    alone = set(map(_key, rehearsal.claims))
    keys = sorted(alone.union(map(_key, rehearsal.around)))
    connection.queue(_CLAIM, (_array(keys), _array(key in alone for key in keys)))
    # The second lock keeps nobody out. It lets `SessionLocks.register` find this session.
    connection.queue(
        "SELECT pg_advisory_xact_lock_shared(?) IS NULL, pg_advisory_xact_lock_shared(?) IS NULL",
        (_key("writing"), _key(f"writing as {process}")),
    )


def begin_applying(connection: Connection) -> None:
    """Queue a wait for the turn to apply a narrow transaction's changes."""
    connection.queue("SELECT pg_advisory_xact_lock(?) IS NULL", (_key("applying"),))


def is_dead(process: str) -> Query:
    """Return the query for whether nobody holds a process's lock."""
    return _IS_DEAD, (_key(process),)


class SessionLocks:
    """`Liveness` by advisory locks.

    A process's lock is held by the session in which it writes with the whole ledger, and a narrow
    transaction checks that lock once it has its own. So a process can begin a write only while it
    counts as alive, and whoever takes over its work waits for any that it has begun. After it has
    lost a session that was writing, the process continues under a new name. The old one stays dead.
    """

    def __init__(self, current: CurrentTransaction) -> None:
        self.process = secrets.token_hex(8)
        self.given_up: set[str] = set()
        """The names under which a narrow transaction has lost its connection."""
        self._current = current
        self._names: list[str] = []
        self._session: Connection | None = None

    def announce(self) -> None:
        """Do nothing: `register` took the lock when the writer connected."""

    def register(self, connection: Connection) -> None:
        """Give this process a new name, and take that name's lock on the writer's connection."""
        if self._names:
            # End the sessions of our previous name. The server may not have noticed that one is
            # lost, and would keep its locks until then, or still take its COMMIT.
            connection.queue(
                "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' "
                "AND objsubid = 1 AND pid != pg_backend_pid() "
                "AND (classid::bigint << 32 | objid::bigint, mode) "
                "IN ((?, 'ExclusiveLock'), (?, 'ShareLock'))",
                (_key(self.process), _key(f"writing as {self.process}")),
            )
            connection.queue("SELECT pg_advisory_unlock_all() IS NULL")
        name = secrets.token_hex(8)
        connection.execute("SELECT pg_advisory_lock(?) IS NULL", (_key(name),))
        self._names.append(name)
        self.process, self._session = name, connection

    def is_current(self, process: str) -> bool:
        """Whether this process has that name, and has noticed the loss of none of its sessions.

        The server can keep a lost session for a while, so the name's lock does not show that.
        """
        is_connected = self._session is not None and not self._session.broken
        return is_connected and process == self.process and process not in self.given_up

    def is_own(self, process: str) -> bool:
        return process in self._names

    def alive(self, process: str) -> bool:
        if process in self._names:
            return process == self.process
        assert self._current.sql is not None, "Only a transaction may ask who is alive."
        known = self._current.alive
        if process not in known:
            ((free,),) = self._current.sql.execute(*is_dead(process))
            known[process] = not free
        return known[process]
