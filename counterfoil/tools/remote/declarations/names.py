"""Turning a service's own names into names for tools."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

from counterfoil.registry.catalogue import MAX_NAME_CHARACTERS
from counterfoil.support.values import fingerprint

_DIGEST_CHARACTERS = 6


def portable_names(names: Iterable[str], taken: Collection[str], prefix: int) -> dict[str, str]:
    """Map each name to one that all clients accept, leaving room for `prefix` characters.

    The result does not depend on the order of `names`. A name that still collides is left out.
    """
    room = MAX_NAME_CHARACTERS - prefix
    plain = {name: snake_case(name) for name in names}
    uses = Counter(plain.values())
    chosen = {}
    for name, simple in plain.items():
        free = simple not in taken and (uses[simple] == 1 or simple == name)
        if not (free and 0 < len(simple) <= room):
            start = simple[: room - _DIGEST_CHARACTERS - 1].rstrip("_")
            simple = f"{start}_{fingerprint(name)[:_DIGEST_CHARACTERS]}".lstrip("_")
            if simple in taken or simple in uses:
                continue
        chosen[name] = simple
    return chosen


def snake_case(name: str) -> str:
    if re.fullmatch(r"[a-z0-9_]+", name):
        return name
    letters = "".join(
        c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c)
    )
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", letters).lower()
    return re.sub(r"[^a-z0-9]+", "_", words).strip("_")
