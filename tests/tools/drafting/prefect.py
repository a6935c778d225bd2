"""A real Prefect server on loopback, with its telemetry and its background services off."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager

import httpx2
import pytest

from tests.harness.outbox import eventually
from tests.harness.processes import CHECKOUT

_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    "PREFECT__SERVER_WEBSERVER_ONLY": "1",
}


@contextmanager
def running():
    """Gives a client of its API."""
    programs = os.environ.get("COUNTERFOIL_TEST_PREFECT") or CHECKOUT / ".ci/prefect/bin"
    if not (uvicorn := shutil.which("uvicorn", path=programs)):
        pytest.skip("Needs Prefect, which .ci/run installs.")
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="prefect-"))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [uvicorn, "--factory", "prefect.server.api.server:create_app"]
        command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "error"]
        variables = {**_SETTINGS, "HOME": home, "PREFECT_HOME": home}
        server = stack.enter_context(subprocess.Popen(command, cwd=home, env=variables))
        stack.callback(server.kill)
        url = f"http://127.0.0.1:{port}/api"
        client = stack.enter_context(httpx2.Client(base_url=url, trust_env=False, timeout=60))
        eventually(lambda: _is_up(server, client), 240)
        yield client


def _is_up(server, client):
    assert server.poll() is None, "Prefect has stopped."
    try:
        return client.get("/health").is_success
    except httpx2.TransportError:
        return False
