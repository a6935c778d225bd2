"""Reading the common forms of YAML as tokens."""

import re

from counterfoil.tools.files.merging.languages.tokens import (
    OPENERS,
    Token,
    Unreadable,
    comment,
    depth,
)

_LONGEST_LINE = 2000
_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"\\]|\\.)*\""""
_PLAIN = r"""[^\s'"\[\]{}#,&*!|>?](?:[^\s:]|:(?=\S)| ++(?=[^\s#:]))*+"""
_LINE = re.compile(
    rf"(?P<dashes>(?: *+-(?= |$))*+) *+(?:(?P<key>{_QUOTED}|{_PLAIN}) *+:(?= |$))? *+"
    rf"(?P<value>{_QUOTED}|{_PLAIN}|[\[{{].*[\]}}]|[|>][+-]?|[&*][\w-]+)?"
    r" *+(?P<comment>(?<!\S)#.*)?"
)
_FLOW = re.compile(rf"""{_QUOTED}|(?:[^\s\[\]{{}},:'"]|:(?=[^\s'"])| +(?=[^\s\[\]{{}},:]))+|\S""")


def read(text: str) -> list[Token]:
    """Read the YAML in which each value but a block of text ends on the line where it starts."""
    tokens: list[Token] = []
    indents, text_within, margin = [0], None, 0
    for at, line in enumerate(text.split("\n")[:-1]):
        column = len(line) - len(line.lstrip(" "))
        if text_within is not None and (column > text_within or not line.strip()):
            margin = margin or (column if line.strip() else 0)
            text_line = line.removeprefix(" " * margin)
            tokens[-1] = Token(f"{tokens[-1].text}\n{text_line}", tokens[-1].first, at)
            continue
        if "\t" in line or len(line) > _LONGEST_LINE or not (found := _LINE.fullmatch(line)):
            raise Unreadable
        key, value, text_within = found["key"], found["value"] or "", None
        words: list[str] = []
        if value and not (key or found["dashes"] or value == "---"):
            raise Unreadable
        for dash in re.finditer("-", found["dashes"]):
            # A list is inside its key even if it is not indented, so it counts as half a column.
            words += depth(indents, 2 * (column := dash.start()) + 1), "-"
        if key:
            words += depth(indents, 2 * (column := found.start("key"))), _scalar(key), ":"
        if value.startswith(OPENERS):
            words += map(_scalar, filter(None, map(str.strip, _FLOW.findall(value))))
        elif value:
            words.append(_scalar(value))
        if found["comment"]:
            words.append(comment(found["comment"]))
        if value.startswith(("|", ">")):
            text_within, margin = column, 0
            words.append("text:")
        tokens += (Token(word, at, at) for word in words)
    return tokens


def _scalar(word: str) -> str:
    """Return a token that is the same in either kind of quotes, unless a backslash is in it."""
    if len(word) < 2 or word[0] not in "'\"" or word[-1] != word[0] or "\\" in word:
        return word
    return f'""{word[1:-1]}' if word[0] == '"' else '""' + word[1:-1].replace("''", "'")
