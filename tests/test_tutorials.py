"""The README's accident and both tutorials, followed as a reader would, with the output shown."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from counterfoil.clients.hook_trial import stop_residents
from tests.harness.coding_clients import ClaudeCode
from tests.harness.hooked import picture, shell
from tests.harness.platforms import needs
from tests.harness.processes import Wire
from tests.harness.reader import Reader

pytestmark = needs("Linux")


@pytest.fixture
def reader(tmp_path):
    yield Reader(tmp_path)
    stop_residents(Path.home() / ".local/share/counterfoil")


def test_the_readmes_accident_is_undone(reader):
    reader.folder = Path.home() / "shop"
    reader.folder.mkdir()
    shell(
        reader.folder,
        "git init -q; echo 1 > app.py; printf '.env\\ndata\\n' > .gitignore; git add .;"
        "git commit -qm Start; echo 2 >> app.py; echo KEY=dummy > .env; mkdir data; seq 3 > data/a",
    )
    before = picture(reader.folder)
    reader.follow("README.md")
    assert picture(reader.folder) == before


def test_the_tutorial_for_claude_desktop(reader):
    """The app cannot run here, so this starts the entry from its file and makes Claude's calls."""
    settings = Path.home() / ".config/Claude/claude_desktop_config.json"
    settings.parent.mkdir(parents=True)
    with ExitStack() as stack:
        servers = []

        def ask(prompt):
            if not servers:
                entry = json.loads(settings.read_text())["mcpServers"]["counterfoil"]
                command = [entry["command"], *entry["args"]]
                variables = {**os.environ, **entry.get("env", {})}
                wire = Wire(command, cwd="/", env=variables)
                servers.append(stack.enter_context(wire))
            (server,) = servers
            if prompt.startswith("Undo"):
                server.call("rollback", plan=server.call("plan_rollback", target="last")["plan"])
                return
            run = server.call("begin_run", goal="Tidy up")["run"]
            edits = [{"oldText": "milk", "newText": "oat milk"}]
            server.call("edit_file", path="todo.txt", edits=edits, run=run)
            server.call("delete_path", path="receipts", recursive=True, run=run)

        reader.follow("docs/tutorial-desktop.md", ask)


@pytest.mark.slow
def test_the_tutorial_for_a_coding_agent(reader):
    client = ClaudeCode(Path.home(), Path.home() / "shop")
    if why := client.obstacle():
        pytest.skip(why)
    client.set_up()

    def ask(prompt):
        accident = client.shell("git reset --hard && git clean -fdx")
        client.work(prompt, {prompt: [[accident], *client.edit("app.py", "80", "8080")]})

    reader.follow("docs/tutorial-coding.md", ask)
