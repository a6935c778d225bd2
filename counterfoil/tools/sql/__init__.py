"""The SQL backend: runs an agent's statements on SQLite or PostgreSQL, and undoes them.

Preview: `transaction` really runs each statement, in a transaction that is rolled back unless the
engine applies it. A statement that is unsafe to try (it has side effects outside the transaction,
or would block other sessions) is described by `forecasts` instead.

Capture: the adapter reports each changed row's before-image and after-image (`rows`), and
`migrations` compares the schema before and after DDL. `script_run` does both for each of the groups
into which `scripts` splits a call. The result is an `UndoRecord` (`record`), which the ledger
stores before the COMMIT. If the COMMIT gets no reply, `commit_status` finds out what happened.

Undo: `statement_undo` compares the saved images with the rows as they are now (`merge`), and has
the adapter write back only what the statement changed. If some rows are kept or in conflict,
`row_undo` undoes the others, and `row_groups` says which rows cannot be parted. `migrations`
reverses DDL. `undo_run` records an undo like a statement, so it can be redone, and a `trial` is an
undo that is discarded.

The other files:

- `databases`, `backend`, `definitions`, `reads`: configuration, the backend contract, the tools.
- `prisma_urls`: the parameters that Prisma adds to a URL.
- `rows_from`, `csv_rows`: running a statement for each row of a file.
- `standalone`, `maintenance`: the statements that run outside a transaction.
- `adapter`: the interface that `sqlite/` and `postgres/` implement.
- `tokens`, `statements`, `targets`, `lineage`: reading SQL.
- `script_settings`, `temporary_tables`, `do_blocks`: what a script may hold besides statements.
- `schema`: a schema and a change to it, as data. `values`: cells as JSON.
- `changes`, `losses`, `holds`, `record_text`: what the engine and a person are told.
- `basis`, `draft_dependencies`: when a draft is stale, and which of its steps need which.
- `copy_sources`, `auto_columns`: facts recorded with a statement for its undo to check.
"""

from counterfoil.tools.sql.databases import DatabasesPlugin

plugin = DatabasesPlugin()

__all__ = ["plugin"]
