"""The API's own promises: it is documented, typed, and guarded by roles."""

import inspect
import re
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any, get_args, get_type_hints

import pytest

import counterfoil
from counterfoil.engine.api import Api, Result, Role, roles_of
from counterfoil.support.errors import Failure

FREE_FORM = {
    "Observations.session_of_own_call.arguments",
    "CommittedStep.result",
    "DrillOutcome.reads",
    "EffectContents.arguments",
    "EffectContents.result",
    "WriteResult.result",
    "Outcomes.resolve.result",
    "Tools.call.arguments",
}
"""Where a tool's own arguments or result pass through."""


def public(kind):
    return {name: member for name, member in vars(kind).items() if not name.startswith("_")}


def groups_of(api):
    names = (name for name, member in public(Api).items() if isinstance(member, cached_property))
    return [getattr(api, name) for name in names if name != "caller"]


def operations_of(api):
    return [
        getattr(group, name)
        for group in groups_of(api)
        for name, member in public(type(group)).items()
        if inspect.iscoroutinefunction(member)
    ]


def result_types(kind=Result):
    for subclass in kind.__subclasses__():
        if subclass.__module__.startswith("counterfoil.engine"):
            yield subclass
            yield from result_types(subclass)


def holds_any(annotation):
    if isinstance(annotation, list):
        return any(map(holds_any, annotation))
    return annotation is Any or any(map(holds_any, get_args(annotation)))


def test_every_method_and_result_has_a_docstring():
    for kind in (Api, *map(type, groups_of(Api(None)))):
        assert kind.__doc__, kind
        for name, member in public(kind).items():
            assert member.__doc__, f"{kind.__name__}.{name}"
    for kind in result_types():
        # A dataclass that has none gets its signature.
        assert not kind.__doc__.startswith(f"{kind.__name__}("), kind


def test_only_a_tools_own_values_are_untyped():
    hints = {
        f"{operation.__qualname__}.{name}": annotation
        for operation in operations_of(Api(None))
        for name, annotation in get_type_hints(operation).items()
    }
    for kind in result_types():
        hints.update((f"{kind.__name__}.{field.name}", field.type) for field in fields(kind))
    assert {name for name, annotation in hints.items() if holds_any(annotation)} == FREE_FORM


@pytest.mark.parametrize("role", Role)
def test_the_api_itself_refuses_a_token_that_lacks_the_role(rig, role):
    operations = operations_of(rig.api.for_token("someone", [role]))
    forbidden = [operation for operation in operations if role not in roles_of(operation)]
    assert forbidden
    for operation in forbidden:
        with pytest.raises(Failure) as refusal:
            rig.portal.call(operation)
        assert refusal.value.code == "denied", operation


def test_an_agents_token_can_decide_nothing_for_a_person():
    api = Api(None)
    for group in (api.approvals, api.pauses, api.tokens, api.maintenance):
        for operation in operations_of(api):
            if isinstance(operation.__self__, type(group)):
                assert Role.AGENT not in roles_of(operation), operation


@pytest.mark.parametrize("package", ["cli", "console", "presentation", "server"])
def test_no_front_end_reaches_past_the_api(package):
    for path in (Path(counterfoil.__file__).parent / package).rglob("*.py"):
        assert not re.search(r"\._engine\b", path.read_text(encoding="utf-8")), path
