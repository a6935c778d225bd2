"""Reading JavaScript, TypeScript and JSON as tokens."""

import re

from counterfoil.tools.files.merging.languages.tokens import (
    OPERATOR,
    QUOTED,
    STATEMENT,
    WORD,
    Code,
    Token,
    Unreadable,
    comment,
    string,
)

_TOKEN = re.compile(
    r"(?P<space>[ \t\n]+)|(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z)|\A#![^\n]*)"
    rf"""|(?P<string>{QUOTED})|{WORD}|{OPERATOR}|[^'"]""",
    re.DOTALL,
)
_PATTERN = re.compile(r"/(?:[^/\\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*\])+/\w*")
_TEMPLATE_TEXT = re.compile(r"(?:[^`\\$]|\\.|\$(?!\{))*(?:`|\$\{)", re.DOTALL)
_ENDS_AT_BREAK = ("return", "throw", "break", "continue", "yield", "async")
_ENDS_VALUE = re.compile(
    rf"(?!(?:{'|'.join(_ENDS_AT_BREAK)}|typeof|case|in|of|else|do|void|await|default)$)"
    r"""(?:[\w$"`)\]]|\.\d|\+\+|--|/.+/)"""
)
_MODIFIER = re.compile(r"let|get|set|static|type|new|delete|readonly|declare|abstract|accessor")
_STARTS_STATEMENT = re.compile(r"""(?!(?:in|of|instanceof|as|satisfies|extends)$)[\w$"#]""")
_HEADERS = ("if", "for", "while", "with")


def read(text: str) -> list[Token]:
    tokens: list[Token] = []
    at = line = 0
    previous, braces = Token("", 0, 0), list[str]()
    while at < len(text):
        if not (found := _TOKEN.match(text, at)):
            raise Unreadable
        word, end = found[0], found.end()
        if word == "`" or (word == "}" and braces and braces.pop() == "${"):
            if not (rest := _TEMPLATE_TEXT.match(text, end)):
                raise Unreadable
            word, end = text[at : rest.end()], rest.end()
            braces += ["${"] * word.endswith("{")
            # The first character says whether a value starts or ends here.
            word = ("(" if word.endswith("{") else "`") + word
        elif word == "{":
            braces.append(word)
        elif found["string"]:
            word = string(word[1:-1])
        elif word in ("<", "/", "/=") and not _ENDS_VALUE.match(previous.text):
            # A `<` here opens JSX, whose text is not code.
            if not (rest := _PATTERN.match(text, at)):
                raise Unreadable
            word, end = rest[0], rest.end()
        last = line + text.count("\n", at, end)
        if found["comment"]:
            tokens.append(Token(comment(word), line, last))
        elif not found["space"]:
            if line > previous.last and _break_ends_statement(previous.text, word):
                tokens.append(Token(";", previous.last, previous.last))
            tokens.append(previous := Token(word, line, last))
        at, line = end, last
    return _without_optional(Code(tokens))


def _break_ends_statement(before: str, after: str) -> bool:
    if after in ("++", "--"):
        return bool(_ENDS_VALUE.match(before))
    return before in _ENDS_AT_BREAK and after != ";"


def _without_optional(code: Code) -> list[Token]:
    """Drop trailing commas, and the brackets and semicolons that the language would supply."""
    words, in_headers = code.words, set[int]()
    for pair in code.pairs():
        code.drop_trailing_comma(pair)
        before, after = words[pair.start - 1], words[pair.end + 1]
        if words[pair.start] != "(":
            continue
        is_one_name = pair.end == pair.start + 2 and words[pair.start + 1].isidentifier()
        is_returned = before in ("return", "throw") and code.only_wraps(pair)
        if before in _HEADERS or words[pair.start - 2 : pair.start] == ["for", "await"]:
            in_headers.update(range(pair.start, pair.end + 2))
        elif is_one_name and after == "=>":
            code.drop(pair.start)
            code.drop(pair.end)
        elif is_returned and (after == ";" or _ends_by_itself(code, pair.end, pair.end + 1)):
            code.drop_brackets(pair)
    for at, word in enumerate(words):
        if word == ";" and at not in in_headers and _ends_by_itself(code, at - 1, at + 1):
            code.drop(at)
    return code.remaining()


def _ends_by_itself(code: Code, last: int, following: int) -> bool:
    """Whether a statement would end between two words without a semicolon."""
    before, after = code.words[last], code.words[following]
    is_complete = before == "}" or (_ENDS_VALUE.match(before) and not _MODIFIER.fullmatch(before))
    if after in ("}", STATEMENT):
        return bool(is_complete) or before in _ENDS_AT_BREAK
    return bool(
        is_complete and _STARTS_STATEMENT.match(after) and code.has_break_between(last, following)
    )
