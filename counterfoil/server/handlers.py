"""Answering MCP requests by calling the engine's API."""

import json
import logging
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NoReturn, Protocol

from anyio.abc import TaskGroup
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.auth.middleware.auth_context import get_access_token

from counterfoil import __version__
from counterfoil.engine.api import Api, Role, roles_of
from counterfoil.presentation.endpoints import page_asked_for
from counterfoil.presentation.paging import FIRST_PAGE
from counterfoil.presentation.writes import work_json
from counterfoil.registry.contract import Reading
from counterfoil.server import ledger_tools, truncation
from counterfoil.server.client_roots import ClientRoots
from counterfoil.server.elicitation import ApprovalDialog, Context, Work
from counterfoil.server.ledger_tools import LedgerTool
from counterfoil.server.long_work import heartbeat, run_in_background
from counterfoil.server.open_calls import OpenCalls
from counterfoil.server.prompts import Prompts
from counterfoil.server.sdk_shim import SdkServer
from counterfoil.server.tool_list_changes import ToolListChanges
from counterfoil.server.tool_listing import describe
from counterfoil.support import tracing
from counterfoil.support.arguments import Checker
from counterfoil.support.errors import Failure
from counterfoil.support.programs import Programs
from counterfoil.support.values import JsonObject, clip, encodable

log = logging.getLogger(__name__)

_ERROR_CHARACTERS = 20_000
_OLDER_NAMES = {"read_file": "read_text_file"}
"""Names that the reference filesystem server has deprecated. They work, but are not listed."""


class ReviewPage(Protocol):
    """The review page, as the tool `open_review` needs it."""

    async def open(
        self, background: TaskGroup, subject: str | None, programs: Programs
    ) -> JsonObject:
        """Get the person to the page, starting it among these tasks if it is not running."""


def build(
    api: Api,
    background: TaskGroup,
    page: ReviewPage,
    *,
    for_team: bool,
    roots: ClientRoots | None = None,
) -> Server[Any]:
    """Build the MCP server. With `for_team`, each request acts as the holder of its token.

    With `roots`, calls go to the API that is opened on the client's roots.
    """

    def api_of_caller() -> Api:
        return _for_the_token(api) if for_team else roots.api if roots else api

    changes = ToolListChanges(background)
    handlers = _Handlers(api, api_of_caller, background, changes, page)
    prompts = Prompts(api_of_caller)
    is_lean = api.tools.is_observing and api.tools.hides("begin_run")
    server = SdkServer(
        "counterfoil",
        version=__version__,
        instructions=ledger_tools.LEAN_INSTRUCTIONS if is_lean else ledger_tools.INSTRUCTIONS,
        on_list_tools=handlers.list_tools,
        on_call_tool=roots.before(handlers.call_tool, _error) if roots else handlers.call_tool,
        on_list_prompts=prompts.listing,
        on_get_prompt=roots.before(prompts.get, _refuse) if roots else prompts.get,
        on_subscriptions_listen=changes.listen if api.tools.may_change else None,
    )
    if roots:
        method = "notifications/roots/list_changed"
        server.add_notification_handler(method, types.NotificationParams, roots.changed)
    if api.tools.may_change:
        server.tools_may_change = True
        api.tools.on_change(changes.changed)
    if not tracing.is_on():
        server.remove_tracing()
    return server


def _for_the_token(api: Api) -> Api:
    if (token := get_access_token()) is None:
        raise MCPError(types.INVALID_REQUEST, "The request came with no token.")
    return api.for_token(token.client_id, [Role(scope) for scope in token.scopes])


