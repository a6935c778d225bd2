"""A stand-in for a REST service, as a real HTTP server on loopback. Any path is a collection.

POST adds a record, GET lists them as `{"data": [...]}` (filtered by the query), and a record takes
GET, PUT, PATCH and DELETE, with ETags. `on` replaces or wraps that for some requests.
"""

import json
import re
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl


@dataclass
class Received:
    method: str
    target: str
    headers: object
    content: bytes

    @property
    def path(self):
        return self.target.partition("?")[0].removeprefix("/v1")

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2]))

    @property
    def body(self):
        if "json" in self.headers.get("Content-Type", ""):
            return json.loads(self.content)
        return dict(parse_qsl(self.content.decode()))

    @property
    def line(self):
        return f"{self.method} {self.path}"


@dataclass
class Answer:
    status: int = 200
    body: object = None
    headers: dict = field(default_factory=dict)


class Hold:
    def __init__(self):
        self.arrived, self.released = threading.Event(), threading.Event()

    def wait(self):
        assert self.arrived.wait(60), "The request never came."

    def release(self):
        self.released.set()


class Provider:
    def __init__(self, tls=None):
        self.records = defaultdict(dict)
        """By collection, then by id."""
        self.received = []
        self.keys = None
        """Make it a dict to have Idempotency-Key honoured."""
        self._versions = defaultdict(int)
        self._numbers = count(1)
        self._rules = []
        self._lock = threading.RLock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.port = self._server.server_port
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def all(self, collection):
        return list(self.records[collection].values())

    def put(self, path, record):
        """Write as a person would, outside the ledger."""
        collection, _, name = path.rpartition("/")
        self.records[collection][name] = record
        self._versions[path] += 1

    def get(self, path):
        collection, _, name = path.rpartition("/")
        return self.records[collection].get(name)

    def count(self, pattern):
        return sum(bool(re.fullmatch(pattern, each.line)) for each in self.received)

    @property
    def writes(self):
        return [each.line for each in self.received if each.method not in ("GET", "HEAD")]

    def on(self, pattern, answer, times=float("inf")):
        """Answer requests whose line matches with an `Answer`, or a function of the request."""
        self._rules.insert(0, [pattern, answer, times])

    def then(self, pattern, answer, times=1):
        """Carry such a request out, and then answer with this."""
        self.on(pattern, lambda request: self.serve(request) and answer, times)

    def hold(self, pattern, times=1, *, acts_first=False, answer=None):
        """Keep such a request waiting, before it is carried out or after, until it is released."""
        hold = Hold()

        def held(request):
            early = self.serve(request) if acts_first else answer
            hold.arrived.set()
            assert hold.released.wait(60)
            return early or self.serve(request)

        self.on(pattern, held, times)
        return hold

    def heal(self):
        self._rules.clear()

    def answer(self, request):
        with self._lock:
            self.received.append(request)
            rule = next((r for r in self._rules if r[2] and re.fullmatch(r[0], request.line)), None)
            if rule is None:
                return self.serve(request)
            rule[2] -= 1
        return rule[1](request) if callable(rule[1]) else rule[1]

    def serve(self, request):
        with self._lock:
            key = request.headers.get("Idempotency-Key")
            if self.keys is None or key is None:
                return self._act(request)
            if key not in self.keys:
                self.keys[key] = (request.content, self._act(request))
            content, answer = self.keys[key]
            return answer if content == request.content else Answer(400, "The key was reused.")

    def _act(self, request):
        path, method = request.path, request.method
        if method == "POST":
            record = {**request.body, "id": f"id{next(self._numbers)}"}
            self.put(f"{path}/{record['id']}", record)
            return Answer(201, record)
        if path.count("/") % 2:
            wanted = request.query.items()
            found = [r for r in self.all(path) if all(str(r.get(k)) == v for k, v in wanted)]
            return Answer(200, {"data": found})
        if self.get(path) is None and method != "PUT":
            return Answer(404, {"error": "There is no such record."})
        if request.headers.get("If-Match", self._tag(path)) != self._tag(path):
            return Answer(412, {"error": "It has changed."})
        if method == "DELETE":
            collection, _, name = path.rpartition("/")
            del self.records[collection][name]
            return Answer(204)
        if method in ("PUT", "PATCH"):
            self.put(
                path, {**self.get(path), **request.body} if method == "PATCH" else request.body
            )
        return Answer(200, self.get(path), {"ETag": self._tag(path)})

    def _tag(self, path):
        return f'"v{self._versions[path]}"'


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    wbufsize = -1

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def finish(self):
        with suppress(ConnectionError):
            super().finish()

    def _answer(self):
        length = int(self.headers.get("Content-Length", 0))
        if len(content := self.rfile.read(length)) < length:
            return
        answer = self.server.provider.answer(
            Received(self.command, self.path, self.headers, content)
        )
        body = answer.body
        if not isinstance(body, bytes):
            body = b"" if body is None else json.dumps(body).encode()
        self.send_response_only(answer.status)
        usual = {"Date": self.date_time_string(), "Content-Length": len(body)}
        for name, value in {**usual, **answer.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _answer

    def log_message(self, *ignored):
        pass
