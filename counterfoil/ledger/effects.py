"""Effects: the intent recorded before each, its receipt, and its links to others."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from counterfoil.ledger.entries import Entries
from counterfoil.ledger.states import NEXT, Event, State
from counterfoil.ledger.store import Row, Sql, first, in_chunks, marks
from counterfoil.registry.resources import Resource, enclosing
from counterfoil.registry.tool import EffectClass
from counterfoil.registry.values import canonical, fingerprint


@dataclass
class Intent:
    tool: str
    effect_class: EffectClass
    summary: str
    resources: Sequence[Resource]
    caller: str
    process: str
    unit: str
    """The first effect of the batch that it was applied with."""
    position: int
    source: str
    """A definition: the backend, its target and where its configuration came from."""
    context: str
    """A definition: the client, the product's version, the tool and the policy's hash."""
    arguments: str | None
    """A payload. An undo has none."""
    detail: str
    """A payload: the undo data, the blobs that it needs, and the expected result."""
    idle: bool = False
    key: str | None = None
    undoes: str | None = None
    depends_on: Sequence[str] = ()


@dataclass
class Receipt:
    evidence: str
    detail: str | None = None
    """A payload, where the outcome adds to or corrects the intent's."""
    residue: Sequence[str] = ()


@dataclass(slots=True)
class Effect:
    seq: int
    """Its place among all effects. A cause always comes before what was built on it."""
    id: str
    run: str
    state: State
    at: float
    intent: Intent
    receipt: Receipt | None


_SELECT = "SELECT seq, id, run, state, at, intent, receipt FROM effects"
# Spelt as in the index, which SQLite uses only for this very condition.
_IN_DOUBT = "state IN ('in_flight', 'unknown', 'mismatched')"


def _effect(row: Row) -> Effect:
    intent = Intent(**json.loads(row[5]))
    intent.effect_class = EffectClass(intent.effect_class)
    intent.resources = [Resource(*each) for each in intent.resources]
    receipt = Receipt(**json.loads(row[6])) if row[6] else None
    return Effect(row[0], row[1], row[2], State(row[3]), row[4], intent, receipt)


def scoped_key(caller: str, tool: str, key: str) -> str:
    return fingerprint([caller, tool, key])[:32]


