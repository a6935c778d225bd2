"""Proving an undo: make a tool's example call, roll it back, and compare what is read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Literal

from counterfoil.engine.checks.drill_scripts import Script, ScriptedCall, script_of, with_examples
from counterfoil.engine.core import runs
from counterfoil.engine.core.engine import Engine, recorded
from counterfoil.engine.core.results import Result
from counterfoil.engine.core.settings import Rule, Rules
from counterfoil.engine.drafts import commit_outcome, references
from counterfoil.engine.effects.write_result import WriteResult, tool_result
from counterfoil.engine.operations import recovery, tool_calls
from counterfoil.engine.operations.held_calls import WriteAnswer
from counterfoil.engine.rollback import plan_runner, planner
from counterfoil.engine.rollback.plan_report import RollbackReport
from counterfoil.engine.rollback.selection import Request
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.states import LIVE, State
from counterfoil.registry.catalogue import Offer
from counterfoil.registry.contract import Blobs, Reading, Recorded
from counterfoil.registry.traits import NewRecord
from counterfoil.support import expressions
from counterfoil.support.errors import Failure, did_you_mean
from counterfoil.support.expressions import Unevaluable
from counterfoil.support.values import Json, canonical, clip

_CLIENT = "counterfoil drill"
_REFUSE_REUSE = "Refuse such a call with `unique` or a `before`."


class DrillOutcome(Result):
    """Whether one tool's example showed that its undo works."""

    tool: str
    target: str
    status: Literal["proved", "failed"]
    run: str
    problems: Sequence[str]
    reads: Mapping[str, Json]
    """What the example's read gave `before`, `after_call` and `after_undo`."""
    residue: Sequence[str]
    standing: Sequence[str]
    """The drill's effects that could not be undone."""


class DrillReport(Result):
    """The outcome of each drill. It is `ok` if all were proved."""

    ok: bool
    drills: Sequence[DrillOutcome]


async def drill(
    engine: Engine, tools: Sequence[str], disposable: Sequence[str], values: Mapping[str, str]
) -> DrillReport:
    """Run the tools' examples, once all of them have been checked. Policy applies as usual."""
    offers = _chosen(engine, tools)
    if not tools:
        # Narrow them first, so that no other target is started, or stops the drill if it is broken.
        offers = [offer for offer in offers if _acts_on(offer, disposable)] or offers
    await engine.catalogue.discover(_tools_used(offers))
    # Look them up again, because an upstream has only now said what arguments its tools take.
    offers = [engine.catalogue.find(offer.tool.name) for offer in offers]
    scripts = [script_of(engine.catalogue, offer, values) for offer in offers]
    calls = [scripted for script in scripts for scripted in script.calls]
    _refuse_unless_disposable(calls, disposable)
    _refuse_unless_complete(calls, values)
    drills = [await _Drill(engine, script).run() for script in scripts]
    return DrillReport(ok=all(outcome.status == "proved" for outcome in drills), drills=drills)


def _tools_used(offers: list[Offer]) -> Iterator[str]:
    for offer in offers:
        example = offer.tool.example
        assert example is not None
        yield from (offer.tool.name, example.read.tool, *(call.tool for call in example.given))


def _chosen(engine: Engine, globs: Sequence[str]) -> list[Offer]:
    offers = with_examples(engine.catalogue)
    chosen: dict[str, Offer] = {}
    for glob in globs or ["*"]:
        if not (found := {name: offers[name] for name in offers if fnmatchcase(name, glob)}):
            which = f" that matches '{clip(glob, 80)}'" if globs else ""
            message = f"No tool{which} has an example whose own tools are all on offer."
            hint = did_you_mean(glob, offers) or "Declare an `example` on a tool that has an undo."
            raise Failure("not_found", message, hint=hint)
        chosen.update(found)
    return list(chosen.values())


def _acts_on(offer: Offer, targets: Sequence[str]) -> bool:
    return any(_is_among(backend.target, targets) for backend in offer.backends.values())


def _is_among(target: str, given: Sequence[str]) -> bool:
    """Whether a target was named. One of the form `NAME at ADDRESS` may be named by either part."""
    return any(name.rstrip("/") in (target, *target.split(" at ", 1)) for name in given)


def _refuse_unless_disposable(calls: list[ScriptedCall], disposable: Sequence[str]) -> None:
    written = sorted({scripted.target for scripted in calls if not scripted.reads})
    if others := [target for target in written if not _is_among(target, disposable)]:
        raise Failure(
            "denied",
            f"A drill makes real changes, and you have not named {others[0]} as disposable.",
            hint="If that is a test account or a scratch repository, give its name or its address "
            "to --disposable.",
        )


