"""Refusing a `write_file` that would discard text which the agent has not read."""

from counterfoil.support.errors import Failure
from counterfoil.tools.files.last_seen import NO_FILE, Seen
from counterfoil.tools.files.nodes import Node
from counterfoil.tools.files.paging import CUT_NOTICE, PAGE_CHARACTERS
from counterfoil.tools.files.text import encodings, similarity
from counterfoil.tools.files.view import View

_USE_AN_EDIT = "To change part of it, use edit_file, which keeps the rest."


def refuse_cut_notice(path: str, start: bytes, content: str) -> None:
    """Refuse content that newly includes the notice at the end of a partial read."""
    if CUT_NOTICE.search(content) and not CUT_NOTICE.search(encodings.decode_start(start) or ""):
        raise Failure(
            "invalid_arguments",
            f"The content for {path} holds the notice that ends a cut page, so it is only part of "
            "the file that was read.",
            hint=f"Read the rest with `offset`, and leave the notice out. {_USE_AN_EDIT}",
        )


def refuse_unseen(view: View, path: str, old: Node, content: str, seen: Seen) -> None:
    """Refuse a write over a file that changed since the agent read it, or that it read in part."""
    if not seen.knows(old):
        what = "was created" if seen.version == NO_FILE else "has been changed"
        raise Failure(
            "stale",
            f"{path} {what} since you last read it, and this write would discard that.",
            hint=f"Read it again, and write a version that keeps the changes. {_USE_AN_EDIT}",
        )
    if seen.cut_at is not None and seen.is_version_of(old):
        text = encodings.decode_start(view.read_start(path, similarity.COMPARED_BYTES)) or ""
        own, first_page = similarity.sample(content), similarity.sample(text[:PAGE_CHARACTERS])
        # Content that is like neither the first page nor any other part is meant to replace all.
        if similarity.resembles(content, first_page) or (own and similarity.resembles(text, own)):
            more = f"with offset={seen.cut_at}" if seen.cut_at else "from its start"
            raise Failure(
                "invalid_arguments",
                f"You have read only part of {path}, and this write would discard the rest.",
                hint=f"{_USE_AN_EDIT} Or first read it to the end, {more}.",
            )
