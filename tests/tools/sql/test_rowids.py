"""SQLite rows that have a text key get their rowids back, so that a search index stays right."""

import pytest

from tests.harness.databases import statement

INDEXES = {
    "external": (
        ", content='docs'",
        "INSERT INTO search (search, rowid, body) VALUES ('delete', old.rowid, old.body)",
    ),
    "own": ("", "DELETE FROM search WHERE rowid = old.rowid"),
    "contentless": (
        ", content=''",
        "INSERT INTO search (search, rowid, body) VALUES ('delete', old.rowid, old.body)",
    ),
}
WORDS = ("one", "two", "three")


def indexed(lite, kind):
    options, removal = INDEXES[kind]
    lite.run(
        "CREATE TABLE docs (slug TEXT PRIMARY KEY, body UNIQUE);"
        f"CREATE VIRTUAL TABLE search USING fts5(body{options})"
    )
    addition = "INSERT INTO search (rowid, body) VALUES (new.rowid, new.body)"
    lite.trigger("added", "INSERT", "docs", addition)
    lite.trigger("removed", "DELETE", "docs", removal)
    lite.run("INSERT INTO docs VALUES ('a', 'one'), ('b', 'two'), ('c', 'three')")


def found(lite, words=WORDS):
    lite.run("INSERT INTO search (search, rank) VALUES ('integrity-check', 1)")
    sql = "SELECT slug FROM search('{}') s LEFT JOIN docs d ON d.rowid = s.rowid"
    return [slug for word in words for (slug,) in lite.rows(sql.format(word))]


@pytest.mark.parametrize("kind", INDEXES)
def test_search_finds_the_same_rows_after_each_undo(lite, kind):
    indexed(lite, kind)
    before = lite.rows("SELECT rowid, * FROM docs")
    for sql in (
        "DELETE FROM docs WHERE slug = 'a'",
        "INSERT OR REPLACE INTO docs VALUES ('a', 'new')",
        "INSERT OR REPLACE INTO docs VALUES ('b', 'two')",
        "REPLACE INTO docs VALUES ('z', 'one')",
        "UPDATE docs SET slug = 'x' || slug",
        "DELETE FROM docs WHERE slug IN (SELECT slug FROM docs ORDER BY random() LIMIT 2)",
    ):
        done = lite.execute(sql, run=lite.rig.begin())
        after = lite.rows("SELECT rowid, * FROM docs")
        report = lite.rig.roll_back(done["run"])
        assert (lite.rows("SELECT rowid, * FROM docs"), found(lite)) == (before, [*"abc"]), sql
        again = lite.rig.roll_back(report["run"])
        assert lite.rows("SELECT rowid, * FROM docs") == after, sql
        lite.undo(again)


@pytest.mark.parametrize("kind", ["external", "own"])
def test_a_persons_later_row_stays_in_the_index(lite, kind):
    indexed(lite, kind)
    done = lite.execute("DELETE FROM docs WHERE slug = 'a'")
    lite.run("INSERT INTO docs VALUES ('m', 'mine')")
    lite.undo(done)
    assert found(lite, (*WORDS, "mine")) == [*"abcm"]


@pytest.mark.parametrize("kind", INDEXES)
def test_a_rowid_that_was_taken_since_means_a_rebuilt_index_or_a_conflict(lite, kind):
    indexed(lite, kind)
    done = lite.execute("DELETE FROM docs WHERE slug = 'c'")
    lite.run("INSERT INTO docs VALUES ('m', 'mine')")
    exits = 0 if kind == "external" else 3
    lite.rig.cli("rollback", "last", "--force", done["effect"], "--yes", exits=exits)
    assert found(lite, (*WORDS, "mine")) == [*("abcm" if kind == "external" else "abm")]


def test_a_dropped_table_comes_back_with_its_rowids(lite):
    indexed(lite, "own")
    lite.run("DELETE FROM docs WHERE slug = 'a'")
    lite.undo(lite.migrate("DROP TABLE docs"))
    assert found(lite) == ["b", "c"]


def test_thousands_of_indexed_rows_get_theirs_back(lite):
    indexed(lite, "own")
    lite.run(
        "WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < 2400) "
        "INSERT INTO docs SELECT 'k' || i, 'w' || i FROM s"
    )
    before = lite.rows("SELECT rowid, * FROM docs")
    lite.undo(lite.execute("DELETE FROM docs WHERE rowid % 2"))
    assert (lite.rows("SELECT rowid, * FROM docs"), found(lite, ["w2"])) == (before, ["k2"])


def test_a_statement_that_runs_twice_sees_the_same_last_rowid(lite):
    lite.run("CREATE TABLE n (id INTEGER PRIMARY KEY); CREATE TABLE t (k TEXT PRIMARY KEY, v)")
    lite.run("INSERT INTO t VALUES ('a', 0), ('b', 0)")
    done = lite.rig.commit(
        statement("INSERT INTO n VALUES (50)"),
        statement("REPLACE INTO t VALUES ('a', last_insert_rowid())"),
    )
    assert lite.one("SELECT v FROM t WHERE k = 'a'") == 50
    lite.undo(done)
    assert lite.rows("SELECT rowid, * FROM t") == [(1, "a", 0), (2, "b", 0)]


@pytest.mark.parametrize("kind", ["external", "own"])
def test_rowids_that_format_1_did_not_save_never_leave_a_wrong_index(lite, in_format_1, kind):
    indexed(lite, kind)
    with in_format_1():
        done = lite.execute("DELETE FROM docs WHERE slug = 'a'")
    if kind == "own":
        assert "not saved" in lite.conflict(done)
    else:
        lite.undo(done)
        assert found(lite) == [*"abc"]
