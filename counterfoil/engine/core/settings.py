"""The parts of the configuration that govern the engine."""

from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from counterfoil.support.expressions import over
from counterfoil.support.network import header_values, web_address
from counterfoil.support.settings import Bytes, Seconds, Settings
from counterfoil.support.values import Json, fingerprint

AlertEvent = Literal[
    "awaiting_approval",
    "run_failed",
    "undo_failed",
    "outcome_unknown",
    "invariant_broken",
    "protected_changed",
]
MEASURES = ("files", "bytes", "rows", "protected")
"""The sizes of a change that rules and budgets can read. Backends report them."""
TOTALS = ("effects", *MEASURES)
"""What is added up for a run, a draft or a plan."""
_RUN_FIELDS = (*TOTALS, "id", "goal", "labels", "caller")
_CHANGE_FIELDS = (*TOTALS, "class", "resources", "concerns")
_CHECK_CONDITION = over("args", change=_CHANGE_FIELDS, run=_RUN_FIELDS)
_HOUR = 3600.0


class Rule(Settings):
    """One `[[policy]]` entry: what to do with the calls of `tool` for which `when` is true."""

    tool: str = "*"
    when: Annotated[str, _CHECK_CONDITION] | None = None
    then: Literal["allow", "stage", "approve", "deny"]
    reason: str | None = None
    delay: Seconds = 0
    approvers: int = Field(default=1, ge=1, le=5)

    @model_validator(mode="after")
    def _check_approvers(self) -> Self:
        if self.approvers > 1 and self.then != "approve":
            raise ValueError('approvers goes with then = "approve"')
        return self


class Budget(Settings):
    """One `[[budgets]]` entry: a limit on what the calls of `tool` may add up to in one run."""

    tool: str = "*"
    measure: Annotated[str, over("args", change=_CHANGE_FIELDS)] | None = None
    """An expression for how much a call spends. Without it, each call spends 1."""
    limit: float = Field(ge=0)
    then: Literal["approve", "deny"] = "approve"

    @property
    def name(self) -> str:
        """The name of the budget in messages, and in the stored totals of a run."""
        return f"{self.measure or 'calls'} of {self.tool}"


class Read(Settings):
    """The read call whose result an invariant checks."""

    tool: str
    arguments: dict[str, Json] = Field(default_factory=dict)


class Invariant(Settings):
    """One `[[invariants]]` entry: a read, and a condition that its result must meet."""

    name: str
    read: Read
    expect: Annotated[str, over("result")]
    always: bool = True
    """If false, the invariant is checked only for the runs that name it."""


def _webhook(url: str) -> str:
    return web_address(url, "https://alerts.example/hook")


class Alert(Settings):
    """One `[[alerts]]` entry: a command or a webhook, and the events to tell it of."""

    command: Annotated[list[str], Field(min_length=1)] | None = None
    webhook: Annotated[str, AfterValidator(_webhook)] | None = None
    headers: Annotated[dict[str, str], AfterValidator(header_values)] = Field(default_factory=dict)
    on: list[AlertEvent] | None = None

    @model_validator(mode="after")
    def _check_destination(self) -> Self:
        if (self.command is None) == (self.webhook is None):
            raise ValueError("give either a command or a webhook")
        return self


class Approvals(Settings):
    """The `[approvals]` section: how people are asked, and how long an approval lasts."""

    elicitation: bool = True
    notify: bool = True
    expire_after: Seconds = _HOUR


class Timing(Settings):
    """The `[timing]` section: how long drafts, scheduled effects and unknown outcomes may wait."""

    draft_expires_after: Seconds = 24 * _HOUR
    overdue_after: Seconds = _HOUR
    unknown_alert_after: Seconds = 300


class Retention(Settings):
    """The `[retention]` section: how long undo data is kept, and how much room it may take."""

    window: Seconds = 30 * 24 * _HOUR
    guaranteed: Seconds = 24 * _HOUR
    quota: Bytes = 5 * 1024**3

    @model_validator(mode="after")
    def _check_guarantee(self) -> Self:
        if "guaranteed" in self.model_fields_set and self.guaranteed > self.window:
            raise ValueError("guaranteed is longer than window")
        return self


class Rules(Settings):
    """All of the engine's settings."""

    policy: list[Rule] = Field(default_factory=list)
    budgets: list[Budget] = Field(default_factory=list)
    invariants: list[Invariant] = Field(default_factory=list)
    alerts: list[Alert] = Field(default_factory=list)
    approvals: Approvals = Field(default_factory=Approvals)
    timing: Timing = Field(default_factory=Timing)
    retention: Retention = Field(default_factory=Retention)

    def tool_globs(self) -> list[tuple[str, str]]:
        """Return the `tool` pattern of each rule and budget, as (name of the setting, pattern)."""
        return [
            *((f"policy[{at}].tool", rule.tool) for at, rule in enumerate(self.policy, 1)),
            *((f"budgets[{at}].tool", budget.tool) for at, budget in enumerate(self.budgets, 1)),
        ]

    @cached_property
    def reads_names(self) -> bool:
        """Whether a rule or a budget may look at the names of what a call changes."""
        sources = [rule.when for rule in self.policy] + [budget.measure for budget in self.budgets]
        return any("resources" in source for source in sources if source)

    @cached_property
    def policy_hash(self) -> str:
        """A digest of the rules and budgets, which is recorded with each intent."""
        return fingerprint([vars(entry) for entry in (*self.policy, *self.budgets)])
