"""`s3_list`, `s3_get`, and the dry run of `s3_delete`. Every call blocks."""

import codecs
import json

from counterfoil.backend import Call, Failure, Json, JsonObject, Reading
from counterfoil.tools.buckets.calls import missing, sizes_to_delete
from counterfoil.tools.buckets.definitions import checked_key, checked_prefix, one_of
from counterfoil.tools.buckets.store import Store

# A longer result would be cut, and its cursor would then skip what was cut.
_PAGE_BYTES = 20_000
_DEFAULT_LIMIT = 100
_SAMPLE_KEYS = 20


def read(store: Store, call: Call) -> Reading:
    answer = {"s3_list": _list, "s3_get": _get, "s3_delete": _count}[call.tool]
    value = answer(store, call.arguments)
    facts = _json({name: each for name, each in value.items() if name != "text"})
    return Reading(value, f"{facts}\n{value['text']}" if "text" in value else facts)


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def _list(store: Store, given: JsonObject) -> JsonObject:
    query: dict[str, Json] = {"Prefix": checked_prefix(given.get("prefix", ""))}
    if not given.get("recursive"):
        query["Delimiter"] = "/"
    if "cursor" in given:
        query["ContinuationToken"] = given["cursor"]
    limit = int(given.get("limit", _DEFAULT_LIMIT))
    while True:
        reply = store.ask("list_objects_v2", MaxKeys=limit, **query)
        page: JsonObject = {
            "objects": [
                {"key": o["Key"], "size": o["Size"], "modified": o["LastModified"].isoformat()}
                for o in reply.get("Contents", ())
            ],
            "folders": [each["Prefix"] for each in reply.get("CommonPrefixes", ())],
            **({"next_cursor": reply["NextContinuationToken"]} if reply["IsTruncated"] else {}),
        }
        if limit == 1 or len(_json(page)) <= _PAGE_BYTES:
            return page
        limit = max(1, limit // 2)


def _get(store: Store, given: JsonObject) -> JsonObject:
    if (item := store.look(checked_key(given["key"]))) is None:
        raise missing(given["key"])
    if (start := int(given.get("offset", 0))) > item.size:
        raise Failure("invalid_arguments", f"{item.key} has only {item.size:,} bytes.")
    facts = {
        "key": item.key,
        "size": item.size,
        "modified": item.modified,
        "version": item.version or None,
        "content_type": item.headers.get("ContentType"),
        "metadata": item.metadata,
        "tags": item.tags,
    }
    end = min(start + _PAGE_BYTES, item.size)
    data = b"".join(store.contents(item, Range=f"bytes={start}-{end - 1}")) if start < end else b""
    try:
        # The decoder holds back a character that the page's end has split.
        text = codecs.getincrementaldecoder("utf-8")().decode(data, final=end == item.size)
    except UnicodeDecodeError:
        return {**facts, "binary": True}
    more = {"next_offset": start + len(text.encode())} if end < item.size else {}
    return {**facts, **more, "text": text}


def _count(store: Store, given: JsonObject) -> JsonObject:
    if one_of(given, "key", "prefix") == "key":
        item = store.look(checked_key(given["key"]), briefly=True)
        sizes = {item.key: item.size} if item else {}
    else:
        sizes = sizes_to_delete(store, given["prefix"])
    return {"objects": len(sizes), "bytes": sum(sizes.values()), "first": [*sizes][:_SAMPLE_KEYS]}
