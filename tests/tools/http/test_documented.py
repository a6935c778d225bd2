"""The manual's examples do what it says, and its reference lists every key."""

import pytest

from counterfoil.tools.http.requests import HttpRequest
from counterfoil.tools.http.resources import HttpResource
from counterfoil.tools.http.settings import ApiSettings
from counterfoil.tools.remote.declarations import model as declared
from counterfoil.tools.remote.values import templates
from counterfoil.tools.upstream.resources import McpResource
from tests.harness.provider import Answer
from tests.test_docs import blocks, text_of
from tests.tools.http.apis import charge, roll_back

BILLING, FLAGS = blocks("toml", "docs/apis.md")
NOWHERE = "http://127.0.0.1:9"


def test_the_billing_example_survives_lost_replies(rig, api, proxy, provider):
    rig.configure(BILLING.replace("https://billing.example", f"http://127.0.0.1:{proxy.port}"))
    provider.keys = {}
    provider.on(
        "GET /charges/.*", lambda r: Answer(200, {"disputed": False, **provider.get(r.path)})
    )
    proxy.drop_reply(b"POST", times=2)
    made = charge(rig)["result"]
    assert rig.call("billing_get_charge", id=made["id"])["amount"] == 40
    assert roll_back(rig)["status"] == "recovered"
    assert provider.writes == ["POST /charges", "POST /refunds"]


def test_the_flags_example_puts_a_flag_back(rig, provider):
    rig.configure(FLAGS.replace("https://flags.example", provider.url))
    assert "no such flag" in rig.refused("flags_put", name="beta", value={}).text
    provider.put("/flags/beta", {"on": False})
    rig.call("flags_put", name="beta", value={"on": True})
    rig.roll_back("last")
    assert provider.get("/flags/beta") == {"on": False}


@pytest.mark.on_sqlite
def test_a_configuration_that_has_moved_is_named_for_the_rollback(rig, provider):
    rig.configure(FLAGS.replace("https://flags.example", provider.url))
    provider.put("/flags/beta", {"on": False})
    rig.call("flags_put", name="beta", value={"on": True})
    moved = rig.config.rename(rig.folder / "moved.toml")
    (other := rig.folder / "other.toml").write_text(FLAGS.replace("https://flags.example", NOWHERE))
    assert "name it with --config" in rig.cli("rollback", "last", "--yes", exits=3).output
    assert "wrong_backend" in rig.cli("rollback", "last", "-y", "--config", other, exits=3).output
    rig.cli("rollback", "last", "--yes", "--config", moved)
    assert provider.get("/flags/beta") == {"on": False}


def test_the_reference_lists_every_key():
    models = (
        ApiSettings,
        HttpRequest,
        declared.DeclaredTool,
        declared.UndoCall,
        declared.PreviewTexts,
    )
    models += (*declared.DeclaredRequest.__subclasses__(), *declared.DeclaredRead.__subclasses__())
    keys = {field.alias or name for each in models for name, field in each.model_fields.items()}
    text = text_of("docs/declarations.md").replace("?`", "`")
    assert not [key for key in keys if f"`{key}`" not in text]


def test_the_page_on_resources_lists_every_key():
    keys = {*HttpResource.model_fields, *McpResource.model_fields}
    assert not [key for key in keys if f"`{key}`" not in text_of("docs/resources.md")]


def test_the_reference_names_functions_that_exist():
    text = "{{ ' A,b'.trim().lowerAscii().replace('b', 'c').split(',').join('-') }} "
    text += "{{ [{'id': 3}].last().value().id }} {{ string(base64.decode('w6\\nk=')) }}"
    assert not any(map(templates.free_names, templates.sources_in(text)))
    assert templates.render(text, {}) == "a-c 3 é"
