"""A TCP proxy on loopback that loses requests and replies, or delays them, whatever the protocol.

    with Proxy(server_port) as proxy:
        proxy.drop_reply(b"POST /charges")    # or b"COMMIT"
        ...                                   # talk to proxy.port

A fault strikes when the client's bytes contain its marker, once unless `times` says otherwise.
"""

import selectors
import socket
import struct
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass


@dataclass
class Fault:
    loses: str
    marker: bytes
    times: float
    skip: int
    hang: bool
    struck: int = 0


class Proxy:
    def __init__(self, server_port, port=0):
        self._server = ("127.0.0.1", server_port)
        self._listener = socket.create_server(("127.0.0.1", port))
        self.port = self._listener.getsockname()[1]
        self.delay_seconds = 0
        """How long each reply is held back, which is what a round trip then takes more."""
        self.lingers = False
        """After a fault the server is not told that its client has gone, until the proxy closes."""
        self._faults = []
        self._lock = threading.Lock()
        self._open = set()
        self._lingering = []
        self._closed = False
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def drop_request(self, marker=b"", *, times=1, skip=0, hang=False):
        """The server never sees it. The client is reset or, with `hang`, left waiting."""
        return self._add(Fault("request", marker, times, skip, hang))

    def drop_reply(self, marker=b"", *, times=1, skip=0, hang=False):
        """The server gets it and answers. The client is then reset, or left waiting."""
        return self._add(Fault("reply", marker, times, skip, hang))

    def heal(self):
        with self._lock:
            self._faults.clear()

    def close(self):
        """Cut every connection. New ones are refused."""
        if self._closed:
            return
        self._closed = True
        # Closing a socket does not wake a thread that is waiting on it.
        socket.create_connection(("127.0.0.1", self.port)).close()
        self._listener.close()
        for each in self._lingering:
            each.close()
        for each in list(self._open):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _add(self, fault):
        with self._lock:
            self._faults.append(fault)
        return fault

    def _fault_for(self, data):
        with self._lock:
            for fault in self._faults:
                if fault.marker in data and fault.struck < fault.times:
                    if fault.skip == 0:
                        fault.struck += 1
                        return fault
                    fault.skip -= 1
        return None

    def _accept(self):
        with suppress(OSError):
            while not self._closed:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        self._open.add(client)
        with client, suppress(OSError):
            if self._closed:
                return
            with socket.create_connection(self._server) as server:
                fault = self._relay(client, server)
                while fault and fault.hang and client.recv(65536):
                    pass
                if fault:
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                if fault and self.lingers:
                    self._lingering.append(server.dup())
        self._open.discard(client)

    def _relay(self, client, server):
        """Copy both ways until either side closes, or a fault strikes. Returns that fault."""
        fault, replies = None, deque()
        with selectors.DefaultSelector() as selector:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(each, selectors.EVENT_READ)
            while True:
                while replies and replies[0][0] <= time.monotonic():
                    client.sendall(replies.popleft()[1])
                for key, _ in selector.select(
                    replies[0][0] - time.monotonic() if replies else None
                ):
                    data = key.fileobj.recv(65536)
                    if not data or (fault and key.fileobj is server):
                        return fault
                    if key.fileobj is client:
                        fault = fault or self._fault_for(data)
                    if fault and fault.loses == "request":
                        return fault
                    if key.fileobj is client:
                        server.sendall(data)
                    else:
                        replies.append((time.monotonic() + self.delay_seconds, data))
