"""The shorthand for a resource, on the stand-in REST service."""

import pytest

from counterfoil.support.record_functions import alike, items
from counterfoil.tools.remote.service import retries
from tests.harness.provider import Answer
from tests.test_docs import blocks

(CRM,) = blocks("toml", "docs/resources.md")
ANA = {"name": "Ana", "email": "ana@example.com", "phone": "1"}


@pytest.fixture
def declare(rig, provider, proxy, monkeypatch):
    """Configures the manual's resource, with more keys. Ana is contact 1."""
    monkeypatch.setattr(retries, "PAUSES_SECONDS", (0, 0, 0))
    provider.put("/contacts/1", {"id": "1", **ANA})

    def declare(more="", old="", new=""):
        text = CRM.replace("https://crm.example", f"http://127.0.0.1:{proxy.port}")
        rig.configure(text.replace(old, new) + more)
        rig.restart()

    declare()
    return declare


def edit(provider, path, **fields):
    provider.put(path, {**provider.get(path), **fields})


def roll_back(rig, *words, exits=0):
    return rig.cli("rollback", "last", "--yes", *words, exits=exits).output


def drill(rig, *words, exits=0):
    return rig.cli(
        "drill", "--config", rig.config, "--disposable", "crm", *words, exits=exits
    ).output


@pytest.mark.parametrize("method", ["PATCH", "PUT"])
def test_an_undo_keeps_what_others_did_to_other_fields(rig, provider, declare, method):
    declare(f'update = "{method}"')
    edit(provider, "/contacts/1", undeclared="kept")
    rig.call("crm_update_contact", id="1", name="Anna")
    rig.call("crm_update_contact", id="1", name="Anne", email="anne@example.com")
    edit(provider, "/contacts/1", phone="2")
    roll_back(rig)
    assert provider.get("/contacts/1") == {"id": "1", **ANA, "phone": "2", "undeclared": "kept"}


@pytest.mark.parametrize("method", ["PATCH", "PUT"])
def test_a_later_edit_of_the_same_field_is_a_conflict(rig, provider, declare, method):
    declare(f'update = "{method}"')
    effect = rig.call("crm_update_contact", id="1", name="Anna")["effect"]
    edit(provider, "/contacts/1", name="Hers", phone="2")
    assert "changed since: name" in roll_back(rig, exits=3)
    assert provider.get("/contacts/1")["name"] == "Hers"
    roll_back(rig, "--force", effect)
    assert provider.get("/contacts/1") == {"id": "1", **ANA, "phone": "2"}


def test_a_field_that_was_absent_is_emptied_again(rig, provider, declare):
    provider.put("/contacts/2", {"id": "2", "name": "Bo"})
    rig.call("crm_update_contact", id="2", email="bo@example.com")
    edit(provider, "/contacts/2", phone="2")
    roll_back(rig)
    assert provider.get("/contacts/2") == {"id": "2", "name": "Bo", "email": None, "phone": "2"}
    declare("null_clears = false")
    assert rig.call("crm_update_contact", id="2", phone="3")["status"] == "applied"
    assert rig.call("crm_update_contact", id="2", email="x")["status"] == "awaiting_approval"


def test_a_creation_is_undone_unless_it_was_edited_or_has_children(rig, provider, declare):
    declare('unique = "name"\nchildren = ["/deals?contact={id}"]')
    assert "Another contact has that name" in rig.refused("crm_create_contact", name="Ana").text
    made = rig.call("crm_create_contact", name="Bo")["result"]
    path = f"/contacts/{made['id']}"
    provider.put("/contacts/7", {"id": "7", "name": "Someone else's"})
    edit(provider, path, phone="2")
    assert "changed since: phone" in roll_back(rig, exits=3)
    provider.put(path, made)
    provider.put("/deals/1", {"contact": made["id"]})
    assert "would delete its deals" in roll_back(rig, exits=3)
    edit(provider, "/deals/1", contact="7")
    roll_back(rig)
    assert [each["id"] for each in provider.all("/contacts")] == ["1", "7"]


