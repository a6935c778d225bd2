"""One call of a backend's tool: a read, or a write as a proposal of one step."""

from collections.abc import Sequence

from counterfoil.engine import reconcile, runs
from counterfoil.engine.context import Engine, recorded
from counterfoil.engine.execute import Execution, Step, context_for
from counterfoil.ledger.book import Book
from counterfoil.ledger.effects import Effect
from counterfoil.ledger.payloads import arguments_digest
from counterfoil.ledger.states import NEVER_HAPPENED, STANDING, TAKEN_BACK, UNSETTLED, State
from counterfoil.registry.catalogue import WRITE_PARAMETERS
from counterfoil.registry.contract import Call, LostBlob, Reading
from counterfoil.registry.errors import Failure
from counterfoil.registry.tool import EffectClass
from counterfoil.registry.values import Json, JsonObject


async def call(
    engine: Engine, tool: str, arguments: JsonObject, client: str | None = None
) -> Reading | JsonObject:
    offer = engine.catalogue.find(tool)
    own = offer.checker.check(arguments)
    shared = {name: own.pop(name) for name in WRITE_PARAMETERS if name in own}
    if offer.tool.only_reads(own):
        return await offer.backend.read(Call(tool, own))
    step = Step(
        Call(tool, own, engine.ledger.new_id("e")),
        offer.backend,
        engine.backends.source_of(offer.backend),
        context_for(engine, offer.tool, client),
        key=shared.get("idempotency_key"),
        depends_on=shared.get("depends_on", ()),
    )
    return await _Write(engine, step, tool, own, shared.get("run")).perform()


class _Repeat(Exception):
    """The call repeats an earlier effect, which has to be looked at before anything is sent."""


class _Write:
    def __init__(
        self, engine: Engine, step: Step, tool: str, arguments: JsonObject, run: str | None
    ) -> None:
        self._engine = engine
        self._step = step
        self._tool = tool
        self._arguments = arguments
        self._run = run

    async def perform(self) -> JsonObject:
        step = self._step
        look_first = step.key is not None
        while True:
            if look_first and (answer := await self._answer_from_earlier()):
                return answer
            try:
                await Execution(self._engine, self._review, self._admit).run([step])
                break
            except _Repeat:
                look_first = True
            except Failure:
                # An edit's twin may have got in first, which is why its text is no longer there.
                if step.effect is None and (answer := await self._answer_from_earlier()):
                    return answer
                raise
        assert step.effect is not None and step.outcome is not None
        if step.effect.state is State.UNKNOWN:
            return await self._answer_for(await self._settled(step.effect), "applied")
        result = step.change.result if step.outcome.result is None else step.outcome.result
        return _answer(step.effect, "applied", result, step.change.residue)

    def _review(self, steps: Sequence[Step]) -> None:
        if isinstance(self._step.prepared, Failure):
            raise self._step.prepared
        if self._step.change.effect_class is EffectClass.IRREVERSIBLE:
            raise Failure(
                "denied",
                f"This call cannot be undone: {self._step.change.summary}.",
                hint="Only calls with a way back are run. Ask the person to do this themselves.",
            )

    def _admit(self, book: Book) -> str:
        # Here, in the intent's transaction, so that two processes cannot both be first.
        if self._earlier(book) is not None:
            raise _Repeat
        causes = [book.effects[book.complete(each, "effect")] for each in self._step.depends_on]
        if gone := next((cause for cause in causes if cause.state not in STANDING), None):
            raise Failure("conflict", f"This call depends on {gone.id}, which is {gone.state}.")
        if causes and [cause.id for cause in causes] != list(self._step.depends_on):
            raise Failure("invalid_arguments", "depends_on takes whole effect ids.")
        return runs.join(self._engine, book, self._run)

    def _earlier(self, book: Book) -> Effect | None:
        """The effect that holds this call's key, or an unsettled one just like it."""
        caller, key = self._engine.caller, self._step.key
        keyed = book.effects.with_key(caller, self._tool, key) if key else None
        if keyed is not None and keyed.state not in NEVER_HAPPENED:
            return keyed
        for effect in book.effects.in_doubt():
            in_doubt = effect.state is State.UNKNOWN or self._engine.is_orphan(effect)
            if in_doubt and effect.intent.tool == self._tool and self._is_like(effect):
                return effect
        return None

    def _is_like(self, effect: Effect) -> bool:
        same_arguments = effect.intent.arguments == arguments_digest(self._arguments)
        return same_arguments and effect.intent.caller == self._engine.caller

    async def _answer_from_earlier(self) -> JsonObject | None:
        while (earlier := await self._engine.ledger.read(self._earlier)) is not None:
            if not self._is_like(earlier):
                raise Failure(
                    "key_reused",
                    f"That key was used with other arguments, by {earlier.id} "
                    f"({earlier.intent.summary}).",
                    hint="Use a fresh key for a different call.",
                )
            if earlier.state in UNSETTLED:
                earlier = await self._settled(earlier)
            if earlier.state not in NEVER_HAPPENED:
                return await self._answer_for(earlier, "duplicate")
        return None

    async def _settled(self, effect: Effect) -> Effect:
        await reconcile.wait_for(self._engine, lambda each: each.id == effect.id)
        await reconcile.settle(self._engine, lambda each: each.id == effect.id)
        return await self._engine.ledger.read(lambda book: book.effects[effect.id])

    async def _answer_for(self, effect: Effect, status: str) -> JsonObject:
        try:
            result = recorded(effect, self._engine.ledger.payloads()).result
        except LostBlob:
            result = None
        return _answer(effect, status, result)


def _answer(effect: Effect, status: str, result: Json, residue: Sequence[str] = ()) -> JsonObject:
    if effect.state is not State.APPLIED:
        raise _failure(effect)
    answer = {
        "status": status,
        "effect": effect.id,
        "run": effect.run,
        "class": effect.intent.effect_class,
        "summary": effect.intent.summary,
        "result": result,
    }
    if residue := [*residue, *(effect.receipt.residue if effect.receipt else ())]:
        answer["residue"] = residue
    return answer


def _failure(effect: Effect) -> Failure:
    what = f"{effect.id} ({effect.intent.summary})"
    evidence = effect.receipt.evidence if effect.receipt else ""
    if effect.state in TAKEN_BACK:
        return Failure(
            "already_undone",
            f"This key belongs to {what}, which has been undone.",
            hint="Find out why it was rolled back. A fresh key repeats it on purpose.",
        )
    if effect.state in NEVER_HAPPENED:
        code = "not_sent" if effect.state is State.NOT_SENT else "rejected"
        return Failure(code, f"{what} failed. {evidence}", hint="It is safe to try again.")
    if effect.state is State.MISMATCHED:
        return Failure(
            "mismatched",
            f"{what} did not turn out as asked. {evidence}",
            state="Some of it happened, and that much is recorded.",
            hint=f"Look with show(id='{effect.id}'). plan_rollback can take it back.",
        )
    return Failure(
        "outcome_unknown",
        f"It is not known whether {what} happened. {evidence}",
        state="It will not be sent again while that is so.",
        hint=f"Call reconcile(target='{effect.id}'). If still unknown, tell the person and stop.",
    )
