"""A SQL tokenizer, which tells words from strings and comments. The database does the parsing."""

import re
from collections.abc import Iterator, Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Literal, NamedTuple

Dialect = Literal["sqlite", "postgresql"]

_COMMON = r"""
    (?P<blank>{blank})|(?P<comment>/\*)
    |(?P<text>{text}|'[^']*(?:''[^']*)*'?)
    |(?P<name>{name}"[^"]*(?:""[^"]*)*"?)
    |(?P<place>\$\d+|\?\d*|%s(?!\w)|%\(\w+\)s|(?<!:)[:@$][^\W\d]\w*)
    |(?P<word>[\w$\x80-\U0010ffff]+)|(?P<mark>.)
"""
_TAG = r"\$(?:[A-Za-z_\x80-\U0010ffff][\w\x80-\U0010ffff]*)?\$"
_PATTERNS = {
    "sqlite": _COMMON.format(
        blank=r"[\s\ufeff]+|--[^\n]*", text="(?!)", name=r"`[^`]*`?|\[[^\]]*\]?|"
    ),
    "postgresql": _COMMON.format(
        blank=r"[\x20\t\n\r\f\v]+|--[^\n\r]*",
        text=rf"[eE]'(?:[^'\\]|\\.|'')*+'?|(?P<tag>{_TAG}).*?(?:(?P=tag)|\Z)",
        name="",
    ),
}
_FOLDED = str.maketrans(ascii_uppercase, ascii_lowercase)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "'": "'", "\\": "\\"}
_COMMENT_EDGE = re.compile(r"/\*|\*/")


class Token(NamedTuple):
    kind: str
    """`word`, `name` (quoted), `text` (a string), `place` (a placeholder) or `mark` (the rest)."""
    text: str
    start: int

    @property
    def plain(self) -> str:
        """The text. A word or a name is given in lower case and without its quotes."""
        if self.kind == "name":
            return self.text[1:-1].replace('""', '"').lower()
        return self.text.lower() if self.kind == "word" else self.text


def tokens(sql: str, dialect: Dialect) -> Iterator[Token]:
    """Yield the tokens of `sql`, without white space and comments."""
    pattern = re.compile(_PATTERNS[dialect], re.VERBOSE | re.DOTALL)
    pos = 0
    while match := pattern.match(sql, pos):
        pos = match.end()
        if match.lastgroup == "comment":
            pos = _end_of_comment(sql, pos, nested=dialect == "postgresql")
        elif match.lastgroup != "blank":
            yield Token(str(match.lastgroup), match[0], match.start())


def _end_of_comment(sql: str, start: int, *, nested: bool) -> int:
    if not nested:
        return end + 2 if (end := sql.find("*/", start)) >= 0 else len(sql)
    depth = 1
    for edge in _COMMENT_EDGE.finditer(sql, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return len(sql)


def words(sql: str, dialect: Dialect) -> list[str]:
    """Return a statement's tokens in a form that ignores spacing, case and quoting."""
    return [token.plain for token in tokens(sql, dialect)]


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def identifier(token: Token) -> str:
    """Return the name that a word or a quoted name stands for in PostgreSQL."""
    if token.kind == "name":
        return token.text[1:-1].replace('""', '"')
    return token.text.translate(_FOLDED)


def constant(token: Token) -> str | None:
    """Return a PostgreSQL string's value. `None` for any other token, or for unclear escapes."""
    text = token.text
    if token.kind != "text":
        return None
    if text.startswith("$"):
        tag = text[: text.index("$", 1) + 1]
        return text.removeprefix(tag).removesuffix(tag)
    if text.startswith("'"):
        return None if "\\" in text else text[1:-1].replace("''", "'")
    if not _ESCAPES.keys() >= set(re.findall(r"(?s)\\(.)", text)):
        return None
    return re.sub(r"(?s)\\(.)|''", lambda found: _ESCAPES[found[1] or "'"], text[2:-1])


def split(found: Sequence[Token], mark: str) -> list[list[Token]]:
    """Split tokens at each `mark` that is outside all brackets. Empty parts are dropped."""
    parts: list[list[Token]] = [[]]
    depth = 0
    for token in found:
        depth += (token.text in ("(", "[")) - (token.text in (")", "]"))
        if token.text == mark and depth <= 0:
            parts.append([])
        else:
            parts[-1].append(token)
    return [part for part in parts if part]
