import json
import re

import pytest
from mcp import MCPError

from counterfoil.app.tool_names import LEDGER_TOOL_NAMES
from counterfoil.server import ledger_tools


@pytest.fixture
def tools(rig):
    listed = rig.portal.call(rig.client.list_tools).tools
    return [tool.model_dump(by_alias=True, exclude_none=True) for tool in listed]


def check_portable(schema):
    assert not {"anyOf", "oneOf", "allOf", "$ref"} & schema.keys()
    assert isinstance(schema["type"], str)
    if schema["type"] == "array":
        check_portable(schema["items"])
    for name, inner in schema.get("properties", {}).items():
        assert re.fullmatch(r"\w{1,64}", name)
        check_portable(inner)


def test_the_tools_keep_to_what_every_client_accepts(tools):
    assert len(tools) < 40
    assert len(json.dumps(tools, separators=(",", ":"))) < 20_000
    for tool in tools:
        assert re.fullmatch(r"[a-z0-9_]{1,40}", tool["name"])
        assert len(tool["description"]) < 2000
        check_portable(tool["inputSchema"])


def test_every_tool_declares_its_effect(tools):
    of_writes = {"compensation", "verification", "window_seconds"}
    for tool in tools:
        effect = tool["_meta"]["counterfoil/effect"]
        undo = set() if effect["class"] == "read" else of_writes
        assert effect.keys() == {"class", "approval", "idempotency", *undo}
        is_for_the_ledger = not undo and not tool["annotations"]["readOnlyHint"]
        opening = "ledger only" if is_for_the_ledger else effect["class"]
        assert tool["description"].lower().startswith(opening)
        assert len(tool["annotations"]) == 4


def test_a_limit_that_the_list_leaves_out_still_holds(rig, tools):
    assert "maxLength" not in json.dumps(tools)
    assert "at most 2,000 characters" in rig.refused("begin_run", goal="x" * 2001).text


def test_text_and_structure_say_the_same(rig):
    result = rig.raw("write_file", path="a", content="1")
    assert json.loads(result.content[0].text) == result.structured_content


def test_an_error_says_what_happened_the_state_and_what_to_do(rig):
    assert rig.refused("begin_run", gaol="x", goal="x").text == (
        "error[invalid_arguments]: begin_run: unknown argument 'gaol'.\n"
        "Nothing was changed.\n"
        "Did you mean 'goal'?"
    )


def test_an_unknown_tool_is_a_protocol_error(rig):
    with pytest.raises(MCPError, match="no tool named"):
        rig.raw("approve")


@pytest.mark.parametrize(
    ("rule", "told"),
    [
        ('then = "approve"', "It waits for a person."),
        ('then = "allow"', "It runs without anyone being asked."),
        ('then = "allow"\nwhen = "args.text == \'hi\'"', "It may run without anyone being asked."),
        ('then = "deny"', "Policy refuses it."),
    ],
)
def test_a_description_promises_a_person_only_if_one_is_asked(rig, outbox, rule, told):
    outbox.configure(f'[[policy]]\ntool = "outbox_send"\n{rule}\n')
    (tool,) = (t for t in rig.portal.call(rig.client.list_tools).tools if t.name == "outbox_send")
    assert tool.description.startswith(f"Irreversible: cannot be undone. {told}")


def test_commit_and_rollback_reach_the_open_world_only_if_a_backend_does(rig):
    def reaching():
        tools = rig.portal.call(rig.client.list_tools).tools
        return {tool.name for tool in tools if tool.annotations.open_world_hint}

    assert reaching() == set()
    rig.restart()
    rig.configure('[mail]\nurl = "smtp://127.0.0.1:9"\nfrom = "agent@example.com"')
    assert reaching() == {"send_email", "commit_draft", "rollback"}


def test_the_names_that_backends_may_not_take_are_those_of_the_ledger_tools():
    assert tuple(tool.name for tool in ledger_tools.TOOLS) == LEDGER_TOOL_NAMES
