import gc
import os
import sys

import pytest

from counterfoil.engine import upkeep
from tests.support.outbox import SITE, World
from tests.support.rig import Rig, portal

sys.path.append(str(SITE))


@pytest.fixture(autouse=True)
def _private_home(tmp_path_factory, monkeypatch):
    """No test, and no process that it starts, sees the real ledger or configuration."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    for name in ("XDG_DATA_HOME", "XDG_CONFIG_HOME", "COUNTERFOIL_STATE", "COUNTERFOIL_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    for name in ("USERPROFILE", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(home))


@pytest.fixture
def rig(tmp_path):
    with portal() as running:
        made = Rig(tmp_path, running)
        yield made
        made.restart()


@pytest.fixture
def brisk(monkeypatch):
    """Servers that start from now on do their background work without a pause."""
    monkeypatch.setattr(upkeep, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(upkeep, "SETTLING_SECONDS", 0)


@pytest.fixture
def outbox(rig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SITE), prepend=os.pathsep)
    return World(rig)


def pytest_collection_finish():
    # What has been imported by now lives on, and each full collection would walk it.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"In CI a skip is a failure: {report.longrepr}"
    return report
