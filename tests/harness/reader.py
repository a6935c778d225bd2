"""A reader of the manual, who types its commands at a terminal and compares what appears."""

import os
import re
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.harness.hooked import IDENTITY
from tests.harness.processes import CHECKOUT, PROGRAM

_STEPS = re.compile(r"^> (?P<prompt>[^\n]+)|^```console\n(?P<session>.*?)^```", re.M | re.S)
_COMMANDS = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.M)
_ANSWERS = re.compile(r"\[y/N\] (.*)")


def _pattern(shown):
    """What a page shows, with any id for each of its ids, and any text for each `…`."""
    pattern = re.escape(shown.replace("/home/me", str(Path.home()))).replace("…", "(?s:.*)")
    return re.sub(r"\b([a-z])_[a-z0-9]{12}\b", r"\1_[a-z0-9]{12}", pattern)


class Reader:
    def __init__(self, programs):
        """`programs` is an empty folder, which stands for the one that pipx installs into."""
        (program := programs / "counterfoil").write_text(
            f'#!/bin/sh\nexec {shlex.join(PROGRAM)} "$@"\n'
        )
        program.chmod(0o755)
        self.folder = Path.home()
        self.variables = {**os.environ, **IDENTITY, "NO_COLOR": "1", "PAGER": "cat"}
        self.variables["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"

    def follow(self, page, ask=None):
        """Run the page's `console` blocks in order, and give each quoted prompt to `ask`."""
        steps = list(_STEPS.finditer((CHECKOUT / page).read_text(encoding="utf-8")))
        assert steps
        for step in steps:
            if step["prompt"]:
                ask(step["prompt"])
            for command, shown in _COMMANDS.findall(step["session"] or ""):
                seen = self.type(command, _ANSWERS.findall(shown))
                assert re.fullmatch(_pattern(shown), seen), f"$ {command}\n{seen}"

    def type(self, command, answers):
        """Run a command that has to succeed, answer its questions, and return the screen."""
        import pty

        ours, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        screen = b""
        with subprocess.Popen(
            command, shell=True, cwd=self.folder, env=self.variables, **streams
        ) as shell:
            os.close(theirs)
            # Linux reports the end of a terminal's output as an error.
            with open(ours, "r+b", buffering=0) as terminal, suppress(OSError):
                while data := terminal.read(4096):
                    screen += data
                    if screen.endswith(b"[y/N] "):
                        terminal.write(f"{answers.pop(0) if answers else 'n'}\n".encode())
        assert shell.returncode == 0, screen.decode()
        if moved := re.search(r"\bcd ~/(\w+)", command):
            self.folder = Path.home() / moved[1]
        return screen.decode().replace("\r\n", "\n")
