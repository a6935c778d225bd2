"""Faults that users of other agent tools have reported."""

import codecs
import errno
import json
import os
import stat
import sys
import unicodedata
from random import Random

import pytest

from counterfoil.ledger.payload_writer import PayloadWriter
from counterfoil.tools.files import syscalls
from tests.harness.platforms import needs
from tests.harness.trees import snapshot
from tests.tools.files.scenes import recover


def test_a_folder_stays_if_someone_else_has_put_a_file_in_it(rig):
    rig.put("a.txt", "old\n")
    run = rig.call("create_directory", path="out")["run"]
    rig.edit("a.txt", "old", "new")
    rig.put("out/run.csv", "1,2\n")

    [residue] = recover(rig, run)["residue"]

    assert (rig.text("a.txt"), rig.text("out/run.csv")) == ("old\n", "1,2\n")
    assert "out stays: it holds out/run.csv" in residue["detail"]


def test_a_conflict_names_the_later_effect_and_partial_undoes_the_rest(rig):
    rig.put("s", "1\n2\n3\n")
    first, second = rig.begin("A"), rig.begin("B")
    rig.write("x", "x", run=first)
    rig.edit("s", "2", "A", run=first)
    rig.write("y", "y", run=second)
    later = rig.edit("s", "A", "B", run=second)["effect"]
    before = snapshot(rig.root)

    refusal = rig.refused("rollback", plan=rig.call("plan_rollback", target=first)["plan"])
    assert refusal.code == "conflict" and later in refusal.text
    assert snapshot(rig.root) == before

    assert rig.roll_back(first, partial=True)["status"] == "partly_recovered"
    del before["x"]
    assert snapshot(rig.root) == before


def test_a_persons_edits_next_to_the_agents_are_kept(rig):
    rig.put("a.txt", "one\ntwo\nthree\n")
    run = rig.edit("a.txt", "two", "TWO")["run"]
    rig.put("a.txt", "top\none\nTWO\nmine\n")
    recover(rig, run)
    assert rig.text("a.txt") == "top\none\ntwo\nmine\n"


def test_only_the_chosen_moves_of_300_go_back_and_the_run_goes_on(rig):
    names = [f"{number:03}.{'txt' if number % 2 else 'jpg'}" for number in range(300)]
    run = rig.begin()
    for name in names:
        rig.put(f"in/{name}", name)
        rig.call("move_file", source=f"in/{name}", destination=f"sorted/{name}")

    plan = rig.raw("plan_rollback", target=run, only=["*.jpg"])
    done = rig.raw("rollback", plan=plan.structured_content["plan"])

    assert done.structured_content["status"] == "recovered"
    assert sorted(os.listdir(rig.root / "in")) == names[::2]
    assert sorted(os.listdir(rig.root / "sorted")) == names[1::2]
    assert rig.write("more.txt", "more", run=run)["run"] == run
    assert rig.text("more.txt") == "more"
    for result in (plan, done, rig.raw("show", id=run), rig.raw("list_effects", run=run)):
        assert len(result.content[0].text) <= 25_000


