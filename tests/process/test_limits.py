"""Requests past a limit, sent to real servers that die if they take too much memory or time."""

import json
import shutil
import socket
import subprocess
import sys
from itertools import chain, repeat

import httpx2
import pytest

from tests.harness.capped import MIB, Capped, cap, peak_mib, skip_unless_caps_work
from tests.harness.processes import PATIENCE_SECONDS, PROGRAM, serve_command
from tests.harness.team import Served

LONG_NAME = "Screenshot from the meeting on Monday 0930.png"
API = r"""
[apis.people]
base_url = "http://127.0.0.1:%d"

[apis.people.tools.find]
description = "Find a person."
class = "read"
input = { name = { type = "string", pattern = '^(\w+\s?)*$' } }
call = { path = "/people", query = { name = "{{ args.name }}" } }
"""


def writing(content, *, id_last=False):
    """A request with the id 7, in pieces. Clients in JavaScript put the id last."""
    call = b'"method":"tools/call","params":{"name":"write_file","arguments":{"path":"a","content":'
    if id_last:
        return chain([b"{" + call], content, [b'}},"jsonrpc":"2.0","id":7}'])
    return chain([b'{"jsonrpc":"2.0","id":7,' + call], content, [b"}}}"])


def megabytes(number):
    return chain([b'"'], repeat(b"a" * 10**6, number), [b'"'])


def nested():
    return [b"[" * 100_000, b"]" * 100_000]


def many_values():
    return chain([b"["], repeat(b"[]," * 100_000, 50), [b"0]"])


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits").resolve() / "project"
    folder.mkdir()
    for name in (LONG_NAME, "photo (1).jpg", "a" * 200):
        (folder / name).touch()
    return folder


@pytest.fixture(scope="module")
def servers(project):
    running = []
    # The API's port is ours, and refuses connections. No call gets as far as a request.
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        project.with_name("config.toml").write_text(API % port.getsockname()[1])
        yield running
        for each in running:
            each.__exit__()


@pytest.fixture
def server(project, servers):
    """Shared, unless a test has killed it."""
    if not servers or servers[-1].process.poll() is not None:
        config = project.with_name("config.toml")
        places = ("--state", project.with_name("state"), "--config", config)
        servers.append(Capped([*PROGRAM, "serve", project, *places]).__enter__())
    return servers[-1]


@pytest.mark.parametrize(
    ("content", "id_last", "limit"),
    [
        (lambda: megabytes(500), False, "at most 80 MiB"),
        (lambda: megabytes(90), True, "at most 80 MiB"),
        (nested, True, "at most 64 levels"),
        (many_values, False, "at most 1,000,000 JSON values"),
    ],
    ids=["500 MB", "id last", "deep", "many values"],
)
def test_a_line_past_a_limit_is_refused_and_the_next_call_works(
    server, project, content, id_last, limit
):
    server.process.stdin.writelines(writing(content(), id_last=id_last))
    server.send_line(b"")
    assert limit in server.reply_to(7)["error"]["message"]
    assert "photo" in server.call("list_directory", path=".")["content"]
    assert server.peak_mib < 400 and not (project / "a").exists()


def test_json_in_a_string_is_measured_only_where_it_will_be_parsed(server, project):
    text = '[\\"\\\\{' * 1000 + "[]," * 1_000_000
    server.call("write_file", path="brackets", content=text)
    assert (project / "brackets").read_text() == text
    error = server.refused("edit_file", path="brackets", edits=f"[{'[],' * 10**7}0]")
    assert "at most 1,000,000 JSON values" in error.text


def test_a_long_line_is_written_only_if_it_is_utf_8(server, project):
    text = "é😀" * 100_000
    for data, outcome in ((text.encode() + b"\xfc", "error"), (text.encode(), "result")):
        assert not (project / "a").exists()
        server.send_line(b"".join(writing([b'"', data, b'"'])))
        assert outcome in server.reply_to(7)
    assert (project / "a").read_text(encoding="utf-8") == text
    (project / "a").unlink()


def test_a_line_from_a_file_has_the_same_limits(rig):
    """The way that input is read on Windows too."""
    with (rig.folder / "input").open("w+b") as source:
        source.writelines([*writing(nested(), id_last=True), b"\r\n"])
        source.seek(0)
        done = subprocess.run(serve_command(rig), stdin=source, capture_output=True, check=True)
    reply = json.loads(done.stdout)
    assert reply["id"] == 7 and "at most 64 levels" in reply["error"]["message"]


def test_a_body_past_a_limit_is_refused_over_http_and_the_next_call_works(rig):
    skip_unless_caps_work()
    headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    bodies = {
        "at most 16 MiB": megabytes(500),
        "at most 64 levels": nested(),
        "at most 1,000,000 JSON values": many_values(),
    }
    with Served(rig.root, "--state", rig.state, "--no-auth") as served, httpx2.Client() as http:
        cap(served.process.pid)

        def post(content):
            return http.post(f"{served.url}/mcp", content=writing(content), headers=headers)

        for limit, content in bodies.items():
            refused = post(content)
            assert refused.status_code == (400 if "levels" in limit else 413)
            assert limit in refused.json()["error"]["message"]
        assert post([b'"small"']).status_code == 200
        assert peak_mib(served.process.pid) < 400
    assert rig.text("a") == "small"


