"""An undo notices renames, replacements and only copies."""

import os
import shutil

import pytest

from tests.harness.copies import DAY
from tests.harness.platforms import needs
from tests.harness.rig import writing
from tests.harness.trees import snapshot
from tests.tools.files.scenes import recover

PROSE = "The quarterly figures were better than we had feared, and the board was content.\n"
OTHER = "Buy milk, call the plumber about a dripping tap, then water all our tomatoes.\n"


def only_conflict(rig, run):
    """The reason why a rollback stops, having checked that it changes nothing."""
    before = snapshot(rig.root)
    conflicts = rig.cli_json("rollback", run, "--yes", exits=3)["conflicts"]
    assert snapshot(rig.root) == before
    return " ".join(each["reason"] for each in conflicts)


def force(rig, run):
    return rig.cli_json("rollback", run, "--force", "*", "--yes")


def move(rig, source, destination, **more):
    return rig.call("move_file", source=source, destination=destination, run=rig.begin(), **more)


@pytest.mark.parametrize(("old", "new"), [("app/src", "app/lib"), ("app", "deep/moved")])
def test_work_in_a_renamed_folder_is_a_conflict_and_force_follows_it(rig, old, new):
    rig.put("app/src/old.py", "old\n")
    rig.put("app/src/kept.py", "one\n")
    start, run = snapshot(rig.root / old), rig.begin()
    rig.write("app/src/new.py", "new\n")
    rig.call("delete_path", path="app/src/old.py")
    rig.edit("app/src/kept.py", "one", "two")
    os.renames(rig.root / old, rig.root / new)
    assert only_conflict(rig, run).count(f"has been moved to {new}") == 3
    force(rig, run)
    assert snapshot(rig.root / new) == start and not (rig.root / old).exists()


@pytest.mark.parametrize("made_again", [False, True])
@pytest.mark.parametrize("made_by_the_agent", [False, True])
def test_a_new_file_is_found_in_a_renamed_folder_though_edited(rig, made_by_the_agent, made_again):
    if not made_by_the_agent:
        (rig.root / "src").mkdir()
    run = rig.write("src/new.py", PROSE)["run"]
    (rig.root / "src").rename(rig.root / "lib")
    rig.put("lib/new.py", PROSE + OTHER)
    if made_again:
        (rig.root / "src").mkdir()
    assert "moved to lib" in only_conflict(rig, run)


@pytest.mark.parametrize("how", [os.rename, lambda *ends: (shutil.copy(*ends), os.unlink(ends[0]))])
def test_a_new_file_that_was_renamed_is_not_taken_for_gone(rig, how):
    run = rig.write("draft.md", PROSE)["run"]
    rig.write("other.md", OTHER)
    how(rig.root / "draft.md", rig.root / "final.md")
    assert "moved to final.md" in only_conflict(rig, run)


@pytest.mark.parametrize("name", ["final.md", "docs/report.txt"])
def test_nor_is_one_that_was_renamed_and_edited(rig, name):
    run = rig.write("draft.md", f"# Report\n{PROSE}{OTHER}")["run"]
    (rig.root / "draft.md").unlink()
    rig.put(name, edited := f"# My report\n{PROSE}{OTHER}And mine.\n")
    assert f"its text is in {name}" in only_conflict(rig, run)
    force(rig, run)
    assert rig.text(name) == edited


def test_a_deleted_file_is_not_mistaken_for_its_sibling_or_a_bundle_that_holds_it(rig):
    run = rig.commit(*(writing(name, f"{PROSE}{OTHER}{name}\n") for name in "ab"))["run"]
    (rig.root / "b").unlink()
    rig.put("bundle", PROSE + OTHER + "".join(f"line {number}\n" for number in range(20)))
    recover(rig, run)
    assert os.listdir(rig.root) == ["bundle"]


@needs("folder ids that are not reused")
def test_a_deleted_folder_is_not_mistaken_for_a_new_one_or_a_file_for_its_twin(rig):
    rig.put("out/mine", "mine")
    run = rig.commit(writing("out/a", PROSE), writing("twin/a", PROSE))["run"]
    shutil.rmtree(rig.root / "out")
    # On ext4 this folder gets the inode number of the other.
    rig.put("unrelated/a", OTHER)
    recover(rig, run)
    assert list(snapshot(rig.root)) == ["unrelated", "unrelated/a"]


