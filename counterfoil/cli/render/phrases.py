"""The pieces of text that several results share."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

from counterfoil.cli.terminal import coloured, local_time, table
from counterfoil.engine.api import Origin
from counterfoil.engine.api.overview import ApprovalTally, EffectRow, Wait
from counterfoil.registry.inquiry import ResultField
from counterfoil.support.values import counted


def tally(totals: Iterable[tuple[str, int]]) -> str:
    """Join counts, as in "2 applied, 1 undone"."""
    return ", ".join(f"{number:,} {name}" for name, number in totals)


def done_where(origin: Origin) -> str:
    """Say where some work was done and by what, as the end of a sentence."""
    parts = (("in", origin.project), ("by", origin.client))
    return ",".join(f" {word} {name}" for word, name in parts if name)


def waiting_for(wait: Wait) -> str:
    sentences = [wait.reason]
    if wait.due_at:
        sentences.append(f"Due: {local_time(wait.due_at)}.")
    if wait.lapses_at:
        sentences.append(f"Unless it has run, the approval lapses at {local_time(wait.lapses_at)}.")
    return " ".join(sentences)


def approval_lines(
    reasons: Sequence[str], approvals: ApprovalTally, wait: Wait | None = None
) -> Iterator[str]:
    """Say why a draft or a plan waits, and what would allow such work for good."""
    if wait:
        yield waiting_for(wait)
    else:
        yield from (f"Needs approval because {reason}." for reason in reasons)
        if needed := approvals.approvers:
            given = ", ".join(approvals.approved_by or ()) or "nobody yet"
            yield f"It takes {needed} approvers, not its requester. Approved by {given}."
    if approvals.allow_with:
        yield "To allow this for good, in the configuration:"
        yield from (f"  {line}" for remedy in approvals.allow_with for line in remedy.split("\n"))


def undo_needs_lines(effect: str, needs: Sequence[ResultField]) -> Iterator[str]:
    if needs:
        names = " and ".join(need.path or "result" for need in needs)
        yield (
            f"It cannot be undone without its {names}. Give that with: counterfoil resolve "
            f"{effect} --as applied --reason TEXT --result JSON"
        )


def effect_table(rows: Sequence[EffectRow], indent: str = "") -> Iterator[str]:
    cells = [(local_time(row.at), row.effect, row.state, row.tool, row.summary) for row in rows]
    return table(cells, indent)


def list_total(noun: str, ids: Sequence[str], *, has_more: bool) -> str:
    """Write the last line of a list, with the cursor that leads to the rest."""
    more = f" There are more: --cursor {ids[-1]}" if has_more else ""
    return f"{counted(len(ids), noun)}.{more}"


def quoted_diff(diff: str | None) -> Iterator[str]:
    if diff:
        yield from coloured(diff.removesuffix("\n").split("\n"), "     | ")


def fact_table(facts: Mapping[str, object]) -> Iterator[str]:
    """List names and values, leaving out the empty ones."""

    def text(value: object) -> str:
        if isinstance(value, dict):
            return json.dumps(value, ensure_ascii=False)
        return ", ".join(value) if isinstance(value, list | tuple) else str(value)

    rows = [(name.replace("_", " "), text(value)) for name, value in facts.items() if value]
    return table(rows, indent="  ")
