"""Answering MCP requests from the engine."""

import json
import logging
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from counterfoil import __version__
from counterfoil.engine import perform, planning, queries, recovery, rollback, runs, show
from counterfoil.engine.context import Engine
from counterfoil.engine.paging import DEFAULT_LIMIT, FIRST_PAGE, Page
from counterfoil.engine.selection import Request
from counterfoil.registry.arguments import Checker
from counterfoil.registry.contract import Reading
from counterfoil.registry.errors import Failure
from counterfoil.registry.values import Json, JsonObject, clip, encodable
from counterfoil.server import ledger_tools
from counterfoil.server.listing import describe

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 45.0
_PROGRESS_SECONDS = 2.0
_ERROR_CHARACTERS = 20_000

Context = ServerRequestContext[Any, Any]


def build(engine: Engine, background: TaskGroup) -> Server[Any]:
    handlers = _Handlers(engine, background)
    return Server(
        "counterfoil",
        version=__version__,
        instructions=ledger_tools.INSTRUCTIONS,
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
    )


class _Handlers:
    def __init__(self, engine: Engine, background: TaskGroup) -> None:
        self._engine = engine
        self._background = background
        own = [tool for tool in ledger_tools.TOOLS if not engine.catalogue.hides(tool.name)]
        self._checkers = {tool.name: Checker(tool.name, tool.input_schema) for tool in own}
        self._offered = {offer.tool.name: offer.tool for offer in engine.catalogue}
        if taken := self._offered.keys() & self._checkers.keys():
            raise Failure("invalid_tool", f"The tool name '{min(taken)}' is reserved.", state="")
        self._tools = [*self._offered.values(), *own]

    async def list_tools(self, context: Context, params: object) -> types.ListToolsResult:
        tools = [describe(t, records=t.name in ledger_tools.RECORDING) for t in self._tools]
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        name, arguments = params.name, params.arguments or {}
        if name not in self._offered and name not in self._checkers:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool named '{clip(name, 80)}'.")
        try:
            if name in self._offered:
                return _result(await perform.call(self._engine, name, arguments, _client(context)))
            return _result(await self._own(context, name, self._checkers[name].check(arguments)))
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

    async def _own(self, context: Context, name: str, arguments: dict[str, Json]) -> JsonObject:
        engine = self._engine
        page = Page(arguments.pop("limit", DEFAULT_LIMIT), arguments.pop("cursor", None) or None)
        match name:
            case "begin_run":
                return await runs.begin_run(engine, **arguments)
            case "checkpoint":
                return await runs.checkpoint(engine, **arguments)
            case "end_run":
                return await runs.end_run(engine, **arguments)
            case "plan_rollback":
                return await planning.plan_rollback(engine, Request(**arguments))
            case "rollback":
                return await self._rollback(context, arguments["plan"])
            case "reconcile":
                return await recovery.reconcile_target(engine, **arguments)
            case "list_runs":
                return await queries.list_runs(engine, **arguments, page=page)
            case "list_effects":
                return await queries.list_effects(engine, **arguments, page=page)
            case _:
                return await show.show(engine, arguments.pop("id"), **arguments, page=page)

    async def _rollback(self, context: Context, plan: str) -> JsonObject:
        """Run it apart from the request, so that a client's time-out cannot stop it half-way."""
        ended = anyio.Event()
        results: list[JsonObject | Exception] = []
        counts: list[tuple[int, int]] = []

        async def work() -> None:
            try:
                result = await rollback.rollback(
                    self._engine,
                    plan,
                    FIRST_PAGE,
                    lambda *now: counts.append(now),
                    _client(context),
                )
                results.append(result)
            except Exception as error:
                log.info("The rollback of %s stopped: %s", plan, error)
                results.append(error)
            ended.set()

        self._background.start_soon(work)
        deadline = anyio.current_time() + PATIENCE_SECONDS
        while not ended.is_set() and (left := deadline - anyio.current_time()) > 0:
            with anyio.move_on_after(min(left, _PROGRESS_SECONDS)):
                await ended.wait()
            if counts and not ended.is_set():
                await context.session.report_progress(*counts[-1], "Undoing")
                counts.clear()
        if not results:
            return await rollback.report(self._engine, plan, FIRST_PAGE)
        if isinstance(results[0], Exception):
            raise results[0]
        if results[0]["status"] == "running":
            # Another call or process is carrying out the same plan. Share its outcome.
            return await show.show(self._engine, plan, deadline - anyio.current_time())
        return results[0]


def _client(context: Context) -> str | None:
    params = context.session.client_params
    return clip(f"{params.client_info.name} {params.client_info.version}", 100) if params else None


def _result(value: Reading | JsonObject) -> types.CallToolResult:
    """Some clients show the model only the text, others only the structure, so both are whole."""
    if isinstance(value, Reading):
        block = value.media or {"type": "text", "text": value.text}
        return types.CallToolResult.model_validate(
            {"content": [block], "structuredContent": value.value}
        )
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=value)


def _error(failure: Failure) -> types.CallToolResult:
    text = clip(encodable(str(failure)), _ERROR_CHARACTERS)
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
