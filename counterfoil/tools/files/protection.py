"""Paths inside the roots through which an agent could approve itself or run code."""

import os
import re
import unicodedata
from functools import cached_property

from counterfoil.registry.errors import Failure
from counterfoil.registry.workspace import Workspace, within
from counterfoil.tools.files.nodes import look
from counterfoil.tools.files.view import View

_CLIENT = "an MCP client's configuration"
_GIT = "git's own configuration"
_BY_NAME = {
    (".mcp.json",): _CLIENT,
    (".claude.json",): _CLIENT,
    ("claude_desktop_config.json",): _CLIENT,
    (".claude", "settings.json"): _CLIENT,
    (".claude", "settings.local.json"): _CLIENT,
    (".copilot", "mcp-config.json"): _CLIENT,
    (".cursor", "mcp.json"): _CLIENT,
    (".vscode", "mcp.json"): _CLIENT,
    ("code", "user", "mcp.json"): _CLIENT,
    (".gitconfig",): _GIT,
    (".config", "git", "config"): _GIT,
}
_USER_GIT_CONFIGS = ("~/.gitconfig", "~/.config/git/config")
_HOOKS_PATH = re.compile(rb'(?im)^\s*hookspath\s*=\s*"?([^"#;\r\n]+)')
_OWN = "Counterfoil's own state, configuration or secrets"


def _fold(path: str) -> str:
    # On every system, because any volume may ignore case.
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", path.casefold())


def _refusal(path: str, reason: str) -> Failure:
    return Failure(
        "protected_path",
        f"{path} is protected: {reason}.",
        hint="No tool can do this. If it is needed, ask the person to do it.",
    )


class Protection:
    def __init__(self, workspace: Workspace, view: View) -> None:
        self._own = workspace.protected
        self._folded = [_fold(path) for path in workspace.protected]
        self._view = view
        self._hooks: dict[str, list[str]] = {}

    def hides(self, path: str) -> bool:
        folded = _fold(path)
        return any(within(folded, own) for own in self._folded)

    def check_read(self, path: str) -> None:
        node = self._view.node(path)
        linked = node and node.links > 1 and node.inode in self._own_inodes
        if linked or self.hides(path):
            raise _refusal(path, f"it is {_OWN}")

    @cached_property
    def _own_inodes(self) -> set[str]:
        return {node.inode for node in map(look, self._own) if node}

    def check_holds_nothing_own(self, path: str) -> None:
        folded = _fold(path)
        if any(within(own, folded) for own in self._folded):
            raise _refusal(path, f"it holds {_OWN}")

    def check_write(self, path: str) -> None:
        """For a path that is to be created, rewritten or removed."""
        folded = _fold(path)
        parts = tuple(folded.split(os.sep))
        if ".git" in parts:
            raise _refusal(path, "it is one of git's own files")
        for ending, what in _BY_NAME.items():
            if parts[-len(ending) :] == ending:
                raise _refusal(path, f"it is {what}")
        for folder in self._git_folders_above(path):
            if within(folded, folder):
                raise _refusal(path, "git runs hooks from there")

    def check_whole(self, path: str, contents: str) -> None:
        """For a path that is to gain or lose all that is now at `contents`.

        A project moves whole with its repository and client files: they mean the same in the
        new place. What is refused is a name that would give the contents a new meaning.
        """
        self.check_write(path)
        self.check_holds_nothing_own(path)
        folded = _fold(path)
        if any(within(folder, folded) for folder in self._git_folders_above(path)):
            raise _refusal(path, "it holds the folder that git runs hooks from")
        parts = tuple(folded.split(os.sep))
        for ending, what in _BY_NAME.items():
            for cut in range(1, len(ending)):
                if parts[-cut:] == ending[:cut] and self._may_hold(contents, ending[cut:]):
                    raise _refusal(path, f"it is the folder of {what}")

    def _may_hold(self, folder: str, names: tuple[str, ...]) -> bool:
        kind = self._view.kind(folder)
        if not names or kind != "folder":
            return not names or kind == "link"
        inside = (name for name in self._view.listing(folder) if _fold(name) == names[0])
        return any(self._may_hold(os.path.join(folder, name), names[1:]) for name in inside)

    def _git_folders_above(self, path: str) -> list[str]:
        """The bare repositories around a path, and the hook folders of the working trees."""
        folder = os.path.dirname(path)
        if folder == path:
            return []
        if folder not in self._hooks:
            self._hooks[folder] = self._git_folders_above(folder) + self._git_folders_of(folder)
        return self._hooks[folder]

    def _git_folders_of(self, folder: str) -> list[str]:
        def has(*names: str) -> bool:
            return self._view.kind(os.path.join(folder, *names)) is not None

        if has("HEAD") and has("objects") and has("refs"):
            return [_fold(folder)]
        if not has(".git"):
            return []
        config = os.path.join(folder, ".git", "config")
        texts = [self._view.read(config)] if self._view.kind(config) == "file" else []
        named = [
            os.path.expanduser(os.fsdecode(match).strip())
            for text in texts + self._user_git_configs
            for match in _HOOKS_PATH.findall(text)
        ]
        # The default folder counts too, because it may be a link into the working tree.
        hooks = [os.path.join(folder, each) for each in (*named, os.path.join(".git", "hooks"))]
        # Husky points git at `.husky/_`, whose scripts run those in `.husky`.
        hooks += [os.path.dirname(each) for each in hooks if os.path.basename(each) == "_"]
        spellings = {
            spell(each) for each in hooks for spell in (os.path.normpath, os.path.realpath)
        }
        return [_fold(each) for each in spellings if each != folder]

    @cached_property
    def _user_git_configs(self) -> list[bytes]:
        texts = []
        for path in filter(os.path.isfile, map(os.path.expanduser, _USER_GIT_CONFIGS)):
            with open(path, "rb") as source:
                texts.append(source.read())
        return texts
