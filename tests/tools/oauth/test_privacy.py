"""Tokens stay in their file, and go only to their own service."""

import logging
import os
import stat

import pytest

from tests.tools.oauth.authority import CLIENT_SECRET, answering
from tests.tools.oauth.conftest import ALLOW, grant_files, only_api


def test_no_token_is_shown_recorded_or_logged(rig, service, person, authority, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.handler.addFilter(lambda record: not record.name.startswith(("authlib", "sse_")))
    # As a write, this tool's reply is recorded, and it repeats the token.
    recorded = service.configuration().replace('token."\nclass = "read"', 'token."')
    rig.configure(recorded.replace('{ path = "/me"', '{ method = "POST", path = "/me"') + ALLOW)
    shown = [person.log_in(), rig.call("notes_me"), rig.call("notes_put", text="new")]
    assert shown[1]["result"]["seen"] == "[credential removed]"
    authority.expire_access_tokens()
    shown += [rig.refused("notes_send", text="x").text, rig.call("notes_me", idempotency_key="2")]
    authority.revoke_everything()
    shown += [rig.refused("notes_get").text, person.run("check", exits=1)]
    rig.restart()
    rig.cli("export", export := rig.folder / "export.jsonl")
    (private,) = grant_files(rig)
    assert CLIENT_SECRET not in private.read_text()
    files = [export, *(path for path in rig.state.rglob("*") if path.is_file() and path != private)]
    everything = f"{shown} {caplog.text} {[path.read_bytes() for path in files]}"
    assert not [secret for secret in authority.secrets if secret in everything]


@only_api
def test_the_file_is_out_of_an_agents_reach(rig, service, person, authority):
    person.log_in()
    (path,) = grant_files(rig)
    if os.name == "posix":
        assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    agent = rig.another_agent(rig.folder)
    assert agent.refused("read_text_file", path=str(path)).code == "protected_path"
    assert "logins" not in str(agent.call("search_text", pattern="refresh_token"))


@only_api
def test_a_confined_command_cannot_read_it(rig, service, person, authority):
    rig.configure(f"{service.configuration()}[shell]\n{ALLOW}")
    person.log_in()
    if "no sandbox works" in person.run("check", rig.root):
        pytest.skip("Needs a sandbox, such as bubblewrap.")
    ran = str(rig.raw("run_command", command=f"cat '{grant_files(rig)[0]}'; echo $((6 * 7))1"))
    assert "421" in ran and authority.tokens[0].access not in ran


@only_api
def test_no_other_origin_is_sent_a_token(rig, service, person, authority):
    asked = []
    with answering(lambda http: (asked.append(http.path), (200, {}, []))[1]) as elsewhere:
        person.log_in()
        service.redirect_to = elsewhere
        assert "redirect" in rig.refused("notes_get").text
        authority.expire_access_tokens()
        authority.before_refresh = lambda: (307, {}, [("Location", elsewhere)])
        rig.refused("notes_get")
        rig.restart()
        rig.configure(service.configuration().replace(service.url, elsewhere))
        assert rig.refused("notes_get").code == "missing_secret"
    assert not asked


def test_an_upstreams_redirect_takes_no_token_along(rig, person, authority):
    asked, moved = [], []

    def upstream(http):
        if "protected-resource" in http.path:
            return 200, {"resource": url, "authorization_servers": [authority.url]}, []
        return (307, {}, [("Location", moved[0])]) if moved else (401, {}, [])

    with (
        answering(lambda http: (asked.append(http.path), (200, {}, []))[1]) as elsewhere,
        answering(upstream) as url,
    ):
        rig.configure(f'[upstreams.notes]\nurl = "{url}"\noauth = true\n')
        person.log_in()
        moved.append(elsewhere)
        assert "307" in person.run("check", exits=1)
    assert not asked
