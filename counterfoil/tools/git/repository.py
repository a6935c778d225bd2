"""One working tree and its repository, as the prepared steps would leave them.

No command here changes the repository, or runs a hook or any of the project's code. New objects go
to the stage's own folder.
"""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from counterfoil.registry.resources import Resource
from counterfoil.support.errors import Failure
from counterfoil.support.paths import within
from counterfoil.tools.files.extension import Script, masked_patch, portable
from counterfoil.tools.git.stage import Checkout, Layout, Stage, Store
from counterfoil.tools.git_cli import entries
from counterfoil.tools.git_cli.entries import Entries, EntryChanges, short
from counterfoil.tools.git_cli.named_programs import CONNECTING, NamedPrograms
from counterfoil.tools.git_cli.program import Env, GitResult
from counterfoil.tools.git_cli.reftables import OPERATION_REFS

BRANCHES = "refs/heads/"
TAGS = "refs/tags/"
REMOTES = "refs/remotes/"
OURS = "refs/counterfoil/"
MAX_PATCH_BYTES = 2 << 20
_SCRATCH_SETTINGS = [
    word
    for setting in (
        "core.splitIndex=false",
        "core.untrackedCache=false",
        "core.quotePath=false",
        "core.fsync=none",
    )
    for word in ("-c", setting)
]
_PLACEHOLDER_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "staged"), ("EMAIL", "staged"))
}


