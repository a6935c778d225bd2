"""Reading Python as tokens. The standard `tokenize` knows only the version that it runs on."""

import re
from textwrap import dedent

from counterfoil.tools.files.merging.languages.precedence import (
    LIST_LEVEL,
    STATEMENT_LEVEL,
    TIGHTEST,
    Grammar,
    Precedence,
    levels,
)
from counterfoil.tools.files.merging.languages.tokens import (
    CLOSERS,
    OPENERS,
    OPERATOR,
    QUOTED,
    STATEMENT,
    WORD,
    Code,
    Token,
    Unreadable,
    comment,
    depth,
    number,
    string,
)

_TRIPLED = ("'''", '"""')
_LONG = "|".join(rf"{quotes}(?:[^\\]|\\.)*?{quotes}" for quotes in _TRIPLED)
_SHORT = f"(?!{'|'.join(_TRIPLED)})(?:{QUOTED})"
_TOKEN = re.compile(
    r"(?P<space>[ \t\f]+|\\\n)|(?P<comment>#[^\n]*)"
    rf"""|(?P<prefix>[rRbBuUfFtT]{{0,2}})(?P<string>{_LONG}|{_SHORT})|{WORD}|:=|{OPERATOR}|[^'"]""",
    re.DOTALL,
)
_COMPOUND = re.compile(r"if|elif|else|for|while|with|try|except|finally|def|class|async")
_BEFORE_CALL = re.compile(
    r"[)\]}]|(?!(?:and|or|not|in|is|if|elif|else|for|while|return|yield|await|assert|case|match"
    r"|except|raise|from|with|del|as)$)\w+"
)
_FIELD = re.compile(rf"""\{{\{{|\{{((?:{QUOTED}|[=!<>]=|[^{{}}:!='"])*+)(?=[^={{}}]*[{{}}])""")
_IN_FIELD = re.compile(rf"({QUOTED})|{WORD}|{OPERATOR}|\S")
_ASSIGNMENT = re.compile(r"(?:\*\*|//|<<|>>|[-+*/%&|^@])?=")
_INFIX = levels(
    *(", : = := -> as from for async", "if else", "or", "and", ""),
    *("in is not < > <= >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // % @", "", "**"),
)
_GRAMMAR = Grammar(
    _INFIX,
    {
        **levels("if elif while assert raise except del with lambda ,"),
        "not": _INFIX["and"] + 1,
        "in": _INFIX["in"],
        **dict.fromkeys("+-~", _INFIX["**"] - 1),
        "await": _INFIX["**"] + 1,
    },
    frozenset(("or", "and", "|", "^", "&", "<<", ">>", "+", "-", "*", "/", "//", "%", "@")),
    re.compile(
        r'[)\]}"]|\.\.\.|(?!(?:and|or|not|in|is|if|elif|else|for|while|return|yield|await|assert'
        r"|except|raise|from|with|del|as|async|lambda|import)$)\w"
    ).match,
)


def read(text: str) -> list[Token]:
    tokens: list[Token] = []
    at = line = line_start = brackets = 0
    indents, opening, previous, level = [0], "", "", ""
    while at < len(text):
        if not (found := _TOKEN.match(text, at)):
            raise Unreadable
        word, last = found[0], line + found[0].count("\n")
        if word == "\n":
            opening, line_start = opening if brackets else "", found.end()
        elif found["comment"]:
            tokens.append(Token(comment(word), line, line))
        elif not found["space"] and word != ";":
            if not opening:
                column = len(text[line_start:at].expandtabs())
                if (column > indents[-1]) != (previous == ":"):
                    raise Unreadable
                tokens.append(Token(level := depth(indents, column), line, line))
                opening = word
            elif previous == ":" and not brackets and _COMPOUND.fullmatch(opening):
                # A body that is on its header's line is one level deeper.
                tokens.append(Token(level := f"{STATEMENT}{len(indents)}", line, line))
                opening = word
            elif previous == ";":
                tokens.append(Token(level, line, line))
            brackets += (word in OPENERS) - (word in CLOSERS)
            if found["string"]:
                tokens += _joined(tokens.pop(), Token(_string(found), line, last))
            else:
                tokens.append(Token(number(word), line, last))
            previous = word
        elif word == ";":
            previous = word
        at, line = found.end(), last
    if previous == ":":
        raise Unreadable
    return _without_optional(Code(tokens))


