"""Putting rows back, with triggers and cascades off and foreign keys still checked."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import apsw

from counterfoil.registry.errors import Conflict
from counterfoil.tools.sql.link import Refused
from counterfoil.tools.sql.merge import Merged, Terms, merge
from counterfoil.tools.sql.rows import UNSEEN, Captured, Row, RowChange, Table, unpack
from counterfoil.tools.sql.sqlite import capture, changesets, rowids
from counterfoil.tools.sql.sqlite.catalog import SqliteCatalog
from counterfoil.tools.sql.sqlite.connection import Connection
from counterfoil.tools.sql.tokens import quoted


def changes_in(connection: Connection, captured: Captured) -> list[RowChange]:
    tables = {each.table.name: each.table for each in captured.touched}
    with connection.errors():
        return (changesets.decode if captured.packed else unpack)(captured.data, tables)


class Restorer:
    """Lasts for one transaction."""

    def __init__(self, connection: Connection, catalog: SqliteCatalog) -> None:
        self._connection = connection
        self._catalog = catalog
        self._dangling: dict[str, Counter[Row]] = {}
        """For each table under suspicion, the references that were broken before we came."""

    def restore(self, saved: Captured, terms: Terms) -> Captured:
        with self._connection.switched(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0):
            done = self._invert(saved) or self._merge(saved, terms)
        appended = {each.table.name for each in saved.touched if not each.direct}
        for each in done.touched:
            each.direct, each.numbering = each.table.name not in appended, self._catalog.version()
        self._check_references(done, terms)
        return done

    def _invert(self, saved: Captured) -> Captured | None:
        """The quick way, for many rows that nobody has touched since."""
        tables = [each.table for each in saved.touched]
        # SQLite compares by each column's collation, and obeys ON CONFLICT without telling.
        inexact = (
            t.index_of or {"collate", "conflict"} & {*self._catalog.statement(t.name)}
            for t in tables
        )
        if not saved.packed or any(inexact):
            return None
        inverse = apsw.Changeset.invert(saved.data)
        if self._apply(inverse, [table.name for table in tables]):
            return None
        return Captured([each.reversed() for each in saved.touched], inverse, packed=True)

    def _merge(self, saved: Captured, terms: Terms) -> Captured:
        connection = self._connection
        changes = changes_in(connection, saved)
        indexes: defaultdict[str | None, list[RowChange]] = defaultdict(list)
        for change in changes:
            indexes[change.table.index_of].append(change)
        ordinary = self._relocated(indexes.pop(None, []), saved, terms)
        merged = self._decide(ordinary, terms)
        # A full-text index knows rows by a rowid that the row may not get again.
        reinserted = {write.table.name for write in merged.writes if write.before is None}
        renumbered = ordinary != [c for c in changes if not c.table.index_of] or any(
            map(self._catalog.hides_rowid, reinserted if indexes else ())
        )
        outdated = []
        for name, own in indexes.items():
            try:
                if renumbered:
                    raise Conflict("")
                merged.writes += self._decide(own, Terms(entangled=True)).writes
            except Conflict:
                outdated.append(str(name))
        with changesets.recording(connection) as session:
            tables = {write.table.name for write in merged.writes}
            if problem := self._apply(changesets.encode(connection, merged.writes), tables):
                raise Conflict(problem, forceable=False)
            self._read_back(merged.writes, changesets.taken(connection, session))
            for name in outdated:
                self._reindex(name)
            made = changesets.taken(connection, session)
        earlier: defaultdict[str, dict[int, Row]] = defaultdict(dict)
        for table, before, _ in (write for write in merged.writes if write.table.keyless):
            earlier[table.name].update({before[0]: before} if before else {})
        done = capture.describe(connection, self._catalog, made, dict(earlier))
        residue = [*merged.residue, *(f"The index of {name} was rebuilt." for name in outdated)]
        return replace(
            done, residue=residue, overwrote=merged.clashes, found_back=bool(merged.already_back)
        )

    def _decide(self, changes: Sequence[RowChange], terms: Terms) -> Merged:
        return merge(
            zip(changes, changesets.current(self._connection, changes), strict=True), terms
        )

    def _relocated(
        self, changes: list[RowChange], saved: Captured, terms: Terms
    ) -> list[RowChange]:
        """Follow the rows of tables without a key, whose rowids are reused and renumbered."""
        moved = list(changes)
        for each in (each for each in saved.touched if each.table.keyless):
            table, stable = each.table, each.numbering in (None, self._catalog.version())
            places = [at for at, change in enumerate(changes) if change.table.name == table.name]
            found, lost = _follow(self._connection, table, [changes[at] for at in places], stable)
            if lost and not (terms.force or each.appended):
                raise Conflict(
                    f"A row of {table.label} has been changed or deleted since. The table has no "
                    "key, and a VACUUM may have given that rowid to another row."
                )
            for at, rowid in zip(places, found, strict=True):
                _, before, after = changes[at]
                moved[at] = RowChange(
                    table, before and (rowid, *before[1:]), after and (rowid, *after[1:])
                )
        return moved

    def _apply(self, data: bytes, tables: Collection[str]) -> str | None:
        """Returns why it could not be done, having changed nothing."""
        problems: list[str] = []
        dangles = False

        def refuse(reason: int, change: apsw.TableChange) -> int:
            nonlocal dangles
            if reason != apsw.SQLITE_CHANGESET_FOREIGN_KEY:
                problems.append(f"A constraint of {change.name} stands against a row as it was.")
            elif dangles:
                return apsw.SQLITE_CHANGESET_OMIT
            dangles = True
            return apsw.SQLITE_CHANGESET_ABORT

        with self._connection.errors():
            while True:
                try:
                    flags = apsw.SQLITE_CHANGESETAPPLY_FKNOACTION
                    apsw.Changeset.apply(data, self._connection.db, conflict=refuse, flags=flags)
                    return None
                except (apsw.AbortError, apsw.ConstraintError):
                    if problems or not dangles:
                        return problems[0] if problems else "A constraint stands against it."
                # The next undo may mend the reference, so note what was broken before and go on.
                for name in (*tables, *self._catalog.children(tables)):
                    self._dangling.setdefault(name, self._catalog.violations(name))

    def _check_references(self, done: Captured, terms: Terms) -> None:
        altered = {
            each.table.name.lower() for each in done.touched if each.counts.keys() != {"inserted"}
        }
        for name, earlier in self._dangling.items():
            for _, rowid, parent, _ in self._catalog.violations(name) - earlier:
                row = "A row" if rowid is None else f"Row {rowid}"
                broken = f"{row} of {name} would be left referring to a missing row of {parent}."
                # It may have been an orphan all along, as many databases leave foreign keys off.
                ours = parent.lower() not in altered
                if not (ours and terms.force):
                    done.loose, done.forceable = broken, ours
                    return
                done.residue.append(f"Rows of {name} refer to missing rows of {parent}.")
        self._dangling.clear()

    def _read_back(self, writes: Sequence[RowChange], made: bytes) -> None:
        """An ON CONFLICT clause can skip a row, or delete someone's to make room."""
        for write, now in zip(writes, changesets.current(self._connection, writes), strict=True):
            if now != write.after:
                message = (
                    f"{write.table.label} ({write.table.naming(write.row)}) would not come back."
                )
                raise Conflict(message, forceable=False)
        wanted = Counter(write.table.name for write in writes)
        found = Counter(change.name for change in apsw.Changeset.iter(made))
        for name, table in {write.table.name: write.table for write in writes}.items():
            if table.keyless:
                found[name] = len(rowids.named_in(made, table))
        if extra := found - wanted:
            raise Conflict(f"It would replace a later row of {min(extra)}.", forceable=False)

    def _reindex(self, name: str) -> None:
        try:
            self._connection.run(f"INSERT INTO {quoted(name)}({quoted(name)}) VALUES ('rebuild')")
        except Refused:
            message = f"The index of {name} has been written since, and cannot be rebuilt."
            raise Conflict(message, forceable=False) from None