@pytest.mark.parametrize("text", [PROSE, ""], ids=["text", "empty"])
@pytest.mark.parametrize(
    "moves", [[("in/a", "b")], [("in", "out")], [("in/a", "b"), ("b", "c")]], ids=str
)
def test_a_new_file_that_later_runs_have_moved_is_not_taken_for_gone(rig, moves, text):
    rig.put("in/mine", "mine")
    before, first = snapshot(rig.root), rig.write("in/a", text, run=rig.begin())
    later = [move(rig, *ends) for ends in moves]
    assert later[0]["effect"] in only_conflict(rig, first["run"])
    rig.cli("rollback", first["run"], "--force", "*", "--yes", exits=3)
    for each in (*reversed(later), first):
        recover(rig, each["run"])
    assert snapshot(rig.root) == before


def test_a_later_copy_in_the_place_of_a_new_file_is_not_taken_for_it(rig):
    first = rig.write("a", PROSE, run=rig.begin())
    later = move(rig, "a", "b")
    rig.call("copy_path", source="b", destination="a", run=later["run"])
    assert "a has been moved to b" in only_conflict(rig, first["run"])


@pytest.mark.parametrize("how", ["moved over", "deleted and written"])
def test_an_edit_is_not_undone_in_a_like_file_that_a_later_run_put_in_its_place(rig, how):
    rig.put("a", PROSE)
    rig.put("b", PROSE + OTHER)
    before, first = snapshot(rig.root), rig.write("a", PROSE + OTHER, run=rig.begin())
    if how == "moved over":
        later = move(rig, "b", "a", overwrite=True)
    else:
        later = rig.call("delete_path", path="a", run=rig.begin())
        rig.write("a", PROSE + OTHER, run=later["run"])
    assert later["effect"] in only_conflict(rig, first["run"])
    for each in (later, first):
        recover(rig, each["run"])
    assert rig.text("a") == PROSE and snapshot(rig.root).keys() == before.keys()


def test_what_a_later_run_wrote_where_a_moved_file_was_deleted_is_not_moved_back(rig):
    rig.put("a", PROSE)
    first = move(rig, "a", "b")
    (rig.root / "b").unlink()
    later = rig.write("b", OTHER, run=rig.begin())
    assert later["effect"] in only_conflict(rig, first["run"])


def test_a_folder_that_the_agent_emptied_and_a_person_tidied_away_comes_back_as_it_was(rig):
    for name in "ab":
        rig.put(f"private/in/{name}", name)
    (rig.root / "private").chmod(0o700)
    before, run = snapshot(rig.root), rig.begin()
    rig.call("move_file", source="private/in/a", destination="a")
    rig.call("delete_path", path="private/in/b")
    shutil.rmtree(rig.root / "private")
    recover(rig, run)
    assert snapshot(rig.root) == before


@needs("POSIX modes")
def test_nothing_is_restored_unasked_into_a_folder_that_has_left_the_roots(rig):
    for name in "ab":
        rig.put(f"private/{name}", name).parent.chmod(0o700)
    run = rig.call("delete_path", path="private/a")["run"]
    (rig.root / "private").rename(rig.folder / "elsewhere")
    assert "moved or deleted" in only_conflict(rig, run)
    force(rig, run)
    assert snapshot(rig.root)["private"] == ("folder", 0o700) and rig.text("private/a") == "a"


@pytest.mark.parametrize("others", ["", "b"])
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("delete_path", {"path": "private/a"}),
        ("move_file", {"source": "private/a", "destination": "a"}),
    ],
)
def test_restoring_into_a_folder_that_a_later_run_moved_names_that_run(
    rig, tool, arguments, others
):
    for name in f"a{others}":
        rig.put(f"private/{name}", name).parent.chmod(0o700)
    before, first = snapshot(rig.root), rig.call(tool, **arguments, run=rig.begin())
    later = move(rig, "private", "moved")
    assert later["effect"] in only_conflict(rig, first["run"])
    for each in (later, first):
        recover(rig, each["run"])
    assert snapshot(rig.root) == before


@pytest.mark.parametrize("inside", ["", "/file"], ids=["files", "folders"])
@pytest.mark.parametrize("second", [OTHER, PROSE + "And a line more.\n"], ids=["unlike", "alike"])
def test_a_move_that_a_later_one_replaced_names_it(rig, second, inside):
    rig.put(f"a{inside}", PROSE)
    rig.put(f"b{inside}", second)
    before, first = snapshot(rig.root), move(rig, "a", "x")
    later = move(rig, "b", "x", overwrite=True)
    assert later["effect"] in only_conflict(rig, first["run"])
    rig.cli("rollback", first["run"], "--force", "*", "--yes", exits=3)
    for each in (later, first):
        recover(rig, each["run"])
    assert snapshot(rig.root) == before


