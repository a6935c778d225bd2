"""Making a story's project, and looking at it."""

from collections.abc import Mapping
from pathlib import Path


def fill(project: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_bytes(data)


def contents(project: Path) -> dict[str, bytes]:
    files = sorted(path for path in project.rglob("*") if path.is_file())
    return {path.relative_to(project).as_posix(): path.read_bytes() for path in files}


def listing(project: Path) -> list[str]:
    return [f"     {name} ({len(data)} bytes)" for name, data in contents(project).items()]
