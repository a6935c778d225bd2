"""A file that stands for git's or a client's settings is masked, whatever its own name is."""

import base64
import os
from pathlib import Path

import pytest

from counterfoil.tools.files import watched_view
from tests.harness.repositories import Person, set_up_git
from tests.harness.rig import step

TEXT = '[server]\nname = "shop"\ntoken = "dummy"\n'
TARGET = "app/shared/x.data"


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def by_a_chain(rig):
    link(rig.root / "app/.codex", rig.root / "app/dots.d")
    link(rig.root / "app/dots.d/config.toml", rig.root / "app/step.1")
    link(rig.root / "app/step.1", rig.root / TARGET)


def by_includes(rig):
    rig.put("app/.git/config", "[include]\npath = ../first.x\n")
    rig.put("app/first.x", '[includeIf "gitdir:~/"] path = "shared/x.data" # ours\n')


def in_project(name):
    return lambda rig: link(rig.root / "app" / name, rig.root / TARGET)


def in_home(name):
    return lambda rig: link(Path.home() / name, rig.root / TARGET)


IN_THE_PROJECT = {
    "link": in_project(".mcp.json"),
    "link in a folder": in_project(".gemini/settings.json"),
    "chain": by_a_chain,
    "includes": by_includes,
}
WAYS = {
    **IN_THE_PROJECT,
    "home": in_home(".claude.json"),
    "stored passwords": in_home(".git-credentials"),
    "desktop": in_home("Library/Application Support/Claude/claude_desktop_config.json"),
    "hard link": lambda rig: os.link(rig.root / TARGET, rig.root / "app/.mcp.json"),
}


def read(rig, **more):
    return rig.call("read_text_file", path=TARGET, **more)["content"]


@pytest.mark.parametrize("way", WAYS)
def test_no_read_search_edit_or_copy_gives_it_away(rig, way):
    rig.put(TARGET, TEXT)
    rig.put("app/shared/y.data", "token = 'plain'\n")
    WAYS[way](rig)
    assert read(rig) == TEXT.replace("dummy", "[credential removed]")
    assert "dummy" not in str(rig.call("read_multiple_files", paths=[TARGET]))
    blob = rig.call("read_media_file", path=TARGET)["content"][0]["resource"]["blob"]
    assert b"dummy" not in base64.b64decode(blob)
    for top in (".", "app/shared", TARGET):
        # If only a right guess found the mask, the secret could be guessed letter by letter.
        for guess in ("dum", "wrong"):
            found = rig.call("search_text", path=top, pattern=f"{guess}|removed", regex=True)
            assert f'{TARGET}:3:token = "[credential removed]"' in found["content"]
    assert "y.data:1:token = 'plain'" in rig.call("search_text", pattern="token")["content"]
    edits = [{"oldText": "shop", "newText": "till"}]
    for tool, arguments in (
        ("edit_file", {"path": TARGET, "edits": edits, "dryRun": True}),
        ("edit_file", {"path": TARGET, "edits": edits}),
        ("copy_path", {"source": TARGET, "destination": "plain"}),
        ("move_file", {"source": TARGET, "destination": "plain"}),
        ("delete_path", {"path": TARGET}),
        ("copy_path", {"source": "app/shared", "destination": "plain"}),
    ):
        assert rig.refused(tool, **arguments).code == "protected_path", tool


@pytest.mark.parametrize("way", IN_THE_PROJECT)
def test_no_diff_gives_it_away_once_its_project_has_gone(rig, way):
    rig.put(TARGET, TEXT)
    rig.put("app/main.py", "TOKEN = 'plain'\n")
    WAYS[way](rig)
    copy = rig.call("copy_path", source="app", destination="copy")["effect"]
    gone = [rig.call("delete_path", path=top, recursive=True)["effect"] for top in ("copy", "app")]
    shown = [rig.call("show", id=effect) for effect in (copy, *gone)]
    for diff in map(str, (*shown, rig.cli_json("diff", gone[1]))):
        assert "dummy" not in diff
    assert all("shop" in str(diff) and "plain" in str(diff) for diff in shown)


@pytest.mark.parametrize("tool", ["move_file", "copy_path"])
def test_a_project_is_not_taken_from_under_its_absolute_link(rig, tool):
    rig.put(f"all/{TARGET}", TEXT)
    (rig.root / "all/app/.mcp.json").symlink_to(rig.root / "all" / TARGET)
    assert rig.refused(tool, source="all", destination="other").code == "protected_path"
    assert os.listdir(rig.root) == ["all"]


def test_the_link_that_marks_it_is_not_taken_away(rig):
    rig.put(TARGET, TEXT)
    by_a_chain(rig)
    assert rig.refused("delete_path", path="app/step.1").code == "protected_path"
    assert rig.refused("move_file", source="app/step.1", destination="b").code == "protected_path"


