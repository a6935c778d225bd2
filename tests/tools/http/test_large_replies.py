"""A reply takes memory in proportion to its size, or is refused before it does."""

import json

import pytest

from counterfoil.support import expressions
from counterfoil.support.expressions import Unevaluable
from counterfoil.tools.remote.service import paging
from counterfoil.tools.remote.values import reply_size, templates
from tests.harness.capped import Capped
from tests.harness.processes import PROGRAM
from tests.harness.provider import Answer
from tests.tools.http.apis import CHARGES, DOCUMENTS, roll_back
from tests.tools.upstream.conftest import Scripted

pytestmark = pytest.mark.slow

SIZE = 7_500_000
TOTAL = """
[tools.total]
class = "read"
call = { path = "/report" }
select = "{'total': result.total, 'status': response.status}"
"""


def filled_with(item):
    return f'{{"total":1,"data":[{",".join([item] * (SIZE // (len(item) + 1)))}]}}'


def customers(count):
    return [
        {
            "id": n,
            "name": f"Customer {n}",
            "email": f"c{n}@example.test",
            "address": {"zip": "1000"},
        }
        for n in range(count)
    ]


def capped(rig):
    return Capped([*PROGRAM, "serve", "--state", rig.state, "--config", rig.config], memory_mib=350)


def test_an_apis_large_reply_is_read_or_refused_under_a_cap(rig, api, provider):
    api(CHARGES + TOTAL)
    with capped(rig) as server:
        for item in ("{}", "[[]]", '{"a":{"a":{"a":0}}}'):
            provider.on("GET .*", Answer(200, filled_with(item).encode()))
            error = server.refused("billing_get_charge", id="c")
            assert error.code == "too_large" and "more than 1,048,576 values" in error.text
        provider.on("GET .*", Answer(200, {"total": 75_000, "data": customers(75_000)}))
        assert server.call("billing_total") == {"total": 75_000, "status": 200}
        assert server.peak_mib < 250


def test_an_upstreams_large_reply_is_refused_under_a_cap(rig):
    up = Scripted(rig, "up")
    rig.configure(up.section("trust_read_only_hints = true\ntimeout = '20s'"))
    dense = filled_with("{}")
    results = {
        f'{{"structuredContent":{dense}}}': "1,048,576 values",
        json.dumps({"content": [{"type": "text", "text": dense}]}): "1,048,576 values",
        f'{{"structuredContent":{{"a":{"[" * 50_000}{"]" * 50_000}}}}}': "100 levels",
    }
    with capped(rig) as server:
        for result, limit in results.items():
            (up.folder / "result.json").write_text(result)
            error = server.refused("up_look", then="file")
            assert error.code == "too_large" and limit in error.text
        assert server.call("up_look")["tool"] == "look" and len(up.logged("tool")) == 4
        assert server.peak_mib < 250


def test_a_large_record_is_saved_once_and_comes_back_whole(rig, api, provider):
    record = {"data": customers(1500), "note": "é" * 20_000, "few": [1, {"a": None}]}
    provider.put("/documents/a", record)
    rig.call("billing_put", name="a", value={})
    rig.restart()
    undone = roll_back(rig)
    assert provider.get("/documents/a") == record
    saved = (each.stat().st_size for each in (rig.state / "payloads").rglob("*") if each.is_file())
    assert sum(saved) < 3 * len(json.dumps(record))
    roll_back(rig, undone["run"])
    assert provider.get("/documents/a") == {}


def test_pages_that_are_joined_have_a_limit_together(rig, api, provider, monkeypatch):
    def page(request):
        number = int(request.query.get("page", 1))
        return Answer(200, {"data": [number] * 60_000, "has_more": number < 4})

    monkeypatch.setattr(paging, "MAX_JOINED_VALUES", 100_000)
    api(DOCUMENTS)
    provider.on("GET .*", page)
    assert "more than 100,000 values" in rig.refused("billing_put", name="a", value={}).text
    assert provider.writes == []


@pytest.mark.parametrize("line", ["1,2,3,4\n", "[12:00] a,b,c\n", '{"a":[1,2]}\n'])
def test_text_with_many_commas_is_still_text(rig, api, provider, line):
    api(CHARGES, 'max_reply = "1MB"')
    provider.on("GET .*", Answer(200, (line * 60_000).encode()))
    assert rig.call("billing_get_charge", id="c")["result"].startswith(line)


@pytest.mark.parametrize("size", [1, 2, 3, 1000])
def test_values_are_counted_outside_strings_wherever_the_text_is_cut(size):
    tally, text = reply_size.ValueCounter(0), json.dumps(["a,{", "\\", '",[', '\\",', "\\\\\n,"])
    for start in range(0, len(text), size):
        tally.add(text[start : start + size].encode())
    tally.add(b"," * (tally.limit - 5))
    with pytest.raises(reply_size.TooManyValues):
        tally.add(b",")


@pytest.mark.parametrize(
    "source",
    [
        "r.a.b == 1 && r.a == {'b': 1, 'size': 9}",
        "[r.a.size(), r.a.size, r.a . size ()]",
        "r.a.size // of the map\n()",
        "[has(r.a.b), has(r.a.none), 'size' in r.a, r.a['size'], r['a'].b]",
        "[r.l[1].x, r.l[0], r.l.size()]",
        "[r.l[1].x, r.l[r.a.b - 1].x]",
        "r.l.map(r, r.x)",
        "r.l[1].x + r.l[2].x",
        "r.l.x",
        "r.a[0]",
        "r.a.b.c",
    ],
)
def test_an_expression_has_the_same_value_without_the_fields_that_it_does_not_name(source):
    def outcome(evaluate):
        try:
            return evaluate(source, {"r": {"a": {"b": 1, "size": 9}, "l": [{"x": 1}, {"x": 2}]}})
        except Unevaluable:
            return Unevaluable

    assert outcome(templates.value_of) == outcome(expressions.evaluate)
