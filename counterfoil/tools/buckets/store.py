"""The requests that read a bucket. Every call blocks."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TypeVar

from botocore.exceptions import BotoCoreError, ClientError

from counterfoil.backend import Failure, Json
from counterfoil.tools.buckets.client import CONNECTIONS, new_clients
from counterfoil.tools.buckets.records import STAMP, Object
from counterfoil.tools.buckets.settings import BucketSettings

T = TypeVar("T")
R = TypeVar("R")

_HEADERS = (
    "CacheControl",
    "ContentDisposition",
    "ContentEncoding",
    "ContentLanguage",
    "ContentType",
    "ServerSideEncryption",
    "SSEKMSKeyId",
    "StorageClass",
    "WebsiteRedirectLocation",
)
_GRANTS = {
    "FULL_CONTROL": "GrantFullControl",
    "READ": "GrantRead",
    "READ_ACP": "GrantReadACP",
    "WRITE_ACP": "GrantWriteACP",
}
_NOT_IMPLEMENTED = (405, 501)
_CHUNK_BYTES = 1024 * 1024


def in_parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map over items on several connections. After an exception, no more are begun."""
    if len(items) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(CONNECTIONS) as threads:
        return list(threads.map(work, items))


def status_of(error: ClientError) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])


def described(error: BotoCoreError | ClientError) -> str:
    """Word an error without the server's own message, which may quote a credential."""
    if isinstance(error, BotoCoreError):
        return f"the request failed ({type(error).__name__})"
    code = error.response["Error"].get("Code", "")
    answer = dict.fromkeys(filter(None, (str(status_of(error)), code)))
    return f"the store answered {error.operation_name} with {' '.join(answer)}"


