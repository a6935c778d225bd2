"""Editing the list of servers in one client's configuration file."""

import tomllib
from pathlib import Path

import tomlkit

from counterfoil.clients import jsonc
from counterfoil.clients.settings_file import SettingsFile
from counterfoil.support.values import Json


class ClientFile(SettingsFile):
    """A JSON file whose servers are listed under `key`.

    A file that cannot be fully parsed is refused. Edits leave all other text as it is.
    """

    def __init__(self, path: Path, key: str) -> None:
        super().__init__(path)
        self._key = key
        self.servers = self._parse()

    def _parse(self) -> dict[str, Json]:
        if not (document := self.json_object()):
            return {}
        top = jsonc.outline(self.text)
        member = top.members.get(self._key)
        if member and member.inside is None and document[self._key] is not None:
            raise self.refusal(f'"{self._key}" is not an object')
        inside = member.inside.repeated if member and member.inside else set()
        if twice := (top.repeated & {self._key}) | inside:
            raise self.refusal(f'"{min(twice)}" appears twice, and the client reads only one')
        return document.get(self._key) or {}

    def _servers_object(self) -> jsonc.Object:
        """The object that holds the servers, made if there is none."""
        self.text, found = jsonc.object_at(self.text, [self._key])
        return found

    def text_of(self, name: str) -> str:
        """Return a server's entry as it is written, with its name and its comments."""
        start, end = self._servers_object().members[name].whole
        return self.text[start:end]

    def layout(self, name: str, entry: Json) -> str:
        """Return the text for an entry, indented to match the file."""
        return jsonc.member_text(self.text, name, entry, depth=2)

    def put(self, text: str, *, in_place_of: str | None = None) -> None:
        """Add an entry's text, or replace the server `in_place_of` if that exists."""
        servers = self._servers_object()
        if in_place_of in servers.members:
            self.text = jsonc.replaced(self.text, servers.members[in_place_of], text)
        else:
            self.text = jsonc.inserted(self.text, servers, text, 2)
        self.servers = self._parse()

    def remove(self, name: str) -> None:
        member = self._servers_object().members[name]
        self.text = jsonc.removed(self.text, member)
        self.servers = self._parse()


class TomlClientFile(ClientFile):
    """The same for Codex's TOML file. An entry's text is a table of its own, added at the end."""

    def _parse(self) -> dict[str, Json]:
        try:
            servers = tomllib.loads(self.text).get(self._key, {})
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise self.refusal(
                f"it is not valid TOML, or would not be with our entry ({error})"
            ) from None
        if not isinstance(servers, dict):
            raise self.refusal(f"{self._key} is not a table")
        return servers

    def text_of(self, name: str) -> str:
        return self.layout(name, self.servers[name])

    def layout(self, name: str, entry: Json) -> str:
        return tomlkit.dumps({self._key: {name: entry}}).replace("\n", jsonc.newline_of(self.text))

    def put(self, text: str, *, in_place_of: str | None = None) -> None:
        if in_place_of in self.servers:
            self.remove(in_place_of)
        self.text += jsonc.newline_of(self.text) * bool(self.text) + text
        self.servers = self._parse()

    def remove(self, name: str) -> None:
        own, newline = self.text_of(name), jsonc.newline_of(self.text)
        if self.text == own or self.text.endswith(newline + own):
            self.text = self.text.removesuffix(own).removesuffix(newline)
        else:
            document: Json = tomlkit.parse(self.text)
            del document[self._key][name]
            self.text = tomlkit.dumps(document)
        self.servers = self._parse()
