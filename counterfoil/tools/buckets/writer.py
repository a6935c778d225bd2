"""The requests that change a bucket, and finding out whether the store heeds their conditions."""

import base64
import hashlib
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import Lock
from typing import BinaryIO
from urllib.parse import quote, urlencode

from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    ConnectTimeoutError,
    EndpointConnectionError,
    ParamValidationError,
)

from counterfoil.backend import Failure, Json, Verdict
from counterfoil.tools.buckets.records import Edit, Object
from counterfoil.tools.buckets.store import Store, described, place_of, status_of

PART_BYTES = 8 * 1024**2
MAX_COPY_BYTES = 5 * 1024**3
"""The most that S3 copies with one request."""
COPIED_PART_BYTES = 1024**3
_MAX_PARTS = 10_000
_FALSE_ETAG = f'"{"0" * 32}"'
_CONDITION_FAILED = 412
_NOT_IMPLEMENTED = 501
_COMPLETE = "complete_multipart_upload"
_Send = Callable[..., Json]


class WriteFailed(Exception):
    """A write was refused, was not sent or has no answer. The text is a clause."""

    def __init__(self, verdict: Verdict, why: str, *, rate_limited: bool = False) -> None:
        super().__init__(why)
        self.verdict = verdict
        self.rate_limited = rate_limited


class _ConditionFailed(WriteFailed):
    pass


