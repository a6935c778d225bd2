"""The same work on a ledger of a million effects, and on an empty one.

The full ledger has 10,000 runs of 100 copies of a real effect, each with a payload of its own,
added through the ledger's code. The rollback includes its plan.
"""

import os
import subprocess
from dataclasses import replace
from functools import partial
from itertools import count
from statistics import median

import anyio

from benchmarks.bench import Figure, carry_out, counterfoil, text, timed
from counterfoil.app import Setup, open_for_person
from counterfoil.engine.effects.step import retention_terms
from counterfoil.ledger.states import Event, RunStatus
from counterfoil.registry.resources import Resource
from tests.harness.processes import PROGRAM

RUNS = 10_000
EFFECTS_A_RUN = 100
_RUNS_A_TRANSACTION = 100
_TARGETS = (1.5, 1.1)


def measure(folder):
    places = [folder / "full", folder / "empty"]
    for place in places:
        with counterfoil(place) as server:
            server.call("write_file", path="first.txt", content=text("first"))
    anyio.run(_fill, places[0])
    os.sync()
    numbers = count()
    with counterfoil(places[0]) as full, counterfoil(places[1]) as empty:
        sides = list(zip((full, empty), places, strict=True))
        for name, work, rounds in (
            ("A write", _write, 500),
            ("A rollback of ten writes", _undo, 40),
            ("`list_runs`", _list, 100),
            ("`counterfoil runs`", _command, 10),
        ):
            samples = ([], [])
            for turn in range(rounds):
                for side in (turn % 2, 1 - turn % 2):
                    samples[side].append(work(*sides[side], numbers))
            name = f"{name}, after {RUNS * EFFECTS_A_RUN:,} effects / on a new ledger"
            yield Figure.ratio(name, *map(median, samples), *_TARGETS)


def _write(server, place, numbers, **more):
    number = next(numbers)
    arguments = {"path": f"{number % 50}.txt", "content": text(number), **more}
    return timed(server.call, "write_file", **arguments)[0]


def _undo(server, place, numbers):
    run = server.call("begin_run", goal="Ten writes")["run"]
    for _ in range(10):
        _write(server, place, numbers, run=run)
    return timed(lambda: carry_out(server, server.call("plan_rollback", target=run)["plan"]))[0]


def _list(server, place, numbers):
    return timed(server.call, "list_runs")[0]


def _command(server, place, numbers):
    command = [*PROGRAM, "runs", "--state", place / "state"]
    return timed(subprocess.run, command, check=True, capture_output=True)[0]


async def _fill(place):
    """Copies of the one real effect, each with payloads of its own, through the ledger's code."""

    def add_runs(payloads, tx):
        model = next(tx.effects.newest_first())
        detail = ledger.payloads().get_json(model.intent.detail)
        for _ in range(_RUNS_A_TRANSACTION):
            ended = {"id": ledger.new_id("r"), "status": RunStatus.COMPLETED, "closed": True}
            run = tx.runs.add(replace(tx.runs[model.run], **ended))
            intents = {}
            for name in (ledger.new_id("e") for _ in range(EFFECTS_A_RUN)):
                path = f"{hash(name) % 5000}.txt"
                intents[name] = replace(
                    model.intent,
                    unit=name,
                    resources=[Resource(f"{place}/project/{path}", path)],
                    detail=payloads.put_json({**detail, "result": name}, detail["blobs"]),
                )
            tx.save(payloads, {name: [i.detail, i.arguments] for name, i in intents.items()})
            effects = tx.effects.add(run.id, intents.items(), retention_terms(engine))
            tx.effects.settle([(each, Event.APPLIED, model.receipt) for each in effects])

    async with open_for_person(Setup(place / "state", "user")) as api:
        engine = api._engine
        ledger = engine.ledger
        for _ in range(RUNS // _RUNS_A_TRANSACTION):
            async with ledger.saving() as payloads:
                await ledger.write(partial(add_runs, payloads), durable=False)
