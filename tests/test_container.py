"""What can be checked of the Dockerfile without building it."""

import json
import os
import re
import subprocess
import sys
import tomllib

import httpx
import pytest

from tests.harness.processes import CHECKOUT, PROGRAM
from tests.harness.team import Served

TEXT = (CHECKOUT / "Dockerfile").read_text(encoding="utf-8")


def words_of(instruction):
    return json.loads(re.search(rf"^{instruction} .*?(\[.*\])$", TEXT, re.M)[1])


def test_the_build_is_given_all_that_the_package_needs_and_nothing_else():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    copied = {name for line in re.findall(r"^COPY (.*) \S+$", TEXT, re.M) for name in line.split()}
    needed = {"pyproject.toml", "constraints.txt", project["name"], project["readme"]}
    assert copied == needed | set(project["license-files"])
    assert all((CHECKOUT / name).exists() for name in copied)
    ignored = (CHECKOUT / ".dockerignore").read_text(encoding="utf-8").splitlines()
    assert "*" in ignored and {line[1:] for line in ignored if line[0] == "!"} == copied
    assert set(re.search(r"'\.\[(.*)\]'", TEXT)[1].split(",")) <= {
        *project["optional-dependencies"]
    }
    assert words_of("ENTRYPOINT") == list(project["scripts"])


@pytest.mark.slow
def test_its_command_starts_a_server_that_passes_its_health_check(tmp_path):
    """Its folders are put under a temporary one, and its address on loopback."""
    settings = (each.split("=") for each in re.search(r"^ENV (.*)", TEXT, re.M)[1].split())
    variables = {**os.environ, **{name: f"{tmp_path}{path}" for name, path in settings}}
    (tmp_path / "config/files").mkdir(parents=True)
    (tmp_path / "config/config.toml").write_text('[files]\nroots = ["files"]\n')
    issue = [*PROGRAM, "token", "create", "bot", "--role", "agent"]
    subprocess.run(issue, env=variables, check=True, capture_output=True)
    assert (tmp_path / "state/ledger.sqlite3").exists()

    port = re.search(r"^EXPOSE (\d+)", TEXT, re.M)[1]
    assert words_of("CMD") == ["serve", "--http", f"0.0.0.0:{port}"]
    with Served(env=variables) as server:
        address = server.url.removeprefix("http://")
        check = [word.replace(f"127.0.0.1:{port}", address) for word in words_of("HEALTHCHECK")]
        assert address in check[-1]
        subprocess.run([sys.executable, *check[1:]], check=True)
        assert httpx.post(f"{server.url}/mcp", trust_env=False).status_code == 401
