"""Drafting from descriptions as people write and save them, and from broken ones."""

import copy
import json
import random
import tomllib
from functools import partial

import pytest
import yaml

from counterfoil.app import draft_from_description
from counterfoil.support.errors import Failure
from counterfoil.tools.http.openapi import documents
from counterfoil.tools.remote.drafting import fields
from counterfoil.tools.remote.values.comparison import walk
from tests.harness.provider import Answer, Provider

TEXT = """\
openapi: 3.0.3
info: {title: Café CRM, version: 1.0}
servers: [{url: "https://crm.example/v1"}]
paths:
  /contacts:
    get:
      responses:
        200:
          content:
            application/json:
              schema: {type: array, items: &contact {$ref: "#/components/schemas/Contact"}}
    post:
      requestBody: &body
        content: {application/json: {schema: *contact}}
      responses: &one
        200: *body
  /contacts/{id}:
    parameters: [{name: id, in: path, required: true, schema: {type: string}}]
    get: {responses: *one}
    put: {<<: {responses: *one}, requestBody: *body}
    delete: {}
  /contacts/{contact-id}/merge:
    post: {operationId: mergeContact, summary: Merge two., tags: [admin], requestBody: *body}
  /photos:
    post: {requestBody: {content: {image/png: {}}}}
components:
  schemas:
    Contact:
      required: [name]
      allOf: [{properties: {id: {type: string, readOnly: true}}}]
      properties:
        name: {type: string}
        on: {type: string, enum: [yes, no, 2030-01-01]}
        manager: *contact
"""
DESCRIPTION = documents._parsed(TEXT.encode(), is_json=False)


def drafted(folder, content, *only, name="api.yaml"):
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    (folder / name).write_bytes(data)
    return draft_from_description(folder / name, only)


def refusal(folder, content, *only, name="api.yaml"):
    with pytest.raises(Failure) as raised:
        drafted(folder, content, *only, name=name)
    return str(raised.value)


def configure(rig, text, url="http://127.0.0.1:9"):
    (rig.folder / "crm.toml").write_text(text, encoding="utf-8")
    rig.configure(f'[apis.crm]\nmanifest = "./crm.toml"\nbase_url = "{url}"\n')


def put_keeping_the_id(provider, request):
    provider.put(request.path, {**request.body, "id": provider.get(request.path)["id"]})
    return Answer(204)


def test_a_draft_pairs_what_it_can_and_drills_as_it_is(rig):
    (path := rig.folder / "api.yaml").write_text(TEXT, encoding="utf-8")
    text = rig.cli("manifest", "--openapi", path).stdout
    manifest = tomllib.loads(text)
    contact = manifest["resources"]["contact"]
    assert list(contact["fields"]) == ["name", "on", "manager"]
    assert contact["fields"]["on"]["enum"] == ["yes", "no", "2030-01-01"]
    assert (contact["update"], contact["unique"], contact["drafted"]) == ("PUT", "name", True)
    assert list(manifest["tools"]) == ["merge_contact"]
    assert "#   POST /photos" in text and "# ? What else goes" in text
    assert rig.cli_json("manifest", "--openapi", path) == {"manifest": text}
    with Provider() as provider:
        provider.on("PUT .*", partial(put_keeping_the_id, provider))
        configure(rig, text, provider.url)
        assert "2 proved" in rig.cli("drill", "--config", rig.config, "--disposable", "crm").output
        held = rig.call("crm_merge_contact", contact_id="1", name="Ana")
        assert held["status"] == "awaiting_approval"


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"# Generated.\n---\n{TEXT}...\n".encode(),
        json.dumps(DESCRIPTION, indent="\t", ensure_ascii=False).encode("utf-8-sig"),
        json.dumps(DESCRIPTION).encode("utf-16"),
        yaml.safe_dump(DESCRIPTION, sort_keys=False).encode(),
    ],
    ids=range(6),
)
def test_every_way_of_saving_gives_the_same_draft(tmp_path, data):
    assert drafted(tmp_path, data) == drafted(tmp_path, TEXT.encode())


@pytest.mark.parametrize("glob", ["admin", "merge*", "POST /contacts/*", "*/merge"])
def test_only_chooses_by_tag_id_or_path(tmp_path, glob):
    manifest = tomllib.loads(drafted(tmp_path, DESCRIPTION, glob))
    assert {kind: list(tables) for kind, tables in manifest.items()} == {"tools": ["merge_contact"]}


