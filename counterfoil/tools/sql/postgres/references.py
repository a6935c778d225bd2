"""Reading from SQL text which names it may read, write or call.

This is not a parser, and it errs towards finding too much. The names are looked up afterwards.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntFlag
from itertools import pairwise, takewhile

from counterfoil.tools.sql.do_blocks import BEFORE_A_STATEMENT
from counterfoil.tools.sql.tokens import Token, constant, identifier, split, tokens

ANY = "\ue000"
"""Stands for a name that is filled in when the code runs."""
Name = tuple[str, str]
"""A schema, which is empty if none is given, and a name in it."""


class Event(IntFlag):
    """What is done to a table. The four writes have the values of `pg_trigger.tgtype`."""

    READ = 0
    INSERT = 4
    DELETE = 8
    UPDATE = 16
    TRUNCATE = 32
    DEFAULT = 128
    CHECK = 256
    """The table's constraints and indexes are evaluated again, or a materialized view is refreshed.
    """


_EVENTS = {
    "insert": Event.INSERT | Event.DEFAULT,
    "update": Event.UPDATE,
    "delete": Event.DELETE,
    "default": Event.DEFAULT,
}
_LOCKING = ("create", "drop", "truncate", "lock", "refresh", "reindex", "cluster")
_RECHECKING = {"type", "validate", "attach", "logged", "unlogged", "refresh", "reindex", "cluster"}
_CREATES_NO_CODE = re.compile(r"create (\w+ )?(table|index|sequence) ")
_RUNS_TEXT = re.compile(r"query_to_xml\w*|ts_stat|crosstab\d?")
_RUNS_UNSEEN = re.compile(r"(table|schema|database)_to_xml\w*|ts_rewrite|connectby|xpath_table")
_PLACEHOLDER = re.compile(r"%(?:\d+\$)?([%ILs])")
_PADDING = Token("mark", "", 0)
CHANGES_SCHEMA = "changes the schema as it runs"
BUILT_AT_RUN_TIME = "runs SQL that is put together at run time"


@dataclass
class References:
    """The names and operators that a piece of SQL may use."""

    tables: set[tuple[Name, Event]] = field(default_factory=set)
    """Every word, since any may be the name of a table, a view or a type."""
    calls: set[Name] = field(default_factory=set)
    fields: set[Name] = field(default_factory=set)
    """The names that follow a dot, since `x.f` can mean `f(x)`."""
    symbols: set[str] = field(default_factory=set)
    """The runs of punctuation, which contain the operators."""
    commands: set[str] = field(default_factory=set)
    """The opening words of the statements that change the schema or lock a table."""
    sets: bool = False
    """It has a statement that changes the session's settings or prepared statements."""
    notifies: bool = False
    unknowns: list[str] = field(default_factory=list)
    """What the SQL does that cannot be analysed. Each completes the sentence "It ..."."""


def scan_sql(sql: str, into: References) -> None:
    """Add the references of one statement or expression to `into`."""
    for found in _tokenizations(sql):
        for statement in split(found, ";"):
            _note_names(statement, into)
        if found and found[0].plain == "do":
            _note_block(found, into)


def scan_body(code: str, into: References, *, preexisting: bool = False) -> None:
    """Add the references of a function body, in SQL or PL/pgSQL, to `into`.

    A `preexisting` function, which this transaction did not create, may build SQL from a template
    and quoted names.
    """
    for statement in (part for found in _tokenizations(code) for part in split(found, ";")):
        _note_names(statement, into)
        sql_words = [token.text.lower() for token in statement]
        for pos, (previous, word) in enumerate(pairwise(("begin", *sql_words))):
            if word == "execute" and previous not in (".", "grant", "revoke"):
                _note_dynamic(statement[pos + 1 :], into, preexisting)
            elif previous in BEFORE_A_STATEMENT:
                _note_command(word, statement, pos, into)


def _tokenizations(sql: str) -> Iterator[list[Token]]:
    found = [_without_sigil(token) for token in tokens(sql, "postgresql")]
    yield found
    # Where a string with \' ends depends on a setting, so what looks like text may be code.
    if any(token.text.startswith("'") and "\\'" in token.text for token in found):
        yield list(tokens(re.sub(r"""['"$:@]|--|/\*""", " ", sql), "postgresql"))


def _without_sigil(token: Token) -> Token:
    """Read `@f` as a name after an operator: real placeholders have been numbered by now."""
    named = token.kind == "place" and token.text[1:].isidentifier()
    return Token("word", token.text[1:], token.start) if named else token


def _note_names(statement: Sequence[Token], into: References) -> None:
    sql_words = {token.plain for token in statement if token.kind == "word"}
    events = Event.READ
    for word in sql_words & _EVENTS.keys():
        events |= _EVENTS[word]
    everywhere = Event.TRUNCATE if "truncate" in sql_words else Event.READ
    if sql_words & _RECHECKING and sql_words & {"alter", *_LOCKING}:
        everywhere |= Event.CHECK
    found = [_PADDING] * 3 + [*statement, _PADDING, _PADDING]
    symbol = ""
    for pos, token in enumerate(found[3:-1], 3):
        if token.kind in ("mark", "place") and token is not _PADDING:
            symbol += token.text
            continue
        into.symbols.add(symbol)
        symbol = ""
        if token.kind == "name" and (found[pos - 2].plain, found[pos - 1].text) == ("u", "&"):
            into.unknowns.append("spells a name with Unicode escapes")
        elif token.kind in ("word", "name") and not token.text.isdigit():
            _note_name(found, pos, events, everywhere, into)


