"""What `rollback`, `undo` and `redo` share: their choices, and planning, asking and reporting."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import click

from counterfoil.cli import interaction
from counterfoil.cli.environment import current_folder
from counterfoil.cli.interaction import confirmed, progress_bar
from counterfoil.cli.options import F, wants_json
from counterfoil.cli.render.rollbacks import Narration, work_of
from counterfoil.cli.session import ERROR, LEFT_FOR_A_PERSON, ask
from counterfoil.cli.terminal import emit, say
from counterfoil.engine.api import Api
from counterfoil.engine.api.rollbacks import NextStep, PlanConflict, PlanPreview, Request
from counterfoil.presentation.json_form import to_json
from counterfoil.presentation.paging import EVERYTHING
from counterfoil.presentation.rollbacks import rollback_json
from counterfoil.support.values import JsonObject, counted


def choice_options(function: F) -> F:
    """Add `--dry-run`, `--yes`, and an option for each of the fields of `Request` that it names."""
    flag, patterns = partial(click.option, is_flag=True), partial(click.option, multiple=True)
    for option in (
        flag(
            "--current-definition",
            help="Undo declared tools as they are declared now, and not as they were recorded.",
        ),
        flag("--uncertain", help="Also undo what may be someone else's work."),
        flag("--partial", help="Undo all that does not conflict."),
        patterns("--force", metavar="X", help="Overwrite later work on these."),
        patterns("--keep", metavar="X", help="Leave these in place."),
        patterns("--only", metavar="X", help="Undo just these effects or paths."),
        flag("--yes", "-y", help="Do not ask."),
        flag("--dry-run", help="Show the plan and stop."),
    ):
        function = option(function)
    return function


async def request_for(api: Api, target: str, choices: dict[str, Any]) -> Request:
    """Build a request from the options, with its paths as a shell user means them."""
    folder = current_folder()
    paths = {name: await api.patterns(choices[name], folder) for name in ("only", "keep", "force")}
    return Request(target, **{**choices, **paths})


def take_step(
    find: Callable[[Api], Awaitable[NextStep]], verb: str, *, dry_run: bool, yes: bool
) -> None:
    """Carry out the next `undo` or `redo`, which is the `verb`, or say that there is none."""
    step = ask(find)
    notes = [
        f'Skipping {name.run} "{name.goal}": what is left of it was kept, or cannot be reversed.'
        for name in step.passed_over
    ]
    notes += [f"Nothing is left to {verb} on {path}." for path in step.unmatched]
    if step.unmatched or not step.requests:
        nothing = {"status": f"nothing_to_{verb}", **to_json(step, requests={})}
        emit(nothing, notes if step.unmatched else [*notes, *_no_step(step, verb)])
        raise SystemExit(ERROR if step.unmatched else 0)
    if notes:
        say(notes, error=wants_json())
    documents, status = [], 0
    for request in step.requests:
        dialogue = Dialogue(request, verb, dry_run=dry_run, yes=yes)
        document, status = dialogue.hold()
        documents += [document] if document else []
        if status:
            break
    if wants_json() and documents:
        emit(documents[0] if len(step.requests) == 1 else {"rollbacks": documents}, ())
    raise SystemExit(status)


def _no_step(step: NextStep, verb: str) -> Iterator[str]:
    yield f"There is nothing more to {verb}{f' in {step.project}' if step.project else ''}."
    if step.overtaken:
        yield (
            "New work came after the last undo. To reverse that undo anyway: "
            f"counterfoil rollback {step.overtaken}"
        )


class Dialogue:
    """One rollback at the command line. `command` is `rollback`, `undo` or `redo`."""

    def __init__(self, request: Request, command: str, *, dry_run: bool, yes: bool) -> None:
        self._request = request
        self._command = command
        self._dry_run = dry_run
        self._asks = not (yes or dry_run)
        self._verb = "redo" if command == "redo" else "undo"
        self._kept_parts: dict[str, set[str]] = {}
        """For each effect that is being settled part by part: the names of those that stay."""
        self._narration = Narration({"undo": "redo", "redo": "undo"}.get(command))

    def hold(self) -> tuple[JsonObject | None, int]:
        """Plan, ask and roll back. Returns the document for `--json`, and the exit status."""
        plan = self._plan()
        if not plan.steps and (plan.taken_back or not plan.closes_run):
            # The run is still open if its last undo was reconciled after that rollback ended. And
            # a finished plan is what lets the next `undo` go past a run that saved nothing.
            if (plan.closes_run or self._command == "undo") and not self._dry_run:
                ask(lambda api: api.rollbacks.carry_out(plan.plan))
            return _result(plan, _nothing_left(plan, self._request), 0)
        shown = None
        if (doubted := plan.totals.get("uncertain")) and self._asks:
            self._tell(shown := plan)
            if confirmed(f"Undo the {counted(doubted, 'uncertain change')} too?"):
                plan = self._plan(uncertain=True)
        settles = plan.stopped and self._asks and interaction.at_a_terminal()
        if settles and not shown:
            say([f"Later work is in the way of rolling back {work_of(plan)}."], error=wants_json())
        while settles and plan.stopped:
            if (choice := self._settle(plan)) is None:
                say(["Nothing was changed."], error=True)
                return None, LEFT_FOR_A_PERSON
            plan = self._plan(**choice)
        if self._dry_run or plan.stopped:
            lines = () if plan is shown else self._narration.lines(plan)
            result = _result(plan, lines, LEFT_FOR_A_PERSON if plan.stopped else 0)
            if plan.stopped:
                say(_ways_past_conflicts(plan), error=wants_json())
            return result
        if plan is not shown and (self._asks or not wants_json()):
            self._tell(plan)
        return self._carry_out(plan)

    def _plan(self, **changes: Any) -> PlanPreview:
        self._request = replace(self._request, **changes)
        with progress_bar("Checking"):
            plan = ask(lambda api: api.rollbacks.plan(self._request))
        # `last` must not come to mean another run while the person is deciding.
        self._request = replace(self._request, target=plan.target)
        return plan

    def _tell(self, plan: PlanPreview) -> None:
        say(self._narration.lines(plan), error=wants_json())

    def _settle(self, plan: PlanPreview) -> dict[str, Sequence[str]] | None:
        """Show both sides of the first open conflict. Returns the person's choice, if any."""
        conflicts = [conflict for conflict in plan.conflicts if not conflict.get("settled")]
        effect, request = conflicts[0]["effect"], self._request
        if effect in self._kept_parts:
            return self._settle_part(plan, conflicts[0])
        forcing = replace(request, force=[*request.force, effect])
        may_force = conflicts[0]["forceable"] and effect not in request.force
        diff = _forced_diff(forcing, effect) if may_force else None
        lines = [*self._narration.conflict(conflicts[0], plan.steps)]
        lines += () if diff is None else self._narration.forced(effect, diff)
        say(lines, error=wants_json())
        options = {"k": "keep mine" if conflicts[0]["forceable"] else "keep it as it is"}
        if len(conflicts) > 1:
            options["a"] = f"keep all {len(conflicts):,}"
        if diff is not None:
            options[self._verb[0]] = f"{self._verb} anyway"
            if 1 < conflicts[0].get("part_count", 0) == len(conflicts[0]["parts"]):
                options["e"] = "decide each part"
        match interaction.picked({**options, "s": "stop"}):
            case "k":
                return {"leave": [*request.leave, effect]}
            case "a":
                return {"leave": [*request.leave, *(each["effect"] for each in conflicts)]}
            case "u" | "r":
                return {"force": forcing.force}
            case "e":
                self._kept_parts[effect] = set()
                return self._settle_part(plan, conflicts[0])
        return None

    def _settle_part(
        self, plan: PlanPreview, conflict: PlanConflict
    ) -> dict[str, Sequence[str]] | None:
        """Ask about a conflict's parts until one is forced, which may settle others too."""
        effect, request = conflict["effect"], self._request
        kept, names = self._kept_parts[effect], ask(lambda api: api.rollbacks.parts(effect))
        others = [step["effect"] for step in plan.steps if step["effect"] != effect]
        for part in (part for part in conflict.get("parts", ()) if part["name"] not in kept):
            name, diff = part["name"], None
            chosen = [f"{effect}#{at}" for at, each in enumerate(names, 1) if each == name]
            force = [*request.force, *chosen]
            if chosen and chosen[0] not in request.force:
                diff = _forced_diff(replace(request, only=[*others, *chosen], force=force), effect)
            lines = [f"{name} {part['reason']}"]
            lines += () if diff is None else self._narration.forced(name, diff)
            say(lines, error=wants_json())
            anyway = {} if diff is None else {self._verb[0]: f"{self._verb} anyway"}
            if (answer := interaction.picked({"k": "keep mine", **anyway, "s": "stop"})) != "k":
                return {"force": force} if answer in anyway else None
            kept.add(name)
        return {"leave": [*request.leave, effect]}

    def _carry_out(self, plan: PlanPreview) -> tuple[JsonObject | None, int]:
        question = "Roll back?" if self._command == "rollback" else f"{self._verb.capitalize()}?"
        if self._command != "rollback" and not plan.undo_count:
            question = f"Leave it, so that the next {self._verb} goes past it?"
        if self._asks and not confirmed(question):
            say(["Nothing was changed. To go ahead without being asked, pass --yes."], error=True)
            return None, LEFT_FOR_A_PERSON
        with progress_bar(f"{self._verb.capitalize()}ing") as progress:
            result = ask(lambda api: api.rollbacks.carry_out(plan.plan, progress))
        if not wants_json():
            say(self._narration.lines(result))
        status = 0 if result.status == "recovered" else LEFT_FOR_A_PERSON
        return rollback_json(result, EVERYTHING), status


