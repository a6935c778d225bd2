"""Erasing saved contents for good. The history keeps only their digests, so it still verifies."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import starmap

from anyio import to_thread

from counterfoil.engine.core.engine import Engine, on_another_host
from counterfoil.engine.core.results import Result
from counterfoil.engine.effects.effect_row import EffectRow, effect_row
from counterfoil.engine.operations.forgotten_records import Records, records_of, subject_of
from counterfoil.engine.rollback import open_windows
from counterfoil.ledger import rebasing
from counterfoil.ledger.holds import DIFFERENCE
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.projects import Project
from counterfoil.ledger.states import HAPPENED, PENDING, STANDING, Move
from counterfoil.ledger.transactions import Definition, LedgerTransaction
from counterfoil.registry.contract import LostBlob
from counterfoil.registry.resources import Resource
from counterfoil.registry.tool import EffectClass
from counterfoil.support.durable import digest_file
from counterfoil.support.errors import Failure
from counterfoil.support.values import fingerprint


class ForgetPreview(Result):
    """What forgetting would cost. Nothing has been erased yet."""

    subject: str
    """A full id, or a path."""
    effects: int
    """How many effects lose their saved contents."""
    no_undo: Sequence[EffectRow]
    """The effects that stand, and could no longer be undone."""
    in_part: Sequence[EffectRow]
    """The effects that lose their copies of the path, and keep those of other files."""
    no_redo: Sequence[EffectRow]
    """The undos that could no longer be reversed."""
    discards: Sequence[str]
    """The open drafts that hold the contents too, and are discarded."""
    shared_with: Sequence[EffectRow]
    """The effects that keep some of the very same contents, as another file or version."""
    basis: str
    """A digest of the effects and the open drafts, for `forget`."""


class Forgotten(Result):
    """What has been erased, and what has not."""

    subject: str
    effects: int
    freed_bytes: int
    shared_with: Sequence[EffectRow]
    """Other effects that hold some of the very same contents, which are still saved."""
    other_versions: Sequence[str]
    """The files or tables of which other effects hold other versions."""
    unfinished: Sequence[str]
    """Sentences that name copies which could not be erased now. Repeating erases them."""
    beyond_reach: Sequence[str]
    """Sentences that name copies which Counterfoil cannot erase."""


async def preview(engine: Engine, given: str, folder: str) -> ForgetPreview:
    """Say what forgetting a target or a path would do. `folder` is the person's current one."""
    await open_windows.record_so_far(engine)

    def describe(tx: LedgerTransaction) -> ForgetPreview:
        records = records_of(engine, tx, subject_of(engine, tx, given, folder))
        reversible = [
            effect
            for effect in records.effects
            if effect.state in STANDING
            and not effect.intent.idle
            and effect.id not in records.in_part
            if effect.intent.effect_class is not EffectClass.IRREVERSIBLE
        ]
        others = _other_holders(tx, records)
        return ForgetPreview(
            subject=records.subject,
            effects=len(records.effects),
            no_undo=[effect_row(effect) for effect in reversible if not effect.intent.undoes],
            in_part=[effect_row(each) for each in records.effects if each.id in records.in_part],
            no_redo=[effect_row(effect) for effect in reversible if effect.intent.undoes],
            discards=records.open_drafts,
            shared_with=_effects_among(tx, others),
            basis=_basis(records),
        )

    return await engine.ledger.read(describe)


def _basis(records: Records) -> str:
    return fingerprint([[effect.id for effect in records.effects], records.open_drafts])


async def forget(engine: Engine, subject: str, basis: str) -> Forgotten:
    """Erase what `preview` showed. It is safe to repeat, and that finishes what was cut short."""

    def agreed(tx: LedgerTransaction) -> Records:
        if _basis(records := records_of(engine, tx, subject)) != basis:
            message = f"There is more of {subject} to forget than was shown."
            raise Failure("stale", message, hint="Run the command again.")
        return records

    def release(tx: LedgerTransaction) -> Records:
        records = agreed(tx)
        for proposal in records.proposals:
            if proposal.status in PENDING:
                tx.proposals.move(proposal, Move.DISCARD, last_approver=None)
        tx.expiry.expire([each for each in records.effects if each.id not in records.in_part])
        for effect in records.effects:
            if effect.id in records.in_part:
                tx.expiry.erase(effect, records.in_part[effect.id])
        tx.holds.release([proposal.id for proposal in records.proposals])
        engine.ledger.release_ended_work(tx)
        tx.holds.sweep_afterwards()
        return records

    before = await engine.ledger.read(LedgerTransaction.payload_bytes)
    # Bases go first: once the holds are released, nothing tells which payloads were meant.
    await _rebase(engine, await engine.ledger.read(agreed))
    records = await engine.ledger.write(release)
    unfinished = await _erase_baselines(engine, records.resources)
    scrubbed = await engine.ledger.store.scrub()

    def report(tx: LedgerTransaction) -> Forgotten:
        holders = _other_holders(tx, records)
        for holder in sorted(holder for holder in holders if kind_of(holder) != "effect"):
            name = holder if kind_of(holder) else "Work that is running"
            unfinished.append(f"{name} holds some of the same contents.")
        held = tx.holds.holders_of(records.digests).values()
        if any(all(name.startswith(DIFFERENCE) for name in names) for names in held):
            unfinished.append("A version that was saved just now rests on one of them.")
        if tx.holds.awaits_sweep() or engine.ledger.store.payload_store.unlisted():
            unfinished.append("Some large copies are being read, and could not be deleted yet.")
        return Forgotten(
            subject=records.subject,
            effects=len(records.effects),
            freed_bytes=max(before - tx.payload_bytes(), 0),
            shared_with=_effects_among(tx, holders),
            other_versions=_with_other_versions(tx, records),
            unfinished=list(dict.fromkeys((*unfinished, *scrubbed.unfinished))),
            beyond_reach=scrubbed.beyond_reach,
        )

    return await engine.ledger.read(report)


