"""The table of effects, and their links to resources and to each other."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence

from counterfoil.ledger.effect_records import Effect, Intent, Receipt, ReceiptMove
from counterfoil.ledger.entries import Entries
from counterfoil.ledger.expiry import RetentionTerms
from counterfoil.ledger.narrow import NarrowSql, claim
from counterfoil.ledger.projects import EVERY_RUN, Scope
from counterfoil.ledger.states import NEXT, Event, State
from counterfoil.ledger.store import Row, Sql, all_of, first, in_chunks, indexed, marks
from counterfoil.registry.resources import Resource, enclosing
from counterfoil.registry.tool import EffectClass
from counterfoil.support.values import canonical, fingerprint

_SELECT = "SELECT seq, id, run, state, at, intent, receipt, expired FROM effects"
# This must match the partial index's condition exactly, or SQLite will not use the index.
_IN_DOUBT = "state IN ('in_flight', 'unknown', 'mismatched')"
_ADD = (
    "INSERT INTO effects VALUES "
    "(?,?,?,?,?,?,?,?,?,?,?,0,?,NULL,(SELECT project FROM run_projects WHERE run = ?),?,?,?)"
)
_LAST_SEQ = "SELECT coalesce(max(seq), 0) FROM effects"
_ADD_AS_NEWEST = _ADD.replace("(?,", f"(({_LAST_SEQ}) + 1,", 1)
_MOVES = "(moves)"
"""A pseudo-resource in the table `touches`, which indexes the undos that move something."""
# Lookup tables, because calling an enum is a large part of the cost of reading a row.
_STATES = {state.value: state for state in State}
_CLASSES = {member.value: member for member in EffectClass}


def _effect(row: Row) -> Effect:
    intent = Intent(**json.loads(row[5]))
    intent.effect_class = _CLASSES[intent.effect_class]
    intent.resources = list(map(Resource._make, intent.resources))
    receipt = Receipt(**json.loads(row[6])) if row[6] else None
    return Effect(row[0], row[1], row[2], _STATES[row[3]], row[4], intent, receipt, bool(row[7]))


def _touched(intent: Intent) -> set[str]:
    """Return the keys under which the table `touches` lists an effect."""
    keys = {indexed(key) for key, _ in intent.resources}
    return keys | {_MOVES} if intent.moves else keys


def scoped_key(caller: str, tool: str, key: str) -> str:
    """Make an idempotency key, or a digest of arguments, specific to one caller and tool."""
    return fingerprint([caller, tool, key])[:32]


class Effects:
    """The table of effects and its indexes, within one transaction."""

    def __init__(self, sql: Sql, entries: Entries, now: float) -> None:
        self._sql = sql
        self._entries = entries
        self._now = now
        self._in_doubt: list[Effect] | None = None

    def _change(self, statement: str, rows: Iterable[Row]) -> None:
        self._in_doubt = None
        self._sql.executemany(statement, rows)

    def last_seq(self) -> int:
        """Return the newest effect's `seq`, or 0. Whatever commits later gets a higher one."""
        return sum(row[0] for row in self._sql.execute(_LAST_SEQ))

    def claim(self, resources: Iterable[Resource]) -> None:
        """Keep others from recording an intent that overlaps these, until this transaction ends."""
        for key, _ in resources:
            claim(self._sql, "resource", key, within=enclosing(key))

    def add(
        self, run: str, intents: Iterable[tuple[str, Intent]], terms: RetentionTerms
    ) -> list[Effect]:
        """Record intents. One with a `due_at` is scheduled, and the rest are in flight.

        In a narrow transaction the effects get their `seq` only when it commits.
        """
        narrow = self._sql if isinstance(self._sql, NarrowSql) else None
        effects: list[Effect] = []
        rows: list[Row] = []
        for seq, (effect_id, intent) in enumerate(intents, 1 if narrow else self.last_seq() + 1):
            state = State.IN_FLIGHT if intent.due_at is None else State.SCHEDULED
            effects.append(Effect(seq, effect_id, run, state, self._now, intent, None))
            body = canonical(vars(intent))
            key = intent.key and scoped_key(intent.caller, intent.tool, intent.key)
            head = (seq, effect_id, run, state.value, self._now, intent.tool, int(intent.idle))
            kept = (*(self._now + seconds for seconds in terms), int(intent.worth))
            rows.append((*head, key, intent.undoes, intent.draft, intent.call, body, run, *kept))
            self._entries.append(run, "intent", effect_id, body)
        if narrow:
            self._add_when_committing(narrow, effects, rows)
        else:
            self._change(_ADD, rows)
            self._index(effects)
        if links := {
            (cause, effect.id) for effect in effects for cause in effect.intent.depends_on
        }:
            self._sql.executemany("INSERT INTO dependencies VALUES (?, ?)", links)
        return effects

    def _add_when_committing(self, sql: NarrowSql, effects: list[Effect], rows: list[Row]) -> None:
        for effect, row in zip(effects, rows, strict=True):
            intent = effect.intent
            self.claim(intent.resources)
            if intent.key:
                claim(sql, "key", scoped_key(intent.caller, intent.tool, intent.key))
            if intent.call:
                claim(sql, "call", intent.call)
            self._change(_ADD_AS_NEWEST, [row[1:]])
            touched = [(key,) for key in _touched(intent)]
            sql.executemany(f"INSERT INTO touches VALUES (?, ({_LAST_SEQ}))", touched)

        def number(newest: list[Row]) -> None:
            for seq, effect in enumerate(effects, newest[0][0] - len(effects) + 1):
                effect.seq = seq

        sql.read_backs.append((_LAST_SEQ, number))

    def _index(self, effects: Sequence[Effect]) -> None:
        rows = [(key, effect.seq) for effect in effects for key in _touched(effect.intent)]
        self._sql.executemany("INSERT INTO touches VALUES (?, ?)", rows)

    def dispatch(self, effect: Effect, intent: Intent) -> Effect:
        """Put a scheduled or unknown effect in flight, with a new `seq` as the newest effect."""
        state, body = NEXT[effect.state, Event.DISPATCHED], canonical(vars(intent))
        sent = Effect(self.last_seq() + 1, effect.id, effect.run, state, self._now, intent, None)
        waited = sent.at - effect.at
        self._change(
            "UPDATE effects SET seq = ?, state = ?, at = ?, intent = ?, worth = ?, "
            "expires_at = expires_at + ?, guaranteed_until = guaranteed_until + ? WHERE id = ?",
            [(sent.seq, state.value, sent.at, body, int(intent.worth), waited, waited, sent.id)],
        )
        self._index([sent])
        self._entries.append(sent.run, "dispatch", sent.id, body)
        return sent

    def note_duplicate(self, effect: Effect) -> None:
        """Record that a repeated call was answered with this effect."""
        self._entries.append(effect.run, "duplicate", effect.id, "{}")

    def note_late(self, effect: Effect, event: Event, receipt: Receipt) -> None:
        """Record a receipt that came after the effect's outcome had been decided without it."""
        body = canonical({"verdict": event, "evidence": receipt.evidence})
        self._entries.append(effect.run, "late_receipt", effect.id, body)

    def settle(self, moves: Sequence[ReceiptMove]) -> list[Effect]:
        """Record receipts, and update the given effects in place.

        Return the effects that took their event. One for which the event is not legal is skipped.
        """
        current = self.states([effect.id for effect, _, _ in moves])
        rows, moved = [], []
        for effect, event, receipt in moves:
            if self._advance(effect, current[effect.id], event):
                effect.receipt, text = receipt, canonical(vars(receipt))
                rows.append((effect.state.value, text, effect.seq))
                body = f'{{"event":"{event}","receipt":{text}}}'
                self._entries.append(effect.run, "receipt", effect.id, body)
                moved.append(effect)
        self._change("UPDATE effects SET state = ?, receipt = ? WHERE seq = ?", rows)
        return moved

    def record_reversals(self, moves: Sequence[tuple[Effect, Event, str]]) -> list[Effect]:
        """Record that effects were undone or redone, each by the effect that its move names.

        Like `settle`, it updates the effects in place, and returns those that took their event.
        """
        current = self.states([effect.id for effect, _, _ in moves])
        moved = []
        for effect, event, by in moves:
            if self._advance(effect, current[effect.id], event):
                current[effect.id] = effect.state
                body = f'{{"by":"{by}","event":"{event}"}}'
                self._entries.append(effect.run, "turn", effect.id, body)
                moved.append(effect)
        self._change(
            "UPDATE effects SET state = ? WHERE seq = ?", [(e.state.value, e.seq) for e in moved]
        )
        return moved

    @staticmethod
    def _advance(effect: Effect, stored: State, event: Event) -> bool:
        # The stored state decides: another process may have moved the effect since it was read.
        following = NEXT.get((stored, event))
        effect.state = following or stored
        return following is not None

    def states(self, ids: Sequence[str]) -> dict[str, State]:
        """Return the stored state of each of these effects, by id."""
        query = "SELECT id, state FROM effects WHERE id IN ({})"
        return {
            row[0]: _STATES[row[1]]
            for chunk in in_chunks(ids)
            for row in self._sql.execute(query.format(marks(chunk)), chunk)
        }

    def _where(self, condition: str, *values: object) -> Iterator[Effect]:
        return map(_effect, self._sql.execute(f"{_SELECT} WHERE {condition}", values))

    def __getitem__(self, effect: str) -> Effect:
        (found,) = self._where("id = ?", effect)
        return found

    def many(self, ids: Sequence[str]) -> list[Effect]:
        """Return the effects with these ids, oldest first."""
        found = (e for part in in_chunks(ids) for e in self._where(f"id IN ({marks(part)})", *part))
        return sorted(found, key=lambda effect: effect.seq)

    def of_run(self, run: str, after: int = 0) -> list[Effect]:
        """Return a run's effects whose `seq` is above `after`, oldest first."""
        claim(self._sql, "run", run)
        return list(self._where("run = ? AND seq > ? ORDER BY seq", run, after))

    def since(self, run: str, seq: int) -> list[Effect]:
        """Return a run's effects whose calls were made after `seq`, whenever they were sent."""
        return [e for e in self.of_run(run, seq) if (e.intent.first_seq or e.seq) > seq]

    def in_doubt(self) -> list[Effect]:
        """Every effect that is in flight, unknown or mismatched."""
        # Cached, because several checks ask for each intent, while every other writer waits.
        if self._in_doubt is None:
            self._in_doubt = sorted(self._where(_IN_DOUBT), key=lambda effect: effect.seq)
        return list(self._in_doubt)

    def unknown(self) -> list[Effect]:
        return list(self._where(f"{_IN_DOUBT} AND state = 'unknown'"))

    def doubtful_states(self, run: str) -> set[State]:
        """Return which of in flight, unknown and mismatched occur among a run's effects."""
        query = f"SELECT DISTINCT state FROM effects WHERE run = ? AND {_IN_DOUBT}"
        return {State(row[0]) for row in self._sql.execute(query, (run,))}

    def with_key(self, caller: str, tool: str, key: str) -> Effect | None:
        """Return the latest effect that used an idempotency key."""
        claim(self._sql, "key", scoped := scoped_key(caller, tool, key))
        return first(self._where("scoped_key = ? ORDER BY seq DESC LIMIT 1", scoped))

    def alias(self, scoped: str, run: str, subject: str) -> None:
        """Bind a key to the effect or draft that its call was answered with."""
        self._sql.execute("DELETE FROM aliases WHERE scoped_key = ?", (scoped,))
        self._sql.execute("INSERT INTO aliases VALUES (?, ?)", (scoped, subject))
        self._entries.append(run, "alias", subject, canonical({"key": scoped}))

    def aliased(self, scoped: str) -> str | None:
        """Return the id that `alias` bound to a key, if any."""
        row = first(
            self._sql.execute("SELECT subject FROM aliases WHERE scoped_key = ?", (scoped,))
        )
        return row[0] if row else None

    def with_call(self, call: str) -> list[Effect]:
        """Return the 20 latest effects that have this `Intent.call`, newest first."""
        claim(self._sql, "call", call)
        return list(self._where("call = ? ORDER BY seq DESC LIMIT 20", call))

    def after(self, seq: int) -> Iterator[Effect]:
        """Yield the effects of all runs that come after `seq`, oldest first."""
        return map(_effect, self._sql.scan(f"{_SELECT} WHERE seq > ? ORDER BY seq", (seq,)))

    def other_calls(self, besides: Collection[str], after: int) -> Iterator[Effect]:
        """Yield the effects after a `seq` that are neither undos nor in `besides`, oldest first."""
        rows = self._sql.scan(f"{_SELECT} WHERE seq > ? AND undoes IS NULL ORDER BY seq", (after,))
        return (_effect(row) for row in rows if row[1] not in besides)

    def of_draft(self, draft: str) -> list[Effect]:
        """Return the effects that committing a draft has made, oldest first."""
        return list(self._where("draft = ? ORDER BY seq", draft))

    def scheduled(self) -> list[Effect]:
        return sorted(self._where("state = 'scheduled'"), key=lambda effect: effect.seq)

    def undoing(self, effect: str) -> list[Effect]:
        """Return every attempt to undo an effect, oldest first."""
        return list(self._where("undoes = ? ORDER BY seq", effect))

    def undoing_any(self, ids: Sequence[str]) -> list[Effect]:
        """Like `undoing`, for many effects."""
        found = (self._where(f"undoes IN ({marks(chunk)})", *chunk) for chunk in in_chunks(ids))
        return sorted((undo for undos in found for undo in undos), key=lambda undo: undo.seq)

    def undos_that_moved(self, after: int) -> list[Effect]:
        """Return the applied undos with a `seq` above `after` that moved a resource."""
        moved = "seq IN (SELECT effect FROM touches WHERE resource = ? AND effect > ?)"
        return list(self._where(f"{moved} AND state = 'applied' ORDER BY seq", _MOVES, after))

    def dependents(self, ids: Sequence[str]) -> list[Effect]:
        """The effects that declared one of these in `depends_on`."""
        query = "SELECT effect FROM dependencies WHERE cause IN ({})"
        rows = (
            row
            for chunk in in_chunks(ids)
            for row in self._sql.execute(query.format(marks(chunk)), chunk)
        )
        return self.many(list({row[0] for row in rows}))

    def overlapping(
        self, resources: Iterable[Resource], after: int, before: int = 2**62, most: int = 20
    ) -> list[Effect]:
        """Return the effects that touched these resources, or any that contain or lie in them.

        It finds up to `most` for each resource, newest first, with a `seq` between `after` and
        `before`.
        """
        found: dict[str, Effect] = {}
        for resource in resources:
            self.claim([resource])
            key = resource.key
            around = list({indexed(outer) for outer in (key, *enclosing(key))})
            # "0" is the character after "/", so the range is all that lies inside the key.
            near = self._where(
                f"seq IN (SELECT effect FROM touches WHERE (resource IN ({marks(around)}) "
                "OR (resource > ? AND resource < ?)) AND effect > ? AND effect < ?) "
                "ORDER BY seq DESC LIMIT ?",
                *(*around, f"{key}/", f"{key}0", after, before, most),
            )
            found.update((effect.id, effect) for effect in near)
        return sorted(found.values(), key=lambda effect: -effect.seq)

    def touched_since(self, run: str) -> list[Resource]:
        """Return the resources, without names, of a run's effects and of all that came later."""
        query = (
            "SELECT intent FROM effects WHERE seq >= (SELECT min(seq) FROM effects WHERE run = ?)"
        )
        intents = (json.loads(row[0]) for row in self._sql.scan(query, (run,)))
        return [Resource(key, "") for intent in intents for key, _ in intent["resources"]]

    def newest_first(
        self,
        *,
        run: str | None = None,
        state: str | None = None,
        since: float | None = None,
        until: float | None = None,
        before: str | None = None,
        scope: Scope = EVERY_RUN,
    ) -> Iterator[Effect]:
        """Yield the effects that match all the filters. `before` is an effect's id, for paging."""
        projects = scope.projects or ()
        where, values = all_of(
            {
                "run = ?": [run],
                "state = ?": [state],
                "at >= ?": [since],
                "at <= ?": [until],
                "seq < (SELECT seq FROM effects WHERE id = ?)": [before],
                f"project IN ({marks(projects)})": projects or [None],
                **Scope(scope.caller).conditions("effects.run"),
            }
        )
        return map(_effect, self._sql.scan(f"{_SELECT} WHERE {where} ORDER BY seq DESC", values))

    def counts(self, run: str) -> dict[State, int]:
        """How many of a run's effects are in each state."""
        query = "SELECT state, count(*) FROM effects WHERE run = ? GROUP BY state ORDER BY state"
        return {State(row[0]): row[1] for row in self._sql.execute(query, (run,))}

    def any_change(self, run: str, states: Sequence[State]) -> bool:
        """Whether a run has an effect in one of these states that altered something."""
        query = f"SELECT 1 FROM effects WHERE run = ? AND idle = 0 AND state IN ({marks(states)})"
        return first(self._sql.execute(f"{query} LIMIT 1", (run, *states))) is not None
