"""Objects, the edits that a step makes to them, and those edits as undo data."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from counterfoil.backend import Json, check_format

FORMAT = 1
NO_VERSION = "null"
"""What S3 calls the version of an object that was written without versioning."""
STAMP = "counterfoil-effect"
"""The metadata field that names the effect which wrote an object."""
MAX_METADATA_BYTES = 2048
MAX_SHOWN_BYTES = 256 * 1024
"""Up to this size, a change of one object keeps its contents for the diff."""
_SECONDS_PER_OBJECT = 0.1
_BYTES_PER_SECOND = 1_000_000


@dataclass(frozen=True)
class Object:
    """An object as it was seen, or as it is to be written. The fields are a stored format."""

    key: str
    """For an object that is yet to be written: the key of the one that it is copied from."""
    size: int
    headers: dict[str, str] = field(default_factory=dict)
    """Such as the content type, under the names of botocore's parameters."""
    metadata: dict[str, str] = field(default_factory=dict)
    """Without the stamp."""
    tags: dict[str, str] = field(default_factory=dict)
    grants: dict[str, str] = field(default_factory=dict)
    """Its access list, unless that names only the owner."""
    etag: str = ""
    version: str = ""
    """Empty if the store names none."""
    modified: str = ""
    """Empty until the object has been seen in the bucket."""
    stamp: str = ""
    obstacle: str = ""
    """Why it could not be written again, as a phrase that follows its key."""
    in_store: bool = False
    """The store can copy the contents, from `key` and `version`."""
    blob: str = ""
    """The digest of a saved copy of the contents."""
    source: list[str] = field(default_factory=list)
    """If a call copied it: the key and the ETag of the original."""
    restores: str = ""
    """If an undo wrote it: the `mark` of the object that it puts back."""

    @property
    def version_id(self) -> str:
        """How the store lists this version, even if versioning is turned on only later."""
        return self.version or NO_VERSION

    @property
    def mark(self) -> str:
        """Identifies one write of an object, with the tags and access list that it had then."""
        write = [self.key, self.version_id, self.etag, self.modified, self.stamp]
        return digest([*write, self._description])

    @property
    def _description(self) -> Json:
        # A lifecycle rule changes the storage class, which is nobody's work.
        headers = {name: value for name, value in self.headers.items() if name != "StorageClass"}
        return [self.size, headers, self.metadata, self.tags, self.grants]

    def is_copy_of(self, other: "Object") -> bool:
        """Whether the two are surely alike. Equal contents can have different ETags."""
        return bool(self.etag) and (self.etag, self._description) == (
            other.etag,
            other._description,
        )

    def differences_from(self, wanted: "Object") -> list[str]:
        """Name what a write did not store as it was asked to. A server may add headers.

        It may also give an access list of its own to an object that was sent with none.
        """
        names = ("size", "metadata", "tags", *(["grants"] if wanted.grants else []))
        return [
            *(name for name in names if getattr(self, name) != getattr(wanted, name)),
            *(name for name, value in wanted.headers.items() if self.headers.get(name) != value),
        ]


class Edit(NamedTuple):
    """What one key holds before and after a step. None stands for no object."""

    key: str
    before: Object | None
    after: Object | None

    @property
    def is_marker(self) -> bool:
        """Whether the key names a folder. Stores that are built on folders treat those apart."""
        return self.key.endswith("/")

    def stamp_of(self, effect: str) -> dict[str, str]:
        """The metadata that names the effect, if the object can take it."""
        assert self.after is not None
        fits = metadata_bytes({**self.after.metadata, STAMP: effect}) <= MAX_METADATA_BYTES
        return {STAMP: effect} if fits and not self.is_marker else {}


class Record(NamedTuple):
    """The undo data of one step."""

    edits: Sequence[Edit]
    versioned: bool
    batch_seconds: int = 0
    """The sum of `sending_seconds` over the steps that are sent together with this one."""

    def to_json(self) -> Json:
        edits = [[key, _to_json(before), _to_json(after)] for key, before, after in self.edits]
        return {"format": FORMAT, "versioned": self.versioned, "edits": edits}

    @classmethod
    def from_json(cls, stored: Json) -> "Record":
        check_format(stored["format"], FORMAT)
        edits = [
            Edit(key, before and Object(**before), after and Object(**after))
            for key, before, after in stored["edits"]
        ]
        return cls(edits, stored["versioned"], stored.get("batch_seconds", 0))

    @property
    def blobs(self) -> tuple[str, ...]:
        return blobs_of(each for edit in self.edits for each in (edit.before, edit.after))

    @property
    def sending_seconds(self) -> float:
        """How long after its intent a step's last request may leave."""
        sent_bytes = sum(edit.after.size for edit in self.edits if edit.after)
        return len(self.edits) * _SECONDS_PER_OBJECT + sent_bytes / _BYTES_PER_SECOND

    @property
    def size(self) -> int:
        """The bytes that the step writes or removes."""
        return sum(each.size for edit in self.edits if (each := edit.after or edit.before))


def _to_json(item: Object | None) -> Json:
    return item and {name: value for name, value in vars(item).items() if value or name == "size"}


def blobs_of(objects: Iterable[Object | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.blob for each in objects if each and each.blob))


def metadata_bytes(metadata: dict[str, str]) -> int:
    return sum(len(name) + len(value) for name, value in metadata.items())


def digest(value: Json) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def named(keys: Sequence[str]) -> str:
    """Name one object by its key, and several by their number."""
    return keys[0] if len(keys) == 1 else f"{len(keys):,} objects"