def test_a_move_whose_file_a_later_run_deleted_and_wrote_anew_names_that_run(rig):
    rig.put("a", PROSE)
    first, second = move(rig, "a", "x"), rig.begin()
    later = rig.call("delete_path", path="x", run=second)
    rig.write("x", PROSE + OTHER, run=second)
    assert later["effect"] in only_conflict(rig, first["run"])


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize(
    ("moved", "theirs"),
    [(b"\x89PNG\0one", b"\x89PNG\0two"), (PROSE, OTHER)],
    ids=["picture", "text"],
)
def test_what_a_person_saved_over_a_moved_file_is_not_renamed_unasked(rig, moved, theirs, in_place):
    rig.put("new", moved)
    rig.put("logo", "old logo")
    run = move(rig, "new", "logo", overwrite=True)["run"]
    if not in_place:
        (rig.root / "logo").unlink()
    data = rig.put("logo", theirs).read_bytes()
    assert "replaced" in only_conflict(rig, run)
    force(rig, run)
    assert ((rig.root / "new").read_bytes(), rig.text("logo")) == (data, "old logo")


@needs("folder ids that are not reused")
def test_a_persons_folder_in_the_place_of_a_moved_one_is_not_renamed(rig):
    rig.put("old/a", "a")
    run = move(rig, "old", "new")["run"]
    shutil.rmtree(rig.root / "new")
    rig.put("new/mine", "mine")
    assert "replaced" in only_conflict(rig, run)


@pytest.mark.parametrize(
    ("moved", "saved"),
    [(PROSE, OTHER + PROSE.replace("content", "glad")), (b"\0same", b"\0same"), ("", OTHER)],
)
def test_a_moved_file_that_was_edited_or_saved_again_goes_back(rig, moved, saved):
    rig.put("a", moved)
    run = move(rig, "a", "b")["run"]
    data = rig.put("b.tmp", saved).replace(rig.root / "b").read_bytes()
    recover(rig, run)
    assert (os.listdir(rig.root), (rig.root / "a").read_bytes()) == (["a"], data)


@pytest.mark.parametrize(
    ("source", "loss"),
    [
        ("docs/thesis", os.unlink),
        ("docs", os.unlink),
        ("docs/thesis", lambda path: path.write_text(OTHER)),
    ],
)
def test_the_only_copy_is_not_removed_unasked(rig, source, loss):
    original = rig.put("docs/thesis", PROSE)
    run = rig.call("copy_path", source=source, destination="copy")["run"]
    # A redo is as much a copy as the call was.
    run = recover(rig, recover(rig, run)["run"])["run"]
    loss(original)
    assert "only copy" in only_conflict(rig, run)
    force(rig, run)
    assert not (rig.root / "copy").exists()


@pytest.mark.parametrize("old", [None, OTHER], ids=["new", "overwritten"])
def test_a_file_that_was_read_and_written_out_again_is_a_copy_too(rig, old):
    original = rig.put("thesis", PROSE)
    if old:
        rig.put("backup", old)
    run = rig.write("backup", rig.call("read_text_file", path="thesis")["content"])["run"]
    original.unlink()
    assert "only copy" in only_conflict(rig, run)
    rig.put("thesis", PROSE)
    recover(rig, run)
    assert [path.read_text() for path in rig.root.glob("backup")] == [old] * bool(old)


def test_a_copy_whose_original_a_later_run_deleted_names_that_run(rig):
    rig.put("a", PROSE)
    run = rig.call("copy_path", source="a", destination="b", run=rig.begin())["run"]
    later = rig.call("delete_path", path="a", run=rig.begin())
    assert later["effect"] in only_conflict(rig, run)


@pytest.mark.parametrize(
    "since",
    [
        lambda rig: rig.put("docs/a", PROSE + OTHER),
        lambda rig: (rig.root / "docs/a").rename(rig.root / "docs/renamed"),
        lambda rig: (rig.root / "docs").rename(rig.root / "renamed"),
        lambda rig: rig.call("delete_path", path="docs/a"),
    ],
    ids=["edited", "renamed", "folder renamed", "deleted in the same run"],
)
def test_a_copy_goes_if_its_original_lives_on(rig, since):
    rig.put("docs/a", PROSE)
    run = rig.call("copy_path", source="docs/a", destination="copy")["run"]
    since(rig)
    recover(rig, run)
    (left,) = [facts[2] for facts in snapshot(rig.root).values() if facts[0] == "file"]
    assert PROSE.encode() in left and not (rig.root / "copy").exists()


