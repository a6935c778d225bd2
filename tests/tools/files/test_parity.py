"""The same calls to the reference filesystem server and to ours give the same results."""

import os
import sys

import pytest
from mcp import Client, StdioServerParameters

from tests.harness.processes import CHECKOUT, node_command
from tests.harness.rig import Rig, portal

PACKAGE = "@modelcontextprotocol/server-filesystem"
FILES = {
    "a.txt": "one\ntwo\nthree\n",
    "B.txt": "no final newline\nlast",
    "crlf.txt": "one\r\ntwo\r\n\r\nfour\r\n",
    "bom.txt": "\ufeffmarked\n",
    "empty": "",
    "blank lines": "\n\n\n",
    "_under.md": "```\ncode\n```\n",
    "10.log": "x" * 1536,
    "9.log": "".join(f"línea {number}\n" for number in range(1200)),
    "émile 😀.txt": "é\n",
    ".hidden": "h",
    "src/photo (1).jpg": "1",
    "src/photo.jpg": "p",
    "src/11.jpg": "e",
    "src/main.py": "def f():\n    return 1\n",
    "src/[id]/page.tsx": "p",
    "src/deep/.env": "e",
    "src/deep/util.py": "u",
    "node_modules/x/index.js": "j",
    "media/p.PNG": b"\x89PNG\0",
    "media/s.mp3": b"ID3\xff",
    "media/blob.bin": bytes(range(256)),
}
TEXTS = [name for name, data in FILES.items() if isinstance(data, str) and "/" not in name]
GLOBS = [
    *("*", "**", "*.txt", "**/*.py", "src/*", "src/**", "**/deep/**", "**/*.{py,js}", "?.txt"),
    *("[a-c]*", "[!a]*.txt", "!*.txt", "**/+(main|util).py", "**/.env", "main.py", "deep", "*.TXT"),
    *("src/[id]/*", r"src/\[id\]/*", "node_modules", "**/node_modules/**", "src/", "src/deep"),
    *("**/*(*).jpg", "**/*(1).jpg", r"**/*\(1\).jpg", "**/*(p*).jpg", "**/* (?).*", "**/@(*).py"),
    "!!*.txt",
]
EDITS = [
    ("a.txt", "two", "2\n2b"),
    ("a.txt", "one\n", ""),
    ("empty", "", "first\n"),
    ("a.txt", "two", "two"),
    ("B.txt", "last", "end\n"),
    ("crlf.txt", "one\ntwo", "1\n2"),
    ("_under.md", "code", "more"),
    ("9.log", "línea 600\n", "x\n"),
    ("src/main.py", "\treturn 1", "\treturn 2"),
]
CALLS = [
    ("list_allowed_directories", {}),
    *(("get_file_info", {"path": path}) for path in ("a.txt", "src", "link")),
    *(
        ("read_text_file", {"path": name, **part})
        for name in (*TEXTS, "link")
        for part in ({}, *({end: n} for end in ("head", "tail") for n in (0, 1, 2, 3, 500)))
    ),
    ("read_file", {"path": "a.txt", "head": 2}),
    ("read_text_file", {"path": "a.txt", "toolCallId": "call_1"}),
    ("read_multiple_files", {"paths": ["a.txt", "empty", "./src/../crlf.txt"]}),
    *(("read_media_file", {"path": name}) for name in FILES if name.startswith("media/")),
    *(
        (tool, {"path": folder, **more})
        for folder in (".", "", "src", "hollow", "folder link")
        for tool, more in (
            ("list_directory", {}),
            ("list_directory_with_sizes", {}),
            ("list_directory_with_sizes", {"sortBy": "size"}),
            ("directory_tree", {}),
        )
    ),
    ("search_files", {"path": "", "pattern": "*.txt"}),
    *(("search_files", {"path": ".", "pattern": glob}) for glob in GLOBS),
    *(("search_files", {"path": ".", "pattern": "**", "excludePatterns": [g]}) for g in GLOBS),
    *(("directory_tree", {"path": ".", "excludePatterns": [glob]}) for glob in GLOBS),
    *(
        ("edit_file", {"path": name, "edits": [{"oldText": old, "newText": new}], "dryRun": True})
        for name, old, new in EDITS
    ),
]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Ours, and a function that calls a method of the reference's client."""
    node, script = node_command(PACKAGE)
    with portal() as running:
        rig = Rig(tmp_path_factory.mktemp("parity"), running)
        for name, data in FILES.items():
            rig.put(name, data)
        (rig.root / "hollow").mkdir()
        for name, target in (("link", "a.txt"), ("folder link", "src"), ("dangling", "nowhere")):
            (rig.root / name).symlink_to(target)
        command = StdioServerParameters(command=node, args=[script, str(rig.root)])
        with running.wrap_async_context_manager(Client(command, mode="legacy")) as client:
            yield rig, lambda method, *arguments: running.call(getattr(client, method), *arguments)
        rig.restart()


