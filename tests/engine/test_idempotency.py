from tests.support.outbox import eventually


def test_a_keyed_repeat_returns_the_first_outcome_across_runs_and_restarts(rig):
    rig.put("a", "x\n")
    first = rig.edit("a", "x", "xx", idempotency_key="k")
    rig.restart()
    again = rig.edit("a", "x", "xx", idempotency_key="k", run=rig.begin())
    assert again == {**first, "status": "duplicate"}
    assert rig.text("a") == "xx\n"


def test_a_key_with_other_arguments_is_refused(rig):
    rig.write("a", "1", idempotency_key="k")
    assert (
        rig.refused("write_file", path="a", content="2", idempotency_key="k").code == "key_reused"
    )
    assert rig.text("a") == "1"


def test_a_key_is_scoped_to_its_tool_and_its_caller(rig):
    rig.write("a", "1", idempotency_key="k")
    assert rig.call("create_directory", path="d", idempotency_key="k")["status"] == "applied"
    other = rig.another_agent(rig.root / "d")
    assert other.write("b", "2", idempotency_key="k")["status"] == "applied"


def test_the_key_of_an_undone_effect_does_not_repeat_it(rig):
    rig.roll_back(rig.write("a", "1", idempotency_key="k")["effect"])
    error = rig.refused("write_file", path="a", content="1", idempotency_key="k")
    assert error.code == "already_undone"
    assert not (rig.root / "a").exists()


def test_the_same_keyed_edit_from_two_servers_at_once_is_applied_once(rig):
    rig.put("a", "x\n")
    agents = [rig.another_agent(), rig.another_agent()]
    edits = [{"oldText": "x", "newText": "y"}]
    calls = [a.start("edit_file", path="a", edits=edits, idempotency_key="k") for a in agents * 4]
    results = [call.result() for call in calls]
    assert sorted(each["status"] for each in results) == ["applied"] + ["duplicate"] * 7
    assert len({each["effect"] for each in results}) == 1


def test_a_keyed_repeat_waits_for_the_call_in_flight(rig, outbox):
    outbox.inject("hold-a")
    first = rig.start("outbox_book", text="a", idempotency_key="k")
    eventually(lambda: rig.call("list_effects", state="in_flight")["effects"])
    second = rig.start("outbox_book", text="a", idempotency_key="k")
    outbox.heal("hold-a")
    assert first.result()["result"] == second.result()["result"] == {"ticket": "T1"}
    assert outbox.log == ["book a"]


def test_a_rejected_call_frees_its_key(rig, outbox):
    outbox.inject("refuse-a")
    assert rig.refused("outbox_book", text="a", idempotency_key="k").code == "rejected"
    outbox.heal("refuse-a")
    assert rig.call("outbox_book", text="a", idempotency_key="k")["status"] == "applied"


def test_a_key_that_was_answered_duplicate_is_never_sent_on_its_repeat(rig, outbox):
    outbox.inject("mute-x", "blind")
    assert rig.refused("outbox_book", text="x").code == "outcome_unknown"
    outbox.heal("mute-x", "blind")
    assert rig.call("outbox_book", text="x", idempotency_key="k")["status"] == "duplicate"
    rig.call("outbox_book", text="x", idempotency_key="k")
    assert outbox.log == ["book x"]


def test_a_key_that_joined_a_held_call_learns_its_outcome(rig, outbox):
    draft = rig.call("outbox_send", text="hi")["draft"]
    assert rig.call("outbox_send", text="hi", idempotency_key="k")["draft"] == draft
    rig.approve()
    assert rig.call("outbox_send", text="hi", idempotency_key="k")["status"] == "duplicate"


def test_an_unknown_effect_is_not_sent_blind_after_a_root_is_added(rig, outbox):
    outbox.inject("mute-x", "blind")
    assert rig.refused("outbox_book", text="x", idempotency_key="k").code == "outcome_unknown"
    rig.restart()
    (other := rig.folder / "other").mkdir()
    rig.another_agent(rig.root, other).raw("outbox_book", text="x", idempotency_key="k")
    assert outbox.log == ["book x"]
