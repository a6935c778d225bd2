"""A write does what its caller meant, or is refused."""

import codecs
import io
import os
import zipfile
from dataclasses import replace

import pytest

from counterfoil.tools.files import last_seen
from tests.harness.platforms import needs
from tests.harness.rig import step, writing
from tests.harness.trees import snapshot
from tests.tools.files.scenes import recover

LONG = "".join(f"Line number {number} of a long file.\n" for number in range(1500))


def read(agent, path="a.txt", **more):
    return agent.call("read_text_file", path=path, **more)["content"]


def refused_write(agent, content, path="a.txt", **more):
    return agent.refused("write_file", path=path, content=content, **more)


@pytest.mark.parametrize("path", ["a.txt", "copy.txt"])
def test_a_page_with_its_notice_is_not_written_even_by_a_server_that_never_sent_it(rig, path):
    rig.put("a.txt", LONG)
    page = rig.raw("read_text_file", path="a.txt").content[0].text
    rig.restart()
    assert "notice" in refused_write(rig, page.replace("number 3 ", "three "), path).text
    assert (os.listdir(rig.root), rig.text("a.txt")) == (["a.txt"], LONG)


@pytest.mark.parametrize(
    "reads",
    [
        [("read_text_file", {"path": "a.txt"})],
        [("read_multiple_files", {"paths": ["a.txt"]})],
        [("read_text_file", {"path": "a.txt", "offset": offset}) for offset in (0, 40_000)],
        [("read_text_file", {"path": "a.txt", **more}) for more in ({}, {"tail": 2})],
    ],
)
def test_a_file_that_was_read_in_part_is_not_cut_down_to_that_part(rig, reads):
    rig.put("a.txt", LONG)
    first, *_ = [rig.call(tool, **arguments)["content"] for tool, arguments in reads]
    assert "only part" in refused_write(rig, first.replace("number 3 ", "three ")).text
    assert rig.text("a.txt") == LONG


@pytest.mark.parametrize(
    ("tool", "which"),
    [
        ("read_text_file", {"path": "a.txt"}),
        ("read_multiple_files", {"paths": ["b", "a.txt", "b"]}),
    ],
)
def test_a_file_that_was_read_to_its_end_is_written(rig, tool, which):
    rig.put("a.txt", LONG)
    rig.put("b", "short")
    for offset in (0, 20_000, 40_000):
        rig.call(tool, **which, offset=offset)
    rig.write("a.txt", LONG[:30_000])
    assert rig.text("a.txt") == LONG[:30_000]


def test_a_long_file_that_was_glanced_at_is_replaced_by_something_else(rig):
    rig.put("a.txt", LONG)
    read(rig)
    rig.write("a.txt", "Moved to the wiki.\n")
    assert rig.text("a.txt") == "Moved to the wiki.\n"


def test_pages_of_two_versions_do_not_add_up_to_a_whole_read(rig):
    rig.put("a.txt", LONG)
    pages = [read(rig)]
    rig.put("a.txt", saved := LONG.replace("number 3 ", "NUMBER 3 "))
    pages += [read(rig, offset=offset) for offset in (20_000, 40_000)]
    refused_write(rig, "".join(pages))
    assert rig.text("a.txt") == saved


@pytest.mark.parametrize(
    ("tool", "which"),
    [
        ("read_text_file", {"path": "a.txt"}),
        ("read_text_file", {"path": "link", "head": 5}),
        ("read_multiple_files", {"paths": ["a.txt"]}),
    ],
)
@pytest.mark.parametrize("filler", ["", "x" * (2 << 20)], ids=["small", "large"])
def test_a_save_since_the_read_makes_a_write_stale_until_the_next_read(rig, tool, which, filler):
    rig.put("a.txt", f"old\n{filler}")
    (rig.root / "link").symlink_to("a.txt")
    rig.call(tool, **which)
    rig.put("a.txt", f"saved\n{filler}")
    assert [refused_write(rig, "new").code for _ in range(2)] == ["stale", "stale"]
    assert rig.text("a.txt") == f"saved\n{filler}"
    rig.call(tool, **which)
    rig.write("a.txt", "new")
    assert rig.text("a.txt") == "new"


def test_a_file_that_appeared_since_it_was_found_missing_is_not_overwritten(rig):
    rig.refused("read_text_file", path="a.txt")
    rig.put("a.txt", "mine")
    assert (refused_write(rig, "new").code, rig.text("a.txt")) == ("stale", "mine")


def test_an_edit_and_a_move_do_not_count_as_having_seen_a_save(rig):
    rig.put("d/a.txt", "one\n")
    read(rig, "d/a.txt")
    rig.put("d/a.txt", "one\nmine\n")
    rig.edit("d/a.txt", "one", "ONE")
    rig.call("move_file", source="d", destination="e")
    assert refused_write(rig, "1\n", "e/a.txt").code == "stale"
    assert rig.text("e/a.txt") == "ONE\nmine\n"


