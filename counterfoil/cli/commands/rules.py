from collections.abc import Iterator, Sequence

import click

from counterfoil.cli.environment import setup
from counterfoil.cli.options import place_options
from counterfoil.cli.server_targets import open_targets, target_options
from counterfoil.cli.session import run
from counterfoil.cli.terminal import emit
from counterfoil.engine.api.checks import ToolSummary
from counterfoil.server import ledger_tools

_CURSOR = ("---", "description: Making changes that can be undone", "alwaysApply: true", "---", "")
_BUILT_IN = {
    "claude": "Your built-in Edit, Write, NotebookEdit and Bash tools",
    "cursor": "Your built-in edit and terminal tools",
    "agents": "Your built-in edit and shell tools",
}
_CLASSES = {
    "reversible": "Undone exactly",
    "compensatable": "Undone by a second call, which may leave a trace",
    "time_bounded": "Undone only for a limited time",
    "irreversible": "Cannot be undone",
}
_GATES = {"required": "Always wait for a person", "denied": "Refused by policy"}
# Each piece of advice is given only if the tool that it needs is offered.
_ADVICE = {
    "begin_run": "Before the first write of a task, call `begin_run` with its goal, and pass the "
    "`run` to every write.",
    "stage_draft": "When several changes belong together, or one is large or cannot be undone, "
    "call `stage_draft`, read the preview, and then call `commit_draft`.",
    "checkpoint": "Before a risky step, and after each stage of a long task, call `checkpoint` "
    "with your objective, your plan and your next step in `notes`.",
    "reconcile": "If a reply is lost or says `outcome_unknown`, call `reconcile`. Do not repeat "
    "the write, unless with its `idempotency_key`.",
    "open_review": "If a result is `awaiting_approval`, tell the person, offer `open_review`, and "
    "stop. You cannot approve it.",
    "plan_rollback": "To undo, call `plan_rollback`, read the conflicts and the residue, and then "
    "call `rollback`. Never put things back from memory.",
    "end_run": "When you finish or give up, call `end_run` with the true outcome.",
}


@click.command("rules")
@target_options
@click.option(
    "--format",
    "style",
    type=click.Choice(list(_BUILT_IN)),
    default="claude",
    help="For CLAUDE.md (the default), a file in .cursor/rules, or AGENTS.md.",
)
@place_options
def command(
    folders: tuple[str, ...], sqlite: tuple[str, ...], git: bool, shell: bool, style: str
) -> None:
    """Print instructions that tell an agent how to use the configured tools.

    They are for a client without our hooks. Give it the folders and flags that you give `serve`.
    """
    places = setup()
    opening = open_targets(
        places, folders or ((".",) if not (sqlite or places.config) else ()), sqlite, git, shell
    )

    async def work() -> list[ToolSummary]:
        async with opening as api:
            return await api.checks.tool_summaries(ledger_tools.TOOLS)

    lines = list(_text(run(work), style))
    emit({"rules": "\n".join(lines)}, lines)


def _text(tools: Sequence[ToolSummary], style: str) -> Iterator[str]:
    names = {tool.tool for tool in tools}
    own = {tool.name for tool in ledger_tools.TOOLS}
    writes = [tool for tool in tools if tool.effect_class != "read" and tool.tool not in own]
    yield from _CURSOR if style == "cursor" else ()
    yield from ("## Making changes through Counterfoil", "")
    yield "The `counterfoil` MCP server records each write, so that it can be undone."
    yield f"{_BUILT_IN[style]} bypass that ledger: what they change cannot be"
    yield from ("rolled back. Make changes with the tools below wherever one of them can.", "")
    yield from (f"- {advice}" for tool, advice in _ADVICE.items() if tool in names)
    yield from ("- When a result has `next`, do what it says.", "", "| | tools |", "|---|---|")
    for value, heading in {**_CLASSES, **_GATES}.items():
        chosen = [
            f"`{tool.tool}`" for tool in writes if value in (tool.effect_class, tool.approval)
        ]
        if chosen:
            yield f"| {heading} | {', '.join(chosen)} |"
