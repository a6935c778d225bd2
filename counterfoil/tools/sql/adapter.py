"""The interface that SQLite and PostgreSQL each implement for the backend.

Every call blocks, and raises `Failure` if the database refuses it.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from pydantic import BaseModel

from counterfoil.registry.contract import Concern, Outcome
from counterfoil.registry.findings import Finding
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json
from counterfoil.tools.sql.maintenance import Maintainer
from counterfoil.tools.sql.merge import UndoOptions
from counterfoil.tools.sql.rows import Captured, Overwritten, Row, RowChange, RowidChange, Table
from counterfoil.tools.sql.schema.editor import SchemaEditor
from counterfoil.tools.sql.statements import Statement
from counterfoil.tools.sql.tokens import Dialect

RowFilter = tuple[str, Sequence[object]] | None
"""A column, and the values to select rows by. `None` selects every row."""
PAGE_ROWS = 5000
BRIEF_WAIT_SECONDS = 0.1
"""How long work that is not admitted yet may wait for a table lock, as others queue behind it."""
BRIEF_HOLD_SECONDS = 0.5
"""How long such work may keep that lock."""
MAX_VALUE_BYTES = 32 * 1024 * 1024


@dataclass(frozen=True)
class Limits:
    """A database's configured limits."""

    timeout_seconds: float
    """The time limit for an agent's statement, and for any wait on a lock."""
    max_rows: int
    safe_functions: Collection[str] = ()
    """Globs for the functions that a person has declared free of side effects."""

    @property
    def internal_timeout_seconds(self) -> float:
        """The limit for our own statements. An undo must not time out where its effect just fit."""
        return max(self.timeout_seconds * 10, 300)

    def exceeded(self) -> Failure:
        """Return the error for a statement that reached the time limit."""
        return Failure(
            "timeout",
            f"The database cancelled it at the time limit of {self.timeout_seconds:g} s.",
            hint="Narrow the statement. A person can raise `timeout` for this database.",
        )


def value_too_large() -> Failure:
    return Failure(
        "too_large",
        f"A value or a row may hold {MAX_VALUE_BYTES >> 20} MiB, and this one holds more.",
        hint="Check that a recursive query ends, and take part of a long value with substr().",
    )


class Refused(Failure):
    """The database rejected a statement. The transaction can go on from its last savepoint."""

    sqlstate = ""

    def __init__(self, message: str, hint: str = "Correct the statement; see sql_schema.") -> None:
        super().__init__("rejected", message, hint=hint)


class RetryTransaction(Exception):
    """Another writer got in first, or may have.

    Nothing is committed, so start the transaction again.
    """


class LockFirst(RetryTransaction):
    """The transaction has found tables that it has to lock before it takes its snapshot."""


