"""Where the calls are that came after a rollback's effects, and that it leaves in place."""

from collections.abc import Collection
from itertools import islice

from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.resources import Resource, enclosing

_CALLS_PER_UNDO = 10
"""With more later calls than this, asking the ledger about each undo is the cheaper way."""


class LaterCalls:
    """An index, read once, that saves most undos of a large rollback a query of their own."""

    def __init__(self, tx: LedgerTransaction, planned: Collection[str], after: int) -> None:
        self._newest_at: dict[str, int] = {}
        self._newest_inside: dict[str, int] = {}
        calls = tx.effects.other_calls(planned, after)
        for call in islice(calls, _CALLS_PER_UNDO * len(planned)):
            for key, _ in call.intent.resources:
                self._newest_at[key] = call.seq
                self._newest_inside.update(dict.fromkeys(enclosing(key), call.seq))
        self._is_complete = next(calls, None) is None

    def may_overlap(self, resource: Resource, after: int) -> bool:
        """False if surely no call with a `seq` above `after` is at, in or around a resource."""
        if self._is_complete and not self._newest_at:
            return False
        key = resource.key
        return (
            not self._is_complete
            or self._newest_inside.get(key, 0) > after
            or any(self._newest_at.get(outer, 0) > after for outer in (key, *enclosing(key)))
        )
