"""What the shim assumes about the MCP SDK. If one fails, adapt `server/sdk_shim.py` to the SDK."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager

import anyio
import pytest
from mcp import Client, types
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage
from mcp_types.methods import serialize_server_result

from counterfoil.server import sdk_shim
from counterfoil.server.sdk_shim import SdkServer


async def no_tools(context, params):
    return types.ListToolsResult(tools=[])


class Written(list):
    async def write(self, text):
        self.append(text)

    async def flush(self):
        pass

    def __bool__(self):
        return True


async def lines_of(*lines):
    for line in lines:
        yield line


DEFERRING = """
import json, sys
from counterfoil.server.sdk_loading import build_wire_models_when_used
build_wire_models_when_used()
import mcp.server
from mcp_types import _v2025_11_25, methods
assert not _v2025_11_25.CallToolResult.__pydantic_complete__
print(json.dumps([methods.serialize_server_result(*case) for case in json.load(sys.stdin)]))
"""


def test_wire_models_that_are_built_when_used_give_the_same_results():
    content = [
        {"type": "text", "text": "é", "annotations": {"priority": 1}},
        {"type": "resource", "resource": {"uri": "file:///a", "blob": "AA=="}},
    ]
    result = {"content": content, "structuredContent": {"a": [None]}, "resultType": "complete"}
    cases = [("tools/call", version, result) for version in ("2025-11-25", "2026-07-28")]
    printed = subprocess.check_output(
        [sys.executable, "-c", DEFERRING], input=json.dumps(cases), text=True
    )
    assert json.loads(printed) == [serialize_server_result(*case) for case in cases]


def test_the_only_default_middleware_is_the_tracing_that_we_remove():
    server = SdkServer("test")
    assert len(server.middleware) == 1
    server.remove_tracing()
    assert server.middleware == []


@pytest.mark.parametrize("may_change", [True, False])
def test_the_sdk_asks_our_subclass_what_the_handshake_announces(may_change):
    server = SdkServer("test", on_list_tools=no_tools)
    server.tools_may_change = may_change

    async def announced():
        async with Client(server, mode="legacy") as client:
            return client.server_capabilities.tools.list_changed

    assert anyio.run(announced) is may_change


def test_requests_share_a_connection_id_exactly_when_they_share_a_connection():
    contexts = []

    async def list_tools(context, params):
        contexts.append(context)
        return await no_tools(context, params)

    async def connect_twice():
        server = SdkServer("test", on_list_tools=list_tools)
        for _ in range(2):
            async with Client(server, mode="legacy") as client:
                await client.session.list_tools()
                await client.session.list_tools()

    anyio.run(connect_twice)
    first, second, third, fourth = map(sdk_shim.connection_id, contexts)
    assert first == second != third == fourth


def test_the_stdio_transport_takes_text_and_bytes_and_refuses_surrogates():
    ping = '{"jsonrpc": "2.0", "id": "%s", "method": "ping"}'
    lines = lines_of(ping % "text", bytearray((ping % "bytes").encode()), ping % "\udcff")

    async def received():
        with anyio.fail_after(30):
            incoming, _ = sdk_shim.stdio_streams(lines, Written())
            return [item async for item in incoming]

    text, data, invalid = anyio.run(received)
    assert (text.message.id, data.message.id) == ("text", "bytes")
    assert isinstance(invalid, Exception)


@asynccontextmanager
async def our_transport(lines, output):
    yield sdk_shim.stdio_streams(lines, output)


def test_every_kind_of_line_is_received_and_answered_as_by_the_sdk():
    members = (
        *('"id": 1, "method": "ping"', '"method": "notifications/initialized"'),
        *('"id": 2, "result": {}', '"id": 3, "error": {"code": 1, "message": "No."}'),
        *('"id": null, "method": "ping"', '"id": 4, "method": 5', '"id": 6, "method": "ping"'),
    )
    lines = ["", "[", *(f'{{"jsonrpc": "2.0", {inside}}}' for inside in members)]

    async def through(transport):
        output = Written()
        with anyio.fail_after(30):
            async with transport(lines_of(*lines), output) as (incoming, out), incoming, out:
                items = [getattr(item, "message", type(item)) async for item in incoming]
        return items, output

    items, answers = anyio.run(through, our_transport)
    assert (items, answers) == anyio.run(through, stdio_server)
    assert len(items) == len(lines) and answers


def test_a_direct_reply_is_written_exactly_as_the_sdk_would_write_it():
    reply = types.JSONRPCResponse(jsonrpc="2.0", id=1, result={"text": "é\n", "nothing": None})

    async def written_by(transport):
        output = Written()
        with anyio.fail_after(30):
            async with transport(lines_of(), output) as (incoming, replies), incoming, replies:
                await replies.send(SessionMessage(reply))
        return "".join(output)

    ours = anyio.run(written_by, our_transport)
    assert ours == anyio.run(written_by, stdio_server)
    assert json.loads(ours)["id"] == 1
