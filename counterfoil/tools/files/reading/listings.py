"""Listing and searching folders, with the same results as the reference filesystem server."""

import json
import os
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import ROUND_HALF_UP, Decimal
from functools import partial
from itertools import chain

from anyio import from_thread

from counterfoil.registry.contract import Reading
from counterfoil.support.errors import Failure
from counterfoil.support.paths import portable
from counterfoil.support.values import JsonObject, encodable
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.nodes import Kind
from counterfoil.tools.files.paging import page
from counterfoil.tools.files.reading.globs import Allowance, Globs
from counterfoil.tools.files.reading.ignore_rules import IgnoreRules

NO_MATCHES = "No matches found"
_MAX_DEPTH = 200
# The Unicode collation algorithm sorts these in this order, before digits and letters.
_PUNCTUATION = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"


def list_allowed_directories(paths: Paths, arguments: JsonObject) -> Reading:
    roots = (root if paths.view.kind(root) else f"{root} (not there now)" for root in paths.roots)
    return page(["\n".join(("Allowed directories:", *roots))], arguments)


def list_directory(paths: Paths, arguments: JsonObject) -> Reading:
    listing = paths.view.listing(paths.existing(arguments["path"], "folder"))
    return page(["\n".join(f"{_tag(kind)} {name}" for name, kind in listing.items())], arguments)


def list_directory_with_sizes(paths: Paths, arguments: JsonObject) -> Reading:
    folder = paths.existing(arguments["path"], "folder")
    kinds = paths.view.listing(folder)
    sizes = {name: _size(paths, os.path.join(folder, name)) for name in kinds}
    by_size = arguments.get("sortBy") == "size"
    names = (
        sorted(kinds, key=lambda name: -sizes[name]) if by_size else sorted(kinds, key=_collated)
    )
    files = {name for name in kinds if kinds[name] != "folder"}
    lines = [
        f"{_tag(kinds[name])} {_padded(name)} "
        + (f"{_human(sizes[name]):>10}" if name in files else "")
        for name in names
    ]
    lines += [
        f"\nTotal: {len(files)} files, {len(kinds) - len(files)} directories",
        f"Combined size: {_human(sum(sizes[name] for name in files))}",
    ]
    return page(["\n".join(lines)], arguments)


def _tag(kind: Kind) -> str:
    return "[DIR]" if kind == "folder" else "[FILE]"


def _padded(name: str) -> str:
    """Pad a name as the reference does: a character beyond U+FFFF counts as two columns."""
    return name.ljust(30 - sum(character > "\uffff" for character in name))


def _size(paths: Paths, path: str) -> int:
    with suppress(Failure, OSError):
        real = paths.existing(path)
        node, origin = paths.view.node(real), paths.view.origin(real)
        return os.stat(origin).st_size if origin else node.size if node else 0
    return 0


