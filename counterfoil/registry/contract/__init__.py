"""The contract between the engine and a backend.

`core` is all that a simple backend has to understand. Each other file adds one optional thing:

- `blobs`: storage for saved copies that are too large for undo data.
- `history`: what a step can ask about other effects.
- `parts`: undoing only some of an effect.
- `situation`: who is making a call, and how far the engine has got with it.
- `policy_facts`: what policy should know of a change, besides its size.
- `relations`: how a change depends on things that it does not write.
- `draft_hints`: what keeps adding a step to a long draft cheap.
- `basis`: comparing the bases of steps that could not be tried.
- `attachments`: files that a call takes along.

The optional members of a backend itself, such as `check`, are in `registry/traits.py`.
"""

from counterfoil.registry.contract.attachments import SavedFile
from counterfoil.registry.contract.basis import ANY_BASIS, same_basis
from counterfoil.registry.contract.blobs import Blobs, LostBlob
from counterfoil.registry.contract.core import (
    AlreadyDone,
    Backend,
    Call,
    Change,
    Outcome,
    Plugin,
    Reading,
    Undo,
    UnitOfWork,
    Verdict,
)
from counterfoil.registry.contract.draft_hints import DraftHints, Shortcut, Ties
from counterfoil.registry.contract.history import History, Later, Recorded
from counterfoil.registry.contract.parts import Parts
from counterfoil.registry.contract.policy_facts import Concern, Implied, PolicyFacts
from counterfoil.registry.contract.relations import Relations
from counterfoil.registry.contract.situation import Situation

__all__ = [
    "ANY_BASIS",
    "AlreadyDone",
    "Backend",
    "Blobs",
    "Call",
    "Change",
    "Concern",
    "DraftHints",
    "History",
    "Implied",
    "Later",
    "LostBlob",
    "Outcome",
    "Parts",
    "Plugin",
    "PolicyFacts",
    "Reading",
    "Recorded",
    "Relations",
    "SavedFile",
    "Shortcut",
    "Situation",
    "Ties",
    "Undo",
    "UnitOfWork",
    "Verdict",
    "same_basis",
]