def test_deleting_waits_unless_the_record_can_be_created_again(rig, provider, declare):
    held = rig.call("crm_delete_contact", id="1")
    assert held["status"] == "awaiting_approval"
    rig.cli("discard", held["draft"])
    declare("recreate = true")
    rig.begin()
    rig.call("crm_update_contact", id="1", name="Anna")
    rig.call("crm_delete_contact", id="1")
    assert not provider.all("/contacts")
    assert "is a new record" in roll_back(rig)
    assert provider.all("/contacts") == [{**ANA, "id": "id1"}]


@pytest.mark.parametrize("way", ['unique = "name"', 'marker = "reference"'])
def test_lost_replies_are_looked_up(rig, provider, proxy, declare, way):
    declare(way)
    for method in (b"POST", b"PATCH", b"DELETE"):
        proxy.drop_reply(method)
    made = rig.call("crm_create_contact", name="Bo")["result"]
    assert rig.call("crm_update_contact", id=made["id"], name="Bob")["status"] == "applied"
    roll_back(rig)
    assert [each.split()[0] for each in provider.writes] == ["POST", "PATCH", "PATCH", "DELETE"]


def test_an_id_that_the_caller_chooses_is_never_taken_over(rig, provider, declare):
    declare(old="{id}", new="{name}")
    provider.put("/contacts/Ana", ANA)
    assert "exists already" in rig.refused("crm_create_contact", name="Ana").text
    assert not provider.writes


def test_records_in_an_envelope_are_undone_by_field(rig, provider, declare):
    def enveloped(request):
        if request.method == "PATCH":
            edit(provider, request.path, **request.body["contact"])
        return Answer(200, {"data": provider.get(request.path)})

    provider.on(".* /contacts/1", enveloped)
    declare('request_in = "contact"\nreply_in = "data"')
    rig.call("crm_update_contact", id="1", name="Anna")
    edit(provider, "/contacts/1", phone="2")
    roll_back(rig)
    assert provider.get("/contacts/1") == {"id": "1", **ANA, "phone": "2"}


def test_a_field_can_have_any_name(rig, provider, declare):
    declare(old="phone", new=""""in" = "string?", "a }} '\\" {{ b" = "string?", phone""")
    rig.call("crm_update_contact", id="1", a_b="{{ 1 }}", **{"in": "x"})
    assert provider.get("/contacts/1")["a }} '\" {{ b"] == "{{ 1 }}"
    roll_back(rig)
    assert provider.get("/contacts/1")["in"] is None


def test_a_tools_table_adjusts_what_a_resource_expands_to(rig, declare):
    declare("[apis.crm.tools.delete_contact]\nhidden = true")
    offered = [offer.tool.name for offer in rig.engine.catalogue if "crm_" in offer.tool.name]
    assert sorted(offered) == [
        f"crm_{name}"
        for name in ("create_contact", "get_contact", "list_contacts", "update_contact")
    ]


@pytest.mark.parametrize(
    ("more", "told"),
    [
        ('uniqe = "name"', "resources.contact.uniqe: unknown key"),
        ('unique = "email"', "cannot be optional"),
        ('create_only = ["nmae"]', "'nmae' is not in `fields`"),
        ('children = ["deals"]', "children[1]: it has to look like"),
        ('collection = "/%2e%2e/admin"', "cannot hold . or .."),
        ('collection = "/teams/{team}/contacts"', "`args` has no 'team'"),
        ('recreate = true\noperations = ["get", "delete"]', "`recreate` needs both"),
    ],
)
def test_a_mistake_is_named(rig, declare, more, told):
    declare(more)
    assert told in rig.cli("check", "--config", rig.config, exits=1).output


def test_values_are_alike_only_if_they_mean_the_same():
    same = [(" a\n", "a"), ("00aabb", "#00AABB"), (None, ""), ([2, 1], [1, 2]), (7, "7")]
    same += [("2030-01-01T01:00:00+01:00", "2030-01-01T00:00:00Z"), ({"a": 1, "b": 2}, {"a": 1})]
    other = [("Facade", "facade"), (None, 0), (None, False), ([1], [1, 2]), ({"a": 1}, {})]
    other += [("a", None), ([1, 2], [1, 1])]
    assert [pair for pair in same + other if alike(*pair)] == same
    with pytest.raises(ValueError, match="exactly one list"):
        items({"error": "Try later."})


DRAFTED = 'drafted = true\nexample = { create = { name = "A" }, update = { name = "B" } }\n'


def rename(rig, name):
    return rig.call("crm_update_contact", id="1", name=name)["status"]


