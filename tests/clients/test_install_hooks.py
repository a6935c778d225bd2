"""What `install` and `uninstall` do to each client's hooks, and what `status` then says."""

import json
import os
import sys
from pathlib import Path

import pytest

from counterfoil.clients import hook_files, hook_trial, places
from counterfoil.clients.dialects import DIALECTS
from counterfoil.clients.places import Machine
from tests.harness.hooked import shell
from tests.harness.processes import Wire

THEIRS = '{"matcher": "Bash", "hooks": [{"type": "command", "command": "mine é"}]}'
NO_HOOKS = '{\n  "n": 1.50,\n  "mcpServers": {}\n}\n'
SETTINGS = f'{{\n\t"mcpServers": {{}},\n\t"hooks": {{\n\t\t"PreToolUse": [{THEIRS}]\n\t}}\n}}\n'


def file_of(module, client, text=None):
    path = module.file_of(client, Machine(sys.platform, Path.home(), os.environ))
    if text is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    return path


def test_it_is_proved_and_the_entry_serves_the_clients_project_with_few_tools(rig):
    assert "a deletion was recorded and undone" in rig.cli("install", "claude-code").output
    entry = json.loads(file_of(places, "claude-code").read_text())["mcpServers"]["counterfoil"]
    shell(rig.root, "git init -q; mkdir sub")
    with Wire([entry["command"], *entry["args"]], cwd=rig.root / "sub") as server:
        tools = server.reply_to(server.request("tools/list", {}))["result"]["tools"]
    names = {tool["name"] for tool in tools}
    assert {"plan_rollback", "rollback", "show"} <= names and "write_file" not in names
    assert len(json.dumps(tools, separators=(",", ":"))) < 8000


def test_a_hook_that_records_nothing_is_not_installed(rig, monkeypatch):
    monkeypatch.setattr(hook_trial, "command_line", lambda words: "echo broken")
    assert "did not record" in rig.cli("install", "gemini", exits=1).output
    assert not file_of(hook_files, "gemini").exists()


@pytest.mark.usefixtures("unproved")
class TestTheFiles:
    @pytest.mark.parametrize("client", ["claude-code", "codex", "gemini"])
    @pytest.mark.parametrize(
        "text", [SETTINGS, "\ufeff" + SETTINGS.replace("\n", "\r\n"), NO_HOOKS]
    )
    def test_every_other_byte_is_kept(self, rig, client, text):
        file = file_of(hook_files, client, text)
        rig.cli("install", client)
        installed = file.read_bytes()
        hooks = json.loads(installed)["hooks"]
        assert hooks.keys() >= DIALECTS[client].moments.keys()
        assert THEIRS not in text or hooks["PreToolUse"][0] == json.loads(THEIRS)
        assert "already" in rig.cli("install", client).output and file.read_bytes() == installed
        rig.cli("uninstall", client)
        assert file.read_bytes() == text.encode()

    @pytest.mark.parametrize("client", DIALECTS)
    def test_they_come_and_go_and_status_misses_them(self, rig, client):
        file = file_of(hook_files, client)
        rig.cli("install", client)
        assert "stub.py" in file.read_text()
        file.write_text("{}")
        assert f"Run `counterfoil install {client}`" in rig.cli("status", exits=3).output
        rig.cli("install", client)
        rig.cli("install", client, "--no-hooks", rig.root)
        assert not file.exists() or "stub.py" not in file.read_text()
        assert "counterfoil install" not in rig.cli("status").output

    @pytest.mark.parametrize(
        "text", ['{"hooks": []  ', '{"hooks": "none"}', '{"hooks": {"Stop": 1}}']
    )
    def test_a_file_that_cannot_be_edited_changes_nothing(self, rig, text):
        file = file_of(hook_files, "claude-code", text)
        assert str(file) in rig.cli("install", "claude-code", exits=1).output
        assert file.read_text() == text and not file_of(places, "claude-code").exists()

    def test_status_names_hooks_that_are_switched_off_or_untrusted(self, rig):
        file_of(hook_files, "claude-code", '{"disableAllHooks": true}')
        assert "switched off" in rig.cli("install", "claude-code").output
        config = file_of(places, "codex", "# mine\nmodel = 'x'\n")
        rig.cli("install", "codex")
        said = rig.cli("status", exits=3).output
        assert "switched off" in said and "until you trust it" in said
        names = "session_start user_prompt_submit pre_tool_use post_tool_use stop interrupt"
        with config.open("a") as settings:
            for name in (*names.split(), "session_end"):
                key = f"{file_of(hook_files, 'codex')}:{name}:0:0"
                settings.write(f"\n[hooks.state.'{key}']\ntrusted_hash = 'sha256:0'\n")
        assert "until you trust it" not in rig.cli("status", exits=3).output
        rig.cli("uninstall", "codex")
        assert config.read_text().startswith("# mine\nmodel = 'x'\n")
        assert "mcp_servers.counterfoil" not in config.read_text()
