"""Reducing the stretches of a file's track to as few pairs of versions as possible."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from counterfoil.registry.contract import Blobs
from counterfoil.support.values import digest_of
from counterfoil.tools.files.comparing.tracks import Stretch
from counterfoil.tools.files.merging.three_way import MAX_MERGE_BYTES, Unmergeable, merge
from counterfoil.tools.files.nodes import Node, same_contents


class Version(NamedTuple):
    """A file or a link. `data` is `None` if the file is too large to compare."""

    node: Node
    data: bytes | None


Pair = tuple[Version | None, Version | None]


def pairs_of(stretches: Sequence[Stretch], blobs: Blobs) -> list[Pair]:
    """Return versions whose differences are the stretches' work alone. Raises `LostBlob`.

    There is more than one pair only if someone else changed the same lines between two stretches.
    """
    pairs: list[Pair] = []
    for before, after in (stretch for stretch in stretches if not same_contents(*stretch)):
        later = _load(before, blobs), _load(after, blobs)
        if pairs and (joined := _join(pairs[-1], later)):
            pairs[-1] = joined
        else:
            pairs.append(later)
    return [
        (old, new) for old, new in pairs if not same_contents(old and old.node, new and new.node)
    ]


def _load(node: Node | None, blobs: Blobs) -> Version | None:
    if node is None:
        return None
    if node.kind != "file":
        return Version(node, node.content.encode(errors="surrogateescape"))
    if node.size > MAX_MERGE_BYTES:
        return Version(node, None)
    with blobs.open(node.content) as source:
        return Version(node, source.read())


def _join(earlier: Pair, later: Pair) -> Pair | None:
    """Make one change of two, although someone else changed the file between them."""
    (first, left), (found, last) = earlier, later
    # Best is the later change on top of the earlier, which starts from where the work started.
    if ended := _merged(found, left, last):
        return first, ended
    # Otherwise the other person's change is made part of the start.
    if began := _merged(left, first, found):
        return began, last
    if last is None or (first is None and found is None):
        return later
    return None


def _merged(base: Version | None, ours: Version | None, theirs: Version | None) -> Version | None:
    texts = [
        version.data
        for version in (base, ours, theirs)
        if version and version.node.kind == "file" and version.data is not None
    ]
    if ours and len(texts) == 3:
        with suppress(Unmergeable):
            data = merge(*texts)
            return Version(ours.node._replace(content=digest_of(data), size=len(data)), data)
    return None
