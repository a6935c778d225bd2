"""Telling whether a text parses. Nothing in it is run."""

import json
import os
import symtable
import tomllib
import warnings
from collections.abc import Callable, Iterable

from counterfoil.tools.files.merging.languages import reader_for
from counterfoil.tools.files.merging.languages.tokens import MAX_CHARACTERS, Unreadable

_MAX_PARSED_CHARACTERS = 1024 * 1024
_NAME = "<merged>"
warnings.filterwarnings("ignore", module=_NAME)

_PARSERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys((".py", ".pyi"), lambda text: symtable.symtable(text, _NAME, "exec")),
    ".json": json.loads,
    ".toml": tomllib.loads,
}


def is_broken(merged: Iterable[str], sides: Iterable[Iterable[str]], path: str) -> bool:
    """Whether a merged text does not parse, though the texts that it was made from do.

    Where there is no parser, or it does not know their syntax, the language's reader judges.
    """
    text, texts = "".join(merged), ["".join(side) for side in sides]
    parser = _PARSERS.get(os.path.splitext(path)[1].lower())
    for parse, most in ((parser, _MAX_PARSED_CHARACTERS), (reader_for(path), MAX_CHARACTERS)):
        if parse is None or len(text) > most:
            continue
        if _accepts(parse, text):
            return False
        if all(_accepts(parse, side) for side in texts):
            return True
    return False


def _accepts(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError, Unreadable):
        return False
    return True
