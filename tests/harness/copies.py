"""Making, measuring and pruning saved copies."""

import os
import sqlite3
from contextlib import closing
from functools import partial

from counterfoil.engine.operations import pruning
from counterfoil.presentation.json_form import to_json

DAY = 24 * 3600
KB = 1000


def prune(agent, seconds=0, **options):
    agent.let_pass(seconds)
    return to_json(agent.portal.call(partial(pruning.prune, agent.engine, **options)))


def live_through(agent, *, days):
    """Use the ledger once a day. Returns how many effects expired."""
    return sum(prune(agent, DAY)["expired"] for _ in range(days))


def delete_new_file(rig, name, size):
    data = rig.put(name, os.urandom(size)).read_bytes()
    return rig.call("delete_path", path=name)["effect"], data


def large_bytes(rig):
    """The size of the large copies that are really stored, before they were compressed."""
    query = "SELECT digest, size FROM payloads"
    if rig.database:
        sizes = dict(rig.database.run(query))
        stored = rig.database.run("SELECT digest, sum(length(data)) FROM chunks GROUP BY digest")
    else:
        with closing(sqlite3.connect(rig.state / "ledger.sqlite3")) as db:
            sizes = dict(db.execute(query))
        stored = [(path.name, path.stat().st_size) for path in (rig.state / "payloads").iterdir()]
    return sum(sizes.get(digest, size) for digest, size in stored)
