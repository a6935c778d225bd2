"""A whole ledger as JSON Lines: a header, each table's rows, the large payloads, and a checksum."""

import hashlib
from base64 import b64encode
from collections import Counter
from dataclasses import dataclass, field
from typing import BinaryIO

from counterfoil import __version__
from counterfoil.ledger import sqlite
from counterfoil.ledger.holds import DIFFERENCE, IS_WORK
from counterfoil.ledger.payloads import Payloads
from counterfoil.ledger.schema import MIGRATIONS
from counterfoil.ledger.store import PayloadStore, Sql
from counterfoil.support.durable import CHUNK_BYTES
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, canonical, digest_of

KIND = "counterfoil ledger"
_ORDERS = {"entries": "run, position"}
# Payloads that only running work holds are left out, since they are useless without that work.
_LASTING = (
    f"NOT {IS_WORK} AND (substr(holder, 1, 2) != '{DIFFERENCE}' OR EXISTS (SELECT 1 FROM holds own "
    f"WHERE own.digest = substr(holds.holder, 3) AND NOT {IS_WORK}))"
)
_OF_RECORDS = f"EXISTS (SELECT 1 FROM holds WHERE digest = payloads.digest AND {_LASTING})"
_FILTERS = {"holds": _LASTING, "payloads": _OF_RECORDS}
_HOUSEKEEPING = ("usage", "upkeep", "discarded", "shared_values", "sessions")


@dataclass
class Transferred:
    """What an export or an import transferred, and the problems that it found."""

    rows: Counter[str] = field(default_factory=Counter)
    """The number of rows, by table."""
    problems: list[str] = field(default_factory=list)


def tables(format_number: int) -> dict[str, dict[str, str]]:
    """Return the tables that an export of this format holds, with their columns and types."""
    found = sqlite.columns(format_number)
    return {name: columns for name, columns in found.items() if name not in _HOUSEKEEPING}


def unwritable(name: str, error: OSError) -> Failure:
    where = "Standard output" if name == "-" else name
    message = f"{where} cannot be written: {error.strerror or error}."
    return Failure("unavailable", message, state="No export was made.")


def export(
    sql: Sql, payload_store: PayloadStore, now: float, out: BinaryIO, name: str
) -> Transferred:
    """Write the ledger to `out`, which errors call `name`. Call it in one read transaction."""
    moved, checksum, payloads = Transferred(), hashlib.sha256(), Payloads(payload_store)

    def write(record: Json) -> None:
        checksum.update(line := canonical(record).encode() + b"\n")
        try:
            out.write(line)
        except OSError as error:
            # Convert the error here, or the store would report it as a fault of the ledger.
            raise unwritable(name, error) from None

    def lost(digest: str, how: str) -> None:
        moved.problems.append(f"The saved copy {digest[:12]} is {how}.")

    write({"export": KIND, "format": len(MIGRATIONS), "version": __version__, "at": now})
    for table, columns in tables(len(MIGRATIONS)).items():
        order = "seq" if "seq" in columns else _ORDERS.get(table)
        query = f"SELECT {', '.join(columns)} FROM {table} WHERE {_FILTERS.get(table, 'TRUE')}"
        query += f" ORDER BY {order}" if order else ""
        for values in sql.scan(query):
            row = dict(zip(columns, values, strict=True))
            if table == "payloads" and (data := row["data"]) is not None:
                data = data if isinstance(data, bytes) else str(data).encode()
                if digest_of(data) != row["digest"] and not payloads.is_intact(row["digest"]):
                    lost(row["digest"], "damaged")
                row["data"] = b64encode(data).decode()
            write({"table": table, "row": row})
            moved.rows[table] += 1
    for (digest,) in sql.scan(f"SELECT digest FROM payloads WHERE data IS NULL AND {_OF_RECORDS}"):
        if (source := payload_store.load(digest)) is None:
            lost(digest, "missing")
            continue
        with source:
            while chunk := source.read(CHUNK_BYTES):
                write({"payload": digest, "data": b64encode(chunk).decode()})
        if not payloads.is_intact(digest):
            lost(digest, "damaged")
    write({"sha256": checksum.hexdigest()})
    return moved
