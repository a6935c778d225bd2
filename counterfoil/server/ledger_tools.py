"""The tools that the server adds to the backends': those for runs, drafts and rollbacks."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from counterfoil.engine.api import EFFECT_STATES, Api
from counterfoil.engine.api.drafts import CommitReport
from counterfoil.engine.api.overview import EffectFilter
from counterfoil.engine.api.rollbacks import Request, RollbackResult
from counterfoil.presentation import endpoints
from counterfoil.presentation.commits import commit_json
from counterfoil.presentation.drafts import draft_json
from counterfoil.presentation.endpoints import (
    GLOB_CHARACTERS,
    ID,
    PAGING,
    Endpoint,
    listed,
    unpaged,
)
from counterfoil.presentation.lists import effects_json
from counterfoil.presentation.paging import FIRST_PAGE
from counterfoil.presentation.runs import run_ended_json
from counterfoil.registry.tool import READ, EffectClass, Profile, Tool, parameter, parameters

INSTRUCTIONS = """\
Counterfoil records every write before it happens, so that it can be undone without losing \
anyone's later edits. Changes made through other tools or a shell are not recorded.
1. Call begin_run with your goal before a task that writes. Pass its run to each write.
2. Call checkpoint before a risky step, with notes on your plan.
3. For a change of several steps, call stage_draft, check the preview, then commit_draft. If \
a step fails, those before it are rolled back, unless one of them cannot be.
4. Call end_run when you finish or give up.
Some calls wait for a person's approval. You cannot give it: tell the person, offer \
open_review, and stop.
To undo, call plan_rollback with a run, checkpoint or effect, read the plan, then call rollback. \
Never undo by rewriting files from memory. If a reply was lost, look with list_effects before \
repeating the write, or repeat it with the same idempotency_key. When a result has `next`, do \
what it says."""
LEAN_INSTRUCTIONS = """\
Counterfoil records what your own editor and shell change, as one run for each prompt, so that it \
can be undone without losing anyone's later edits. To undo, call plan_rollback with a run, an \
effect or `last`, read the plan, then call rollback. Never undo by rewriting files from memory. \
Some calls wait for a person's approval. You cannot give it: tell the person, offer open_review, \
and stop. When a result has `next`, do what it says."""

_NOTES = parameter("string", maxLength=8000)
_STEP = parameters(
    {"tool": parameter("string"), "arguments": parameter("object")},
    id=parameter("string"),
    depends_on=parameter("array", "Ids of earlier steps."),
)
CHANGES_ONLY_THE_LEDGER = Profile(EffectClass.READ, destructive=False)


@dataclass(frozen=True)
class LedgerTool:
    """A tool as a model sees it, and the endpoint that answers its calls."""

    name: str
    description: str
    endpoint: Endpoint[Any]
    profile: Profile = READ
    report: Callable[[Api, str], Awaitable[CommitReport | RollbackResult]] | None = None
    """For work that may outlast its call: says where the work on an id stands."""

    @property
    def tool(self) -> Tool:
        return Tool(self.name, self.description, self.endpoint.schema, self.profile)

    def beside(self, offered: Sequence[Tool]) -> Tool:
        """Return the tool. One that makes or undoes calls reaches the outside world if they do."""
        acts = self.profile.effect_class is not EffectClass.READ
        if acts and any(tool.profile.open_world for tool in offered):
            return replace(self.tool, profile=replace(self.profile, open_world=True))
        return self.tool


_BEGIN_RUN = Endpoint(
    lambda api: api.runs.begin,
    parameters(
        {"goal": parameter("string", minLength=1, maxLength=2000)},
        notes=_NOTES,
        owner=parameter("string", "Who to tell if it goes wrong.", maxLength=200),
        labels=parameter(
            "object",
            "Such as model and release.",
            additionalProperties=parameter("string", maxLength=200),
            propertyNames={"maxLength": 50},
            maxProperties=20,
        ),
        invariants=parameter("array", "Names from the configuration."),
    ),
    unpaged,
)
_CHECKPOINT = Endpoint(
    lambda api: api.runs.checkpoint,
    parameters({"run": ID, "label": parameter("string", maxLength=200)}, notes=_NOTES),
    unpaged,
)
_END_RUN = Endpoint(
    lambda api: api.runs.end,
    parameters(
        {"run": ID, "outcome": parameter("string", enum=["completed", "failed"])},
        summary=parameter("string", maxLength=2000),
    ),
    run_ended_json,
)
_STAGE_DRAFT = Endpoint(
    lambda api: api.drafts.stage,
    parameters(
        {"steps": parameter("array", items=_STEP, minItems=1, maxItems=10_000)},
        draft=parameter("string", "Add to this draft.", maxLength=100),
        run=ID,
    ),
    draft_json,
    lambda given, page: {**given, "limit": page.limit},
)
_COMMIT_DRAFT = Endpoint(
    lambda api: api.drafts.commit,
    parameters(
        {"draft": ID},
        on_failure=parameter(
            "string",
            "For the steps already done if one fails. Default: rollback.",
            enum=["rollback", "keep"],
        ),
    ),
    commit_json,
    lambda given, page: {**given, "span": page.span},
    progress_of="draft",
)
_LIST_EFFECTS = Endpoint(
    lambda api: api.overview.effects,
    parameters(
        run=ID,
        state=parameter("string", enum=EFFECT_STATES),
        tool=parameter("string", maxLength=GLOB_CHARACTERS),
        resource=parameter("string", "A path or glob.", maxLength=GLOB_CHARACTERS),
        since=parameter("string", "ISO 8601."),
        until=parameter("string", "ISO 8601."),
        **PAGING,
    ),
    effects_json,
    lambda given, page: listed({"where": EffectFilter(**given)}, page),
)
_PLAN_ROLLBACK = replace(
    endpoints.PLAN_ROLLBACK,
    keywords=lambda given, page: {"when": given.pop("since", None), "request": Request(**given)},
)
OPEN_REVIEW = Endpoint(
    # The engine only expands the id. The handler then opens the page at it.
    lambda api: api.overview.full_id,
    parameters(id=parameter("string", "Default: all that waits.", maxLength=100)),
    lambda identifier, page: {"id": identifier},
    lambda given, page: {"given": given["id"]},
)

LEDGER_TOOLS = (
    LedgerTool(
        "begin_run",
        "Start a run: writes that can be rolled back together.",
        _BEGIN_RUN,
        CHANGES_ONLY_THE_LEDGER,
    ),
    LedgerTool(
        "checkpoint",
        "Mark a point in a run to roll back to. Put your objective, plan and next step in notes.",
        _CHECKPOINT,
        CHANGES_ONLY_THE_LEDGER,
    ),
    LedgerTool(
        "end_run",
        "End a run. It can still be rolled back.",
        _END_RUN,
        CHANGES_ONLY_THE_LEDGER,
    ),
    LedgerTool(
        "stage_draft",
        "Stage write calls as a draft and preview them. Later steps, and reads given the draft, "
        'see earlier steps. The value {"$from": "STEP_ID.field"} takes an earlier step\'s result.',
        _STAGE_DRAFT,
        CHANGES_ONLY_THE_LEDGER,
    ),
    LedgerTool(
        "commit_draft",
        "Make a draft real, unless it is stale. An irreversible step stays so. Safe to repeat.",
        _COMMIT_DRAFT,
        Profile(
            EffectClass.REVERSIBLE,
            "rolling the draft back, as far as its steps' own classes allow",
            "each step is read back",
            idempotent=True,
        ),
        report=lambda api, draft: api.drafts.commit_report(draft, FIRST_PAGE.span),
    ),
    LedgerTool(
        "discard_draft",
        "Drop a draft that is not committed.",
        endpoints.DISCARD_DRAFT,
        CHANGES_ONLY_THE_LEDGER,
    ),
    LedgerTool("list_drafts", "List drafts, newest first.", endpoints.LIST_DRAFTS),
    LedgerTool(
        "plan_rollback",
        "Work out how to undo a run, a draft, an effect or all since a checkpoint, keeping "
        "other people's later edits. Lists conflicts and what would stay behind. To redo, name "
        "a rollback's own run.",
        _PLAN_ROLLBACK,
    ),
    LedgerTool(
        "rollback",
        "Carry out a plan from plan_rollback. Its compensations are final. Safe to repeat.",
        endpoints.ROLLBACK,
        Profile(
            EffectClass.REVERSIBLE,
            "rolling back the run that it returns, except for compensations",
            "each undo is read back",
            idempotent=True,
        ),
        report=lambda api, plan: api.rollbacks.report(plan),
    ),
    LedgerTool(
        "reconcile",
        "Find out from evidence whether unknown effects happened.",
        endpoints.RECONCILE,
    ),
    LedgerTool(
        "open_review",
        "Open the page where the person can approve, deny and roll back, in their browser.",
        OPEN_REVIEW,
    ),
    LedgerTool("list_runs", "List runs, newest first.", endpoints.LIST_RUNS),
    LedgerTool(
        "list_effects",
        "List recorded writes, newest first. Use it to learn whether a call went through.",
        _LIST_EFFECTS,
    ),
    LedgerTool(
        "show",
        "Show a run, effect, checkpoint, draft or plan. For more diff, pass diff_cursor as cursor.",
        endpoints.SHOW,
    ),
)
TOOLS = tuple(own.tool for own in LEDGER_TOOLS)
