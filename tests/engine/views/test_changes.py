"""Net changes of rows, pictures, histories, titles and searches, as agents and people get them."""

import json
from functools import partial

import pytest

from counterfoil.app import open_for_person
from counterfoil.cli.environment import setup_from
from counterfoil.engine.api import Span
from counterfoil.engine.api.changes import Work
from counterfoil.engine.api.overview import RunSearch
from counterfoil.presentation.lists import runs_json
from counterfoil.presentation.paging import EVERYTHING
from counterfoil.server.truncation import MAX_CHARACTERS
from counterfoil.support.errors import Failure
from tests.harness.databases import Postgres, Sqlite
from tests.harness.hooked import shell
from tests.harness.repositories import Person, set_up_git
from tests.harness.rig import writing

LEDGERS = ["sqlite", pytest.param("postgres", marks=pytest.mark.on_postgres)]


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, rig):
    if request.param == "sqlite":
        yield Sqlite(rig.folder / "shop.db").attach(rig)
        return
    server = request.getfixturevalue("postgres_server")
    with server.database() as name:
        yield Postgres(server, name).attach(rig)
        rig.restart()


def as_a_person(rig, question):
    async def ask():
        async with open_for_person(setup_from(rig.state, rig.config)) as api:
            return await question(api)

    return rig.portal.call(ask)


def whole_diff(rig, identifier):
    """Follow the cursors as a model would, and check the size of each page."""
    page, text = rig.call("show", id=identifier), ""
    cursor = page.get("diff_cursor" if "effects" in page else "next_cursor")
    while True:
        assert len(json.dumps(page, ensure_ascii=False)) <= MAX_CHARACTERS
        text += page["diff"]
        if not cursor:
            return text
        page = rig.call("show", id=identifier, cursor=cursor)
        cursor = page.get("next_cursor")


def people(db, count):
    rows = ", ".join(f"({number}, 'p{number}', 0)" for number in range(count, 0, -1))
    db.run("CREATE TABLE people (id integer PRIMARY KEY, name text, age integer)")
    db.run(f"INSERT INTO people VALUES {rows}")


def test_every_updated_row_is_shown_in_order_with_the_conflicting_ones_first(rig, db):
    people(db, 500)
    done = db.execute("UPDATE people SET age = id")
    rows = [f"@@ people (id={n})\n- age=0\n+ age={n}\n" for n in range(1, 501)]
    caption = "500 rows updated in people\nUPDATE people SET age = id\n"
    assert whole_diff(rig, done["effect"]) == caption + "".join(rows)
    assert whole_diff(rig, done["run"]) == "500 rows in 1 table.\n" + "".join(rows)
    assert rig.cli("show", done["effect"]).output.endswith(caption + "".join(rows))

    db.run("UPDATE people SET age = -1 WHERE id > 470")
    plan = rig.call("plan_rollback", target=done["run"])["plan"]
    found = as_a_person(rig, lambda api: api.changes.rows(Work(), None, plan, Span(28, 4)))
    listed = [(row.key, bool(row.conflict)) for row in found.rows.items]
    assert listed == [("id=499", True), ("id=500", True), ("id=1", False), ("id=2", False)]
    assert (found.total, found.rows.has_more) == (500, True)
    assert rig.call("show", id=done["effect"])["diff"].startswith(
        f"{caption}@@ people (id=471) conflict: "
    )


def test_rows_are_netted_and_a_persons_values_are_not_the_agents(rig, db):
    people(db, 5)
    db.execute("UPDATE people SET age = 1")
    db.run("UPDATE people SET name = 'mine' WHERE id = 1; UPDATE people SET age = 7 WHERE id = 2")
    db.execute("UPDATE people SET age = age + 1 WHERE id < 3")
    db.execute("UPDATE people SET age = 0 WHERE id = 3")
    db.execute("DELETE FROM people WHERE id > 3")
    db.execute("INSERT INTO people VALUES (5, 'again', 0), (6, 'new', 0), (7, 'brief', 0)")
    db.execute("UPDATE people SET age = 9 WHERE id = 6")
    db.execute("DELETE FROM people WHERE id = 7")
    change = rig.cli_json("diff")
    assert [(row["key"], row["before"], row["after"]) for row in change["rows"]] == [
        ("id=1", {"age": "0"}, {"age": "2"}),
        ("id=2", {"age": "7"}, {"age": "8"}),
        ("id=4", {"id": "4", "name": '"p4"', "age": "0"}, {}),
        ("id=5", {"name": '"p5"'}, {"name": '"again"'}),
        ("id=6", {}, {"id": "6", "name": '"new"', "age": "9"}),
    ]
    assert "shop/people  1 inserted, 3 updated, 1 deleted" in rig.cli("diff", "--stat").output


