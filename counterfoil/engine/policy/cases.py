"""Building the `PolicyCase` of a call: the facts about it that rules and budgets can read."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from counterfoil.engine.core.settings import MEASURES, TOTALS
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.payloads import Payloads
from counterfoil.registry.contract import Change, Concern, Implied, LostBlob
from counterfoil.registry.tool import EffectClass
from counterfoil.support.values import Json, JsonObject

IRREVERSIBLE = Concern("irreversible", "it cannot be undone")


@dataclass(frozen=True)
class PolicyCase:
    """A call, a draft or a plan, as rules and budgets see it.

    A fact that is not known yet is left out of `change`. A rule that reads it cannot be evaluated.
    """

    tool: str
    arguments: JsonObject
    label: str
    """Completes the sentence "Policy refuses ..."."""
    change: JsonObject = field(default_factory=dict)
    concerns: Sequence[Concern] = ()
    implies: Sequence["PolicyCase"] = ()
    """Calls of other tools that would do part of this one. Their rules apply too."""
    run: str | None = None
    """For a redo or a resend: the run that first made the call."""

    @classmethod
    def of(cls, tool: str, arguments: JsonObject, label: str, change: Change) -> "PolicyCase":
        """Build the case of a call that has been prepared."""
        names = [resource.name for resource in change.resources]
        facts = _facts(change.effect_class, measures_of(change), names)
        unmeasured = change.policy.unmeasured
        facts = {name: value for name, value in facts.items() if name not in unmeasured}
        return _with_details(cls(tool, arguments, label, facts), policy_details(change))

    @classmethod
    def of_class(
        cls, tool: str, arguments: JsonObject, label: str, kind: EffectClass
    ) -> "PolicyCase":
        """Build the case of a draft's unchecked step, of which only the class is known yet."""
        concerns = [IRREVERSIBLE] * (kind is EffectClass.IRREVERSIBLE)
        change = {"class": kind.value, "concerns": [concern.name for concern in concerns]}
        return cls(tool, arguments, label, change, concerns)

    @classmethod
    def of_effect(cls, effect: Effect, payloads: Payloads, label: str) -> "PolicyCase":
        """Build the case of a recorded effect, for a redo or a resend."""
        intent = effect.intent
        arguments: JsonObject = {}
        recorded: JsonObject = {}
        with suppress(LostBlob):
            arguments = payloads.get_arguments(str(intent.arguments))
        with suppress(LostBlob):
            recorded = payloads.get_json(intent.detail)
        measures = {name: intent.measures.get(name, 0) for name in MEASURES}
        names = [resource.name for resource in intent.resources]
        facts = _facts(intent.effect_class, measures, names)
        return _with_details(cls(intent.tool, arguments, label, facts, run=effect.run), recorded)

    @classmethod
    def of_draft(cls, draft: str, totals: Mapping[str, float]) -> "PolicyCase":
        """Build the case of a whole draft, which rules match as the tool `commit_draft`."""
        change = {name: totals.get(name, 0) for name in TOTALS}
        return cls("commit_draft", {"draft": draft}, "this draft", change)

    def falls_under(self, glob: str) -> bool:
        """Whether the `tool` pattern of a rule or a budget matches this case."""
        # A wildcard has already been applied to each step of a draft, so it skips the whole draft.
        return glob == self.tool if self.tool == "commit_draft" else fnmatchcase(self.tool, glob)

    @property
    def measures(self) -> dict[str, float]:
        """What the call adds to its run's totals."""
        return {
            "effects": 1,
            **{name: size for name in MEASURES if (size := self.change.get(name))},
        }


def measures_of(change: Change) -> Mapping[str, int]:
    """Return a change's measures with `protected`, as rules read and the ledger stores them."""
    protected = change.policy.protected
    return {**change.measures, "protected": protected} if protected else change.measures


def policy_details(change: Change) -> JsonObject:
    """Return what rules see of a change beyond its intent. It is saved for a redo or a resend."""
    policy = change.policy
    found = {"concerns": change.concerns, "inside": policy.inside, "implies": policy.implies}
    return {name: value for name, value in found.items() if value}


def _facts(kind: EffectClass, measures: Mapping[str, float], names: Sequence[str]) -> JsonObject:
    sizes = {**dict.fromkeys(MEASURES, 0), **measures}
    return {**sizes, "resources": list(names), "class": kind.value, "concerns": []}


def _with_details(case: PolicyCase, details: JsonObject) -> PolicyCase:
    """Add to a case the concerns, inner resources and implied calls from `policy_details`."""
    concerns = [Concern(*fields) for fields in details.get("concerns", ())]
    names = {concern.name for concern in concerns}
    if case.change["class"] == EffectClass.IRREVERSIBLE and IRREVERSIBLE.name not in names:
        concerns.insert(0, IRREVERSIBLE)
    change: dict[str, Json] = {
        **case.change,
        "resources": list(dict.fromkeys((*case.change["resources"], *details.get("inside", ())))),
        "concerns": sorted({concern.name for concern in concerns}),
    }
    kind = EffectClass(case.change["class"])
    implies = [
        PolicyCase(
            call.tool, call.arguments, case.label, _facts(kind, call.measures, call.resources)
        )
        for call in (Implied(*fields) for fields in details.get("implies", ()))
    ]
    return PolicyCase(case.tool, case.arguments, case.label, change, concerns, implies, case.run)
