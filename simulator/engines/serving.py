"""What the servers of both releases share."""

import time
from random import Random

import anyio


class Surroundings:
    """The clock and the ids that a server's ledgers get."""

    def __init__(self, seed):
        self.ahead_seconds = 0
        self._ids = Random(seed)

    def give_to(self, ledger):
        ledger.clock = lambda: time.time() + self.ahead_seconds
        ledger.new_id = lambda kind: f"{kind}_{self._ids.getrandbits(48):012x}"


def refusal(failure):
    return {"error": failure.code, "message": failure.message, "state": failure.state}


async def twice(call):
    """The same call twice at once, as from a client that timed out and tried again."""
    answers = []

    async def one():
        answers.append(await call())

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(one)
        tasks.start_soon(one)
    return min(answers, key=lambda answer: "error" in answer)