class Effects:
    def __init__(self, sql: Sql, entries: Entries, now: float) -> None:
        self._sql = sql
        self._entries = entries
        self._now = now

    def last_seq(self) -> int:
        ((seq,),) = self._sql.execute("SELECT coalesce(max(seq), 0) FROM effects")
        return int(seq)

    def add(self, run: str, intents: Iterable[tuple[str, Intent]]) -> list[Effect]:
        effects = [
            Effect(seq, effect, run, State.IN_FLIGHT, self._now, intent, None)
            for seq, (effect, intent) in enumerate(intents, self.last_seq() + 1)
        ]
        rows = []
        for effect in effects:
            it, body = effect.intent, canonical(vars(effect.intent))
            key = it.key and scoped_key(it.caller, it.tool, it.key)
            head = (effect.seq, effect.id, run, effect.state.value, self._now)
            rows.append((*head, it.tool, int(it.idle), key, it.undoes, body))
            self._entries.append(run, "intent", effect.id, body)
        self._sql.executemany("INSERT INTO effects VALUES (?,?,?,?,?,?,?,?,?,?,NULL)", rows)
        self._sql.executemany(
            "INSERT INTO touches VALUES (?, ?)",
            {(key, each.seq) for each in effects for key, _ in each.intent.resources},
        )
        if links := {(cause, each.id) for each in effects for cause in each.intent.depends_on}:
            self._sql.executemany("INSERT INTO dependencies VALUES (?, ?)", links)
        return effects

    def settle(self, moves: Sequence[tuple[Effect, Event, Receipt]]) -> list[Effect]:
        """Record receipts. Returns the effects that moved, and updates them in place."""
        current = self.states([effect.id for effect, _, _ in moves])
        rows, moved = [], []
        for effect, event, receipt in moves:
            if self._step(effect, current[effect.id], event):
                effect.receipt, text = receipt, canonical(vars(receipt))
                rows.append((effect.state.value, text, effect.seq))
                body = f'{{"event":"{event}","receipt":{text}}}'
                self._entries.append(effect.run, "receipt", effect.id, body)
                moved.append(effect)
        self._sql.executemany("UPDATE effects SET state = ?, receipt = ? WHERE seq = ?", rows)
        return moved

    def turn(self, moves: Sequence[tuple[Effect, Event, str]]) -> list[Effect]:
        """Record that other effects, named by id, have undone or redone these."""
        current = self.states([effect.id for effect, _, _ in moves])
        moved = []
        for effect, event, by in moves:
            if self._step(effect, current[effect.id], event):
                current[effect.id] = effect.state
                body = f'{{"by":"{by}","event":"{event}"}}'
                self._entries.append(effect.run, "turn", effect.id, body)
                moved.append(effect)
        self._sql.executemany(
            "UPDATE effects SET state = ? WHERE seq = ?", [(e.state.value, e.seq) for e in moved]
        )
        return moved

    @staticmethod
    def _step(effect: Effect, stored: State, event: Event) -> bool:
        # The stored state decides: another process may have moved the effect since it was read.
        following = NEXT.get((stored, event))
        effect.state = following or stored
        return following is not None

    def states(self, ids: Sequence[str]) -> dict[str, State]:
        query = "SELECT id, state FROM effects WHERE id IN ({})"
        return {
            row[0]: State(row[1])
            for chunk in in_chunks(ids)
            for row in self._sql.execute(query.format(marks(chunk)), chunk)
        }

    def _where(self, condition: str, *values: object) -> Iterator[Effect]:
        return map(_effect, self._sql.execute(f"{_SELECT} WHERE {condition}", values))

    def __getitem__(self, effect: str) -> Effect:
        (found,) = self._where("id = ?", effect)
        return found

    def many(self, ids: Sequence[str]) -> list[Effect]:
        found = (e for part in in_chunks(ids) for e in self._where(f"id IN ({marks(part)})", *part))
        return sorted(found, key=lambda effect: effect.seq)

    def of_run(self, run: str, after: int = 0) -> list[Effect]:
        return list(self._where("run = ? AND seq > ? ORDER BY seq", run, after))

    def in_doubt(self) -> list[Effect]:
        """Every effect that is in flight, unknown or mismatched."""
        return sorted(self._where(_IN_DOUBT), key=lambda effect: effect.seq)

    def doubts(self, run: str) -> set[State]:
        query = f"SELECT DISTINCT state FROM effects WHERE run = ? AND {_IN_DOUBT}"
        return {State(row[0]) for row in self._sql.execute(query, (run,))}

    def with_key(self, caller: str, tool: str, key: str) -> Effect | None:
        """The latest effect to use a key."""
        scoped = scoped_key(caller, tool, key)
        return first(self._where("scoped_key = ? ORDER BY seq DESC LIMIT 1", scoped))

    def undoing(self, effect: str) -> list[Effect]:
        return list(self._where("undoes = ? ORDER BY seq", effect))

    def dependents(self, ids: Sequence[str]) -> list[Effect]:
        """The effects that declared one of these in `depends_on`."""
        query = "SELECT effect FROM dependencies WHERE cause IN ({})"
        rows = (r for c in in_chunks(ids) for r in self._sql.execute(query.format(marks(c)), c))
        return self.many(list({row[0] for row in rows}))

    def overlapping(
        self, resources: Iterable[Resource], after: int, before: int = 2**62
    ) -> list[Effect]:
        """Up to twenty effects for each resource, between two places, the newest first."""
        found: dict[str, Effect] = {}
        for key, _ in resources:
            around = [key, *enclosing(key)]
            # "0" is the character after "/", so the range is all that lies inside the key.
            near = self._where(
                f"seq IN (SELECT effect FROM touches WHERE (resource IN ({marks(around)}) "
                "OR (resource > ? AND resource < ?)) AND effect > ? AND effect < ?) "
                "ORDER BY seq DESC LIMIT 20",
                *(*around, f"{key}/", f"{key}0", after, before),
            )
            found.update((effect.id, effect) for effect in near)
        return sorted(found.values(), key=lambda effect: -effect.seq)

    def newest_first(
        self,
        *,
        run: str | None = None,
        state: str | None = None,
        since: float | None = None,
        until: float | None = None,
        before: str | None = None,
    ) -> Iterator[Effect]:
        conditions = {
            "run = ?": run,
            "state = ?": state,
            "at >= ?": since,
            "at <= ?": until,
            "seq < (SELECT seq FROM effects WHERE id = ?)": before,
        }
        given = {text: value for text, value in conditions.items() if value is not None}
        return self._where(f"{' AND '.join(given) or 'TRUE'} ORDER BY seq DESC", *given.values())

    def counts(self, run: str) -> dict[State, int]:
        """How many of a run's effects are in each state."""
        query = "SELECT state, count(*) FROM effects WHERE run = ? GROUP BY state"
        return {State(row[0]): row[1] for row in self._sql.execute(query, (run,))}

    def any_change(self, run: str, states: Sequence[State]) -> bool:
        """Whether a run has an effect in one of these states that altered something."""
        query = f"SELECT 1 FROM effects WHERE run = ? AND idle = 0 AND state IN ({marks(states)})"
        return first(self._sql.execute(f"{query} LIMIT 1", (run, *states))) is not None