def test_equal_rows_without_a_key_are_counted_and_a_migration_is_listed(rig, db):
    db.execute("CREATE TABLE tags (word text)")
    db.execute("INSERT INTO tags VALUES ('a'), ('a'), ('b'), ('c')")
    db.execute("UPDATE tags SET word = 'z' WHERE word = 'a'")
    db.execute("DELETE FROM tags WHERE word = 'b'")
    change = rig.cli_json("diff")
    assert sorted(row["after"]["word"] for row in change["rows"]) == ['"c"', '"z"', '"z"']
    assert ["table tags is added" in other["summary"] for other in change["others"]] == [True]


def test_an_undone_part_is_left_out(rig, db):
    people(db, 3)
    run = db.execute("UPDATE people SET age = 1")["run"]
    rig.roll_back(run, only=["shop/people/2"])
    assert [row["key"] for row in rig.cli_json("diff", run)["rows"]] == ["id=1", "id=3"]


def test_a_commit_is_listed_beside_the_files(rig, hooked):
    shell(rig.root, "git init -q; echo 1 > a; git add a; git commit -qm first")
    hooked.prompt("Commit")
    hooked.bash("echo 2 >> a; git commit -qam second")
    change = rig.cli_json("diff")
    assert [(file["path"], file["added"]) for file in change["files"]] == [("a", 1)]
    assert change["others"] and not any("withheld" in other for other in change["others"])


def test_the_git_tools_changes_to_files_are_netted_with_the_file_tools(rig, monkeypatch):
    set_up_git(monkeypatch)
    person = Person.starting(rig.root)
    person.on_branch("other", {"merged.txt": "theirs\n"})
    rig.configure("[git]\n")
    rig.call("git_merge", branch="other")
    rig.write("merged.txt", "theirs\nmore\n")
    change = rig.cli_json("diff")
    listed = [(file["path"], file["action"], file["added"]) for file in change["files"]]
    assert listed == [("merged.txt", "created", 2)]
    assert [other["tool"] for other in change["others"]] == ["git_merge"]


def test_an_agent_pages_through_a_runs_diff_without_its_secrets(rig):
    run, lines = rig.begin(), [f'line "{number}"' for number in range(4000)]
    rig.write("long.txt", "".join(f"{line}\n" for line in lines), run=run)
    rig.write(".env", "KEY=hunter2\n", run=run)
    text = whole_diff(rig, run)
    assert text.endswith("".join(f"+{line}\n" for line in lines))
    assert "created .env. It may hold secrets" in text and "hunter2" not in text
    assert rig.refused("show", id=run, cursor="diff:x").code == "invalid_arguments"


def test_an_agent_sees_nothing_of_another_project(rig):
    (elsewhere := rig.folder / "other").mkdir()
    theirs = rig.another_agent(elsewhere).write("plans.txt", "private\n")
    rig.write("a.txt", "1")
    assert rig.refused("show", id=theirs["run"], cursor="diff:0").code == "not_found"
    assert rig.call("list_runs", search="plans")["runs"] == []
    touching = RunSearch(None, str(elsewhere / "plans.txt"))
    listing = rig.portal.call(partial(rig.api.overview.runs, None, None, search=touching))
    assert runs_json(listing, EVERYTHING)["runs"] == []


def test_secrets_and_pictures_are_told_apart(rig, hooked):
    secret = [".env", ".env.local", "id_ed25519", "tls.pem", "secrets.yaml", ".aws/config"]
    plain = ["environment.py", "id_rsa.pub", "secrets.py", "keys.md"]
    rig.put("logo.png", b"\x89PNG\0first")
    hooked.prompt("Draw")
    hooked.bash(f"mkdir .aws; for f in {' '.join(secret + plain)}; do echo x > $f; done")
    hooked.write("pasted.txt", "-----BEGIN RSA PRIVATE KEY-----\n")
    hooked.write("logo.png", "\0second")
    hooked.write("logo.png", "\0third")
    files = rig.cli_json("diff")["files"]
    assert {file["path"] for file in files if file.get("looks_secret")} == {*secret, "pasted.txt"}
    (logo,) = (file for file in files if file.get("picture") == "image/png")

    def picture(target, path, side):
        return as_a_person(rig, lambda api: api.changes.picture(Work(target), path, side))

    assert picture("last", "logo.png", "before") == b"\x89PNG\0first"
    assert picture("last", logo["location"], "after") == b"\0third"
    assert picture(logo["effects"][-1], "logo.png", "before") == b"\0second"
    with pytest.raises(Failure, match="no picture"):
        picture("last", ".env", "after")


