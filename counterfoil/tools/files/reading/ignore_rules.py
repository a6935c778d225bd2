"""Which entries of a folder its ignore files leave out, by the rules of gitignore(5).

The files are read from the view, so a draft's count, and neither git nor a repository is needed.
Libraries for this either walk the disk themselves, or apply a folder's rule to all that is below
it, which gives the wrong answer once another rule takes part of it back.
"""

import codecs
import os
import re
import sys
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import re2

from counterfoil.support.errors import Failure
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.nodes import Kind

_FILES = (".gitignore", ".ignore")
_ALWAYS = b".git\n.hg/\n.svn/\nnode_modules/\n.venv/\n__pycache__/\n"
_MAX_FILE_BYTES = 1 << 20
_MAX_COMPILED_BYTES = 64 << 20
_TOKEN = re.compile(
    rb"(?<![^/])(?:(?P<folders>\*\*+/)|(?P<all_below>\*\*+$)|(?P<name>\*$))|(?P<part>\*+)"
    rb"|\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]|.",
    re.DOTALL,
)
_STARS = {"folders": b"(?:.*/)?", "all_below": b".*[^/]", "name": b"[^/]+", "part": b"[^/]*"}
_IN_SET = re.compile(rb"\[:\w+:\]|-|\\?(.)", re.DOTALL)


class _Rules:
    """The rules that one folder's ignore files give. A folder's path ends in `/` here."""

    def __init__(self, text: bytes) -> None:
        options = re2.Options()
        options.encoding, options.log_errors = re2.Options.Encoding.LATIN1, False
        options.case_sensitive = sys.platform not in ("win32", "darwin")
        options.max_mem = _MAX_COMPILED_BYTES
        self._set = re2.Set.FullMatchSet(options)
        self._ignores: list[bool] = []
        expressions = []
        for line in text.splitlines():
            # As in git, a rule that cannot be understood matches nothing.
            with suppress(re2.error):
                if expression := _expression(line):
                    self._set.Add(expression)
                    expressions.append(expression)
                    self._ignores.append(not line.startswith(b"!"))
        self._set.Compile()
        self._any = re2.compile(b"(?m)^(?:%s)$" % b"|".join(expressions), options)

    def verdicts(self, prefix: str, names: Sequence[str]) -> dict[str, bool]:
        """Return whether each name is ignored, for those names that a rule matches."""
        # Most folders have no such name, which one search shows.
        if not self._any.search(os.fsencode(prefix + f"\n{prefix}".join(names))):
            return {}
        matched = ((name, self._set.Match(os.fsencode(prefix + name))) for name in names)
        return {name.rstrip("/"): self._ignores[max(rules)] for name, rules in matched if rules}


def _expression(line: bytes) -> bytes:
    """Translate a line of an ignore file for RE2. A comment or a blank line gives nothing."""
    glob = line.rstrip(b" ")
    glob = line[: len(glob) + glob.endswith(b"\\")].removeprefix(b"!")
    if line.startswith(b"#") or not glob.strip(b"/"):
        return b""
    start = b"" if b"/" in glob[:-1] else b"(?:.*/)?"
    middle = map(_translated, _TOKEN.finditer(glob.removesuffix(b"/").removeprefix(b"/")))
    return start + b"".join(middle) + (b"/" if glob.endswith(b"/") else b"/?")


def _translated(found: re.Match[bytes]) -> bytes:
    if found.lastgroup:
        return _STARS[found.lastgroup]
    token = found[0]
    if len(token) <= 2:
        return b"[^/]" if token == b"?" else b"\\x%02x" % token[-1]
    negated = token[1] in b"!^"
    items = _IN_SET.sub(lambda m: b"\\x%02x" % m[1][0] if m[1] else m[0], token[1 + negated : -1])
    return b"[%s%s]" % (b"^/" * negated, items)


class IgnoreRules(NamedTuple):
    """The rules in force at one folder of a walk."""

    paths: Paths
    folder: str
    levels: Sequence[tuple[_Rules, str]]
    """Weakest first: the rules, and this folder's path from the folder that gave them."""

    @classmethod
    def reaching(cls, paths: Paths, top: str) -> "IgnoreRules":
        """Return the rules that the folders above give `top`, up to its repository or else root.

        Whoever names an ignored folder wants what is in it, so the rules that hide it are dropped.
        """
        present = paths.protection.git.existing_names
        start = top
        while not any(present(start, [".git"])):
            if start == (start := os.path.dirname(start)):
                start = paths.root_of(top) or top
                break
        rules = cls(paths, start, [(_Rules(_ALWAYS), "")])
        for name in filter(None, top[len(start) :].split(os.sep)):
            rules = rules.with_own(set(present(rules.folder, (".git", *_FILES))))
            if rules.ignored({name: "folder"}):
                rules = rules._replace(levels=rules.levels[:1])
            rules = rules.inside(name)
        return rules

    def with_own(self, names: Container[str]) -> "IgnoreRules":
        """Add the folder's own ignore files, given the names in it."""
        levels, files = self.levels, [os.path.join(self.folder, n) for n in _FILES if n in names]
        if ".git" in names:
            shared = self.paths.protection.git.folders(self.folder)[1]
            levels, files = levels[:1], [os.path.join(shared, "info", "exclude"), *files]
        if text := b"\n".join(map(self._read, files)).strip(b"\n"):
            try:
                levels = [*levels, (_Rules(text), "")]
            except re2.error:
                raise Failure("too_large", f"{self.folder} has too many ignore rules.") from None
        return self._replace(levels=levels)

    def _read(self, path: str) -> bytes:
        with suppress(Failure, OSError):
            if self.paths.view.kind(path) == "file":
                self.paths.protection.check_read(path)
                text = self.paths.view.read_start(path, _MAX_FILE_BYTES)
                return text.removeprefix(codecs.BOM_UTF8)
        return b""

    def ignored(self, listing: Mapping[str, Kind]) -> set[str]:
        """Return the ignored names among these entries of the folder."""
        names = [f"{name}/" if kind == "folder" else name for name, kind in listing.items()]
        verdicts: dict[str, bool] = {}
        for rules, prefix in self.levels:
            verdicts |= rules.verdicts(prefix, names)
        return {name for name, is_ignored in verdicts.items() if is_ignored}

    def inside(self, name: str) -> "IgnoreRules":
        """Return the rules that reach a folder in this one."""
        levels = [(rules, f"{prefix}{name}/") for rules, prefix in self.levels]
        return IgnoreRules(self.paths, os.path.join(self.folder, name), levels)
