"""What the ledger says, read from its file. The model holds this against the world."""

import re
import sqlite3
from contextlib import closing
from typing import NamedTuple

NEVER_HAPPENED = ("not_sent", "rejected", "absent", "cancelled")
IN_DOUBT = ("in_flight", "unknown")
TAKEN_BACK = ("undone", "compensated")

_EFFECTS = """
SELECT id, state, undoes, tool,
    coalesce(json_extract(intent, '$.key'), CAST(data AS TEXT), '')
FROM effects LEFT JOIN payloads ON digest = json_extract(intent, '$.arguments') ORDER BY seq
"""


class Claim(NamedTuple):
    effect: str
    state: str
    undoes: str | None
    tool: str
    mark: str | None


def read(state):
    with closing(sqlite3.connect(state / "ledger.sqlite3")) as ledger:
        rows = ledger.execute(_EFFECTS).fetchall()
    marks = (re.search(r"\bm\d+\b", row[4]) for row in rows)
    return [Claim(*row[:4], mark and mark[0]) for row, mark in zip(rows, marks, strict=True)]
