"""The bundled manifest, on the real @modelcontextprotocol/server-memory."""

import json
import random

import psutil
import pytest

from counterfoil.engine.operations import tool_calls
from counterfoil.registry.contract import Verdict
from counterfoil.tools.upstream.client import UpstreamClient
from counterfoil.tools.upstream.replies import NoResult
from tests.harness.crashing import every_crash
from tests.harness.processes import node_command
from tests.harness.rig import ToolError, step
from tests.tools.upstream.conftest import listed


def entity(name, *observations):
    return {"name": name, "entityType": "person", "observations": list(observations)}


def relation(start, end):
    return {"from": start, "to": end, "relationType": "knows"}


class Graph:
    """The server's own file, as a person with another client would read and change it."""

    def __init__(self, rig):
        self.path = rig.folder / "memory.jsonl"
        self.section = (
            f"[upstreams.memory]\nmanifest = 'memory'\nenv.MEMORY_FILE_PATH = '{self.path}'\n"
            f"command = {json.dumps(node_command('@modelcontextprotocol/server-memory'))}\n"
        )
        rig.configure(self.section)
        self.set(entity("Ana", "tea", "chess"), entity("Bo"), relation("Ana", "Bo"))

    def set(self, *items):
        typed = ({"type": "entity" if "name" in each else "relation", **each} for each in items)
        self.path.write_text("\n".join(map(json.dumps, typed)))

    @property
    def items(self):
        items = [json.loads(line) for line in self.path.read_text().splitlines()]
        for each in items:
            del each["type"]
            each.get("observations", []).sort()
        return sorted(items, key=lambda each: sorted(each.items()))

    def add(self, *items):
        names = {each.get("name") for each in items} - {None}
        self.set(*(each for each in self.items if each.get("name") not in names), *items)


@pytest.fixture
def graph(rig):
    return Graph(rig)


WRITES = {
    "create_entities": {"entities": [entity("Ana", "other"), entity("Cy", "new")]},
    "create_relations": {"relations": [relation("Ana", "Bo"), relation("Bo", "Nobody")]},
    "add_observations": {"observations": [{"entityName": "Ana", "contents": ["tea", "jazz"]}]},
    "delete_observations": {"deletions": [{"entityName": "Ana", "observations": ["tea", "no"]}]},
    "delete_relations": {"relations": [relation("Ana", "Bo"), relation("Bo", "Ana")]},
    "delete_entities": {"entityNames": ["Ana", "Nobody"]},
}


def test_its_tools_are_listed_without_starting_it_and_match_the_servers(rig, graph):
    tools = listed(rig, "memory_")
    assert len(tools) == 9 and "draft" not in tools["memory_read_graph"].input_schema["properties"]
    assert not [p for p in psutil.Process().children() if "server-memory" in str(p.cmdline())]
    report = rig.cli_json("check", "--config", rig.config)
    assert report["ok"] and "has 9 tools" in report["findings"][0]["text"]


def test_each_write_is_undone_to_what_was_there_before(rig, graph):
    before = graph.items
    for name, arguments in WRITES.items():
        done = rig.call(f"memory_{name}", **arguments)
        assert done["status"] == "applied" and graph.items != before
        assert rig.roll_back(done["effect"])["status"] == "recovered"
        assert graph.items == before


def test_a_lost_reply_to_any_write_is_settled_and_can_be_undone(rig, graph, monkeypatch):
    real, lose = UpstreamClient.call, set()

    async def losing(self, tool, arguments):
        result = await real(self, tool, arguments)
        if tool in lose:
            lose.clear()
            raise NoResult(Verdict.UNKNOWN, "went quiet")
        return result

    monkeypatch.setattr(UpstreamClient, "call", losing)
    before = graph.items
    for name, arguments in WRITES.items():
        lose.add(name)
        done = rig.call(f"memory_{name}", **arguments)
        assert "lookup finds it" in rig.call("show", id=done["effect"])["receipt"]["evidence"]
        rig.roll_back(done["effect"])
        assert graph.items == before


def test_a_person_rolls_a_run_back_after_the_client_has_quit_and_keeps_their_own(rig, graph):
    before = graph.items
    for name, arguments in WRITES.items():
        rig.call(f"memory_{name}", **arguments)
    rig.restart()
    graph.add(entity("Di", "mine"), relation("Di", "Bo"))
    rig.cli("rollback", "last", "--yes")
    mine = [entity("Di", "mine"), relation("Di", "Bo")]
    assert len(graph.items) == 5 and all(each in graph.items for each in (*before, *mine))


