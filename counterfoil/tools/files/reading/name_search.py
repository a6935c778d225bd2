"""`search_files`, which finds paths by a glob."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

from counterfoil.registry.contract import Reading
from counterfoil.support.errors import Failure
from counterfoil.support.paths import portable
from counterfoil.support.values import JsonObject, encodable
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.paging import page
from counterfoil.tools.files.reading.globs import Allowance, Globs
from counterfoil.tools.files.reading.ignore_rules import IgnoreRules
from counterfoil.tools.files.reading.listings import NO_MATCHES, folder_asked_for, listing_at, timed


def search_files(paths: Paths, arguments: JsonObject) -> Reading:
    allowance = Allowance()
    top, pattern = folder_asked_for(paths, arguments), arguments["pattern"]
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
    # In `*(1).jpg`, people mean real parentheses.
    literal = re.sub(r"(?<!\\)[()]", r"\\\g<0>", plain)
    wider = [f"**/{plain}", f"**/{literal}", *(f"**/{folders}{slash}*{part}*" for part in parts)]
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
        for name, kind in timed(listing, self._allowance):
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


def _reachable(paths: Paths, path: str) -> bool:
    try:
        paths.existing(path)
    except (Failure, OSError):
        return False
    return True
