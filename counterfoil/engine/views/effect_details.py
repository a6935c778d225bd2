"""All that the ledger holds about one effect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

import anyio

from counterfoil.engine.core import runs
from counterfoil.engine.core.engine import Engine, recorded, sources_of
from counterfoil.engine.core.given_paths import is_file
from counterfoil.engine.core.results import Result, Span
from counterfoil.engine.effects.effect_row import EffectRow, effect_row
from counterfoil.engine.effects.undo_chain import partial_undos
from counterfoil.engine.operations import resolution
from counterfoil.engine.views import waits
from counterfoil.engine.views.changed_rows import ChangedRows, latest_conflicts, rows_of
from counterfoil.engine.views.waits import Wait
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.entries import RESOLVED_IN_FORMAT_1, ChainEntry
from counterfoil.ledger.states import HAPPENED, NEVER_HAPPENED, STANDING, UNSETTLED
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import LostBlob
from counterfoil.registry.inquiry import Inquiry
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.registry.messages import Message
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject, utc_time

_MAX_LISTED = 20


class IntentDetails(Result):
    """Who asked for an effect, and what it was aimed at."""

    caller: str
    client: str | None
    version: str
    """The version of Counterfoil that recorded the effect."""
    target: str
    host: str
    resources: Sequence[str]
    idempotency_key: str | None


class ReceiptDetails(Result):
    """What was learnt of an effect's outcome."""

    evidence: str
    residue: Sequence[str]


class Links(Result):
    """The ids of what an effect is connected to."""

    draft: str | None
    undoes: str | None
    repeats: str | None
    undone_by: Sequence[str]
    depends_on: Sequence[str]
    dependents: Sequence[str]
    follows: Sequence[str]
    """Earlier effects on the same resources. `followed_by` has the later ones."""
    followed_by: Sequence[str]


class HistoryEntry(Result):
    """Something that happened to an effect. Only a late receipt has the optional fields."""

    at: datetime
    event: str
    evidence: str | None = None
    verdict: str | None = None


class EffectContents(Result):
    """What an effect was asked to do and what it changed, read from its saved copies."""

    arguments: JsonObject | None
    """The tool's arguments. An undo has none."""
    result: Json
    """The tool's own result. It means nothing unless `has_result`."""
    has_result: bool
    message: Message | None
    """The message that the effect sends, if it sends one. `diff` then has it as text."""
    diff: str
    rows: ChangedRows | None = None
    """The rows that it changed, if they were asked for. `diff` then has none of them."""


class EffectDetails(Result):
    """An effect's intent, receipt, links and history, with its contents if they may be shown."""

    row: EffectRow
    project: str | None
    effect_class: EffectClass
    failed_unseen: bool
    """The effect was scheduled and then failed, and no person has said that they saw this."""
    intent: IntentDetails
    receipt: ReceiptDetails | None
    links: Links
    history: Sequence[HistoryEntry]
    still_stands: Sequence[str] = ()
    """If the effect has been undone in part: the parts that its latest undo left."""
    inquiry: Inquiry | None = None
    """For an effect that a person can resolve: where to look, and what its undo lacks."""
    withheld: str | None = None
    """Why there are no `contents`."""
    contents: EffectContents | None = None
    waits: Wait | None = None


async def effect_details(
    engine: Engine, identifier: str, rows: Span | None = None
) -> EffectDetails:
    def gather(tx: LedgerTransaction) -> tuple[Effect, EffectDetails, LoadedBackend | Failure]:
        effect = tx.effects[identifier]
        backend = engine.backends.find(sources_of(tx, [effect]))[effect.intent.source]
        return effect, _without_contents(engine, tx, effect), backend

    effect, details, backend = await engine.ledger.read(gather)
    if effect.expired:
        return replace(details, withheld="Its undo data has expired, so it cannot be undone.")
    if isinstance(backend, Failure) or not all(map(backend.reaches, effect.intent.resources)):
        # Contents are shown only to a caller who could read them anyway.
        return replace(details, withheld="What it touched is not configured here.")
    if effect.state in UNSETTLED or resolution.takes_a_result(effect):
        details = replace(details, inquiry=await resolution.inquiry(engine, effect))
    try:
        contents = await anyio.to_thread.run_sync(_load_contents, engine, effect, backend)
        if rows is not None and effect.state in HAPPENED:
            conflicts = await latest_conflicts(engine, effect.run)
            more = partial(_with_rows, engine, effect, backend, contents, conflicts, rows)
            contents = await anyio.to_thread.run_sync(more)
    except LostBlob as lost:
        return replace(details, withheld=f"Its saved data is {lost}.")
    return replace(details, contents=contents)


