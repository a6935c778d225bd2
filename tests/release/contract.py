"""The product's public names, one to a line, as a program written against it would use them."""

import enum
import inspect
import re
from pathlib import Path
from typing import Literal, Protocol, get_args, get_origin

import click
from pydantic import BaseModel

from counterfoil import backend
from counterfoil.cli import main
from counterfoil.config import General, LedgerSettings
from counterfoil.ledger.tokens import Role
from counterfoil.tools.buckets.settings import BucketSettings
from counterfoil.tools.files import backend as files
from counterfoil.tools.git import backend as git
from counterfoil.tools.http import requests as http_requests
from counterfoil.tools.http import settings as http
from counterfoil.tools.mail import settings as mail
from counterfoil.tools.remote.declarations.model import DeclaredTool
from counterfoil.tools.sql import databases
from counterfoil.tools.upstream import settings as upstream
from tests.harness.processes import CHECKOUT
from tests.harness.repositories import Person
from tests.harness.rig import writing

SNAPSHOT = Path(__file__).with_name("contract.txt")
_NOT_BUILT_BY_BACKENDS = ("Bytes", "Json", "JsonObject", "LostBlob", "Seconds", "Workspace")
_SECTIONS = {
    "": General,
    "ledger.": LedgerSettings,
    "files.": files._FilesSettings,
    "git.": git._GitSettings,
    "mail.": mail._MailSettings,
    "databases.*.": databases._Settings,
    "buckets.*.": BucketSettings,
    "apis.*.": http.ApiSettings,
    "apis.*.tools.*.": DeclaredTool,
    "apis.*.tools.*.call.": http_requests.HttpRequest,
    "upstreams.*.": upstream.UpstreamSettings,
    "upstreams.*.tools.*.call.": upstream.McpRequest,
}
# No model lists `env_file` or a section's own name, so they are held by being used here.
_EVERY_BACKEND = """
env_file = "secrets.env"
policy = [{ tool = "create_directory", then = "approve", approvers = 2 }]
git = {}
databases.shop.url = "${SHOP_URL}"
mail = { url = "smtp://127.0.0.1:9", from = "agent@example.com" }
buckets.assets = { endpoint = "http://127.0.0.1:9", access_key_id = "a", secret_access_key = "b" }
apis.github = { manifest = "github", base_url = "http://127.0.0.1:9" }
apis.stripe = { manifest = "stripe", base_url = "http://127.0.0.1:9" }
"""
_OF_DATA = ("labels", "arguments")


def released_names():
    return set(SNAPSHOT.read_text(encoding="utf-8").splitlines()) if SNAPSHOT.exists() else set()


def public_names(rig):
    (rig.folder / "shop.db").touch()
    (rig.folder / "secrets.env").write_text("SHOP_URL=sqlite:///shop.db", encoding="utf-8")
    person = Person(rig.root)
    person.git("init")
    for setting in ("name=Test", "email=test@example.test"):
        person.git("config", *f"user.{setting}".split("="))
    rig.configure(_EVERY_BACKEND)
    keys = (key for prefix, model in _SECTIONS.items() for key in _keys(prefix, model))
    return {*_tools(rig), *_results(rig), *_commands("command", main), *keys, *_python(), *_words()}


def _tools(rig):
    for tool in rig.portal.call(rig.client.list_tools).tools:
        yield f"tool {tool.name}"
        yield from (f"meta {name}" for name in tool.meta["counterfoil/effect"])
        required = tool.input_schema.get("required", ())
        # An argument that becomes required breaks a caller just as one that goes.
        yield f"tool {tool.name} needs no more than: {' '.join(sorted(required))}".rstrip()
        for name, schema in tool.input_schema.get("properties", {}).items():
            yield f"tool {tool.name} takes {name}"
            yield from (
                f"tool {tool.name} takes {name} = {each}" for each in schema.get("enum", ())
            )
    for prompt in rig.portal.call(rig.client.list_prompts).prompts:
        yield from (f"prompt {prompt.name} takes {each.name}" for each in prompt.arguments)


