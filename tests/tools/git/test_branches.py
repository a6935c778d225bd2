import pytest

from tests.harness.repositories import LINES, Person
from tests.harness.rig import step
from tests.tools.git.steps import commit, conflict_of, edit_and_commit, recover, residue_of

SIDE = {"a.txt": LINES.replace("line 2\n", "side 2\n"), "b.txt": None, "new/deep/c": "c\n"}


@pytest.fixture
def side(person):
    return person.on_branch("side", SIDE)


def test_a_whole_run_on_a_branch_leaves_no_trace(rig, person):
    person.edit("mine.py", "line 1\n", "mine\n")
    person.put("notes", "untracked")
    before = person.state()
    rig.call("git_create_branch", name="bot/work")
    rig.call("git_switch", branch="bot/work")
    edit_and_commit(rig)
    rig.write("src/new.py", "1\n")
    commit(rig, "src")
    rig.call("git_switch", branch="main")
    after = person.state()
    undone = recover(rig)
    assert person.state() == before and not undone["residue"]
    recover(rig, undone["run"])
    assert person.state() == after


@pytest.mark.parametrize("name", ["-D", "--force", "a..b", "a b", "HEAD", "@", "@{-1}", "x.lock"])
def test_a_bad_name_is_refused_by_every_tool(rig, person, name):
    assert rig.refused("git_create_branch", name=name).code == "invalid_arguments"
    for tool in ("git_switch", "git_merge", "git_add_worktree"):
        assert rig.refused(tool, branch=name).code == "invalid_arguments"


def test_a_taken_or_unknown_name_is_explained(rig, person, side):
    for name in ("side", "Side", "side/x"):
        assert "side exists" in rig.refused("git_create_branch", name=name).text
    assert "Did you mean 'side'?" in rig.refused("git_switch", branch="sied").text


def test_a_name_may_hold_any_letter_or_space_that_git_allows(rig, person):
    before = person.state()
    rig.call("git_create_branch", name=(name := "größe/a\u2028b\u00a0"))
    rig.call("git_switch", branch=name)
    assert edit_and_commit(rig)["result"]["branch"] == name
    recover(rig)
    assert person.state() == before


def test_a_branch_that_someone_uses_stays(rig, person):
    made = rig.call("git_create_branch", name="one")
    rig.call("git_create_branch", name="two")
    person.git("switch", "one")
    theirs = person.commit({"b.txt": "mine"})
    person.git("switch", "two")
    told = residue_of(recover(rig, made["run"]))
    assert "one stays: it has moved on" in told and "two stays: it is checked out" in told
    assert person.tip("one") == theirs


def test_switching_back_restores_bytes_modes_and_empty_folders(rig, person, side):
    person.git("config", "core.autocrlf", "input")
    person.put("a.txt", LINES.replace("\n", "\r\n")).chmod(0o600)
    person.git("add", "a.txt")
    (rig.root / "new").mkdir()
    before = person.state()
    rig.call("git_switch", branch="side")
    assert person.text("new/deep/c") == "c\n"
    recover(rig)
    assert person.state() == before
    person.git("diff-files", "--quiet")
    assert person.git("rev-parse", "--abbrev-ref", "@{-1}") == "side"


def test_line_endings_and_filters_are_forecast_as_git_applies_them(rig, person):
    person.git("config", "core.autocrlf", "true")
    person.git("config", "filter.loud.smudge", "tr a-z A-Z")
    person.git("config", "filter.loud.clean", "tr A-Z a-z")
    person.on_branch("side", {".gitattributes": "*.loud filter=loud\n", "x.loud": "quiet\n"})
    before = person.state()
    draft = rig.stage(step("git_switch", branch="side"))["draft"]
    foreseen = rig.call("read_text_file", path="x.loud", draft=draft)["content"]
    assert rig.call("git_status", draft=draft)["changes"] == []
    rig.call("commit_draft", draft=draft)
    assert foreseen == person.text("x.loud") == "QUIET\r\n"
    recover(rig)
    assert person.state() == before


