"""Finding the later effects that a plan leaves in place, and that bear on one of its undos."""

from collections.abc import Container, Mapping, Sequence

from counterfoil.engine.effects.undo_chain import lineage
from counterfoil.engine.policy.permissions import name_if_foreign
from counterfoil.engine.rollback.renamed_paths import with_former_keys
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.states import STANDING, UNSETTLED
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import AlreadyDone, Change
from counterfoil.registry.resources import Resource
from counterfoil.support.values import clip


def finds_gone(effect: Effect, undo: Change) -> bool:
    """Whether an undo finds that some or all of its effect's work is gone already."""
    return undo.already_done in (AlreadyDone.PARTLY, AlreadyDone.WHOLLY) and not effect.intent.idle


class LaterEffects:
    """Looks up later effects that are not among the `selected` ones.

    `ruled_out` has the same contents as `Plan.bystanders`.
    """

    def __init__(
        self,
        tx: LedgerTransaction,
        selected: Container[str],
        ruled_out: Mapping[str, Sequence[str]],
    ) -> None:
        self._tx = tx
        self._selected = selected
        self._ruled_out = ruled_out

    def calls_on(self, effect: Effect, resources: Sequence[Resource]) -> list[Effect]:
        """Return the later calls that changed these resources, or may have, newest first."""
        return [
            later
            for later in self._tx.effects.overlapping(resources, effect.seq)
            if later.state in (*STANDING, *UNSETTLED)
            and later.id not in self._selected
            and not (later.intent.undoes or later.intent.idle)
        ]

    def rollbacks_beneath(self, effect: Effect, resources: Sequence[Resource]) -> list[str]:
        """Return the runs that have since undone earlier calls on these resources, newest first."""
        runs = (
            later.run
            for later in self._tx.effects.overlapping(resources, effect.seq)
            if later.intent.undoes and later.state in STANDING and not later.intent.idle
            if len(chain := lineage(self._tx, later)) % 2 == 0 and chain[-1].seq < effect.seq
        )
        return [] if effect.intent.undoes else list(filter(self._tx.can_see, dict.fromkeys(runs)))

    def describe(self, effect: Effect) -> str:
        """Name an effect in a message, without details that the caller may not see."""
        if foreign := name_if_foreign(self._tx, effect):
            return foreign
        return f"{effect.id} of {effect.run} ({clip(effect.intent.summary, 80)})"

    def hiding(self, effect: Effect, undo: Change) -> list[Effect]:
        """Return the later effects that may have removed the work that an undo finds gone."""
        # A lineage of even length means that this undo is a redo, which has no work to find.
        if not finds_gone(effect, undo) or len(own_chain := lineage(self._tx, effect)) % 2 == 0:
            return []
        found: dict[str, Effect] = {}
        resources = with_former_keys(self._tx, undo.resources, effect.seq)
        resources.update(effect.intent.resources)
        for later in self._tx.effects.overlapping(resources, effect.seq, most=2**62):
            if later.state not in (*STANDING, *UNSETTLED) or later.intent.idle:
                continue
            chain = lineage(self._tx, later)
            # Skip the undos and redos of a later call: the call's own state accounts for them.
            is_relevant = chain[-1] is later or chain[-1].seq < own_chain[-1].seq
            if is_relevant and not any(link.id in self._selected for link in chain):
                found.update((link.id, link) for link in chain[::2])
        ruled_out = self._ruled_out.get(effect.id, ())
        return [later for later in found.values() if later.id not in ruled_out]

    def residue(self, undo: Change, hiding: Sequence[Effect]) -> list[str]:
        """Return the sentence that tells a person about hidden work, if any effect hides it."""
        subject = "This change" if undo.changes_nothing else "Part of this change"
        return [
            f"{subject} was already gone. A later effect, {self.describe(later)}, changed the same "
            "thing and stays. If rolling that effect back restores this change, this change is "
            "undone again."
            for later in hiding[:1]
        ]
