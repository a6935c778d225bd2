"""Reading files, with the same results as the reference filesystem server."""

import base64
import io
import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, Literal

from counterfoil.registry.contract import Call, Reading
from counterfoil.support.errors import Failure
from counterfoil.support.letter_case import exists
from counterfoil.support.values import JsonObject, clip, counted
from counterfoil.tools.files import diffs, syscalls
from counterfoil.tools.files.access import masking
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.last_seen import NO_FILE, version_of
from counterfoil.tools.files.nodes import system_errors
from counterfoil.tools.files.paging import ABOUT_OFFSET, PAGE_CHARACTERS, page
from counterfoil.tools.files.text import encodings
from counterfoil.tools.files.writing.writes import edited

MAX_MEDIA_BYTES = 8 * 1024 * 1024
_CHUNK_CHARACTERS = 32_768
_EPOCH = datetime.fromtimestamp(0, UTC)
_MEDIA_TYPES = {
    **{f".{name}": f"image/{name}" for name in ("png", "jpeg", "gif", "webp", "bmp")},
    **{f".{name}": f"audio/{name}" for name in ("wav", "ogg", "flac")},
    ".jpg": "image/jpeg",
    ".svg": "image/svg+xml",
    ".mp3": "audio/mpeg",
}


def read_text_file(paths: Paths, call: Call) -> Reading:
    arguments = call.arguments
    tail, offset = arguments.get("tail"), arguments.get("offset", 0)
    first, last = _range_asked_for(arguments)
    if (first > 1 or last or tail) and offset % PAGE_CHARACTERS:
        raise Failure(
            "invalid_arguments",
            f"offset={offset} is not a next_offset. {ABOUT_OFFSET}",
            hint="For lines in the middle of a file, give start_line and end_line.",
        )
    path, version = _about_to_read(paths, call.situation.caller, arguments["path"])
    chunks = _decoded(paths, path, arguments["path"], arguments.get("encoding"), tail)
    part = _Part()
    if first > 1:
        chunks = _from_line(chunks, first, part)
    if last:
        chunks = _head(chunks, last - first + 1, part)
    found = page(_tail(chunks, tail) if tail else chunks, arguments)
    shown, start, end = found.value["content"], part.start + offset, None
    if tail and (offset or "next_offset" in found.value or shown.count("\n") + 1 == tail):
        start = end = 0
    elif part.is_cut or "next_offset" in found.value:
        # The line feed after the last line of a part is not shown.
        end = start + len(shown) + ("next_offset" not in found.value)
    _note_read(paths, call.situation.caller, path, version, start, end)
    return found


@dataclass
class _Part:
    """Where some lines are in their file. It is known once they have been read."""

    start: int = 0
    """How many characters come before them."""
    is_cut: bool = False
    """More text follows them."""


def _range_asked_for(arguments: JsonObject) -> tuple[int, int | None]:
    """Return the first and last line to read, counted from 1. An option that is 0 is not given."""
    head, tail, first, last = map(arguments.get, ("head", "tail", "start_line", "end_line"))
    if sum(map(bool, (head, tail, first or last))) > 1:
        raise Failure("invalid_arguments", "Give head, or tail, or start_line and end_line.")
    if first and last and last < first:
        raise Failure("invalid_arguments", f"end_line={last} is before start_line={first}.")
    return first or 1, last or head


def _about_to_read(paths: Paths, reader: str, given: str) -> tuple[str, str]:
    """Return a file's real path and version.

    The version is taken before the read, so that a save during the read counts as unseen.
    """
    try:
        path = paths.existing(given, "file")
    except Failure as failure:
        if failure.code == "not_found" and not exists(missing := paths.resolve(given)):
            paths.last_seen.note_read(reader, missing, NO_FILE, 0, None)
        raise
    return path, version_of(paths.view, path)