def test_a_write_is_refused_if_the_prior_contents_cannot_be_saved(rig, monkeypatch):
    def full(self, path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    rig.put("a.txt", "old")
    before = snapshot(rig.root, times=True)
    monkeypatch.setattr(PayloadWriter, "put_file", full)
    assert os.strerror(errno.ENOSPC) in rig.refused("write_file", path="a.txt", content="new").text
    assert snapshot(rig.root, times=True) == before


def test_a_failed_restore_is_named_and_a_second_rollback_finishes(rig, monkeypatch):
    names = ("app/[id]/v.tsx", "資料.txt", "-n x.txt")
    for name in names:
        rig.put(name, f"old {name}\n")
    before = snapshot(rig.root)
    run = rig.begin()
    for name in names:
        rig.edit(name, "old", "new")
    rig.restart()
    exchange = syscalls.exchange

    def failing(path, aside):
        if path.endswith("資料.txt"):
            raise OSError(errno.EIO, os.strerror(errno.EIO), path)
        return exchange(path, aside)

    with monkeypatch.context() as patch:
        patch.setattr(syscalls, "exchange", failing)
        result = rig.roll_back(run)
    assert result["status"] == "needs_attention"
    assert result["steps"][0]["status"] == "failed" and "資料.txt" in result["steps"][0]["detail"]
    assert [rig.text(name)[:3] for name in names] == ["old", "new", "old"]

    recover(rig, run)
    assert snapshot(rig.root) == before


def test_a_deleted_tree_comes_back_with_its_modes_links_and_times(rig):
    rig.put("tree/run.sh", "#!/bin/sh\n").chmod(0o755)
    rig.put("tree/key.bin", bytes(range(256)) * 1000).chmod(0o600)
    rig.put("tree/lib/.git/HEAD", "ref: refs/heads/main\n")
    rig.put("tree/lib/.git/objects/ab/cd", b"\x78\x01\0").chmod(0o444)
    (rig.root / "tree/lib/.git/refs").mkdir()
    (rig.root / "tree/empty").mkdir(0o700)
    (rig.root / "tree/link").symlink_to("run.sh")
    before = snapshot(rig.root, times=True)

    run = rig.call("delete_path", path="tree", recursive=True)["run"]
    assert snapshot(rig.root) == {}
    rig.restart()
    recover(rig, run)
    assert snapshot(rig.root, times=True) == before


def test_two_versions_are_stored_once_however_often_they_are_written(rig):
    with open(rig.root / "sparse.img", "wb") as sparse:
        sparse.truncate(2 << 30)
    versions = [Random(seed).randbytes(500_000).hex() for seed in (0, 1)]
    for flip in range(20):
        rig.write("flip.txt", versions[flip % 2])
    rig.restart()
    sizes = {path: path.stat().st_size for path in rig.state.rglob("*") if path.is_file()}
    del sizes[rig.state / "reserve"]
    assert rig.text("flip.txt") == versions[1]
    assert 1_000_000 <= sum(sizes.values()) < 2_000_000, sizes


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\nc\rd", "b", "B", b"a\r\nB\nc\rd"),
        (b"a\r\nb\r\nc\r\n", "a\nb", "A\nx\nB", b"A\r\nx\r\nB\r\nc\r\n"),
    ],
)
def test_an_edit_keeps_the_files_line_endings(rig, before, old, new, after):
    path = rig.put("a.txt", before)
    rig.edit("a.txt", old, new)
    assert path.read_bytes() == after


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "cp1252"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_an_edit_changes_only_its_character_in_any_encoding(rig, mark, encoding):
    path = rig.put("a.txt", mark + "n=1 # über\n".encode(encoding))
    run = rig.edit("a.txt", "1", "2")["run"]
    assert path.read_bytes() == mark + "n=2 # über\n".encode(encoding)
    recover(rig, run)
    assert path.read_bytes() == mark + "n=1 # über\n".encode(encoding)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_an_ambiguous_encoding_is_asked_for(rig, encoding):
    path = rig.put("a.txt", "n=1 # über\n".encode(encoding))
    edits = [{"oldText": "über", "newText": "öber"}]
    assert "`encoding`" in rig.refused("edit_file", path="a.txt", edits=edits).text
    assert "`encoding`" in rig.refused("read_text_file", path="a.txt").text
    rig.call("edit_file", path="a.txt", edits=edits, encoding=encoding)
    assert path.read_bytes() == "n=1 # öber\n".encode(encoding)


@pytest.mark.parametrize(
    ("new", "more"), [("✓", {}), ("✓", {"encoding": "cp1252"}), ("\ud800", {})], ids=ascii
)
def test_a_character_that_the_file_cannot_hold_is_refused(rig, new, more):
    path = rig.put("a.txt", b"n=1 # \xfcber\n")
    rig.write("other.txt", "so that the ledger holds something")
    edits = [{"oldText": "1", "newText": new}]
    assert rig.refused("edit_file", path="a.txt", edits=edits, **more).code == "invalid_arguments"
    assert path.read_bytes() == b"n=1 # \xfcber\n"
    assert len(rig.call("list_effects")["effects"]) == 1
    rig.cli("verify")


@pytest.mark.parametrize("old", ["", "same", "\tsame"])
def test_search_text_that_is_empty_or_matches_twice_is_refused(rig, old):
    rig.put("a.txt", "same\nother\nsame\n")
    edits = [{"oldText": "other", "newText": "first"}, {"oldText": old, "newText": "x"}]
    assert rig.refused("edit_file", path="a.txt", edits=edits).code == "invalid_arguments"
    assert rig.text("a.txt") == "same\nother\nsame\n"


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's calls for attributes")
def test_mode_owner_links_and_attributes_survive_an_edit_and_its_undo(rig):
    names = ("script", "secret", "twin", "tagged", "target")
    for name in names:
        rig.put(name, "old\n")
    (rig.root / "script").chmod(0o750)
    (rig.root / "secret").chmod(0o600)
    if os.geteuid() == 0:
        os.chown(rig.root / "secret", 1234, 5678)
    os.link(rig.root / "twin", rig.root / "other twin")
    os.setxattr(rig.root / "tagged", "user.colour", b"red")
    (rig.root / "link").symlink_to("target")

    def metadata():
        infos = {path.name: path.lstat() for path in rig.root.iterdir()}
        facts = {name: (i.st_mode, i.st_uid, i.st_gid, i.st_nlink) for name, i in infos.items()}
        return facts, os.getxattr(rig.root / "tagged", "user.colour")

    before, run = metadata(), rig.begin()
    for name in (*names[:-1], "link"):
        rig.edit(name, "old", "new")
    assert {path.read_text() for path in rig.root.iterdir()} == {"new\n"}
    assert metadata() == before
    recover(rig, run)
    assert {path.read_text() for path in rig.root.iterdir()} == {"old\n"}
    assert metadata() == before


