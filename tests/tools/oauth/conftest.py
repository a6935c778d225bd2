import json
import time

import httpx
import pytest
from anyio import to_thread

from tests.tools.oauth.authority import Authority, answering
from tests.tools.oauth.services import Api, Upstream

ALLOW = '[[policy]]\nthen = "allow"\n'
only_api = pytest.mark.parametrize("service", [Api], indirect=True)
only_upstream = pytest.mark.parametrize("service", [Upstream], indirect=True)


@pytest.fixture
def authority(monkeypatch):
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    made = Authority()
    with answering(made.answer) as made.url:
        yield made


@pytest.fixture(params=[Api, Upstream])
def service(request, authority, rig):
    """`notes`, configured with OAuth and not logged in to."""
    made = request.param(authority)
    with made.serving() as made.url:
        rig.configure(made.configuration() + ALLOW)
        yield made
        rig.restart()


def visit(url, **options):
    return httpx.get(url, trust_env=False, verify=False, **options)


class Person:
    """Runs commands on the rig's configuration. Their browser follows every redirect."""

    def __init__(self, rig, authority):
        self._rig = rig
        self._authority = authority
        self.opened = []

    def browse(self, url):
        visit(url, follow_redirects=True)

    async def launch(self, url, programs):
        self.opened.append(url)
        await to_thread.run_sync(self.browse, url)
        return True

    def run(self, *words, exits=0):
        return self._rig.cli(*words, "--config", self._rig.config, exits=exits).output

    def log_in(self, user="alice", exits=0):
        self._authority.user = user
        return self.run("login", "notes", exits=exits)


@pytest.fixture
def person(rig, authority, monkeypatch):
    made = Person(rig, authority)
    monkeypatch.setattr("counterfoil.cli.commands.login.launch", made.launch)
    return made


def grant_files(rig):
    return [path for path in (rig.state / "logins").iterdir() if not path.suffix]


def age_token(rig, seconds_left=-1):
    """Make the saved access token an hour old."""
    (path,) = grant_files(rig)
    grant = json.loads(path.read_text())
    grant["tokens"] |= {"issued_at": time.time() - 3600, "expires_at": time.time() + seconds_left}
    path.write_text(json.dumps(grant))
