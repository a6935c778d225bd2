import sys
from pathlib import Path

import pytest

import counterfoil
from counterfoil.cli.environment import setup_from
from counterfoil.config import ledger_settings
from counterfoil.support.errors import Failure
from tests.harness.rig import Agent


def serve_error(rig, data):
    (path := rig.folder / "config.toml").write_bytes(
        data.encode() if isinstance(data, str) else data
    )
    return rig.cli("serve", "--config", path, exits=1).output


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[fils]\nroots = []", ["at fils", "Did you mean 'files'?"]),
        ("[files]\nroot = ['project']", ["at files.root", "Did you mean 'roots'?"]),
        ("[files]\nroots = [1]", ["at files.roots[1]", "string"]),
        ("[files]\nroots = ['project', 'config.toml']", ["at files.roots[2]", "not a folder"]),
        ("[files]\nroots = ['${NOT_SET_ANYWHERE}']", ["files.roots[1]", "NOT_SET_ANYWHERE"]),
        ('[files]\nroots = ["C:\\Users"]', ["line 2", "single"]),
        ("files = 'project'", ["at files: it has to be a table."]),
        ("[files]\nroots = []\nenv_file = 'a.env'", ["files.env_file", "above any [section]"]),
        ("[files]\nroots = ['${IN_IT}']\nenv_file = 'a.env'", ["IN_IT", "above any [section]"]),
        ("[[policy]]\nthen = 'deny'\nwhen = 'arg.path'", ["Did you mean 'args'?\n"]),
        ("hide_tools = 3", ["at hide_tools"]),
        (
            "hide_tools = ['git_push', 'delet_path']\n[files]\nroots = ['project']",
            ["at hide_tools[2]", "Did you mean 'delete_path'?"],
        ),
        ("[files]".encode("utf-16"), ["not UTF-8"]),
    ],
)
def test_a_mistake_is_named_with_its_place(rig, text, words):
    output = serve_error(rig, text)
    assert all(word in output for word in words), output


def test_a_named_file_that_is_missing_is_an_error(rig):
    assert "gone.toml" in rig.cli("serve", rig.root, "--config", "gone.toml", exits=1).output


def test_a_file_saved_on_windows_with_variables_and_relative_paths_works(rig, monkeypatch):
    monkeypatch.setenv("WHERE", "project")
    text = "hide_tools = ['delete_*']\r\n[files]\r\nroots = ['${WHERE}']\r\n"
    (path := rig.folder / "config.toml").write_bytes(text.encode("utf-8-sig"))
    agent = Agent(rig.portal, setup_from(rig.state, path), [])
    try:
        agent.write("a", "1")
        names = [tool.name for tool in agent.portal.call(agent.client.list_tools).tools]
    finally:
        agent.stop()
    assert "delete_path" not in names and "write_file" in names
    path.write_text("broken [")
    rig.cli("rollback", "last", "--yes", "--config", path)
    assert list(rig.root.iterdir()) == []


def test_all_of_counterfoils_own_code_is_protected_under_a_root(rig):
    package = Path(counterfoil.__file__).resolve().parent
    agent = rig.another_agent(package.parent)
    assert agent.refused("read_text_file", path=str(package / "config.py")).code == "protected_path"


def test_check_and_serve_both_name_a_missing_extra_and_a_person_needs_none(rig, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http.trace_exporter", None)
    (path := rig.folder / "config.toml").write_text("[telemetry]\nendpoint = 'http://127.0.0.1:9'")
    for verb in ("check", "serve"):
        assert "--force '.[otel]'" in rig.cli(verb, rig.root, "--config", path, exits=1).output
    rig.write("a", "1")
    rig.cli("rollback", "last", "--yes", "--config", path)
    assert list(rig.root.iterdir()) == []


@pytest.mark.parametrize("text", ["broken [", "# [ledger]\nbroken [", "hide_tools = ['ledger']"])
def test_a_file_that_cannot_name_a_ledger_means_the_default_one(tmp_path, text):
    (path := tmp_path / "config.toml").write_text(text)
    assert ledger_settings(path, {}).url is None


def test_a_broken_file_that_may_name_a_ledger_is_refused(tmp_path):
    (path := tmp_path / "config.toml").write_text("[ledger]\nbroken [")
    with pytest.raises(Failure, match="not valid TOML"):
        ledger_settings(path, {})


def test_without_a_client_to_ask_for_roots_there_is_nothing_to_serve(rig):
    assert "nothing to serve" in rig.cli("serve", "--http", "127.0.0.1:0", exits=1).output
