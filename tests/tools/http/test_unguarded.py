"""An undo with no guard compares the record with what its call left."""

from datetime import UTC, datetime

import pytest

from tests.harness.provider import Answer
from tests.tools.http.apis import DOCUMENTS, latest, roll_back, without

NOTES = """
[tools.create]
class = "reversible"
input = { title = "string" }
call = { method = "POST", path = "/notes", json = { title = "{{ args.title }}", reference = "{{ effect.id }}" } }
lookup = { path = "/notes", query.reference = "{{ effect.id }}", matches = "response.body.data" }
verify = { path = "/notes/{{ result.id }}", expect = "response.body.title == args.title" }
undo = { tool = "delete", arguments.id = "{{ result.id }}" }

[tools.rename]
class = "reversible"
input = { id = "string", title = "string" }
before = { path = "/notes/{{ args.id }}", expect = "response.status == 200" }
call = { method = "PATCH", path = "/notes/{{ args.id }}", json.title = "{{ args.title }}" }
undo = { tool = "rename", arguments = { id = "{{ args.id }}", title = "{{ before.body.title }}" } }

[tools.delete]
hidden = true
input.id = "string"
call = { method = "DELETE", path = "/notes/{{ args.id }}" }
"""  # noqa: E501
LISTED = NOTES.replace(
    'path = "/notes/{{ result.id }}", expect = "response.body.title == args.title"',
    'path = "/notes", expect = "response.body.data.exists(n, n.id == result.id)"',
)
READS = {
    "verify": NOTES,
    "a list": LISTED,
    "nothing declared": without(NOTES, "verify", "lookup"),
    "a short result": NOTES.replace("lookup =", "select = \"{'id': result.id}\"\nlookup ="),
}


def create(rig):
    return rig.call("billing_create", title="Plan")["effect"]


@pytest.mark.parametrize("reads", READS)
def test_a_record_that_a_person_has_added_to_is_not_deleted(rig, api, provider, reads):
    api(READS[reads])
    effect = create(rig)
    provider.get("/notes/id1")["text"] = "An afternoon's work"
    (conflict,) = roll_back(rig, exits=3)["conflicts"]
    assert "changed since: text" in conflict["reason"] and provider.get("/notes/id1")
    roll_back(rig, "last", "--force", effect)
    assert not provider.all("/notes")


@pytest.mark.parametrize("reads", READS)
def test_other_records_and_the_services_own_bookkeeping_are_no_conflict(rig, api, provider, reads):
    api(READS[reads])
    create(rig)
    rig.call("billing_rename", id="id1", title="Better")
    provider.get("/notes/id1").update(updated_at="2026-01-02T03:04:05Z", version=3, tags=[])
    provider.put("/notes/theirs", {"id": "theirs"})
    assert roll_back(rig)["status"] == "recovered"
    assert provider.all("/notes") == [{"id": "theirs"}]


def test_a_record_that_a_person_has_deleted_needs_no_undo(rig, api, provider):
    api(NOTES)
    create(rig)
    provider.records.clear()
    assert "undone already" in rig.call("plan_rollback", target="last")["steps"][0]["detail"]
    assert provider.writes == ["POST /notes"]


def test_a_service_with_no_read_of_a_record_is_not_taken_to_have_lost_it(rig, api, provider):
    api(READS["nothing declared"])
    provider.on("GET .*", Answer(404))
    create(rig)
    assert "not checked" in rig.call("plan_rollback", target="last")["steps"][0]["detail"]
    roll_back(rig)
    assert not provider.all("/notes")


@pytest.mark.parametrize("edited", [False, True])
def test_an_edit_made_while_the_call_was_unknown_is_not_part_of_it(rig, api, provider, edited):
    api(NOTES)
    provider.then("POST /notes", Answer(504))
    provider.on("GET .*", Answer(400))
    assert rig.refused("billing_create", title="Plan").code == "outcome_unknown"
    provider.heal()
    provider.get("/notes/id1").update(
        created_at=datetime.now(UTC).isoformat(), text="Mine" * edited
    )
    roll_back(rig, exits=3 if edited else 0)
    assert bool(provider.all("/notes")) == edited


