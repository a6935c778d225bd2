"""Restoring many objects, and one large one, in a real S3 server on loopback."""

import hashlib
import os
import sys
from statistics import median

from benchmarks.bench import Figure, carry_out, counterfoil, peak_mebibytes, text, timed
from counterfoil.tools.buckets.store import in_parallel
from tests.harness import seaweedfs

OBJECTS = 1000
ROUNDS = 3
MEBIBYTE = 1 << 20
WAYS = {
    "deleting a prefix": lambda keys: [("s3_delete", {"prefix": "in/"})],
    "deleting each": lambda keys: [("s3_delete", {"key": key}) for key in keys],
    "replacing each": lambda keys: [("s3_put", {"key": key, "content": key}) for key in keys],
}


def measure(folder):
    if not seaweedfs.program():
        sys.exit(seaweedfs.MISSING)
    with seaweedfs.serving(folder) as s3:
        for versioned, kind in ((True, "by version"), (False, "from saved copies")):
            for way, work in WAYS.items():
                buckets = (s3.bucket(versioned=versioned) for _ in range(ROUNDS))
                rounds = [_many(folder, bucket, work) for bucket in buckets]
                ours, plain = map(median, zip(*rounds, strict=True))
                name = f"S3, planning and restoring {OBJECTS:,} objects {kind}, after {way}"
                yield Figure.ratio(f"{name} / plain copies", ours, plain, 3)
        yield _large(folder, s3.bucket())


def _serving(folder, bucket):
    (folder := folder / bucket.name).mkdir()
    (folder / "config.toml").write_text(bucket.section())
    return counterfoil(folder)


def _roll_back(server, run):
    carry_out(server, server.call("plan_rollback", target=run)["plan"])


def _many(folder, bucket, work):
    keys = [f"in/{number}" for number in range(OBJECTS)]
    in_parallel(lambda key: bucket.put(key, text(key)), keys)

    def copy(key):
        bucket.ask("copy_object", Key=f"plain/{key}", CopySource=f"{bucket.name}/{key}")

    with _serving(folder, bucket) as server:
        calls = work(keys)
        if calls[0][0] == "s3_put":
            in_parallel(copy, keys)  # Like the undos, the timed copies then replace objects.
        plain, _ = timed(in_parallel, copy, keys)
        run = server.call("begin_run", goal="Change them all")["run"]
        for tool, arguments in calls:
            assert server.call(tool, **arguments, run=run)["status"] == "applied"
        ours, _ = timed(_roll_back, server, run)
    assert in_parallel(bucket.get, keys) == [text(key).encode() for key in keys]
    return ours, plain


def _large(folder, bucket):
    with _serving(folder, bucket) as server:
        path, written = folder / bucket.name / "project/large", hashlib.sha256()
        with path.open("wb") as file:
            for _ in range(1024):
                file.write(data := os.urandom(MEBIBYTE))
                written.update(data)
        putting, _ = timed(server.call, "s3_put", key="large", file="large")
        path.unlink()
        run = server.call("begin_run", goal="Delete it")["run"]
        deleting, _ = timed(server.call, "s3_delete", key="large", run=run)
        assert bucket.keys() == []
        undoing, _ = timed(_roll_back, server, run)
        peak = peak_mebibytes(server)
    restored = hashlib.sha256()
    for chunk in bucket.ask("get_object", Key="large")["Body"].iter_chunks(MEBIBYTE):
        restored.update(chunk)
    assert restored.digest() == written.digest()
    name = "Peak resident, uploading, deleting and restoring a 1 GiB object, without versioning"
    basis = f"put {putting:.1f} s, delete {deleting:.1f} s, rollback {undoing:.1f} s"
    return Figure(name, peak, " MiB", 200, basis)
