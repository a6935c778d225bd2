"""The least that a durable rollback of files can do in Python, with no server around it.

It saves what it overwrites, syncs as Counterfoil does, and reads back. It has no plan, fence,
merge, protected paths, hash chain or metadata, so it shows what the rest of a rollback costs.
"""

import hashlib
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing


def _read(path):
    with open(path, "rb", buffering=0) as source:
        data = source.read()
    return hashlib.sha256(data).hexdigest(), data


def _rename(paths):
    for path in paths:
        os.replace(f"{path}.new", path)


class BareRollback:
    def __init__(self, ledger, paths):
        """Remember what the files hold now."""
        self._db = sqlite3.connect(ledger)
        self._db.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE copies (path, digest, data, state)"
        )
        self._save(paths)

    def _save(self, paths):
        with self._db:
            rows = [(path, *_read(path)) for path in paths]
            self._db.executemany("INSERT INTO copies VALUES (?, ?, ?, 'saved')", rows)

    def run(self):
        with closing(self._db) as db:
            wanted = db.execute("SELECT path, digest, data FROM copies").fetchall()
            paths = [path for path, _, _ in wanted]
            self._save(paths)
            for path, digest, data in wanted:
                assert hashlib.sha256(data).hexdigest() == digest
                with open(f"{path}.new", "wb", buffering=0) as scratch:
                    scratch.write(data)
            os.sync()
            with ThreadPoolExecutor(4) as threads:
                list(threads.map(_rename, [paths[start::4] for start in range(4)]))
            os.sync()
            assert all(_read(path)[0] == digest for path, digest, _ in wanted)
            with db:
                db.execute("UPDATE copies SET state = 'done'")
