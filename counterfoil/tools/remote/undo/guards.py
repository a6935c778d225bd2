"""Checking whether an undo is still needed, and whether it would overwrite later work."""

from functools import partial

from counterfoil.registry.contract import Undo
from counterfoil.registry.errors import Conflict
from counterfoil.registry.resources import Resource
from counterfoil.support.values import Json, fingerprint
from counterfoil.tools.remote.calls.preparation import ServiceView
from counterfoil.tools.remote.service import paging, replies, retries
from counterfoil.tools.remote.service.paging import PagedRead
from counterfoil.tools.remote.service.replies import Snapshot
from counterfoil.tools.remote.service.transport import Reply
from counterfoil.tools.remote.state import new_ids
from counterfoil.tools.remote.state.creations import Creation
from counterfoil.tools.remote.state.prior_state import PriorState
from counterfoil.tools.remote.state.record import EffectRecord, Part
from counterfoil.tools.remote.values import comparison

REDECLARE_HINT = (
    "If it was declared wrongly, a person can correct that and use "
    "`counterfoil rollback --current-definition`."
)

Restored = dict[str, tuple[Snapshot, Snapshot]]
"""Maps a subject to the state that this process's latest undo left there, and the earlier state
that the undo restored. Restoring an object gives it a new version, which the undo of the effect
before must not mistake for an edit."""


