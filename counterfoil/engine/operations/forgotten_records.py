"""Finding every record that holds the contents of a target or a path."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from math import inf

from counterfoil.engine.core.engine import Engine, recorded, sources_of
from counterfoil.engine.core.given_paths import full_path
from counterfoil.engine.operations.version_history import effects_on, versions_of
from counterfoil.engine.rollback.selection import complete_target, scope
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import PENDING, UNSETTLED, ProposalStatus, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import LostBlob
from counterfoil.registry.resources import Footprint, Resource
from counterfoil.support.errors import Failure
from counterfoil.support.paths import within
from counterfoil.support.values import digest_of

_EMPTY = digest_of(b"")


@dataclass(frozen=True)
class Records:
    subject: str
    effects: Sequence[Effect]
    """Those that have not expired, oldest first."""
    has_expired: bool
    """Some of the subject's effects had expired already."""
    proposals: Sequence[Proposal]
    """The drafts and plans whose arguments, previews or diffs may hold the contents."""
    resources: Sequence[Resource]
    digests: set[str]
    """The payloads with the subject's contents."""
    in_part: Mapping[str, set[str]]
    """For each effect that keeps its copies of other files: the digests of those that it loses.

    It does not lose contents that one of its other files has too.
    """

    @cached_property
    def _holders(self) -> set[str]:
        return {record.id for records in (self.effects, self.proposals) for record in records}

    def staying(self, digest: str, holders: set[str]) -> set[str]:
        """Return those of a payload's holders that go on holding it."""
        losing = holders & self._holders
        return holders - {it for it in losing if digest in self.in_part.get(it, [digest])}

    @property
    def open_drafts(self) -> list[str]:
        pending = (each.id for each in self.proposals if each.status in PENDING)
        return sorted(name for name in pending if kind_of(name) == "draft")


def subject_of(engine: Engine, tx: LedgerTransaction, given: str, folder: str) -> str:
    """Return a target's full id, or else an absolute path. A name like `r_data` may be either."""
    path = full_path(tx, given, folder)
    if given == "last" or kind_of(given):
        try:
            return complete_target(engine, tx, given)
        except Failure as failure:
            if failure.code != "not_found" or not _holding_path(engine, tx, path)[0]:
                raise
    # No effect need name the path: a draft or a baseline may still hold it.
    roots = (root for project in tx.projects.all() for root in project.roots)
    if not any(within(os.path.normpath(path), root) for root in roots):
        raise Failure("not_found", f"{path} is in no project, so nothing of it is saved.")
    return path


def records_of(engine: Engine, tx: LedgerTransaction, subject: str) -> Records:
    """Find the records of an absolute path or a full id. Raises if any is still needed."""
    holding = [tx.proposals[name] for kind in "dp" for name in tx.holds.holders(kind)]
    if os.path.isabs(subject):
        resources = [Resource(subject, subject)]
        found, keys = _holding_path(engine, tx, subject)
        effects = _with_undos(tx, found)
        apart = _copies_apart(engine, tx, effects, keys)
        drafts = {each.id for each in holding if _stages_path(tx, each, resources)}
    else:
        effects, apart = _with_undos(tx, scope(tx, subject)[1]), {}
        drafts = {each.id for each in holding if subject in (each.id, each.run)}
        resources = list(dict.fromkeys(r for effect in effects for r in effect.intent.resources))
    drafts.update(effect.intent.draft for effect in effects if effect.intent.draft)
    # The plan of any run that touched the same thing may quote it, in a diff or in a conflict.
    touched = Footprint((*resources, *(r for effect in effects for r in effect.intent.resources)))

    @cache
    def touches(run: str) -> bool:
        return any(touched.overlaps(effect.intent.resources) for effect in tx.effects.of_run(run))

    plans = [
        plan
        for plan in holding
        if kind_of(plan.id) == "plan" and any(map(touches, (plan.run, *plan.other_runs)))
    ]
    proposals = list({p.id: p for p in (*plans, *(p for p in holding if p.id in drafts))}.values())
    unexpired = [effect for effect in effects if not effect.expired]
    _refuse_if_needed(unexpired, proposals)
    held = tx.holds.of([*(e.id for e in unexpired), *(d for d in drafts if kind_of(d) == "draft")])
    in_part = {}
    for effect, (copies, others) in apart.items():
        held[effect] = copies & held.get(effect, set()) - (others & {_EMPTY})
        in_part[effect] = held[effect] - others
    losing = [effect for effect in unexpired if in_part.get(effect.id, True)]
    digests = set().union(*held.values())
    has_expired = len(losing) < len(effects)
    return Records(subject, losing, has_expired, proposals, resources, digests, in_part)


