"""Reading JavaScript, TypeScript and JSON as tokens."""

import re

from counterfoil.tools.files.merging.languages.precedence import (
    CHOICE_LEVEL,
    LIST_LEVEL,
    TIGHTEST,
    Grammar,
    Precedence,
    levels,
)
from counterfoil.tools.files.merging.languages.tokens import (
    OPERATOR,
    QUOTED,
    STATEMENT,
    WORD,
    Code,
    Pair,
    Token,
    Unreadable,
    comment,
    number,
    string,
)

_TOKEN = re.compile(
    r"(?P<space>[ \t\n]+)|(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z)|\A#![^\n]*)"
    rf"""|(?P<string>{QUOTED})|{WORD}|{OPERATOR}|[^'"]""",
    re.DOTALL,
)
_PATTERN = re.compile(r"(/(?:[^/\\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*\])+/)(\w*)")
_TEMPLATE_TEXT = re.compile(r"(?:[^`\\$]|\\.|\$(?!\{))*(?:`|\$\{)", re.DOTALL)
_ENDS_AT_BREAK = ("return", "throw", "break", "continue", "yield", "async")
_ENDS_VALUE = re.compile(
    rf"(?!(?:{'|'.join(_ENDS_AT_BREAK)}|typeof|case|in|of|else|do|void|await|default)$)"
    r"""(?:[\w$"`)\]]|\.\d|\+\+|--|/.+/)"""
)
_MODIFIER = re.compile(r"let|get|set|static|type|new|delete|readonly|declare|abstract|accessor")
_STARTS_STATEMENT = re.compile(r"""(?!(?:in|of|instanceof|as|satisfies|extends)$)[\w$"#]""")
_QUOTED_KEY = re.compile(r'""(?:[A-Za-z_$][\w$]*|0|[1-9]\d{0,8})')
_HEADERS = ("if", "for", "while", "with")
_CHAINING = (
    *("??", "||", "&&", "|", "^", "&", "== != === !==", "< > <= >= in instanceof"),
    *("<< >> >>>", "+ -", "* / %"),
)
_CHOOSING = "? : => = += -= *= /= %= **= <<= >>= >>>= &= |= ^= &&= ||= ??="
_INFIX = levels(", ; return throw case", _CHOOSING, *_CHAINING, "**", "?.")
_OPERATOR_WORDS = ("new", "delete", "instanceof", "as", "satisfies", "function")
_GRAMMAR = Grammar(
    _INFIX,
    {
        **levels("return throw case", "... yield async function"),
        **dict.fromkeys(("!", "~", "+", "-", "typeof", "void", "delete", "await"), _INFIX["?."]),
        **dict.fromkeys(("++", "--", "new"), _INFIX["?."]),
    },
    frozenset(" ".join(_CHAINING).split()),
    lambda word: word == "}" or (word not in _OPERATOR_WORDS and _ENDS_VALUE.match(word)),
)
_GROUPING_EITHER_WAY = ("??", "||", "&&")
_HOLDING_TIGHT = ("new", "?.", ">", ">>", ">>>", "{", ";", "async", "function")
"""After these, a bracket may hold arguments, or start a statement."""


def read(text: str) -> list[Token]:
    tokens: list[Token] = []
    at = line = 0
    previous, braces = Token("", 0, 0), list[str]()
    comments: list[Token] = []
    while at < len(text):
        if not (found := _TOKEN.match(text, at)):
            raise Unreadable
        word, end = found[0], found.end()
        around = "", ""
        if word == "`" or (word == "}" and braces and braces.pop() == "${"):
            if not (rest := _TEMPLATE_TEXT.match(text, end)):
                raise Unreadable
            # A template is read as one value, in the shape of `head[hole].middle[hole].tail`.
            around = "]." * (word == "}"), "[" * rest[0].endswith("{")
            word, end = f"`{word}{rest[0]}", rest.end()
            braces += ["${"] * len(around[1])
        elif word == "{":
            braces.append(word)
        elif found["string"]:
            word = string(word[1:-1])
        elif previous.text in (".", "?.") and word.isidentifier():
            # A property may be spelt like a keyword.
            word = f"${word}"
        elif word in ("<", "/", "/=") and not _ENDS_VALUE.match(previous.text):
            # A `<` here opens JSX, whose text is not code.
            if not (rest := _PATTERN.match(text, at)):
                raise Unreadable
            word, end = rest[1] + "".join(sorted(rest[2])), rest.end()
        last = line + text.count("\n", at, end)
        if found["comment"]:
            comments.append(Token(comment(word), line, last))
        elif not found["space"]:
            if line > previous.last and _break_ends_statement(previous.text, word):
                tokens.append(Token(";", previous.last, previous.last))
            words = [Token(it, line, last) for it in (*around[0], number(word), *around[1])]
            tokens += _in_order(comments, words)
            previous, comments = words[-1], []
        at, line = end, last
    return _without_optional(Code([*tokens, *comments]))