def _note_read(
    paths: Paths, reader: str, path: str, version: str, start: int, end: int | None
) -> None:
    """Record a read under the file's path on disk. A draft may move it, or have yet to write it."""
    if origin := paths.view.origin(path):
        paths.last_seen.note_read(reader, origin, version, start, end)
    else:
        paths.last_seen.note_staged(reader, path, version)


def _decoded(
    paths: Paths, path: str, given: str, named: str | None, tail: int | None = None
) -> Iterator[str]:
    with masking.opened(paths, path, given) as source:
        encoding = encodings.choose_encoding(source.read(4), named)
        source.seek(_start_of_tail(source, tail) if tail and "\n".encode(encoding) == b"\n" else 0)
        reader = io.TextIOWrapper(source, encoding, newline="")
        try:
            while chunk := reader.read(_CHUNK_CHARACTERS):
                yield chunk
        except UnicodeError:
            raise encodings.not_text(path, encoding) from None


def _start_of_tail(source: BinaryIO, lines: int) -> int:
    """Find where the last lines start. It searches backwards, so a huge log is not read whole."""
    position = source.seek(0, os.SEEK_END)
    while position > 0:
        length = min(position, _CHUNK_CHARACTERS)
        position = source.seek(position - length)
        before, *after = source.read(length).rsplit(b"\n", min(lines, length))
        if (lines := lines - len(after)) == 0:
            return position + len(before) + 1
    return 0


def _from_line(chunks: Iterator[str], first: int, part: _Part) -> Iterator[str]:
    """Yield the text from the start of a line. Raises if the text has no such line."""
    feeds, is_unended = 0, False
    for chunk in chunks:
        to_skip = first - 1 - feeds
        if (inside := chunk.count("\n")) >= to_skip and (rest := chunk.split("\n", to_skip)[-1]):
            part.start += len(chunk) - len(rest)
            yield rest
            yield from chunks
            return
        part.start += len(chunk)
        feeds, is_unended = feeds + inside, not chunk.endswith("\n")
    lines = counted(feeds + is_unended, "line")
    raise Failure("invalid_arguments", f"start_line={first} is past the end: the file has {lines}.")


def _head(chunks: Iterator[str], lines: int, part: _Part) -> Iterator[str]:
    """Yield the first lines, without the line feed after the last of them."""
    held = ""
    for chunk in chunks:
        parts = chunk.split("\n")
        if len(parts) > lines:
            part.is_cut = any(parts[lines:]) or bool(next(chunks, ""))
            yield held + "\n".join(islice(parts, lines))
            return
        lines -= len(parts) - 1
        yield held + chunk.removesuffix("\n")
        held = "\n" if chunk.endswith("\n") else ""


def _tail(chunks: Iterator[str], lines: int) -> Iterator[str]:
    """Yield what follows the last `lines` line feeds. A final one counts, as in the reference."""
    kept: deque[tuple[str, int]] = deque()
    feeds = 0
    for chunk in chunks:
        kept.append((chunk, chunk.count("\n")))
        feeds += kept[-1][1]
        while feeds - kept[0][1] >= lines:
            feeds -= kept.popleft()[1]
        if len(kept) * _CHUNK_CHARACTERS > encodings.MAX_TEXT_BYTES:
            raise Failure(
                "too_large", "Those lines are too long.", hint="Read with offset instead."
            )
    whole = "".join(chunk for chunk, _ in kept).replace("\r\n", "\n")
    yield "\n".join(whole.split("\n")[-lines:])