def _fields(prefix, value):
    if isinstance(value, list):
        for each in value:
            yield from _fields(prefix, each)
    elif isinstance(value, dict) and prefix.rpartition(".")[2] not in _OF_DATA:
        for name, inner in value.items():
            yield f"{prefix}.{name}"
            yield from _fields(f"{prefix}.{name}", inner)


def _results(rig):
    found = []

    def call(tool, /, **arguments):
        found.extend(_fields(f"result {tool}", result := rig.call(tool, **arguments)))
        return result

    run = call("begin_run", goal="Everything")["run"]
    checkpoint = call("checkpoint", run=run, label="Start")["checkpoint"]
    effect = call("write_file", path="a", content="1\n")["effect"]
    call("create_directory", path="held")
    call("edit_file", path="a", edits=[{"oldText": "1", "newText": "2"}])
    call("git_commit", message="First", paths=["a"])
    call("copy_path", source="a", destination="b")
    call("move_file", source="b", destination="c")
    call("delete_path", path="c")
    call("sql_execute", sql="CREATE TABLE t (n)")
    call("sql_query", sql="SELECT 1")
    draft = call("stage_draft", steps=[writing("d", "1")])["draft"]
    call("commit_draft", draft=draft)
    call("discard_draft", draft=rig.stage(writing("e", "1"))["draft"])
    call("read_text_file", path="a")
    call("reconcile", target=effect)
    for tool in (
        "git_status",
        "git_diff",
        "git_log",
        "sql_schema",
        "list_runs",
        "list_effects",
        "list_drafts",
    ):
        call(tool)
    call("end_run", run=run, outcome="failed")
    rig.put("d", "mine")
    plan = call("plan_rollback", target=run, partial=True)["plan"]
    call("rollback", plan=plan)
    for each in (run, checkpoint, effect, draft, plan):
        call("show", id=each)
    for words in (
        "status",
        "stats",
        "verify",
        "prune",
        "pause",
        "token create bot --role agent",
        "token list",
    ):
        found.extend(
            _fields(
                f"result `{words}`", rig.cli_json(*words.split(), exits=3 * (words == "status"))
            )
        )
    return found


def _commands(prefix, command):
    context = click.Context(command)
    yield prefix
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            yield from (f"{prefix} {flag}" for flag in parameter.opts)
        yield from (
            f"{prefix} {parameter.opts[0]} {c}" for c in getattr(parameter.type, "choices", ())
        )
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from _commands(f"{prefix} {name}", command.get_command(context, name))


def _models_in(annotation):
    if (
        isinstance(annotation, type)
        and not get_origin(annotation)
        and issubclass(annotation, BaseModel)
    ):
        yield annotation
    for each in get_args(annotation):
        yield from _models_in(each)


def _choices_in(annotation):
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    elif isinstance(annotation, enum.EnumType):
        yield from (each.value for each in annotation)
    else:
        for each in get_args(annotation):
            yield from _choices_in(each)


def _keys(prefix, model):
    for name, field in model.model_fields.items():
        yield (key := f"key {prefix}{field.alias or name}")
        yield from (f"{key} = {each}" for each in _choices_in(field.annotation))
        for inner in _models_in(field.annotation):
            yield from _keys(f"{prefix}{field.alias or name}.", inner)


def _python():
    for name in backend.__all__:
        thing = getattr(backend, name)
        yield f"python {name}"
        if isinstance(thing, enum.EnumType):
            yield from (f"python {name}.{each.name} = {each.value}" for each in thing)
        elif Protocol in getattr(thing, "__bases__", ()):
            yield from (f"python {name}.{member}" for member in vars(thing) if member[0] != "_")
        elif BaseModel in getattr(thing, "__mro__", ()):
            # Its signature is `(**data)` until the model is first used.
            yield from (f"python {name}({field})" for field in thing.model_fields)
        elif name not in _NOT_BUILT_BY_BACKENDS:
            yield from (f"python {name}({each})" for each in inspect.signature(thing).parameters)


def _words():
    source = "".join(each.read_text("utf-8") for each in (CHECKOUT / "counterfoil").rglob("*.py"))
    yield from (f"error {code}" for code in re.findall(r'(?:Failure|__init__)\(\s*"(\w+)"', source))
    yield from (f"route {path}" for path in re.findall(r'Route\("(/\w+)"', source))
    yield from (f"role {role}" for role in Role)
