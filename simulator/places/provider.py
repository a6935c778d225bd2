"""A REST service that does not deduplicate. It has no thread: the schedule decides when it acts."""

import json
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

from simulator.places import Kind, Place
from simulator.writes import Write

TOOLS = """
[apis.shop.tools.charge]
class = "compensatable"
residue = "The processor keeps its fee."
input = { mark = "string" }
call = { method = "POST", path = "/charges", json = { mark = "{{ args.mark }}", reference = "{{ effect.id }}" } }
lookup = { path = "/charges", query = { reference = "{{ effect.id }}" }, matches = "response.body.data", absent_after = "30s" }
verify = { path = "/charges/{{ result.id }}", expect = "response.body.mark == args.mark" }
guard = { path = "/charges/{{ result.id }}", expect = "!has(response.body.disputed)" }
undo = { tool = "refund", arguments = { charge = "{{ result.id }}" } }

[apis.shop.tools.refund]
class = "irreversible"
hidden = true
input = { charge = "string" }
call = { method = "POST", path = "/refunds", json = { charge = "{{ args.charge }}", reference = "{{ effect.id }}" } }
lookup = { path = "/refunds", query = { reference = "{{ effect.id }}" }, matches = "response.body.data", absent_after = "30s" }

[apis.shop.tools.notify]
class = "irreversible"
input = { mark = "string" }
call = { method = "POST", path = "/notices", json = { mark = "{{ args.mark }}", reference = "{{ effect.id }}" } }

[apis.shop.tools.put]
class = "reversible"
input = { name = "string", value = "object" }
before = { path = "/documents/{{ args.name }}" }
call = { method = "PUT", path = "/documents/{{ args.name }}", json = "{{ args.value }}" }
verify = { path = "/documents/{{ args.name }}", expect = "response.body == args.value" }
undo = { tool = "put", arguments = { name = "{{ args.name }}", value = "{{ before.body }}" } }
"""  # noqa: E501
DOCUMENTS = ("d0", "d1")


@dataclass(frozen=True)
class Request:
    method: str
    collection: str
    name: str
    query: dict
    body: object
    if_match: str | None


class Provider(Place):
    """`respond` takes each `Request`. It gives a status, body and ETag, or `None` to hang up."""

    def __init__(self, respond):
        self.records = {name: {} for name in ("charges", "refunds", "notices")}
        self.records["documents"] = {name: {"text": "base"} for name in DOCUMENTS}
        self.unlisted = set()
        """Records that a listing does not show yet."""
        self.has_etags = True
        self._versions = dict.fromkeys(DOCUMENTS, 0)
        self.server = _Server(("127.0.0.1", 0), _Handler)
        self.server.respond = respond
        url = f"http://127.0.0.1:{self.server.server_address[1]}"
        self.section = f"[apis.shop]\nbase_url = '{url}'\n{TOOLS}"

    def close(self):
        self.server.server_close()

    def serve(self, request):
        records, name = self.records[request.collection], request.name
        if request.method == "POST":
            name = f"{request.collection}{len(records)}"
            records[name] = {**request.body, "id": name}
            return 201, records[name], None
        if not name:
            listed = (each for key, each in records.items() if key not in self.unlisted)
            found = [each for each in listed if request.query.items() <= each.items()]
            return 200, {"data": found}, None
        if request.if_match not in (None, self._tag(name)):
            return 412, {}, None
        if request.method == "PUT":
            self.put(name, request.body)
        return (200, records[name], self._tag(name)) if name in records else (404, {}, None)

    def put(self, name, document):
        self.records["documents"][name] = document
        self._versions[name] += 1

    def _tag(self, name):
        return f'"{self._versions.get(name, 0)}"' if self.has_etags else None

    def cells(self):
        found = {("documents", name): d["text"] for name, d in self.records["documents"].items()}
        charges = self.records["charges"]
        for domain, amount, records in (
            ("notices", 1, self.records["notices"].values()),
            ("charges", 1, charges.values()),
            ("charges", -1, (charges[r["charge"]] for r in self.records["refunds"].values())),
        ):
            for record in records:
                cell = (domain, record["mark"])
                found[cell] = found.get(cell, 0) + amount
        disputed = (each["mark"] for each in charges.values() if "disputed" in each)
        found.update({("charges", mark, "disputed"): 1 for mark in disputed})
        return {cell: value for cell, value in found.items() if value}


class _Server(HTTPServer):
    request_queue_size = 64

    def server_bind(self):
        # Not the inherited one, which asks the resolver for this machine's name.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def handle_error(self, request, client_address):
        raise


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def _answer(self):
        path, _, query = self.path.partition("?")
        collection, _, name = path[1:].partition("/")
        length = int(self.headers.get("Content-Length", 0))
        if len(content := self.rfile.read(length)) < length:
            return
        given = dict(parse_qsl(query)), json.loads(content or "null"), self.headers["If-Match"]
        if answer := self.server.respond(Request(self.command, collection, name, *given)):
            status, body, tag = answer[0], json.dumps(answer[1]), answer[2]
            etag = f"ETag: {tag}\r\n" if tag else ""
            head = f"HTTP/1.0 {status} -\r\n{etag}Content-Length: {len(body)}\r\n\r\n"
            self.wfile.write((head + body).encode())

    do_GET = do_POST = do_PUT = _answer


def posting(random, mark, tool, domain, arguments, **more):
    cell, more["keyed"] = (domain, mark), random.random() < 0.5
    return Write(mark, tool, arguments, lambda now: {cell: now.get(cell, 0) + 1}, (cell,), **more)


def charge(random, mark, cells):
    return posting(random, mark, "shop_charge", "charges", {"mark": mark})


def notify(random, mark, cells):
    return posting(random, mark, "shop_notify", "notices", {"mark": mark}, needs_yes=True)


def put_document(random, mark, cells):
    cell = ("documents", random.choice(DOCUMENTS))
    arguments = {"name": cell[1], "value": {"text": mark}}
    return Write(mark, "shop_put", arguments, lambda _: {cell: mark}, (cell,))


def change_document(random, mark, provider):
    provider.put(random.choice(DOCUMENTS), {"text": mark})


def dispute(random, mark, provider):
    if charges := list(provider.records["charges"].values()):
        random.choice(charges)["disputed"] = True


KINDS = {
    "http": Kind(
        (charge, charge, charge, notify, put_document, put_document),
        (change_document, change_document, dispute),
    )
}
