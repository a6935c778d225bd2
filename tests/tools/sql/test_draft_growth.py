"""A new statement is previewed on the earlier ones that it depends on, and on no others."""

import random

import pytest

from counterfoil.tools.sql.transaction import Transaction
from tests.harness.databases import statement


@pytest.fixture
def shop(db):
    users = ", ".join(f"({n}, 'u{n}', 0)" for n in range(1, 13))
    db.run(
        "CREATE TABLE users (id int PRIMARY KEY, mail text UNIQUE, n int, updated_at text);"
        "CREATE TABLE orders (id int PRIMARY KEY, buyer int REFERENCES users ON DELETE CASCADE);"
        f"CREATE TABLE people (id {db.serial}, mail text UNIQUE, updated_at text);"
        f"CREATE TABLE audit (id {db.serial}, what text);"
        f"INSERT INTO users (id, mail, n) VALUES {users}; INSERT INTO orders VALUES (1, 1)"
    )
    db.trigger("noted", "INSERT", "people", "INSERT INTO audit (what) VALUES (NEW.mail)")
    return db


@pytest.fixture
def prepared(monkeypatch):
    """How many statements each transaction was given."""
    sizes, real = [], Transaction.prepare

    def prepare(transaction, steps, earlier):
        sizes.append(len(steps))
        return real(transaction, steps, earlier)

    monkeypatch.setattr(Transaction, "prepare", prepare)
    return sizes


def grown(rig, steps):
    staged = {"draft": None}
    for step in steps:
        staged = rig.stage(step, draft=staged["draft"])
    return staged


@pytest.mark.parametrize(
    ("sql", "check", "expected"),
    [
        ("UPDATE users SET n = n + 1 WHERE id = ?", "SELECT sum(n) FROM users", 6),
        ("UPDATE users SET n = 2 WHERE n = 0 AND mail = 'u{}'", "SELECT sum(n) FROM users", 12),
        ("DELETE FROM users WHERE id = {};", "SELECT count(*) FROM users", 6),
        ("INSERT INTO people (mail) VALUES ('p{}')", "SELECT count(*) FROM audit", 6),
        ("INSERT INTO users (id) VALUES (10{})", "SELECT count(*) FROM users", 18),
    ],
)
@pytest.mark.slow
def test_statements_on_different_rows_are_not_run_again(shop, prepared, sql, check, expected):
    shop.stamp("users")
    steps = [statement(sql.format(n), [n] if "?" in sql else None) for n in range(1, 7)]
    draft = grown(shop.rig, steps)["draft"]
    assert set(prepared) == {1}
    assert shop.rig.call("commit_draft", draft=draft)["status"] == "committed"
    assert shop.one(check) == expected


def test_a_trigger_that_reads_a_table_sees_the_earlier_steps(shop):
    shop.trigger("counted", "INSERT", "orders", "UPDATE users SET n = n + 1 WHERE id = NEW.buyer")
    staged = grown(shop.rig, [statement(f"INSERT INTO orders VALUES ({n}, 2)") for n in (2, 3)])
    assert "- n=1\n+ n=2" in staged["steps"][-1]["diff"]


def test_a_child_of_a_row_that_the_draft_deletes_is_refused_when_it_is_staged(shop):
    draft = grown(shop.rig, [statement("DELETE FROM users WHERE id = 2")])["draft"]
    child = statement("INSERT INTO orders VALUES (2, 2)")
    assert shop.rig.refused("stage_draft", steps=[child], draft=draft).code == "rejected"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_each_preview_is_what_the_whole_draft_gives(shop, seed):
    chance, kept = random.Random(seed), [statement("UPDATE users SET n = 9 WHERE id = 12")]
    forms = [
        "UPDATE users SET n = n + 1 WHERE id = {}",
        "UPDATE users SET mail = 'u{}' WHERE id = {}",
        "UPDATE users SET n = n + 5 WHERE mail = 'u{}'",
        "DELETE FROM users WHERE id = {}",
        "INSERT INTO users (id, mail, n) VALUES ({}, 'u{}', 0)",
        "INSERT INTO users (id, mail, n) VALUES ({}, 'u{}', 0) ON CONFLICT DO NOTHING",
        "INSERT INTO orders VALUES ({}, {})",
        "UPDATE orders SET buyer = {} WHERE id = {}",
        "DELETE FROM orders WHERE id = {}",
    ]

    def last_diff(steps, **more):
        result = shop.rig.raw("stage_draft", steps=steps, **more)
        return None if result.is_error else result.structured_content["steps"][-1]["diff"]

    draft = shop.rig.stage(*kept)["draft"]
    for _ in range(14):
        step = statement(chance.choice(forms).format(chance.randint(1, 3), chance.randint(1, 3)))
        whole = last_diff([*kept, step])
        assert last_diff([step], draft=draft) == whole, [*kept, step]
        kept += [step] if whole else []
    assert shop.rig.call("commit_draft", draft=draft)["status"] == "committed"
