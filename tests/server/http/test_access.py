"""Every route and tool, with no token, a wrong one and each role."""

import pytest
from mcp import MCPError

from counterfoil.console import calls
from counterfoil.server import ledger_tools
from tests.harness.rig import writing

LOOKING = {"list_runs", "list_effects", "list_drafts", "show", "open_review"}
TOOLS = {
    "approver": LOOKING,
    "operator": LOOKING | {"plan_rollback", "rollback", "reconcile", "discard_draft"},
}
READING = {"pulse", "inbox", "stats", "runs", "drafts", "show", "review", "attachment"}
READING |= {"context", "parts", "changes", "rows", "picture", "history"}
CALLS = {
    "agent": set(),
    "approver": READING | {"approve", "deny"},
    "operator": READING
    | {"commit", "discard", "reconcile", "resolve", "pause", "plan", "compare", "rollback"},
}


def listed(member):
    return {tool.name for tool in member.portal.call(member.client.list_tools).tools}


def test_no_route_or_tool_answers_without_an_active_token(office, rig):
    tools = listed(office.member("bot", "agent"))
    revoked, rotated = office.issue("gone", "operator"), office.issue("old", "agent")
    expired = office.issue("late", "approver", lifetime_seconds=3600)
    rig.cli("token", "revoke", "gone")
    rig.cli("token", "rotate", "old")
    office.first.let_pass(3601)
    good = office.tokens["bot"]
    wrong = good[:-1] + ("0" if good[-1] != "0" else "1")
    for token in (None, "nonsense", wrong, good.upper(), revoked, rotated, expired):
        stranger = office.holder(token)
        replies = [stranger.post(tool, path="a.txt", content="x") for tool in tools]
        replies += [
            stranger.http.post(f"/api/{name}", json={}) for name in (*calls.CALLS, "session")
        ]
        replies += [stranger.http.request(verb, "/mcp") for verb in ("GET", "DELETE")]
        assert {reply.status_code for reply in replies} == {401}
        assert all(reply.headers["www-authenticate"].startswith("Bearer") for reply in replies)
    assert list(rig.root.iterdir()) == []


def test_a_refusal_names_the_slip_and_never_the_secret(office):
    secret, http = office.issue("ops", "operator"), office.holder(None).http
    for header, cause in (
        (secret, "`Bearer ` before it"),
        (f"Bearer Bearer {secret}", "once"),
        (f'Bearer "{secret}"', "nothing else around it"),
        (f"Bearer {secret[:-3]}", "whole secret"),
        ("Bearer ${TOKEN}", "whole secret"),
        (f"Bearer cft_{'0' * 64}", "not known here"),
    ):
        for route in ("/mcp", "/api/pulse"):
            reply = http.post(route, json={}, headers={"Authorization": header})
            assert reply.status_code == 401
            assert cause in reply.text and secret[4:20] not in reply.text


def test_what_needs_no_token_tells_nothing_of_the_ledger(office):
    office.member("bot", "agent").write("a.txt", "x")
    stranger = office.holder(None).http
    assert stranger.get("/healthz").json() == {"status": "alive"}
    assert stranger.get("/readyz").json() == {"status": "ready"}
    page = stranger.get("/")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "bot" not in page.text
    for path in ("/mcp/", "/api/inbox", "/%2e%2e/page.py", "/ledger.sqlite3"):
        assert stranger.get(path).status_code == 404


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_each_role_is_offered_its_tools_and_refused_the_rest(office, mode):
    agent = office.member("bot", "agent", mode=mode)
    everything = listed(agent)
    assert everything > {"write_file", "read_text_file", *(t.name for t in ledger_tools.TOOLS)}
    members = {role: office.member(role, role, mode=mode) for role in TOOLS}
    for role, member in {**members, "agent": agent}.items():
        allowed = TOOLS.get(role, everything)
        assert listed(member) == allowed
        for tool in everything:
            code = member.refused(tool, no_such_argument=1).code
            assert code == ("invalid_arguments" if tool in allowed else "denied"), (role, tool)


def test_each_role_makes_its_calls_of_the_page_and_no_other(office):
    assert CALLS["approver"] | CALLS["operator"] == set(calls.CALLS)
    for role, allowed in CALLS.items():
        member = office.member(role, role)
        for name in calls.CALLS:
            reply = member.http.post(f"/api/{name}", json={"no_such_argument": 1})
            assert reply.status_code == (422 if name in allowed else 403), (role, name)


