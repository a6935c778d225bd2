"""`run_command` in the real sandboxes."""

import os
import shutil
import socket
import sys

import psutil
import pytest

from counterfoil.support.programs import Programs
from counterfoil.tools.shell import confinement
from tests.harness.hooked import git_picture, picture, shell

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("bwrap"), reason="it needs Linux and bubblewrap"
)
ALLOW = """
[[policy]]
tool = "run_command"
when = "'unconfined' in change.concerns || 'network' in change.concerns"
then = "allow"
"""


@pytest.fixture
def confined(rig, monkeypatch):
    monkeypatch.setenv("BILLING_TOKEN", "dummy-secret")
    rig.configure("[shell]\n")
    return rig


@pytest.fixture(params=["bubblewrap", "Landlock", "nothing"])
def sandbox(request, confined, monkeypatch):
    """Each sandbox in turn: the stronger ones fail their trial."""
    passes = confinement._passes_trial
    monkeypatch.setattr(
        confinement, "_passes_trial", lambda s: s.name == request.param and passes(s)
    )
    if confinement.strongest(Programs(os.environ, ())).name != request.param:
        pytest.skip(f"{request.param} does not work on this machine")
    confined.configure(f"[shell]\n{ALLOW}")
    return request.param


def run(rig, command, **more):
    return rig.call("run_command", command=command, **more)["result"]


def test_it_runs_at_once_says_what_it_changed_and_is_undone(confined):
    shell(confined.root, "git init -q; mkdir -p data/empty; echo KEY=1 > .env; echo 1 > data/a")
    before = picture(confined.root)
    done = confined.call(
        "run_command", command="rm -rf data .env; echo made > new; cat; echo said; exit 3"
    )
    assert (done["status"], done["class"]) == ("applied", "reversible")
    assert done["result"] == {
        "exit_code": 3,
        "output": "said\n",
        "confinement": "bubblewrap",
        "changed": ["Created new", "Deleted .env", "Deleted data (1 file)"],
        "not_covered": [],
    }
    assert confined.roll_back(done["effect"])["status"] == "recovered"
    assert picture(confined.root) == before


def test_the_same_command_runs_again(confined):
    for _ in range(2):
        run(confined, "echo 1 >> log")
    assert confined.text("log") == "1\n1\n"


@pytest.mark.parametrize("sandbox", ["bubblewrap", "Landlock"], indirect=True)
def test_it_cannot_write_outside_read_our_state_or_reach_a_socket(rig, sandbox, monkeypatch):
    (outside := rig.folder / "outside").write_text("mine")
    with socket.socket(socket.AF_UNIX) as unix, socket.create_server(("127.0.0.1", 0)) as tcp:
        monkeypatch.chdir(rig.root)
        unix.bind("service.sock")
        unix.listen()
        tries = [
            f"echo theirs > {outside}",
            f"cat {rig.state}/ledger.sqlite3",
            f"grep shell {rig.config}",
            f"echo > /dev/tcp/127.0.0.1/{tcp.getsockname()[1]}",
            "perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Peer => \"service.sock\") or die'",
        ]
        result = run(
            rig,
            "; ".join(
                f"({each}) >/dev/null 2>&1 && echo did {n}" for n, each in enumerate(tries[1:])
            )
            + f"; {tries[0]}; touch inside; env; cat /proc/*/environ",
        )
    assert "did " not in result["output"] and "dummy-secret" not in result["output"]
    assert (outside.read_text(), result["confinement"], result["changed"]) == (
        "mine",
        sandbox,
        ["Created inside"],
    )


def test_it_cannot_change_what_git_or_a_client_obeys_or_what_is_not_saved(rig, no_clones):
    rig.configure('[shell]\n[capture]\nmax_file = "20kB"')
    shell(rig.root, "git init -q; echo {} > .mcp.json; seq 9999 > large; mkdir sub")
    before, config = picture(rig.root), rig.text(".git/config")
    result = run(
        rig,
        "echo x > .git/hooks/pre-commit; git config core.pager x; mv .git old; echo x > .mcp.json;"
        "echo x > large; mkdir -p .claude sub/.claude; echo {} > .claude/settings.json;"
        "echo {} > sub/.claude/settings.json; echo {} > opencode.json",
    )
    assert picture(rig.root) == before and rig.text(".git/config") == config
    assert not (rig.root / ".git/hooks/pre-commit").exists()
    assert sum("was undone" in note for note in result["not_covered"]) == 2


