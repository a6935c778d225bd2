"""A refund and an onboarding, with a fault before and after each step and each compensation."""

from functools import partial

import pytest

from tests.harness.crashing import crash
from tests.harness.provider import Answer
from tests.tools.http.apis import latest
from tests.tools.http.stories import (
    KILL,
    MINUTE,
    ONBOARDING,
    ONBOARDING_TOOLS,
    REFUND,
    REFUND_TOOLS,
    approved_rollback,
    assert_accounted_for,
    live_until,
    persist,
)

LOSSES = ["drop_request", "drop_reply"]
REFUND_WRITES = [
    *("POST /refunds", "PATCH /accounts/ana", "POST /cancellations", "POST /notices"),
    *("POST /reinstatements", "PATCH /accounts/ana"),
]
ONBOARDING_WRITES = [
    *("POST /workspaces", "POST /workspaces/id1/roles", "POST /invitations", "PATCH /contacts/ana"),
    *("PATCH /contacts/ana", "DELETE /workspaces/id1/roles/id2", "DELETE /workspaces/id1"),
]


def stock(provider):
    provider.put("/accounts/ana", {"standing": "paid"})
    provider.put("/contacts/ana", {"stage": "lead"})


def lose(proxy, loss, writes, number):
    marker = writes[number].replace(" ", " /v1").encode() + b" "
    return getattr(proxy, loss)(marker, skip=writes[:number].count(writes[number]))


def test_a_repeated_refund_workflow_makes_one_refund(rig, api, proxy, provider):
    api(REFUND_TOOLS, 'timeout = "1s"')
    stock(provider)
    proxy.drop_reply(b"POST /v1/notices", hang=True)
    provider.on("GET /notices", Answer(200, {"data": []}), times=1)
    assert [each["status"] for each in persist(rig, REFUND)] == ["duplicate"] * 4
    assert provider.writes == REFUND_WRITES[:4]
    assert_accounted_for(rig, provider)


def test_onboarding_wound_up_around_the_users_work(rig, api, proxy, provider):
    api(ONBOARDING_TOOLS, 'timeout = "1s"')
    stock(provider)
    run = rig.begin("Onboard Acme")
    workspace, role, invitation = (each["effect"] for each in persist(rig, ONBOARDING[:3]))
    proxy.drop_reply(b"PATCH", hang=True)
    provider.on("PATCH .*", lambda r: provider.on("GET .*", Answer(503)) or provider.serve(r))
    assert rig.refused(ONBOARDING[3][0], **ONBOARDING[3][1]).code == "outcome_unknown"
    crm = latest(rig)["effect"]
    provider.heal()
    provider.put("/workspaces/id1/projects/p", {"name": "Launch"})

    plan = rig.call("plan_rollback", target=run)
    actions = [(each["effect"], each["action"]) for each in plan["steps"]]
    assert actions == [
        *((crm, "compensate"), (invitation, "stays"), (role, "compensate"), (workspace, "conflict"))
    ]
    assert "It holds the project Launch." in plan["conflicts"][0]["reason"]
    assert "--force" not in rig.cli("rollback", run, "--force", workspace, "--yes", exits=3).output
    assert provider.writes == ONBOARDING_WRITES[:4]

    report = rig.cli_json("rollback", run, "--partial", "--yes", exits=3)
    assert report["status"] == "partly_recovered"
    assert [each["effect"] for each in report["residue"]] == [invitation]
    assert provider.get("/contacts/ana") == {"stage": "lead"}
    assert provider.get("/workspaces/id1") and not provider.all("/workspaces/id1/roles")
    assert_accounted_for(rig, provider)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("number", range(len(REFUND_WRITES)))
def test_a_refund_survives_the_loss_of_any_message(rig, api, proxy, provider, loss, number):
    api(REFUND_TOOLS)
    stock(provider)
    fault, run = lose(proxy, loss, REFUND_WRITES, number), rig.begin()
    persist(rig, REFUND)
    assert approved_rollback(rig, run)["status"] == "partly_recovered"
    assert fault.struck and sorted(provider.writes) == sorted(REFUND_WRITES)
    assert provider.get("/accounts/ana") == {"standing": "paid"}
    assert_accounted_for(rig, provider)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("number", range(len(ONBOARDING_WRITES)))
@pytest.mark.slow
def test_onboarding_survives_the_loss_of_any_message(rig, api, proxy, provider, loss, number):
    api(ONBOARDING_TOOLS)
    stock(provider)
    fault, run = lose(proxy, loss, ONBOARDING_WRITES, number), rig.begin()
    persist(rig, ONBOARDING)
    # The last write deletes the workspace, which happens only if nobody has used it.
    used = number < len(ONBOARDING_WRITES) - 1
    if used:
        provider.put("/workspaces/id1/projects/p", {"name": "Launch"})
    assert approved_rollback(rig, run)["status"] == "partly_recovered"
    assert fault.struck
    assert sorted(provider.writes) == sorted(ONBOARDING_WRITES[: -1 if used else None])
    assert provider.get("/contacts/ana") == {"stage": "lead"}
    assert_accounted_for(rig, provider)


STORIES = {
    "refund": (REFUND_TOOLS, REFUND, REFUND_WRITES),
    "onboarding": (ONBOARDING_TOOLS, ONBOARDING, ONBOARDING_WRITES),
}


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize(
    ("story", "number"), [(name, n) for name, each in STORIES.items() for n in range(len(each[2]))]
)
@pytest.mark.slow
def test_a_story_survives_a_kill_around_any_write(rig, api, provider, story, number, moment):
    tools, calls, writes = STORIES[story]
    api(tools)
    stock(provider)
    compensating = number >= len(calls)
    crash(rig, partial(live_until, calls, number, moment), at=KILL)
    assert len(provider.writes) == number + (moment == "after")
    rig.let_pass(MINUTE)
    if not compensating:
        persist(rig, calls)
        assert provider.writes == writes[: len(calls)]
    for run in rig.call("list_runs")["runs"]:
        if not run["goal"].startswith("Roll back"):
            approved_rollback(rig, run["run"])
    assert sorted(provider.writes) == sorted(writes)
    assert_accounted_for(rig, provider)
