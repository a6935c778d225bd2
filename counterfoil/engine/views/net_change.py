"""What a run, a checkpoint, a draft, an effect or a stretch of time changed in all."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import takewhile
from typing import Literal, NamedTuple

from anyio import to_thread

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import Result
from counterfoil.engine.core.run_titles import title_of
from counterfoil.engine.effects.effect_row import EffectRow, effect_row
from counterfoil.engine.rollback import selection
from counterfoil.engine.rollback.coverage import notes_of
from counterfoil.engine.rollback.patterns import check_globs
from counterfoil.engine.views.comparisons import Backends, Differences, backends_of, differences
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.states import LIVE, REVERSED, STANDING, UNSETTLED, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.comparison import FileAction, FileDifference, TableDifference
from counterfoil.registry.contract import LostBlob
from counterfoil.registry.resources import Resource, ResourceIndex
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip, size_text, utc_time

MAX_PICTURE_BYTES = 32 * 1024 * 1024
_LISTED_EFFECTS = 20


class Work(NamedTuple):
    """The work whose net change is wanted."""

    target: str | None = None
    """An id or `last`. The default is `last` or, with `since`, all of the project's runs."""
    since: float | None = None
    only: Sequence[str] = ()
    """Paths, tables, globs or the ids of effects."""


class FileChange(Result):
    """The net change of a file, a link or a folder."""

    path: str
    """As people read it: relative to its root. `location` is absolute."""
    location: str
    action: FileAction
    kind: str
    added: int
    """The number of lines, as is `removed`."""
    removed: int
    effects: Sequence[str]
    """The latest of the effects that made the change."""
    moved_from: str | None = None
    looks_secret: bool = False
    picture: str | None = None
    """For a picture whose contents changed: its media type."""
    uncertain: bool = False
    """Some of the change was observed, and may be someone else's."""
    notes: Sequence[str] = ()
    diff: str
    """A patch in git's format."""
    is_exact: bool
    """False if `diff` is only for reading, because it is masked or was decoded."""


class TableChange(Result):
    """The net change of a table, in rows."""

    table: str
    inserted: int
    updated: int
    deleted: int
    effects: Sequence[str]


class OtherChange(Result):
    """An effect that the files and tables do not account for, such as a commit or a mail."""

    row: EffectRow
    withheld: str | None = None
    """Why it could not be compared."""


class ChangeTotals(Result):
    """The sums over a whole net change."""

    files: int
    added: int
    removed: int
    tables: int
    inserted: int
    updated: int
    deleted: int
    others: int


class NetChange(Result):
    """What some work changed in all. It leaves out what others did meanwhile."""

    target: str | None
    run: str | None
    goal: str | None
    since: datetime | None = None
    undone: int
    """How many of the work's effects have been undone. They are left out, unless `all_undone`."""
    all_undone: bool
    """Nothing of the work stands, so this is what it had changed."""
    totals: ChangeTotals
    files: Sequence[FileChange]
    tables: Sequence[TableChange]
    others: Sequence[OtherChange]
    not_covered: Sequence[str] = ()
    """What the run's commands and calls did that has no effect."""


class Compared(NamedTuple):
    """A net change, and the differences that it was made from."""

    change: NetChange
    differences: Differences


class _Series(NamedTuple):
    """The effects to compare, oldest first, and what else the ledger says of the work."""

    target: str | None
    run: str | None
    goal: str | None
    effects: list[Effect]
    undone: int
    all_undone: bool
    not_covered: Sequence[str]
    backends: Backends


async def compare(engine: Engine, work: Work) -> Compared:
    """Work out the net change of some work."""
    check_globs(work.only, "only")
    series = await engine.ledger.read(lambda tx: _series(engine, tx, work))
    ids = [pattern for pattern in work.only if _names_an_effect(pattern, series.effects)]
    patterns = [pattern for pattern in work.only if pattern not in ids]
    named = [effect for effect in series.effects if effect.id.startswith(tuple(ids))]
    patterns += [resource.key for effect in named for resource in effect.intent.resources]

    touched = ResourceIndex(each for effect in series.effects for each in effect.intent.resources)
    if stray := next((pattern for pattern in patterns if _misses(pattern, touched)), None):
        message = f"'{clip(stray, 200)}' matches nothing that this work touched."
        raise Failure("not_found", message, hint="Give a path, a glob, a table or an effect's id.")

    def wanted(resource: Resource) -> bool:
        return not work.only or any(map(resource.matches, patterns))

    effects = series.effects if len(ids) < len(work.only) or not ids else named
    happened = [e for e in effects if e.state not in (*UNSETTLED, State.SCHEDULED, State.CANCELLED)]
    found = await to_thread.run_sync(differences, engine, happened, series.backends, wanted)
    compared = {effect.id for effect in happened} - found.others.keys()
    others = [
        OtherChange(row=effect_row(effect), withheld=found.others.get(effect.id))
        for effect in effects
        if effect.id not in compared
        and (not work.only or effect in named or any(map(wanted, effect.intent.resources)))
    ]
    return Compared(_net_change(work, series, found, others), found)


