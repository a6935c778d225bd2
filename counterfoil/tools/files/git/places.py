"""Where git keeps its files, and where it takes settings and hooks from.

All of this is read from the view, without running git.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from counterfoil.tools.files.view import View

GIT_FILES = "one of git's own files"
GIT_SETTINGS = "git's own configuration"
GIT_HOOKS = "a place that git runs hooks from"

_MAX_CONFIG_BYTES = 1 << 20
_SLACK_BYTES = 1 << 16
_MAX_CONFIGS = 100
_LINE = re.compile(
    rb'(?m)^(?:\xef\xbb\xbf)?[ \t]*(?:\[([\w.-]+)(?:"(?:\\.|[^"\\\n])*"|[^]\n"])*\][ \t]*)?'
    rb'(?:([\w-]+)[ \t]*=((?:"(?:\\.|[^"\\\n])*"|\\\r?\n|\\.|[^"#;\\\n])*))?'
)
_QUOTING = re.compile(rb'\\\r?\n|\\(.)|"')
_MAKE_A_REPOSITORY = ({"HEAD", "objects", "refs"}, {"HEAD", "commondir"})
REPOSITORY_NAMES = {name.lower(): name for names in _MAKE_A_REPOSITORY for name in names}


class GitPlaces:
    def __init__(
        self, view: View, real_path: Callable[[str], str], environment: Mapping[str, str]
    ) -> None:
        self._view = view
        self._real_path = real_path
        self._environment = environment
        self.consulted: set[str] = set()
        """The files whose contents have affected an answer."""

    @cached_property
    def home(self) -> str:
        # On Windows git heeds HOME, and Python does not.
        home = self._environment.get("HOME") or os.path.expanduser("~")
        return self._real_path(os.path.abspath(home))

    def existing_names(self, folder: str, names: Collection[str]) -> list[str]:
        """Return those of the names that exist in a folder, or none if it cannot be read."""
        try:
            return self._view.existing_names(folder, names)
        except PermissionError:
            return []

    def of(self, folder: str) -> Iterator[tuple[str, str]]:
        """Yield `(path, description)` for each place that git uses because of a folder.

        There are such places if the folder is a repository, a working tree or the home folder.
        """
        present = self.existing_names(folder, ("HEAD", ".git"))
        if "HEAD" in present and self._is_repository(folder):
            yield folder, GIT_FILES
        if ".git" not in present and folder != self.home:
            return
        configs, hooks = self._user_settings
        if ".git" in present:
            own, shared = self.folders(folder)
            yield from ((git_folder, GIT_FILES) for git_folder in {own, shared} - {folder})
            local = os.path.join(shared, "config"), os.path.join(own, "config.worktree")
            configs, named = self._settings(local)
            # The default folder counts too, because it may be a link into the working tree.
            hooks = [*hooks, *named, os.path.join(shared, "hooks")]
        else:
            hooks = list(filter(os.path.isabs, hooks))
        if folder == self.home:
            configs = [*configs, *self._user_settings[0]]
        yield from ((config, GIT_SETTINGS) for config in configs)
        hooks = [os.path.normpath(os.path.join(folder, hook)) for hook in hooks]
        # Husky points git at `.husky/_`, whose scripts run those in `.husky`.
        hooks += [os.path.dirname(hook) for hook in hooks if os.path.basename(hook) == "_"]
        real = set(map(self._real_path, hooks))
        linked = {target for hook_folder in real for target in self._linked_from(hook_folder)}
        yield from ((hook, GIT_HOOKS) for hook in {*hooks, *real, *linked} - {folder})

    def would_make_repository(self, path: str) -> bool:
        """Whether a new path would make git take its folder for a repository and read `config`."""
        folder, name = os.path.split(path)
        added = REPOSITORY_NAMES.get(name.lower())
        return added is not None and self._is_repository(folder, added)

    def _is_repository(self, folder: str, *added: str) -> bool:
        present = {*added, *self.existing_names(folder, REPOSITORY_NAMES.values())}
        return any(names <= present for names in _MAKE_A_REPOSITORY)

    def folders(self, tree: str) -> tuple[str, str]:
        """Return a working tree's own git folder, and the one that all its siblings share."""
        own = os.path.join(tree, ".git")
        if not (pointer := self._small_file(own).partition(b"gitdir:")[2].strip()):
            return (own := self._real_path(own)), own
        own = self._real_path(os.path.join(tree, os.fsdecode(pointer)))
        shared = self._small_file(os.path.join(own, "commondir")).strip()
        return own, self._real_path(os.path.join(own, os.fsdecode(shared)))

    def _linked_from(self, folder: str) -> Iterator[str]:
        """Yield the direct and the final target of each hook in a folder that is a link."""
        with suppress(OSError):
            listing = self._view.listing(folder) if self._view.kind(folder) == "folder" else {}
            for path in (os.path.join(folder, n) for n, kind in listing.items() if kind == "link"):
                if node := self._view.node(path):
                    yield os.path.normpath(os.path.join(folder, node.content))
                    yield self._real_path(path)

    def _settings(self, files: Iterable[str]) -> tuple[list[str], list[str]]:
        """Return these files with all that they include, and the hook folders that they set.

        Conditional includes count whatever their condition is.
        """
        configs, hooks = list(files), []
        for config in configs:
            section = b""
            for header, key, written in _LINE.findall(self._small_file(config)):
                section, key = header.lower() or section, key.lower()
                if key not in (b"hookspath", b"path"):
                    continue
                value = os.fsdecode(_QUOTING.sub(rb"\1", written.strip()))
                is_at_home = value.startswith("~/")
                value = self.home + value[1:] if is_at_home else os.path.expanduser(value)
                if value and key == b"hookspath":
                    hooks.append(value)
                elif value and section.startswith(b"include") and len(configs) < _MAX_CONFIGS:
                    configs.append(os.path.join(os.path.dirname(config), value))
        return [*map(os.path.normpath, configs), *map(self._real_path, configs)], hooks

    @cached_property
    def _user_settings(self) -> tuple[list[str], list[str]]:
        environment = self._environment
        usual = [
            os.path.join(self.home, *names)
            for names in ((".gitconfig",), (".config", "git", "config"))
            # If these files are missing, their names alone protect them.
            if self.existing_names(self.home, names[:1])
        ]
        if folder := environment.get("XDG_CONFIG_HOME"):
            usual.append(os.path.join(folder, "git", "config"))
        named = filter(None, map(environment.get, ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")))
        return self._settings(map(os.path.abspath, (*usual, *named)))

    def _small_file(self, path: str) -> bytes:
        """Read a file, or return no bytes if it is missing or unreadable, as it would be to git."""
        with suppress(OSError):
            if (node := self._view.node(real := self._real_path(path))) and node.kind == "file":
                self.consulted.add(real)
                with self._view.open(real) as source:
                    # Asking for the maximum would map and unmap that much memory on each read.
                    return source.read(min(node.size + _SLACK_BYTES, _MAX_CONFIG_BYTES)).replace(
                        b"\0", b""
                    )
        return b""