def test_the_agents_own_work_and_a_save_of_the_same_text_make_nothing_stale(rig):
    rig.put("a.txt", "0")
    rig.put("b.txt", "b")
    read(rig)
    rig.put("a.txt", "0")
    rig.write("a.txt", "1")
    rig.edit("a.txt", "1", "2")
    recover(rig, rig.write("a.txt", "3")["effect"])
    rig.write("a.txt", "4")
    recover(rig, rig.call("delete_path", path="a.txt")["effect"])
    rig.write("a.txt", "5")
    rig.call("move_file", source="b.txt", destination="a.txt", overwrite=True)
    rig.write("a.txt", "6")
    read(rig)
    rig.call("delete_path", path="a.txt")
    rig.write("other", "other")
    rig.call("copy_path", source="other", destination="a.txt")
    rig.write("a.txt", "7")
    assert rig.text("a.txt") == "7"


def test_a_save_after_the_agents_own_write_is_stale_too(rig):
    rig.put("a.txt", "old")
    read(rig)
    rig.write("a.txt", "new")
    rig.put("a.txt", "old")
    assert (refused_write(rig, "newer").code, rig.text("a.txt")) == ("stale", "old")


def test_each_agent_of_one_server_has_to_read_for_itself(rig):
    rig.put("a.txt", "old")
    for name in ("one", "two"):
        rig.engine.caller = replace(rig.engine.caller, name=name)
        read(rig)
    rig.write("a.txt", "by two")
    read(rig)
    rig.engine.caller = replace(rig.engine.caller, name="one")
    assert (refused_write(rig, "by one").code, rig.text("a.txt")) == ("stale", "by two")


def test_a_draft_builds_on_its_own_steps_but_not_on_an_unseen_save(rig):
    rig.put("a.txt", "0")
    read(rig)
    edit = step("edit_file", path="a.txt", edits=[{"oldText": "1", "newText": "2"}])
    draft = rig.stage(writing("a.txt", "1"), edit, writing("a.txt", "3"))["draft"]
    assert read(rig, draft=draft) == "3"
    rig.call("commit_draft", draft=draft)
    rig.put("a.txt", "mine")
    steps = [step("move_file", source="a.txt", destination="b.txt"), writing("b.txt", "4")]
    assert rig.refused("stage_draft", steps=steps).code == "stale"
    read(rig, "b.txt", draft=rig.stage(steps[0])["draft"])
    rig.commit(*steps)
    assert rig.text("b.txt") == "4"
    over = step("move_file", source="c.txt", destination="b.txt", overwrite=True)
    rig.commit(writing("c.txt", "5"), over, writing("b.txt", "6"))
    assert rig.text("b.txt") == "6"


def test_a_write_that_a_person_approved_elsewhere_is_the_agents_own(rig):
    rig.configure('[[policy]]\ntool = "edit_file"\nthen = "approve"\n')
    rig.put("a.txt", "0")
    read(rig)
    rig.edit("a.txt", "0", "1")
    rig.approve()
    rig.write("a.txt", "2")
    assert rig.text("a.txt") == "2"


def test_only_the_latest_reads_are_remembered(rig, monkeypatch):
    monkeypatch.setattr(last_seen, "MAX_REMEMBERED_FILES", 2)
    for name in "abc":
        rig.put(name, "old")
        read(rig, name)
        rig.put(name, "saved")
    assert [rig.raw("write_file", path=name, content="new").is_error for name in "abc"] == [0, 1, 1]


@pytest.mark.parametrize(
    "path",
    [
        "file://{root}/new.txt",
        "FILE:{root}/new.txt",
        "https://example.test/new.txt",
        "~someone/new.txt",
        "$HOME/new.txt",
        "%USERPROFILE%/new.txt",
        pytest.param("src\\new.txt", marks=needs("names that Windows forbids")),
        '"src/new.txt"',
        "src/new.txt\n",
        " src/new.txt",
        "src/*.txt",
        "src/my%20notes.txt",
        "src/my notes.txt:12",
        "project/src/new.txt",
        "{rootless}/new.txt",
    ],
    ids=ascii,
)
def test_a_path_that_nobody_would_mean_creates_nothing(rig, path):
    rig.put("src/my notes.txt", "mine")
    before, path = (
        snapshot(rig.root),
        path.format(root=rig.root, rootless=str(rig.root)[len(rig.root.anchor) :]),
    )
    for tool, arguments in (
        ("write_file", {"path": path, "content": "x"}),
        ("create_directory", {"path": path}),
        ("copy_path", {"source": "src/my notes.txt", "destination": path}),
        ("move_file", {"source": "src/my notes.txt", "destination": path}),
    ):
        assert rig.refused(tool, **arguments).code == "invalid_arguments"
    assert snapshot(rig.root) == before


def test_a_file_url_is_answered_with_its_path(rig):
    path = rig.put("my notes.txt", "mine")
    assert rig.refused("read_text_file", path=path.as_uri()).text.endswith(f": {path}")


def test_a_second_root_is_not_made_again_inside_the_first(rig):
    (second := rig.folder / "docs").mkdir()
    agent = rig.another_agent(rig.root, second)
    assert str(second / "a.txt") in refused_write(agent, "x", "docs/a.txt").text
    assert os.listdir(rig.root) == []


