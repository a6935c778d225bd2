"""Poolers on loopback, in front of a test's own PostgreSQL."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.harness.postgres import PASSWORD
from tests.harness.proxy import Proxy

MISSING = "Needs pgbouncer on the PATH or in /usr/sbin."


class Pooler:
    """Clients reach the database under the name `pooled`."""

    def __init__(self, port):
        self.port = port
        self.url = f"postgresql://agent:{PASSWORD}@127.0.0.1:{port}/pooled"

    def connect(self):
        import psycopg

        options = {"prepare_threshold": None, "application_name": "another client"}
        return psycopg.connect(self.url, autocommit=True, **options)

    def admin(self, command):
        import psycopg

        console = self.url.replace("/pooled", "/pgbouncer")
        with psycopg.connect(console, autocommit=True) as connection:
            connection.execute(command)


@contextmanager
def pooling(server, database, mode="transaction", *, size=10, connect_query="", settings=""):
    """Start a real PgBouncer, or skip the test. With no `database`, it serves each by its name."""
    program = shutil.which("pgbouncer", path=os.pathsep.join((os.environ["PATH"], "/usr/sbin")))
    if not program:
        pytest.skip(MISSING)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    on_connect = "connect_query='{}'".format(connect_query.replace("'", "''"))
    # Not under pytest's own folder, which the pooler's user may not enter.
    with tempfile.TemporaryDirectory(prefix="counterfoil-pgbouncer-") as folder:
        user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)
        roles = (f'"{role}" "{PASSWORD}"\n' for role in ("agent", "clerk", "admin"))
        Path(folder, "users").write_text("".join(roles))
        served = f"pooled = dbname={database}" if database else "* ="
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n{served} host=127.0.0.1 port={server.port} "
            f"{on_connect if connect_query else ''}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\nadmin_users = agent\n"
            "log_connections = 0\nlog_disconnections = 0\n"
            f"pool_mode = {mode}\ndefault_pool_size = {size}\n{settings}\n"
        )
        command = [program, "pgbouncer.ini"]
        with subprocess.Popen(command, cwd=folder, user=user, stderr=subprocess.PIPE) as process:
            try:
                assert any(b"process up" in line for line in process.stderr), "It did not start."
                # It would stop once its log had filled the pipe.
                threading.Thread(target=process.stderr.read, daemon=True).start()
                yield Pooler(port)
            finally:
                process.kill()


class Router(Proxy):
    """Stands in for a hosted pooler that picks the database by user name, as PgBouncer cannot.

    `routes` gives each user name a database, which is reached as the role `agent`.
    """

    def __init__(self, server_port, routes, port=0):
        self.routes = routes
        super().__init__(server_port, port)

    def url(self, user):
        plain = "sslmode=disable&gssencmode=disable"
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{self.port}/postgres?{plain}"

    def _relay(self, client, server):
        size = int.from_bytes(client.recv(4, socket.MSG_WAITALL))
        greeting = client.recv(size - 4, socket.MSG_WAITALL)
        words = greeting[4:].decode().split("\0")[:-2]
        given = dict(zip(words[::2], words[1::2], strict=True))
        given.update(database=self.routes[given["user"]], user="agent")
        body = greeting[:4] + "".join(f"{k}\0{v}\0" for k, v in given.items()).encode() + b"\0"
        server.sendall((len(body) + 4).to_bytes(4) + body)
        return super()._relay(client, server)
