"""A person's decisions: on what waits, on what is unknown, and on what is kept."""

from dataclasses import replace

from simulator import answers
from simulator.moves import Moves
from simulator.moves.rollbacks import Plan
from simulator.promises import Broken


class Person(Moves):
    def __init__(self, schedule):
        super().__init__(schedule)
        self.waiting = {}
        """By id, the plan or the rights that a yes would give."""

    def decides(self):
        if not self.waiting:
            return
        subject = self.pick([*self.waiting])
        rights = self.waiting.pop(subject)
        if self.random.random() < 0.2:
            self.ask("person", "deny", given=subject, reason="No")
            return
        if isinstance(rights, Plan):
            rights.rights = rights = replace(rights.rights, compensate=True)
        self.schedule.agent.trying(rights.make)
        for write in rights.make:
            write.approved = True
        answer = self.ask("person", "approve", rights, self.schedule.fault(20), id=subject)
        answers.check_committed(rights.make, answer)

    def settles(self):
        """Evidence first. Then the person looks, and says what is true."""
        self.stage.network.deliver_late_requests()
        self.ask("person", "reconcile")
        provider = self.stage.world.places.get("http")
        for claim in [claim for claim in self.stage.claims if claim.state == "unknown"]:
            charges = provider.records["charges"].values() if provider else ()
            result = next((each for each in charges if each["mark"] == claim.mark), None)
            if claim.mark:
                # Of what happened in part, they can only say that it happened.
                write = self.schedule.effects()[claim.effect]
                happened, write.is_half_made = write.landed, False
            elif claim.tool.startswith("shop_"):
                happened = self.stage.network.served.get(claim.effect)
            else:
                # Another undo stays unknown only under the colleague's edit, which may hide it.
                continue
            word = {"verdict": "applied" if happened else "absent", "reason": "Seen"}
            self.ask("person", "resolve", effect=claim.effect, result=result, **word)

    def prunes(self):
        """They ask for room, and agree to the loss of no only copy."""
        size = self.random.choice((0, 300, 100_000))
        fault = self.schedule.fault(3, may_pause=False)
        answer = self.ask("person", "prune", fault=fault, free_bytes=size)
        if "error" in answer and not answer["struck"]:
            raise Broken(1, f"a prune failed: {answer}")
