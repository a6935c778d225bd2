import os
from contextlib import contextmanager

import pytest
from pydantic import BaseModel

from counterfoil.tools.sql import adapter
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.script_run import ScriptRun
from tests.harness.databases import Postgres, Sqlite
from tests.harness.pgbouncer import pooling


def pytest_itemcollected(item):
    chosen = item.callspec.params if hasattr(item, "callspec") else {}
    if "server" in item.fixturenames or chosen.get("db") == "pg":
        item.add_marker("on_server")


@pytest.fixture(scope="session")
def server(postgres_server):
    return postgres_server


@pytest.fixture(scope="session")
def agents_port(server):
    """With COUNTERFOIL_TEST_POOLED, the agent goes through PgBouncer in transaction mode."""
    if not os.environ.get("COUNTERFOIL_TEST_POOLED"):
        yield server.port
        return
    with pooling(server, None, settings="max_client_conn = 500\nserver_login_retry = 0") as pooler:
        yield pooler.port


@pytest.fixture(autouse=True)
def long_lock_limit(monkeypatch):
    """A busy machine must not turn a preview into a forecast."""
    monkeypatch.setattr(adapter, "BRIEF_HOLD_SECONDS", 60)


@pytest.fixture
def lite(rig):
    return Sqlite(rig.folder / "shop.db").attach(rig)


@pytest.fixture
def pg(rig, server, agents_port):
    with server.database() as name:
        yield Postgres(server, name, agents_port).attach(rig)
        rig.restart()


@pytest.fixture(params=["lite", "pg"])
def db(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def in_format_1(monkeypatch):
    """A context in which statements are recorded as in the first release, with no trial undo."""
    added = ("identity", "rowids", "unsaved", "sources", "sources_of_redo")
    added += (
        "stamps",
        "stamped",
        "orphans",
        "by_row",
        "taken",
        "overwrote",
        "file_mark",
        "inverted",
    )

    def dump(record):
        held = BaseModel.model_dump(record, exclude=set(added))
        return {**held, "format": 1}

    @contextmanager
    def recording():
        with monkeypatch.context() as patch:
            patch.setattr(UndoRecord, "model_dump", dump)
            patch.setattr(ScriptRun, "_record_undo_facts", lambda *_: None)
            yield

    return recording
