"""What a server would offer, and whether each of its targets answers. Nothing is changed."""

import fnmatch
from collections.abc import Iterator, Sequence
from typing import Literal

import anyio

from counterfoil.engine.checks.drill_scripts import script_of, with_examples
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import Result
from counterfoil.engine.policy import invariants
from counterfoil.engine.policy.evaluation import Gate, gate_of, judged_tools
from counterfoil.registry.findings import Finding
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.registry.tool import EffectClass, Tool
from counterfoil.support.errors import Failure

TIME_LIMIT_SECONDS = 30.0
_CONFIGURATION = "configuration"


class ToolSummary(Result):
    """What can be said of a tool before it is called."""

    tool: str
    effect_class: EffectClass
    compensation: str | None
    """How a call is undone."""
    window_seconds: float | None
    """For how long a call can be undone, if that is limited."""
    verification: str | None
    """How a call's outcome is checked."""
    approval: Gate


class CheckFinding(Result):
    """Something that the check found out about a target, the configuration or the ledger."""

    subject: str
    level: Literal["ok", "warning", "error"]
    text: str


class CheckReport(Result):
    """The outcome of checking a configuration. It is `ok` unless some finding is an error."""

    ok: bool
    tools: Sequence[ToolSummary]
    findings: Sequence[CheckFinding]

    @classmethod
    def of_failure_to_start(cls, failure: Failure) -> "CheckReport":
        """Report that the configuration or the ledger could not be opened at all."""
        subject = "ledger" if failure.code == "ledger_unavailable" else _CONFIGURATION
        return _report([], [(subject, _error_of(failure))])


async def check(engine: Engine, own_tools: Sequence[Tool]) -> CheckReport:
    """Try every target and look for hazards. `own_tools` are those that the server adds."""
    backends, hazards = engine.backends.survey()
    answers: dict[LoadedBackend, Sequence[Finding]] = {}

    async def ask(backend: LoadedBackend) -> None:
        answers[backend] = await _findings_of(backend)

    async with anyio.create_task_group() as tasks:
        for backend in backends:
            tasks.start_soon(ask, backend)
    general = (
        *hazards,
        *_broken_examples(engine),
        *_broken_invariants(engine),
        *_doubtful_rules(engine, [offer.tool for offer in engine.catalogue]),
    )
    findings = [(backend.target, found) for backend in backends for found in answers[backend]]
    findings += [(_CONFIGURATION, found) for found in general]
    return _report(tool_summaries(engine, own_tools), findings)


def tool_summaries(engine: Engine, own_tools: Sequence[Tool]) -> list[ToolSummary]:
    """Describe the backends' tools and then `own_tools`, leaving out the hidden ones."""
    return [
        ToolSummary(
            tool=tool.name,
            effect_class=tool.profile.effect_class,
            compensation=tool.profile.compensation,
            window_seconds=tool.profile.window_seconds,
            verification=tool.profile.verification,
            approval=gate_of(engine.rules, tool),
        )
        for tool in (*(offer.tool for offer in engine.catalogue), *own_tools)
        if not engine.catalogue.hides(tool.name)
    ]


def _report(tools: list[ToolSummary], findings: list[tuple[str, Finding]]) -> CheckReport:
    return CheckReport(
        ok=all(found.level != "error" for _, found in findings),
        tools=tools,
        findings=[
            CheckFinding(subject=subject, level=found.level, text=found.text)
            for subject, found in findings
        ],
    )


def _error_of(failure: Failure) -> Finding:
    hint = failure.for_a_person or failure.hint
    return Finding("error", f"{failure.message} {hint}".strip())


async def _findings_of(backend: LoadedBackend) -> Sequence[Finding]:
    if (checkable := backend.traits.checkable) is None:
        return [Finding("warning", "Its backend has no check, so it was not tried.")]
    try:
        with anyio.move_on_after(TIME_LIMIT_SECONDS):
            return [*await checkable.check(), *await _unproved(backend)]
        return [Finding("error", f"It did not answer within {TIME_LIMIT_SECONDS:g} seconds.")]
    except Failure as failure:
        return [_error_of(failure)]
    except Exception as error:
        # The error's own text may hold a credential.
        return [Finding("error", f"Its backend failed while checking ({type(error).__name__}).")]


async def _unproved(backend: LoadedBackend) -> Sequence[Finding]:
    if not (tools := backend.traits.declaring and await backend.traits.declaring.unproved()):
        return []
    text = f"These wait for a person until `counterfoil drill` proves them: {', '.join(tools)}."
    return [Finding("warning", text)]


def _broken_examples(engine: Engine) -> Iterator[Finding]:
    for offer in with_examples(engine.catalogue).values():
        try:
            script_of(engine.catalogue, offer, {})
        except Failure as failure:
            yield _error_of(failure)


def _broken_invariants(engine: Engine) -> Iterator[Finding]:
    """Check each invariant's read. At start-up, an upstream's tools were not known yet."""
    for number, invariant in enumerate(engine.rules.invariants, 1):
        try:
            invariants.read_of(engine.catalogue, invariant)
        except Failure as failure:
            yield Finding("error", f"invariants[{number}].read: {_error_of(failure).text}")


def _doubtful_rules(engine: Engine, offered: list[Tool]) -> Iterator[Finding]:
    """Warn of rules that match no tool, and of irreversible tools that need no approval."""
    names = judged_tools(engine.catalogue)
    for place, glob in engine.rules.tool_globs():
        if not fnmatch.filter(names, glob):
            yield Finding("warning", f"{place}: no tool here matches '{glob}'.")
    final = [tool for tool in offered if tool.profile.effect_class is EffectClass.IRREVERSIBLE]
    if free := [tool.name for tool in final if gate_of(engine.rules, tool) == "none"]:
        text = f"A rule lets these run unasked, and they cannot be undone: {', '.join(free)}."
        yield Finding("warning", text)
