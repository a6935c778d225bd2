"""Reading what work changed on the page: net changes, rows, pictures, histories and searches."""

import struct
import zlib

import pytest
from playwright.sync_api import expect

from counterfoil.tools.files.comparing.secret_files import looks_secret
from tests.console.test_rolling_back import follow, shop
from tests.harness.rig import writing


def png(width):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, 1, 8, 0, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(bytes(width + 1))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND")))


def test_a_run_opens_on_its_net_change_and_a_file_leads_to_its_history(rig, page):
    rig.write("a #1%.txt", "first\n", run=rig.begin("Earlier"))
    rig.put(".env", "KEY=hunter1\n")
    run = rig.begin("Later")
    edits = (writing("a #1%.txt", f"{n}\n") for n in range(3))
    rig.call("commit_draft", draft=rig.stage(*edits, writing(".env", ""), run=run)["draft"])
    page.visit(run)
    expect(page.get_by_role("heading", name="2 files")).to_contain_text("+1 \N{MINUS SIGN}2")
    expect(page.locator(".removed, .added")).to_have_text(["-first", "+2"])
    assert "hunter" not in page.content()
    page.get_by_role("link", name="Timeline (4)").press("Enter")
    expect(page.locator("summary")).to_have_count(4)
    page.go_back()
    page.get_by_role("link", name="History").last.press("Enter")
    expect(page.locator("h1")).to_have_text("History of a #1%.txt")
    expect(page.locator("summary")).to_contain_text(["Later", "Later", "Later", "Earlier"])
    page.locator("summary").last.press("Enter")
    expect(page.locator(".added")).to_have_text("+first")
    page.reload()
    expect(page.locator(".added")).to_have_text("+first")


@pytest.mark.slow
def test_every_row_is_in_a_paged_table_that_keeps_its_place(rig, page):
    shop(rig, 60)
    page.visit(rig.call("sql_execute", sql="UPDATE t SET plan = '<b>' || id")["run"])
    expect(page.locator("tbody th")).to_have_text([f"id={n}" for n in range(1, 26)])
    page.get_by_role("button", name="Next rows").press("Enter")
    expect(page.get_by_text("26 to 50 of 60")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_text("51 to 60 of 60")).to_be_visible()
    page.reload()
    last = page.get_by_role("row", name="id=60")
    expect(last.locator("del, ins")).to_have_text(['"free"', '"<b>60"'])


@pytest.mark.slow
def test_a_picture_is_shown_before_and_after_and_none_runs_a_script(rig, hooked, page):
    script = '<svg xmlns="http://www.w3.org/2000/svg" onload="localStorage.ran = 1"/>'
    rig.put("logo.png", png(3))
    call = hooked.begin("Bash", command="make art")
    for name, data in {"logo.png": png(5), "x.svg": script, "z.png": script}.items():
        rig.put(name, data)
    hooked.end(call)
    (effect,) = rig.call("list_effects", resource="logo.png")["effects"]
    for subject in (effect["effect"], effect["run"]):
        page.goto("about:blank")
        page.visit(subject)
        expect(page.locator("figure img")).to_have_count(2)
        assert page.evaluate("[...document.images].slice(1).map((i) => i.naturalWidth)") == [3, 5]
    expect(page.get_by_text("cannot be shown as a picture")).to_be_visible()
    expect(page.locator(".added", has_text="onload").first).to_be_visible()
    assert page.evaluate("localStorage.ran") is None


@pytest.mark.slow
def test_runs_are_searched_and_back_keeps_the_search_and_the_place(rig, page):
    (rig.root / "src").mkdir()
    for n in range(12):
        rig.write(f"src/{n}.py", "x", run=rig.begin(f"Refactor {n}"))
    rig.write("notes.md", "x", run=rig.begin("Write up"))
    page.set_viewport_size({"width": 800, "height": 400})
    page.visit("runs")
    found = page.locator(".lead")
    for label, text, goals in (
        ("Words", "write", ["Write up"]),
        ("File or folder", "src/3.py", ["Refactor 3"]),
        ("Project", "elsewhere", []),
    ):
        page.get_by_label(label).press_sequentially(text)
        expect(found).to_have_text(goals)
        expect(page.get_by_label(label)).to_be_focused()
        page.get_by_label(label).clear()
    page.get_by_label("File or folder").fill("src")
    expect(found).to_have_count(12)
    oldest = page.get_by_role("link", name="Refactor 0")
    oldest.focus()
    place = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    follow(page, "Timeline")
    page.go_back()
    for move in (page.go_back, page.reload):
        move()
        expect(oldest).to_be_focused()
        expect(page.get_by_label("File or folder")).to_have_value("src")
        assert (found.count(), page.evaluate("scrollY")) == (12, place) and place > 0


def test_the_page_and_the_terminal_agree_on_the_names_of_secrets(page):
    secret = ".env .env.local prod.env .envrc id_rsa a.pem .npmrc secrets.yaml db-passwords.txt"
    secret += " .aws/config .docker/config.json credentials x.tfvars kubeconfig"
    paths = [f"/p/{name}" for name in f"{secret} id_rsa.pub secrets.py envy.md keys.js".split()]
    page.visit()
    judge = "async (paths) => paths.map((await import('./secrets.js')).isSecretName)"
    expected = [True] * len(secret.split()) + [False] * 4
    assert page.evaluate(judge, paths) == [looks_secret([p], []) for p in paths] == expected
