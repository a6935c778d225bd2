from collections import Counter
from collections.abc import Iterator
from itertools import groupby

import click

from counterfoil.cli.environment import setup
from counterfoil.cli.options import place_options
from counterfoil.cli.server_targets import open_targets, target_options
from counterfoil.cli.session import ERROR, run
from counterfoil.cli.terminal import emit, table
from counterfoil.engine.api.checks import CheckReport, ToolSummary
from counterfoil.presentation.json_form import to_json
from counterfoil.registry.tool import EffectClass
from counterfoil.server import ledger_tools
from counterfoil.support.errors import Failure
from counterfoil.support.values import counted


@click.command("check")
@target_options
@place_options
def command(folders: tuple[str, ...], sqlite: tuple[str, ...], git: bool, shell: bool) -> None:
    """List the tools that `serve` would offer, try each connection, and name the hazards.

    Give it the folders and flags that you give `serve`. It changes no target.
    """
    opening = open_targets(setup(), folders, sqlite, git, shell)

    async def work() -> CheckReport:
        try:
            async with opening as api:
                return await api.checks.check(ledger_tools.TOOLS)
        except Failure as failure:
            return CheckReport.of_failure_to_start(failure)

    report = run(work)
    emit(to_json(report), _lines(report))
    if not report.ok:
        raise SystemExit(ERROR)


def _lines(report: CheckReport) -> Iterator[str]:
    if report.tools:
        heading = ("tool", "class", "approval", "undone by", "verified by")
        yield from table([heading, *map(_row, report.tools)])
        yield ""
    for subject, findings in groupby(report.findings, lambda finding: finding.subject):
        yield subject
        yield from (f"  {finding.level:7}  {finding.text}" for finding in findings)
    levels = Counter[str](finding.level for finding in report.findings)
    totals = (counted(levels[level], level) for level in ("warning", "error"))
    yield f"{counted(len(report.tools), 'tool')}, {', '.join(totals)}."


def _row(tool: ToolSummary) -> tuple[str, ...]:
    if tool.effect_class is EffectClass.READ:
        return tool.tool, tool.effect_class, tool.approval, "", ""
    undo = tool.compensation or "nothing"
    if tool.window_seconds:
        undo += f", within {tool.window_seconds:,.0f} s"
    return tool.tool, tool.effect_class, tool.approval, undo, tool.verification or "nothing"
