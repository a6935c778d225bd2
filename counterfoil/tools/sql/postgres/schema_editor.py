"""The `SchemaEditor` for PostgreSQL. A column changes type by way of text, which loses nothing."""

import json
import time
from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from pydantic_core import to_json

from counterfoil.tools.sql.adapter import Refused, WouldBlock
from counterfoil.tools.sql.postgres import schema_parts, undo_impact
from counterfoil.tools.sql.postgres.capture import Capturer
from counterfoil.tools.sql.postgres.catalog import PostgresCatalog
from counterfoil.tools.sql.postgres.references import Event
from counterfoil.tools.sql.postgres.server_errors import TOO_LONG
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.postgres.session_state import literal
from counterfoil.tools.sql.rows import MAX_ROWS, Row, check_size, label
from counterfoil.tools.sql.schema.editor import NO_ROWS, Snapshot, TableWrites
from counterfoil.tools.sql.schema.grid import Grid
from counterfoil.tools.sql.schema.parts import Part, Parts, columns_of, families
from counterfoil.tools.sql.schema.stored import Counter
from counterfoil.tools.sql.tokens import quoted

_ROWS_A_SECOND = 200_000
"""More rows than a server is likely to write and read back in a second."""


def _text(column: str) -> str:
    """Return SQL for a cell's exact text. A cast to text would trim or respell some types."""
    return f"CASE num_nulls({quoted(column)}) WHEN 0 THEN concat({quoted(column)}) END"


def _differs(unlike: Mapping[str, Any]) -> str:
    tests = (f"{_text(name)} IS DISTINCT FROM {literal(cell)}" for name, cell in unlike.items())
    return " OR ".join(tests) or "true"


def _select(cells: str, table: str, unlike: Mapping[str, Any]) -> str:
    return f"SELECT {cells} FROM ONLY {table} WHERE {_differs(unlike)} LIMIT {MAX_ROWS + 1}"


