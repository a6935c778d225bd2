"""A server of the first release. Here `counterfoil` is the package in `package-1.tar.xz`."""

import os
import signal
from importlib import import_module

from counterfoil.engine.paging import EVERYTHING
from counterfoil.engine.selection import Request
from counterfoil.ledger.book import Ledger

from counterfoil.app import Setup, open_for_agents, open_for_person
from counterfoil.engine import (
    approvals,
    ending,
    perform,
    planning,
    reconcile,
    recovery,
    rollback,
    runs,
    schedule,
)
from counterfoil.engine.drafts import commit, staging
from counterfoil.registry.errors import Failure
from counterfoil.tools.remote import reading
from simulator.engines import nursery
from simulator.engines.serving import Surroundings, refusal, twice


async def _approve(engine, id):
    return await approvals.approve(engine, await approvals.review(engine, id))


CALLS = {
    "begin": runs.begin_run,
    "checkpoint": runs.checkpoint,
    "end": ending.end_run,
    "write": perform.call,
    "write twice": lambda engine, **given: twice(lambda: _answer("write", engine, given)),
    "stage": staging.stage_draft,
    "commit": commit.commit,
    "approve": _approve,
    "deny": approvals.deny,
    "plan": lambda engine, **asked: planning.plan_rollback(engine, Request(**asked), EVERYTHING),
    "rollback": lambda engine, plan: rollback.rollback(engine, plan, EVERYTHING),
    "reconcile": recovery.reconcile_target,
    "resolve": reconcile.resolve,
    "send due": schedule.send_due,
}


async def _answer(name, engine, arguments):
    try:
        return await CALLS[name](engine, **arguments) or {}
    except Failure as failure:
        return refusal(failure)
    except TypeError:
        # It has met a field of the newer format. Its server would answer with an internal error.
        return {"error": "internal"}


class _Crash:
    """The one fault here: it comes just before or just after a transaction of the ledger."""

    def __init__(self):
        self.left, write = 0, Ledger.write

        async def write_between_boundaries(*arguments, **options):
            self._passing()
            result = await write(*arguments, **options)
            self._passing()
            return result

        Ledger.write = write_between_boundaries

    def _passing(self):
        self.left -= 1
        if self.left == 0:
            os.kill(os.getpid(), signal.SIGKILL)


async def _serve(line, start):
    setup = Setup(start.state, "user", start.configs["agent"], dict(os.environ))
    surroundings = Surroundings(start.seed)
    async with open_for_agents(setup) as agent, open_for_person(setup) as person:
        for engine in (agent, person):
            surroundings.give_to(engine.ledger)
        while question := line.recv():
            surroundings.ahead_seconds = question.ahead_seconds
            _CRASH.left = (question.fault[1] + 1) // 2 if question.fault else 0
            engine = person if question.who == "person" else agent
            answer = await _answer(question.name, engine, question.arguments)
            _CRASH.left = 0
            line.send({**answer, "struck": False})


if __name__ == "__main__":
    for name in ("files", "git", "http", "sql", "sql.sqlite.link"):
        import_module(f"counterfoil.tools.{name}")
    nursery.change(reading, "PAUSES_SECONDS", (0, 0, 0))
    for module in (rollback, commit):
        nursery.change(module, "RETRY_SECONDS", (0, 0))
    _CRASH = _Crash()
    nursery.main(_serve)