def test_a_search_for_parentheses_finds_them_beside_a_long_name(server, project):
    found = server.call("search_files", path=".", pattern="**/*(*).jpg")["content"]
    assert found == str(project / "photo (1).jpg")


@pytest.mark.parametrize("glob", ["*a" * 30 + "*b", "+(+(a|aa))b", "*(*|?).gif", "*(" * 15 + "b"])
def test_no_glob_backtracks_in_a_pattern_or_an_exclusion(server, glob):
    assert server.call("search_files", path=".", pattern=glob)["content"] == "No matches found"
    for tool, more in (("search_files", {"pattern": "*"}), ("directory_tree", {})):
        assert LONG_NAME in server.call(tool, path=".", excludePatterns=[glob], **more)["content"]


def test_a_search_that_runs_out_of_time_holds_up_no_other_call(server, project, request):
    # Each of these names takes over a second, so no machine gets through them all.
    (folder := project / "long names").mkdir()
    request.addfinalizer(lambda: shutil.rmtree(folder))
    for number in range(200):
        (folder / f"{'a' * 200}{number}").touch()
    slow = ["**/*" + "!(*!(*a|b)|c)" * 70 + f"x{number}" for number in range(200)]
    search = server.start("search_files", path=".", pattern="**", excludePatterns=slow)
    assert server.call("get_file_info", path=LONG_NAME)
    assert "A search may take 2 s" in server.reply_to(search)["result"]["content"][0]["text"]


def test_no_value_makes_a_declared_pattern_backtrack(server):
    error = server.refused("people_find", name="a" * 60 + "!")
    assert "does not match" in error.text


def test_too_many_edits_are_refused_with_their_limit(server):
    edits = [{"oldText": "a", "newText": "b"}] * 200_000
    error = server.refused("edit_file", path=LONG_NAME, edits=edits)
    assert "at most 1,000 items, and has 200,000" in error.text[:120]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_long_quote_is_found_among_lines_that_all_begin_it(server, project, ending):
    (project / "rows").write_bytes(f"0{ending}".encode() * 300_000 + b"end")
    edits = [{"oldText": "0\n" * 100_000 + "end", "newText": "short"}]
    server.call("edit_file", path="rows", edits=edits)
    assert (project / "rows").read_bytes() == f"0{ending}".encode() * 200_000 + b"short"


def test_edits_that_would_search_too_much_are_refused_whole(server, project):
    (project / "large").write_text(text := "a\n" + "-" * 3 * MIB)
    edits = [{"oldText": "a", "newText": "b"}, {"oldText": "b", "newText": "a"}]
    error = server.refused("edit_file", path="large", edits=edits * 500)
    assert "at most 2 GiB" in error.text[:80] and (project / "large").read_text() == text
    assert server.call("edit_file", path="large", edits=edits * 5 + edits[:1])
    assert (project / "large").read_text() == f"b{text[1:]}"


def test_an_edit_among_millions_of_lines_is_shown_where_it_is(server, project):
    (project / "blank").write_bytes(b"\n" * 7_000_000 + b"old\n" + b"\n" * 7_000_000)
    edits = [{"oldText": "old", "newText": "new"}]
    diff = server.call("edit_file", path="blank", edits=edits, dryRun=True)["content"]
    assert "@@ -6999997,9 +6999997,9 @@\n \n \n \n \n-old\n+new\n" in diff
    edits = [{"oldText": "  old\n", "newText": "  new\n" * 200_001}]
    assert "At most 200,000 lines" in server.refused("edit_file", path="blank", edits=edits).text


# The real command, on a folder that never ends or a volume that never answers.
STUCK = """
import itertools, sys, threading
from pathlib import Path
from counterfoil.cli import main
from counterfoil.server import stdio
from counterfoil.tools.files.view import View

def listing(view, folder):
    if not next(calls):
        print("listing", file=sys.stderr, flush=True)
    if hung:
        threading.Event().wait()
    return {"a": "folder", "b": "folder"} if len(Path(folder).parts) < 60 else {}

calls = itertools.count()
if hung := sys.argv.pop() == "hung":
    stdio.LINGER_SECONDS = 0.1
View.listing = listing
main()
"""


@pytest.mark.parametrize(("fault", "status"), [("endless", 0), ("hung", 1)])
def test_the_server_ends_with_its_client_in_the_middle_of_a_search(rig, fault, status):
    command = [*serve_command(rig, [sys.executable, "-c", STUCK]), fault]
    with Capped(command, stderr=subprocess.PIPE) as server:
        server.start("search_files", path=".", pattern="**/*.jpg")
        assert server.process.stderr.readline().strip() == b"listing"
        server.process.stdin.close()
        assert server.process.wait(PATIENCE_SECONDS / 4) == status
