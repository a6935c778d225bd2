"""A person at the page, in headless Chromium. Each test ends by looking at the files or rows."""

import re

import pytest
from playwright.sync_api import expect

from counterfoil.engine.effects.step import retention_terms
from tests.harness.databases import Sqlite, statement
from tests.harness.provider import Provider
from tests.harness.rig import step, writing
from tests.tools.http import apis

pytestmark = pytest.mark.slow

HOLD = "[[policy]]\ntool = 'write_file'\nthen = 'approve'\n"

expect.set_options(timeout=30_000)


def press(page, name):
    page.get_by_role("button", name=name).click()


def send_now(page):
    press(page, "Send now…")
    page.locator("dialog").get_by_role("button", name="Send now").click()


def test_a_held_call_appears_by_itself_and_is_approved_by_keyboard(rig, page):
    rig.configure(HOLD)
    page.visit()
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    rig.write("a.txt", "new\n")
    page.get_by_role("link", name="Review").focus()
    page.keyboard.press("Enter")
    expect(page.locator(".added")).to_have_text("+new")
    assert not (rig.root / "a.txt").exists()
    for _ in range(5):
        if page.evaluate("document.activeElement.textContent") != "Approve and run":
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_text("It is committed")).to_be_visible()
    assert rig.text("a.txt") == "new\n"


def test_a_denial_reaches_the_agent_with_its_reason(rig, page):
    rig.configure(HOLD)
    page.visit(rig.write("a.txt", "new")["draft"])
    press(page, "Deny…")
    page.keyboard.type("Not that file")
    page.keyboard.press("Enter")
    expect(page.get_by_text(re.compile("Denied by .+: Not that file"))).to_be_visible()
    assert "Not that file" in rig.refused("write_file", path="a.txt", content="new").text
    assert not (rig.root / "a.txt").exists()


def test_a_step_added_while_the_person_reads_is_not_approved(rig, page):
    draft = rig.stage(writing("a", "1"))["draft"]
    page.visit(draft)
    expect(page.get_by_role("heading", name="Draft of 1 step")).to_be_visible()
    rig.stage(writing("b", "2"), draft=draft)
    expect(page.get_by_text("The agent has changed this")).to_be_visible()
    press(page, "Approve and run")
    expect(page.get_by_role("heading", name="Draft of 2 steps")).to_be_visible()
    assert list(rig.root.iterdir()) == []


def test_a_rollback_goes_through_its_conflicts_and_spares_what_is_unticked(rig, page):
    db = Sqlite(rig.folder / "shop.db").attach(rig)
    db.run("CREATE TABLE t (id int PRIMARY KEY, plan text); INSERT INTO t VALUES (1, 'free')")
    rig.put("mine.txt", "old\n")
    run = rig.begin("Tidy up")
    rig.commit(
        *(writing(name, "agent\n") for name in ("mine.txt", "wanted.txt", "junk.txt")),
        statement("UPDATE t SET plan = 'pro'"),
    )
    rig.put("mine.txt", "person\n")
    db.run("UPDATE t SET plan = 'gold'")
    page.visit(run)
    page.get_by_role("link", name="Roll back…").click()
    expect(page.locator("#go")).to_be_disabled()
    file, row = (page.get_by_role("group", name=name) for name in ("mine.txt", "UPDATE t"))
    for card, now, after in ((file, "-person", "+old"), (row, '- plan="gold"', '+ plan="free"')):
        left, right = (card.get_by_text(text, exact=True).bounding_box() for text in (now, after))
        assert left["y"] == right["y"] and left["x"] < right["x"]
    file.get_by_label("Leave it as it is now").check()
    row.get_by_label("Undo it anyway").check()
    page.get_by_role("checkbox", name="wanted.txt").uncheck()
    press(page, "Roll back 2 effects")
    expect(page.get_by_text("The rest still stands")).to_be_visible()
    assert {each.name: each.read_text() for each in rig.root.iterdir()} == {
        "mine.txt": "person\n",
        "wanted.txt": "agent\n",
    }
    assert db.dump() == {"t": [(1, "free")]}


