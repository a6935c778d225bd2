"""What a client's hooks report, and `counterfoil run` too: prompts, and calls that begin and end.

Events do not come in pairs. A window whose end is never reported is closed by its session's next
prompt or end, by its lease, or by a rollback.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from counterfoil.engine.core import runs
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import Result
from counterfoil.engine.core.run_titles import NO_PROMPT
from counterfoil.engine.effects.observing import Observed, Turn, Watch
from counterfoil.engine.policy import admission
from counterfoil.engine.policy.admission import Work, WorkKind
from counterfoil.engine.policy.cases import PolicyCase
from counterfoil.ledger.observations import Observation, ObservationKind, Session
from counterfoil.ledger.states import RunStatus
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure
from counterfoil.support.values import JsonObject, clip, fingerprint

LEASE_SECONDS = 10 * 60
_MOST_NAMES = 10
_MAY_LIVE_ON = "It left something running, whose later changes are not recorded. Stop that first."
_UNSEEN_START = "What it changed is not saved: its start was not seen."
_SLOW_START = (
    "It may have begun before the project was saved. What it changed by then is not saved."
)


@dataclass(frozen=True)
class ClientCall:
    """A call that a client makes with one of its own tools, or of any MCP server's."""

    id: str
    kind: ObservationKind
    what: str
    """The command, or the client's name for the tool."""
    tool: str
    """The tool that rules and pauses take the call for."""
    arguments: JsonObject = field(default_factory=dict)
    paths: Sequence[str] = ()
    names: Sequence[str] = ()
    """The paths as rules see them."""
    subagent: str | None = None
    foreseen: Mapping[str, str] = field(default_factory=dict)
    is_exact: bool = False
    """`foreseen` and `is_exact` are as an `Observation` has them."""
    is_waited_for: bool = False
    """This process waits for the command, so the window stays open for as long as it lives."""

    @property
    def key(self) -> str:
        """What the call is found by. Our own server knows only a call's tool and arguments."""
        return own_call_key(self.tool, self.arguments) if self.kind == "own_call" else self.id


def own_call_key(tool: str, arguments: JsonObject) -> str:
    return fingerprint([tool, arguments])[:32]


class CallObserved(Result):
    """What was recorded of one call."""

    run: str | None = None
    changed: Sequence[str] = ()
    uncertain: bool = False
    not_covered: Sequence[str] = ()
    warnings: Sequence[str] = ()
    """What the person should be told at once."""


class CaptureFailed(Failure):
    """Nothing stands against the call, but it cannot be observed. The gap has been recorded."""


async def prepare(engine: Engine) -> None:
    """Make or refresh the baseline, so that the first command does not have to wait for it."""
    await engine.ledger.write(lambda tx: _session(engine, tx), durable=False)
    await Watch.of_server(engine).advance(Turn(whole=True))


async def note_prompt(engine: Engine, prompt: str) -> None:
    """End the session's turn. Its next call begins a run that is named after this prompt."""
    await end_turn(engine)

    def note(tx: LedgerTransaction) -> None:
        session = _session(engine, tx)
        goal = clip(" ".join(prompt[:4000].split()), 300) or NO_PROMPT
        tx.observations.put_session(replace(session, goal=goal, run=None))
        tx.observations.forget_old(session.project)

    await engine.ledger.write(note, durable=False)


def _session(engine: Engine, tx: LedgerTransaction) -> Session:
    assert engine.caller.session is not None and engine.project is not None
    if (found := tx.observations.session(engine.caller.session)) is None:
        found = Session(engine.caller.session, engine.project.id, NO_PROMPT, engine.caller.client)
        tx.projects.add(engine.project)
        tx.observations.put_session(found)
    return found


async def begin_call(
    engine: Engine, call: ClientCall, deadline: float | None = None
) -> Sequence[str]:
    """Open a call's window, and return the names of the files that are too large to save.

    Raises if a pause or a rule forbids the call, or `CaptureFailed`.
    After the `deadline` the client no longer waits for an answer, and goes on with the call.
    """
    watch = Watch.of_server(engine)

    def admit(tx: LedgerTransaction) -> Observation:
        _session(engine, tx)
        # Our own server judges its calls, and most of those begin no run.
        run = None if call.kind == "own_call" else _admitted_run(engine, tx, call)
        window = watch.new(
            tx.now,
            kind=call.kind,
            run=run,
            what=clip(" ".join(call.what[:2000].split()), 300),
            paths=call.paths,
            foreseen=call.foreseen,
            is_exact=call.is_exact,
            session=engine.caller.session,
            call=call.key,
            subagent=call.subagent,
            process=engine.ledger.process if call.is_waited_for else None,
            lease_until=tx.now + LEASE_SECONDS,
        )
        if call.kind == "other_call":
            note = "What another server's tool does is not recorded."
            tx.observations.put(replace(window, ended_at=tx.now, not_covered=[note]))
        elif call.kind == "own_call":
            tx.observations.put(window)
        return window

    window = await engine.ledger.write(admit, durable=False, brief=True)
    if call.kind not in ("command", "edit"):
        return ()
    seen = await _advance(watch, Turn(opens=window))
    if deadline is not None and engine.ledger.clock() > deadline:
        await engine.ledger.write(lambda tx: _add_note(tx, window.id, _SLOW_START))
    return seen.too_large


