import re

import pytest
from mcp.types import Implementation


def plain(output):
    """Output without the parts that differ from run to run."""
    output = re.sub(r"\b([recpd])_\w{12}\b", r"\1_ID", output)
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "TIME", output)


@pytest.fixture
def worked(rig):
    rig.put("notes.md", "one\ntwo\n")
    agent = rig.another_agent(client_info=Implementation(name="Editor", version="1.0"))
    agent.begin("Tidy")
    effect = agent.edit("notes.md", "one", "ONE")
    rig.restart()
    return effect


def test_rollback_shows_the_plan_asks_and_reports(rig, worked):
    rig.put("notes.md", "ONE\nmine\n")
    assert plain(rig.cli("rollback", "last", answer="y\n").stdout) == (
        f'Plan p_ID rolls back r_ID "Tidy" in {rig.root}, by Editor 1.0\n'
        "  revert  notes.md  e_ID  keeping later edits\n"
        "1 to undo. Nothing has changed yet.\n"
        "recovered: 1 undone.\n"
        "To reverse this: counterfoil rollback r_ID\n"
    )
    assert rig.text("notes.md") == "one\nmine\n"


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_anything_but_a_yes_changes_nothing(rig, worked, answer):
    rig.cli("rollback", "last", answer=answer, exits=3)
    rig.cli("rollback", "last", "--dry-run", "--yes")
    assert rig.text("notes.md") == "ONE\ntwo\n"


def test_last_goes_no_further_back_than_the_newest_change(rig, worked):
    rig.write("later", "1")
    rig.write("notes.md", "ONE\ntwo\n", run=rig.begin("changes nothing"))
    rig.cli("rollback", "last", "--yes")
    assert "already rolled back" in rig.cli("rollback", "last", "--yes").output
    assert rig.text("notes.md") == "ONE\ntwo\n"


def test_a_conflict_lists_the_choices_with_the_destructive_one_last(rig, worked):
    rig.put("notes.md", "mine\ntwo\n")
    output = rig.cli("rollback", "last", "--yes", exits=3).output
    assert output.index("--keep") < output.index("--partial") < output.index("--force")
    assert rig.cli_json("rollback", "last", exits=3)["conflicts"][0]["resources"] == ["notes.md"]


def test_log_runs_and_show_take_a_prefix_and_give_the_diff(rig, worked):
    listed = f"r_ID  TIME  active  Tidy  1 applied  in {rig.root}, by Editor 1.0\n1 run.\n"
    assert plain(rig.cli("runs").output) == listed
    assert "TIME  e_ID  applied  edit_file" in plain(rig.cli("log", worked["run"][:5]).output)
    assert "-one\n+ONE\n" in rig.cli("show", worked["effect"][:5]).output
    assert rig.cli_json("log")["effects"][0]["effect"] == worked["effect"]
    assert "error[not_found]" in rig.cli("show", "e_zzzzzzzzzzzzz", exits=1).output


def test_a_prefix_of_several_ids_is_refused(rig):
    rig.begin()
    rig.begin()
    assert "several ids" in rig.cli("rollback", "r_", "--yes", exits=1).output


def test_status_names_the_ledger_and_creates_none(rig):
    assert str(rig.state) in rig.cli("status").output
    assert not rig.state.exists()


def test_what_an_agent_wrote_cannot_drive_the_terminal(rig):
    rig.begin("ok\x1b[2J\nforged line\u202e\u3164")
    effect = rig.write("a", "\x1b]0;title\x07\rhidden\n")["effect"]
    for words in (["runs"], ["log", "last"], ["show", effect], ["rollback", "last", "--dry-run"]):
        output = rig.cli(*words).output
        assert not set(output) & set("\x1b\x07\r\u202e\u3164")
        assert "\nforged" not in output


@pytest.mark.parametrize(
    "words", [("show", "r_\udcff"), ("pause", "--tool", "\udcff"), ("log", "--cursor", "e_\udcff")]
)
def test_an_argument_that_is_not_utf8_gives_no_traceback(rig, words):
    assert "not valid text" in rig.cli(*words, exits=2).output


def test_last_is_the_run_that_changed_something_last(rig):
    rig.write("a", "1")
    run = rig.begin("good work")
    rig.write("good", "1")
    rig.call("end_run", run=run, outcome="completed")
    rig.write("mistake", "1")
    rig.cli("rollback", "last", "--yes")
    assert ((rig.root / "good").exists(), (rig.root / "mistake").exists()) == (True, False)


def test_a_run_is_not_called_rolled_back_when_only_the_chosen_part_is(rig):
    rig.write("a", "1")
    rig.write("b", "1")
    rig.cli("rollback", "last", "--only", "a", "--yes")
    output = rig.cli("rollback", "last", "--only", "a", "--yes").output
    assert "nothing left to undo that matches --only" in output and rig.text("b") == "1"


@pytest.mark.parametrize(
    "words",
    ["rollback last --yes --state", "rollback last --yes --config", "uninstall cursor --file"],
)
def test_an_empty_path_does_not_stand_for_the_usual_one(rig, words):
    rig.write("a", "1")
    assert "the path is empty" in rig.cli(*words.split(), "", exits=2).output
    assert rig.text("a") == "1"


def test_what_json_cannot_hold_is_kept_out_of_the_ledger(rig, outbox):
    outbox.inject("mute-x", "blind")
    rig.refused("outbox_book", text="x")
    effect = rig.call("list_effects")["effects"][0]["effect"]
    for result, exits, cause in (('{"a": NaN}', 1, "finite"), ("[" * 100_000, 2, "not JSON")):
        words = ("resolve", effect, "--as", "applied", "--reason", "Seen", "--result", result)
        assert cause in rig.cli(*words, exits=exits).output
    assert rig.state_of(effect) == "unknown"
    assert "finite" in rig.refused("show", id=effect, wait_seconds="NaN").text


def test_forcing_a_file_leaves_its_namesake_in_another_folder_alone(rig):
    for name in ("README.md", "docs/README.md"):
        rig.put(name, "old")
        rig.write(name, "agent")
        rig.put(name, "mine")
    rig.cli("rollback", "last", "--force", "README.md", "--partial", "--yes", exits=3)
    assert (rig.text("README.md"), rig.text("docs/README.md")) == ("old", "mine")


def test_a_plan_gives_the_reason_for_a_conflict_once(rig):
    rig.write("a", "agent")
    rig.put("a", "mine")
    (conflict,) = rig.call("plan_rollback", target="last")["conflicts"]
    output = rig.cli("rollback", "last", exits=3).output
    assert output.count(conflict["reason"]) == 1


def test_log_gives_the_summary_of_a_run_that_changed_nothing(rig):
    run = rig.begin()
    assert "Summary" not in rig.cli("log", run).stdout
    rig.call("end_run", run=run, outcome="failed", summary="The folder was missing.")
    assert "Summary: The folder was missing." in rig.cli("log", run).stdout