def test_a_drafted_undo_waits_until_a_drill_proves_that_definition(rig, provider, declare):
    declare(DRAFTED)
    assert rename(rig, "Held") == "awaiting_approval"
    assert (
        "proves them: crm_create_contact, crm_up" in rig.cli("check", "--config", rig.config).output
    )
    drill(rig, "crm_update_contact")
    assert rename(rig, "Free") == "applied"
    assert rig.call("crm_create_contact", name="Bo")["status"] == "awaiting_approval"
    for changed in (DRAFTED + 'update = "PUT"', DRAFTED.replace('"B"', '"C"')):
        declare(changed)
        assert rename(rig, "Held again") == "awaiting_approval"
    assert provider.get("/contacts/1")["name"] == "Free"


def test_a_drill_of_a_stand_in_proves_nothing_here(rig, provider, proxy, declare):
    declare(DRAFTED, old=str(proxy.port), new=str(provider.port))
    drill(rig)
    declare(DRAFTED)
    assert rename(rig, "Held") == "awaiting_approval"


def test_a_failed_drill_takes_the_proof_away(rig, provider, declare):
    declare(DRAFTED)
    drill(rig)
    provider.on("PATCH .*", Answer(400, "No."))
    drill(rig, "crm_update_contact", exits=1)
    assert rename(rig, "Held") == "awaiting_approval"


def test_set_never_aims_a_drill_at_a_real_record(rig, provider, declare):
    declare(DRAFTED + "recreate = true")
    assert "1 proved" in drill(rig, "crm_delete_contact", "--set", "id=1")
    assert not provider.count(".*/contacts/1")


def contact(provider, *names):
    return [provider.get("/contacts/1").get(name) for name in names or ANA]


@pytest.mark.parametrize("method", ["PATCH", "PUT"])
def test_a_conflict_costs_only_its_own_field(rig, provider, declare, method):
    declare(f'update = "{method}"')
    run = rig.begin()
    rig.call("crm_update_contact", id="1", email="a@example.com", phone="2")
    rig.call("crm_update_contact", id="1", name="Anna", email="b@example.com", phone="3")
    edit(provider, "/contacts/1", email="hers@example.com")
    assert "crm/contacts/1/email" in rig.cli("rollback", run, "--yes", exits=3).output
    assert contact(provider) == ["Anna", "hers@example.com", "3"]
    assert rig.cli_json("rollback", run, "--yes", "--partial", exits=3)["status"] == (
        "partly_recovered"
    )
    assert contact(provider) == ["Ana", "hers@example.com", "1"]
    # A field that is undone already is someone else's from then on.
    edit(provider, "/contacts/1", name="Anna")
    rig.cli("rollback", run, "--yes", "--force", "crm/contacts/1")
    assert contact(provider) == ["Anna", ANA["email"], "1"]


def test_one_field_is_kept_forced_and_redone(rig, provider, declare):
    run = rig.begin()
    rig.call("crm_update_contact", id="1", name="Anna", email="b@example.com", phone="2")
    edit(provider, "/contacts/1", name="Hers", email="hers@example.com")
    choices = ("--keep", "crm/contacts/1/phone", "--force", "crm/contacts/1/name")
    rig.cli("rollback", run, "--yes", *choices, exits=3)
    assert contact(provider) == ["Hers", "hers@example.com", "2"]
    rig.cli("rollback", run, "--yes", "--partial", *choices, exits=3)
    assert contact(provider) == ["Ana", "hers@example.com", "2"]
    rig.cli("redo", "--yes", "--all-projects")
    assert contact(provider) == ["Hers", "hers@example.com", "2"]
    rig.cli("rollback", run, "--yes", "--only", "crm/contacts/1/phone")
    assert contact(provider) == ["Hers", "hers@example.com", "1"]


@pytest.mark.parametrize("named", ["crm/contacts/1/email", "crm/contacts/1", None])
def test_a_conflict_of_an_earlier_update_shows_in_the_plan(rig, provider, declare, named):
    effect = rig.call("crm_update_contact", id="1", email="b@example.com")["effect"]
    rig.call("crm_update_contact", id="1", name="Anna")
    edit(provider, "/contacts/1", email="hers@example.com")
    assert "crm/contacts/1/email has been changed" in roll_back(rig, exits=3)
    assert contact(provider, "name") == ["Anna"]
    roll_back(rig, "--force", named or effect)
    assert contact(provider) == list(ANA.values())


