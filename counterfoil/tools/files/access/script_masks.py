"""Deciding which files of a recorded change are settings. The disk may no longer tell."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from counterfoil.registry.contract import Blobs, LostBlob
from counterfoil.support.letter_case import fold
from counterfoil.tools.files.access import client_files, credentials
from counterfoil.tools.files.nodes import Node
from counterfoil.tools.files.script import Op, Script

_INCLUDED = re.compile(rb'(?im)(?:^|\])[ \t]*path[ \t]*=[ \t]*"?([^"#;\r\n]+)')


class ScriptMasks:
    """`is_settings` says whether a path is subject to masking today."""

    def __init__(self, script: Script, blobs: Blobs, is_settings: Callable[[str], bool]) -> None:
        self.is_settings = is_settings
        self._script = script
        self._blobs = blobs
        self._subjects = set(script.subjects)

    def hides(self, op: Op) -> bool:
        """Whether credentials are hidden on both sides of an op.

        A person must see all that the agent wrote at a path that the call itself named, so that is
        masked only in an undo. Any other path, such as one inside a deleted folder, is masked if it
        could be settings.
        """
        name = _name(op.path)
        could_be = client_files.could_be_settings(name)
        if op.path not in self._subjects:
            return could_be or name in self._led_to or self.is_settings(op.path)
        is_linked = self._script.is_loaded and could_be
        return self._script.takes_back and (is_linked or self.is_settings(op.path))

    @cached_property
    def _led_to(self) -> set[str]:
        """The names that the script's own settings lead to, by links and by git's includes."""
        by_name: dict[str, list[Node]] = {}
        pending: list[Node] = []
        for op in self._script.ops:
            nodes = [node for node in (op.before, op.after) if node and not op.source]
            by_name.setdefault(_name(op.path), []).extend(nodes)
            pending += nodes if credentials.is_credential_file(op.path) else ()
            # A client's folder may itself be a link, so the links in any folder count.
            if client_files.could_be_settings(_name(op.path)):
                pending += (node for node in nodes if node.kind == "link")
        found = set()
        while pending:
            for name in map(_name, self._targets(pending.pop())):
                found.add(name)
                pending += by_name.pop(name, ())
        return found

    def _targets(self, node: Node) -> list[str]:
        if node.kind == "link":
            return [node.content]
        if node.kind == "file" and node.size <= credentials.MAX_MASKED_BYTES:
            with suppress(LostBlob), self._blobs.open(node.content) as source:
                return [os.fsdecode(path.strip()) for path in _INCLUDED.findall(source.read())]
        return []


def _name(path: str) -> str:
    return fold(os.path.basename(path))
