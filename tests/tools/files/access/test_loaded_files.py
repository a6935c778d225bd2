"""A change to what a coding client would run waits for a person. Ordinary files do not."""

import json
from pathlib import Path

import pytest

from tests.harness.rig import step, writing
from tests.harness.trees import snapshot

WAIT = """
.cursor/hooks.json .github/hooks/audit.json .claude/hooks/check.sh .claude/skills/a/SKILL.md
.claude/agents/helper.md .claude/commands/README.md .codex/config.toml .codex/hooks.json
.codex/rules/default.rules .gemini/settings.json .gemini/commands/go.toml .gemini/.env
.opencode/plugins/a.js .opencode/tools/a.ts .opencode/package.json opencode.json web/opencode.jsonc
.vscode/tasks.json .vscode/settings.json .VSCode/Launch.json app.code-workspace
.github/agents/a.agent.md .github/skills/a/run.py .agents/skills/a/SKILL.md .cursor/worktrees.json
.devcontainer/devcontainer.json .config/opencode/plugins/a.js .config/Code/User/settings.json
.claude/worktrees/side/.cursor/hooks.json
"""
RUN = """
.vscode/extensions.json .vscode/py.code-snippets .claude/README.md .claude/CLAUDE.md CLAUDE.md
.claude/skills/README.md .claude/plans/next.md .cursor/rules/style.mdc .github/workflows/ci.yml
.github/copilot-instructions.md .github/scripts/release.py .claude/worktrees/side/src/app.py
docs/hooks.json src/agents/a.py .config/app/settings.json package.json
"""


def waits(rig, tool, /, **arguments):
    before = snapshot(rig.root)
    held = rig.call(tool, **arguments)["status"] == "awaiting_approval"
    assert held == (snapshot(rig.root) == before)
    return held


def waiting(rig, *names):
    return [name for name in names if waits(rig, "write_file", path=name, content="x")]


def test_only_the_files_that_can_make_a_client_run_something_wait(rig):
    assert waiting(rig, *WAIT.split(), *RUN.split()) == WAIT.split()


def test_only_a_yes_or_a_rule_that_names_it_lets_one_through(rig):
    rig.configure('[[policy]]\nthen = "allow"\n')
    held = rig.write(".cursor/hooks.json", "{}")
    assert ".cursor/hooks.json, which can make a coding client run something" in str(held)
    rig.approve(held["draft"])
    assert rig.text(".cursor/hooks.json") == "{}"
    assert rig.roll_back("last")["status"] == "recovered" and not list(rig.root.iterdir())
    rig.restart()
    rig.configure(*held["allow_with"])
    assert not waiting(rig, ".vscode/tasks.json")


def test_moves_copies_and_deletions_wait_too_but_not_those_of_a_whole_project(rig):
    for name in ("plain/hooks.json", "up/hooks/a.json", "app/.gemini/policies/deny.toml"):
        rig.put(name, "")
    assert waits(rig, "move_file", source="plain", destination=".codex")
    assert waits(rig, "copy_path", source="up", destination=".github")
    assert waits(rig, "move_file", source="plain/hooks.json", destination="opencode.json")
    assert waits(rig, "delete_path", path="app/.gemini", recursive=True)
    assert waits(rig, "move_file", source="app/.gemini", destination="aside")
    assert not waits(rig, "copy_path", source="app", destination="copy")
    assert not waits(rig, "move_file", source="copy", destination="code/moved")
    assert not waits(rig, "delete_path", path="code/moved", recursive=True)
    rig.put("settings/opencode.json", "")
    assert waits(rig, "move_file", source="settings", destination=".github/hooks")


def test_a_file_that_a_client_reaches_through_a_link_waits(rig):
    rig.put("shared/skills/a/SKILL.md", "")
    rig.put("dotfiles/codex/notes.md", "")
    (rig.root / ".claude").mkdir()
    (rig.root / ".claude/skills").symlink_to("../shared/skills")
    (rig.root / ".codex").symlink_to("dotfiles/codex")
    names = ["shared/skills/b/SKILL.md", "dotfiles/codex/config.toml", ".codex/hooks.json"]
    assert waiting(rig, *names, "shared/other.md", "dotfiles/codex/notes.md") == names


