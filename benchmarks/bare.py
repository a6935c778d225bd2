"""The least that a server on the SDK can do: no check, no saved copy and no read-back.

Its write makes the same three syncs as Counterfoil's, so it shows what durability alone costs.
"""

import os
import sqlite3
import sys
from functools import cache

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server


@cache
def _log():
    log = sqlite3.connect(os.path.join(sys.argv[1], "log.db"), isolation_level=None)
    log.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS log (content)")
    return log


def _write(path, content):
    _log().execute("INSERT INTO log VALUES (?)", (content,))
    with open(f"{path}.new", "w") as scratch:
        scratch.write(content)
        scratch.flush()
        os.fsync(scratch.fileno())
    os.replace(f"{path}.new", path)
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)
    return "Written"


async def list_tools(context, params):
    return types.ListToolsResult(tools=[types.Tool(name="any", input_schema={"type": "object"})])


async def call_tool(context, params):
    if params.name == "write_file":
        text = _write(**params.arguments)
    else:
        with open(params.arguments["path"]) as source:
            text = source.read()
    return types.CallToolResult(
        content=[types.TextContent(text=text)], structured_content={"content": text}
    )


async def main():
    server = Server("bare", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
