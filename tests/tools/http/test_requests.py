"""What reaches the wire: bodies, and values that must stay in their place."""

import gzip
import json
import ssl
from pathlib import Path
from urllib.parse import parse_qsl

import anyio
import pytest
import trustme

from counterfoil.registry.contract import Verdict
from counterfoil.registry.workspace import Workspace
from counterfoil.support.expressions import Unevaluable
from counterfoil.tools.http import transport
from counterfoil.tools.http.settings import ApiSettings
from counterfoil.tools.remote.service.secrets import MARK
from tests.harness.provider import Answer, Provider
from tests.tools.http.apis import TOKEN


def exchange(provider, template, args=None, **settings):
    settings = {"base_url": provider.url, "headers": {"X-Api-Key": TOKEN}, **settings}
    api = ApiSettings.model_validate(settings)
    http = transport.HttpTransport("shop", api, api.secrets({}), Workspace(Path("lock")), "")
    return anyio.run(http.send, http.render(template, {"args": args or {}}))


def sent(provider, template, **args):
    exchange(provider, template, args)
    return provider.received[-1]


@pytest.mark.parametrize(
    ("value", "path"),
    [
        ("a/b", "a%2Fb"),
        ("a?admin=1#x", "a%3Fadmin%3D1%23x"),
        ("%2e%2e", "%252e%252e"),
        ("@other.example", "%40other.example"),
        ("a b\r\nX: 1", "a%20b%0D%0AX%3A%201"),
        ("é..資", "%C3%A9..%E8%B3%87"),
        ("{{ 1 }}", "%7B%7B%201%20%7D%7D"),
        (7, "7"),
    ],
)
def test_a_value_stays_in_its_segment(provider, value, path):
    request = sent(provider, {"path": "/items/{{ args.id }}/notes"}, id=value)
    assert request.target == f"/v1/items/{path}/notes"


@pytest.mark.parametrize("template", ["/a/{{ args.id }}", "/a/{{ segments(args.id) }}"])
@pytest.mark.parametrize("value", ["", ".", "..", "../b", "a/..", "..\\b", "..;x", None, [], {}])
def test_a_value_that_could_lead_elsewhere_is_refused(provider, template, value):
    with pytest.raises(Unevaluable):
        sent(provider, {"path": template}, id=value)
    assert not provider.received


def test_a_value_may_be_declared_to_span_segments(provider):
    template = {"path": "/files/{{ segments(args.path) }}"}
    assert sent(provider, template, path="a b/c?.md").target == "/v1/files/a%20b/c%3F.md"
    with pytest.raises(Unevaluable):
        sent(provider, template, path="/etc")


@pytest.mark.parametrize("value", ["a\r\nX-Admin: 1", "a\nb", "a\0", "é"])
def test_a_value_cannot_add_a_header(provider, value):
    with pytest.raises(Unevaluable, match="one line"):
        sent(provider, {"path": "/a", "headers": {"X-Note": "{{ args.note }}"}}, note=value)


def test_a_query_keeps_its_values_apart_and_its_filters_in(provider):
    query = {"q": "{{ args.q }}", "tag": "{{ args.tags }}", "no": "{{ args.no }}", "on": True}
    request = sent(provider, {"path": "/a", "query": query}, q="x&admin=1", tags=["b", "c"])
    assert request.target == "/v1/a?q=x%26admin%3D1&tag=b&tag=c&on=true"
    assert sent(provider, {"path": "/a", "query": query}, tags=[]).target == "/v1/a?tag=&on=true"
    with pytest.raises(Unevaluable, match="null"):
        sent(provider, {"path": "/a", "query": query}, q=None)


def test_json_keeps_types_and_leaves_out_what_was_not_given(provider):
    body = {
        "n": "{{ args.n }}",
        "text": "{{ args.n }} x {{ args.name }}{{ args.absent }}",
        "absent": "{{ args.absent }}",
        "nested": "{{ {'a': {'b': null, 'c': omit}} }}",
        "list": ["{{ omit }}", "{{ '{{' }}", 1.5],
        "encoded": "{{ base64.encode(args.name) }}",
    }
    request = sent(provider, {"method": "POST", "path": "/a", "json": body}, n=10**30, name='"é')
    assert request.body == {
        "n": 10**30,
        "text": f'{10**30} x "é',
        "nested": {"a": {"b": None}},
        "list": ["{{", 1.5],
        "encoded": "IsOp",
    }
    with pytest.raises(Unevaluable, match="finite"):
        sent(provider, {"method": "POST", "path": "/a", "json": "{{ args.n }}"}, n=float("nan"))