def test_edits_made_after_a_switch_come_back_with_it(rig, person, side):
    rig.call("git_switch", branch="side")
    person.edit("a.txt", "line 3\n", "mine 3\n")
    person.git("add", "a.txt")
    person.put("new/mine", "1")
    undone = recover(rig)
    assert person.text("a.txt") == LINES.replace("line 3\n", "mine 3\n")
    assert person.status() == "M  a.txt\n?? new/mine"
    recover(rig, undone["run"])
    assert person.text("a.txt") == SIDE["a.txt"].replace("line 3\n", "mine 3\n")


@pytest.mark.parametrize("name", ["a.txt", "b.txt", "new/deep/c", "b.txt/inner"])
def test_a_switch_back_stops_before_later_work_and_saves_it_if_forced(rig, person, side, name):
    before = person.state()
    made = rig.call("git_switch", branch="side")
    person.put(name, "mine\n")
    edited = person.state()
    assert name.partition("/inner")[0] in conflict_of(rig)["reason"]
    assert person.state() == edited
    undone = recover(rig, force=[made["effect"]])
    assert person.state() == before
    recover(rig, undone["run"])
    assert person.state() == edited


def test_a_switch_back_goes_to_where_the_branches_are_now(rig, person, side):
    rig.call("git_switch", branch="side")
    theirs = person.commit({"mine.py": "mine", "more": "1"})
    recover(rig)
    assert person.tip("side") == theirs and person.text("mine.py") == LINES
    assert person.git("branch", "--show-current") == "main" and not person.status()


def test_a_later_switch_by_a_person_is_respected(rig, person, side):
    rig.call("git_switch", branch="side")
    person.git("switch", "-c", "third")
    assert "switched from side to third" in conflict_of(rig)["reason"]
    person.git("switch", "main")
    assert recover(rig)["steps"][0]["detail"] == "nothing to change"


@pytest.mark.parametrize("tool", ["git_switch", "git_merge"])
@pytest.mark.parametrize("name", ["a.txt", "new/deep/c", "new"])
def test_uncommitted_and_ignored_files_are_never_overwritten(rig, person, side, tool, name):
    person.put(".git/info/exclude", "new\n")
    person.put(name, "mine\n")
    before = person.state()
    assert rig.refused(tool, branch="side").code == "conflict"
    assert person.state() == before


def test_files_links_and_folders_trade_places(rig, person):
    person.git("switch", "-c", "side")
    person.git("rm", "b.txt", "mine.py")
    (rig.root / "mine.py").symlink_to("a.txt")
    (rig.root / "a.txt").chmod(0o755)
    person.put("b.txt/inner", "1")
    person.git("add", "--all")
    person.git("commit", "-m", "Trade")
    for branch in ("main", "side"):
        before = person.state()
        assert "residue" not in rig.call("git_switch", branch=branch)
        recover(rig)
        assert person.state() == before
        person.git("switch", branch)


def test_a_detached_head_takes_no_commit_but_can_be_left(rig, person):
    person.git("switch", "--detach")
    person.commit({"b.txt": "on no branch"})
    before = person.state()
    assert rig.call("git_status")["branch"] is None
    rig.write("a.txt", "1")
    assert "detached" in rig.refused("git_commit", message="Bot", paths=["."]).text
    assert "on no branch" in rig.refused("git_switch", branch="main").text
    rig.call("git_create_branch", name="rescue")
    rig.call("git_switch", branch="rescue")
    commit(rig)
    recover(rig)
    assert person.state() == before


def test_an_unborn_branch_can_be_left_and_returned_to(rig, person):
    person.git("switch", "--orphan", "fresh")
    before = person.state()
    assert "no commit yet" in rig.refused("git_merge", branch="main").text
    rig.call("git_switch", branch="main")
    recover(rig)
    assert person.state() == before