def test_an_edit_of_what_every_undo_sends_is_a_conflict_of_the_whole(rig, provider, declare):
    restored = 'id = "{{ args.id }}", name = "{{ before.body.name }}"'
    restored += ', phone = "{{ has(args.phone) ? before.body.phone : omit }}"'
    undo = f'undo = {{ tool = "update_contact", arguments = {{ {restored} }} }}'
    declare(f"[apis.crm.tools.update_contact]\n{undo}")
    rig.call("crm_update_contact", id="1", name="Anna", phone="2")
    edit(provider, "/contacts/1", name="Hers")
    roll_back(rig, "--partial", exits=3)
    assert contact(provider, "name", "phone") == ["Hers", "2"]


def test_a_record_with_a_field_that_stays_is_not_deleted(rig, provider, declare):
    made = rig.call("crm_create_contact", name="Bo")["result"]["id"]
    rig.call("crm_update_contact", id=made, name="Bob", phone="2")
    edit(provider, f"/contacts/{made}", phone="Hers")
    roll_back(rig, "--partial", exits=3)
    assert provider.get(f"/contacts/{made}") == {"id": made, "name": "Bo", "phone": "Hers"}


@pytest.mark.parametrize("is_lost", [False, True])
@pytest.mark.parametrize(
    ("field", "old", "agents", "hers"),
    [
        ("revision", "A", "B", "C"),
        ("version", 1, 2, 3),
        ("steps", ["a"], ["a", "b", "c"], ["c", "b", "a"]),
        ("steps", ["a"], ["a", "b", "c"], ["a", "b"]),
        ("address", {"city": "A"}, {"city": "B"}, {"city": "B", "zip": "1"}),
        ("address", {"city": "A"}, {"city": "B", "zip": "1"}, {"city": "B", "zip": "2"}),
        ("note", None, "B", "Ana"),
        ("count", 0, 1, None),
    ],
)
def test_no_edit_of_a_field_is_overlooked(
    rig, provider, proxy, declare, field, old, agents, hers, is_lost
):
    declare('update = "PUT"', old="phone =", new=f"{field} = {{ optional = true }}, phone =")
    edit(provider, "/contacts/1", **{field: old})
    if is_lost:
        proxy.drop_reply(b"PUT")
    effect = rig.call("crm_update_contact", id="1", **{field: agents})["effect"]
    edit(provider, "/contacts/1", **{field: hers})
    roll_back(rig, exits=3)
    assert contact(provider, field) == [hers]
    roll_back(rig, "--force", effect)
    assert contact(provider, field) == [old]


def test_a_value_that_the_service_respells_is_no_conflict(rig, provider, declare):
    def trimming(request):
        edit(provider, request.path, **{k: v.strip() for k, v in request.body.items()})
        return Answer(204, "")

    provider.on("PATCH .*", trimming)
    rig.call("crm_update_contact", id="1", name=" Anna\n")
    roll_back(rig)
    assert contact(provider, "name") == ["Ana"]


def test_an_inner_key_that_the_service_keeps_is_not_called_undone(rig, provider, declare):
    def merging(request):
        (old,) = contact(provider, "address")
        edit(provider, request.path, address={**old, **request.body["address"]})
        return Answer(204, "")

    declare(old="phone =", new='address = "object?", phone =')
    edit(provider, "/contacts/1", address={"city": "A"})
    provider.on("PATCH .*", merging)
    rig.call("crm_update_contact", id="1", address={"zip": "1"})
    assert "address.zip" in roll_back(rig, exits=3)


def test_set_never_aims_a_drill_at_a_record_that_is_addressed_by_name(rig, provider, declare):
    declare(DRAFTED.replace('name = "B"', 'phone = "2"') + 'id = "name"\nrecreate = true')
    provider.on("POST /contacts", lambda request: created_by_name(provider, request.body))
    assert "3 proved" in drill(rig, "--set", "id=1")
    assert not provider.count(".*/contacts/1")
    assert "3 proved" in drill(rig, "--set", "name=Scratch")


def created_by_name(provider, record):
    provider.put(f"/contacts/{record['name']}", record)
    return Answer(201, record)
