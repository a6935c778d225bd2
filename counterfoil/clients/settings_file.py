"""Reading and saving a client's file: with a backup, and never over the client's own save."""

import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from counterfoil.clients import jsonc
from counterfoil.support.durable import whole_file
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json

MAX_BYTES = 32 * 1024 * 1024
_BOM = "\ufeff"


class SettingsFile:
    """A text file that may not exist yet. Changes to `text` stay in memory until `save`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._bytes_read = self._read()
        try:
            text = (self._bytes_read or b"").decode()
        except UnicodeError:
            raise self.refusal("it is not UTF-8 text", "Save it as UTF-8.") from None
        self._bom = _BOM if text.startswith(_BOM) else ""
        self.text = self._original = text.removeprefix(_BOM)

    @property
    def is_changed(self) -> bool:
        return self.text != self._original

    def refusal(self, problem: str, hint: str = "Correct it, and run this again.") -> Failure:
        return Failure("invalid_config", f"{self.path} cannot be edited: {problem}.", hint=hint)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self.refusal(error.strerror or str(error), "") from None

    def _read(self) -> bytes | None:
        with self._errors():
            if not self.path.exists():
                return None
            if self.path.stat().st_size > MAX_BYTES:
                raise self.refusal(f"it is larger than {MAX_BYTES >> 20} MiB", "")
            return self.path.read_bytes()

    def json_object(self) -> dict[str, Json]:
        """Parse the text, which may have comments. A blank file is an empty object."""
        try:
            document = {} if jsonc.is_blank(self.text) else jsonc.loads(self.text)
            if isinstance(document, dict) and document:
                jsonc.outline(self.text)
        except json.JSONDecodeError as error:
            found = self.text[error.pos : error.pos + 1]
            where = f"line {error.lineno}, column {error.colno}{f', at {found!r}' if found else ''}"
            raise self.refusal(f"it is not valid JSON ({error.msg}: {where})") from None
        except RecursionError:
            raise self.refusal("it nests too deeply") from None
        if not isinstance(document, dict):
            raise self.refusal("it does not hold a JSON object")
        return document

    def save(self) -> Path | None:
        """Back the file up and write any changes. Return the backup's path, if one was made."""
        if not self.is_changed:
            return None
        # Follow symbolic links, since people keep these files in a repository of dotfiles.
        real = Path(os.path.realpath(self.path))
        with self._errors():
            real.parent.mkdir(parents=True, exist_ok=True)
            if self._read() != self._bytes_read:
                raise self.refusal("the client has just changed it", "Run this again.")
            backup = None if self._bytes_read is None else self._back_up(self._bytes_read)
            with whole_file(real, stat.S_IMODE(real.stat().st_mode) if backup else 0o600) as file:
                file.write((self._bom + self.text).encode())
        return backup

    def _back_up(self, data: bytes) -> Path:
        stem = f"{self.path}.{time.strftime('%Y%m%d-%H%M%S')}"
        names = (Path(f"{stem}{f'-{number}' * bool(number)}.bak") for number in count())
        backup = next(name for name in names if not name.exists())
        # The backup is readable only by its owner, because it may hold other servers' keys.
        with whole_file(backup) as file:
            file.write(data)
        return backup
