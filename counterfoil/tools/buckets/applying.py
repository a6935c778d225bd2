"""Making the edits of some steps, and reading them back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from counterfoil.backend import Failure, Json, LostBlob, Outcome, Verdict
from counterfoil.tools.buckets.client import CONNECTIONS
from counterfoil.tools.buckets.listing import Listed, versions_of
from counterfoil.tools.buckets.records import Edit, Object, Record, named
from counterfoil.tools.buckets.store import in_parallel
from counterfoil.tools.buckets.view import View
from counterfoil.tools.buckets.writer import WriteFailed, Writer

_HAPPENED = (Verdict.APPLIED, Verdict.MISMATCHED)
_UNGUARDED = " The store ignores conditional writes, so each key was checked just beforehand."


class Result(NamedTuple):
    """What became of one edit."""

    verdict: Verdict
    edit: Edit
    """If it happened: with the object that was read back."""
    why: str = ""
    """A clause. It is empty if all went well, or if the edit was not tried."""
    rate_limited: bool = False


class Applying:
    """One attempt at a batch of steps, no two of which share a key. Every call blocks."""

    def __init__(self, view: View, writer: Writer) -> None:
        self._view, self._store, self._writer = view, view.store, writer
        self._stopped: set[str] = set()
        """The effects that have had an edit fail."""
        self._failures_in_a_row = 0
        self._adds_nothing = False
        """An object that was sent with no tags or access list has been read back with none."""

    def run(self, records: Mapping[str, Record]) -> list[Outcome]:
        """Make the edits of each effect."""
        edits = [(effect, edit) for effect, record in records.items() for edit in record.edits]
        try:
            known = self._unguarded_versions([edit for _, edit in edits], self._view.listed)
        except Failure as failure:
            return [Outcome(Verdict.NOT_SENT, failure.message)] * len(records)
        # A folder is made before what is in it, and removed afterwards.
        markers = [pair for pair in edits if pair[1].is_marker]
        first = [pair for pair in markers if pair[1].after]
        others = [pair for pair in edits if not pair[1].is_marker]
        last = [pair for pair in reversed(markers) if not pair[1].after]
        results = [
            *map(self._make, first),
            *in_parallel(self._make, others),
            *map(self._make, last),
        ]
        by_effect: dict[str, list[Result]] = {effect: [] for effect in records}
        try:
            made = [each.edit for each in results if each.verdict in _HAPPENED]
            now = self._unguarded_versions([edit for edit in made if edit.key in known], {})
            for (effect, _), result in zip((*first, *others, *last), results, strict=True):
                by_effect[effect].append(self._noting_hidden_work(effect, result, known, now))
        except Failure as failure:
            return [Outcome(Verdict.UNKNOWN, failure.message)] * len(records)
        return [self._outcome(by_effect[effect], record) for effect, record in records.items()]

    def _outcome(self, results: Sequence[Result], record: Record) -> Outcome:
        if not results:
            return Outcome(Verdict.APPLIED, "There was nothing to change.")
        is_unguarded = any(self._writer.is_guarded(edit) is False for edit in record.edits)
        return outcome_of(results, record, "Read back." + _UNGUARDED * is_unguarded)

    def _unguarded_versions(
        self, edits: Sequence[Edit], listed: Mapping[str, Listed]
    ) -> dict[str, list[str]]:
        """A store that may ignore a condition can still show afterwards what it let through."""
        keys = [edit.key for edit in edits if not self._writer.is_guarded(edit)]
        if not (keys and self._view.versioned):
            return {}
        listed = {**versions_of(self._store, [key for key in keys if key not in listed]), **listed}
        return {key: list(listed[key].versions) for key in keys}

    def _make(self, turn: tuple[str, Edit]) -> Result:
        effect, edit = turn
        if effect in self._stopped:
            return Result(Verdict.NOT_SENT, edit)
        # Otherwise each step of a large batch would wait for its own time-out.
        if self._failures_in_a_row >= CONNECTIONS:
            return Result(Verdict.NOT_SENT, edit, "the store was failing other requests")
        result = self._attempt(effect, edit)
        if result.verdict not in _HAPPENED:
            self._stopped.add(effect)
        has_failed = result.rate_limited or result.verdict in (Verdict.UNKNOWN, Verdict.NOT_SENT)
        self._failures_in_a_row = self._failures_in_a_row + 1 if has_failed else 0
        return result

    def _attempt(self, effect: str, edit: Edit) -> Result:
        verdict_of_failure = Verdict.NOT_SENT
        try:
            # An ETag says nothing of metadata, so only "the key is free" can replace this look.
            must_look = edit.before or not self._writer.is_guarded(edit)
            if must_look and not _is_unchanged(self._store.look(edit.key), edit):
                return Result(Verdict.REJECTED, edit, "someone else changed it meanwhile")
            verdict_of_failure = Verdict.UNKNOWN
            return self._read_back(edit, self._writer.send(edit, effect, self._view.open))
        except WriteFailed as failure:
            return Result(failure.verdict, edit, str(failure), failure.rate_limited)
        except LostBlob as lost:
            return Result(Verdict.REJECTED, edit, f"its saved contents are {lost}")
        except Failure as failure:
            return Result(verdict_of_failure, edit, failure.message.removesuffix("."))

    def _read_back(self, edit: Edit, reply: Json) -> Result:
        if (wanted := edit.after) is None:
            now = self._store.look(edit.key)
            if now and _is_unchanged(now, edit):
                verdict = Verdict.REJECTED if edit.is_marker else Verdict.UNKNOWN
                return Result(verdict, edit, "the store accepted its deletion, but still has it")
            return Result(Verdict.APPLIED, edit)
        is_plain = not (wanted.tags or wanted.grants)
        briefly = is_plain and self._adds_nothing
        now = self._store.look(edit.key, reply.get("VersionId", ""), briefly=briefly)
        etag = reply.get("CopyObjectResult", reply).get("ETag", "").strip('"')
        if now is None or etag not in ("", now.etag):
            return overtaken(edit)
        if is_plain and not (now.tags or now.grants):
            self._adds_nothing = True
        return compared(edit, now)

    def _noting_hidden_work(
        self,
        effect: str,
        result: Result,
        known: dict[str, list[str]],
        versions: dict[str, list[str]],
    ) -> Result:
        """If someone's version slipped in just under ours, have an undo put that one back."""
        key, _, after = result.edit
        if result.verdict not in _HAPPENED or key not in versions:
            return result
        older = versions[key]
        if after is not None:
            older = older[older.index(after.version) + 1 :] if after.version in older else []
        elif older[:1] != known[key][:1] and self._store.look(key, briefly=True):
            return result  # It was written after our deletion, and is not hidden.
        # A probe that was not refused has left a version of our own there.
        unknown = takewhile(lambda version: version not in known[key], older)
        hidden = (self._store.look(key, version) for version in unknown)
        theirs = next((each for each in hidden if each and each.stamp != effect), None)
        if theirs is None:
            return result
        before = replace(theirs, in_store=True)
        why = "it hides a version that someone else wrote at the same moment; an undo restores that"
        return Result(Verdict.MISMATCHED, result.edit._replace(before=before), why)


