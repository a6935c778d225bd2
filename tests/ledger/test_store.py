"""What every store promises, on both databases."""

import io
import os
import sqlite3
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import anyio
import pytest

from counterfoil.app.ledger_location import LedgerLocation
from counterfoil.ledger import schema
from counterfoil.ledger.packing import packing
from counterfoil.ledger.payloads import INLINE_BYTES
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import LostBlob
from counterfoil.support.errors import Failure
from counterfoil.support.postgres_urls import Address
from counterfoil.support.values import digest_of
from tests.harness.outbox import eventually
from tests.harness.rig import portal


class Process:
    """One open store, as one process has."""

    def __init__(self, running, home):
        self._call = running.call
        self._running = running
        self._opened = home.open(create=True)
        self.ledger = running.call(self._opened.__aenter__)
        self.payload_store = self.ledger.store.payload_store

    def read(self, work):
        return self._call(self.ledger.read, work)

    def write(self, work):
        return self._call(self.ledger.write, work)

    def rows(self, query, *values):
        return self.read(lambda tx: [tuple(row) for row in tx.sql.execute(query, values)])

    def run(self, statement, *values):
        self.write(lambda tx: tx.sql.execute(statement, values))

    @contextmanager
    def saving(self):
        with self._running.wrap_async_context_manager(self.ledger.saving()) as payloads:
            yield payloads

    def save(self, *contents, holder="e_1"):
        with self.saving() as payloads:
            digests = [payloads.put(data) for data in contents]
            self.write(lambda tx: tx.save(payloads, {holder: digests}))
        return digests

    def release(self, holder):
        self.write(lambda tx: tx.holds.release([holder]))

    def sees_alive(self, name):
        return self.read(lambda tx: self.ledger.alive(name))

    def end(self):
        self._call(self._opened.__aexit__, None, None, None)


class Place:
    def __init__(self, running, folder, database):
        self._running = running
        self._folder = folder
        self._database = database
        self.processes = []

    def open(self):
        address = self._database and Address(self._database.url, "", "")
        self.processes.append(
            new := Process(self._running, LedgerLocation(self._folder, "here", address))
        )
        return new

    def set_format(self, number):
        if self._database:
            self._database.run(f"UPDATE format SET number = {number}")
        else:
            with closing(sqlite3.connect(self._folder / "ledger.sqlite3")) as db:
                db.execute(f"PRAGMA user_version = {number}")

    def damage_large_payloads(self):
        if self._database:
            self._database.run("UPDATE chunks SET data = 'damaged' WHERE position = 0")
            self._database.run("INSERT INTO chunks SELECT digest, 1, 'more' FROM large_payloads")
        for path in self._folder.glob("payloads/*"):
            path.write_text("damaged")


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    database = request.getfixturevalue("database") if request.param == "postgres" else None
    with portal() as running:
        yield (made := Place(running, tmp_path / "state", database))
        for each in made.processes:
            each.end()


def add_one(tx):
    tx.sql.execute("UPDATE upkeep SET bytes = ?", (tx.payload_bytes() + 1,))


def test_processes_that_start_together_share_one_ledger_and_their_writes_take_turns(place):
    def work(_):
        process = place.open()
        for _ in range(25):
            process.write(add_one)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert place.open().read(LedgerTransaction.payload_bytes) == 100


@pytest.mark.parametrize("error", [KeyError, Failure])
def test_a_write_that_fails_leaves_nothing_and_the_next_one_works(place, error):
    def fail(tx):
        add_one(tx)
        if error is Failure:
            tx.sql.execute("INSERT INTO upkeep VALUES (NULL, NULL)")
        else:
            raise KeyError

    process = place.open()
    name = process.ledger.process
    with pytest.raises(error):
        process.write(fail)
    process.write(add_one)
    assert (process.read(LedgerTransaction.payload_bytes), process.ledger.process) == (1, name)


def test_a_read_sees_one_moment_and_holds_up_no_writer(place):
    reader, writer = place.open(), place.open()

    def around_a_write(tx):
        before = tx.payload_bytes()
        thread = threading.Thread(target=writer.write, args=(add_one,))
        thread.start()
        thread.join()
        return before, tx.payload_bytes()

    assert reader.read(around_a_write) == (0, 0)
    assert reader.read(LedgerTransaction.payload_bytes) == 1


def test_a_write_is_finished_although_its_task_is_cancelled(place):
    process = place.open()

    async def cancelled():
        with anyio.CancelScope() as scope:
            loop = partial(process._call, scope.cancel)
            return await process.ledger.write(lambda tx: (loop(), add_one(tx), "done")[-1])

    assert process._call(cancelled) == "done"
    assert process.read(LedgerTransaction.payload_bytes) == 1