def _refuse_unless_complete(calls: list[ScriptedCall], values: Mapping[str, str]) -> None:
    taken = {
        name
        for scripted in calls
        for name in scripted.offer.tool.input_schema.get("properties", {})
    }
    if unused := sorted(
        values.keys() - {name for scripted in calls for name in scripted.arguments}
    ):
        message = f"No call of these examples takes '{clip(unused[0], 80)}' from --set."
        raise Failure("invalid_arguments", message, hint=did_you_mean(unused[0], taken))
    if missing := list(dict.fromkeys(name for scripted in calls for name in scripted.missing)):
        raise Failure(
            "invalid_arguments",
            f"The examples leave these arguments to you: {', '.join(missing)}.",
            hint=f"Add {' '.join(f'--set {name}=VALUE' for name in missing)}",
        )


def _rules_for(rules: Rules, script: Script) -> Rules:
    """Allow the script's undoable tools, as their target is disposable. Configured rules win."""
    tools = (scripted.offer.tool for scripted in script.calls)
    asking = {
        tool.name
        for tool in tools
        if tool.profile.may_ask and tool.profile.effect_class.promises_undo
    }
    allowed = [Rule(tool=name, then="allow") for name in sorted(asking)]
    return rules.model_copy(update={"policy": [*rules.policy, *allowed]})


class _Disproved(Exception):
    """The drill does not show that the undo works."""


