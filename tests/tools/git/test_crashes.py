"""A real process is killed before each of git's commands, and while each one runs."""

import os
import signal
from functools import partial
from itertools import count

import pytest

from counterfoil.engine.drafts import commit as drafts
from counterfoil.engine.operations import tool_calls
from counterfoil.engine.rollback import plan_runner, planner
from counterfoil.engine.rollback.selection import Request
from counterfoil.tools.git import runner
from counterfoil.tools.git_cli.program import Program
from tests.harness.crashing import END, crash, pass_point
from tests.harness.repositories import LINES
from tests.harness.rig import step
from tests.tools.git.steps import WITH_HOOKS, commit, recover

COMMIT = ("git_commit", {"message": "Bot", "paths": ["new"]})
ON_A_BRANCH = [
    ("git_create_branch", {"name": "work"}),
    ("git_switch", {"branch": "work"}),
    ("edit_file", {"path": "a.txt", "edits": [{"oldText": "line 2\n", "newText": "bot\n"}]}),
    ("git_commit", {"message": "One", "paths": ["a.txt"]}),
    ("write_file", {"path": "new", "content": "1"}),
    COMMIT,
    ("git_switch", {"branch": "main"}),
]


def mark_commands():
    """Name a point before each command that changes the repository, and one as it starts."""
    real, numbers = Program.spawn, count(1)

    def spawn(self, words, folder, variables, feed, logs, started=None):
        if started is None:
            return real(self, words, folder, variables, feed, logs)
        number = next(numbers)
        pass_point(f"before git {number}")

        def running(pid):
            pass_point(f"while git {number}")
            started(pid)

        return real(self, words, folder, variables, feed, logs, running)

    Program.spawn = spawn


def points(*commands):
    return [f"{when} git {number}" for number in commands for when in ("before", "while")]


async def calling(calls, engine):
    mark_commands()
    for tool, arguments in calls:
        await tool_calls.call(engine, tool, arguments)


async def rolling_back(engine):
    mark_commands()
    plan = await planner.plan_rollback(engine, Request("last"))
    await plan_runner.rollback(engine, plan.plan, authorised=True)


@pytest.fixture
def before(person):
    """The state with a person's uncommitted work in it."""
    person.edit("mine.py", "line 1\n", "staged\n")
    person.git("add", "mine.py")
    person.edit("mine.py", "line 9\n", "unstaged\n")
    person.put("notes", "untracked")
    return person.state()


@pytest.mark.parametrize("point", [*points(1, 2, 3, 4, 5, 6)[1:], "before replace", END])
@pytest.mark.slow
def test_one_rollback_after_a_kill_at_any_step_leaves_all_as_it_was(rig, person, before, point):
    crash(rig, partial(calling, ON_A_BRANCH), at=point)
    recover(rig)
    assert person.state() == before


@pytest.mark.parametrize("point", ["while git 1", "before git 3", "while git 5", "before git 7"])
@pytest.mark.slow
def test_a_rollback_that_is_killed_is_finished_by_the_next(rig, person, before, point):
    for tool, arguments in ON_A_BRANCH:
        run = rig.call(tool, **arguments)["run"]
    rig.restart()
    crash(rig, rolling_back, at=point)
    recover(rig, run)
    assert person.state() == before


@pytest.mark.parametrize("point", points(2))
def test_a_worktree_that_was_being_added_is_discarded(rig, person, before, point):
    crash(rig, partial(calling, [("git_add_worktree", {"branch": "try"})]), at=point)
    recover(rig)
    assert person.state() == before


def test_a_discard_that_is_killed_is_finished(rig, person, before):
    run = rig.call("git_add_worktree", branch="try")["run"]
    rig.restart()
    crash(rig, rolling_back, at="before git 1")
    recover(rig, run)
    assert person.state() == before


async def committing(draft, engine):
    mark_commands()
    await drafts.commit(engine, draft)


def test_a_draft_that_was_cut_short_goes_on_from_the_real_commit(rig, person):
    steps = [step(tool, **arguments) for tool, arguments in ON_A_BRANCH]
    draft = rig.stage(*steps, step("git_merge", branch="work"))["draft"]
    rig.restart()
    crash(rig, partial(committing, draft), at="while git 3")
    assert rig.call("commit_draft", draft=draft)["status"] == "committed"
    assert person.subjects() == ["Bot", "One", "Start"] and not person.status()


