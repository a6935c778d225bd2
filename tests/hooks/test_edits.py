"""A person's save between an edit's two hooks, or after an edit that never ran, is not undone."""

import pytest

from counterfoil.hooks.edits import foresee
from counterfoil.registry.observing import GONE, text_digest
from tests.harness.hooked import Hooked
from tests.hooks.test_windows import actions

EDIT = {"file_path": "a", "old_string": "one", "new_string": "two"}


@pytest.mark.parametrize("given", [EDIT, {"file_path": "a"}])
def test_a_save_after_an_edit_that_never_ran_is_kept(rig, hooked, given):
    rig.put("a", "one\n")
    hooked.begin("Edit", **given)
    rig.put("a", "one\nmine\n")
    hooked.bash("touch b")
    hooked.send("Stop")
    rig.cli("rollback", "last", "--yes", exits=3)
    assert rig.text("a") == "one\nmine\n" and not (rig.root / "b").exists()


@pytest.mark.parametrize(
    ("client", "tool", "given", "seconds", "result", "action"),
    [
        ("claude-code", "Edit", EDIT, 100, "two\n", "restore"),
        ("claude-code", "Edit", EDIT, 0, "two\nmine\n", "uncertain"),
        ("claude-code", "Write", {"file_path": "a", "content": "x \n"}, 100, "x\r\n", "restore"),
        ("claude-code", "NotebookEdit", {"notebook_path": "a"}, 0, "any", "restore"),
        ("claude-code", "NotebookEdit", {"notebook_path": "a"}, 100, "any", "uncertain"),
        ("opencode", "edit", EDIT, 0, "two; // formatted\n", "restore"),
        ("opencode", "edit", EDIT, 100, "two\nmine\n", "uncertain"),
    ],
)
def test_an_edit_is_certain_if_it_did_what_it_said(
    rig, client, tool, given, seconds, result, action
):
    rig.put("a", "one\n")
    hooked = Hooked(rig, client)
    call = hooked.begin(tool, **given)
    rig.put("a", result)
    hooked.let_pass(seconds)
    hooked.end(call)
    assert actions(rig) == {"Changed a": action}


def test_parallel_edits_that_end_are_certain(rig, hooked):
    said = hooked.begin("Write", file_path="a", content="1")
    rig.put("a", "1")
    hooked.bash("true")
    first, second = (hooked.begin("NotebookEdit", notebook_path=name) for name in "bc")
    for name in "bc":
        rig.put(name, "1")
    for call in (said, first, second):
        hooked.end(call)
    assert actions(rig) == {f"Created {name}": "restore" for name in "abc"}


def test_the_results_of_a_patch_and_of_several_edits_are_foreseen(tmp_path):
    a, b, c, d = (str(tmp_path / name) for name in "abcd")
    (tmp_path / "a").write_text("x\n1\ny\n1\nz\n")
    patch = (
        "*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@\n x\n-1\n+2\n@@ y\n-1\n+3\n z\n"
        "*** Add File: c\n+new\n*** Delete File: d\n*** End Patch"
    )
    results = {a: GONE, b: text_digest(b"x\n2\ny\n3\nz"), c: text_digest(b"new"), d: GONE}
    assert foresee({"command": patch}, [a, b, c, d], str(tmp_path)) == results
    assert foresee({"command": patch.replace(" x", " w")}, [a, b, c, d], str(tmp_path)) == {}
    edits = [{"old_string": "x", "new_string": "w"}, {"old_string": "w\n1", "new_string": "v"}]
    assert foresee({"edits": edits}, [a], "") == {a: text_digest(b"v\ny\n1\nz")}
    assert foresee({"old_string": "x", "new_string": "y"}, [str(tmp_path)], "") == {}
