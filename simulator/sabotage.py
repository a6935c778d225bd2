"""Faults that are put into a server's process on purpose, to show that the model notices.

The first seven are made up. The last five were real, in the first release.
"""

from dataclasses import replace
from importlib import import_module

from counterfoil.engine.core import projects
from counterfoil.engine.effects import execution, quota, receipts, retention
from counterfoil.engine.policy import approval_requests
from counterfoil.engine.rollback import selection
from counterfoil.ledger import upgrades
from counterfoil.ledger.payload_writer import PayloadWriter
from counterfoil.registry.contract import Parts, Verdict
from counterfoil.tools.files.undo import inverse, other_branch
from simulator.engines.nursery import change

BY_NAME = {"": lambda: None}


def _fault(put_in):
    BY_NAME[put_in.__name__] = put_in


@_fault
def acts_before_recording():
    run_batch = execution.Execution._run_batch

    async def act_first(self, work, batch, *rest):
        if batch[0].original is None and batch[0].change.effect_class == "reversible":
            await execution._attempt(work, [step.change for step in batch])
        await run_batch(self, work, batch, *rest)

    execution.Execution._run_batch = act_first


@_fault
def overwrites_later_edits():
    change(inverse.Inverse, "_clash", lambda *_: True)


def _misreads(verdict, as_verdict):
    move_for = receipts.move_for

    def misread(effect, outcome, payloads):
        told = replace(outcome, verdict=as_verdict) if outcome.verdict is verdict else outcome
        return move_for(effect, told, payloads)

    receipts.move_for = misread


@_fault
def takes_silence_for_no():
    _misreads(Verdict.UNKNOWN, Verdict.NOT_SENT)


@_fault
def reports_success_unchecked():
    _misreads(Verdict.REJECTED, Verdict.APPLIED)


@_fault
def takes_asking_for_a_yes():
    change(approval_requests, "is_approved", lambda tx, proposal, *_, **__: proposal.asked)


@_fault
def undoes_kept_parts():
    change(Parts, "keeps", lambda *_: False)


@_fault
def upgrades_without_saved_copies():
    change(upgrades, "_hold_for_effects", lambda *_: True)


@_fault
def prunes_copies_of_running_work():
    """All of a draft's copies are stored with its first batch, and a prune takes the unnamed."""
    hand_over, release = PayloadWriter.hand_over, retention.release_ended_proposals

    def store_all_at_once(self, holds, records):
        waiting, stored = self._waiting, vars(self).setdefault("stored", set())
        self._waiting = {digest: row for digest, row in waiting.items() if digest not in stored}
        holds.add({"nobody": self._waiting}, self._waiting)
        hand_over(self, holds, records)
        self._waiting = waiting
        stored.update(waiting)
        return set()

    def sweep(tx):
        release(tx)
        tx.holds.release(["nobody"])

    PayloadWriter.hand_over, retention.release_ended_proposals = store_all_at_once, sweep


@_fault
def evicts_only_copies():
    choose = quota.Room.__post_init__

    def choose_any(self):
        choose(self)
        self.superseded += self.add_only_copies()

    quota.Room.__post_init__ = choose_any


@_fault
def overlooks_a_switch_of_branch():
    change(other_branch, "conflict", lambda *_: None)


@_fault
def takes_last_from_any_project():
    last_run = projects.last_run

    def in_whole_ledger(engine, tx):
        latest = next(projects._changes(tx.effects.newest_first()), None)
        return latest.run if latest and engine.caller.is_person else last_run(engine, tx)

    change(selection, "last_run", in_whole_ledger)


@_fault
def keeps_what_triggers_add_to_an_undo():
    """On PostgreSQL, where triggers fire again."""
    restore = import_module("counterfoil.tools.sql.postgres.restore")
    change(restore.Restorer, "_pending", lambda *_: [])
