"""Finding out what became of a step whose reply was lost."""

import hashlib
from collections.abc import Sequence
from itertools import takewhile

from counterfoil.backend import Outcome, Recorded, Verdict
from counterfoil.tools.buckets.applying import Result, compared, outcome_of, overtaken
from counterfoil.tools.buckets.listing import versions_of
from counterfoil.tools.buckets.records import Edit, Object, Record
from counterfoil.tools.buckets.store import Store, in_parallel


def probe(store: Store, intent: Recorded) -> Outcome:
    """This blocks."""
    record = Record.from_json(intent.undo)
    keys = [edit.key for edit in record.edits]
    if not keys:
        return Outcome(Verdict.APPLIED, "There was nothing to change.")
    listed = versions_of(store, keys) if record.versioned else None
    wait_seconds = store.settings.settle + int(max(record.sending_seconds, record.batch_seconds))
    may_yet_arrive = intent.now - intent.sent_at < wait_seconds

    def judge(edit: Edit) -> Result:
        now, newer = store.look(edit.key), None
        if listed is not None:
            # A listing may misspell an odd key, and so lack even its latest version.
            versions = [*([now.version_id] if now else []), *listed[edit.key].versions]
            newer = _newer(list(dict.fromkeys(versions)), edit.before)
        result = _judged(store, edit, intent.effect, now, newer)
        if result.verdict is Verdict.ABSENT and may_yet_arrive:
            why = f"{result.why}, but the request may arrive within {wait_seconds:g} s"
            return Result(Verdict.UNKNOWN, edit, why)
        return result

    evidence = "The bucket shows the change, with this effect's id on each object that it wrote."
    return outcome_of(in_parallel(judge, record.edits), record, evidence)


def _newer(versions: Sequence[str], before: Object | None) -> list[str]:
    """Return the versions that may have been written after `before`, newest first."""
    last_known = before and before.version_id
    return list(takewhile(lambda version: version != last_known, versions))


def _judged(
    store: Store, edit: Edit, effect: str, now: Object | None, newer: Sequence[str] | None
) -> Result:
    """`newer` is None if the bucket keeps no versions."""
    key, before, wanted = edit
    is_untouched = now.mark == before.mark if now and before else now is before
    if wanted is None:
        if now is None:
            return Result(Verdict.APPLIED, edit)
    elif edit.stamp_of(effect):
        # Oldest first, since someone who edits an object may keep its metadata.
        versions = (store.look(key, version) for version in reversed(newer or ()))
        for item in [now] if newer is None else versions:
            if item and item.stamp == effect:
                is_edited = newer is None and not _has_contents(store, item, wanted)
                return overtaken(edit) if is_edited else compared(edit, item)
        is_untouched |= newer is not None
    elif now and not is_untouched and _has_contents(store, now, wanted):
        return compared(edit, now)
    if is_untouched:
        return Result(Verdict.ABSENT, edit, "the bucket does not show the change")
    return Result(Verdict.UNKNOWN, edit, "someone has changed it, which may hide this change")


def _has_contents(store: Store, item: Object, wanted: Object) -> bool:
    if item.size != wanted.size or item.etag == wanted.etag or not item.size:
        return item.size == wanted.size
    if wanted.blob:
        return _sha256(store, item) == wanted.blob
    return _sha256(store, item) == _sha256(store, wanted)


def _sha256(store: Store, item: Object) -> str:
    seen = hashlib.sha256()
    for chunk in store.contents(item):
        seen.update(chunk)
    return seen.hexdigest()
