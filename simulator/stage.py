"""Putting one call to a server, with its fault, and showing the model all that follows."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random

from simulator.engines.messages import LOCAL_FAULTS, Question, Start
from simulator.model import Model, Rights
from simulator.network import Network
from simulator.processes import Server
from simulator.promises import Broken
from simulator.world import World

_TOLD = ("error", "message", "status", "conflicts")


@dataclass
class Call:
    server: Server
    rights: Rights
    fault: tuple | None
    requests: int = 0


class _Unjudged:
    def engine_left(self, cells, rights):
        pass

    def check_claims(self, claims):
        pass


def _told(claim):
    return f"{claim.state}, expired" if claim.expired else claim.state


class Stage:
    def __init__(self, folder, seed, setting, services):
        self.world, self.network = World(folder), Network(self)
        self.model = self.call = None
        self.claims, self.story, self.reached = [], [str(setting)], Counter()
        self.meanwhile = {"prune": self._prune}
        """By fault, what happens while a call waits."""
        self.is_before_upgrade = setting.is_an_upgrade
        self._seed, self._setting, self._services = seed, setting, services
        self._random, self._servers, self._behind = Random(seed), {}, None

    def open(self):
        self.world.build(self._setting, self._services, self.network.respond)
        self.world.configure(
            self._setting.rules, self._setting.retention * (not self.is_before_upgrade)
        )
        self.model = Model(self.world.cells(), self.reached)

    def close(self):
        for server in self._servers.values():
            server.kill()
        self.world.close()

    def end_servers(self):
        """As clients do when they are closed."""
        self._catch_up()
        for server in self._servers.values():
            server.end()

    def upgrade(self):
        """From here on, today's code answers. A server of the release may still be running."""
        self.story.append("the upgrade")
        self.is_before_upgrade = False
        self.world.configure(self._setting.rules, self._setting.retention)
        self.model.cells = self.world.cells()

    def _server(self, name):
        if not (name in self._servers and self._servers[name].alive):
            world, services = self.world, self._services
            start = Start(
                world.state, world.configs, world.root, f"{self._seed} {len(self.story)} {name}"
            )
            nursery = services.released if name == "released" else services.today
            self._servers[name] = Server(nursery, start, world.places.get("http"))
        return self._servers[name]

    def _next_server(self):
        if self.is_before_upgrade:
            return "released"
        if self.call:
            return "second" if self.call.server is self._servers.get("first") else "first"
        is_second = self._setting.has_two_processes and self._random.random() < 0.4
        return "second" if is_second else "first"

    def is_running(self, name):
        return name in self._servers and self._servers[name].alive

    def _catch_up(self):
        """A live server does this every few seconds, for receipts that it could not save."""
        if self._behind:
            (server, who), self._behind = self._behind, None
            self.call = Call(server, Rights(), None)
            server.ask(Question(who, "recover", {}, self.world.ahead_seconds))
            self.call = None

    def ask(self, who, name, rights=Rights(), fault=None, process=None, **arguments):  # noqa: B008
        self._catch_up()
        process, outer = process or self._next_server(), self.call
        is_undisturbed = self.is_running(process) and not fault
        self.call = call = Call(self._server(process), rights, fault)
        self.story.append(
            f"{who} at {process}: {name} {arguments}" + f" with {fault}" * bool(fault)
        )
        local = fault if fault and fault[0] in LOCAL_FAULTS else None
        expired = sum(claim.expired for claim in self.claims)
        for place in self.world.places.values():
            place.arm(fault)
        question = Question(who, name, arguments, self.world.ahead_seconds, local, bool(outer))
        answer = call.server.ask(question, lambda: self.meanwhile[fault[0]]())
        self.call = outer
        self.story.append(f"  -> { {key: answer[key] for key in _TOLD if key in answer} }")
        struck = [place.disarm() for place in self.world.places.values()]
        if any(struck) or (local and answer["struck"]):
            self._after(fault[0], call.server, who)
        self.reached[f"{name}: {answer.get('error') or answer.get('status', 'done')}"] += 1
        self.reached[f"calls to the {process} server"] += 1
        self.reached["calls on a PostgreSQL ledger"] += self._setting.is_ledger_on_postgres
        self.look(rights)
        if more := sum(claim.expired for claim in self.claims) - expired:
            self.reached["effect: expired"] += more
            if name == "write" and answer.get("error") == "too_large" and is_undisturbed:
                raise Broken(1, "a write that was refused has expired undo data.")
        return answer

    def _after(self, fault, server, who):
        self.reached[f"fault: {fault}"] += 1
        if fault in ("full disk", "refused call"):
            self._behind = server, who
            # The error tells a person to remove the lock of a git that died.
            for lock in self.world.root.glob(".git/**/*.lock"):
                lock.unlink()

    def _prune(self):
        """Another server starts in the middle of the call, and prunes."""
        self.world.ledger.claims()
        other = self._server("pruning")
        answer = other.ask(Question("agent", "prune", {}, self.world.ahead_seconds))
        other.end()
        if "error" in answer:
            raise Broken(1, f"a prune failed: {answer}")

    @contextmanager
    def unjudged(self):
        """For a force, which may overwrite anything. The caller checks where it all ends."""
        model, self.model = self.model, _Unjudged()
        yield
        self.model = model

    def look(self, rights):
        self.model.engine_left(self.world.cells(), rights)
        if (now := self.world.ledger.claims()) != self.claims:
            moved = [claim for claim in now if claim not in self.claims]
            self.story.append(f"     {[(c.effect, c.mark or c.undoes, _told(c)) for c in moved]}")
            self.reached.update(f"{'undo' if c.undoes else 'effect'}: {c.state}" for c in moved)
            self.claims = now
        self.model.check_claims(self.claims)

    def let_time_pass(self):
        """More than `absent_after`, which is declared as the longest that the provider lags."""
        self.network.catch_up()
        self.world.ahead_seconds += 300
        self.story.append("five minutes pass")
