"""Test the wheel with the lowest or the highest versions that pyproject.toml allows.

    PYTHON scripts/versions.py lowest|highest [PYTEST ARGUMENTS]

The tests run on that Python, in .ci/versions/, against the installed package. They use the
programs that .ci/run has installed.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
_FOR_THE_TESTS = (
    "tests",
    "simulator",
    "docs",
    "scripts",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "README.md",
    "SECURITY.md",
    "Dockerfile",
    ".dockerignore",
    "config.example.toml",
    "pyproject.toml",
    "constraints.txt",
    "LICENSE",
)


def lowest():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    wanted = (*project["dependencies"], *extras["postgres"], *extras["otel"], *extras["s3"])
    return [re.sub(r">=([\d.]+)[^;]*", r"==\1", each) for each in wanted]


def main(which, *words):
    place = PROJECT / ".ci/versions" / f"{which}-{sys.version_info.major}.{sys.version_info.minor}"
    python, copy = place / "venv/bin/python", place / "project"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", place / "venv"], check=True)
    pip = (python, "-m", "pip", "--quiet")
    shutil.rmtree(copy, ignore_errors=True)
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", copy, PROJECT], check=True)
    (wheel,) = copy.glob("*.whl")
    subprocess.run([*pip, "uninstall", "--yes", "counterfoil"], check=True)
    pins = lowest() if which == "lowest" else ["--upgrade", "--upgrade-strategy", "eager"]
    subprocess.run([*pip, "install", f"{wheel}[test]", *pins], check=True)

    for name in _FOR_THE_TESTS:
        (shutil.copytree if (PROJECT / name).is_dir() else shutil.copy)(PROJECT / name, copy / name)
    # Some tests read the package's files.
    (copy / "counterfoil").symlink_to(next(place.glob("venv/lib/*/site-packages/counterfoil")))
    environment = {
        "COUNTERFOIL_TEST_NODE_MODULES": str(PROJECT / ".ci/node/node_modules"),
        "COUNTERFOIL_TEST_GITEA": str(PROJECT / ".ci/gitea/bin"),
        **os.environ,
        "PATH": f"{PROJECT / '.ci/node22/bin'}{os.pathsep}{os.environ['PATH']}",
    }
    return subprocess.call([python, "-m", "pytest", *words], cwd=copy, env=environment)


if __name__ == "__main__":
    if sys.argv[1:2] not in (["lowest"], ["highest"]):
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
