"""As an ordinary user. The superuser passes every check, which hides these faults."""

import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from counterfoil.tools.files.reading import candidates
from counterfoil.tools.files.reading.sifter import sift
from tests.harness.rig import Rig, portal
from tests.harness.trees import snapshot
from tests.tools.files.scenes import recover

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="changes user as Linux does")
NOBODY = 65534


@pytest.fixture
def user(rig):
    """A rig that runs without privileges, even if the tests have them."""
    privileged = os.geteuid() == 0
    # Whatever is imported on first use may lie where that user cannot read.
    rig.put("a.txt", "a")
    rig.call("search_files", path=".", pattern="*")
    recover(rig, rig.edit("a.txt", "a", "b")["run"])
    rig.restart()
    ids = os.getresuid(), os.getresgid()
    with tempfile.TemporaryDirectory() as folder, portal() as running:
        if privileged:
            os.chown(folder, NOBODY, NOBODY)
            os.setresgid(NOBODY, NOBODY, 0)
            os.setresuid(NOBODY, NOBODY, 0)
        made = Rig(Path(folder), running)
        try:
            yield made
        finally:
            made.restart()
            os.setresuid(*ids[0])
            os.setresgid(*ids[1])


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write_file", {"path": "read-only", "content": "x"}),
        ("write_file", {"path": "tree/write-only", "content": "x"}),
        ("write_file", {"path": "tree/shut/new", "content": "x"}),
        ("delete_path", {"path": "tree/write-only"}),
        ("delete_path", {"path": "tree/shut", "recursive": True}),
        ("copy_path", {"source": "tree", "destination": "copy"}),
        ("move_file", {"source": "tree/shut/a", "destination": "read-only", "overwrite": True}),
        ("move_file", {"source": "tree/shut", "destination": "read-only", "overwrite": True}),
    ],
)
def test_what_is_not_permitted_is_refused_before_anything_changes(user, tool, arguments):
    user.put("read-only", "r").chmod(0o444)
    user.put("tree/shut/a", "a").parent.chmod(0o555)
    hidden = user.put("tree/write-only", "w")
    before = snapshot(user.root, times=True)
    hidden.chmod(0o200)
    assert user.refused(tool, **arguments).code == "rejected"
    hidden.chmod(before["tree/write-only"][1])
    assert snapshot(user.root, times=True) == before


def test_read_only_files_are_copied_deleted_and_restored_with_their_attributes(user):
    path = user.put("tree/object", "o")
    os.setxattr(path, "user.colour", b"red")
    path.chmod(0o444)
    (user.root / "tree/empty").mkdir(0o555)
    before = snapshot(user.root, times=True)
    run = user.call("copy_path", source="tree", destination="copy")["run"]
    user.call("delete_path", path="tree", recursive=True)
    assert recover(user, run)["residue"] == []
    assert snapshot(user.root, times=True) == before
    assert os.getxattr(path, "user.colour") == b"red"


@pytest.mark.parametrize("mode", [0o555, 0o111, 0o311])
def test_a_writable_file_in_a_restricted_folder_is_edited_and_restored(user, mode):
    path = user.put("shut/a.txt", "old")
    path.parent.chmod(mode)
    run = user.edit("shut/a.txt", "old", "newer")["run"]
    assert path.read_text() == "newer"
    recover(user, run)
    assert path.read_text() == "old"


def test_an_unreadable_folder_or_git_configuration_gets_in_nobodys_way(user):
    user.put("private/a.txt", "a").parent.chmod(0)
    user.put(".git/config", "").chmod(0)
    path = user.write("a.txt", "a")["result"]["path"]
    assert user.call("search_files", path=".", pattern="**/a.txt")["content"] == path


def test_an_undo_that_is_not_permitted_changes_nothing_until_it_is(user):
    user.put("folder/a.txt", "a")
    run = user.call("delete_path", path="folder/a.txt")["run"]
    user.write("b.txt", "b")
    (user.root / "folder").chmod(0o555)
    plan = user.call("plan_rollback", target=run)["plan"]
    assert "not writable" in user.refused("rollback", plan=plan).text
    assert user.text("b.txt") == "b"
    (user.root / "folder").chmod(0o755)
    recover(user, run)
    assert sorted(snapshot(user.root)) == ["folder", "folder/a.txt"]


def test_a_search_goes_past_what_it_cannot_read_and_says_so(user, monkeypatch):
    # That user may be unable to start Python, so a sifter's work is done in this process.
    here = SimpleNamespace(
        sift=lambda found, *rest: sift(found.compiled, found.is_plain, *rest), close=list
    )
    monkeypatch.setattr(candidates, "_Sifter", lambda: here)
    for name in ("closed/a.txt", "listed/inner/a.txt", "open.txt", "private.txt"):
        user.put(name, "needle")
    for name, mode in (("closed", 0), ("listed", 0o400), ("private.txt", 0)):
        (user.root / name).chmod(mode)
    told = user.call("search_text", pattern="needle")["content"]
    assert told == "open.txt:1:needle\n[3 paths could not be read, such as closed.]"
