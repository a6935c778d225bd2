"""Previews, approvals and staleness for statements."""

import json
import re

import pytest

from tests.harness.databases import statement
from tests.harness.rig import writing
from tests.test_docs import blocks


@pytest.fixture
def shop(db):
    noise = "hex(randomblob(8))" if db.engine == "sqlite" else "random()"
    db.run(
        f"CREATE TABLE users (id {db.serial}, plan text, notes text, token text DEFAULT ({noise}));"
        "CREATE TABLE orders (id int PRIMARY KEY, buyer int REFERENCES users ON DELETE CASCADE);"
        "INSERT INTO users (plan) VALUES ('free'), ('free');"
        "INSERT INTO orders VALUES (1, 1), (2, 1), (3, 1);"
    )
    return db


def test_a_preview_measures_rows_changes_nothing_and_holds_no_lock(shop):
    before = shop.dump()
    staged = shop.rig.stage(
        statement("UPDATE users SET plan = ? WHERE id = 2", ["pro"]),
        statement("DELETE FROM users WHERE id = 1"),
    )
    first, second = (step["diff"] for step in staged["steps"])
    assert '@@ users (id=2)\n- plan="free"\n+ plan="pro"' in first
    assert 'params: ["pro"]' in first
    assert "3 rows deleted in orders" in second
    assert (staged["totals"]["rows"], shop.dump()) == (5, before)
    shop.run("UPDATE users SET plan = plan")
    assert shop.query("SELECT id, plan FROM users", draft=staged["draft"]) == [[2, "pro"]]
    assert shop.rig.refused("sql_query", sql="DELETE FROM users", draft=staged["draft"])
    assert shop.dump() == before


def test_policy_sees_cascaded_rows(shop):
    shop.attach(
        shop.rig, "[[policy]]\ntool = 'sql_execute'\nwhen = 'change.rows > 3'\nthen = 'approve'"
    )
    assert shop.execute("DELETE FROM users WHERE id = 2")["status"] == "applied"
    held = shop.execute("DELETE FROM users WHERE id = 1")
    assert held["status"] == "awaiting_approval"
    shop.rig.restart()
    shop.rig.approve(held["draft"])
    assert shop.dump() == {"users": [], "orders": []}


@pytest.mark.parametrize(
    ("later", "stale"),
    [
        ("UPDATE users SET notes = 'mine' WHERE id = 1", True),
        ("INSERT INTO orders VALUES (4, 1)", True),
        ("INSERT INTO users (plan) VALUES ('other')", False),
        ("UPDATE users SET notes = 'mine' WHERE id = 2", False),
    ],
)
def test_a_draft_is_bound_to_its_prior_rows_and_counts(shop, later, stale):
    draft = shop.rig.stage(
        statement("UPDATE users SET plan = 'x' WHERE id = 1"),
        statement("DELETE FROM orders WHERE buyer = 1"),
    )["draft"]
    shop.run(later)
    if stale:
        assert shop.rig.refused("commit_draft", draft=draft).code == "stale"
    else:
        shop.rig.call("commit_draft", draft=draft)
    assert shop.one("SELECT plan FROM users WHERE id = 1") == ("free" if stale else "x")


@pytest.mark.parametrize("between", [[], [writing("a.txt", "a")]])
def test_generated_values_do_not_make_a_draft_stale(shop, between):
    draft = shop.rig.stage(statement("INSERT INTO users (plan) VALUES ('new')"), *between)["draft"]
    shop.rig.stage(statement("UPDATE users SET notes = 'all'"), draft=draft)
    assert shop.rig.call("commit_draft", draft=draft)["status"] == "committed"
    assert shop.rows("SELECT notes FROM users") == [("all",)] * 3


