"""Real coding clients, each run against a scripted model where only loopback exists.

Run as a module, this is the part inside the network namespace.
"""

import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

from tests.harness.scripted_model import ScriptedModel

CHECKOUT = Path(__file__).parents[2]
MODULES = Path(os.environ.get("COUNTERFOIL_TEST_CLIENTS") or CHECKOUT / ".ci/clients/node_modules")
_ISOLATED = ["unshare", "--map-root-user", "--net"]
_PATIENCE_SECONDS = 120
INTERRUPT_AT = "interrupt-now"
"""Once a file of this name is in the home folder, the client gets Ctrl-C."""


class Client:
    """A client's program and settings, and how it words each kind of call."""

    remove = "rm -rf"

    def __init__(self, home, project):
        self.home, self.project = Path(home), Path(project)

    def put(self, name, settings):
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(settings if isinstance(settings, str) else json.dumps(settings, indent=2))

    def obstacle(self):
        """Why it cannot run here, if it cannot."""
        if not (self.program() and shutil.which("node")):
            return f"{self.name} is not installed. `.ci/run` installs it from npm."
        if not shutil.which("unshare") or subprocess.run([*_ISOLATED, "true"]).returncode:
            return "A network namespace cannot be made here."
        return None

    def program(self):
        return next(MODULES.glob(self.installed_at), None)

    def work(self, prompt, script):
        """Run one prompt to its end. Returns what the model was sent."""
        order = [self.name, str(self.home), str(self.project), prompt, script]
        folders = [str(Path(shutil.which("node")).parent), "/usr/bin", "/bin"]
        ran = subprocess.run(
            [*_ISOLATED, sys.executable, "-m", __name__, json.dumps(order)],
            cwd=CHECKOUT,
            env={"PATH": os.pathsep.join(folders)},
            capture_output=True,
            text=True,
        )
        assert ran.returncode == 0, ran.stderr + (self.home / "client.log").read_text()
        return json.loads(ran.stdout)


class ClaudeCode(Client):
    name, installed_at = "claude-code", "@anthropic-ai/claude-code-linux-*/claude"

    def set_up(self):
        allowed = ["Bash", "Edit", "Write", "Read", "Agent", "mcp__counterfoil"]
        self.put(".claude/settings.json", {"permissions": {"allow": allowed}})

    def start(self, url, prompt):
        return ["-p", prompt], {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }

    def edit(self, name, old, new):
        path = {"file_path": str(self.project / name)}
        return [[["Read", path]], [["Edit", {**path, "old_string": old, "new_string": new}]]]

    def shell(self, command):
        return ["Bash", {"command": command}]

    def background(self, command):
        return ["Bash", {"command": command, "run_in_background": True}]

    def delegate(self, task):
        return ["Agent", {"description": "Help", "prompt": task}]

    def ours(self, tool, **given):
        return [f"mcp__counterfoil__{tool}", given]


class Codex(Client):
    name, installed_at = "codex", "@openai/codex/bin/codex.js"
    # It asks a person about `rm -rf`, and here there is none.
    remove = "rm -r"

    def set_up(self):
        self.put(
            ".codex/config.toml",
            'model = "gpt-5.5"\nmodel_provider = "scripted"\ncheck_for_update_on_startup = false\n'
            'sandbox_mode = "danger-full-access"\n\n[analytics]\nenabled = false\n',
        )

    def start(self, url, prompt):
        provider = f'{{name="s", base_url="{url}/v1", env_key="DUMMY_KEY", wire_api="responses"}}'
        options = ["--dangerously-bypass-hook-trust", "-c", f"model_providers.scripted={provider}"]
        return ["exec", *options, prompt], {"DUMMY_KEY": "dummy"}

    def edit(self, name, old, new):
        patch = f"*** Begin Patch\n*** Update File: {name}\n@@\n-{old}\n+{new}\n*** End Patch\n"
        return [[["apply_patch", patch]]]

    def shell(self, command):
        return ["exec_command", {"cmd": command, "login": False}]

    def background(self, command):
        return ["exec_command", {"cmd": command, "login": False, "yield_time_ms": 250}]

    def delegate(self, task):
        return ["multi_agent_v1.spawn_agent", {"message": task}]

    def ours(self, tool, **given):
        return [f"mcp__counterfoil.{tool}", given]


class Gemini(Client):
    name, installed_at = "gemini", "@google/gemini-cli/bundle/gemini.js"

    def set_up(self):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
        }
        self.put(".gemini/settings.json", settings)

    def start(self, url, prompt):
        return ["-m", "gemini-2.5-pro", "--yolo", "-p", prompt], {
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }

    def edit(self, name, old, new):
        change = {"old_string": old, "new_string": new, "instruction": "Change it."}
        return [[["replace", {"file_path": name, **change}]]]

    def shell(self, command):
        return ["run_shell_command", {"command": command}]

    def background(self, command):
        return ["run_shell_command", {"command": command, "is_background": True}]

    def delegate(self, task):
        return ["invoke_agent", {"agent_name": "generalist", "prompt": task}]

    def ours(self, tool, **given):
        return [f"mcp_counterfoil_{tool}", given]


class Opencode(Client):
    name, installed_at = "opencode", "opencode-linux-*/bin/opencode"

    def set_up(self):
        options = {"baseURL": "{env:SCRIPTED_URL}", "apiKey": "dummy"}
        settings = {
            "model": "anthropic/claude-sonnet-4-5",
            "permission": {"external_directory": "allow"},
            "provider": {"anthropic": {"options": options}},
        }
        self.put(".config/opencode/opencode.json", settings)

    def start(self, url, prompt):
        return ["run", prompt], {
            "SCRIPTED_URL": f"{url}/v1",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "npm_config_offline": "true",
        }

    def edit(self, name, old, new):
        path = {"filePath": str(self.project / name)}
        return [[["read", path]], [["edit", {**path, "oldString": old, "newString": new}]]]

    def shell(self, command):
        return ["bash", {"command": command, "description": "Run it"}]

    def background(self, command):
        return self.shell(f"({command}) > /dev/null 2>&1 &")

    def delegate(self, task):
        return ["task", {"description": "Help", "prompt": task, "subagent_type": "general"}]

    def ours(self, tool, **given):
        return [f"counterfoil_{tool}", given]


CLIENTS = {client.name: client for client in (ClaudeCode, Codex, Gemini, Opencode)}


def _bring_loopback_up():
    import fcntl

    set_flags, up_and_running = 0x8914, 0x41
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up_and_running))


def _inside(name, home, project, prompt, script):
    _bring_loopback_up()
    client, model = CLIENTS[name](home, project), ScriptedModel(script)
    words, variables = client.start(model.url, prompt)
    with open(client.home / "client.log", "ab") as log:
        running = subprocess.Popen(
            [client.program(), *words],
            cwd=project,
            env={"PATH": os.environ["PATH"], "HOME": home, "PWD": project, **variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    deadline, cue = time.monotonic() + _PATIENCE_SECONDS, client.home / INTERRUPT_AT
    while running.poll() is None:
        if time.monotonic() > deadline:
            os.killpg(running.pid, signal.SIGKILL)
            sys.exit("The client did not finish.")
        if cue.exists():
            cue.unlink()
            os.killpg(running.pid, signal.SIGINT)
        time.sleep(0.02)
    assert not any(script.values()), f"These turns were never asked for: {script}"
    json.dump(model.requests, sys.stdout)


if __name__ == "__main__":
    _inside(*json.loads(sys.argv[1]))
