"""Finding the files that Counterfoil or a client would run or load. Changing one needs approval."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple

from counterfoil.registry.contract import Concern
from counterfoil.registry.workspace import Code, Workspace
from counterfoil.support import scripts
from counterfoil.support.letter_case import fold
from counterfoil.support.paths import walk, within
from counterfoil.support.values import clip, encodable
from counterfoil.tools.files.access import client_files
from counterfoil.tools.files.access.protection import names_leading_to
from counterfoil.tools.files.script import Op
from counterfoil.tools.files.view import View

CLIENT_CODE = "client_code"
_CLIENT = CLIENT_CODE, "can make a coding client run something"
_START_UP = "start_up_file", "is obeyed by your shell, ssh, gpg or desktop"
_MOVED_BY = {
    "CLAUDE_CONFIG_DIR": ".claude",
    "CODEX_HOME": ".codex",
    "OPENCODE_CONFIG_DIR": ".opencode",
    "OPENCODE_CONFIG": "opencode.json",
}
_COMMAND = re.compile(
    r"""\b(?:command|args|bash|powershell|linux|osx|windows|notify|apiKeyHelper)"?\s*[:=]\s*"""
    r"""("(?:[^"\\]|\\.)*"|'[^']*'|\[[^\]]*\])"""
)
_IMPORTED_AT_START = ("sitecustomize", "usercustomize", "__pycache__")


class _Place(NamedTuple):
    """A file or folder that code is loaded from, and the concern that a change to it raises."""

    code: Code
    concern: str
    danger: str
    """The end of the sentence "it changes NAME, which ..."."""


