"""Loading once what each server would load after its fork, which is most of its time."""

import os
import tempfile
from importlib import import_module
from pathlib import Path

from counterfoil.app import Setup, open_for_agents, open_for_observing, open_for_person
from counterfoil.engine.api.rollbacks import Request
from counterfoil.tools.http import transport
from simulator.engines import nursery
from simulator.places import provider

_MODULES = {
    "postgres": ("tools.sql.postgres.adapter", "ledger.postgres.store"),
    "mail": ("tools.mail",),
    "upstream": ("tools.upstream.client",),
    "s3": ("tools.buckets.client",),
}


async def _work(place):
    (place / "shop.db").touch()
    (root := place / "project").mkdir()
    (place / "config.toml").write_text(
        "[files]\nroots = ['project']\n[git]\n[databases.shop]\nurl = 'sqlite:///shop.db'\n"
        f"[[policy]]\nthen = 'allow'\n[apis.shop]\nbase_url = 'http://127.0.0.1'\n{provider.TOOLS}"
    )
    setup = Setup(place / "state", "user", place / "config.toml", dict(os.environ))
    async with open_for_agents(setup) as api:
        await api.tools.call("write_file", {"path": "a", "content": "1"})
        await api.tools.call("sql_execute", {"sql": "CREATE TABLE t (a)"})
    async with open_for_observing(setup, [str(root)]) as api:
        await api.in_session("conversation").observations.note_prompt("Work")
    async with open_for_person(setup) as api:
        await api.rollbacks.carry_out((await api.rollbacks.plan(Request("last"))).plan)
        await api.maintenance.verify()
    async with transport.httpx.AsyncClient(verify=transport._tls()):
        pass


def warm(with_servers):
    for name in (name for server in with_servers for name in _MODULES[server]):
        import_module(f"counterfoil.{name}")
    with tempfile.TemporaryDirectory() as place:
        nursery.run(_work, Path(place).resolve())
