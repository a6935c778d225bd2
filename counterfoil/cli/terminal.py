"""Printing results. An agent wrote some of their text, so control characters are escaped."""

import json
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TextIO

import click

from counterfoil.cli.environment import allows_colour
from counterfoil.cli.options import wants_json
from counterfoil.support.values import JsonObject, visible

_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Styled(str):
    """A line that `say` and `page` colour at a terminal. Its text is escaped like any other."""

    colour: str | None = None
    is_bold = False


def emit(document: JsonObject, lines: Iterable[str], *, paged: bool = False) -> None:
    """Print a command's result: the document with `--json`, and otherwise the lines."""
    if wants_json():
        click.echo(json.dumps(document, indent=2))
    elif paged:
        page(lines)
    else:
        say(lines)


def say(lines: Iterable[str], *, error: bool = False) -> None:
    """Print lines to standard output or, with `error`, to standard error."""
    click.echo(_printable(lines, sys.stderr if error else sys.stdout), err=error)


def page(lines: Iterable[str]) -> None:
    """Like `say`, but a reader gets a pager if the lines do not fit on the screen."""
    text = _printable(lines, sys.stdout)
    if has_reader() and text.count("\n") + 1 >= shutil.get_terminal_size().lines:
        click.echo_via_pager(text)
    else:
        click.echo(text)


def has_reader() -> bool:
    """Whether the output goes to a terminal, and not to a file or a program."""
    return sys.stdout.isatty()


def coloured(diff: Iterable[str], margin: str = "") -> Iterator[str]:
    """Mark a diff's added lines, removed lines and headings for colour."""
    is_in_header = True
    for text in diff:
        line = Styled(margin + text)
        if text.startswith("@@") or (text and text[0] not in " +-\\"):
            is_in_header = not text.startswith("@@")
        line.is_bold = text.startswith("diff ") or (is_in_header and text[:4] in ("--- ", "+++ "))
        line.colour = None if line.is_bold else _STYLES.get(text[:1])
        yield line


def _printable(lines: Iterable[str], stream: TextIO) -> str:
    has_colour = stream.isatty() and allows_colour()

    def shown(line: str) -> str:
        if has_colour and isinstance(line, Styled) and (line.colour or line.is_bold):
            return click.style(visible(line), line.colour, bold=line.is_bold or None)
        return visible(line)

    return (
        "\n".join(map(shown, lines))
        .encode(stream.encoding, "backslashreplace")
        .decode(stream.encoding)
    )


def table(rows: Sequence[Sequence[str]], indent: str = "") -> Iterator[str]:
    """Align rows in columns. A very long cell does not widen its column for the other rows."""
    cells = [[visible(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 48) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        yield (indent + "  ".join(padded)).rstrip()


def local_time(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S")
