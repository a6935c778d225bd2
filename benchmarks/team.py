"""Agents that write through `serve --http`, on each kind of ledger.

Each client has a token, a run and a connection, and sends keyed calls of a declared HTTP tool back
to back, to a provider that answers at once, or after 2 s for the slow calls. The clients, the
provider and PostgreSQL share the machine. Distance is a proxy on loopback, which holds each of the
database's replies back for 5 ms or not at all.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count
from statistics import median, quantiles

from benchmarks.bench import Figure, timed
from tests.harness import crowd, postgres
from tests.harness.provider import Provider
from tests.harness.proxy import Proxy
from tests.harness.team import Served

CLIENTS = (1, 8, 32)
ROUNDS = 3
CALLS = 320
"""In each round, shared among the clients."""
SLOW_SECONDS = 2.0
DISTANCE_SECONDS = 0.005
CONFIGURATION = """
[http]
requests_per_minute = 1000000

[apis.shop]
base_url = "{url}"

[apis.shop.tools.order]
class = "compensatable"
input = {{ item = "string" }}
call = {{ method = "POST", path = "/orders", json = {{ item = "{{{{ args.item }}}}" }} }}
undo = {{ tool = "cancel", arguments = {{ id = "{{{{ result.id }}}}" }} }}

[apis.shop.tools.cancel]
class = "irreversible"
hidden = true
input = {{ id = "string" }}
call = {{ method = "DELETE", path = "/orders/{{{{ args.id }}}}" }}
"""
_items = count()


class Team:
    def __init__(self, name, urls, tokens):
        self.name, self._urls, self._tokens = name, urls, tokens

    def work(self, clients, calls_each):
        """The seconds that it took, and each call's. Each client has a token and a run."""

        def client(number):
            with crowd.connection_to(self._urls[number % len(self._urls)]) as connection:
                return [_order(connection, self._tokens[number]) for _ in range(calls_each)]

        with ThreadPoolExecutor(clients) as pool:
            seconds, samples = timed(lambda: list(pool.map(client, range(clients))))
        return seconds, [each for some in samples for each in some]


def _order(connection, token):
    item = str(next(_items))
    seconds, result = timed(
        crowd.call, connection, token, "shop_order", item=item, idempotency_key=item
    )
    assert (result["status"], result["result"]["item"]) == ("applied", item)
    return seconds


@contextmanager
def _team(name, folder, provider, ledger="", replicas=1):
    folder.mkdir()
    (config := folder / "config.toml").write_text(CONFIGURATION.format(url=provider.url) + ledger)
    tokens = crowd.agents_tokens(folder / "state", config, max(CLIENTS))
    with ExitStack() as stack:
        words = ("--state", folder / "state", "--config", config)
        urls = [stack.enter_context(Served(*words)).url for _ in range(replicas)]
        team = Team(name, urls, tokens)
        team.work(max(CLIENTS), 3)
        yield team


def measure(folder):
    if not postgres.programs():
        sys.exit(postgres.MISSING)
    with ExitStack() as stack:
        provider = stack.enter_context(Provider())
        server = stack.enter_context(postgres.serving(durable=True))
        teams = [stack.enter_context(_team("SQLite", folder / "lite", provider))]
        for name, replicas in (("PostgreSQL", 1), ("PostgreSQL and 3 replicas", 3)):
            ledger = f'[ledger]\nurl = "{server.url(stack.enter_context(server.database()))}"\n'
            team = _team(name, folder / str(replicas), provider, ledger, replicas)
            teams.append(stack.enter_context(team))
        yield from _throughput(teams)
        yield from _distant_database(server, folder / "distant", provider)
        yield from _slow_calls(teams[:2], provider)
        items = [each["item"] for each in provider.all("/orders")]
        assert len(items) == len(set(items)) == next(_items)


def _throughput(teams):
    cases = [(team, clients) for team in teams for clients in CLIENTS]
    rounds = [[team.work(n, CALLS // n) for team, n in cases] for _ in range(ROUNDS)]
    alone = None
    for (team, clients), results in zip(cases, zip(*rounds, strict=True), strict=True):
        rate = CALLS / median(seconds for seconds, _ in results)
        alone = alone or rate
        cuts = quantiles([1000 * each for _, samples in results for each in samples], n=100)
        name = f"Keyed writes a second, {team.name}, {clients} at once / SQLite, 1"
        basis = f"{rate:.0f} a second; median {cuts[49]:.0f} ms, 99th percentile {cuts[98]:.0f} ms"
        yield Figure(name, rate / alone, "x", None, basis)


def _distant_database(server, folder, provider):
    """Both rates are taken through the proxy, so that they differ only in its delay."""
    clients = max(CLIENTS)
    with server.database() as name, Proxy(server.port) as proxy:
        ledger = f'[ledger]\nurl = "{server.url(name, port=proxy.port)}"\n'
        with _team("PostgreSQL", folder, provider, ledger) as team:

            def rate(delay_seconds):
                proxy.delay_seconds = delay_seconds
                return 2 * CALLS / team.work(clients, 2 * CALLS // clients)[0]

            rounds = [(rate(0), rate(DISTANCE_SECONDS)) for _ in range(ROUNDS)]
    near, far = map(median, zip(*rounds, strict=True))
    name = f"Keyed writes a second, PostgreSQL, {clients} at once, 5 ms away / no time added"
    basis = f"{far:.0f} / {near:.0f} a second"
    yield Figure(name, far / near, "x", 0.7, basis, 0.95, is_floor=True)


def _slow_calls(teams, provider):
    provider.on("POST /orders", lambda request: time.sleep(SLOW_SECONDS) or provider.serve(request))
    for team in teams:
        one, many = (team.work(clients, 1)[0] for clients in (1, max(CLIENTS)))
        name = f"{max(CLIENTS)} slow remote calls in different runs / one, {team.name}"
        yield Figure(name, many / one, "x", 1.5, f"{many:.2f} s / {one:.2f} s")