@pytest.mark.parametrize("tool", sorted({tool for tool, _ in CALLS}))
def test_reads_give_the_references_results(servers, tool):
    rig, reference = servers
    differences = []
    for arguments in (arguments for name, arguments in CALLS if name == tool):
        ours, theirs = rig.raw(tool, **arguments), reference("call_tool", tool, arguments)
        assert not theirs.is_error, theirs
        if tool == "search_files":
            # Ours gives ignored paths last, and a hint if there are none.
            listed = theirs.structured_content["content"].split("\n")
            listed.sort(key=lambda path: "node_modules" in path)
            assert ours.structured_content["content"].split("\n") == listed, arguments
        elif (ours.content, ours.structured_content) != (theirs.content, theirs.structured_content):
            differences.append((arguments, ours.content, theirs.content))
    assert differences == []


@pytest.mark.slow
@pytest.mark.parametrize("zone", ["Europe/Dublin", "Australia/Sydney"])
def test_times_are_the_references_in_any_zone_and_season(rig, zone):
    for name, seconds in (("winter", 1_767_225_600), ("summer", 1_782_864_000)):
        rig.put(name, "")
        os.utime(rig.root / name, (seconds, seconds))
    node, script = node_command(PACKAGE)
    ours = [sys.executable, "-m", "counterfoil", "serve", "--state", str(rig.state)]
    environment = {"TZ": zone, "HOME": os.environ["HOME"], "PYTHONPATH": str(CHECKOUT)}

    def facts(program, *words):
        command = StdioServerParameters(
            command=program, args=[*words, str(rig.root)], env=environment
        )
        with rig.portal.wrap_async_context_manager(Client(command, mode="legacy")) as client:
            calls = ({"path": name} for name in ("winter", "summer"))
            return [rig.portal.call(client.call_tool, "get_file_info", c).content for c in calls]

    assert facts(*ours) == facts(node, script)


def test_what_the_reference_refuses_to_read_is_refused(servers):
    rig, reference = servers
    for arguments in (
        *({"path": path} for path in ("missing", "src", "dangling", "../state", "C:\\a.txt")),
        {"path": "a.txt", "head": 1, "tail": 1},
    ):
        assert reference("call_tool", "read_text_file", arguments).is_error
        assert rig.raw("read_text_file", **arguments).is_error


def test_every_tool_and_argument_of_the_reference_is_offered(servers):
    rig, reference = servers
    ours = {tool.name: tool.input_schema for tool in rig.portal.call(rig.client.list_tools).tools}
    theirs = {tool.name: tool.input_schema for tool in reference("list_tools").tools}
    assert theirs.keys() - ours.keys() == {"read_file"}
    for name in theirs.keys() & ours.keys():
        assert set(ours[name].get("required", ())) == set(theirs[name].get("required", ())), name
        for argument, schema in theirs[name]["properties"].items():
            offered = ours[name]["properties"][argument]
            assert offered["type"] == schema["type"].replace("number", "integer"), (name, argument)
            assert offered.get("enum") == schema.get("enum")
