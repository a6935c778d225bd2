"""The four clients themselves, with their own tools, after `counterfoil install`."""

import json
import os
import time
from pathlib import Path

import pytest

from counterfoil.clients.hook_trial import stop_residents
from tests.harness.coding_clients import CLIENTS, INTERRUPT_AT
from tests.harness.hooked import git_picture, picture, shell

pytestmark = [pytest.mark.slow, pytest.mark.on_sqlite]

START = """
git init -q -b main; seq -f 'line %g.' 20 > a.txt; seq 5 > b.txt; echo .env > .gitignore
mkdir -p data/empty; echo 1 > data/rows.csv; ln -s rows.csv data/latest; echo KEY=dummy > .env
chmod 600 .env; git add .gitignore a.txt b.txt; git commit -qm first; echo uncommitted >> b.txt
"""


@pytest.fixture(params=CLIENTS)
def client(request, rig):
    made = CLIENTS[request.param](Path.home(), rig.root)
    if why := made.obstacle():
        pytest.skip(why)
    shell(rig.root, START)
    made.set_up()
    rig.cli("install", made.name)
    yield made
    stop_residents(rig.state)


def waiting_for(path):
    return f"for n in $(seq 80); do [ -e {path} ] && break; sleep 0.1; done"


def test_a_prompts_work_is_undone_and_a_persons_later_line_is_kept(rig, client):
    files, repository = picture(rig.root), git_picture(rig.root)
    turns = [
        *client.edit("a.txt", "line 3.", "three"),
        [client.shell("echo half > failed.txt; exit 3")],
        [client.shell("sleep 0.3; echo 1 > left.txt"), client.shell("echo 2 > right.txt")],
        [client.delegate("Be the helper.")],
        [client.shell(waiting_for("helper.txt"))],
        [client.shell(f"{client.remove} data .env && git reset --hard")],
        *client.edit("a.txt", "line 5.", "five"),
        [client.ours("plan_rollback", target="last")],
    ]
    script = {"Tidy up": turns, "Be the helper.": [[client.shell("echo 3 > helper.txt")]]}
    sent = client.work("Tidy up", script)
    made = {"failed.txt", "left.txt", "right.txt", "helper.txt"}
    assert set(picture(rig.root)) == {".gitignore", "a.txt", "b.txt", *made}
    assert "five" in rig.text("a.txt") and "Deleted .env" in json.dumps(sent)

    shell(rig.root, "sed -i 's/line 18./mine/' a.txt")
    (run,) = rig.cli_json("runs")["runs"]
    # `opencode run` puts its prompt in quotation marks.
    assert (run["goal"].strip('"'), run["client"]) == ("Tidy up", client.name)
    assert "Tidy up" in rig.cli("rollback", "last", "--yes").output
    mode, text = files["a.txt"]
    assert picture(rig.root) == files | {"a.txt": (mode, text.replace(b"line 18.", b"mine"))}
    assert git_picture(rig.root) == repository


def test_a_background_command_is_declared_and_an_interrupted_one_is_recorded(rig, client):
    before, home = picture(rig.root), client.home
    lasting = f"touch started; {waiting_for(home / 'over')}"
    cut_short = f"{waiting_for('started')}; rm -r data; touch {home / INTERRUPT_AT}"
    turns = [
        [client.background(lasting)],
        [client.shell(f"{cut_short}; {waiting_for(home / 'over')}")],
    ]
    client.work("Start it", {"Start it": turns})
    (home / "over").touch()
    time.sleep(0.3)
    assert "data" not in os.listdir(rig.root)
    done = rig.cli_json("rollback", "last", "--yes", "--uncertain")
    assert picture(rig.root) == before
    # Codex does not say that a command was left running, only that its end has not come.
    said = json.dumps(done)
    assert "left something running" in said or client.name == "codex", said
