"""Loading a draft's stored steps, and checking that they still match their previews."""

from collections.abc import Sequence
from dataclasses import replace

from anyio import to_thread

from counterfoil.engine.core.draft_cache import CachedDraft
from counterfoil.engine.core.engine import Engine, wrong_host_failure
from counterfoil.engine.drafts import references
from counterfoil.engine.effects.history import DraftHistory
from counterfoil.engine.effects.step import Step, step_for
from counterfoil.engine.policy.cases import PolicyCase
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.steps import DraftStep
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import ANY_BASIS, Call, Change, LostBlob, same_basis
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject


def own_draft(engine: Engine, tx: LedgerTransaction, given: str) -> Proposal:
    """Find a draft by its id or a prefix. Refuses a draft that the caller may not act on."""
    draft = tx.proposals[tx.complete(given, "draft")]
    if not engine.caller.may_act_for(draft.caller):
        raise Failure("denied", f"{draft.id} was staged by another caller.")
    return draft


async def arguments_of(engine: Engine, steps: Sequence[DraftStep]) -> dict[int, dict[str, Json]]:
    """Load the arguments of these steps, by position."""
    payloads = engine.ledger.payloads()

    def load(stored: DraftStep) -> dict[str, Json]:
        try:
            return payloads.get_arguments(stored.arguments)
        except LostBlob as lost:
            raise Failure("expired", f"The arguments of step '{stored.name}' are {lost}.") from None

    if not steps:
        return {}
    return await to_thread.run_sync(lambda: {stored.position: load(stored) for stored in steps})


def refuse_if_elsewhere(engine: Engine, draft: Proposal) -> None:
    """Refuse a draft whose steps act on another host's disk."""
    if draft.host not in (None, engine.backends.host):
        raise wrong_host_failure("the disk", draft.host, engine.backends.host)


def to_step(engine: Engine, stored: DraftStep, arguments: JsonObject) -> Step:
    """Turn a stored step into a `Step` that can be prepared."""
    offer = engine.catalogue.find(stored.tool)
    step = step_for(engine, offer, arguments, staged=True, files=stored.files)
    if step.backend.traits.domain != stored.target:
        raise Failure(
            "wrong_backend",
            f"Step '{stored.name}' was staged for {stored.target}, and {stored.tool} now acts "
            f"on {step.backend.target}.",
        )
    step.key = stored.key
    return step


def case_of(stored: DraftStep, arguments: JsonObject, change: Change | None) -> PolicyCase:
    """Describe a step to the policy rules. `change` is `None` if it has not been prepared."""
    known = {
        name: value for name, value in arguments.items() if not references.has_references(value)
    }
    label = f"step '{stored.name}' ({stored.summary or stored.tool})"
    if change is None:
        return PolicyCase.of_class(stored.tool, known, label, stored.effect_class)
    return PolicyCase.of(stored.tool, known, label, change)


async def steps_to_replay(
    engine: Engine, cached: CachedDraft, steps: Sequence[DraftStep]
) -> list[tuple[DraftStep, Step]]:
    """Build the steps to prepare for a view of the state that these stored steps leave.

    A chain of steps on one resource is replaced by its shortcut, if the cache has one.
    """
    shortcuts, skipped = {}, set()
    for chain in cached.chains(steps):
        positions = [stored.position for stored in chain]
        if last := max(cached.shortcuts.keys() & positions[1:], default=None):
            shortcuts[positions[0]] = cached.shortcuts[last]
            skipped.update(positions[1 : positions.index(last) + 1])
    steps = [stored for stored in steps if stored.position not in skipped]
    known = cached.arguments.keys() | shortcuts.keys()
    loaded = await arguments_of(
        engine, [stored for stored in steps if stored.position not in known]
    )
    for position, arguments in loaded.items():
        cached.keep_arguments(position, arguments)

    def replay_step(stored: DraftStep) -> Step:
        if (shortcut := shortcuts.get(position := stored.position)) is None:
            return to_step(
                engine,
                stored,
                loaded[position] if position in loaded else cached.arguments[position],
            )
        step = to_step(engine, stored, shortcut.arguments)
        assert isinstance(step.request, Call)
        step.request = replace(step.request, tool=shortcut.tool)
        return step

    return [(stored, replay_step(stored)) for stored in steps]


async def keep_shortcuts(
    cached: CachedDraft, steps: Sequence[DraftStep], prepared: Sequence[tuple[DraftStep, Step]]
) -> None:
    """Cache the shortcuts that backends offered for chains of these steps.

    Call this only once all of `steps` are stored, and none of the prepared ones is stale.
    """
    offered = {
        stored.position: step.prepared.draft_hints.shortcut
        for stored, step in prepared
        if isinstance(step.prepared, Change) and not stored.unchecked
        if step.prepared.draft_hints.shortcut
    }
    cached.chained.update(offered)
    for chain in cached.chains(steps) if offered else ():
        if make_shortcut := offered.get(chain[-1].position):
            cached.keep_shortcut(chain, await to_thread.run_sync(make_shortcut))


def attach_draft_history(engine: Engine, step: Step, draft: str) -> None:
    """Let a step's backend ask what the same draft has already done to its target."""
    step.request = replace(step.request, history=DraftHistory(engine, draft, step.backend.target))


def staleness(stored: DraftStep, step: Step) -> str | None:
    """Say why a newly prepared step differs from its preview, or return `None` if it does not."""
    if isinstance(step.prepared, Failure):
        return step.prepared.message
    bases = (step.change.basis, stored.basis)
    untried = any(basis.startswith(ANY_BASIS) for basis in bases)
    same = same_basis(*bases) and (untried or step.change.effect_class == stored.effect_class)
    return None if same else "What it touches has changed since it was staged."


def refuse_if_stale(stored: DraftStep, step: Step) -> None:
    """Raise a `Failure` if a step could not be prepared again, or differs from its preview."""
    failure = step.prepared if isinstance(step.prepared, Failure) else None
    # A service that is unavailable for now is no sign that anything has changed.
    passing = ("rate_limited", "unavailable", "missing_secret")
    if failure and (stored.unchecked or failure.code in passing):
        raise failure
    if not stored.unchecked and (why := staleness(stored, step)):
        raise Failure(
            "stale",
            f"Step '{stored.name}' ({stored.summary}) is stale. {why}",
            hint="Read the current state, and stage a new draft.",
        )