def _copies_apart(
    engine: Engine, tx: LedgerTransaction, effects: list[Effect], keys: set[str]
) -> dict[str, tuple[set[str], set[str]]]:
    """Return, by effect, `Versions.copies_apart` for a file that has had these keys."""
    found, payloads = {}, engine.ledger.payloads()
    backends = engine.backends.find(sources_of(tx, effects))
    for effect in effects:
        with suppress(LostBlob):
            versions = None if effect.expired else versions_of(backends, effect)
            if versions and (copies := versions.copies_apart(recorded(effect, payloads), keys)):
                found[effect.id] = copies
    return found


def _holding_path(
    engine: Engine, tx: LedgerTransaction, path: str
) -> tuple[list[Effect], set[str]]:
    """Return the effects that saved anything at or in a path, and the names that it has had."""
    keys = set[str]()
    found, payloads = dict[str, Effect](), engine.ledger.payloads()
    # Each is a key, and the `seq`s between which the file had it.
    names, followed = [(path, 0, inf)], set[tuple[str, str]]()
    while names:
        key, start, end = names.pop()
        keys.add(key)
        near = [effect for effect in effects_on(tx, key) if start < effect.seq < end]
        backends = engine.backends.find(sources_of(tx, near))
        for effect in near:
            inside = any(f"{each.key}/".startswith(f"{key}/") for each in effect.intent.resources)
            # What cannot be read may hold it.
            is_unreadable = effect.expired or isinstance(backends[effect.intent.source], Failure)
            sides = None
            if not is_unreadable and (versions := versions_of(backends, effect)):
                try:
                    sides = versions.around(recorded(effect, payloads), key)
                except LostBlob:
                    is_unreadable = True
            if any(side.contents for side in sides) if sides else inside or is_unreadable:
                found[effect.id] = effect
            if sides and (effect.id, key) not in followed:
                followed.add((effect.id, key))
                names += [(sides[0].moved, effect.seq, inf)] if sides[0].moved else []
                names += [(sides[1].moved, 0, effect.seq)] if sides[1].moved else []
    return list(found.values()), keys


def _stages_path(tx: LedgerTransaction, draft: Proposal, resources: Sequence[Resource]) -> bool:
    touched = Footprint(resources)
    return any(touched.overlaps(step.resources) for step in tx.steps.of(draft.id))


def _with_undos(tx: LedgerTransaction, effects: Iterable[Effect]) -> list[Effect]:
    """Add every undo and redo of these effects, since they hold the same contents."""
    found, newest = dict[str, Effect](), list(effects)
    while newest:
        found.update((effect.id, effect) for effect in newest)
        undos = tx.effects.undoing_any([effect.id for effect in newest])
        newest = [undo for undo in undos if undo.id not in found]
    return sorted(found.values(), key=lambda effect: effect.seq)


def _refuse_if_needed(effects: Sequence[Effect], proposals: Sequence[Proposal]) -> None:
    for effect in effects:
        if effect.state in UNSETTLED:
            message = f"It is not known yet whether {effect.id} happened, and its copies can tell."
            advice = "Settle it first, with `counterfoil reconcile` or `resolve`."
            raise Failure("outcome_unknown", message, for_a_person=advice)
        if effect.state is State.SCHEDULED:
            message = f"{effect.id} is scheduled, and needs its saved contents to be sent."
            advice = f"Wait for it, or cancel it with `counterfoil rollback {effect.id}`."
            raise Failure("conflict", message, for_a_person=advice)
    for proposal in proposals:
        if proposal.status is ProposalStatus.RUNNING:
            message = f"{proposal.id} is being carried out."
            raise Failure("busy", message, for_a_person="Try again when it has ended.")
