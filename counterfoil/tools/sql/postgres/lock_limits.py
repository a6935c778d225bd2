"""Keeping a transaction that has not been admitted yet from blocking other sessions."""

import time
from collections.abc import Callable

from counterfoil.tools.sql import adapter
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.statements import Statement

_BLOCKING = """
SELECT coalesce(array_agg(relation), '{}') FROM pg_locks WHERE pid = pg_backend_pid()
  AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
  AND locktype = 'relation'
"""
_NEEDS_A_LOCK = {"index", "references", "partition", "inherits", "replace", "trigger", "rule"}


class LockLimiter:
    """Gives one transaction a deadline while it may hold a table lock, unless it is `admitted`."""

    def __init__(
        self, session: Session, observer: Callable[[], Session], *, admitted: bool
    ) -> None:
        self._session = session
        self._observer = observer
        self.admitted = admitted
        self.provisional = False
        """The transaction needs a lock that it may keep only once it is admitted."""

    def existed_before(self, *oids: str) -> bool:
        """Whether any of these relations existed when the transaction began, for others to use."""
        listed = ",".join(oids)
        return bool(
            self._observer().run("SELECT FROM pg_class WHERE oid = ANY ($1)", f"{{{listed}}}")
        )

    def start_timer(self) -> None:
        """Set the deadline, if it is not set yet. Call it before anything that may lock a table."""
        if not self.admitted and self._session.deadline is None:
            self._session.finish_by(time.monotonic() + adapter.BRIEF_HOLD_SECONDS)

    def before_altering(self, statement: Statement) -> None:
        """Set the deadline before a change to the schema that may lock a table."""
        sql_words = {token.text.lower() for token in statement.tokens}
        # CREATE TABLE ... AS only reads other tables, however long that takes.
        only_reads = (
            statement.verb == "create" and "as" in sql_words and sql_words.isdisjoint(_NEEDS_A_LOCK)
        )
        if not only_reads:
            self.start_timer()
        # A block may catch the error of our short wait for a lock, and so skip its work.
        self.provisional |= bool(statement.block) and not self.admitted

    def review_locks(self) -> None:
        """Clear the deadline if the transaction turns out to hold no lock that blocks others."""
        if self._session.deadline is None:
            return
        ((locked,),) = self._session.run(_BLOCKING)
        if self.existed_before(locked.strip("{}")):
            self.provisional = True
        else:
            self._session.finish_by(None)
