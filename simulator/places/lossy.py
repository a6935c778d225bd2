"""A real server that the engine reaches through a proxy, which loses messages."""

from simulator.places import Place
from tests.harness.proxy import Proxy


class Lossy(Place):
    """A subclass has `FAULTS`: by name, what is lost, and the bytes that its request holds."""

    def __init__(self, port):
        self.proxy, self._fault = Proxy(port), None

    def arm(self, fault):
        self._fault = None
        if fault and fault[0] in self.FAULTS:
            loses, marker = self.FAULTS[fault[0]]
            drop = self.proxy.drop_request if loses == "request" else self.proxy.drop_reply
            self._fault = drop(marker, skip=fault[1] - 1)

    def disarm(self):
        self.proxy.heal()
        return self._fault and self._fault.struck

    def close(self):
        self.proxy.close()