def read_multiple_files(paths: Paths, call: Call) -> Reading:
    offset = call.arguments.get("offset", 0)
    position = 0

    def text_of(given: str) -> Iterator[str]:
        path, version = _about_to_read(paths, call.situation.caller, given)
        chunks = _decoded(paths, path, given, call.arguments.get("encoding"))
        first = next(chunks, "")
        yield f"{given}:\n"
        start, end = offset - position, offset + PAGE_CHARACTERS - position
        length = 0
        for chunk in chain([first], chunks):
            length += len(chunk)
            # Record this before yielding, because a full page never resumes the generator.
            if length > end > 0:
                _note_read(paths, call.situation.caller, path, version, start, end)
            yield chunk
        if start <= length <= end:
            _note_read(paths, call.situation.caller, path, version, start, None)
        yield "\n"

    def pieces() -> Iterator[str]:
        for index, given in enumerate(call.arguments["paths"]):
            yield "\n---\n" if index else ""
            try:
                with system_errors():
                    yield from text_of(given)
            except Failure as failure:
                yield f"{clip(given, 1000)}: Error - {failure.message} {failure.hint}".rstrip()

    def counted_pieces() -> Iterator[str]:
        nonlocal position
        for piece in pieces():
            position += len(piece)
            yield piece

    return page(counted_pieces(), call.arguments)


def read_media_file(paths: Paths, call: Call) -> Reading:
    path, version = _about_to_read(paths, call.situation.caller, call.arguments["path"])
    with masking.opened(paths, path, call.arguments["path"]) as source:
        data = source.read(MAX_MEDIA_BYTES + 1)
    if len(data) > MAX_MEDIA_BYTES:
        raise Failure("too_large", f"{path} is over the {MAX_MEDIA_BYTES >> 20} MiB media limit.")
    _note_read(paths, call.situation.caller, path, version, 0, None)
    encoded = base64.b64encode(data).decode()
    block: JsonObject
    if media_type := _MEDIA_TYPES.get(os.path.splitext(path)[1].lower()):
        block = {"type": media_type.partition("/")[0], "data": encoded, "mimeType": media_type}
    else:
        resource = {"uri": Path(path).as_uri(), "mimeType": "application/octet-stream"}
        block = {"type": "resource", "resource": {**resource, "blob": encoded}}
    return Reading({"content": [block]}, media=block)


def get_file_info(paths: Paths, arguments: JsonObject) -> Reading:
    path = paths.existing(arguments["path"])
    node, origin = paths.view.node(path), paths.view.origin(path)
    assert node is not None
    info = os.stat(origin) if origin else None
    facts = {
        "size": info.st_size if info else node.size,
        "created": _moment(syscalls.birth_time(origin) if origin else None),
        "modified": _moment(info and info.st_mtime),
        "accessed": _moment(info and info.st_atime),
        "isDirectory": str(node.kind == "folder").lower(),
        "isFile": str(node.kind == "file").lower(),
        "permissions": "unknown" if node.mode is None else f"{node.mode & 0o777:03o}",
    }
    return page(["\n".join(f"{name}: {value}" for name, value in facts.items())], arguments)


def _moment(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    # Imported here, because only this tool needs the names of time zones.
    from babel import dates

    # On Windows, `fromtimestamp` takes no time before 1970.
    moment = (_EPOCH + timedelta(seconds=seconds)).astimezone(dates.LOCALTZ)
    # In Ireland it is winter that counts as the shifted season, so the offsets are compared.
    offsets = [(moment + timedelta(days)).utcoffset() or timedelta() for days in (0, -150, 150)]
    is_summer = offsets[0] > min(offsets)
    variant: Literal["daylight", "standard"] = "daylight" if is_summer else "standard"
    zone = dates.get_timezone_name(moment, locale="en_US", zone_variant=variant)
    return f"{moment:%a %b %d %Y %H:%M:%S GMT%z} ({zone})"


def preview_edit(paths: Paths, arguments: JsonObject) -> Reading:
    """Answer an `edit_file` call that has `dryRun` set."""
    path = paths.existing(arguments["path"], "file")
    diff = diffs.fenced(path, *edited(paths, path, arguments))
    if len(diff) > PAGE_CHARACTERS:
        diff = f"{diff[:PAGE_CHARACTERS]}\n[The diff is cut here. Preview fewer edits at a time.]"
    return Reading({"content": diff}, diff)
