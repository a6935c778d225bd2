"""Counterfoil runs and imports nothing that the agent can write."""

import json
import os
import site
import subprocess
import sys
import sysconfig

import pytest

from counterfoil.engine.core import alerts, desktop_alerts
from counterfoil.support.programs import Programs
from tests.harness.outbox import eventually
from tests.tools.files.access.test_loaded_files import waiting, waits

needs_a_shell = pytest.mark.skipif(sys.platform == "win32", reason="Needs a shell script.")


def program(path, log):
    """It notes its folder's name in a log."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho {path.parent.name} >> '{log}'\n")
    path.chmod(0o755)


@pytest.fixture
def started(rig, monkeypatch):
    """Gives a name to a program in the project and to one outside, which is later on the PATH."""
    log = rig.folder / "started"
    log.touch()
    inside = [str(rig.root / ".venv/bin"), ".", ""]
    monkeypatch.setenv("PATH", os.pathsep.join((*inside, str(rig.folder / "system"), os.defpath)))
    monkeypatch.chdir(rig.root)

    def install(*names):
        for folder in (rig.root / ".venv/bin", rig.root, rig.folder / "system"):
            for name in names:
                program(folder / name, log)
        return lambda: set(eventually(lambda: log.read_text().split()))

    return install


@needs_a_shell
def test_a_notification_is_shown_by_the_systems_program(rig, started):
    ran = started("notify-send", "osascript")
    rig.call("end_run", run=rig.begin(), outcome="failed")
    rig.portal.call(desktop_alerts.notify, rig.engine)
    assert ran() == {"system"}


@needs_a_shell
def test_the_page_is_opened_by_the_systems_browser(rig, started, monkeypatch):
    ran = started("some-browser")
    monkeypatch.setenv("BROWSER", "some-browser")
    rig.call("open_review")
    assert ran() == {"system"}


@needs_a_shell
@pytest.mark.parametrize("command", [["tell"], ["sh", "-c", "tell"]])
def test_an_alert_finds_the_systems_program(rig, started, command):
    ran = started("tell")
    rig.configure(f"[approvals]\nnotify = false\n[[alerts]]\ncommand = {command}")
    rig.call("end_run", run=rig.begin(), outcome="failed")
    rig.portal.call(alerts.deliver, rig.engine)
    assert ran() == {"system"}
    assert waiting(rig, ".venv/bin/tell", "tell") == [".venv/bin/tell"]


@needs_a_shell
def test_an_upstream_finds_the_systems_program(rig, started):
    ran = started("serve")
    rig.configure('[upstreams.up]\ncommand = ["serve"]')
    rig.refused("up_look")
    assert ran() == {"system"}


@needs_a_shell
def test_on_windows_the_current_folder_is_not_searched(tmp_path, monkeypatch):
    for path in ("project/powershell.bat", "system/powershell.exe"):
        program(tmp_path / path, os.devnull)
    monkeypatch.chdir(tmp_path / "project")
    programs = Programs({"PATH": str(tmp_path / "system"), "PATHEXT": ".BAT;.EXE"}, ())
    with monkeypatch.context() as patched:
        patched.setattr(sys, "platform", "win32")
        found = programs.find_outside_roots("powershell")
    assert found == str(tmp_path / "system/powershell.exe")


def test_writes_into_our_own_environment_wait(rig, monkeypatch):
    usual = sysconfig.get_path
    packages = rig.put("env/lib/site-packages/click/core.py", "").parent.parent
    monkeypatch.setattr(
        sysconfig, "get_path", lambda n: str(packages) if n == "purelib" else usual(n)
    )
    monkeypatch.setattr(site, "ENABLE_USER_SITE", True)
    monkeypatch.setattr(site, "USER_SITE", str(rig.root / ".local/lib/site-packages"))
    names = [f"env/lib/site-packages/{n}" for n in ("a.pth", "click/core.py", "a.dist-info/RECORD")]
    names.append(".local/lib/site-packages/usercustomize.py")
    assert waiting(rig, *names, "env.py", "other/lib/site-packages/a.pth") == names
    assert rig.call("read_text_file", path="env/lib/site-packages/click/core.py")["content"] == ""
    rig.put("made/site-packages/a.pth", "")
    assert waits(rig, "move_file", source="made", destination=".local/lib")


def test_a_project_on_our_import_path_can_be_edited_but_shadows_nothing(rig, monkeypatch):
    rig.put("src/shop/__init__.py", "")
    monkeypatch.syspath_prepend(rig.root / "src")
    names = ["src/sitecustomize.py", "src/brotli/a.py", "src/x.dist-info/entry_points.txt"]
    assert waiting(rig, *names, "src/shop/cart.py", "src/notes.txt", "tests/json.py") == names


def test_a_library_that_is_not_imported_yet_waits_on_our_import_path(rig, monkeypatch):
    installed = ["late/__init__.py", "late_too.py"]
    rig.put("lib/late-1.dist-info/RECORD", "".join(f"{name},,\n" for name in installed))
    # The last would be found in place of an installed library.
    names = [f"lib/{name}" for name in (*installed, "bracex/__init__.py")]
    for name in (*names, "lib/ours.py"):
        rig.put(name, "")
    monkeypatch.syspath_prepend(rig.root / "lib")
    assert waiting(rig, *names, "lib/ours.py") == names


def test_python_dash_m_imports_nothing_from_the_current_folder(rig):
    rig.put("click.py", "raise SystemExit('imported')")
    command = [sys.executable, "-m", "counterfoil", "--version"]
    done = subprocess.run(command, cwd=rig.root, capture_output=True, text=True)
    assert done.stdout.startswith("counterfoil, version"), done.stderr


@pytest.mark.parametrize("section", ["[[alerts]]", "[upstreams.up]"])
@pytest.mark.parametrize(
    ("command", "held"),
    [
        (["python3", "ops/notify.py"], ["ops/json.py", "ops/helper.py", "ops/org/python/core.py"]),
        (["python3", "-m", "alarms"], ["alarms.py", "alarms/__main__.py"]),
        (["sh", "ops/notify.sh"], ["ops/lib.sh", "ops/json.py"]),
        (["node", "ops/notify.js"], ["shared/send.js", "node_modules/a/index.js"]),
        (["npx", "-y", "some-server"], ["node_modules/.bin/some-server", ".npmrc", "package.json"]),
        (["ops/venv/bin/tell"], ["ops/venv/lib/python3.11/site-packages/a.pth"]),
    ],
    ids=["script", "module", "shell", "node", "npx", "venv"],
)
def test_what_a_configured_command_would_load_waits(rig, section, command, held):
    rig.put("ops/notify.py", "import json\nimport helper\n")
    rig.put("ops/notify.sh", '. "$(dirname "$0")/lib.sh"\npython3 ops/notify.py')
    rig.put("ops/notify.js", "require('../shared/send')")
    for name in ("ops/helper.py", "ops/other.py", "shop/cart.py", "ops/venv/lib/python3.11/a"):
        rig.put(name, "")
    more = "discover = false" if "up" in section else ""
    rig.config = rig.put(
        "config.toml", f"{section}\ncommand = {json.dumps(command)}\n{more}\n{rig.ledger}"
    )
    assert waiting(rig, *held, "ops/other.py", "ops/notes.txt", "shop/new.py", "web/app.js") == held
