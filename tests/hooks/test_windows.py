"""Whose change is whose: prompts, overlapping calls, missing events and a person's saves."""

import json
import os

import pytest

from counterfoil.tools.capture.baseline import Baseline
from tests.harness.hooked import Hooked, shell


def actions(rig, target="last"):
    plan = rig.cli_json("rollback", target, "--dry-run")
    return {step["summary"]: step["action"] for step in plan["steps"]}


def test_each_prompt_is_a_run_that_is_named_after_it_and_outlives_the_process(rig, hooked):
    hooked.prompt("Add  a\nfile")
    hooked.write("a", "1")
    rig.restart()
    again = Hooked(rig)
    again.prompt("<task-notification>done</task-notification>")
    again.bash("touch b")
    again.send("Stop")
    again.prompt("Only a question")
    again.prompt("And another")
    again.write("c", "1")
    runs = [(run["goal"], run["status"], run["client"]) for run in rig.cli_json("runs")["runs"]]
    assert runs == [
        ("And another", "active", "claude-code"),
        ("Add a file", "completed", "claude-code"),
    ]
    rig.cli("rollback", "last", "--yes")
    assert sorted(os.listdir(rig.root)) == ["a", "b"]


def test_what_a_person_changes_between_calls_is_kept_and_named(rig, hooked):
    hooked.bash("echo 1 > a")
    shell(rig.root, "sleep 0.02; echo mine > mine")
    hooked.bash("echo 2 > a")
    assert "Something else changed mine" in rig.cli("rollback", "last", "--yes").output
    assert os.listdir(rig.root) == ["mine"]


def test_a_run_without_hooks_names_what_else_changed_meanwhile(rig):
    rig.write("a", "1")
    shell(rig.root, "sleep 0.02; echo 2 > by-the-shell; sleep 0.02")
    plan = rig.call("plan_rollback", target=rig.write("b", "1")["run"])
    assert plan["not_covered"] == [
        "Something else changed by-the-shell during the run. That is left as it is."
    ]


@pytest.fixture
def long_command(rig, hooked):
    hooked.write("edited", "1")
    call = hooked.begin("Bash", command="make")
    rig.put("saved-by-a-person", "mine")
    hooked.let_pass(11)
    hooked.end(call)


@pytest.mark.usefixtures("long_command")
class TestASaveDuringALongCommand:
    def test_it_is_listed_apart_and_yes_leaves_it(self, rig):
        output = rig.cli("rollback", "last", "--yes", exits=3).output
        assert "may be someone else's" in output and "its call took 11 s" in output
        assert os.listdir(rig.root) == ["saved-by-a-person"]
        rig.cli("rollback", "last", "--yes", "--uncertain")
        assert os.listdir(rig.root) == []

    @pytest.mark.parametrize(
        ("answer", "left"), [("n\ny\n", ["saved-by-a-person"]), ("y\ny\n", [])]
    )
    def test_a_person_is_asked_about_it_separately(self, rig, answer, left):
        output = rig.cli("rollback", "last", answer=answer, exits=3 * len(left)).output
        assert "Undo the 1 uncertain change too?" in output and os.listdir(rig.root) == left

    def test_an_agent_leaves_it_and_says_so(self, rig):
        run = rig.cli_json("runs")["runs"][0]["run"]
        plan = rig.call("plan_rollback", target=run)
        assert plan["totals"]["uncertain"] == 1 and "--uncertain" in plan["next"]
        assert rig.call("rollback", plan=plan["plan"])["status"] == "partly_recovered"
        assert rig.refused("plan_rollback", target=run, uncertain=True).code == "invalid_arguments"
        assert os.listdir(rig.root) == ["saved-by-a-person"]


def test_a_file_that_someone_else_changes_before_and_after_is_uncertain(rig, hooked):
    hooked.bash("true")
    shell(rig.root, "seq 9 > busy; seq 9 > before; seq 9 > after; touch -d '-5 minutes' after")
    hooked.bash("sed -i s/1/one/ busy before after; sleep 0.02")
    shell(rig.root, "sleep 0.02; sed -i s/9/nine/ busy after")
    assert actions(rig) == {
        "Changed busy": "uncertain",
        "Changed before": "restore",
        "Changed after": "restore",
    }


