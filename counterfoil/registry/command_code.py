"""Finding where a command would load code from, so that a write there waits for a person."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from counterfoil.registry.workspace import Code, Workspace
from counterfoil.support import scripts
from counterfoil.support.paths import real_path
from counterfoil.support.programs import LIBRARY_PATHS, Programs

_PROGRAM_FOLDERS = ("bin", "scripts", "shims")
_LIBRARIES = ("pyvenv.cfg", "lib*/*python*", "lib/node_modules", "Lib/site-packages", "versions")
_PYTHON_LOOKS_HERE = re.compile(r"\b(python[\d.]*|py)(\.exe)?\b[^\n|;&]*?\s-[A-Za-z]*[mc]")
_NODE = re.compile(r"\b(npx|npm|pnpm|pnpx|yarn|bunx?|node|deno|tsx)\b")
_NODE_FILES = ("node_modules", "package.json", ".npmrc", ".yarn", ".yarnrc.yml", "bunfig.toml")
_UV = re.compile(r"\buvx?\b")
_UV_FILES = ("uv.toml", "pyproject.toml", ".python-version", ".venv")
_RUNS_A_PROJECT = re.compile(
    r"(?m)(?:^|[;&|(]|\bexec|\bthen|\s-c)[ \t]*(?:\S*[/\\])?(?:(?:make|just|rake)(?!\S)"
    r"|(?:npm|pnpm|yarn|bun|uv|poetry|pdm|pipenv|hatch|go|cargo|dotnet)\b.*?\s(?:run|start|test)\b"
    r"|bundle exec|docker[ -]compose)"
)


def guard(
    workspace: Workspace,
    user: str,
    command: Sequence[str],
    folder: Path,
    variables: Mapping[str, str],
) -> None:
    """Guard every place from which a configured command could load code.

    `user` names the command in messages. `variables` are those that are set for it alone.
    """
    start = os.path.abspath(folder)
    programs = Programs({**workspace.environment, **variables}, workspace.roots)
    guard_search_path(workspace, programs)
    program = programs.configured(command[0], start) or os.path.join(start, command[0])
    found = [*installation_of(program), *loaded_by([program, *command[1:]], start)]
    # `--require=hook` names a file as much as `hook` does.
    named = [os.path.join(start, word.rpartition("=")[2]) for word in command[1:]]
    found += (Code(path) for path in named if os.path.isfile(path))
    for name in variables.keys() & LIBRARY_PATHS:
        listed = (os.path.join(start, entry) for entry in variables[name].split(os.pathsep))
        found += (Code(path, is_search_folder=name == "PYTHONPATH") for path in listed)
    found += map(Code, scripts.named_by(" ".join(variables.values()), start))
    workspace.guard(user, found)


def guard_search_path(workspace: Workspace, programs: Programs) -> None:
    """Guard the folders of the PATH that lie inside the roots.

    Git, alerts and upstreams search those folders last, but a client may search them first.
    """
    for folder in programs.inside:
        workspace.guard("a command on the PATH", [Code(folder), *_libraries_beside(folder)])


def installation_of(program: str) -> Iterator[Code]:
    """Find a program, its interpreter, and the libraries that were installed with either."""
    interpreter = re.match(r"#! *(/\S+)", scripts.from_disk(program) or "")
    for path in (program, *(interpreter.groups() if interpreter else ())):
        for spelling in (path, real_path(path)):
            yield Code(spelling)
            yield from _libraries_beside(os.path.dirname(spelling))


def _libraries_beside(folder: str) -> Iterator[Code]:
    before, packages, _ = folder.partition(f"{os.sep}node_modules")
    if packages:
        yield Code(before + packages)
    elif os.path.basename(folder).lower() in _PROGRAM_FOLDERS:
        prefix = glob.escape(os.path.dirname(folder))
        for pattern in _LIBRARIES:
            yield from map(Code, glob.glob(os.path.join(prefix, pattern)))


def loaded_by(command: Sequence[str], folder: str) -> Iterator[Code]:
    """Find the scripts that a command leads to, and where their interpreters look for code."""
    words = [os.path.join(folder, word.rpartition("=")[2]) for word in command]
    texts = scripts.named_by(line := " ".join(command), folder)
    for path in words:
        # Try each whole argument as a script too, since it may hold a space or have no suffix.
        if (text := scripts.from_disk(path)) is not None and _is_script(path, text):
            texts |= {**scripts.named_by(text, folder, script=path), path: text}
    yield from map(Code, texts)
    folders = [path for path in words[1:] if os.path.isdir(path) and path.rstrip(os.sep) != folder]
    yield from _searched_by(line, folder, folders)
    if words[1:2] == folders[:1] and re.search(r"(python[\d.]*|node)(\.exe)?$", command[0]):
        yield from map(Code, folders[:1])
    for path, text in texts.items():
        beside = os.path.dirname(real_path(path))
        if text and scripts.is_python(path, text):
            # A module of a package is imported. Only a script makes Python search its folder.
            if path in words or not os.path.exists(os.path.join(beside, "__init__.py")):
                yield Code(beside, is_search_folder=True)
        elif text and (path.endswith(scripts.JAVASCRIPT) or re.match(r"#!.*node", text)):
            yield from _here_and_above(beside, _NODE_FILES)
        elif "\0" not in text:
            yield from _searched_by(re.sub(r"(?m)^[ \t]*#.*", "", text), folder, [])


def _is_script(path: str, text: str) -> bool:
    return path.endswith(scripts.SUFFIXES) or text.startswith("#!")


def _searched_by(line: str, folder: str, named_folders: Sequence[str]) -> Iterator[Code]:
    """Find where the programs of a shell command look for code, if it starts in `folder`."""
    if _PYTHON_LOOKS_HERE.search(line):
        yield Code(folder, is_search_folder=True)
    if _NODE.search(line):
        yield from _here_and_above(folder, _NODE_FILES)
    if _UV.search(line):
        yield from _here_and_above(folder, _UV_FILES)
    if _RUNS_A_PROJECT.search(line):
        chooses = re.search(r"\s(-C|--(directory|project|prefix|cwd|dir))\b", line)
        yield from map(Code, named_folders[:1] if chooses and named_folders else [folder])


def _here_and_above(folder: str, names: Sequence[str]) -> Iterator[Code]:
    for place in (Path(folder), *Path(folder).parents):
        yield from (Code(str(place / name)) for name in names)