def _string(found: re.Match[str]) -> str:
    quoted, prefix = found["string"], "".join(sorted(found["prefix"].lower()))
    quotes = 3 if quoted.startswith(_TRIPLED) else 1
    fields = quoted.replace("{{", "") if "f" in prefix or "t" in prefix else ""
    if fields.count("{") > fields.count("}"):
        # A field holds a string in the same quotes, so this is not where the string ends.
        raise Unreadable
    body = quoted[quotes:-quotes]
    return string(_FIELD.sub(_field, body) if fields else body, prefix.replace("u", ""))


def _field(found: re.Match[str]) -> str:
    """Respell the start of an f-string's field. With a `=`, it is printed, and does not match."""
    if found[1] is None:
        return found[0]
    words = _IN_FIELD.finditer(found[1])
    return "{" + " ".join(f"'{word[1][1:-1]}'" if word[1] else word[0] for word in words)


def _joined(one: Token, other: Token) -> list[Token]:
    """Join two strings that stand side by side, as Python does."""
    if not one.text.startswith('"'):
        return [one, other]
    (_, kind, start), (_, other_kind, end) = (each.text.split('"', 2) for each in (one, other))
    plain = end if kind else start
    if kind != other_kind and ({kind, other_kind} != {"", "f"} or "{" in plain or "}" in plain):
        return [one, other]
    return [Token(f'"{kind or other_kind}"{start}{end}', one.first, other.last)]


def _without_optional(code: Code) -> list[Token]:
    """Drop trailing commas, spare brackets, and the space around a docstring's lines."""
    words, precedence = code.words, Precedence(code, _GRAMMAR)
    for pair in code.pairs():
        before, opener, after = (words[at] for at in (pair.start - 1, pair.start, pair.end + 1))
        # The comma makes `(a,)` a tuple, and `table[a,]` a look-up of one.
        if pair.commas > 1 or opener != ("[" if _BEFORE_CALL.fullmatch(before) else "("):
            code.drop_trailing_comma(pair)
        left, right = precedence.left_of(pair), precedence.right_of(pair)
        if before == "not" and words[pair.start - 2] == "is":
            left = _INFIX["is"]
        if pair.is_outermost and (before == "return" or _parts_statement(before)):
            left = STATEMENT_LEVEL
        if pair.is_outermost and _parts_statement(after):
            right = STATEMENT_LEVEL
        is_list = before == "import" or (before, after) in (("for", "in"), ("with", ":"))
        has_no_bases = words[pair.start - 2] == "class" and pair.end == pair.start + 1
        if opener == "(" and (is_list or has_no_bases):
            code.drop_brackets(pair)
            left = TIGHTEST
        elif (
            before == "in" and after == ":" and pair.is_outermost and words[pair.start - 3] == "for"
        ):
            left = LIST_LEVEL
        precedence.drop_if_spare(pair, left, right)
    for at, word in enumerate(words):
        if word.startswith('""') and words[at - 1][0] == words[at + 1][0] == STATEMENT:
            code.respell(at, _docstring(word[2:]))
    return code.remaining()


def _docstring(body: str) -> str:
    """Return a token that is the same wherever the text is indented to, as a whole."""
    first, *rest = (
        re.sub(r"^\s+", lambda indent: indent[0].expandtabs(), line.rstrip())
        for line in body.split("\n")
    )
    return '"doc"' + "\n".join((first, dedent("\n".join(rest)))).strip()


def _parts_statement(word: str) -> bool:
    return word.startswith(STATEMENT) or bool(_ASSIGNMENT.fullmatch(word))
