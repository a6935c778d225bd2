"""The settings of an entry of `[upstreams]`, and the model of a declared MCP request."""

import os
import re
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from counterfoil.support.network import header_values, web_address
from counterfoil.support.settings import Bytes, Seconds, Settings
from counterfoil.support.values import Json
from counterfoil.tools.oauth.settings import UpstreamOAuthOrSwitch


def _word(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL")
    # Expand `~` here, because no shell runs the command.
    return os.path.expanduser(text) if re.match(r"~([/\\]|$)", text) else text


def _command(given: object) -> object:
    if not isinstance(given, list) or not given or not given[0]:
        raise ValueError('it has to be a list of words, such as ["npx", "-y", "some-server"]')
    return given


def _url(url: str) -> str:
    return web_address(url, "https://tools.example/mcp")


Word = Annotated[str, AfterValidator(_word)]
_HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]


class McpRequest(Settings):
    """A declared call of one of the upstream's tools."""

    response_fields: ClassVar = ("status", "body")

    tool: str
    arguments: dict[str, Json] | str = Field(default_factory=dict)
    resource: str | None = None
    missing: str | None = Field(None, min_length=1)


class UpstreamDefaults(Settings):
    """The settings that a manifest file may give. The upstream's entry overrides them."""

    timeout: Annotated[Seconds, Field(gt=0)] = 45.0
    max_reply: Annotated[Bytes, Field(gt=0)] = 8 * 1024 * 1024
    discover: bool = True
    one_at_a_time: bool = False
    tools: dict[str, Json] = Field(default_factory=dict)
    resources: dict[str, Json] = Field(default_factory=dict)


class UpstreamSettings(UpstreamDefaults):
    """All the settings of one upstream."""

    command: Annotated[tuple[Word, ...], BeforeValidator(_command)] = ()
    env: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Word] = Field(default_factory=dict)
    cwd: Word = ""
    url: Annotated[str, AfterValidator(_url)] = ""
    headers: Annotated[dict[_HeaderName, str], AfterValidator(header_values)] = Field(
        default_factory=dict
    )
    oauth: UpstreamOAuthOrSwitch = None
    manifest: str | None = None
    trust_read_only_hints: bool = False

    @model_validator(mode="after")
    def _check_command_or_url(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("it needs either a `command` or a `url`")
        for key in ("env", "cwd") if self.url else ("headers", "oauth"):
            if getattr(self, key):
                raise ValueError(f"`{key}` goes with a `{'command' if self.url else 'url'}`")
        if self.oauth:
            self.oauth.check_use(self.url, self.headers)
        return self
