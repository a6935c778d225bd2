"""Filling an empty ledger from an export, in one transaction."""

import codecs
import hashlib
import json
import re
import tempfile
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from counterfoil.ledger import upgrades
from counterfoil.ledger.audit import Audit, audit
from counterfoil.ledger.exporting import KIND, Transferred, tables
from counterfoil.ledger.schema import refuse_newer
from counterfoil.ledger.store import Row, Sql, first, marks
from counterfoil.ledger.transactions import Ledger, LedgerTransaction
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, clip, counted, encodable

MAX_LINE_BYTES = 64 * 1024 * 1024
_BATCH_BYTES = 1024 * 1024
_WORK = "import"
_NOTHING_IMPORTED = "Nothing was imported."
_TYPES = {"TEXT": str, "INTEGER": int, "REAL": float, "BLOB": bytes}


def _is_storable(value: object) -> bool:
    if isinstance(value, str):
        return encodable(value) == value
    return not isinstance(value, int) or abs(value) < 2**63


class _Lines:
    """The records between an export's header and its checksum, which is checked at the end."""

    def __init__(self, source: BinaryIO, name: str) -> None:
        self._source = source
        self._name = name
        self._checksum = hashlib.sha256()
        self._number = 0
        self.bytes_read = 0

    def refusal(self, problem: str, hint: str = "Use another copy, or export again.") -> Failure:
        return Failure(
            "invalid_arguments", f"{self._name} {problem}.", state=_NOTHING_IMPORTED, hint=hint
        )

    def damaged(self) -> Failure:
        return self.refusal(f"is damaged at line {self._number:,}")

    def _next(self) -> Json:
        line = self._source.readline(MAX_LINE_BYTES)
        self._number += 1
        self.bytes_read += len(line)
        if self._number == 1:
            line = line.removeprefix(codecs.BOM_UTF8)
        # Copying the file may have changed its line endings.
        self._checksum.update(line.rstrip(b"\r\n") + b"\n")
        try:
            record = json.loads(line.decode())
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict) or self._number == 1:
            return record
        if len(line) < MAX_LINE_BYTES and not line.endswith(b"\n"):
            raise self.refusal(f"is cut short, at line {self._number:,}")
        raise self.damaged()

    def check_header(self) -> int:
        """Read the first line, and return the export's format number."""
        header = self._next()
        if not isinstance(header, dict) or header.get("export") != KIND:
            hint = "Give what `counterfoil export` wrote: not compressed, and as UTF-8."
            raise self.refusal("is not an export of a ledger", hint)
        if type(header.get("format")) is not int:
            raise self.damaged()
        refuse_newer(self._name, header["format"])
        if header["format"] < 1:
            raise self.damaged()
        return int(header["format"])

    def __iter__(self) -> Iterator[Json]:
        while True:
            so_far = self._checksum.hexdigest()
            if "sha256" in (record := self._next()):
                break
            yield record
        if record["sha256"] != so_far:
            raise self.refusal("has been altered or damaged: its checksum does not match")
        if self._source.read(1024).strip():
            raise self.refusal(f"goes on after its end, at line {self._number:,}")


class Import:
    """One import of the export in `source`. Creating it checks the export's header."""

    def __init__(self, ledger: Ledger, source: BinaryIO, name: str, scratch: Path) -> None:
        self._ledger = ledger
        self._lines = _Lines(source, name)
        self._scratch = scratch
        self._format = self._lines.check_header()
        self._tables = tables(self._format)
        self._moved = Transferred()
        self._large: list[str] = []

    async def run(self, *, despite_problems: bool) -> Transferred:
        """Import everything or nothing. A ledger that fails its audit needs `despite_problems`."""

        def work(sql: Sql) -> None:
            self._refuse_unless_empty(sql)
            self._ledger.store.payload_store.drop_unfinished(_WORK)
            try:
                self._fill(sql)
                upgrades.fill(
                    sql, self._ledger.store.payload_store, self._ledger.clock(), self._format
                )
                self._verify(sql, despite_problems)
            except BaseException:
                # With SQLite, large payloads are files, which a ROLLBACK does not remove.
                with suppress(Failure):
                    self._ledger.store.payload_store.drop_large(self._large)
                raise

        await self._ledger.store.write(work, durable=True, lengthy=True)
        return self._moved

    def _refuse_unless_empty(self, sql: Sql) -> None:
        if any(first(sql.execute(f"SELECT 1 FROM {table} LIMIT 1")) for table in self._tables):
            raise Failure(
                "invalid_arguments",
                f"The ledger at {self._ledger.store.location} is not empty.",
                state=_NOTHING_IMPORTED,
                hint="Import into a new database or state folder, before anything else uses it.",
            )

    def _fill(self, sql: Sql) -> None:
        parts = groupby(self._lines, lambda record: (record.get("table"), record.get("payload")))
        for (table, digest), records in parts:
            if isinstance(digest, str) and re.fullmatch("[0-9a-f]{64}", digest):
                self._save_large(digest, records)
            elif isinstance(table, str) and table in self._tables:
                self._insert(sql, table, records)
            else:
                raise self._lines.damaged()
        sql.execute("UPDATE upkeep SET bytes = (SELECT coalesce(sum(size), 0) FROM payloads)")

    def _insert(self, sql: Sql, table: str, records: Iterable[Json]) -> None:
        columns = self._tables[table]
        # A duplicated line is ignored here, so that the checksum reports it.
        statement = (
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks([*columns])}) "
            "ON CONFLICT DO NOTHING"
        )
        sent_at = self._lines.bytes_read
        for record in records:
            sql.execute(statement, self._values(record.get("row"), columns))
            self._moved.rows[table] += 1
            if self._lines.bytes_read - sent_at > _BATCH_BYTES:
                # The PostgreSQL store queues statements until a query needs an answer.
                sql.execute("SELECT 1")
                sent_at = self._lines.bytes_read

    def _values(self, row: Json, columns: dict[str, str]) -> Row:
        if not isinstance(row, dict) or row.keys() != columns.keys():
            raise self._lines.damaged()
        values = []
        for name, kind in columns.items():
            if (value := row[name]) is not None:
                value = self._bytes(value) if kind == "BLOB" else value
                if type(value) is not _TYPES[kind] or not _is_storable(value):
                    raise self._lines.damaged()
            values.append(value)
        return values

    def _bytes(self, text: Json) -> bytes:
        try:
            return b64decode(text, validate=True)
        except (TypeError, ValueError):
            raise self._lines.damaged() from None

    def _save_large(self, digest: str, records: Iterable[Json]) -> None:
        with tempfile.TemporaryFile(dir=self._scratch) as copy:
            for record in records:
                copy.write(self._bytes(record.get("data")))
            # If the contents do not match the digest, the checksum or the audit reports it.
            copy.seek(0)
            self._large.append(digest)
            self._ledger.store.payload_store.store_large(digest, copy, _WORK)

    def _verify(self, sql: Sql, despite_problems: bool) -> None:
        tx = LedgerTransaction(sql, self._ledger.store.payload_store, self._ledger.clock())
        self._moved.problems = problems = audit(tx, self._ledger.payloads(), Audit()).problems
        if problems and not despite_problems:
            raise self._lines.refusal(
                f"holds a ledger with {counted(len(problems), 'problem')}, such as this: "
                + clip(problems[0], 400).rstrip("."),
                "The ledger was like that when it was exported. "
                "With no better copy, --despite-problems imports it as it is.",
            )
