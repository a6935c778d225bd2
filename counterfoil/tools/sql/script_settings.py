"""The SET and PRAGMA statements that a script may hold. They last until the script ends."""

import re

from counterfoil.support.errors import Failure
from counterfoil.tools.sql import statements
from counterfoil.tools.sql.statements import Statement

SWITCHES = ("foreign_keys", "defer_foreign_keys", "legacy_alter_table", "recursive_triggers")
"""The pragmas that take effect."""
_NEEDLESS = (
    # Every script is checked for broken references, and has Counterfoil's limits and encoding.
    *("foreign_key_check", "busy_timeout", "client_encoding", "names", "statement_timeout"),
    *("idle_in_transaction_session_timeout", "transaction_timeout"),
)
_BARRED = re.compile(r"role|(session_)?authorization|characteristics|(default_)?transaction(_\w+)?")
_SET_CONFIG = re.compile(r"select (pg_catalog \. )?set_config \( '[\w.]+' , \S.* , (true|false) \)")


def is_setting(statement: Statement) -> bool:
    if statement.dialect == "sqlite":
        return statement.verb == "pragma" and not statement.changes_schema
    if statement.verb in ("set", "reset"):
        return not statement.changes_schema
    found = statement.tokens
    is_constant = len(found) in (9, 11) and found[-4].kind in ("text", "place")
    return is_constant and bool(_SET_CONFIG.fullmatch(" ".join(token.plain for token in found)))


def name_of(statement: Statement) -> str:
    """Return the name of the setting, or its first word."""
    if statement.verb == "select":
        return statement.tokens[-6].text.strip("'").lower()
    rest = (token.plain for token in statement.tokens[1:])
    return next((word for word in rest if word not in ("local", "session", "main", ".")), "")


def is_on(statement: Statement) -> bool:
    """Whether a pragma switches its setting on."""
    value = next(token for token in reversed(statement.tokens) if token.text != ")")
    return value.plain.strip("'") in ("1", "on", "yes", "true")


def to_apply(statement: Statement) -> list[Statement]:
    """Return the setting as it is to be run, or nothing if it needs no action. Raises if barred."""
    name, found = name_of(statement), statement.tokens
    if name in _NEEDLESS or (name in SWITCHES and found[-1].plain == name):
        return []
    if statement.dialect == "sqlite" and name not in SWITCHES:
        hint = f"A script can set {', '.join(SWITCHES)} and user_version."
        raise Failure("rejected", f"The pragma {name} is for a person to run.", hint=hint)
    if name == "all" or _BARRED.fullmatch(name):
        raise Failure("rejected", "A script cannot change its role, or how its transaction runs.")
    if statement.verb == "set" and found[1].plain == "local":
        # The session's settings are put back after each statement, and that notices a plain SET.
        return [statements.from_sql(f"SET {statement.sql[found[2].start :]}", statement.dialect)]
    return [statement]