def test_an_unknown_outcome_is_reconciled_or_resolved(rig, outbox, page):
    outbox.inject("mute-x", "blind")
    rig.refused("outbox_book", text="x")
    page.visit()
    press(page, "Reconcile")
    expect(page.get_by_text("It is unknown")).to_be_visible()
    press(page, "Resolve…")
    page.get_by_label("It happened").check()
    page.get_by_label("How do you know").fill("I rang them")
    press(page, "Record")
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    (effect,) = rig.call("list_effects")["effects"]
    assert (effect["state"], outbox.log) == ("applied", ["book x"])


def test_the_plan_and_the_report_name_what_stays_behind(rig, outbox, page):
    outbox.configure("[[policy]]\nthen = 'allow'")
    run = rig.begin()
    rig.call("outbox_send", text="hello")
    rig.call("outbox_book", text="x")
    page.visit(f"rollback/{run}")
    expect(page.locator(".residue")).to_contain_text("cannot be undone")
    press(page, "Roll back 1 effect")
    expect(page.locator("h1")).to_have_text("Rollback partly recovered")
    expect(page.locator(".residue")).to_contain_text("cannot be undone")
    assert outbox.log == ["send hello", "book x", "cancel x"]


def test_a_commands_uncertain_change_is_undone_only_when_asked_for(rig, hooked, page):
    hooked.bash("touch sure", run_in_background=True)
    call = hooked.begin("Bash", command="make <b>all</b>")
    rig.put("doubtful", "1")
    hooked.let_pass(11)
    hooked.end(call)
    page.visit(f"timeline/{rig.call('list_runs')['runs'][0]['run']}")
    expect(page.get_by_text("make <b>all</b>")).to_be_visible()
    expect(page.get_by_text("left something running")).to_be_visible()
    page.get_by_role("link", name="Roll back…").click()
    expect(page.get_by_role("checkbox", name="Created doubtful")).not_to_be_checked()
    expect(page.locator("#go")).to_have_text("Roll back 1 effect")
    page.get_by_label("Also undo the uncertain changes").check()
    press(page, "Roll back 2 effects")
    expect(page.get_by_text("Everything that you chose has been undone")).to_be_visible()
    expect(page.get_by_text("left something running")).to_be_visible()
    assert list(rig.root.iterdir()) == []


def test_pausing_stops_the_agent_until_it_is_lifted(rig, page):
    page.visit()
    press(page, "Pause all writes")
    expect(page.get_by_text("Paused: everything")).to_be_visible()
    assert rig.refused("write_file", path="a", content="1").code == "paused"
    press(page, "Resume")
    expect(page.get_by_text("Paused: everything")).to_be_hidden()
    rig.write("a", "1")
    assert rig.text("a") == "1"


def test_an_agents_words_stay_text_on_every_page(rig, page):
    trick = "<img src=x>\u202egpj.exe\x1b[2K\u200b"
    rig.configure(HOLD)
    run = rig.begin(trick, notes=trick, owner=trick, labels={"a": trick})
    rig.call("checkpoint", run=run, label=trick, notes=trick)
    draft = rig.write(f"{trick.replace(chr(27), '')}.txt", f"{trick}\n")["draft"]
    for subject in (None, "runs", run, f"timeline/{run}", draft):
        page.visit(subject)
        expect(page.locator("main")).to_contain_text("<img src=x>U+202Egpj.exeU+001B[2KU+200B")
        assert page.locator("main img").count() == 0
        assert not {"\u202e", "\x1b", "\u200b"} & {*page.content(), *page.title()}


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_no_page_overflows_a_narrow_screen(rig, page, scheme):
    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme=scheme)
    run = rig.begin("g" * 300)
    effect = rig.write("n" * 200, "x" * 500)["effect"]
    draft = rig.stage(writing("b", " " * 500 + "hidden"))["draft"]
    for subject, heading in {
        "runs": "Runs",
        run: "ggg",
        effect: "nnn",
        f"timeline/{run}": "ggg",
        f"history/{'n' * 200}": "History",
        draft: "Draft",
        f"rollback/{run}": "Roll back",
        "stats": "Stats",
    }.items():
        page.visit(subject)
        expect(page.locator("h1")).to_contain_text(heading)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_a_long_run_and_a_large_diff_are_built_a_stretch_at_a_time(rig, page):
    done = rig.write("large.txt", "".join(f"{n:099}\n" for n in range(50_000)) + "x" * 500_000)

    def multiply(tx):
        intent = tx.effects[done["effect"]].intent
        intents = ((f"e_{n:012}", intent) for n in range(9_999))
        tx.effects.add(done["run"], intents, retention_terms(rig.engine))
        tx.sql.execute("UPDATE effects SET state = 'applied'")

    rig.portal.call(rig.engine.ledger.write, multiply)
    page.visit(f"timeline/{done['run']}")
    expect(page.get_by_role("button", name="9,800 steps not shown")).to_be_visible()
    page.locator("summary").first.click()
    press(page, "lines not shown")
    expect(page.locator(".lines > div")).to_have_count(800)
    assert page.evaluate("document.querySelectorAll('*').length") < 5000


