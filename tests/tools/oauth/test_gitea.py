"""A real Gitea as the API and its authorization server."""

import re
from html import unescape

import httpx
import pytest

from tests.tools.manifests import gitea
from tests.tools.oauth.conftest import ALLOW, age_token

pytestmark = pytest.mark.slow
PASSWORD = "a-password-for-this-test"


def sign_up_and_agree(url, user):
    """Do in Gitea's pages what a new user does in a browser."""
    with httpx.Client(trust_env=False, follow_redirects=True, timeout=60) as browser:
        site = httpx.URL(url)
        form = {"user_name": user, "password": PASSWORD}
        more = {"email": f"{user}@example.test", "retype": PASSWORD}
        browser.post(site.join("/user/sign_up"), data=form | more)
        browser.post(site.join("/user/login"), data=form)
        if "/login/oauth/grant" in (page := browser.get(url).text):
            hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page)
            agreed = {name: unescape(value) for name, value in hidden} | {"granted": "true"}
            browser.post(site.join("/login/oauth/grant"), data=agreed).raise_for_status()


def test_work_on_gitea_is_undone_only_by_its_own_account(rig, person):
    with gitea.running() as (api, tokens):
        site, owner = api.removesuffix("/api/v1"), {"Authorization": f"Bearer {tokens['person']}"}
        with httpx.Client(base_url=api, headers=owner, trust_env=False, timeout=60) as client:
            app = {"name": "Counterfoil", "redirect_uris": ["http://127.0.0.1/callback"]}
            app = client.post("/user/applications/oauth2", json=app).json()
            client.post("/user/repos", json={"name": "shop"})
            rig.configure(
                f'[apis.forge]\nmanifest = "github"\nbase_url = "{api}"\nwrite_interval = "0s"\n'
                f'[apis.forge.oauth]\nclient_id = "{app["client_id"]}"\n'
                f'authorize_url = "{site}/login/oauth/authorize"\n'
                f'token_url = "{site}/login/oauth/access_token"\n'
                f'account = {{ path = "/user", id = "response.body.login" }}\n{ALLOW}'
            )

            def log_in(user):
                person.browse = lambda url: sign_up_and_agree(url, user)
                assert f"as {user}" in person.run("login", "forge")

            log_in("alice")
            age_token(rig)
            rig.call("forge_create_issue", owner="person", repo="shop", title="Wrong")
            log_in("bob")
            assert "wrong_backend" in rig.cli("rollback", "last", "--yes", exits=3).output
            log_in("alice")
            rig.cli("rollback", "last", "--yes")
            issue = client.get("/repos/person/shop/issues/1").json()
    assert (issue["user"]["login"], issue["state"]) == ("alice", "closed")
    assert "not revoked" in person.run("logout", "forge")
