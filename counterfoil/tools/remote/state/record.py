"""The undo data of a remote effect: what was declared, what was sent, and what resulted.

The field names of these classes, and of `RemoteRequest` and `Snapshot`, are stored in ledgers.
Renaming one changes the format.
"""

import re
from copy import deepcopy
from dataclasses import dataclass, field, is_dataclass
from datetime import UTC, datetime
from typing import Literal, Self
from uuid import UUID

from counterfoil.registry.contract import Blobs, Recorded
from counterfoil.registry.errors import check_format
from counterfoil.support.values import Json, JsonObject, fingerprint
from counterfoil.tools.oauth.accounts import Account
from counterfoil.tools.remote.declarations.manifest import Manifest
from counterfoil.tools.remote.service.replies import Snapshot
from counterfoil.tools.remote.service.secrets import Secrets
from counterfoil.tools.remote.service.transport import RemoteRequest
from counterfoil.tools.remote.values import large_values

FORMAT = 2

Origin = Literal["new", "likely", "unknown", "found"]
"""Whether a call made its record. It is `new` or `found` by its date, `found` if a `before`
showed it, and `likely` new if it `seems_new` or a `before` allowed the call."""

_REMOVAL = re.compile(r"(?<![a-z])(delete|remove|destroy|drop|purge|trash)(?![a-z])")


def is_removal(tool: str, request: RemoteRequest | None) -> bool:
    """Whether a call deletes something, judging by its HTTP method or its tool's name."""
    names = f"{tool} {request.data.get('tool', '') if request else ''}"
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", names).lower()
    return bool((request and request.removes) or _REMOVAL.search(words))


@dataclass
class CreatedObject:
    """The object that a call created, as it was just after the call."""

    source: str
    """Which read showed the object: a key of `Creation.reads`."""
    record: Json


@dataclass
class Part:
    """One write request. A call has one part, and an undo may have several or none."""

    tool: str
    id: str
    """The value of `effect.id` in this part's templates."""
    args: JsonObject
    request: RemoteRequest
    before: Json = None
    """The value of `before` in this part's templates."""
    look: RemoteRequest | None = None
    """The `before` read whose subject is the very object that this part writes, if there is one."""
    found: Snapshot | None = None
    """The subject's state before the write."""
    left: Snapshot | None = None
    """The subject's state after the write."""
    restores: Snapshot | None = None
    """For an undo: the state that this part should bring back."""
    position: int = 0
    """For an undo: this part's index among the declared undo calls."""
    state: Literal["waiting", "sent", "accepted", "applied", "mismatched"] | None = None
    """None in an intent. `waiting` is not sent, `sent` may have arrived, and `accepted` surely has
    but is not read back yet. An accepted part is never judged absent, and never sent again."""
    unfinished: bool = False
    """The service will carry out the write later, so a failed read-back may just be too early."""
    result: Json = None
    after: list[Json] | None = None
    """What the `before` reads showed after the write. Saved only if the undo compares them."""
    made: CreatedObject | None = None
    seems_new: bool = False
    """The service answered 201, or after a lost reply the lookup found this effect's id."""
    origin: Origin | None = None
    """For a call whose undo deletes a record."""
    current_at: float = 0.0
    """While this part is being undone: the ledger time at which the ids in it were valid."""

    @classmethod
    def load(cls, data: JsonObject) -> Self:
        kinds: dict[str, type] = {
            "request": RemoteRequest,
            "look": RemoteRequest,
            "made": CreatedObject,
        }
        kinds.update(found=Snapshot, left=Snapshot, restores=Snapshot)
        return cls(**{**data, **{k: kind(**data[k]) for k, kind in kinds.items() if data.get(k)}})

    @property
    def removes(self) -> bool:
        return is_removal(self.tool, self.request)