def test_nothing_is_done_or_undone_during_a_rebase(rig, person, side):
    made = edit_and_commit(rig)
    person.git("rebase", "side", exits=[1])
    before = person.state()
    status = rig.call("git_status")
    assert status["in_progress"] == "rebase" and status["changes"][0]["staged"] == "unmerged"
    assert "rebase is in progress" in rig.refused("git_commit", message="x", paths=["."]).text
    for tool in ("git_switch", "git_merge", "git_add_worktree"):
        assert "rebase is in progress" in rig.refused(tool, branch="side").text
    assert "rebase is in progress" in conflict_of(rig, made["effect"])["reason"]
    assert person.state() == before
    person.git("rebase", "--abort")
    recover(rig)
    assert person.subjects() == ["Start"]


def test_a_submodule_is_a_repository_of_its_own(rig, person):
    person.git("submodule", "add", Person.starting(rig.folder / "library").top, "lib")
    person.git("commit", "-m", "Add it")
    inner, before = Person(rig.root / "lib"), person.state()
    rig.edit("lib/a.txt", "line 2\n", "bot\n")
    assert "another repository" in rig.refused("git_commit", message="x", paths=["lib/a.txt"]).text
    rig.commit(
        {"tool": "git_commit", "arguments": {"repo": "lib", "message": "In", "paths": ["."]}},
        {"tool": "git_commit", "arguments": {"message": "Out", "paths": ["lib"]}},
    )
    assert person.tip("HEAD:lib") == inner.tip() and inner.subjects() == ["In", "Start"]
    assert rig.refused("write_file", path="lib/.git", content="").code == "protected_path"
    recover(rig)
    assert person.state() == before and inner.subjects() == ["Start"]


def test_a_switch_leaves_a_submodules_files_where_they_are(rig, person):
    person.git("branch", "without")
    person.git("submodule", "add", Person.starting(rig.folder / "library").top, "lib")
    person.git("commit", "-m", "Add it")
    before = person.state()
    rig.call("git_switch", branch="without")
    assert person.text("lib/a.txt") == LINES
    recover(rig)
    assert person.state() == before


@pytest.mark.parametrize("diverged", [False, True])
def test_a_merge_is_undone_and_redone(rig, person, side, diverged):
    if diverged:
        person.commit({"a.txt": LINES.replace("line 15\n", "main 15\n")})
    person.edit("mine.py", "line 1\n", "uncommitted\n")
    before = person.state()
    assert rig.call("git_merge", branch="side")["result"]["commit"] == person.tip()
    assert person.tip("HEAD^2" if diverged else "HEAD") == side
    after = person.state()
    undone = recover(rig)
    assert person.state() == before and not undone["residue"]
    recover(rig, undone["run"])
    assert person.state() == after
    assert "already" in rig.call("git_merge", branch="side")["summary"]


def test_a_merge_that_conflicts_changes_nothing(rig, person, side):
    person.commit({"a.txt": LINES.replace("line 2\n", "main 2\n")})
    before, objects = person.state(), person.git("count-objects")
    assert "would conflict in 1 file: a.txt" in rig.refused("git_merge", branch="side").text
    assert (person.state(), person.git("count-objects")) == (before, objects)


def test_a_merge_that_was_built_on_is_reverted_around_uncommitted_work(rig, person, side):
    rig.call("git_merge", branch="side")
    person.commit({"mine.py": "mine"})
    person.edit("a.txt", "line 9\n", "mine 9\n")
    assert "merging them again brings nothing" in residue_of(recover(rig))
    assert person.text("a.txt") == LINES.replace("line 9\n", "mine 9\n")
    assert person.status() == " M a.txt" and person.text("b.txt") == LINES
    assert person.subjects()[1:] == ["Mine", "On side", "Start"]


def test_taking_in_what_the_remote_had_is_undone_with_no_revert(rig, person, remote):
    person.commit({"b.txt": "theirs"})
    person.git("push")
    person.git("reset", "--hard", "HEAD~")
    before = person.state()
    rig.call("git_merge", branch="origin/main")
    recover(rig)
    assert person.state() == before


