"""The world that a released ledger was written in.

A ledger names its targets, and its hash chains keep them from being rewritten. So the folder and
the ports are fixed, and none of this may change for a ledger that has been released.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from filelock import FileLock

from tests.harness import seaweedfs
from tests.harness.databases import Postgres, Sqlite
from tests.harness.processes import CHECKOUT, PROGRAM
from tests.harness.provider import Provider
from tests.harness.proxy import Proxy

FOLDER = Path("/tmp/counterfoil-release")
API_PORT, DATABASE_PORT, BUCKET_PORT = 18731, 18732, 18733
ROWS = """
CREATE TABLE orders (id integer PRIMARY KEY, status text, note text);
CREATE TABLE lines (id integer PRIMARY KEY, "order" integer REFERENCES orders ON DELETE CASCADE);
INSERT INTO orders VALUES (1, 'open', ''), (2, 'open', '');
INSERT INTO lines VALUES (1, 2), (2, 2);
"""
STATEMENTS = ("UPDATE orders SET status = 'paid' WHERE id = 1", "DELETE FROM orders WHERE id = 2")
NOTES = "".join(f"line {number}\n" for number in range(1, 6))
LARGE = bytes(range(256)) * 300


@contextmanager
def scene(server):
    """An empty folder, and the services at their ports. `server` is a PostgreSQL server."""
    with ExitStack() as stack:
        stack.enter_context(FileLock(f"{FOLDER}.lock"))
        shutil.rmtree(FOLDER, ignore_errors=True)
        FOLDER.mkdir(mode=0o700)
        stack.callback(shutil.rmtree, FOLDER)
        provider = stack.enter_context(Provider())
        stack.enter_context(Proxy(provider.port, API_PORT))
        stack.enter_context(Proxy(server.port, DATABASE_PORT))
        server.admin("CREATE DATABASE released OWNER agent")
        stack.callback(server.admin, "DROP DATABASE released WITH (FORCE)")
        environment = {
            "PATH": os.pathsep.join((os.path.dirname(sys.executable), os.environ["PATH"])),
            "HOME": str(FOLDER),
            "LOGNAME": "user",
            "COUNTERFOIL_STATE": str(FOLDER / "state"),
            "BILLING_TOKEN": "dummy-token-4f9a1c7e2b",
            "WAREHOUSE_URL": server.url("released", port=DATABASE_PORT),
            "S3_KEY_ID": seaweedfs.KEY,
            "S3_SECRET": seaweedfs.SECRET,
        }
        yield SimpleNamespace(
            provider=provider,
            postgres=Postgres(server, "released"),
            sqlite=Sqlite(FOLDER / "shop.db"),
            environment=environment,
        )


@contextmanager
def object_store():
    """An empty bucket at its port. It keeps no versions, whose ids could not be made again."""
    with seaweedfs.serving() as server, Proxy(server.port, BUCKET_PORT):
        yield server.bucket(name="released")


def command(world, *words, exits=0, cwd=CHECKOUT):
    done = subprocess.run(
        [*PROGRAM, *map(str, words), "--json"], env=world.environment, cwd=cwd, capture_output=True
    )
    assert done.returncode == exits, done.stdout + done.stderr
    return json.loads(done.stdout)
