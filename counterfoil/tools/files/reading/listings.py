"""Listing folders, with the same results as the reference filesystem server."""

import json
import os
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import ROUND_HALF_UP, Decimal

from anyio import from_thread

from counterfoil.registry.contract import Reading
from counterfoil.support.errors import Failure
from counterfoil.support.values import JsonObject
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.nodes import Kind
from counterfoil.tools.files.paging import page
from counterfoil.tools.files.reading.globs import Allowance, Globs

NO_MATCHES = "No matches found"
_MAX_DEPTH = 200
# The Unicode collation algorithm sorts these in this order, before digits and letters.
_PUNCTUATION = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"


def list_allowed_directories(paths: Paths, arguments: JsonObject) -> Reading:
    roots = (root if paths.view.kind(root) else f"{root} (not there now)" for root in paths.roots)
    return page(["\n".join(("Allowed directories:", *roots))], arguments)


def folder_asked_for(paths: Paths, arguments: JsonObject) -> str:
    """Return the folder to list. As in the reference, an empty path is the first root."""
    return paths.existing(arguments["path"] or ".", "folder")


def list_directory(paths: Paths, arguments: JsonObject) -> Reading:
    listing = paths.view.listing(folder_asked_for(paths, arguments))
    return page(["\n".join(f"{_tag(kind)} {name}" for name, kind in listing.items())], arguments)


def list_directory_with_sizes(paths: Paths, arguments: JsonObject) -> Reading:
    folder = folder_asked_for(paths, arguments)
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
        for name, kind in timed(listing_at(paths, folder, depth), allowance):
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

    top = folder_asked_for(paths, arguments)
    return page(pieces(top, Globs.at_top(patterns, allowance), 0), arguments)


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


def timed(listing: dict[str, Kind], allowance: Allowance) -> Iterator[tuple[str, Kind]]:
    for entry in listing.items():
        # Stop the walk if the client cancels the call or disconnects.
        from_thread.check_cancelled()
        allowance.add_name()
        yield entry
