"""No file tool gives away a password or a token in git's or a client's settings."""

import base64
import json

import pytest

from counterfoil.tools.files.access import credentials

GIT = """[remote "origin"]
\turl = https://ana:dummy/p@ss@git.example/a.git
\tpushurl = https://dummy0123456789abcdef:x-oauth-basic@git.example/a.git
[http]
\textraheader = AUTHORIZATION: basic dummy==
[credential]
\thelper = "!f() { echo password=dummy; }; f"
[sendemail]
\tsmtpPass = dummy two words
"""
SERVER = {
    "command": "npx",
    "args": ["--api-key", "dummy", "--token=dummy", "postgresql://app:dummy@db.example/shop"],
    "env": {"DB": 'dummy"dummy', "FROM_SHELL": "${MY_TOKEN}"},
    "headers": {"Authorization": "Basic dummy", "X-Api-Key": "dummy"},
    "url": "https://mcp.example/s/dummy4bcdEfgh1jklMnop2rstUvwx3z56/sse?key=dummy",
}
MCP = json.dumps({"mcpServers": {"shop": SERVER}}, indent=2)
CODEX = "[mcp_servers.shop]\ncommand = 'npx'\nenv = { DB = 'dummy' }\nbearer_token = \"dummy\"\n"
FILES = {
    ".git/config": GIT,
    ".git/modules/lib/config": GIT,
    ".git/logs/HEAD": f"{'0' * 40} {'1a' * 20} pull https://ana:dummy@git.example/a.git: done\n",
    ".git-credentials": "https://ana:dummy@git.example\n",
    ".mcp.json": MCP,
    ".cursor/mcp.json": MCP.encode("utf-16"),
    ".codex/config.toml": CODEX,
    ".gemini/settings.json": json.dumps(json.loads(MCP)),
    "opencode.json": MCP.replace("\n", "\r\n"),
}


def test_every_read_masks_them_and_keeps_the_rest(rig):
    for name, text in FILES.items():
        rig.put(name, text)
        for how in ({}, {"tail": 3}, {"head": 4}):
            assert "dummy" not in str(rig.call("read_text_file", path=name, **how)), name
        blob = rig.call("read_media_file", path=name)["content"][0]["resource"]["blob"]
        assert b"dummy" not in base64.b64decode(blob).replace(b"\0", b"")
    assert "dummy" not in str(rig.call("read_multiple_files", paths=list(FILES)))
    shown = json.loads(rig.call("read_text_file", path=".mcp.json")["content"])["mcpServers"][
        "shop"
    ]
    assert (shown["command"], shown["env"]["FROM_SHELL"]) == ("npx", "${MY_TOKEN}")
    assert shown["args"][3] == "postgresql://app:[credential removed]@db.example/shop"


def test_they_are_masked_under_any_name_that_git_or_a_client_knows(rig):
    rig.put(".git/config", "[include]\npath = ../team/settings\n")
    rig.put("team/settings", GIT)
    rig.put("dotfiles/servers.json", MCP)
    rig.put("dotfiles/codex/config.toml", CODEX)
    for name, text in {"config": GIT, "HEAD": "", "objects/a": "", "refs/a": ""}.items():
        rig.put(f"bare/{name}", text)
    (rig.root / ".mcp.json").symlink_to("dotfiles/servers.json")
    (rig.root / ".codex").symlink_to("dotfiles/codex")
    names = ["team/settings", "dotfiles/servers.json", "dotfiles/codex/config.toml", "bare/config"]
    assert "dummy" not in str(rig.call("read_multiple_files", paths=names))
    for folder in ("team", "dotfiles"):
        assert rig.refused("copy_path", source=folder, destination="x").code == "protected_path"
    assert rig.refused("delete_path", path="dotfiles/codex/config.toml").code == "protected_path"


