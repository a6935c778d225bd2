"""The server's peak memory while it deletes and restores something large.

A new server works on 1 GiB of random bytes, or on 20,000 distinct files of 4 KiB.
"""

import hashlib
import os
import shutil

from benchmarks.bench import Figure, carry_out, counterfoil, peak_mebibytes, text, timed

MEBIBYTE = 1 << 20


def measure(folder):
    for name, make in (("a 1 GiB file", _large_file), ("a 20,000-file tree", _large_tree)):
        project = folder / "case/project"
        project.mkdir(parents=True)
        make(project / "large")
        before = _digest(project)
        with counterfoil(project.parent) as server:
            deleting, result = timed(server.call, "delete_path", path="large", recursive=True)
            assert os.listdir(project) == []
            planning, plan = timed(server.call, "plan_rollback", target=result["run"])
            undoing, _ = timed(carry_out, server, plan["plan"])
            peak = peak_mebibytes(server)
        assert _digest(project) == before
        shutil.rmtree(project.parent)
        basis = f"delete {deleting:.1f} s, plan {planning:.1f} s, rollback {undoing:.1f} s"
        yield Figure(f"Peak resident, deleting and restoring {name}", peak, " MiB", 200, basis)


def _large_file(path):
    with path.open("wb") as file:
        for _ in range(1024):
            file.write(os.urandom(MEBIBYTE))


def _large_tree(top):
    for number in range(20_000):
        path = top / str(number // 100) / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text(number))


def _digest(root):
    whole = hashlib.sha256()
    for path in sorted(filter(os.path.isfile, root.rglob("*"))):
        with path.open("rb") as file:
            whole.update(os.fsencode(path) + hashlib.file_digest(file, "sha256").digest())
    return whole.digest()
