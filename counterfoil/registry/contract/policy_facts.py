"""What policy should know of a change, besides its class, resources and measures."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from counterfoil.support.values import JsonObject


class Concern(NamedTuple):
    """A reason why a call waits for a person, unless a rule allows the call."""

    name: str
    """Rules see it in `change.concerns`. The name `irreversible` explains why there is no undo."""
    reason: str
    """Completes the sentence "It waits because ..."."""
    runs_code: bool = False
    """The agent could run its own code this way, so a rule must name the concern to allow it."""
    foretold_by: str = ""
    """A pattern for a forecast's reason. Whoever approved such a forecast is not asked again."""


class Implied(NamedTuple):
    """A call of another tool that would do part of a change. That tool's rules apply too."""

    tool: str
    arguments: JsonObject
    resources: Sequence[str]
    """The names of the resources, not their keys."""
    measures: Mapping[str, int]


class PolicyFacts(NamedTuple):
    inside: tuple[str, ...] = ()
    """The names of what the change removes, moves or makes within its resources, for rules."""
    implies: tuple[Implied, ...] = ()
    unmeasured: tuple[str, ...] = ()
    """The measures that are not known. A rule that reads one of them holds the call."""
    protected: int = 0
    """Above zero if the change alters protected paths. No rule can spare it a person's approval."""
    provisional: bool = False
    """The change is an estimate for policy to judge, and cannot be applied.

    Once the engine has admitted it, the unit is prepared again with `Situation.admitted`.
    """


NO_POLICY_FACTS = PolicyFacts()
