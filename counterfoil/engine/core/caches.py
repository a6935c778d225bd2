"""What a process remembers between calls in order to save work. Losing it only costs time."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from counterfoil.engine.core.draft_cache import StepCache
from counterfoil.ledger.transactions import Definition


@dataclass
class RunTotals:
    """A run's totals, as far as this process has read its effects."""

    through: int = 0
    """The `seq` of the last effect that has been read."""
    totals: Counter[str] = field(default_factory=Counter)
    counted: set[str] = field(default_factory=set)
    """The counted effects that may yet get a new `seq` by being sent, and must not count twice."""


@dataclass(frozen=True)
class Caches:
    """The caches of one configuration. All of its callers share them."""

    drafts: StepCache = field(default_factory=StepCache)
    contexts: dict[tuple[str, str | None], Definition] = field(default_factory=dict)
    """The `Intent.context` definitions, by the names of the tool and the client."""
    spent: dict[str, RunTotals] = field(default_factory=dict)
    """The totals of runs, by the run's id."""
    latest_plan: dict[str, Any] = field(default_factory=dict)
    """By its id, what `engine/rollback/prepared_plans.py` keeps of the latest plan."""