class Repository:
    """Queries one working tree through the stage.

    `top` is the working tree, `own` its git folder, and `shared` the git folder that all the
    repository's working trees share. Those are paths in the view. `disk`, `disk_own` and
    `disk_shared` are where git can read them now.
    """

    def __init__(self, stage: Stage, top: str, own: str, shared: str, layout: Layout) -> None:
        self.stage = stage
        self.view = stage.view
        self.top, self.own, self.shared = top, own, shared
        self.layout = layout
        self.disk = stage.view.origin(top) or stage.scratch.folder()
        self.disk_own, self.disk_shared = stage.own_on_disk(own, shared), stage.on_disk(shared)
        self.staged = stage.checkouts.setdefault(self.disk_own, Checkout())
        if self.disk_shared not in stage.stores:
            stage.stores[self.disk_shared] = Store(stage.scratch.folder())
        self.store = stage.stores[self.disk_shared]
        self.empty_tree = hashlib.new(layout.hash_name, b"tree 0\0").hexdigest()
        self.empty_blob = hashlib.new(layout.hash_name, b"blob 0\0").hexdigest()
        self.no_object = "0" * len(self.empty_tree)

    def reloaded(self) -> "Repository":
        """Return the repository as it is on disk now, with nothing staged."""
        layout = replace(self.layout, head=None)
        return Repository(self.stage.reloaded(), self.top, self.own, self.shared, layout)

    def attempt(
        self, *words: str, stdin: bytes = b"", limit_bytes: int = -1, env: Env = None
    ) -> GitResult:
        """Run a git command against the stage, and return its result even if it fails."""
        real = os.path.join(self.disk_shared, "objects").replace("\\", "\\\\").replace('"', '\\"')
        variables = {
            "GIT_DIR": self.disk_own,
            "GIT_WORK_TREE": self.disk,
            "GIT_OBJECT_DIRECTORY": self.store.objects,
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{real}"',
            "GIT_OPTIONAL_LOCKS": "0",
            **self._no_project_code,
            **(env or {}),
        }
        folder = variables["GIT_WORK_TREE"]
        return self.stage.program.run(
            [*_SCRATCH_SETTINGS, *words], folder, variables, stdin, limit_bytes
        )

    def git(self, *words: str, stdin: bytes = b"", limit_bytes: int = -1, env: Env = None) -> bytes:
        """Run a git command and return its output. Raises `Failure` if it fails."""
        ran = self.attempt(*words, stdin=stdin, limit_bytes=limit_bytes, env=env)
        if ran.status != 0:
            raise Failure("rejected", self.stage.program.explain(words[0], ran))
        return ran.output

    def line(self, *words: str, stdin: bytes = b"", env: Env = None) -> str:
        """Like `git`, but returns text without the final line feed."""
        return os.fsdecode(self.git(*words, stdin=stdin, env=env)).rstrip("\n")

    def lines(self, *words: str) -> list[str]:
        """Like `git`, but returns lines.

        This avoids `splitlines` and `strip`, which act on characters that a branch name may
        contain.
        """
        return os.fsdecode(self.git(*words)).split("\n")[:-1]

    def line_or_none(self, *words: str) -> str | None:
        """Like `line`, but returns `None` for exit status 1, by which some commands say no."""
        ran = self.attempt(*words)
        if ran.status not in (0, 1):
            raise Failure("rejected", self.stage.program.explain(words[0], ran))
        return None if ran.status else os.fsdecode(ran.output).rstrip("\n")

    @property
    def settings(self) -> dict[str, str]:
        if (known := self.stage.settings.get(self.disk_own)) is None:
            where = {"GIT_DIR": self.disk_own, "GIT_WORK_TREE": self.disk}
            known = self.stage.settings[self.disk_own] = self.stage.program.settings(
                self.disk, where
            )
        return known

    @cached_property
    def named_programs(self) -> NamedPrograms:
        return self.stage.program.named_by(self.settings, self.top)

    @cached_property
    def _no_project_code(self) -> dict[str, str]:
        variables = self.stage.program.overriding(self.named_programs.switched_off())
        # A partial clone would fetch missing objects, which would run that program.
        offline = {"GIT_ALLOW_PROTOCOL": "none"} if self.named_programs.exposed(CONNECTING) else {}
        return variables | offline

    def is_on(self, setting: str) -> bool:
        """Whether a boolean setting is true."""
        return self.settings.get(setting, "").lower() not in ("", "false", "no", "off", "0")

    def path(self, name: str) -> str:
        """Return the absolute path for git's name of a file."""
        return os.path.join(self.top, *name.split("/")) if name else self.top

    def name(self, path: str) -> str:
        """Return git's name for an absolute path."""
        return path[len(self.top) :].lstrip(os.sep).replace(os.sep, "/")

    @cached_property
    def served(self) -> list[str]:
        """The names of the folders that the tools may use: the top, or else the roots in it."""
        paths = self.stage.paths
        inside = [self.name(root) for root in paths.roots if within(root, self.top)]
        return [""] if paths.root_of(self.top) else inside

    @property
    def served_pathspecs(self) -> list[str]:
        return entries.literal_pathspecs(filter(None, self.served))

    def serves(self, name: str) -> bool:
        return entries.is_under(name, self.served)

    def shown(self, name: str) -> str:
        """Return a name for a message, unless the tools may not use it."""
        return name if self.serves(name) else "a file outside the allowed directories"

    def folders(self, script: Script) -> list[str]:
        """Return the names of the folders that a script creates or removes."""
        nodes = ((op.path, op.before or op.after) for op in script.ops)
        return [self.name(path) for path, node in nodes if node and node.kind == "folder"]

    def resources(self, names: Collection[str], *refs: str) -> tuple[Resource, ...]:
        """Return the resources for these files, and for these refs, `HEAD` or `index`."""
        paths = self.stage.paths
        places = [f"{self.shared if '/' in r else self.own}{os.sep}{r}" for r in refs]
        return (
            # A branch named `docs` must not match a glob that is meant for the folder `docs`.
            *(
                Resource(portable(place), f"git:{short(ref).replace('/', ':')}")
                for place, ref in zip(places, refs, strict=True)
                if ref in ("HEAD", "index", *OPERATION_REFS) or ref.startswith("refs/")
            ),
            *(paths.resource(self.path(name)) for name in names),
        )

    @cached_property
    def _listed_refs(self) -> list[list[str]]:
        form = "--format=%(refname) %(objectname) %(HEAD)"
        return [line.split(" ") for line in self.lines("for-each-ref", form, BRANCHES, OURS)]

    @property
    def refs(self) -> dict[str, str]:
        """The commit of each local branch, and of each ref that Counterfoil keeps."""
        found = {**{row[0]: row[1] for row in self._listed_refs}, **self.store.refs}
        return {name: commit for name, commit in found.items() if commit}

    @cached_property
    def _head(self) -> str:
        if self.layout.head:
            return self.layout.head[0]
        current = next((row[0] for row in self._listed_refs if row[2] == "*"), None)
        return (
            current
            or self.line_or_none("symbolic-ref", "-q", "HEAD")
            or self.line("rev-parse", "HEAD")
        )

    @property
    def head(self) -> str:
        """The current branch's full name, or a commit's id if HEAD is detached."""
        return self.staged.head or self._head

    def tip(self, head: str) -> str:
        """Return the commit of a branch, or an empty string if the branch is unborn or gone."""
        if self.layout.head and self.layout.head[0] == head:
            return self.store.refs.get(head, self.layout.head[1])
        if head.startswith(("refs/", *OPERATION_REFS)) and not head.startswith((BRANCHES, OURS)):
            found = self.line_or_none("rev-parse", "-q", "--verify", head) or ""
            return self.store.refs.get(head, found)
        return self.refs.get(head, "") if head.startswith("refs/") else head

    def has_commit(self, commit: str) -> bool:
        if commit in self.refs.values():
            return True
        return self.line_or_none("rev-parse", "-q", "--verify", f"{commit}^{{commit}}") is not None

    def is_ancestor(self, older: str, newer: str) -> bool:
        """Whether `older` is `newer` or one of its ancestors. An empty `older` always is."""
        if not older or not newer or older == newer:
            return not older or older == newer
        known = self.stage.ancestry
        if (older, newer) not in known:
            known[older, newer] = (
                self.line_or_none("merge-base", "--is-ancestor", older, newer) == ""
            )
        return known[older, newer]

    def containing(self, commit: str, *prefixes: str) -> list[str]:
        """Return the refs under these prefixes whose history contains a commit."""
        found = self.lines("for-each-ref", "--format=%(refname)", "--contains", commit, *prefixes)
        staged = self.store.refs
        return [
            *(name for name in found if name not in staged),
            *(
                n
                for n, tip in staged.items()
                if n.startswith(prefixes) and self.is_ancestor(commit, tip)
            ),
        ]

    def is_reachable(self, commit: str, besides: str = "") -> bool:
        """Whether a commit is reachable from any branch or tag other than `besides`."""
        return bool(set(self.containing(commit, BRANCHES, TAGS, REMOTES)) - {besides})

    def entries(self, commit: str, within: Collection[str]) -> Entries:
        """Return a commit's entries at or under the given names."""
        if not commit or not within:
            return {}
        listed = self.git("ls-tree", "-rz", commit, *entries.limit_to_paths(within))
        return {
            p: entry
            for p, entry in entries.parse_tree(listed).items()
            if entries.is_under(p, within)
        }

    def changes_between(self, old: str, new: str) -> EntryChanges:
        """Return the entries that differ between two commits or trees."""
        trees = (old or self.empty_tree, new or self.empty_tree)
        if old == new:
            return {}
        return entries.parse_raw_diff(
            self.git("diff-tree", "-r", "-z", "--ignore-submodules=none", *trees)
        )

    def hidden(self) -> Iterator[str]:
        """Yield the names in this working tree that no tool may read."""
        return (self.name(p) for p in self.stage.workspace.protected if within(p, self.top))

    def patch(self, old: str, new: str) -> str:
        trees = (old or self.empty_tree, new or self.empty_tree)
        return self.preview_text("diff-tree", "-p", "-M", *trees)

    def preview_text(self, *words: str, stdin: bytes = b"") -> str:
        """Run a diff command for a person to approve.

        No `.gitattributes` can hide text as binary.
        """
        scratch = self.stage.scratch
        no_attributes = {"GIT_WORK_TREE": scratch.folder(), "GIT_INDEX_FILE": scratch.name()}
        return self.diff_text(*words, stdin=stdin, limit_bytes=MAX_PATCH_BYTES, env=no_attributes)

    def diff_text(self, *words: str, stdin: bytes = b"", limit_bytes: int, env: Env = None) -> str:
        """Run a diff command, on the files that tools may read and with credentials masked."""
        only = [*self.served_pathspecs, *(f":(exclude,literal,icase){n}" for n in self.hidden())]
        data = self.git(*words, "--", *only, stdin=stdin, limit_bytes=limit_bytes + 1, env=env)
        cut = f"\nThe rest is left out, after {limit_bytes:,} bytes.\n" * (len(data) > limit_bytes)
        text, paths = data[:limit_bytes].decode(errors="replace"), self.stage.paths
        return masked_patch(paths, text, self.path) + cut

    def blob(self, entry: str, limit_bytes: int = -1) -> bytes:
        return self.git("cat-file", "blob", entries.object_of(entry), limit_bytes=limit_bytes)

    def add_blob(self, data: bytes) -> str:
        return self.line("hash-object", "-w", "--stdin", "--no-filters", stdin=data)

    def index_of(self, commit: str, changes: Mapping[str, str]) -> str:
        """Create a temporary index with a commit's files and these changes. Returns its path."""
        index = self.stage.scratch.name()
        self.line(
            "read-tree",
            "--no-sparse-checkout",
            commit or self.empty_tree,
            env={"GIT_INDEX_FILE": index},
        )
        if changes:
            stdin = entries.index_info(changes, self.no_object)
            self.line(
                "update-index", "-z", "--index-info", stdin=stdin, env={"GIT_INDEX_FILE": index}
            )
        return index

    def index_copy(self) -> str:
        """Copy the real index to a temporary file, and return its path."""
        index = self.stage.scratch.name()
        with suppress(FileNotFoundError):
            # Keep the index's modification time, which git uses to decide which entries it can
            # trust.
            shutil.copy2(os.path.join(self.disk_own, "index"), index)
        return index

    def tree_with(self, commit: str, changes: Mapping[str, str]) -> str:
        """Write the tree of a commit with these changes, and return its id."""
        index = {"GIT_INDEX_FILE": self.index_of(commit, changes)}
        # Otherwise a partial clone would fetch the contents of every file.
        return self.line("write-tree", "--missing-ok", env=index)

    def placeholder_commit(self, tree: str, message: str, *parents: str) -> str:
        """Make a commit for the stage only.

        The real one's id depends on hooks, signing and the time.
        """
        words = [word for parent in parents if parent for word in ("-p", parent)]
        stdin = message.encode()
        commit = self.line(
            "commit-tree", "--no-gpg-sign", *words, tree, stdin=stdin, env=_PLACEHOLDER_IDENTITY
        )
        self.store.placeholders.add(commit)
        return commit

    def reflog_commits(self, mark: str, ref: str, most: int = -1) -> list[list[str]]:
        """Return the commits that the reflog shows an effect moved a ref to, newest first.

        Each row is a commit followed by its parents.
        """
        search = ("-g", "-F", f"--grep-reflog={mark}", "--parents", f"--max-count={most}")
        ran = self.attempt("rev-list", *search, ref, "--")
        if ran.status != 0 and self.tip(self._head if ref == "HEAD" else ref):
            raise Failure("rejected", self.stage.program.explain("rev-list", ran))
        return [row.split() for row in ran.output.decode().splitlines()]
