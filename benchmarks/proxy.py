"""A read of another MCP server's tool, against the same read through fastmcp's proxy.

The call is `open_nodes` for one of 50 entities of the real server-memory. The other proxy is given
a connected client, its quickest form, with its update check and telemetry off. It is installed in
an environment of its own, unless `COUNTERFOIL_FASTMCP_PYTHON` names a Python that has it.
"""

import json
import os
import subprocess
import sys
import venv
from statistics import median

from benchmarks.bench import Figure, counterfoil, timed
from tests.harness.processes import Wire, node_command

FASTMCP = "fastmcp==4.2.10"
WARM_UP_CALLS = 200
CALLS = 1000
# Its client is connected beforehand, which is its quickest form: every call shares one session.
THEIR_PROXY = """
import asyncio, json, sys
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

async def main(command, env):
    async with Client(StdioTransport(command[0], command[1:], env=env)) as upstream:
        await create_proxy(upstream).run_async(show_banner=False)

asyncio.run(main(*json.loads(sys.argv[1])))
"""
QUIET = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_TELEMETRY_MODE": "off",
    "OTEL_SDK_DISABLED": "true",
}


def measure(folder):
    command = node_command("@modelcontextprotocol/server-memory", missing=sys.exit)
    env = {"MEMORY_FILE_PATH": str(folder / "memory.jsonl")}
    entities = [
        {"name": f"n{n}", "entityType": "note", "observations": ["x" * 80]} for n in range(50)
    ]
    lines = (json.dumps({"type": "entity", **each}) for each in entities)
    (folder / "memory.jsonl").write_text("\n".join(lines))
    (folder / "config.toml").write_text(
        f"[upstreams.memory]\nmanifest = 'memory'\ncommand = {json.dumps(command)}\n"
        f"env.MEMORY_FILE_PATH = {json.dumps(env['MEMORY_FILE_PATH'])}\n"
    )
    proxy = [_fastmcp_python(folder), "-c", THEIR_PROXY, json.dumps([command, env])]
    with (
        counterfoil(folder) as ours,
        Wire(proxy, env={**os.environ, **QUIET}) as theirs,
        Wire(command, env={**os.environ, **env}) as direct,
    ):
        sides = [(ours, "memory_open_nodes"), (theirs, "open_nodes"), (direct, "open_nodes")]
        samples = [[] for _ in sides]
        for number in range(WARM_UP_CALLS + CALLS):
            wanted = entities[number % len(entities)]
            # Each goes first in turn, so that none always runs in another's wake.
            for side in ((number + turn) % len(sides) for turn in range(len(sides))):
                server, tool = sides[side]
                seconds, result = timed(server.call, tool, names=[wanted["name"]])
                assert result["entities"] == [wanted]
                samples[side].append(seconds)
        for server, _ in sides:
            server.hang_up()
    mine, other, bare = (median(each[WARM_UP_CALLS:]) * 1000 for each in samples)
    basis = f"{mine:.2f} ms / {other:.2f} ms; with no proxy, {bare:.2f} ms"
    yield Figure("Proxied read / read through fastmcp's proxy", mine / other, "x", 0.75, basis)


def _fastmcp_python(folder):
    """In an environment of its own, so that its dependencies cannot change ours."""
    if given := os.environ.get("COUNTERFOIL_FASTMCP_PYTHON"):
        return given
    venv.create(folder / "fastmcp", with_pip=True)
    python = folder / "fastmcp/bin/python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", FASTMCP], check=True)
    return python