class _Handlers:
    def __init__(
        self,
        api: Api,
        api_of_caller: Callable[[], Api],
        background: TaskGroup,
        changes: ToolListChanges,
        page: ReviewPage,
    ) -> None:
        self._review_page = page
        self._api_of_caller = api_of_caller
        self._changes = changes
        self._open_calls = OpenCalls()
        self._background = background
        shown = [own for own in ledger_tools.LEDGER_TOOLS if not api.tools.hides(own.name)]
        self._own = {own.name: own for own in shown}
        self._checkers = {own.name: Checker(own.name, own.endpoint.schema) for own in shown}

    def _roles_for(self, api: Api, name: str) -> tuple[Role, ...]:
        own = self._own.get(name)
        return own.endpoint.roles(api) if own else roles_of(api.tools.call)

    async def list_tools(self, context: Context, params: object) -> types.ListToolsResult:
        api = self._api_of_caller()
        offered = await api.tools.offered()
        if api.tools.may_change:
            self._changes.listed_by(context)
        tools = [
            describe(tool, api.tools.gate_of(tool))
            for tool in (*offered, *(own.beside(offered) for own in self._own.values()))
            if api.caller.has_any_role(self._roles_for(api, tool.name))
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        api, name = self._api_of_caller().through_client(_client(context)), params.name
        if name in _OLDER_NAMES and not api.tools.offers(name):
            params = params.model_copy(update={"name": (name := _OLDER_NAMES[name])})
        if name not in self._own and not api.tools.offers(name):
            raise MCPError(types.INVALID_PARAMS, f"There is no tool named '{clip(name, 80)}'.")
        try:
            # A caller with a token came over HTTP, which has limits of its own.
            counted = self._open_calls.counting(params.arguments or {})
            with nullcontext() if api.caller.has_token else counted:
                answer = await self._answer(api, context, params)
            return answer if isinstance(answer, types.InputRequiredResult) else _result(answer)
        except Failure as failure:
            return _error(failure)
        except Exception as error:
            log.exception("%s failed", name)
            return _error(
                Failure(
                    "internal",
                    f"{name} met a fault in Counterfoil ({type(error).__name__}).",
                    state="Any change that it began is in the ledger.",
                    hint="Look with list_effects before repeating it, and tell the person.",
                )
            )

    async def _answer(
        self, api: Api, context: Context, params: types.CallToolRequestParams
    ) -> Reading | JsonObject | types.InputRequiredResult:
        name, arguments = params.name, params.arguments or {}
        if api.caller.has_token:
            # The API would refuse too, but only after the arguments had been checked.
            api.caller.require_any_role(self._roles_for(api, name), name)
        elif api.tools.is_observing:
            api = api.in_session(await api.observations.session_of_own_call(name, arguments))
        own = self._own.get(name)
        dialog = ApprovalDialog(api, context, self._background, is_held_call=own is None)
        if params.request_state is not None and (answered := await dialog.resume(params)):
            return work_json(answered, FIRST_PAGE)
        result: Reading | Work
        if own is None:
            with heartbeat(self._background, context) if api.tools.is_observing else nullcontext():
                result = await api.tools.call(name, arguments)
        elif own.report is None:
            return await self._call_own(api, own, self._checkers[name].check(arguments))
        else:
            result = await self._call_long(api, context, own, self._checkers[name].check(arguments))
        if isinstance(result, Reading):
            return result
        asked = await dialog.ask_if_waiting(result)
        if isinstance(asked, types.InputRequiredResult):
            return asked
        return work_json(asked, FIRST_PAGE)

    async def _call_own(self, api: Api, own: LedgerTool, arguments: JsonObject) -> JsonObject:
        endpoint, page = own.endpoint, page_asked_for(arguments, FIRST_PAGE)
        if endpoint is ledger_tools.OPEN_REVIEW:
            subject = await endpoint.call(api, arguments, page) if arguments.get("id") else None
            return await self._review_page.open(self._background, subject, api.process.programs)
        return endpoint.present(await endpoint.call(api, arguments, page), page)

    async def _call_long(
        self, api: Api, context: Context, own: LedgerTool, arguments: JsonObject
    ) -> Work:
        assert own.report is not None and own.endpoint.progress_of is not None
        subject = arguments[own.endpoint.progress_of]
        work = partial(own.endpoint.call, api, arguments, FIRST_PAGE)
        ended = await run_in_background(self._background, context, subject, work)
        return ended or await own.report(api, subject)


def _client(context: Context) -> str | None:
    if params := context.session.client_params:
        return clip(f"{params.client_info.name} {params.client_info.version}", 100)
    # Over HTTP, an older client names itself only in its handshake, which was another request.
    return (context.request and clip(context.request.headers.get("user-agent", ""), 100)) or None


def _result(value: Reading | JsonObject) -> types.CallToolResult:
    """Build a result with both text and structure, since some clients show the model only one."""
    if not isinstance(value, Reading):
        value = Reading(value, json.dumps(value, ensure_ascii=False, separators=(",", ":")))
    value = truncation.truncated(value)
    if value.blocks:
        blocks: Any = list(value.blocks)
        return types.CallToolResult(content=blocks, structured_content=value.value or None)
    block: Any = value.media or types.TextContent(text=value.text)
    return types.CallToolResult(content=[block], structured_content=value.value)


def _refuse(failure: Failure) -> NoReturn:
    raise MCPError(types.INVALID_REQUEST, str(failure))


def _error(failure: Failure) -> types.CallToolResult:
    text = clip(encodable(str(failure)), _ERROR_CHARACTERS)
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
