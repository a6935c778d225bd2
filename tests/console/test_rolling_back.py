"""Rolling back and redoing on the page, with Back, reloads, second tabs and kills."""

from functools import partial

import pytest
from playwright.sync_api import expect

from counterfoil.engine.rollback import plan_runner, planner
from counterfoil.engine.rollback.selection import Request
from tests.console.test_page import press
from tests.harness.crashing import crash
from tests.harness.databases import Sqlite
from tests.harness.rig import step, writing


def follow(page, name):
    page.get_by_role("link", name=name).click()


def names(rig):
    return sorted(each.name for each in rig.root.iterdir())


def shop(rig, rows):
    db = Sqlite(rig.folder / "shop.db").attach(rig)
    values = ", ".join(f"({n}, 'free')" for n in range(1, rows + 1))
    db.run(f"CREATE TABLE t (id int PRIMARY KEY, plan text); INSERT INTO t VALUES {values}")
    return db


async def rolling_back(run, engine):
    plan = await planner.plan_rollback(engine, Request(run, keep=["kept"]))
    await plan_runner.rollback(engine, plan.plan, authorised=True)


@pytest.mark.slow
@pytest.mark.parametrize("card", [0, 1], ids=["its own run", "the agent's run"])
def test_a_killed_rollback_is_finished_from_the_inbox(rig, page, card):
    run = rig.begin("Tidy up")
    for name in ("kept", "a", "b", "c"):
        rig.put(name, "old")
        rig.write(name, "agent")
    rig.restart()
    crash(rig, partial(rolling_back, run), at=("before rename", 2))
    assert {rig.text(name) for name in "abc"} == {"old", "agent"}
    page.visit()
    page.get_by_role("link", name="Open").nth(card).click()
    expect(page.locator("main .primary")).to_have_text("Finish the rollback…")
    assert page.get_by_role("link", name="Redo").count() == 0
    follow(page, "Finish the rollback…")
    expect(page.locator("h1")).to_have_text("Roll back: Tidy up")
    expect(page.locator("#totals")).not_to_contain_text("Nothing has changed")
    page.locator("#go").click()
    expect(page.locator("h1")).to_have_text("Rollback recovered")
    expect(page.locator("#waiting")).to_be_hidden()
    assert [rig.text(name) for name in ("kept", *"abc")] == ["agent", "old", "old", "old"]


@pytest.mark.slow
def test_after_a_redo_no_earlier_page_says_that_the_work_is_gone(rig, page):
    run = rig.begin("Tidy up")
    rig.write("a", "agent")
    page.visit(f"rollback/{run}")
    press(page, "Roll back 1 effect")
    expect(page.locator("h1")).to_have_text("Rollback recovered")
    page.go_back()
    expect(page.locator("main")).to_contain_text("All of it has been undone already")
    page.go_forward()
    follow(page, "Redo…")
    expect(page.locator("h1")).to_have_text("Redo: Tidy up")
    press(page, "Redo 1 effect")
    expect(page.locator("h1")).to_have_text("Redo done")
    assert rig.text("a") == "agent"
    page.go_back()
    expect(page.locator("main")).to_contain_text("All of it has been redone already")
    for move in (page.go_back, page.reload):
        move()
        expect(page.locator("h1")).to_have_text("Rollback reversed")
        assert page.locator("main .banner.good").count() == 0
    page.go_back()
    expect(page.locator("#go")).to_have_text("Roll back 1 effect")
    page.visit(run)
    expect(page.locator(".added")).to_have_text("+agent")
    expect(page.locator("h1")).not_to_contain_text("recovered")


@pytest.mark.slow
def test_a_rollback_in_a_second_tab_shows_in_the_first(rig, page):
    run = rig.write("a", "agent")["run"]
    agents_plan = rig.call("plan_rollback", target=run)["plan"]
    page.visit(f"rollback/{run}")
    expect(page.locator("#totals")).to_contain_text("Nothing has changed yet")
    second = page.context.new_page()
    second.goto(page.url)
    press(second, "Roll back 1 effect")
    expect(page.locator("main")).to_contain_text("All of it has been undone already")
    assert (page.locator("#go").count(), names(rig)) == (0, [])
    page.visit(agents_plan)
    expect(page.get_by_text("Another rollback has worked on")).to_be_visible()


