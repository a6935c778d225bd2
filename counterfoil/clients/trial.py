"""Checking that an entry works, by starting it the way that a client will."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from counterfoil.clients.entries import command_line
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, clip

_PATIENCE_SECONDS = 60


async def count_tools(entry: Json, inherited: Mapping[str, str], folder: str | None = None) -> int:
    """Start the entry's server, and return how many tools it offers.

    As under a client, it gets few variables, the default PATH, and `folder` or else the top
    folder to work in.
    """
    own = {
        name: str(value)
        for name, value in (entry.get("env") or entry.get("environment") or {}).items()
    }
    command, *arguments = command_line(entry)
    server = StdioServerParameters(
        command=command,
        args=arguments,
        env={"PATH": os.defpath, **inherited, **own},
        cwd=folder or Path.home().anchor,
    )
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as errors:
        try:
            with anyio.fail_after(_PATIENCE_SECONDS):
                async with Client(stdio_client(server, errors)) as client:
                    return len((await client.list_tools()).tools)
        except Exception as error:
            errors.seek(0)
            output = errors.read().strip() or f"It gave no answer ({type(error).__name__})."
    hint = "A client does not have your shell's variables: keep secrets in `env_file`."
    raise Failure(
        "invalid_config",
        f"The server does not start as the client would start it:\n{clip(output, 2000)}",
        state="The client's file was not changed.",
        hint=hint if "missing_secret" in output else "",
    )
