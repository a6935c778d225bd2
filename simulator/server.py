"""The real engine in a process of its own, with the faults that strike it during a call."""

import errno
import logging
import multiprocessing.connection
import os
import resource
import select
import signal
import sys
import time
import traceback
from random import Random

import anyio

from counterfoil.app import Setup, open_for_agents, open_for_observing, open_for_person
from counterfoil.engine.api.approvals import Version
from counterfoil.engine.api.observations import ClientCall
from counterfoil.engine.api.rollbacks import Request
from counterfoil.engine.drafts import commit
from counterfoil.engine.operations import recovery, scheduled_effects
from counterfoil.engine.rollback import plan_runner
from counterfoil.presentation.drafts import draft_json
from counterfoil.presentation.endpoints import unpaged
from counterfoil.presentation.paging import EVERYTHING
from counterfoil.presentation.writes import work_json
from counterfoil.support.errors import Failure
from counterfoil.tools.remote.service import retries
from tests.harness.boundaries import Boundaries

_PATIENCE_SECONDS = 90
_WAITING = "It waits at a boundary."
KILLED = {"error": "killed"}


async def _approve(api, id):
    seen = await api.approvals.review(id)
    return await api.approvals.approve(Version(seen.id, seen.digest))


async def _twice(api, **call):
    """The same call twice at once, as from a client that timed out and tried again."""
    answers = []

    async def one():
        answers.append(await _answer("write", api, call))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(one)
        tasks.start_soon(one)
    return min(answers, key=lambda answer: "error" in answer)


def _command(line):
    return ClientCall(line, "command", line, "run_command", {"command": line})


def _as_it_is(answer, page):
    return answer or {}


CALLS = {
    "begin": (lambda api, **given: api.runs.begin(**given), unpaged),
    "checkpoint": (lambda api, **given: api.runs.checkpoint(**given), unpaged),
    "end": (lambda api, **given: api.runs.end(**given), unpaged),
    "write": (lambda api, **given: api.tools.call(**given), work_json),
    "write twice": (_twice, _as_it_is),
    "prompt": (lambda api: api.observations.note_prompt("Work"), _as_it_is),
    "before": (lambda api, line: api.observations.begin_call(_command(line)), _as_it_is),
    "after": (lambda api, line: api.observations.end_call(_command(line)), unpaged),
    "stage": (lambda api, **given: api.drafts.stage(**given), draft_json),
    "commit": (lambda api, **given: api.drafts.commit(**given), work_json),
    "approve": (_approve, work_json),
    "deny": (lambda api, given, reason: api.approvals.deny(given, reason), unpaged),
    "plan": (lambda api, **given: api.rollbacks.plan(Request(**given)), work_json),
    "rollback": (lambda api, plan: api.rollbacks.carry_out(plan), work_json),
    "reconcile": (lambda api: api.outcomes.reconcile(), unpaged),
    "resolve": (lambda api, **given: api.outcomes.resolve(**given), unpaged),
    "send due": (lambda api: scheduled_effects.send_due(api._engine), _as_it_is),
    "prune": (lambda api: api.maintenance.prune(), unpaged),
    "verify": (lambda api: api.maintenance.verify(), unpaged),
}
"""By name: the operation, and what turns its result into the JSON that the model reads."""


async def _answer(name, api, arguments):
    operation, present = CALLS[name]
    try:
        return present(await operation(api, **arguments), EVERYTHING)
    except Failure as failure:
        return {"error": failure.code, "message": failure.message, "state": failure.state}


class _Faults(Boundaries):
    """Strikes at the Nth durable boundary of a call. A prune also comes after every commit."""

    def __init__(self, line):
        self._line = line

    def arm(self, fault):
        self.kind, self._left = fault or (None, 0)
        self.struck = False

    def is_due(self, point):
        if self.kind == "refused call" and "commit" in point:
            return False
        # The ledger is locked at this point, so another process would only wait for the next.
        if self.kind == "prune" and self.in_transaction:
            return False
        self._left -= 1
        return self._left == 0 or (self.kind == "prune" and point == "after commit")

    def strike(self, point):
        self.struck = True
        if self.kind == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.kind == "prune":
            self._line.send(_WAITING)
            self._line.recv()
            return
        if self.kind == "refused call":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        # From here on the kernel refuses every write to a file: the ledger's, SQLite's and git's.
        _limit_files(0)


def _limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


async def _serve(world, line, seed):
    setup = Setup(world.state, "user", world.config, dict(os.environ))
    faults, ids, ahead = _Faults(line), Random(seed), 0
    async with (
        open_for_agents(setup) as agent,
        open_for_person(setup) as person,
        open_for_observing(setup, [str(world.root)]) as hooks,
    ):
        apis = {"agent": agent, "person": person, "hook": hooks.in_session("conversation")}
        for engine in (api._engine for api in apis.values()):
            engine.ledger.clock = lambda: time.time() + ahead
            engine.ledger.new_id = lambda kind: f"{kind}_{ids.getrandbits(48):012x}"
        faults.arm(None)
        faults.watch()
        while True:
            who, name, arguments, fault, ahead = line.recv()
            if faults.struck:
                # A live server does this every few seconds, for receipts that it could not save.
                faults.arm(None)
                await recovery.recover(agent._engine)
                await recovery.recover(person._engine)
            faults.arm(fault)
            answer = await _answer(name, apis[who], arguments)
            _limit_files(resource.RLIM_INFINITY)
            line.send({**answer, "struck": faults.struck})


class Server:
    """While it waits for an answer it serves the provider, so that nothing happens unscheduled."""

    def __init__(self, world, seed, sabotage):
        self._provider = world.provider.server
        self._line, theirs = multiprocessing.Pipe()
        sys.stdout.flush()
        if (pid := os.fork()) == 0:
            try:
                self._line.close()
                logging.disable()
                retries.PAUSES_SECONDS = (0, 0, 0)
                plan_runner.RETRY_SECONDS = commit.RETRY_SECONDS = (0, 0)
                sabotage()
                anyio.run(_serve, world, theirs, seed, backend_options={"use_uvloop": True})
            except BaseException:
                theirs.send(AssertionError(f"The engine failed:\n{traceback.format_exc()}"))
            finally:
                os._exit(0)
        theirs.close()
        self._pid = pid

    @property
    def alive(self):
        return self._pid is not None

    def ask(self, *question, meanwhile=None):
        self._line.send(question)
        while self.alive:
            ready, _, _ = select.select([self._line, self._provider], [], [], _PATIENCE_SECONDS)
            assert ready, "The engine hangs."
            if self._provider in ready:
                self._provider.handle_request()
                continue
            try:
                answer = self._line.recv()
            except EOFError:
                break
            if isinstance(answer, Exception):
                raise answer
            if answer != _WAITING:
                return answer
            meanwhile()
            self._line.send(None)
        self.kill()
        return {**KILLED, "struck": True}

    def kill(self):
        if self._pid is not None:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._line.close()
            self._pid = None
