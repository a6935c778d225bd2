"""Starting, limits, health and stopping."""

import json
import signal
import socket
import sys
from contextlib import ExitStack
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from mcp import MCPError

from counterfoil import config
from counterfoil.server.http.address import Address
from counterfoil.support.errors import Failure
from tests.harness.team import Served, bearer

ACCEPT = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("words", "exits", "cause"),
    [
        (("--http", "127.0.0.1:0"), 1, "counterfoil token create"),
        (("--http", "0.0.0.0:0", "--no-auth"), 2, "only with --http on loopback"),
        (("--no-auth",), 2, "only with --http on loopback"),
        (("--http", "8000"), 2, "a host and a port"),
        (("--http", "http://127.0.0.1:8000"), 2, "a host and a port"),
        (("--http", "127.0.0.1:70000"), 2, "a host and a port"),
    ],
)
def test_it_refuses_to_start(rig, words, exits, cause):
    assert cause in rig.cli("serve", rig.root, *words, exits=exits).output


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ('http.url = "team.example"', "an address such as https://"),
        ('http.url = "https://team.example/mcp/"', "leave out /mcp"),
        ('http.url = "https://me:dummy-secret@team.example"', "cannot hold a user"),
        ('telemetry.endpoint = "http://127.0.0.1:4318/v1/traces"', "leave out /v1/traces"),
        (
            'telemetry = { endpoint = "http://127.0.0.1:1", headers.Key = "dummy-secret\\nx" }',
            "one line of ASCII",
        ),
    ],
)
def test_a_mistyped_setting_is_named_and_not_quoted(rig, setting, cause):
    rig.configure(f"{setting}\n")
    said = rig.cli("check", rig.root, "--config", rig.config, exits=1).output
    assert cause in said and "dummy-secret" not in said


def test_a_pasted_header_loses_its_line_break(rig):
    pasted = 'headers.Authorization = "Bearer dummy\\n"\n'
    rig.configure(
        f'[telemetry]\nendpoint = "http://127.0.0.1:1"\n{pasted}'
        f'[[alerts]]\nwebhook = "http://127.0.0.1:1"\n{pasted}'
    )
    read = config.load(rig.config, {}).general
    assert read.telemetry.headers == read.alerts[0].headers == {"Authorization": "Bearer dummy"}


def test_its_url_may_be_an_ipv6_address(office, rig):
    rig.configure('[http]\nurl = "https://[2001:db8::1]:8443/"\n')
    person, host = office.member("ops", "operator"), "[2001:db8::1]:8443"
    assert person.call("open_review")["url"] == f"https://{host}/#/inbox"
    headers = {"Host": host, "Origin": f"https://{host}"}
    assert person.http.post("/api/pulse", json={}, headers=headers).status_code == 200


def test_a_port_in_use_is_named(rig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        where = f"127.0.0.1:{taken.getsockname()[1]}"
        refused = rig.cli("serve", rig.root, "--http", where, "--no-auth", exits=1)
    assert "Nothing can listen on 127.0.0.1" in refused.output


def test_another_site_or_name_is_refused_even_with_a_token(office, rig):
    rig.configure('[http]\nurl = "https://team.example"')
    http = office.member("ops", "operator").http
    for headers, status in (
        ({"Host": "rebound.example"}, 421),
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "https://team.example", "Host": "team.example"}, 200),
        ({"Origin": "https://team.example"}, 200),
    ):
        assert http.post("/api/pulse", json={}, headers=headers).status_code == status
        assert (http.post("/mcp", json={}, headers=headers).status_code == status) == (status > 200)
    assert http.get("/readyz", headers={"Host": "pod-7"}).status_code == 200
    assert Address("0.0.0.0", 8000, None).guard.allows_host("any.example")


