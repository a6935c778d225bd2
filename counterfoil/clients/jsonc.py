"""Editing JSON that may hold comments and trailing commas, leaving all other text as it is."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from counterfoil.support.values import Json

_TOKEN = re.compile(
    r'(?P<skip>\s+|//[^\r\n]*|/\*.*?\*/)|"(?:[^"\\\r\n]|\\.)*+"|[{}\[\]:,]|[^\s{}\[\]:,"/]+|.',
    re.DOTALL,
)


class Span(NamedTuple):
    start: int
    end: int


@dataclass
class Object:
    """Where a JSON object opens in the text, its members, and the names that occur twice."""

    opens: int
    members: dict[str, "Member"] = field(default_factory=dict)
    repeated: set[str] = field(default_factory=set)


@dataclass
class Member:
    """Where a member is in the text. `inside` outlines its value, if that is an object."""

    whole: Span
    value: Span
    comma_before: int | None
    comma_after: int | None
    inside: Object | None


def _tokens(text: str) -> Iterator[re.Match[str]]:
    return (match for match in _TOKEN.finditer(text) if match.lastgroup != "skip")


def loads(text: str) -> Json:
    """Parse the text. Raises `json.JSONDecodeError`, with the line and column in that text."""
    kept = list(re.sub(r"[^\n]", " ", text))
    found = list(_tokens(text))
    for at, match in enumerate(found):
        around = [token[0] for token in found[max(at - 1, 0) : at + 2]]
        if not (match[0] == "," and around[-1] in "]}" and around[0] not in "[{,"):
            kept[match.start() : match.end()] = match[0]
    return json.loads("".join(kept))


def is_blank(text: str) -> bool:
    """Whether the text holds only white space and comments."""
    return next(_tokens(text), None) is None


def outline(text: str) -> Object:
    """Locate the members of a text that `loads` parses as an object."""
    tokens = _tokens(text)
    return _object(next(tokens), tokens)[0]


def _object(opening: re.Match[str], tokens: Iterator[re.Match[str]]) -> tuple[Object, int]:
    found, comma = Object(opening.start()), None
    token = next(tokens)
    while token[0] != "}":
        key, _, first = token, next(tokens), next(tokens)
        inside, end = _object(first, tokens) if first[0] == "{" else (None, _end(first, tokens))
        token = next(tokens)
        before, comma = comma, token.start() if token[0] == "," else None
        if (name := json.loads(key[0])) in found.members:
            found.repeated.add(name)
        spans = Span(key.start(), end), Span(first.start(), end)
        found.members[name] = Member(*spans, before, comma, inside)
        token = token if comma is None else next(tokens)
    return found, token.end()


def _items(text: str, array: Span) -> list[Member]:
    """Locate the items of an array, as if they were members."""
    tokens = (match for match in _TOKEN.finditer(text, *array) if match.lastgroup != "skip")
    found: list[Member] = []
    comma: int | None = None
    _, token = next(tokens), next(tokens)
    while token[0] != "]":
        inside, end = _object(token, tokens) if token[0] == "{" else (None, _end(token, tokens))
        whole, token = Span(token.start(), end), next(tokens)
        before, comma = comma, token.start() if token[0] == "," else None
        found.append(Member(whole, whole, before, comma, inside))
        token = token if comma is None else next(tokens)
    return found


def _end(token: re.Match[str], tokens: Iterator[re.Match[str]]) -> int:
    depth = int(token[0] == "[")
    while depth:
        token = next(tokens)
        depth += (token[0] == "[") - (token[0] == "]")
    return token.end()


def newline_of(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _indent(text: str) -> str:
    """One level of the file's own indentation."""
    return match[1] if (match := re.search(r'^([ \t]+)"', text, re.MULTILINE)) else "  "


def member_text(text: str, name: str, value: Json, depth: int) -> str:
    """Return the text of a member, indented to match `text`."""
    body = json.dumps(value, indent=_indent(text), ensure_ascii=False)
    return f'"{name}": ' + body.replace("\n", newline_of(text) + _indent(text) * depth)


def inserted(text: str, into: Object, member: str, depth: int) -> str:
    """Return the text with `member` added first in an object, so no other line gains a comma."""
    at, newline, indent = into.opens + 1, newline_of(text), _indent(text)
    after = "," if into.members else newline + indent * (depth - 1) if text[at] == "}" else ""
    return f"{text[:at]}{newline}{indent * depth}{member}{after}{text[at:]}"


def replaced(text: str, member: Member, by: str) -> str:
    """Return the text with a member replaced by the text `by`."""
    return text[: member.whole.start] + by + text[member.whole.end :]


def removed(text: str, member: Member) -> str:
    """Return the text without a member and its comma."""
    before, after = text[: member.whole.start], text[member.whole.end :]
    if member.comma_after is not None:
        after = text[member.whole.end : member.comma_after] + text[member.comma_after + 1 :]
    elif member.comma_before is not None:
        before = before[: member.comma_before] + before[member.comma_before + 1 :]
    bare = before.rstrip()
    if bare[-1:] + after.lstrip()[:1] in ("{}", "[]") and "//" not in bare.rpartition("\n")[2]:
        return bare + after.lstrip()
    # Remove the member's line too, unless that would pull what follows into a comment above.
    alone = re.match(r"[ \t]*\r?\n", after) or "//" not in bare.rpartition("\n")[2]
    return (re.sub(r"\r?\n[ \t]*\Z", "", before) if alone else before) + after


def object_at(text: str, path: Sequence[str]) -> tuple[str, Object]:
    """Return the text with an object at a path of names, made if it is missing or null."""
    if is_blank(text):
        text = f"{text.rstrip()}\n{{}}\n".lstrip()
    found = outline(text)
    for depth, name in enumerate(path, 1):
        if (member := found.members.get(name)) is None or member.inside is None:
            empty = f'"{name}": {{}}'
            made = replaced(text, member, empty) if member else inserted(text, found, empty, depth)
            return object_at(made, path)
        found = member.inside
    return text, found


def appended(text: str, path: Sequence[str], value: Json) -> str:
    """Return the text with a value at the end of the array at a path, made if there is none."""
    text, holder = object_at(text, path[:-1])
    member, depth = holder.members.get(path[-1]), len(path)
    if member and text[member.value.start] == "[" and (items := _items(text, member.value)):
        item = member_text(text, "", value, depth + 1).removeprefix('"": ')
        at = items[-1].whole.end
        return f"{text[:at]},{newline_of(text)}{_indent(text) * (depth + 1)}{item}{text[at:]}"
    whole = member_text(text, path[-1], [value], depth)
    return replaced(text, member, whole) if member else inserted(text, holder, whole, depth)


def without_item(text: str, path: Sequence[str], index: int) -> str:
    """Return the text without one item of an array, and without what held only that item."""
    holder = object_at(text, path[:-1])[1]
    if len(items := _items(text, holder.members[path[-1]].value)) > 1:
        return removed(text, items[index])
    while len(path) > 1 and len(holder.members) == 1:
        path = path[:-1]
        holder = object_at(text, path[:-1])[1]
    return removed(text, holder.members[path[-1]])
