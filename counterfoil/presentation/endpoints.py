"""Calling an operation of the API with JSON arguments, as the server and the review page do.

The endpoints here are those that both offer. Each defines its others beside its own table.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from counterfoil.engine.api import (
    DRAFT_STATUSES,
    RUN_STATUSES,
    Api,
    Progress,
    Result,
    Role,
    roles_of,
)
from counterfoil.engine.api.changes import Work
from counterfoil.engine.api.overview import RunSearch
from counterfoil.engine.api.rollbacks import Request
from counterfoil.presentation.changes import history_json, net_change_json, rows_json
from counterfoil.presentation.details import details_json, wanted_by
from counterfoil.presentation.json_form import to_json
from counterfoil.presentation.lists import drafts_json, runs_json
from counterfoil.presentation.paging import Page
from counterfoil.presentation.rollbacks import rollback_json
from counterfoil.presentation.runs import reconciliation_json
from counterfoil.registry.tool import parameter, parameters
from counterfoil.support.values import Json, JsonObject

T = TypeVar("T")

Keywords = Callable[[dict[str, Json], Page], JsonObject]
"""Turns checked JSON arguments into the keyword arguments of an operation."""

GLOB_CHARACTERS = 1000
ID = parameter("string", maxLength=100)
PAGING = {
    "limit": parameter("integer", minimum=1, maximum=1000),
    "cursor": parameter("string", maxLength=100),
}


def _as_given(arguments: dict[str, Json], page: Page) -> JsonObject:
    return arguments


def unpaged(result: Result, page: Page) -> JsonObject:
    """Present a result that has no long list and no advice."""
    return to_json(result)


@dataclass(frozen=True)
class Endpoint(Generic[T]):
    """An operation of the API, with the schema of its arguments and the JSON of its result."""

    operation: Callable[[Api], Callable[..., Awaitable[T]]]
    """Picks the operation, as in `lambda api: api.runs.begin`."""
    schema: JsonObject
    present: Callable[[T, Page], JsonObject]
    keywords: Keywords = _as_given
    progress_of: str | None = None
    """For an operation that reports progress: the argument that holds the id of its subject."""

    def roles(self, api: Api) -> tuple[Role, ...]:
        """Return the roles for which the API allows the operation."""
        return roles_of(self.operation(api))

    async def call(
        self, api: Api, arguments: JsonObject, page: Page, progress: Progress | None = None
    ) -> T:
        """Call the operation with arguments that have been checked against the schema."""
        own = {name: value for name, value in arguments.items() if name not in PAGING}
        reporting = {"progress": progress} if self.progress_of else {}
        return await self.operation(api)(**self.keywords(own, page), **reporting)


def page_asked_for(arguments: JsonObject, default: Page) -> Page:
    """Apply a call's `limit` and `cursor` to a front end's usual page."""
    limit, cursor = arguments.get("limit", default.limit), arguments.get("cursor") or None
    return replace(default, limit=limit, cursor=cursor)


def listed(arguments: JsonObject, page: Page) -> JsonObject:
    """The `Keywords` of a list."""
    return {**arguments, "before": page.cursor, "limit": page.limit}


def _patterns(description: str) -> JsonObject:
    pattern = parameter("string", minLength=1, maxLength=GLOB_CHARACTERS)
    return parameter("array", description, items=pattern, maxItems=1000)


def _searched(given: dict[str, Json], page: Page) -> JsonObject:
    search = RunSearch(*(given.pop(name, None) for name in ("search", "path", "project")))
    return listed({**given, "search": search}, page)


def _with_work(given: dict[str, Json], page: Page) -> JsonObject:
    work = Work(given.pop("target"), only=given.pop("only", ()))
    return {**given, "work": work}


_PATH = parameter("string", minLength=1, maxLength=4096)

_RUN_FILTERS = {
    "status": parameter("string", enum=RUN_STATUSES),
    "label": parameter("string", "A label's value, or name=value."),
    "search": parameter("string", "Words in a goal or a path.", maxLength=500),
}
LIST_RUNS = Endpoint(
    lambda api: api.overview.runs, parameters(None, **_RUN_FILTERS, **PAGING), runs_json, _searched
)
SEARCH_RUNS = replace(
    LIST_RUNS, schema=parameters(None, **_RUN_FILTERS, path=_PATH, project=_PATH, **PAGING)
)
NET_CHANGE = Endpoint(
    lambda api: api.changes.net,
    parameters({"target": ID}, only=_patterns("Just these paths, tables or globs."), **PAGING),
    net_change_json,
    _with_work,
)
CHANGED_ROWS = Endpoint(
    lambda api: api.changes.rows,
    parameters({"target": ID}, table=_PATH, plan=ID, **PAGING),
    rows_json,
    lambda given, page: {**_with_work(given, page), "span": page.span},
)
PICTURE = Endpoint(
    lambda api: api.changes.picture,
    parameters(
        {"target": ID, "path": _PATH, "side": parameter("string", enum=["before", "after"])}
    ),
    # Its bytes are sent as they are, so nothing presents them.
    lambda *_: {},
    _with_work,
)
FILE_HISTORY = Endpoint(
    lambda api: api.changes.history, parameters({"path": _PATH}, **PAGING), history_json, listed
)
LIST_DRAFTS = Endpoint(
    lambda api: api.overview.drafts,
    parameters(status=parameter("string", enum=DRAFT_STATUSES), **PAGING),
    drafts_json,
    listed,
)
SHOW = Endpoint(
    lambda api: api.details.show,
    parameters(
        {"id": ID},
        wait_seconds=parameter("number", "Wait for work or approval, up to 45.", minimum=0),
        **PAGING,
    ),
    details_json,
    lambda given, page: {"identifier": given.pop("id"), **given, **wanted_by(page)},
)
DISCARD_DRAFT = Endpoint(lambda api: api.drafts.discard, parameters({"draft": ID}), unpaged)
RECONCILE = Endpoint(
    lambda api: api.outcomes.reconcile,
    parameters(target=parameter("string", "A run or effect. Default: all.", maxLength=100)),
    reconciliation_json,
)
PLAN_ROLLBACK = Endpoint(
    lambda api: api.rollbacks.plan,
    parameters(
        {"target": {**ID, "description": "An id, or last."}},
        only=_patterns("Undo just these: effect ids, or paths and globs."),
        keep=_patterns("Leave these in place."),
        force=_patterns("Overwrite later edits to these. Needs a person."),
        since=parameter(
            "string",
            "10m, or a time. With last, all your runs.",
            maxLength=100,
        ),
        partial=parameter("boolean", "Undo all but what conflicts."),
    ),
    rollback_json,
    lambda given, page: {"request": Request(**given)},
)
ROLLBACK = Endpoint(
    lambda api: api.rollbacks.carry_out, parameters({"plan": ID}), rollback_json, progress_of="plan"
)
