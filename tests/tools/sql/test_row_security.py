"""Under row security, a write is reversible if the role can read all of it back and restore it."""

import pytest

from tests.harness.databases import statement

SCHEMA = """
CREATE SCHEMA auth;
CREATE TABLE auth.users (id int PRIMARY KEY);
CREATE FUNCTION auth.uid() RETURNS name LANGUAGE sql STABLE AS 'SELECT current_user';
CREATE TABLE posts (id int PRIMARY KEY, owner name DEFAULT auth.uid(), title text, likes int);
CREATE TABLE comments (
  id int PRIMARY KEY, post int REFERENCES posts ON DELETE CASCADE, hidden bool DEFAULT false
);
CREATE TABLE audit (what text);
INSERT INTO posts VALUES (1, 'clerk', 'a', 0), (2, 'clerk', 'b', 0), (3, 'other', 'c', 0);
INSERT INTO comments VALUES (1, 1, false), (2, 2, true);
ALTER TABLE posts ENABLE ROW LEVEL SECURITY;
ALTER TABLE comments ENABLE ROW LEVEL SECURITY;
ALTER TABLE audit ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON posts USING (owner = (SELECT auth.uid()));
CREATE POLICY shown ON comments USING (NOT hidden AND post IN (SELECT id FROM posts));
GRANT ALL ON posts, comments, audit TO clerk;
"""


@pytest.fixture
def app(pg):
    pg.run(SCHEMA)
    pg.url = pg.url_of("clerk")
    return pg.attach(pg.rig)


def held_for(app, sql):
    before, held = app.dump(), app.execute(sql)
    assert (held["status"], held["class"]) == ("awaiting_approval", "irreversible")
    assert app.dump() == before
    return held["diff"].lower()


def test_writes_to_the_roles_own_rows_run_at_once_and_are_undone_and_redone(app):
    app.run("ALTER TABLE posts ADD updated_at timestamptz")
    before = app.dump()
    for sql in (
        "UPDATE posts SET title = likes::text",
        "INSERT INTO posts (id) VALUES (1), (4) ON CONFLICT (id) DO UPDATE SET likes = 5",
        "DELETE FROM posts WHERE id = 1",
    ):
        done = app.execute(sql)
        assert (done["status"], done["class"]) == ("applied", "reversible")
    after = app.dump()
    app.undo(done)
    assert app.dump() == before
    app.rig.cli("redo", "--yes", "--all-projects")
    assert app.dump() == after


def test_a_write_that_reaches_hidden_rows_is_held_and_says_why(app):
    assert "comments that row security" in held_for(app, "DELETE FROM posts WHERE id = 2")
    app.run("CREATE POLICY hand_over ON posts FOR UPDATE USING (false) WITH CHECK (true)")
    assert "posts that row security" in held_for(app, "UPDATE posts SET owner = 'other'")
    app.trigger("logs", "UPDATE", "posts", "INSERT INTO audit VALUES (new.title)")
    app.run("ALTER FUNCTION logs SECURITY DEFINER")
    assert "audit that row security" in held_for(app, "UPDATE posts SET title = 'x'")
    app.attach(app.rig, "append_only = ['audit']").rig.restart()
    assert "audit stay" in app.undo(app.execute("UPDATE posts SET title = 'y'"))
    assert app.rows("SELECT title FROM posts ORDER BY id") == [("a",), ("b",), ("c",)]


@pytest.mark.parametrize(
    ("policy", "sql"),
    [
        ("FOR DELETE USING (false)", "INSERT INTO posts (id) VALUES (4)"),
        ("FOR INSERT WITH CHECK (false)", "DELETE FROM posts WHERE id = 1"),
        ("FOR UPDATE USING (likes = 0) WITH CHECK (true)", "UPDATE posts SET likes = likes + 1"),
    ],
)
@pytest.mark.slow
def test_a_write_whose_undo_a_policy_forbids_is_held(app, policy, sql):
    app.run(f"CREATE POLICY one_way ON posts AS RESTRICTIVE {policy}")
    assert "security" in held_for(app, sql)