def test_all_that_an_agents_force_would_overwrite_is_shown(rig, page):
    run = rig.write("a", "agent\n")["run"]
    rig.put("a", f"{'x' * 99}\n" * 50 + "my last line\n")
    plan = rig.call("plan_rollback", target=run, force=["a"])
    assert "my last line" not in str(plan)
    rig.call("rollback", plan=plan["plan"])
    page.visit(plan["plan"])
    expect(page.get_by_text("-my last line")).to_be_visible()
    press(page, "Approve and run")
    expect(page.locator("h1")).to_have_text("Rollback recovered")
    assert not (rig.root / "a").exists()


def test_a_conflict_goes_with_its_cause(rig, page):
    rig.put("a", "0\n")
    run = rig.write("a", "1\n")["run"]
    later = rig.write("a", "2\n")["effect"]
    page.visit(f"rollback/{run}")
    press(page, "2 changes")
    page.locator(f"#undo-{later}").uncheck()
    expect(page.locator(".conflict")).to_be_visible()
    page.locator(f"#undo-{later}").check()
    expect(page.get_by_role("button", name="Roll back 2 effects")).to_be_enabled()
    assert page.locator(".conflict").count() == 0


def test_a_stuck_undo_is_explained_and_trying_again_spares_what_was_spared(rig, outbox, page):
    outbox.configure("[[policy]]\nthen = 'allow'")
    run = rig.write("wanted.txt", "1")["run"]
    rig.call("outbox_book", text="x")
    outbox.inject("refuse-cancel-x")
    page.visit(f"rollback/{run}")
    page.get_by_role("checkbox", name="wanted.txt").uncheck()
    press(page, "Roll back 1 effect")
    expect(page.get_by_text("It did not finish")).to_be_visible()
    page.visit()
    expect(page.get_by_text("A rollback did not finish").first).to_be_visible()
    page.go_back()
    outbox.heal("refuse-cancel-x")
    page.get_by_role("link", name="Finish the rollback…").click()
    press(page, "Roll back 1 effect")
    expect(page.locator("h1")).to_have_text("Rollback recovered")
    assert (rig.text("wanted.txt"), outbox.log[-1]) == ("1", "cancel x")


@pytest.mark.parametrize("way", ["Run", "Drop"])
def test_a_commit_that_stopped_half_way_is_settled(rig, outbox, page, way):
    outbox.inject("refuse-x")
    draft = rig.stage(writing("a", "1"), step("outbox_book", text="x"))
    rig.refused("commit_draft", draft=draft["draft"], on_failure="keep")
    outbox.heal("refuse-x")
    page.visit()
    page.get_by_role("link", name="Review").click()
    press(page, f"{way} the 1 remaining step")
    if way == "Drop":
        press(page, "Give it up")
    expect(page.locator("h1")).to_contain_text("done" if way == "Run" else "discarded")
    expect(page.locator("#waiting")).to_be_hidden()
    assert (rig.status_of(draft["run"]), rig.text("a")) == ("active", "1")
    assert outbox.log == (["book x"] if way == "Run" else [])


def test_a_scheduled_call_that_fails_is_marked_as_seen(rig, outbox, page):
    outbox.configure("[[policy]]\nthen = 'allow'\ndelay = '1h'")
    done = rig.call("outbox_send", text="x")
    outbox.inject("refuse-x")
    page.visit(done["effect"])
    send_now(page)
    expect(page.locator("#notice .bad")).to_be_visible()
    press(page, "Mark as seen")
    expect(page.get_by_text("It is marked as seen")).to_be_visible()
    assert (rig.status_of(done["run"]), outbox.log) == ("active", [])