@pytest.mark.parametrize("edited", [False, True])
def test_a_record_that_was_not_read_back_is_compared_with_the_reply(rig, api, provider, edited):
    api(READS["nothing declared"])
    provider.on("GET .*", Answer(400), times=1)
    create(rig)
    provider.get("/notes/id1").update(text="Mine" * edited)
    roll_back(rig, exits=3 if edited else 0)
    assert bool(provider.all("/notes")) == edited


def test_forcing_does_not_cover_what_is_added_after_the_plan(rig, api, provider):
    api(NOTES)
    effect = create(rig)
    provider.get("/notes/id1")["text"] = "Mine"
    plan = rig.call("plan_rollback", target="last", force=[effect])["plan"]
    rig.call("rollback", plan=plan)
    provider.get("/notes/id1")["text"] = "Mine, and more"
    assert "stale" in rig.approve(exits=1).output and provider.all("/notes")


@pytest.mark.parametrize("theirs", [None, {"id": "id1", "title": "Another account's"}])
def test_another_account_is_neither_proof_of_an_undo_nor_its_victim(
    rig, api, provider, monkeypatch, theirs
):
    api(READS["nothing declared"])
    effect = create(rig)
    monkeypatch.setenv("BILLING_TOKEN", "another-account")
    provider.on("GET .*", Answer(200 if theirs else 404, theirs))
    provider.on("DELETE .*", Answer(204))
    roll_back(rig, exits=3)
    assert rig.state_of(effect) == "applied" and provider.writes == ["POST /notes"]


def test_another_accounts_empty_list_settles_no_lost_undo(rig, api, provider, monkeypatch):
    guard = 'guard = { path = "/notes", expect = "true" }\nlookup ='
    lookup = 'lookup = { path = "/notes", matches = "size(response.body.data) == 0" }'
    api(NOTES.replace("lookup =", guard) + lookup)
    create(rig)
    monkeypatch.setenv("BILLING_TOKEN", "another-account")
    provider.on("GET /notes", Answer(200, {"data": []}))
    provider.on("DELETE .*", Answer(504))
    roll_back(rig, exits=3)
    assert latest(rig)["state"] == "unknown"


@pytest.mark.parametrize(
    "body", [{"ok": False, "error": "no_such_channel"}, {"errors": [{"message": "Forbidden"}]}]
)
def test_an_error_inside_a_200_is_not_called_applied(rig, api, provider, body):
    api(READS["nothing declared"])
    provider.on("POST /notes", Answer(200, body))
    error = rig.refused("billing_create", title="Plan")
    assert error.code == "outcome_unknown" and "with an error" in error.text


def test_the_time_that_a_service_adds_to_a_write_found_later_is_no_edit(rig, api, provider):
    api(DOCUMENTS.replace("response.body == args.value", "response.body.n == args.value.n"))
    provider.put("/documents/d", {"n": 0})

    def lost(request):
        provider.put("/documents/d", {"n": 1, "updated_at": "2026-01-02T03:04:05Z"})
        provider.on(".*", Answer(400))
        return Answer(504)

    provider.on("PUT .*", lost)
    assert rig.refused("billing_put", name="d", value={"n": 1}).code == "outcome_unknown"
    provider.heal()
    roll_back(rig)
    assert provider.get("/documents/d") == {"n": 0}


@pytest.mark.parametrize("returned", [True, False])
def test_a_record_that_was_out_of_sight_is_a_conflict_once_it_is_back_with_an_edit(
    rig, api, provider, returned
):
    api(NOTES)
    effect = create(rig)
    note = provider.records["/notes"].pop("id1")
    roll_back(rig, effect)
    if returned:
        provider.put("/notes/id1", {**note, "text": "Restored from the bin"})
    roll_back(rig, effect, exits=3 if returned else 0)
    assert bool(provider.all("/notes")) == returned


@pytest.mark.parametrize(("title", "exits"), [("Agent's", 3), ("Person's", 0)])
def test_a_change_is_only_said_to_be_back_if_a_value_of_its_own_is(
    rig, api, provider, title, exits
):
    provider.put("/documents/d", {"title": "Old"})
    effect = rig.call("billing_put", name="d", value={"title": "Agent's"})["effect"]
    provider.put("/documents/d", {"title": "Old"})
    roll_back(rig, effect)
    provider.put("/documents/d", {"title": title, "text": "Theirs"})
    roll_back(rig, effect, exits=exits)
    assert provider.get("/documents/d") == {"title": title, "text": "Theirs"}