def test_the_scripts_that_a_clients_hooks_and_servers_name_wait(rig):
    hook = {"type": "command", "command": '"$CLAUDE_PROJECT_DIR"/scripts/format.sh --fix'}
    rig.put("app/.claude/settings.json", json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}}))
    rig.put("app/.mcp.json", json.dumps({"a": {"command": "python", "args": ["mcp/serve.py"]}}))
    rig.put("app/scripts/format.sh", 'source "$(dirname "$0")/lib.sh"')
    rig.put("app/mcp/serve.py", "from handlers import mail")
    rig.put("app/mcp/handlers/mail.py", "")
    names = ["scripts/format.sh", "scripts/lib.sh", "mcp/handlers/mail.py", "mcp/json.py"]
    names = [f"app/{name}" for name in names]
    assert waiting(rig, *names, "app/scripts/other.sh", "app/main.py", "app/mcp/a.md") == names
    steps = step("move_file", source="app", destination="b"), writing("b/scripts/lib.sh", "x")
    assert rig.commit(*steps)["status"] == "awaiting_approval"


def test_start_up_files_wait_only_in_the_home_folder(rig, monkeypatch):
    monkeypatch.setenv("HOME", str(rig.root))
    rig.put("dotfiles/zshrc", "")
    (rig.root / ".zshrc").symlink_to("dotfiles/zshrc")
    names = [".bashrc", ".ssh/config", "dotfiles/zshrc", ".config/autostart/a.desktop"]
    assert waiting(rig, *names, "image/.bashrc", ".config/app.toml") == names


@pytest.mark.parametrize("name", [".bashrc", ".ssh/config", ".config/fish/conf.d/a.fish"])
@pytest.mark.parametrize("target", ["rc", "new/rc"])
def test_creating_the_target_of_a_dangling_start_up_link_waits(rig, name, target):
    (link := Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(rig.root / target)
    assert waiting(rig, "notes", target) == [target]
    assert waits(rig, "move_file", source="notes", destination=target)
    rig.approve(rig.write(target, "echo hello")["draft"])
    assert link.read_text(encoding="utf-8") == "echo hello"


def test_undoing_a_move_does_not_put_a_plugin_in_place_unasked(rig):
    rig.put(".opencode/README.md", "")
    move = rig.call("move_file", source=".opencode", destination="plain")["effect"]
    rig.write("plain/plugins/a.js", "x")
    assert rig.roll_back(move)["status"] == "awaiting_approval"
    assert not (rig.root / ".opencode").exists()


DENY_KEYS = """[[policy]]
when = "change.resources.exists(r, r.endsWith('.pem'))"
then = "deny"
"""


@pytest.mark.parametrize(
    "call",
    [
        step("delete_path", path="certs", recursive=True),
        step("move_file", source="certs", destination="old"),
        step("copy_path", source="certs", destination="public"),
        step("move_file", source="other", destination="certs", overwrite=True),
    ],
    ids=lambda call: "-".join(map(str, call["arguments"].values())),
)
def test_a_rule_on_names_sees_what_is_inside_a_folder(rig, call):
    rig.configure(DENY_KEYS)
    rig.put("certs/live/key.pem", "key")
    rig.put("other/a.txt", "")
    assert rig.refused(call["tool"], **call["arguments"]).code == "denied"
    assert rig.text("certs/live/key.pem") == "key"
    assert not waits(rig, "delete_path", path="other", recursive=True)


def test_a_rule_on_deletions_binds_a_move_that_replaces_something(rig):
    rig.configure('[[policy]]\ntool = "delete_path"\nwhen = "change.files > 2"\nthen = "approve"')
    for name in ("big/a", "big/b", "big/c", "small/a", "new/a", "x", "y"):
        rig.put(name, name)
    assert waits(rig, "move_file", source="new", destination="big", overwrite=True)
    assert (
        rig.refused("move_file", source="x", destination="big", overwrite=True).code == "conflict"
    )
    assert not waits(rig, "move_file", source="x", destination="y", overwrite=True)
    assert not waits(rig, "move_file", source="big", destination="small", overwrite=True)


def test_rewriting_waits_for_the_same_files_as_creating(rig):
    for name in (*WAIT.split(), *RUN.split()):
        rig.put(name, "{}")
    held = [name for name in (*WAIT.split(), *RUN.split()) if is_held_rewrite(rig, name)]
    assert held == WAIT.split()


def is_held_rewrite(rig, name):
    return rig.call("write_file", path=name, content="[]")["status"] == "awaiting_approval"
