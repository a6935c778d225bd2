"""The real process, sent what no well-behaved client would send."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.harness.aftermath import assert_settled
from tests.harness.crashing import needs_signals
from tests.harness.held_server import held_server
from tests.harness.processes import CHECKOUT, PATIENCE_SECONDS, Wire, serve_command

# The real command, with a backend that talks as a careless library would.
TALKATIVE = """
import os, subprocess, sys
from counterfoil.cli import main
from counterfoil.tools.files.backend import Files

def talking(real):
    def talk(*arguments):
        print("stray print")
        os.write(1, b"stray write\\n")
        child = "import sys; print('stray child read', len(sys.stdin.read()))"
        subprocess.run([sys.executable, "-c", child], check=True)
        return real(*arguments)
    return talk

Files.read = talking(Files.read)
main()
"""


def write_line(number, content):
    params = b'{"name":"write_file","arguments":{"path":"a.txt","content":"%s"}}' % content
    return b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":%s}' % (number, params)


def test_bad_lines_change_nothing_and_the_server_goes_on(rig):
    rig.put("a.txt", "old")
    with Wire(serve_command(rig)) as server:
        for line in (b"", b"not json", b"[]", b"\xff\xfe", write_line(100, b"cut")[:-9]):
            server.send_line(line)
        server.send_line(write_line(101, rb"lone \ud83d surrogate"))
        assert "error" in server.reply_to(101)
        server.send_line(write_line(102, b"not UTF-8: \xfcber"))
        assert "error" in server.reply_to(102)

        assert rig.text("a.txt") == "old"
        assert server.call("list_effects")["effects"] == []
        server.send_line(write_line(103, rb"paired \ud83d\ude00"))
        assert server.reply_to(103)["result"]["structuredContent"]["status"] == "applied"
        assert server.hang_up() == 0
    assert rig.text("a.txt") == "paired \N{GRINNING FACE}"
    assert_settled(rig)


def test_a_message_of_ten_megabytes_is_written_whole_and_answered_briefly(rig):
    content = "".join(f"{number:07} é\n" for number in range(1_000_000))
    with Wire(serve_command(rig)) as server:
        result = server.call("write_file", path="big.txt", content=content)
        whole = rig.text("big.txt") == content
        assert whole
        assert len(json.dumps(result)) < 25_000
        plan = server.call("plan_rollback", target=result["run"])["plan"]
        assert server.call("rollback", plan=plan)["status"] == "recovered"
    assert os.listdir(rig.root) == []


def test_a_message_cut_off_by_the_end_of_input_is_not_carried_out(rig):
    with Wire(serve_command(rig)) as server:
        server.process.stdin.write(write_line(100, b"half of it")[:-9])
        assert server.hang_up() == 0
    assert os.listdir(rig.root) == []


def recorded_states(rig):
    """As the ledger has them, without the recovery that every command begins with."""
    with closing(sqlite3.connect(rig.state / "ledger.sqlite3")) as ledger:
        return [state for (state,) in ledger.execute("SELECT state FROM effects")]


@pytest.mark.parametrize("closed", [("stdin",), ("stdout",), ("stdin", "stdout")], ids="+".join)
def test_a_client_that_leaves_mid_write_does_not_part_the_effect_from_its_receipt(rig, closed):
    with held_server(rig, "before", "replace") as (server, hold):
        server.start("write_file", path="a.txt", content="new")
        hold.wait()
        for name in closed:
            getattr(server.process, name).close()
        hold.release()
        assert server.process.wait(PATIENCE_SECONDS) == 0
        assert server.errors() == ""
    assert (os.listdir(rig.root), rig.text("a.txt")) == (["a.txt"], "new")
    assert recorded_states(rig) == ["applied"]


@needs_signals
def test_an_interrupt_ends_the_server_although_its_input_is_open(rig):
    def as_at_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with Wire(serve_command(rig), preexec_fn=as_at_a_terminal) as server:
        server.call("write_file", path="a.txt", content="new")
        server.process.send_signal(signal.SIGINT)
        server.process.wait(PATIENCE_SECONDS)
        assert "Traceback" not in server.errors()
    assert recorded_states(rig) == ["applied"]


def test_stray_output_goes_to_standard_error(rig):
    rig.put("a.txt", "text")
    with Wire(serve_command(rig, [sys.executable, "-c", TALKATIVE])) as server:
        assert server.call("read_text_file", path="a.txt")["content"] == "text"
        assert server.hang_up() == 0
        assert server.process.stdout.read() == b""
        said = set(server.errors().splitlines())
    assert said == {"stray print", "stray write", "stray child read 0"}


def test_a_server_that_cannot_start_says_why_on_standard_error(rig):
    rig.root.rmdir()
    done = subprocess.run(serve_command(rig), input=b"", capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"is not a folder" in done.stderr and b"Traceback" not in done.stderr


def test_listing_the_tools_imports_nothing_that_only_a_call_needs(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "config.toml").touch()
    places = ("--state", tmp_path / "state", "--config", tmp_path / "config.toml")
    command = [sys.executable, "-v", "-m", "counterfoil", "serve", tmp_path / "project", *places]
    with Wire(command) as server:
        assert server.reply_to(server.request("tools/list", {}))["result"]["tools"]
        assert server.hang_up() == 0
        imported = set(re.findall(r"(?m)^import '([\w.]+)'", server.errors()))
    assert "counterfoil.tools.files.backend" in imported
    assert not imported & {"counterfoil.tools.files.unit", "rapidfuzz", "re2", "psycopg"}


@pytest.mark.slow
def test_a_server_mixes_no_other_releases_code_with_its_own(rig):
    package = rig.folder / "site" / "counterfoil"
    shutil.copytree(CHECKOUT / "counterfoil", package)
    environment = {**os.environ, "PYTHONPATH": str(package.parent)}
    with Wire(serve_command(rig), env=environment, cwd=rig.folder) as server:
        server.reply_to(server.request("tools/list", {}))
        this_release = (package / "__init__.py").read_bytes()
        (package / "__init__.py").write_text('__version__ = "99"', encoding="utf-8")
        reply = server.reply_to(server.start("write_file", path="a", content="1"))
        assert "Ask the person to restart" in str(reply) and not os.listdir(rig.root)
        (package / "__init__.py").write_bytes(this_release)
        assert server.call("write_file", path="a", content="1")["status"] == "applied"
