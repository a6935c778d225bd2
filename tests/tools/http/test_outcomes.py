"""What a reply, or the lack of one, is taken to mean, and what is sent again."""

import json

import pytest

from counterfoil.engine.operations import reconciliation, recovery, scheduled_effects
from counterfoil.tools.remote.service import paging
from tests.harness.crashing import crash
from tests.harness.outbox import eventually
from tests.harness.provider import Answer
from tests.harness.rig import step
from tests.tools.http.apis import (
    CHARGES,
    DOCUMENTS,
    KEYED,
    TOKEN,
    charge,
    failed_charge,
    latest,
    roll_back,
    without,
)

NO_LOOKUP = without(CHARGES, "lookup")


@pytest.mark.parametrize(
    ("status", "state"),
    [
        *((each, "rejected") for each in (301, 400, 409, 429)),
        *((each, "unknown") for each in (303, 408, 503)),
    ],
)
def test_a_write_without_a_key_is_sent_once_whatever_the_status(rig, api, provider, status, state):
    provider.on("POST .*", Answer(status, {"error": "No."}, {"Retry-After": "0"}))
    assert f"answered {status}" in failed_charge(rig).text
    assert latest(rig)["state"] == state and provider.writes == ["POST /charges"]


def test_a_200_is_not_proof(rig, api, provider):
    provider.put("/charges/c", {"id": "c", "amount": 400})
    provider.on("POST /charges", Answer(200, {"id": "c", "amount": 40}))
    error = failed_charge(rig)
    assert error.code == "mismatched" and '"amount":400' in error.text
    assert rig.status_of(latest(rig)["run"]) == "needs_attention"
    assert roll_back(rig)["status"] == "recovered" and provider.all("/refunds")


def test_a_read_back_may_lag(rig, api, provider):
    provider.on("GET /charges/.*", Answer(404), times=2)
    assert charge(rig)["status"] == "applied"


@pytest.mark.parametrize("answer", [Answer(503), Answer(403)])
def test_what_was_accepted_but_not_read_back_is_never_absent(rig, api, provider, answer):
    api(CHARGES, KEYED)
    provider.on("GET /charges/.*", answer)
    provider.on("GET /charges", Answer(200, {"data": []}))
    assert "could not be read back" in failed_charge(rig).text
    rig.let_pass(3600)
    assert failed_charge(rig).code == "outcome_unknown"
    provider.heal()
    assert charge(rig)["result"] == provider.all("/charges")[0]
    assert provider.writes == ["POST /charges"]


HOUR = 3600


def settled_late(rig, provider, how):
    """Leave a charge unknown for an hour, and let someone other than its agent find it applied."""
    provider.on("GET /charges.*", Answer(403))
    assert failed_charge(rig).code == "outcome_unknown"
    effect = latest(rig)["effect"]
    rig.let_pass(HOUR)
    provider.heal()
    if how == "by the server":
        eventually(lambda: rig.state_of(effect) == "applied")
    else:
        rig.call("reconcile", target=effect)
    assert rig.state_of(effect) == "applied"
    return effect


@pytest.mark.parametrize("how", ["by the server", "by reconcile"])
@pytest.mark.parametrize("seconds", [0, 19 * HOUR])
def test_a_retry_is_a_duplicate_whoever_found_the_outcome(brisk, rig, api, provider, how, seconds):
    effect = settled_late(rig, provider, how)
    for pause in (seconds, 300):
        rig.let_pass(pause)
        again = charge(rig)
        assert (again["status"], again["effect"]) == ("duplicate", effect)
    assert provider.writes == ["POST /charges"]
    rig.let_pass(400)
    assert charge(rig)["status"] == "applied" and len(provider.all("/charges")) == 2


def test_the_next_days_call_is_no_retry_of_one_that_was_settled_late(rig, api, provider):
    settled_late(rig, provider, "by reconcile")
    rig.let_pass(23 * HOUR)
    assert charge(rig)["status"] == "applied" and len(provider.all("/charges")) == 2


def test_a_fresh_key_repeats_a_call_that_was_settled_late(rig, api, provider):
    settled_late(rig, provider, "by reconcile")
    assert charge(rig, idempotency_key="second")["status"] == "applied"
    assert len(provider.all("/charges")) == 2


def test_a_lost_reply_that_the_call_itself_settled_awaits_no_retry(rig, api, provider, proxy):
    proxy.drop_reply(b"POST")
    assert charge(rig)["status"] == "applied"
    rig.let_pass(HOUR)
    assert charge(rig)["status"] == "applied" and len(provider.all("/charges")) == 2