def _in_order(comments: list[Token], words: list[Token]) -> list[Token]:
    """Put an operator ahead of the comments before it, since formatters move it across them."""
    if not comments or words[0].text not in ("?", ":", *_GRAMMAR.chains):
        return [*comments, *words]
    first, last = comments[0].first, words[0].last
    return [it._replace(first=first, last=last) for it in (*words, *comments)]


def _break_ends_statement(before: str, after: str) -> bool:
    if after in ("++", "--"):
        return bool(_ENDS_VALUE.match(before))
    return before in _ENDS_AT_BREAK and after != ";"


def _without_optional(code: Code) -> list[Token]:
    """Drop trailing commas, spare brackets, the quotes of keys, and optional semicolons."""
    words, in_headers, precedence = code.words, set[int](), Precedence(code, _GRAMMAR)
    for pair in code.pairs():
        code.drop_trailing_comma(pair)
        before, after = words[pair.start - 1], words[pair.end + 1]
        is_header = before in _HEADERS or words[pair.start - 2 : pair.start] == ["for", "await"]
        if is_header:
            in_headers.update(range(pair.start, pair.end + 2))
        if after == "=>" and pair.end == pair.start + 2 and words[pair.start + 1].isidentifier():
            code.drop_brackets(pair)
        sides = (TIGHTEST, TIGHTEST) if is_header else _neighbours(code, pair, precedence)
        precedence.drop_if_spare(pair, *sides)
    for at, word in enumerate(words):
        if word == ";" and at not in in_headers and _ends_by_itself(words[at - 1], words[at + 1]):
            code.drop(at)
        elif words[at - 1] in ("{", ",") and _QUOTED_KEY.fullmatch(word) and words[at + 1] == ":":
            code.respell(at, word[2:])
    return code.remaining()


def _neighbours(code: Code, pair: Pair, precedence: Precedence) -> tuple[int, int]:
    """Return how tightly the words on each side hold on to a pair of brackets."""
    before, first, after = (code.words[at] for at in (pair.start - 1, pair.start + 1, pair.end + 1))
    # Without its brackets, an object could be a block.
    if before in _HOLDING_TIGHT or first == "{" or after == "=>":
        return TIGHTEST, TIGHTEST
    left = precedence.left_of(pair)
    is_last = after == ":" or (
        _ends_by_itself(")", after) and (after == "}" or code.has_break_after(pair.end))
    )
    right = LIST_LEVEL if is_last else precedence.right_of(pair)
    if after in ("<", ">"):
        # These may hold the types of a call.
        right = TIGHTEST - 1
    # Assignments and prefix operators group from the right.
    return left - (left in (CHOICE_LEVEL, _INFIX["?."]) or before in _GROUPING_EITHER_WAY), right


def _ends_by_itself(before: str, after: str) -> bool:
    """Whether a line break would end a statement between two words, without a semicolon."""
    is_complete = before == "}" or (_ENDS_VALUE.match(before) and not _MODIFIER.fullmatch(before))
    if after in ("}", STATEMENT):
        return bool(is_complete) or before in _ENDS_AT_BREAK
    return bool(is_complete and _STARTS_STATEMENT.match(after))
