"""What only Windows has: junctions, access lists, streams, and files that are held open."""

import os
import stat
import subprocess
import time
from contextlib import contextmanager

import pytest
import win32file
import win32security

from counterfoil.support import held_files
from counterfoil.tools.files import nodes, ntfs
from counterfoil.tools.files.view import View
from tests.harness import ntfs as volume
from tests.harness.processes import PROGRAM
from tests.harness.trees import snapshot
from tests.tools.files.scenes import recover

_DACL = win32security.DACL_SECURITY_INFORMATION


@pytest.fixture
def junction(rig, monkeypatch):
    """`app/lib`, which leads to `shared`."""
    rig.put("shared/a.txt", "needle\n")
    rig.put("app/main.py", "main\n")
    volume.junctions(monkeypatch, rig.folder)(rig.root / "app/lib", rig.root / "shared")
    return rig.root / "app/lib"


def target_of(path):
    assert os.lstat(path).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    return os.readlink(path).removeprefix("\\\\?\\")


@pytest.mark.parametrize(("path", "removed"), [("app/lib", 1), ("app", 3)])
def test_deleting_a_junction_removes_the_link_alone(rig, junction, path, removed):
    deleted = rig.call("delete_path", path=path, recursive=True)
    assert (deleted["class"], deleted["result"]["removed"]) == ("reversible", removed)
    assert not junction.exists() and rig.text("shared/a.txt") == "needle\n"
    recover(rig, deleted["run"])
    assert target_of(junction) == str(rig.root / "shared")


def test_a_junction_is_moved_and_copied_as_a_link(rig, junction):
    run = rig.call("copy_path", source="app", destination="copy")["run"]
    rig.call("move_file", source="app/lib", destination="moved")
    assert {target_of(rig.root / at) for at in ("copy/lib", "moved")} == {str(rig.root / "shared")}
    recover(rig, run)
    assert sorted(os.listdir(rig.root)) == ["app", "shared"] and target_of(junction)
    assert rig.text("shared/a.txt") == "needle\n"


def test_no_search_walks_through_a_junction(rig, junction):
    for tool, arguments in [
        ("directory_tree", {}),
        ("search_files", {"pattern": "**/*.txt"}),
        ("search_text", {"pattern": "needle"}),
    ]:
        assert rig.raw(tool, path=".", **arguments).content[0].text.count("a.txt") == 1


def test_a_junction_leads_no_call_out_of_the_roots(rig, monkeypatch):
    (outside := rig.folder / "outside").mkdir()
    (outside / "a.txt").write_bytes(b"theirs")
    volume.junctions(monkeypatch, rig.folder)(rig.root / "out", outside)
    assert rig.refused("read_text_file", path="out/a.txt").code == "outside_roots"
    assert rig.refused("delete_path", path="out/a.txt").code == "outside_roots"
    rig.call("delete_path", path="out")
    assert (os.listdir(rig.root), os.listdir(outside)) == ([], ["a.txt"])


def test_a_junction_that_a_command_removes_is_one_change_and_comes_back(rig, junction, hooked):
    call = hooked.begin("Bash", command="rmdir app\\lib")
    os.unlink(junction)
    hooked.end(call)
    assert [each["summary"] for each in rig.call("list_effects")["effects"]] == ["Deleted app/lib"]
    rig.cli("rollback", "last", "--yes")
    assert target_of(junction) == str(rig.root / "shared")


def access_list(path):
    described = win32security.GetNamedSecurityInfo(str(path), win32security.SE_FILE_OBJECT, _DACL)
    entries = described.GetSecurityDescriptorDacl()
    return [entries.GetAce(number) for number in range(entries.GetAceCount())]


def make_private(path):
    kind, asked = win32security.SE_FILE_OBJECT, win32security.OWNER_SECURITY_INFORMATION
    owner = win32security.GetNamedSecurityInfo(str(path), kind, asked).GetSecurityDescriptorOwner()
    text = f"D:P(A;;FA;;;{win32security.ConvertSidToStringSid(owner)})"
    private = win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(text, 1)
    win32security.SetFileSecurity(str(path), _DACL, private)


@pytest.fixture
def marked(rig, monkeypatch):
    """A function that gives the access list, stream and flags of `a.txt`, which has its own."""
    open_stream, path = volume.streams(monkeypatch, rig.folder), rig.put("a.txt", "old\n")
    with open_stream(f"{path}:Zone.Identifier", "wb") as stream:
        stream.write(b"[ZoneTransfer]\r\nZoneId=3\r\n")
    inherited = access_list(path)
    make_private(path)
    assert access_list(path) != inherited
    win32file.SetFileAttributesW(str(path), stat.FILE_ATTRIBUTE_HIDDEN)

    def marks():
        with open_stream(f"{path}:Zone.Identifier", "rb") as stream:
            is_hidden = path.stat().st_file_attributes & stat.FILE_ATTRIBUTE_HIDDEN
            return access_list(path), stream.read(), is_hidden

    return marks


