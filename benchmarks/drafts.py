"""What adding a step to a long draft costs, against adding one to a short draft."""

from statistics import median

from benchmarks.bench import Figure, counterfoil, text, timed

ROUNDS = 3
STEPS = 1005
# Each figure is the median of the additions around the one that it names.
NEAR = 5


def measure(folder):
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
