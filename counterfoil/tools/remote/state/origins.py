"""Whether a call made the record that its undo would delete.

Some services answer a creation with a record that is there already, and some update that record.
"""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from counterfoil.support.expressions import Unevaluable
from counterfoil.support.values import Json
from counterfoil.tools.remote.declarations.model import DeclaredTool
from counterfoil.tools.remote.service import replies
from counterfoil.tools.remote.service.transport import Transport
from counterfoil.tools.remote.state.creations import Creation, undo_request
from counterfoil.tools.remote.state.record import EffectRecord, Origin, Part
from counterfoil.tools.remote.values import comparison, templates

DOUBTED = "doubted"
"""What is kept of a tool once a drill has failed to show that each call makes a new record."""

_CREATION_TIME = re.compile(r"(date|time)?(created|inserted|creation|create)(at|on|time|date)?")
_CLOCK_SLACK_SECONDS = 5
_UNSEEN_CLOCK_SLACK_SECONDS = 300
_LOCAL_TIME_SLACK_SECONDS = 40 * 3600
"""For a time with no zone, which may be a bare date."""


def judge(
    transport: Transport, record: EffectRecord, part: Part, ahead_seconds: float | None
) -> Origin | None:
    """Weigh the evidence once a call is read back. `ahead_seconds` is from `clock_ahead_seconds`.

    Returns None unless the call's undo deletes a record that may have been there before.
    """
    try:
        creation = Creation.of(transport, record, part)
    except Unevaluable:
        return None
    if creation is None or not creation.is_removed or record.undone is not None:
        return None
    tool, is_named = record.manifest[part.tool], creation.ids <= comparison.ids_in(part.args)
    if is_named and tool.before:
        # The declaration has looked at what the name held, but it may not heed the answer.
        return "found" if _deletes_what_it_found(transport, record, part) else None
    # A call that only links two records may well answer with an old one.
    is_dated = not is_named or part.request.sets == "whole"
    if is_dated and (origin := _by_age(creation, record.at, ahead_seconds)):
        return origin
    return "likely" if part.seems_new or any(read.expect for read in tool.before) else "unknown"


def _deletes_what_it_found(transport: Transport, record: EffectRecord, part: Part) -> bool:
    """Whether the call's subject was there, and the undo deletes it whatever `before` showed."""
    tool, values = record.manifest[part.tool], record.values(part)
    if not part.found or replies.shows_nothing(part.found) or any(r.expect for r in tool.before):
        return False
    requests = (
        undo_request(transport, record, call.tool, templates.render(call.arguments, values))
        for call in tool.undo
        if call.when is None
    )
    return any(request and request.subject == part.request.subject for request in requests)


def address(record: EffectRecord, part: Part) -> str:
    """Identify what a part's undo deletes. A version that the deletion takes is no part of that."""
    values = record.values(part)
    return comparison.comparison_key(
        [
            {name: templates.render(template, values)}
            for call in record.manifest[part.tool].undo_calls(values)
            for name, template in call.arguments.items()
            if "effect" not in templates.names_used(template)
        ]
    )


def objection(tool: DeclaredTool, part: Part, drilled: str | None) -> str | None:
    """Say why a part's record must not be deleted, or return None.

    `drilled` is `DOUBTED`, or the origin of a drill's new record, leaving its date aside.
    """
    if part.origin in (None, "new"):
        return None
    if part.origin == "found":
        return "Its record is older than the call, which did not create it."
    if drilled == DOUBTED:
        return "Its record may be older than the call: no drill has shown that each is new."
    if part.origin == "likely":
        return None
    # Where a new record is known to show some sign, this one's lack of it counts.
    is_usual = drilled == "unknown" if drilled else not tool.may_reuse
    if is_usual and part.state != "mismatched":
        return None
    return "Nothing shows that the call created its record, which may have been there before."


def _by_age(creation: Creation, sent_at: float, ahead_seconds: float | None) -> Origin | None:
    """Compare the record's time of creation, if it has one, with that of the call."""
    part = creation.part
    given = comparison.FieldIndex(part.args, part.request.payload)
    read_back = part.made.record if part.made else None
    shown = {**creation.own_fields(read_back), **creation.own_fields(part.result)}
    slack_seconds = _UNSEEN_CLOCK_SLACK_SECONDS if ahead_seconds is None else _CLOCK_SLACK_SECONDS
    sent_at += ahead_seconds or 0
    for name, value in shown.items():
        is_time = _CREATION_TIME.fullmatch(comparison.normalise_name(name))
        if not is_time or given.has_name(name) or (created := _moment(value)) is None:
            continue
        if created.tzinfo is None:
            age_seconds = sent_at - created.replace(tzinfo=UTC).timestamp()
            return "found" if age_seconds > _LOCAL_TIME_SLACK_SECONDS else None
        if created.timestamp() >= (sent_at if created.microsecond else int(sent_at)):
            return "new"
        return "found" if sent_at - created.timestamp() > slack_seconds else None
    return None


def clock_ahead_seconds(response: Json) -> float | None:
    """How far the service's clock is ahead of ours, by the date of a reply that has just come."""
    try:
        ahead_seconds = parsedate_to_datetime(response["headers"]["date"]).timestamp() - time.time()
    except (TypeError, KeyError, ValueError):
        return None
    # The date has only whole seconds.
    return ahead_seconds if abs(ahead_seconds) > 2 else 0


def _moment(value: Json) -> datetime | None:
    """Read an ISO time, or the seconds or milliseconds since 1970."""
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(value, str):
            return datetime.fromisoformat(value)
        if type(value) in (int, float) and value > 1e8:
            return datetime.fromtimestamp(value / 1000 if value > 1e11 else value, UTC)
    return None
