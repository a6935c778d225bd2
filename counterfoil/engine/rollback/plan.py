"""A rollback plan as it is stored."""

from dataclasses import dataclass, field
from typing import Literal, NotRequired, TypedDict

from counterfoil.ledger.payloads import Payloads
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import Change, LostBlob
from counterfoil.registry.contract.core import Verb
from counterfoil.support.errors import Failure
from counterfoil.support.values import JsonObject, fingerprint

Action = Literal[
    "restore", "compensate", "cancel", "stays", "keep", "uncertain", "conflict", "blocked"
]
UNDOING = ("restore", "compensate", "cancel")


class Part(TypedDict):
    """A file, a hunk or a row of an effect."""

    name: str
    reason: str


class PlanStep(TypedDict):
    """What a plan does with one effect."""

    effect: str
    tool: str
    summary: str
    action: Action
    detail: str
    command: NotRequired[str]
    """For an observed change: the command, or the client's tool, that made it."""
    subject: NotRequired[str]
    """The one file or folder that the effect changed, besides the folders above it."""
    verb: NotRequired[Verb]
    note: NotRequired[str]
    """With `verb`: what `detail` says besides."""
    redoes: NotRequired[str]
    """If undoing the effect redoes a call: that call's summary."""
    unchecked: NotRequired[bool]
    """The undo depends on earlier steps, so it can be checked only once they have run."""
    already_gone: NotRequired[bool]
    """The effect's work is gone, so the undo changes nothing."""
    left: NotRequired[list[Part]]
    """If only some of the effect is undone: the first of the parts that stay."""
    left_count: NotRequired[int]
    diff: NotRequired[str]
    """For a forced step: the diff from the current contents to those that will replace them."""
    overwrites: NotRequired[str]
    """For a forced step: a digest of all the later work, of which `diff` may show only samples."""
    status: NotRequired[
        Literal[
            "undone", "partly_undone", "compensated", "cancelled", "failed", "blocked", "skipped"
        ]
    ]
    """Set only in the report of a finished rollback."""


class PlanConflict(TypedDict):
    """Why an effect cannot be undone until someone makes a choice."""

    effect: str
    resources: list[str]
    reason: str
    changed_by: list[str]
    """Later effects on the same resources that the plan leaves in place."""
    forceable: bool
    redo_first: NotRequired[list[str]]
    """Later rollbacks that undid what this effect may have been built on, newest first."""
    parts: NotRequired[list[Part]]
    """The first of the parts that conflict."""
    part_count: NotRequired[int]
    divisible: NotRequired[bool]
    """If the later work is kept, the rest of the effect can still be undone."""
    settled: NotRequired[bool]
    """`Request.leave` names it, so it does not stop the plan."""


class Residue(TypedDict):
    """Something of an effect that stays behind after the rollback."""

    effect: str
    detail: str


class ChosenParts(TypedDict):
    """How an undo that is not simply whole was prepared, so that it is prepared alike again."""

    kept: list[str]
    named: list[str]
    forced: list[str]
    skips_conflicts: bool
    left: str | None
    """A digest of the parts that it leaves, if there are any."""


class NeighbouringRun(TypedDict):
    """Another run of the same caller at about the same time, which the plan leaves out."""

    run: str
    goal: str
    status: str


@dataclass
class Plan:
    """What a rollback would do. Its field names are stored, and so are the keys of its parts."""

    request: JsonObject
    """The fields of the `Request` that the plan answers."""
    run: str
    goal: str
    whole: bool
    """The plan covers the whole run, and so closes the run."""
    fenced: list[str]
    """The runs to fence: `run`, and then every other run that has an effect in the plan."""
    taken_back: int = 0
    """How many of the target's effects had been undone already."""
    steps: list[PlanStep] = field(default_factory=list)
    conflicts: list[PlanConflict] = field(default_factory=list)
    residue: list[Residue] = field(default_factory=list)
    forced: dict[str, str] = field(default_factory=dict)
    """For each forced effect, a digest of the later work that was agreed to be overwritten."""
    protected: dict[str, str] = field(default_factory=dict)
    """For each effect whose undo changes a protected path, a digest of that change."""
    concerns: list[str] = field(default_factory=list)
    """Phrases that say why the plan needs approval if no rule matches. For display only."""
    undoes_others_work: bool | None = None
    """Whether the plan undoes an effect that its requester did not make. `None` in format 1."""
    measures: dict[str, int] = field(default_factory=dict)
    resources: list[str] = field(default_factory=list)
    redone: list[str] = field(default_factory=list)
    """The calls that the plan redoes. Policy judges them as it judged the original calls."""
    neighbours: list[NeighbouringRun] = field(default_factory=list)
    bystanders: dict[str, list[str]] = field(default_factory=dict)
    """For each effect whose work is gone, the later effects that were ruled out as the cause."""
    left_out: list[str] = field(default_factory=list)
    """Hidden effects with no step: their work stays hidden, or the requester may not see them."""
    returned: list[str] = field(default_factory=list)
    """Effects that count as undone, but whose work has reappeared."""
    not_covered: list[str] = field(default_factory=list)
    """Sentences that name what changed during the run, and that no rollback reaches."""
    parts: dict[str, ChosenParts] = field(default_factory=dict)
    joined: list[str] = field(default_factory=list)
    """The effects that one write undoes together with the next effect on their resources."""
    conflicting_parts: dict[str, str] = field(default_factory=dict)
    """The reason for each, by name. It has many more than the conflicts list."""

    @property
    def in_part(self) -> set[str]:
        """The ids of the effects of which the plan undoes only some parts."""
        return {effect for effect, chosen in self.parts.items() if chosen["left"]}

    @property
    def left(self) -> dict[str, str]:
        """`Proposal.left`. The parts outside `only` have not been decided on, so do not count."""
        left: dict[str, str] = {
            step["effect"]: step["action"] for step in self.steps if step["action"] not in UNDOING
        }
        for effect in () if self.request["only"] else sorted(self.in_part):
            left[effect] = "conflict" if self.parts[effect]["skips_conflicts"] else "keep"
        return left

    @property
    def to_undo(self) -> list[str]:
        """The ids of the effects that the plan undoes, compensates or cancels, in order."""
        return [step["effect"] for step in self.steps if step["action"] in UNDOING]

    @property
    def is_stopped(self) -> bool:
        """Whether conflicts keep the plan from running.

        A `partial` plan is stopped only if its conflicts leave nothing to undo.
        """
        is_settled = all(conflict.get("settled") for conflict in self.conflicts)
        return not is_settled and not (self.request["partial"] and self.to_undo)


def load(payloads: Payloads, proposal: Proposal) -> Plan:
    """Read the plan that a proposal stands for. Raises a `Failure` if it is lost or pruned."""
    try:
        return Plan(**payloads.get_json(proposal.digest))
    except LostBlob as lost:
        raise Failure("expired", f"{proposal.id} is {lost}.", hint="Make a new plan.") from None


def digest_of_left(change: Change) -> str | None:
    """Return `ChosenParts.left` for a prepared undo."""
    return fingerprint(sorted(left.part.key for left in change.left)) if change.left else None


def undone_in_part(tx: LedgerTransaction, proposal: Proposal, plan: Plan) -> set[str]:
    """Return those of `plan.in_part` whose undos have been made. Their own state does not tell."""
    return {
        str(undo.intent.undoes)
        for undo in tx.effects.undoing_any(sorted(plan.in_part))
        if undo.run == proposal.own_run and undo.at >= proposal.created_at
        if undo.state is State.APPLIED
    }
