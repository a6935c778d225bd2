"""The `Engine`, which every operation works with: a ledger, backends, settings and a caller."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from counterfoil.engine.core.caches import Caches
from counterfoil.engine.core.caller import Caller, CallerName
from counterfoil.engine.core.settings import Rules
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.payloads import Payloads
from counterfoil.ledger.projects import EVERY_RUN, Project, Scope
from counterfoil.ledger.states import State
from counterfoil.ledger.tokens import Role
from counterfoil.ledger.transactions import Definition, Ledger, LedgerTransaction
from counterfoil.registry.catalogue import Catalogue
from counterfoil.registry.contract import Recorded
from counterfoil.registry.findings import Finding
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.support.errors import Failure
from counterfoil.support.programs import Programs
from counterfoil.support.values import Json


class Backends(Protocol):
    """How the engine reaches backends: the configured ones, and those that the ledger names.

    A source is the stored description from which a backend can be rebuilt.
    """

    @property
    def host(self) -> str:
        """The name of the host that this process runs on."""

    @property
    def opened(self) -> Sequence[LoadedBackend]:
        """The configured backends."""

    def source_of(self, backend: LoadedBackend) -> Definition:
        """Return what the ledger must store in order to rebuild a configured backend."""

    def find(self, sources: Mapping[str, Definition]) -> Mapping[str, LoadedBackend | Failure]:
        """Return the backend for each source's digest, or why this process cannot reach it.

        Sources with the same target share one backend.
        """

    def reopen(self, engine: "Engine", source: Definition) -> "Engine":
        """Return an engine with the tools and current rules of the server behind a source."""

    def rules_of(self, source: Definition) -> Rules:
        """Return the current rules of the server that recorded a source, opening no backend."""

    def catalogues(self, sources: Sequence[Definition]) -> Iterator[Catalogue]:
        """Yield the tools of the current configuration, and of the servers behind `sources`."""

    def standard_writes(self) -> Sequence[str]:
        """Return the write tools that installed backends offer under any configuration."""

    def survey(self) -> tuple[Sequence[LoadedBackend], Sequence[Finding]]:
        """Return the configured backends, and what `check` should say of the configuration."""


class Job(NamedTuple):
    """Something that a task of this process is doing now."""

    kind: Literal["apply_effect", "carry_out_proposal", "reconcile_run", "send_scheduled_of_run"]
    subject: str
    """The id of the effect, draft, plan or run."""


@dataclass
class Engine:
    """The services of one process, as one caller sees them.

    A copy for another caller shares the ledger's store, the backends, `working` and the caches.
    """

    ledger: Ledger
    catalogue: Catalogue
    backends: Backends
    caller: Caller
    rules: Rules = field(default_factory=Rules)
    folder: Path | None = None
    """The configuration's folder, where configured commands start."""
    project: Project | None = None
    """The project of the runs that the engine begins. A person's engine has none."""
    programs: Programs = field(default_factory=lambda: Programs({}, ()))
    working: set[Job] = field(default_factory=set)
    """What this process is doing now. Any other work that it began has been abandoned."""
    caches: Caches = field(default_factory=Caches)
    state: Path | None = None
    """The state folder."""

    def for_token(self, name: str, roles: Collection[Role]) -> "Engine":
        """Return the engine for the holder of a token. An agent sees only its own runs."""
        caller = Caller.token_holder(name, roles)
        if caller.is_person:
            ledger = self.ledger.seen_by(EVERY_RUN).with_reserve()
        else:
            here = [self.project.id] if self.project else None
            ledger = self.ledger.seen_by(Scope(name), Scope(name, here))
        return replace(self, ledger=ledger, caller=caller)

    def pinned(self) -> "Engine":
        """Return an engine for carrying out a draft or a plan.

        If this process loses its liveness lock, another may take the work over. From then on the
        returned engine refuses to write.
        """
        return replace(self, ledger=self.ledger.pinned())

    async def acting_for(self, source: str | None, caller: str) -> "Engine":
        """Return the engine whose tools and rules govern work that `caller` recorded.

        For an agent that is this engine. A person who approves or commits an agent's work gets the
        engine of the server that recorded `source`.
        """
        if not self.caller.is_person or source is None:
            return self
        definition = Definition(await self.ledger.read(lambda tx: tx.definition(source)))
        server = self.backends.reopen(self, definition)
        # The engine sees only what `caller` sees. Otherwise another agent's effect could be
        # mistaken for the caller's own.
        scope = Scope(caller) if CallerName.parse(caller).is_token else EVERY_RUN
        owner = Caller(caller, client=server.caller.client)
        return replace(
            server, ledger=server.ledger.seen_by(scope), caller=owner, working=self.working
        )

    async def acting_in(self, run: str | None) -> "Engine":
        """Like `acting_for`, for the latest effect of a run or, with None, of the whole ledger."""
        latest = await self.ledger.read(lambda tx: next(tx.effects.newest_first(run=run), None))
        return await self.acting_for(latest.intent.source, latest.intent.caller) if latest else self

    def is_in_progress(self, job: Job, process: str | None) -> bool:
        """Whether the process that began a job is still doing it. Call this in a transaction."""
        if process is not None and self.ledger.store.liveness.is_own(process):
            return job in self.working
        return process is not None and self.ledger.alive(process)

    def is_orphan(self, effect: Effect) -> bool:
        """Whether an effect is in flight although no live task is applying it."""
        in_flight = effect.state is State.IN_FLIGHT
        return in_flight and not self.is_in_progress(
            Job("apply_effect", effect.id), effect.intent.process
        )

    def is_unsettled(self, effect: Effect) -> bool:
        """Whether an effect is unknown or an orphan, so that it has to be reconciled."""
        return effect.state is State.UNKNOWN or self.is_orphan(effect)

    def unsettled(self, tx: LedgerTransaction) -> list[Effect]:
        """Return the unknown effects and the orphans, oldest first."""
        return [effect for effect in tx.effects.in_doubt() if self.is_unsettled(effect)]


