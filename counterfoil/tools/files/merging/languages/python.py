"""Reading Python as tokens. The standard `tokenize` knows only the version that it runs on."""

import re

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
_BEFORE_WRAPPING = re.compile(r"[-+*/%&|^]*=|return|if|elif|while|assert")


def read(text: str) -> list[Token]:
    tokens: list[Token] = []
    at = line = line_start = brackets = 0
    indents, opening, previous = [0], "", ""
    while at < len(text):
        if not (found := _TOKEN.match(text, at)):
            raise Unreadable
        word, last = found[0], line + found[0].count("\n")
        if word == "\n":
            opening, line_start = opening if brackets else "", found.end()
        elif found["comment"]:
            tokens.append(Token(comment(word), line, line))
        elif not found["space"]:
            if not opening:
                column = len(text[line_start:at].expandtabs())
                if (column > indents[-1]) != (previous == ":"):
                    raise Unreadable
                tokens.append(Token(depth(indents, column), line, line))
                opening = word
            elif previous == ":" and not brackets and _COMPOUND.fullmatch(opening):
                # A body that is on its header's line is one level deeper.
                tokens.append(Token(f"{STATEMENT}{len(indents)}", line, line))
                opening = word
            brackets += (word in OPENERS) - (word in CLOSERS)
            if found["string"]:
                tokens += _joined(tokens.pop(), Token(_string(found), line, last))
            else:
                tokens.append(Token(word, line, last))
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
    return string(quoted[quotes:-quotes], prefix)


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
    """Drop trailing commas, and the brackets that are needed only to wrap a statement."""
    for pair in code.pairs():
        before, opener, after = (
            code.words[at] for at in (pair.start - 1, pair.start, pair.end + 1)
        )
        # The comma makes `(a,)` a tuple, and `table[a,]` a look-up of one.
        if pair.commas > 1 or opener != ("[" if _BEFORE_CALL.fullmatch(before) else "("):
            code.drop_trailing_comma(pair)
        is_spare = before == "import" or (
            code.only_wraps(pair) and _BEFORE_WRAPPING.fullmatch(before)
        )
        if is_spare and pair.is_outermost and (after == ":" or after.startswith(STATEMENT)):
            code.drop_brackets(pair)
    return code.remaining()