def test_a_request_past_the_size_limit_is_refused_and_bad_json_harms_nothing(office, rig):
    rig.configure('[http]\nmax_request = "200KB"')
    agent = office.member("bot", "agent")
    assert agent.post("write_file", path="a.txt", content="x" * 200_000).status_code == 413
    chunks = (b" " * 50_000 for _ in range(5))
    assert agent.http.post("/mcp", content=chunks, headers=ACCEPT).status_code == 413
    modern = {**ACCEPT, "Mcp-Protocol-Version": "2026-07-28"}
    for body in (b"[" * 100_000, b"\xff\xfe", b"", json.dumps([1]).encode()):
        for headers in (ACCEPT, modern):
            assert agent.http.post("/mcp", content=body, headers=headers).status_code == 400
    assert agent.write("b.txt", "x" * 190_000)["status"] == "applied"
    assert [each.name for each in rig.root.iterdir()] == ["b.txt"]


def test_one_caller_past_its_rate_is_told_when_to_return_and_slows_no_other(office, rig):
    rig.configure("[http]\nrequests_per_minute = 3")
    hasty, other = office.member("hasty", "agent"), office.member("other", "agent")
    replies = [hasty.post("write_file", path=f"{n}.txt", content="x") for n in range(5)]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 429, 429]
    assert 0 < int(replies[-1].headers["retry-after"]) <= 20
    assert len(list(rig.root.iterdir())) == 3
    assert other.post("list_runs").status_code == 200


def test_with_its_ledger_out_of_reach_it_is_alive_but_not_ready(office, monkeypatch):
    agent = office.member("bot", "agent")

    async def unreachable(work, **options):
        raise Failure("ledger_unavailable", "The ledger at db.internal cannot be used.")

    monkeypatch.setattr(office.first.engine.ledger.store, "read", unreachable)
    assert agent.http.get("/healthz").status_code == 200
    assert agent.http.get("/readyz").status_code == 503
    refused = agent.post("list_runs")
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert "db.internal" not in refused.text


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send a child SIGTERM.")
def test_a_signal_lets_the_call_under_way_finish_and_takes_no_other(office, rig, provider):
    held = provider.hold("POST /charges")
    office.issue("bot", "agent")
    with Served("--state", rig.state, "--config", rig.config) as served:
        agent = office.member("bot", at=served)
        agent.portal.call(agent.client.list_tools)
        under_way = agent.start("billing_charge", customer="c1", amount=1)
        held.wait()
        served.process.send_signal(signal.SIGTERM)
        while (ready := agent.http.get("/readyz")).status_code == 200:
            pass
        assert ready.json() == {"status": "shutting_down"}
        assert agent.post("billing_charge", customer="c2", amount=2).status_code == 503
        held.release()
        assert under_way.result(60)["status"] == "applied"
        assert (served.process.wait(60), served.errors()) == (0, "")
    assert provider.writes == ["POST /charges"]


def test_with_no_auth_there_is_no_page_for_an_agent_to_approve_itself_on(office, rig):
    with Served(rig.root, "--state", rig.state, "--no-auth") as served:
        anyone = office.holder(None, at=served)
        assert anyone.roll_back(anyone.write("a.txt", "x")["run"])["status"] == "recovered"
        assert anyone.http.post("/api/inbox", json={}).status_code == 404
        assert anyone.http.get("/mcp", headers={"Host": "rebound.example"}).status_code == 421


def test_a_callers_open_requests_are_limited_in_size_together(office, rig):
    rig.configure('[http]\nmax_request = "100KB"')
    agent, other = office.member("bot", "agent"), office.member("other", "agent")
    with pytest.raises(MCPError, match=r"A request may be at most 97\.7 KiB"):
        agent.write("a.txt", "x" * 100_000)
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    message["params"] = {"name": "write_file", "arguments": {"path": "a", "content": "x" * 90_000}}
    with ExitStack() as waiting:
        # Each write waits for the lock, and so its request stays open.
        lock = agent.portal.wrap_async_context_manager
        waiting.enter_context(lock(office.first.engine.catalogue.lender.begin(None)))
        body = json.dumps(message).encode()
        statuses = []
        for _ in range(5):
            connection = HTTPConnection(urlsplit(agent.url).netloc, timeout=30)
            waiting.callback(connection.close)
            connection.request("POST", "/mcp", body, {**ACCEPT, **bearer(agent.token)})
            statuses.append(waiting.enter_context(connection.getresponse()).status)
        assert statuses == [200, 200, 200, 200, 429]
        assert other.post("list_runs", label="x" * 90_000).status_code == 200
