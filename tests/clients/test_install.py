"""`install` and `uninstall`, on client files as people really have them."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from counterfoil.cli import main
from counterfoil.clients import jsonc, places
from counterfoil.clients.places import Machine
from tests.harness.processes import CHECKOUT, Wire, node_command

OTHER = '"other": {"command": "x", "args": ["http://a//b", "/* c */", "\\u00e9 é"]}'
USUAL = f'{{\n  "theme": 1.50,\n  "mcpServers": {{\n    {OTHER}\n  }}\n}}\n'
KEPT_WHOLE = {
    "usual": USUAL,
    "mark and CRLF": "\ufeff" + USUAL.replace("\n", "\r\n"),
    "tabs": USUAL.replace("  ", "\t"),
    "one line": USUAL.replace("\n", "").replace("  ", ""),
    "comments": f'// mine\n{{ /* a */ "mcpServers": {{ // b "}}\n    {OTHER} // c\n  }}\n}} // d',
    "trailing commas": f'{{\n  "list": [1, [2,],],\n  "mcpServers": {{\n    {OTHER},\n  }},\n}}',
    "no servers": '{\n    "mcpServers": {}\n}',
    "only a comment inside": '{\n  "mcpServers": {\n    // "old": {}\n  }\n}',
}


@pytest.fixture
def file(rig):
    path = places.file_of("cursor", Machine(sys.platform, Path.home(), os.environ))
    path.parent.mkdir()
    return path


def servers(file, key="mcpServers"):
    return jsonc.loads(file.read_text(encoding="utf-8-sig"))[key]


def backups(file):
    return [each.read_bytes() for each in sorted(file.parent.glob("*.bak"), key=os.path.getmtime)]


def test_the_entry_starts_from_any_folder_with_no_variables(rig, file, monkeypatch):
    monkeypatch.chdir(rig.folder)
    said = rig.cli("install", "project", "--no-hooks").output
    assert "Restart Cursor" in said
    entry = servers(file)["counterfoil"]
    assert entry["args"][-4:] == ["serve", str(rig.root), "--state", str(rig.state)]
    with Wire([entry["command"], *entry["args"]], cwd=rig.root.anchor, env={}) as server:
        server.call("write_file", path="a", content="1")
    assert rig.text("a") == "1"


def test_an_entry_that_would_not_start_is_not_written(rig, file, monkeypatch):
    monkeypatch.setenv("ONLY_IN_MY_SHELL", str(rig.root))
    rig.configure('[files]\nroots = ["${ONLY_IN_MY_SHELL}"]')
    said = rig.cli("install", "cursor", "--config", rig.config, exits=1).output
    assert "ONLY_IN_MY_SHELL is not set" in said
    assert "env_file" in said
    assert not file.exists()


@pytest.mark.parametrize("text", KEPT_WHOLE.values(), ids=KEPT_WHOLE)
def test_all_else_is_kept_and_uninstalling_gives_the_same_bytes(rig, file, unproved, text):
    file.write_bytes(original := text.encode())
    file.chmod(0o640)
    rig.cli("install", "cursor", rig.root)
    installed = file.read_bytes()
    assert next(iter(servers(file))) == "counterfoil"
    remaining = iter(installed)
    assert all(byte in remaining for byte in original)
    assert installed.count(b"\n") == installed.count(b"\r\n") or b"\r" not in original
    assert "already" in rig.cli("install", "cursor", rig.root).output
    assert (file.read_bytes(), backups(file)) == (installed, [original])
    rig.cli("uninstall")
    assert file.read_bytes() == original
    assert file.stat().st_mode & 0o777 == 0o640 or sys.platform == "win32"


@pytest.mark.parametrize(
    "text", [None, "", " \r\n", "\ufeff", "// soon", "{}", '{"a": 1}', '{"mcpServers": null}']
)
def test_a_file_with_no_servers_gains_the_list(rig, file, unproved, text):
    if text is not None:
        file.write_bytes(text.encode())
    rig.cli("install", "cursor", rig.root)
    assert list(servers(file)) == ["counterfoil"]
    assert ("// soon" in file.read_text(encoding="utf-8")) == (text == "// soon")
    rig.cli("uninstall", "cursor")
    assert servers(file) == {}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (USUAL[:-4].encode(), "not valid JSON"),
        (b'{\n "a": 1\n "b": 2}', "line 3, column 2"),
        ("{“mcpServers”: {}}".encode(), "“"),
        (b'{"path": "C:\\Users"}', "escape"),
        (b"{,}", "not valid JSON"),
        (b"{} /* never closed", "not valid JSON"),
        (USUAL.encode("utf-16"), "UTF-8"),
        (b"[]", "JSON object"),
        (b'{"mcpServers": []}', "not an object"),
        (b'{"mcpServers": {}, "mcpServers": {}}', "twice"),
        (b"[" * 100_000, "deeply"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_broken_file_is_refused_with_the_cause(rig, file, unproved, data, cause):
    file.write_bytes(data)
    assert cause in rig.cli("install", "cursor", rig.root, exits=1).output
    assert (file.read_bytes(), list(file.parent.iterdir())) == (data, [file])


def with_a_filesystem_server(file, *folders):
    words = json.dumps(["-y", "@modelcontextprotocol/server-filesystem@latest", *map(str, folders)])
    entry = f'"files": {{ // mine\n "command": "npx", "args": {words} }}'
    file.write_text(USUAL.replace(OTHER, f"{OTHER},\n    {entry}"), encoding="utf-8")
    return file.read_bytes()


@pytest.mark.parametrize("answer", ["y\n", "n\n", ""])
def test_it_offers_to_replace_a_filesystem_server_and_uninstall_puts_that_back(
    rig, file, unproved, answer
):
    original = with_a_filesystem_server(file, rig.root, "~")
    said = rig.cli("install", "cursor", rig.folder, answer=answer).output
    found = servers(file)
    if answer == "y\n":
        assert list(found) == ["other", "counterfoil"]
        assert {str(rig.root), str(Path.home())} < set(found["counterfoil"]["args"])
    else:
        assert "files" in found and "cannot be undone" in said
    rig.cli("install", "cursor", "--git", "--no-replace")
    rig.cli("uninstall", "cursor")
    assert file.read_bytes() == original


def test_a_filesystem_server_on_a_variable_is_left_and_named(rig, file, unproved):
    with_a_filesystem_server(file, "${workspaceFolder}")
    assert "'files' stays" in rig.cli("install", "cursor", rig.root, "--replace").output
    assert "files" in servers(file)


def test_repeating_it_keeps_the_folders_and_a_persons_additions(rig, file, unproved):
    rig.cli("install", "cursor", rig.root, "--git")
    document = json.loads(file.read_text())
    document["mcpServers"]["counterfoil"].update(command="moved", env={"A": "1"})
    file.write_text(json.dumps(document))
    entry = rig.cli_json("install", "cursor")["entry"]
    assert (entry["env"], entry["args"][-5:-3]) == ({"A": "1"}, [str(rig.root), "--git"])
    assert os.path.isabs(entry["command"])


@pytest.mark.skipif(sys.platform == "win32", reason="Needs symbolic links.")
def test_a_linked_file_stays_a_link(rig, file, unproved):
    file.symlink_to(kept := rig.put("dotfiles/mcp.json", USUAL))
    rig.cli("install", "cursor", rig.root)
    assert file.is_symlink() and "counterfoil" in servers(kept)


def test_vs_code_has_its_own_key_except_in_the_portable_files(rig, unproved):
    usual = Path(rig.cli_json("install", "vscode", rig.root)["file"])
    assert servers(usual, "servers")["counterfoil"]["type"] == "stdio"
    rig.cli("install", "vscode", rig.root, "--file", rig.root / ".mcp.json")
    assert "counterfoil" in servers(rig.root / ".mcp.json")


def test_mistakes_are_named_and_print_writes_nothing(rig):
    assert "'cursor'" in rig.cli("install", "cusror", exits=2).output
    assert "Name the client" in rig.cli("install", rig.root, exits=2).output
    assert "Name a folder" in rig.cli("install", "claude-desktop", exits=2).output
    printed = json.loads(rig.cli("install", "--print", rig.root).stdout)
    assert str(rig.root) in printed["mcpServers"]["counterfoil"]["args"]
    assert list(Path.home().iterdir()) == []


@pytest.mark.parametrize(
    ("platform", "client", "expected"),
    [
        (
            "darwin",
            "claude-desktop",
            "Library/Application Support/Claude/claude_desktop_config.json",
        ),
        ("win32", "claude-desktop", "AppData/Roaming/Claude/claude_desktop_config.json"),
        ("linux", "claude-desktop", ".config/Claude/claude_desktop_config.json"),
        ("darwin", "vscode", "Library/Application Support/Code/User/mcp.json"),
        ("win32", "vscode", "AppData/Roaming/Code/User/mcp.json"),
        ("win32", "claude-code", ".claude.json"),
        ("darwin", "cursor", ".cursor/mcp.json"),
    ],
)
def test_each_system_has_its_place(tmp_path, platform, client, expected):
    assert places.file_of(client, Machine(platform, tmp_path, {})) == tmp_path / expected


def test_the_packaged_windows_app_has_a_file_of_its_own(tmp_path):
    machine = Machine("win32", tmp_path, {"LOCALAPPDATA": str(tmp_path)})
    (package := tmp_path / "Packages/Claude_abc").mkdir(parents=True)
    assert package in places.file_of("claude-desktop", machine).parents


def test_the_bundle_validates_and_holds_the_whole_package(tmp_path):
    validate = [*node_command("@anthropic-ai/mcpb"), "validate", tmp_path / "manifest.json"]
    subprocess.run(
        [sys.executable, CHECKOUT / "scripts/bundle.py", tmp_path / "b.mcpb"], check=True
    )
    with zipfile.ZipFile(tmp_path / "b.mcpb") as bundle:
        bundle.extractall(tmp_path)
        held = {name for name in bundle.namelist() if name.startswith("counterfoil/")}
    subprocess.run(validate, check=True)
    source = (
        p for p in (CHECKOUT / "counterfoil").rglob("*") if p.is_file() and p.suffix != ".pyc"
    )
    assert held == {each.relative_to(CHECKOUT).as_posix() for each in source}


def with_our_entry(file, entry):
    file.write_text(json.dumps({"mcpServers": {"counterfoil": entry, "odd": {"args": 5}}}))


@pytest.mark.parametrize("entry", [None, {}, {"args": "serve", "env": ["A=1"]}])
def test_an_entry_left_half_written_is_replaced(rig, file, unproved, entry):
    with_our_entry(file, entry)
    rig.cli("install", "cursor", rig.root)
    assert set(servers(file)["counterfoil"]) == {"command", "args"}


@pytest.mark.parametrize("way", ["env", "before the verb"])
def test_an_entry_written_by_hand_keeps_its_ledger(rig, file, unproved, way):
    ledger, words = str(rig.folder / "ledger"), ["serve", str(rig.root)]
    if way == "env":
        with_our_entry(file, {"args": words, "env": {"COUNTERFOIL_STATE": ledger}})
    else:
        with_our_entry(file, {"command": "uvx", "args": ["counterfoil", "--state", ledger, *words]})
    assert CliRunner().invoke(main, ["install", "cursor"]).exit_code == 0
    assert servers(file)["counterfoil"]["args"][-4:] == [str(rig.root), "--lean", "--state", ledger]


def test_a_ledger_written_with_a_tilde_keeps_the_replaced_server(rig, file, unproved, monkeypatch):
    monkeypatch.chdir(rig.root)
    theirs = {"command": "npx", "args": ["@modelcontextprotocol/server-filesystem", str(rig.root)]}
    ours = {"command": "counterfoil", "args": ["serve", str(rig.root), "--state", "~/ledger"]}
    file.write_text(json.dumps({"mcpServers": {"files": theirs, "counterfoil": ours}}))
    for words in (["install", "cursor", "--replace"], ["uninstall", "cursor"]):
        assert CliRunner().invoke(main, words).exit_code == 0
    assert (servers(file), list(rig.root.iterdir())) == ({"files": theirs}, [])


@pytest.mark.parametrize("folder", [".", "${workspaceFolder}"])
def test_a_path_that_only_the_client_can_resolve_is_not_guessed(rig, file, unproved, folder):
    with_our_entry(file, {"command": "counterfoil", "args": ["serve", folder]})
    assert f"'{folder}'" in rig.cli("install", "cursor", exits=2).output
    assert backups(file) == []
    rig.cli("install", "cursor", rig.root)


def test_a_printed_entry_would_start_and_suits_the_client(rig):
    assert "Name a folder" in rig.cli("install", "--print", exits=2).output
    printed = json.loads(rig.cli("install", "vscode", "--print", rig.root).stdout)
    assert printed["servers"]["counterfoil"]["type"] == "stdio"
