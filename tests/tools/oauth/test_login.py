"""`counterfoil login` and `logout`, and what says that a login is needed."""

import re
import shlex
import socket
import subprocess
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.harness.processes import PATIENCE_SECONDS, PROGRAM
from tests.tools.oauth.authority import answering
from tests.tools.oauth.conftest import grant_files, only_api, only_upstream, visit
from tests.tools.oauth.services import CLIENT


def test_a_running_server_names_the_command_and_then_uses_the_login(rig, service, person):
    read, write = rig.refused("notes_get"), rig.refused("notes_put", text="new")
    assert (read.code, write.code) == ("missing_secret", "missing_secret")
    assert not person.opened and not service.refusals

    assert "as alice" in person.run(*shlex.split(re.search("`(.*)`", write.text)[1])[1:])
    rig.call("notes_put", text="new")
    assert service.notes == {"alice": "new"}
    rig.restart()
    rig.cli("rollback", "last", "--yes")
    assert service.notes == {"alice": "old"}


def test_check_and_status_say_who_needs_a_login(rig, service, person, authority):
    rig.write("a", "1")
    assert "counterfoil login notes" in person.run("check", exits=1)
    assert "counterfoil login notes" in person.run("status", "--all-projects", exits=3)
    person.log_in()
    assert "login" not in person.run("check") + person.run("status", "--all-projects")
    authority.revoke_everything()
    assert "expired or been revoked" in person.run("check", exits=1)
    assert "logins_needed" in person.run("status", "--all-projects", "--json", exits=3)


@only_api
def test_after_the_first_login_no_command_needs_the_configuration(rig, service, person, authority):
    person.log_in()
    run = rig.call("notes_put", text="new")["run"]
    authority.revoke_everything()
    assert "missing_secret" in rig.cli("rollback", run, "--yes", exits=3).output
    assert "counterfoil login notes" in rig.cli("status", "--all-projects", exits=3).output
    rig.cli("login", "notes")
    rig.cli("rollback", run, "--yes")
    assert "revoked and deleted" in rig.cli("logout", "notes").output


def test_logout_revokes_and_deletes_the_tokens(rig, service, person, authority):
    person.log_in()
    rig.call("notes_get")
    assert "revoked and deleted" in person.run("logout", "notes")
    assert authority.tokens[0].grant.revoked and not grant_files(rig)
    assert rig.refused("notes_get").code == "missing_secret"
    assert "Nobody was logged in" in person.run("logout", "notes")


@only_api
@pytest.mark.parametrize("change", ["removed", "moved", "no configuration"])
def test_logout_deletes_the_tokens_that_an_entry_left_behind(rig, service, person, change):
    moved = service.configuration().replace(service.url, f"{service.url}/v2")
    (other := rig.folder / "other.toml").write_text(moved.replace("/v2", "/other"))
    rig.cli("login", "notes", "--config", other)
    others = grant_files(rig)
    person.log_in()
    rig.configure(moved if change == "moved" else "")
    if change == "no configuration":
        rig.config.unlink()
        assert "deleted, but not revoked" in rig.cli("logout", "notes").output
    else:
        assert "deleted, but not revoked" in person.run("logout", "notes")
    assert grant_files(rig) == others


@only_api
def test_a_proxy_is_not_asked_for_this_machine(rig, service, person, monkeypatch):
    with answering(lambda http: (502, {}, [])) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        assert "as alice" in person.log_in()


@only_api
def test_logout_says_when_it_could_not_revoke(rig, service, person, authority):
    person.log_in()
    authority.is_down = True
    assert "not revoked" in person.run("logout", "notes", exits=3)
    assert not grant_files(rig)


@only_api
def test_a_redirect_with_another_state_is_ignored(rig, service, person, authority):
    def browse(url):
        back = visit(url).headers["location"]
        assert visit(back.replace("state=", "state=x")).status_code == 400
        assert not authority.tokens
        visit(back)

    person.browse = browse
    person.log_in()
    assert rig.call("notes_me")["user"] == "alice"