class LoadedFiles:
    """Says which paths in a view some program would load. It caches what it reads for one unit."""

    def __init__(
        self, workspace: Workspace, view: View, real_path: Callable[[str], str], ordinary: Set[str]
    ) -> None:
        self._ordinary = ordinary
        self._workspace = workspace
        self._view = view
        self._real_path = real_path
        self._links: dict[str, list[tuple[str, str]]] = {}
        self._links_above: dict[str, list[tuple[str, str]]] = {}
        self._scripts: dict[str, list[_Place]] = {}
        self._present: dict[str, list[str]] = {}
        self._names_to_check: dict[tuple[str, bool], set[str] | None] = {}

    def forget(self) -> None:
        self._present.clear()
        self._links.clear()
        self._links_above.clear()
        self._scripts.clear()
        self._names_to_check.clear()

    def forget_after(self, ops: Sequence[Op]) -> None:
        """Clear the caches if a staged step may have moved, copied or changed a client's files."""
        for op in ops:
            is_link = op.after is not None and op.after.kind == "link"
            if op.source or is_link or client_files.can_run(_parts(op.path)):
                return self.forget()
        return None

    def concerns(self, ops: Sequence[Op], subjects: Sequence[str]) -> tuple[Concern, ...]:
        """Return the concerns that staged ops raise.

        Moving, copying or deleting a whole project raises none for the client files inside it.
        """
        if all(op.path in self._ordinary or self.is_ordinary_rewrite(op) for op in ops):
            return ()
        found: dict[str, Concern] = {}
        for top, path, is_link in self._touched(ops, subjects):
            if (why := self._concern_for(path, top, is_link)) and why[0] not in found:
                inside = os.path.relpath(path, self._workspace.root_of(path) or path)
                name = clip(inside.replace(os.sep, "/"), 200)
                reason = encodable(f"it changes {name}, which {why[1]}")
                found[why[0]] = Concern(why[0], reason, runs_code=True)
        return tuple(found.values())

    def is_ordinary_rewrite(self, op: Op) -> bool:
        """Whether an op rewrites a file that plainly nothing loads. It works once for a folder."""
        if not (op.before and op.writes_file):
            return False
        folder, _, name = op.path.rpartition(os.sep)
        names, name = self.names_to_check(folder, with_scripts=_could_be_script(name)), fold(name)
        return not (names is None or name in names or client_files.runs_by_name(name))

    def names_to_check(self, folder: str, *, with_scripts: bool) -> set[str] | None:
        """Return the names that lead from a folder to what is loaded, or `None` if all may."""
        if (key := (folder, with_scripts)) not in self._names_to_check:
            inside = f"{folder.rstrip(os.sep)}{os.sep}any"
            places = self._places_around(inside) if with_scripts else self._fixed_places
            folded = [fold(place.code.path) for place in places]
            folded += (real for real, _ in self.links_around(inside))
            is_clients = client_files.is_in_a_clients_folder(_parts(inside))
            self._names_to_check[key] = None if is_clients else names_leading_to(folded, folder)
        return self._names_to_check[key]

    def scripts_named_by(self, ops: Sequence[Op]) -> dict[str, str]:
        """Return the text, by path, of ordinary files that staged settings make a client run."""
        self.forget()
        found: dict[str, str] = {}
        for path in {op.path for op in ops if op.after}:
            for folder in self._folders_around(path):
                for listed in self._command_lists(folder):
                    if within(self._real_path(listed), path):
                        found |= scripts.named_by(self._commands(listed), folder, self.text_of)
        return {
            self._real_path(path): text
            for path, text in found.items()
            if self._workspace.root_of(self._real_path(path))
            and not client_files.can_run(_parts(path))
        }

    def _commands(self, listed: str) -> str:
        return " ".join(_COMMAND.findall(self.text_of(listed) or "")).replace('\\"', '"')

    def is_loaded(self, path: str) -> bool:
        """Whether some program would load or run the file or link at a path."""
        kind = self._view.kind(path)
        return kind != "folder" and self._concern_for(path, path, kind == "link") is not None

    def _touched(self, ops: Sequence[Op], tops: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
        """Yield `(top, path, is_link)` for each file and link that the ops may affect.

        `top` is the outermost path that is moved, created or removed along with it.
        """
        subjects = set(tops)
        for op in ops:
            node = op.after or op.before
            assert node is not None
            for end in (op.path, op.source) if op.source else ():
                if node.kind != "folder" or self._affects_contents(end):
                    for inner in self._view.walk(op.path):
                        if (kind := self._view.kind(inner)) != "folder":
                            yield end, end + inner[len(op.path) :], kind == "link"
            if not op.source and node.kind != "folder":
                top = op.path
                while top not in subjects and top != (outer := os.path.dirname(top)):
                    top = outer
                yield top if top in subjects else op.path, op.path, node.kind == "link"

    def _affects_contents(self, folder: str) -> bool:
        """Whether a folder's location can decide if the files inside it are loaded."""
        folded = fold(folder)
        places = [fold(place.code.path) for place in self._places_around(folder)]
        overlaps = any(within(folded, place) or within(place, folded) for place in places)
        return overlaps or self._is_reached_by_link(folder) or client_files.is_near(_parts(folder))

    def _concern_for(self, path: str, top: str, is_link: bool) -> tuple[str, str] | None:
        """Return the concern and the danger of changing a path, or `None` if nothing loads it."""
        alone = ["", *_parts(path[len(top) :])]
        goes_whole = path != top and client_files.can_run(alone, is_link=is_link)
        goes_whole = goes_whole and not client_files.is_near(_parts(top))
        for name in () if goes_whole else self._names_of(path, top):
            if client_files.can_run(_parts(name), is_link=is_link):
                return _CLIENT
        could_be_script = is_link or _could_be_script(os.path.basename(path))
        places = self._places_around(top) if could_be_script else self._fixed_places
        return next(
            (place[1:] for place in places if self._covers(place.code, path, is_link)), None
        )

    def _covers(self, code: Code, path: str, is_link: bool) -> bool:
        folded, place = fold(path), fold(code.path)
        if is_link and within(place, folded):
            return True
        if not within(folded, place):
            return False
        return not code.is_search_folder or _is_importable(code.path, path, is_link)

    def _names_of(self, path: str, top: str = "") -> list[str]:
        """Return a real path, followed by the names under which a client finds it through links."""
        folded = fold(path)
        links = self.links_around(top or path)
        return [path, *(name + folded[len(real) :] for real, name in links if within(folded, real))]

    def _is_reached_by_link(self, folder: str) -> bool:
        """Whether a client reaches a folder, or something in it, through a link."""
        folded = fold(folder)
        return any(within(r, folded) or within(folded, r) for r, _ in self.links_around(folder))

    @cached_property
    def _home(self) -> str:
        return self._real_path(os.path.abspath(os.path.expanduser("~")))

    def _folders_around(self, path: str) -> list[str]:
        """Return the home folder, and each folder above a path that holds client files."""
        found = [self._home]
        while path != (path := os.path.dirname(path)):
            if path != self._home and self._leading_names(path):
                found.append(path)
        return found

    def _leading_names(self, folder: str) -> list[str]:
        if folder not in self._present:
            self._present[folder] = []
            with suppress(OSError):
                self._present[folder] += self._view.existing_names(
                    folder, client_files.LEADING_NAMES
                )
        return self._present[folder]

    def links_around(self, path: str) -> list[tuple[str, str]]:
        """Return `(folded real path, name)` for the linked client files that count for a path."""
        if (parent := os.path.dirname(path)) not in self._links_above:
            for folder in (folders := self._folders_around(path)):
                if folder not in self._links:
                    linked = self._linked(folder)
                    self._links[folder] = [(fold(real), name) for real, name in linked]
            self._links_above[parent] = [link for each in folders for link in self._links[each]]
        return self._links_above[parent]

    def _linked(self, folder: str) -> Iterator[tuple[str, str]]:
        """Yield `(real path, name)` for each of a folder's client files that is reached by a link.

        Dotfile managers make such links, and so do people who share skills between clients.
        """
        with suppress(OSError):
            names = [os.path.join(folder, name) for name in self._leading_names(folder)]
            if folder == self._home:
                present = self._view.existing_names(folder, [".config"])
                names += (os.path.join(folder, name, "opencode") for name in present)
                for variable, usual in _MOVED_BY.items():
                    if moved_to := self._workspace.environment.get(variable):
                        yield (
                            self._real_path(os.path.abspath(moved_to)),
                            os.path.join(folder, usual),
                        )
            # The loop appends to the list that it iterates over.
            for name in names:
                if (real := self._real_path(name)) != name:
                    yield real, name
                if self._view.kind(real) == "folder" and len(names) < scripts.MAX_FILES:
                    names += (
                        os.path.join(name, inner)
                        for inner, kind in self._view.listing(real).items()
                        if kind == "link" or inner in client_files.EXTENDING
                    )

    @cached_property
    def _fixed_places(self) -> list[_Place]:
        found = [
            _Place(code, "counterfoil_code", f"{user} would load as code")
            for code, user in self._workspace.code.items()
        ]
        paths = _start_up_files(self._home)
        near: set[str] = set()
        with suppress(OSError):
            for name in self._view.existing_names(self._home, paths):
                near.update(real for path in paths[name] for real in self._led_to(path, levels=2))
        if any(within(self._home, r) or within(r, self._home) for r in self._workspace.roots):
            near.update(*paths.values())
        return found + [
            _Place(Code(file), *_START_UP) for file in filter(self._workspace.root_of, near)
        ]

    def _led_to(self, path: str, levels: int) -> Iterator[str]:
        """Yield a path's real one and, for a folder, those of the links some levels inside it."""
        yield (real := self._real_path(path))
        with suppress(OSError):
            if levels and self._view.kind(real) == "folder":
                for name, kind in self._view.listing(real).items():
                    if kind == "link" or (kind == "folder" and levels > 1):
                        yield from self._led_to(os.path.join(real, name), levels - 1)

    def _places_around(self, path: str) -> list[_Place]:
        for folder in (folders := self._folders_around(path)):
            if folder not in self._scripts:
                self._scripts[folder] = list(self._run_by_clients(folder))
        return [*self._fixed_places, *(p for folder in folders for p in self._scripts[folder])]

    def _run_by_clients(self, folder: str) -> Iterator[_Place]:
        """Yield the scripts that the hooks and servers in a folder's client settings name."""
        for listed in self._command_lists(folder):
            commands = self._commands(listed)
            danger = f"a coding client runs, as {os.path.relpath(listed, folder)} tells it to"
            for path, text in scripts.named_by(commands, folder, self.text_of).items():
                yield from (
                    _Place(Code(p), _CLIENT[0], danger) for p in {path, self._real_path(path)}
                )
                if text and scripts.is_python(path, text) and os.path.basename(path) in commands:
                    beside = Code(os.path.dirname(self._real_path(path)), is_search_folder=True)
                    yield _Place(beside, _CLIENT[0], f"{os.path.basename(path)} could import")

    def _command_lists(self, folder: str) -> Iterable[str]:
        with suppress(OSError):
            present = self._leading_names(folder)
            for name in client_files.COMMAND_LISTS if present else ():
                if name.partition("/")[0] in present:
                    path = os.path.normpath(os.path.join(folder, name))
                    is_folder = self._view.kind(real := self._real_path(path)) == "folder"
                    inside = (
                        [n for n in self._view.listing(real) if ".json" in n] if is_folder else []
                    )
                    yield from (os.path.join(path, name) for name in inside) if inside else [path]

    def text_of(self, path: str) -> str | None:
        """Return the start of a file as the view has it, or `None` if it cannot be read."""
        with suppress(OSError, ValueError):
            if self._view.kind(real := self._real_path(path)) == "file":
                start = self._view.read_start(real, scripts.MAX_SCRIPT_BYTES)
                return start.decode(errors="replace")
        return None


@cache
def _start_up_files(home: str) -> dict[str, list[str]]:
    """Return the paths of the start-up files, by the name in the home folder that leads to each."""
    found: dict[str, list[str]] = {}
    for name in client_files.START_UP:
        path = os.path.normpath(os.path.join(home, name))
        found.setdefault(name.partition("/")[0], []).append(path)
    return found


def _could_be_script(name: str) -> bool:
    return name.endswith(scripts.SUFFIXES) or "." not in name


def _parts(path: str) -> list[str]:
    return fold(path).split(os.sep)


def _is_importable(folder: str, path: str, is_link: bool) -> bool:
    """Whether Python, searching `folder`, could import this path in place of another module.

    An existing module does not count: it has already been imported or passed over, and the modules
    that a script imports are guarded by name.
    """
    top, *rest = path.split(os.sep)[folder.rstrip(os.sep).count(os.sep) + 1 :] or [""]
    if top.lower().endswith((".dist-info", ".egg-info")):
        return True
    if not (is_link or path.lower().endswith(scripts.PYTHON)):
        return False
    stem = top.lower() if rest else top.lower().partition(".")[0]
    if stem in sys.stdlib_module_names or stem in _IMPORTED_AT_START or path.endswith(".pyc"):
        return True
    if not rest:
        return stem.isidentifier() and not os.path.exists(path)
    inside = (name for _, names in walk(os.path.join(folder, top)) for name in names)
    return stem.isidentifier() and not any(name.endswith(".py") for name in inside)
