"""Every built-in backend passes the conformance kit, against real files, programs and servers."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest

from counterfoil.backend.conformance import CHECKS, BrokenPromise, LaterEdit, Scenario
from tests.harness.databases import Postgres, Sqlite
from tests.harness.provider import Provider
from tests.harness.repositories import LINES, Person, set_up_git
from tests.harness.rig import portal
from tests.harness.smtp import Postbox
from tests.harness.trees import snapshot
from tests.tools.http import apis
from tests.tools.upstream import test_undo as declared_tracker
from tests.tools.upstream import tracker

every_check = pytest.mark.parametrize("check", CHECKS, ids=str)
(any_order,) = (check for check in CHECKS if check.name == "undo_in_any_order")

ROOT = '[files]\nroots = ["project"]\n'


def passes(check, set_up, *, nothing_for=("undo_too_late",)):
    """Run a check, and make sure that it passed by trying something."""
    assert (check.run(set_up) == 0) == (check.name in nothing_for)


def editing(old, new):
    return ("edit_file", {"path": "a.txt", "edits": [{"oldText": old, "newText": new}]})


@pytest.mark.slow
@every_check
def test_files(check):
    def set_up(folder):
        person = Person(folder / "project")
        person.put("a.txt", LINES)
        person.put("old/b.txt", "b")

        def edit(old):
            make = partial(person.edit, "new/a.txt", old, "theirs\n")
            return LaterEdit(make, lambda state: "theirs" in str(state))

        return Scenario(
            config=ROOT,
            calls=[
                ("delete_path", {"path": "old", "recursive": True}),
                editing("line 2\n", "two\n"),
                ("move_file", {"source": "a.txt", "destination": "new/a.txt"}),
            ],
            read=lambda: snapshot(person.top),
            later_edits=[edit("two\n"), edit("line 19\n")],
        )

    passes(check, set_up)


@pytest.mark.parametrize("shared", ["d", "d/deeper"])
def test_files_in_a_folder_that_the_first_call_created_are_undone_in_any_order(shared):
    def set_up(folder):
        person = Person(folder / "project")
        person.put("other.txt", "mine")

        def files():
            # In some orders the empty folder stays, as residue.
            return {
                name: facts for name, facts in snapshot(person.top).items() if facts[0] == "file"
            }

        return Scenario(
            config=ROOT,
            calls=[
                ("write_file", {"path": f"{shared}/a.txt", "content": "a"}),
                ("write_file", {"path": f"{shared}/b.txt", "content": "b"}),
                ("delete_path", {"path": f"{shared}/a.txt"}),
            ],
            read=files,
        )

    passes(any_order, set_up)


@every_check
@pytest.mark.slow
def test_git(check, monkeypatch):
    set_up_git(monkeypatch)

    def set_up(folder):
        person = Person.starting(folder / "project")

        def read():
            # Not the commits' ids, which depend on the time.
            history = person.git("log", "--branches", "--format=%D %s %T")
            return history, person.status(), person.files()

        theirs = LaterEdit(
            lambda: person.commit({"b.txt": "theirs\n"}), lambda state: "theirs" in str(state)
        )
        return Scenario(
            config=f"{ROOT}[git]\n",
            calls=[
                editing("line 2\n", "two\n"),
                ("git_commit", {"message": "Spell two", "paths": ["a.txt"]}),
            ],
            read=read,
            later_edits=[theirs],
        )

    passes(check, set_up)


def shop(database):
    database.run(
        "DROP TABLE IF EXISTS items; CREATE TABLE items (id int PRIMARY KEY, name text, price int);"
        "INSERT INTO items VALUES (1, 'pen', 2), (2, 'ink', 5)"
    )

    def edit(assignment):
        make = partial(database.run, f"UPDATE items SET {assignment} WHERE id = 1")
        return LaterEdit(make, lambda rows: "99" in str(rows))

    return Scenario(
        config=f"[databases.shop]\nurl = '{database.url}'\n",
        calls=[
            ("sql_execute", {"sql": "UPDATE items SET price = price + 1"}),
            ("sql_execute", {"sql": "DELETE FROM items WHERE id = 2"}),
        ],
        read=lambda: database.rows("SELECT * FROM items ORDER BY id"),
        later_edits=[edit("price = 99"), edit("name = 'pen 99'")],
    )


@every_check
@pytest.mark.slow
def test_sqlite(check):
    passes(check, lambda folder: shop(Sqlite(folder / "shop.db")))


def one_row_from_insert_to_delete(folder):
    statements = (
        "INSERT INTO items VALUES (3, 'pad', 1)",
        "UPDATE items SET price = 9 WHERE id = 3",
        "DELETE FROM items WHERE id = 3",
    )
    calls = [("sql_execute", {"sql": sql}) for sql in statements]
    return replace(shop(Sqlite(folder / "shop.db")), calls=calls)


def test_a_crash_never_passes_for_the_commit_of_statements_that_cancel_out():
    (check,) = (check for check in CHECKS if check.name == "crash_in_draft")
    passes(check, one_row_from_insert_to_delete)


def test_a_hidden_insert_that_was_also_updated_needs_a_partial_rollback():
    """The limit that docs/rollback.md states. `test_undo_chain.py` follows the advice."""
    with pytest.raises(BrokenPromise, match="A partial rollback goes ahead"):
        any_order.run(one_row_from_insert_to_delete)


@every_check
@pytest.mark.slow
def test_postgresql(check, postgres_server):
    with postgres_server.database() as name:
        passes(check, lambda folder: shop(Postgres(postgres_server, name)))


@every_check
@pytest.mark.slow
def test_a_declared_api(check, monkeypatch):
    monkeypatch.setenv("BILLING_TOKEN", apis.TOKEN)

    @contextmanager
    def set_up(folder):
        with Provider() as provider:
            provider.put("/documents/terms", {"days": 30})

            def read():
                charged, refunded = len(provider.all("/charges")), len(provider.all("/refunds"))
                return provider.get("/documents/terms"), charged, refunded

            theirs = partial(provider.put, "/documents/terms", {"days": 99})
            yield Scenario(
                config=apis.configuration(apis.CHARGES + apis.DOCUMENTS, url=provider.url),
                calls=[
                    ("billing_put", {"name": "terms", "value": {"days": 14}}),
                    ("billing_charge", {"customer": "ana", "amount": 40}),
                ],
                read=read,
                net=lambda state: (state[0], state[1] - state[2]),
                later_edits=[LaterEdit(theirs, lambda state: state[0] == {"days": 99})],
            )

    passes(check, set_up)


@pytest.fixture(scope="module")
def tickets():
    """The tickets of an MCP server on loopback, and its address."""
    held = {}
    with tracker.serving(held) as url:
        yield held, url


@every_check
@pytest.mark.slow
def test_an_upstream(check, tickets):
    held, url = tickets
    tools = declared_tracker.TOOLS.replace("[tools.", "[upstreams.t.tools.")

    def set_up(folder):
        held.clear()
        held[0] = ticket = {"id": 0, "title": "First", "assignee": "ana", "tags": []}
        theirs = partial(ticket.update, title="Theirs")
        return Scenario(
            config=f'[upstreams.t]\nurl = "{url}"\n{tools}',
            calls=[
                ("t_update_ticket", {"id": 0, "title": "Renamed"}),
                ("t_create_ticket", {"title": "Second"}),
            ],
            read=lambda: [(ticket["title"], ticket["assignee"]) for ticket in held.values()],
            later_edits=[LaterEdit(theirs, lambda state: ("Theirs", "ana") in state)],
        )

    passes(check, set_up)


def mail_passes(check, settings=""):
    @contextmanager
    def set_up(folder):
        postbox = Postbox(running, folder)
        letter = {"to": ["bo@example.com"], "body": "Hello."}
        try:
            yield Scenario(
                config=postbox.section(settings),
                calls=[("send_email", {**letter, "subject": subject}) for subject in "AB"],
                read=lambda: [str(message["Subject"]) for message in postbox.messages],
            )
        finally:
            postbox.close()

    about_undos = ("undo_in_any_order", "undo_too_late", "later_edit", "redo", "crash_in_undo")
    with portal() as running:
        passes(check, set_up, nothing_for=about_undos)


@every_check
def test_mail(check):
    mail_passes(check)


def test_delayed_mail_is_not_sent_twice_after_a_crash():
    (check,) = (check for check in CHECKS if check.name == "crash_in_draft")
    mail_passes(check, 'delay = "2m"')