def wrong_host_failure(target: str, host: str, here: str) -> Failure:
    """Build the refusal to act on another host's target: the same paths here hold other files."""
    return Failure(
        "wrong_backend",
        f"This change is to {target} of the host '{host}', and can be made, checked or undone "
        f"only there. This is '{here}'.",
        hint=f"Use a server on '{host}', or ask a person to run `counterfoil` there.",
        for_a_person=f"Run this on '{host}'. If this host has taken its place, set "
        f'host = "{host}" under [ledger].',
    )


def on_another_host(source: Json, here: str) -> Failure | None:
    """Return the refusal to act on a source's target, if that is local to another host."""
    if source["local"] and source["host"] != here:
        return wrong_host_failure(source["target"], source["host"], here)
    return None


def sources_of(tx: LedgerTransaction, effects: list[Effect]) -> dict[str, Definition]:
    """Load the sources of these effects, by digest."""
    digests = {effect.intent.source for effect in effects}
    return {digest: Definition(tx.definition(digest)) for digest in digests}


def recorded(effect: Effect, payloads: Payloads, now: float = 0.0) -> Recorded:
    """Load an effect's undo data and result, with its receipt's corrections. Raises `LostBlob`."""
    return recorded_with_blobs(effect, payloads, now)[0]


def recorded_with_blobs(
    effect: Effect, payloads: Payloads, now: float
) -> tuple[Recorded, Sequence[str]]:
    """Like `recorded`, but also returns the digests of the saved copies that the undo needs."""
    detail = payloads.get_json(effect.intent.detail)
    if effect.receipt and effect.receipt.detail:
        corrections = payloads.get_json(effect.receipt.detail)
        detail.update({name: value for name, value in corrections.items() if value is not None})
    record = Recorded(
        effect.id, effect.intent.tool, detail["undo"], detail["result"], effect.at, now
    )
    return record, detail["blobs"]