def _follow(
    connection: Connection, table: Table, changes: Sequence[RowChange], stable: bool
) -> tuple[list[int], bool]:
    """The rowid at which each change is to be undone, and whether any row is lost from sight.

    An edited row is known by its rowid alone, and so only while rowids are `stable`.
    """
    rows = changesets.current(connection, changes)
    chosen: list[int] = [change.row[0] for change in changes]
    astray = [at for at, change in enumerate(changes) if rows[at] != change.after]
    if not astray:
        return chosen, False
    settled = set(chosen).difference(chosen[at] for at in astray)
    wanted = {after[1:] for at in astray if (after := changes[at].after) and UNSEEN not in after}
    twins: defaultdict[Row, list[int]] = defaultdict(list)
    with connection.errors():
        for row in connection.db.execute(changesets.selecting(table)) if wanted else ():
            if row[1:] in wanted and row[0] not in settled:
                twins[row[1:]].append(row[0])
    highest = connection.run(f"SELECT max({table.columns[0]}) FROM {quoted(table.name)}")[0][0]
    free = max(highest or 0, *chosen)
    unmatched = []
    for at in astray:
        after = changes[at].after
        if after and twins[after[1:]]:
            chosen[at] = twins[after[1:]].pop()
            settled.add(chosen[at])
        else:
            unmatched.append(at)
    for at in unmatched:
        if not stable or changes[at].after is None or chosen[at] in settled:
            chosen[at] = free = free + 1
    return chosen, not stable and any(changes[at].after for at in unmatched)
