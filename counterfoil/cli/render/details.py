"""What `show` finds, as text."""

from collections.abc import Iterator, Sequence

from counterfoil.cli.render.drafts import draft_lines
from counterfoil.cli.render.phrases import (
    effect_table,
    fact_table,
    tally,
    undo_needs_lines,
    waiting_for,
)
from counterfoil.cli.render.rollbacks import rollback_lines
from counterfoil.cli.terminal import coloured, local_time
from counterfoil.engine.api.details import (
    CheckpointDetails,
    CheckpointRow,
    Details,
    DraftDetails,
    EffectDetails,
    PlanDetails,
    RunDetails,
)
from counterfoil.engine.api.overview import EffectRow
from counterfoil.presentation.change_text import lines_of
from counterfoil.presentation.details import shortened_arguments, whole_diff
from counterfoil.presentation.json_form import to_json
from counterfoil.support.values import counted


def details_lines(details: Details) -> Iterator[str]:
    match details:
        case RunDetails():
            return _run(details)
        case CheckpointDetails():
            return _checkpoint(details)
        case DraftDetails():
            return draft_lines(details.preview, details.waits)
        case PlanDetails():
            return rollback_lines(details.stage, details.waits)
        case EffectDetails():
            return _effect(details)


def _run(run: RunDetails) -> Iterator[str]:
    row = run.row
    yield f'Run {row.run} "{row.goal}": {row.status}'
    yield from fact_table(
        {
            "project": row.origin.project,
            "client": row.origin.client,
            "caller": row.caller,
            "owner": run.owner,
            "labels": run.labels,
            "notes": run.notes,
            "troubles": run.troubles,
        }
    )
    yield from _timeline(run.effects, run.checkpoints)
    yield from (f"Not covered: {note}" for note in run.not_covered)
    if run.summary_given:
        yield f"Summary: {row.summary}"
    totals = f": {tally(row.totals.items())}" if row.totals else ""
    yield f"{counted(len(run.effects), 'effect')}{totals}."


def _checkpoint(checkpoint: CheckpointDetails) -> Iterator[str]:
    row = checkpoint.row
    yield f'Checkpoint {row.checkpoint} "{row.label}" in {row.run}'
    yield from fact_table({"notes": row.notes})
    yield from _timeline(checkpoint.effects, ())
    yield f"{counted(len(checkpoint.effects), 'effect')}."


def _timeline(effects: Sequence[EffectRow], checkpoints: Sequence[CheckpointRow]) -> Iterator[str]:
    events, command = [], None
    for row, line in zip(effects, effect_table(effects), strict=True):
        if command != (command := row.command) and command:
            events.append((row.at, f"{local_time(row.at)}  {command}"))
        events.append((row.at, line))
    for point in checkpoints:
        notes = f": {point.notes}" if point.notes else ""
        line = f'{local_time(point.at)}  {point.checkpoint}  checkpoint "{point.label}"{notes}'
        events.append((point.at, line))
    return (f"  {line}" for _, line in sorted(events, key=lambda event: event[0]))


def _effect(effect: EffectDetails) -> Iterator[str]:
    row, contents = effect.row, effect.contents
    yield f"Effect {row.effect} in {row.run}: {row.summary}"
    yield from fact_table(
        {
            "project": effect.project,
            "tool": row.tool,
            "class": effect.effect_class,
            "state": row.state,
            "still_stands": effect.still_stands,
            "uncertain": row.uncertain,
            "at": local_time(row.at),
            **to_json(effect.intent),
            "arguments": contents and shortened_arguments(contents),
            **(to_json(effect.receipt) if effect.receipt else {}),
            **to_json(effect.links),
            "withheld": effect.withheld,
        }
    )
    if effect.waits:
        yield waiting_for(effect.waits)
    if inquiry := effect.inquiry:
        if effect.waits or inquiry.undo_needs:
            yield inquiry.where
        yield from undo_needs_lines(row.effect, inquiry.undo_needs)
    if contents and (diff := whole_diff(contents)):
        yield from ("", *coloured(lines_of(diff)))
