import os
import sys

import anyio
import counterfoil_outbox
import pytest

from counterfoil.engine.checks import configuration_check
from counterfoil.registry.findings import Finding
from counterfoil.support.errors import Failure
from tests.harness.trees import snapshot


def check(rig, *folders, exits=0):
    options = ["--config", rig.config] if rig.config else []
    return rig.cli_json("check", *(folders or [rig.root]), *options, exits=exits)


def said(result, level):
    return [each["text"] for each in result["findings"] if each["level"] == level]


def hook(rig, name):
    rig.put(name, "#!/bin/sh\n").chmod(0o755)


def test_it_lists_what_a_client_is_told(rig, outbox):
    outbox.configure(
        'hide_tools = ["copy_*", "reconcile"]\n[[policy]]\ntool = "delete_path"\nthen = "deny"'
    )
    keys = ("class", "approval", "compensation", "verification", "window_seconds")
    listed = rig.portal.call(rig.client.list_tools).tools
    told = {tool.name: list(map(tool.meta["counterfoil/effect"].get, keys)) for tool in listed}
    assert {row["tool"]: [row[key] for key in keys] for row in check(rig)["tools"]} == told
    rows = [line.split() for line in rig.cli("check", "--config", rig.config).output.splitlines()]
    assert ["outbox_send", "irreversible", "required", "nothing", "nothing"] in rows
    assert outbox.log == []


def test_a_plain_folder_draws_no_warning_and_is_left_alone(rig):
    rig.put(".git/hooks/pre-commit.sample", "").chmod(0o755)
    rig.put("package.json", '{"name": "plain"}')
    before = snapshot(rig.root)
    assert rig.cli("check", rig.root).output.endswith("0 warnings, 0 errors.\n")
    assert snapshot(rig.root) == before


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[policy]]\nwhen = 'change.files >'\nthen = 'deny'", "policy[1].when"),
        ("[[policy]]\ntool = 'write_fil'\nthen = 'deny'", "Did you mean 'write_file'?"),
        ("[[alerts]]\nwebhook = '${NOT_SET_ANYWHERE}'", "NOT_SET_ANYWHERE is not set"),
        ("[[alerts]]\ncommand = ['./no-such-program']", "there is no program"),
        ("broken [", "not valid TOML"),
    ],
)
def test_a_broken_definition_fails_it(rig, text, words):
    rig.configure(text)
    result = check(rig, exits=1)
    assert not result["ok"] and words in said(result, "error")[0]


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        (Failure("not_sent", "The connection was refused."), "The connection was refused."),
        (ValueError("postgresql://me:dummy-secret@db"), "failed while checking (ValueError)"),
        (None, "did not answer"),
    ],
)
def test_one_target_that_fails_hides_no_other(rig, outbox, monkeypatch, trouble, words):
    async def failing(self):
        if trouble is None:
            await anyio.sleep_forever()
        raise trouble

    monkeypatch.setattr(counterfoil_outbox.Outbox, "check", failing, raising=False)
    monkeypatch.setattr(configuration_check, "TIME_LIMIT_SECONDS", 30 if trouble else 0.01)
    result = check(rig, exits=1)
    (error,) = (each for each in result["findings"] if each["subject"] == str(outbox.folder))
    assert words in error["text"] and "dummy-secret" not in str(result)
    assert "local files" in [each["subject"] for each in result["findings"]]


def test_a_targets_words_stay_text_on_the_terminal(rig, outbox, monkeypatch):
    async def answer(self):
        return [Finding("ok", "v1\x1b[2J\nforged")]

    monkeypatch.setattr(counterfoil_outbox.Outbox, "check", answer, raising=False)
    assert "v1\\x1b[2J\\nforged" in rig.cli("check", "--config", rig.config).output


def test_a_backend_with_no_check_is_not_called_sound(rig, outbox):
    assert said(check(rig), "warning") == ["Its backend has no check, so it was not tried."]


def test_rules_that_guard_nothing_or_allow_the_irreversible_are_named(rig, outbox):
    rule = '[[policy]]\ntool = "{}"\nthen = "allow"\n'
    outbox.configure(rule.format("billing_*") + rule.format("outbox_send"))
    _, unmatched, unasked = said(check(rig), "warning")
    assert "policy[1]" in unmatched and unasked.endswith("cannot be undone: outbox_send.")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".pre-commit-config.yaml", ""),
        ("lefthook.yml", ""),
        (".husky/pre-push", ""),
        (".lintstagedrc.json", ""),
        ("package.json", '{"simple-git-hooks": {}}'),
    ],
)
def test_a_hook_managers_file_is_named_exactly_if_the_agent_can_write_it(rig, name, text):
    rig.put("apps/web/.git/config", "")
    rig.put(f"apps/web/{name}", text)
    named = [each for each in said(check(rig), "warning") if name.partition("/")[0] in each]
    writable = not rig.raw("write_file", path=f"apps/web/{name}", content="x").is_error
    assert len(named) == writable


def test_active_hooks_are_named_in_the_repository_around_a_root(rig):
    rig.put(".git/config", "[core]\n\thooksPath = githooks\n")
    hook(rig, "githooks/pre-push")
    rig.put("src/a.py", "")
    (warning,) = said(check(rig, rig.root / "src"), "warning")
    assert f"{rig.root} has git hooks (pre-push)" in warning


def test_a_hook_that_is_a_link_into_the_working_tree_is_named(rig):
    hook(rig, "scripts/lint.sh")
    (rig.root / ".git/hooks").mkdir(parents=True)
    (rig.root / ".git/hooks/pre-commit").symlink_to("../../scripts/lint.sh")
    named = [each for each in said(check(rig), "warning") if "lint.sh" in each]
    assert len(named) == (not rig.raw("write_file", path="scripts/lint.sh", content="x").is_error)


@pytest.mark.parametrize(
    ("command", "level", "words"),
    [
        ([sys.executable, "notify.py"], "ok", None),
        ([sys.executable, "project/notify.py"], "ok", "that alerts[1] loads wait for a person"),
        (["sh", "-c", "make -C", "project"], "warning", "because alerts[1] can run any of it"),
    ],
)
def test_an_alerts_code_in_the_roots_is_named(rig, command, level, words):
    for name in ("notify.py", "../notify.py"):
        rig.put(name, "")
    rig.configure(f"[[alerts]]\ncommand = {command}")
    about = [each for each in check(rig)["findings"] if "alerts[1]" in each["text"]]
    assert [each["level"] == level and words in each["text"] for each in about] == [True] * bool(
        words
    )


@pytest.mark.skipif(os.name != "posix", reason="Needs file modes.")
def test_secrets_that_others_can_read_are_named(rig):
    (secrets := rig.folder / "secrets.env").write_text("TOKEN=1")
    rig.configure('env_file = "secrets.env"')
    secrets.chmod(0o644)
    assert "chmod 600" in said(check(rig), "warning")[0]
    secrets.chmod(0o600)
    assert said(check(rig), "warning") == []
