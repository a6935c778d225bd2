"""Approved, scheduled and unknown work in headless Chromium.

Each test ends by checking that the Inbox, `status` and the agent's `show` tell the same story.
"""

import base64
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from counterfoil.engine.policy import tokens
from counterfoil.support.values import digest_of
from tests.harness.provider import Answer, Provider
from tests.harness.rig import step
from tests.harness.smtp import ALLOW, Postbox
from tests.harness.team import Office
from tests.tools.http import apis

pytestmark = pytest.mark.slow

HOLD = "[[policy]]\ntool = 'write_file'\nthen = 'approve'\n"
LETTER = {"to": ["ana@example.com"], "subject": "Minutes", "body": "Hello"}
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)

expect.set_options(timeout=30_000)


@pytest.fixture
def postbox(rig):
    box = Postbox(rig.portal, rig.folder)
    rig.configure(box.section())
    yield box
    box.close()


@pytest.fixture
def provider(rig, monkeypatch):
    """It takes a charge, and its reply is lost. Nothing is declared that could find it again."""
    monkeypatch.setenv("BILLING_TOKEN", apis.TOKEN)
    with Provider() as running:
        rig.configure(apis.configuration(apis.without(apis.CHARGES, "lookup"), url=running.url))
        running.then("POST /charges", Answer(504))
        yield running


def press(page, name):
    (page.locator("dialog") if page.locator("dialog").count() else page).get_by_role(
        "button", name=name, exact=True
    ).click()


