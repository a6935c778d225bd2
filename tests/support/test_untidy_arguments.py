"""Arguments as real models and clients send them."""

import json

import pytest

from counterfoil.support.arguments import Checker
from counterfoil.support.errors import Failure
from tests.harness.rig import step

TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}
NULLABLE = {"anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "null"}]}
UNUSED, REFUSED = object(), object()


@pytest.mark.parametrize(
    ("name", "schema", "given", "meant"),
    [
        ("a", {"type": "integer"}, "", UNUSED),
        ("a", {"type": "boolean"}, "null", UNUSED),
        ("a", {"enum": ["open"]}, "", UNUSED),
        ("a", {"enum": ["open"]}, None, UNUSED),
        ("a", {**TEXTS, "minItems": 1}, "", UNUSED),
        # Without its selection, a write may act on everything.
        ("a", {**TEXTS, "minItems": 1}, [], REFUSED),
        ("a", {"anyOf": [{**TEXTS, "minItems": 1}, {"type": "null"}]}, [], REFUSED),
        ("a", {"type": "object", "minProperties": 1}, {}, REFUSED),
        ("a", TEXTS, "", UNUSED),
        ("a", NULLABLE, "", UNUSED),
        ("a", TEXT, {}, UNUSED),
        # A service may clear a field with any of these.
        ("a", TEXT, "", ""),
        ("a", TEXTS, [], []),
        ("a", NULLABLE, None, None),
        ("a", {"type": "integer", "minimum": 1}, 0, REFUSED),
        ("a", TEXT, "null", "null"),
        ("a", TEXT, '["b"]', '["b"]'),
        ("a", TEXTS, '["b"]', ["b"]),
        ("a", TEXTS, "007", ["007"]),
        ("a", TEXTS, "7", ["7"]),
        ("a", TEXTS, "[id]/*.{js,ts}", ["[id]/*.{js,ts}"]),
        ("a", NULLABLE, "7", [7]),
        ("a", NULLABLE, "[7]", [7]),
        ("a", {"type": "number"}, "7", 7),
        *(("a", TEXTS, bad, REFUSED) for bad in ("b, c", "b\nc", "['b']", "[b]", '["b"', {"b": 1})),
        ("content", TEXT, {"é": None}, '{\n  "é": null\n}\n'),
        ("content", TEXT, [1], "[\n  1\n]\n"),
        ("content", TEXT, ["one", "two"], REFUSED),
        ("content", TEXT, {"text": "hi"}, REFUSED),
        ("content", TEXT, {"type": "text", "text": "hi", "annotations": None}, REFUSED),
        ("content", TEXT, {"path": "a.py", "content": "hi"}, REFUSED),
        ("content", TEXT, {"type": "module"}, '{\n  "type": "module"\n}\n'),
        ("content", TEXT, [{"type": "text", "text": "hi"}], REFUSED),
        ("content", TEXT, {"$from": "a.path"}, REFUSED),
        ("path", TEXT, {"b": 1}, REFUSED),
        ("toolCallId", TEXT, "its own", "its own"),
    ],
)
def test_a_value_is_repaired_only_when_it_can_mean_one_thing(name, schema, given, meant):
    checker = Checker("tool", {"type": "object", "properties": {name: schema}})
    if meant is REFUSED:
        with pytest.raises(Failure, match="invalid_arguments"):
            checker.check({name: given})
    else:
        checked = checker.check({name: given})
        assert checked == checker.check(checked) == ({} if meant is UNUSED else {name: meant})


def test_a_read_takes_any_empty_option_as_unused():
    schema = {"type": "object", "properties": {"a": TEXT, "b": TEXT}, "required": ["b"]}
    assert Checker("tool", schema, reads=True).check({"a": "", "b": ""}) == {"b": ""}


@pytest.mark.parametrize("blank", ["", None])
def test_every_option_of_every_tool_may_be_blank(rig, blank):
    listed = rig.portal.call(rig.client.list_tools).tools
    schemas = {tool.name: tool.input_schema for tool in listed}

    def call(tool, **needed):
        options = dict.fromkeys(schemas[tool]["properties"], blank)
        return rig.call(tool, **options | needed, toolCallId="call_1")

    run = call("begin_run", goal="g")["run"]
    call("write_file", path="a", content="one\n")
    call("edit_file", path="a", edits={"oldText": "one", "newText": "", "replaceAll": blank})
    assert call("read_text_file", path="a")["content"] == "\n"
    draft = call("stage_draft", steps=step("write_file", path="b", content="", run=blank))["draft"]
    call("commit_draft", draft=draft)
    assert rig.text("b") == ""
    assert "/a" in call("search_files", path=".", pattern="*")["content"].replace("\\", "/")
    assert len(call("list_effects")["effects"]) == 3
    for tool in ("list_runs", "list_drafts", "reconcile", "list_allowed_directories"):
        call(tool)
    call("rollback", plan=call("plan_rollback", target=run)["plan"])
    assert not (rig.root / "a").exists()


def test_a_missing_text_is_never_taken_for_an_empty_one(rig):
    rig.put("a", "one")
    rig.refused("write_file", path="a", content=None)
    rig.refused("write_file", path="a", content={})
    rig.refused("edit_file", path="a", edits=[{"oldText": "one", "newText": None}])
    rig.refused("edit_file", path="a", edits=[{"oldText": "one", "newText": []}])
    rig.refused("delete_path", path="")
    assert rig.text("a") == "one"


def test_a_misspelt_option_is_refused_beside_a_clients_fields(rig):
    rig.put("a", "one")
    added = {"toolCallId": "c", "sessionId": "s", "action": "sendMessage", "chatInput": "hi"}
    edit = {"path": "a", "edits": '{"oldText": "one", "newText": "two"}'}
    assert "Did you mean 'dryRun'?" in rig.refused("edit_file", **edit, **added, dryrun=True).text
    assert "unknown argument 'action'" in rig.refused("edit_file", **edit, action="preview").text
    assert rig.text("a") == "one"
    edit["idempotency_key"] = "k"
    rig.call("edit_file", **edit, **added)
    assert rig.call("edit_file", **edit, toolCallId="another")["status"] == "duplicate"
    assert rig.text("a") == "two"


def test_an_object_is_written_as_json_by_a_call_a_step_and_the_api(rig):
    document = {"name": "x", "main": None, "files": []}
    rig.write("a.json", document)
    rig.commit(step("write_file", path="b.json", content=document, wait_for_previous=True))
    rig.portal.call(rig.api.tools.call, "write_file", {"path": "c.json", "content": document})
    assert [json.loads(rig.text(f"{name}.json")) for name in "abc"] == [document] * 3
