"""A quick set of the simulator's schedules, and the proof that it can fail."""

import subprocess
import sys

import pytest

from tests.harness.processes import CHECKOUT

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Needs fork.")


def simulate(*words):
    command = [sys.executable, "-m", "simulator", *words, "--jobs", "1"]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode in (0, 1) and not done.stderr, done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_promises_hold():
    output = simulate("0:50")
    assert output.endswith("50 schedules, 0 failed.\n"), output
    faults = ("fault: crash", "fault: full disk", "fault: prune", "write: too_large")
    for reached in (*faults, "effect: unknown", "effect: compensated", "effect: expired"):
        assert reached in output


@pytest.mark.slow
@pytest.mark.parametrize(("promise", "seed"), [(1, 0), (2, 82), (3, 57), (4, 13), (5, 24)])
def test_a_promise_that_is_broken_on_purpose_is_caught(promise, seed):
    assert f"Seed {seed}: Promise {promise} " in simulate(str(seed), "--break", str(promise))


def test_a_seed_replays_its_story(monkeypatch):
    def story(hash_seed):
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        return [line for line in simulate("17").splitlines() if "/counterfoil-" not in line]

    first, second = story("1"), story("2")
    assert first == second and len(first) > 40
