"""The `counterfoil` program. Each command is a module in `commands`, named in `examples`."""

import gc
import sys
from importlib import import_module
from types import ModuleType

import click

from counterfoil import __version__
from counterfoil.cli.examples import EXAMPLES, UNLISTED
from counterfoil.cli.options import place_options
from counterfoil.support.errors import did_you_mean
from counterfoil.support.values import encodable


def _imported(name: str) -> ModuleType:
    """Import a module, and keep the garbage collector from scanning what the import makes.

    Those objects last as long as the process. Scanning them would take a tenth of `status`.
    """
    if name not in sys.modules:
        gc.disable()
        try:
            import_module(name)
            gc.freeze()
            # At the usual threshold, a third of a large rollback goes on scanning its rows.
            gc.set_threshold(50_000)
        finally:
            gc.enable()
    return sys.modules[name]


class _Commands(click.Group):
    """Imports a command only when it is used, so that each starts quickly."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if odd := next((word for word in args if encodable(word) != word), None):
            raise click.UsageError(f"'{encodable(odd)}' is not valid text.", ctx)
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(EXAMPLES)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in (*EXAMPLES, *UNLISTED) and not (
            ctx.resilient_parsing or args[0].startswith("-")
        ):
            ctx.fail(f"No such command {args[0]!r}. {did_you_mean(args[0], EXAMPLES)}")
        return super().resolve_command(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (*EXAMPLES, *UNLISTED):
            return None
        command: click.Command = _imported(f"{__name__}.commands.{cmd_name}").command
        if cmd_name in EXAMPLES:
            command.epilog = f"\b\nExample:\n  counterfoil {EXAMPLES[cmd_name]}"
        # Use the whole first paragraph. Click would cut it to fit one line.
        command.short_help = " ".join(str(command.help).partition("\n\n")[0].split())
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="counterfoil")
@place_options
def main() -> None:
    """Give agents real write tools, and undo their work.

    Exit status: 0 done, 1 error, 2 usage, 3 something is left for a person.
    """
