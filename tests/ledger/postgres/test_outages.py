"""A replica that loses its connection to the ledger, at each moment that matters."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest

from counterfoil.engine.effects import delayed_receipts
from counterfoil.engine.operations import background_work
from counterfoil.ledger.postgres import connection, locks, pool
from counterfoil.ledger.postgres.connection import Connection
from counterfoil.ledger.store import Disconnected
from counterfoil.ledger.transactions import Definition, no_queries
from counterfoil.support.postgres_urls import Address
from counterfoil.support.values import digest_of
from tests.harness.outbox import eventually
from tests.harness.provider import Answer
from tests.harness.rig import ToolError, step
from tests.tools.http.apis import CHARGES, charge, configuration, failed_charge, latest, without

BILLING = configuration(CHARGES)
ALWAYS = float("inf")


@pytest.fixture(autouse=True)
def _quiet(monkeypatch):
    """Nothing waits for the ledger to come back, and no background work meets a fault first."""

    async def nothing(engine, **options):
        pass

    monkeypatch.setattr(background_work, "keep_up", nothing)
    monkeypatch.setattr(delayed_receipts, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(pool, "_REST_SECONDS", 0)


@pytest.fixture
def cut(link, database):
    @contextmanager
    def off():
        link.drop_request(times=ALWAYS)
        database.cut_off()
        yield
        link.heal()

    return off


@pytest.fixture
def pair(replica, link, provider):
    """Two replicas for one caller. The first reaches the ledger by the link."""
    first = replica("a", BILLING, port=link.port)
    second = replica("b", BILLING, root=first.root)
    first.call("list_runs")
    second.call("list_runs")
    return first, second


class Held:
    """The provider takes a charge, and holds it before or after it acts."""

    def __init__(self, provider, line="POST /charges", **how):
        self._hold = provider.hold(line, **how)

    def start(self, rig, tool="billing_charge", **arguments):
        self._call = rig.start(tool, **(arguments or {"customer": "ana", "amount": 40}))
        self._hold.wait()

    def failure(self):
        self._hold.release()
        with pytest.raises(ToolError) as raised:
            self._call.result(30)
        return raised.value


def lose_commit(link, monkeypatch, after, *, loses, hang=False):
    """Strike the COMMIT of the next transaction that has a statement starting with `after`."""
    real, armed = Connection.queue, []

    def queue(self, statement, *rest, **named):
        if statement.startswith(after) and not armed:
            armed.append(self)
        if statement == "COMMIT" and armed == [self]:
            armed.append("spent")
            self.flush()
            (link.drop_reply if loses == "reply" else link.drop_request)(hang=hang)
        real(self, statement, *rest, **named)

    monkeypatch.setattr(Connection, "queue", queue)


def test_without_its_ledger_a_replica_sends_nothing_and_later_serves_again(pair, cut, provider):
    with cut():
        error = failed_charge(pair[0])
    assert (error.code, provider.writes) == ("ledger_unavailable", [])
    assert charge(pair[0])["status"] == "applied"


def test_a_connection_that_died_while_idle_costs_no_call(pair, database):
    run = charge(pair[0])["run"]
    database.cut_off()
    assert charge(pair[0], 41)["run"] == run


@pytest.mark.parametrize(
    ("loses", "hang"), [("request", False), ("reply", False), ("request", True)]
)
def test_an_intent_whose_commit_got_no_answer_is_not_sent_and_frees_its_key(
    replica, link, provider, monkeypatch, loses, hang
):
    # With no lookup, only the replica's own word can show that it was never sent.
    rig = replica("a", configuration(without(CHARGES, "lookup")), port=link.port)
    rig.call("list_runs")
    lose_commit(link, monkeypatch, "INSERT INTO effects", loses=loses, hang=hang)
    with monkeypatch.context() as briefly:
        briefly.setattr(connection, "SILENCE_SECONDS", 1 if hang else 45)
        error = failed_charge(rig, idempotency_key="k")
    assert (error.code, provider.writes) == ("ledger_unavailable", [])
    assert "Nothing was changed" not in error.text
    assert charge(rig, idempotency_key="k")["status"] == "applied"
    states = [each["state"] for each in rig.call("list_effects")["effects"]]
    assert states == ["applied", *(["not_sent"] if loses == "reply" else [])]
    assert provider.writes == ["POST /charges"]
    assert rig.cli_json("verify")["ok"]


@pytest.mark.parametrize("loses", ["request", "reply"])
def test_a_receipt_whose_commit_got_no_answer_is_recorded_once(pair, link, monkeypatch, loses):
    monkeypatch.setattr(delayed_receipts, "PATIENCE_SECONDS", 30)
    lose_commit(link, monkeypatch, "UPDATE effects", loses=loses)
    shown = pair[1].call("show", id=charge(pair[0])["effect"])
    assert [each["event"] for each in shown["history"]] == ["intent", "applied"]


@pytest.mark.parametrize(("answer", "state"), [(None, "applied"), (Answer(400), "absent")])
def test_its_open_intent_becomes_unknown_until_its_receipt_arrives(
    pair, cut, provider, answer, state
):
    first, second = pair
    held = Held(provider, acts_first=False, answer=answer)
    held.start(first)
    assert latest(second)["state"] == "in_flight"
    with cut():
        assert latest(second)["state"] == "unknown"
        assert failed_charge(second).code == "outcome_unknown"
        assert held.failure().code == "outcome_unknown"
    shown = first.call("show", id=latest(second)["effect"])
    assert (shown["state"], provider.writes) == (state, ["POST /charges"])
    assert "arrived late" in shown["receipt"]["evidence"]
    assert second.cli_json("status")["needs_attention"] == []
    assert second.cli_json("verify")["ok"]


def test_a_receipt_that_arrives_after_a_rollback_is_only_evidence(pair, database, provider):
    first, second = pair
    held = Held(provider, acts_first=True)
    held.start(first)
    database.cut_off()
    second.cli("rollback", latest(second)["effect"], "--yes")
    assert held.failure().code == "already_undone"
    shown = second.call("show", id=provider.all("/charges")[0]["reference"])
    last = shown["history"][-1]
    assert (shown["state"], last["event"], last["verdict"]) == (
        "compensated",
        "late_receipt",
        "applied",
    )
    assert second.cli_json("verify")["ok"]


def test_an_effect_that_happens_after_it_was_called_absent_is_flagged_and_can_be_undone(
    pair, database, provider
):
    first, second = pair
    held = Held(provider, acts_first=False)
    held.start(first)
    database.cut_off()
    second.let_pass(3600)
    effect = latest(second)
    assert effect["state"] == "absent"
    assert "had been called absent" in held.failure().text
    assert second.status_of(effect["run"]) == "needs_attention"
    second.cli("rollback", effect["run"], "--yes")
    assert provider.writes == ["POST /charges", "POST /refunds"]
    assert second.cli_json("verify")["ok"]


def test_a_commit_that_another_replica_has_finished_does_not_go_on(pair, database, provider):
    first, second = pair
    steps = [step("billing_charge", customer="ana", amount=amount) for amount in (1, 2, 3)]
    draft = first.stage(*steps)["draft"]
    held = Held(provider, acts_first=True)
    held.start(first, "commit_draft", draft=draft)
    assert second.status_of(draft) == "running"
    database.cut_off()
    assert second.call("commit_draft", draft=draft)["status"] == "committed"
    assert "may have been made" in held.failure().text
    assert [each["amount"] for each in provider.all("/charges")] == [1, 2, 3]
    assert first.call("commit_draft", draft=draft)["status"] == "committed"
    assert second.cli_json("verify")["ok"]


def test_a_rollback_that_another_replica_has_finished_does_not_go_on(replica, database, provider):
    text = BILLING + '[[policy]]\ntool = "rollback"\nthen = "allow"\n'
    first = replica("a", text)
    second = replica("b", text, root=first.root)
    run = first.begin()
    for amount in (1, 2, 3):
        charge(first, amount)
    plan = first.call("plan_rollback", target=run)["plan"]
    held = Held(provider, acts_first=True, line="POST /refunds")
    held.start(first, "rollback", plan=plan)
    database.cut_off()
    assert second.call("rollback", plan=plan)["status"] == "recovered"
    assert "Part of the rollback may" in held.failure().text
    assert provider.count("POST /refunds") == 3
    assert (first.status_of(run), second.cli_json("verify")["ok"]) == ("recovered", True)


def test_a_replica_that_stalls_in_a_write_does_not_hold_the_others_up(pair, monkeypatch):
    first, second = pair
    monkeypatch.setattr(locks, "STALL_SECONDS", 1)
    stalled, go_on = threading.Event(), threading.Event()

    def stall(tx):
        stalled.set()
        go_on.wait(30)
        tx.sql.execute("DELETE FROM runs")

    writing = first.portal.start_task_soon(first.engine.ledger.write, stall)
    assert stalled.wait(30)
    monkeypatch.setattr(locks, "STALL_SECONDS", 20)
    run = second.begin()
    go_on.set()
    assert writing.exception(30).code == "ledger_unavailable"
    assert first.status_of(run) == "active"


def test_a_replica_that_stalls_while_saving_a_copy_does_not_keep_others_from_it(pair, monkeypatch):
    first, second = pair
    monkeypatch.setattr(locks, "STALL_SECONDS", 1)
    data, stalled, go_on = b"x" * 100_000, threading.Event(), threading.Event()

    class Stalling(io.BytesIO):
        def read(self, size):
            if self.tell():
                stalled.set()
                go_on.wait(60)
            return super().read(size)

    with ThreadPoolExecutor() as apart:
        payload_store = first.engine.ledger.store.payload_store
        saving = apart.submit(payload_store.store_large, digest_of(data), Stalling(data), "w_1")
        try:
            assert stalled.wait(30)
            monkeypatch.setattr(locks, "STALL_SECONDS", 20)
            second.write("large", data.decode())
        finally:
            go_on.set()
    assert saving.exception().code == "ledger_unavailable"


@pytest.mark.parametrize("narrow", [None, no_queries])
@pytest.mark.parametrize("loses", ["request", "reply"])
def test_a_replica_ends_a_lost_session_that_the_server_still_keeps(
    pair, link, monkeypatch, loses, narrow
):
    rig, link.lingers = pair[0], True
    monkeypatch.setattr(locks, "STALL_SECONDS", 600)
    ledger, other, run = rig.engine.ledger, pair[1].engine.ledger, rig.begin()
    name = ledger.process
    lose_commit(link, monkeypatch, "INSERT INTO definitions", loses=loses)
    write = partial(ledger.write, lambda tx: tx.define(Definition(1)), narrow=narrow)
    assert rig.portal.start_task_soon(write).exception(30).code == "ledger_unavailable"
    made = rig.start("billing_charge", customer="ana", amount=1, run=run).result(15)["effect"]
    assert rig.portal.call(other.read, lambda tx: tx.effects[made].intent.process) != name
    eventually(lambda: not rig.portal.call(other.read, lambda tx: other.alive(name)))


def test_refusing_work_of_a_former_name_does_not_cost_the_present_one(pair, database):
    rig = pair[0]
    ledger = rig.engine.ledger
    write = partial(ledger.pinned().write, no_queries, narrow=no_queries)
    rig.portal.call(write)
    database.cut_off()
    charge(rig, 1)
    name = ledger.process
    assert rig.portal.start_task_soon(write).exception(30).code == "ledger_unavailable"
    charge(rig, 2)
    assert ledger.process == name


def test_after_an_outage_calls_get_connections_of_their_own_again(link, database):
    address = Address(database.server.url(database.name, port=link.port), "the test", "url")
    refused = threading.Event()

    def connect(is_spare):
        try:
            return Connection(address, is_spare)
        except Disconnected:
            refused.set()
            raise

    with closing(pool.Pool(connect, 2)) as shared, ThreadPoolExecutor() as apart:
        lend = partial(shared.transaction, Connection.flush)
        ask = partial(shared.query, "SELECT 1", ())
        with pytest.raises(Disconnected), lend() as only:
            link.drop_request(times=ALWAYS)
            waiting = apart.submit(ask)
            assert refused.wait(30)
            eventually(lambda: not shared._connecting)
            only.execute("SELECT 1")
        assert isinstance(waiting.exception(30), Disconnected)
        link.heal()
        with lend():
            assert apart.submit(ask).result(10) == [(1,)]


def test_a_replica_stops_writing_once_a_newer_one_has_migrated_the_ledger(pair, database, provider):
    database.run("UPDATE format SET number = 99")
    assert (failed_charge(pair[0]).code, provider.writes) == ("newer_ledger", [])


def test_what_was_acknowledged_survives_a_crash_whatever_the_servers_default(replica, database):
    server = database.server
    server.admin(f"ALTER DATABASE {database.name} SET synchronous_commit = off")
    try:
        rig = replica("a")
        effect = rig.write("a", "1")["effect"]
        server.crash()
        server.start()
    finally:
        server.admin(f"ALTER DATABASE {database.name} RESET synchronous_commit")
    assert database.run("SELECT id, state FROM effects") == [(effect, "applied")]
    assert rig.roll_back(effect)["status"] == "recovered"
