"""One small commit in a repository of 1,000 files, against the reference git server.

One file is changed, then committed by one `git_commit` here, and by `git_add` and `git_commit` on
mcp-server-git, which is installed in `.ci/git-server`.
"""

import os
import subprocess
import sys
from statistics import median

from benchmarks.bench import Figure, text, timed
from tests.harness.processes import CHECKOUT, PROGRAM, Wire
from tests.harness.repositories import Person

FILES = 1000
WARM_UP_CALLS = 20
CALLS = 100
REFERENCE = ("mcp-server-git==2026.10.19", "GitPython==3.2.1")


def measure(folder):
    (settings := folder / "gitconfig").write_text("[user]\nname = Test\nemail = t@example.test\n")
    os.environ.update(GIT_CONFIG_GLOBAL=str(settings), GIT_CONFIG_NOSYSTEM="1")
    files = {_name(number): text(f"start {number}") for number in range(FILES - 3)}
    mine, theirs = (Person.starting(folder / side, **files) for side in ("ours", "theirs"))
    (folder / "config.toml").touch()
    places = ("--state", folder / "state", "--config", folder / "config.toml")
    with (
        Wire([*PROGRAM, "serve", mine.top, "--git", *places]) as counterfoil,
        Wire([_reference_python(), "-m", "mcp_server_git"]) as reference,
    ):
        sides = [(_commit, counterfoil, mine), (_add_and_commit, reference, theirs)]
        samples = ([], [])
        for number in range(WARM_UP_CALLS + CALLS):
            # Each goes first in turn, so that neither always runs in the other's wake.
            for side in (number % 2, 1 - number % 2):
                call, server, person = sides[side]
                person.put(_name(number), text(number))
                samples[side].append(timed(call, server, str(person.top), _name(number))[0])
                assert person.git("show", f"HEAD:{_name(number)}") + "\n" == text(number)
    ours, others = (median(each[WARM_UP_CALLS:]) * 1000 for each in samples)
    name = "`git_commit` / reference's `git_add` and `git_commit`"
    yield Figure(name, ours / others, "x", 0.75, f"{ours:.1f} ms / {others:.1f} ms")


def _name(number):
    return f"folder{number % 20}/{number}.txt"


def _commit(server, repo, name):
    server.call("git_commit", repo=repo, message="Change", paths=[name])


def _add_and_commit(server, repo, name):
    for tool, more in (("git_add", {"files": [name]}), ("git_commit", {"message": "Change"})):
        result = server.reply_to(server.start(tool, repo_path=repo, **more))["result"]
        assert not result.get("isError"), result


def _reference_python():
    """In an environment of its own, so that its versions of our libraries stay out of ours."""
    home = os.environ.get("COUNTERFOIL_BENCHMARK_GIT_VENV") or CHECKOUT / ".ci/git-server"
    python = os.path.join(home, "bin", "python")
    if not os.path.exists(os.path.join(home, "bin", "mcp-server-git")):
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *REFERENCE], check=True)
    return python