def test_a_202_stays_unknown_until_it_is_done(rig, api, provider):
    provider.on("POST /charges", Answer(202, {"id": "c"}))
    assert "not done yet" in failed_charge(rig).text
    provider.put("/charges/c", {"amount": 40})
    assert rig.call("reconcile")["effects"][0]["state"] == "applied"


@pytest.mark.parametrize(
    "answer",
    [
        Answer(200, b"<html>Please log in</html>"),
        Answer(201, b'{"id": "c', {"Content-Length": 500}),
        Answer(201, {"id": "c", "padding": "x" * 3000}),
        Answer(201, b"[" * 900 + b"]" * 900),
        Answer(201, b"not gzip", {"Content-Encoding": "gzip"}),
    ],
    ids=["html", "cut", "large", "deep", "garbled"],
)
def test_a_reply_that_cannot_be_used_is_settled_by_the_lookup(rig, api, provider, answer):
    api(CHARGES, 'max_reply = "2kB"')
    provider.then("POST /charges", answer)
    assert [charge(rig)["result"]] == provider.all("/charges")


def test_a_call_can_say_how_to_read_its_reply(rig, api, provider):
    api(
        '[tools.drop]\nclass = "compensatable"\ninput = { id = "string" }\nundo.tool = "drop"\n'
        'undo.arguments.id = "x"\ncall.method = "DELETE"\ncall.path = "/things/{{ args.id }}"\n'
        'call.applied_when = "response.status == 404"\n'
        'call.rejected_when = "response.body.ok == false"'
    )
    assert rig.call("billing_drop", id="gone")["status"] == "applied"
    provider.on("DELETE .*", Answer(200, {"ok": False, "error": "not_allowed"}))
    error = rig.refused("billing_drop", id="kept")
    assert error.code == "rejected" and "not_allowed" in error.text


def test_a_lost_request_is_sent_again_only_once_it_is_absent(rig, api, proxy, provider):
    proxy.drop_request(b"POST")
    assert "counts as absent in" in failed_charge(rig).text
    first = latest(rig)["effect"]
    rig.let_pass(31)
    assert charge(rig)["status"] == "applied"
    assert rig.state_of(first) == "absent" and len(provider.all("/charges")) == 1


@pytest.mark.parametrize(
    "answer",
    [Answer(404, {"data": []}), Answer(500), Answer(200, {"items": []}), Answer(200, b"<html>")],
)
def test_a_lookup_that_fails_shows_nothing(rig, api, proxy, provider, answer):
    proxy.drop_reply(b"POST")
    provider.on("GET /charges", answer)
    failed_charge(rig)
    rig.let_pass(3600)
    (found,) = rig.call("reconcile")["effects"]
    assert found["state"] == "unknown" and "Looking for it failed" in found["evidence"]


def test_without_absent_after_nothing_is_ever_absent(rig, api, proxy):
    api(CHARGES.replace(', absent_after = "30s"', ""))
    proxy.drop_request(b"POST")
    failed_charge(rig)
    rig.let_pass(10**6)
    assert rig.call("reconcile")["totals"]["unknown"] == 1


@pytest.mark.parametrize("loss", ["drop_request", "drop_reply"])
def test_a_service_that_ignores_the_filter_gets_no_other_charge_refunded(
    rig, api, proxy, provider, loss
):
    charge(rig, idempotency_key="another")
    provider.on("GET /charges", lambda _: Answer(200, {"data": provider.all("/charges")}))
    getattr(proxy, loss)(b"POST")
    if loss == "drop_reply":
        assert charge(rig, idempotency_key="mine")["result"]["id"] == "id2"
    else:
        assert "do not hold this effect's id" in failed_charge(rig, idempotency_key="mine").text


@pytest.mark.parametrize("style", ["link", "cursor", "endless"])
def test_a_lookup_reads_every_page(rig, api, proxy, provider, style, monkeypatch):
    monkeypatch.setattr(paging, "MAX_PAGES", 5)
    cursor = ', more = "response.body.more", next.after = "{{ response.body.last }}"'
    matches = (
        f'"response.body.data.filter(c, c.reference == effect.id)"{cursor * (style == "cursor")}'
    )
    api(CHARGES.replace('"response.body.data"', matches))

    def page(request):
        number = int(request.query.get("after", 0)) + 1
        last = number == 3 and style != "endless"
        data = provider.all("/charges") if last else [{"reference": "another"}]
        # The host is wrong, as it often is behind a proxy. Nothing listens there.
        link = f'<http://127.0.0.1:9/v1/charges?after={number}>; rel="next", </x>; rel="last"'
        headers = {} if last or style == "cursor" else {"Link": link}
        return Answer(200, {"data": data, "more": not last, "last": number}, headers)

    provider.on("GET /charges", page)
    proxy.drop_reply(b"POST")
    if style == "endless":
        assert "first 5 pages" in failed_charge(rig).text
    else:
        assert charge(rig)["status"] == "applied" and provider.count("GET /charges") == 3


