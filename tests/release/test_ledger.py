"""A ledger that a release wrote, with an effect of every backend, opens and rolls back."""

import json
import re
import sys
import tarfile
from pathlib import Path

import pytest

from counterfoil.app import open_for_person
from counterfoil.cli.environment import setup_from
from counterfoil.ledger.schema import MIGRATIONS
from tests.harness import seaweedfs
from tests.harness.hooked import shell
from tests.harness.repositories import Person
from tests.release.scene import FOLDER, LARGE, NOTES, ROWS, STATEMENTS, object_store, scene

ARCHIVES = sorted(Path(__file__).parent.glob("ledger-*.tar.gz"))
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="The ledger names a path under /tmp.")


def test_there_is_a_ledger_of_every_format():
    assert len(ARCHIVES) == len(MIGRATIONS), "Run python -m tests.release.record"


def open_ledger(rig, world, monkeypatch, archive, through_export):
    """Unpack a ledger for the rig to use, and return the ids that were noted with it."""
    with tarfile.open(archive) as tar:
        tar.extractall(FOLDER, filter="data")
    for name, value in world.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("COUNTERFOIL_CONFIG", str(FOLDER / "config.toml"))
    if through_export:
        rig.cli("import", FOLDER / "ledger.jsonl")
    else:
        rig.state = FOLDER / "state"
    return json.loads((FOLDER / "facts.json").read_text())


@on_linux
@pytest.mark.parametrize("through_export", [False, True])
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda each: each.name)
def test_it_opens_whole_and_rolls_back(rig, postgres_server, monkeypatch, archive, through_export):
    with scene(postgres_server) as world:
        facts = open_ledger(rig, world, monkeypatch, archive, through_export)
        world.provider.records.update(facts["records"])
        world.postgres.run(";".join((ROWS, *STATEMENTS)))
        # The provider numbers its ETags by the writes that it has taken.
        for _ in range(2):
            world.provider.put("/documents/flag", {"on": True})

        assert rig.cli_json("verify")["problems"] == []
        effects = [each["effect"] for each in rig.cli_json("show", facts["run"])["effects"]]
        assert len(effects) == 12
        assert not any("withheld" in rig.cli_json("show", each) for each in effects)
        change = rig.cli_json("diff", facts["run"])
        assert "notes.txt" in [file["path"] for file in change["files"]]
        assert len(change["tables"]) == 4 and change["rows"] and change["others"]
        assert rig.cli_json("stats")["rollbacks_with_residue"]["of"] == 1
        assert rig.portal.call(holder, rig.state, facts["token"]) == "bot"

        person = Person(FOLDER / "project")
        person.edit("notes.txt", "line 4", "mine")
        databases = (world.sqlite, world.postgres)
        for database in databases:
            database.run("UPDATE orders SET note = 'mine'")
        # The PostgreSQL database is a restored copy. Since format 2 the ledger can tell.
        can_tell = archive != ARCHIVES[0]
        plan = rig.cli_json("rollback", facts["run"], "--dry-run", exits=3 * can_tell)
        conflicts = plan["conflicts"]
        assert len(conflicts) == len(STATEMENTS) * can_tell
        assert all("created anew" in each["reason"] for each in conflicts)
        restored = [f"--force={each['effect']}" for each in conflicts]
        report = rig.cli_json("rollback", facts["run"], "--yes", *restored, exits=3)
        assert [each["tool"] for each in report["steps"] if each["status"] == "skipped"] == [
            "send_email"
        ]
        rig.cli("rollback", facts["rollback"], "--yes")
        rig.cli("commit", facts["draft"])
        if "observed" in facts:
            rig.cli("rollback", facts["observed"], "--yes")
            looking = "cat .env; git status -s; git stash list --format=%s; git branch --list side"
            found = shell(FOLDER / "observed", f"{looking}; git fsck --no-dangling")
            assert re.fullmatch(r"KEY=dummy\n\?\? .env\nWIP on main.*\n  side\n", found)

        assert person.text("notes.txt") == NOTES.replace("line 4", "mine")
        assert (person.top / "old/large.bin").read_bytes() == LARGE
        assert person.text("undone.txt") + person.text("staged.txt") == "Back again\nStaged\n"
        assert (person.subjects(), person.git("branch")) == (["Start"], "* main")
        for database in databases:
            assert database.dump() == {
                "orders": [(1, "open", "mine"), (2, "open", "")],
                "lines": [(1, 2), (2, 2)],
            }
        assert world.provider.writes == ["PUT /documents/flag", "POST /refunds"]
        assert world.provider.get("/documents/flag") == {"on": False}
        last_call = json.loads((FOLDER / "upstream/log").read_text().splitlines()[-1])
        assert last_call == {"tool": "close", "arguments": {"name": "ticket"}}
        assert rig.cli_json("verify")["problems"] == []


@on_linux
@pytest.mark.slow
@pytest.mark.skipif(not seaweedfs.program(), reason=seaweedfs.MISSING)
@pytest.mark.parametrize("through_export", [False, True])
@pytest.mark.parametrize("archive", ARCHIVES[1:], ids=lambda each: each.name)
def test_its_objects_are_put_back(rig, postgres_server, monkeypatch, archive, through_export):
    with scene(postgres_server) as world, object_store() as bucket:
        run = open_ledger(rig, world, monkeypatch, archive, through_export)["objects"]
        # No object can be given the date of the agent's, so this counts as later work.
        bucket.put("notes.txt", "The agent's")
        rig.cli("rollback", run, "--yes", "--force", "notes.txt")
        found = bucket.everything()
        assert found["old/large.bin"][0] == LARGE
        headers = ["text/x", None, None, None]
        assert found["notes.txt"] == (NOTES.encode(), headers, {"by": "me"}, {"k": "v"})
        assert rig.cli_json("verify")["problems"] == []


async def holder(state, secret):
    async with open_for_person(setup_from(state, None)) as api:
        return (await api.tokens.with_secret(secret)).name