def test_a_merge_that_its_hook_refused_after_we_died_is_taken_back(rig, person):
    person.on_branch("side", {"a.txt": "side", "new": "1"})
    person.commit({"b.txt": "main"})
    rig.configure(WITH_HOOKS)
    person.hook("commit-msg", "exit 1")
    before = person.state()
    crash(rig, partial(calling, [("git_merge", {"branch": "side"})]), at="while git 1")
    recover(rig)
    assert person.state() == before


def test_a_persons_equal_commit_is_not_taken_for_one_that_never_ran(rig, person):
    person.put("new", "1")
    crash(rig, partial(calling, [COMMIT]), at="before git 1")
    person.commit({"new": "1"}, "Bot")
    assert rig.cli_json("reconcile")["effects"][0]["state"] == "absent"


def test_a_commit_is_recognised_under_a_persons_later_one(rig, person):
    person.git("config", "core.logAllRefUpdates", "false")
    os.unlink(rig.root / ".git/logs/refs/heads/main")
    os.mkfifo(done := rig.folder / "done")
    rig.configure(WITH_HOOKS)
    person.hook("post-commit", f"rm $0; echo > {done}")
    person.put("new", "1")
    crash(rig, partial(calling, [COMMIT]), at="while git 2")
    done.read_text()
    person.commit({"b.txt": "mine"})
    recover(rig)
    assert person.subjects() == ['Revert "Bot"', "Mine", "Bot", "Start"]


@pytest.fixture
def in_a_hook(rig, person, before, monkeypatch):
    """Our server is dead, and its `git commit` waits in a hook. Gives that git's process id."""
    monkeypatch.setattr(runner, "PATIENCE_SECONDS", 0)
    for name in ("there", "go"):
        os.mkfifo(rig.folder / name)
    rig.configure(WITH_HOOKS)
    person.hook("pre-commit", "rm $0; echo $PPID > ../there; read word < ../go")
    crash(rig, partial(calling, ON_A_BRANCH[-3:-1]), at="while git 2")
    return int((rig.folder / "there").read_text())


def test_a_git_that_outlives_us_is_waited_for(rig, person, before, in_a_hook, monkeypatch):
    (effect,) = rig.cli_json("reconcile", exits=3)["effects"]
    assert effect["state"] == "unknown" and "still running" in effect["evidence"]
    rig.cli("rollback", "last", "--yes", exits=3)
    assert (rig.root / ".git/index.lock").exists()
    (rig.folder / "go").write_text("go\n")
    monkeypatch.setattr(runner, "PATIENCE_SECONDS", 60)
    recover(rig)
    assert person.state() == before


def test_the_locks_of_our_own_killed_commit_are_removed(
    rig, person, before, in_a_hook, monkeypatch
):
    (log,) = rig.root.glob(".git/counterfoil-*/0002.log")
    # The server died before it could note this. A moment later it would have.
    log.with_suffix(".pid").write_text(str(in_a_hook))
    os.killpg(in_a_hook, signal.SIGKILL)
    monkeypatch.setattr(runner, "PATIENCE_SECONDS", 60)
    recover(rig)
    assert person.state() == before


def test_a_switch_whose_git_was_killed_half_way_is_taken_back(rig, person):
    person.on_branch("side", {"a.txt": "side", "b.txt": "side", "mine.py": "side"})
    rig.configure('[git]\ntrusted_programs = ["filter.deadly.*"]\n')
    person.put(".git/info/attributes", "b.txt filter=deadly\n")
    person.git("config", "filter.deadly.smudge", "test -e .git/index.lock && kill -9 $PPID; cat")
    before = person.state()
    assert rig.refused("git_switch", branch="side").code == "mismatched"
    assert person.text("a.txt") == "side" and person.text("mine.py") == LINES
    assert "a person can delete" in rig.cli("rollback", "last", "--yes", exits=3).output
    os.unlink(rig.root / ".git/index.lock")
    recover(rig)
    assert person.state() == before


@pytest.mark.parametrize(
    ("point", "state"), [("before git 2", "absent"), ("while git 2", "applied")]
)
def test_a_push_is_settled_from_the_remote(rig, person, remote, point, state):
    rig.configure('[git]\n[[policy]]\ntool = "git_push"\nthen = "allow"\n')
    person.put("new", "1")
    commit(rig)
    rig.restart()
    crash(rig, partial(calling, [("git_push", {})]), at=point)
    assert rig.cli_json("reconcile")["effects"][0]["state"] == state
    assert (remote.tip("main") == person.tip()) == (state == "applied")
