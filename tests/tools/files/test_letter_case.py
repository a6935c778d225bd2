"""A volume that ignores case, as those of Windows and macOS do."""

import os
import shutil
import unicodedata
from functools import partial
from itertools import count

import pytest

from counterfoil.engine.api import Api
from tests.harness.aftermath import assert_settled, states
from tests.harness.crashing import every_crash
from tests.harness.platforms import WINDOWS
from tests.harness.rig import step, writing
from tests.harness.trees import snapshot
from tests.harness.volumes import ignoring_case
from tests.tools.files.scenes import recover

_numbers = count()


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    with ignoring_case(tmp_path_factory.mktemp("case").resolve()) as top:
        yield top


def plant(volume, rig):
    rig.root = volume / f"Project{next(_numbers)}"
    rig.put("log.md", "one\ntwo\n")
    rig.put("docs/a.md", "a\n")
    return snapshot(rig.root)


@pytest.fixture(autouse=True)
def before(volume, rig):
    return plant(volume, rig)


def names(rig):
    return sorted(snapshot(rig.root))


@pytest.mark.parametrize(
    ("source", "destination", "after"),
    [
        ("log.md", "Log.md", ["Log.md", "docs", "docs/a.md"]),
        ("docs", "DOCS", ["DOCS", "DOCS/a.md", "log.md"]),
        ("DOCS/A.MD", "Docs/A.md", ["docs", "docs/A.md", "log.md"]),
    ],
)
def test_a_change_of_case_is_done_undone_and_redone(rig, before, source, destination, after):
    moved = rig.call("move_file", source=source, destination=destination)
    assert (moved["status"], names(rig)) == ("applied", after)
    recover(rig, moved["run"])
    assert snapshot(rig.root) == before
    rig.cli("redo", "--yes")
    assert names(rig) == after


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_move_to_the_name_that_a_file_has_is_refused(rig, before, overwrite):
    refusal = rig.refused("move_file", source="LOG.md", destination="log.md", overwrite=overwrite)
    assert (refusal.code, snapshot(rig.root)) == ("invalid_arguments", before)


def test_a_later_edit_goes_back_with_the_name(rig):
    run = rig.call("move_file", source="log.md", destination="Log.md")["run"]
    rig.put("Log.md", "one\ntwo\nmine\n")
    recover(rig, run)
    assert "log.md" in names(rig) and rig.text("log.md") == "one\ntwo\nmine\n"


def test_a_name_that_a_person_has_changed_back_is_left(rig, before):
    run = rig.call("move_file", source="log.md", destination="Log.md")["run"]
    respell(rig, "Log.md", "log.md")
    recover(rig, run)
    assert snapshot(rig.root) == before


STORIES = {
    "renamed between edits": [
        step("edit_file", path="LOG.MD", edits=[{"oldText": "one", "newText": "1"}]),
        step("move_file", source="log.md", destination="Log.md"),
        step("edit_file", path="log.md", edits=[{"oldText": "two", "newText": "2"}]),
    ],
    "deleted and written anew": [
        step("delete_path", path="log.md"),
        writing("Log.md", "1\n2\n"),
    ],
    "moved away and back": [
        step("move_file", source="log.md", destination="away.md"),
        step("edit_file", path="AWAY.md", edits=[{"oldText": "one\ntwo", "newText": "1\n2"}]),
        step("move_file", source="Away.md", destination="Log.md"),
    ],
}


@pytest.mark.parametrize("is_draft", [False, True], ids=["calls", "draft"])
@pytest.mark.parametrize("story", STORIES)
def test_steps_that_spell_one_file_in_several_ways_agree(rig, before, story, is_draft):
    run = rig.begin()
    if is_draft:
        rig.commit(*STORIES[story])
    for each in () if is_draft else STORIES[story]:
        assert rig.call(each["tool"], **each["arguments"])["status"] == "applied"
    assert (names(rig), rig.text("Log.md")) == (["Log.md", "docs", "docs/a.md"], "1\n2\n")
    recover(rig, run)
    assert snapshot(rig.root) == before


def respell(rig, old, new):
    os.rename(rig.root / old, rig.root / "between")
    os.rename(rig.root / "between", rig.root / new)


def test_an_edit_is_undone_after_a_person_has_respelt_its_folder(rig):
    run = rig.edit("docs/a.md", "a", "b")["run"]
    respell(rig, "docs", "Docs")
    recover(rig, run)
    assert (names(rig), rig.text("Docs/a.md")) == (["Docs", "Docs/a.md", "log.md"], "a\n")


@pytest.mark.parametrize("work", ["renamed", "renamed and edited", "copied", "folder"])
def test_a_commands_change_of_case_is_undone_and_loses_nothing(rig, before, hooked, work):
    hooked.folder = rig.root
    call = hooked.begin("Bash", command="tidy up")
    respell(rig, *(("docs", "Docs") if work == "folder" else ("log.md", "Log.md")))
    if work == "copied":
        shutil.copy(rig.root / "Log.md", rig.root / "copy")
        os.remove(rig.root / "Log.md")
        os.rename(rig.root / "copy", rig.root / "Log.md")
    elif work != "renamed":
        rig.put("Docs/a.md" if work == "folder" else "Log.md", "other\n")
    hooked.end(call)
    rig.cli("rollback", "last", "--yes")
    assert snapshot(rig.root) == before


def test_a_root_may_be_typed_in_another_case(rig, before, monkeypatch):
    typed = rig.root.with_name(rig.root.name.upper())
    agent = rig.another_agent(typed)
    for path in ("log.md", typed / "DOCS/a.md", rig.root / "docs/b.md"):
        assert agent.write(path, "new\n")["result"]["path"].startswith(f"{rig.root}{os.sep}")
    monkeypatch.chdir(typed)
    assert "Overwrite docs/a.md" in rig.cli("log", "Docs/A.md").output
    rig.cli("rollback", "last", "--yes")
    assert snapshot(rig.root) == before


def test_a_configuration_that_is_typed_in_another_case_is_still_protected(rig):
    (rig.root / "own").mkdir()
    rig.config = rig.root / "OWN/config.toml"
    rig.config.write_text("")
    assert rig.refused("write_file", path="own/config.toml", content="x").code == "protected_path"


@pytest.mark.skipif(WINDOWS, reason="NTFS tells Unicode forms apart.")
def test_a_name_in_another_unicode_form_is_the_same_file(rig):
    stored, typed = (unicodedata.normalize(form, "Café/é.md") for form in ("NFD", "NFC"))
    rig.put(stored, "one\n")
    before = snapshot(rig.root)
    agent = rig.another_agent(rig.root / typed.partition("/")[0])
    run = agent.edit(rig.root / typed.upper(), "one", "1")["run"]
    assert agent.call("move_file", source="é.md", destination="É.md")["status"] == "applied"
    assert os.listdir(rig.root / "café") == ["É.md"] and rig.text(typed) == "1\n"
    recover(agent, run)
    assert snapshot(rig.root) == before


async def rename(engine):
    await Api(engine).tools.call("move_file", {"source": "log.md", "destination": "Log.md"})


def test_a_crash_in_the_middle_of_a_change_of_case_loses_nothing(tmp_path, volume):
    hidden = 0
    for crash in every_crash(tmp_path, partial(plant, volume), rename, only="before rename"):
        hidden += not (crash.rig.root / "log.md").exists()
        if states(crash.rig) == ["applied"]:
            recover(crash.rig, "last")
        assert snapshot(crash.rig.root) == crash.arranged
        assert_settled(crash.rig)
    assert hidden
