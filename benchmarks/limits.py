"""What a request costs near its limits and past them, in a server capped at 1 GiB.

Each peak is a new server's `VmHWM`, and edits are dry runs.
"""

from statistics import median

from benchmarks.bench import Figure, counterfoil, peak_mebibytes, text, timed
from tests.harness.capped import MIB, cap

ROUNDS = 3


def measure(folder):
    yield from _peaks(folder / "peaks")
    with counterfoil(folder) as server:
        cap(server.process.pid, cpu_seconds=300)
        yield from _edits(server, folder / "project")
        yield from _searches(server, folder / "project")


def _refused(server, tool, /, **arguments):
    reply = server.reply_to(server.start(tool, **arguments))
    assert "at most" in str(reply), reply


def _peaks(folder):
    def write(server):
        server.call("write_file", path="a.txt", content=text("a") * (64 * MIB // 4096))

    def refuse(server):
        start = b'{"jsonrpc":"2.0","id":0,"method":"tools/call","params":{"name":"'
        server.process.stdin.writelines([start, *[b"a" * 10**6] * 500])
        server.send_line(b'"}}')
        assert "at most" in server.reply_to(0)["error"]["message"]

    def edit(server):
        _refused(server, "edit_file", path="a", edits=[{"oldText": "a", "newText": "b"}] * 200_000)

    cases = [
        ("refusing a request of 500 MB", refuse, 250),
        ("refusing 200,000 edits", edit, 300),
        ("writing 64 MiB of text", write, 600),
    ]
    for name, work, limit in cases:
        with counterfoil(folder) as server:
            cap(server.process.pid)
            seconds, _ = timed(work, server)
            peak = peak_mebibytes(server)
        yield Figure(f"Peak resident, {name}", peak, " MiB", limit, f"{seconds:.1f} s")


def _edits(server, project):
    def seconds(edits, lines):
        (project / "a.txt").write_text("".join(f"line {n:<58}\n" for n in range(lines)))
        given = [{"oldText": f"line {n} ", "newText": f"LINE {n} "} for n in range(edits)]
        call = {"path": "a.txt", "edits": given, "dryRun": True}
        return median(timed(server.call, "edit_file", **call)[0] for _ in range(ROUNDS))

    most = seconds(1000, 30_000)
    yield Figure.ratio("1,000 edits of a 2 MB file / 100", most, seconds(100, 30_000), 15)
    yield Figure.ratio("1,000 edits of a 2 MB file / of 200 kB", most, seconds(1000, 3000), 15)


def _searches(server, project):
    for number in range(5000):
        (project / f"Screenshot from the meeting on Monday {number:04}.png").touch()

    def seconds(pattern):
        call = {"path": ".", "pattern": pattern}
        return median(timed(server.call, "search_files", **call)[0] for _ in range(ROUNDS))

    name = "Searching 5,000 long names for `**/*(*).jpg` / for `**/*.jpg`"
    yield Figure.ratio(name, seconds("**/*(*).jpg"), seconds("**/*.jpg"), 2)
