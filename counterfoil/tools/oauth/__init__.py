"""OAuth logins, which `tools/http` and `tools/upstream` share. This is not a backend.

- `settings.py` has an entry's `oauth` table.
- `login.py` gives requests their token, and refreshes it. `grants.py` keeps it on disk.
- `accounts.py` tells whether two logins are the same account's.
- `authorization.py` is the part that a person takes part in, with `redirects.py` waiting for their
  browser. Only `counterfoil login` and `logout` reach it.
- `provider.py` speaks to the authorization server, through the MCP SDK's OAuth client.
"""