def _human(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    if power == 0:
        return f"{size} B"
    amount = (Decimal(size) / 1024**power).quantize(Decimal("0.01"), ROUND_HALF_UP)
    return f"{amount} {'KMGT'[power - 1]}B"


def _collated(name: str) -> tuple[list[int], str, str]:
    """Return a key for dictionary order: by letters, then accents, then lower case before upper."""
    parts = unicodedata.normalize("NFD", name)
    letters = [
        _PUNCTUATION.index(character) if character in _PUNCTUATION else ord(character)
        for character in parts.casefold()
        if not unicodedata.combining(character)
    ]
    return letters, parts.casefold(), parts.swapcase()


def directory_tree(paths: Paths, arguments: JsonObject) -> Reading:
    patterns = list(arguments.get("excludePatterns", ()))
    # A pattern without a star also excludes that name at any depth.
    plain = [pattern for pattern in patterns if pattern and "*" not in pattern]
    patterns += [f"**/{pattern}{below}" for pattern in plain for below in ("", "/**")]
    allowance = Allowance()

    def pieces(folder: str, excluded: Globs, depth: int) -> Iterator[str]:
        """Yield the tree as JSON indented by two spaces, walking only as far as the page needs."""
        pad, opening = "    " * depth, "["
        for name, kind in _timed(listing_at(paths, folder, depth), allowance):
            if (excluded_here := excluded.at(name)).matches:
                continue
            quoted = json.dumps(name, ensure_ascii=False)
            yield f'{opening}\n{pad}  {{\n{pad}    "name": {quoted},\n'
            yield f'{pad}    "type": "{"directory" if kind == "folder" else "file"}"'
            if kind == "folder":
                yield f',\n{pad}    "children": '
                yield from pieces(os.path.join(folder, name), excluded_here, depth + 1)
            yield f"\n{pad}  }}"
            opening = ","
        yield "[]" if opening == "[" else f"\n{pad}]"

    top = paths.existing(arguments["path"], "folder")
    return page(pieces(top, Globs.at_top(patterns, allowance), 0), arguments)


def search_files(paths: Paths, arguments: JsonObject) -> Reading:
    allowance = Allowance()
    top, pattern = paths.existing(arguments["path"], "folder"), arguments["pattern"]
    excluded = Globs.at_top(arguments.get("excludePatterns", ()), allowance)

    def found_by(glob: str) -> Iterator[str]:
        return _NameSearch(paths, allowance).run(top, Globs.at_top([glob], allowance), excluded)

    if first := next(found := found_by(pattern), None):
        return page(chain([first], (f"\n{path}" for path in found)), arguments)
    nothing = page([NO_MATCHES], arguments)
    # Running out of time or depth while looking for a hint must not cost the answer.
    with suppress(Failure):
        for wider in _wider_patterns(pattern, top):
            if example := next(found_by(wider), None):
                hint = encodable(f"The pattern '{wider}' has matches, such as {example}.")
                return Reading({**nothing.value, "hint": hint}, f"{NO_MATCHES}\n[{hint}]")
    return nothing


def _wider_patterns(pattern: str, top: str) -> list[str]:
    """Return what a glob may have been meant as: at any depth, or as part of a name in any case."""
    if not pattern or pattern.startswith("!"):
        return []
    plain = pattern.removeprefix(portable(top)).removeprefix("./").removeprefix("**/").strip("/")
    folders, slash, name = plain.rpartition("/")
    if not (name := name.strip("*")):
        return [f"**/{plain}"]
    cased = "".join(f"[{c.lower()}{c.upper()}]" if c.isascii() and c.isalpha() else c for c in name)
    parts = [name] if set(name) & set("[{\\") else [name, cased]
    wider = [f"**/{plain}", *(f"**/{folders}{slash}*{part}*" for part in parts)]
    return [glob for glob in dict.fromkeys(wider) if glob != pattern]


class _NameSearch:
    """One walk for the paths that match a glob. What ignore files leave out comes last."""

    def __init__(self, paths: Paths, allowance: Allowance) -> None:
        self._paths = paths
        self._allowance = allowance
        self._put_off: list[Iterator[str]] = []

    def run(self, top: str, wanted: Globs, excluded: Globs) -> Iterator[str]:
        yield from self._inside(top, IgnoreRules.reaching(self._paths, top), wanted, excluded, 0)
        yield from chain.from_iterable(self._put_off)

    def _inside(
        self, folder: str, rules: IgnoreRules | None, wanted: Globs, excluded: Globs, depth: int
    ) -> Iterator[str]:
        """Yield the matches in a folder. An ignored folder has no `rules`."""
        listing = listing_at(self._paths, folder, depth)
        rules = rules and rules.with_own(listing)
        ignored = rules.ignored(listing) if rules else ()
        for name, kind in _timed(listing, self._allowance):
            here = wanted.at(name)
            goes_on = kind == "folder" and here.may_match_inside
            if not (here.matches or goes_on) or (excluded_here := excluded.at(name)).matches:
                continue
            path = os.path.join(folder, name)
            found = filter(partial(_reachable, self._paths), [path] * here.matches)
            inner = rules.inside(name) if rules and goes_on and name not in ignored else None
            below = self._inside(path, inner, here, excluded_here, depth + 1) if goes_on else ()
            if name in ignored:
                self._put_off.append(chain(found, below))
            else:
                yield from chain(found, below)


def listing_at(
    paths: Paths, folder: str, depth: int, unreadable: Callable[[str], None] | None = None
) -> dict[str, Kind]:
    """Return a folder's entries during a walk. An unreadable one below the top appears empty."""
    if depth > _MAX_DEPTH:
        raise Failure("too_large", f"A search goes at most {_MAX_DEPTH} folders deep.")
    try:
        return {} if paths.protection.hides(folder) else paths.view.listing(folder)
    except OSError:
        if depth == 0:
            raise
        if unreadable:
            unreadable(folder)
        return {}


def _timed(listing: dict[str, Kind], allowance: Allowance) -> Iterator[tuple[str, Kind]]:
    for entry in listing.items():
        # Stop the walk if the client cancels the call or disconnects.
        from_thread.check_cancelled()
        allowance.add_name()
        yield entry


def _reachable(paths: Paths, path: str) -> bool:
    try:
        paths.existing(path)
    except (Failure, OSError):
        return False
    return True
