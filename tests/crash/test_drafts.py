"""A draft's commit, its own rollback and its approval, killed at every durable boundary."""

import os
from contextlib import suppress
from functools import partial

import pytest

from counterfoil.engine.api import Api
from counterfoil.engine.api.approvals import Version
from counterfoil.support.errors import Failure
from tests.harness.crashing import crash, every_crash
from tests.harness.outbox import SITE, World
from tests.harness.rig import step, writing
from tests.harness.trees import snapshot

pytestmark = pytest.mark.slow

STEPS = [
    writing("a", "new"),
    step("outbox_book", id="seat", text="x"),
    writing("ticket", {"$from": "seat.ticket"}),
    step("delete_path", path="old", recursive=True),
    step("outbox_book", text="y"),
]
AFTER = {"a": b"new", "ticket": b"T1"}


@pytest.fixture(autouse=True)
def _backend_on_the_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SITE), prepend=os.pathsep)


def arrange(rig):
    rig.put("a", "old")
    rig.put("old/one", "1")
    rig.put("old/two", "2")
    return World(rig), snapshot(rig.root)


def arrange_a_failure(rig):
    world, before = arrange(rig)
    world.inject("refuse-y")
    return world, before


async def stage_and_commit(engine):
    draft = (await Api(engine).drafts.stage(STEPS)).draft
    with suppress(Failure):
        await Api(engine).drafts.commit(draft)


async def hold_and_approve(engine):
    api = Api(engine)
    seen = await api.approvals.review((await api.tools.call("outbox_send", {"text": "hi"})).draft)
    await api.approvals.approve(Version(seen.id, seen.digest))


def is_after(rig, world):
    files = {name: facts[-1] for name, facts in snapshot(rig.root).items()}
    return files == AFTER and world.log == ["book x", "book y"]


def is_before(rig, world, before):
    return snapshot(rig.root) == before and world.log in ([], ["book x", "cancel x"])


def check_the_account(rig, world, before, draft):
    """Wholly before, wholly after, or flagged with each step's true state."""
    shown = rig.call("show", id=draft["draft"])
    states = [each.get("state") for each in shown["steps"]]
    assert not {"unknown", "in_flight"} & set(states)
    assert (states[0] == "applied") <= (rig.text("a") == "new") or shown["decision"] == "rollback"
    assert (states[1] == "applied") == (world.log in (["book x"], ["book x", "book y"]))
    assert (states[2] == "applied") == (rig.root / "ticket").exists()
    if not (is_before(rig, world, before) or is_after(rig, world)):
        assert rig.status_of(draft["run"]) == "needs_attention"


@pytest.mark.parametrize("start", [arrange, arrange_a_failure])
def test_after_any_crash_the_account_is_exact_and_a_repeat_ends_it_whole(tmp_path, start):
    endings = set()
    for killed in every_crash(tmp_path, start, stage_and_commit):
        rig, (world, before) = killed.rig, killed.arranged
        for draft in rig.call("list_drafts")["drafts"]:
            check_the_account(rig, world, before, draft)
            rig.raw("commit_draft", draft=draft["draft"])
        assert is_before(rig, world, before) or is_after(rig, world)
        endings.add(is_after(rig, world))
        rig.cli("status")
        rig.cli("verify")
    assert endings == ({False, True} if start is arrange else {False})


def test_a_crash_around_an_approval_sends_once_and_never_without_a_yes(tmp_path):
    statuses = set()
    for killed in every_crash(tmp_path, World, hold_and_approve):
        rig, world = killed.rig, killed.arranged
        before = [each["status"] for each in rig.call("list_drafts")["drafts"]]
        statuses.update(before)
        told = rig.call("outbox_send", text="hi")
        assert (told["status"] == "awaiting_approval") == (before in ([], ["awaiting_approval"]))
        if told["status"] == "awaiting_approval":
            assert world.log == []
            rig.approve()
        assert world.log == ["send hi"]
    assert statuses == {"awaiting_approval", "approved", "done"}


async def _commit(engine):
    draft = await engine.ledger.read(lambda tx: tx.complete("d_", "draft"))
    await Api(engine).drafts.commit(draft)


def test_invariants_are_checked_after_a_commit_whatever_the_crash(tmp_path):
    def arrange(rig):
        rig.configure(
            '[[invariants]]\nname = "a is ok"\nexpect = "result.content == \'ok\'"\n'
            'read = { tool = "read_text_file", arguments = { path = "a" } }\n'
        )
        rig.put("a", "ok")
        return rig.stage(writing("a", "broken"))

    for killed in every_crash(tmp_path, arrange, _commit):
        killed.rig.call("commit_draft", draft=killed.arranged["draft"])
        assert killed.rig.status_of(killed.arranged["run"]) == "needs_attention", killed.point


HALF_WAY = {
    "a tree deleted": step("delete_path", path="old", recursive=True, idempotency_key="k"),
    "a tree copied": step("copy_path", source="old", destination="new/copy"),
    "a move over a file": step("move_file", source="old/one", destination="a", overwrite=True),
}


def stage_around(rig, middle):
    rig.put("a", "old")
    for name in ("one", "two", "deep/three"):
        rig.put(f"old/{name}", name)
    return snapshot(rig.root), rig.stage(writing("first", "1"), middle, writing("last", "1"))


def contents(rig):
    return {name: facts[-1] for name, facts in snapshot(rig.root).items()}


@pytest.mark.parametrize("middle", HALF_WAY.values(), ids=HALF_WAY)
def test_a_commit_that_is_killed_inside_a_step_is_finished_by_repeating_it(tmp_path, middle):
    endings = []
    arranging = partial(stage_around, middle=middle)
    for killed in every_crash(tmp_path, arranging, _commit, only="^before (?!commit)"):
        rig, (before, draft) = killed.rig, killed.arranged
        assert rig.call("commit_draft", draft=draft["draft"])["status"] == "committed"
        assert rig.status_of(draft["run"]) == "active"
        endings.append(contents(rig))
        assert rig.roll_back(draft["run"])["status"] == "recovered"
        assert contents(rig) == {name: facts[-1] for name, facts in before.items()}
    assert all(each == endings[-1] for each in endings)


def test_the_repeat_can_be_killed_too(tmp_path):
    def half_deleted(rig):
        arranged = stage_around(rig, HALF_WAY["a tree deleted"])
        rig.restart()
        crash(rig, _commit, at=("before rmdir", 1))
        assert rig.call("list_effects", state="mismatched")["effects"]
        return arranged

    for each in every_crash(tmp_path, half_deleted, _commit, only="after commit"):
        each.rig.call("commit_draft", draft=each.arranged[1]["draft"])
        assert contents(each.rig) == {"a": b"old", "first": b"1", "last": b"1"}
