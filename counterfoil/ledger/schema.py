"""The ledger's tables. Migration N takes format N to N + 1; a released one never changes."""

from typing import Final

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
    body TEXT NOT NULL
);
CREATE INDEX runs_by_status ON runs (status);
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
    intent TEXT NOT NULL,
    receipt TEXT
);
CREATE INDEX effects_by_run ON effects (run);
CREATE INDEX effects_by_key ON effects (scoped_key) WHERE scoped_key IS NOT NULL;
CREATE INDEX effects_by_undoes ON effects (undoes) WHERE undoes IS NOT NULL;
CREATE INDEX effects_in_doubt ON effects (run)
    WHERE state IN ('in_flight', 'unknown', 'mismatched');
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
    body TEXT NOT NULL
);
CREATE INDEX proposals_by_status ON proposals (status);
CREATE TABLE definitions (
    digest TEXT PRIMARY KEY,
    body TEXT NOT NULL
);
CREATE TABLE payloads (
    digest TEXT PRIMARY KEY,
    size INTEGER NOT NULL,
    saved_at REAL NOT NULL,
    data BLOB
)
"""

MIGRATIONS: Final[list[list[str]]] = [_FORMAT_1.split(";")]
