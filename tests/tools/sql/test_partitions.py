"""Partitions and tables that inherit come back on a redo, with their rows."""

import pytest

SCHEMA = """
CREATE TABLE events (id int, zone int, note text DEFAULT '', PRIMARY KEY (id, zone))
  PARTITION BY LIST (zone);
CREATE TABLE one PARTITION OF events FOR VALUES IN (1);
CREATE INDEX by_note ON events (note);
CREATE TABLE loose (id int NOT NULL, zone int NOT NULL, note text);
CREATE TABLE notes (id serial, body text NOT NULL CHECK (body <> ''));
CREATE TABLE memos (due date) INHERITS (notes);
CREATE TABLE links (id int, zone int, FOREIGN KEY (id, zone) REFERENCES events);
INSERT INTO events VALUES (1, 1, 'a'); INSERT INTO loose VALUES (3, 3, 'c');
INSERT INTO memos VALUES (1, 'm', '2026-01-31');
"""
RUNS = {
    "partition": [
        "CREATE TABLE two PARTITION OF events (CHECK (id > 0)) FOR VALUES IN (2)",
        "INSERT INTO events VALUES (2, 2)",
    ],
    "nested": [
        "CREATE TABLE rest PARTITION OF events DEFAULT PARTITION BY HASH (id)",
        "CREATE TABLE half PARTITION OF rest FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
        "UPDATE events SET zone = 9",
    ],
    "attached": ["ALTER TABLE events ATTACH PARTITION loose FOR VALUES IN (3)"],
    "index": ["CREATE UNIQUE INDEX ON events (note, zone)", "DROP INDEX by_note"],
    "heir": [
        "CREATE TABLE cards (body text DEFAULT 'x', n int) INHERITS (memos)",
        "INSERT INTO cards (id) VALUES (5)",
        "UPDATE notes SET body = 'all'",
    ],
    "dropped": ["DROP TABLE links", "DROP TABLE one", "DROP TABLE memos"],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_it_is_undone_and_redone(pg, name):
    pg.run(SCHEMA)
    before, run = pg.state(), pg.rig.begin()
    for sql in RUNS[name]:
        done = pg.migrate(sql, run=run)
        assert done["class"] == "reversible", done["diff"]
    after = pg.state()
    report = pg.rig.roll_back(run)
    assert pg.state() == before
    pg.rig.cli("rollback", report["run"], "--yes")
    assert pg.state() == after


def test_a_table_that_inherits_again_names_what_differs(pg):
    pg.run(SCHEMA)
    assert "as its own too" in pg.undo(pg.execute("ALTER TABLE memos NO INHERIT notes"))
    assert pg.rows("SELECT body FROM notes") == [("m",)]