@pytest.mark.parametrize(
    "closer", ["UserPromptSubmit", "Stop", "SessionEnd", "PostToolBatch", "lease", "rollback"]
)
def test_a_command_whose_end_is_never_reported_is_closed_late(rig, hooked, closer):
    rig.put("a", "1")
    hooked.begin("Bash", command="rm a; sleep 100")
    os.unlink(rig.root / "a")
    if closer == "lease":
        hooked.let_pass(601)
        hooked.session = "another"
        hooked.end(hooked.begin("Edit", file_path="other"))
    elif closer != "rollback":
        hooked.send(closer, prompt="Next")
    if closer != "rollback":
        rig.put("after", "mine")
    assert actions(rig) == {"Deleted a": "uncertain"}
    rig.cli("rollback", "last", "--yes", "--uncertain")
    assert rig.text("a") == "1"


def test_an_end_that_comes_after_its_window_was_closed_is_still_recorded(rig, hooked):
    call = hooked.begin("Bash", command="slow")
    hooked.send("Stop")
    rig.put("late", "1")
    hooked.end(call)
    assert actions(rig) == {"Created late": "uncertain"}


def test_an_end_with_no_start_is_a_gap(rig, hooked):
    hooked.write("a", "1")
    rig.put("b", "1")
    hooked.end(hooked.call("Bash", command="touch b"))
    assert "touch b: What it changed is not saved" in rig.cli("rollback", "last", "--yes").output
    assert os.listdir(rig.root) == ["b"]


def test_overlapping_calls_record_each_change_once(rig, hooked):
    first = hooked.begin("Bash", command="first")
    rig.put("a", "1")
    edit, second = hooked.begin("Write", file_path="e"), hooked.begin("Bash", command="second")
    for name in "abe":
        rig.put(name, "2")
    for call in (edit, first, second):
        hooked.end(call)
    plan = rig.cli_json("rollback", "last", "--yes")
    assert sorted((step["command"], step["summary"]) for step in plan["steps"]) == [
        ("Write", "Created e"),
        ("first", "Created a"),
        ("first or second", "Changed a"),
        ("first or second", "Created b"),
    ]
    assert os.listdir(rig.root) == []


def test_commands_of_two_conversations_that_overlap_are_uncertain(rig, hooked):
    Hooked(rig, session="two").begin("Bash", command="build")
    hooked.bash("touch a")
    assert actions(rig) == {"Created a": "uncertain"}


@pytest.mark.parametrize("whose", ["first", "second"])
def test_what_two_runs_commands_may_have_changed_is_in_both_plans(rig, hooked, whose):
    other = Hooked(rig, session="two")
    hooked.prompt("first")
    other.prompt("second")
    first = hooked.begin("Bash", command="first")
    rig.put("first", "1")
    second = other.begin("Bash", command="second")
    rig.put("either", "1")
    hooked.end(first)
    rig.put("second", "1")
    other.end(second)
    (run,) = (run["run"] for run in rig.cli_json("runs")["runs"] if run["goal"] == whose)
    steps = rig.cli_json("rollback", run, "--yes", exits=3)["steps"]
    assert [step["command"] for step in steps if step["action"] == "uncertain"] == [
        "first or second"
    ]
    assert set(os.listdir(rig.root)) == {"first", "either", "second"} - {whose}
    assert rig.cli_json("rollback", run, "--yes", "--uncertain")["status"] == "recovered"
    assert set(os.listdir(rig.root)) == {"first", "second"} - {whose}


def test_a_run_whose_only_change_was_made_beside_another_runs_command_is_undone(rig, hooked):
    hooked.prompt("first")
    first = hooked.begin("Bash", command="touch a")
    Hooked(rig, session="two").begin("Bash", command="sleep 5")
    rig.put("a", "1")
    hooked.end(first)
    (run,) = (run["run"] for run in rig.cli_json("runs")["runs"] if run["goal"] == "first")
    assert rig.cli_json("rollback", run, "--yes", "--uncertain").get("not_covered") is None
    assert os.listdir(rig.root) == []


