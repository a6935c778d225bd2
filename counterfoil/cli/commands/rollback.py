from collections.abc import Iterator
from dataclasses import replace

import click

from counterfoil.cli.id_completion import completing
from counterfoil.cli.interaction import confirmed, progress_bar
from counterfoil.cli.options import place_options, project_options, wants_json
from counterfoil.cli.render.phrases import done_where
from counterfoil.cli.render.rollbacks import rollback_lines
from counterfoil.cli.session import LEFT_FOR_A_PERSON, ask
from counterfoil.cli.terminal import emit, say
from counterfoil.engine.api.rollbacks import PlanPreview, Request
from counterfoil.presentation.paging import EVERYTHING
from counterfoil.presentation.rollbacks import rollback_json
from counterfoil.support.values import counted


@click.command("rollback")
@click.argument("target", shell_complete=completing("run", "effect"))
@click.option("--dry-run", is_flag=True, help="Show the plan and stop.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@click.option("--only", multiple=True, metavar="X", help="Undo just these effects or paths.")
@click.option("--keep", multiple=True, metavar="X", help="Leave these in place.")
@click.option("--force", multiple=True, metavar="X", help="Overwrite later work on these.")
@click.option("--partial", is_flag=True, help="Undo all that is independent of the conflicts.")
@click.option("--uncertain", is_flag=True, help="Also undo what may be someone else's work.")
@click.option(
    "--current-definition",
    is_flag=True,
    help="Undo declared tools as they are declared now, and not as they were recorded.",
)
@project_options
@place_options
def command(
    target: str,
    dry_run: bool,
    yes: bool,
    only: tuple[str, ...],
    keep: tuple[str, ...],
    force: tuple[str, ...],
    partial: bool,
    uncertain: bool,
    current_definition: bool,
) -> None:
    """Undo a run, a draft, all since a checkpoint, or one effect, and keep later edits.

    TARGET is an id, a prefix of one, or `last`. X is an effect's id, a path or a glob.
    To redo, roll back the rollback's own run.
    """
    request = Request(target, only, keep, force, partial, current_definition, uncertain)
    with progress_bar("Checking"):
        plan = ask(lambda api: api.rollbacks.plan(request))
    if not plan.steps and (plan.taken_back or not plan.closes_run):
        if plan.closes_run and not dry_run:
            # The run is still open if its last undo was reconciled after that rollback had ended.
            ask(lambda api: api.rollbacks.carry_out(plan.plan))
        emit(rollback_json(plan, EVERYTHING), _nothing_left(plan, narrowed=bool(only)))
        return
    is_shown = False
    if (doubted := plan.totals.get("uncertain")) and not (yes or dry_run):
        say(rollback_lines(plan), error=wants_json())
        if confirmed(f"Undo the {counted(doubted, 'uncertain change')} too?"):
            plan = ask(lambda api: api.rollbacks.plan(replace(request, uncertain=True)))
        else:
            is_shown = True
    if dry_run or plan.stopped:
        emit(rollback_json(plan, EVERYTHING), rollback_lines(plan))
        if plan.stopped:
            say(_ways_past_conflicts(plan), error=wants_json())
            raise SystemExit(LEFT_FOR_A_PERSON)
        return
    if not (is_shown or (yes and wants_json())):
        say(rollback_lines(plan), error=wants_json())
    if not yes and not confirmed("Roll back?"):
        say(["Nothing was changed. To roll back without being asked, pass --yes."], error=True)
        raise SystemExit(LEFT_FOR_A_PERSON)
    with progress_bar("Undoing") as progress:
        result = ask(lambda api: api.rollbacks.carry_out(plan.plan, progress))
    emit(rollback_json(result, EVERYTHING), rollback_lines(result))
    if result.status != "recovered":
        raise SystemExit(LEFT_FOR_A_PERSON)


def _ways_past_conflicts(plan: PlanPreview) -> Iterator[str]:
    yield "Nothing was undone."
    yield (
        "`counterfoil show EFFECT` gives the agent's change. "
        "Remove the cause, or choose one of these:"
    )
    yield "  --keep EFFECT   leave that effect in place"
    if not plan.partial:
        yield "  --partial       undo all that is independent of the conflicts"
    if any(conflict["forceable"] for conflict in plan.conflicts):
        yield "  --force EFFECT  overwrite the later work; it is shown first, and saved"


def _nothing_left(plan: PlanPreview, *, narrowed: bool) -> Iterator[str]:
    why = "is already rolled back" if plan.taken_back else "has no effect to undo"
    if narrowed:
        why = "has nothing left to undo that matches --only"
    yield f'{plan.target} "{plan.parties.goal}"{done_where(plan.origin)} {why}.'
    yield from (f"Not covered: {note}" for note in plan.not_covered)
