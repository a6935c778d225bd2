"""The public module, and the backend in the docs, installed as its author would install it.

The tests run on today's example, and on the example that the first release documented.
"""

import ast
import inspect
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from importlib.resources import files
from typing import get_args, get_type_hints

import pytest

from counterfoil import backend
from counterfoil.registry import plugins, traits
from tests.harness.processes import PROGRAM, Wire
from tests.harness.rig import step
from tests.process.test_installed import run
from tests.test_docs import blocks, text_of

(SOURCE,) = blocks("python", "docs/backends.md")
PYPROJECT, CONFIG = blocks("ini", "docs/backends.md")
RELEASED_SOURCE = text_of("tests/release/backend-1.py.txt")


@pytest.fixture(scope="module", params=[SOURCE, RELEASED_SOURCE], ids=["today", "released"])
def site(request, tmp_path_factory):
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    (source / "counterfoil_flags.py").write_text(request.param)
    (source / "pyproject.toml").write_text(PYPROJECT)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, source)
    return target


@pytest.fixture
def flags(rig, site, monkeypatch):
    """Runs SQL on the flags' file, as a person would."""
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.syspath_prepend(site)
    plugins.installed.cache_clear()
    rig.configure(CONFIG)

    def sql(statement):
        with closing(sqlite3.connect(rig.folder / "flags.db")) as db, db:
            return db.execute(statement).fetchall()

    yield sql
    sys.modules.pop("counterfoil_flags", None)
    plugins.installed.cache_clear()


def test_the_public_names_are_these_and_the_example_needs_no_other():
    assert " ".join(backend.__all__) == (
        "AlreadyDone Attaches Backend Blobs Bytes Call Change Concern Conflict EffectClass Example "
        "ExampleCall Failure Finding Json JsonObject Left LostBlob Outcome Plugin Profile Reading "
        "Recorded Relations Resource Seconds Section Settings Stays Today Tool Undo UnitOfWork "
        "Verdict Workspace check_format misconfigured named_entries parameter parameters parse "
        "still_configured"
    )
    names = {name for name, value in vars(backend).items() if not inspect.ismodule(value)}
    assert {name for name in names if name[0] != "_"} == set(backend.__all__)
    imports = [node for node in ast.parse(SOURCE).body if isinstance(node, ast.ImportFrom)]
    assert [each.module for each in imports if "counterfoil" in each.module] == [backend.__name__]