def test_a_command_does_not_take_the_edit_that_another_run_is_making(rig, hooked):
    other = Hooked(rig, session="two")
    edit = other.begin("Write", file_path=str(rig.root / "theirs"), content="1")
    call = hooked.begin("Bash", command="touch mine")
    for name in ("mine", "theirs"):
        rig.put(name, "1")
    hooked.end(call)
    other.end(edit)
    rig.cli("rollback", "last", "--yes")
    assert os.listdir(rig.root) == ["theirs"]


def test_a_subagent_works_on_past_the_end_of_the_turn(rig, hooked):
    hooked.prompt("Delegate")
    call = {**hooked.call("Bash", command="touch a"), "agent_id": "helper"}
    hooked.send("PreToolUse", **call)
    hooked.send("UserPromptSubmit", prompt="The subagent's task", agent_id="helper")
    hooked.send("Stop")
    rig.put("a", "1")
    hooked.end(call)
    assert actions(rig) == {"Created a": "restore"}
    assert [run["goal"] for run in rig.cli_json("runs")["runs"]] == ["Delegate"]


def test_what_is_not_covered_is_named_before_a_rollback(rig, hooked):
    hooked.bash("touch a", run_in_background=True)
    hooked.end(hooked.begin("mcp__tracker__close_issue", number=7))
    hooked.end(hooked.begin("Write", file_path=str(rig.folder / "elsewhere")))
    notes = "\n".join(rig.cli_json("rollback", "last", "--dry-run")["not_covered"])
    assert "left something running" in notes and "mcp__tracker__close_issue" in notes
    assert "elsewhere is outside the project" in notes


@pytest.mark.parametrize("script", ["rm -rf env", "mkdir new; touch new/pyvenv.cfg"])
def test_last_is_a_newer_run_whose_changes_could_not_be_saved(rig, hooked, script):
    rig.put("env/pyvenv.cfg", "")
    hooked.prompt("Good work")
    hooked.write("a", "1")
    hooked.prompt("Unsaved work")
    hooked.bash(script)
    output = " ".join(rig.cli("rollback", "last", "--yes").output.split())
    assert "is not saved" in output and "Nothing of this run can be undone" in output
    assert 'before it with changes is "Good work"' in output and rig.text("a") == "1"
    assert "recovered" not in rig.cli("runs").output


def test_a_run_with_only_calls_and_caches_hides_no_earlier_one_and_is_named(rig, hooked):
    hooked.write("a", "1")
    hooked.prompt("Look around")
    hooked.end(hooked.begin("mcp__tracker__list_issues"))
    hooked.bash("mkdir .pytest_cache; touch .pytest_cache/CACHEDIR.TAG", run_in_background=True)
    (note,) = rig.cli_json("rollback", "last", "--yes")["not_covered"]
    assert 'The later run "Look around"' in note and not (rig.root / "a").exists()


def test_a_project_that_a_command_deletes_whole_comes_back(rig, hooked):
    shell(rig.root, "git init -q; mkdir d; echo 1 > d/a; git add d; git commit -qm a; chmod 750 .")
    hooked.bash(f"rm -rf {rig.root}")
    assert rig.cli_json("rollback", "last", "--yes")["status"] == "recovered"
    assert shell(rig.root, "git status -s; git show HEAD:d/a") == "1\n"
    assert rig.root.stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize(
    ("rule", "tool", "given"),
    [
        (
            "tool = 'run_command'\nwhen = 'args.command.contains(\"rm -rf\")'",
            "Bash",
            {"command": "rm -rf /"},
        ),
        (
            "when = 'change.resources.exists(r, r.endsWith(\".pem\"))'",
            "Write",
            {"file_path": "keys/a.pem"},
        ),
        ("tool = 'mcp__tracker__*'", "mcp__tracker__close_issue", {}),
    ],
)
def test_a_deny_rule_stops_the_clients_own_call(rig, rule, tool, given):
    rig.configure(f"[[policy]]\n{rule}\nthen = 'deny'\nreason = 'not here'")
    hooked = Hooked(rig)
    answer = hooked.send("PreToolUse", **hooked.call(tool, **given))["hookSpecificOutput"]
    assert (
        answer["permissionDecision"] == "deny" and "not here" in answer["permissionDecisionReason"]
    )
    assert hooked.bash("touch a") == hooked.write("b", "1") == {}


