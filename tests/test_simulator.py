"""A few of the simulator's schedules, and the proof that it can fail."""

import subprocess
import sys

import pytest

from tests.harness import postgres, seaweedfs
from tests.harness.processes import CHECKOUT, node_command

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Needs fork.")

needs_postgres = pytest.mark.skipif(not postgres.programs(), reason=postgres.MISSING)
needs_seaweedfs = pytest.mark.skipif(not seaweedfs.program(), reason=seaweedfs.MISSING)

# Between them, these reach each thing that is asked for at least twice.
SEEDS = ",".join(map(str, (*range(25), 28, 32, 37, 45, 49, 60, 144, 199)))
SERVER_SEEDS = "2,4,5,9,24,26,0,16"
REACHED = (
    *(f"fault: {each}" for each in ("crash", "full disk", "prune", "other process")),
    *(f"effect: {each}" for each in ("unknown", "compensated", "expired")),
    *(f"taken back: {each}" for each in ("move_file", "git_switch", "git_merge", "ADD COLUMN")),
    *(f"partly undone: by {each}" for each in ("file", "hunk", "row")),
    *("chosen: only", "chosen: keep", "undone and redone", "calls to the second server"),
    *("taken back: a write in the second project", "another project's run: not found"),
    *("taken back: edit_file, by a command", "taken back: edit_file, by the release"),
)


def simulate(*words):
    command = [sys.executable, "-m", "simulator", *words, "--jobs", "1"]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode in (0, 1) and not done.stderr, done.stderr
    return done.stdout


def check_holds(output, reached):
    assert output.endswith(" schedules, 0 failed.\n"), output
    assert not [each for each in reached if each not in output]


@pytest.mark.slow
def test_the_promises_hold():
    check_holds(simulate(SEEDS), REACHED)


@pytest.mark.slow
@needs_postgres
@needs_seaweedfs
def test_the_promises_hold_on_real_servers():
    node_command("@modelcontextprotocol/server-memory")
    output = simulate(SERVER_SEEDS, "--servers", "postgres", "mail", "upstream", "s3")
    undone = (f"taken back: {each}" for each in ("UPDATE", "memory_", "s3_"))
    check_holds(output, (*undone, "made: send_email", "COMMIT", "calls on a PostgreSQL ledger"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "seed", "promise"),
    [
        ("acts_before_recording", 13, 1),
        ("overwrites_later_edits", 21, 2),
        ("takes_silence_for_no", 171, 3),
        ("reports_success_unchecked", 362, 4),
        ("takes_asking_for_a_yes", 38, 5),
        ("undoes_kept_parts", 10, 2),
        ("upgrades_without_saved_copies", 60, 1),
        ("prunes_copies_of_running_work", 1877, 1),
        ("evicts_only_copies", 58, 1),
        ("overlooks_a_switch_of_branch", 54, 4),
        ("takes_last_from_any_project", 513, 2),
        pytest.param("keeps_what_triggers_add_to_an_undo", 4, 2, marks=needs_postgres),
    ],
)
def test_a_fault_that_is_put_in_on_purpose_is_caught(fault, seed, promise):
    servers = ("--servers", "postgres") if "triggers" in fault else ()
    assert f"Seed {seed}: Promise {promise} " in simulate(str(seed), "--break", fault, *servers)


def test_a_seed_replays_its_story():
    first, second = (
        [line for line in simulate("21").splitlines() if "/counterfoil-" not in line] for _ in "12"
    )
    assert first == second and len(first) > 40
