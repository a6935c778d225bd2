"""Drills of a declared API. Those of the bundled manifests are with their tests."""

import pytest

from counterfoil.tools.remote.service import retries
from tests.harness.provider import Answer, Provider
from tests.test_docs import blocks

(EXAMPLE,) = blocks("ini", "docs/checking.md")
TOOLS = """
[apis.crm.tools.get_contact]
class = "read"
input = { id = "string" }
call = { path = "/contacts/{{ args.id }}" }

[apis.crm.tools.add_contact]
class = "compensatable"
input = { name = "string" }
call = { method = "POST", path = "/contacts", json = { name = "{{ args.name }}" } }
undo = { tool = "remove", arguments = { id = "{{ result.id }}" } }
residue = "Its id is used up."

[apis.crm.tools.remove]
input = { id = "string" }
call = { method = "DELETE", path = "/contacts/{{ args.id }}" }

[apis.crm.tools.rename]
class = "reversible"
input = { id = "string", name = "string" }
before = { path = "/contacts/{{ args.id }}" }
call = { method = "PATCH", path = "/contacts/{{ args.id }}", json = { name = "{{ args.name }}" } }
undo = { tool = "rename", arguments = { id = "{{ args.id }}", name = "{{ before.body.name }}" } }
"""


@pytest.fixture
def crm(rig, monkeypatch):
    """The provider. `declare` configures it again, with one text in place of another."""
    monkeypatch.setattr(retries, "PAUSES_SECONDS", (0, 0, 0))
    with Provider() as provider:

        def declare(old="", new="", more=""):
            assert old in TOOLS + EXAMPLE
            tools = (TOOLS + EXAMPLE).replace(old, new)
            rig.configure(f'[apis.crm]\nbase_url = "{provider.url}"\n{tools}\n{more}')

        provider.declare = declare
        declare()
        yield provider


def drill(rig, *words, exits=0):
    return rig.cli("drill", "--config", rig.config, *words, exits=exits).output


def test_a_sound_undo_is_proved_through_the_ledger_and_the_scene_is_cleared(rig, crm):
    words = ("drill", "--config", rig.config, "--disposable", f"{crm.url}/")
    (result,) = rig.cli_json(*words)["drills"]
    assert result["reads"] == {"before": "Drill", "after_call": "Renamed", "after_undo": "Drill"}
    assert (result["status"], result["residue"]) == ("proved", ["Its id is used up."])
    methods = [each.split()[0] for each in crm.writes]
    assert methods == ["POST", "POST", "DELETE", "PATCH", "PATCH", "DELETE"]
    assert rig.cli_json("show", result["run"])["status"] == "recovered"
    rig.cli("verify")


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ([], "you have not named crm at http://127.0.0.1"),
        (["--disposable", "http://127.0.0.1"], "you have not named"),
        (["--disposable", "*", "--disposable", "", "--disposable", "at"], "you have not named"),
        (["crm_renam", "--disposable", "crm"], "Did you mean 'crm_rename'?"),
        (["--disposable", "crm", "--set", "nmae=x"], "Did you mean 'name'?"),
        (["--disposable", "crm", "--set", "run=r_1"], "takes 'run'"),
    ],
)
def test_it_refuses_before_anything_is_sent(rig, crm, words, told):
    assert told in drill(rig, *words, exits=1)
    assert crm.received == []


def test_only_the_named_target_is_drilled(rig, crm):
    with Provider() as live:
        tools = (TOOLS + EXAMPLE).replace("apis.crm", "apis.live")
        crm.declare(more=f'[apis.live]\nbase_url = "{live.url}"\n{tools}')
        assert drill(rig, "--disposable", "crm").endswith("1 proved, 0 failed.\n")
        assert "not named live" in drill(rig, "*_rename", "--disposable", "crm", exits=1)
        assert live.received == []


def test_another_targets_broken_example_or_upstream_stops_no_drill(rig, crm):
    crm.declare(
        more='[upstreams.gone]\ncommand = ["./missing"]\n[upstreams.gone.tools.put]\n'
        'class = "reversible"\nundo.tool = "put"\nexample = { arguments = {}, read.tool = "get" }'
    )
    assert drill(rig, "--disposable", "crm").endswith("1 proved, 0 failed.\n")


