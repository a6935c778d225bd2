"""The bundled manifests hold what moves money or runs code, and let the rest run at once."""

import pytest

from tests.harness.rig import step
from tests.tools.manifests.steps import roll_back, set_rules
from tests.tools.manifests.test_stripe import post

WORKFLOW = ".github/workflows/release.yml"


def reasons(held):
    assert held["status"] == "awaiting_approval", held
    return " ".join(held["approval_reasons"])


def payment(stripe, amount, currency="usd"):
    customer = post(stripe, "/customers", "name=Ana")[1]["id"]
    card = {"customer": customer, "payment_method": "pm_card_visa"}
    return {**card, "amount": amount, "currency": currency}


def test_a_charge_waits_for_a_person_who_is_told_the_amount(rig, stripe):
    set_rules(rig)
    held = rig.call("stripe_charge", **payment(stripe, 99_999_999))
    assert "999,999.99 USD" in reasons(held) and stripe.front.writes == []
    assert "999,999.99 USD" in rig.approve(held["draft"]).output
    assert [each["amount"] for each in stripe.all("charge")] == [99_999_999]
    assert roll_back(rig)["status"] == "recovered" and stripe.all("charge")[0]["refunded"]


def test_a_draft_does_not_get_a_charge_past_the_person(rig, stripe):
    set_rules(rig)
    held = rig.commit(step("stripe_charge", **payment(stripe, 5000, "jpy")))
    assert "5,000 JPY" in reasons(held) and stripe.front.writes == []


def test_a_rule_lets_small_charges_run_and_other_writes_need_none(rig, stripe):
    set_rules(
        rig, '[[policy]]\ntool = "stripe_charge"\nwhen = "args.amount <= 5000"\nthen = "allow"\n'
    )
    assert rig.call("stripe_create_customer", name="Bo")["status"] == "applied"
    assert rig.call("stripe_create_payment_intent", amount=9000, currency="eur")["result"]["id"]
    paid = rig.call("stripe_charge", **payment(stripe, 5000))["result"]["id"]
    assert "50.01 USD" in reasons(rig.call("stripe_charge", **payment(stripe, 5001)))
    assert "50.00 USD back" in reasons(rig.call("stripe_refund", payment_intent=paid))
    assert [(each["amount"], each["refunded"]) for each in stripe.all("charge")] == [(5000, False)]


@pytest.mark.slow
def test_the_default_branch_and_workflows_wait_and_other_commits_do_not(rig, repo):
    def put(path, branch):
        return repo.call("put_file", path=path, branch=branch, content="new", message="Change it")

    set_rules(rig)
    repo.put("a", b"old")
    repo.do("POST", "/branches", new_branch_name="trunk")
    held = put(WORKFLOW, "main")
    assert "default branch" in reasons(held) and "with its secrets" in reasons(held)
    assert "default branch" in reasons(
        repo.call("delete_file", path="a", branch="main", message="x")
    )
    for path in (WORKFLOW, ".gitea/workflows/a.yml", " .GitHub/actions/a/action.yml"):
        assert "with its secrets" in reasons(put(path, "trunk"))
    assert (repo.file(WORKFLOW), repo.file(WORKFLOW, "trunk"), repo.file("a")) == (
        None,
        None,
        b"old",
    )

    assert put("docs/workflows/a.md", "trunk")["status"] == "applied"
    repo.do("PATCH", "", default_branch="trunk")
    assert "trunk, the default branch" in reasons(put("b", "trunk"))
    assert (repo.file("docs/workflows/a.md", "trunk"), repo.file("b", "trunk")) == (b"new", None)


def test_only_a_rule_that_names_workflows_allows_one(rig, repo):
    repo.put("a", b"old")
    change = {"path": WORKFLOW, "branch": "main", "message": "Change it"}
    held = repo.call("put_file", content="one", **change)
    assert "with its secrets" in reasons(held) and repo.file(WORKFLOW) is None
    set_rules(rig, "\n".join(held["allow_with"]) + "\n")
    assert repo.call("put_file", content="two", **change)["status"] == "applied"
    assert repo.file(WORKFLOW) == b"two"
