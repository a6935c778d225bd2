"""Build the Claude Desktop bundle: python3 scripts/bundle.py [FILE]

It holds the source and its pyproject.toml. Claude Desktop installs the dependencies with uv.
"""

import json
import re
import sys
import tomllib
import zipfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
SUFFIXES = {".py", ".typed", ".toml", ".html", ".css", ".js", ".svg"}


def manifest():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    version = re.search(r'__version__ = "(.+)"', (PROJECT / "counterfoil/__init__.py").read_text())
    start = ["run", "--directory", "${__dirname}", "--extra", "postgres", "counterfoil", "serve"]
    return {
        "manifest_version": "0.4",
        "name": project["name"],
        "display_name": "Counterfoil",
        "version": version[1],
        "description": project["description"],
        "author": {"name": "The Counterfoil authors"},
        "license": project["license"],
        "server": {
            "type": "uv",
            "entry_point": "counterfoil/__main__.py",
            "mcp_config": {"command": "uv", "args": [*start, "${user_config.folders}"]},
        },
        "user_config": {
            "folders": {
                "type": "directory",
                "title": "Folders",
                "description": "The folders that Claude may read and change.",
                "multiple": True,
                "required": True,
            }
        },
        "tools_generated": True,
        "prompts_generated": True,
        "compatibility": {
            "platforms": ["darwin", "win32", "linux"],
            "runtimes": {"python": project["requires-python"]},
        },
    }


def main(target="dist/counterfoil.mcpb"):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    source = sorted(p for p in (PROJECT / "counterfoil").rglob("*") if p.suffix in SUFFIXES)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as bundle:
        bundle.writestr("manifest.json", json.dumps(manifest(), indent=2))
        for path in (*(PROJECT / n for n in ("pyproject.toml", "README.md", "LICENSE")), *source):
            bundle.write(path, path.relative_to(PROJECT).as_posix())
    print(target)


if __name__ == "__main__":
    if len(sys.argv) > 2 or sys.argv[-1].startswith("-"):
        sys.exit(__doc__)
    main(*sys.argv[1:])