def test_references_stay_in_the_folder(tmp_path):
    (folder := tmp_path / "api").mkdir()
    (folder / "parts").mkdir()
    for path in (tmp_path / "outside.json", folder / "parts/inner.json"):
        path.write_text(json.dumps({"properties": {path.stem: {"type": "string"}}}))
    (folder / "parts/my body.yaml").write_text("A: {$ref: '#/B'}\nB: {$ref: inner.json}")
    with Provider() as provider:
        outside = ["../outside.json", str(tmp_path / "outside.json"), f"{provider.url}/a/1"]
        outside += ["%2e%2e/outside.json", (tmp_path / "outside.json").as_uri()]
        schema = {"allOf": [{"$ref": each} for each in ("parts/my%20body.yaml#/A", *outside)]}
        post = {"requestBody": {"content": {"application/json": {"schema": schema}}}}
        text = drafted(folder, {"openapi": "3.1.0", "paths": {"/a": {"post": post}}})
        assert not provider.count(".*")
    assert tomllib.loads(text)["tools"]["post_a"]["input"] == {"inner": "string?"}
    assert "Not followed" in text and all(f"#   {each}"[:200] in text for each in outside)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 99))


@pytest.mark.parametrize(
    ("data", "told"),
    [
        (BOMB.encode(), "more than 5,000,000 values"),
        (b"a: &a [*a]", "contains itself"),
        (b"a: " + b"[" * 300 + b"]" * 300, "nests more than"),
        (b"a: " + b"[" * 200_000, "nest"),
        (b"[" * 200_000, "nests more than"),
        (b"openapi: 3.0.0\npaths: {$ref: '#/a'}\na: {$ref: '#/paths'}", "is in a loop"),
        (b"openapi: 3.0.0\npaths: {$ref: ../paths.yaml}", "leads to nothing in its folder"),
        (b"openapi: 3.0.0\npaths:\n\t/a: {}", "line 3"),
        (TEXT.encode("cp1252"), "Save it as UTF-8"),
        (b"<html>Sign in</html>", "not a description in OpenAPI 3 or Swagger 2"),
        (b"swaggerVersion: '1.2'", "not a description"),
        (b"", "not a description"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_is_refused_with_the_reason(tmp_path, data, told):
    assert told in refusal(tmp_path, data)


def test_sizes_are_limited(tmp_path, monkeypatch):
    many = {"swagger": "2.0", "paths": {f"/a{n}": {"get": {}} for n in range(2001)}}
    assert "--only" in refusal(tmp_path, many)
    assert "No operation matches" in refusal(tmp_path, many, "/b*")
    assert "[tools.get_a7]" in drafted(tmp_path, many, "/a7")
    monkeypatch.setattr(fields, "MAX_STEPS", 20)
    assert "counting each use" in refusal(tmp_path, DESCRIPTION)
    monkeypatch.setattr(documents, "MAX_MIB", 1)
    assert "larger than 1 MiB" in refusal(tmp_path, TEXT.encode() + b" " * 2**20)


def test_a_schema_that_doubles_at_each_level_is_read_once(tmp_path):
    description = copy.deepcopy(DESCRIPTION)
    schemas = description["components"]["schemas"]
    for level in range(45):
        schemas[str(level)] = {"allOf": [{"$ref": f"#/components/schemas/{level + 1}"}] * 2}
    schemas["45"] = {"allOf": [{"$ref": "#/components/schemas/0"}], "properties": {"deep": {}}}
    schemas["Contact"]["allOf"].append({"$ref": "#/components/schemas/0"})
    assert "deep" in tomllib.loads(drafted(tmp_path, description))["resources"]["contact"]["fields"]


ODD = "\"'''\n[tools.x]\r\x1b[2J\x7f\x9b\u202e {{ 1/0 }} \\"


def test_text_from_a_description_stays_text(rig):
    description = copy.deepcopy(DESCRIPTION)
    description["info"]["title"] = description["servers"][0]["url"] = ODD
    description["paths"][f"/{ODD}"] = {"get": {}}
    description["paths"]["/contacts/{contact-id}/merge"]["post"]["summary"] = "${HOME} \ud800" + ODD
    field = {"type": "string", "description": "${HOME}" + ODD, "enum": [ODD, "plain"]}
    description["components"]["schemas"]["Contact"]["properties"][ODD] = field
    text = drafted(rig.folder, description)
    assert text.replace("\n", "").isprintable()
    manifest = tomllib.loads(text)
    assert list(manifest["tools"]) == ["merge_contact"]
    with Provider() as provider:
        configure(rig, text.replace("drafted = true", ""), provider.url)
        rig.call("crm_create_contact", name="Ana", **{"tools.x_2J_1_0": ODD})
        assert provider.all("/contacts") == [{"name": "Ana", ODD: ODD, "id": "id1"}]


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_description_gives_a_clear_error_or_a_draft_that_parses(tmp_path, seed):
    chance = random.Random(seed)
    junk = [None, True, 7, "", ODD, [], [[]], [{}], {}, {"$ref": 1}, {"$ref": "#"}, "array"]
    for _ in range(25):
        description = json.loads(json.dumps(DESCRIPTION))
        for _ in range(3):
            holder = chance.choice([v for _, v in walk(description) if isinstance(v, dict) and v])
            holder[chance.choice(list(holder))] = copy.deepcopy(chance.choice(junk))
        try:
            assert tomllib.loads(drafted(tmp_path, description))
        except Failure as failure:
            assert "api.yaml" in failure.message
