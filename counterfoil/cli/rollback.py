import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import click

from counterfoil.cli import render
from counterfoil.cli.common import LEFT_FOR_A_PERSON, ask, emit, place_options, wants_json
from counterfoil.cli.terminal import say
from counterfoil.engine import planning, rollback
from counterfoil.engine.execute import Progress
from counterfoil.engine.paging import EVERYTHING
from counterfoil.engine.selection import Request
from counterfoil.registry.values import JsonObject

_LONG_SECONDS = 0.5
_CHOICES = (
    "Compare the versions with `counterfoil show EFFECT`, then choose:",
    "  --keep EFFECT   leave that effect in place",
    "  --partial       undo all that is independent of the conflicts",
    "  --force EFFECT  overwrite the later work, which is saved first",
)


@click.command("rollback")
@click.argument("target")
@click.option("--dry-run", is_flag=True, help="Show the plan and stop.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@click.option("--only", multiple=True, metavar="X", help="Undo just these effects or paths.")
@click.option("--keep", multiple=True, metavar="X", help="Leave these in place.")
@click.option("--force", multiple=True, metavar="X", help="Overwrite later work on these.")
@click.option("--partial", is_flag=True, help="Undo all that is independent of the conflicts.")
@place_options
def command(
    target: str,
    dry_run: bool,
    yes: bool,
    only: tuple[str, ...],
    keep: tuple[str, ...],
    force: tuple[str, ...],
    partial: bool,
) -> None:
    """Undo a run, all since a checkpoint, or one effect, and keep later edits.

    TARGET is an id, a prefix of one, or `last`. X is an effect's id, a path or a glob.
    To redo, roll back the rollback's own run.
    """
    request = Request(target, only, keep, force, partial)
    with _progress("Checking"):
        plan = ask(lambda engine: planning.plan_rollback(engine, request, EVERYTHING))
    stopped = bool(plan["conflicts"]) and not partial
    if not plan["steps"]:
        emit(plan, _nothing_left)
        return
    if dry_run or stopped:
        emit(plan, render.plan)
        if stopped:
            say(_CHOICES, error=wants_json())
            raise SystemExit(LEFT_FOR_A_PERSON)
        return
    if not (yes and wants_json()):
        say(render.plan(plan), error=wants_json())
    if not yes and not _confirmed():
        say(["Nothing was changed. To roll back without being asked, pass --yes."], error=True)
        raise SystemExit(LEFT_FOR_A_PERSON)
    with _progress("Undoing") as progress:
        result = ask(lambda engine: rollback.rollback(engine, plan["plan"], EVERYTHING, progress))
    emit(result, render.rollback)
    if result["status"] != "recovered":
        raise SystemExit(LEFT_FOR_A_PERSON)


def _nothing_left(plan: JsonObject) -> Iterator[str]:
    why = "is already rolled back" if plan["taken_back"] else "has no effect to undo"
    yield f'{plan["target"]} "{plan["goal"]}" {why}. Nothing was changed.'


def _confirmed() -> bool:
    click.echo("Roll back? [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):
        click.echo(err=True)
    return answer.strip().lower() in ("y", "yes")


@contextmanager
def _progress(label: str) -> Iterator[Progress | None]:
    """A bar that appears only at a terminal, and only once the work has proved long."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (*bars.Progress.get_default_columns()[:3], bars.TimeElapsedColumn())
    bar = bars.Progress(*columns, console=Console(stderr=True), transient=True)
    task = bar.add_task(label, total=None)
    timer = threading.Timer(_LONG_SECONDS, bar.start)
    timer.start()
    try:
        yield lambda done, total: bar.update(task, completed=done, total=total)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
