"""The table of small values that backends share across processes and hosts, such as rate limits."""

from collections.abc import Callable

from counterfoil.ledger.narrow import claim
from counterfoil.ledger.store import Sql, Store, first


class LedgerValues:
    """The `SharedValues` of one ledger."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def read(self, key: str) -> str | None:
        return await self._store.read(lambda sql: _value(sql, key))

    async def update(self, key: str, change: Callable[[str | None], str]) -> None:
        def write(sql: Sql) -> None:
            sql.execute(
                "INSERT INTO shared_values VALUES (?, ?) "
                "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
                (key, change(_value(sql, key))),
            )

        await self._store.write(write, durable=False, narrow=lambda sql: _value(sql, key))


def _value(sql: Sql, key: str) -> str | None:
    claim(sql, "value", key)
    row = first(sql.execute("SELECT value FROM shared_values WHERE name = ?", (key,)))
    return str(row[0]) if row else None
