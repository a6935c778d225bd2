"""How a server's memory grows with the JSON replies of an API.

A provider on loopback answers with a list of customers. The figure is what that adds to the `VmHWM`
of a server that has done the same with an empty list.
"""

import json

from benchmarks.bench import Figure, carry_out, counterfoil, peak_mebibytes
from tests.harness.provider import Answer, Provider

RECORDS = 75_000
TOOLS = """
[apis.shop.tools.get]
class = "read"
call = { path = "/lists/a" }

[apis.shop.tools.rename]
class = "reversible"
input = { name = "string" }
before = { path = "/lists/a" }
call = { method = "PATCH", path = "/lists/a", json = { name = "{{ args.name }}" } }
verify = { path = "/lists/a", expect = "response.body.name == args.name" }
undo = { tool = "rename", arguments = { name = "{{ before.body.name }}" } }
"""


def measure(folder):
    for name, work in (("reading", _read), ("changing and restoring", _change)):
        small, large = (_growth(folder / f"{name} {n}", work, n) for n in (RECORDS // 10, RECORDS))
        basis = f"{large:.0f} MiB / {small:.0f} MiB"
        yield Figure(f"Memory for {name} 7.5 MB of JSON / 0.75 MB", large / small, "x", 15, basis)
    with Provider() as provider, _server(folder / "dense", provider) as server:
        provider.on(".*", Answer(200, json.dumps([{}] * 2_500_000, separators=",:").encode()))
        server.reply_to(server.start("shop_get"))
        peak = peak_mebibytes(server)
    yield Figure("Peak resident, given 7.5 MB of empty objects", peak, " MiB", 200)


def _server(folder, provider):
    folder.mkdir()
    (folder / "config.toml").write_text(f'[apis.shop]\nbase_url = "{provider.url}"\n{TOOLS}')
    return counterfoil(folder)


def _growth(folder, work, count):
    """What the work adds to the peak of a server that has done the same with an empty list."""
    records = [
        {
            "id": n,
            "name": f"Customer {n}",
            "email": f"c{n}@example.test",
            "address": {"zip": "1000"},
        }
        for n in range(count)
    ]
    peaks = []
    with Provider() as provider, _server(folder, provider) as server:
        for data in ([], records):
            provider.put("/lists/a", {"id": "a", "name": "old", "data": data})
            work(server)
            assert provider.get("/lists/a")["name"] == "old"
            peaks.append(peak_mebibytes(server))
    return peaks[1] - peaks[0]


def _read(server):
    assert server.call("shop_get")["name"] == "old"


def _change(server):
    run = server.call("shop_rename", name="new")["run"]
    carry_out(server, server.call("plan_rollback", target=run)["plan"])
