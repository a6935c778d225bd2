"""The engine's API: all that the server, the review page and the commands may use of it.

It is internal, and may change in any release. Operations are grouped by subject, as in
`api.drafts.commit(draft)`. Each subject's module also exports the types of its arguments and
results, and is imported only when it is first used, so that a command loads only what it needs.

An operation returns a typed value or raises `Failure`. An id may be given as any unique prefix.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from counterfoil.engine.api.access import roles_of
from counterfoil.engine.core import given_paths, projects
from counterfoil.engine.core.caller import Caller
from counterfoil.engine.core.choices import (
    DRAFT_STATUSES,
    EFFECT_STATES,
    RESOLUTIONS,
    RUN_STATUSES,
    Resolution,
)
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.projects import Origin, SeveralProjects
from counterfoil.engine.core.results import WHOLE, FieldGroup, Listing, Progress, Result, Span
from counterfoil.ledger.tokens import Role

if TYPE_CHECKING:
    from counterfoil.engine.api.approvals import Approvals
    from counterfoil.engine.api.changes import Changes
    from counterfoil.engine.api.checks import Checks
    from counterfoil.engine.api.details import DetailViews
    from counterfoil.engine.api.drafts import Drafts
    from counterfoil.engine.api.maintenance import Maintenance
    from counterfoil.engine.api.observations import Observations
    from counterfoil.engine.api.outcomes import Outcomes
    from counterfoil.engine.api.overview import Overview
    from counterfoil.engine.api.pauses import Pauses
    from counterfoil.engine.api.process import Process
    from counterfoil.engine.api.rollbacks import Rollbacks
    from counterfoil.engine.api.runs import Runs
    from counterfoil.engine.api.saved_contents import SavedContents
    from counterfoil.engine.api.tokens import Tokens
    from counterfoil.engine.api.tools import Tools

__all__ = [
    "DRAFT_STATUSES",
    "EFFECT_STATES",
    "RESOLUTIONS",
    "RUN_STATUSES",
    "WHOLE",
    "Api",
    "Caller",
    "FieldGroup",
    "Listing",
    "Origin",
    "PersonOpener",
    "Progress",
    "Resolution",
    "Result",
    "Role",
    "SeveralProjects",
    "Span",
    "roles_of",
]


class Api:
    """The engine as one caller sees it. `counterfoil.app` opens one."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def caller(self) -> Caller:
        """Who is making the requests."""
        return self._engine.caller

    def for_token(self, name: str, roles: Collection[Role]) -> "Api":
        """Return the API for the holder of a token, which must have been verified."""
        return Api(self._engine.for_token(name, roles))

    def through_client(self, client: str | None) -> "Api":
        """Return the API for requests that come through the named program."""
        return Api(replace(self._engine, caller=replace(self.caller, client=client)))

    def in_session(self, session: str | None) -> "Api":
        """Return the API for what happens in one of a client's conversations."""
        return Api(replace(self._engine, caller=replace(self.caller, session=session)))

    def in_all_projects(self) -> "Api":
        """Return a person's API in which `last` is the latest run of any project."""
        return Api(replace(self._engine, caller=replace(self.caller, means_all_projects=True)))

    async def in_project(self, place: str, *, required: bool) -> "Api":
        """Return a person's API whose lists and `last` are about one project.

        `place` is a folder in the project or, if the project is `required`, also its name. If no
        project is there and none is required, they are about all projects.
        """
        return Api(await projects.focus_on_project(self._engine, place, required=required))

    async def full_path(self, given: str, folder: str) -> str:
        """Return the absolute path that a person means, whose current folder is `folder`."""
        return await self._engine.ledger.read(lambda tx: given_paths.full_path(tx, given, folder))

    async def patterns(self, given: Sequence[str], folder: str) -> list[str]:
        """Return a person's ids, paths and globs, with relative ones starting at `folder`."""
        return await self._engine.ledger.read(lambda tx: given_paths.patterns(tx, given, folder))

    @cached_property
    def runs(self) -> "Runs":
        """Beginning and ending runs."""
        from counterfoil.engine.api.runs import Runs

        return Runs(self._engine)

    @cached_property
    def tools(self) -> "Tools":
        """Listing and calling the backends' tools."""
        from counterfoil.engine.api.tools import Tools

        return Tools(self._engine)

    @cached_property
    def observations(self) -> "Observations":
        """Recording what a client's own tools do."""
        from counterfoil.engine.api.observations import Observations

        return Observations(self._engine)

    @cached_property
    def drafts(self) -> "Drafts":
        """Staging, committing and discarding drafts."""
        from counterfoil.engine.api.drafts import Drafts

        return Drafts(self._engine)

    @cached_property
    def rollbacks(self) -> "Rollbacks":
        """Planning rollbacks and carrying them out."""
        from counterfoil.engine.api.rollbacks import Rollbacks

        return Rollbacks(self._engine)

    @cached_property
    def saved_contents(self) -> "SavedContents":
        """Restoring a file's earlier version, and erasing saved contents."""
        from counterfoil.engine.api.saved_contents import SavedContents

        return SavedContents(self._engine)

    @cached_property
    def approvals(self) -> "Approvals":
        """Reviewing, approving and denying work."""
        from counterfoil.engine.api.approvals import Approvals

        return Approvals(self._engine)

    @cached_property
    def outcomes(self) -> "Outcomes":
        """Reconciling and resolving unknown effects."""
        from counterfoil.engine.api.outcomes import Outcomes

        return Outcomes(self._engine)

    @cached_property
    def pauses(self) -> "Pauses":
        """Pausing and resuming writes."""
        from counterfoil.engine.api.pauses import Pauses

        return Pauses(self._engine)

    @cached_property
    def overview(self) -> "Overview":
        """Lists, and the ledger's overall status."""
        from counterfoil.engine.api.overview import Overview

        return Overview(self._engine)

    @cached_property
    def details(self) -> "DetailViews":
        """All that the ledger holds about one id."""
        from counterfoil.engine.api.details import DetailViews

        return DetailViews(self._engine)

    @cached_property
    def changes(self) -> "Changes":
        """Net changes, changed rows, and the history of a file."""
        from counterfoil.engine.api.changes import Changes

        return Changes(self._engine)

    @cached_property
    def tokens(self) -> "Tokens":
        """Managing and verifying tokens."""
        from counterfoil.engine.api.tokens import Tokens

        return Tokens(self._engine)

    @cached_property
    def maintenance(self) -> "Maintenance":
        """Statistics, verifying, pruning, export and import."""
        from counterfoil.engine.api.maintenance import Maintenance

        return Maintenance(self._engine)

    @cached_property
    def checks(self) -> "Checks":
        """Checking a configuration, and drills."""
        from counterfoil.engine.api.checks import Checks

        return Checks(self._engine)

    @cached_property
    def process(self) -> "Process":
        """A server's background work and health."""
        from counterfoil.engine.api.process import Process

        return Process(self._engine)


PersonOpener = Callable[[], AbstractAsyncContextManager[Api]]
"""Opens a new API for the person at this machine, with the current configuration and secrets."""
