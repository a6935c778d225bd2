"""Rendering changes to files as diffs, for a person or a model."""

from collections.abc import Callable, Iterator

from rapidfuzz.distance import Postfix, Prefix

from counterfoil.registry.contract import Blobs, LostBlob
from counterfoil.registry.resources import enclosing
from counterfoil.support.paths import portable
from counterfoil.support.values import encodable
from counterfoil.tools.files.access import credentials
from counterfoil.tools.files.access.script_masks import ScriptMasks
from counterfoil.tools.files.merging.three_way import MAX_MERGE_BYTES
from counterfoil.tools.files.nodes import Node
from counterfoil.tools.files.script import Op, Script
from counterfoil.tools.files.text.encodings import decode_losslessly, split_lines
from counterfoil.tools.files.text.hunks import Hunk, hunks

MAX_COMPARED_LINES = 1_000_000
"""The most lines that are compared, counted from the first difference to the last."""

_CONTEXT_LINES = 4
_KEPT_LINES = 100
_MAX_COMPARED_FILES = 50


def unified(path: str, old: bytes, new: bytes) -> str:
    """Return a unified diff of one file, or only its sizes if it is binary or too large."""
    fits = max(len(old), len(new)) <= MAX_MERGE_BYTES
    before, after = (decode_losslessly(old), decode_losslessly(new)) if fits else (None, None)
    header = f"--- {path}\toriginal\n+++ {path}\tmodified\n"
    not_compared = f"{header}Not compared: {len(old):,} bytes before, {len(new):,} after.\n"
    if before is None or after is None:
        return not_compared
    body = differing_lines(before[0], after[0])
    return not_compared if body is None else encodable(header + body.replace("\r\n", "\n"))


def differing_lines(old: str, new: str) -> str | None:
    """Return the hunks of a unified diff, or `None` if there are too many lines to compare."""
    compared = _compared(old, new)
    return "".join(_shown(*compared)) if compared else None


def sections(old: str, new: str) -> list[list[Hunk]]:
    """Return the differences under each `@@` of a diff. Texts too long to compare have none."""
    _, groups, skipped = _compared(old, new) or ([], [], 0)
    return [[Hunk(a + skipped, b + skipped, lines) for a, b, lines in group] for group in groups]


def _compared(old: str, new: str) -> tuple[list[str], list[list[Hunk]], int] | None:
    """Return some of the old lines, their grouped differences, and how many lines come before."""
    skipped, first, second = _differing_parts(old, new)
    if max(first.count("\n"), second.count("\n")) > MAX_COMPARED_LINES:
        return None
    lines, groups = split_lines(first), list[list[Hunk]]()
    for hunk in hunks(lines, split_lines(second)):
        if not groups or hunk.start - groups[-1][-1].end > 2 * _CONTEXT_LINES:
            groups.append([])
        groups[-1].append(hunk)
    return lines, groups, skipped


def _differing_parts(old: str, new: str) -> tuple[int, str, str]:
    """Trim most of the lines that both texts start and end with.

    Returns the number of lines trimmed from the start, and what is left of each text.
    """
    same_start = Prefix.similarity(old, new)
    same_end = min(Postfix.similarity(old, new), min(len(old), len(new)) - same_start)
    start, end = same_start, len(old) - same_end
    for _ in range(_KEPT_LINES):
        start = old.rfind("\n", 0, max(start - 1, 0)) + 1
        end = old.find("\n", end) + 1 or len(old)
    return old.count("\n", 0, start), old[start:end], new[start : end + len(new) - len(old)]


def fenced(path: str, old: bytes, new: bytes) -> str:
    """Return a diff in a Markdown fence, as the reference filesystem server does for an edit."""
    diff = f"Index: {encodable(path)}\n{'=' * 67}\n{unified(path, old, new)}"
    fence = "```"
    while fence in diff:
        fence += "`"
    return f"{fence}diff\n{diff}{fence}\n\n"


def _shown(lines: list[str], groups: list[list[Hunk]], skipped: int) -> Iterator[str]:
    shift = 0
    for group in groups:
        start = position = max(group[0].start - _CONTEXT_LINES, 0)
        end = min(group[-1].end + _CONTEXT_LINES, len(lines))
        growth = sum(len(hunk.lines) - (hunk.end - hunk.start) for hunk in group)
        length = end - start
        number = skipped + start
        yield f"@@ -{_range(number, length)} +{_range(number + shift, length + growth)} @@\n"
        for hunk in (*group, Hunk(end, end, ())):
            yield from (_line(" ", line) for line in lines[position : hunk.start])
            yield from (_line("-", line) for line in lines[hunk.start : hunk.end])
            yield from (_line("+", line) for line in hunk.lines)
            position = hunk.end
        shift += growth


def _range(start: int, length: int) -> str:
    return f"{start + bool(length)},{length}"


def _line(sign: str, line: str) -> str:
    return sign + line if line.endswith("\n") else f"{sign}{line}\n\\ No newline at end of file\n"


def script_diff(script: Script, blobs: Blobs, is_settings: Callable[[str], bool]) -> str:
    """Describe each op of a script, with diffs of the files unless there are very many.

    `is_settings` says whether a path is subject to masking today.
    """
    compare = len(script.ops) <= _MAX_COMPARED_FILES
    staged = (f"restore git's index for {n}\n" for names in script.restaged.values() for n in names)
    masks = ScriptMasks(script, blobs, is_settings)
    # However many ops there are, later work that is overwritten must be seen, so it comes first.
    tops = set() if compare else set(map(portable, script.overwritten))
    forced = [op for op in script.ops if tops and _is_among(portable(op.path), tops)]
    first = {op.path for op in forced[:_MAX_COMPARED_FILES]}
    shown = (
        _show_op(op, blobs, compare or op.path in first, masks)
        for op in sorted(script.ops, key=lambda op: op.path not in first)
    )
    modes = (f"change mode of {n} from {a:o} to {b:o}\n" for n, (a, b) in script.chmods.items())
    return encodable("".join((*shown, *modes, *staged)))


def _is_among(key: str, tops: set[str]) -> bool:
    return key in tops or not tops.isdisjoint(enclosing(key))


def _show_op(op: Op, blobs: Blobs, compare: bool, masks: ScriptMasks) -> str:
    if op.source is not None:
        return f"move {op.source} to {op.path}\n"
    node = op.after or op.before
    assert node is not None
    verb = "remove" if op.after is None else "create" if op.before is None else "rewrite"
    detail = {"link": f" -> {node.content}", "file": f" ({node.size:,} bytes)"}.get(node.kind, "")
    headline = f"{verb} {node.kind} {op.path}{detail}\n"
    largest = max(side.size for side in (op.before, op.after) if side)
    if node.kind != "file" or not compare:
        return headline
    is_masked = masks.hides(op)
    is_settings = is_masked or masks.is_settings(op.path)
    if largest > (credentials.MAX_MASKED_BYTES if is_masked else MAX_MERGE_BYTES):
        return headline
    try:
        old, new = (saved_contents(node, blobs) for node in (op.before, op.after))
    except LostBlob as lost:
        return f"{headline}Not compared: a saved copy is {lost}.\n"
    # Only a command can have changed a file that already held credentials.
    if is_settings and ((hidden := credentials.masked(old)) != old or is_masked):
        old, new = hidden, credentials.masked(new)
    return headline + unified(op.path, old, new)


def saved_contents(node: Node | None, blobs: Blobs) -> bytes:
    """Read the saved copy of a file. `None` gives no bytes. Raises `LostBlob`."""
    if node is None:
        return b""
    with blobs.open(node.content) as source:
        return source.read()
