"""Record a release: `python -m tests.release.record`.

It adds today's public names to the snapshot, and writes a ledger of today's format if none is kept.
"""

import json
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from counterfoil.ledger.schema import MIGRATIONS
from tests.harness import postgres
from tests.harness.hooked import shell
from tests.harness.processes import CHECKOUT, PROGRAM, Wire
from tests.harness.repositories import Person
from tests.harness.rig import Rig, portal, writing
from tests.harness.smtp import Postbox
from tests.release import contract
from tests.release.scene import (
    API_PORT,
    FOLDER,
    LARGE,
    NOTES,
    ROWS,
    STATEMENTS,
    command,
    object_store,
    scene,
)
from tests.tools.http import apis

KEPT = (
    "state/ledger.sqlite3",
    "state/payloads",
    "project",
    "observed",
    "upstream",
    "shop.db",
    "config.toml",
    "ledger.jsonl",
    "facts.json",
)
OBSERVED = (
    "git init -q --template= -b main; seq 9999 > long.txt; git add .; git commit -qm Start;"
    "git branch side; echo 0 >> long.txt; git stash -q; echo KEY=dummy > .env"
)
_CONFIGURATION = """
ledger = { host = "release" }
files = { roots = ["project"] }
git = {}
retention = { window = "36500d" }
timing = { draft_expires_after = "36500d" }
policy = [{ tool = "send_email", then = "allow" }]

[databases]
shop = { url = "sqlite:///shop.db" }
warehouse = { url = "${WAREHOUSE_URL}" }

[buckets.released]
endpoint = "http://127.0.0.1:18733"
access_key_id = "${S3_KEY_ID}"
secret_access_key = "${S3_SECRET}"

[upstreams.up]
command = ["python3", "-IS", "upstream/scripted.py", "upstream"]

[upstreams.up.tools.open]
class = "compensatable"
undo = { tool = "close", arguments = { name = "{{ args.name }}" } }

[upstreams.up.tools.close]
class = "irreversible"
"""


def _arrange(world, postbox):
    person = Person(FOLDER / "project")
    person.put("notes.txt", NOTES)
    person.put("old/large.bin", "").write_bytes(LARGE)
    person.git("init", "--template=", "--initial-branch=main")
    for setting in ("name=Test", "email=test@example.test"):
        person.git("config", *f"user.{setting}".split("="))
    person.git("add", "notes.txt")
    person.git("commit", "-m", "Start")
    world.sqlite.run(ROWS)
    world.postgres.run(ROWS)
    world.provider.put("/documents/flag", {"on": False})
    (FOLDER / "upstream").mkdir()
    shutil.copy(CHECKOUT / "tests/tools/upstream/scripted.py", FOLDER / "upstream")
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("open", "close")]
    (FOLDER / "upstream/script.json").write_text(json.dumps({"tools": tools}))
    api = apis.configuration(apis.CHARGES + apis.DOCUMENTS, url=f"http://127.0.0.1:{API_PORT}/v1")
    (FOLDER / "config.toml").write_text(_CONFIGURATION + postbox.section() + api)
    # The ledger records where the package was, and should not name a checkout.
    shutil.copytree(CHECKOUT / "counterfoil", FOLDER / "counterfoil")


def _work(server):
    undone = server.call("write_file", path="undone.txt", content="Back again\n")["run"]
    rollback = server.call("rollback", plan=server.call("plan_rollback", target=undone)["plan"])
    run = server.call("begin_run", goal="Touch every backend")["run"]
    edits = [{"oldText": "line 2", "newText": "the agent's"}]
    server.call("edit_file", path="notes.txt", edits=edits, idempotency_key="edit")
    server.call("delete_path", path="old", recursive=True)
    server.call("git_commit", message="The agent's", paths=["notes.txt"])
    server.call("git_create_branch", name="agent")
    server.call("checkpoint", run=run, label="Before the rows")
    for database in ("shop", "warehouse"):
        for sql in STATEMENTS:
            server.call("sql_execute", database=database, sql=sql)
    server.call("billing_charge", customer="c1", amount=40)
    server.call("billing_put", name="flag", value={"on": True})
    server.call("up_open", name="ticket", then={"result": {"content": []}})
    server.call("send_email", to=["someone@example.com"], subject="Done", body="It is done.")
    server.call("end_run", run=run, outcome="failed")
    draft = server.call("stage_draft", steps=[writing("staged.txt", "Staged\n")])["draft"]
    return {"run": run, "rollback": rollback["run"], "draft": draft}


def _work_on_objects(server):
    """This has a run of its own, so that the rest is rolled back where there is no S3 server."""
    with object_store() as bucket:
        bucket.put("old/large.bin", LARGE)
        bucket.put("notes.txt", NOTES, ContentType="text/x", Metadata={"by": "me"}, Tagging="k=v")
        run = server.call("begin_run", goal="Change some objects")["run"]
        server.call("s3_put", key="notes.txt", content="The agent's")
        server.call("s3_delete", prefix="old/")
        server.call("end_run", run=run, outcome="failed")
    return run


def _observe(world):
    """A command on a repository of its own. The second version of its file is a difference."""
    script = "cd observed; git stash clear; git branch -D side; rm .env; echo more >> long.txt"
    run = [*PROGRAM, "run", "--config", "config.toml", "--root", "observed", "sh", "-c", script]
    shell(FOLDER, f"mkdir observed; cd observed; {OBSERVED}")
    subprocess.run(run, env=world.environment, cwd=FOLDER, check=True)
    return command(world, "runs", "--all-projects")["runs"][0]["run"]


def _as_nobody(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def record_ledger(archive):
    with postgres.serving() as database, scene(database) as world, portal() as running:
        postbox = Postbox(running, FOLDER)
        _arrange(world, postbox)
        serve = [*PROGRAM, "serve", "--config", FOLDER / "config.toml"]
        with Wire(serve, env=world.environment, cwd=FOLDER) as server:
            facts = {"objects": _work_on_objects(server), **_work(server)}
            assert server.hang_up() == 0
        postbox.close()
        facts["observed"] = _observe(world)
        facts["token"] = command(world, "token", "create", "bot", "--role", "agent")["token"]
        command(world, "export", FOLDER / "ledger.jsonl")
        (FOLDER / "facts.json").write_text(json.dumps({**facts, "records": world.provider.records}))
        with tarfile.open(archive, "w:gz") as tar:
            for name in KEPT:
                tar.add(FOLDER / name, name, filter=_as_nobody)


def main():
    if not (archive := Path(__file__).with_name(f"ledger-{len(MIGRATIONS)}.tar.gz")).exists():
        record_ledger(archive)
    with tempfile.TemporaryDirectory() as folder, portal() as running:
        rig = Rig(Path(folder), running)
        names = contract.public_names(rig) | contract.released_names()
        rig.restart()
    contract.SNAPSHOT.write_text("".join(f"{name}\n" for name in sorted(names)), encoding="utf-8")


if __name__ == "__main__":
    main()
