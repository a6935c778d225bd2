"""A call that `counterfoil drill` makes and undoes, to prove a tool's undo."""

from collections.abc import Callable
from typing import Annotated, Self

from pydantic import Field

from counterfoil.support.expressions import over
from counterfoil.support.settings import Settings
from counterfoil.support.values import Json


class ExampleCall(Settings):
    tool: str
    arguments: dict[str, Json] = Field(default_factory=dict)


class Given(ExampleCall):
    """A set-up call. Later arguments can use its result as `{"$from": "ID.field"}`."""

    id: str | None = None
    expect: Annotated[str, over("result")] | None = None
    """The drill stops unless this expression is true of the call's result."""


class Example(Settings):
    """The arguments of a tool's trial call, and the read that shows what the call did."""

    given: tuple[Given, ...] = ()
    arguments: dict[str, Json] = Field(default_factory=dict)
    read: ExampleCall
    """The drill makes this read before the call, after the call, and after the undo."""
    compare: Annotated[str, over("result")] = "result"
    """The part of the read that the call must change and the undo must put back."""
    makes: str | None = None
    """The call creates a record, and `read` takes its result under this id."""
    remakes: str | None = None
    """The undo creates again what this set-up call made, so its result replaces that call's."""

    def needs(self, unavailable: Callable[[str], bool]) -> bool:
        """Whether the read or a set-up call uses a tool that is unavailable."""
        return any(unavailable(call.tool) for call in (self.read, *self.given))

    def renamed(self, offered_as: Callable[[str], str]) -> Self:
        """Return a copy in which each tool has the name under which it is offered."""
        read, *given = (
            call.model_copy(update={"tool": offered_as(call.tool)})
            for call in (self.read, *self.given)
        )
        return self.model_copy(update={"read": read, "given": tuple(given)})
