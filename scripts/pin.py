"""Rewrite constraints.txt with the newest versions that pyproject.toml allows."""

import json
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
HEADER = "# The versions that the tests run against. Rewrite with: python3 scripts/pin.py\n"


def main():
    resolve = ["install", "--quiet", "--dry-run", "--ignore-installed", "--report", "-", ".[dev]"]
    report = subprocess.check_output([sys.executable, "-m", "pip", *resolve], cwd=PROJECT)
    packages = [each["metadata"] for each in json.loads(report)["install"]]
    pins = [f"{p['name']}=={p['version']}\n" for p in packages if p["name"] != "counterfoil"]
    (PROJECT / "constraints.txt").write_text(HEADER + "".join(sorted(pins, key=str.lower)))


if __name__ == "__main__":
    main()
