"""Writers in different runs do not wait for each other, and what they share stays exact."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count

import pytest

from counterfoil.engine.operations import background_work
from counterfoil.ledger.effects import Effects
from counterfoil.ledger.pauses import Pause
from counterfoil.ledger.postgres import narrow_writes
from counterfoil.ledger.postgres.connection import Connection
from counterfoil.ledger.runs import Runs
from counterfoil.ledger.transactions import Definition, LedgerTransaction, no_queries
from tests.harness.outbox import eventually
from tests.harness.provider import Answer
from tests.harness.rig import ToolError
from tests.tools.http.apis import CHARGES, DOCUMENTS, charge, configuration

BILLING = configuration(CHARGES + DOCUMENTS)
INTENT, RECEIPT = "INSERT INTO effects", "UPDATE effects"


@pytest.fixture
def two(replica, provider, monkeypatch):
    """Makes two replicas for one caller. No background work takes a lock meanwhile."""

    async def nothing(engine, **options):
        pass

    monkeypatch.setattr(background_work, "keep_up", nothing)

    def make(more=""):
        first = replica("a", BILLING + more)
        second = replica("b", BILLING + more, root=first.root)
        assert first.engine and second.engine
        return first, second

    return make


@pytest.fixture
def held_open(monkeypatch):
    """Starts some work, and keeps its narrow transaction with this change from committing."""

    @contextmanager
    def hold(start, change=INTENT):
        real, reached, go_on = narrow_writes._commit, threading.Event(), threading.Event()

        def commit(connection, sql):
            if not reached.is_set() and any(text.startswith(change) for text, _ in sql.changes):
                reached.set()
                assert go_on.wait(60)
            real(connection, sql)

        monkeypatch.setattr(narrow_writes, "_commit", commit)
        try:
            work = start()
            assert reached.wait(30), "It was not a narrow transaction."
            yield work
        finally:
            go_on.set()

    return hold


def charging(rig, amount=40, **more):
    return lambda: rig.start("billing_charge", customer="ana", amount=amount, **more)


def until_one_waits(database):
    eventually(lambda: database.run("SELECT 1 FROM pg_locks WHERE NOT granted"))


def refusal(call):
    with pytest.raises(ToolError) as raised:
        call.result(30)
    return raised.value.code


def assert_sound(rig, database):
    counted = "SELECT bytes = (SELECT coalesce(sum(size), 0) FROM payloads) FROM upkeep"
    assert database.run(counted) == [(True,)]
    assert rig.cli_json("verify")["ok"]


@pytest.mark.parametrize("change", [INTENT, RECEIPT])
def test_one_runs_open_transaction_stops_no_other_run(two, held_open, database, change):
    first, second = two('[[budgets]]\ntool = "billing_charge"\nlimit = 9\n')
    slow = first.begin()
    with held_open(charging(first, run=slow, idempotency_key="slow"), change) as held:
        made = []
        for amount, rig in enumerate((first, second)):
            call = {"run": rig.begin(), "idempotency_key": str(amount)}
            made.append(charge(rig, amount, **call)["effect"])
            assert charge(rig, amount, **call)["status"] == "duplicate"
            made.append(rig.write("large", os.urandom(50_000).hex(), run=call["run"])["effect"])
        made.append(first.another_caller().write("small", "in a run of its own")["effect"])
        assert not held.done()
    last = held.result(30)["effect"]
    # Effects are numbered in the order of their commits, without a gap.
    order = [*made, last] if change == INTENT else [last, *made]
    assert database.run("SELECT seq, id FROM effects ORDER BY seq") == list(enumerate(order, 1))
    numbers = "SELECT seq = (receipt::json ->> 'attempt')::int FROM effects"
    assert set(database.run(numbers)) == {(True,)}
    assert_sound(second, database)


def test_a_call_that_its_service_refuses_waits_for_no_other_run(two, held_open, provider):
    rig, _ = two()
    runs = rig.begin(), rig.begin()
    with held_open(charging(rig, run=runs[0])) as held:
        provider.on("PUT /documents/d", lambda request: Answer(400))
        assert rig.refused("billing_put", name="d", value={}, run=runs[1]).code == "rejected"
    assert (held.result(30)["status"], rig.status_of(runs[1])) == ("applied", "active")


def test_the_event_loop_does_not_wait_for_a_large_calls_payloads(two, monkeypatch):
    rig, _ = two()
    real, threads = Connection.queue, set()

    def queue(*arguments, **named):
        threads.add(threading.get_ident())
        real(*arguments, **named)

    monkeypatch.setattr(Connection, "queue", queue)
    call = {"name": "d", "value": {"text": os.urandom(50_000).hex()}, "idempotency_key": "k"}
    statuses = [rig.call("billing_put", **call)["status"] for _ in range(2)]
    assert statuses == ["applied", "duplicate"]
    assert rig.portal.call(threading.get_ident) not in threads


def test_a_busy_run_does_not_take_the_connections_of_the_others(two, held_open, database):
    rig, _ = two()
    busy, other = rig.begin(), rig.begin()
    with held_open(charging(rig, run=busy)) as held:
        waiting = [charging(rig, amount, run=busy)() for amount in range(14)]
        assert charge(rig, 99, run=other)["status"] == "applied"
    assert {call.result(30)["status"] for call in (held, *waiting)} == {"applied"}
    assert_sound(rig, database)


@pytest.mark.parametrize(("key", "amount"), [("k", 40), ("k", 41), (None, 40)])
def test_a_call_that_races_its_repeat_in_another_run_is_made_once(
    two, held_open, database, provider, key, amount
):
    first, second = two()
    runs, keyed = (first.begin(), second.begin()), {"idempotency_key": key} if key else {}
    with held_open(charging(first, run=runs[0], **keyed)) as held:
        repeat = charging(second, amount, run=runs[1], **keyed)()
        until_one_waits(database)
    if amount == 40:
        assert repeat.result(30)["effect"] == held.result(30)["effect"]
    else:
        assert (held.result(30)["status"], refusal(repeat)) == ("applied", "key_reused")
    assert provider.writes == ["POST /charges"]


def test_the_last_unit_of_a_budget_is_spent_once(two, held_open, database, provider):
    first, second = two('[[budgets]]\ntool = "billing_charge"\nlimit = 2\nthen = "deny"\n')
    charge(second, 1, run=(run := first.begin()))
    with held_open(charging(first, 2, run=run)) as held:
        rival = charging(second, 3, run=run)()
        until_one_waits(database)
    assert (held.result(30)["status"], refusal(rival)) == ("applied", "denied")
    assert [each["amount"] for each in provider.all("/charges")] == [1, 2]
    assert_sound(first, database)


def test_two_calls_that_add_up_a_budget_at_once_count_each_effect_once(two, monkeypatch):
    rig, _ = two('[[budgets]]\ntool = "billing_charge"\nlimit = 3\nthen = "deny"\n')
    charge(rig, 1, run=(run := rig.begin()))
    real, both_have_read, readers = Effects.of_run, threading.Barrier(2, timeout=30), count()

    def of_run(*arguments):
        if (found := real(*arguments)) and next(readers) < 2:
            both_have_read.wait()
        return found

    monkeypatch.setattr(Effects, "of_run", of_run)
    calls = [charging(rig, amount, run=run)() for amount in (2, 3)]
    assert [call.result(30)["status"] for call in calls] == ["applied", "applied"]
    assert refusal(charging(rig, 4, run=run)()) == "denied"


def test_two_runs_that_write_one_resource_each_save_what_they_replace(
    two, held_open, database, provider
):
    first, second = two()
    runs = first.begin(), second.begin()

    def put(rig, number):
        return rig.start("billing_put", name="d", value={"n": number}, run=runs[number])

    with held_open(lambda: put(first, 0)) as held:
        later = put(second, 1)
        until_one_waits(database)
    held.result(30)
    assert second.roll_back(later.result(30)["effect"])["status"] == "recovered"
    # The undo puts the first value back. It would delete a document that it took for new.
    assert provider.writes == ["PUT /documents/d"] * 3


@pytest.mark.parametrize("tools", [("put", "inner_put"), ("inner_put", "put")])
def test_two_runs_do_not_both_schedule_changes_of_which_one_lies_in_the_other(
    two, held_open, database, tools
):
    inner = DOCUMENTS.replace("[tools.", "[apis.billing.tools.inner_")
    inner = inner.replace('tool = "', 'tool = "inner_').replace("/documents/", "/documents/d/")
    first, second = two(inner + '[[policy]]\ntool = "*put"\nthen = "allow"\ndelay = "1h"\n')
    starts = [
        partial(rig.start, f"billing_{tool}", name="d", value={}, run=rig.begin())
        for rig, tool in zip((first, second), tools, strict=True)
    ]
    with held_open(starts[0]) as held:
        rival = starts[1]()
        eventually(lambda: rival.done() or database.run("SELECT 1 FROM pg_locks WHERE NOT granted"))
    assert (held.result(30)["status"], refusal(rival)) == ("scheduled", "conflict")


def test_marking_and_ending_a_run_wait_only_for_that_run(two, held_open, database, provider):
    first, second = two()
    slow, quick = first.begin(), second.begin()
    with held_open(charging(first, 1, run=slow)) as held:
        second.start("checkpoint", run=quick, label="start").result(10)
        ended = second.start("end_run", run=quick, outcome="completed").result(10)
        marking = second.start("checkpoint", run=slow, label="charged")
        until_one_waits(database)
    assert (ended["status"], held.result(30)["status"]) == ("completed", "applied")
    checkpoint = marking.result(30)["checkpoint"]
    later = charge(first, 2, run=slow)["effect"]
    second.cli("rollback", checkpoint, "--yes")
    undone = "SELECT id FROM effects WHERE state = 'compensated'"
    assert database.run(undone) == [(later,)]
    ending = partial(second.start, "end_run", run=(last := first.begin()), outcome="completed")
    with held_open(ending, "UPDATE runs"):
        late = charging(first, 3, run=last)()
        until_one_waits(database)
    assert refusal(late) == "run_closed"
    assert_sound(first, database)


def test_a_call_finds_its_run_while_its_conversation_begins_another(two, monkeypatch):
    rig, _ = two()
    run, real, calls = charge(rig, 1)["run"], Runs.get, count()

    def get(runs, name):
        if (found := real(runs, name)) and next(calls) == 0:
            with ThreadPoolExecutor() as apart:
                apart.submit(rig.begin).result(10)
        return found

    monkeypatch.setattr(Runs, "get", get)
    assert charge(rig, 2)["run"] != run


def test_a_pause_waits_for_what_was_admitted_and_stops_what_was_only_screened(
    two, held_open, database, provider
):
    first, second = two()
    runs = first.begin(), second.begin()
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with held_open(charging(first, 1, run=runs[0])) as held:
        pausing = second.portal.start_task_soon(
            second.engine.ledger.write, lambda tx: tx.pauses.set(Pause(), "ana", paused=True)
        )
        until_one_waits(database)
        late = charging(second, 2, run=runs[1])()
        eventually(lambda: database.run(waiting) == [(2,)])
    pausing.result(30)
    assert (held.result(30)["status"], refusal(late)) == ("applied", "paused")
    assert provider.writes == ["POST /charges"]


def test_two_writes_that_each_fit_the_quota_do_not_both_get_in(two, held_open, database, provider):
    first, second = two('[retention]\nquota = "70kB"\n')
    runs = first.begin(), second.begin()

    def large_charge(rig, run):
        return rig.start("billing_charge", customer=os.urandom(14_000).hex(), amount=1, run=run)

    with held_open(lambda: large_charge(first, runs[0])) as held:
        assert large_charge(second, runs[1]).result(30)["status"] == "applied"
    assert (refusal(held), provider.writes) == ("too_large", ["POST /charges"])
    assert_sound(first, database)


@contextmanager
def saving(rig, data):
    """Gives a function that starts a narrow transaction, in which a record holds the data."""
    ledger = rig.engine.ledger
    with rig.portal.wrap_async_context_manager(ledger.saving()) as payloads:
        digest = payloads.put(data) if isinstance(data, bytes) else data

        async def save(holder):
            await ledger.write(lambda tx: tx.save(payloads, {holder: [digest]}), narrow=no_queries)
            return digest

        yield lambda holder: rig.portal.start_task_soon(save, holder)


def test_a_payload_that_two_store_at_once_is_counted_once(two, held_open):
    first, second = two()
    with saving(first, b"same") as one, saving(second, b"same") as other:
        with held_open(lambda: one("e_1"), "INSERT INTO holds") as held:
            other("e_2").result(30)
        held.result(30)
    assert first.portal.call(first.engine.ledger.read, LedgerTransaction.payload_bytes) == 4


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_prune_waits_for_a_new_hold_and_then_keeps_its_payload(two, held_open, database, size):
    first, second = two()
    with saving(first, data := os.urandom(size)) as save:
        digest = save("e_1").result(30)
    with saving(first, digest) as save:
        with held_open(lambda: save("e_2"), "INSERT INTO holds") as held:
            write = second.engine.ledger.write
            pruning = second.portal.start_task_soon(write, lambda tx: tx.holds.release(["e_1"]))
            until_one_waits(database)
        held.result(30), pruning.result(30)
    assert second.engine.ledger.payloads().get(digest) == data


UNDECLARED = (
    lambda tx: tx.sql.execute("DELETE FROM aliases"),
    lambda tx: tx.entries.head("r_other"),
    lambda tx: tx.effects.with_key("someone", "tool", "key"),
    lambda tx: list(tx.effects.after(0)),
    lambda tx: (tx.define(new := Definition(1)), tx.definition(new.digest)),
)


def test_a_transaction_that_does_more_than_it_declared_waits_for_the_whole_ledger(
    two, held_open, database
):
    first, second = two()
    write = partial(second.engine.ledger.write, narrow=no_queries)
    for amount, work in enumerate(UNDECLARED):
        with held_open(charging(first, amount)) as held:
            writing = second.portal.start_task_soon(write, work)
            until_one_waits(database)
            assert not writing.done()
        writing.result(30), held.result(30)


def test_a_replica_that_has_lost_only_its_lock_writes_no_more_under_that_name(two, database):
    rig, _ = two()
    charge(rig, 1)
    name, pinned = rig.engine.ledger.process, rig.engine.ledger.pinned()

    async def write():
        await pinned.write(no_queries, narrow=no_queries)

    rig.portal.call(write)
    database.run(
        "SELECT pg_terminate_backend(pid, 30000) FROM pg_locks "
        "WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'"
    )
    assert rig.portal.start_task_soon(write).exception(30).code == "ledger_unavailable"
    assert charge(rig, 2)["status"] == "applied"
    assert rig.engine.ledger.process != name


def test_calls_share_the_connections_that_a_full_server_has_given(two, database):
    rig, _ = two()
    runs = [rig.begin() for _ in range(10)]
    database.server.admin(f"ALTER DATABASE {database.name} CONNECTION LIMIT 3")
    try:
        calls = [charging(rig, amount, run=run)() for amount, run in enumerate(runs)]
        assert {call.result(30)["status"] for call in calls} == {"applied"}
    finally:
        database.server.admin(f"ALTER DATABASE {database.name} CONNECTION LIMIT -1")


@pytest.mark.parametrize("names_its_run", [False, True])
def test_a_write_takes_few_round_trips(two, monkeypatch, names_its_run):
    rig, _ = two()
    run = {"run": rig.begin()} if names_its_run else {}
    rig.write("a", "1", **run)
    real, trips = Connection._answers, []
    monkeypatch.setattr(Connection, "_answers", lambda self: trips.append(self) or real(self))
    rig.write("a", "2", **run)
    assert len(trips) <= 6
