"""Finding effects and runs by what they touched."""

from collections.abc import Sequence

from counterfoil.ledger.projects import Scope
from counterfoil.ledger.store import Sql, all_of, indexed, marks
from counterfoil.registry.resources import enclosing

_TOUCHING = "seq IN (SELECT effect FROM touches WHERE {})"


def _near(keys: Sequence[str]) -> tuple[str, list[object]]:
    """Return a condition for the effects on these keys, or on what is in or around them."""
    around = list({indexed(outer) for key in keys for outer in (key, *enclosing(key))})
    # "0" is the character after "/", so each range is all that lies inside a key.
    ranges = ["(resource > ? AND resource < ?)"] * len(keys)
    condition = " OR ".join((f"resource IN ({marks(around)})", *ranges))
    return _TOUCHING.format(condition), [*around, *(key + end for key in keys for end in "/0")]


def effects_near(
    sql: Sql, keys: Sequence[str], scope: Scope, start: int, *, backward: bool, limit: int
) -> list[str]:
    """Return the ids of the effects on these keys that come just before, or after, a `seq`."""
    near, values = _near(keys)
    beyond = f"seq {'<' if backward else '>'} ?"
    where, values = all_of({near: values, beyond: [start], **scope.conditions("effects.run")})
    query = f"SELECT id FROM effects WHERE {where} ORDER BY seq {'DESC' * backward} LIMIT ?"
    return [row[0] for row in sql.execute(query, (*values, limit))]


def runs_near(sql: Sql, keys: Sequence[str]) -> set[str]:
    """Return the ids of the runs with an effect on these keys, or in or around them."""
    return _runs(sql, *_near(keys)) if keys else set()


def runs_touching(sql: Sql, text: str) -> set[str]:
    """Return the ids of the runs with an effect on a resource whose key contains a text."""
    literal = text.replace("!", "!!").replace("%", "!%").replace("_", "!_")
    return _runs(
        sql, _TOUCHING.format("lower(resource) LIKE lower(?) ESCAPE '!'"), [f"%{literal}%"]
    )


def _runs(sql: Sql, condition: str, values: Sequence[object]) -> set[str]:
    query = f"SELECT DISTINCT run FROM effects WHERE {condition}"
    return {row[0] for row in sql.execute(query, values)}


def first_changes(sql: Sql, run: str, states: Sequence[str], limit: int) -> list[str]:
    """Return the ids of a run's first effects that altered something and are in these states."""
    query = f"SELECT id FROM effects WHERE run = ? AND idle = 0 AND state IN ({marks(states)})"
    return [row[0] for row in sql.execute(f"{query} ORDER BY seq LIMIT ?", (run, *states, limit))]