@pytest.mark.parametrize(
    "path",
    [
        "routes/$id/[...x].tsx",
        "project/__init__.py",
        "~$a.txt",
        "./$HOME/a",
        pytest.param("odd /a", marks=needs("names that Windows forbids")),
        "5%",
    ],
)
def test_unusual_names_that_can_be_meant_are_written(rig, path):
    (rig.root / "odd ").mkdir()
    rig.write(path, "x")
    assert rig.text(path) == "x"


@pytest.mark.parametrize("tool", ["move_file", "copy_path"])
@pytest.mark.parametrize("destination", ["missing/", "archive/", "archive/.", "link/"])
def test_a_destination_that_ends_in_a_slash_is_a_folder_to_go_into(rig, tool, destination):
    rig.put("a.txt", "a")
    rig.put("archive/kept", "kept")
    (rig.root / "link").symlink_to("archive")
    before = snapshot(rig.root)
    run = rig.call(tool, source="a.txt", destination=destination)["run"]
    assert (rig.text(f"{destination}/a.txt"), rig.text("archive/kept")) == ("a", "kept")
    recover(rig, run)
    assert snapshot(rig.root) == before


@pytest.mark.parametrize(
    ("tool", "more"), [("move_file", {}), ("move_file", {"overwrite": True}), ("copy_path", {})]
)
def test_a_file_never_replaces_a_folder_and_the_hint_leads_inside(rig, tool, more):
    rig.put("a.txt", "a")
    rig.put("archive/kept", "kept")
    before = snapshot(rig.root)
    refusal = rig.refused(tool, source="a.txt", destination="archive", **more).text
    assert str(rig.root / "archive/a.txt") in refusal and "overwrite" not in refusal
    assert snapshot(rig.root) == before


def test_a_folder_goes_into_one_that_exists_and_otherwise_takes_the_name(rig):
    rig.put("src/a", "a")
    rig.put("archive/kept", "kept")
    rig.call("move_file", source="src/", destination="lib/")
    rig.call("move_file", source="lib", destination="archive/", overwrite=True)
    assert (rig.text("archive/lib/a"), rig.text("archive/kept")) == ("a", "kept")


def docx():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", "<document>Thesis</document>")
    return data.getvalue()


@pytest.mark.parametrize("more", [{}, {"encoding": "utf-8"}, {"encoding": "utf-16-le"}], ids=str)
@pytest.mark.parametrize(
    "data", [docx(), b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"%PDF-1.4\n"], ids=["docx", "png", "pdf"]
)
def test_text_is_not_written_over_a_binary_file(rig, data, more):
    path = rig.put("thesis", data)
    assert "binary" in refused_write(rig, "Thesis", "thesis", **more).text
    assert path.read_bytes() == data


@pytest.mark.parametrize(
    "retype",
    [str, lambda text: text.lstrip("\ufeff").replace("\r", ""), lambda t: t.replace("\r", "", 1)],
    ids=["as read", "plain", "mixed"],
)
@pytest.mark.parametrize(
    ("mark", "encoding", "more"),
    [
        (codecs.BOM_UTF16_LE, "utf-16-le", {}),
        (codecs.BOM_UTF16_BE, "utf-16-be", {"encoding": "utf-16"}),
        (codecs.BOM_UTF8, "utf-8", {}),
        (b"", "utf-8", {}),
        (b"", "cp1252", {"encoding": "cp1252"}),
        (b"", "utf-16-le", {"encoding": "utf-16-le"}),
    ],
)
def test_a_file_that_is_written_back_keeps_its_form(rig, mark, encoding, more, retype):
    path = rig.put("a.txt", mark + "n=1\r\nüber\r\n".encode(encoding))
    rig.write("a.txt", retype(read(rig, **more).replace("1", "2")), **more)
    assert path.read_bytes() == mark + "n=2\r\nüber\r\n".encode(encoding)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16"])
def test_only_a_named_encoding_converts_a_file(rig, encoding):
    path = rig.put("a.txt", "n=1 über\r\n".encode(encoding))
    if encoding != "utf-16":
        assert "`encoding`" in refused_write(rig, "öber\n").text
    rig.write("a.txt", "öber\n", encoding="utf-8")
    assert path.read_bytes() == "öber\n".encode()


def test_an_edit_does_not_match_half_of_a_character(rig):
    path = rig.put("a.txt", data := "表 = 1\n".encode("shift-jis"))
    assert b"\\" in data
    edits = [{"oldText": "\\", "newText": "/"}]
    assert "`encoding`" in rig.refused("edit_file", path="a.txt", edits=edits).text
    rig.edit("a.txt", "1", "2")
    assert path.read_bytes() == "表 = 2\n".encode("shift-jis")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read_text_file", {"path": "a.txt", "offset": 500, "head": 20}),
        ("read_text_file", {"path": "a.txt", "offset": 5, "tail": 20}),
        ("read_text_file", {"path": "a.txt", "offset": 60_000}),
        ("list_directory", {"path": ".", "offset": 100}),
    ],
)
def test_an_offset_that_continues_nothing_is_explained(rig, tool, arguments):
    rig.put("a.txt", LONG)
    assert "characters, not lines" in rig.refused(tool, **arguments).text
