"""Services that answer a creation with a record that they have already, or that update it."""

from datetime import UTC, datetime

import pytest

from counterfoil.tools.remote.service import retries
from tests.cli.test_drill import EXAMPLE, TOOLS
from tests.harness.provider import Answer

RESOURCE = """
[apis.crm.resources.contact]
path = "/contacts/{id}"
fields = { name = "string", phone = "string?" }
recreate = true
example = { create = { name = "Drill", phone = "1" }, update = { phone = "2" } }
"""
PUT = """
[apis.crm.tools.put]
class = "compensatable"
input = { id = "string" }
call = { method = "PUT", path = "/contacts/{{ args.id }}", json = { name = "Drill" } }
undo = { tool = "remove", arguments = { id = "{{ args.id }}" } }
example = { arguments = { id = "1" }, read = { tool = "get_contact", arguments = { id = "1" } } }
"""
LOOKS_FIRST = PUT + 'before = { path = "/contacts/{{ args.id }}" }'
LONG_AGO = {"created_at": "2020-01-01T00:00:00Z"}


@pytest.fixture
def serve(rig, provider, monkeypatch):
    """Starts a service that knows each contact by its name."""
    monkeypatch.setattr(retries, "PAUSES_SECONDS", (0, 0, 0))

    def serve(tools=RESOURCE, *, updates=False, statuses=(201, 200), dates=False):
        def create(request):
            sent = request.body
            if old := next((r for r in provider.all("/contacts") if r["name"] == sent["name"]), 0):
                old.update(sent if updates else {})
                return Answer(statuses[1], old)
            new = provider.serve(request).body
            new.update({"created_at": datetime.now(UTC).isoformat()} if dates else {})
            return Answer(statuses[0], new)

        provider.on("POST /contacts", create)
        rig.configure(f'[apis.crm]\nbase_url = "{provider.url}"\n{tools}')

    return serve


def drill(rig, tool, *, exits):
    words = ("drill", tool, "--config", rig.config, "--disposable", "crm")
    (outcome,) = rig.cli_json(*words, exits=exits)["drills"]
    return outcome


@pytest.mark.parametrize(
    ("tools", "tool", "old", "service"),
    [
        (RESOURCE, "create_contact", {}, {}),
        (RESOURCE, "create_contact", {"phone": "9"}, {"statuses": (201, 201)}),
        (RESOURCE, "create_contact", {"phone": "9"}, {"statuses": (200, 200), "updates": True}),
        (RESOURCE, "update_contact", {}, {"statuses": (201, 201)}),
        (RESOURCE, "delete_contact", LONG_AGO, {}),
        (TOOLS + EXAMPLE, "rename", {}, {}),
        (TOOLS + PUT, "put", {}, {}),
        (TOOLS + LOOKS_FIRST, "put", {"name": "Ana"}, {}),
    ],
    ids=["create", "mismatched", "upsert", "update", "delete", "declared", "named", "seen"],
)
def test_a_drill_deletes_no_record_that_was_there(rig, provider, serve, tools, tool, old, service):
    serve(tools, **service)
    provider.put("/contacts/1", {"id": "1", "name": "Drill", "phone": "1", **old})
    assert drill(rig, f"crm_{tool}", exits=3)["status"] == "failed"
    rig.cli("rollback", "last", "--yes", "--partial", exits=3)
    assert not provider.count("(DELETE|PATCH) .*") and provider.get("/contacts/1")


def test_a_drill_clears_away_a_record_that_is_surely_its_own(rig, provider, serve):
    serve(dates=True)
    assert "gave the same record" in drill(rig, "crm_create_contact", exits=1)["problems"][0]
    assert drill(rig, "crm_update_contact", exits=0)["status"] == "proved"
    assert not provider.all("/contacts")


def test_a_drill_proves_a_creation_that_refuses_a_taken_name(rig, provider, serve):
    serve(RESOURCE + 'unique = "name"', statuses=(200, 200))
    assert drill(rig, "crm_create_contact", exits=0)["status"] == "proved"
    assert not provider.all("/contacts")


@pytest.mark.parametrize(
    ("tools", "tool", "old", "statuses"),
    [
        (RESOURCE, "create_contact", {}, (201, 200)),
        (RESOURCE, "create_contact", {"createdAt": 1_600_000_000_000}, (201, 201)),
        (TOOLS, "add_contact", LONG_AGO, (201, 200)),
    ],
    ids=["status", "milliseconds", "declared"],
)
def test_an_undo_deletes_only_what_its_call_made(rig, provider, serve, tools, tool, old, statuses):
    serve(tools, statuses=statuses)
    provider.put("/contacts/1", {"id": "1", "name": "Ana", **old})
    effect = rig.call(f"crm_{tool}", name="Ana")["effect"]
    rig.call(f"crm_{tool}", name="Bo")
    assert (
        "deletes that record" in rig.cli("rollback", "last", "--yes", "--partial", exits=3).output
    )
    assert [each["name"] for each in provider.all("/contacts")] == ["Ana"]
    rig.cli("rollback", effect, "--yes", "--force", effect)
    assert not provider.all("/contacts")


def test_a_record_that_the_call_saw_beforehand_is_not_deleted(rig, provider, serve):
    serve(TOOLS + LOOKS_FIRST)
    provider.put("/contacts/1", {"id": "1", "name": "Ana"})
    rig.call("crm_put", id="1")
    rig.call("crm_put", id="2")
    rig.cli("rollback", "last", "--yes", "--partial", exits=3)
    assert provider.get("/contacts/1") and not provider.get("/contacts/2")


def test_where_no_reply_tells_a_drill_shows_that_records_are_new(rig, provider, serve):
    serve()
    provider.on("POST /contacts", lambda request: Answer(200, provider.serve(request).body))
    run = rig.call("crm_create_contact", name="Bo")["run"]
    assert "Nothing shows" in rig.cli("rollback", run, "--yes", exits=3).output
    drill(rig, "crm_create_contact", exits=0)
    rig.cli("rollback", run, "--yes")
    assert not provider.all("/contacts")


def test_a_services_clock_may_be_wrong(rig, provider, serve):
    def create(request):
        made = provider.serve(request).body
        made.update(LONG_AGO)
        return Answer(200, made, {"Date": "Wed, 01 Jan 2020 00:00:00 GMT"})

    serve()
    provider.on("POST /contacts", create)
    rig.call("crm_create_contact", name="Bo")
    rig.cli("rollback", "last", "--yes")
    assert not provider.all("/contacts")
