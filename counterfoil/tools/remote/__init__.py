"""The shared backend for tools that are declared in TOML, for any service behind a `Transport`.

`tools/http` and `tools/upstream` supply the transports. `backend.py` takes a call through these:

1. Prepare. `calls/preparation.py` makes the tool's `before` reads, fills in its request, and saves
   both with the tool's declaration in an `EffectRecord` (`state/record.py`), the undo data.
2. Send. `calls/delivery.py` sends the effect's writes in order. `calls/part_delivery.py` sends each
   one, and after a lost reply looks for it with the tool's `lookup`.
3. Verify. `calls/part_delivery.py` makes the tool's `verify` read, and `calls/after_state.py` saves
   the state that the write left.
4. Undo. `undo/guards.py` checks for later work, and `undo/builder.py` prepares the declared undo
   calls. They are sent like any others, and `calls/restore_check.py` confirms the result.

Each sub-package imports only those after it: `drafting`, `undo`, `calls`, `state`, `service`,
`declarations`, `values`. An *object* is something that the service stores, such as an issue. A
request's *subject* is the path of the object that it addresses. A *part* is one write request of an
effect.
"""
