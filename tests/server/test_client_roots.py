"""A server that was given no folder serves the client's MCP roots."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, types

from tests.harness.coding_clients import ClaudeCode
from tests.harness.outbox import eventually
from tests.harness.processes import CHECKOUT
from tests.harness.rig import Calling, writing


@contextmanager
def serving(rig, roots, *words, mode="auto", **options):
    async def list_roots(context):
        # Not every client escapes a `#`.
        uris = (Path(root).as_uri().replace("%23", "#") for root in roots)
        return types.ListRootsResult(roots=[types.Root(uri=uri) for uri in uris])

    home = rig.folder / "people" / "me"
    home.mkdir(parents=True)
    command = StdioServerParameters(
        command=sys.executable,
        args=["-m", "counterfoil", "serve", "--state", str(rig.state), *map(str, words)],
        env={"HOME": str(home), "USERPROFILE": str(home), "PYTHONPATH": str(CHECKOUT)},
    )
    callback = None if roots is None else list_roots
    client = Client(command, mode=mode, list_roots_callback=callback, **options)
    agent = Calling()
    agent.portal = rig.portal
    with rig.portal.wrap_async_context_manager(client) as agent.client:
        yield agent


@pytest.mark.parametrize("mode", ["auto", pytest.param("legacy", marks=pytest.mark.slow)])
def test_the_clients_roots_are_served_unless_they_are_too_wide(rig, mode):
    (project := rig.folder / "#1 caf\u00e9").mkdir()
    roots = [rig.folder / "people" / "me", rig.folder / "people", rig.folder.anchor]
    with serving(rig, roots, mode=mode) as agent:
        assert "write_file" in {t.name for t in rig.portal.call(agent.client.list_tools).tools}
        error = agent.refused("write_file", path="a", content="1")
        assert error.text.count("is a home folder or a whole disk") == 3
        roots.append(project)
        writes = [agent.start("write_file", path=name, content="1") for name in "ab"]
        assert [write.result()["status"] for write in writes] == ["applied"] * 2
        assert agent.call("list_allowed_directories")["content"].splitlines()[1:] == [str(project)]
    assert sorted(os.listdir(project)) == ["a", "b"]
    rig.cli("undo", "--project", project, "--yes")
    assert os.listdir(project) == []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_roots_follow_the_clients(rig, mode):
    (other := rig.folder / "other").mkdir()
    roots = [rig.root]

    def change_to(*folders):
        roots[:] = folders
        if mode == "legacy":
            rig.portal.call(agent.client.send_roots_list_changed)

    with serving(rig, roots, mode=mode) as agent:
        run = agent.write("a", "1")["run"]
        change_to(other)
        agent.write("b", "2")
        assert agent.refused("read_text_file", path=str(rig.root / "a")).code == "outside_roots"
        change_to()
        for _ in range(2):
            assert "names no roots" in agent.refused("read_text_file", path="b").text
        change_to(rig.root)
        agent.roll_back(run)
        rig.cli("undo", "--project", other, "--yes")
    assert os.listdir(rig.root) == os.listdir(other) == []


@pytest.mark.slow
@pytest.mark.on_sqlite
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_no_earlier_work_acts_in_a_withdrawn_root(rig):
    (other := rig.folder / "other").mkdir()
    roots = [rig.root]
    with serving(rig, roots, mode="legacy") as agent:
        run = agent.write("a", "1")["run"]
        plan = agent.call("plan_rollback", target=run)["plan"]
        draft = agent.stage(writing(str(rig.root / "b"), "2"))["draft"]
        roots[:] = [other]
        rig.portal.call(agent.client.send_roots_list_changed)
        # With no further call, it stops being the process that would send scheduled writes there.
        eventually(lambda: not list((rig.state / "processes").glob("[0-9a-f]" * 16)))
        for tool, arguments in (
            ("commit_draft", {"draft": draft}),
            ("read_text_file", {"path": "a", "draft": draft}),
            ("rollback", {"plan": plan}),
            ("plan_rollback", {"target": run}),
            ("plan_rollback", {"target": "last"}),
            ("write_file", {"path": "c", "content": "3", "run": run}),
        ):
            assert agent.refused(tool, **arguments).code == "not_found", tool
    assert (os.listdir(rig.root), os.listdir(other)) == (["a"], [])


@pytest.mark.slow
@pytest.mark.on_sqlite
def test_a_call_that_waited_for_a_dialog_is_not_made_in_other_roots(rig):
    (other := rig.folder / "other").mkdir()
    roots = [rig.root]
    rig.put(".gemini/settings.json", '{"hooks": [{"command": "./check.sh"}]}')

    async def say_no(context, params):
        roots[:] = [other]
        await agent.client.call_tool("list_directory", {"path": "."})
        return types.ElicitResult(action="accept", content={"approve": False})

    with serving(rig, roots, elicitation_callback=say_no) as agent:
        error = agent.refused("write_file", path="check.sh", content="x")
    assert "roots have changed" in error.text and os.listdir(other) == []


@pytest.mark.slow
def test_a_client_without_roots_is_told_to_name_a_folder(rig):
    with serving(rig, None, "--git") as agent:
        assert "counterfoil serve ~/project" in agent.refused("git_status").text


@pytest.mark.slow
def test_a_folder_that_was_given_is_never_replaced(rig):
    (other := rig.folder / "other").mkdir()
    with serving(rig, [other], rig.root) as agent:
        assert agent.refused("list_directory", path=str(other)).code == "outside_roots"


@pytest.mark.slow
@pytest.mark.on_sqlite
def test_claude_code_gives_its_project_as_a_root(rig):
    (home := rig.folder / "home").mkdir()
    client = ClaudeCode(home, rig.root)
    if why := client.obstacle():
        pytest.skip(why)
    client.set_up()
    words = ["-m", "counterfoil", "serve", "--state", str(rig.state)]
    entry = {"command": sys.executable, "args": words, "env": {"PYTHONPATH": str(CHECKOUT)}}
    client.put(".claude.json", {"mcpServers": {"counterfoil": entry}})
    client.work("Write", {"Write": [[client.ours("write_file", path="a", content="1")]]})
    assert rig.text("a") == "1"
