"""Checking that the chains are whole, the tables follow from them and the payloads are intact."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import filterfalse

from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.entries import LEDGER_CHAIN, RESOLVED_IN_FORMAT_1, ChainEntry, entry_hash
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.payloads import Payloads
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import NEXT, Event, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import LostBlob
from counterfoil.support.values import Json, digest_of

UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)
"""The errors that parsing a damaged row can raise."""


@dataclass
class Audit:
    """How much an audit has checked, and the problems that it found."""

    runs: int = 0
    entries: int = 0
    payloads: int = 0
    problems: list[str] = field(default_factory=list)


def audit(tx: LedgerTransaction, payloads: Payloads, found: Audit) -> Audit:
    """Check the whole ledger, and return `found`.

    Results are added to `found` along the way, so the caller keeps them if reading fails part-way.
    """
    copies = _Copies(tx, payloads)
    everywhere = " UNION ".join(f"SELECT run FROM {t}" for t in ("chains", "entries", "effects"))
    for (run,) in list(tx.sql.execute(f"{everywhere} UNION SELECT id FROM runs")):
        found.runs += run != LEDGER_CHAIN
        try:
            entries = list(tx.entries.of(run))
            found.entries += len(entries)
            found.problems += (
                list(_chain_problems(tx, run, entries))
                or list(_table_problems(tx, run, entries))
                or list(copies.problems(run))
            )
        except UNREADABLE:
            found.problems.append(f"{run}: one of its records cannot be read.")
    for digest, body in tx.sql.execute("SELECT digest, body FROM definitions"):
        if digest_of(str(body).encode()) != digest:
            found.problems.append(f"The definition {digest[:12]} was altered.")
    found.payloads = len(copies.intact)
    return found


def _chain_problems(tx: LedgerTransaction, run: str, entries: list[ChainEntry]) -> Iterator[str]:
    previous = ""
    for position, entry in enumerate(entries):
        fields = (entry.kind, entry.subject, entry.text)
        if entry.hash != entry_hash(previous, run, position, entry.at, *fields):
            yield f"{run}: entry {position} was altered or removed."
            return
        previous = entry.hash
    if tx.entries.head(run) != (len(entries), previous):
        yield f"{run}: its chain does not end where it should, after {len(entries)} entries."


def _replay(entries: list[ChainEntry]) -> dict[str, Json]:
    """Work out from a run's entries what the tables should hold, by id."""
    records: dict[str, Json] = {}
    for entry in entries:
        body = entry.body
        if entry.kind == "intent":
            state = State.IN_FLIGHT if body["due_at"] is None else State.SCHEDULED
            records[entry.subject] = {"state": state, "intent": body, "receipt": None, "expired": 0}
        elif entry.kind == "dispatch":
            effect = records[entry.subject]
            effect.update(state=NEXT.get((effect["state"], Event.DISPATCHED)), intent=body)
        elif entry.kind == "expiry":
            records[entry.subject]["expired"] = 1
        elif entry.kind == RESOLVED_IN_FORMAT_1 and body["is_latest_receipt"]:
            records[entry.subject]["receipt"]["resolved"] = True
        elif entry.kind == "step":
            records[f"{entry.subject} step {body['position']}"] = body
        elif entry.kind in ("receipt", "turn"):
            effect = records[entry.subject]
            effect["state"] = NEXT.get((effect["state"], Event(body["event"])))
            effect["receipt"] = body.get("receipt", effect["receipt"])
        elif entry.kind in ("run", "checkpoint", "proposal", "token"):
            records.setdefault(entry.subject, {}).update(body)
    return records


def _table_problems(tx: LedgerTransaction, run: str, entries: list[ChainEntry]) -> Iterator[str]:
    stored: dict[str, Json] = {}
    query = "SELECT id, state, intent, receipt, expired FROM effects WHERE run = ?"
    for effect, state, intent, receipt, expired in tx.sql.execute(query, (run,)):
        parsed = {"intent": _parsed(intent), "receipt": _parsed(receipt)}
        stored[effect] = {"state": state, "expired": expired, **parsed}
    query = (
        "SELECT draft, position, body FROM steps "
        "WHERE draft IN (SELECT id FROM proposals WHERE run = ?)"
    )
    for draft, position, body in tx.sql.execute(query, (run,)):
        stored[f"{draft} step {position}"] = _parsed(body)
    for table, column in (("runs", "id"), ("checkpoints", "run"), ("proposals", "run")):
        rows = tx.sql.execute(f"SELECT id, body FROM {table} WHERE {column} = ?", (run,))
        stored.update((row[0], _parsed(row[1])) for row in rows)
    if run == LEDGER_CHAIN:
        for name, digest, body in tx.sql.execute("SELECT name, digest, body FROM tokens"):
            stored[name] = _parsed(body) if digest in body else digest
    expected = _replay(entries)
    for subject in sorted(stored.keys() | expected.keys()):
        if _without_empty_fields(stored.get(subject)) != _without_empty_fields(
            expected.get(subject)
        ):
            yield f"{run}: what is stored for {subject} does not follow from the entries."


def _without_empty_fields(row: Json) -> Json:
    """Drop empty fields, so that an absent field and an empty one compare as equal.

    A row of format 1 gains the fields of format 2 when it is rewritten, as the upgrade does to
    runs. Its entries record only the fields that changed.
    """
    if not isinstance(row, dict):
        return row
    return {k: v for k, v in row.items() if v not in (None, [], {}) and v is not False}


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


def payloads_of_proposal(
    tx: LedgerTransaction, proposal: Proposal, payloads: Payloads
) -> Iterator[str]:
    """The digest of every payload that a draft or a plan needs. Raises `LostBlob`."""
    if kind_of(proposal.id) == "plan":
        yield from filter(None, (proposal.digest, proposal.report))
    for step in tx.steps.of(proposal.id):
        yield from (step.preview, *(file.digest for file in step.files))
        yield from payloads.parts_of_arguments(step.arguments)


class _Copies:
    """Checks that each payload which a record needs is intact, and is held by that record."""

    def __init__(self, tx: LedgerTransaction, payloads: Payloads) -> None:
        self._tx = tx
        self._payloads = payloads
        self.intact: set[str] = set()

    def problems(self, run: str) -> Iterator[str]:
        tx, payloads = self._tx, self._payloads
        effects = [effect for effect in tx.effects.of_run(run) if not effect.expired]
        proposals = [record for record in tx.proposals.of_run(run) if record.is_unfinished]
        held = tx.holds.of(record.id for records in (effects, proposals) for record in records)
        erased = tx.expiry.erased_in(run)
        for effect in effects:
            needed = filterfalse(
                erased.get(effect.id, ()).__contains__, payloads_of(effect, payloads)
            )
            if problem := self._check(needed, held.get(effect.id, set())):
                yield f"{effect.id} ({effect.intent.summary}): {problem}"
        for proposal in proposals:
            saved = payloads_of_proposal(tx, proposal, payloads)
            if problem := self._check(saved, held.get(proposal.id, set())):
                yield f"{proposal.id} ({proposal.status}): {problem}"

    def _check(self, needed: Iterator[str], held: set[str]) -> str | None:
        digest = ""
        try:
            for digest in needed:
                if digest not in self.intact:
                    self._payloads.open(digest).close()
                    self.intact.add(digest)
                if digest not in held:
                    return f"its hold on the saved copy {digest[:12]} is missing."
        except LostBlob as lost:
            return f"the saved copy {digest[:12]} is {lost}."
        return None
