"""Letting go of undo data when its window has passed, or when the quota needs its room."""

from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from functools import cache

from anyio import to_thread

from counterfoil.engine.context import Engine
from counterfoil.ledger.audit import payloads_of
from counterfoil.ledger.book import Book
from counterfoil.ledger.effects import Effect
from counterfoil.ledger.payloads import Payloads, drop_rows, no_room
from counterfoil.ledger.proposals import PENDING
from counterfoil.ledger.states import UNSETTLED, ProposalStatus, RunStatus, State
from counterfoil.ledger.store import T
from counterfoil.registry.contract import LostBlob
from counterfoil.registry.values import JsonObject

_BATCH = 2000
_STILL_NEEDED = (*UNSETTLED, State.SCHEDULED, State.MISMATCHED)
_UNFINISHED = (
    RunStatus.NEEDS_ATTENTION,
    RunStatus.COMPENSATING,
    RunStatus.RETRYING,
    RunStatus.RECONCILING,
)


class _NoRoom(Exception):
    def __init__(self, needed_bytes: int) -> None:
        self.needed_bytes = needed_bytes


def save_within_quota(engine: Engine, book: Book, payloads: Payloads) -> None:
    """For a transaction that `write_with_room` runs."""
    before = book.payload_bytes()
    book.save(payloads)
    if (after := book.payload_bytes()) > engine.rules.retention.quota:
        raise _NoRoom(after - before)


async def write_with_room(engine: Engine, record: Callable[[Book], T], payloads: Payloads) -> T:
    try:
        return await engine.ledger.write(record)
    except _NoRoom as full:
        await prune(engine, room_bytes=full.needed_bytes, spare=payloads.digests)
    try:
        return await engine.ledger.write(record)
    except _NoRoom:
        # Give back what was copied for this write, which now will not happen.
        await to_thread.run_sync(payloads.spill)
        await prune(engine)
        raise no_room(engine.rules.retention.quota) from None


async def prune(
    engine: Engine, *, room_bytes: float = 0, spare: Set[str] = frozenset(), always: bool = True
) -> JsonObject:
    """Expire what is past its window, then the oldest that is past its guarantee until it fits.

    `spare` names payloads that a write is about to record. Without `always`, payloads are swept
    only if something has expired.
    """
    ledger = engine.ledger
    before = await ledger.read(Book.payload_bytes)
    allowed = engine.rules.retention.quota - room_bytes
    expired = await _expire(engine, "window")
    if always or expired:
        await _sweep(engine, spare)
    at_once = 1
    # Payloads are shared, so only a sweep tells what expiring an effect has freed.
    while await ledger.read(Book.payload_bytes) > allowed and (
        more := await _expire(engine, "guaranteed", at_once)
    ):
        expired, at_once = expired + more, at_once * 2
        await _sweep(engine, spare)
    after = await ledger.read(Book.payload_bytes)
    return {
        "expired": expired,
        "freed_bytes": max(before - after, 0),
        "used_bytes": after,
        "quota_bytes": int(engine.rules.retention.quota),
    }


async def _expire(engine: Engine, term: str, most: int = 2**62) -> int:
    """Expire the oldest effects whose term, as recorded with each intent, has run out."""
    count, after = 0, 0

    def batch(book: Book) -> tuple[int, int | None]:
        @cache
        def seconds(context: str) -> float:
            return float(book.definition(context)["retention"][term])

        @cache
        def unfinished(run: str) -> bool:
            return book.runs[run].status in _UNFINISHED

        effects = book.effects.unexpired(after, _BATCH)
        ripe = [
            effect
            for effect in effects
            if book.now - effect.at >= seconds(effect.intent.context)
            and effect.state not in _STILL_NEEDED
            and not unfinished(effect.run)
        ][: most - count]
        book.effects.expire(ripe)
        # Effects come oldest first, so a large ledger need not be read to its end.
        more = len(effects) == _BATCH and book.now - effects[-1].at >= _shortest(book, term)
        return len(ripe), effects[-1].seq if more else None

    while count < most:
        more, last = await engine.ledger.write(batch, durable=False)
        count += more
        if last is None:
            break
        after = last
    return count


def _shortest(book: Book, term: str) -> float:
    terms = (each["retention"][term] for each in book.definitions() if "retention" in each)
    return float(min(terms))


async def _sweep(engine: Engine, spare: Set[str]) -> None:
    payloads, shelf = engine.ledger.payloads(), engine.ledger.store.shelf
    needed = set(spare)
    marked_through = 0

    def mark(effects: list[Effect]) -> None:
        for effect in effects:
            with suppress(LostBlob):
                needed.update(payloads_of(effect, payloads))

    def mark_a_batch(book: Book) -> bool:
        nonlocal marked_through
        effects = book.effects.unexpired(marked_through, _BATCH)
        mark(effects)
        in_doubt.update(effect.id for effect in effects if effect.state in _STILL_NEEDED)
        marked_through = effects[-1].seq if effects else marked_through
        return len(effects) == _BATCH

    def sweep(book: Book) -> None:
        # With the writers shut out, add what they have recorded since the marking began.
        mark(book.effects.unexpired(marked_through) + book.effects.many(list(in_doubt)))
        needed.update(_payloads_of_proposals(book, payloads))
        stored = {row[0] for row in book.sql.execute("SELECT digest FROM payloads")}
        if unneeded := stored - needed:
            drop_rows(book.sql, list(unneeded))
            shelf.drop_large(unneeded)
        shelf.drop_strays(needed)

    in_doubt: set[str] = set()
    while await engine.ledger.read(mark_a_batch):
        pass
    await engine.ledger.write(sweep)


def _payloads_of_proposals(book: Book, payloads: Payloads) -> Iterator[str]:
    for proposal in book.proposals.newest_first(list(ProposalStatus)):
        unfinished = proposal.status in (*PENDING, ProposalStatus.RUNNING)
        recent = book.now < proposal.expires_at
        # A plan that is over is kept for a while, so that a repeat gets its answer.
        if unfinished or recent:
            yield from filter(None, (proposal.digest, proposal.report))
        if unfinished or (recent and proposal.status is ProposalStatus.FAILED):
            for step in book.steps.of(proposal.id):
                yield step.preview
                yield from (each.digest for each in step.files)
                with suppress(LostBlob):
                    yield from payloads.parts_of_arguments(step.arguments)