@pytest.mark.parametrize("work", [entity("Cy", "new", "mine"), relation("Bo", "Cy")])
def test_an_entity_that_now_holds_someones_work_is_not_deleted(rig, graph, work):
    run = rig.call("memory_create_entities", entities=[entity("Cy", "new")])["run"]
    rig.call("memory_create_entities", entities=[entity("Di")])
    graph.add(work)
    theirs = graph.items
    plan = rig.call("plan_rollback", target=run)
    assert "has since gained" in plan["conflicts"][0]["reason"]
    assert rig.refused("rollback", plan=plan["plan"]).code == "conflict" and graph.items == theirs


def test_a_deleted_entity_is_not_restored_over_a_new_one_of_its_name(rig, graph):
    effect = rig.call("memory_delete_entities", entityNames=["Ana"])["effect"]
    graph.add(entity("Ana", "another"))
    assert "Another entity" in rig.call("plan_rollback", target=effect)["conflicts"][0]["reason"]


def test_an_observation_needs_its_entity(rig, graph):
    observations = [{"entityName": "Nobody", "contents": ["x"]}]
    error = rig.refused("memory_add_observations", observations=observations)
    assert error.code == "rejected" and "no entity named Nobody" in error.text


def test_a_draft_builds_on_its_own_steps_and_a_rollback_can_be_redone(rig, graph):
    before = graph.items
    run = rig.commit(
        step("memory_create_entities", entities=[entity("Cy")]),
        step("memory_add_observations", observations=[{"entityName": "Cy", "contents": ["x"]}]),
        step("memory_create_relations", relations=[relation("Cy", "Ana")]),
    )["run"]
    after = graph.items
    undone = rig.roll_back(run)
    assert graph.items == before != after
    rig.roll_back(undone["run"])
    assert graph.items == after


def test_writes_at_one_time_are_all_kept(rig, graph):
    calls = [rig.start("memory_create_entities", entities=[entity(f"n{n}")]) for n in range(10)]
    assert {each.result()["status"] for each in calls} == {"applied"} and len(graph.items) == 13


def test_another_graph_is_never_rolled_back(rig, graph):
    rig.call("memory_create_entities", entities=[entity("Cy")])
    rig.configure(graph.section.replace("memory.jsonl", "other.jsonl"))
    assert "wrong_backend" in rig.cli("rollback", "last", "--yes", exits=3).output


def test_every_example_passes_its_drill(rig, graph):
    before = graph.items
    result = rig.cli_json("drill", "--config", rig.config, "--disposable", "memory")
    assert [each["status"] for each in result["drills"]] == ["proved"] * 6
    assert graph.items == before


@pytest.mark.slow
def test_random_work_rolls_back_to_the_start(rig, graph):
    before = graph.items
    for seed in range(4):
        chance, run = random.Random(seed), rig.begin()

        def some(make, chance=chance):
            return [
                make(*chance.choices(["Ana", "Bo", "a/b", "資料"], k=2))
                for _ in range(chance.randrange(3))
            ]

        choices = {
            "create_entities": ("entities", entity),
            "create_relations": ("relations", relation),
            "delete_relations": ("relations", relation),
            "delete_entities": ("entityNames", lambda a, b: a),
            "add_observations": ("observations", lambda a, b: {"entityName": a, "contents": [b]}),
            "delete_observations": (
                "deletions",
                lambda a, b: {"entityName": a, "observations": [b]},
            ),
        }
        for name in chance.choices(list(choices), k=15):
            argument, make = choices[name]
            try:
                rig.call(f"memory_{name}", **{argument: some(make)}, run=run)
            except ToolError as error:
                assert error.code == "rejected"
        result = rig.roll_back(run)
        assert result["status"] == "recovered" and graph.items == before, json.dumps(result)


async def delete_ana(engine):
    await tool_calls.call(engine, "memory_delete_entities", {"entityNames": ["Ana"]})


@pytest.mark.slow
def test_after_any_crash_a_deletion_is_settled_and_can_be_undone(tmp_path):
    endings = set()
    for crash in every_crash(tmp_path, Graph, delete_ana, only="commit"):
        rig, graph = crash.rig, crash.arranged
        rig.let_pass(600)
        rig.call("reconcile")
        for row in rig.call("list_effects")["effects"]:
            endings.add(row["state"])
            assert (row["state"] == "applied") == (len(graph.items) == 1)
            rig.roll_back(row["run"])
        assert len(graph.items) == 3
    assert endings == {"absent", "applied"}