def test_values_come_back_as_they_went_in_and_text_is_ordered_by_its_bytes(place):
    process = place.open()
    texts = ["", "\0", "\0a", "\1", "\1\1", "\2", "$1 ? %s '\\", "B", "a", "a/b", "a0", "é", "😀"]
    for text in texts:
        process.run("INSERT INTO chains VALUES (?, ?, ?, ?)", text, 2**62, text, 1e9 / 7)
    assert process.rows("SELECT * FROM chains ORDER BY run") == [
        (text, 2**62, text, 1e9 / 7) for text in texts
    ]
    assert process.rows("SELECT run FROM chains WHERE run > ? AND run < ?", "a/", "a0") == [
        ("a/b",)
    ]


def test_a_scan_gives_every_row_and_may_be_left_early(place):
    process, names = place.open(), [(f"{number:04}",) for number in range(1000)]
    process.write(lambda tx: tx.sql.executemany("INSERT INTO pauses VALUES (?, '')", names))

    def scans(tx):
        query = "SELECT scope FROM pauses WHERE scope >= ? ORDER BY scope"
        left = iter(tx.sql.scan(query, ("0500",)))
        return next(left), list(tx.sql.scan(query, ("",))), next(left)

    assert process.read(scans) == (("0500",), names, ("0501",))


@pytest.mark.parametrize("size", [0, INLINE_BYTES, INLINE_BYTES + 1, 2 * 2**20, 2 * 2**20 + 1])
def test_a_payload_is_stored_once_for_every_process_until_its_last_holder_lets_go(place, size):
    one, other, data = place.open(), place.open(), os.urandom(size)
    (digest,) = one.save(data)
    assert (other.save(data, holder="e_2"), other.read(LedgerTransaction.payload_bytes)) == (
        [digest],
        size,
    )
    one.release("e_1")
    assert other.ledger.payloads().get(digest) == data
    one.release("e_2")
    assert (other.payload_store.load(digest), other.read(LedgerTransaction.payload_bytes)) == (
        None,
        0,
    )


def test_a_large_payload_is_never_whole_in_memory(place, tmp_path):
    process, path = place.open(), tmp_path / "large"
    with path.open("wb") as file:
        file.truncate(40 * 2**20)
    tracemalloc.start()
    try:
        with process.saving() as payloads, payloads.open(payloads.put_file(str(path))) as copy:
            assert sum(map(len, iter(lambda: copy.read(2**20), b""))) == 40 * 2**20
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()


def test_a_damaged_payload_is_noticed_and_saving_it_again_repairs_it(place):
    process, large, small = place.open(), b"x" * 100_000, b"x"
    digests = process.save(large, small)
    place.damage_large_payloads()
    process.run("UPDATE payloads SET data = ? WHERE size = 1", b"y")
    for digest, data in zip(digests, (large, small), strict=True):
        with pytest.raises(LostBlob, match="damaged"):
            process.ledger.payloads().get(digest)
        assert process.ledger.payloads().get(*process.save(data)) == data


def test_expected_payloads_are_fetched_together_and_each_is_still_checked(place, monkeypatch):
    process, queries = place.open(), []
    contents = [b"", b"x" * (INLINE_BYTES + 1), *(b"%d" % number for number in range(248))]
    digests = process.save(*contents)
    process.run("UPDATE payloads SET data = ? WHERE digest = ?", b"other", digests[-2])
    process.run("DELETE FROM payloads WHERE digest = ?", digests[-1])
    load = process.payload_store.load_rows
    monkeypatch.setattr(
        process.payload_store, "load_rows", lambda some: queries.append(some) or load(some)
    )

    later = process.ledger.payloads()
    later.expect(digests)
    assert [later.get(each) for each in digests[:-2]] == contents[:-2]
    assert len(queries) < 10
    for digest, what in zip(digests[-2:], ("damaged", "missing"), strict=True):
        with pytest.raises(LostBlob, match=what):
            later.get(digest)


def test_a_file_that_changes_while_it_is_saved_is_not_kept(place):
    payload_store, digest = place.open().payload_store, digest_of(b"before")
    with pytest.raises(Failure, match="changed while"):
        payload_store.store_large(digest, packing(digest, io.BytesIO(b"after")), "w_1")
    assert not payload_store.has_large(digest)


@pytest.mark.parametrize("size", [5, 100_000])
def test_running_work_keeps_its_payloads_from_others_until_it_ends(place, size):
    one, other, data = place.open(), place.open(), os.urandom(size)
    other.save(data)
    with one.saving() as payloads:
        digest = payloads.put(data)
        payloads.spill()
        other.release("e_1")
        for each in (one, other):
            each.write(each.ledger.release_ended_work)
        assert other.ledger.payloads().get(digest) == data
    assert (other.payload_store.load(digest), other.read(LedgerTransaction.payload_bytes)) == (
        None,
        0,
    )