def test_consecutive_statements_commit_together_whatever_they_declare(shop, monkeypatch):
    from counterfoil.tools.sql.transaction import Transaction

    commits, real = [], Transaction.commit
    monkeypatch.setattr(Transaction, "commit", lambda t, c: commits.append(len(c)) or real(t, c))
    staged = shop.rig.stage(
        statement("UPDATE users SET plan = 'x'", id="one"),
        statement("UPDATE users SET notes = plan", after=["one"]),
        statement("ALTER TABLE users DROP COLUMN plan"),
        writing("a.txt", "a"),
    )
    assert [step["tool"] for step in staged["steps"]] == [*["sql_execute"] * 3, "write_file"]
    shop.rig.call("commit_draft", draft=staged["draft"])
    shop.rig.approve(staged["draft"])
    assert (commits, shop.rows("SELECT notes FROM users")) == ([3], [("x",)] * 2)


def test_a_statement_that_fails_stages_nothing(shop):
    steps = [statement("DELETE FROM orders"), statement("UPDATE users SET id = 1", id="bad")]
    assert "Step 'bad'" in shop.rig.refused("stage_draft", steps=[*steps, steps[0]]).text
    assert shop.one("SELECT count(*) FROM orders") == 3


def test_a_new_id_can_be_passed_on_and_is_the_real_one(shop):
    draft = shop.rig.stage(
        statement("INSERT INTO users (plan) VALUES ('new') RETURNING id", id="user"),
        statement("INSERT INTO orders VALUES (9, ?)", [{"$from": "user.rows.0.0"}]),
    )["draft"]
    shop.run("INSERT INTO users (plan) VALUES ('mine')")
    shop.rig.call("commit_draft", draft=draft)
    assert (
        shop.one("SELECT plan FROM users JOIN orders o ON buyer = users.id AND o.id = 9") == "new"
    )


def test_a_delayed_statement_is_not_committed_with_an_immediate_one(shop, brisk):
    rule = (
        "[[policy]]\ntool = 'sql_execute'\nwhen = 'change.rows > 1'\nthen = 'allow'\ndelay = '1h'"
    )
    shop.attach(shop.rig, rule)
    done = shop.rig.commit(
        statement("INSERT INTO users (plan) VALUES ('new')"),
        statement("UPDATE users SET notes = 'all'"),
    )
    assert shop.rows("SELECT notes FROM users") == [(None,)] * 3
    shop.rig.let_pass(3601)
    assert (
        shop.rig.call("show", id=done["effects"][1]["effect"], wait_seconds=20)["state"]
        == "applied"
    )
    assert shop.rows("SELECT notes FROM users") == [("all",)] * 3


def test_an_invariant_reads_the_database(shop):
    read = "{ tool = 'sql_query', arguments = { sql = 'SELECT count(*) FROM orders' } }"
    expect = "expect = 'result.rows[0][0] == 3'\nalways = true"
    shop.attach(shop.rig, f"[[invariants]]\nname = 'orders stay'\nread = {read}\n{expect}")
    done = shop.rig.commit(statement("DELETE FROM users"))
    assert "orders stay" in done["invariants"][0]
    shop.undo(done)


def test_the_manuals_example_commits(db):
    (example,) = (text for text in blocks("json", "docs/sql.md") if "steps" in text)
    db.run("CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'ab')")
    db.rig.commit(*json.loads(example)["steps"])
    assert db.dump() == {"users": [(1, "ab", "a")]}


def test_generated_values_are_followed_through_a_drafts_migrations(pg):
    pg.run("CREATE TABLE t (n float); INSERT INTO t VALUES (2)")
    pg.rig.commit(
        statement("INSERT INTO t VALUES (random())"),
        statement("ALTER TABLE t ADD a float DEFAULT random()"),
        statement("ALTER TABLE t RENAME a TO b"),
        statement("UPDATE t SET n = 3"),
    )
    assert pg.rows("SELECT n FROM t") == [(3,), (3,)]


def test_a_person_sees_every_row_of_a_draft_in_order_and_an_agent_the_first(rig, db):
    values = ", ".join(f"({n}, 0)" for n in range(500, 0, -1))
    db.run(f"CREATE TABLE stock (id int PRIMARY KEY, n int); INSERT INTO stock VALUES {values}")
    staged = rig.stage(statement("UPDATE stock SET n = 1"))
    assert staged["steps"][0]["diff_is_cut"]
    shown = rig.cli("show", staged["draft"]).output
    assert re.findall(r"\(id=(\d+)\)", shown) == [str(n) for n in range(1, 501)]