def _forced_diff(request: Request, effect: str) -> str | None:
    found = ask(lambda api: api.rollbacks.overwrites(request)).get(effect)
    return found.diff if found else None


def _result(plan: PlanPreview, lines: Iterable[str], status: int) -> tuple[JsonObject, int]:
    if not wants_json() and (text := list(lines)):
        say(text)
    return rollback_json(plan, EVERYTHING), status


def _ways_past_conflicts(plan: PlanPreview) -> Iterator[str]:
    yield "Nothing was undone."
    yield (
        "`counterfoil show EFFECT` gives the agent's change. "
        "Remove the cause, or choose one of these:"
    )
    yield "  --keep EFFECT   leave that effect in place"
    if not plan.partial:
        yield "  --partial       undo all that does not conflict"
    if any(conflict["forceable"] for conflict in plan.conflicts):
        yield "  --force EFFECT  overwrite the later work; it is shown first, and saved"


def _nothing_left(plan: PlanPreview, request: Request) -> Iterator[str]:
    why = "is already rolled back" if plan.taken_back else "has no effect to undo"
    if request.only or request.since is not None:
        why = f"has nothing left to undo that matches {'--only' if request.only else '--since'}"
    yield f"{work_of(plan)} {why}."
    yield from (f"Not covered: {note}" for note in plan.not_covered)
