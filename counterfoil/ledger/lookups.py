"""Finding effects and runs by what they touched."""

from collections.abc import Sequence

from counterfoil.ledger.projects import Scope
from counterfoil.ledger.store import Sql, all_of, indexed, marks
from counterfoil.registry.resources import enclosing
from counterfoil.support.values import canonical

_TOUCHING = "seq IN (SELECT effect FROM touches WHERE {})"


def _within(keys: Sequence[str]) -> tuple[str, list[object]]:
    """Return a condition for the resources that are at or inside these keys."""
    # "0" is the character after "/", so each range is all that lies inside a key.
    ranges = ["resource = ? OR (resource > ? AND resource < ?)"] * len(keys)
    return " OR ".join(ranges), [end for k in keys for end in (indexed(k), f"{k}/", f"{k}0")]


def _around(keys: Sequence[str]) -> tuple[str, list[object]]:
    outer = list({indexed(outer) for key in keys for outer in enclosing(key)}) or [""]
    return f"resource IN ({marks(outer)})", [*outer]


def effects_near(
    sql: Sql, keys: Sequence[str], scope: Scope, start: int, *, backward: bool, limit: int
) -> list[str]:
    """Return the ids of the effects at, in or around these keys, just before or after a `seq`."""
    (within, inner), (around, outer) = _within(keys), _around(keys)
    conditions: dict[str, Sequence[object]] = {
        _TOUCHING.format(f"{within} OR {around}"): [*inner, *outer],
        f"seq {'<' if backward else '>'} ?": [start],
    }
    where, values = all_of({**conditions, **scope.conditions("effects.run")})
    query = f"SELECT id FROM effects WHERE {where} ORDER BY seq {'DESC' * backward} LIMIT ?"
    return [row[0] for row in sql.execute(query, (*values, limit))]


def runs_within(sql: Sql, keys: Sequence[str]) -> set[str]:
    """Return the ids of the runs with an effect at or inside these keys."""
    within, values = _within(keys)
    query = f"SELECT DISTINCT run FROM effects WHERE {_TOUCHING.format(within)}"
    return {row[0] for row in sql.execute(query, values)}


def effects_around(sql: Sql, keys: Sequence[str]) -> dict[str, list[str]]:
    """Return, by run, the ids of the effects on the folders that hold these keys."""
    around, values = _around(keys)
    found: dict[str, list[str]] = {}
    query = f"SELECT run, id FROM effects WHERE {_TOUCHING.format(around)}"
    for run, effect in sql.execute(query, values):
        found.setdefault(run, []).append(effect)
    return found


def runs_mentioning(sql: Sql, text: str, runs: Sequence[str]) -> set[str]:
    """Return those of the runs with an effect whose resources or summary contain a text.

    The case of ASCII letters is ignored.
    """
    # An intent is stored as JSON with its keys in order, so "tool" follows "summary".
    stored = "".join(f"!{each}" if each in "!%_" else each for each in canonical(text)[1:-1])
    patterns = (f'%"resources":[%{stored}%],"source":%', f'%"summary":"%{stored}%","tool":%')
    like = "lower(intent) LIKE lower(?) ESCAPE '!'"
    query = f"SELECT DISTINCT run FROM effects WHERE run IN ({marks(runs)}) AND ({like} OR {like})"
    return {row[0] for row in sql.execute(query, (*runs, *patterns))} if runs else set()


def first_changes(sql: Sql, run: str, states: Sequence[str], limit: int) -> list[str]:
    """Return the ids of a run's first effects that altered something and are in these states."""
    query = f"SELECT id FROM effects WHERE run = ? AND idle = 0 AND state IN ({marks(states)})"
    return [row[0] for row in sql.execute(f"{query} ORDER BY seq LIMIT ?", (run, *states, limit))]