@pytest.mark.parametrize("scope", [[], ["--run", "last"]])
def test_a_pause_stops_them_too_even_in_the_next_prompt(rig, hooked, scope):
    hooked.write("a", "1")
    rig.cli("pause", *scope)
    hooked.prompt("Go on")
    for call in (hooked.call("Bash", command="ls"), hooked.call("Edit", file_path="a")):
        assert "paused" in json.dumps(hooked.send("PreToolUse", **call))
    assert hooked.send("PreToolUse", **hooked.call("Read", file_path="a")) == {}
    rig.cli("resume", *scope)
    assert hooked.bash("ls") == {}


@pytest.mark.parametrize(
    ("client", "before", "after", "call"),
    [
        (
            "cursor",
            "preToolUse",
            "postToolUse",
            {"tool_name": "Shell", "tool_input": {"command": "rm a"}},
        ),
        (
            "cursor",
            "preToolUse",
            "postToolUseFailure",
            {"tool_name": "Delete", "tool_input": {"file_path": "a"}},
        ),
        (
            "vscode",
            "PreToolUse",
            "PostToolUse",
            {"tool_name": "run_in_terminal", "tool_input": {"command": "rm a"}},
        ),
        (
            "vscode",
            "PreToolUse",
            "PostToolUse",
            {
                "tool_name": "multi_replace_string_in_file",
                "tool_input": {"replacements": [{"filePath": "a"}]},
            },
        ),
        (
            "vscode",
            "PreToolUse",
            "PostToolUse",
            {"tool_name": "editFiles", "tool_input": {"unknown": "form"}},
        ),
    ],
)
def test_the_editors_events_are_read_as_their_docs_give_them(rig, client, before, after, call):
    hooked = Hooked(rig, client)
    if client == "cursor":
        hooked.folder, call = (
            rig.folder,
            {**call, "workspace_roots": [str(rig.root)], "cwd": str(rig.root)},
        )
    rig.put("a", "1")
    assert hooked.send(before, **call) == {}
    os.unlink(rig.root / "a")
    hooked.send(after, **call)
    rig.cli("rollback", "last", "--yes")
    assert rig.text("a") == "1"


def test_a_client_that_works_outside_the_named_folders_is_left_alone(rig):
    (elsewhere := rig.folder / "elsewhere").mkdir()
    hooked = Hooked(rig, roots=[str(elsewhere)])
    assert hooked.bash("touch a") == {} and not rig.state.exists()


@pytest.mark.parametrize(
    ("line", "is_left"),
    [
        ("npm start &", True),
        ("nohup serve > log 2>&1 & echo started", True),
        ("a && b 2>&1 &> log |& tee", False),
        ("a & b & wait", False),
        ("curl 'a?b&c' \"d&e\" f\\&g", False),
        ("cat > a.c <<'END'\nint *p = & q;\nEND", False),
    ],
)
def test_what_a_shell_line_leaves_running_is_declared(rig, hooked, line, is_left):
    call = hooked.begin("Bash", command=line)
    rig.put("a", "1")
    hooked.end(call)
    assert ("left something running" in rig.cli("log", "last").output) == is_left


def test_a_closing_scan_that_fails_is_made_up_for_by_the_next(rig, hooked, monkeypatch):
    rig.put("a", "1")
    call = hooked.begin("Bash", command="rm a")
    os.unlink(rig.root / "a")
    with monkeypatch.context() as patch:
        patch.setattr(Baseline, "begin", lambda baseline: os.stat(rig.root / "a"))
        assert "systemMessage" in hooked.end(call)
    assert actions(rig) == {"Deleted a": "uncertain"}
    rig.cli("rollback", "last", "--yes", "--uncertain")
    assert rig.text("a") == "1"


@pytest.mark.parametrize("lacks", ["its start", "its scan"])
def test_a_rollback_names_a_first_command_that_was_not_saved(rig, hooked, monkeypatch, lacks):
    if lacks == "its start":
        hooked.end(hooked.call("Bash", command="touch b"))
    else:
        with monkeypatch.context() as patch:
            patch.setattr(Baseline, "begin", lambda baseline: os.stat(rig.root / "missing"))
            hooked.send("PreToolUse", **hooked.call("Bash", command="touch b"))
    assert "touch b: What it changed is not saved" in rig.cli("rollback", "last", "--yes").output
