"""The model of a tool's declaration. docs/declarations.md explains each key."""

from functools import cached_property
from typing import Annotated, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field

from counterfoil.registry.example import Example
from counterfoil.registry.tool import EffectClass
from counterfoil.support.settings import Seconds, Settings
from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.remote.declarations import inputs
from counterfoil.tools.remote.values import templates

T = TypeVar("T")
OneOrMore = Annotated[tuple[T, ...], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]


class DeclaredRequest(Settings):
    """A request, and how to judge its reply. The transport interprets any key not listed here."""

    model_config = ConfigDict(extra="allow")

    @property
    def request(self) -> JsonObject:
        return self.model_extra or {}


class MainRequest(DeclaredRequest):
    """The request that a tool exists to make."""

    applied_when: str | None = None
    rejected_when: str | None = None


class DeclaredRead(DeclaredRequest):
    """A read whose reply may be the first of several pages."""

    more: str | None = None
    next: dict[str, Json] | None = None


class Before(DeclaredRead):
    """A read that is made before the call, and saved for its undo."""

    keep: str | None = None
    expect: str | None = None
    reason: str | None = None


class Verify(DeclaredRead):
    """A read that proves that the call took effect."""

    expect: str
    reason: str | None = None


class Guard(DeclaredRead):
    """A read that has to allow the undo."""

    expect: str
    reason: str | None = None
    undone_when: str | None = None


class Lookup(DeclaredRead):
    """A read that finds the call's effect when its reply was lost."""

    matches: str
    absent_after: Seconds | None = None


class Approve(DeclaredRead):
    """A reason for a call to wait for a person. It may make its own read, which is not saved."""

    name: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")] = "declared"
    when: str | None = None
    reason: str
    runs_code: bool = False


class UndoCall(Settings):
    """One call of a tool's undo."""

    tool: str
    arguments: dict[str, Json] = Field(default_factory=dict)
    when: str | None = None


class PreviewTexts(Settings):
    """Two texts whose diff previews the change, for a request that a person could not read."""

    old: str = ""
    new: str = ""


class DeclaredTool(Settings):
    """One tool, as its table in the configuration or in a manifest declares it."""

    description: str = ""
    effect_class: EffectClass = Field(EffectClass.IRREVERSIBLE, alias="class")
    hidden: bool = False
    drafted: bool = False
    input: dict[str, Json] | None = None
    summary: str | None = None
    shows: PreviewTexts | None = None
    resource: str | None = None
    idempotent: bool | None = None
    before: OneOrMore[Before] = ()
    approve: OneOrMore[Approve] = ()
    call: MainRequest
    select: str | None = None
    lookup: Lookup | None = None
    verify: Verify | None = None
    guard: OneOrMore[Guard] = ()
    by_field: bool = False
    may_reuse: bool = False
    undo: OneOrMore[UndoCall] = ()
    window: Seconds | None = None
    residue: OneOrMore[str] = ()
    example: Example | None = None

    @property
    def reads(self) -> bool:
        return self.effect_class is EffectClass.READ

    @cached_property
    def undo_uses_before(self) -> bool:
        """Whether the undo's conditions or arguments use what the `before` reads saved."""
        conditions = (templates.free_names(call.when) for call in self.undo if call.when)
        arguments = (templates.names_used(call.arguments) for call in self.undo)
        return any("before" in names for names in (*conditions, *arguments))

    def fields_undone_by(self, own_name: str) -> list[str]:
        """Name the arguments that the undo sets back, if it can be made with any few of them."""
        if not self.by_field or self.guard or [call.tool for call in self.undo] != [own_name]:
            return []
        required = inputs.schema_of(self.input).get("required", ())
        uses = {name: templates.names_used(each) for name, each in self.undo[0].arguments.items()}
        fields = [name for name in uses if "before" in uses[name]]
        return fields if all("args" in uses[n] and n not in required for n in fields) else []

    def undo_calls(self, values: JsonObject) -> list[UndoCall]:
        """Return the undo's calls whose `when` holds. Raises `Unevaluable`."""
        return [
            call for call in self.undo if call.when is None or templates.holds(call.when, values)
        ]
