"""Tokens that expire or are revoked, shared between processes that may die."""

import errno
import threading
from contextlib import ExitStack

import pytest

from counterfoil.engine.operations import scheduled_effects
from tests.harness.outbox import eventually
from tests.harness.processes import PATIENCE_SECONDS, Wire, serve_command
from tests.tools.oauth.conftest import ALLOW, age_token, only_api
from tests.tools.oauth.services import Api


def server(rig):
    return Wire([*serve_command(rig), "--config", str(rig.config)])


def test_a_token_is_refreshed_before_it_expires(rig, service, person, authority):
    person.log_in()
    for number in (1, 2):
        age_token(rig, seconds_left=30)
        rig.call("notes_put", text=str(number))
        assert (authority.refreshes, service.notes["alice"]) == (number, str(number))
    rig.restart()
    age_token(rig)
    authority.expire_access_tokens()
    rig.cli("rollback", "last", "--yes")
    assert service.notes["alice"] == "old" and not service.refusals


def test_a_read_that_is_refused_is_made_again(rig, service, person, authority):
    person.log_in()
    for number in (1, 2):
        authority.expire_access_tokens()
        assert rig.call("notes_get") == {"text": "old"}
        assert authority.refreshes == number


def test_a_write_that_is_refused_is_sent_once(rig, service, person, authority):
    # A key would allow an API a second try. A listing would refresh an upstream's token first.
    keyed = 'idempotency = { header = "Key", retention = "24h" }'
    settings = keyed if isinstance(service, Api) else "discover = false"
    rig.configure(service.configuration(settings=settings) + ALLOW)
    person.log_in()
    rig.call("notes_get")
    authority.expire_access_tokens()
    refusal = rig.refused("notes_send", text="new")
    assert refusal.code == "rejected" and "renewed" in refusal.text
    assert (service.refusals, service.writes) == (1, 0)
    rig.call("notes_send", text="new")
    assert (service.refusals, service.writes) == (1, 1)


def test_a_revoked_grant_is_a_missing_secret(rig, service, person, authority):
    person.log_in()
    rig.call("notes_put", text="new")
    authority.revoke_everything()
    for refusal in (rig.refused("notes_send", text="x"), rig.refused("notes_get")):
        assert refusal.code == "missing_secret" and "counterfoil login notes" in refusal.text
    assert authority.refreshes == 1
    assert "counterfoil login notes" in rig.cli("rollback", "last", "--yes", exits=3).output
    person.log_in()
    rig.cli("rollback", "last", "--yes")
    assert service.notes["alice"] == "old"


@only_api
@pytest.mark.parametrize("trouble", ["revoked", "no refresh token", "all refused", "expired early"])
def test_a_scheduled_write_waits_for_a_token_that_works(rig, service, person, authority, trouble):
    def send_due(times):
        for _ in range(times):
            rig.portal.call(scheduled_effects.send_due, rig.engine)
            eventually(lambda: not rig.engine.working)

    rig.configure(service.configuration() + ALLOW + 'delay = "2m"')
    authority.gives_refresh_tokens = trouble != "no refresh token"
    person.log_in()
    effect = rig.call("notes_send", text="new")["effect"]
    service.refuses_everything = trouble == "all refused"
    authority.revoke_everything() if trouble == "revoked" else authority.expire_access_tokens()
    rig.let_pass(121)
    send_due(5)
    assert 0 < service.refusals <= 2
    if trouble != "expired early":
        assert rig.state_of(effect) == "scheduled"
        service.refuses_everything = False
        person.log_in()
        send_due(1)
    assert rig.call("show", id=effect, wait_seconds=30)["state"] == "applied"
    assert (service.notes, service.writes) == ({"alice": "new"}, 1)


@only_api
def test_a_token_that_cannot_be_refreshed_lasts_until_it_expires(rig, service, person, authority):
    authority.gives_refresh_tokens = False
    person.log_in()
    service.refuses_everything = True
    assert rig.refused("notes_get").code == "missing_secret"
    service.refuses_everything = False
    age_token(rig, seconds_left=30)
    rig.call("notes_get")
    person.run("status", "--all-projects")
    age_token(rig)
    person.run("status", "--all-projects", exits=3)
    assert rig.refused("notes_get").code == "missing_secret"


def test_a_service_that_refuses_every_token_is_not_asked_for_ever(rig, service, person, authority):
    person.log_in()
    service.refuses_everything = True
    assert rig.refused("notes_get").code == "missing_secret"
    assert authority.refreshes <= 3


@only_api
def test_an_outage_of_the_authorization_server_loses_nothing(rig, service, person, authority):
    person.log_in()
    authority.is_down = True
    age_token(rig, seconds_left=30)
    rig.call("notes_get")
    age_token(rig)
    assert rig.refused("notes_put", text="new").code == "unavailable"
    authority.is_down = False
    rig.call("notes_put", text="new")
    assert service.notes["alice"] == "new"


@only_api
def test_a_full_disk_does_not_use_up_the_refresh_token(rig, service, person, authority):
    def full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    person.log_in()
    age_token(rig)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("counterfoil.tools.oauth.grants.whole_file", full)
        assert "No space" in rig.refused("notes_get").text
    assert authority.refreshes == 0
    rig.call("notes_get")


@only_api
def test_a_cancelled_call_keeps_the_new_tokens(rig, service, person, authority):
    person.log_in()
    age_token(rig)
    rotated, may_answer = threading.Event(), threading.Event()
    authority.after_refresh = lambda: (rotated.set(), may_answer.wait(PATIENCE_SECONDS))
    call = rig.start("notes_get")
    assert rotated.wait(PATIENCE_SECONDS)
    call.cancel()
    rig.call("list_runs")
    may_answer.set()
    assert rig.call("notes_get") == {"text": "old"} and authority.refreshes == 1


@pytest.mark.slow
def test_two_processes_at_once_refresh_once(rig, service, person, authority):
    person.log_in()
    with ExitStack() as stack:
        servers = [stack.enter_context(server(rig)) for _ in range(2)]
        for each in servers:
            each.call("notes_get")
        authority.expire_access_tokens()
        # The first refresh is held up until the other process has been refused too.
        authority.before_refresh = lambda: eventually(lambda: service.refusals >= 2) and None
        calls = [each.start("notes_get") for each in servers]
        for each, call in zip(servers, calls, strict=True):
            assert each.reply_to(call)["result"]["structuredContent"] == {"text": "old"}
    assert authority.refreshes == 1 and not authority.tokens[0].grant.revoked


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before_refresh", "after_refresh"])
def test_a_process_killed_while_it_refreshes(rig, service, person, authority, moment):
    person.log_in()
    rig.call("notes_put", text="new")
    with server(rig) as doomed:

        def kill():
            setattr(authority, moment, lambda: None)
            doomed.process.kill()
            return 503, {}, []

        setattr(authority, moment, kill)
        age_token(rig)
        doomed.start("notes_get")
        doomed.process.wait(PATIENCE_SECONDS)
    if moment == "after_refresh":
        # The new refresh token died with the process.
        assert rig.refused("notes_get").code == "missing_secret"
        person.log_in()
    rig.cli("rollback", "last", "--yes")
    assert service.notes["alice"] == "old"


@only_api
def test_a_commit_repeats_a_write_whose_token_was_renewed(rig, service, person, authority):
    person.log_in()
    draft = rig.stage({"tool": "notes_send", "arguments": {"text": "new"}})["draft"]
    authority.expire_access_tokens()
    assert rig.call("commit_draft", draft=draft)["status"] == "committed"
    assert (service.refusals, service.writes) == (1, 1)
