"""After a rate limit, nothing is sent to that API until its time, and no work is lost by it."""

import re
import time
from datetime import UTC, datetime
from email.utils import formatdate
from itertools import pairwise

import pytest

from counterfoil.engine.operations import scheduled_effects
from counterfoil.ledger.shared_values import LedgerValues
from counterfoil.ledger.store import DISK_FULL, unusable
from counterfoil.tools.remote.service import rate_limits
from tests.harness.processes import PROGRAM, Wire
from tests.harness.provider import Answer
from tests.harness.rig import step, writing
from tests.tools.http.apis import (
    CHARGES,
    DOCUMENTS,
    KEYED,
    charge,
    failed_charge,
    latest,
    roll_back,
)

WAIT = re.compile(r"wait of ([\d,]+) s, until \d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


def limit(seconds=60, status=429):
    return Answer(status, {"message": "Slow down. " * 100}, {"Retry-After": seconds})


def put(rig, name, **more):
    return rig.call("billing_put", name=name, value={"text": "new"}, **more)


def putting(name):
    return step("billing_put", name=name, value={"text": "new"})


def wait_in(text):
    return int(WAIT.search(str(text))[1].replace(",", ""))


def reset_in(seconds, remaining=0):
    return {"X-RateLimit-Remaining": remaining, "X-RateLimit-Reset": int(time.time()) + seconds}


@pytest.mark.parametrize(
    "refusal",
    [
        lambda _: limit(status=429),
        lambda _: limit(status=403),
        lambda _: Answer(403, {"message": "No."}, reset_in(60)),
        lambda _: Answer(403, {"message": "You have exceeded a secondary rate limit."}),
    ],
    ids=["429", "403", "reset time", "words alone"],
)
def test_one_refusal_stops_every_kind_of_step_until_its_time(rig, api, provider, clock, refusal):
    api(settings='rate_limit_wait = "60s"')
    for name in "abcde":
        put(rig, name)
    charge(rig)
    draft = rig.stage(putting("f"))["draft"]
    plan = rig.call("plan_rollback", target=latest(rig)["run"], only=["billing/documents/a"])[
        "plan"
    ]
    provider.received.clear()
    provider.on(".*", refusal)
    errors = [
        rig.refused("plan_rollback", target="last"),
        rig.refused("billing_get_charge", id="id1"),
        rig.refused("billing_put", name="g", value={}),
        failed_charge(rig, 41),
        rig.refused("stage_draft", steps=[putting("h")]),
        rig.refused("commit_draft", draft=draft),
        rig.refused("rollback", plan=plan),
    ]
    assert {each.code for each in errors} == {"rate_limited"}
    assert all(wait_in(each) > 15 for each in errors)
    assert WAIT.search(rig.cli("rollback", "last", "--yes", exits=3).output)
    assert len(provider.received) == 1

    provider.heal()
    clock.skipped += 61
    assert rig.call("commit_draft", draft=draft)["status"] == "committed"
    assert rig.call("rollback", plan=plan)["status"] == "recovered"
    assert sorted(provider.records["/documents"]) == list("bcdef")


def test_other_processes_keep_the_wait_and_other_accounts_do_not(rig, api, provider, monkeypatch):
    provider.on(".*", limit(600), times=1)
    with Wire([*PROGRAM, "serve", "--state", rig.state, "--config", rig.config]) as server:
        server.reply_to(server.start("billing_get_charge", id="c"))
    # The fake clock is still at its start, so the saved time would seem to be in the future.
    monkeypatch.setattr("counterfoil.tools.remote.service.pacing.time", time.time)
    assert failed_charge(rig).code == "rate_limited" and len(provider.received) == 1
    monkeypatch.setenv("BILLING_TOKEN", "dummy-token-of-another-account")
    rig.restart()
    assert charge(rig)["status"] == "applied"


@pytest.mark.parametrize(
    ("met_by", "stands"), [("DELETE /documents/c", "abc"), ("GET /documents/c", "ab")]
)
def test_a_rollback_that_meets_a_long_wait_says_when_and_can_be_repeated(
    rig, api, provider, clock, met_by, stands
):
    def refuse_from_now(request):
        if request.method == "GET" and provider.get("/documents/c"):
            return provider.serve(request)
        provider.received.clear()
        provider.on(".*", limit())
        return limit()

    rig.write("notes.txt", "new")
    for name in "abcde":
        run = put(rig, name)["run"]
    provider.on(met_by, refuse_from_now)
    result = roll_back(rig, run, exits=3)
    failed = [each for each in result["steps"] if each["status"] != "undone"]
    assert result["status"] == "needs_attention" and len(failed) == 3
    assert all(wait_in(each["detail"]) == 60 for each in failed)
    assert sorted(provider.records["/documents"]) == list(stands) and provider.received == []
    assert not (rig.root / "notes.txt").exists()

    assert WAIT.search(rig.cli("rollback", run, "--yes", exits=3).output)
    assert provider.received == []
    provider.heal()
    clock.skipped += 61
    assert roll_back(rig, run)["status"] == "recovered" and provider.all("/documents") == []
    assert len(provider.writes) == len(stands)


def test_a_partial_rollback_need_not_wait(rig, api, provider):
    put(rig, "a")
    rig.write("notes.txt", "new")
    provider.on(".*", limit())
    assert WAIT.search(str(roll_back(rig, "last", "--partial", exits=3)["conflicts"]))
    assert provider.get("/documents/a") and not (rig.root / "notes.txt").exists()


def test_a_short_wait_is_sat_out_and_an_edit_made_during_it_is_kept(rig, api, provider, clock):
    def refuse_and_edit(request):
        provider.put("/documents/a", {"text": "mine"})
        return limit(5)

    api(settings="etags = false")
    provider.on("PUT /documents/b", limit(5), times=1)
    assert rig.commit(*map(putting, "abc"))["status"] == "committed"
    provider.on("DELETE /documents/c", limit(5), times=1)
    provider.on("DELETE /documents/a", refuse_and_edit, times=1)
    roll_back(rig, exits=3)
    assert provider.records["/documents"] == {"a": {"text": "mine"}}
    assert round(clock.skipped) == 15


def test_a_commit_that_meets_a_long_wait_stops_and_goes_on_later(rig, api, provider, clock):
    draft = rig.stage(writing("notes.txt", "new"), *map(putting, "abc"))["draft"]
    provider.on("PUT /documents/b", limit(), times=1)
    assert wait_in(rig.refused("commit_draft", draft=draft)) == 60
    assert provider.received[-1].line == "PUT /documents/b"
    clock.skipped += 61
    assert rig.call("commit_draft", draft=draft)["status"] == "committed"
    assert [each[-1] for each in provider.writes] == list("abbc") and rig.text("notes.txt") == "new"


def test_an_approved_call_outlasts_an_outage_and_a_wait(rig, api, provider, clock):
    api(DOCUMENTS + '[[policy]]\ntool = "billing_put"\nthen = "approve"')
    draft = put(rig, "a")["draft"]
    provider.on(".*", Answer(502))
    assert rig.refused("commit_draft", draft=draft).code == "unavailable"
    provider.on(".*", limit())
    assert wait_in(rig.approve(draft).output) == 60
    provider.heal()
    clock.skipped += 61
    assert rig.call("commit_draft", draft=draft)["status"] == "committed"
    assert provider.writes == ["PUT /documents/a"]


def test_a_lookup_waits_too_and_its_write_stays_unknown_meanwhile(rig, api, provider, clock):
    api(CHARGES, KEYED)
    provider.then("POST /charges", limit(status=503))
    error = failed_charge(rig)
    assert error.code == "outcome_unknown" and wait_in(error) == 60
    rig.let_pass(3600)
    assert rig.call("reconcile")["totals"]["unknown"] == 1
    assert failed_charge(rig).code == "outcome_unknown" and len(provider.received) == 1
    clock.skipped += 61
    assert rig.call("reconcile")["effects"][0]["state"] == "applied"
    assert len(provider.all("/charges")) == 1


def test_a_scheduled_write_is_sent_once_the_wait_is_over(rig, api, provider, clock):
    api(CHARGES + DOCUMENTS + '[[policy]]\ntool = "billing_charge"\nthen = "allow"\ndelay = "2m"')
    effect = charge(rig)["effect"]
    provider.on(".*", limit(), times=1)
    rig.refused("billing_get_charge", id="c")
    rig.let_pass(121)
    rig.portal.call(scheduled_effects.send_due, rig.engine)
    assert rig.state_of(effect) == "scheduled" and provider.writes == []
    clock.skipped += 61
    rig.portal.call(scheduled_effects.send_due, rig.engine)
    rig.call("show", id=effect, wait_seconds=30)
    assert len(provider.all("/charges")) == 1


def test_a_scheduled_write_that_meets_the_limit_itself_waits_too(rig, api, provider, clock):
    api(CHARGES + DOCUMENTS + '[[policy]]\ntool = "billing_charge"\nthen = "allow"\ndelay = "2m"')
    effect = charge(rig)["effect"]
    provider.on("POST .*", limit(), times=1)
    rig.let_pass(121)
    rig.portal.call(scheduled_effects.send_due, rig.engine)
    while not provider.writes or rig.state_of(effect) == "in_flight":
        rig.portal.call(scheduled_effects.send_due, rig.engine)
    assert rig.state_of(effect) == "scheduled" and provider.all("/charges") == []
    clock.skipped += 61
    rig.portal.call(scheduled_effects.send_due, rig.engine)
    assert rig.call("show", id=effect, wait_seconds=30)["state"] == "applied"
    assert len(provider.all("/charges")) == 1
    rig.cli("verify")


@pytest.mark.on_postgres
def test_another_host_on_the_same_ledger_keeps_the_wait(rig, api, provider, tmp_path):
    provider.on(".*", limit(600), times=1)
    with Wire([*PROGRAM, "serve", "--state", tmp_path / "other", "--config", rig.config]) as other:
        other.reply_to(other.start("billing_get_charge", id="c"))
    assert failed_charge(rig).code == "rate_limited" and len(provider.received) == 1


def test_writes_are_paced_across_servers_and_reads_are_not(rig, api, provider, clock):
    api(settings='write_interval = "1s"')
    times = []
    provider.on("PUT .*|DELETE .*", lambda each: times.append(clock()) or provider.serve(each))
    run, other = rig.begin(), rig.another_agent()
    for agent, name in zip((rig, other, rig), "abc", strict=True):
        put(agent, name, run=run)
    roll_back(rig, run)
    assert [round(later - earlier, 2) for earlier, later in pairwise(times)] == [1] * 5


def test_a_limit_that_names_no_time_is_given_longer_and_longer(rig, api, provider, clock):
    times = []
    provider.on(".*", lambda _: times.append(clock()) or Answer(429))
    for _ in range(4):
        assert rig.refused("billing_get_charge", id="c").code == "rate_limited"
    assert [round(later - earlier) for earlier, later in pairwise(times)] == [1, 2, 4, 8]


@pytest.mark.parametrize("mishap", ["a wrong header", "a clock put back"])
def test_no_mishap_shuts_an_api_off_for_good(rig, api, provider, clock, mishap):
    provider.on(".*", limit("Fri, 01 Jan 2100 00:00:00 GMT"), times=1)
    assert failed_charge(rig).code == "rejected" and failed_charge(rig).code == "rate_limited"
    clock.skipped += {"a wrong header": 3601, "a clock put back": -86400}.get(mishap, 0)
    assert charge(rig)["status"] == "applied"


def test_a_wait_is_kept_where_it_cannot_be_saved(rig, api, provider, monkeypatch):
    async def refuse(*_):
        raise unusable("here", DISK_FULL)

    monkeypatch.setattr(LedgerValues, "update", refuse)
    provider.on(".*", limit())
    for _ in range(2):
        assert rig.refused("billing_get_charge", id="c").code == "rate_limited"
    assert len(provider.received) == 1


def test_a_missing_permission_is_no_rate_limit(rig, api, provider):
    provider.on("GET /charges/c", Answer(403, {"message": "Forbidden"}, reset_in(3000, 4999)))
    assert rig.refused("billing_get_charge", id="c").code == "rejected"
    assert charge(rig)["status"] == "applied"


THEN = 1_700_000_000


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": formatdate(THEN + 90, usegmt=True)}, 90),
        ({"x-ratelimit-reset": f"{THEN + 90}", "x-ratelimit-remaining": "0"}, 90),
        ({"x-ratelimit-reset": f"{THEN + 90}", "x-ratelimit-remaining": "7"}, None),
        ({"x-rate-limit-reset": f"{THEN + 90}000"}, 90),
        ({"x-ratelimit-reset": datetime.fromtimestamp(THEN + 90, UTC).isoformat()}, 90),
        ({"ratelimit-reset": "90"}, 90),
        ({"retry-after": "1.5", "ratelimit-reset": "90"}, 1.5),
        *(({"retry-after": each}, None) for each in ("", "soon", "-5", "nan", "1e999", "9" * 400)),
    ],
)
def test_a_time_is_read_in_its_usual_forms_by_the_services_own_clock(headers, seconds):
    assert rate_limits.wait_seconds({**headers, "date": formatdate(THEN, usegmt=True)}) == seconds