def test_a_table_that_everyone_may_read_hides_nothing(app):
    twice = "DO $$ BEGIN UPDATE posts SET likes = 1; UPDATE posts SET likes = 2; END $$"
    assert "row security" in held_for(app, twice)
    app.run("CREATE POLICY public ON posts FOR SELECT USING (true)")
    before = app.dump()
    app.undo(app.execute(twice))
    assert app.dump() == before


@pytest.mark.parametrize(
    "sql", ["INSERT INTO posts (id) VALUES (4), (5)", "UPDATE posts SET likes = 9 WHERE id > 3"]
)
@pytest.mark.slow
def test_a_row_that_became_invisible_is_not_taken_for_deleted(app, sql):
    app.run("INSERT INTO posts VALUES (4, 'clerk'), (5, 'clerk')" if "SET" in sql else "SELECT")
    before, done = app.dump(), app.execute(sql)
    app.run("UPDATE posts SET owner = 'other' WHERE id = 4")
    assert "row security" in app.conflict(done)
    app.rig.cli("rollback", done["run"], "--force", done["effect"], "--yes", exits=3)
    app.rig.cli("rollback", done["run"], "--partial", "--yes", exits=3)
    assert app.rows("SELECT * FROM posts WHERE id = 5") == before["posts"][4:]
    app.run("UPDATE posts SET owner = 'clerk' WHERE id = 4")
    app.undo(done)
    assert app.dump() == before


def test_a_row_that_was_really_deleted_counts_as_undone(app):
    before = app.dump()
    done = app.rig.commit(statement("INSERT INTO posts (id) VALUES (4), (5)"))
    app.run("DELETE FROM posts WHERE id = 4")
    app.undo(done)
    assert app.dump() == before


def test_an_undo_does_not_cascade_into_a_row_that_it_cannot_see(app):
    done = app.execute("INSERT INTO posts (id) VALUES (4)")
    app.run("INSERT INTO comments VALUES (3, 4, true)")
    assert "row security" in app.conflict(done)


def test_a_deleted_row_does_not_replace_a_hidden_one_that_took_its_key(app):
    done = app.execute("DELETE FROM comments")
    app.run("INSERT INTO comments VALUES (1, 3)")
    assert "duplicate key" in app.conflict(done)


def test_rows_that_only_a_scripts_own_setting_shows_are_not_called_reversible(app):
    app.run("ALTER POLICY own ON posts USING (owner = current_setting('app.who', true))")
    for sql in ("UPDATE posts SET likes = 1", "INSERT INTO posts VALUES (4, 'other')"):
        assert "row security" in held_for(app, f"SET LOCAL app.who = 'other'; {sql}")


def test_the_schema_lists_what_the_role_may_use(app):
    app.run("CREATE TABLE secret (id int); GRANT SELECT ON auth.users TO clerk")
    listed = app.rig.call("sql_schema")["tables"]
    assert [table["name"] for table in listed] == ["audit", "comments", "posts"]
    assert app.rig.refused("sql_schema", table="users").code == "not_found"
    app.run("GRANT USAGE ON SCHEMA auth TO clerk")
    assert app.rig.call("sql_schema")["tables"][-1]["name"] == "auth.users"
    assert app.rig.call("sql_schema", table="posts_pkey")["tables"][0]["kind"] == "index"


def test_a_column_is_added_at_once_under_forced_policies_and_hidden_values_stay(pg):
    pg.run(f"{SCHEMA} ALTER TABLE posts FORCE ROW LEVEL SECURITY")
    schema = pg.schema()
    done = pg.execute("ALTER TABLE posts ADD note text, ADD n int DEFAULT 1")
    assert (done["status"], done["class"]) == ("applied", "reversible"), done
    pg.server.admin("UPDATE posts SET note = 'secret' WHERE id = 3", database=pg.name)
    reason = pg.conflict(done)
    assert "row security" in reason and "secret" not in reason
    pg.server.admin("UPDATE posts SET note = NULL", database=pg.name)
    report = pg.rig.roll_back(done["run"])
    assert pg.schema() == schema
    pg.undo(report)
    assert "n integer DEFAULT 1" in str(pg.schema())
