"""Checking that the chains are whole, the tables follow from them and the payloads are intact."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from counterfoil.ledger.book import Book
from counterfoil.ledger.effects import Effect
from counterfoil.ledger.entries import LEDGER_CHAIN, Entry, link
from counterfoil.ledger.payloads import Payloads
from counterfoil.ledger.states import NEXT, Event, State
from counterfoil.registry.contract import LostBlob
from counterfoil.registry.values import Json, digest_of


@dataclass
class Audit:
    runs: int = 0
    entries: int = 0
    payloads: int = 0
    problems: list[str] = field(default_factory=list)


def audit(book: Book, payloads: Payloads) -> Audit:
    found = Audit()
    checked: set[str] = set()
    everywhere = " UNION ".join(f"SELECT run FROM {t}" for t in ("chains", "entries", "effects"))
    for (run,) in list(book.sql.execute(f"{everywhere} UNION SELECT id FROM runs")):
        entries = list(book.entries.of(run))
        found.runs += run != LEDGER_CHAIN
        found.entries += len(entries)
        problems = list(_chain_problems(book, run, entries)) or list(
            _table_problems(book, run, entries)
        )
        found.problems += problems
        for effect in [] if problems else book.effects.of_run(run):
            if not effect.expired:
                found.problems += _payload_problems(effect, payloads, checked)
    for digest, body in book.sql.execute("SELECT digest, body FROM definitions"):
        if digest_of(body.encode()) != digest:
            found.problems.append(f"The definition {digest[:12]} was altered.")
    found.payloads = len(checked)
    return found


def _chain_problems(book: Book, run: str, entries: list[Entry]) -> Iterator[str]:
    previous = ""
    for position, entry in enumerate(entries):
        fields = (entry.kind, entry.subject, entry.text)
        if entry.hash != link(previous, run, position, entry.at, *fields):
            yield f"{run}: entry {position} was altered or removed."
            return
        previous = entry.hash
    if book.entries.head(run) != (len(entries), previous):
        yield f"{run}: its chain does not end where it should, after {len(entries)} entries."


def _replay(entries: list[Entry]) -> dict[str, Json]:
    """What the tables should hold, by id."""
    held: dict[str, Json] = {}
    for entry in entries:
        body = entry.body
        if entry.kind == "intent":
            state = State.IN_FLIGHT if body["due_at"] is None else State.SCHEDULED
            held[entry.subject] = {"state": state, "intent": body, "receipt": None, "expired": 0}
        elif entry.kind == "dispatch":
            effect = held[entry.subject]
            effect.update(state=NEXT.get((effect["state"], Event.DISPATCHED)), intent=body)
        elif entry.kind == "expiry":
            held[entry.subject]["expired"] = 1
        elif entry.kind == "step":
            held[f"{entry.subject} step {body['position']}"] = body
        elif entry.kind in ("receipt", "turn"):
            effect = held[entry.subject]
            effect["state"] = NEXT.get((effect["state"], Event(body["event"])))
            effect["receipt"] = body.get("receipt", effect["receipt"])
        elif entry.kind in ("run", "checkpoint", "proposal", "token"):
            held.setdefault(entry.subject, {}).update(body)
    return held


def _table_problems(book: Book, run: str, entries: list[Entry]) -> Iterator[str]:
    stored: dict[str, Json] = {}
    query = "SELECT id, state, intent, receipt, expired FROM effects WHERE run = ?"
    for effect, state, intent, receipt, expired in book.sql.execute(query, (run,)):
        parsed = {"intent": _parsed(intent), "receipt": _parsed(receipt)}
        stored[effect] = {"state": state, "expired": expired, **parsed}
    query = (
        "SELECT draft, position, body FROM steps "
        "WHERE draft IN (SELECT id FROM proposals WHERE run = ?)"
    )
    for draft, position, body in book.sql.execute(query, (run,)):
        stored[f"{draft} step {position}"] = _parsed(body)
    for table, column in (("runs", "id"), ("checkpoints", "run"), ("proposals", "run")):
        rows = book.sql.execute(f"SELECT id, body FROM {table} WHERE {column} = ?", (run,))
        stored.update((row[0], _parsed(row[1])) for row in rows)
    if run == LEDGER_CHAIN:
        for name, digest, body in book.sql.execute("SELECT name, digest, body FROM tokens"):
            stored[name] = _parsed(body) if digest in body else digest
    expected = _replay(entries)
    for subject in sorted(stored.keys() | expected.keys()):
        if _set_fields(stored.get(subject)) != _set_fields(expected.get(subject)):
            yield f"{run}: what is stored for {subject} does not follow from the entries."


def _set_fields(row: Json) -> Json:
    """A row that a later version rewrites gains that version's fields, which start as null."""
    return {k: v for k, v in row.items() if v is not None} if isinstance(row, dict) else row


def _parsed(text: str | None) -> Json:
    try:
        return text and json.loads(text)
    except ValueError:
        return text


def payloads_of(effect: Effect, payloads: Payloads) -> Iterator[str]:
    """The digest of every payload that an effect needs. Raises `LostBlob`."""
    if effect.intent.arguments:
        yield from payloads.parts_of_arguments(effect.intent.arguments)
    correction = effect.receipt.detail if effect.receipt else None
    for detail in filter(None, (effect.intent.detail, correction)):
        yield detail
        yield from payloads.get_json(detail)["blobs"]


def _payload_problems(effect: Effect, payloads: Payloads, checked: set[str]) -> Iterator[str]:
    digest = ""
    try:
        for digest in payloads_of(effect, payloads):
            if digest not in checked:
                payloads.open(digest).close()
                checked.add(digest)
    except LostBlob as lost:
        yield f"{effect.id} ({effect.intent.summary}): the saved copy {digest[:12]} is {lost}."
