"""Every row that some work changed, with its old and new values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from anyio import to_thread

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import Listing, Result, Span
from counterfoil.engine.rollback import plan as plans
from counterfoil.engine.views import net_change
from counterfoil.engine.views.net_change import NetChange, TableChange, Work
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.states import PENDING
from counterfoil.registry.comparison import RowAction, RowDifference, TableDifference
from counterfoil.support.errors import Failure


class ChangedRow(Result):
    """One row's net change. Values are text, by column. An update has only those that changed."""

    table: str
    row: str
    """Its name in a rollback's choices."""
    key: str
    """Such as `id=42`."""
    action: RowAction
    before: Mapping[str, str]
    after: Mapping[str, str]
    conflict: str | None = None
    """When viewed for a plan: why the row cannot be undone."""


class ChangedRows(Result):
    """Some of the rows that were changed, by table and then by key."""

    tables: Sequence[TableChange]
    columns: Mapping[str, Sequence[str]]
    """By table, the columns for which any row has a value."""
    total: int
    start: int
    """How many rows come before these."""
    rows: Listing[ChangedRow]


class ChangeInFull(NamedTuple):
    """A net change, and the rows of its tables."""

    change: NetChange
    rows: ChangedRows


async def changed_rows(
    engine: Engine, work: Work, table: str | None, plan: str | None, span: Span
) -> ChangedRows:
    """List the rows of one table or of all. Those that conflict in `plan` come first."""
    conflicts = await _conflicts(engine, plan) if plan else {}
    compared = await net_change.compare(engine, work._replace(only=[table]) if table else work)
    tables = [each for each in compared.differences.tables if table in (None, each.resource.name)]
    return await to_thread.run_sync(rows_of, tables, conflicts, span)


async def in_full(engine: Engine, work: Work, span: Span) -> ChangeInFull:
    """Return a net change with its rows. Those that conflict in the run's open plan come first."""
    change, found = await net_change.compare(engine, work)
    conflicts = await latest_conflicts(engine, change.run) if change.run and found.tables else {}
    return ChangeInFull(change, await to_thread.run_sync(rows_of, found.tables, conflicts, span))


async def latest_conflicts(engine: Engine, run: str) -> Mapping[str, str]:
    """Return the reasons, by name, for the parts that conflict in a run's latest plan, if open."""
    proposals = await engine.ledger.read(lambda tx: tx.proposals.of_run(run))
    made = (proposal for proposal in proposals if kind_of(proposal.id) == "plan")
    latest = max(made, key=lambda proposal: proposal.created_at, default=None)
    with suppress(Failure):
        if latest and latest.status in PENDING:
            return await _conflicts(engine, latest.id)
    return {}


async def _conflicts(engine: Engine, given: str) -> Mapping[str, str]:
    proposal = await engine.ledger.read(lambda tx: tx.proposals[tx.complete(given, "plan")])
    plan = await to_thread.run_sync(plans.load, engine.ledger.payloads(), proposal)
    return plan.conflicting_parts


def rows_of(
    tables: Sequence[TableDifference], conflicts: Mapping[str, str], span: Span
) -> ChangedRows:
    """Take a span of the tables' rows. `conflicts` has reasons by the names of rows. It blocks."""
    troubled = {name.rpartition("/")[0] for name in conflicts}
    tables = sorted(tables, key=lambda table: table.resource.name not in troubled)
    rows: list[ChangedRow] = []
    total = 0
    for table in tables:
        skipped, size = max(span.start - total, 0), sum(table.counts.values())
        room = None if span.limit is None else span.limit - len(rows)
        if skipped < size and room != 0:
            found = islice(table.rows(conflicts, skipped), room)
            rows += (_row(table, row, conflicts) for row in found)
        total += size
    return ChangedRows(
        tables=list(map(net_change.table_change, tables)),
        columns={table.resource.name: table.columns for table in tables},
        total=total,
        start=span.start,
        rows=Listing(rows, has_more=span.start + len(rows) < total),
    )


def _row(table: TableDifference, row: RowDifference, conflicts: Mapping[str, str]) -> ChangedRow:
    return ChangedRow(
        table=table.resource.name,
        row=row.resource.name,
        key=row.key,
        action=row.action,
        before=row.before,
        after=row.after,
        conflict=conflicts.get(row.resource.name),
    )
