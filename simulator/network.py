"""The way between the engine and the provider, on which requests and replies go astray."""

from simulator.promises import Broken

REMOTE_FAULTS = (
    "lost request",
    "lost reply",
    "late request",
    "slow reply",
    "lagging lookup",
    "refused request",
    "error after acting",
    "crash after acting",
    "reads fail",
)


class Network:
    def __init__(self, stage):
        self._stage, self._late = stage, []
        self.served = {}
        """By effect, whether the provider has acted on its request."""

    @property
    def _provider(self):
        return self._stage.world.places["http"]

    def respond(self, request):
        stage, call = self._stage, self._stage.call
        kind, turn = call.fault or (None, 0)
        if request.method == "GET":
            if kind == "reads fail" and call.requests >= turn - 1:
                stage.reached[f"fault: {kind}"] += 1
                return 503, {}, None
            return self._provider.serve(request)
        call.requests += 1
        stage.model.engine_left(stage.world.cells(), call.rights)
        flying = [c.effect for c in stage.world.ledger.claims() if c.state == "in_flight"]
        if not flying or request.body.get("reference", flying[0]) not in flying:
            raise Broken(1, f"{request} was sent before its intent was recorded.")
        effect = request.body.get("reference", flying[-1])
        self.served.setdefault(effect, False)
        if kind not in REMOTE_FAULTS[:-1] or turn != call.requests:
            kind = None
        else:
            stage.reached[f"fault: {kind}"] += 1
        if kind == "late request":
            self._late.append((request, effect, call.rights))
        if kind in ("lost request", "late request"):
            return None
        return (400, {}, None) if kind == "refused request" else self._act(request, effect, kind)

    def _act(self, request, effect, kind):
        stage, answer = self._stage, self._provider.serve(request)
        self.served[effect] |= answer[0] < 300
        stage.model.engine_left(stage.world.cells(), stage.call.rights)
        if kind == "lagging lookup":
            self._provider.unlisted.add(answer[1].get("id"))
        elif kind == "slow reply":
            stage.meanwhile[kind]()
        elif kind == "crash after acting":
            stage.call.server.kill()
        if kind == "error after acting":
            return 504, {}, None
        return answer if kind in (None, "slow reply") else None

    def deliver_late_requests(self):
        while self._late:
            request, effect, rights = self._late.pop(0)
            self._stage.story.append(f"provider: gets {request}")
            self.served[effect] |= self._provider.serve(request)[0] < 300
            self._stage.look(rights)

    def catch_up(self):
        self.deliver_late_requests()
        if "http" in self._stage.world.places:
            self._provider.unlisted.clear()
