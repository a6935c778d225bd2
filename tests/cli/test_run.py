"""`counterfoil run`, as a real process."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

from tests.harness.hooked import picture
from tests.harness.platforms import needs
from tests.harness.processes import PROGRAM


def python(script):
    return sys.executable, "-I", "-S", "-c", script


def start(rig, *words, folder=".", **options):
    places = ["--state", rig.state, *(["--config", rig.config] if rig.config else [])]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*PROGRAM, *places, "run", "--", *words]
    return subprocess.Popen(command, cwd=rig.root / folder, text=True, **pipes, **options)


def test_the_command_keeps_its_streams_and_status_and_the_whole_repository_is_watched(rig):
    rig.put(".git/objects/ab/" + "c" * 38, "").chmod(0o444)
    rig.put("sub/kept", ""), rig.put("top 日本", "1")
    before = picture(rig.root)
    script = "import os, sys; os.remove('../top 日本'); text = input()\n"
    script += "open('copy', 'w').write(text); print(text, end=''); sys.exit(7)"
    running = start(rig, *python(script), folder="sub")
    output, errors = running.communicate("typed")
    assert (running.returncode, output) == (7, "typed") and "2 changes recorded" in errors
    rig.cli(*errors.partition("To undo: counterfoil ")[2].split(), "--yes")
    assert picture(rig.root) == before


@needs("POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_command_and_its_work_is_still_recorded(rig, number):
    # Tests that are started in the background have SIGINT ignored, and would pass that on.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    script = "touch a; exec sleep 60"
    running = start(rig, "sh", "-c", script, start_new_session=True, preexec_fn=heeding)
    while not (rig.root / "a").exists():
        assert running.poll() is None
        time.sleep(0.01)
    running.send_signal(number)
    running.communicate()
    assert running.returncode == -number
    rig.cli("rollback", "last", "--yes")
    assert os.listdir(rig.root) == []


def test_a_missing_program_has_the_shells_status(rig):
    running = start(rig, "no-such-program")
    assert "counterfoil: no-such-program: " in running.communicate()[1]
    assert running.returncode == 127


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux shows what is left.")
def test_what_it_leaves_running_is_declared(rig):
    running = start(rig, "sh", "-c", "setsid sleep 2 > /dev/null 2>&1 &")
    assert "left something running" in running.communicate()[1]


@pytest.mark.parametrize("obstacle", ["too large", "paused"])
def test_it_does_not_run_what_it_could_not_undo_or_may_not_run(rig, obstacle):
    rig.configure("[capture]\nmax_entries = 2\n" if obstacle == "too large" else "")
    for name in "abc":
        rig.put(name, "")
    if obstacle == "paused":
        rig.cli("pause")
    words = (
        "--config",
        rig.config,
        "run",
        "--root",
        rig.root,
        *python(f"import os; os.remove({str(rig.root / 'a')!r})"),
    )
    rig.cli(*words, exits=3 if obstacle == "paused" else 1)
    assert (rig.root / "a").exists()