def test_a_duplicate_that_the_lookup_finds_is_residue(rig, api, provider):
    provider.on("POST .*", lambda r: provider.serve(r) and provider.serve(r) and Answer(502))
    assert "2 matches" in charge(rig)["residue"][0]


def test_a_lost_put_is_settled_by_its_verify(rig, api, proxy, provider):
    proxy.drop_reply(b"PUT")
    assert rig.call("billing_put", name="d", value={"a": 1})["result"] == {"a": 1}
    assert rig.roll_back("last")["status"] == "recovered" and not provider.all("/documents")


def test_a_lost_reply_is_fetched_under_the_same_key(rig, api, proxy, provider):
    api(NO_LOOKUP, KEYED)
    provider.keys = {}
    proxy.drop_reply(b"POST", times=2)
    assert [charge(rig)["result"]] == provider.all("/charges")
    assert len(provider.writes) == 3 and len(provider.keys) == 1
    proxy.drop_reply(b"POST")
    roll_back(rig)
    assert len(provider.all("/refunds")) == 1 and len(provider.keys) == 2


def test_a_provider_that_ignores_its_keys_is_looked_at_first(rig, api, proxy, provider):
    api(CHARGES, KEYED)
    proxy.drop_reply(b"POST")
    assert charge(rig)["status"] == "applied" and provider.writes == ["POST /charges"]


def test_a_refused_repeat_says_nothing_of_the_first_request(rig, api, provider):
    api(NO_LOOKUP, KEYED)
    provider.on("POST .*", Answer(409, "In progress"))
    provider.then("POST .*", Answer(504))
    assert failed_charge(rig).code == "outcome_unknown"
    assert failed_charge(rig).code == "outcome_unknown"


def test_a_keyed_write_is_retried_after_a_429(rig, api, provider):
    api(CHARGES, KEYED)
    provider.on("POST .*", Answer(429), times=2)
    assert charge(rig)["status"] == "applied" and len(provider.all("/charges")) == 1


def test_a_repeated_call_resends_under_the_first_key_and_reconcile_does_not(
    rig, api, proxy, provider
):
    api(NO_LOOKUP, KEYED)
    provider.keys = {}
    proxy.drop_reply(b"POST", times=99)
    failed_charge(rig)
    first, sent = latest(rig), len(provider.writes)
    proxy.heal()
    rig.restart()
    assert rig.call("reconcile")["totals"]["unknown"] == 1
    rig.cli("pause")
    assert failed_charge(rig).code == "paused" and len(provider.writes) == sent
    rig.cli("resume")
    held = provider.hold("POST .*")
    repeat = rig.start("billing_charge", customer="ana", amount=40)
    held.wait()
    assert rig.status_of(first["run"]) == "retrying"
    held.release()
    assert repeat.result(30)["effect"] == first["effect"]
    assert repeat.result()["status"] == "applied" and charge(rig)["status"] == "duplicate"
    assert rig.status_of(first["run"]) == "active" and len(provider.all("/charges")) == 1
    assert rig.cli_json("verify")["problems"] == []
    assert roll_back(rig, first["effect"])["status"] == "recovered"


def test_a_read_is_retried_and_waits_as_long_as_it_is_asked_to(rig, api, provider, clock):
    provider.put("/charges/c", {"amount": 1})
    provider.on("GET .*", Answer(429, headers={"Retry-After": "7"}), times=1)
    provider.on("GET .*", Answer(503), times=1)
    assert rig.call("billing_get_charge", id="c") == {"amount": 1} and round(clock.skipped) == 7
    provider.on("GET .*", Answer(502))
    assert rig.refused("billing_get_charge", id="c").code == "unavailable"
    provider.heal()
    assert rig.refused("billing_get_charge", id="none").code == "not_found"
    assert provider.count("GET .*") == 3 + 4 + 1


