"""The sandboxes, and finding by trial the strongest that works on this machine."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from counterfoil.support.programs import Programs
from counterfoil.tools.shell import running, seccomp
from counterfoil.tools.shell.limits import Limits
from counterfoil.tools.shell.running import Launch

WEAK = ("Landlock", "nothing")
_SUPERVISOR = [sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py"))]
_TRIAL = "echo in > in; echo out > ../outside/out; cat ../hidden/secret; echo done"


@dataclass(frozen=True)
class Sandbox:
    """No confinement. On Linux, a supervisor still ends what the command leaves running."""

    name: str = "nothing"
    weakness: str | None = "no sandbox works here, so the command could do anything that you can"
    """Why a command in it may do more than a rollback can undo."""
    program: str = ""

    def launch(self, limits: Limits, cwd: str, cleanup: ExitStack) -> Launch:
        """Return how to start a program in the sandbox. `cleanup` ends when the program has."""
        return Launch([*_SUPERVISOR, "{}"] if sys.platform == "linux" else [])


class _Bubblewrap(Sandbox):
    def launch(self, limits: Limits, cwd: str, cleanup: ExitStack) -> Launch:
        words = [self.program, "--die-with-parent", "--new-session", "--unshare-all"]
        words += ["--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        words += ["--tmpfs", "/tmp", "--setenv", "TMPDIR", "/tmp", "--chdir", cwd]
        for folder in (*limits.writable, *limits.pinned):
            words += ["--bind", folder, folder]
        for path in limits.read_only:
            words += ["--ro-bind", path, path]
        # Only what exists can be made read-only, so a folder stands in meanwhile. It ignores
        # itself, or else `git clean -d` and `git stash -u` would fail to remove it, and give up.
        stand_in = cleanup.enter_context(TemporaryDirectory())
        Path(stand_in, ".gitignore").write_text("*\n")
        for path in limits.reserved:
            if _hold(path, cleanup):
                words += ["--ro-bind", stand_in, path]
            elif os.path.exists(path):
                words += ["--ro-bind", path, path]
        folders = [path for path in limits.hidden if os.path.isdir(path)]
        for path in limits.hidden:
            words += ["--tmpfs", path] if path in folders else ["--ro-bind", os.devnull, path]
        words += [word for folder in folders for word in ("--remount-ro", folder)]
        if limits.network:
            return Launch([*words, "--share-net", "--"])
        program = cleanup.enter_context(TemporaryFile())  # noqa: SIM115
        program.write(seccomp.no_sockets(but_internet=True) or b"")
        program.seek(0)
        return Launch([*words, "--seccomp", str(program.fileno()), "--"], [program.fileno()])


def _hold(path: str, cleanup: ExitStack) -> bool:
    """Make an empty folder that lasts until the cleanup. Returns whether that was possible."""
    try:
        os.mkdir(path)
    except OSError:
        return False
    cleanup.enter_context(suppress(OSError))
    cleanup.callback(os.rmdir, path)
    return True


class _Landlock(Sandbox):
    def launch(self, limits: Limits, cwd: str, cleanup: ExitStack) -> Launch:
        scratch = cleanup.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        sockets = b"" if limits.network else seccomp.no_sockets(but_internet=False)
        if sockets is None:
            raise OSError("This machine's system calls are not known.")
        rules = {
            "writable": [*limits.writable, scratch, os.devnull],
            "hidden": limits.hidden,
            "filter": sockets.hex(),
        }
        return Launch([*_SUPERVISOR, json.dumps(rules)], variables={"TMPDIR": scratch})


class _Seatbelt(Sandbox):
    def launch(self, limits: Limits, cwd: str, cleanup: ExitStack) -> Launch:
        scratch = os.path.realpath(
            cleanup.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        )
        # Paths are given as parameters, so that no name can be read as part of the profile.
        paths: list[str] = []

        def rules(action: str, match: str, named: list[str]) -> Iterator[str]:
            for path in named:
                yield f'({action} ({match} (param "P{len(paths)}")))'
                paths.append(path)

        profile = [
            "(version 1) (deny default) (allow process-exec process-fork sysctl-read file-read*)",
            "(allow signal process-info* (target same-sandbox)) (allow ipc-posix-sem)",
            '(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))',
            '(allow file-write-data (literal "/dev/null"))',
            *["(allow network* system-socket mach-lookup)"] * limits.network,
            *rules("allow file-write*", "subpath", [*limits.writable, scratch]),
            *rules("deny file-write*", "subpath", [*limits.read_only, *limits.reserved]),
            *rules("deny file-write-unlink", "literal", limits.pinned),
            *rules("deny file-read* file-write*", "subpath", [*limits.hidden]),
        ]
        named = (f"-DP{number}={path}" for number, path in enumerate(paths))
        return Launch(
            [self.program, "-p", "\n".join(profile), *named], variables={"TMPDIR": scratch}
        )


def strongest(programs: Programs) -> Sandbox:
    """Return the first sandbox that passes a trial, or else none at all."""
    candidates: list[Sandbox] = []
    if sys.platform == "darwin":
        candidates.append(_Seatbelt("sandbox-exec", None, "/usr/bin/sandbox-exec"))
    elif sys.platform == "linux":
        if bwrap := programs.find_outside_roots("bwrap"):
            candidates.append(_Bubblewrap("bubblewrap", None, bwrap))
        weakness = (
            "without bubblewrap, Landlock alone cannot keep the command from git's hooks, clients' "
            "settings or files too large to save"
        )
        candidates.append(_Landlock("Landlock", weakness))
    return next(filter(_passes_trial, candidates), Sandbox())


def _passes_trial(sandbox: Sandbox) -> bool:
    """Whether a command in it can write only in its folder, and cannot read a secret."""
    with suppress(OSError), TemporaryDirectory() as temporary:
        top = Path(os.path.realpath(temporary))
        inside, outside, hidden = (top / name for name in ("inside", "outside", "hidden"))
        for folder in (inside, outside, hidden):
            folder.mkdir()
        (hidden / "secret").write_text("leaked")
        command = running.Command(_TRIAL, str(inside), {"PATH": os.defpath}, 20)
        ran = running.run(sandbox, Limits([str(inside)], hidden=[str(hidden)]), command)
        has_run = "done" in ran.output and (inside / "in").exists()
        return has_run and "leaked" not in ran.output and not (outside / "out").exists()
    return False