def _note_name(
    found: list[Token], pos: int, events: Event, everywhere: Event, into: References
) -> None:
    start = pos
    while found[start - 1].text == "." and found[start - 2].kind in ("word", "name"):
        start -= 2
    bare, schema = identifier(found[pos]), identifier(found[pos - 2]) if start < pos else ""
    name = ("" if ANY in schema or schema == "pg_temp" else schema, ANY if ANY in bare else bare)
    before = [token.plain for token in found[max(0, start - 4) : start]]
    while before and before[-1] in ("only", "("):
        before.pop()
    written = before[-1:] in (["into"], ["update"]) or before[-2:] == ["delete", "from"]
    if found[pos + 1].text != "." or name[1] != ANY:
        into.tables.add((name, everywhere | (events if written else Event.READ)))
    if found[pos - 1].text == "." and name[1] != ANY:
        into.fields.add(("", bare))
    if found[pos + 1].text != "(" or before[-2:] == ["insert", "into"]:
        return
    if name[1] == ANY or _RUNS_UNSEEN.fullmatch(bare):
        into.unknowns.append(BUILT_AT_RUN_TIME)
    elif _RUNS_TEXT.fullmatch(bare):
        arguments = split(_enclosed(found[pos + 1 :]), ",")
        for argument in arguments[: 2 if bare == "crosstab" else 1]:
            _note_dynamic(argument, into, preexisting=False)
    # A transactional message is sent only by a COMMIT, so it is no side effect.
    elif (bare, found[pos + 2].plain) != ("pg_logical_emit_message", "true"):
        into.calls.add(name)


def _note_command(word: str, statement: Sequence[Token], pos: int, into: References) -> None:
    opening = "".join(f"{token.text.lower()} " for token in statement[pos : pos + 6])
    if opening.startswith((f"{word} : ", f"{word} = ")):
        return
    if word == "do":
        _note_block(statement[pos:], into)
    elif word in ("set", "reset", "prepare", "deallocate", "discard"):
        into.sets = True
    elif word == "notify":
        into.notifies = True
    elif word in ("copy", "load"):
        into.unknowns.append(f"uses {word.upper()}, which reaches the server's files and programs")
    elif word in ("alter", "import") or (word == "create" and not _CREATES_NO_CODE.match(opening)):
        into.unknowns.append(CHANGES_SCHEMA)
    elif word in (*_LOCKING, "grant", "revoke", "comment"):
        into.commands.add(opening)
    if word == "create":
        # A new table may copy its triggers and defaults from another, and be written at once.
        names = (token for token in statement[pos:] if token.kind in ("word", "name"))
        into.tables.update((("", identifier(token)), _EVENTS["insert"]) for token in names)


def _note_block(statement: Sequence[Token], into: References) -> None:
    bodies = [constant(token) for token in statement if token.kind == "text"]
    languages = {token.plain for token in statement if token.kind != "text"} - {"do", "language"}
    if languages - {"plpgsql"}:
        into.unknowns.append("runs a block in a language that Counterfoil cannot read")
    elif len(bodies) != 1 or bodies[0] is None:
        into.unknowns.append(BUILT_AT_RUN_TIME)
    else:
        scan_body(bodies[0], into)


def _note_dynamic(rest: Sequence[Token], into: References, preexisting: bool) -> None:
    expression = list(takewhile(lambda t: t.text.lower() not in ("into", "using", "loop"), rest))
    text = _template(expression) if preexisting else _joined_constants(expression)
    if text is None:
        into.unknowns.append(BUILT_AT_RUN_TIME)
    else:
        scan_body(text, into)


def _template(expression: Sequence[Token]) -> str | None:
    """Return the SQL that an expression builds, if it fills in only quoted names and values."""
    parts = [_part(piece) for piece in split(expression, "|")]
    return None if None in parts or not parts else "".join(filter(None, parts))


def _part(part: Sequence[Token]) -> str | None:
    opening, inside = part[0].plain, _enclosed(part[1:])
    if len(part) == len(inside) + 3 and part[1].text == "(":
        if opening == "format":
            return _formatted(split(inside, ","))
        known = {"quote_ident": ANY, "to_char": ANY, "quote_literal": "''", "quote_nullable": "''"}
        return known.get(opening)
    if (len(part) == 1 and opening.startswith("tg_")) or part[-1].plain == "regclass":
        return ANY
    return _joined_constants(part)


def _formatted(arguments: Sequence[Sequence[Token]]) -> str | None:
    if not arguments or (text := _template(arguments[0])) is None:
        return None
    unquoted = "s" in _PLACEHOLDER.findall(text)
    if "%" in _PLACEHOLDER.sub("", text) or (
        unquoted and any(_template(argument) not in (ANY, "''") for argument in arguments[1:])
    ):
        return None
    return _PLACEHOLDER.sub(lambda found: {"%": "%", "L": "''"}.get(found[1], ANY), text)


def _joined_constants(part: Sequence[Token]) -> str | None:
    texts = [constant(token) for token in part]
    # A string that continues an E'...' string takes escapes too.
    if None in texts or (len(part) > 1 and any("\\" in token.text for token in part)):
        return None
    return "".join(filter(None, texts))


def _enclosed(found: Sequence[Token]) -> Sequence[Token]:
    """Return the tokens inside the parentheses that `found` starts with."""
    depth = 0
    for pos, token in enumerate(found):
        depth += (token.text == "(") - (token.text == ")")
        if depth <= 0:
            return found[1:pos]
    return []
