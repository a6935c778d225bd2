"""The ledger's tables. Migration N takes format N to N + 1; a released one never changes.

They are written for SQLite, in SQL that PostgreSQL takes too once the types are renamed.
"""

from typing import Final

from counterfoil.support.errors import Failure

_FORMAT_1 = """
CREATE TABLE entries (
    run TEXT NOT NULL,
    position INTEGER NOT NULL,
    at REAL NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    body TEXT NOT NULL,
    hash TEXT NOT NULL,
    PRIMARY KEY (run, position)
);
CREATE TABLE chains (
    run TEXT PRIMARY KEY,
    length INTEGER NOT NULL,
    head TEXT NOT NULL,
    at REAL NOT NULL
) WITHOUT ROWID;
CREATE TABLE runs (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    status TEXT NOT NULL,
    caller TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX runs_by_status ON runs (status);
CREATE INDEX runs_by_caller ON runs (caller, status);
CREATE TABLE checkpoints (
    id TEXT PRIMARY KEY,
    run TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX checkpoints_by_run ON checkpoints (run);
CREATE TABLE effects (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    run TEXT NOT NULL,
    state TEXT NOT NULL,
    at REAL NOT NULL,
    tool TEXT NOT NULL,
    idle INTEGER NOT NULL,
    scoped_key TEXT,
    undoes TEXT,
    draft TEXT,
    call TEXT,
    expired INTEGER NOT NULL DEFAULT 0,
    intent TEXT NOT NULL,
    receipt TEXT
);
CREATE INDEX effects_by_run ON effects (run);
CREATE INDEX effects_by_key ON effects (scoped_key) WHERE scoped_key IS NOT NULL;
CREATE INDEX effects_by_undoes ON effects (undoes) WHERE undoes IS NOT NULL;
CREATE INDEX effects_by_draft ON effects (draft) WHERE draft IS NOT NULL;
CREATE INDEX effects_by_call ON effects (call) WHERE call IS NOT NULL;
CREATE INDEX effects_scheduled ON effects (run) WHERE state = 'scheduled';
CREATE INDEX effects_in_doubt ON effects (run)
    WHERE state IN ('in_flight', 'unknown', 'mismatched');
CREATE TABLE aliases (
    scoped_key TEXT PRIMARY KEY,
    subject TEXT NOT NULL
);
CREATE TABLE touches (
    resource TEXT NOT NULL,
    effect INTEGER NOT NULL,
    PRIMARY KEY (resource, effect)
) WITHOUT ROWID;
CREATE TABLE dependencies (
    cause TEXT NOT NULL,
    effect TEXT NOT NULL,
    PRIMARY KEY (cause, effect)
) WITHOUT ROWID;
CREATE TABLE proposals (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    run TEXT NOT NULL,
    status TEXT NOT NULL,
    expires_at REAL NOT NULL,
    call TEXT,
    body TEXT NOT NULL
);
CREATE INDEX proposals_by_status ON proposals (status, expires_at);
CREATE INDEX proposals_by_run ON proposals (run);
CREATE INDEX proposals_by_call ON proposals (call) WHERE call IS NOT NULL;
CREATE TABLE steps (
    draft TEXT NOT NULL,
    position INTEGER NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (draft, position),
    UNIQUE (draft, name)
);
CREATE TABLE step_touches (
    draft TEXT NOT NULL,
    resource TEXT NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (draft, resource, position)
) WITHOUT ROWID;
CREATE TABLE pauses (
    scope TEXT PRIMARY KEY,
    body TEXT NOT NULL
);
CREATE TABLE alerts (
    id TEXT PRIMARY KEY,
    caller TEXT NOT NULL,
    due_at REAL,
    attempts INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX alerts_due ON alerts (due_at) WHERE due_at IS NOT NULL;
CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    body TEXT NOT NULL
);
CREATE TABLE definitions (
    digest TEXT PRIMARY KEY,
    body TEXT NOT NULL
);
CREATE TABLE payloads (
    digest TEXT PRIMARY KEY,
    size INTEGER NOT NULL,
    data BLOB
);
CREATE TABLE usage (bytes INTEGER NOT NULL);
INSERT INTO usage VALUES (0)
"""

_FORMAT_2 = """
CREATE TABLE holds (
    holder TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (holder, digest)
) WITHOUT ROWID;
CREATE INDEX holds_by_digest ON holds (digest);
CREATE TABLE discarded (digest TEXT PRIMARY KEY);
CREATE TABLE shared_values (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE sessions (id TEXT PRIMARY KEY, at REAL NOT NULL, body TEXT NOT NULL);
CREATE TABLE observations (
    id TEXT PRIMARY KEY,
    project TEXT NOT NULL,
    run TEXT,
    at REAL NOT NULL,
    is_open INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX observations_open ON observations (project) WHERE is_open = 1;
CREATE INDEX observations_by_run ON observations (run, project, at);
CREATE TABLE upkeep (bytes INTEGER NOT NULL, clock TEXT);
INSERT INTO upkeep SELECT bytes, NULL FROM usage;
DROP TABLE usage;
CREATE TABLE projects (
    id TEXT PRIMARY KEY,
    body TEXT NOT NULL
);
CREATE TABLE run_projects (
    run TEXT PRIMARY KEY,
    project TEXT
) WITHOUT ROWID;
ALTER TABLE effects ADD COLUMN project TEXT;
ALTER TABLE effects ADD COLUMN expires_at REAL;
ALTER TABLE effects ADD COLUMN guaranteed_until REAL;
ALTER TABLE effects ADD COLUMN worth INTEGER;
CREATE INDEX effects_by_project ON effects (project, seq);
CREATE INDEX effects_by_expiry ON effects (expires_at) WHERE expired = 0;
CREATE INDEX effects_by_worth ON effects (worth, guaranteed_until) WHERE expired = 0;
CREATE INDEX effects_restored ON effects (guaranteed_until)
    WHERE expired = 0 AND worth > 0 AND state IN ('undone', 'not_sent', 'rejected', 'absent')
"""

MIGRATIONS: Final[list[list[str]]] = [sql.split(";\n") for sql in (_FORMAT_1, _FORMAT_2)]

_UPGRADED = "SELECT RAISE(ABORT, 'a newer Counterfoil has upgraded it, so restart this client')"
SQLITE_FENCE: Final = [
    "CREATE TABLE usage (bytes INTEGER NOT NULL)",
    "INSERT INTO usage VALUES (0)",
    f"CREATE TRIGGER usage_fence BEFORE UPDATE ON usage BEGIN {_UPGRADED}; END",
    "CREATE TRIGGER entries_fence BEFORE INSERT ON entries "
    "WHEN NEW.position >= coalesce((SELECT length FROM chains WHERE run = NEW.run), 0) "
    f"AND EXISTS (SELECT 1 FROM runs WHERE id = NEW.run) BEGIN {_UPGRADED}; END",
]
"""Stops a server of format 1 that is still running, which does not check the format again.

It updates `usage` before it adds or removes a payload, and adds an entry before it lengthens the
entry's chain. Later formats do neither, and check the format in every transaction.
"""


def refuse_newer(location: str, found: int) -> None:
    """Raise `newer_ledger` if format `found` is newer than this release can read."""
    if found > len(MIGRATIONS):
        raise Failure(
            "newer_ledger",
            f"{location} has format {found}, from a newer Counterfoil. "
            f"This one reads up to format {len(MIGRATIONS)}.",
            hint="Upgrade Counterfoil to use this ledger. If you have, restart this client.",
        )