def test_a_fast_forward_that_was_then_pushed_is_reverted(rig, person, remote, side):
    rig.call("git_merge", branch="side")
    person.git("push")
    recover(rig)
    assert person.tip("HEAD~") == side and not person.git("diff", "HEAD~2")


def test_the_users_merge_settings_hold(rig, person, side):
    person.git("config", "merge.ff", "false")
    person.put("mine.py", "staged")
    person.git("add", "mine.py")
    assert "mine.py has staged changes" in rig.refused("git_merge", branch="side").text
    person.git("reset")
    rig.call("git_merge", branch="side")
    assert person.tip("HEAD^2") == side
    recover(rig)
    person.git("config", "merge.ff", "only")
    person.commit({"mine.py": "mine"})
    assert "only by fast-forward" in rig.refused("git_merge", branch="side").text


def test_what_hides_edits_from_git_is_refused(rig, person, side):
    person.git("update-index", "--assume-unchanged", "a.txt")
    assert "assume-unchanged" in rig.refused("git_switch", branch="side").text


def test_what_was_deleted_or_staged_beforehand_is_so_again(rig, person, side):
    (rig.root / "a.txt").unlink()
    (rig.root / "b.txt").unlink()
    person.git("checkout", "side", "--", "new")
    before = person.state()
    rig.call("git_switch", branch="side")
    after = person.state()
    undone = recover(rig)
    assert person.state() == before
    recover(rig, undone["run"])
    assert person.state() == after


@pytest.mark.parametrize("fast_forward", ["true", "false"])
def test_commits_that_only_a_merge_holds_stay_in_the_history(rig, person, side, fast_forward):
    person.git("config", "merge.ff", fast_forward)
    before = person.files()
    rig.call("git_merge", branch="side")
    person.git("branch", "-d", "side")
    assert "stays in the history" in residue_of(recover(rig))
    assert person.git("branch", "--contains", side) and person.files() == before


def test_a_branch_that_alone_holds_a_persons_commit_stays(rig, person):
    mine = person.commit({"a.txt": "mine"})
    rig.call("git_create_branch", name="backup")
    person.git("reset", "--hard", "HEAD~")
    assert "backup stays" in residue_of(recover(rig)) and person.tip("backup") == mine


def test_a_branch_that_was_merged_and_tidied_away_wound_up(rig, person):
    rig.call("git_create_branch", name="work")
    rig.call("git_switch", branch="work")
    edit_and_commit(rig)
    rig.call("git_switch", branch="main")
    rig.call("git_merge", branch="work")
    person.git("branch", "-d", "work")
    undone = recover(rig)
    assert person.text("a.txt") == LINES and not person.status()
    recover(rig, undone["run"])
    assert person.subjects() == ["Bot", "Start"] and not person.status()


def test_a_switch_is_not_undone_while_a_later_one_has_come_back_to_its_branch(rig, person, side):
    before, first = person.state(), rig.call("git_switch", branch="side", run=rig.begin())
    later = rig.begin()
    rig.call("git_switch", branch="main", run=later)
    again = rig.call("git_switch", branch="side", run=later)
    assert again["effect"] in conflict_of(rig, first["run"])["changed_by"]
    for run in (later, first["run"]):
        recover(rig, run)
    assert person.state() == before


@pytest.mark.parametrize("switches", [["work"], ["work", "main"]])
def test_an_edit_that_was_committed_before_a_switch_back_is_named(rig, person, switches):
    person.git("branch", "work")
    for branch in switches:
        rig.call("git_switch", branch=branch)
    rig.edit("a.txt", "line 2\n", "bot 2\n")
    person.commit({"a.txt": person.text("a.txt")})
    assert "of the undone work. They change a.txt." in residue_of(recover(rig))
    assert "bot" in person.git("show", f"{switches[-1]}:a.txt")