def types_in(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from types_in(argument)


def test_an_author_can_annotate_every_method_with_public_names():
    protocols = (backend.Plugin, backend.Backend, backend.UnitOfWork, backend.Blobs, backend.Today)
    annotations = [
        annotation
        for protocol in (*protocols, traits.Checkable, traits.Closeable)
        for member in vars(protocol).values()
        if inspect.isfunction(function := getattr(member, "fget", member))
        for annotation in get_type_hints(function).values()
    ]
    used = {kind for annotation in annotations for kind in types_in(annotation)}
    ours = {kind for kind in used if kind.__module__.startswith("counterfoil")}
    assert backend.Recorded in ours
    assert ours <= {getattr(backend, name) for name in backend.__all__}
    assert (files("counterfoil") / "py.typed").is_file()


@pytest.mark.slow
def test_a_real_server_offers_it_and_a_command_undoes_it_with_no_flags(rig, flags):
    state = ["--state", str(rig.state)]
    with Wire([*PROGRAM, "serve", *state, "--config", str(rig.config)]) as server:
        server.call("flag_set", name="beta", value="on")
        assert server.call("flag_get", name="beta") == {"value": "on"}
    subprocess.run([*PROGRAM, "rollback", "last", "--yes", *state], check=True, cwd=rig.root)
    assert flags("SELECT value FROM flags") == [("on",), (None,)]


@pytest.mark.slow
def test_it_passes_a_check_and_a_drill(rig, flags):
    assert "The table is there." in rig.cli("check", "--config", rig.config).output
    drilled = rig.cli("drill", "--config", rig.config, "--disposable", rig.folder / "flags.db")
    assert drilled.output.endswith("1 proved, 0 failed.\n")


def test_it_previews_a_draft_and_refuses_one_that_is_stale(rig, flags):
    steps = [step("flag_set", name="beta", value=value) for value in "12"]
    draft = rig.stage(*steps)["draft"]
    assert rig.call("flag_get", name="beta", draft=draft) == {"value": "2"}
    assert flags("SELECT * FROM flags") == []
    flags("INSERT INTO flags VALUES ('beta', 'mine', NULL)")
    assert rig.refused("commit_draft", draft=draft).code == "stale"


def test_it_keeps_a_later_change_unless_forced_and_redoes(rig, flags):
    made = rig.call("flag_set", name="beta", value="on")
    flags("INSERT INTO flags VALUES ('beta', 'mine', NULL)")
    assert "set to mine since" in rig.cli("rollback", "last", "--yes", exits=3).output
    undone = rig.cli_json("rollback", "last", "--yes", "--force", made["effect"])
    rig.cli("rollback", undone["run"], "--yes")
    assert flags("SELECT value FROM flags") == [("on",), ("mine",), (None,), ("mine",)]


@pytest.mark.parametrize("written", [True, False])
def test_its_probe_settles_a_write_that_was_cut_short(rig, flags, monkeypatch, written):
    from counterfoil_flags import Unit

    async def apply(self, changes, real=Unit.apply):
        if written:
            await real(self, changes)
        raise OSError

    monkeypatch.setattr(Unit, "apply", apply)
    rig.raw("flag_set", name="beta", value="on")
    (effect,) = rig.call("list_effects")["effects"]
    assert effect["state"] == ("applied" if written else "absent")
    assert len(flags("SELECT * FROM flags")) == written


def test_an_undo_that_comes_too_late_is_residue_and_blocks_no_other(rig, flags, monkeypatch):
    from counterfoil_flags import Unit

    def prepare_one(self, step, real=Unit.prepare_one):
        late = isinstance(step, backend.Undo) and step.of.undo["name"] == "old"
        return backend.Stays("its window has closed.") if late else real(self, step)

    monkeypatch.setattr(Unit, "prepare_one", prepare_one)
    run = rig.call("flag_set", name="old", value="on")["run"]
    rig.call("flag_set", name="new", value="on")
    assert "its window has closed" in str(rig.roll_back(run)["residue"])
    assert flags("SELECT name FROM flags WHERE value IS NULL") == [("new",)]


def value_of(rig, name):
    return rig.call("flag_get", name=name)["value"]


@pytest.mark.parametrize(
    ("values", "order"),
    [
        (["on", "off"], [0, 1]),
        (["on", "off", "on", "off"], [2, 3, 0, 1]),
        (["on", "off", "other"], [2, 0, 1]),
    ],
)
def test_work_that_a_later_run_hid_does_not_come_back(rig, flags, values, order):
    rig.cli("check", "--config", rig.config)
    flags("INSERT INTO flags VALUES ('x', 'off', NULL)")
    runs = [rig.call("flag_set", name="x", value=v, run=rig.begin())["run"] for v in values]
    for at in order:
        assert rig.roll_back(runs[at])["status"] == "recovered"
    assert value_of(rig, "x") == "off"


def test_with_no_basis_to_tell_by_a_later_effect_is_a_conflict(rig, flags, monkeypatch):
    from counterfoil_flags import Unit

    def prepare_one(self, step, real=Unit.prepare_one):
        return replace(real(self, step), basis="")

    monkeypatch.setattr(Unit, "prepare_one", prepare_one)
    rig.call("flag_set", name="x", value="off")
    first, later = (rig.call("flag_set", name="x", value=v) for v in ("on", "off"))
    (conflict,) = rig.call("plan_rollback", target=first["effect"])["conflicts"]
    assert conflict["changed_by"] == [later["effect"]]
    assert rig.roll_back(first["run"])["status"] == "recovered" and value_of(rig, "x") is None