def test_a_transaction_that_fails_deletes_no_payload(place):
    process, data = place.open(), os.urandom(100_000)
    (digest,) = process.save(data)
    with pytest.raises(ZeroDivisionError):
        process.write(lambda tx: (tx.holds.release(["e_1"]), 1 / 0))
    process.write(lambda tx: tx.holds.sweep())
    assert process.ledger.payloads().get(digest) == data


def test_a_payload_that_is_saved_again_before_the_sweep_stays(place):
    process, data = place.open(), os.urandom(100_000)
    (digest,) = process.save(data)
    with process.saving() as reader:
        reader.hold_everything()
        process.release("e_1")
        assert process.payload_store.has_large(digest)
        process.save(data, holder="e_2")
    assert process.ledger.payloads().get(digest) == data


def test_a_record_cannot_name_a_payload_that_is_not_there(place):
    process = place.open()
    with process.saving() as payloads, pytest.raises(Failure, match="missing"):
        detail = payloads.put_json({}, [digest_of(b"never saved")])
        process.write(lambda tx: tx.save(payloads, {"e_1": [detail]}))
    assert process.rows("SELECT * FROM holds") == []


def test_a_process_is_alive_until_it_ends_however_many_ask_at_once(place):
    process, *askers = (place.open() for _ in range(4))
    process.write(add_one)
    name = process.ledger.process
    assert all(each.sees_alive(name) for each in (process, *askers))
    assert not askers[0].sees_alive("never was")
    place.processes.pop(0).end()
    eventually(lambda: not askers[0].sees_alive(name))
    all_are_asking = threading.Barrier(3, timeout=30)

    def ask(asker):
        return asker.read(lambda tx: (asker.ledger.alive(name), all_are_asking.wait())[0])

    with ThreadPoolExecutor(3) as pool:
        assert not any(pool.map(ask, askers))


def test_a_newer_format_is_refused(place):
    place.open()
    place.set_format(99)
    with pytest.raises(Failure, match=r"has format 99(.|\n)*Upgrade Counterfoil"):
        place.open()


def test_a_process_stops_writing_once_a_newer_one_has_upgraded_the_ledger(place):
    process = place.open()
    process.write(add_one)
    place.set_format(99)
    for attempt in (partial(process.write, add_one), partial(process.save, b"x" * 100_000)):
        with pytest.raises(Failure, match="newer_ledger"):
            attempt()
    assert not process.payload_store.has_large(digest_of(b"x" * 100_000))


def test_an_older_format_is_migrated_whole_or_not_at_all(place):
    place.open()
    steps = ["CREATE TABLE later (x TEXT)", "not a statement"]
    released = list(schema.MIGRATIONS)
    schema.MIGRATIONS.append(steps)
    try:
        with pytest.raises(Failure):
            place.open()
        steps.pop()
        assert place.open().rows("SELECT x FROM later") == []
    finally:
        schema.MIGRATIONS[:] = released
    with pytest.raises(Failure, match="newer"):
        place.open()


def test_payloads_never_block_the_event_loop_on_another_writer(tmp_path):
    async def main():
        async with LedgerLocation(tmp_path, "here", None).open(create=True) as ledger:
            small, large = b"small", bytes(INLINE_BYTES + 1)
            async with ledger.saving() as payloads, anyio.create_task_group() as savers:
                assert await ledger.with_payloads(threading.get_ident) == threading.get_ident()
                payloads.put(small)
                payloads.spill()
                with closing(sqlite3.connect(tmp_path / "ledger.sqlite3")) as other:
                    other.execute("BEGIN IMMEDIATE")
                    savers.start_soon(ledger.with_payloads, partial(payloads.put, large))
                    await anyio.wait_all_tasks_blocked()
                    assert ledger.payloads().get(digest_of(small)) == small
                    other.rollback()
                await anyio.to_thread.run_sync(
                    eventually, partial(ledger.payloads().is_intact, digest_of(large))
                )

    anyio.run(main)


def test_brief_work_needs_no_thread_and_never_blocks_the_event_loop_on_another_writer(tmp_path):
    def add_and_tell_the_thread(tx):
        add_one(tx)
        return threading.get_ident()

    async def main():
        async with LedgerLocation(tmp_path, "here", None).open(create=True) as ledger:
            threads = []

            async def write():
                threads.append(await ledger.write(add_and_tell_the_thread, brief=True))

            await write()
            with closing(sqlite3.connect(tmp_path / "ledger.sqlite3")) as other:
                other.execute("BEGIN IMMEDIATE")
                async with anyio.create_task_group() as writers:
                    # The first finds the database locked, and the second finds the thread busy.
                    writers.start_soon(write)
                    writers.start_soon(write)
                    await anyio.wait_all_tasks_blocked()
                    other.rollback()
            await write()
            on_the_loop = [thread == threading.get_ident() for thread in threads]
            assert on_the_loop == [True, False, False, True]
            assert await ledger.read(LedgerTransaction.payload_bytes, brief=True) == 4

    anyio.run(main)
