"""Reading source code as tokens, which stay the same when only its formatting changes.

What is mere formatting depends on the language: in a shell script, every quote and space counts.
So only the languages here are read, and a text that raises any doubt is not read at all.
"""

import os

from counterfoil.tools.files.merging.languages import javascript, python, yaml
from counterfoil.tools.files.merging.languages.tokens import Reader

_READERS: dict[str, Reader] = {
    **dict.fromkeys((".py", ".pyi"), python.read),
    **dict.fromkeys((".js", ".mjs", ".cjs", ".ts", ".mts", ".cts"), javascript.read),
    **dict.fromkeys((".json", ".jsonc"), javascript.read),
    **dict.fromkeys((".yaml", ".yml"), yaml.read),
}


def reader_for(path: str) -> Reader | None:
    """Return the function that reads a file's language. That function raises `Unreadable`."""
    return _READERS.get(os.path.splitext(path)[1].lower())
