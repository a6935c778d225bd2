"""What the write tools do with awkward input."""

import os

import pytest

from tests.harness.platforms import needs, require
from tests.harness.trees import snapshot
from tests.tools.files.scenes import recover


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write_file", {"path": "folder", "content": ""}),
        ("write_file", {"path": "new/", "content": ""}),
        ("write_file", {"path": "a.txt/b", "content": ""}),
        ("write_file", {"path": "", "content": ""}),
        ("write_file", {"path": "a\0b", "content": ""}),
        ("write_file", {"path": "loop", "content": ""}),
        ("write_file", {"path": "folder/pipe", "content": ""}),
        ("write_file", {"path": "x" * 300, "content": ""}),
        ("write_file", {"path": "new/" + "x" * 300, "content": ""}),
        ("create_directory", {"path": "x/" * 2040}),
        pytest.param(
            "create_directory", {"path": f"{'x' * 99}/" * 40 + "x" * 90}, marks=needs("Linux")
        ),
        ("write_file", {"path": "b", "content": "x", "encoding": "base64"}),
        ("write_file", {"path": "b", "content": "é" * 99, "encoding": "idna"}),
        ("create_directory", {"path": "a.txt"}),
        ("delete_path", {"path": "folder"}),
        ("move_file", {"source": "folder", "destination": "folder/inner"}),
        ("move_file", {"source": "a.txt", "destination": "a.txt", "overwrite": True}),
        ("copy_path", {"source": "folder", "destination": "folder/inner"}),
    ],
    ids=lambda value: ascii(value)[:60],
)
def test_an_impossible_write_is_refused_before_it_is_recorded(rig, tool, arguments):
    rig.put("a.txt", "a")
    (rig.root / "folder").mkdir()
    if arguments.get("path") == "loop":
        (rig.root / "loop").symlink_to("loop")
    elif arguments.get("path") == "folder/pipe":
        require("pipes and sockets with a path")
        os.mkfifo(rig.root / "folder/pipe")
    rig.put("folder/b.txt", "b")
    before = sorted(os.listdir(rig.root))
    assert rig.refused(tool, **arguments).code == "invalid_arguments"
    assert sorted(os.listdir(rig.root)) == before
    assert rig.call("list_effects")["effects"] == []


@needs("pipes and sockets with a path")
def test_a_folder_that_holds_a_pipe_is_not_deleted(rig):
    rig.put("folder/a.txt", "a")
    os.mkfifo(rig.root / "folder/pipe")
    assert "pipe" in rig.refused("delete_path", path="folder", recursive=True).text
    assert sorted(os.listdir(rig.root / "folder")) == ["a.txt", "pipe"]


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("if a:\n    b\n    c\n", "b\nc", "b\nif c:\n  d", "if a:\n    b\n    if c:\n      d\n"),
        ("a  \r\nb\r\nc\r\n", "a\nb\n", "x\n", "x\r\nc\r\n"),
        ("\ufeffa  \nb\n", "a\nb", "x", "\ufeffx\n"),
        ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ("a\r\nb\r\n", "a\r\n", "a\n", "a\nb\r\n"),
        ("cost\n", "cost", r"$& \1 \n", "$& \\1 \\n\n"),
    ],
)
def test_an_edit_fits_its_text_to_the_file(rig, before, old, new, after):
    rig.put("a.txt", before)
    rig.edit("a.txt", old, new)
    assert rig.text("a.txt") == after


def test_writing_what_is_already_there_touches_nothing(rig):
    os.utime(rig.put("a.txt", "same"), (10**9, 10**9))
    before = snapshot(rig.root, times=True)
    assert rig.write("a.txt", "same")["status"] == "applied"
    assert snapshot(rig.root, times=True) == before


def test_a_copy_keeps_modes_and_links_and_shares_no_file_with_its_source(rig):
    rig.put("from/a.sh", "a").chmod(0o750)
    (rig.root / "from/link").symlink_to("a.sh")
    rig.call("copy_path", source="from", destination="deep/to")
    assert snapshot(rig.root / "deep/to") == snapshot(rig.root / "from")
    assert (rig.root / "from/a.sh").stat().st_nlink == 1


def test_a_folder_may_be_replaced_by_a_link_that_then_leads_to_itself(rig):
    rig.put("folder/a.txt", "a")
    (rig.root / "link").symlink_to("folder")
    before = snapshot(rig.root)
    run = rig.call("move_file", source="link", destination="folder", overwrite=True)["run"]
    assert snapshot(rig.root) == {"folder": ("link", "folder")}
    recover(rig, run)
    assert snapshot(rig.root) == before
