"""Draft, drill, work, a person's edit and a rollback, on services that others wrote.

The only edits to a draft are answers to its questions.
"""

import json

import httpx2
import pytest

from tests.tools.drafting import prefect
from tests.tools.manifests import gitea
from tests.tools.upstream import tracker
from tests.tools.upstream.test_memory import Graph, entity, relation


def draft(rig, *words, answers=()):
    text = rig.cli("manifest", *words).stdout
    for question, answer in answers:
        assert question in text
        text = text.replace(question, answer)
    (rig.folder / "drafted.toml").write_text(text, encoding="utf-8")


def describe(rig, reply, *globs):
    (path := rig.folder / "description.json").write_bytes(reply.raise_for_status().content)
    only = [word for glob in globs for word in ("--only", glob)]
    draft(rig, "--openapi", path, *only, answers=[("# recreate", "recreate")])


def drill(rig, target, *words, exits=0):
    words = ("drill", "--config", rig.config, "--disposable", target, *words)
    return {each["tool"]: each for each in rig.cli_json(*words, exits=exits)["drills"]}


@pytest.mark.slow
def test_gitea_through_its_swagger_2_description(rig):
    with gitea.running() as (url, tokens), httpx2.Client(base_url=url, trust_env=False) as person:
        person.headers["Authorization"] = f"Bearer {tokens['person']}"
        person.post("/user/repos", json={"name": "site"}, timeout=60)
        person.put("/repos/person/site/collaborators/agent", json={"permission": "admin"})
        issues, labels = (f"/repos/person/site/{kind}" for kind in ("issues", "labels"))
        person.post(issues, json={"title": "Typo", "body": "On the front page."})
        old = person.post(labels, json={"name": "old", "color": "ff0000"}).json()
        description = person.get(url.replace("/api/v1", "/swagger.v1.json"))
        describe(rig, description, "*/{repo}/labels*", "*/issues", "*/issues/{index}")
        rig.configure(
            f'[apis.git]\nmanifest = "./drafted.toml"\nbase_url = "{url}"\n'
            f'headers.Authorization = "Bearer {tokens["agent"]}"\n'
        )
        where = {"owner": "person", "repo": "site"}
        held = rig.call("git_update_issue", **where, index=1, title="Too soon")
        assert held["status"] == "awaiting_approval"
        assert len(drill(rig, "git", "--set", "owner=person", "--set", "repo=site")) == 6

        run = rig.begin()
        rig.call("git_update_issue", **where, index=1, title="Fixed", state="closed")
        rig.call("git_create_label", **where, name="new", color="#00AA00")
        rig.call("git_delete_label", **where, label_id=old["id"])
        number = rig.call("git_create_issue", **where, title="Follow up")["result"]["number"]
        person.patch(f"{issues}/1", json={"body": "And in the footer."})
        person.post(labels, json={"name": "mine", "color": "0000ff"})
        person.post(f"{issues}/{number}/comments", json={"body": "I am on it."})
        told = rig.cli("rollback", run, "--yes", "--partial", exits=3).output

        assert "would delete its comments" in told
        issue = person.get(f"{issues}/1").json()
        assert [issue[k] for k in ("title", "state", "body")] == [
            "Typo",
            "open",
            "And in the footer.",
        ]
        found = {each["name"]: each["color"] for each in person.get(labels).json()}
        assert found == {"old": "ff0000", "mine": "0000ff"}
        assert person.get(f"{issues}/{number}").json()["comments"] == 1