def test_a_commit_in_it_is_undone(confined):
    shell(
        confined.root,
        "git init -q; git config user.name T; git config user.email t@example.com;"
        "git commit -q --allow-empty -m one",
    )
    assert run(confined, "echo 1 > a; git add a; git commit -qm two")["exit_code"] == 0
    confined.roll_back("last")
    assert shell(confined.root, "git log --format=%s; git status -s") == "one\n"


def test_a_repository_that_it_has_emptied_comes_back_with_the_work_before_that_undone(confined):
    shell(
        confined.root,
        "git init -q; git config user.name T; git config user.email t@example.com;"
        "echo 1 > a; git add a; git commit -qm one",
    )
    before = picture(confined.root), git_picture(confined.root)
    for command in ("touch b", "git switch -qc n; echo 2 > a; git commit -qam two", "rm -rf .git"):
        run(confined, command)
    assert confined.cli_json("rollback", "last", "--yes")["status"] == "recovered"
    assert (picture(confined.root), git_picture(confined.root)) == before


def test_git_can_stash_and_clean_untracked_files_in_it(confined):
    shell(
        confined.root,
        "git init -q; git config user.name T; git config user.email t@example.com;"
        "echo 1 > a; git add a; git commit -qm one; echo 2 > a; touch new",
    )
    result = run(confined, "git stash -qu && git clean -fd && git status -s && cat a")
    assert (result["exit_code"], result["output"]) == (0, "1\n")
    assert sorted(os.listdir(confined.root)) == [".git", "a"]


@pytest.mark.parametrize("ending", ["true", "sleep 60"])
def test_it_has_a_time_limit_and_leaves_no_process(rig, sandbox, ending):
    marker = f"61.{os.getpid()}"
    result = run(
        rig, f"setsid sleep {marker} & (sleep {marker} &); touch a; {ending}", timeout_seconds=0.5
    )
    assert (result["exit_code"], result["changed"]) == (
        0 if ending == "true" else None,
        ["Created a"],
    )
    left = [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", marker]]
    assert psutil.wait_procs(left, timeout=10)[1] == []


def test_long_output_keeps_its_start_and_its_end(confined):
    output = run(confined, "seq 3000000")["output"]
    assert output.startswith("1\n2\n") and output.endswith("3000000\n") and len(output) < 13_000


@pytest.mark.parametrize("sandbox", ["bubblewrap", "Landlock", "nothing"], indirect=True)
def test_what_a_rollback_may_not_reach_waits_for_a_person(rig, sandbox):
    rig.configure("[shell]\n")
    held = rig.call("run_command", command="touch a", network=sandbox == "bubblewrap")
    assert held["status"] == "awaiting_approval" and not (rig.root / "a").exists()
    assert "touch a" in rig.approve(held["draft"]).output and (rig.root / "a").exists()
    assert rig.cli_json("rollback", held["draft"], "--yes", exits=3)["status"] == "partly_recovered"
    assert not (rig.root / "a").exists()


def test_it_is_refused_if_the_project_cannot_be_saved(rig):
    rig.configure("[shell]\n[capture]\nmax_entries = 1")
    shell(rig.root, "touch a b")
    assert "It was not run" in rig.refused("run_command", command="rm a").text
    assert (rig.root / "a").exists()


def test_files_can_be_written_while_it_runs_and_it_reports_progress(confined, monkeypatch):
    monkeypatch.setattr("counterfoil.server.long_work._PROGRESS_SECONDS", 0.01)
    beats = []

    async def note(progress, total, message):
        beats.append(progress)

    given = {"command": "touch started; until [ -e go ]; do sleep 0.01; done"}
    client = confined.client
    running = confined.portal.start_task_soon(
        lambda: client.call_tool("run_command", given, progress_callback=note)
    )
    while not (confined.root / "started").exists():
        assert not running.done()
    confined.write("go", "1")
    assert running.result().structured_content["result"]["changed"] == ["Created started"] and beats