class _Drill:
    def __init__(self, engine: Engine, script: Script) -> None:
        caller = replace(engine.caller, client=_CLIENT)
        self._engine = replace(engine, caller=caller, rules=_rules_for(engine.rules, script))
        self._script = script
        self._run = ""
        self._results: dict[str, Json] = {}
        self._seen: dict[str, Json] = {}
        self._residue: list[str] = []

    async def run(self) -> DrillOutcome:
        engine, tool = self._engine, self._script.call.offer.tool.name
        self._run = (await runs.begin_run(engine, f"Drill {tool}", labels={"drill": tool})).run
        problems = []
        # The whole run is rolled back, however the proof ends.
        for stage in (self._prove, self._clear):
            try:
                await stage()
            except Failure as failure:
                problems.append(f"error[{failure.code}]: {failure.message}")
            except _Disproved as reason:
                problems.append(str(reason))
        effects = await self._effects()
        if declaring := self._script.call.declaring:
            await declaring.record_drill(tool, proved=not problems)
        return DrillOutcome(
            tool=tool,
            target=self._script.call.target,
            status="failed" if problems else "proved",
            run=self._run,
            problems=list(dict.fromkeys(problems)),
            reads=self._seen,
            residue=list(dict.fromkeys(self._residue)),
            standing=[effect.id for effect in effects if effect.state in LIVE],
        )

    async def _prove(self) -> None:
        await self._set_up()
        example = self._script.example
        before = canonical(None) if example.makes else await self._look("before")
        written = await self._write(self._script.call, always_twice=bool(example.makes))
        if example.makes:
            self._results[example.makes] = written.result
        changed = await self._look("after_call")
        undo_run = await self._roll_back(Request(written.effect))
        if example.remakes and undo_run:
            undos = await self._engine.ledger.read(lambda tx: list(tx.effects.of_run(undo_run)))
            self._results[example.remakes] = tool_result(self._engine, undos[-1])
        if await self._look("after_undo") != before:
            raise _Disproved("The undo did not put back what was there before.")
        if changed == before:
            raise _Disproved("The read shows no trace of the call, so it proves nothing.")

    async def _set_up(self) -> None:
        for given, scripted in zip(self._script.example.given, self._script.given, strict=True):
            result = (
                await self._read(scripted)
                if scripted.reads
                else (await self._write(scripted)).result
            )
            self._results[given.id or ""] = result
            if given.expect and _evaluate(given.expect, result) is not True:
                raise _Disproved(f"It runs only if {given.tool} gives `{given.expect}`.")

    async def _look(self, moment: str) -> str:
        try:
            seen = _evaluate(self._script.example.compare, await self._read(self._script.read))
        except Failure as failure:
            if failure.code != "not_found":
                raise
            seen = None
        self._seen[moment] = seen
        return canonical(seen)

    async def _read(self, scripted: ScriptedCall) -> Json:
        reading = await self._call(scripted)
        assert isinstance(reading, Reading)
        return reading.value

    async def _write(self, scripted: ScriptedCall, *, always_twice: bool = False) -> WriteResult:
        """Make a call. If its undo deletes a record, make sure that the call created it."""
        try:
            written = await self._send(scripted)
        except Failure:
            # A record that is not as it was sent may be one that was there before.
            for effect in (await self._effects())[-1:]:
                if effect.state is State.MISMATCHED:
                    await self._record_new_records(scripted, effect.id, always=False)
            raise
        made = await self._new_record(scripted, written.effect)
        if made and (always_twice or not made.is_new):
            await self._prove_new(scripted, written.effect, made)
        return written

    async def _prove_new(self, scripted: ScriptedCall, first: str, made: NewRecord) -> None:
        """Make a call again. A service that gives the same record may have had it all along."""
        name = scripted.offer.tool.name
        # Until this is settled no undo deletes the record, even if the drill is interrupted.
        await self._record_new_records(scripted, first, always=False)
        if made.is_new is False:
            raise _Disproved(f"{name} gave a record that was there before. {_REFUSE_REUSE}")
        try:
            second = (await self._send(scripted)).effect
        except Failure as failure:
            if failure.code != "rejected":
                raise
            return await self._record_new_records(scripted, first, always=True)
        again = await self._new_record(scripted, second)
        if again and again.address != made.address:
            await self._record_new_records(scripted, first, always=True)
            await self._roll_back(Request(second))
            return None
        if made.is_new:
            await self._roll_back(Request(second, force=[second]))
        raise _Disproved(
            f"A second call of {name} gave the same record, so an undo could delete one that was "
            f"there before. {_REFUSE_REUSE}"
        )

    async def _send(self, scripted: ScriptedCall) -> WriteResult:
        # Without a key, an agent's recent identical call could be taken for this one.
        key = self._engine.ledger.new_id("k")
        answer = await self._call(scripted, run=self._run, idempotency_key=key)
        assert not isinstance(answer, Reading)
        if not isinstance(answer, WriteResult):
            await commit_outcome.discard(self._engine, answer.draft)
        elif answer.status == "applied":
            return answer
        raise _Disproved(
            f"{scripted.offer.tool.name} came back {answer.status}, and a drill approves nothing "
            "and waits for nothing. Drill with a configuration that lets it run at once."
        )

    async def _call(self, scripted: ScriptedCall, **shared: str) -> Reading | WriteAnswer:
        arguments = references.fill(scripted.arguments, self._results.__getitem__)
        name = scripted.offer.tool.name
        return await tool_calls.call(self._engine, name, {**arguments, **shared})

    async def _effects(self) -> list[Effect]:
        return await self._engine.ledger.read(lambda tx: list(tx.effects.of_run(self._run)))

    async def _recorded(self, effect: str) -> tuple[Recorded, Blobs]:
        ledger = self._engine.ledger
        payloads = ledger.scratch()
        return await ledger.read(lambda tx: recorded(tx.effects[effect], payloads)), payloads

    async def _new_record(self, scripted: ScriptedCall, effect: str) -> NewRecord | None:
        declaring = scripted.declaring
        return declaring.new_record(*await self._recorded(effect)) if declaring else None

    async def _record_new_records(self, call: ScriptedCall, effect: str, *, always: bool) -> None:
        if call.declaring:
            await call.declaring.record_new_records(*await self._recorded(effect), always=always)

    async def _clear(self) -> None:
        await self._roll_back(Request(self._run, partial=True))

    async def _roll_back(self, request: Request) -> str | None:
        """Returns the run that holds the undos, if there were any."""
        engine, undo_run = self._engine, None
        await recovery.recover(engine)
        plan = await planner.plan_rollback(engine, request)
        problems = [conflict["reason"] for conflict in plan.conflicts]
        if not plan.stopped and (plan.steps or plan.closes_run):
            # Asking for a drill authorises undoing its steps, as committing does for a draft.
            done = await plan_runner.rollback(engine, plan.plan, authorised=True)
            if isinstance(done, RollbackReport):
                undo_run = done.run
                self._residue += [residue["detail"] for residue in done.residue]
                problems += [step["detail"] for step in done.steps if step["status"] == "failed"]
        if problems:
            raise _Disproved(f"An undo failed. {problems[0]}")
        return undo_run


def _evaluate(source: str, result: Json) -> Json:
    try:
        return expressions.evaluate(source, {"result": result})
    except Unevaluable as why:
        shown = clip(canonical(result), 300)
        raise _Disproved(f"`{source}` cannot be evaluated on {shown}: {why}.") from None