class Store:
    """One bucket. A request that fails raises a `Failure`."""

    def __init__(self, settings: BucketSettings) -> None:
        self.settings = settings
        self._client, self.client_for_writes = new_clients(settings)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            message = f"{self.settings.target} cannot be read: {described(error)}."
            is_refusal = isinstance(error, ClientError) and status_of(error) in (401, 403)
            hint = "A person can check the bucket's credentials and their permissions."
            raise Failure("unavailable", message, hint=hint if is_refusal else "") from None

    def ask(self, operation: str, *, unless: Sequence[int] = (), **parameters: Json) -> Json:
        """Return the reply to a read, or None if its status is one of those in `unless`."""
        with self._explaining():
            try:
                return getattr(self._client, operation)(Bucket=self.settings.bucket, **parameters)
            except ClientError as error:
                is_bucket_missing = error.response["Error"].get("Code") == "NoSuchBucket"
                if status_of(error) in unless and not is_bucket_missing:
                    return None
                raise

    def keeps_versions(self) -> bool:
        """Whether versioning is on. If the store will not say, it is safe to assume that not."""
        reply = self.ask("get_bucket_versioning", unless=(403, *_NOT_IMPLEMENTED))
        return bool(reply) and reply.get("Status") == "Enabled"

    def look(self, key: str, version: str = "", *, with_tags: bool = True) -> Object | None:
        """Describe what a key holds now, or one version of it."""
        head = self.ask("head_object", unless=(404,), **place_of(key, version))
        # Stores that are built on folders answer for a folder as if it were an object.
        if not head or not (etag := head.get("ETag", "").strip('"')):
            return None
        if key.endswith("/") and next(self.sizes(key, page=1), ("", 0))[0] != key:
            return None
        headers = {name: head[name] for name in _HEADERS if head.get(name)}
        if expires := head.get("ExpiresString"):
            headers["Expires"] = expires
        metadata = {name.lower(): value for name, value in head["Metadata"].items()}
        stamp, tagging = metadata.pop(STAMP, ""), None
        version = head.get("VersionId", "")
        if with_tags:
            place = place_of(key, version)
            tagging = self.ask("get_object_tagging", unless=(404, *_NOT_IMPLEMENTED), **place)
        return Object(
            key,
            head["ContentLength"],
            headers,
            metadata,
            {tag["Key"]: tag["Value"] for tag in (tagging or {}).get("TagSet", ())},
            etag=etag,
            version=version,
            modified=head["LastModified"].isoformat(),
            stamp=stamp,
            obstacle=_obstacle(head, [*headers.values(), *metadata, *metadata.values()]),
        )

    def with_grants(self, item: Object) -> Object:
        """Add an object's access list, if the store has those and the credentials may read it."""
        unless = (400, 403, 404, *_NOT_IMPLEMENTED)
        reply = self.ask("get_object_acl", unless=unless, **place_of(item.key, item.version)) or {}
        owner, grantees = f'id="{reply.get("Owner", {}).get("ID", "")}"', dict[str, list[str]]()
        for grant in reply.get("Grants", ()):
            who = grant.get("Grantee", {})
            if parameter := _GRANTS.get(grant["Permission"]):
                name = f'uri="{who["URI"]}"' if "URI" in who else f'id="{who.get("ID", "")}"'
                grantees.setdefault(parameter, []).append(name)
        if {name for names in grantees.values() for name in names} <= {owner, 'id=""'}:
            return item
        return replace(item, grants={kind: ", ".join(sorted(grantees[kind])) for kind in grantees})

    def contents(self, item: Object, **more: str) -> Iterator[bytes]:
        """Stream an object's contents. Raises `conflict` if it has changed since it was seen."""
        place = place_of(item.key, item.version)
        reply = self.ask("get_object", unless=(404, 412), IfMatch=f'"{item.etag}"', **place, **more)
        if reply is None:
            message = f"Someone changed {item.key} while it was being read."
            raise Failure("conflict", message, hint="Try again.")
        with self._explaining(), closing(reply["Body"]) as body:
            yield from body.iter_chunks(_CHUNK_BYTES)

    def _pages(self, operation: str, prefix: str, page: int) -> Iterator[Json]:
        with self._explaining():
            yield from self._client.get_paginator(operation).paginate(
                Bucket=self.settings.bucket, Prefix=prefix, PaginationConfig={"PageSize": page}
            )

    def sizes(self, prefix: str, page: int = 1000) -> Iterator[tuple[str, int]]:
        """Yield the key and the size of each object under a prefix."""
        for reply in self._pages("list_objects_v2", prefix, page):
            yield from ((each["Key"], each["Size"]) for each in reply.get("Contents", ()))

    def look_at_all(self, keys: Sequence[str]) -> list[Object | None]:
        """Like `look`, but one listing finds the keys that hold nothing."""
        if len(keys) < 2:
            return [self.look(key) for key in keys]
        wanted = set(keys)
        held = {key for key, _ in self.sizes(_shared_start(keys)) if key in wanted}
        return in_parallel(lambda key: self.look(key) if key in held else None, keys)

    def versions(self, keys: Sequence[str]) -> dict[str, list[str]]:
        """Return the ids of each key's versions, newest first, without its delete markers."""
        found: dict[str, list[str]] = {key: [] for key in keys}
        # A key comes before all those that start with it, of which there may be millions.
        is_alone = len(keys) == 1
        page = 100 if is_alone else 1000
        for reply in self._pages("list_object_versions", _shared_start(keys), page):
            for each in reply.get("Versions", ()):
                found.get(each["Key"], []).append(each["VersionId"])
            if is_alone and reply.get("NextKeyMarker") != keys[0]:
                break
        return found


def _shared_start(keys: Sequence[str]) -> str:
    return os.path.commonprefix(keys)  # noqa: RUF071 - a prefix need not end at a /


def place_of(key: str, version: str) -> dict[str, str]:
    return {"Key": key, "VersionId": version} if version else {"Key": key}


def _obstacle(head: Json, texts: Sequence[str]) -> str:
    if head.get("StorageClass") in ("GLACIER", "DEEP_ARCHIVE") or head.get("ArchiveStatus"):
        return "is archived, so its contents cannot be read"
    if head.get("MissingMeta") or not all(map(str.isascii, texts)):
        return "has metadata that is not ASCII, which cannot be written again"
    return ""