def test_no_copy_edit_or_diff_gives_them_away(rig):
    for name in (".git/config", ".mcp.json", ".codex/config.toml", "opencode.json"):
        rig.put(f"app/{name}", FILES[name])
    for source in (".git", ".git/config", ".mcp.json", ".codex"):
        error = rig.refused("copy_path", source=f"app/{source}", destination="plain")
        assert error.code == "protected_path"
    edits = [{"oldText": "npx", "newText": "uvx"}]
    assert (
        rig.refused("edit_file", path="app/.mcp.json", edits=edits, dryRun=True).code
        == "protected_path"
    )
    seen = rig.call("read_text_file", path="app/opencode.json")["content"]
    assert (
        rig.refused("write_file", path="app/opencode.json", content=seen).code == "protected_path"
    )
    rig.put("app/team/work.inc", GIT)
    copy = rig.call("copy_path", source="app", destination="copy")["effect"]
    gone = rig.call("delete_path", path="app", recursive=True)["effect"]
    for effect in (copy, gone):
        diff = str(rig.call("show", id=effect))
        assert "git.example" in diff and "dummy" not in diff
    rig.roll_back("last")
    assert rig.text("app/.mcp.json") == MCP


@pytest.mark.parametrize(
    "text",
    [
        "url = https://ana@git.example/a.git\nurl = https://git.example:8443/@ana/a.git\n",
        "url = ssh://git@git.example:22/a.git\nsigningkey = ~/.ssh/id.pub\nhelper = store\n",
        '{"editor.tokenColorCustomizations": {}, "maxTokens": 5, "command": "CI=yes npm test"}',
        '{"env": {"PYTHONPATH": "${workspaceFolder}/src", "TOKEN": "${input:token}"}}',
    ],
)
def test_ordinary_settings_are_left_as_they_are(text):
    assert credentials.masked_text(text) == text


def test_other_files_are_read_as_they_are(rig):
    rig.put("tests/fixture.json", MCP)
    assert rig.call("read_text_file", path="tests/fixture.json")["content"] == MCP


def test_a_forced_plan_masks_a_token_that_was_added_under_a_linked_name(rig):
    rig.put("dotfiles/codex/config.toml", "model = 'a'\n")
    (rig.root / ".codex").symlink_to("dotfiles/codex")
    rig.approve(rig.write("dotfiles/codex/config.toml", "model = 'b'\n")["draft"])
    rig.put("dotfiles/codex/config.toml", CODEX)
    plan = str(rig.call("plan_rollback", target="last", force=["dotfiles/codex/config.toml"]))
    assert "mcp_servers" in plan and "dummy" not in plan


def test_a_folder_two_levels_above_them_is_not_moved_out_of_the_mask(rig):
    rig.put(".local/share/opencode/auth.json", '{"key": "dummy"}')
    assert rig.refused("move_file", source=".local/share", destination="x").code == "protected_path"


def test_a_hunk_that_starts_between_a_flag_and_its_value_is_masked():
    patch = 'diff --git a/.mcp.json b/.mcp.json\n@@ -6,3 +6,3 @@\n     "dummy",\n-"a"\n+"b"\n'
    assert credentials.masked_patch(patch, bool) == patch.replace("dummy", credentials.MARK)


@pytest.mark.parametrize("password", ["hunter2", "S3cr3t!", "Tr0ub4dor.x9", "p@ssw0rd"])
@pytest.mark.parametrize("form", ['{{"args": [\n"db-server",\n"admin",\n"{}"]}}', "args = ['{}']"])
def test_a_password_that_is_a_bare_argument_is_masked(form, password):
    assert credentials.masked_text(form.format(password)) == form.format(credentials.MARK)


def test_the_ordinary_arguments_of_a_server_stay_as_they_are():
    words = ["-y", "@scope/server@1.2.3", "server@latest", "python3", "python3.12", "index.js"]
    words += ["us-east-1", "localhost:5432", "512MB", "v1.2.0", "8080", "run()", "mcp_server2"]
    text = json.dumps({"args": words})
    assert credentials.masked_text(text) == text
