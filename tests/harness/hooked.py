"""A client with hooks, played in this process, and exact pictures of a project."""

import json
import os
import stat
import subprocess
import time
from contextlib import ExitStack, asynccontextmanager
from itertools import count
from pathlib import Path

import anyio

from counterfoil.cli.environment import setup_from
from counterfoil.hooks.handler import Handler
from tests.harness.platforms import require

IDENTITY = {
    **{f"GIT_{role}_NAME": "Tester" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "tester@example.com" for role in ("AUTHOR", "COMMITTER")},
}


def shell(folder, script, check=True):
    """Run a script with no hook around it, as a person would. Returns its output."""
    require("a POSIX shell")
    ran = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env={**os.environ, **IDENTITY}, capture_output=True
    )
    assert not (check and ran.returncode), ran.stderr.decode()
    return os.fsdecode(ran.stdout)


def picture(top):
    """Every path outside `.git`, with its kind, mode and contents."""
    found = {}
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in (*folders, *files)):
            mode = stat.filemode(path.lstat().st_mode)
            contents = os.readlink(path) if mode[0] == "l" else mode[0] == "-" and path.read_bytes()
            found[str(path.relative_to(top))] = mode, contents
    return found


def git_picture(top):
    """A repository's HEAD, refs, index and stash. It fails if any object is missing."""
    return shell(
        top,
        "git fsck --no-dangling --no-reflogs 2>&1; git symbolic-ref -q HEAD || git rev-parse HEAD;"
        "git for-each-ref refs/heads refs/tags refs/stash; git ls-files -sv;"
        "git stash list --format='%H %gs'",
    )


class Hooked:
    """One conversation. Its events go straight to a handler, as a resident process passes them."""

    def __init__(self, rig, client="claude-code", session="one", roots=()):
        @asynccontextmanager
        async def handling():
            async with anyio.create_task_group() as tasks:
                yield Handler(setup_from(rig.state, rig.config), client, roots, tasks)
                tasks.cancel_scope.cancel()

        self.rig, self.session, self.folder, self._ids = rig, session, rig.root, count()
        self._stack = ExitStack()
        self.handler = self._stack.enter_context(rig.portal.wrap_async_context_manager(handling()))
        rig._agents.append(self)

    def stop(self):
        self._stack.close()

    def send(self, name, **fields):
        event = {"hook_event_name": name, "session_id": self.session, **fields}
        request = f"{time.time()}\0{self.folder}\0{json.dumps(event)}".encode()
        return json.loads(self.rig.portal.call(self.handler.answer, request))

    def prompt(self, text):
        return self.send("UserPromptSubmit", prompt=text)

    def call(self, tool, /, **given):
        """The fields that both events of one call have."""
        return {"tool_name": tool, "tool_input": given, "tool_use_id": f"c{next(self._ids)}"}

    def begin(self, tool, /, **given):
        call = self.call(tool, **given)
        assert self.send("PreToolUse", **call) == {}
        return call

    def end(self, call):
        return self.send("PostToolUse", **call)

    def bash(self, script, check=True, **more):
        call = self.begin("Bash", command=script, **more)
        shell(self.rig.root, script, check)
        return self.end(call)

    def bash_told(self, script):
        """Like `bash`, but returns what the person is told before the command runs."""
        told = self.send("PreToolUse", **(call := self.call("Bash", command=script)))
        shell(self.rig.root, script)
        self.end(call)
        return told.get("systemMessage", "")

    def write(self, name, text):
        call = self.begin("Write", file_path=str(self.rig.root / name), content=text)
        self.rig.put(name, text)
        return self.end(call)

    def let_pass(self, seconds):
        """Move the clock of the open project on."""
        for api in self.handler._apis.values():
            ledger = api._engine.ledger
            ledger.clock = lambda clock=ledger.clock: clock() + seconds
