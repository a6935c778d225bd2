"""Recognising files that look like secrets, so that they are not put on a screen unasked."""

import re
from collections.abc import Iterable

from counterfoil.support.secret_signs import SECRET_PATH, SECRET_TEXT
from counterfoil.tools.files.access import credentials

_PATH, _TEXT = re.compile(SECRET_PATH), re.compile(SECRET_TEXT.encode())


def looks_secret(paths: Iterable[str], contents: Iterable[bytes]) -> bool:
    """Whether any of a file's paths, or any of its versions, suggests that it holds secrets."""
    return any(map(_is_named_so, paths)) or any(map(_TEXT.search, contents))


def _is_named_so(path: str) -> bool:
    return bool(_PATH.search(path.lower().replace("\\", "/"))) or credentials.is_credential_file(
        path
    )
