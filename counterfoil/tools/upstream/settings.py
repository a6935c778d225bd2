"""An entry of `[upstreams]`: how to reach it, what it is, and which values are credentials."""

import base64
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, ClassVar, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from counterfoil.registry.settings import Bytes, Seconds, Settings
from counterfoil.registry.values import Json, JsonObject, fingerprint
from counterfoil.tools.remote.secrets import Secrets, looks_like_a_token, names_a_credential

_LOGIN = re.compile(r"(?<=://)[^/@\s:]*:([^/\s]+)(?=@)")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


def _word(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL")
    # No shell is there to do it.
    return os.path.expanduser(text) if re.match(r"~([/\\]|$)", text) else text


def _command(given: object) -> object:
    if not isinstance(given, list) or not given or not given[0]:
        raise ValueError('it has to be a list of words, such as ["npx", "-y", "some-server"]')
    return given


def _url(url: str) -> str:
    # No message repeats the address, which may hold a password.
    try:
        parts = urlsplit(url := url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or " " in url or not url.isprintable():
        raise ValueError("it has to be an address such as https://tools.example/mcp")
    return url


def _header(value: str) -> str:
    if not ((value := value.strip()).isascii() and value.isprintable()):
        raise ValueError("a header takes one line of ASCII text")
    return value


Word = Annotated[str, AfterValidator(_word)]


class McpRequest(Settings):
    """A declared call of one of the upstream's tools."""

    response_fields: ClassVar = ("status", "body")

    tool: str
    arguments: dict[str, Json] | str = Field(default_factory=dict)
    resource: str | None = None
    missing: str | None = Field(None, min_length=1)


class Defaults(Settings):
    """What a manifest file may set. The upstream's entry overrides it."""

    timeout: Annotated[Seconds, Field(gt=0)] = 45.0
    max_reply: Annotated[Bytes, Field(gt=0)] = 8 * 1024 * 1024
    discover: bool = True
    one_at_a_time: bool = False
    tools: dict[str, Json] = Field(default_factory=dict)


class Entry(Defaults):
    command: Annotated[tuple[Word, ...], BeforeValidator(_command)] = ()
    env: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Word] = Field(default_factory=dict)
    cwd: Word = ""
    url: Annotated[str, AfterValidator(_url)] = ""
    headers: dict[
        Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], Annotated[str, AfterValidator(_header)]
    ] = Field(default_factory=dict)
    manifest: str | None = None
    trust_read_only_hints: bool = False

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("it needs either a `command` or a `url`")
        for key in ("env", "cwd") if self.url else ("headers",):
            if getattr(self, key):
                raise ValueError(f"`{key}` goes with a `{'command' if self.url else 'url'}`")
        return self

    def target(self, name: str, folder: Path, written: JsonObject) -> str:
        """Any setting may choose what the server acts on, so all count but its credentials."""
        kept = [
            _LOGIN.sub("", value) if not secret else ""
            for value, secret, _ in self._values(written)
        ]
        parts = urlsplit(self.url)
        if self.url:
            kept.append(place := f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}")
        else:
            place = os.path.basename(self.command[0])
            kept.append(str(folder))
        return f"{name} at {place}#{fingerprint([each for each in kept if each])[:10]}"

    @property
    def is_local(self) -> bool:
        return bool(re.fullmatch(r"localhost|::1|127\.[\d.]+", urlsplit(self.url).hostname or ""))

    def secrets(self, written: JsonObject) -> Secrets:
        found = []
        for value, secret, filled in self._values(written):
            found += [form for password in _LOGIN.findall(value) for form in _forms(password)]
            if secret or filled:
                found.append(value)
        parts = urlsplit(self.url)
        if parts.username or parts.password:
            pair = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
            found.append(f"Basic {base64.b64encode(pair.encode()).decode()}")
        return Secrets(found)

    def _values(self, written: JsonObject) -> Iterator[tuple[str, bool, bool]]:
        """Each setting, whether it is a credential, and whether it may be one."""

        def judged(name: str, value: str, source: str) -> tuple[str, bool, bool]:
            variables = _VARIABLE.findall(source)
            named = any(map(names_a_credential, (name, *variables)))
            # These say what it acts on, and its replies need them.
            locates = os.path.isabs(value) or "://" in value or re.search(r"(?i)(\b|_)id$", name)
            shaped = looks_like_a_token(value) and not locates
            return value, named or shaped, bool(variables) and not locates

        for at, word in enumerate(self.command):
            source = written.get("command", self.command)[at]
            if pair := re.fullmatch(r"([\w-]+)(?:=|:(?![/\\]) ?)(.+)", word):
                yield pair[1], False, False
                yield judged(pair[1], pair[2], source)
            else:
                flag = self.command[at - 1] if at and self.command[at - 1][:1] == "-" else ""
                yield judged("" if "=" in flag or word[:1] == "-" else flag, word, source)
        for part in ("env", "headers"):
            for name, value in sorted(getattr(self, part).items()):
                yield judged(name, value, written.get(part, {}).get(name, ""))
        parts = urlsplit(self.url)
        for name, value in (
            *(("", each) for each in parts.path.split("/")),
            *parse_qsl(parts.query),
        ):
            yield value, names_a_credential(name) or looks_like_a_token(value), False


def _forms(password: str) -> tuple[str, str]:
    return password, unquote(password)
