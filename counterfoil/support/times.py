"""Reading a moment as people write it: a duration before now, a time of day, or a date."""

import re
from contextlib import suppress
from datetime import datetime, time, timedelta

from pydantic import TypeAdapter

from counterfoil.support.errors import Failure
from counterfoil.support.settings import Seconds
from counterfoil.support.values import clip


def parse_when(text: str, now: float) -> float:
    """Return the past moment that the text names, in seconds since the epoch.

    A time with no offset is local. A time of day with no date is its latest occurrence.
    """
    for read in (_duration, _time_of_day, _date):
        with suppress(ValueError, OverflowError, OSError):
            if (moment := read(text.strip(), now)) > now:
                raise Failure("invalid_arguments", f"'{clip(text, 80)}' is in the future.")
            return max(moment, 0.0)
    raise Failure(
        "invalid_arguments",
        f"'{clip(text, 80)}' is not a duration or a time.",
        hint="Give one such as 10m, 2h, 14:30 or 2026-03-01T09:30.",
    )


def _duration(text: str, now: float) -> float:
    return now - float(TypeAdapter(Seconds).validate_python(text.removesuffix(" ago")))


def _time_of_day(text: str, now: float) -> float:
    # Without the colon, `--since 10` would be ten o'clock and not a forgotten unit.
    clock = time.fromisoformat(re.sub(r"^\d:", r"0\g<0>", text) if ":" in text else "")
    today = datetime.combine(datetime.fromtimestamp(now, clock.tzinfo), clock)
    return (today if today.timestamp() <= now else today - timedelta(days=1)).timestamp()


def _date(text: str, now: float) -> float:
    return datetime.fromisoformat(text).timestamp()
