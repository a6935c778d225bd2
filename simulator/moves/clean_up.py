"""The end of a schedule. With no more faults, a person settles everything and undoes it all."""

from simulator import answers
from simulator.claims import IN_DOUBT
from simulator.model import Rights
from simulator.moves import Moves
from simulator.moves.rollbacks import Plan
from simulator.promises import Broken

_MOST_REDOS = 6


class CleanUp(Moves):
    def play(self):
        stage, rollbacks = self.stage, self.schedule.rollbacks
        stage.let_time_pass()
        if any(claim.state in IN_DOUBT for claim in stage.claims):
            self.schedule.person.settles()
        for each in rollbacks.half_redone:
            rollbacks.redo(*each)
        if self._roll_back_runs() or self._has_git_checked_out_a_removed_file():
            self._follow_the_advice()
        answers.check_all_rolled_back(self.model)
        if problems := self.ask("person", "verify")["problems"]:
            raise Broken(1, f"the ledger does not verify: {problems}")
        if litter := stage.world.places["files"].litter():
            raise Broken(4, f"{litter} stays behind, and is not named.")
        stage.end_servers()

    def _has_git_checked_out_a_removed_file(self):
        """A switch or a merge does that if the branches differ in it, and it is then in the way."""
        landed = [write for write in self.model.writes if write.landed]
        removed = {
            cell
            for write in landed
            for cell, (_, new) in write.landed.items()
            if write.names and new is None and not write.taken_back
        }
        checkouts = (write for write in landed if write.tool in ("git_switch", "git_merge"))
        return any(removed.intersection(write.landed) for write in checkouts)

    def _roll_back(self, target):
        """Return the rollbacks that its conflicts say to redo first."""
        effects = self.schedule.effects().items()
        members = tuple(write for effect, write in effects if target in (effect, write.run))
        live = tuple(write for write in members if not write.taken_back)
        if all(write.things[0][0] == "notices" for write in live):
            return []
        request = {"target": target, "partial": True, "uncertain": True}
        plan = self.ask("person", "plan", **request)
        standing = {effect for effect, write in effects if not write.taken_back} - {target}
        hidden = [step["effect"] for step in plan["steps"] if step["effect"] in standing]
        if hidden and target not in self.schedule.runs:
            # One effect at a time: older work that this one hid waits for its own turn.
            plan = self.ask("person", "plan", keep=hidden, **request)
        self.schedule.rollbacks.carry_out(
            "person", Plan(plan["plan"], "person", Rights(undo=members), live)
        )
        return [run for conflict in plan["conflicts"] for run in conflict.get("redo_first", ())]

    def _roll_back_runs(self):
        """Go on while it helps. Return whether a conflict is left that gives advice."""
        runs, progress = list(self.schedule.runs), True
        while progress:
            before = self.stage.claims
            advice = [*map(self._roll_back, runs if self.setting.is_oldest_first else runs[::-1])]
            fresh = set(self.stage.claims) - set(before)
            progress = any(claim.undoes and claim.state == "applied" for claim in fresh)
        return any(advice)

    def _follow_the_advice(self):
        """Redo what was undone too early, and undo the newest work first."""
        self.stage.reached["redo of what was undone too early"] += 1
        for write in self.model.writes:
            write.targeted = True
        for _ in range(_MOST_REDOS):
            newest_first = reversed(self.schedule.effects())
            if not (runs := next(filter(None, map(self._undo, newest_first)), None)):
                break
            for run in runs:
                self.schedule.rollbacks.redo(run, self.model.writes)
        self._roll_back_runs()

    def _undo(self, effect):
        advice, write = self._roll_back(effect), self.schedule.effects()[effect]
        has_checkout = any(each.tool in ("git_switch", "git_merge") for each in self.model.writes)
        # Git may have checked out a file in the place of work that is yet to be undone.
        if has_checkout and write.names and not (advice or write.taken_back or self.model.theirs):
            with self.stage.unjudged():
                plan = self.ask("person", "plan", target=effect, force=[effect], uncertain=True)
                self.ask("person", "rollback", plan=plan["plan"])
            self.model.cells = self.stage.world.cells()
            self.stage.reached["forced past what git checked out"] += 1
        return advice