def too_large_warnings(names: Sequence[str]) -> list[str]:
    """Return what to tell the person, before a call, about the files that are not saved."""
    more = f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
    listed = ", ".join(clip(name, 80) for name in names[:_MOST_NAMES]) + more
    return [f"No change to {listed} can be undone: larger than `max_file`."] * bool(names)


def _admitted_run(engine: Engine, tx: LedgerTransaction, call: ClientCall) -> str:
    run = runs.join(engine, tx, None)
    facts = {"resources": list(call.names), "files": len(call.names)} if call.names else {}
    case = PolicyCase(call.tool, call.arguments, f"this call of {clip(call.what, 80)}", facts)
    work = Work(WorkKind.WRITE, run, [case])
    admission.screen(engine, tx, work)
    # Only a denial counts here. Asking the person is the client's own business.
    admission.evaluate_policy(engine, tx, work)
    return run


def _add_note(tx: LedgerTransaction, identifier: str, note: str) -> None:
    if window := tx.observations.get(identifier):
        tx.observations.put(replace(window, not_covered=[*window.not_covered, note]))


async def _advance(watch: Watch, turn: Turn) -> Observed:
    try:
        return await watch.advance(turn)
    except Failure as failure:
        raise CaptureFailed(failure.code, failure.message, state="", hint=failure.hint) from None


async def end_call(engine: Engine, call: ClientCall, *, may_live_on: bool = False) -> CallObserved:
    """Close a call's window, and record what it changed. Raises `CaptureFailed`."""
    if call.kind == "other_call":
        return CallObserved()
    watch = Watch.of_server(engine)
    window = await engine.ledger.read(lambda tx: _open_window(engine, tx, call), brief=True)
    if window is None or call.kind == "own_call":
        window = await engine.ledger.write(lambda tx: _reopened(watch, tx, call), durable=False)
    if window is None:
        return CallObserved()
    seen = await _advance(watch, Turn(ends={window.id: [_MAY_LIVE_ON] * may_live_on}))
    effects = seen.effects.get(window.id, [])
    return CallObserved(
        run=window.run,
        changed=[effect.intent.summary for effect in effects],
        uncertain=any(effect.intent.uncertain for effect in effects),
        not_covered=seen.not_covered.get(window.id, ()),
        warnings=[
            f"{effect.intent.summary}, which git, a client or Counterfoil obeys."
            for effect in seen.running_code
        ],
    )


def _open_window(engine: Engine, tx: LedgerTransaction, call: ClientCall) -> Observation | None:
    assert engine.project is not None
    own = (
        w for w in tx.observations.open_in(engine.project.id) if w.session == engine.caller.session
    )
    return next((window for window in own if window.call == call.key), None)


def _reopened(watch: Watch, tx: LedgerTransaction, call: ClientCall) -> Observation | None:
    """Deal with an end that needs no scan, or that has no open window. Returns a window to scan."""
    engine = watch.engine
    if call.kind == "own_call":
        if window := _open_window(engine, tx, call):
            tx.observations.put(replace(window, ended_at=tx.now))
        return None
    run = _session(engine, tx).run
    earlier = [w for w in tx.observations.of_run(run or "") if w.call == call.key]
    if earlier and earlier[-1].is_late:
        # It was still running when it was closed. What it has done since is in doubt too.
        tx.observations.put(window := replace(earlier[-1], ended_at=None))
        return window
    if not earlier:
        details = {"kind": call.kind, "what": clip(call.what, 300), "ended_at": tx.now}
        run = run or runs.join(engine, tx, None)
        window = watch.new(tx.now, run=run, not_covered=[_UNSEEN_START], **details)
        watch.define_sources(tx)
        tx.observations.put(replace(window, has_unsaved=True))
    return None


async def close_windows(engine: Engine, is_over: Callable[[Observation], bool]) -> None:
    """Close those of the session's windows whose calls must be over. Raises `CaptureFailed`."""
    watch = Watch.of_server(engine)

    def abandons(window: Observation) -> bool:
        return window.session == engine.caller.session and is_over(window)

    if await engine.ledger.read(
        lambda tx: any(map(abandons, tx.observations.open_in(watch.project)))
    ):
        await _advance(watch, Turn(abandons=abandons))


async def end_turn(engine: Engine, *, subagents_too: bool = False) -> None:
    """Close what the session left open, and mark its run as completed. Subagents may work on."""
    await close_windows(engine, lambda window: subagents_too or window.subagent is None)

    def complete(tx: LedgerTransaction) -> None:
        session = tx.observations.session(engine.caller.session or "")
        if session and session.run and (run := tx.runs[session.run]).status is RunStatus.ACTIVE:
            runs.change(tx, run, outcome=RunStatus.COMPLETED)

    await engine.ledger.write(complete, durable=False)


async def session_of_own_call(engine: Engine, tool: str, arguments: JsonObject) -> str | None:
    """Return the session whose hook has just announced this call of one of our tools, if any."""
    key, project = own_call_key(tool, arguments), engine.project
    windows = (
        await engine.ledger.read(lambda tx: tx.observations.open_in(project.id)) if project else []
    )
    return next((window.session for window in reversed(windows) if window.call == key), None)
