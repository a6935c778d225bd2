"""Working out what a call of `s3_put`, `s3_copy` or `s3_delete` would change."""

import mimetypes
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from anyio import to_thread

from counterfoil.backend import (
    AlreadyDone,
    Call,
    Change,
    Concern,
    EffectClass,
    Failure,
    Json,
    JsonObject,
    Relations,
)
from counterfoil.tools.buckets.definitions import (
    MAX_DELETED_OBJECTS,
    checked_key,
    checked_prefix,
    one_of,
)
from counterfoil.tools.buckets.records import (
    MAX_METADATA_BYTES,
    STAMP,
    Edit,
    Object,
    Record,
    blobs_of,
    digest,
    metadata_bytes,
)
from counterfoil.tools.buckets.store import Store, in_parallel
from counterfoil.tools.buckets.view import ERASES_VERSION, View

_MAX_GIVEN_METADATA_BYTES = MAX_METADATA_BYTES - 100  # The rest is for the stamp.
_FORECAST = "written by this draft"


async def prepare_call(view: View, call: Call) -> Change:
    work_out = {"s3_put": _put, "s3_copy": _copy, "s3_delete": _delete}[call.tool]
    summary, edits, sources = await to_thread.run_sync(work_out, view, call)
    basis = await _basis(call, [*(edit.before for edit in edits), *sources])
    why_not = await to_thread.run_sync(_why_irreversible, view, edits)
    build = partial(change_of, view, call.effect, summary, edits, why_not)
    concerns = (Concern("irreversible", f"it cannot be undone: {why_not}"),) if why_not else ()
    change = replace(await to_thread.run_sync(build), basis=basis, concerns=concerns)
    if "prefix" in call.arguments:
        return change
    reads = tuple(view.resource(source.key) for source in sources)
    return replace(change, relations=Relations(reads=reads))


def _why_irreversible(view: View, edits: Sequence[Edit]) -> str:
    for edit, erases in zip(edits, in_parallel(view.would_erase_version, edits), strict=True):
        if erases:
            return f"{edit.key} {ERASES_VERSION}"
    return view.why_not_saved([edit.before for edit in edits if edit.before])


def change_of(view: View, effect: str, summary: str, edits: Sequence[Edit], why_not: str) -> Change:
    """Stage some edits, and save what they replace unless `why_not` says why. This blocks."""
    record = Record(edits if why_not else view.saving(edits), view.versioned)
    view.stage(edits)
    only_replaces = all(edit.after for edit in edits)
    return Change(
        effect,
        EffectClass.IRREVERSIBLE if why_not else EffectClass.REVERSIBLE,
        summary,
        tuple(view.resource(edit.key) for edit in edits),
        undo=record.to_json(),
        blobs=record.blobs,
        measures={"files": len(edits), "bytes": record.size},
        already_done=AlreadyDone.NO,
        supersedes=blobs_of(edit.before for edit in record.edits) if only_replaces else None,
    )


async def _basis(call: Call, objects: Sequence[Object | None]) -> str:
    """Digest what a call relies on. An earlier step's object counts alike, forecast or real."""
    ours: set[str] = set()
    if any(item and item.stamp and item.modified for item in objects):
        for earlier in await call.history.earlier_in_draft():
            ours.update(e.after.mark for e in Record.from_json(earlier.undo).edits if e.after)

    def name(item: Object) -> Json:
        return item.key, item.mark if item.modified and item.mark not in ours else _FORECAST

    return digest([item and name(item) for item in objects])


_Edits = tuple[str, list[Edit], list[Object]]
"""A call's summary, its edits, and the objects that it only reads."""


def _put(view: View, call: Call) -> _Edits:
    given = call.arguments
    key = _new_key(view, given["key"])
    if one_of(given, "content", "file") == "content":
        data = given["content"].encode()
        blob, size, usual = view.put(data), len(data), "text/plain; charset=utf-8"
    else:
        blob, size, usual = call.files[0].digest, call.files[0].size, "application/octet-stream"
    guess, compression = mimetypes.guess_type(f"/{key}")
    content_type = given.get("content_type") or (guess if guess and not compression else usual)
    headers = {"ContentType": _header("content_type", content_type)}
    after = Object(key, size, headers, _metadata(given), given.get("tags", {}), blob=blob)
    (before,) = view.look([key])
    verb = "Replace" if before else "Create"
    return f"{verb} {key} ({size:,} bytes)", [Edit(key, before, after)], []


