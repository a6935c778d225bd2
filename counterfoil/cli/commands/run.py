import secrets
import shlex
from collections.abc import Iterator

import click

from counterfoil.app import open_for_observing
from counterfoil.app.project_root import project_root
from counterfoil.cli import foreground
from counterfoil.cli.environment import current_folder, setup
from counterfoil.cli.options import absolute, place_options, root_option
from counterfoil.cli.session import run
from counterfoil.cli.terminal import say
from counterfoil.engine.api.observations import (
    CallObserved,
    CaptureFailed,
    ClientCall,
    too_large_warnings,
)
from counterfoil.support.errors import Failure
from counterfoil.support.values import counted


@click.command("run", context_settings={"allow_interspersed_args": False})
@root_option
@click.option("--goal", metavar="TEXT", help="Name the run. Default: the command.")
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
@place_options
def command(roots: tuple[str, ...], goal: str | None, words: tuple[str, ...]) -> None:
    """Run a command as it would run anyway, and record what it changes, so that it can be undone.

    It watches the repository that holds the current folder, or else that folder. The exit status is
    the command's.
    """
    places, line = setup(), shlex.join(words)
    folders = [str(absolute(root)) for root in roots] or [project_root(current_folder())]
    call = ClientCall("1", "command", line, "run_command", {"command": line}, is_waited_for=True)

    async def work() -> int:
        async with open_for_observing(places, folders) as api:
            observations = (
                api.through_client("counterfoil run").in_session(secrets.token_hex(12)).observations
            )
            await observations.note_prompt(goal or line)
            try:
                large = await observations.begin_call(call)
            except CaptureFailed as failure:
                failure.state = "The command was not run."
                raise
            for warning in too_large_warnings(large):
                say([f"counterfoil: {warning}"], error=True)
            ended = await foreground.run(words)
            try:
                seen = await observations.end_call(call, may_live_on=ended.left_processes)
                await observations.end_turn()
                await observations.tidy_up()
            except Failure as failure:
                say(
                    [f"counterfoil: what it changed is not recorded. {failure.message}"], error=True
                )
            else:
                if lines := list(_lines(seen)):
                    say((f"counterfoil: {line}" for line in lines), error=True)
            return ended.status

    foreground.exit_as(run(work))


def _lines(seen: CallObserved) -> Iterator[str]:
    yield from (*seen.warnings, *seen.not_covered)
    if seen.changed:
        how = f"counterfoil rollback {seen.run}{' --uncertain' * seen.uncertain}"
        yield f"{counted(len(seen.changed), 'change')} recorded. To undo: {how}"
