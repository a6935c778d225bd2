"""A tool and its effect profile."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from counterfoil.registry.example import Example
from counterfoil.support.values import Json, JsonObject


class EffectClass(StrEnum):
    """How far an effect can be undone."""

    READ = "read"
    REVERSIBLE = "reversible"
    COMPENSATABLE = "compensatable"
    TIME_BOUNDED = "time_bounded"
    IRREVERSIBLE = "irreversible"

    @property
    def promises_undo(self) -> bool:
        return self not in (EffectClass.READ, EffectClass.IRREVERSIBLE)


@dataclass(frozen=True, slots=True)
class Profile:
    """What a tool usually does to the world. One call may turn out stricter."""

    effect_class: EffectClass = EffectClass.IRREVERSIBLE
    compensation: str | None = None
    """How an effect is undone, in a few words."""
    verification: str | None = None
    """How an effect is read back, in a few words."""
    window_seconds: float | None = None
    """How long after a call a `time_bounded` tool can still undo it."""
    destructive: bool = True
    """A call may remove or overwrite something. Clients get this and the next two as hints."""
    idempotent: bool = False
    open_world: bool = False
    delay_seconds: float = 0
    """How long every call waits before it is sent. A rule's delay can only lengthen this."""
    resends: bool = True
    """A commit automatically retries a call that surely never arrived."""
    may_ask: bool = False
    """A call can have a concern by design, as a payment does, and then waits for a person."""


READ = Profile(EffectClass.READ, destructive=False, idempotent=True)


@dataclass(frozen=True, slots=True)
class Attaches:
    """An argument that names a file or files under the roots, for the backend's `Call.files`."""

    argument: str
    limit_bytes: int


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool that a backend offers. The ledger stores its fields with each effect's context."""

    name: str
    description: str
    input_schema: JsonObject
    profile: Profile = Profile()
    dry_run_argument: str | None = None
    """A boolean argument that turns a call of this write tool into a read."""
    chosen_by: tuple[str, str] | None = None
    """If several backends offer this tool: the argument that picks one, and this one's value."""
    example: Example | None = None
    """What `counterfoil drill` runs."""
    attaches: Attaches | None = None
    sends_what_is_new: bool = False
    """Equal arguments do not make a repeat, because a call sends only what is new, or fails."""

    def only_reads(self, arguments: JsonObject) -> bool:
        """Whether a call changes nothing, because the tool only reads or it is a dry run."""
        if self.profile.effect_class is EffectClass.READ:
            return True
        return self.dry_run_argument is not None and bool(arguments.get(self.dry_run_argument))


def parameter(kind: str, description: str = "", **keywords: Json) -> JsonObject:
    """Build one property of an input schema. An array holds non-empty strings by default."""
    if kind == "array":
        keywords.setdefault("items", {"type": "string", "minLength": 1})
    if description:
        keywords["description"] = description
    return {"type": kind, **keywords}


def parameters(required: JsonObject | None = None, /, **optional: JsonObject) -> JsonObject:
    """Build an object schema that refuses unknown properties.

    An optional text cannot be empty, so "" means that it is not given, unless `minLength` is 0.
    """
    for name, option in optional.items():
        if option.get("type") == "string":
            optional[name] = {"minLength": 1, **option}
    schema: dict[str, Json] = {
        "type": "object",
        "properties": {**(required or {}), **optional},
        "additionalProperties": False,
    }
    if required:
        schema["required"] = list(required)
    return schema


def names_of_writes(tools: Iterable[Tool]) -> list[str]:
    return [tool.name for tool in tools if tool.profile.effect_class is not EffectClass.READ]