@pytest.mark.slow
def test_ticks_and_decisions_survive_a_reload(rig, page):
    run = rig.commit(*(writing(name, "agent\n") for name in ("mine", "forced", "kept")))["run"]
    rig.put("mine", "person\n")
    rig.put("forced", "person\n")
    page.visit(f"rollback/{run}")
    chosen = (
        page.get_by_role("group", name="Create mine").get_by_label("Keep mine"),
        page.get_by_role("group", name="Create forced").get_by_label("Undo it anyway"),
    )
    for each in chosen:
        each.check()
    page.get_by_role("checkbox", name="Create kept").uncheck()
    page.reload()
    for each in chosen:
        expect(each).to_be_checked()
    expect(page.get_by_text("-person")).to_have_count(2)
    press(page, "Roll back 1 effect")
    expect(page.locator("h1 .warn")).to_have_text("partly recovered")
    expect(page.locator(".residue > li")).to_contain_text(["Create kept", "Create mine"])
    assert names(rig) == ["kept", "mine"]


@pytest.mark.parametrize("then", ["goes on", pytest.param("reloads", marks=pytest.mark.slow)])
def test_undoing_anyway_is_asked_again_if_a_row_beyond_the_samples_is_edited(rig, page, then):
    db = shop(rig, 30)
    run = rig.call("sql_execute", sql="UPDATE t SET plan = 'pro'")["run"]
    db.run("UPDATE t SET plan = 'gold' WHERE id <= 8")
    page.visit(f"rollback/{run}")
    page.get_by_label("Undo it anyway").check()
    expect(page.locator("#go")).to_be_enabled()
    db.run("UPDATE t SET plan = 'unseen' WHERE id = 20")
    page.reload() if then == "reloads" else page.locator("#go").click()
    expect(page.locator("#totals")).to_contain_text("Decide 1 conflict first")
    expect(page.locator("#notice")).to_contain_text("has changed since")
    expect(page.get_by_label("Undo it anyway")).not_to_be_checked()
    assert (20, "unseen") in db.dump()["t"]


@pytest.mark.slow
def test_many_edits_of_a_file_have_one_box_which_the_keyboard_ticks(rig, page):
    paths = ("src/a.py", "src/b.py", "c.py")
    run = rig.commit(*(writing(path, f"{n}\n") for n in range(20) for path in paths))["run"]
    page.visit(f"rollback/{run}")
    expect(page.get_by_role("checkbox")).to_have_count(3)
    box = page.get_by_role("checkbox", name="src/a.py")
    box.press("Space")
    expect(page.locator("#go")).to_have_text("Roll back 40 effects")
    expect(box).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("checkbox")).to_have_count(23)
    page.locator("#go").press("Enter")
    expect(page.locator(".residue")).to_contain_text("src/a.py: 20 changes")
    assert page.locator("main .banner.good").count() == 0
    assert [each.name for each in rig.root.rglob("*.py")] == ["a.py"]
    assert rig.text("src/a.py") == "19\n"


@pytest.mark.slow
def test_saved_choices_that_no_longer_apply_are_dropped_with_a_warning(rig, page):
    run = rig.write("a", "agent")["run"]
    page.visit(f"rollback/{run}")
    expect(page.locator("#go")).to_be_enabled()
    saved = '{"keep": ["gone"], "leave": [], "force": [], "options": {}}'
    page.evaluate("(item) => sessionStorage.setItem(...item)", [f"choices {run}", saved])
    page.reload()
    expect(page.locator("#notice")).to_contain_text("no longer apply")
    expect(page.locator("#go")).to_be_enabled()


