"""What effects outside a plan mean for one that it undoes."""

from collections import defaultdict
from collections.abc import Container, Sequence

from counterfoil.engine.authority import name_if_foreign
from counterfoil.ledger.book import Book
from counterfoil.ledger.effects import Effect
from counterfoil.ledger.states import STANDING, UNSETTLED
from counterfoil.registry.contract import Change
from counterfoil.registry.resources import Resource
from counterfoil.registry.values import clip


class LaterWork:
    """An effect is *hidden* if a later one has removed its work, so that its undo finds nothing
    to do. Undoing the later one then brings that work back, and both plans have to say so."""

    def __init__(self, book: Book, selected: Container[str]) -> None:
        self._book = book
        self._selected = selected
        self._hidden: dict[str, dict[str, list[Effect]]] = {}

    def seen_in(self, book: Book) -> "LaterWork":
        """For a later transaction. Each run's entries are still read only once."""
        self._book = book
        return self

    def built_on(self, effect: Effect, resources: Sequence[Resource]) -> list[Effect]:
        return [
            each
            for each in self._book.effects.overlapping(resources, effect.seq)
            if each.state in (*STANDING, *UNSETTLED)
            and each.id not in self._selected
            and not (each.intent.undoes or each.intent.idle)
        ]

    def named(self, effect: Effect) -> str:
        if foreign := name_if_foreign(self._book, effect):
            return foreign
        return f"{effect.id} of {effect.run} ({clip(effect.intent.summary, 80)})"

    def hiding(self, effect: Effect, undo: Change) -> list[Effect]:
        found_gone = (undo.idle or undo.partly_idle) and not effect.intent.idle
        return self.built_on(effect, effect.intent.resources) if found_gone else []

    def residue(self, effect: Effect, undo: Change) -> list[str]:
        gone = "Nothing of it is" if undo.idle else "Part of it is not"
        hidden_by = [
            f"{gone} left in place, but {self.named(later)} acted on it since, and that stays. "
            "Rolling that back can bring this back."
            for later in self.hiding(effect, undo)[:1]
        ]
        return hidden_by + [
            f"It can bring back the work of {self.named(earlier)}, which was rolled back while "
            "this hid it. No rollback removes that again."
            for earlier in self._hidden_in(effect.run).get(effect.id, ())
        ]

    def _hidden_in(self, run: str) -> dict[str, list[Effect]]:
        if run not in self._hidden:
            found = defaultdict(list)
            for by, effect in self._book.effects.hidden(run):
                found[by].append(effect)
            self._hidden[run] = found
        return self._hidden[run]