@needs("POSIX modes")
def test_no_temporary_file_is_more_readable_than_its_target(rig, monkeypatch):
    rig.put("secret", "old\n").chmod(0o600)
    modes, write = [], os.write

    def watching(descriptor, data):
        modes.extend(stat.S_IMODE(path.stat().st_mode) for path in rig.root.glob(".*"))
        return write(descriptor, data)

    monkeypatch.setattr(os, "write", watching)
    run = rig.edit("secret", "old", "new")["run"]
    rig.call("delete_path", path="secret")
    recover(rig, run)
    assert len(modes) >= 3 and set(modes) == {0o600}


def test_a_move_replaces_only_when_told_to_and_undo_brings_back_both(rig):
    rig.put("a", "A")
    rig.put("b", "B")
    before = snapshot(rig.root, times=True)
    assert rig.refused("move_file", source="a", destination="b").code == "conflict"
    assert snapshot(rig.root, times=True) == before

    run = rig.call("move_file", source="a", destination="b", overwrite=True)["run"]
    assert snapshot(rig.root, times=True) == {"b": before["a"]}
    recover(rig, run)
    assert snapshot(rig.root, times=True) == before


@pytest.mark.parametrize(("on_disk", "called"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_no_look_alike_of_an_existing_name_is_created(rig, on_disk, called):
    existing, given = (unicodedata.normalize(form, "é/résumé.txt") for form in (on_disk, called))
    rig.put(existing, "old")
    names = snapshot(rig.root).keys()
    rig.write(given, "new")
    assert snapshot(rig.root).keys() == names
    assert rig.text(existing) == "new"


def test_parallel_edits_from_two_servers_are_all_kept_and_all_undone(rig):
    original = "".join(f"line {number}.\n" for number in range(50))
    rig.put("shared.txt", original)
    agents = [rig.another_agent(), rig.another_agent()]
    runs = [agent.begin() for agent in agents]
    calls = [
        agents[number % 2].start(
            "edit_file",
            path="shared.txt",
            edits=[{"oldText": f"line {number}.", "newText": f"LINE {number}."}],
            run=runs[number % 2],
        )
        for number in range(50)
    ]
    assert {call.result()["status"] for call in calls} == {"applied"}
    assert rig.text("shared.txt") == original.upper()
    for agent, run in zip(agents, runs, strict=True):
        recover(agent, run)
    assert rig.text("shared.txt") == original


def test_a_write_whose_reply_was_lost_is_found_and_not_repeated(rig):
    rig.put("log.txt", "start\n")
    rig.edit("log.txt", "start\n", "start\nmore\n", idempotency_key="once")
    rig.restart()

    [found] = rig.call("list_effects", resource="log.txt")["effects"]
    repeat = rig.edit("log.txt", "start\n", "start\nmore\n", idempotency_key="once")

    assert (found["state"], found["effect"]) == ("applied", repeat["effect"])
    assert rig.text("log.txt") == "start\nmore\n"


def test_a_misspelt_dry_run_writes_nothing_and_edits_may_come_as_json(rig):
    rig.put("a.txt", "old")
    edits = [{"oldText": "old", "newText": "new"}]
    assert "dryRun" in rig.refused("edit_file", path="a.txt", edits=edits, dry_run=True).text
    assert "+new" in rig.call("edit_file", path="a.txt", edits=edits, dryRun=True)["content"]
    assert rig.text("a.txt") == "old"
    rig.call("edit_file", path="a.txt", edits=json.dumps(edits))
    assert rig.text("a.txt") == "new"


def test_a_home_folder_as_root_exposes_no_state_configuration_or_git_file(rig):
    rig.configure("")
    rig.put("repo/.git/config", "[core]\n")
    agent = rig.another_agent(rig.folder)
    agent.write("spare.txt", "spare")
    ledger = next(path for path in rig.state.iterdir() if path.is_file())
    before = snapshot(rig.root)

    refused = [("list_directory", {"path": "state"}), ("read_media_file", {"path": str(ledger)})]
    for path in (str(ledger), "state", "config.toml", "project/repo/.git/config"):
        refused += [
            ("write_file", {"path": path, "content": "x"}),
            ("delete_path", {"path": path, "recursive": True}),
            ("move_file", {"source": path, "destination": "elsewhere"}),
            ("move_file", {"source": "spare.txt", "destination": path, "overwrite": True}),
        ]
    refused += [
        ("copy_path", {"source": "state", "destination": "elsewhere"}),
        ("create_directory", {"path": "project/repo/.git/hooks"}),
    ]
    for tool, arguments in refused:
        assert agent.refused(tool, **arguments).code == "protected_path", (tool, arguments)
    assert ledger.name not in agent.call("search_files", path=".", pattern="**")["content"]
    assert ledger.name not in agent.call("directory_tree", path=".")["content"]
    assert snapshot(rig.root) == before and rig.config.read_text() == ""

    run = agent.call("move_file", source="project/repo", destination="project/moved")["run"]
    assert rig.text("moved/.git/config") == "[core]\n"
    agent.call("delete_path", path="project/moved", recursive=True)
    assert snapshot(rig.root) == {}
    recover(agent, run)
    assert snapshot(rig.root) == before
