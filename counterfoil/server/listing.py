"""A tool as `tools/list` gives it."""

from mcp import types

from counterfoil.engine.policy import gate_of
from counterfoil.engine.rules import Rules
from counterfoil.registry.tool import EffectClass, Tool


def describe(tool: Tool, rules: Rules, *, records: bool = False) -> types.Tool:
    """`records` marks a tool that changes the ledger and nothing else."""
    profile = tool.profile
    reads = profile.effect_class is EffectClass.READ
    if reads:
        opening = "Read: changes only the ledger." if records else "Read: changes nothing."
    elif profile.effect_class is EffectClass.IRREVERSIBLE:
        opening = "Irreversible: cannot be undone, so it waits for a person."
    else:
        opening = f"{profile.effect_class.capitalize()}: undone by {profile.compensation}."
    keyed = "idempotency_key" in tool.input_schema.get("properties", {})
    effect = {
        "class": profile.effect_class.value,
        "approval": gate_of(rules, tool),
        "idempotency": "key" if keyed else "natural" if profile.idempotent else "none",
        "compensation": profile.compensation,
        "verification": profile.verification,
        "window_seconds": profile.window_seconds,
    }
    return types.Tool(
        name=tool.name,
        description=f"{opening} {tool.description}",
        input_schema=dict(tool.input_schema),
        annotations=types.ToolAnnotations(
            read_only_hint=reads and not records,
            destructive_hint=profile.destructive,
            idempotent_hint=profile.idempotent,
            open_world_hint=profile.open_world,
        ),
        _meta={"counterfoil/effect": effect},
    )
