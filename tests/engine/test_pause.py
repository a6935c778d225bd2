from tests.support.outbox import eventually
from tests.support.rig import step, writing
from tests.support.trees import snapshot


def test_a_pause_stops_every_server_and_leaves_reads_and_rollback(rig):
    run = rig.write("a", "1")["run"]
    draft = rig.stage(writing("b", "1"), run=rig.begin())["draft"]
    rig.cli("pause")
    assert rig.another_agent().refused("write_file", path="c", content="").code == "paused"
    assert rig.refused("commit_draft", draft=draft).code == "paused"
    assert (rig.status_of(run), rig.call("read_text_file", path="a")["content"]) == ("paused", "1")
    undone = rig.roll_back(run)
    redo = rig.call("plan_rollback", target=undone["run"])["plan"]
    assert rig.refused("rollback", plan=redo).code == "paused"
    assert snapshot(rig.root) == {} and "Paused: everything" in rig.cli("status").output
    rig.cli("resume")
    assert rig.call("commit_draft", draft=draft)["status"] == "committed"
    rig.cli("verify")


def test_a_pause_can_be_for_one_run_or_some_tools(rig):
    one, two = rig.begin("one"), rig.begin("two")
    rig.cli("pause", "--run", one)
    rig.cli("pause", "--tool", "delete_*")
    assert rig.refused("write_file", path="a", content="", run=one).code == "paused"
    rig.write("a", "1", run=two)
    assert rig.refused("delete_path", path="a", run=two).code == "paused"
    assert one in rig.cli("resume").output


def test_a_pause_holds_for_a_ledger_that_did_not_exist_yet(rig):
    rig.cli("pause")
    assert rig.refused("write_file", path="a", content="").code == "paused"


def test_a_pause_stops_a_commit_between_steps_and_it_goes_on_afterwards(rig, outbox):
    outbox.inject("hold-x")
    draft = rig.stage(step("outbox_book", text="x"), writing("a", "1"))["draft"]
    committing = rig.start("commit_draft", draft=draft)
    eventually(lambda: rig.call("list_effects", state="in_flight")["effects"])
    rig.cli("pause")
    outbox.heal("hold-x")
    assert "[paused]" in str(committing.exception())
    assert snapshot(rig.root) == {}
    rig.cli("resume")
    rig.call("commit_draft", draft=draft)
    assert (rig.text("a"), outbox.log) == ("1", ["book x"])


def test_a_pause_on_a_tool_that_nobody_has_called_is_set_with_a_warning(rig):
    rig.write("a", "1")
    assert "Did you mean 'write_file'?" in rig.cli("pause", "--tool", "wirte_file").output
    assert "warning" in rig.cli_json("pause", "--tool", "delete_path")
    assert rig.refused("delete_path", path="a").code == "paused"
    assert "warning" not in rig.cli_json("pause", "--tool", "write_*")