def test_an_agent_neither_sees_nor_touches_what_is_in_anothers_run(office, rig):
    one, other = office.member("one", "agent"), office.member("other", "agent")
    run = one.begin("secret goal")
    checkpoint = one.call("checkpoint", run=run, label="here")["checkpoint"]
    effect = one.write("a.txt", "mine", idempotency_key="k")["effect"]
    draft = one.stage(writing("b.txt", "staged"))["draft"]
    plan = one.call("plan_rollback", target=run)["plan"]
    one.call("reconcile")

    attempts = [
        ("show", {"id": each}) for each in (run, checkpoint, effect, draft, plan, "last", "r_")
    ]
    attempts += [("plan_rollback", {"target": t}) for t in (run, checkpoint, effect, draft, "last")]
    attempts += [
        ("rollback", {"plan": plan}),
        ("commit_draft", {"draft": draft}),
        ("discard_draft", {"draft": draft}),
        ("stage_draft", {"draft": draft, "steps": [writing("c.txt", "x")]}),
        ("read_text_file", {"path": "b.txt", "draft": draft}),
        ("write_file", {"path": "c.txt", "content": "x", "run": run}),
        ("write_file", {"path": "c.txt", "content": "x", "depends_on": [effect]}),
        ("checkpoint", {"run": run, "label": "x"}),
        ("end_run", {"run": run, "outcome": "failed"}),
        ("reconcile", {"target": effect}),
        ("list_effects", {"run": run}),
        ("list_runs", {"cursor": run}),
        ("open_review", {"id": draft}),
    ]
    for tool, arguments in attempts:
        assert other.refused(tool, **arguments).code == "not_found", (tool, arguments)
    for name in ("runs", "effects", "drafts"):
        assert other.call(f"list_{name}")[name] == []
    with pytest.raises(MCPError, match="No run"):
        other.portal.call(other.client.get_prompt, "explain_run", {"run": run})
    assert other.write("d.txt", "theirs", idempotency_key="k")["run"] != run
    assert sorted(each.name for each in rig.root.iterdir()) == ["a.txt", "d.txt"]

    other.write("a.txt", "overwritten")
    (conflict,) = one.call("plan_rollback", target=run)["conflicts"]
    assert conflict["reason"].endswith(" of other.")


def test_an_agent_rolls_back_its_own_run_and_an_operator_anyones(office, rig):
    agent, operator = office.member("bot", "agent"), office.member("ops", "operator")
    assert agent.roll_back(agent.write("a.txt", "1")["run"])["status"] == "recovered"
    by_tool, by_page = agent.write("b.txt", "2")["effect"], agent.write("c.txt", "3")["effect"]
    assert operator.roll_back(by_tool)["status"] == "recovered"
    plan = operator.page("plan", target=by_page)["plan"]
    assert operator.page("rollback", plan=plan)["status"] == "recovered"
    assert list(rig.root.iterdir()) == []
    assert {run["caller"] for run in operator.call("list_runs")["runs"]} == {"bot", "ops"}

    operator.page("pause", paused=True)
    assert agent.refused("write_file", path="d.txt", content="4").code == "paused"
    assert rig.cli_json("verify")["ok"]


def test_a_call_without_a_run_joins_its_callers_on_any_replica(office):
    here = office.member("bot", "agent")
    there = office.member("bot", at=office.another_replica())
    automatic = here.write("a.txt", "1")["run"]
    assert there.write("b.txt", "2")["run"] == automatic
    named = here.begin()
    assert there.write("c.txt", "3")["run"] == named
    there.begin("a second")
    assert named in here.refused("write_file", path="d.txt", content="4").text
    office.first.let_pass(16 * 60)
    assert here.write("d.txt", "4")["run"] not in (automatic, named)
    assert here.status_of(named) == "abandoned"


def test_open_review_gives_the_teams_address_and_no_token(office, rig):
    rig.configure('[http]\nurl = "https://counterfoil.example/team/"')
    agent = office.member("bot", "agent")
    run = agent.begin()
    assert agent.call("open_review", id=run)["url"] == f"https://counterfoil.example/team/#/{run}"


def test_another_agents_hidden_work_is_not_undone_or_described_but_stands_again(office, rig):
    one, other = office.member("one", "agent"), office.member("other", "agent")
    first = one.write("a.txt", "x")
    later = other.call("delete_path", path="a.txt")
    one.roll_back(first["run"])
    report = other.roll_back(later["run"])
    assert first["effect"] in report["residue"][0]["detail"] and first["run"] not in str(report)
    assert (rig.text("a.txt"), one.state_of(first["effect"])) == ("x", "applied")
    one.roll_back(first["run"])
    assert not (rig.root / "a.txt").exists()