def test_a_form_nests_with_brackets(provider):
    form = {"metadata": "{{ args.notes }}", "items": [{"price": "p", "n": 2}], "expand[]": ["a"]}
    template = {"method": "POST", "path": "/a", "form": {**form, "live": False}}
    assert parse_qsl(sent(provider, template, notes={"k&": "v=é"}).content.decode()) == [
        *(("metadata[k&]", "v=é"), ("items[0][price]", "p"), ("items[0][n]", "2")),
        *(("expand[]", "a"), ("live", "false")),
    ]
    with pytest.raises(Unevaluable, match="bracket"):
        sent(provider, template, notes={"a][reference": "forged"})


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize("status", [301, 302, 307])
def test_no_redirect_to_another_origin_is_followed(provider, method, status):
    with Provider() as other:
        provider.on(".*", Answer(status, headers={"Location": f"{other.url}/a"}))
        reply = exchange(provider, {"method": method, "path": "/a", "json": {}})
    assert reply.verdict is not Verdict.APPLIED and other.url in reply.evidence
    assert not other.received


@pytest.mark.parametrize(
    ("method", "status", "requests"), [("GET", 301, 2), ("POST", 308, 2), ("POST", 301, 1)]
)
def test_a_redirect_within_the_origin_never_changes_the_method(provider, method, status, requests):
    provider.on(".* /old", Answer(status, headers={"Location": "/v1/new"}))
    exchange(provider, {"method": method, "path": "/old", "json": {"a": 1}}, query={"key": "k"})
    assert [each.method for each in provider.received] == [method] * requests
    assert provider.received[-1].headers["X-Api-Key"] == TOKEN
    assert provider.received[-1].query == {"key": "k"}


def test_a_loop_of_redirects_ends(provider):
    provider.on(".*", Answer(307, headers={"Location": "/v1/a"}))
    assert exchange(provider, {"path": "/a"}).verdict is Verdict.REJECTED


def test_a_reply_has_a_size_limit_also_once_it_is_unpacked(provider):
    provider.on(".*", Answer(200, gzip.compress(b"0" * 10**7), {"Content-Encoding": "gzip"}))
    assert "larger than max_reply" in exchange(provider, {"path": "/a"}, max_reply="1MB").evidence
    provider.on(".*", Answer(200, gzip.compress(b"[1]"), {"Content-Encoding": "gzip"}))
    assert exchange(provider, {"path": "/a"}).body == [1]


@pytest.mark.parametrize(
    ("content", "kind", "body"),
    [
        (b'\xef\xbb\xbf{"a": 1}', "application/json", {"a": 1}),
        ('{"a": "é"}'.encode("utf-16"), "text/plain", {"a": "é"}),
        (b'{"a": NaN, "b": "\\ud800", "c": 1e999}', "", {"a": "NaN", "b": "\\ud800", "c": "1e999"}),
        ("caf\xe9".encode("latin-1"), "text/plain; charset=iso-8859-1", "café"),
        (b"ok", "text/plain; charset=nonsense", "ok"),
        (json.dumps(TOKEN).replace("d", "\\u0064").encode(), "", MARK),
    ],
)
def test_a_body_is_read_as_services_really_send_it(provider, content, kind, body):
    provider.on(".*", Answer(200, content, {"Content-Type": kind, "Set-Cookie": "s=1"}))
    reply = exchange(provider, {"path": "/a"})
    assert reply.body == body and "set-cookie" not in reply.response["headers"]


def test_nothing_is_sent_to_a_server_that_is_not_trusted(monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    write = {"method": "POST", "path": "/a", "json": {}}
    with Provider(tls=context) as provider:
        reply = exchange(provider, write)
        assert reply.verdict is Verdict.NOT_SENT and "certificate" in reply.evidence
        assert not provider.received
        trusting = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
        monkeypatch.setattr(transport, "_tls", lambda: trusting)
        assert exchange(provider, write).verdict is Verdict.APPLIED


def test_a_header_replaces_its_like_in_any_case(provider):
    exchange(provider, {"path": "/a"}, headers={"Accept": "a/b", "accept": "c/d"})
    assert provider.received[-1].headers.get_all("Accept") == ["c/d"]


def test_the_environments_proxy_is_used_except_for_this_machine(provider, monkeypatch):
    with Provider() as gateway:
        gateway.on(".*", Answer(200))
        monkeypatch.setenv("http_proxy", gateway.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        exchange(provider, {"path": "/a"})
        exchange(provider, {"path": "/a"}, base_url="http://shop.invalid")
    assert [each.target for each in gateway.received] == ["http://shop.invalid/a"]
