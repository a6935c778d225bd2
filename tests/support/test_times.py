from datetime import datetime

import pytest

from counterfoil.support.errors import Failure
from counterfoil.support.times import parse_when

NOW = datetime(2026, 3, 2, 12, 0).timestamp()


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("10m", "2026-03-02 11:50"),
        ("1h30m", "2026-03-02 10:30"),
        ("10 minutes ago", "2026-03-02 11:50"),
        ("9:15", "2026-03-02 09:15"),
        ("14:30:05", "2026-03-01 14:30:05"),
        ("2026-02-27", "2026-02-27 00:00"),
        ("2026-03-01 09:30:00", "2026-03-01 09:30"),
        ("2026-03-01T09:30Z", "2026-03-01 09:30+00:00"),
    ],
)
def test_a_duration_or_a_time_names_a_past_moment(text, moment):
    assert parse_when(text, NOW) == datetime.fromisoformat(moment).timestamp()


@pytest.mark.parametrize("text", ["", "10", "1030", "-5m", "soon", "25:00", "2026-03-03", "nan"])
def test_anything_else_is_refused(text):
    with pytest.raises(Failure, match=r"not a duration or a time|in the future"):
        parse_when(text, NOW)