@pytest.mark.slow
def test_prefect_through_its_openapi_3_1_description(rig):
    with prefect.running() as person:
        kinds = {"variables": "id", "work_pools": "name", "flows": "id"}
        globs = [f"/{kind}/{end}" for kind, key in kinds.items() for end in ("", f"{{{key}}}")]
        describe(rig, person.get("/openapi.json"), *globs)
        rig.configure(f'[apis.flow]\nmanifest = "./drafted.toml"\nbase_url = "{person.base_url}"\n')
        drills = drill(rig, "flow", exits=1)
        # Given a name that is taken, Prefect answers with that flow, which an undo would delete.
        assert "gave the same record" in drills.pop("flow_create_flow")["problems"][0]
        assert [each["status"] for each in drills.values()] == ["proved"] * 8
        assert rig.call("flow_create_flow", name="etl")["status"] == "awaiting_approval"

        limit = person.post("/variables/", json={"name": "limit", "value": 10}).json()["id"]
        person.post("/work_pools/", json={"name": "night", "description": "Slow jobs"})
        run = rig.begin()
        rig.call("flow_update_variable", variable_id=limit, value={"rows": 99})
        rig.call("flow_create_variable", name="scratch", value="x")
        rig.call("flow_update_work_pool", name="night", is_paused=True, concurrency_limit=2)
        person.patch(f"/variables/{limit}", json={"tags": ["mine"]})
        person.patch("/work_pools/night", json={"description": "Mine"})
        rig.cli("rollback", run, "--yes")

        variables = person.post("/variables/filter", json={}).json()
        assert [(v["name"], v["value"], v["tags"]) for v in variables] == [("limit", 10, ["mine"])]
        pool = person.get("/work_pools/night").json()
        wanted = {"is_paused": False, "concurrency_limit": None, "description": "Mine"}
        assert {name: pool[name] for name in wanted} == wanted


@pytest.mark.slow
def test_the_memory_server_through_its_list_of_tools(rig):
    graph = Graph(rig)
    draft(rig, "--upstream", "memory", "--config", rig.config)
    rig.configure(graph.section.replace("'memory'", "'./drafted.toml'"))
    assert len(drill(rig, "memory")) == 4

    run = rig.begin()
    assert "First delete" in rig.refused("memory_delete_entities", entityNames=["Bo"]).text
    rig.call("memory_delete_relations", relations=[relation("Ana", "Bo")])
    rig.call("memory_delete_entities", entityNames=["Bo"])
    rig.call("memory_create_entities", entities=[entity("Cy")])
    rig.call("memory_create_entities", entities=[entity("Di")])
    graph.set(entity("Ana", "tea", "golf"), entity("Cy"), entity("Di", "mine"))
    assert "edited since" in rig.cli("rollback", run, "--yes", "--partial", exits=3).output
    stored = [json.loads(line) for line in graph.path.read_text().splitlines()]
    assert {each.get("name", "link"): each.get("observations") for each in stored} == {
        "Ana": ["tea", "golf"],
        "Bo": [],
        "Di": ["mine"],
        "link": None,
    }


def test_an_upstream_with_tools_for_single_records_becomes_a_resource(rig):
    tickets = {1: {"id": 1, "title": "Typo", "assignee": "ana", "tags": []}}
    with tracker.serving(tickets) as url:
        rig.configure(entry := f'[upstreams.desk]\nurl = "{url}"\n')
        answers = [("not found", "No such ticket"), ("# recreate", "recreate")]
        draft(rig, "--upstream", "desk", "--config", rig.config, answers=answers)
        rig.configure(f'{entry}manifest = "./drafted.toml"\n')
        assert len(drill(rig, "desk")) == 3
        rig.call("desk_update_ticket", id=1, title="Fixed")
        made = rig.call("desk_create_ticket", title="Follow up")["result"]["id"]
        rig.call("desk_update_ticket", id=made, title="Soon")
        tickets[1]["assignee"] = "bo"
        rig.cli("rollback", "last", "--yes")
        assert [(each["title"], each["assignee"]) for each in tickets.values()] == [("Typo", "bo")]
        words = ("manifest", "--config", rig.config, "--upstream")
        assert "'desk'" in rig.cli(*words, "dsek", exits=1).output
        assert "No tool matches" in rig.cli(*words, "desk", "--only", "x*", exits=1).output
        rig.restart()
