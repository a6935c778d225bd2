"""Work that was done or approved for one account never reaches another."""

import pytest

from tests.tools.oauth.conftest import ALLOW, grant_files, only_api


@pytest.mark.parametrize("told_by", ["token", "read"])
def test_another_account_cannot_undo_even_by_force(rig, service, person, authority, told_by):
    if told_by == "read":
        authority.names_the_user = False
        rig.configure(service.configuration(service.account) + ALLOW)
    person.log_in()
    effect = rig.call("notes_put", text="new")["effect"]
    assert "as bob" in person.log_in("bob")
    # Nothing but the account tells Bob's note from the one that was written.
    service.notes["bob"] = "new"
    assert rig.call("notes_me")["user"] == "bob"
    assert "wrong_backend" in str(rig.call("plan_rollback", target="last"))
    assert "as alice" in rig.cli("rollback", "last", "--yes", "--force", effect, exits=3).output
    person.log_in()
    rig.cli("rollback", "last", "--yes")
    assert service.notes == {"alice": "old", "bob": "new"}


def test_a_new_login_to_an_unnamed_account_takes_force(rig, service, person, authority):
    authority.names_the_user = False
    assert "does not say which account" in person.log_in()
    first = rig.call("notes_put", text="first")["effect"]
    second = rig.call("notes_put", text="second")["effect"]
    authority.expire_access_tokens()
    rig.cli("rollback", second, "--yes")
    person.log_in()
    assert "nothing tells" in rig.cli("rollback", first, "--yes", exits=3).output
    assert service.notes["alice"] == "first"
    rig.cli("rollback", first, "--yes", "--force", first)
    assert service.notes["alice"] == "old"


@only_api
@pytest.mark.parametrize("expression", ["response.body.absent", "[response.body.user, null]"])
def test_a_read_that_names_no_account_is_reported(rig, service, person, expression):
    rig.configure(service.configuration(service.account.replace("response.body.user", expression)))
    assert "counts as unknown" in person.log_in(exits=1)


@only_api
def test_a_draft_is_not_sent_to_another_account(rig, service, person):
    person.log_in()
    draft = rig.stage({"tool": "notes_send", "arguments": {"text": "new"}})["draft"]
    person.log_in("bob")
    assert rig.refused("commit_draft", draft=draft).code == "stale"
    assert not service.writes


@only_api
def test_approved_work_waits_for_the_login(rig, service, person):
    rig.configure(service.configuration())
    person.log_in()
    draft = rig.call("notes_send", text="new")["draft"]
    person.run("logout", "notes")
    assert "counterfoil login notes" in rig.approve(draft).output
    person.log_in()
    rig.call("commit_draft", draft=draft)
    assert service.notes == {"alice": "new"}


def test_a_login_between_the_check_and_the_write_stops_it(rig, service, person):
    person.log_in("bob")
    (path,) = grant_files(rig)
    bobs = path.read_bytes()
    person.log_in()
    service.after_read = lambda: path.write_bytes(bobs)
    assert "another account" in rig.refused("notes_put", text="new").text
    assert not service.writes


@only_api
def test_another_account_does_not_settle_an_unknown_write(rig, service, person, authority):
    person.log_in()
    put = service.put
    service.put = lambda *given: (authority.revoke_everything(), put(*given))[1]
    assert rig.refused("notes_put", text="new").code == "outcome_unknown"
    person.log_in("bob")
    assert "another account" in rig.cli("reconcile", "last", exits=3).output
    person.log_in()
    assert "applied" in rig.cli("reconcile", "last").output


@only_api
@pytest.mark.parametrize("rules", ["", ALLOW], ids=["approved", "allowed"])
def test_a_commit_that_meets_a_revoked_grant_goes_on_after_a_login(
    rig, service, person, authority, rules
):
    rig.configure(service.configuration(service.account) + rules)
    person.log_in()
    draft = rig.stage({"tool": "notes_send", "arguments": {"text": "new"}})["draft"]
    authority.revoke_everything()
    if rules:
        assert rig.refused("commit_draft", draft=draft).code == "missing_secret"
    else:
        rig.call("commit_draft", draft=draft)
        assert "counterfoil login notes" in rig.approve(draft).output
    person.log_in()
    assert rig.call("commit_draft", draft=draft)["status"] == "committed"
    assert (service.notes, service.writes) == ({"alice": "new"}, 1)