def test_an_argument_that_the_example_leaves_out_is_asked_for(rig, crm):
    crm.declare(', arguments = { name = "Drill" }')
    rig.cli("check", "--config", rig.config)
    assert "--set name=VALUE" in drill(rig, "--disposable", "crm", exits=1)
    assert crm.writes == []


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("{{ before.body.name }}", "{{ args.name }}", "did not restore"),
        ('"result.name"', '"result.id"', "proves nothing"),
        ('"result.name"', '"result.nmae"', "cannot be evaluated"),
        ("before.body.name", "before.body.nmae", "An undo failed"),
    ],
)
def test_a_wrong_undo_or_a_blind_comparison_fails(rig, crm, old, new, told):
    crm.declare(old, new)
    stuck = told in ("did not restore", "An undo failed")
    assert told in drill(rig, "--disposable", "crm", exits=3 if stuck else 1)
    assert stuck or crm.all("/contacts") == []


def test_a_wrong_compensation_that_no_read_back_covers_fails(rig, crm):
    rename = TOOLS[TOOLS.index('class = "reversible"') :]
    crm.declare(
        rename, rename.replace("reversible", "compensatable").replace("before.body", "args")
    )
    output = drill(rig, "--disposable", "crm", exits=3)
    assert "did not put back" in output and "changed since: name" in output
    assert "error[conflict]" not in output


def test_an_undo_that_the_service_refuses_is_left_for_a_person_to_finish(rig, crm):
    crm.on("DELETE .*", Answer(403, "Not with this token."))
    output = drill(rig, "--disposable", "crm", exits=3)
    assert "Not with this token." in output and "counterfoil rollback r_" in output
    crm.heal()
    rig.cli("rollback", "last", "--yes")
    assert crm.all("/contacts") == []


@pytest.mark.parametrize("rule", ['"approve"', '"stage"', '"deny"', '"allow"\ndelay = "1h"'])
def test_a_drill_is_no_way_round_policy_and_leaves_nothing_waiting(rig, crm, rule):
    crm.declare(more=f'[[policy]]\ntool = "crm_rename"\nthen = {rule}')
    drill(rig, "--disposable", "crm", exits=1)
    assert crm.count("PATCH .*") == 0 and crm.all("/contacts") == []
    status = rig.cli_json("status")
    assert not status["awaiting_approval"] and not status["scheduled"]


def test_an_agents_like_call_is_neither_borrowed_nor_undone(rig, crm):
    rig.configure(f'{rig.config.read_text()}\n[files]\nroots = ["project"]')
    made = rig.call("crm_add_contact", name="Drill")["result"]
    drill(rig, "--disposable", "crm")
    assert crm.all("/contacts") == [made]


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ('tool = "get_contact"', 'tool = "get_contcat"', "Did you mean 'crm_get_contact'?"),
        ('tool = "get_contact"', 'tool = "remove"', "crm_remove is not a read"),
        ('id = "made"', 'id = "mad"', "has the id 'made'"),
        ('name = "Renamed"', 'nome = "Renamed"', "unknown argument 'nome'"),
        ('name = "Renamed"', "name = 3", "not of type 'string'"),
        ('"result.name"', '"result."', "example.compare"),
        ("given = [", 'given = [{ tool = "remove", arguments = { id = "1" } }, ', "has no undo"),
    ],
)
def test_a_broken_example_fails_check_and_is_not_run(rig, crm, old, new, told):
    crm.declare(old, new)
    assert told in rig.cli("check", "--config", rig.config, exits=1).output
    assert told in drill(rig, "--disposable", "crm", exits=1)
    assert crm.writes == []


@pytest.mark.parametrize("by_glob", [True, False])
def test_hiding_a_tool_that_an_example_needs_fails_no_check(rig, crm, by_glob):
    if by_glob:
        rig.configure(f'hide_tools = ["crm_add_*"]\n{rig.config.read_text()}')
    else:
        crm.declare("residue =", "hidden = true\nresidue =")
    rig.cli("check", "--config", rig.config)
    assert "all on offer" in drill(rig, "--disposable", "crm", exits=1)


def test_with_no_configuration_it_asks_for_one(rig):
    assert "--config" in rig.cli("drill", exits=1).output