@only_api
def test_a_redirect_from_another_issuer_fails(rig, service, person, authority):
    rig.configure(service.configuration('issuer = "https://other.example"\n'))
    assert "iss" in person.log_in(exits=1)
    assert not authority.tokens


@only_api
def test_declining_keeps_the_earlier_login(rig, service, person):
    person.log_in()
    assert "access_denied" in person.log_in(None, exits=1)
    assert rig.call("notes_me")["user"] == "alice"


@only_api
def test_the_request_has_what_is_configured(rig, service, person):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        uri = f"http://127.0.0.1:{taken.getsockname()[1]}/callback"
        more = 'scopes = ["a", "b"]\nparameters = { access_type = "offline" }\n'
        rig.configure(service.configuration(f'redirect_uri = "{uri}"\n{more}'))
        assert "cannot be listened for" in person.log_in(exits=1)
    person.log_in()
    asked = dict(parse_qsl(urlsplit(person.opened[0]).query, keep_blank_values=True))
    wanted = {"redirect_uri": uri, "scope": "a b", "access_type": "offline"}
    assert wanted.items() <= asked.items() and "resource" not in asked
    assert asked["code_challenge_method"] == "S256"


@only_upstream
def test_an_upstream_takes_a_configured_client(rig, service, person, authority):
    authority.registers = False
    assert "`client_id`" in person.log_in(exits=1)
    rig.configure(service.configuration(f'{CLIENT}issuer = "{authority.url}"\n'))
    person.log_in()
    authority.expire_access_tokens()
    assert rig.call("notes_me")["user"] == "alice"
    assert list(authority.clients) == ["app"]


@only_upstream
def test_an_upstream_that_wants_oauth_is_pointed_out(rig, service, person):
    rig.configure(f'[upstreams.notes]\nurl = "{service.url}"\n')
    assert "`oauth = true`" in person.run("check", exits=1)
    assert "has `oauth`" in person.run("login", "notes", exits=1)


@only_api
@pytest.mark.slow
@pytest.mark.parametrize("pastes", [True, False])
def test_a_login_needs_no_browser_here(rig, service, pastes):
    places = ["--state", rig.state, "--config", rig.config]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*PROGRAM, "login", "notes", "--no-browser", *places]
    with subprocess.Popen(command, text=True, **pipes) as login:
        try:
            url = next(line for line in login.stderr if "http://" in line).strip()
            back = visit(url).headers["location"]
            if pastes:
                print(f"nonsense\n{back}", file=login.stdin, flush=True)
            else:
                visit(back)
            assert login.wait(PATIENCE_SECONDS) == 0
        finally:
            login.kill()
    assert rig.call("notes_me")["user"] == "alice"


@only_api
def test_other_settings_or_a_damaged_file_need_a_new_login(rig, service, person):
    person.log_in()
    rig.configure(service.configuration('scopes = ["more"]\n'))
    assert "other `oauth` settings" in rig.refused("notes_get").text
    grant_files(rig)[0].write_text("{")
    assert rig.refused("notes_get").code == "missing_secret"
    person.log_in()
    assert rig.call("notes_get") == {"text": "old"}


URL = 'url = "https://tools.example/mcp"\n'


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ('url = "http://tools.example/mcp"\noauth = true', "https://"),
        ('command = ["server"]\noauth = true', "goes with a `url`"),
        (URL + 'oauth = true\nheaders = { authorization = "Bearer x" }', "not both"),
        (URL + 'oauth = { client_id = "app" }', "needs the `issuer`"),
        (URL + 'oauth = { issuer = "http://auth.example" }', "https://"),
        (URL + 'oauth = { redirect_uri = "http://example.com/back" }', "127.0.0.1"),
        (URL + 'oauth = { parameters = { state = "fixed" } }', "cannot be set"),
    ],
)
def test_unsafe_settings_are_refused(rig, entry, problem):
    rig.configure(f"[upstreams.notes]\n{entry}\n")
    assert problem in rig.cli("logout", "notes", "--config", rig.config, exits=1).output