@pytest.mark.parametrize("ledger", LEDGERS)
def test_a_files_history_follows_its_moves_across_runs(rig, ledger, monkeypatch):
    rig.write("old/a.txt", "1\n", run=rig.begin("Start"))
    run = rig.begin("Rearrange")
    rig.write("old/other.txt", "x\n", run=run)
    rig.call("move_file", source="old", destination="new", run=run)
    rig.call("move_file", source="new/a.txt", destination="b.txt", run=run)
    rig.call("delete_path", path="new", recursive=True, run=run)
    rig.write("b.txt", "1\n2\n", run=rig.begin("Extend"))
    expected = [
        ("Extend", "changed", "b.txt"),
        ("Rearrange", "moved", "b.txt"),
        ("Rearrange", "moved", "new"),
        ("Start", "created", "old/a.txt"),
    ]
    monkeypatch.chdir(rig.root)

    def history(*words):
        found = rig.cli_json("log", *words)
        return [(e["goal"], e["action"], e["path"]) for e in found["effects"]], found

    assert history("b.txt")[0] == history("./old/a.txt")[0] == expected
    first, page = history("b.txt", "--limit", 3)
    assert first + history("b.txt", "--cursor", page["next_cursor"])[0] == expected
    assert "+1 -0  r_" in rig.cli("log", "b.txt").output
    assert history("never.txt")[0] == []


@pytest.mark.parametrize("ledger", LEDGERS)
def test_runs_are_titled_and_found_by_words_path_and_project(rig, ledger, monkeypatch):
    for number, name in enumerate(
        ("src/Billing_v2.py", "src/Billing_v2.py", "b.txt", "c.txt", "d.txt")
    ):
        unnamed = rig.write(name, str(number))["run"]
    named = rig.begin("Fix the 100% refund", labels={"model": "small"})
    rig.write("docs/refunds.md", "1", run=named)

    def found(**search):
        wanted = RunSearch(*map(search.get, ("search", "path", "project")))
        listing = rig.portal.call(partial(rig.api.overview.runs, None, None, search=wanted))
        return [run["run"] for run in runs_json(listing, EVERYTHING)["runs"]]

    title = rig.call("show", id=unnamed)["goal"]
    assert title.count("src/Billing_v2.py") == 1 and title.endswith("c.txt; and more")
    assert found(search="billing_V2") == found(search="d.txt src") == found(path="src") == [unnamed]
    assert found(path="docs/refunds.md") == [named] and found(path="docs/absent.md") == []
    assert found(search="refunds.md") == [named] and found(search="caller") == []
    assert found(search="REFUND small") == found(search="%") == [named]
    assert found(search="billing refund") == found(search="d_txt") == found(path="sr") == []
    assert found(project="project") == [named, unnamed] and found(project="absent") == []
    assert rig.refused("list_runs", search="a\0").code == "invalid_arguments"
    monkeypatch.chdir(rig.root / "docs")
    listed = rig.cli_json("runs", "fix", "--path", "refunds.md")["runs"]
    assert [run["run"] for run in listed] == [named]


def test_an_unnamed_run_with_only_a_draft_is_titled_by_that(rig):
    rig.stage(writing("a.txt", "1"))
    assert [run["goal"] for run in rig.call("list_runs")["runs"]] == ["Staged: Create a.txt"]


def test_a_rollbacks_run_is_titled_by_the_original_goal(rig):
    target = rig.write("a.txt", "1", run=rig.begin("Write a"))["effect"]
    for title in ("Undo: Write a", "Redo: Write a", "Undo: Write a"):
        rig.roll_back(target)
        latest = rig.call("list_runs")["runs"][0]
        assert latest["goal"] == title
        target = latest["run"]


def test_an_agent_rolls_back_the_last_minutes_of_one_run_or_of_all_its_own(rig):
    first = rig.begin("First")
    rig.write("old.txt", "1", run=first)
    rig.let_pass(600)
    rig.write("a.txt", "1", run=first)
    second = rig.begin("Second")
    rig.write("b.txt", "1", run=second)
    rig.another_caller().write("theirs.txt", "1")
    assert len(rig.call("plan_rollback", target=second, since="5m")["steps"]) == 1
    assert rig.refused("plan_rollback", target="last", since="soon").code == "invalid_arguments"
    rig.roll_back("last", since="5m")
    assert sorted(path.name for path in rig.root.iterdir()) == ["old.txt", "theirs.txt"]


@pytest.mark.parametrize("is_erased", [False, True])
def test_a_run_that_only_made_a_files_folder_is_not_found_by_that_file(rig, is_erased):
    run = rig.call("create_directory", path="src/inner")["run"]
    rig.write("src/other.py", "1"), rig.write("lib/other.py", "1")
    if is_erased:
        rig.cli("forget", run, "--yes")
    rig.restart()
    for name in ("src/app.py", "src/inner/app.py", "lib/app.py"):
        wanted = rig.write(name, "1", run=rig.begin())["run"]
        for words in ([name], ["--path", rig.root / name]):
            assert [each["run"] for each in rig.cli_json("runs", *words)["runs"]] == [wanted]
        assert [each["run"] for each in rig.call("list_runs", search=name)["runs"]] == [wanted]
