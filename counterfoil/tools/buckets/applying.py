"""Making a step's edits, and reading them back."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from threading import Event
from typing import NamedTuple

from counterfoil.backend import Failure, Json, LostBlob, Outcome, Verdict
from counterfoil.tools.buckets.records import Edit, Object, Record, named
from counterfoil.tools.buckets.store import Store, in_parallel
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
    """One attempt at one step. Every call blocks."""

    def __init__(self, view: View, writer: Writer, effect: str) -> None:
        self._view, self._store, self._writer, self._effect = view, view.store, writer, effect
        self._stopped = Event()

    def run(self, record: Record) -> Outcome:
        edits, writer = record.edits, self._writer
        if not edits:
            return Outcome(Verdict.APPLIED, "There was nothing to change.")
        try:
            known = self._unguarded_versions(record)
        except Failure as failure:
            return Outcome(Verdict.NOT_SENT, failure.message)
        # A folder is made before what is in it, and removed afterwards.
        markers = [edit for edit in edits if edit.is_marker]
        results = [self._make(edit) for edit in markers if edit.after]
        results += in_parallel(self._make, [edit for edit in edits if not edit.is_marker])
        results += [self._make(edit) for edit in reversed(markers) if not edit.after]
        if any(each.verdict in _HAPPENED for each in results):
            try:
                versions = self._unguarded_versions(record)
                results = [self._noting_hidden_work(each, known, versions) for each in results]
            except Failure as failure:
                return Outcome(Verdict.UNKNOWN, failure.message)
        is_unguarded = any(writer.is_guarded(edit) is False for edit in edits)
        return outcome_of(results, record, "Read back." + _UNGUARDED * is_unguarded)

    def _unguarded_versions(self, record: Record) -> dict[str, list[str]]:
        """A store that may ignore a condition can still show afterwards what it let through."""
        keys = [edit.key for edit in record.edits if not self._writer.is_guarded(edit)]
        return self._store.versions(keys) if keys and record.versioned else {}

    def _make(self, edit: Edit) -> Result:
        if self._stopped.is_set():
            return Result(Verdict.NOT_SENT, edit)
        result = self._attempt(edit)
        if result.verdict not in _HAPPENED:
            self._stopped.set()
        return result

    def _attempt(self, edit: Edit) -> Result:
        store, verdict_of_failure = self._store, Verdict.NOT_SENT
        try:
            # An ETag says nothing of metadata, so only "the key is free" can replace this look.
            must_look = edit.before or not self._writer.is_guarded(edit)
            if must_look and not _is_unchanged(store.look(edit.key, with_tags=False), edit):
                return Result(Verdict.REJECTED, edit, "someone else changed it meanwhile")
            verdict_of_failure = Verdict.UNKNOWN
            return self._read_back(edit, self._writer.send(edit, self._effect, self._view.open))
        except WriteFailed as failure:
            return Result(failure.verdict, edit, str(failure), failure.rate_limited)
        except LostBlob as lost:
            return Result(Verdict.REJECTED, edit, f"its saved contents are {lost}")
        except Failure as failure:
            return Result(verdict_of_failure, edit, failure.message.removesuffix("."))

    def _read_back(self, edit: Edit, reply: Json) -> Result:
        if (wanted := edit.after) is None:
            now = self._store.look(edit.key, with_tags=False)
            if now and _is_unchanged(now, edit):
                verdict = Verdict.REJECTED if edit.is_marker else Verdict.UNKNOWN
                return Result(verdict, edit, "the store accepted its deletion, but still has it")
            return Result(Verdict.APPLIED, edit)
        now = self._store.look(edit.key, reply.get("VersionId", ""), with_tags=bool(wanted.tags))
        etag = reply.get("CopyObjectResult", reply).get("ETag", "").strip('"')
        if now is None or etag not in ("", now.etag):
            return overtaken(edit)
        return compared(self._store, edit, now)

    def _noting_hidden_work(
        self, result: Result, known: dict[str, list[str]], versions: dict[str, list[str]]
    ) -> Result:
        """If someone's version slipped in just under ours, have an undo put that one back."""
        key, _, after = result.edit
        if result.verdict not in _HAPPENED or key not in versions:
            return result
        older = versions[key]
        if after is not None:
            older = older[older.index(after.version) + 1 :] if after.version in older else []
        elif older[:1] != known[key][:1] and self._store.look(key, with_tags=False):
            return result  # It was written after our deletion, and is not hidden.
        # A probe that was not refused has left a version of our own there.
        unknown = takewhile(lambda version: version not in known[key], older)
        hidden = (self._store.look(key, version) for version in unknown)
        theirs = next((each for each in hidden if each and each.stamp != self._effect), None)
        if theirs is None:
            return result
        before = replace(self._store.with_grants(theirs), in_store=True)
        why = "it hides a version that someone else wrote at the same moment; an undo restores that"
        return Result(Verdict.MISMATCHED, result.edit._replace(before=before), why)


def _is_unchanged(now: Object | None, edit: Edit) -> bool:
    """Whether a key still holds what an edit replaces. `now` was read without its tags."""
    if now is None or edit.before is None:
        return now is edit.before
    # A folder's marker may be dated by what is in the folder.
    return edit.is_marker or replace(now, tags=edit.before.tags).mark == edit.before.mark


def compared(store: Store, edit: Edit, written: Object) -> Result:
    """Judge the object that an edit wrote against the one that it should have."""
    wanted = edit.after
    assert wanted is not None
    written = store.with_grants(written) if wanted.grants else written
    done = edit._replace(after=replace(written, blob=wanted.blob, restores=wanted.restores))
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