def test_an_unknown_effect_holds_back_its_run_until_it_is_resolved(rig, api, proxy, provider):
    api(NO_LOOKUP)
    run, other = rig.begin(), rig.begin()
    draft = rig.stage(step("write_file", path="b", content=""), run=run)["draft"]
    proxy.drop_reply(b"POST")
    failed_charge(rig, run=run)
    effect = latest(rig)["effect"]
    for error in (
        failed_charge(rig, 50, run=run),
        rig.refused("write_file", path="a", content="", run=run),
        rig.refused("commit_draft", draft=draft),
    ):
        assert error.code == "outcome_unknown" and effect in error.text
    assert not list(rig.root.iterdir()) and len(provider.writes) == 1
    rig.write("c", "", run=other)
    result = json.dumps(provider.all("/charges")[0])
    rig.cli("resolve", effect, "--as", "applied", "--reason", "Seen.", "--result", result)
    assert rig.call("commit_draft", draft=draft)["status"] == "committed"
    roll_back(rig, run)
    assert provider.all("/refunds")[0]["charge"] == "id1"


def test_the_next_write_goes_ahead_if_evidence_has_turned_up(rig, api, proxy, provider):
    proxy.drop_reply(b"POST")
    provider.on("GET /charges", Answer(200, {"data": []}), times=1)
    failed_charge(rig)
    assert charge(rig, 50)["status"] == "applied" and len(provider.all("/charges")) == 2


def test_ending_a_run_looks_once_more(rig, api, proxy, provider):
    run = rig.begin()
    proxy.drop_reply(b"POST")
    provider.on("GET /charges", Answer(200, {"data": []}), times=1)
    failed_charge(rig)
    assert rig.call("end_run", run=run, outcome="completed")["status"] == "completed"


def test_a_scheduled_effect_waits_behind_an_unknown_one(rig, api, proxy, provider):
    api(NO_LOOKUP + DOCUMENTS + '[[policy]]\ntool = "billing_put"\nthen = "allow"\ndelay = "1m"')
    later = rig.call("billing_put", name="d", value={})["effect"]
    proxy.drop_request(b"POST")
    failed_charge(rig)
    rig.let_pass(61)
    rig.portal.call(scheduled_effects.send_due, rig.engine)
    assert rig.state_of(later) == "scheduled"
    unknown = rig.call("list_effects", state="unknown")["effects"][0]["effect"]
    rig.cli("resolve", unknown, "--as", "absent", "--reason", "Looked.")
    rig.portal.call(scheduled_effects.send_due, rig.engine)
    assert eventually(lambda: rig.state_of(later) == "applied")


def test_a_slow_call_delays_no_other_run(rig, api, provider):
    slow, quick = rig.begin(), rig.begin()
    held = provider.hold("POST /charges")
    waiting = rig.start("billing_charge", customer="slow", amount=1, run=slow)
    held.wait()
    charge(rig, run=quick)
    rig.commit(step("billing_put", name="d", value={}, run=quick))
    assert roll_back(rig, quick)["status"] == "recovered" and not waiting.done()
    held.release()
    assert waiting.result(30)["status"] == "applied"


def test_a_slow_scheduled_effect_delays_no_other_run(brisk, rig, api, provider):
    api(CHARGES + '[[policy]]\ntool = "billing_charge"\nthen = "allow"\ndelay = "1ms"')
    held = provider.hold("POST /charges")
    slow = charge(rig, 1, run=rig.begin())["effect"]
    held.wait()
    quick = charge(rig, 2, run=rig.begin())["effect"]
    assert eventually(lambda: rig.state_of(quick) == "applied")
    assert rig.state_of(slow) == "in_flight"
    held.release()


def test_a_dead_processs_slow_service_delays_nobody_for_long(rig, api, provider, monkeypatch):
    monkeypatch.setattr(recovery, "PATIENCE_SECONDS", 0.05)
    write = provider.hold("POST /charges")
    lookup = provider.hold("GET /charges", times=9)
    waiting = rig.start("billing_charge", customer="ana", amount=1)
    write.wait()
    # This server now sees the effect as an orphan.
    rig.engine.working.clear()
    assert latest(rig)["state"] == "unknown"
    write.release()
    lookup.release()
    assert waiting.result(30)["status"] == "applied"


def test_two_writes_to_one_thing_take_turns(rig, api, provider):
    api(DOCUMENTS, "etags = false")
    provider.put("/documents/d", {"n": 0})
    held = provider.hold("PUT .*")
    first = rig.start("billing_put", name="d", value={"n": 1})
    held.wait()
    second = rig.another_agent().start("billing_put", name="d", value={"n": 2})
    eventually(lambda: provider.count("GET .*") == 2)
    held.release()
    first.result(30)
    roll_back(rig, second.result(30)["effect"])
    assert provider.get("/documents/d") == {"n": 1}


def test_a_yes_that_is_read_back_late_and_wrong_is_mismatched(rig, api, provider):
    provider.on("GET .*", Answer(503))
    assert failed_charge(rig).code == "outcome_unknown"
    provider.heal()
    provider.get("/charges/id1")["amount"] = 400
    assert rig.call("reconcile")["effects"][0]["state"] == "mismatched"
    assert roll_back(rig)["status"] == "recovered" and provider.all("/refunds")


