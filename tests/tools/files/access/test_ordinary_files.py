"""A file that was written as an ordinary one is guarded from the moment that it stops being one."""

import errno
import json
import os
from pathlib import Path

import pytest

from counterfoil.tools.files import watched_view
from counterfoil.tools.files.access.protection import Protection
from counterfoil.tools.files.view import View
from tests.harness.platforms import needs
from tests.harness.rig import ToolError, writing
from tests.harness.volumes import with_undated_folders

pytestmark = needs("symbolic links")

TARGET = "app/tools/run"
HOOK = json.dumps({"hooks": [{"command": "./tools/run"}]})


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def in_project(name):
    return lambda rig: link(rig.root / name, rig.root / TARGET)


def in_home(name):
    return lambda rig: link(Path.home() / name, rig.root / TARGET)


def by_a_swapped_folder(rig):
    (rig.root / "app/.git").rename(rig.root / "app/old")
    (rig.root / "app/other").rename(rig.root / "app/.git")


def by_a_file_for_a_folder(rig):
    (rig.root / "app/more").rmdir()
    rig.put("app/more", "[include]\npath = tools/run\n")


WAYS = {
    "client's settings": in_project("app/.mcp.json"),
    "in a client's folder": in_project("app/.gemini/settings.json"),
    "above": in_project(".cursor/hooks.json"),
    "git's hook": in_project("app/.git/hooks/pre-commit"),
    "start-up file": in_home(".bashrc"),
    "deep start-up file": in_home(".ssh/config"),
    "deep client's file": in_home(".config/opencode/opencode.json"),
    "hooks path": lambda rig: rig.put("app/.git/config", "[core]\nhooksPath = tools\n"),
    "a hook's script": lambda rig: rig.put("app/.gemini/settings.json", HOOK),
    "new repository": lambda rig: [rig.put(f"app/tools/{n}", "") for n in ("HEAD", "commondir")],
    "swapped folder": by_a_swapped_folder,
    "file for a folder": by_a_file_for_a_folder,
}


@pytest.fixture(autouse=True)
def project(rig, monkeypatch):
    # Every stamp is trusted, as it is on a disk that has been quiet for a moment.
    monkeypatch.setattr(watched_view, "_TICK_NS", 0)
    rig.put(TARGET, "")
    rig.put("app/.git/config", "[include]\npath = ../more\n")
    rig.put("app/other/config", "[include]\npath = ../tools/run\n")
    for folder in (".gemini", ".git/hooks", "more"):
        (rig.root / "app" / folder).mkdir()
    for folder in (".ssh", ".config"):
        (Path.home() / folder).mkdir(parents=True, exist_ok=True)
    for path in (*rig.root.rglob("*"), *Path.home().glob(".*"), Path.home()):
        os.utime(path, (0, 0))


def is_written(rig, content, path=TARGET):
    try:
        rig.write(path, content)
    except ToolError as error:
        assert "protected_path" in str(error)
    return (rig.root / path).exists() and rig.text(path) == content


@pytest.mark.parametrize("way", WAYS)
def test_what_is_set_up_after_a_write_counts_at_the_next(rig, way):
    assert is_written(rig, "#!one") and is_written(rig, "#!two")
    WAYS[way](rig)
    assert not is_written(rig, "#!three")


def test_a_file_that_its_new_contents_would_make_a_hooks_script_waits(rig):
    rig.put("app/.gemini/settings.json", HOOK)
    assert is_written(rig, "one") and is_written(rig, "two")
    assert not is_written(rig, "#!three")
    (rig.root / TARGET).unlink()
    assert is_written(rig, "four", "app/tools/notes")
    assert not is_written(rig, "#!five")


def test_it_counts_on_a_volume_that_does_not_date_its_folders(rig):
    with with_undated_folders(rig.folder) as rig.root:
        rig.put(TARGET, "")
        assert is_written(rig, "#!one") and is_written(rig, "#!two")
        WAYS["a hook's script"](rig)
        assert not is_written(rig, "#!three")
        rig.restart()


@pytest.mark.parametrize(("way", "read"), [("hooks path", "open"), ("git's hook", "listing")])
def test_what_could_not_be_read_once_counts_at_the_next_write(rig, monkeypatch, way, read):
    def fail(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    WAYS[way](rig)
    with monkeypatch.context() as failing:
        failing.setattr(View, read, fail)
        assert is_written(rig, "one", "app/tools/notes")
    assert not is_written(rig, "two")


def test_a_name_that_appears_between_two_looks_is_looked_for_again(rig):
    view, folder = watched_view.WatchedView(), str(rig.root)
    assert view.existing_names(folder, [".git"]) == []
    (rig.root / ".git").mkdir()
    assert view.existing_names(folder, [".git"]) == [".git"]
    assert not view.watch.holds(View())


def test_an_earlier_step_of_a_draft_counts(rig):
    assert is_written(rig, "one")
    with pytest.raises(ToolError, match="repository"):
        rig.stage(writing("app/tools/HEAD", "x"), writing("app/tools/commondir", "x"))


@needs("POSIX modes")
def test_writes_to_a_folder_find_the_protected_places_once(rig, monkeypatch):
    assert is_written(rig, "one")
    monkeypatch.delattr(Protection, "_places_around")
    assert is_written(rig, "two") and is_written(rig, "new", "app/tools/new.py")
