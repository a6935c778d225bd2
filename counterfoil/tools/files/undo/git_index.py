"""Working out how to remove an effect's work from git's index, if a person has staged it there.

The index ends up as if the effect had never happened. The person's own staged work stays.
"""

import io
from collections.abc import Iterator

from counterfoil.registry.contract import LostBlob
from counterfoil.support.errors import Failure
from counterfoil.support.values import counted
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.builder import Builder
from counterfoil.tools.files.diffs import saved_contents
from counterfoil.tools.files.git.queries import blob_id
from counterfoil.tools.files.merging.languages import reader_for
from counterfoil.tools.files.merging.three_way import (
    MAX_MERGE_BYTES,
    Unmergeable,
    differs_only_in_format,
    lacks,
    merge,
)
from counterfoil.tools.files.nodes import Node
from counterfoil.tools.files.script import Op, Restaged, Script
from counterfoil.tools.files.text import encodings, similarity
from counterfoil.tools.git_cli import entries
from counterfoil.tools.git_cli.entries import ABSENT, Entries


class Indexes:
    """The indexes of a rollback's repositories, as its prepared steps would leave them."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._by_top: dict[str, _Index | None] = {}

    def undo(self, build: Builder, done: Script) -> None:
        """Add the index changes to an undo whose files are in the view.

        What must stay is residue.
        """
        # A redo restores the work in the working tree only, and adds nothing to the index.
        for top, then in () if done.takes_back else done.checkouts.items():
            now = self._paths.checkouts.at(top)
            if now is None or now.index_stamp == then.index_stamp:
                continue
            if (index := self._index_of(top)) is None:
                message = f"Git could not be asked whether this change is staged in {top}."
                build.residue.append(message)
                continue
            changes, left = index.undo(done)
            if not then.has_git_tools:
                left += changes
            elif changes:
                build.script.restaged[top] = changes
            if left:
                more = f" and {counted(len(left) - 1, 'other file')}" * (len(left) > 1)
                build.residue.append(
                    f"Git's index still holds this change to {min(left)}{more}, so the next "
                    "commit would too. `git add` on the same paths takes it out."
                )

    def may_hold(self, done: Script) -> bool:
        """Whether any version of a script's files may have been staged since it was applied."""
        for top, then in done.checkouts.items():
            if (now := self._paths.checkouts.at(top)) and now.index_stamp != then.index_stamp:
                index, names = (
                    self._index_of(top),
                    (entries.name_in(top, op.path) for op in done.ops),
                )
                if index is None or any(map(index.is_staged, names)):
                    return True
        return False

    def _index_of(self, top: str) -> "_Index | None":
        if top not in self._by_top:
            try:
                self._by_top[top] = _Index(self._paths, top)
            except (Failure, OSError):
                self._by_top[top] = None
        return self._by_top[top]


