"""Telling whether a change of type kept a value. No I/O."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

_NUMBER = re.compile(r"-?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)
_NOT_TEXT = re.compile(r"(numeric|real|double precision|smallint|integer|bigint|boolean|jsonb?)\b")


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _number(text: str) -> Decimal:
    # A leading zero or plus, as in a postcode or a phone number, is part of a value.
    if re.match(r"0\d|\+", text):
        raise ValueError(text)
    return Decimal({"t": "1", "f": "0", "true": "1", "false": "0"}.get(text, text))


_READINGS: tuple[Callable[[str], object], ...] = (
    _number,
    _moment,
    lambda text: json.loads(text, parse_float=Decimal),
)


def keeps_value(old: object, new: object, old_type: str = "numeric") -> bool:
    """Whether a converted cell still says all that it did.

    The number 1.50 does as 1.5. The text 1.10, which may be a version, does not as 1.1.
    """
    if old is None or old == new:
        return True
    if new is None or isinstance(old, bytes) or isinstance(new, bytes):
        return False
    is_text = isinstance(old, str) and not _NOT_TEXT.match(old_type)
    for read in () if is_text and _NUMBER.fullmatch(str(new)) else _READINGS:
        with suppress(ValueError, ArithmeticError, RecursionError):
            return read(str(old)) == read(str(new))
    return str(old).rstrip(" ") == str(new).rstrip(" ")