class WouldBlock(Exception):
    """Trying a step would block other sessions, and the step has not been admitted yet.

    `too_large` says why, if the step is already known to be too large to undo.
    """

    def __init__(self, reason: str, *, too_large: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.too_large = too_large
        self.concerns: Sequence[Concern] | None = None
        """Set if the step itself could be run, so that these are known."""
        self.overwritten: Sequence[Overwritten] = ()
        """The later work that a forced undo had found by then."""


@dataclass
class Impact:
    """What a statement may do, judged from its text and the catalog without running it."""

    side_effect: str | None = None
    """How it may act outside its transaction, as a clause such as "it calls setval()"."""
    written: set[str] = field(default_factory=set)
    """The tables that it may write."""
    locks: bool = False
    """Code that it triggers may lock a whole table."""
    reads_other_rows: bool = False
    """It runs user-defined code whose result may depend on what tables hold."""
    has_typed_code: bool = False
    """Merely parsing its literals may run the code of a user-defined type."""


class DroppedObject(NamedTuple):
    """An object that a DROP would remove, or a table that a TRUNCATE would empty."""

    kind: str
    name: str
    is_named: bool
    """The statement names it. Otherwise it is dropped as a dependent of a named object."""
    table: str | None = None
    """If the object holds data: the table that it is, or that it is a column of."""
    column: str | None = None


class ForeignKey(NamedTuple):
    columns: list[str]
    parent: str
    parent_columns: list[str]


class RowCount(NamedTuple):
    """How much data a table or a column holds."""

    rows: int
    filled: int
    """The number of cells that are not NULL. For a whole table, the same as `rows`."""
    estimated: bool = False


class SchemaObject(BaseModel):
    """A table, view, index or other object in the schema's outline. Stored in undo data."""

    kind: str
    bare: str
    """The object's name without its schema, as written in SQL."""
    columns: list[tuple[str, str]] = []
    """The name and type of each column."""
    text: str = ""
    """The object's CREATE statement, if the database keeps that."""
    storage: str = ""
    """An id of the table's file, which changes when the table is truncated."""


class Definition(BaseModel):
    """The DDL that rebuilds a table, index or view. Stored in undo data."""

    create: list[str]
    finish: list[str] = []
    """The statements that run after the rows are loaded, such as those that create triggers."""
    counters: list[str] = []
    """The statements that set its sequences to their current values."""
    traits: list[str] = []
    """Properties that the DDL does not carry. A rebuilt object must have the same ones."""
    dependents: list[str] = []
    """The objects that depend on it, and so keep its DROP from being undone."""


@dataclass(frozen=True)
class Origin:
    """Where and when an effect was made."""

    identity: Json
    """From `Adapter.identify`. Undo data of format 1 has none."""
    witness: Json
    """From `Adapter.finish_preparing`: what identifies the effect's transaction."""
    sent_at: float
    """Zero if it is not known."""


class Catalog(Protocol):
    """Questions about the schema. A `name` is a key of `outline()`."""

    def outline(self) -> dict[str, SchemaObject]:
        """Return every object in the schema, by name."""

    def usable_outline(self) -> dict[str, SchemaObject]:
        """Return the objects that this role may use, with those that need no schema name first."""

    def sql_name(self, name: str) -> str:
        """Return an object's name as it is written in SQL."""

    def table(self, name: str) -> Table | None:
        """Return a table's columns and key, or `None` if it has no rows that can be saved."""

    def definition(self, name: str) -> Definition:
        """Return the DDL that rebuilds an object."""

    def differs_from_default(self, name: str, column: str) -> str:
        """Return a SQL condition for the rows in which a column holds more than its default."""

    def resolve(self, sql_name: str) -> str | None:
        """Return the `name` of the table or view that a statement refers to as `sql_name`."""

    def source_code(self, views: Collection[str], functions: Collection[str]) -> list[str]:
        """Return the SQL of these views and user-defined functions. Other names are ignored."""

    def columns(self, name: str) -> dict[str, str]:
        """Return all of a table's columns, with their types."""

    def size(self, name: str) -> int:
        """Return about how many bytes a table takes."""

    def large_table(self, name: str) -> str | None:
        """Return a table, or an index's table, if it has more rows than an undo can save."""

    def dropped_with(self, kind: str, sql_name: str, column: str | None) -> list[DroppedObject]:
        """Return an object and all that would be dropped with it. Empty if that is not known."""

    def truncated_with(self, sql_name: str, *, cascade: bool) -> list[DroppedObject]:
        """Return the tables that a TRUNCATE would empty."""

    def row_count(self, name: str, column: str | None) -> RowCount:
        """Count or estimate a table's rows, and the values in `column` if one is given."""

    def unique_keys(self, name: str) -> list[list[str]] | None:
        """Return the columns of each unique key.

        Returns `None` if rows can collide without having equal values, as under an index on an
        expression.
        """

    def auto_increment_key(self, name: str) -> str | None:
        """Return the primary key column that the database numbers by itself, if there is one."""

    def parents(self, name: str) -> list[str]:
        """Return the tables that this table has a foreign key to."""

    def foreign_keys(self, name: str) -> list[ForeignKey]:
        """Return a table's own foreign keys."""

    def partition_root(self, name: str) -> str:
        """Return the name under which a table's rows are recorded. A partition uses its root's."""

    def detach_statements(self, name: str) -> list[str]:
        """Return the statements that have to run before a table can be dropped."""


class Adapter(Protocol):
    """One open connection to a database.

    A write calls `begin`, then `capture`, `run_ddl` or `restore` for each step, then
    `finish_preparing` and `commit`. Closing without a commit makes it a preview.
    """

    dialect: Dialect
    file_mark: str | None
    """After a commit: a text that names the database's state until its next write, if one can."""

    def may_skip_undo(self, file_mark: str | None) -> bool:
        """Whether the database still has this mark. If so, the transaction is `provisional`."""

    @property
    def catalog(self) -> Catalog: ...

    @property
    def maintainer(self) -> Maintainer: ...

    @property
    def schema(self) -> SchemaEditor: ...

    def close(self) -> None:
        """Roll back any open transaction, and give up the connection."""

    def reading(self) -> AbstractContextManager[None]:
        """Enter this around `query`, and around any use of the catalog outside a write."""

    def query(self, statement: Statement) -> Json:
        """Run a query in the database's own read-only mode, and return its result."""

    def impact(self, statement: Statement) -> Impact:
        """Work out what a statement may do, without running it."""

    def validate(self, statement: Statement, impact: Impact) -> None:
        """Raise if a statement's syntax or names are wrong, without running any of it."""

    def check_locking(self, statement: Statement, impact: Impact) -> None:
        """Raise `WouldBlock` if a statement is sure to block others.

        Later calls may raise it too.
        """

    def run_untried(self, statement: Statement) -> Json:
        """Run a statement without saving its rows, and return its result."""

    def report(self) -> list[Finding]:
        """Return what `counterfoil check` says about the database."""

    def begin(self, *, admitted: bool = False) -> None:
        """Start a write transaction, rolling back any that is open.

        Unless its steps are `admitted`, it may block others from a table only briefly.
        """

    def release_locks(self) -> None:
        """Roll back, and start a transaction that is used only for reading."""

    @property
    def provisional(self) -> bool:
        """Whether the transaction has left out a lock or a write until it is admitted."""

    def identify(self) -> tuple[Json, Json]:
        """Return the database's identity, and the part of it that survives a restart."""

    def confirm(self, origin: Origin, saved: Captured | None = None) -> None:
        """Raise unless an effect was made in this database. `saved` holds the effect's rows."""

    def savepoint(self, *, keep: bool = True) -> AbstractContextManager[None]:
        """Run a block in a savepoint, which is rolled back if it raises or `keep` is false."""

    def using(self, settings: Sequence[Statement]) -> AbstractContextManager[None]:
        """Give the agent's statements in the block a script's settings."""

    def capture(self, statement: Statement, options: UndoOptions) -> Captured:
        """Run a statement that changes rows, and return every row change that it caused."""

    def run_ddl(self, sql: str, params: Sequence[Json] = (), *, internal: bool = False) -> set[str]:
        """Run a statement that changes the schema, and return the tables whose rows it wrote.

        They include any system catalog whose contents `schema` does not show. `internal` marks SQL
        that Counterfoil wrote, and not an agent.
        """

    def references_to_dropped(self) -> str | None:
        """Return an error message if rows still refer to a table that this transaction dropped."""

    def restore_ddl_text(self, texts: Collection[str]) -> None:
        """Restore objects' exact CREATE statements, where they differ only in quotes and spaces."""

    def lock_table(self, name: str) -> None:
        """Make sure that all committed rows of a table are visible, and that nobody writes more."""

    def lock_to_save(self, name: str) -> None:
        """Like `lock_table`, but may raise `LockFirst` at once to save repeating work."""

    def scan(self, table: Table, condition: str = "1=1") -> list[Row]:
        """Return the rows that meet a SQL condition. Raises if they are too many to save."""

    def has_more_rows(self, table: Table, rows: int) -> bool:
        """Whether a table has more than `rows` rows. It stops counting there."""

    def select(
        self, table: Table, columns: Sequence[str], row_filter: RowFilter, limit: int | None
    ) -> Iterator[list[Row]]:
        """Yield some columns of the selected rows, a page at a time."""

    def rowids(self, name: str) -> list[RowidChange]:
        """Return a table's hidden rowids, which dropping it would lose along with its rows."""

    def load_rows(
        self, table: Table, rows: Sequence[Row], rowids: Sequence[RowidChange], *, force: bool
    ) -> None:
        """Insert the saved rows into a table that has just been rebuilt."""

    def changes(self, captured: Captured) -> list[RowChange]:
        """Decode the row changes in `captured`."""

    def current_rows(self, changes: Sequence[RowChange]) -> list[Row | None]:
        """Return, for each change, the row that has its key now, or `None`."""

    def rows_to_undo(
        self, changes: Sequence[RowChange], saved: Captured, options: UndoOptions
    ) -> list[Row | None]:
        """Like `current_rows`, but finds rows without a key as `restore` would."""

    def restore(self, captured: Captured, options: UndoOptions) -> Captured:
        """Undo row changes, and return what the undo itself changed. Raises `Conflict`."""

    def finish_preparing(self) -> Json:
        """Get ready to commit. Returns what `transaction_status` needs if the reply gets lost."""

    def commit(self) -> Outcome:
        """Commit the transaction. The outcome is unknown if the database does not reply."""

    def transaction_status(self, witness: Json) -> tuple[Outcome | None, bool]:
        """Return what the database says became of a transaction, and whether that is conclusive."""
