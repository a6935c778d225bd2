"""Other MCP servers, whose tools Counterfoil offers and records like its own.

`tools/remote` prepares, sends, verifies and undoes each call, and this package is its transport.

- Opening: `entry_point.py` builds a backend (`backend.py`) from each entry's `settings.py`, and
  `identity.py` finds the entry's target and credentials.
- Tools: `declarations.py` loads the declared ones, and `listing.py` adds those that the upstream
  lists, with input schemas simplified by `schemas.py`.
- Sending: `transport.py` hands a request to `client.py`, which keeps a `session.py` running over
  `process_channel.py` or `http_channel.py`, where `login_auth.py` adds any OAuth token.
  `replies.py` converts the result.
- `sdk_shim.py` holds what depends on the MCP SDK's internals.
"""

from counterfoil.tools.upstream.entry_point import UpstreamsPlugin

plugin = UpstreamsPlugin()

__all__ = ["plugin"]
