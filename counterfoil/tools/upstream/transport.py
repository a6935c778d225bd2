"""The `Transport` that sends declared requests to an upstream as MCP tool calls."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from counterfoil.registry.contract import Verdict
from counterfoil.registry.sections import Section
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure
from counterfoil.support.expressions import Unevaluable
from counterfoil.support.programs import Programs
from counterfoil.support.values import Json, JsonObject, clip, visible
from counterfoil.tools.oauth.login import LONGEST_SECONDS, Login
from counterfoil.tools.remote.service import bearer
from counterfoil.tools.remote.service.pacing import PATIENCE_SECONDS, Pace
from counterfoil.tools.remote.service.secrets import TOO_DEEP
from counterfoil.tools.remote.service.transport import HELD_BACK, RemoteRequest, Reply
from counterfoil.tools.remote.values import templates
from counterfoil.tools.remote.values.large_values import is_too_large_to_indent
from counterfoil.tools.remote.values.reply_size import TooManyValues
from counterfoil.tools.upstream import identity
from counterfoil.tools.upstream.replies import NoResult, reply_of
from counterfoil.tools.upstream.settings import UpstreamSettings

if TYPE_CHECKING:
    from counterfoil.tools.upstream.client import UpstreamClient

ALL_ARGUMENTS = "{{ args }}"
WRITE = {"may_act_and_fail": True}
"""Added to the `call` of a write. MCP does not say whether a tool that reports an error has acted,
so such a write is unknown."""
_LINE_CHARACTERS = 70


class McpTransport:
    key_retention_seconds = None

    def __init__(
        self,
        name: str,
        entry: UpstreamSettings,
        folder: Path,
        section: Section,
        workspace: Workspace,
        on_listing: Callable[[list[Json]], object],
        programs: Programs,
    ) -> None:
        written = section.written or {}
        self.target = identity.target(name, entry, folder, written)
        self.secrets = identity.secrets(entry, written)
        # Only an HTTP upstream can report a rate limit.
        self.pace = Pace()
        if entry.url:
            self.pace.share(workspace, entry.url, self.secrets)
        # The wait for a rate limit, plus one time-out for the start and one for the call.
        self.timeout_seconds = (PATIENCE_SECONDS if entry.url else 0) + 2 * entry.timeout
        self.login: Login | None = None
        if entry.oauth:
            self.login = Login(
                name, entry.url, entry.oauth, workspace, section.origin, self.secrets.add_grant
            )
            self.timeout_seconds += LONGEST_SECONDS
        self._name = name
        self._entry = entry
        self._folder = folder
        self._programs = programs
        self._on_listing = on_listing

    @cached_property
    def client(self) -> "UpstreamClient":
        # Importing the SDK takes a second, which a command that only shows an effect should not
        # pay.
        from counterfoil.tools.upstream.client import UpstreamClient

        return UpstreamClient(
            self._entry,
            self._folder,
            self.secrets,
            self.pace,
            self._on_listing,
            self._programs,
            self.login,
        )

    async def close(self) -> None:
        if "client" in vars(self):
            await self.client.close()

    def render(self, template: JsonObject, values: JsonObject) -> RemoteRequest:
        given = template.get("arguments", {})
        # Pass all the arguments on without CEL, which cannot represent a very large number.
        arguments = values["args"] if given == ALL_ARGUMENTS else templates.render(given, values)
        if not isinstance(arguments, dict):
            raise Unevaluable(f"the arguments of {template['tool']} are not a table")
        data = {key: value for key, value in template.items() if key != "resource"}
        subject = templates.text_of(templates.render(template.get("resource", ""), values) or "")
        brief = clip(json.dumps(arguments, ensure_ascii=False, sort_keys=True), _LINE_CHARACTERS)
        line = visible(f"{template['tool']} {brief}" if arguments else template["tool"])
        return RemoteRequest(line, {**data, "arguments": arguments}, subject)

    async def send(
        self, request: RemoteRequest, *, key: str | None = None, version: str | None = None
    ) -> Reply:
        if not_before := await self.pace.wait():
            return HELD_BACK.limited(not_before)
        # The channel adds the token, as it does to the requests that the SDK makes by itself.
        return await bearer.send(self.login, lambda token: self._send(request))

    async def _send(self, request: RemoteRequest) -> Reply:
        try:
            result = await self.client.call(request.data["tool"], request.data["arguments"])
            return reply_of(result, request.data, self.secrets, self._entry.max_reply)
        except Failure as failure:
            return bearer.not_sent(failure)
        except NoResult as failure:
            failed = "was not sent" if failure.verdict is Verdict.NOT_SENT else "failed"
            evidence = f"{failed}: the upstream {self.describe(failure)}"
            reply = Reply(
                failure.verdict,
                evidence,
                too_large=failure.too_large,
                unauthorized=failure.unauthorized,
                retry_after_seconds=0 if failure.may_retry else None,
            )
            not_before = await self.pace.not_before()
            return reply.limited(not_before) if not_before else reply
        except RecursionError:
            return Reply(Verdict.UNKNOWN, f"gave a reply that {TOO_DEEP}", too_large=True)
        except TooManyValues as error:
            return Reply(Verdict.UNKNOWN, f"gave a reply that {error}", too_large=True)

    def describe(self, failure: NoResult) -> str:
        """Describe a failed call without credentials, in words that follow `the upstream`."""
        return f"'{self._name}' {clip(self.secrets.clean_text(failure.cause), 1000)}"

    def read_of(self, request: RemoteRequest) -> RemoteRequest | None:
        return None

    def next_page(self, request: RemoteRequest, cursor: JsonObject) -> RemoteRequest:
        arguments = {**request.data["arguments"], **cursor.get("arguments", cursor)}
        return replace(request, data={**request.data, "arguments": arguments})

    def page_at(self, request: RemoteRequest, address: str) -> RemoteRequest:
        raise Unevaluable("its next page is at an address, which a tool cannot be asked for")

    def preview(self, request: RemoteRequest, before: Json) -> str:
        given = request.data["arguments"]
        indent = None if is_too_large_to_indent(given) else 2
        arguments = json.dumps(given, indent=indent, ensure_ascii=False, sort_keys=True)
        return f"{visible(request.data['tool'])} {arguments}\n"
