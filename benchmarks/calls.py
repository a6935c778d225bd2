"""Rewriting and reading one small file, from a new server's first call, against the reference.

One client sends raw JSON lines over stdio, so no client library's time pads both sides of a ratio.
For the quota, one server has 2 MiB, filled beforehand. Those figures are means, because room is
made for several writes at once. Syncs are counted by `strace` over two servers' lives, which differ
by 300 writes.
"""

from statistics import mean, median

from benchmarks.bench import Figure, bare, counterfoil, peak_mebibytes, reference, text, timed

CALLS = 400
TRACED_CALLS = 300
FILLING_CALLS = 600
SYNCS = "fsync,fdatasync,syncfs,sync,sync_file_range,msync"


def measure(folder):
    with counterfoil(folder / "ours") as ours, reference(folder / "theirs") as theirs:
        sides = [(ours, folder / "ours/project"), (theirs, folder / "theirs/project")]
        yield _compare("Durable 4 KiB write / reference's unsynced write", (3, 2), _write, sides)
        yield _compare("4 KiB read / reference's read", (1.25, 1), _read, sides)
        basis = f"reference: {peak_mebibytes(theirs):.0f} MiB"
        yield Figure("Peak resident after those calls", peak_mebibytes(ours), " MiB", 100, basis)
    with bare(folder / "bare") as least, reference(folder / "theirs") as theirs:
        sides = [(least, folder / "bare/project"), (theirs, folder / "theirs/project")]
        yield _compare(
            "A bare SDK server's write with three syncs / reference's", (), _write, sides
        )
        yield _compare("A bare SDK server's read / reference's", (), _read, sides)
    yield _at_the_quota(folder)
    extra = _syncs(folder / "more", 1 + TRACED_CALLS) - _syncs(folder / "fewer", 1)
    yield Figure(
        "Syncs per write", extra / TRACED_CALLS, "", 4, f"{extra} in {TRACED_CALLS} writes"
    )


def _at_the_quota(folder):
    """Means, because room is made for several writes at once."""
    (folder / "full").mkdir()
    (folder / "full/config.toml").write_text('[retention]\nquota = "2MiB"\nguaranteed = "0s"\n')
    with counterfoil(folder / "full") as full, counterfoil(folder / "roomy") as roomy:
        sides = [(full, folder / "full/project"), (roomy, folder / "roomy/project")]
        full.call("write_file", path="first.txt", content=text("first"))
        for number in range(-FILLING_CALLS, 0):
            for side in sides:
                _write(*side, number)
        (oldest,) = full.call("list_effects", resource="first.txt")["effects"]
        assert oldest["expired"]
        return _compare("A write at the quota / with room", (1.5,), _write, sides, mean)


def _write(server, root, number):
    path, content = root / "notes.txt", text(number)
    seconds, _ = timed(server.call, "write_file", path=str(path), content=content)
    assert path.read_text() == content
    return seconds


def _read(server, root, number):
    path = root / "notes.txt"
    seconds, result = timed(server.call, "read_text_file", path=str(path))
    assert result["content"] == path.read_text()
    return seconds


def _compare(name, targets, call, sides, middle=median):
    samples = ([], [])
    for number in range(CALLS):
        # Each goes first in turn, so that neither always runs in the other's wake.
        for side in (number % 2, 1 - number % 2):
            samples[side].append(call(*sides[side], number))
    return Figure.ratio(name, *map(middle, samples), *targets)


def _syncs(folder, writes):
    """How many syncs a server's whole life takes. Two lives differ only by their writes."""
    log = folder / "strace.log"
    with counterfoil(folder, under=("strace", "-f", "-c", "-e", SYNCS, "-o", log)) as server:
        for number in range(writes):
            _write(server, folder / "project", number)
        assert server.hang_up() == 0
    total = log.read_text().splitlines()[-1].split()
    assert total[-1] == "total"
    return int(total[3])
