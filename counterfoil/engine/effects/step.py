"""A `Step`: one call or undo on its way through the engine."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace

from counterfoil import __version__
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.policy.evaluation import Ruling
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.expiry import RetentionTerms
from counterfoil.ledger.states import State
from counterfoil.ledger.transactions import Definition, LedgerTransaction
from counterfoil.registry.catalogue import Offer
from counterfoil.registry.contract import Call, Change, Outcome, SavedFile, Situation, Undo, Verdict
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.registry.tool import EffectClass, Tool
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject

_REMEMBERED_CONTEXTS = 10_000


@dataclass(eq=False)
class Step:
    """One call or undo. `Execution` and its checks fill in the last four fields."""

    request: Call | Undo
    backend: LoadedBackend
    source: Definition
    context: Definition
    original: Effect | None = None
    """For an undo: the effect that it undoes."""
    blobs: Sequence[str] = ()
    """The saved copies that an undo is likely to open."""
    summary: str | None = None
    """What an undo's intent says in place of the change's own summary."""
    scheduled: Effect | None = None
    """The effect that is now due, if this step sends one."""
    key: str | None = None
    """The caller's idempotency key."""
    depends_on: Sequence[str] = ()
    draft: str | None = None
    position: int | None = None
    """The step's position in its draft."""
    repeats: str | None = None
    """See `Intent.repeats`."""

    prepared: Change | Failure | None = None
    ruling: Ruling = field(default_factory=lambda: Ruling("allow"))
    effect: Effect | None = None
    outcome: Outcome | None = None

    @property
    def tool(self) -> str:
        """The name of the tool that is called, or whose effect is undone."""
        return self.request.tool if isinstance(self.request, Call) else self.request.of.tool

    @property
    def change(self) -> Change:
        """The prepared change. The step must have been prepared without a failure."""
        assert isinstance(self.prepared, Change)
        return self.prepared

    @property
    def is_forced(self) -> bool:
        """Whether the step is an undo that may overwrite later work."""
        request = self.request
        return isinstance(request, Undo) and (request.force or bool(request.parts.forced))

    @property
    def is_local_call(self) -> bool:
        """Whether it is a call that changes this machine under a lock, as a file tool's does."""
        traits = self.backend.traits
        return isinstance(self.request, Call) and traits.is_local and traits.holds_lock

    @property
    def is_harmless_to_repeat(self) -> bool:
        """Whether the admitted call is idempotent, reversible and not delayed.

        That is the commonest write, so it is left out of the index that detects repeats.
        """
        return (
            self.change.effect_class is EffectClass.REVERSIBLE
            and not self.ruling.delay_seconds
            and self.context.value["tool"]["profile"]["idempotent"]
        )

    @property
    def was_rate_limited(self) -> bool:
        """Whether the service turned the step away because of a rate limit."""
        return self.outcome is not None and self.outcome.rate_limited

    @property
    def needs_login(self) -> bool:
        """Whether the step failed because a person has to log in."""
        return self.outcome is not None and self.outcome.needs_login

    @property
    def succeeded(self) -> bool:
        """Whether the step has been applied or scheduled."""
        if self.outcome is None:
            return self.effect is not None and self.effect.state is State.SCHEDULED
        return self.outcome.verdict is Verdict.APPLIED

    @property
    def result(self) -> Json:
        """The tool's result: the one that was read back, or else the one that was expected."""
        actual = self.outcome.result if self.outcome else None
        return self.change.result if actual is None else actual

    def mark_admitted(self) -> None:
        """Tell the backend that preparing this step may now keep others waiting."""
        situation = self.request.situation._replace(admitted=True)
        self.request = replace(self.request, situation=situation)


Admit = Callable[[LedgerTransaction, Sequence[Step]], str]
"""Admits a batch in the transaction that records its intents, and returns the id of its run."""


def prepared_undos(steps: Sequence[Step]) -> list[tuple[Effect, Change]]:
    """Return each effect whose undo was prepared without a failure, with the undo's change."""
    return [
        (step.original, step.prepared)
        for step in steps
        if step.original and isinstance(step.prepared, Change)
    ]


def step_for(
    engine: Engine,
    offer: Offer,
    arguments: JsonObject,
    *,
    staged: bool,
    effect: str | None = None,
    files: Sequence[SavedFile] = (),
) -> Step:
    """Build the step for a call. `staged` says that it may be applied later than it is prepared.

    The step's effect gets a new id, unless `effect` gives one.
    """
    identifier = effect or engine.ledger.new_id("e")
    situation = Situation(
        engine.caller.name, may_run_later=staged, rules_read_names=engine.rules.reads_names
    )
    call = Call(offer.tool.name, arguments, identifier, files=files, situation=situation)
    backend = offer.backend_for(arguments)
    source = engine.backends.source_of(backend)
    return Step(call, backend, source, context_for(engine, offer.tool))


def context_for(engine: Engine, tool: Tool | None) -> Definition:
    """Return the `Intent.context` for a tool: the version, client, tool and settings in force."""
    key, rules = (tool.name if tool else "", engine.caller.client), engine.rules
    if key not in engine.caches.contexts:
        if len(engine.caches.contexts) > _REMEMBERED_CONTEXTS:
            engine.caches.contexts.clear()
        terms = retention_terms(engine)
        engine.caches.contexts[key] = Definition(
            {
                "version": __version__,
                "client": engine.caller.client,
                "tool": tool and asdict(replace(tool, example=None)),
                "policy": rules.policy_hash,
                "retention": {
                    "window": terms.window_seconds,
                    "guaranteed": terms.guaranteed_seconds,
                },
                "overdue_after": rules.timing.overdue_after,
            }
        )
    return engine.caches.contexts[key]


def retention_terms(engine: Engine) -> RetentionTerms:
    """Return the engine's retention terms.

    They are recorded with each effect, so that a process with other settings honours them.
    """
    retention = engine.rules.retention
    return RetentionTerms(retention.window, min(retention.guaranteed, retention.window))