def by_a_linked_folder(rig):
    link(rig.root / "app/way", rig.root / "app/shared")
    link(rig.root / "app/.mcp.json", rig.root / "app/way/x.data")
    return "app/way"


def by_a_link_in_a_folder(rig):
    link(rig.root / "app/way/step.1", rig.root / TARGET)
    link(rig.root / "app/.mcp.json", rig.root / "app/way/step.1")
    return "app/way"


def by_a_clients_folder(rig):
    WAYS["link in a folder"](rig)
    return "app/.gemini"


def by_a_hard_link_in_a_folder(rig):
    (rig.root / "app/.gemini").mkdir()
    os.link(rig.root / TARGET, rig.root / "app/.gemini/settings.json")
    return "app/.gemini"


@pytest.mark.parametrize(
    "way",
    [by_a_linked_folder, by_a_link_in_a_folder, by_a_clients_folder, by_a_hard_link_in_a_folder],
)
def test_nothing_on_the_way_to_it_is_taken_away_even_in_a_draft(rig, way):
    rig.put(TARGET, TEXT)
    rig.put("some/file", "")
    path = way(rig)
    for call in (
        step("delete_path", path=path, recursive=True),
        step("move_file", source=path, destination="app/deeper/away"),
        step("move_file", source="some", destination=path, overwrite=True),
    ):
        assert rig.refused(call["tool"], **call["arguments"]).code == "protected_path"
        assert "protected" in rig.refused("stage_draft", steps=[call]).text
    assert "dummy" not in read(rig)


def test_a_link_that_does_not_mark_it_may_go(rig):
    rig.put(TARGET, TEXT)
    WAYS["link"](rig)
    for name, target in (("file", TARGET), ("folder", "app")):
        link(rig.root / name, rig.root / target)
        assert rig.call("delete_path", path=name)["status"] == "applied"


def test_it_is_masked_where_a_draft_has_moved_its_project(rig):
    rig.put(TARGET, TEXT)
    WAYS["link"](rig)
    draft = rig.stage(step("move_file", source="app", destination="moved"))["draft"]
    found = rig.call("search_text", pattern="token", draft=draft)["content"]
    assert found == 'moved/shared/x.data:3:token = "[credential removed]"'


def test_a_link_that_is_made_after_a_read_counts_at_the_next(rig, monkeypatch):
    # Every stamp is trusted, as it is on a disk that has been quiet for a moment.
    monkeypatch.setattr(watched_view, "_TICK_NS", 0)
    rig.put(TARGET, TEXT)
    rig.put("app/.git/config", "")
    rig.put("app/.gemini/other", "")
    for make, name in (
        (WAYS["link"], rig.root / "app/.mcp.json"),
        (WAYS["link in a folder"], rig.root / "app/.gemini/settings.json"),
        (WAYS["home"], Path.home() / ".claude.json"),
        (WAYS["includes"], rig.root / "app/first.x"),
    ):
        for path in (name.parent, rig.root / "app/.git/config"):
            os.utime(path, (0, 0))
        assert read(rig) == read(rig) == TEXT
        make(rig)
        assert "dummy" not in read(rig), name
        name.unlink()


def test_git_and_a_forced_plan_do_not_give_it_away(rig, monkeypatch):
    set_up_git(monkeypatch)
    rig.configure("[git]\n")
    Person.starting(rig.root)
    rig.put(TARGET, "name = 'first'\n")
    rig.call("git_commit", message="Settings", paths=[TARGET])
    written = rig.write(TARGET, "name = 'second'\n")["effect"]
    rig.put(TARGET, TEXT)
    link(rig.root / ".mcp.json", rig.root / TARGET)
    diff = str(rig.call("git_diff"))
    assert "shop" in diff and "dummy" not in diff
    assert "dummy" not in str(rig.raw("plan_rollback", target=written))
    assert "dummy" not in str(rig.raw("plan_rollback", target=written, force=[TARGET]))


def test_the_diff_of_a_commands_edit_does_not_give_it_away(rig, hooked):
    rig.put(TARGET, TEXT)
    WAYS["link"](rig)
    call = hooked.begin("Bash", command="rename-shop")
    rig.put(TARGET, TEXT.replace("shop", "till"))
    hooked.end(call)
    (effect,) = rig.call("list_effects")["effects"]
    diff = str(rig.call("show", id=effect["effect"]))
    assert "till" in diff and "dummy" not in diff


def test_it_is_not_taken_as_rows(rig):
    rig.put(TARGET, TEXT)
    link(rig.root / "app/.codex/config.toml", rig.root / TARGET)
    (rig.folder / "shop.db").touch()
    rig.configure('[databases.shop]\nurl = "sqlite:///shop.db"\n')
    error = rig.refused("sql_execute", sql="INSERT INTO t VALUES (:a)", rows_from=TARGET)
    assert error.code == "protected_path"
