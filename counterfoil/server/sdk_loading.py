"""Making the MCP SDK quicker to import. Like `sdk_shim`, it goes beyond the public interface."""

from contextlib import suppress


def build_wire_models_when_used() -> None:
    """Call this before importing `mcp`. It saves an eighth of a server's start, and 5 MiB.

    The SDK has a model for every message in every version of the protocol, and a connection uses
    a few. If a later SDK moves their base class, the server only starts more slowly.
    """
    with suppress(ImportError):
        from mcp_types._wire_base import WireModel

        WireModel.model_config["defer_build"] = True