def test_an_access_list_a_stream_and_flags_survive_an_edit_and_its_undo(rig, marked):
    before = marked()
    edited = rig.edit("a.txt", "old", "new")
    assert (rig.text("a.txt"), marked()) == ("new\n", before)
    recover(rig, edited["run"])
    assert (rig.text("a.txt"), marked()) == ("old\n", before)


def test_they_come_back_with_a_deleted_file(rig, marked):
    before = marked()
    recover(rig, rig.call("delete_path", path="a.txt")["run"])
    assert marked() == before


def test_a_private_files_new_contents_are_never_open_to_others(rig, marked, monkeypatch):
    seen, write, private = [], os.write, marked()[0]

    def spying(descriptor, data):
        seen.extend(map(access_list, rig.root.glob("*.tmp")))
        return write(descriptor, data)

    monkeypatch.setattr(os, "write", spying)
    rig.edit("a.txt", "old", "new")
    assert seen == [private]


def test_a_stream_that_is_too_large_to_keep_stops_the_write(rig, marked, monkeypatch):
    monkeypatch.setattr(ntfs, "MAX_STREAM_BYTES", 5)
    assert "too large to keep" in rig.refused("delete_path", path="a.txt").text
    assert rig.text("a.txt") == "old\n"


def test_a_link_that_cannot_be_made_again_is_not_called_reversible(rig, monkeypatch):
    """A file stands in for the link, since making one takes the very privilege."""
    rig.put("tree/a.txt", "a"), rig.put("tree/link", "")
    describe = nodes.describe

    def as_link(path, info):
        node = describe(path, info)
        is_link = node.kind == "file" and not node.size
        return node._replace(kind="link", content="a.txt") if is_link else node

    monkeypatch.setattr(nodes, "describe", as_link)
    monkeypatch.setattr(ntfs, "can_make_symbolic_links", lambda: False)
    assert "Developer Mode" in rig.refused("copy_path", source="tree", destination="copy").text
    deleted = rig.call("delete_path", path="tree", recursive=True)
    assert deleted["class"] == "compensatable"
    assert "tree/link, to a.txt, cannot be made again" in deleted["residue"][0]
    assert "tree/link, to a.txt" in rig.cli("rollback", deleted["run"], "--yes").output
    assert list(snapshot(rig.root)) == ["tree", "tree/a.txt"]


@contextmanager
def held(monkeypatch, path, sharing, *, pauses=2, meanwhile=lambda handle: None):
    """Hold a file open as a scanner does, until the product has paused for it so many times."""
    access, waited = win32file.GENERIC_READ | win32file.GENERIC_WRITE, []
    handle = win32file.CreateFile(
        str(path), access, sharing, None, win32file.OPEN_EXISTING, 0, None
    )

    def pause(seconds):
        waited.append(seconds)
        if len(waited) == pauses:
            meanwhile(handle)
            handle.Close()

    monkeypatch.setattr(held_files, "time", volume.Like(time, sleep=pause))
    try:
        yield
    finally:
        handle.Close()
    assert waited


SHARED = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE
CALLS = {
    "write_file": {"path": "a.txt", "content": "new\n"},
    "delete_path": {"path": "a.txt"},
    "move_file": {"source": "a.txt", "destination": "b.txt"},
}


@pytest.mark.parametrize("sharing", [0, SHARED], ids=["alone", "shared"])
@pytest.mark.parametrize("tool", CALLS)
def test_a_file_that_is_held_for_a_moment_is_waited_for(rig, monkeypatch, tool, sharing):
    rig.put("a.txt", "old\n")
    before = snapshot(rig.root)
    with held(monkeypatch, rig.root / "a.txt", sharing):
        run = rig.call(tool, **CALLS[tool])["run"]
    assert snapshot(rig.root) != before
    recover(rig, run)
    assert snapshot(rig.root) == before


@pytest.mark.parametrize("tool", CALLS)
def test_a_file_that_stays_held_is_refused_and_left_as_it_was(rig, monkeypatch, tool):
    with held(monkeypatch, rig.put("a.txt", "old\n"), SHARED, pauses=None):
        assert rig.refused(tool, **CALLS[tool]).code == "rejected"
    assert (os.listdir(rig.root), rig.text("a.txt")) == (["a.txt"], "old\n")


@pytest.mark.parametrize("tool", ["write_file", "delete_path"])
def test_a_save_by_the_holder_is_not_overwritten_after_the_wait(rig, monkeypatch, tool):
    def save(handle):
        win32file.WriteFile(handle, b"theirs\n")

    with held(monkeypatch, rig.put("a.txt", "old\n"), SHARED, meanwhile=save):
        assert "just changed it" in rig.refused(tool, **CALLS[tool]).text
    assert (os.listdir(rig.root), rig.text("a.txt")) == (["a.txt"], "theirs\n")


