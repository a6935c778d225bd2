"""The JSON of `show`."""

import json
from dataclasses import replace

from counterfoil.engine.api import Span
from counterfoil.engine.api.changes import ChangeInFull
from counterfoil.engine.api.details import (
    CheckpointDetails,
    Details,
    DraftDetails,
    EffectContents,
    EffectDetails,
    PlanDetails,
    RunDetails,
)
from counterfoil.presentation.change_text import row_lines, text_for_a_model
from counterfoil.presentation.drafts import draft_json
from counterfoil.presentation.json_form import to_json
from counterfoil.presentation.paging import Page
from counterfoil.presentation.rollbacks import rollback_json
from counterfoil.support.values import Json, JsonObject, canonical, clip, encodable

_DIFF_CHARACTERS = 12_000
_FIRST_NET_CHARACTERS = 6000
"""How much of a net change comes with the first page of effects."""
_SHORTEST_ROW_CHARACTERS = 12
_IN_DIFF = "diff:"
"""Starts a cursor that is a position in a net change, and not in a list."""
_VALUE_CHARACTERS = 2000
_WHILE_A_DRAFT_WAITS = {
    "start": "To make what is left of it, call commit_draft(draft='{}').",
    "resume": "Tell the person, and stop until they resume.",
    "outcome": "Call reconcile. If the outcome is still unknown, tell the person and stop.",
    "dismissal": "It cannot go on. Look at the current state before staging it again.",
}


def details_json(details: Details, page: Page) -> JsonObject:
    match details:
        case RunDetails() | CheckpointDetails() if details.net and _is_in_diff(page):
            return {**to_json(details.row), **_net_diff(details.net, page, "next_cursor")}
        case RunDetails():
            return _run_json(details, page)
        case CheckpointDetails():
            diff = _net_diff(details.net, page, "diff_cursor")
            return to_json(details, effects=page.cut(effects=details.effects), net=diff)
        case DraftDetails():
            document = to_json(details, preview=draft_json(details.preview, page))
            if details.waits and (text := _WHILE_A_DRAFT_WAITS.get(details.waits.awaited)):
                document["next"] = text.format(details.preview.draft)
            return document
        case PlanDetails():
            return to_json(details, stage=rollback_json(details.stage, page))
        case EffectDetails():
            return _effect_json(details, page)


def _run_json(run: RunDetails, page: Page) -> JsonObject:
    head = to_json(run, effects={}, checkpoints={}, troubled_effects={}, net={})
    effects, checkpoints = run.effects, run.checkpoints
    if not page.is_everything:
        # A model may read only the first page, so the problems come first.
        effects = sorted(effects, key=lambda row: row.effect not in run.troubled_effects)
    if page.budget_characters is not None:
        page = replace(page, budget_characters=page.budget_characters - len(canonical(head)))
        # Showing a checkpoint itself gives its notes in full.
        checkpoints = [replace(row, notes=_shortened(row.notes)) for row in checkpoints]
    return {
        **head,
        **page.cut(effects=effects, checkpoints=checkpoints),
        **_net_diff(run.net, page, "diff_cursor"),
    }


def wanted_by(page: Page) -> JsonObject:
    """Return the arguments of `show` that load what a page needs."""
    if page.is_everything:
        return {"steps": page.span}
    is_in_diff = _is_in_diff(page)
    end = _position(page) + _DIFF_CHARACTERS
    return {
        "steps": Span(limit=0) if is_in_diff else page.span,
        "rows": Span(limit=end // _SHORTEST_ROW_CHARACTERS + 1),
        "with_net_change": is_in_diff or not page.cursor,
    }


def _is_in_diff(page: Page) -> bool:
    return (page.cursor or "").startswith(_IN_DIFF)


def _position(page: Page) -> int:
    return replace(page, cursor=(page.cursor or "").removeprefix(_IN_DIFF)).start


def _net_diff(net: ChangeInFull | None, page: Page, cursor_key: str) -> JsonObject:
    """Give a page of a net change as text, with the cursor of the rest under the given key."""
    if net is None:
        return {}
    start, room = _position(page), _DIFF_CHARACTERS if page.cursor else _FIRST_NET_CHARACTERS
    rest = encodable(text_for_a_model(*net))[start:]
    if (length := _fitting_length(rest, room)) >= len(rest):
        return {"diff": rest}
    length = rest.rfind("\n", 0, length) + 1 or length
    return {"diff": rest[:length], cursor_key: f"{_IN_DIFF}{start + length}"}


def whole_diff(contents: EffectContents) -> str:
    """Return an effect's diff, with those of its rows that were loaded."""
    rows = row_lines(contents.rows) if contents.rows else ()
    return contents.diff + "".join(f"{line}\n" for line in rows)


def _effect_json(effect: EffectDetails, page: Page) -> JsonObject:
    if (contents := effect.contents) is None:
        return to_json(effect)
    shown: dict[str, Json] = {}
    if page.is_everything and contents.message:
        shown["message"] = contents.message.to_json()
    rest = whole_diff(contents)[page.start :]
    length = len(rest) if page.is_everything else _fitting_length(rest, _DIFF_CHARACTERS)
    shown["diff"] = rest[:length]
    if length < len(rest):
        shown["next_cursor"] = str(page.start + length)
    document = to_json(effect, contents=shown)
    document["intent"]["arguments"] = shortened_arguments(contents)
    if contents.has_result:
        document["receipt"]["result"] = _shortened(contents.result)
    return document


def shortened_arguments(contents: EffectContents) -> JsonObject | None:
    """Return an effect's arguments with each long value cut short. The diff shows the rest."""
    arguments = contents.arguments
    return arguments and {name: _shortened(value) for name, value in arguments.items()}


def _shortened(value: Json) -> Json:
    """Return a value as it is or, if it is too long, the start of its text."""
    text = value if isinstance(value, str) else canonical(value)
    length = _fitting_length(text, _VALUE_CHARACTERS)
    return value if len(text) <= length else clip(text, length)


def _fitting_length(text: str, room: int) -> int:
    """Count how many of a text's characters fit in `room` once JSON has escaped them."""
    length = room
    while (size := len(json.dumps(text[:length], ensure_ascii=False)) - 2) > room:
        length = min(length, len(text)) * room // size
    return length