def test_an_edit_shows_its_diff_alone(rig, page):
    rig.put("a.txt", "old\n")
    page.visit(rig.edit("a.txt", "old", "new")["effect"])
    expect(page.locator(".added")).to_have_text("+new")
    expect(page.locator("main")).not_to_contain_text("oldText")
    press(page, "Arguments and result")
    expect(page.locator("main")).to_contain_text("oldText")


@pytest.mark.slow
def test_a_secret_is_folded_wherever_its_diff_shows(rig, page):
    rig.put(".env", "PASSWORD=hunter0\n")
    done = rig.edit(".env", "hunter0", "hunter1")
    rig.put(".env", "PASSWORD=hunter2\n")
    forced = rig.call("plan_rollback", target=done["run"], force=[".env"])["plan"]
    rig.put("app/server.key", "hunter3\n")
    rig.put("app/readme", "in plain sight\n")
    draft = rig.stage(step("delete_path", path="app", recursive=True))["draft"]
    for subject in (done["effect"], f"rollback/{done['run']}", forced, draft):
        page.goto("about:blank")
        page.visit(subject)
        expect(page.get_by_role("button", name="Show it")).to_be_visible()
        assert "hunter" not in page.content()
        page.get_by_role("button", name="Show it").press("Enter")
        expect(page.locator(".removed", has_text="hunter")).to_be_visible()
    expect(page.get_by_text("-in plain sight")).to_be_visible()


@pytest.mark.slow
def test_all_conflicts_show_at_once_and_keeping_mine_undoes_the_other_hunk(rig, page):
    text = "first = 0\n" + "".join(f"line {n}\n" for n in range(20)) + "last = 0\n"
    rig.put("a", text)
    run = rig.begin()
    rig.write("a", text.replace("= 0", "= 1"))
    rig.write("b", "agent\n")
    rig.put("a", rig.text("a").replace("first = 1", "first = 2"))
    later = rig.write("b", "later\n", run=rig.begin())["effect"]
    page.visit(f"rollback/{run}")
    expect(page.get_by_role("group", name="Create b")).to_contain_text(later)
    expect(page.get_by_role("group", name="Overwrite a")).to_contain_text("you or another program")
    press(page, "Keep mine in all 2")
    press(page, "Roll back 1 effect")
    expect(page.locator("h1 .warn")).to_have_text("partly recovered")
    assert (rig.text("a"), rig.text("b")) == (text.replace("first = 0", "first = 2"), "later\n")


def test_keeping_mine_undoes_the_other_rows_and_the_report_lists_what_stays(rig, page):
    db = shop(rig, 60)
    run = rig.call("sql_execute", sql="UPDATE t SET plan = 'pro'")["run"]
    db.run("UPDATE t SET plan = 'gold' WHERE id IN (40, 55)")
    page.visit(f"rollback/{run}")
    expect(page.locator("tbody tr:nth-child(-n+3) th")).to_have_text(["id=40", "id=55", "id=1"])
    page.get_by_label("Keep mine, and undo the rest").check()
    press(page, "Roll back 1 effect")
    expect(page.locator("h1 .warn")).to_have_text("partly recovered")
    expect(page.locator(".residue .parts li")).to_contain_text(["t/40", "t/55"])
    expect(page.get_by_text("partly undone", exact=True)).to_be_visible()
    assert [row for row in db.dump()["t"] if row[1] != "free"] == [(40, "gold"), (55, "gold")]


@pytest.mark.slow
def test_one_file_of_a_deleted_folder_is_unticked(rig, page):
    for name in "abc":
        rig.put(f"old/{name}", name)
    page.visit(f"rollback/{rig.call('delete_path', path='old', recursive=True)['run']}")
    press(page, "diff")
    page.get_by_role("checkbox", name="old/b").uncheck()
    expect(page.get_by_text("Leaves 1 part in place")).to_be_visible()
    page.reload()
    expect(page.get_by_role("checkbox", name="old/b")).not_to_be_checked()
    press(page, "Roll back 1 effect")
    expect(page.locator(".residue")).to_contain_text("old/b")
    assert page.locator("h1 .good, .banner.good").count() == 0
    assert sorted(each.name for each in (rig.root / "old").iterdir()) == ["a", "c"]