def _load_contents(engine: Engine, effect: Effect, backend: LoadedBackend) -> EffectContents:
    payloads, messaging = engine.ledger.scratch(), backend.traits.messaging
    record, arguments = recorded(effect, payloads), effect.intent.arguments
    return EffectContents(
        arguments=payloads.get_arguments(arguments) if arguments else None,
        result=record.result,
        has_result=effect.receipt is not None and effect.state not in NEVER_HAPPENED,
        message=messaging.message(record.undo, payloads) if messaging else None,
        diff=backend.diff(record.undo, payloads),
    )


def _with_rows(
    engine: Engine,
    effect: Effect,
    backend: LoadedBackend,
    contents: EffectContents,
    conflicts: Mapping[str, str],
    span: Span,
) -> EffectContents:
    # The diff of files is whole already.
    if (comparing := backend.traits.comparing) is None or any(
        map(is_file, effect.intent.resources)
    ):
        return contents
    payloads = engine.ledger.scratch()
    found = comparing.net_change_of([recorded(effect, payloads)], payloads, lambda resource: True)
    if not found.tables:
        return contents
    return replace(contents, diff=found.caption, rows=rows_of(found.tables, conflicts, span))


def _without_contents(engine: Engine, tx: LedgerTransaction, effect: Effect) -> EffectDetails:
    intent, receipt, run = effect.intent, effect.receipt, tx.runs[effect.run]
    context, source = tx.definition(intent.context), tx.definition(intent.source)
    entries = tx.entries.of(effect.run, effect.id)
    undos = partial_undos(tx, [effect]).get(effect.id)
    history = [_history_entry(entry) for entry in entries if entry.kind != RESOLVED_IN_FORMAT_1]
    return EffectDetails(
        row=effect_row(effect),
        project=tx.projects.name_of(run.project),
        effect_class=intent.effect_class,
        failed_unseen=runs.is_unacknowledged_failure(run, effect.id, effect.state),
        intent=IntentDetails(
            caller=intent.caller,
            client=context["client"],
            version=context["version"],
            target=source["target"],
            host=source["host"],
            resources=[resource.key for resource in intent.resources],
            idempotency_key=intent.key,
        ),
        receipt=(
            ReceiptDetails(evidence=receipt.evidence, residue=receipt.residue) if receipt else None
        ),
        links=_links(tx, effect),
        history=history[-_MAX_LISTED:],
        still_stands=undos[-1].intent.left if undos and effect.state in STANDING else (),
        waits=waits.of(engine, tx, effect.id),
    )


def _links(tx: LedgerTransaction, effect: Effect) -> Links:
    def ids(effects: Sequence[Effect]) -> list[str]:
        return [other.id for other in effects if other.state not in NEVER_HAPPENED][:_MAX_LISTED]

    intent = effect.intent
    return Links(
        draft=intent.draft,
        undoes=intent.undoes,
        repeats=intent.repeats,
        undone_by=ids(tx.effects.undoing(effect.id)),
        depends_on=intent.depends_on[:_MAX_LISTED],
        dependents=ids(tx.effects.dependents([effect.id])),
        follows=ids(tx.effects.overlapping(intent.resources, 0, effect.seq)),
        followed_by=ids(tx.effects.overlapping(intent.resources, effect.seq)),
    )


def _history_entry(entry: ChainEntry) -> HistoryEntry:
    body, at = entry.body, utc_time(entry.at)
    if entry.kind == "late_receipt":
        return HistoryEntry(
            at=at, event=entry.kind, evidence=body["evidence"], verdict=body["verdict"]
        )
    return HistoryEntry(at=at, event=body.get("event", entry.kind))
