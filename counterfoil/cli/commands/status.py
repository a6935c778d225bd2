import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from counterfoil.app.logins import logins_needed
from counterfoil.cli.environment import setup
from counterfoil.cli.options import place_options, project_options
from counterfoil.cli.render.phrases import done_where, tally, waiting_for
from counterfoil.cli.session import LEFT_FOR_A_PERSON, ask
from counterfoil.cli.terminal import emit, local_time
from counterfoil.engine.api.overview import Group, Status
from counterfoil.hooks.stub import FAILURE_NOTE
from counterfoil.presentation.json_form import to_json
from counterfoil.support.values import counted, utc_time

_FAILURE_SECONDS = 24 * 3600
_GROUPS: dict[Group, str] = {
    "approval": "Waiting for your approval (see `counterfoil approve`):",
    "unknown": "Not known whether it happened (see `counterfoil reconcile` and `resolve`):",
    "unfinished": "Approved or begun, and not finished (see `counterfoil commit` and `discard`):",
    "attention": "Runs that need attention (see `counterfoil log RUN`):",
    "scheduled": "Scheduled (`counterfoil deny` stops one, and `approve` sends it now):",
}


@click.command("status")
@project_options
@place_options
def command() -> None:
    """Name the ledger, and say whether anything needs you."""
    status = ask(lambda api: api.overview.status())
    places = setup()
    found = {
        "hook_problems": list(_hook_problems(places.state, status)),
        "logins_needed": logins_needed(places),
    }
    problems = [line for lines in found.values() for line in lines]
    document = {**to_json(status), **{key: lines for key, lines in found.items() if lines}}
    emit(document, [*_lines(status), *problems])
    if problems or status.waiting_here or status.waiting_elsewhere or status.usage.disk_full:
        raise SystemExit(LEFT_FOR_A_PERSON)


def _hook_problems(state: Path, status: Status) -> Iterator[str]:
    """Say what keeps the clients' hooks from working, as their files and the last failure show."""
    if not (state / "hooks").is_dir():
        return
    from counterfoil.clients.hook_files import Installed

    yield from filter(None, (installed.problem() for installed in Installed.all_in(state)))
    worked_at = max(
        (row.worked_at.timestamp() for row in status.capture if row.worked_at), default=0
    )
    with suppress(OSError):
        failed_at = (note := state / FAILURE_NOTE).stat().st_mtime
        if failed_at > max(worked_at, time.time() - _FAILURE_SECONDS):
            when = local_time(utc_time(failed_at))
            yield f"A hook failed at {when}. {note.read_text('utf-8', 'replace')}"


def _lines(status: Status) -> Iterator[str]:
    yield f"Ledger: {status.ledger}"
    yield from (f"Project: {name}" for name in status.projects)
    yield from status.usage.warnings
    for capture in status.capture:
        when = (
            f"last worked at {local_time(capture.worked_at)}"
            if capture.worked_at
            else "has not worked"
        )
        problem = f" The last try failed: {capture.problem}" if capture.problem else ""
        yield f"Capture for {capture.client} {when}.{problem}"
    yield from (f"Paused: {scope}." for scope in status.paused)
    for group, title in _GROUPS.items():
        if rows := [row for row in status.waiting if row.group == group]:
            yield title
        for row in rows:
            yield f"  {row.id}  {row.summary}"
            yield f"    {waiting_for(row.waits)}"
            yield f'    For {row.agent}, "{row.goal}"{done_where(row.origin)}'
    if waiting := status.waiting_elsewhere:
        yield f"In other projects, {counted(waiting, 'thing')} for you: see --all-projects."
    yield f"Runs: {tally(status.runs.items()) or 'none yet'}."
