"""Three replicas and 32 agents, while replicas are killed and PostgreSQL crashes.

COUNTERFOIL_TEST_BLOWS sets how many blows are struck.
"""

import json
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count, cycle, islice

import pytest

from tests.harness import crowd
from tests.harness.outbox import eventually
from tests.harness.postgres import PASSWORD
from tests.harness.rig import ToolError, step
from tests.harness.team import Served
from tests.tools.http.apis import CHARGES, configuration

AGENTS = 32
BLOWS = int(os.environ.get("COUNTERFOIL_TEST_BLOWS", "2"))
PATIENCE_SECONDS = 120
WORTH_REPEATING = {
    *("busy", "commit_failed", "conflict", "ledger_unavailable", "not_sent", "outcome_unknown"),
    *("paused", "rejected", "stale", "unavailable"),
}


class Fleet:
    def __init__(self, rig, stack):
        self._rig, self._stack = rig, stack
        self.logs = []
        starting = [self._launch(number) for number in range(3)]
        self.replicas = [stack.enter_context(each) for each in starting]

    def _launch(self, number):
        return Served("--state", self._rig.folder / f"state{number}", "--config", self._rig.config)

    def kill(self, number):
        self.replicas[number].process.kill()
        self.logs.append(self.replicas[number].errors())

    def replace(self, number):
        self.replicas[number] = self._stack.enter_context(self._launch(number))


class Gate:
    """Holds the provider's writes, so that a blow finds some in flight. Every third is lost."""

    def __init__(self, provider):
        self._provider, self._open, self._held = provider, threading.Event(), []
        self._open.set()
        provider.on("POST .*", self._take)

    def _take(self, request):
        if self._open.is_set():
            return self._provider.serve(request)
        self._held.append(request)
        answer = self._provider.serve(request) if len(self._held) % 3 else None
        self._open.wait(PATIENCE_SECONDS)
        if answer is None:
            raise ConnectionError
        return answer

    def __enter__(self):
        self._held.clear()
        self._open.clear()
        eventually(lambda: len(self._held) >= 9)

    def __exit__(self, *error):
        self._open.set()


class Agent:
    """It sends each call to any replica, and repeats it until it has its answer."""

    def __init__(self, number, token, fleet):
        self._number, self._token, self._fleet = number, token, fleet
        self._random = random.Random(number)
        self._customers = (f"{number}-{each}" for each in count())
        self.acknowledged = {}
        """By effect: its customer, and whether its rollback was acknowledged too."""
        self.setbacks = Counter()

    def _once(self, tool, **arguments):
        with crowd.connection_to(self._random.choice(self._fleet.replicas).url) as connection:
            return crowd.call(connection, self._token, tool, **arguments)

    def _until(self, wanted, attempt):
        deadline = time.monotonic() + PATIENCE_SECONDS
        for tries in count():
            try:
                if (last := attempt()).get("status") in wanted:
                    return last
                self.setbacks[last["status"]] += 1
            except (crowd.NoAnswer, ToolError) as error:
                last, code = error, getattr(error, "code", "no answer")
                assert code == "no answer" or code in WORTH_REPEATING, error
                self.setbacks[code] += 1
            assert time.monotonic() < deadline, last
            time.sleep(min(0.1 * 2**tries, 1))

    def _call(self, tool, *wanted, **arguments):
        return self._until(wanted or [None], lambda: self._once(tool, **arguments))

    def _write(self, run):
        customer = next(self._customers)
        arguments = {"customer": customer, "amount": 1, "idempotency_key": customer, "run": run}
        return {
            self._call("billing_charge", "applied", "duplicate", **arguments)["effect"]: customer
        }

    def _commit(self, run):
        customers = list(islice(self._customers, 2))
        steps = [step("billing_charge", customer=each, amount=2) for each in customers]
        draft = self._call("stage_draft", "open", steps=steps, run=run)["draft"]
        done = self._call("commit_draft", "committed", draft=draft, on_failure="keep")
        return dict(zip((each["effect"] for each in done["effects"]), customers, strict=True))

    def _roll_back(self, run):
        def attempt():
            return self._once("rollback", plan=self._once("plan_rollback", target=run)["plan"])

        self._until(["recovered"], attempt)

    def work(self, over):
        for turn in count(self._number):
            if over.is_set():
                return
            run = self._call("begin_run", goal="chaos")["run"]
            made = (self._write, self._commit)[turn % 2](run)
            if undone := turn % 3 == 0:
                self._roll_back(run)
            self.acknowledged.update((each, (who, undone)) for each, who in made.items())


def strike(fleet, gate, provider, server):
    victims = cycle(range(3))
    for blow in islice(cycle(("replica", "both", "database")), BLOWS):
        goal = len(provider.all("/refunds")) + 4
        eventually(lambda goal=goal: len(provider.all("/refunds")) >= goal)
        victim = None if blow == "database" else next(victims)
        with gate:
            if victim is not None:
                fleet.kill(victim)
            if blow != "replica":
                server.crash()
        if blow != "replica":
            server.start()
        if victim is not None:
            fleet.replace(victim)


@pytest.fixture
def team(rig, database, provider):
    tools = CHARGES.replace('absent_after = "30s"', 'absent_after = "2s"')
    rig.ledger = database.section()
    allowed = '[[policy]]\ntool = "rollback"\nthen = "allow"\n'
    rig.configure(configuration(tools, 'timeout = "3s"', provider.url) + allowed)
    tokens = crowd.agents_tokens(rig.state, rig.config, AGENTS)
    with ExitStack() as stack:
        fleet = Fleet(rig, stack)
        yield fleet, [Agent(*each, fleet) for each in enumerate(tokens)]


@pytest.mark.slow
def test_no_effect_is_repeated_or_lost(rig, team, provider, database):
    (fleet, agents), over = team, threading.Event()
    with ThreadPoolExecutor(AGENTS) as pool:
        working = [pool.submit(each.work, over) for each in agents]
        try:
            strike(fleet, Gate(provider), provider, database.server)
        finally:
            over.set()
            for each in working:
                each.result()

    acknowledged = {effect: told for each in agents for effect, told in each.acknowledged.items()}
    charges, refunds = provider.all("/charges"), provider.all("/refunds")
    made = sorted((each["reference"], each["customer"]) for each in charges)
    assert made == sorted((effect, who) for effect, (who, _) in acknowledged.items())
    undone = [each["id"] for each in charges if acknowledged[each["reference"]][1]]
    assert sorted(each["charge"] for each in refunds) == sorted(undone)

    never_happened = "'absent', 'not_sent'"
    recorded = database.run(f"SELECT id, state FROM effects WHERE state NOT IN ({never_happened})")
    assert dict(recorded) == {
        **{each: "compensated" if told[1] else "applied" for each, told in acknowledged.items()},
        **{each["reference"]: "applied" for each in refunds},
    }
    assert rig.cli_json("verify")["problems"] == []
    unknown = rig.cli_json("stats")["unknown_outcomes"]["count"]
    assert unknown > 0
    logs = "".join([*fleet.logs, *(each.errors() for each in fleet.replicas)])
    assert "Traceback" not in logs and PASSWORD not in logs, logs
    setbacks = sum((each.setbacks for each in agents), Counter())
    print(f"{len(charges)} charges, {len(refunds)} refunds, {unknown} unknown for a while")
    print(json.dumps(setbacks))