class PostgresSchemaEditor:
    """Serves one transaction."""

    def __init__(
        self, session: Session, run_ddl: Callable[[str], object], capturer: Capturer
    ) -> None:
        self._session = session
        self._reader = schema_parts.PartReader(session)
        self._run_ddl = run_ddl
        self._capturer = capturer

    def parts(self) -> dict[str, Part]:
        return self._reader.read()

    def measure(self, table: str, columns: Sequence[str], unlike: Mapping[str, Any]) -> int:
        if self._is_secured(table):
            if not unlike:
                raise Refused("Row security hides some of its rows from this role.")
            if self.first_row(table, list(unlike), _differs(unlike)):
                names = ", ".join(unlike)
                raise Refused(f"Rows that row security may hide now have values in {names}.")
            return 0
        sizes = " + ".join(f"coalesce(pg_column_size({quoted(it)}), 0)::int8" for it in columns)
        each = _select(sizes or "0", table, unlike)
        ((count, size),) = self._session.run(f"SELECT count(*), sum(n) FROM ({each}) each(n)")
        check_size(int(count), int(size or 0))
        return int(count)

    def read(self, table: str, columns: Sequence[str], unlike: Mapping[str, Any]) -> Snapshot:
        if not self.measure(table, columns, unlike):
            return NO_ROWS
        cells = [f"{cell} c{pos}" for pos, cell in enumerate(("ctid", *map(_text, columns)))]
        lists = ", ".join(f"json_agg(c{pos})" for pos in range(len(cells)))
        each = _select(", ".join(cells), table, unlike)
        (found,) = self._session.run(f"SELECT {lists} FROM ({each}) each")
        check_size(0, sum(map(len, found[1:])))
        addresses, *values = map(json.loads, found)
        return Snapshot(addresses, Grid(len(addresses), values))

    def first_row(self, table: str, columns: Sequence[str], condition: str = "1=1") -> Row | None:
        cells = ", ".join(map(_text, columns))
        with ExitStack() as stack:
            if self._is_secured(table):
                # Its owner may look past the policies. Only a new column's default is ever kept.
                stack.enter_context(self._capturer.savepoint(keep=False))
                self._run_ddl(f"ALTER TABLE {table} NO FORCE ROW LEVEL SECURITY")
            rows = self._session.run(f"SELECT {cells} FROM {table} WHERE {condition} LIMIT 1")
        return rows[0] if rows else None

    def _is_secured(self, table: str) -> bool:
        return self._session.run("SELECT row_security_active($1::regclass)", table) == [("t",)]

    def counter(self, sequence: Part) -> Counter | None:
        ((value, is_used),) = self._session.run(
            f"SELECT last_value, is_called FROM {sequence.name}"
        )
        return int(value), is_used == "t"

    def set_counter(self, sequence: Part, counter: Counter) -> None:
        # RESTART gives the sequence a new file, which a ROLLBACK discards along with the setval.
        self._run_ddl(f"ALTER SEQUENCE {sequence.name} RESTART")
        self._session.run("SELECT setval($1, $2, $3)", sequence.name, *map(str, counter))

    def _retype(self, columns: Sequence[Part], clause: Callable[[Part], str]) -> None:
        actions = defaultdict(list)
        for part in columns:
            actions[part.table].append(f"ALTER {quoted(part.bare)} TYPE {clause(part)}")
        for table, own in actions.items():
            self._run_ddl(f"ALTER TABLE {table} {', '.join(own)}")

    def loosen(self, columns: Sequence[Part]) -> None:
        self._retype(columns, lambda part: f"text USING {_text(part.bare)}")

    def tighten(self, columns: Sequence[Part]) -> None:
        self._retype(columns, lambda part: f"{part.state} USING {quoted(part.bare)}::{part.state}")

    def waive(self, column: Part, parts: Parts) -> Mapping[str, Part | None]:
        key = f"requirement of {column.name}"
        return {key: None} if key in parts and f"default of {column.name}" not in parts else {}

    def make(self, part: Part, fill: Mapping[str, Any]) -> None:
        cell = fill.get(part.bare) if part.kind == "column" else None
        self._run_ddl(part.create if cell is None else f"{part.create} DEFAULT {literal(cell)}")

    def write(self, writes: TableWrites, now: Parts, wanted: Parts, *, is_sample: bool) -> None:
        table, at = writes.table, "WHERE ctid = ANY ($1::tid[])"
        if not writes.writes_rows:
            return
        deadline, rows = self._session.deadline, len(writes.updates.rows) + len(writes.inserts.rows)
        if deadline is not None and time.monotonic() + rows / _ROWS_A_SECOND > deadline:
            # Running out of time would end the same way, after blocking others and leaving bloat.
            raise WouldBlock(TOO_LONG)
        types = PostgresCatalog(self._session).columns(table)

        write = partial(self._run_write, table, families(wanted)[table])

        def cells(columns: Sequence[str]) -> list[str]:
            return [f"c{pos}::{types[column]}" for pos, column in enumerate(columns)]

        if writes.deletes:
            write(Event.DELETE, f"DELETE FROM ONLY {table} {at}", _array(writes.deletes))
        if writes.updates.rows:
            source, params = _as_rows([*writes.updates.rows.columns, writes.updates.addresses])
            pairs = zip(map(quoted, writes.updated), cells(writes.updated), strict=True)
            sets = ", ".join(f"{column} = saved.{cell}" for column, cell in pairs)
            where = f"target.ctid = saved.c{len(writes.updated)}::tid"
            write(
                Event.UPDATE,
                f"UPDATE ONLY {table} target SET {sets} FROM {source} WHERE {where}",
                *params,
            )
        columns = columns_of(wanted)[table]
        defaults = (
            f"{quoted(column)} = {part.state}"
            for column in writes.restored
            if writes.later and (part := wanted.get(f"default of {columns[column].name}"))
        )
        if sets := ", ".join(defaults):
            write(Event.UPDATE, f"UPDATE ONLY {table} SET {sets} {at}", _array(writes.later))
        if writes.inserts.rows:
            source, params = _as_rows(writes.inserts.rows.columns)
            into = f"{table} ({', '.join(map(quoted, writes.columns))}) OVERRIDING SYSTEM VALUE"
            values = ", ".join(cells(writes.columns))
            write(Event.INSERT, f"INSERT INTO {into} SELECT {values} FROM {source}", *params)

    def _run_write(
        self, table: str, family: set[str], event: Event, sql: str, *params: str
    ) -> None:
        """Run a write, which may reach neither outside the transaction nor another table."""
        if side_effect := undo_impact.of_writing(self._session, table, event).side_effect:
            raise Refused(undo_impact.NOT_TRIED.format(side_effect))

        def work() -> None:
            self._session.send(sql, params)
            # A table that has checks pending cannot be altered.
            self._capturer.check_deferred()

        if others := self._capturer.run_unobserved(work) - family:
            raise Refused(f"Restoring {label(table)} would also write {label(min(others))}.")

    def broken_references(self, tables: Collection[str]) -> Tally[Row]:
        """PostgreSQL checks a foreign key when it is made."""
        return Tally()


def _array(addresses: Sequence[str]) -> str:
    return '{"' + '","'.join(addresses) + '"}'


def _as_rows(columns: Sequence[Sequence[Any]]) -> tuple[str, list[str]]:
    """Return a FROM item called `saved` with the columns c0, c1 and so on, and its parameters."""
    positions = range(len(columns))
    lists = ", ".join(f"json_array_elements_text(${pos + 1})" for pos in positions)
    names = ", ".join(f"c{pos}" for pos in positions)
    return f"ROWS FROM ({lists}) saved({names})", [to_json(column).decode() for column in columns]
