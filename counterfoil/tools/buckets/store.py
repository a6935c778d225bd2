"""The requests that read a bucket. Every call blocks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from email.utils import parsedate_to_datetime
from threading import current_thread
from typing import TypeVar

from botocore.exceptions import BotoCoreError, ClientError

from counterfoil.backend import Failure, Json
from counterfoil.tools.buckets.client import CONNECTIONS, new_clients
from counterfoil.tools.buckets.quick_reads import QuickReads
from counterfoil.tools.buckets.records import STAMP, Object
from counterfoil.tools.buckets.settings import BucketSettings

T = TypeVar("T")
R = TypeVar("R")

_HEADERS = {
    "cache-control": "CacheControl",
    "content-disposition": "ContentDisposition",
    "content-encoding": "ContentEncoding",
    "content-language": "ContentLanguage",
    "content-type": "ContentType",
    "expires": "Expires",
    "x-amz-server-side-encryption": "ServerSideEncryption",
    "x-amz-server-side-encryption-aws-kms-key-id": "SSEKMSKeyId",
    "x-amz-storage-class": "StorageClass",
    "x-amz-website-redirect-location": "WebsiteRedirectLocation",
}
"""The headers that are an object's own, with the parameter that sets each."""
_METADATA = "x-amz-meta-"
_GRANTS = {
    "FULL_CONTROL": "GrantFullControl",
    "READ": "GrantRead",
    "READ_ACP": "GrantReadACP",
    "WRITE_ACP": "GrantWriteACP",
}
_NOT_IMPLEMENTED = (405, 501)
_WORKER = "bucket-connection"
_CHUNK_BYTES = 1024 * 1024


def in_parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map over items on several connections. After an exception, no more are begun."""
    if len(items) < 2 or current_thread().name.startswith(_WORKER):
        return list(map(work, items))
    with ThreadPoolExecutor(CONNECTIONS, _WORKER) as threads:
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
        self._quickly = QuickReads(settings, self._client)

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

    def versioning(self) -> str:
        """Return `Enabled`, `Suspended`, or nothing if it was never on or the store won't say."""
        reply = self.ask("get_bucket_versioning", unless=(403, *_NOT_IMPLEMENTED))
        return str((reply or {}).get("Status", ""))

    def look(self, key: str, version: str = "", *, briefly: bool = False) -> Object | None:
        """Describe what a key holds now, or one version of it.

        `briefly` takes one request: it leaves out the access list, and reads tags only if the store
        says that there are some, which not every store does.
        """
        head = self._headers(key, version)
        # Stores that are built on folders answer for a folder as if it were an object.
        if not (etag := head.get("etag", "").strip('"')):
            return None
        size = int(head["content-length"])
        may_be_folder = key.endswith("/") or not (version or size)
        if may_be_folder and next(self.sizes(key, page=1), ("", 0))[0] != key:
            return None
        headers = {parameter: head[name] for name, parameter in _HEADERS.items() if head.get(name)}
        metadata = {n.removeprefix(_METADATA): head[n] for n in head if n.startswith(_METADATA)}
        stamp, version = metadata.pop(STAMP, ""), head.get("x-amz-version-id", "")
        has_tags = not briefly or head.get("x-amz-tagging-count", "0") != "0"
        return Object(
            key,
            size,
            headers,
            metadata,
            self.tags(key, version) if has_tags else {},
            {} if briefly else self.grants(key, version),
            etag=etag,
            version=version,
            modified=parsedate_to_datetime(head["last-modified"]).isoformat(),
            stamp=stamp,
            obstacle=_obstacle(head, [*headers.values(), *metadata, *metadata.values()]),
        )

    def _headers(self, key: str, version: str) -> Mapping[str, str]:
        """Return an object's headers, or none if there is no such object."""
        if (headers := self._quickly.headers(key, version)) is not None:
            return headers
        # A version that is a delete marker answers 405.
        unless = (404, 405) if version else (404,)
        reply = self.ask("head_object", unless=unless, **place_of(key, version))
        return reply["ResponseMetadata"]["HTTPHeaders"] if reply else {}

    def _about(self, operation: str, key: str, version: str, *unless: int) -> Json:
        reply = self._quickly.ask(operation, key, version)
        unless = (*unless, 404, *_NOT_IMPLEMENTED)
        return reply or self.ask(operation, unless=unless, **place_of(key, version)) or {}

    def tags(self, key: str, version: str) -> dict[str, str]:
        reply = self._about("get_object_tagging", key, version)
        return {tag["Key"]: tag["Value"] for tag in reply.get("TagSet", ())}

    def grants(self, key: str, version: str) -> dict[str, str]:
        """Read an object's access list, if the store has those and the credentials may read it."""
        reply = self._about("get_object_acl", key, version, 400, 403)
        owner, grantees = f'id="{reply.get("Owner", {}).get("ID", "")}"', dict[str, list[str]]()
        for grant in reply.get("Grants", ()):
            who = grant.get("Grantee", {})
            if parameter := _GRANTS.get(grant["Permission"]):
                name = f'uri="{who["URI"]}"' if "URI" in who else f'id="{who.get("ID", "")}"'
                grantees.setdefault(parameter, []).append(name)
        if {name for names in grantees.values() for name in names} <= {owner, 'id=""'}:
            return {}
        return {kind: ", ".join(sorted(grantees[kind])) for kind in grantees}

    def contents(self, item: Object, **more: str) -> Iterator[bytes]:
        """Stream an object's contents. Raises `conflict` if it has changed since it was seen."""
        place = place_of(item.key, item.version)
        reply = self.ask("get_object", unless=(404, 412), IfMatch=f'"{item.etag}"', **place, **more)
        if reply is None:
            message = f"Someone changed {item.key} while it was being read."
            raise Failure("conflict", message, hint="Try again.")
        with self._explaining(), closing(reply["Body"]) as body:
            yield from body.iter_chunks(_CHUNK_BYTES)

    def pages(self, operation: str, prefix: str, size: int = 1000) -> Iterator[Json]:
        with self._explaining():
            yield from self._client.get_paginator(operation).paginate(
                Bucket=self.settings.bucket, Prefix=prefix, PaginationConfig={"PageSize": size}
            )

    def sizes(self, prefix: str, page: int = 1000) -> Iterator[tuple[str, int]]:
        """Yield the key and the size of each object under a prefix."""
        for reply in self.pages("list_objects_v2", prefix, page):
            yield from ((each["Key"], each["Size"]) for each in reply.get("Contents", ()))


def place_of(key: str, version: str) -> dict[str, str]:
    return {"Key": key, "VersionId": version} if version else {"Key": key}


def _obstacle(head: Mapping[str, str], texts: Sequence[str]) -> str:
    is_cold = head.get("x-amz-storage-class") in ("GLACIER", "DEEP_ARCHIVE")
    if is_cold or head.get("x-amz-archive-status"):
        return "is archived, so its contents cannot be read"
    if head.get("x-amz-missing-meta", "0") != "0" or not all(map(str.isascii, texts)):
        return "has metadata that is not ASCII, which cannot be written again"
    return ""
