"""A tool's example, checked against the tools on offer before any of it is run."""

from collections.abc import Mapping
from dataclasses import dataclass

from counterfoil.engine.drafts import references
from counterfoil.registry.catalogue import WRITE_PARAMETERS, Catalogue, Offer
from counterfoil.registry.example import Example, ExampleCall
from counterfoil.registry.traits import Declaring
from counterfoil.support.errors import Failure, did_you_mean
from counterfoil.support.schema_errors import CORRECT_THE_ARGUMENTS
from counterfoil.support.values import Json


@dataclass(frozen=True)
class ScriptedCall:
    """One call of an example. Its arguments may still hold references."""

    offer: Offer
    arguments: dict[str, Json]

    @property
    def reads(self) -> bool:
        return self.offer.tool.only_reads(self.arguments)

    @property
    def target(self) -> str:
        return self.offer.backend_for(self.arguments).target

    @property
    def declaring(self) -> Declaring | None:
        return self.offer.backend_for(self.arguments).traits.declaring

    @property
    def missing(self) -> list[str]:
        """The required arguments that the person has to give, such as a scratch repository."""
        required = self.offer.tool.input_schema.get("required", ())
        return [name for name in required if name not in self.arguments]


@dataclass(frozen=True)
class Script:
    """The calls of an example: those that set it up, the one under test, and the read."""

    example: Example
    given: list[ScriptedCall]
    call: ScriptedCall
    read: ScriptedCall

    @property
    def calls(self) -> list[ScriptedCall]:
        return [*self.given, self.call, self.read]


def with_examples(catalogue: Catalogue) -> dict[str, Offer]:
    """Return the tools that have an example, by name, unless the example needs a hidden tool."""
    return {
        offer.tool.name: offer
        for offer in catalogue
        if offer.tool.example and not offer.tool.example.needs(catalogue.hides)
    }


def script_of(catalogue: Catalogue, offer: Offer, values: Mapping[str, str]) -> Script:
    """Check a tool's example. `values` set the arguments of those names, in every call."""
    example = offer.tool.example
    assert example is not None
    known: list[str] = []
    try:
        given = []
        for earlier in example.given:
            given.append(_checked_call(catalogue, earlier, values, known))
            known += [earlier.id] if earlier.id else []
        own = ExampleCall(tool=offer.tool.name, arguments=example.arguments)
        call = _checked_call(catalogue, own, values, known)
        known += [example.makes] if example.makes else []
        read = _checked_call(catalogue, example.read, values, known)
        _check_classes(script := Script(example, given, call, read))
    except Failure as failure:
        message = f"The example of {offer.tool.name} cannot run. {failure.message}"
        # That hint is for an agent that has made a call, and here nobody has.
        hint = "" if failure.hint is CORRECT_THE_ARGUMENTS else failure.hint
        raise Failure("invalid_config", message, hint=hint) from None
    return script


def _checked_call(
    catalogue: Catalogue, call: ExampleCall, values: Mapping[str, str], known: list[str]
) -> ScriptedCall:
    offer = catalogue.find(call.tool)
    taken = offer.tool.input_schema.get("properties", {}).keys() - WRITE_PARAMETERS.keys()
    # A reference stays, or the drill would go on with somebody's real record in place of its own.
    taken -= {name for name, value in call.arguments.items() if references.has_references(value)}
    scripted = ScriptedCall(
        offer, {**call.arguments, **{name: values[name] for name in values if name in taken}}
    )
    for name in references.steps_named(scripted.arguments):
        if name not in known:
            message = f"No earlier call in `given` has the id '{name}'."
            raise Failure("not_found", message, hint=did_you_mean(name, known))
    later = [name for name, value in scripted.arguments.items() if references.has_references(value)]
    absent = dict.fromkeys(scripted.missing, "")
    offer.checker.check({**scripted.arguments, **absent}, pending=[*later, *absent])
    return scripted


def _check_classes(script: Script) -> None:
    if not script.read.reads:
        raise Failure("invalid_config", f"{script.read.offer.tool.name} is not a read.")
    for scripted in (script.call, *(given for given in script.given if not given.reads)):
        if not scripted.offer.tool.profile.effect_class.promises_undo:
            raise Failure("invalid_config", f"{scripted.offer.tool.name} has no undo.")