def test_an_empty_yes_that_is_read_back_late_and_wrong_is_mismatched(rig, api, provider):
    provider.on("PUT .*", lambda _: provider.on("GET .*", Answer(503)) or Answer(204))
    assert rig.refused("billing_put", name="d", value={"a": 1}).code == "outcome_unknown"
    provider.heal()
    assert rig.call("reconcile")["effects"][0]["state"] == "mismatched"


@pytest.mark.parametrize("answer", [Answer(202), Answer(201, b"Created")])
def test_a_yes_without_an_id_is_never_absent(rig, api, provider, answer):
    provider.on("POST .*", answer)
    failed_charge(rig)
    rig.let_pass(3600)
    assert failed_charge(rig).code == "outcome_unknown" and len(provider.writes) == 1
    provider.put("/charges/c", {"id": "c", "amount": 40, "reference": latest(rig)["effect"]})
    assert charge(rig)["result"]["id"] == "c"


@pytest.mark.parametrize("filters", [False, True])
def test_a_lone_match_without_the_id_counts_only_if_the_filter_works(
    rig, api, proxy, provider, filters
):
    provider.put("/charges/theirs", {"id": "theirs", "amount": 40})

    def listing(request):
        found = provider.serve(request).body["data"] if filters else provider.all("/charges")
        return Answer(200, {"data": [{"id": each["id"]} for each in found]})

    provider.on("GET /charges", listing)
    if filters:
        proxy.drop_reply(b"POST")
        assert charge(rig)["result"] == {"id": "id1"}
    else:
        proxy.drop_request(b"POST")
        assert "do not hold this effect's id" in failed_charge(rig).text


def test_other_credentials_neither_call_a_write_absent_nor_resend_it(
    rig, api, proxy, provider, monkeypatch
):
    api(CHARGES, KEYED)
    proxy.drop_request(b"POST", times=99)
    failed_charge(rig)
    proxy.heal()
    for token, state in (("another-account", "unknown"), (TOKEN, "absent")):
        monkeypatch.setenv("BILLING_TOKEN", token)
        rig.restart()
        rig.let_pass(3600)
        assert rig.call("reconcile")["effects"][0]["state"] == state
        if state == "unknown":
            assert "other credentials" in failed_charge(rig).text and not provider.writes


def test_a_rule_that_now_denies_a_call_stops_its_resend(rig, api, provider):
    api(NO_LOOKUP, KEYED)
    provider.on("POST .*", Answer(504))
    failed_charge(rig)
    provider.heal()
    api(f'{NO_LOOKUP}[[policy]]\nwhen = "args.amount > 10"\nthen = "deny"\n', KEYED)
    refusal = failed_charge(rig)
    assert refusal.code == "denied" and not provider.all("/charges")
    assert "not known whether" in refusal.text and latest(rig)["state"] == "unknown"


@pytest.mark.parametrize("again", ["called", "staged"])
def test_a_rule_that_now_holds_a_call_holds_its_resend(rig, api, provider, again):
    api(NO_LOOKUP, KEYED)
    provider.on("POST .*", Answer(504))
    failed_charge(rig)
    provider.heal()
    api(f'{NO_LOOKUP}[[policy]]\ntool = "billing_charge"\nthen = "approve"\n', KEYED)
    first = latest(rig)["effect"]
    same = step("billing_charge", customer="ana", amount=40)
    held = charge(rig) if again == "called" else rig.commit(same)
    assert held["status"] == "awaiting_approval" and not provider.all("/charges")
    assert "may not have arrived" in rig.approve().output
    assert rig.state_of(first) == "applied" and len(provider.all("/charges")) == 1


def test_a_run_is_reconciling_while_evidence_is_sought(rig, api, provider):
    provider.on("POST .*", Answer(504))
    failed_charge(rig)
    run, held = latest(rig)["run"], provider.hold("GET .*")
    seeking = rig.start("reconcile")
    held.wait()
    assert [each["run"] for each in rig.call("list_runs", status="reconciling")["runs"]] == [run]
    held.release()
    assert seeking.result(30)["totals"]["unknown"] == 1
    assert rig.status_of(run) == "needs_attention"


def test_a_run_stops_reconciling_when_the_process_that_did_it_dies(rig, api, provider):
    provider.on("POST .*", Answer(504))
    failed_charge(rig)
    crash(rig, reconciliation.reconcile_target, at="after commit")
    assert rig.status_of(latest(rig)["run"]) == "needs_attention"