class _Index:
    def __init__(self, paths: Paths, top: str) -> None:
        self._view = paths.view
        self._top = top
        self._git = paths.checkouts.git(top)
        self._staged = entries.new_entries(self._git.staged())
        """The entries that differ from HEAD's."""
        self._head = self._git.tree(self._git.base) if self._staged else {}
        self._saved: dict[str, str] = {}
        """The digests of saved contents that git does not have yet, by object id."""
        self._entries_before: Entries = {}
        self._unresolved: list[str] = []

    def undo(self, done: Script) -> tuple[dict[str, Restaged], list[str]]:
        """Return the entries to change, and the paths where the work cannot be separated."""
        self._entries_before, self._unresolved = {}, []
        for op in reversed(done.ops) if self._staged else ():
            name = entries.name_in(self._top, op.path)
            try:
                if op.source is not None:
                    self._move_back(op, done)
                elif name in self._staged and "folder" not in (n.kind for n in op[1:3] if n):
                    self._revert(name, op.before, op.after)
            except (Unmergeable, LostBlob, Failure):
                self._unresolved.append(name or op.path)
        changes = {
            name: Restaged(old, new, self._saved.get(entries.object_of(new), ""))
            for name, old in self._entries_before.items()
            if (new := self._entry(name)) != old
        }
        return changes, self._unresolved

    def is_staged(self, name: str | None) -> bool:
        return name in self._staged

    def _entry(self, name: str) -> str:
        return self._staged.get(name, self._head.get(name, ABSENT))

    def _set(self, name: str, entry: str) -> None:
        self._entries_before.setdefault(name, self._entry(name))
        self._staged[name] = entry
        if entry == self._head.get(name, ABSENT):
            del self._staged[name]

    def _revert(self, name: str, before: Node | None, after: Node | None) -> None:
        staged, head = self._staged[name], self._head.get(name, ABSENT)
        if after is None:
            if before and not staged:
                self._set(name, self._undeleted(head, before))
        elif not staged or self._matches(head, after):
            return
        elif before is None:
            if self._matches(staged, after) or self._is_formatted(name, after):
                self._set(name, head)
            elif not head:
                self._unresolved.append(name)
        elif self._matches(staged, after) and self._matches(head, before):
            self._set(name, f"{staged[:6]} {entries.object_of(head)}")
        elif not self._matches(staged, before):
            self._merge_out(name, before, after)

    def _is_formatted(self, name: str, created: Node) -> bool:
        """Whether what is staged differs from a created file only in its formatting."""
        if created.kind != "file" or created.size > MAX_MERGE_BYTES or not reader_for(name):
            return False
        written = saved_contents(created, self._view.blobs)
        return differs_only_in_format(written, self._blob(self._staged[name]), name)

    def _merge_out(self, name: str, before: Node, after: Node) -> None:
        if max(before.size, after.size) > MAX_MERGE_BYTES:
            raise Unmergeable("it is too large to merge")
        entry, head = self._staged[name], self._head.get(name, ABSENT)
        old, new = saved_contents(before, self._view.blobs), saved_contents(after, self._view.blobs)
        staged, committed = self._blob(entry), self._blob(head) if head else None
        if committed is not None and not lacks(committed, old, new, path=name):
            return
        if staged == new:
            self._set(name, self._new_entry(entry, old))
        elif (merged := merge(new, old, staged, path=name)) != staged:
            # If only part of the change is staged, the rest must not appear as a change from HEAD.
            is_partly_staged = committed and lacks(staged, old, new, path=name)
            if (
                committed
                and is_partly_staged
                and merge(new, old, committed, path=name) != committed
            ):
                raise Unmergeable("it is unclear how much of the change is staged")
            self._set(name, self._new_entry(entry, merged))

    def _undeleted(self, head: str, removed: Node) -> str:
        """Return the entry for a file whose deletion is staged, with its uncommitted edits."""
        if self._matches(head, removed) or removed.kind != "file" or removed.size > MAX_MERGE_BYTES:
            return head
        data, committed = saved_contents(removed, self._view.blobs), self._blob(head)
        old, new = encodings.decode_start(committed), encodings.decode_start(data)
        # If a filter such as Git LFS transformed the file, that cannot be reproduced here.
        if old is None or new is None or not similarity.resembles(new, similarity.sample(old)):
            return head
        return self._new_entry(head, data if "\r\n" in old else data.replace(b"\r\n", b"\n"))

    def _move_back(self, op: Op, done: Script) -> None:
        assert op.source is not None and op.after is not None
        replaced, is_folder = done.before(), op.after.kind == "folder"
        for name, rest in self._staged_at(op.path, is_folder):
            entry, head = self._staged[name], self._head.get(name, ABSENT)
            earlier, source = replaced.get(op.path + rest), op.source + rest
            is_committed = head and earlier is None
            if not entry or is_committed or (earlier and self._matches(entry, earlier)):
                continue
            if earlier and not self._is_file_at(entry, source):
                self._unresolved.append(name)
                continue
            self._set(name, head)
            if (back := entries.name_in(self._top, source)) and not self._staged.get(back):
                self._set(back, entry)
        for name, rest in self._staged_at(op.source, is_folder):
            if not self._staged[name] and self._view.kind(op.source + rest):
                self._set(name, self._head[name])

    def _staged_at(self, path: str, is_folder: bool) -> list[tuple[str, str]]:
        """Return the staged names at or under a path, each with its part after that path."""
        if (top := entries.name_in(self._top, path)) is None:
            return []
        if not is_folder:
            return [(top, "")] if top in self._staged else []
        inside = (name for name in self._staged if name.startswith(f"{top}/"))
        return [(name, entries.native(name[len(top) :])) for name in inside]

    def _is_file_at(self, entry: str, path: str) -> bool:
        node = self._view.capture(path)
        return node is not None and self._matches(entry, node)

    def _matches(self, entry: str, node: Node) -> bool:
        """Whether an entry matches a saved link or file, with or without its carriage returns."""
        if not entry or node.kind not in ("file", "link"):
            return False
        if node.size > MAX_MERGE_BYTES:
            with self._view.blobs.open(node.content) as source:
                return blob_id(source, node.size, entry) == entries.object_of(entry)
        is_link = node.kind == "link"
        data = (
            entries.join_nul([node.content])[:-1]
            if is_link
            else saved_contents(node, self._view.blobs)
        )
        ids = (blob_id(io.BytesIO(e), len(e), entry) for e in {data, data.replace(b"\r\n", b"\n")})
        return entries.object_of(entry) in ids

    def _blob(self, entry: str) -> bytes:
        if digest := self._saved.get(entries.object_of(entry)):
            with self._view.blobs.open(digest) as source:
                return source.read()
        return self._git.blob(entry, self._likely())

    def _likely(self) -> Iterator[str]:
        for name, entry in self._staged.items():
            yield from (entry, self._head.get(name, ABSENT))

    def _new_entry(self, like: str, data: bytes) -> str:
        made = blob_id(io.BytesIO(data), len(data), like)
        self._saved[made] = self._view.blobs.put(data)
        return f"{like[:6]} {made}"
