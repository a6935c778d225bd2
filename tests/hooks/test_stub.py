"""The program that a client really runs, and the resident process behind it."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from counterfoil.clients.hook_files import command_line, hook_words
from counterfoil.clients.hook_trial import stop_residents
from counterfoil.hooks import stub
from tests.harness.platforms import needs


@pytest.fixture
def hook(rig):
    words = hook_words("claude-code", str(rig.state), rig.config and str(rig.config), [])

    def send(name, raw=None, **fields):
        call = {"tool_name": "Bash", "tool_input": {"command": "rm a"}, "tool_use_id": "1"}
        event = raw or json.dumps({"hook_event_name": name, "session_id": "s", **call, **fields})
        ran = subprocess.run(words, input=event, cwd=rig.root, capture_output=True, text=True)
        assert (ran.returncode, ran.stderr) == (0, "")
        return json.loads(ran.stdout)

    send.words = words
    yield send
    stop_residents(rig.state)


def residents(rig):
    lines = {each.pid: each.info["cmdline"] or () for each in psutil.process_iter(["cmdline"])}
    return [pid for pid, words in lines.items() if {"--resident", str(rig.state)} <= set(words)]


def test_through_a_shell_it_records_a_command_whatever_the_folders_are_called(rig, hook):
    rig.state, rig.root = rig.folder / "R&D (état)", rig.folder / "my 日本"
    rig.put("é", "1")
    line = command_line(
        hook_words("claude-code", str(rig.state), rig.config and str(rig.config), [])
    )
    call = {"tool_name": "Bash", "tool_input": {"command": "rm é"}, "tool_use_id": "1"}
    variables = {**os.environ, "CLAUDE_PROJECT_DIR": str(rig.root)}
    for name in ("PreToolUse", "PostToolUse"):
        event = json.dumps({"hook_event_name": name, "session_id": "s", **call}, ensure_ascii=False)
        ran = subprocess.run(
            line, shell=True, input=event.encode(), env=variables, capture_output=True
        )
        assert (ran.returncode, ran.stdout, ran.stderr) == (0, b"{}", b"")
        (rig.root / "é").unlink(missing_ok=True)
    rig.cli("rollback", "last", "--uncertain", "--yes")
    assert rig.text("é") == "1"


@needs("pipes and sockets with a path")
def test_it_outlives_a_killed_resident_and_imports_nothing_from_the_project(rig, hook):
    rig.put("a", "1")
    for name in ("json.py", "counterfoil/__init__.py", "sitecustomize.py"):
        rig.put(name, "raise SystemExit(1)")
    assert hook("PreToolUse") == {}
    (resident,) = residents(rig)
    os.kill(resident, signal.SIGKILL)
    os.unlink(rig.root / "a")
    while residents(rig):
        time.sleep(0.01)
    assert hook("PostToolUse") == {}
    rig.cli("rollback", "last", "--yes")
    assert rig.text("a") == "1"
    assert "claude-code" in rig.cli("status").output
    stop_residents(rig.state)
    deadline = time.monotonic() + 30
    while residents(rig):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_whatever_fails_the_call_goes_on_and_the_person_is_told(rig, hook):
    for raw in ("not JSON", "[1]"):
        assert "cannot be undone" in hook("", raw)["systemMessage"]
    (rig.state / "ledger.sqlite3").write_bytes(b"not a database" * 100)
    answer = hook("PreToolUse")
    assert list(answer) == ["systemMessage"] and "cannot be undone" in answer["systemMessage"]
    (rig.state / "ledger.sqlite3").unlink()
    assert "is not recording" in rig.cli("status", exits=3).output


def test_a_state_folder_that_cannot_be_made_stops_no_call(rig, hook):
    rig.state.write_text("a file")
    assert list(hook("PreToolUse")) == ["systemMessage"]


@needs("pipes and sockets with a path")
def test_a_resident_that_hangs_is_not_waited_for(rig, hook, monkeypatch, capfdbinary):
    (rig.state / "hooks").mkdir(parents=True)
    monkeypatch.chdir(rig.state / "hooks")
    monkeypatch.setattr(stub, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(sys, "argv", hook.words[3:])
    with socket.socket(socket.AF_UNIX) as silent, open(os.devnull) as nothing:
        monkeypatch.setattr(sys, "stdin", nothing)
        silent.bind(stub.socket_name(sys.argv[1:]))
        silent.listen()
        stub.main()
    assert b"timed out" in capfdbinary.readouterr().out
