import gc
import os
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from counterfoil.engine.operations import background_work
from tests.harness import platforms, postgres
from tests.harness.hooked import IDENTITY, Hooked
from tests.harness.ledgers import Database
from tests.harness.outbox import SITE, World
from tests.harness.rig import Rig, portal

sys.path.append(str(SITE))
collect_ignore_glob = [] if platforms.WINDOWS else ["*_on_windows.py"]


@pytest.fixture(autouse=True)
def _private_home(tmp_path_factory, monkeypatch):
    """No test, and no process that it starts, sees the real ledger or configuration."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    for name in ("XDG_DATA_HOME", "XDG_CONFIG_HOME", "COUNTERFOIL_STATE", "COUNTERFOIL_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("USERPROFILE", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(home))
    if platforms.WINDOWS:
        monkeypatch.setenv("APPDATA", str(home / "AppData/Roaming"))
        monkeypatch.setenv("LOCALAPPDATA", str(home / "AppData/Local"))


@pytest.fixture(autouse=True)
def _links_or_a_skip(request, monkeypatch, _private_home):
    """Where there are no symbolic links, a test ends as skipped when it comes to make one."""
    if not platforms.has("symbolic links"):
        # pytest makes a link of its own beside each temporary folder.
        request.getfixturevalue("tmp_path")
        monkeypatch.setattr(
            Path, "symlink_to", lambda *_, **__: platforms.require("symbolic links")
        )


@pytest.fixture(scope="session")
def postgres_server():
    if not postgres.programs():
        pytest.skip(postgres.MISSING)
    with postgres.serving() as running:
        yield running


@pytest.fixture(scope="session")
def _ledger_database(postgres_server):
    with postgres_server.database() as name:
        yield Database(postgres_server, name)


@pytest.fixture
def database(_ledger_database):
    """An empty database for a ledger."""
    _ledger_database.empty()
    return _ledger_database


@pytest.fixture(autouse=True)
def _kind_of_ledger(request, monkeypatch):
    """With COUNTERFOIL_TEST_LEDGER=postgres, or the mark, rigs keep their ledgers there."""
    everywhere = os.environ.get("COUNTERFOIL_TEST_LEDGER") == "postgres"
    everywhere = everywhere and not request.node.get_closest_marker("on_sqlite")
    if not (everywhere or request.node.get_closest_marker("on_postgres")):
        yield
        return
    server = request.getfixturevalue("postgres_server")
    with ExitStack() as made:

        def new_database():
            return Database(server, made.enter_context(server.database()))

        monkeypatch.setattr(Rig, "new_database", new_database)
        yield


@pytest.fixture
def rig(tmp_path):
    with portal() as running:
        made = Rig(tmp_path, running)
        yield made
        made.restart()


@pytest.fixture
def brisk(monkeypatch):
    """Servers that start from now on do their background work without a pause."""
    monkeypatch.setattr(background_work, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(background_work, "SETTLING_SECONDS", 0)


@pytest.fixture
def outbox(rig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SITE), prepend=os.pathsep)
    return World(rig)


def pytest_collection_modifyitems(items):
    """With COUNTERFOIL_TEST_SHARE=1/2, run the second of every two tests."""
    if share := os.environ.pop("COUNTERFOIL_TEST_SHARE", None):
        first, step = map(int, share.split("/"))
        items[:] = items[first::step]


def pytest_collection_finish():
    # What has been imported by now lives on, and each full collection would walk it.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if (
        report.skipped
        and os.environ.get("CI")
        and not platforms.is_excused(item, report.longrepr[2])
    ):
        report.outcome = "failed"
        report.longrepr = f"In CI a skip is a failure: {report.longrepr}"
    return report


@pytest.fixture
def no_clones(monkeypatch):
    """The volume cannot clone a file, whichever it is."""
    monkeypatch.setattr("counterfoil.tools.capture.clones.clone", lambda source, path: False)


@pytest.fixture
def hooked(rig, monkeypatch):
    """A conversation in Claude Code, with our hooks."""
    for name, value in IDENTITY.items():
        monkeypatch.setenv(name, value)
    return Hooked(rig)
