"""The PostgreSQL adapter, on psycopg. It adds no table or trigger to the database.

Capture: a statement runs in a REPEATABLE READ transaction. The server's row counters show which
tables it changed (`capture`). A second connection, the observer, shares the transaction's snapshot
and so still sees the old rows. Comparing the two views gives the before-images and after-images
(`snapshots`).

Undo: `restore` writes the old rows back (`writes`). Triggers cannot be switched off, so the undo is
captured too, and what the triggers did is repaired.

Preview: a ROLLBACK does not reverse everything, so `side_effects`, `references` and `undo_impact`
first look for code that acts outside the transaction. `lock_limits` and `slow_ddl` keep a preview
from blocking other sessions.

The other files:

- `adapter`: the entry point. `identity`: whether this is the database that an effect acted on.
- `session`, `session_state`, `server_errors`: one connection.
- `agent_sql`, `each_row`, `maintainer`: running an agent's SQL on it.
- `row_security`, `present_rows`: reading through policies, and telling hidden rows from deleted.
- `pool`: the connections that are kept between calls.
- `catalog`, `definitions`, `drop_impact`: questions about the schema.
"""