@dataclass
class EffectRecord:
    """Everything that is stored to send, probe and undo one remote effect."""

    tools: dict[str, JsonObject]
    """The tool definitions that the effect was made with, and will be undone with."""
    at: float
    """A time shortly before the effect was first sent."""
    key_retention_seconds: float | None
    stamp: str
    """The `Secrets.stamp` of the credentials that the effect was sent with."""
    parts: list[Part] = field(default_factory=list)
    last_heard_at: float | None = None
    """When the last wait for a reply ended."""
    may_not_see: bool = False
    """For an undo: the call was made with other credentials, and no read has shown that the undo's
    credentials can see the object."""
    undone: Part | None = None
    """For an undo: the write that it undoes."""
    restored: Json = None
    """For an undo that recreated a deleted object: that object, as it was read back."""
    account: Account | None = None
    """Whose OAuth login the effect was sent with, if it was sent with one."""
    format: int = FORMAT

    @classmethod
    def load(cls, data: Json, blobs: Blobs) -> Self:
        """Parse stored undo data. Raises `LostBlob` if one of its large values is gone."""
        check_format(data["format"], FORMAT)
        data = deepcopy(data)
        large_values.put_back(data, data.pop("texts"), data.pop("documents", []), blobs)
        parts = [Part.load(part) for part in data["parts"]]
        undone = data.get("undone") and Part.load(data["undone"])
        account = data.get("account") and Account(**data["account"])
        loaded = {"parts": parts, "undone": undone, "account": account, "format": FORMAT}
        return cls(**{**data, **loaded})

    @classmethod
    def of(cls, effect: Recorded, blobs: Blobs) -> Self:
        """Load a recorded effect's undo data, together with its result."""
        record = cls.load(effect.undo, blobs)
        if record.parts and effect.result is not None:
            # The ledger stores the last part's result, which a person may have supplied.
            record.parts[-1].result = effect.result
        return record

    async def dump(self, blobs: Blobs) -> tuple[Json, tuple[str, ...]]:
        """Return the undo data to store, and the digests of the blobs that it refers to."""
        data = {**_as_json(self), "parts": [_as_json(part) for part in self.parts]}
        for last in data["parts"][-1:]:
            last["result"] = None
        large = large_values.BlobExtractor(blobs)
        rest = {name: large.extract(value, [name]) for name, value in data.items()}
        texts, documents = await large.save()
        digests = dict.fromkeys(digest for _, digest in (*texts, *documents))
        return {**rest, "texts": texts, "documents": documents}, tuple(digests)

    def was_sent_with(self, secrets: Secrets) -> bool:
        """Whether the effect was sent with these credentials.

        Other credentials may belong to another account, which knows neither the effect nor its
        idempotency key.
        """
        return secrets.stamp(str(self.at)) == self.stamp

    def trusts_missing(self, secrets: Secrets) -> bool:
        """Whether "not found" proves that an object is gone.

        The wrong account gets that reply too.
        """
        return self.was_sent_with(secrets) and not self.may_not_see

    @property
    def result(self) -> Json:
        return self.parts[-1].result if self.parts else None

    @property
    def manifest(self) -> Manifest:
        return Manifest(self.tools)

    @property
    def may_remove(self) -> bool:
        """Whether any of the calls may delete an object, so that this record is its only copy."""
        for part in self.parts:
            tool = self.manifest[part.tool]
            # Whatever its name, a call may be a deletion if its undo needs a different tool to put
            # back what `before` saved.
            updates = part.request.sets or all(call.tool == part.tool for call in tool.undo)
            if part.removes or (tool.undo_uses_before and not updates):
                return True
        return False

    def effect(self, identifier: str) -> JsonObject:
        """Return the value of `effect` in templates."""
        return {
            "id": identifier,
            "at": f"{datetime.fromtimestamp(self.at, UTC):%Y-%m-%dT%H:%M:%SZ}",
        }

    def values(self, part: Part) -> dict[str, Json]:
        """Return the variables for a part's expressions."""
        known = {"args": part.args, "effect": self.effect(part.id), "before": part.before}
        return {**known, "result": part.result}

    def key(self, part: Part) -> str | None:
        """Return a part's idempotency key, if the service takes one. Some insist on a UUID."""
        if not self.key_retention_seconds:
            return None
        return str(UUID(fingerprint(["counterfoil", part.id])[:32], version=4))


def _as_json(value: Json) -> Json:
    """Like `dataclasses.asdict`, but without copying every reply."""
    if is_dataclass(value):
        return {name: _as_json(getattr(value, name)) for name in value.__dataclass_fields__}
    return value
