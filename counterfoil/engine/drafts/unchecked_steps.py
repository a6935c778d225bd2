"""Asking for approval again when an unchecked step turns out to need it for a new reason.

An unchecked step is prepared only during the commit, as is one whose preview was only a forecast.
An approval that was given before that covers only the reason that the preview showed.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.drafts.stored_steps import case_of
from counterfoil.engine.effects.step import Step
from counterfoil.engine.policy import admission, approval_requests
from counterfoil.engine.policy.admission import Held, Work
from counterfoil.engine.policy.evaluation import ApprovalNeed
from counterfoil.ledger.proposals import MidCommitHold
from counterfoil.ledger.steps import DraftStep
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import ANY_BASIS
from counterfoil.support.values import clip, fingerprint


class HeldForNewReason(Held):
    """A step needs approval for a reason that the draft's preview did not give."""

    def __init__(self, need: ApprovalNeed, position: int, finding: MidCommitHold) -> None:
        super().__init__(need)
        self._found = {str(position): finding}

    def record(self, tx: LedgerTransaction, identifier: str) -> None:
        """Store the finding on the draft, with a new digest so that earlier approvals are void."""
        draft = tx.proposals[identifier]
        self.need = self.need.also(approval_requests.need_of(draft))
        tx.proposals.update(
            draft,
            findings={**draft.findings, **self._found},
            digest=fingerprint([draft.digest, self._found]),
            approvals=[],
            question=None,
            asked=False,
        )


def hold_for_new_reasons(
    engine: Engine,
    tx: LedgerTransaction,
    work: Work,
    pairs: Sequence[tuple[DraftStep, Step | None]],
) -> None:
    """Raise `HeldForNewReason` if an unchecked step needs approval that was not asked for yet.

    `pairs` has one item for each of `work.calls`: the stored step, and its `Step` if that has been
    prepared.
    """
    assert work.proposal is not None
    for (stored, step), case in zip(pairs, work.calls, strict=True):
        if step is None or not (stored.unchecked or stored.basis.startswith(ANY_BASIS)):
            continue
        previewed = {concern.name for concern in case_of(stored, {}, None).concerns}
        is_new = "protected" in case.measures or not all(
            concern.name in previewed
            or (concern.foretold_by and re.search(concern.foretold_by, stored.reason or ""))
            for concern in case.concerns
        )
        if stored.reason and not is_new:
            continue
        (ruling,), need, _ = admission.evaluate_policy(engine, tx, replace(work, calls=[case]))
        # The whole text is compared because that is what the person agreed to. The same rule can
        # give another reason, such as a larger total, and a difference only means asking again.
        was_shown = ruling.reason == stored.reason and not ruling.other_holds
        if ruling.action != "approve" or was_shown:
            continue
        basis = fingerprint([case.arguments, step.change.basis, case.change["concerns"]])
        shown = work.proposal.findings.get(str(stored.position))
        # A call whose forecast was admitted is held for what it then turns out to do.
        asked = () if stored.unchecked else approval_requests.need_of(work.proposal).reasons
        if shown["basis"] != basis if shown else ruling.reason not in asked:
            summary = clip(step.change.summary, 300)
            finding = MidCommitHold(basis=basis, summary=summary, reason=ruling.reason)
            raise HeldForNewReason(need, stored.position, finding)
