"""Calling an upstream's tools. The upstream is started on demand, and restarted after it dies."""

import re
from collections.abc import Callable
from pathlib import Path

import anyio
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError

from counterfoil.registry.contract import Verdict
from counterfoil.support.programs import Programs
from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.oauth.login import Login
from counterfoil.tools.remote.service.pacing import Pace
from counterfoil.tools.remote.service.secrets import Secrets
from counterfoil.tools.upstream.channel import PROGRESS, Channel, Ending, RequestProgress
from counterfoil.tools.upstream.http_channel import HttpChannel, TooLarge
from counterfoil.tools.upstream.login_auth import LoginAuth
from counterfoil.tools.upstream.process_channel import ProcessChannel
from counterfoil.tools.upstream.replies import NoResult
from counterfoil.tools.upstream.session import UpstreamSession
from counterfoil.tools.upstream.settings import UpstreamSettings

_NOT_BEGUN = (types.METHOD_NOT_FOUND, types.INVALID_PARAMS)
"""JSON-RPC errors that mean that the tool did not run."""
# The TypeScript SDK also reports "invalid parameters" for a bad result, after the tool has run.
_BAD_RESULT = re.compile(r"(?i)structured content|output validation")
_LOST_SESSION = re.compile(r"(?i)session|not initialized")
_EXIT_WAIT_SECONDS = 4.0
"""How long to wait for a dying process, to learn why it ended."""


class UpstreamClient:
    """Calls one upstream, and opens a new session whenever the last one has ended."""

    def __init__(
        self,
        entry: UpstreamSettings,
        folder: Path,
        secrets: Secrets,
        pace: Pace,
        on_listing: Callable[[list[Json]], object],
        programs: Programs,
        login: Login | None,
    ) -> None:
        self._entry = entry
        self._folder = folder
        self._programs = programs
        self._secrets = secrets
        self._pace = pace
        self._login = login
        self._on_listing = on_listing
        self._session: UpstreamSession | None = None
        self._closed = False

    def _channel(self) -> Channel:
        entry, limit_bytes = self._entry, int(self._entry.max_reply)
        if entry.url:
            return HttpChannel(entry, self._pace, self._login)
        folder, secrets = self._folder, self._secrets
        return ProcessChannel(
            entry.command, entry.env, folder, limit_bytes, secrets, self._programs
        )

    def start(self) -> UpstreamSession:
        """Return the current session, starting one if needed. Concurrent callers share it."""
        if self._closed:
            raise NoResult(Verdict.NOT_SENT, "is shut down")
        if self._session and (auth := _auth_of(self._session)) and auth.is_outdated:
            self._session.end()
        if self._session is None or self._session.ending:
            timeout = self._entry.timeout
            self._session = UpstreamSession(self._channel, timeout, self._on_listing, self._session)
        return self._session

    def list_again(self) -> None:
        """Ask the upstream for its tools again, if it is connected."""
        if self._session and self._session.client:
            self._session.list_again()

    async def connect(self) -> tuple[UpstreamSession, Client]:
        """Wait until the upstream is ready for calls. Raises `NoResult` if it does not start.

        If its login is the cause, it raises that `Failure`.
        """
        session = self.start()
        if session.client is None:
            with anyio.move_on_after(self._entry.timeout):
                await session.started.wait()
                if session.client is None:
                    await session.finished.wait()
        if session.client is None:
            if (auth := _auth_of(session)) and auth.failure:
                raise auth.failure
            late = Ending(f"has not started within {self._entry.timeout:g} s")
            problem = session.problem if session.ending else late
            raise NoResult(Verdict.NOT_SENT, problem.text, too_large=problem.too_large)
        return session, session.client

    async def call(self, tool: str, arguments: JsonObject) -> JsonObject:
        """Call a tool and return its result. Raises `NoResult` if there is none."""
        try:
            return await self._call(tool, arguments)
        except _StaleConnection:
            return await self._call(tool, arguments)

    async def _call(self, tool: str, arguments: JsonObject) -> JsonObject:
        session, client = await self.connect()
        token = PROGRESS.set(progress := RequestProgress())
        try:
            # The SDK's own time-out starts only once the upstream has read the request.
            with anyio.fail_after(self._entry.timeout):
                result = await client.session.call_tool(
                    tool, dict(arguments), allow_input_required=True
                )
        except (MCPError, ValueError, RuntimeError, TimeoutError) as error:
            raise await self._judge(session, progress, error) from None
        finally:
            PROGRESS.reset(token)
        if not isinstance(result, types.CallToolResult):
            raise NoResult(Verdict.UNKNOWN, "asked a question, which is not passed on")
        return {
            "content": [b.model_dump(by_alias=True, exclude_none=True) for b in result.content],
            "structuredContent": result.structured_content,
            "isError": result.is_error,
        }

    async def _judge(
        self, session: UpstreamSession, progress: RequestProgress, error: Exception
    ) -> NoResult:
        """Work out from a failed call's error and progress whether the tool may have run."""
        lost = Verdict.UNKNOWN if progress.may_have_arrived else Verdict.NOT_SENT
        if isinstance(error, TimeoutError):
            session.list_again()
            return NoResult(lost, f"did not answer within {self._entry.timeout:g} s")
        if isinstance(error, ConnectionClosedError):
            return await self._judge_closed(session, lost, error)
        if not isinstance(error, MCPError):
            return NoResult(lost, "gave a reply that is not a tool's result")
        status = progress.status or 200
        if _BAD_RESULT.search(error.message):
            return NoResult(Verdict.UNKNOWN, f"rejected its own result: {error.message}")
        if status in (400, 404) and (progress.in_session or error.code not in _NOT_BEGUN):
            # The upstream may have restarted, and forgotten our session or changed its protocol.
            session.end()
            forgotten = status == 404 or _LOST_SESSION.search(error.message)
            kind = _StaleConnection if progress.in_session and forgotten else NoResult
            return kind(Verdict.REJECTED, f"answered HTTP {status}: {error.message}")
        refused = 400 <= status < 500 and status != 408
        refused = refused or (status < 300 and error.code in _NOT_BEGUN)
        code = f"HTTP {status}" if status >= 300 else f"the error {error.code}"
        return NoResult(
            Verdict.REJECTED if refused else Verdict.UNKNOWN,
            f"answered {code}: {error.message}",
            may_retry=status in (429, 502, 503, 504),
            unauthorized=status == 401,
        )

    async def _judge_closed(
        self, session: UpstreamSession, lost: Verdict, error: Exception
    ) -> NoResult:
        """Judge a call whose connection closed. `lost` is the verdict from its progress."""
        if isinstance(cause := error.__cause__, TooLarge):
            return NoResult(lost, str(cause), too_large=True)
        if not session.channel.is_process:
            what = "could not be reached" if lost is Verdict.NOT_SENT else "broke off its reply"
            return NoResult(lost, f"{what} ({str(cause or '') or error})", may_retry=True)
        session.end()
        with anyio.move_on_after(_EXIT_WAIT_SECONDS):
            await session.finished.wait()
        text, too_large = session.problem
        if lost is Verdict.NOT_SENT:
            return _StaleConnection(lost, text, too_large=too_large)
        return NoResult(lost, text, may_retry=not too_large, too_large=too_large)

    async def close(self) -> None:
        self._closed = True
        if self._session is not None:
            await self._session.stop()


def _auth_of(session: UpstreamSession) -> LoginAuth | None:
    return session.channel.auth if isinstance(session.channel, HttpChannel) else None


class _StaleConnection(NoResult):
    """The connection ended before the request was accepted, so a new one can safely retry it."""