class UndoGuards:
    """The checks for one undo. Call `is_undone`, then `refuse_if_changed` once its calls are built.

    If the tool declares guards, they decide. Otherwise the object must be as the call left it.
    """

    def __init__(
        self, view: ServiceView, undo: Undo, past: EffectRecord, restored: Restored
    ) -> None:
        self._view = view
        self._undo = undo
        self._past = past
        self._restored = restored
        self._awaits_new_id = False
        self._remains = False
        """Some of the call's own change is still in place, despite the later work."""
        self._later_work: list[tuple[str, Json]] = []
        """Each objection from a default check, with the state that it is based on."""
        self._state: list[Json] | None = None
        self.notes: list[str] = []
        """Remarks for the undo's summary."""
        self.unchecked = False
        self.found_undone = False
        self.basis = ""
        self.seen: dict[str, Snapshot] = {}
        """The state that each read showed, by subject."""

    @property
    def credentials_changed(self) -> bool:
        """Whether the credentials have changed since the call, and so may be another account's."""
        return not self._past.was_sent_with(self._view.transport.secrets)

    def defer(self, why: str | None) -> None:
        """Leave the checks until the undo's turn. `why` is the objection that holds for now."""
        if not self.unchecked:
            self.notes.append("it is checked at its turn, after the undos that affect it")
        if why:
            self.notes.append(f"for now it is refused: {why}")
        self.unchecked = True

    def awaits_new_id(self, done: Part) -> bool:
        """Whether an earlier step of the plan may give this part's object a new, unknown id."""
        pending = self._view.recreating
        return bool(pending) and not pending.isdisjoint(new_ids.ids_held(self._past, done))

    async def is_undone(self, done: Part, *, half_done: bool) -> bool:
        """Run the checks, and return whether someone has already undone the call.

        Raises `Conflict` if a guard fails and no earlier undo can change that. `half_done` means
        that an earlier attempt applied some of this undo's calls.
        """
        self._awaits_new_id = self.awaits_new_id(done)
        tool = self._past.manifest[done.tool]
        if tool.guard:
            undone = await self._by_guards(done, half_done=half_done)
        elif done.look and not tool.by_field:
            undone = await self._by_subject(done) and not half_done
        else:
            undone = (await self._by_prior_state(done)) | (await self._by_creation(done))
            undone = undone and not (half_done or self._later_work or self.unchecked)
        if undone:
            self._refuse_if_not_visible(done)
            self.notes.append("it has been undone already")
        self.found_undone = undone
        return undone

    def _is_altered(self, subject: str) -> bool:
        return self._awaits_new_id or self._view.is_altered(subject)

    async def _read(self, read: PagedRead) -> Reply:
        reply = await self._view.read_or_fail_fast(read.reply)
        self.seen[read.request.subject] = replies.snapshot(reply)
        return reply

    async def state_now(self, prior: PriorState) -> list[Json]:
        """Repeat the call's `before` reads, only once, so that every check judges one state."""
        if self._state is None:
            self._state = await prior.now(self._read)
        return self._state

    async def _by_guards(self, done: Part, *, half_done: bool) -> bool:
        """Run the declared guards. Returns whether an `undone_when` holds."""
        tool, values = self._past.manifest[done.tool], self._past.values(done)
        for guard in tool.guard:
            read = PagedRead.of(self._view.transport, tool, guard, values)
            try:
                reply = await self._read(read)
            except retries.ReadRefused:
                if not self._awaits_new_id:
                    raise
                self.defer(None)
                continue
            objection = replies.objection(guard, read.request, reply, values)
            why = objection.text if objection else None
            if self._is_altered(read.request.subject):
                self.defer(why)
            elif half_done:
                if why and not self._undo.force:
                    raise Conflict(f"Its undo stopped half-way, which may be the cause. {why}")
            elif guard.undone_when and replies.is_true(
                guard.undone_when, {**values, "response": reply.response}
            ):
                return True
            elif why:
                advice = f" {REDECLARE_HINT}" if objection and objection.has_no_value else ""
                raise Conflict(f"Its guard does not hold. {why}{advice}", forceable=False)
        return False

    async def _by_subject(self, done: Part) -> bool:
        """Read the call's subject. Returns whether it is back as the call found it."""
        assert done.look is not None
        view, subject = self._view, done.look.subject
        if subject in view.foreseen:
            self.seen[subject] = view.foreseen[subject]
        else:
            tool, values = self._past.manifest[done.tool], self._past.values(done)
            await self._read(paging.subject_read(view.transport, tool, done.look, values))
        # A read that showed no change from the call cannot show that the call is undone.
        if not done.found or (done.left and done.left.same_as(done.found, done.request.fields)):
            return False
        return self._is_known(subject) and self._matches(done, done.found, [])

    async def _by_prior_state(self, done: Part) -> bool:
        """Repeat the `before` reads and note later edits. Returns whether the old state is back."""
        prior = PriorState(self._view.transport, self._past, done)
        if not (prior.is_saved and self._past.manifest[done.tool].undo_uses_before):
            return False
        if any(self._is_altered(read.request.subject) for read in prior.reads()):
            self.defer(None)
            return False
        try:
            now = await self.state_now(prior)
        except retries.ReadRefused as refusal:
            # A service may answer with any error for an object that has been deleted.
            if not done.removes:
                self._later_work.append((f"It cannot be read now. {refusal.message}", None))
            return False
        if why := prior.later_work(now):
            self._later_work.append((why, [response["body"] for response in now]))
            self._remains |= prior.keeps_calls_change(now)
        return prior.is_restored(now)

    async def _by_creation(self, done: Part) -> bool:
        """Read the created object and note later edits. Returns whether it is already deleted."""
        if (creation := Creation.of(self._view.transport, self._past, done)) is None:
            return False
        known = creation.reads.get(done.made.source) if done.made else None
        for read in [known] if known else creation.reads.values():
            if self._is_altered(read.request.subject):
                self.defer(None)
                return False
            try:
                reply = await self._view.read_or_fail_fast(partial(creation.fetch, read))
            except retries.ReadRefused as refusal:
                if known:
                    self._later_work.append((f"It cannot be read now. {refusal.message}", None))
                    return False
                continue
            if known or creation.object_in(read, reply) is not None:
                self.seen[read.request.subject] = replies.snapshot(reply)
                return self._judge_creation(creation, read, reply)
        self.notes.append("no read shows it, so it was not checked for later work")
        return False

    def _judge_creation(self, creation: Creation, read: PagedRead, reply: Reply) -> bool:
        created, gone = creation.object_in(read, reply), creation.is_gone(read, reply)
        if gone and creation.is_removed:
            return True
        if gone or created is None:
            why = f"What it created is no longer shown by {read.request.line}."
            self._later_work.append((why, None))
        elif changes := creation.later_work(created):
            why = f"What it created has been changed since: {comparison.listed(changes)}."
            self._later_work.append((why, comparison.comparison_key(created)))
            # If the call chose the id, a different object may have that id by now.
            is_same = not creation.ids <= comparison.ids_in(creation.part.args)
            self._remains |= creation.is_removed and is_same
        return False

    def _refuse_if_not_visible(self, done: Part) -> None:
        """Raise `Conflict` if the call may only look undone because the credentials changed.

        The wrong account would also see no such object, an empty list, or the default values.
        """
        known = (done.result, done.found and done.found.body)
        ids = [body["id"] for body in known if isinstance(body, dict) and body.get("id")]
        is_visible = all(state.exists for state in self.seen.values()) and any(
            isinstance(state.body, dict) and state.body.get("id") in ids
            for state in self.seen.values()
        )
        if not is_visible and self.credentials_changed and not self._undo.force:
            raise Conflict(
                "It seems to be undone already, but it was made with other credentials, and the "
                "current ones may not see it. If it really is undone, forcing records that and "
                "sends nothing."
            )

    def _is_known(self, subject: str) -> bool:
        """Whether the subject's state at this undo's turn is known already."""
        return subject in self._view.foreseen or not self._is_altered(subject)

    def _matches(self, done: Part, state: Snapshot, calls: list[Part]) -> bool:
        """Whether the subject is in `state`.

        If the call and its undo set only some fields, later edits to the other fields are ignored.
        """
        writes = [part.request for part in (done, *calls)]
        sets_only_fields = all(request.fields and request.sets != "whole" for request in writes)
        fields = {name for request in writes for name in request.fields} if sets_only_fields else ()
        now = self.seen[done.request.subject]
        left, meant = self._restored.get(done.request.subject, (now, now))
        return now.same_as(state, fields) or (now.same_as(left) and meant.same_as(state, fields))

    def refuse_if_changed(self, done: Part, calls: list[Part], *, force: bool) -> None:
        """Raise `Conflict` if the undo would overwrite later work.

        If forced, add a note instead.
        """
        resources: list[Resource] = []
        tool = self._past.manifest[done.tool]
        if done.look and not (tool.guard or tool.by_field):
            subject = done.look.subject
            if not self._is_known(subject):
                return self.defer(None)
            if not (done.left and self._matches(done, done.left, calls)):
                resources.append(self._view.resource(subject))
                why = f"{resources[0].name} {_how_changed(done)}."
                self._later_work.append((why, self.seen[subject].body))
                self._remains |= _keeps_calls_change(done, self.seen[subject])
        if not self._later_work:
            return None
        if not force:
            message = " ".join(why for why, _ in self._later_work)
            raise Conflict(message, resources, remains=self._remains)
        self.basis = fingerprint([state for _, state in self._later_work])
        self.notes.append("overwriting later work")


def _keeps_calls_change(done: Part, now: Snapshot) -> bool:
    """Whether any field that the call changed still has the value that the call gave it."""
    found, left = done.found, done.left
    if not (found and left and left.exists and now.exists):
        return False
    return any(
        left.has_fields([name])
        and now.has_fields([name])
        and now.same_as(left, [name])
        and not (found.has_fields([name]) and found.same_as(left, [name]))
        for name in done.request.fields
    )


def _how_changed(done: Part) -> str:
    if done.left is None:
        return "was not read back, so it may have changed"
    if done.state == "mismatched" and done.left.version is None:
        return (
            "is not as the call asked, and nothing shows whether the service or a later write "
            "made it so"
        )
    return "has been changed since"
