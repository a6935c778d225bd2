import json
import sys
from pathlib import Path

import pytest

ANYTHING = {"type": "object"}
TRUSTED = "trust_read_only_hints = true\n"
ALLOW = '[[policy]]\nthen = "allow"\n'


def tool(name, schema=ANYTHING, reads=False, **more):
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": reads}, **more}


class Scripted:
    """Sets up `scripted.py` as an upstream, and reads its log."""

    def __init__(self, rig, name):
        self.name = name
        self.folder = rig.folder / f"upstream-{name}"
        self.folder.mkdir()
        self.script()

    def script(self, *tools, **more):
        tools = tools or (tool("look", reads=True), tool("act"))
        (self.folder / "next").write_text(json.dumps({"tools": tools, **more}))
        (self.folder / "next").replace(self.folder / "script.json")

    def section(self, more=TRUSTED, words=()):
        program = Path(__file__).with_name("scripted.py")
        command = [sys.executable, "-IS", str(program), str(self.folder), *words]
        return f"[upstreams.{self.name}]\ncommand = {json.dumps(command)}\n{more}\n"

    def logged(self, key):
        log = self.folder / "log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [each[key] for each in map(json.loads, lines) if key in each]


@pytest.fixture
def up(rig):
    made = Scripted(rig, "up")
    rig.configure(made.section())
    return made


def listed(agent, prefix="up_"):
    tools = agent.portal.call(agent.client.list_tools).tools
    return {each.name: each for each in tools if each.name.startswith(prefix)}
