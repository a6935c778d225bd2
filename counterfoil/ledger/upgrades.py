"""Upgrading a ledger of an older format to the current one, in one transaction.

`schema.MIGRATIONS` changes the tables. The functions here then fill the new tables and columns,
also after the import of an older export. They skip what is damaged, which `verify` reports.
"""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Final

from counterfoil.ledger.audit import UNREADABLE, payloads_of, payloads_of_proposal
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.entries import RESOLVED_IN_FORMAT_1
from counterfoil.ledger.expiry import Worth
from counterfoil.ledger.payloads import Payloads
from counterfoil.ledger.projects import Project
from counterfoil.ledger.store import PayloadStore, Sql, first, in_chunks
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import LostBlob
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, canonical, clip

WAIT_SECONDS = 40.0
_POLL_SECONDS = 0.05
_DAMAGED = "damaged ledger"
"""The holder of all payloads, when damage hides which records need which."""


class StillWorking(Failure):
    """An older process is at work, and could not record its outcome if the format changed."""


def when_idle(upgrade: Callable[[], None]) -> None:
    """Call `upgrade`, and retry for up to `WAIT_SECONDS` while it raises `StillWorking`."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            return upgrade()
        except StillWorking:
            if time.monotonic() > deadline:
                raise
            time.sleep(_POLL_SECONDS)


def refuse_if_working(sql: Sql, location: str, alive: Callable[[str], bool]) -> None:
    """Raise `StillWorking` if a live process has an effect in flight or a proposal running.

    It reads only the columns that every format has.
    """
    queries = (
        "SELECT id, intent FROM effects "
        "WHERE state IN ('in_flight', 'unknown', 'mismatched') AND state = 'in_flight'",
        "SELECT id, body FROM proposals WHERE status = 'running'",
    )
    for subject, text in [row for query in queries for row in sql.execute(query)]:
        with suppress(*UNREADABLE):
            if (body := json.loads(text))["process"] and alive(body["process"]):
                raise StillWorking(
                    "busy",
                    f"{location} has to be upgraded, but an older Counterfoil is still carrying "
                    f"out {subject}: {_process_name(sql, body)}.",
                    hint="Let it finish, or close that client, and try again.",
                )


def _process_name(sql: Sql, body: Json) -> str:
    def definition(name: str) -> Json:
        query = "SELECT body FROM definitions WHERE digest = ?"
        row = first(sql.execute(query, (body.get(name),)))
        return json.loads(row[0]) if row else {}

    source, client = definition("source"), definition("context").get("client")
    parts = (
        f"the process {body['process']} of {body['caller']}",
        client and f"started by {clip(client, 100)}",
        source.get("roots") and f"serving {', '.join(source['roots'])}",
        source.get("host") and f"on {source['host']}",
    )
    return ", ".join(filter(None, parts))


def fill(sql: Sql, payload_store: PayloadStore, now: float, found: int) -> None:
    """Finish the upgrade from format `found`, after the tables have been migrated."""
    tx = LedgerTransaction(sql, payload_store, now)
    for step in _FILLS[found - 1 :] if found else ():
        step(tx, payload_store)


def _to_format_2(tx: LedgerTransaction, payload_store: PayloadStore) -> None:
    _place_runs(tx)
    _mark_resolved_effects(tx)
    _record_rollback_causes(tx)
    complete = _hold_for_effects(tx, Payloads(payload_store))
    complete = _hold_for_proposals(tx, Payloads(payload_store)) and complete
    if complete:
        tx.holds.remove_all_unheld()
        tx.holds.discard(payload_store.unlisted())
    else:
        stored = [row[0] for row in tx.sql.execute("SELECT digest FROM payloads")]
        tx.holds.add({_DAMAGED: stored}, {})


def _hold(tx: LedgerTransaction, holder: str, digests: Iterator[str]) -> bool:
    """Hold the payloads that `digests` yields. Return False if damage cut the list short."""
    needed: list[str] = []
    try:
        needed.extend(digests)
    except (LostBlob, *UNREADABLE):
        return False
    finally:
        tx.holds.add({holder: needed}, {})
    return True


def _hold_for_effects(tx: LedgerTransaction, payloads: Payloads) -> bool:
    contexts: dict[str, Json] = {}

    def set_expiry(effect: Effect) -> None:
        if (digest := effect.intent.context) not in contexts:
            contexts[digest] = tx.definition(digest)
        terms, tool = contexts[digest]["retention"], contexts[digest]["tool"]
        harmless = tool is not None and not tool["profile"]["destructive"]
        # Format 1 did not record whether a change removed something, so any of the rest may have.
        spare = harmless or effect.intent.effect_class is EffectClass.IRREVERSIBLE
        tx.sql.execute(
            "UPDATE effects SET expires_at = at + ?, guaranteed_until = at + ?, worth = ? "
            "WHERE id = ?",
            (
                *(float(terms["window"]), float(terms["guaranteed"])),
                *(int(Worth.SPARE if spare else Worth.ONLY_COPY), effect.id),
            ),
        )

    def needs(identifier: str) -> Iterator[str]:
        set_expiry(effect := tx.effects[identifier])
        yield from payloads_of(effect, payloads)

    ids = [row[0] for row in tx.sql.execute("SELECT id FROM effects WHERE expired = 0")]
    return all([_hold(tx, id_, needs(id_)) for id_ in ids])  # noqa: C419 - none is skipped


def _hold_for_proposals(tx: LedgerTransaction, payloads: Payloads) -> bool:
    """Hold proposals' payloads. What remains of an ended one is held too, until it is pruned."""

    def needs(identifier: str) -> Iterator[str]:
        proposal = tx.proposals[identifier]
        found: list[str] = []
        try:
            found.extend(payloads_of_proposal(tx, proposal, payloads))
        except LostBlob:
            if proposal.is_unfinished:
                yield from found
                raise
        yield from tx.holds.stored(found)

    ids = [row[0] for row in tx.sql.execute("SELECT id FROM proposals")]
    return all([_hold(tx, id_, needs(id_)) for id_ in ids])  # noqa: C419 - none is skipped