def _misses(pattern: str, touched: ResourceIndex) -> bool:
    # A glob may be meant for a file inside a folder that an effect names.
    return "*" not in pattern and not touched.matching(pattern)


def _names_an_effect(pattern: str, effects: Sequence[Effect]) -> bool:
    return kind_of(pattern) == "effect" and any(e.id.startswith(pattern) for e in effects)


def _series(engine: Engine, tx: LedgerTransaction, work: Work) -> _Series:
    target, run, since = None, None, work.since
    if work.target is None and since is not None:
        newest = tx.effects.newest_first(scope=tx.focus)
        effects = list(takewhile(lambda effect: effect.at >= since, newest))
    else:
        target = selection.complete_target(engine, tx, work.target or "last")
        run, effects = selection.scope(tx, target)
        if kind_of(target) == "draft" and not effects:
            message = f"{target} has not been committed, so it has changed nothing."
            raise Failure("not_found", message, hint="Use show to see what it would change.")
        effects = [effect for effect in effects if since is None or effect.at >= since]
    ids = {effect.id for effect in effects}
    # An undo of one of the others shows in that one's state.
    own = [e for e in effects if e.intent.undoes not in ids and not e.intent.idle]
    live = [effect for effect in own if effect.state in LIVE]
    undone = [effect for effect in own if effect.state in REVERSED]
    all_undone = bool(target and undone and not live)
    shown = sorted(undone if all_undone else _with_undos(tx, live), key=lambda effect: effect.seq)
    return _Series(
        target,
        run.id if run else None,
        clip(title_of(tx, run), 300) if run else None,
        shown,
        len(undone),
        all_undone,
        notes_of(tx.observations.of_run(run.id)) if run and run.id == target else (),
        backends_of(engine, tx, shown),
    )


def _with_undos(tx: LedgerTransaction, effects: list[Effect]) -> Iterator[Effect]:
    """Add the undos that took back only a part of these effects, and those of such undos."""
    while effects:
        yield from effects
        undos = tx.effects.undoing_any([e.id for e in effects if e.state in STANDING])
        effects = [undo for undo in undos if undo.state is State.APPLIED]


def _net_change(
    work: Work, series: _Series, found: Differences, others: Sequence[OtherChange]
) -> NetChange:
    uncertain = {effect.id for effect in series.effects if effect.intent.uncertain}
    files = [file_change(file, uncertain.__contains__) for file in found.files]
    tables = list(map(table_change, found.tables))
    return NetChange(
        target=series.target,
        run=series.run,
        goal=series.goal,
        since=None if work.since is None else utc_time(work.since),
        undone=series.undone,
        all_undone=series.all_undone,
        totals=ChangeTotals(
            files=len(files),
            added=sum(file.added for file in files),
            removed=sum(file.removed for file in files),
            tables=len(tables),
            inserted=sum(table.inserted for table in tables),
            updated=sum(table.updated for table in tables),
            deleted=sum(table.deleted for table in tables),
            others=len(others),
        ),
        files=files,
        tables=tables,
        others=others,
        not_covered=series.not_covered,
    )


def file_change(file: FileDifference, is_uncertain: Callable[[str], bool]) -> FileChange:
    return FileChange(
        path=file.resource.name,
        location=file.resource.key,
        action=file.action,
        kind=file.kind,
        added=file.added,
        removed=file.removed,
        effects=file.effects[-_LISTED_EFFECTS:],
        moved_from=file.moved_from and file.moved_from.name,
        looks_secret=file.looks_secret,
        picture=file.picture and file.picture.media_type,
        uncertain=any(map(is_uncertain, file.effects)),
        notes=file.notes,
        diff=file.patch,
        is_exact=file.is_exact,
    )


def table_change(table: TableDifference) -> TableChange:
    return TableChange(
        table=table.resource.name,
        inserted=table.counts.get("inserted", 0),
        updated=table.counts.get("updated", 0),
        deleted=table.counts.get("deleted", 0),
        effects=table.effects[-_LISTED_EFFECTS:],
    )


async def picture(engine: Engine, work: Work, path: str, side: Literal["before", "after"]) -> bytes:
    """Return one side of a picture in a net change. Any other file is refused."""
    files = (await compare(engine, work._replace(only=[path]))).differences.files
    found = next((file.picture for file in files if path in file.resource and file.picture), None)
    if not (digest := found and (found.before if side == "before" else found.after)):
        raise Failure("not_found", f"The change has no picture at {clip(path, 300)} {side} it.")

    def read() -> bytes:
        with engine.ledger.payloads().open(digest) as source:
            return source.read(MAX_PICTURE_BYTES + 1)

    try:
        data = await to_thread.run_sync(read)
    except LostBlob as lost:
        raise Failure("expired", f"The saved copy of that picture is {lost}.") from None
    if len(data) > MAX_PICTURE_BYTES:
        raise Failure("too_large", f"A picture over {size_text(MAX_PICTURE_BYTES)} is not shown.")
    return data