def test_a_scan_waits_for_a_held_file_and_saves_it(rig, hooked, monkeypatch):
    with held(monkeypatch, rig.put("a.txt", "old\n"), 0):
        call = hooked.begin("Bash", command="del a.txt")
    os.unlink(rig.root / "a.txt")
    hooked.end(call)
    rig.cli("rollback", "last", "--yes")
    assert rig.text("a.txt") == "old\n"


def test_a_script_that_a_tool_wrote_is_no_work_of_the_next_command(rig, hooked):
    call = hooked.begin("Bash", command="dir")
    rig.write("build.cmd", "@echo off\r\n")
    rig.edit("build.cmd", "off", "on")
    hooked.end(call)
    summaries = [each["summary"] for each in rig.call("list_effects")["effects"]]
    assert summaries == ["Edit build.cmd", "Create build.cmd"]


def test_a_tree_with_a_read_only_file_is_deleted_and_comes_back(rig):
    rig.put("tree/a.txt", "a").chmod(0o444)
    before = snapshot(rig.root, times=True)
    run = rig.call("delete_path", path="tree", recursive=True)["run"]
    assert os.listdir(rig.root) == []
    recover(rig, run)
    assert snapshot(rig.root, times=True) == before


@pytest.mark.parametrize(
    "name",
    [
        "a.txt:note",
        "NUL",
        "con.txt",
        "a.txt.",
        "a.txt ",
        "a?",
        "a|b",
        "CONIN$",
        "nul .txt",
        "COM\xb9",
    ],
)
def test_a_name_that_windows_would_take_for_something_else_is_refused(rig, name):
    rig.put("a.txt", "old\n")
    assert rig.refused("write_file", path=name, content="new\n").code == "invalid_arguments"
    assert (os.listdir(rig.root), rig.text("a.txt")) == (["a.txt"], "old\n")


def test_run_finds_a_batch_file_and_passes_on_a_status_of_32_bits(rig):
    rig.put("tidy.cmd", "@del a.txt\r\n@exit -1073741510\r\n"), rig.put("a.txt", "a")
    command = [*PROGRAM, "--state", rig.state, "run", "--", "tidy"]
    ran = subprocess.run(command, cwd=rig.root, input=b"", capture_output=True)
    assert (ran.returncode, os.listdir(rig.root)) == (0xC000013A, ["tidy.cmd"]), ran.stderr
    rig.cli("rollback", "last", "--yes")
    assert rig.text("a.txt") == "a"


def test_read_only_copies_of_gits_objects_can_be_removed(tmp_path):
    (kept := tmp_path / "objects/ab").mkdir(parents=True)
    (kept / "c").touch()
    (kept / "c").chmod(0o444)
    held_files.remove_tree(tmp_path / "objects")
    assert os.listdir(tmp_path) == []


def test_a_path_over_the_usual_limit_is_refused_before_any_folder_is_made(rig, monkeypatch):
    monkeypatch.setattr(ntfs, "has_long_paths", lambda: False)
    # This path would fit, but that of its scratch file would not.
    folder = "x" * (240 - len(str(rig.root)))
    refusal = rig.refused("write_file", path=f"{folder}/a.txt", content="")
    assert "LongPathsEnabled" in refusal.text and os.listdir(rig.root) == []


def test_a_drive_that_is_named_like_a_share_is_looked_into(rig):
    rig.put("a.txt", "1")
    # Like `\\server\share`, this drive's name has backslashes, and it needs no network.
    folder = f"\\\\.\\{rig.root}"
    assert View().listing(folder) == {"a.txt": "file"}
    assert View().kind(os.path.splitdrive(folder)[0]) == "folder"


def test_another_drive_letter_may_lead_to_a_root(rig, monkeypatch):
    rig.put("a.txt", "1")
    real = os.path.realpath
    # As after `subst Q: ROOT`.
    monkeypatch.setattr(os.path, "realpath", lambda p: real(str(p).replace("Q:", str(rig.root))))
    assert rig.call("read_text_file", path="Q:\\a.txt")["content"] == "1"
    assert rig.refused("read_text_file", path="Y:\\a.txt").code == "outside_roots"


def test_a_files_birth_is_told_and_an_early_date_is_no_error(rig):
    rig.put("a.txt", "1")
    os.utime(rig.root / "a.txt", (1, 1))
    facts = rig.call("get_file_info", path="a.txt")["content"]
    assert "unknown" not in facts and ("1970" in facts or "1969" in facts)


def test_what_cannot_be_removed_stays_read_only(tmp_path, monkeypatch):
    (path := tmp_path / "a").touch(0o444)
    monkeypatch.setattr(held_files, "PAUSES_SECONDS", ())
    with open(path), pytest.raises(PermissionError):
        held_files.remove(str(path))
    assert not os.access(path, os.W_OK)
