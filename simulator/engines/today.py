"""A server of today's code. It opens the API of each caller when that first calls."""

import os
import sys
from contextlib import AsyncExitStack

from counterfoil.app import Setup, open_for_agents, open_for_observing, open_for_person, own_code
from counterfoil.engine.api.approvals import Version
from counterfoil.engine.api.observations import ClientCall
from counterfoil.engine.api.rollbacks import Request
from counterfoil.engine.effects import execution, reconcile
from counterfoil.engine.operations import recovery, scheduled_effects
from counterfoil.presentation.drafts import draft_json
from counterfoil.presentation.endpoints import unpaged
from counterfoil.presentation.paging import EVERYTHING
from counterfoil.presentation.writes import work_json
from counterfoil.support import locks
from counterfoil.support.errors import Failure
from counterfoil.tools.remote.service import retries
from simulator import sabotage
from simulator.engines import nursery, warming
from simulator.engines.faults import Faults
from simulator.engines.serving import Surroundings, refusal, twice

_FAULTS = Faults()
_WAITS = [(module, module.WAIT_SECONDS) for module in (locks, reconcile)]


async def _approve(api, id):
    seen = await api.approvals.review(id)
    return await api.approvals.approve(Version(seen.id, seen.digest))


async def _plan(api, folder=None, **given):
    api = await api.in_project(folder, required=False) if folder else api
    return await api.rollbacks.plan(Request(**given))


def _command(line):
    return ClientCall(line, "command", line, "run_command", {"command": line})


def _as_it_is(answer, page):
    return answer or {}


CALLS = {
    "begin": (lambda api, **given: api.runs.begin(**given), unpaged),
    "checkpoint": (lambda api, **given: api.runs.checkpoint(**given), unpaged),
    "end": (lambda api, **given: api.runs.end(**given), unpaged),
    "write": (lambda api, **given: api.tools.call(**given), work_json),
    "write twice": (lambda api, **given: twice(lambda: _answer("write", api, given)), _as_it_is),
    "prompt": (lambda api: api.observations.note_prompt("Work"), _as_it_is),
    "before": (lambda api, line: api.observations.begin_call(_command(line)), _as_it_is),
    "after": (lambda api, line: api.observations.end_call(_command(line)), unpaged),
    "stage": (lambda api, **given: api.drafts.stage(**given), draft_json),
    "commit": (lambda api, **given: api.drafts.commit(**given), work_json),
    "approve": (_approve, work_json),
    "deny": (lambda api, given, reason: api.approvals.deny(given, reason), unpaged),
    "plan": (_plan, work_json),
    "rollback": (lambda api, plan: api.rollbacks.carry_out(plan), work_json),
    "reconcile": (lambda api: api.outcomes.reconcile(), unpaged),
    "resolve": (lambda api, **given: api.outcomes.resolve(**given), unpaged),
    "recover": (lambda api: recovery.recover(api._engine), lambda *_: {}),
    "send due": (lambda api: scheduled_effects.send_due(api._engine), _as_it_is),
    "prune": (lambda api, **given: api.maintenance.prune(**given), unpaged),
    "verify": (lambda api: api.maintenance.verify(), unpaged),
}
"""By name: the operation, and what turns its result into the JSON that the model reads."""


async def _answer(name, api, arguments):
    operation, present = CALLS[name]
    try:
        return present(await operation(api, **arguments), EVERYTHING)
    except Failure as failure:
        return refusal(failure)


async def _open(start, who, stack):
    config = start.configs.get(who, start.configs["agent"])
    setup = Setup(start.state, "user", config, dict(os.environ))
    if who == "hook":
        hooks = await stack.enter_async_context(open_for_observing(setup, [str(start.root)]))
        return hooks.in_session("conversation")
    opening = open_for_person if who == "person" else open_for_agents
    return await stack.enter_async_context(opening(setup))


async def _serve(line, start):
    surroundings, apis = Surroundings(start.seed), {}
    async with AsyncExitStack() as stack:
        while question := line.recv():
            surroundings.ahead_seconds = question.ahead_seconds
            if (who := question.who) not in apis:
                apis[who] = await _open(start, who, stack)
                surroundings.give_to(apis[who]._engine.ledger)
            for module, seconds in _WAITS:
                module.WAIT_SECONDS = 0 if question.is_impatient else seconds
            _FAULTS.arm(question.fault, line)
            answer = await _answer(question.name, apis[who], question.arguments)
            struck = _FAULTS.struck
            _FAULTS.disarm()
            line.send({**answer, "struck": struck})


if __name__ == "__main__":
    nursery.change(retries, "PAUSES_SECONDS", (0, 0, 0))
    nursery.change(execution, "RETRY_SECONDS", (0, 0))
    # No root here holds code of Python's. Finding that out at each start takes a fifth of the time.
    nursery.change(own_code, "guard", lambda workspace: None)
    warming.warm(with_servers=sys.argv[3:])
    sabotage.BY_NAME[sys.argv[2]]()
    _FAULTS.watch()
    nursery.main(_serve)
