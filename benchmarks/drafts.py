"""What adding a step to a long draft costs, against adding one to a short draft.

One `stage_draft` call adds each 4 KiB file. The figures are medians of the ten additions around the
10th and the 1,000th. Drafts of 200 and of 20 steps are built in turn.
"""

from statistics import median

from benchmarks.bench import Figure, counterfoil, text, timed

ROUNDS = 3
STEPS = 1005
# Each figure is the median of the additions around the one that it names.
NEAR = 5


def measure(folder):
    yield from _many_files(folder / "files")
    yield from _one_at_a_time(folder / "edits")


def _edit(path, number):
    edits = [{"oldText": f"line {number}\n", "newText": f"line {number + 1}\n"}]
    return {"tool": "edit_file", "arguments": {"path": path, "edits": edits}}


def _new_then_edited(path, number):
    path, content = f"{path}.{number // 2}", text(path) + "line 0\n"
    creating = {"tool": "write_file", "arguments": {"path": path, "content": content}}
    return _edit(path, 0) if number % 2 else creating


def _one_at_a_time(folder):
    def build(make, steps, path):
        (folder / "project" / path).write_text(text(path) + "line 0\n")
        draft = {}
        for number in range(steps):
            result = server.call("stage_draft", steps=[make(path, number)], **draft)
            draft = {"draft": result["draft"]}

    shapes = {"edits of one file": _edit, "new files and their edits": _new_then_edited}
    with counterfoil(folder) as server:
        for name, make in shapes.items():
            rounds = [
                [timed(build, make, steps, f"{steps}-{number}")[0] for steps in (200, 20)]
                for number in range(ROUNDS)
            ]
            long, short = map(median, zip(*rounds, strict=True))
            yield Figure.ratio(f"A draft of 200 {name}, a call for each / of 20", long, short, 15)


def _many_files(folder):
    early, late = [], []
    with counterfoil(folder) as server:
        for number in range(ROUNDS):
            seconds, draft = [], {}
            for position in range(STEPS):
                name = f"{number}/{position}.txt"
                step = {"tool": "write_file", "arguments": {"path": name, "content": text(name)}}
                took, result = timed(server.call, "stage_draft", steps=[step], **draft)
                seconds.append(took)
                draft = {"draft": result["draft"]}
            early += seconds[10 - NEAR : 10 + NEAR]
            late += seconds[1000 - NEAR : 1000 + NEAR]
    first, last = median(early), median(late)
    basis = f"{last * 1000:.2f} ms / {first * 1000:.2f} ms"
    yield Figure("Adding the 1,000th file to a draft / the 10th", last / first, "x", 1.5, basis)