def picture(page, name):
    if folder := os.environ.get("COUNTERFOIL_TEST_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def command(rig, *words, exits=0):
    # Playwright has this thread's event loop.
    with ThreadPoolExecutor() as other:
        return other.submit(rig.cli, *words, exits=exits).result().stdout


def agree(rig, page, waiting, *done, agent=None):
    """`waiting` has what each listed id waits for, and `done` the ids that wait for nothing."""
    exits = 3 * any(each != "time" for each in waiting.values())
    rows = json.loads(command(rig, "status", "--json", exits=exits))["waiting"]
    assert {row["id"]: row["waits"]["for"] for row in rows} == waiting
    page.get_by_role("link", name="Inbox").click()
    expect(page.locator("h1")).to_have_text("Inbox")
    expect(page.locator(".cards > li")).to_have_count(len(rows))
    expect(page.get_by_text("Nothing needs you")).to_have_count(int(not rows))
    printed = rows and command(rig, "status", exits=exits)
    for row in rows:
        expect(page.locator(f"#waiting-{row['id']} .reason")).to_contain_text(
            row["waits"]["reason"]
        )
        assert row["waits"]["reason"] in printed
        if agent is not False:
            assert (agent or rig).call("show", id=row["id"])["waits"] == row["waits"]
    for identifier in done:
        assert "waits" not in (agent or rig).call("show", id=identifier)


def approve(page, draft):
    page.visit(draft)
    press(page, "Approve and run")
    expect(page.locator("#notice :is(.good, .warn, .bad)")).to_be_visible()


def resolve(page, verdict):
    press(page, "Resolve…")
    page.get_by_label(verdict).check()
    page.get_by_label("How do you know").fill("I looked")


def record(page):
    press(page, "Record")
    expect(page.locator("dialog")).to_have_count(0)


def test_a_hold_says_what_happens_why_it_waits_and_the_rule_that_allows_it(rig, postbox, page):
    draft = rig.call("send_email", **LETTER, run=rig.begin("Send the minutes"))["draft"]
    page.visit()
    agree(rig, page, {draft: "approval"})
    card = page.locator(f"#waiting-{draft}")
    for text in ('Mail to ana@example.com: "Minutes"', "It waits because", "Send the minutes"):
        expect(card).to_contain_text(text)
    picture(page, "hold")
    rule = card.locator(".rule").inner_text()
    page.get_by_role("link", name="Review").click()
    expect(page.locator(".waits")).to_contain_text("Mail to ana@example.com")
    assert page.locator(".rule").inner_text() == rule
    rig.configure(postbox.section() + rule + "\n")
    rig.restart()
    assert rig.call("send_email", **{**LETTER, "subject": "More"})["status"] == "applied"


def test_an_approved_call_whose_reply_was_lost_clears_once_it_is_known(rig, postbox, page):
    postbox.faults["STORED"] = "hang up"
    held = rig.call("send_email", **LETTER)
    approve(page, held["draft"])
    effect = apis.latest(rig)["effect"]
    expect(page.locator(".waits")).to_contain_text("not known")
    agree(rig, page, {effect: "outcome"})
    picture(page, "unknown")
    resolve(page, "It happened")
    record(page)
    agree(rig, page, {}, held["draft"], effect)
    page.visit(held["draft"])
    expect(page.locator("h1")).to_contain_text("done")
    assert "not known" not in page.locator("main").inner_text()
    assert rig.call("commit_draft", draft=held["draft"])["status"] == "committed"
    assert (rig.status_of(held["run"]), len(postbox.messages)) == ("active", 1)
    command(rig, "verify")


@pytest.mark.parametrize(
    ("fault", "verdict", "button"),
    [
        ("STORED", "It happened", "Run the 1 remaining step"),
        ("DATA", "It did not happen", "Run it now"),
    ],
)
def test_approved_steps_that_never_ran_stay_until_they_are_run(
    rig, postbox, page, fault, verdict, button
):
    postbox.faults[fault] = "hang up"
    mails = (step("send_email", **{**LETTER, "subject": each}) for each in ("One", "Two"))
    draft = rig.commit(*mails)["draft"]
    approve(page, draft)
    postbox.faults.clear()
    agree(rig, page, {apis.latest(rig)["effect"]: "outcome", draft: "outcome"})
    resolve(page, verdict)
    record(page)
    agree(rig, page, {draft: "start"})
    page.get_by_role("link", name="Review").click()
    expect(page.get_by_role("button", name=button)).to_be_visible()
    picture(page, f"remaining-{fault}")
    press(page, button)
    expect(page.get_by_text("It is committed")).to_be_visible()
    assert [each["Subject"] for each in postbox.messages] == ["One", "Two"]
    agree(rig, page, {}, draft)


def test_resolving_asks_for_the_id_that_the_undo_needs_and_keeps_what_was_typed(
    rig, provider, page
):
    apis.failed_charge(rig)
    lost = apis.latest(rig)
    page.visit()
    resolve(page, "It happened")
    dialog = page.locator("dialog")
    for text in ("POST /charges", f"127.0.0.1:{provider.port}", lost["effect"]):
        expect(dialog).to_contain_text(text)
    for typed, complaint in (("", "Give its id"), ("{id:", "not JSON"), ("{}", "needs `id`")):
        page.get_by_label("as JSON").fill(typed)
        press(page, "Record")
        expect(dialog.get_by_role("alert")).to_contain_text(complaint)
        expect(page.get_by_label("How do you know")).to_have_value("I looked")
    picture(page, "resolve")
    page.get_by_label("which its undo needs").fill(" id1 ")
    record(page)
    agree(rig, page, {}, lost["effect"])
    command(rig, "rollback", lost["run"], "--yes")
    assert provider.all("/refunds")[0]["charge"] == "id1"


def test_the_id_that_an_undo_needs_can_be_added_later(rig, provider, page):
    apis.failed_charge(rig)
    lost = apis.latest(rig)
    page.visit(lost["effect"])
    resolve(page, "It happened")
    page.get_by_label("I will add it later").check()
    record(page)
    expect(page.get_by_text("It cannot be undone without its id")).to_be_visible()
    picture(page, "lacks-id")
    press(page, "Add its id…")
    page.get_by_label("which its undo needs").fill("id1")
    page.get_by_label("Where did you find it").fill("On the dashboard")
    record(page)
    expect(page.get_by_text("It cannot be undone without")).to_be_hidden()
    agree(rig, page, {}, lost["effect"])
    command(rig, "rollback", lost["run"], "--yes")
    assert provider.all("/refunds")[0]["charge"] == "id1"
    command(rig, "verify")


def test_a_scheduled_mail_is_kept_stopped_or_sent_early_only_as_the_buttons_say(rig, postbox, page):
    rig.configure(postbox.section() + ALLOW + "delay = '1h'\n")
    stopped, early = (
        rig.call("send_email", **{**LETTER, "to": [f"{name}@example.com"]})["effect"]
        for name in ("stopped", "early")
    )
    page.visit(stopped)
    press(page, "Don't send…")
    expect(page.locator("dialog button")).to_have_text(["Don't send", "Keep it scheduled"])
    picture(page, "dont-send")
    press(page, "Keep it scheduled")
    expect(page.locator("dialog")).to_have_count(0)
    press(page, "Send now…")
    expect(page.locator("dialog")).to_contain_text("cannot be undone")
    page.keyboard.press("Enter")
    agree(rig, page, {stopped: "time", early: "time"})
    assert postbox.messages == []

    page.visit(stopped)
    press(page, "Don't send…")
    expect(page.locator("dialog")).to_be_visible()
    press(page, "Don't send")
    expect(page.locator("h1")).to_contain_text("cancelled")
    page.visit(early)
    press(page, "Send now…")
    expect(page.locator("dialog")).to_be_visible()
    press(page, "Send now")
    expect(page.get_by_text("It has gone.")).to_be_visible()
    assert [each["To"] for each in postbox.messages] == ["early@example.com"]
    agree(rig, page, {}, stopped, early)


def test_stopping_a_mail_too_late_says_that_it_has_gone(rig, postbox, page, brisk):
    rig.configure(postbox.section() + ALLOW + "delay = '10m'\n")
    effect = rig.call("send_email", **LETTER)["effect"]
    page.visit(effect)
    press(page, "Don't send…")
    expect(page.locator("dialog")).to_be_visible()
    rig.let_pass(601)
    assert rig.call("show", id=effect, wait_seconds=30)["state"] == "applied"
    press(page, "Don't send")
    expect(page.locator("#notice .bad")).to_contain_text("has already gone")
    expect(page.locator("h1")).to_contain_text("applied")
    picture(page, "too-late")
    agree(rig, page, {}, effect)


def test_work_approved_during_a_pause_stays_listed_until_it_has_run(rig, postbox, page):
    draft = rig.call("send_email", **LETTER)["draft"]
    command(rig, "pause")
    approve(page, draft)
    expect(page.locator(".waits")).to_contain_text("paused everything")
    picture(page, "paused")
    agree(rig, page, {draft: "resume"})
    press(page, "Resume")
    expect(page.get_by_text("has not run yet")).to_be_visible()
    agree(rig, page, {draft: "start"})
    assert postbox.messages == []
    page.get_by_role("link", name="Review").click()
    press(page, "Run it now")
    expect(page.get_by_text("It is committed")).to_be_visible()
    assert len(postbox.messages) == 1
    agree(rig, page, {}, draft)


def test_a_delayed_mail_approved_with_no_server_says_that_it_waits_for_one(
    rig, postbox, page, brisk
):
    rig.configure(postbox.section() + "[[policy]]\nthen = 'approve'\ndelay = '10m'\n")
    draft = rig.call("send_email", **LETTER)["draft"]
    rig.restart()
    approve(page, draft)
    expect(page.locator(".waits")).to_contain_text("no server is running")
    (scheduled,) = json.loads(command(rig, "status", "--json", exits=3))["scheduled"]
    effect = scheduled["effect"]
    agree(rig, page, {effect: "server"}, agent=False)
    picture(page, "no-server")
    assert rig.call("show", id=draft)["waits"]["id"] == effect
    expect(page.get_by_text("is sent unless someone stops it")).to_be_visible()
    agree(rig, page, {effect: "time"})
    rig.let_pass(601)
    assert rig.call("show", id=effect, wait_seconds=30)["state"] == "applied"
    assert len(postbox.messages) == 1
    agree(rig, page, {}, draft, effect)


def test_a_stale_draft_that_was_approved_stays_until_it_is_dismissed(rig, page):
    rig.configure(HOLD)
    rig.put("a.txt", "old\n")
    draft = rig.write("a.txt", "agent\n")["draft"]
    rig.put("a.txt", "person\n")
    approve(page, draft)
    expect(page.locator(".waits")).to_contain_text("is stale")
    picture(page, "stale")
    agree(rig, page, {draft: "dismissal"})
    page.get_by_role("link", name="Drafts").click()
    expect(page.locator("h1")).to_have_text("Drafts")
    picture(page, "drafts")
    page.get_by_role("link", name="a.txt").click()
    press(page, "Dismiss…")
    expect(page.locator("dialog")).to_be_visible()
    press(page, "Give it up")
    expect(page.locator("h1")).to_contain_text("discarded")
    assert rig.text("a.txt") == "person\n"
    agree(rig, page, {}, draft)


def test_a_mail_reads_as_a_mail_and_its_attachments_open_as_they_were_saved(rig, postbox, page):
    files = {
        "report.pdf": b"%PDF-1.4\n%%EOF\n",
        "chart.png": PNG,
        "page.html": b"<script>document.title = 'ran'</script>",
        "setup.exe": b"MZ\0\0",
    }
    for name, data in files.items():
        rig.put(name, data)
    body = "Agenda:\n- costs\n+ 5% growth\n@@ the rest"
    draft = rig.call("send_email", **{**LETTER, "body": body}, attachments=list(files))["draft"]
    rig.put("report.pdf", b"%PDF-1.4 written since")
    # The PDF viewer takes seconds to start, so the test reads what its tab would be given.
    page.add_init_script(
        "const make = URL.createObjectURL; URL.createObjectURL = (b) => make((window.last = b));"
        "addEventListener('click', (e) => e.target.target && e.preventDefault(), true)"
    )
    page.visit(draft)
    expect(page.locator(".letter .lines > div")).to_have_text(body.split("\n"))
    expect(page.locator(".mail dl")).to_contain_text("ana@example.com")
    assert page.locator(".added, .removed, .head").count() == 0
    attached = page.get_by_role("group", name="Attachment")
    attached.filter(has_text="chart.png").get_by_role("button", name="Open").click()
    expect(page.get_by_alt_text("The attached picture")).to_have_js_property("naturalWidth", 1)
    with page.expect_download() as download:
        attached.filter(has_text="setup.exe").get_by_role("button", name="Open").click()
    assert download.value.suggested_filename == "setup.exe.bin"
    attached.filter(has_text="report.pdf").get_by_role("button", name="Open").click()
    expect(page.get_by_role("link", name="a new tab")).to_be_visible()
    opened = page.evaluate("async () => [last.type, await last.text()]")
    assert opened == ["application/pdf", files["report.pdf"].decode()]
    expect(attached.filter(has_text="page.html")).to_contain_text("<script>")
    assert page.title() != "ran"
    picture(page, "mail")
    agree(rig, page, {draft: "approval"})


def test_a_mail_that_uses_an_earlier_steps_result_reads_as_a_mail(rig, postbox, page):
    letter = {
        **LETTER,
        "subject": {"$from": "first.message_id"},
        "body": "Dear Ana,\n- it is saved",
    }
    draft = rig.commit(step("send_email", id="first", **LETTER), step("send_email", **letter))[
        "draft"
    ]
    page.visit(draft)
    expect(page.locator(".mail").last.locator(".lines > div")).to_have_text(
        ["Dear Ana,", "- it is saved"]
    )
    expect(page.locator(".mail dl").last).to_contain_text(
        "[the message_id that step 'first' returns]"
    )
    expect(page.locator(".step").first).to_contain_text("step 'first'")
    assert "$from" not in page.locator("main").inner_text()
    picture(page, "mail-from")
    agree(rig, page, {draft: "approval"})


@pytest.fixture
def office(rig):
    rig.configure(HOLD + "approvers = 2\n")
    made = Office(rig)
    with made.stack:
        yield made


@pytest.fixture
def sign_in(chromium, office):
    """Gives a tab on the team's page for a new person."""
    troubles = []

    def tab_for(name, *roles, at="inbox"):
        tab = browser.new_page()
        tab.on("pageerror", lambda error: troubles.append(error))
        tab.add_init_script(f"sessionStorage.token = '{office.issue(name, *roles)}'")
        tab.goto(f"{office.first.url}/#/{at}")
        return tab

    with chromium.new_context() as browser:
        yield tab_for
    assert not troubles


@pytest.mark.parametrize("lapse", ["time", "token"])
def test_the_first_of_two_approvals_is_counted_and_does_not_lapse_in_silence(
    rig, office, sign_in, lapse
):
    bot = office.member("bot", "agent")
    draft = bot.write("a.txt", "new")["draft"]
    page = sign_in("ana", "approver", at=draft)
    expect(page.locator(".waits")).to_contain_text("0 of 2 approvals")
    press(page, "Approve")
    expect(page.locator(".waits")).to_contain_text("1 of 2 approvals, from ana")
    expect(page.locator(".waits")).to_contain_text("lapses at")
    expect(page.get_by_role("button", name="Renew your approval")).to_be_visible()
    picture(page, "one-of-two")
    agree(rig, page, {draft: "approval"}, agent=bot)
    if lapse == "time":
        office.first.let_pass(3601)
    else:
        rig.portal.call(tokens.revoke, office.first.engine, "ana")
    page = sign_in("ben", "approver")
    expect(page.get_by_text("0 of 2 approvals. The approval of ana has lapsed")).to_be_visible()
    agree(rig, page, {draft: "approval"}, agent=bot)
    assert not (rig.root / "a.txt").exists()


def test_agents_goals_and_deniers_are_named_and_a_role_is_told_why_it_cannot_act(
    rig, office, sign_in
):
    goals = {"billing-bot": "Send the invoices", "docs-bot": "Mend the manual"}
    bots = {name: office.member(name, "agent") for name in goals}
    drafts = {
        name: bot.write(f"{name}.txt", "new", run=bot.begin(goals[name]))["draft"]
        for name, bot in bots.items()
    }
    page = sign_in("olga", "operator")
    for name, draft in drafts.items():
        expect(page.locator(f"#waiting-{draft}")).to_contain_text(f"By {name} · {goals[name]}")
    picture(page, "two-agents")
    page.get_by_role("link", name="docs-bot.txt").click()
    expect(page.get_by_text("Approving or denying it takes an approver")).to_be_visible()
    expect(page.get_by_role("button", name="Approve")).to_be_hidden()
    picture(page, "role")

    office.member("ana", "approver").page("deny", id=drafts["docs-bot"], reason="Not that one")
    expect(page.get_by_text("Denied by ana: Not that one")).to_be_visible()
    assert bots["docs-bot"].call("show", id=drafts["docs-bot"])["denied_by"] == "ana"
    assert "by ana" in bots["docs-bot"].refused("commit_draft", draft=drafts["docs-bot"]).text
    agree(rig, page, {drafts["billing-bot"]: "approval"}, agent=bots["billing-bot"])


def test_only_what_a_mail_attaches_can_be_fetched_as_its_attachment(rig, postbox):
    for name in ("attached", "other"):
        rig.put(name, name)
    office = Office(rig)
    with office.stack:
        bot, ana = office.member("bot", "agent"), office.member("ana", "approver")
        bot.write("other", "overwritten")
        draft = bot.call("send_email", **LETTER, attachments=["attached"])["draft"]
        attached, other = ({"id": draft, "digest": digest_of(e)} for e in (b"attached", b"other"))
        assert ana.http.post("/api/attachment", json=attached).content == b"attached"
        assert ana.page("attachment", **other, status=422)["error"] == "not_found"