def _place_runs(tx: LedgerTransaction) -> None:
    """Give each run the project and the client that its first effect or draft recorded."""
    runs = list(tx.sql.execute("SELECT id, caller FROM runs ORDER BY seq"))
    origins = {run: _origin(tx, run) for run, _ in runs}
    # A run that did nothing gets the project of its caller's other runs.
    sources: dict[str, list[Json]] = {}
    for run, caller in runs:
        if source := origins[run][0]:
            sources.setdefault(caller, []).append(source)
    for chunk in in_chunks(runs):
        with _unnoticed(tx, [run for run, _ in chunk]):
            for run, caller in chunk:
                source, client = origins[run]
                with suppress(*UNREADABLE):
                    _place(tx, run, source, sources.get(caller, []), client)


@contextmanager
def _unnoticed(tx: LedgerTransaction, runs: Sequence[str]) -> Iterator[None]:
    """Store the entries that the block appends, without their counting as activity in the runs."""
    last_uses = [(tx.entries.last_at(run), run) for run in runs]
    yield
    tx.entries.flush()
    tx.sql.executemany("UPDATE chains SET at = ? WHERE run = ?", last_uses)


def _mark_resolved_effects(tx: LedgerTransaction) -> None:
    """Mark the effects that a person resolved. Format 1 said so only in a receipt's evidence."""
    words = "Resolved as"
    query = "SELECT run, subject, body FROM entries WHERE kind = 'receipt' AND body LIKE ?"
    marked: set[str] = set()
    for run, effect, entry in list(tx.sql.execute(query, (f"%{words}%",))):
        with _unnoticed(tx, [run]), suppress(*UNREADABLE):
            if effect in marked or not json.loads(entry)["receipt"]["evidence"].startswith(words):
                continue
            marked.add(effect)
            ((stored,),) = tx.sql.execute("SELECT receipt FROM effects WHERE id = ?", (effect,))
            receipt = json.loads(stored)
            if is_latest := receipt["evidence"].startswith(words):
                changed = canonical({**receipt, "resolved": True})
                tx.sql.execute("UPDATE effects SET receipt = ? WHERE id = ?", (changed, effect))
            body = canonical({"is_latest_receipt": is_latest})
            tx.entries.append(run, RESOLVED_IN_FORMAT_1, effect, body)


def _record_rollback_causes(tx: LedgerTransaction) -> None:
    """Fill `Proposal.rollback_cause`. Format 1 had it only as the first part of `problem`."""
    query = "SELECT id, run FROM proposals WHERE body LIKE ?"
    for identifier, run in list(tx.sql.execute(query, ('%"decision":"rollback"%',))):
        with _unnoticed(tx, [run]), suppress(*UNREADABLE):
            draft = tx.proposals[identifier]
            cause = str(draft.problem).partition(" Rolling it back stopped: ")[0]
            tx.proposals.update(draft, rollback_cause=cause)


def _origin(tx: LedgerTransaction, run: str) -> tuple[Json, str | None]:
    with suppress(*UNREADABLE):
        query = "SELECT intent FROM effects WHERE run = ? ORDER BY seq LIMIT 1"
        if row := first(tx.sql.execute(query, (run,))):
            intent = json.loads(row[0])
            return tx.definition(intent["source"]), tx.definition(intent["context"])["client"]
        if source := next((draft.source for draft in tx.proposals.of_run(run)), None):
            return tx.definition(source), None
    return None, None


def _place(
    tx: LedgerTransaction, name: str, source: Json, others: list[Json], client: str | None
) -> None:
    run = tx.runs[name]
    if run.target:
        # A rollback is newer than what it rolls back, which therefore has its project by now.
        project_id = tx.runs[tx.run_of(run.target)].project
    elif source := source or first(others):
        project = Project.of(source["roots"], {other["target"] for other in others})
        if not project.roots and ":" in run.caller:
            project = Project(run.caller.rpartition(":")[2], (), project.targets)
        tx.projects.add(project)
        project_id = project.id
    else:
        return
    tx.runs.update(run, project=project_id, client=client)
    tx.sql.execute("INSERT INTO run_projects VALUES (?, ?)", (name, project_id))
    tx.sql.execute("UPDATE effects SET project = ? WHERE run = ?", (project_id, name))


_FILLS: Final = [_to_format_2]