def test_a_failed_scheduled_call_that_its_run_has_no_room_to_list_can_be_marked(rig, outbox, page):
    outbox.configure("[[policy]]\nthen = 'allow'\ndelay = '1h'")
    run = rig.begin()
    effects = [rig.call("outbox_send", text=text, run=run)["effect"] for text in "abcdef"]
    outbox.inject(*(f"refuse-{text}" for text in "abcdef"))
    for effect in effects:
        page.visit(effect)
        expect(page.locator(".crumbs")).to_contain_text(effect)
        send_now(page)
        expect(page.locator("h1")).to_contain_text("rejected")
    listed = " ".join(rig.call("show", id=run)["troubles"])
    [unlisted] = [effect for effect in effects if effect not in listed]
    page.visit(unlisted)
    expect(page.locator(".crumbs")).to_contain_text(unlisted)
    press(page, "Mark as seen")
    expect(page.get_by_text("It is marked as seen")).to_be_visible()
    seen = [effect for effect in effects if not rig.call("show", id=effect)["failed_unseen"]]
    assert seen == [unlisted]


def test_a_summary_that_reads_like_a_tally_is_shown(rig, page):
    run = rig.begin()
    rig.call("end_run", run=run, outcome="completed", summary="3 files")
    page.visit(run)
    expect(page.get_by_text("3 files")).to_be_visible()


def test_a_live_update_keeps_the_focus_and_what_was_unfolded(rig, outbox, page):
    draft = rig.commit(writing("a", "line\n" * 500))["draft"]
    page.visit(draft)
    press(page, "lines not shown")
    outbox.inject("mute-x", "mute-y", "blind")
    rig.refused("outbox_book", text="x", run=rig.begin())
    expect(page.locator("#waiting")).to_have_text("1")
    rig.refused("outbox_book", text="y", run=rig.begin())
    expect(page.locator("#waiting")).to_have_text("2")
    assert page.locator(".added").count() == 500
    page.visit()
    second = page.get_by_role("button", name="Reconcile").nth(1)
    second.focus()
    rig.call("outbox_send", text="z", run=rig.begin())
    expect(page.get_by_text("Waiting for your approval")).to_be_visible()
    expect(second).to_be_focused()


def test_a_page_whose_token_has_lapsed_says_that_it_is_out_of_date(site, page):
    page.visit()
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    site._token = "that of a console started since"
    expect(page.locator("#offline")).to_be_visible()


def test_a_force_does_not_carry_over_to_work_that_came_after_it_was_chosen(rig, page):
    run = rig.write("a", "agent\n")["run"]
    rig.write("b", "agent\n")
    rig.put("a", "seen\n")
    page.visit(f"rollback/{run}")
    page.get_by_label("Undo it anyway").check()
    expect(page.locator("#go")).to_be_enabled()
    rig.put("a", "unseen\n")
    page.get_by_role("checkbox", name="Create b").uncheck()
    expect(page.get_by_text("-unseen")).to_be_visible()
    expect(page.locator("#go")).to_be_disabled()
    page.get_by_label("Undo it anyway").check()
    press(page, "Roll back 1 effect")
    expect(page.locator("h1")).to_have_text("Rollback recovered")
    assert [each.name for each in rig.root.iterdir()] == ["b"]


def test_an_undo_declared_after_the_fact_can_be_chosen(rig, page):
    with Provider() as provider:
        head = f'[apis.billing]\nbase_url = "http://127.0.0.1:{provider.port}/v1"\n'
        tools = apis.CHARGES.replace("[tools.", "[apis.billing.tools.")
        final = apis.without(tools, "undo", "guard").replace("compensatable", "irreversible")
        rig.configure(head + final + "\n[[policy]]\nthen = 'allow'")
        run = apis.charge(rig)["run"]
        rig.configure(head + tools)
        page.visit(f"rollback/{run}")
        page.get_by_label("as they are declared now").check()
        press(page, "Roll back 1 effect")
        expect(page.locator("h1")).to_have_text("Rollback recovered")
        assert len(provider.all("/refunds")) == 1


def test_looking_at_a_diff_does_not_lose_the_choices(rig, page):
    run = rig.write("wanted.txt", "1")["run"]
    page.visit(f"rollback/{run}")
    page.get_by_role("checkbox").uncheck()
    press(page, "diff")
    expect(page.locator(".added")).to_be_visible()
    page.get_by_role("link", name="Open this effect").click()
    expect(page.locator("h1")).to_contain_text("Create wanted.txt")
    page.go_back()
    expect(page.get_by_role("checkbox")).not_to_be_checked()
