"""A pattern for lines of text. RE2 matches it, in time that grows only in step with the text."""

import re
import unicodedata
from collections.abc import Iterator

import re2

from counterfoil.support.errors import Failure
from counterfoil.support.values import encodable

MAX_INSTRUCTIONS = 20_000
_MAX_PIECE_BYTES = 1 << 20
_STEPS_IN_ONE_GO = 200_000_000
# Many lines are searched at once, so the ends of the text have to mean those of a line.
_AS_FOR_LINES = {r"\A": "^", r"\z": "$", r"\Z": "$", r"\n": "\n"}
_SET_OR_OPTIONAL = re.compile(r"\[[^]]*\]|\n[?*]")


class LinePattern:
    """Finds a text or a regular expression in UTF-8. A match never holds a line feed."""

    def __init__(self, pattern: str, *, is_regex: bool, ignore_case: bool) -> None:
        pattern = encodable(pattern)
        if is_regex:
            expression = re.sub(r"\\.", lambda m: _AS_FOR_LINES.get(m[0], m[0]), pattern)
        else:
            # An accent may be stored as a character of its own, as macOS often does.
            forms = {pattern, *(unicodedata.normalize(form, pattern) for form in ("NFC", "NFD"))}
            expression = "|".join(map(re2.escape, sorted(forms)))
        if "\n" in (_SET_OR_OPTIONAL.sub("", expression) if is_regex else pattern):
            message = "A pattern is matched against one line at a time, so it holds no line break."
            raise Failure("invalid_arguments", message, hint="Search for one line, with `context`.")
        options = re2.Options()
        options.case_sensitive, options.log_errors = not ignore_case, False
        options.never_nl = options.never_capture = True
        try:
            self.compiled = re2.compile(f"(?m){expression}".encode(), options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace").replace("(?m)", "")
            raise Failure(
                "invalid_arguments",
                f"The pattern is not a regular expression of RE2: {reason}",
                hint="RE2 has no lookaround or backreference. For plain text, leave out `regex`.",
            ) from None
        self.is_plain = not is_regex and pattern.isascii() and "\r" not in pattern
        size: int = self.compiled.programsize
        if size > MAX_INSTRUCTIONS:
            raise Failure("too_large", "The pattern is too complex.", hint="Repeat less in it.")
        self.piece_bytes = min(_MAX_PIECE_BYTES, _STEPS_IN_ONE_GO // size)
        """How much to search in one go, which cannot be interrupted: seconds' worth at worst."""

    def lines_in(self, text: bytes) -> Iterator[tuple[int, int]]:
        """Yield the index of each line that matches, and how many bytes into it the match is."""
        index = start = 0
        while found := self.compiled.search(text, start):
            at = found.start()
            index += text.count(b"\n", start, at)
            yield index, at - text.rfind(b"\n", 0, at) - 1
            if not (start := text.find(b"\n", at) + 1):
                return
            index += 1