def _other_holders(tx: LedgerTransaction, records: Records) -> set[str]:
    """Return the records and the running work that go on holding any of the same contents."""
    digests = set(records.digests)
    # A copy or an attachment saves a file's contents, and is no effect on its path.
    if os.path.isabs(records.subject) and os.path.isfile(records.subject):
        with suppress(OSError):
            digests.add(digest_file(records.subject))
    held = starmap(records.staying, tx.holds.holders_of(digests).items())
    return {holder for holders in held for holder in holders if not holder.startswith(DIFFERENCE)}


def _effects_among(tx: LedgerTransaction, holders: set[str]) -> list[EffectRow]:
    return [effect_row(effect) for effect in tx.effects.many(list(holders))]


def _with_other_versions(tx: LedgerTransaction, records: Records) -> list[str]:
    if kind_of(records.subject) is None:
        return []
    return [
        resource.name
        for resource in records.resources[:200]
        if any(
            effect.state in HAPPENED and not effect.expired and resource in effect.intent.resources
            for effect in tx.effects.overlapping([resource], 0)
        )
    ]


async def _rebase(engine: Engine, records: Records) -> None:
    """Store anew the versions that stay, if they are differences from one that does not."""
    staying = records.staying

    def find(tx: LedgerTransaction) -> dict[str, list[str]]:
        bases = set(records.digests)
        if records.has_expired:
            # A pruned effect's version lives on as a base, and nothing says which it is.
            bases.update(*tx.holds.of(tx.holds.holders(DIFFERENCE[0])).values())
        else:
            bases.update(*tx.holds.of(DIFFERENCE + each for each in records.digests).values())
        found = {}
        for base, holders in tx.holds.holders_of(bases).items():
            others = staying(base, holders)
            if all(holder.startswith(DIFFERENCE) for holder in others):
                resting = tx.holds.holders_of(name.removeprefix(DIFFERENCE) for name in others)
                found[base] = [each for each in sorted(resting) if staying(each, resting[each])]
        return found

    async with engine.ledger.saving() as work:
        for digests in (await engine.ledger.read(find)).values():
            if digests:
                name = await to_thread.run_sync(work.hold, digests)
                try:
                    await to_thread.run_sync(rebasing.rebase, engine.ledger.store, name, digests)
                except LostBlob as lost:
                    message = f"A later version, which rests on one to forget, is {lost}."
                    raise Failure(
                        "conflict", message, hint="`counterfoil verify` names it."
                    ) from None


async def _erase_baselines(engine: Engine, resources: Sequence[Resource]) -> list[str]:
    """Erase the observers' own copies of the projects that hold these resources.

    Returns a sentence for each that has to stay. The next scan makes a new one from the disk.
    """

    def is_open(tx: LedgerTransaction, roots: Sequence[str]) -> bool:
        windows = tx.observations.open_in(Project.of(roots, ()).id)
        return any(window.kind in ("command", "edit") for window in windows)

    staying = []
    for source in map(Definition, await engine.ledger.read(LedgerTransaction.definitions)):
        if not source.value.get("local") or on_another_host(source.value, engine.backends.host):
            continue
        backend = engine.backends.find({source.digest: source})[source.digest]
        if isinstance(backend, Failure) or not (observing := backend.traits.observing):
            continue
        if any(map(backend.reaches, resources)):
            roots, problem = source.value["roots"], "a command is being observed there"
            try:
                async with observing.scanning(engine.ledger.scratch()) as scan:
                    # The scan holds the lock, so no window opens after this check.
                    if not await engine.ledger.read(partial(is_open, roots=roots)):
                        await scan.erase()
                        continue
            except Failure as failure:
                problem = failure.message.removesuffix(".")
            staying.append(f"The baseline copy of {', '.join(roots)} stays: {problem}.")
    return staying
