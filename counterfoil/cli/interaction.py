"""Asking the person, and showing the progress of long work."""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import click

from counterfoil.cli.terminal import say
from counterfoil.engine.api import Progress

_LONG_SECONDS = 0.5


def at_a_terminal() -> bool:
    return sys.stdin.isatty()


def _answer(question: str) -> str:
    click.echo(f"{question} ", nl=False, err=True)
    answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):
        click.echo(err=True)
    return answer.strip().lower()


def confirmed(question: str) -> bool:
    return _answer(f"{question} [y/N]") in ("y", "yes")


def picked(options: Mapping[str, str]) -> str | None:
    """Ask until the person types an option's letter or name. Returns None if they type nothing."""
    question = ", ".join(f"[{letter}] {name}" for letter, name in options.items())
    while answer := _answer(f"{question}?"):
        if found := [letter for letter, name in options.items() if answer in (letter, name)]:
            return found[0]
    return None


def chosen(question: str, options: Sequence[str]) -> int | None:
    """Return the index of the option that the person picks, or None if they pick none."""
    numbers = [str(number) for number in range(1, len(options) + 1)]
    say((f"  {n}. {option}" for n, option in zip(numbers, options, strict=True)), error=True)
    answer = _answer(f"{question} [1-{len(options)}]")
    return numbers.index(answer) if answer in numbers else None


@contextmanager
def progress_bar(label: str) -> Iterator[Progress | None]:
    """Yield a callback for a progress bar, which appears only at a terminal and after a moment."""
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