class Writer:
    """Sends edits, each on the condition that its key still holds what it did. Calls block."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._heeds: dict[tuple[str, bool], bool] = {}
        """By kind of edit, whether the store refuses it when its condition is false."""
        self._probing = Lock()

    def is_guarded(self, edit: Edit) -> bool | None:
        """Whether the store heeds the condition of such an edit. None if that is not known."""
        return None if edit.is_marker else self._heeds.get(_kind(edit))

    def send(self, edit: Edit, effect: str, open_blob: Callable[[str], BinaryIO]) -> Json:
        """Make one edit and return the store's reply. Raises `WriteFailed`."""
        try:
            return self._send(edit, effect, open_blob)
        except _ConditionFailed:
            if edit.before or not self._remove_empty_folder(edit.key):
                raise
        return self._send(edit, effect, open_blob)

    def _send(self, edit: Edit, effect: str, open_blob: Callable[[str], BinaryIO]) -> Json:
        if (wanted := edit.after) is None:
            return self._conditionally(edit)
        described_as = {
            **wanted.headers,
            **wanted.grants,
            "Metadata": {**wanted.metadata, **edit.stamp_of(effect)},
            **({"Tagging": urlencode(wanted.tags, quote_via=quote)} if wanted.tags else {}),
        }
        if _operation(edit) == _COMPLETE:
            if wanted.in_store:
                return self._in_parts(edit, described_as, "upload_part_copy", self._ranges(wanted))
            with open_blob(wanted.blob) as source:
                return self._in_parts(edit, described_as, "upload_part", _parts(source, wanted))
        if wanted.in_store:
            if wanted.tags:
                described_as["TaggingDirective"] = "REPLACE"
            source_of = {"MetadataDirective": "REPLACE", **self._copy_source(wanted)}
            return self._conditionally(edit, **described_as, **source_of)
        with open_blob(wanted.blob) as source, io.BytesIO(source.read()) as data:
            return self._conditionally(edit, **described_as, **_body(data))

    def _copy_source(self, item: Object) -> Json:
        source = {"Bucket": self._store.settings.bucket, **place_of(item.key, item.version)}
        return {"CopySource": source, "CopySourceIfMatch": f'"{item.etag}"'}

    def _ranges(self, item: Object) -> Iterator[Json]:
        step = max(COPIED_PART_BYTES, item.size // _MAX_PARTS + 1)
        for start in range(0, item.size, step):
            last = min(start + step, item.size) - 1
            yield {**self._copy_source(item), "CopySourceRange": f"bytes={start}-{last}"}

    def _request(self, operation: str, key: str, **parameters: Json) -> Json:
        send = getattr(self._store.client_for_writes, operation)
        if "Body" in parameters:
            parameters["Body"].seek(0)
        return send(Bucket=self._store.settings.bucket, Key=key, **parameters)

    def _conditionally(self, edit: Edit, **parameters: Json) -> Json:
        send = partial(self._request, _operation(edit), edit.key, **parameters)
        with _judging(is_final=True):
            if edit.is_marker:
                return send()
            # A refused completion may spoil an upload, so that one is never probed.
            if self.is_guarded(edit) is None and _operation(edit) != _COMPLETE:
                with self._probing:
                    if self.is_guarded(edit) is None:
                        return self._probe(edit, send)
            return _on_its_condition(edit, send)

    def _remove_empty_folder(self, key: str) -> bool:
        """Free a key that the store calls taken. Returns false if it holds an object.

        Stores that are built on folders keep one for a while after its last object has gone.
        """
        try:
            if self._store.look(key, briefly=True):
                return False
            is_in_use = any(self._store.sizes(f"{key}/", page=1))
        except Failure:
            return False
        if is_in_use:
            raise WriteFailed(Verdict.REJECTED, "the store has a folder of that name")
        with _judging(is_final=False):
            self._request("delete_object", f"{key}/")
        return True

    def _probe(self, edit: Edit, send: _Send) -> Json:
        """Make an edit, and send it with a false condition too.

        A store that heeds conditions changes nothing, and one that ignores them makes the write
        that was wanted anyway. So the probe needs no scratch object. The condition that a key is
        free can be false only once the edit has been made.
        """
        reply = None if edit.before else _on_its_condition(edit, send)
        try:
            reply = send(IfMatch=_FALSE_ETAG) if edit.before else send(IfNoneMatch="*")
            self._heeds[_kind(edit)] = False
        except ClientError as error:
            if status_of(error) not in (_CONDITION_FAILED, _NOT_IMPLEMENTED):
                raise _after(reply, error) from None
            # A copy is also refused if its source has changed, so only a success shows the cause.
            reply = reply or _on_its_condition(edit, send)
            self._heeds[_kind(edit)] = status_of(error) == _CONDITION_FAILED
        except BotoCoreError as error:
            raise _after(reply, error) from None
        return reply

    def _in_parts(
        self, edit: Edit, described_as: Json, operation: str, parts: Iterator[Json]
    ) -> Json:
        with _judging(is_final=False):
            upload = self._request("create_multipart_upload", edit.key, **described_as)["UploadId"]
        try:
            sent = []
            with _judging(is_final=False):
                for number, part in enumerate(parts, 1):
                    place = {"UploadId": upload, "PartNumber": number}
                    reply = self._request(operation, edit.key, **place, **part)
                    etag = reply.get("CopyPartResult", reply)["ETag"]
                    sent.append({"PartNumber": number, "ETag": etag})
            return self._conditionally(edit, UploadId=upload, MultipartUpload={"Parts": sent})
        except WriteFailed as failure:
            if failure.verdict is not Verdict.UNKNOWN:
                with suppress(BotoCoreError, ClientError):
                    self._request("abort_multipart_upload", edit.key, UploadId=upload)
            raise


def _on_its_condition(edit: Edit, send: _Send) -> Json:
    try:
        return send(IfMatch=f'"{edit.before.etag}"') if edit.before else send(IfNoneMatch="*")
    except ClientError as error:
        if status_of(error) != _NOT_IMPLEMENTED:
            raise
    return send()


def _after(reply: Json, error: BotoCoreError | ClientError) -> Exception:
    """Choose what a failed probe raises. If the edit was made first, it is no longer unsent."""
    return WriteFailed(Verdict.UNKNOWN, described(error)) if reply else error


def _kind(edit: Edit) -> tuple[str, bool]:
    return _operation(edit), edit.before is None


def _operation(edit: Edit) -> str:
    """Name the request that changes what the key holds."""
    if edit.after is None:
        return "delete_object"
    if edit.after.in_store:
        return "copy_object" if edit.after.size <= MAX_COPY_BYTES else _COMPLETE
    return "put_object" if edit.after.size <= PART_BYTES else _COMPLETE


@contextmanager
def _judging(*, is_final: bool) -> Iterator[None]:
    """Turn an error into a verdict. Only the final request of a write can change the object."""
    in_doubt = Verdict.UNKNOWN if is_final else Verdict.NOT_SENT
    try:
        yield
    except (EndpointConnectionError, ConnectTimeoutError) as error:
        raise WriteFailed(Verdict.NOT_SENT, described(error)) from None
    except ParamValidationError as error:
        raise WriteFailed(Verdict.REJECTED, described(error)) from None
    except BotoCoreError as error:
        raise WriteFailed(in_doubt, described(error)) from None
    except ClientError as error:
        status = status_of(error)
        if status == _CONDITION_FAILED:
            raise _ConditionFailed(Verdict.REJECTED, "someone else changed it meanwhile") from None
        too_soon = status == 429 or error.response["Error"].get("Code") == "SlowDown"
        is_refusal = too_soon or status == _NOT_IMPLEMENTED or 300 <= status < 500
        verdict = Verdict.REJECTED if is_refusal else in_doubt
        raise WriteFailed(verdict, described(error), rate_limited=too_soon) from None


def _body(data: io.BytesIO) -> Json:
    """The caller closes `data`: botocore's requests linger until the next garbage collection."""
    checksum = hashlib.md5(data.getvalue(), usedforsecurity=False).digest()
    return {"Body": data, "ContentMD5": base64.b64encode(checksum).decode()}


def _parts(source: BinaryIO, item: Object) -> Iterator[Json]:
    step = max(PART_BYTES, item.size // _MAX_PARTS + 1)
    for _ in range(0, item.size, step):
        with io.BytesIO(source.read(step)) as data:
            yield _body(data)