def _is_unchanged(now: Object | None, edit: Edit) -> bool:
    """Whether a key still holds what an edit replaces."""
    if now is None or edit.before is None:
        return now is edit.before
    # A folder's marker may be dated by what is in the folder.
    return edit.is_marker or now.mark == edit.before.mark


def compared(edit: Edit, written: Object) -> Result:
    """Judge the object that an edit wrote against the one that it should have."""
    wanted = edit.after
    assert wanted is not None
    written = replace(written, blob=wanted.blob, restores=wanted.restores, source=wanted.source)
    done = edit._replace(after=written)
    if differences := written.differences_from(wanted):
        return Result(Verdict.MISMATCHED, done, f"it has other {' and '.join(differences)}")
    return Result(Verdict.APPLIED, done)


def overtaken(edit: Edit) -> Result:
    """The result of a write that was made, and replaced before it could be read back."""
    assert edit.after is not None
    unseen = edit._replace(after=replace(edit.after, modified="", restores=""))
    return Result(Verdict.MISMATCHED, unseen, "it was written, and someone has changed it since")


def outcome_of(results: Sequence[Result], record: Record, evidence: str) -> Outcome:
    """Sum up a step's edits. Its undo data then has just those that happened."""
    problems = [each for each in results if each.verdict is not Verdict.APPLIED]
    worst = max(problems, key=lambda e: (e.verdict is Verdict.UNKNOWN, bool(e.why)), default=None)
    done = sorted((each.edit for each in results if each.verdict in _HAPPENED), key=lambda e: e.key)
    verdict = Verdict.APPLIED
    if worst:
        evidence = f"{worst.edit.key}: {worst.why}."
        if worst.verdict is Verdict.UNKNOWN or not done:
            return Outcome(worst.verdict, evidence, rate_limited=worst.rate_limited)
        verdict = Verdict.MISMATCHED
        if len(done) < len(results):
            evidence += f" Of {len(results):,}, only {named([e.key for e in done])} changed."
    made = Record(done, record.versioned)
    result: Json = {"objects": len(done), "bytes": made.size}
    if len(done) == 1:
        after = done[0].after
        result.update(key=done[0].key, version=(after and after.version) or None)
    return Outcome(verdict, evidence, result, made.to_json(), made.blobs)