def _header(name: str, value: str) -> str:
    if not (value.isascii() and value.isprintable()):
        raise Failure("invalid_arguments", f"`{name}` takes one line of ASCII text.")
    return " ".join(value.split())


def _metadata(given: JsonObject) -> dict[str, str]:
    metadata = {}
    for name, value in given.get("metadata", {}).items():
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or name.lower() == STAMP:
            message = f"The metadata name {name!r} is reserved, or is not letters, digits and _.-"
            raise Failure("invalid_arguments", message)
        metadata[name.lower()] = _header(f"metadata.{name}", value)
    if metadata_bytes(metadata) > _MAX_GIVEN_METADATA_BYTES:
        raise Failure("too_large", f"`metadata` can take {_MAX_GIVEN_METADATA_BYTES:,} bytes.")
    return metadata


def _new_key(view: View, key: str) -> str:
    if checked_key(key).endswith("/"):
        hint = "A bucket needs no folders: write the objects that belong in it."
        raise Failure("invalid_arguments", f"{key} names a folder.", hint=hint)
    if (above := view.object_above(key)) and not view.look([key])[0]:
        message = f"{above} is an object, and some stores would turn it into the folder of {key}."
        raise Failure("invalid_arguments", message, hint="Choose another key.")
    return key


def _existing(view: View, key: str) -> Object:
    if (item := view.look([checked_key(key)])[0]) is None:
        raise missing(key)
    return item


def missing(key: str) -> Failure:
    return Failure("not_found", f"There is no object {key}.", hint="s3_list shows the keys.")


def _copy(view: View, call: Call) -> _Edits:
    key = _new_key(view, call.arguments["key"])
    if key == call.arguments["source"]:
        raise Failure("invalid_arguments", "`source` and `key` are the same.")
    source = _existing(view, call.arguments["source"])
    if source.obstacle:
        raise Failure("invalid_arguments", f"{source.key} {source.obstacle}.")
    after = replace(view.to_show(source), in_store=True, restores="", grants={})
    after = replace(after, source=[source.key, source.etag])
    (before,) = view.look([key])
    summary = f"Copy {source.key} {'over' if before else 'to'} {key} ({source.size:,} bytes)"
    return summary, [Edit(key, before, after)], [source]


def _delete(view: View, call: Call) -> _Edits:
    if one_of(call.arguments, "key", "prefix") == "key":
        item = _existing(view, call.arguments["key"])
        return f"Delete {item.key} ({item.size:,} bytes)", [Edit(item.key, item, None)], []
    prefix = call.arguments["prefix"]
    staged = [key for key in view.staged if key.startswith(prefix)]
    keys = {*sizes_to_delete(view.store, prefix), *staged}
    found = [item for item in view.look(sorted(keys)) if item]
    if not found:
        raise Failure("not_found", f"No key starts with {prefix}.", hint="s3_list shows the keys.")
    count = "1 object" if len(found) == 1 else f"{len(found):,} objects"
    summary = f"Delete {count} under {prefix} ({sum(item.size for item in found):,} bytes)"
    return summary, [Edit(item.key, item, None) for item in found], []


def sizes_to_delete(store: Store, prefix: str) -> dict[str, int]:
    """Return the size of each object under a prefix. Raises if one call cannot delete them all."""
    listing = islice(store.sizes(checked_prefix(prefix)), MAX_DELETED_OBJECTS + 1)
    sizes = {checked_key(key): size for key, size in listing}
    if len(sizes) > MAX_DELETED_OBJECTS:
        message = f"More than {MAX_DELETED_OBJECTS:,} keys start with {prefix}."
        raise Failure("too_large", message, hint="Use several longer prefixes.")
    return sizes
