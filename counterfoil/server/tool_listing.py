"""A tool as `tools/list` gives it."""

from collections.abc import Mapping

from mcp import types

from counterfoil.engine.api.tools import Gate
from counterfoil.registry.tool import EffectClass, Profile, Tool
from counterfoil.server.ledger_tools import CHANGES_ONLY_THE_LEDGER
from counterfoil.support.values import Json

# A model takes less care if it expects a person to look first, so it is told when nobody will.
_GATES = {
    "none": "It runs without anyone being asked.",
    "conditional": "It may run without anyone being asked.",
    "required": "It waits for a person.",
    "denied": "Policy refuses it.",
}
_SIZE_LIMITS = frozenset(
    {"minLength", "maxLength", "minItems", "maxItems", "maxProperties", "propertyNames"}
)


def describe(tool: Tool, approval: Gate) -> types.Tool:
    """Describe a tool for a client, opening with how far its calls can be undone."""
    profile = tool.profile
    reads = profile.effect_class is EffectClass.READ
    records = profile is CHANGES_ONLY_THE_LEDGER
    keyed = "idempotency_key" in tool.input_schema.get("properties", {})
    effect: dict[str, Json] = {
        "class": profile.effect_class.value,
        "approval": approval,
        "idempotency": "key" if keyed else "natural" if profile.idempotent else "none",
    }
    if not reads:
        effect["compensation"] = profile.compensation
        effect["verification"] = profile.verification
        effect["window_seconds"] = profile.window_seconds
    return types.Tool(
        name=tool.name,
        description=f"{_opening(profile, approval, records)} {tool.description}",
        # An outside service's limits, such as the length of a post, are part of the task.
        input_schema=dict(tool.input_schema) if profile.open_world else _brief(tool.input_schema),
        annotations=types.ToolAnnotations(
            read_only_hint=reads and not records,
            destructive_hint=profile.destructive,
            idempotent_hint=profile.idempotent,
            open_world_hint=profile.open_world,
        ),
        _meta={"counterfoil/effect": effect},
    )


def _brief(schema: Json) -> Json:
    """Leave out what only guards against runaway input, since a model reads the list every turn.

    The call is still checked against the whole schema, and the error names the limit.
    """
    if not isinstance(schema, Mapping):
        return schema
    brief = {}
    for keyword, value in schema.items():
        if keyword == "properties":
            brief[keyword] = {name: _brief(inner) for name, inner in value.items()}
        elif keyword in ("items", "additionalProperties"):
            if value is not False:
                brief[keyword] = _brief(value)
        elif keyword not in _SIZE_LIMITS and (keyword, value) != ("minimum", 0):
            brief[keyword] = value
    return brief


def _opening(profile: Profile, approval: Gate, records: bool) -> str:
    kind = profile.effect_class
    if kind is EffectClass.READ:
        return "Ledger only." if records else "Read-only."
    if kind is EffectClass.IRREVERSIBLE:
        return f"Irreversible: cannot be undone. {_GATES[approval]}"
    window = f", within {profile.window_seconds:,.0f} s" if profile.window_seconds else ""
    gate = f" {_GATES[approval]}" if approval in ("required", "denied") else ""
    if kind is EffectClass.REVERSIBLE and not profile.open_world:
        return f"Reversible.{gate}"
    return f"{kind.capitalize()}: undone by {profile.compensation}{window}.{gate}"
