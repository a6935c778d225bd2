from collections.abc import Iterator, Sequence

import click

from counterfoil.cli.environment import current_folder
from counterfoil.cli.interaction import confirmed
from counterfoil.cli.options import a_file, not_empty, place_options, project_options, wants_json
from counterfoil.cli.render.phrases import effect_table
from counterfoil.cli.session import LEFT_FOR_A_PERSON, ask
from counterfoil.cli.terminal import emit, say
from counterfoil.engine.api.overview import EffectRow
from counterfoil.engine.api.saved_contents import ForgetPreview, Forgotten
from counterfoil.presentation.json_form import to_json
from counterfoil.support.values import counted, size_text

_MOST_ROWS = 20


@click.command("forget")
@click.argument("subject", metavar="TARGET|PATH", callback=not_empty, shell_complete=a_file)
@click.option("--dry-run", is_flag=True, help="Say what would be lost, and stop.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@project_options
@place_options
def command(subject: str, dry_run: bool, yes: bool) -> None:
    """Erase the saved contents of a run, an effect or a path for good, as after a leaked secret.

    TARGET is an id, a prefix of one, or `last`. Write ./last for a file of that name. The files in
    the project are not touched.
    """
    found = ask(lambda api: api.saved_contents.preview_forget(subject, current_folder()))
    if dry_run:
        emit(to_json(found), _costs(found))
        return
    if not (yes and wants_json()):
        say(_costs(found), error=wants_json())
    if not yes and not confirmed("Erase for good?"):
        say(["Nothing was erased."], error=True)
        raise SystemExit(LEFT_FOR_A_PERSON)
    done = ask(lambda api: api.saved_contents.forget(found.subject, found.basis))
    emit(to_json(done), _outcome(done))
    if done.shared_with or done.unfinished:
        raise SystemExit(LEFT_FOR_A_PERSON)


def _listed(heading: str, rows: Sequence[EffectRow]) -> Iterator[str]:
    if rows:
        yield heading
        yield from effect_table(rows[:_MOST_ROWS], "  ")
    if len(rows) > _MOST_ROWS:
        yield f"  and {len(rows) - _MOST_ROWS:,} more"


def _costs(found: ForgetPreview) -> Iterator[str]:
    if found.effects:
        effects = counted(found.effects, "effect")
        yield f"Forgetting {found.subject} erases the saved contents of {effects}."
    else:
        yield f"No effect has saved contents of {found.subject}. Only leftover copies are erased."
    yield from _listed("These can then no longer be undone:", found.no_undo)
    yield from _listed("These lose only that path, and keep their other files:", found.in_part)
    yield from _listed("These undos and redos can then no longer be reversed:", found.no_redo)
    if found.discards:
        yield f"These open drafts are discarded: {', '.join(found.discards)}"
    if found.shared_with:
        sharing = counted(len(found.shared_with), "effect")
        yield f"What is also saved elsewhere, by {sharing}, is not erased."


def _outcome(done: Forgotten) -> Iterator[str]:
    heading = "Not erased: these hold some of the same contents. To erase those, forget these too:"
    yield from _listed(heading, done.shared_with)
    if done.other_versions:
        names = ", ".join(done.other_versions[:_MOST_ROWS])
        yield f"Other effects keep their own versions of {names}. `forget PATH` erases every one."
    yield from (f"Not erased yet: {note}" for note in done.unfinished)
    if done.unfinished:
        yield "Run the same command again to finish."
    yield from done.beyond_reach
    yield f"Forgot {counted(done.effects, 'effect')}, and erased {size_text(done.freed_bytes)}."
    yield "The history keeps names, summaries, commands and goals, which may quote some contents."
