"""An edit with `replaceAll`."""

import pytest


def everywhere(old, new):
    return {"path": "a", "edits": [{"oldText": old, "newText": new, "replaceAll": True}]}


@pytest.mark.parametrize(
    ("text", "old", "new", "result"),
    [
        ("a b a\na", "a", "aa", "aa b aa\naa"),
        ("aaaaa", "aa", "b", "bba"),
        ("a\r\nb\r\nc\na\nb\n", "a\nb", "1\n2", "1\r\n2\r\nc\n1\n2\n"),
        ("x\r\nx\r\nx\r\ny", "x\n", "", "y"),
        ("a\r\nb\r\n", "\r\n", "\n", "a\nb\n"),
        ("x\nif a:\n  x\n  y\n", "x\n", "", "if a:\n  y\n"),
        ("\tone\n", "    one\n", "    two\n", "\ttwo\n"),
    ],
)
def test_every_match_is_replaced_as_a_single_one_would_be(rig, text, old, new, result):
    rig.put("a", text)
    rig.call("edit_file", **everywhere(old, new))
    assert rig.text("a") == result
    rig.roll_back("last")
    assert rig.text("a") == text


def test_it_has_to_be_asked_for_and_has_to_match(rig):
    rig.put("a", "x x")
    edits = [{"oldText": "x", "newText": "y"}]
    assert "set replaceAll" in rig.refused("edit_file", path="a", edits=edits).text
    assert rig.refused("edit_file", **everywhere("z", "y")).code == "not_found"


def test_the_undo_keeps_later_edits_and_other_uses_of_the_new_text(rig):
    rig.put("a", "old(1)\nnew(2)\nmiddle\nold(3)\nend\n")
    rig.call("edit_file", **everywhere("old", "new"))
    rig.put("a", rig.text("a").replace("middle", "mine") + "new(4)\n")
    assert rig.roll_back("last")["status"] == "recovered"
    assert rig.text("a") == "old(1)\nnew(2)\nmine\nold(3)\nend\nnew(4)\n"


@pytest.mark.parametrize(
    ("matches", "new"), [(200_001, "y"), (100_000, "y" * 100_000)], ids=["many", "long"]
)
def test_a_runaway_replacement_is_refused(rig, matches, new):
    rig.put("a", "x" * matches)
    assert rig.refused("edit_file", **everywhere("x", new)).code == "too_large"
