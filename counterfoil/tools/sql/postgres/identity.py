"""Checking that a connection has reached the database that an effect acted on.

The URL does not prove it: a pooler may choose the database by the user name, and a tunnel or an
alias may lead somewhere else tomorrow.

The identity is the server's system identifier and the database's own id. Format 1 recorded less, so
it cannot tell a restart from a server that started later, nor two databases of one server if the
rows that the effect deleted are missing from both.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from counterfoil.registry.errors import Conflict
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json
from counterfoil.tools.sql.adapter import Origin, Refused
from counterfoil.tools.sql.postgres import snapshots
from counterfoil.tools.sql.postgres.catalog import PostgresCatalog
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.postgres.transaction_outcome import status_of
from counterfoil.tools.sql.rows import RowChange

_DATABASE = """
SELECT oid, datname, extract(epoch FROM pg_postmaster_start_time()), session_user,
  has_function_privilege('pg_control_system()', 'EXECUTE')
FROM pg_database WHERE datname = current_database()
"""
_SYSTEM = "SELECT system_identifier FROM pg_control_system()"
_ADVICE = "Put the earlier `url` back to go on."


class Identity(NamedTuple):
    """Which database and user an effect acted on, so that its undo can refuse another.

    It is stored in undo data, under these field names.
    """

    system: str | None
    """The system identifier from initdb. A standby or a copy of the server's disk has the same."""
    oid: str
    name: str
    started: str
    """When the server started."""
    role: str
    login: str
    """The user name in the URL."""

    @property
    def lasting(self) -> Json:
        """The part of the identity that a restart or a failover does not change."""
        return [self.system, self.oid, self.login]

    def __str__(self) -> str:
        return f"the database {self.name} of the user {self.login}"


class MayBeAnotherDatabase(Conflict):
    """The database may be the same one, restored or moved.

    A person who knows can force the undo.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"This may not be the database that it acted on: {reason}. {_ADVICE} "
            "Force it only if this is that database, restored or moved."
        )
        self.code = "wrong_backend"


def read(session: Session, login: str) -> Identity:
    """Ask the database for its identity. `login` is the user name in the URL."""
    ((oid, name, started, role, may_ask),) = session.ask_once(_DATABASE)
    system = session.ask_once(_SYSTEM)[0][0] if may_ask == "t" else None
    return Identity(system, oid, name, started, role, login or role)


def _wrong_database(reason: str) -> Failure:
    return Failure("wrong_backend", f"It acted on another database: {reason}. {_ADVICE}")


def _was_running_then(now: Identity, origin: Origin) -> bool:
    """Whether this server, which did not make the effect, was already running then."""
    return float(now.started) < origin.sent_at


def confirm(now: Identity, origin: Origin) -> None:
    """Raise unless `now` is the database that recorded its identity in `origin`."""
    then = Identity(**origin.identity)
    alike = then.oid == now.oid and (then.system == now.system or None in (then.system, now.system))
    if alike and (then.login == now.login or then.started == now.started):
        return
    reason = f"that was {then}, and this is {now}"
    if alike and not _was_running_then(now, origin):
        raise MayBeAnotherDatabase(f"{reason}, on a server that has started since")
    if then.login == now.login and then.name == now.name:
        raise MayBeAnotherDatabase(f"{now} has been created anew, or is on another server")
    raise _wrong_database(reason)


def confirm_by_history(
    session: Session, now: Identity, origin: Origin, has_older_rows: Callable[[str], bool]
) -> None:
    """Like `confirm`, for undo data of format 1: only a transaction id and the server's start time.

    `has_older_rows` tells whether a row that the effect changed is older than that transaction.
    """
    xid, started = origin.witness["xid"], origin.witness["started"]
    same_server = started == now.started
    if started and not same_server and _was_running_then(now, origin):
        raise MayBeAnotherDatabase("another server made it while this one was running")
    routed = now.login != now.role or "." in now.login
    if not (same_server or routed):
        # A restart, an upgrade and a restore look just like another server.
        return
    if _committed(session, xid) and not has_older_rows(xid):
        return
    reason = f"its transaction never wrote these rows in {now}"
    raise _wrong_database(reason) if same_server else MayBeAnotherDatabase(reason)


def has_older_rows(session: Session, changes: Sequence[RowChange], xid: str) -> bool:
    """Whether a row that an effect changed was last written before the transaction `xid`."""
    for name, table in {change.table.name: change.table for change in changes}.items():
        relation = PostgresCatalog(session).by_name(name)
        if table.key and relation and relation.table == table:
            keys, rows = relation.key_condition([it.row for it in changes if it.table is table])
            older = f"{keys} AND age(xmin) > age($2::xid8::xid) LIMIT 1"
            if snapshots.addresses(session, relation, older, rows, xid):
                return True
    return False


def _committed(session: Session, xid: str) -> bool:
    try:
        with session.savepoint():
            return status_of(session, xid) in ("committed", None)
    except Refused:
        # The server has not reached that transaction id yet.
        return False
