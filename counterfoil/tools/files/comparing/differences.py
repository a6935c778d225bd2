"""The net change of a series of scripts, for each file."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from counterfoil.registry.comparison import Comparison, FileAction, FileDifference, Picture
from counterfoil.registry.contract import LostBlob
from counterfoil.registry.resources import Resource
from counterfoil.support.paths import is_folder
from counterfoil.support.values import size_text
from counterfoil.tools.files import diffs
from counterfoil.tools.files.access import credentials, masking
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.comparing.patches import Side, git_mode, section
from counterfoil.tools.files.comparing.secret_files import looks_secret
from counterfoil.tools.files.comparing.tracks import Track, follow
from counterfoil.tools.files.comparing.versions import Pair, Version, pairs_of
from counterfoil.tools.files.script import Script
from counterfoil.tools.files.text.encodings import decode_losslessly

# SVG is left out, since it can hold scripts. It is compared as text.
_PICTURES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".avif": "image/avif",
    ".bmp": "image/bmp",
    ".ico": "image/x-icon",
}


def compare_scripts(
    scripts: Mapping[str, Script], paths: Paths, wanted: Callable[[Resource], bool]
) -> Comparison:
    """Return the net change of the scripts, which are given by effect and oldest first."""
    tracks = follow(scripts, paths.view.blobs)
    ends = {end for track in tracks for end in (track.origin, track.path) if end}
    parents = set(map(os.path.dirname, ends))
    files = []
    for track in tracks:
        if not any(wanted(paths.resource(end)) for end in {track.origin, track.path} if end):
            continue
        if track.kind != "folder":
            files.append(_File(track, paths).difference())
        elif _action(track) in ("moved", "changed") or track.path not in parents:
            files.append(_folder(track, paths, ends))
    changed = (file for file in files if file.action != "changed" or file.patch or file.notes)
    # A change that was not saved has no ops. Neither has an undo that another one did for it.
    unexplained = [
        effect
        for effect, script in scripts.items()
        if script.is_observed and not (script.ops or script.chmods or script.takes_back)
    ]
    return Comparison(sorted(changed, key=lambda file: file.resource.name), (), unexplained)


def _action(track: Track) -> FileAction:
    if track.origin is None:
        return "created"
    return "deleted" if not track.exists else "changed" if track.origin == track.path else "moved"


def _outline(track: Track, paths: Paths) -> FileDifference:
    action, notes = _action(track), []
    old, new = track.old_mode, track.new_mode
    if track.origin and old is not None and new is not None and old != new and track.kind != "link":
        notes.append(f"Its mode changed from {old:o} to {new:o}.")
    source = paths.resource(str(track.origin)) if action == "moved" else None
    effects = list(track.effects)
    return FileDifference(
        paths.resource(track.path), source, action, track.kind, effects, notes=notes
    )


def _name_in_patch(paths: Paths, path: str) -> str:
    """Like `Paths.name`, but keeps the bytes that are not valid text."""
    depth = paths.name(path).count("/") + 1
    return "/".join(path.split(os.sep)[-depth:])


def _folder(track: Track, paths: Paths, listed: set[str]) -> FileDifference:
    outline = _outline(track, paths)
    if outline.action != "moved":
        return outline
    # Git moves only files, and the record of a move does not list them.
    renames = []
    place = next(filter(os.path.isdir, (track.path, str(track.origin))), None)
    for inner in _files_in(place, track.path, listed) if place else ():
        old, new = (_name_in_patch(paths, f"{top}{inner}") for top in (track.origin, track.path))
        if f"{track.origin}{inner}" not in listed and f"{track.path}{inner}" not in listed:
            renames.append(section(Side(old, ""), Side(new, ""), ""))
    note = "The files that moved with it are listed as they are now."
    if place is None:
        note = "It is no longer there, so the files that moved with it cannot be listed."
    return outline._replace(patch="".join(renames), notes=[*outline.notes, note])


def _files_in(place: str, known_as: str, listed: set[str], inner: str = "") -> Iterator[str]:
    """Yield the ends of the paths in a folder, outside folders that have a track of their own."""
    with suppress(OSError), os.scandir(place + inner) as found:
        for entry in sorted(found, key=lambda entry: entry.name):
            below = f"{inner}{os.sep}{entry.name}"
            if entry.name == ".git":
                continue
            if not is_folder(entry):
                yield below
            elif known_as + below not in listed:
                yield from _files_in(place, known_as, listed, below)


class _File:
    """Works out the difference of one file or link."""

    def __init__(self, track: Track, paths: Paths) -> None:
        self._track = track
        self._paths = paths
        self._notes: list[str] = []
        self._is_exact = ".git" not in _name_in_patch(paths, track.path).split("/")
        self._added = self._removed = 0

    def difference(self) -> FileDifference:
        track, outline = self._track, _outline(self._track, self._paths)
        try:
            pairs = pairs_of(track.stretches, self._paths.view.blobs)
        except LostBlob as lost:
            return outline._replace(notes=[f"It is not compared, since a saved copy is {lost}."])
        if len(pairs) > 1:
            self._notes.append(
                "Someone else changed the same lines in between, so the work is shown in parts."
            )
        versions = [version.data or b"" for pair in pairs for version in pair if version]
        names = filter(None, (track.origin, track.path))
        patch = "".join(self._sections(pairs))
        return outline._replace(
            patch=patch,
            is_exact=self._is_exact,
            added=self._added,
            removed=self._removed,
            notes=[*outline.notes, *dict.fromkeys(self._notes)],
            looks_secret=looks_secret(names, versions),
            picture=self._picture() if pairs else None,
        )

    def _picture(self) -> Picture | None:
        track = self._track
        media_type = _PICTURES.get(os.path.splitext(track.path)[1].lower())
        ends = track.stretches[0].before, track.stretches[-1].after
        saved = [node.content if node and node.kind == "file" else None for node in ends]
        is_shown = any(saved) and not track.is_masked
        return Picture(media_type, *saved) if media_type and is_shown else None

    def _sections(self, pairs: Sequence[Pair]) -> Iterator[str]:
        track = self._track
        name, mode = _name_in_patch(self._paths, track.origin or track.path), track.old_mode
        new_name = _name_in_patch(self._paths, track.path)
        if not pairs and track.origin and track.exists:
            old = Side(name, git_mode(track.kind, mode))
            yield section(old, Side(new_name, git_mode(track.kind, track.new_mode)), "")
        for before, after in pairs:
            source = before and Side(name, git_mode(before.node.kind, mode))
            target = after and Side(new_name, git_mode(after.node.kind, track.new_mode))
            steps: list[tuple[Side | None, Side | None, Pair]] = [(source, target, (before, after))]
            if before and after and before.node.kind != after.node.kind:
                steps = [(source, None, (before, None)), (None, target, (None, after))]
            for first, second, pair in steps:
                if (hunks := self._hunks(*pair)) is not None:
                    yield section(first, second, hunks)
                elif first and second:
                    yield section(first, second, "")
            name, mode = new_name, track.new_mode

    def _hunks(self, before: Version | None, after: Version | None) -> str | None:
        """Return the differing lines, or `None` if they cannot be shown."""
        old, new = (version.data if version else b"" for version in (before, after))
        hunks = None
        if old is not None and new is not None and (shown := self._masked(old, new)):
            first, second = map(decode_losslessly, shown)
            if first and second:
                self._is_exact &= first[1] == second[1] == "utf-8"
                hunks = diffs.differing_lines(first[0], second[0])
        if hunks is None:
            sizes = " to ".join(size_text(side.node.size) for side in (before, after) if side)
            self._notes.append(f"It is binary or too large to compare: {sizes}.")
            return None
        self._added += hunks.count("\n+")
        self._removed += hunks.count("\n-")
        return hunks

    def _masked(self, old: bytes, new: bytes) -> tuple[bytes, bytes] | None:
        """Return the contents as they may be shown, or `None` if they are too large to mask."""
        if not (self._track.is_masked or masking.applies(self._paths, self._track.path)):
            return old, new
        if max(len(old), len(new)) > credentials.MAX_MASKED_BYTES:
            return None
        hidden = credentials.masked(old), credentials.masked(new)
        if hidden == (old, new):
            return old, new
        self._is_exact = False
        self._notes.append("Its credentials are masked.")
        return hidden
