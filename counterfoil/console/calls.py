"""The calls that the page's scripts make, and the endpoint that answers each."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from typing import Any

from counterfoil.engine.api import RESOLUTIONS, Api, Progress, Role
from counterfoil.engine.api.approvals import Review, Version
from counterfoil.engine.api.rollbacks import RollbackContext
from counterfoil.presentation import endpoints
from counterfoil.presentation.commits import commit_json
from counterfoil.presentation.details import details_json
from counterfoil.presentation.endpoints import (
    GLOB_CHARACTERS,
    ID,
    Endpoint,
    page_asked_for,
    unpaged,
)
from counterfoil.presentation.json_form import plain, to_json
from counterfoil.presentation.paging import EVERYTHING, FIRST_PAGE, Page
from counterfoil.presentation.stats import figures
from counterfoil.presentation.writes import work_json
from counterfoil.registry.tool import parameter, parameters
from counterfoil.support.arguments import Checker
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject

_ROWS = Page(limit=50, budget_characters=None)
_REASON = parameter("string", pattern=r"\S", maxLength=2000)
_ONE_ID = parameters({"id": ID})
_ONE_VERSION = parameters({"id": ID, "digest": ID})
_EFFECTS = parameter("array", items=parameter("string", minLength=1, maxLength=GLOB_CHARACTERS))
# This differs from the tool's schema. The page names each effect, of which there can be many more
# than a model would list, and only a person may ask for some of this.
_PLAN = parameters(
    {"target": ID},
    keep=_EFFECTS,
    only=_EFFECTS,
    force=_EFFECTS,
    leave=_EFFECTS,
    since=parameter("number"),
    other_runs=parameter("boolean"),
    current_definition=parameter("boolean"),
    uncertain=parameter("boolean"),
)


def _by_id(given: dict[str, Json], page: Page) -> JsonObject:
    return {"identifier": given.pop("id"), **given}


def _review_json(review: Review, page: Page) -> JsonObject:
    return to_json(review, shown={"shown": details_json(review.shown, page)})


def _context_json(context: RollbackContext, page: Page) -> JsonObject:
    return to_json(context, request={"request": context.request and asdict(context.request)})


_PULSE = Endpoint(lambda api: api.overview.pulse, parameters(), unpaged)
_INBOX = Endpoint(lambda api: api.overview.status, parameters(), unpaged)
_STATS = Endpoint(
    lambda api: api.maintenance.stats,
    parameters(),
    lambda stats, page: {"figures": list(figures(stats).values())},
)
_REVIEW = Endpoint(lambda api: api.approvals.review, _ONE_ID, _review_json, _by_id)
# Its bytes are sent as they are, so nothing presents them.
_ATTACHMENT = Endpoint(lambda api: api.details.attachment, _ONE_VERSION, lambda *_: {}, _by_id)
_APPROVE = Endpoint(
    lambda api: api.approvals.approve,
    _ONE_VERSION,
    work_json,
    lambda given, page: {"seen": Version(**given)},
    progress_of="id",
)
_DENY = Endpoint(
    lambda api: api.approvals.deny, parameters({"id": ID, "reason": _REASON}), unpaged, _by_id
)
_COMMIT = Endpoint(
    lambda api: api.drafts.commit_for_agent,
    _ONE_ID,
    commit_json,
    lambda given, page: {"draft": given["id"], "span": page.span},
    progress_of="id",
)
_RESOLVE = Endpoint(
    lambda api: api.outcomes.resolve,
    parameters(
        {"effect": ID, "verdict": parameter("string", enum=RESOLUTIONS), "reason": _REASON},
        result={},
    ),
    unpaged,
)
_PAUSE = Endpoint(
    lambda api: api.pauses.set,
    parameters({"paused": parameter("boolean")}, run=ID, tool=parameter("string", minLength=1)),
    unpaged,
)
_COMPARE = Endpoint(
    lambda api: api.rollbacks.overwrites,
    _PLAN,
    lambda found, page: {effect: plain(each) for effect, each in found.items()},
    endpoints.PLAN_ROLLBACK.keywords,
)
_CONTEXT = Endpoint(
    lambda api: api.rollbacks.context,
    parameters({"id": ID}, with_resources=parameter("boolean")),
    _context_json,
    _by_id,
)
_PARTS = Endpoint(
    lambda api: api.rollbacks.parts,
    parameters({"effect": ID}),
    lambda names, page: {"parts": names},
)

CALLS: dict[str, Endpoint[Any]] = {
    "pulse": _PULSE,
    "inbox": _INBOX,
    "stats": _STATS,
    "runs": endpoints.SEARCH_RUNS,
    "drafts": endpoints.LIST_DRAFTS,
    "show": endpoints.SHOW,
    "changes": endpoints.NET_CHANGE,
    "rows": endpoints.CHANGED_ROWS,
    "picture": endpoints.PICTURE,
    "history": endpoints.FILE_HISTORY,
    "review": _REVIEW,
    "attachment": _ATTACHMENT,
    "approve": _APPROVE,
    "deny": _DENY,
    "commit": _COMMIT,
    "discard": endpoints.DISCARD_DRAFT,
    "reconcile": endpoints.RECONCILE,
    "resolve": _RESOLVE,
    "pause": _PAUSE,
    "plan": replace(endpoints.PLAN_ROLLBACK, schema=_PLAN),
    "context": _CONTEXT,
    "parts": _PARTS,
    "compare": _COMPARE,
    "rollback": endpoints.ROLLBACK,
}
_PAGES = {
    "runs": _ROWS,
    "drafts": _ROWS,
    "changes": _ROWS,
    "rows": _ROWS,
    "history": _ROWS,
    "commit": FIRST_PAGE,
}
"""The calls that do not give everything."""
_CHECKERS = {name: Checker(name, endpoint.schema) for name, endpoint in CALLS.items()}


def roles_for(api: Api, name: str) -> list[Role]:
    """Return the roles that may make a call. An agent may make none, whatever the API allows it."""
    allowed = CALLS[name].roles(api) if name in CALLS else Role
    return [role for role in allowed if role is not Role.AGENT]


class Calls:
    """Answers the page's calls, and keeps the progress of long ones for `pulse` to report."""

    def __init__(self) -> None:
        self._progress: dict[str, tuple[int, int]] = {}

    async def call(self, api: Api, name: str, given: JsonObject) -> JsonObject | bytes:
        if name not in CALLS:
            raise Failure("not_found", "The page has no such call.")
        endpoint, arguments = CALLS[name], _CHECKERS[name].check(given)
        page = page_asked_for(arguments, _PAGES.get(name, EVERYTHING))
        subject = endpoint.progress_of and arguments[endpoint.progress_of]
        with self._recording_progress(subject) if subject else nullcontext() as progress:
            result = await endpoint.call(api, arguments, page, progress)
        if isinstance(result, bytes):
            return result
        document = endpoint.present(result, page)
        if endpoint is _PULSE:
            caller = api.caller
            you = {"name": caller.name, "roles": caller.roles} if caller.has_token else None
            return {**document, "progress": self._progress, "you": you}
        return document

    @contextmanager
    def _recording_progress(self, subject: str) -> Iterator[Progress]:
        try:
            yield lambda done, total: self._progress.update({subject: (done, total)})
        finally:
            self._progress.pop(subject, None)
