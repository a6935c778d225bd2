"""A real S3 server, SeaweedFS, on loopback, and a person who uses its buckets."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
import pytest
from botocore.exceptions import BotoCoreError, ClientError

from counterfoil.tools.buckets.client import new_clients
from counterfoil.tools.buckets.settings import BucketSettings
from tests.harness.outbox import eventually
from tests.harness.processes import CHECKOUT

MISSING = "Needs SeaweedFS, which .ci/run installs."
KEY, SECRET = "dummy-key-id", "dummy-secret-key"
_SERVICES = ("master", "volume", "filer", "s3")

# These narrow the `bucket` fixture to one kind.
versioned = pytest.mark.parametrize("bucket", [True], ids=["versioned"], indirect=True)
unversioned = pytest.mark.parametrize("bucket", [False], ids=["unversioned"], indirect=True)


def program():
    folder = os.environ.get("COUNTERFOIL_TEST_SEAWEEDFS") or CHECKOUT / ".ci/seaweedfs/bin"
    return shutil.which("weed", path=folder)


@contextmanager
def serving(parent=None):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="s3-", dir=parent)))
        account = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List", "Tagging"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [account]}))
        ports = _free_ports([f"{each}.port{kind}" for each in _SERVICES for kind in ("", ".grpc")])
        options = {
            **ports,
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 2000,
            "s3": "true",
            "s3.port.iceberg": 0,
            "s3.config": folder / "s3.json",
        }
        command = [program(), "server", *(f"-{name}={value}" for name, value in options.items())]
        log = stack.enter_context((folder / "log").open("wb"))
        environment = {"HOME": str(folder), "GOGC": "400", "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        stack.callback(_remove_sockets, ports.values())
        process = stack.enter_context(
            subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        )
        # It takes many seconds to obey a gentler signal.
        stack.callback(process.kill)
        server = Server(ports["s3.port"], ports["master.port"])
        eventually(lambda: _is_up(process, server))
        yield server


def _free_ports(names):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        return {name: each.getsockname()[1] for name, each in zip(names, sockets, strict=True)}


def _remove_sockets(ports):
    for port in ports:
        for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
            path.unlink()


def _is_up(process, server):
    assert process.poll() is None, "SeaweedFS has stopped."
    try:
        server.client.list_buckets()
        server.add_volume("")
    except (BotoCoreError, ClientError, httpx2.HTTPError):
        return False
    return True


class Server:
    def __init__(self, port, master_port):
        self.port = port
        self._master = httpx2.Client(base_url=f"http://127.0.0.1:{master_port}", trust_env=False)
        given = {"bucket": "any", "access_key_id": KEY, "secret_access_key": SECRET}
        _, self.client = new_clients(BucketSettings(endpoint=f"http://127.0.0.1:{port}", **given))

    def add_volume(self, collection):
        """A write that finds no volume for its bucket can stall for many seconds."""
        wanted = {"collection": collection, "count": 1}
        self._master.get("/vol/grow", params=wanted, timeout=60).raise_for_status()

    def bucket(self, *, versioned=False, name=None):
        made = Bucket(self, name or f"test-{secrets.token_hex(6)}")
        made.ask("create_bucket")
        self.add_volume(made.name)
        if versioned:
            made.set_versioning("Enabled")
        return made


class Bucket:
    """Reads and writes as a person would, outside the ledger."""

    def __init__(self, server, name):
        self.server, self.name, self.versioned = server, name, False

    def section(self, more="", *, name="store", port=None):
        return (
            f'[buckets.{name}]\nbucket = "{self.name}"\n'
            f'endpoint = "http://127.0.0.1:{port or self.server.port}"\n'
            f'access_key_id = "{KEY}"\nsecret_access_key = "{SECRET}"\n{more}\n'
        )

    def ask(self, operation, **parameters):
        return getattr(self.server.client, operation)(Bucket=self.name, **parameters)

    def set_versioning(self, status):
        self.ask("put_bucket_versioning", VersioningConfiguration={"Status": status})
        self.versioned = status == "Enabled"

    def put(self, key, data, **more):
        return self.ask("put_object", Key=key, Body=data, **more)

    def get(self, key):
        return self.ask("get_object", Key=key)["Body"].read()

    def keys(self):
        pages = self.server.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return sorted(each["Key"] for page in pages for each in page.get("Contents", ()))

    def texts(self):
        return {key: self.get(key).decode() for key in self.keys()}

    def versions(self):
        listing = self.ask("list_object_versions")
        return [*listing.get("Versions", ()), *listing.get("DeleteMarkers", ())]

    def everything(self):
        """Each object's contents, headers, metadata and tags, without the id of its writer."""
        found = {}
        for key in self.keys():
            reply = self.ask("get_object", Key=key)
            metadata = {name.lower(): value for name, value in reply["Metadata"].items()}
            metadata.pop("counterfoil-effect", None)
            tags = self.ask("get_object_tagging", Key=key)["TagSet"]
            headers = ("ContentType", "CacheControl", "ContentDisposition", "ContentEncoding")
            found[key] = (
                reply["Body"].read(),
                [reply.get(name) for name in headers],
                metadata,
                {tag["Key"]: tag["Value"] for tag in tags},
            )
        return found