@pytest.mark.parametrize(
    ("now", "remains"),
    [
        ("top\nbot one\nbot, reworded\n}\n", True),
        ("top\r\n  bot one\r\n  bot two\r\nmine\r\n", True),
        ("top\nmine\n}\n", False),
    ],
)
def test_an_edit_is_not_fixed_while_its_lines_are_there(rig, now, remains):
    rig.put("a", "top\nold\n")
    effect = rig.edit("a", "old", "bot one\nbot two\n}")["effect"]
    rig.put("a", now)
    rig.cli("resolve", effect, "--as", "fixed", "--reason", "By hand", exits=3 if remains else 0)


def test_a_deleted_folder_is_not_fixed_while_one_of_its_files_is_missing(rig):
    for name in "ab":
        rig.put(f"d/{name}", name)
    effect = rig.call("delete_path", path="d", recursive=True)["effect"]
    rig.put("d/a", "retyped")
    rig.cli("resolve", effect, "--as", "fixed", "--reason", "By hand", exits=3)
    rig.put("d/b", "retyped")
    rig.cli("resolve", effect, "--as", "fixed", "--reason", "By hand")


@pytest.mark.parametrize("how", ["forced", "redone"])
def test_the_quota_does_not_take_what_a_rollback_removed_of_a_persons(rig, how):
    rig.configure('[retention]\nquota = "500kB"\nguaranteed = "0s"')
    thesis = os.urandom(50_000).hex()
    if how == "forced":
        run = rig.write("thesis", "agent")["run"]
        rig.put("thesis", thesis)
        removal = force(rig, run)
    else:
        rig.put("thesis", thesis)
        removal = recover(rig, recover(rig, rig.call("delete_path", path="thesis")["run"])["run"])
    rig.let_pass(DAY + 1)
    for _ in range(8):
        rig.write("draft", os.urandom(50_000).hex())
    rig.cli("rollback", removal["run"], "--yes")
    assert rig.text("thesis") == thesis


def test_a_new_file_that_a_later_run_moved_away_and_back_is_not_removed_under_it(rig):
    first = rig.write("a", PROSE, run=rig.begin())
    later = [move(rig, "a", "b"), move(rig, "b", "a")]
    assert "moved away and back" in only_conflict(rig, first["run"])
    for each in (*reversed(later), first):
        recover(rig, each["run"])
    assert os.listdir(rig.root) == []


def test_a_later_copy_in_the_place_of_a_moved_file_is_not_moved_back(rig):
    rig.put("a", PROSE)
    before, first, later = snapshot(rig.root), move(rig, "a", "b"), move(rig, "b", "c")
    rig.call("copy_path", source="c", destination="b", run=later["run"])
    assert "b is no longer what was moved there" in only_conflict(rig, first["run"])
    for each in (later, first):
        recover(rig, each["run"])
    assert snapshot(rig.root) == before


def test_an_edit_beside_later_ones_is_not_taken_for_partly_gone(rig):
    rig.put("a", "k0 = m4\nk1 = m5\nk2 = m2\nk3 = m3\nk4 = base\n")
    first = rig.write("a", "k0 = m6\nk1 = m5\nk2 = m2\nk3 = m3\nk4 = base\n", run=rig.begin())
    rig.write("a", "k0 = m6\nk1 = base\nk2 = m9\nk3 = base\nk4 = base\n", run=rig.begin())
    assert rig.cli_json("rollback", first["run"], "--yes")["residue"] == []
    assert rig.text("a") == "k0 = m4\nk1 = base\nk2 = m9\nk3 = base\nk4 = base\n"


@pytest.mark.parametrize("was_there", [False, True])
def test_work_that_was_redone_in_a_renamed_folder_is_not_taken_for_gone(rig, was_there):
    if was_there:
        rig.put("src/kept", OTHER)
    run = rig.write("src/new", PROSE, run=rig.begin())["run"]
    os.rename(rig.root / "src", rig.root / "lib")
    rig.cli("rollback", force(rig, run)["run"], "--yes")
    assert rig.text("lib/new") == PROSE and "moved to lib" in only_conflict(rig, run)
