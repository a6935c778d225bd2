"""`git_commit`, which commits the named paths as they are in the working tree, and nothing else."""

import os
from contextlib import suppress
from dataclasses import replace

from counterfoil.registry.contract import Call, Change
from counterfoil.support.errors import Failure
from counterfoil.support.paths import within
from counterfoil.support.values import JsonObject, clip, counted
from counterfoil.tools.files.extension import MAX_MERGE_BYTES, Builder, Op, Script, same_contents
from counterfoil.tools.git import hooks, lookup, plumbing, sparse
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import Repository
from counterfoil.tools.git.runner import Runner
from counterfoil.tools.git.stage import Stage
from counterfoil.tools.git.survey import Survey
from counterfoil.tools.git_cli import entries
from counterfoil.tools.git_cli.entries import (
    ABSENT,
    INTENDED,
    UNMERGED,
    Entries,
    EntryChanges,
    short,
    with_parents,
)

MAX_COMMITTED_PATHS = 20_000


def names_in(repo: Repository, arguments: JsonObject) -> list[str]:
    """Return git's names for the call's `paths`."""
    folder, names = lookup.folder_of(repo.stage, arguments), []
    for given in arguments.get("paths", map(repo.path, repo.served)):
        relative = given and not given.startswith("~/")
        typed = os.path.join(folder, given) if relative else given
        path = repo.stage.paths.resolve(typed, follow=False)
        # A deleted file keeps its name in git, even if a look-alike has taken its place.
        if (exact := repo.stage.paths.resolve(typed, follow=False, exact=True)) != path:
            is_known = within(exact, repo.top) and repo.entries(
                repo.tip(repo.head), [repo.name(exact)]
            )
            path = exact if is_known else path
        if not within(path, repo.top):
            raise Failure("invalid_arguments", f"{path} is not in the repository at {repo.top}.")
        names.append(repo.name(path))
    return names


def uncommitted(repo: Repository, survey: Survey, head: Entries) -> EntryChanges:
    """Return how the working tree differs from a commit's entries, omitting hidden files."""
    differing = {name for name, entry in survey.index.items() if entry != head.get(name)}
    names = (
        differing | survey.maybe_changed | survey.untracked | (head.keys() - survey.index.keys())
    )
    hidden = repo.stage.paths.protection.hides
    names = {name for name in names - survey.pinned if not hidden(repo.path(name))}
    # A file that a person has removed from the index and then ignored is not added again.
    dropped = names - survey.index.keys() - survey.untracked
    working = survey.working(sorted(names - dropped)) | dict.fromkeys(dropped, ABSENT)
    moves = ((name, (head.get(name, ABSENT), entry)) for name, entry in working.items())
    return {name: (old, new) for name, (old, new) in sorted(moves) if old != new}


def prepare(repo: Repository, build: Builder, call: Call) -> Change:
    """Work out a commit.

    A placeholder for it is staged only if a later step or a read needs one.
    """
    message = call.arguments["message"]
    if not message.strip() or "\0" in message:
        raise Failure("invalid_arguments", "A commit's message needs some text, and no NUL.")
    branch = lookup.current_branch(repo)
    tip, names = repo.tip(branch), names_in(repo, call.arguments)
    survey, head = Survey(repo, names), repo.entries(tip, names)
    _check_names(repo, names, survey, head)
    moves = uncommitted(repo, survey, head)
    _check_moves(repo, moves)
    record = Record("commit", repo.top, build.script, branch=branch, old=tip, makes_commit=True)
    record.message = message
    record.index = {name: (survey.index.get(name, ABSENT), new) for name, (_, new) in moves.items()}
    for name, (staged, _) in record.index.items():
        if staged not in (*moves[name], ABSENT, INTENDED) and not entries.is_submodule(staged):
            record.staged[entries.object_of(staged)] = repo.view.blobs.put(repo.blob(staged))
    record.is_staged_apart = any(_needs_index(repo, name, *pair) for name, pair in moves.items())
    if hooks.are_present(repo):
        _save_for_hooks(repo, record)

    def stage_placeholder() -> None:
        made = repo.placeholder_commit(
            tree or repo.tree_with(tip, entries.new_entries(moves)), message, tip
        )
        plumbing.stage(repo, replace(record, new=made))

    tree = repo.tree_with(tip, entries.new_entries(moves)) if call.situation.may_run_later else ""
    shown = repo.patch(tip, tree) if tree else "".join(f"{name}\n" for name in moves)
    record.show(f"{message.strip()}\n\n{shown}", repo.view.blobs)
    repo.stage.defer(stage_placeholder)
    subject = clip(message.strip().splitlines()[0], 80)
    summary = f'Commit {counted(len(moves), "file")} on {short(branch)}: "{subject}"'
    change = record.change(summary, repo.resources(moves, branch), [branch, _basis(moves)])
    size = sum(node.size for name in moves if (node := repo.view.node(repo.path(name))))
    return replace(change, measures={"files": len(moves), "bytes": size})


def _needs_index(repo: Repository, name: str, old: str, new: str) -> bool:
    """Whether a change must be committed through a separate index.

    `git commit --only` reads HEAD and the disk, which cannot express everything that the index can.
    """
    node = repo.view.node(repo.path(name))
    if node is None or not new:
        return node is not None
    on_disk = entries.file_mode(node.mode)
    return node.kind == "file" and new[:6] != (old[:6] or "100644") and new[:6] != on_disk


def _basis(moves: EntryChanges) -> EntryChanges:
    """Drop the ids of submodules from the basis, because an earlier step may make those commits."""
    return {
        name: (old, new[:6] if entries.is_submodule(new) else new)
        for name, (old, new) in moves.items()
    }


def _check_names(repo: Repository, names: list[str], survey: Survey, head: Entries) -> None:
    if unmerged := [name for name, entry in survey.index.items() if entry == UNMERGED]:
        hint = "Ask the person to resolve it."
        raise Failure("conflict", f"{unmerged[0]} has a merge conflict.", hint=hint)
    known = {*survey.index, *survey.untracked, *head}
    if missing := set(names) - known - {""}:
        missing -= {folder for name in known for folder in with_parents(name)}
    for name in sorted(missing):
        inner = (e for e in with_parents(name) if e and repo.view.kind(repo.path(f"{e}/.git")))
        if other := next(inner, None):
            raise Failure(
                "invalid_arguments",
                f"{name} belongs to another repository, at {repo.path(other)}.",
                hint="To commit there, pass that folder as `repo`.",
            )
        if repo.view.kind(repo.path(name)) is None:
            raise Failure("not_found", f"{name} does not exist, and git does not know of it.")
        raise Failure(
            "invalid_arguments",
            f"{name} is ignored by git, or holds no file that is not.",
            hint="Leave it out of `paths`.",
        )


def _check_moves(repo: Repository, moves: EntryChanges) -> None:
    if not moves:
        message = f"There is nothing to commit: those paths are as they are in {short(repo.head)}."
        raise Failure("rejected", message, hint="git_status lists what has changed.")
    if len(moves) > MAX_COMMITTED_PATHS:
        raise Failure(
            "too_large",
            f"That is {len(moves):,} files, and a commit takes at most {MAX_COMMITTED_PATHS:,}.",
            hint="Check that nothing is there which should be ignored, or commit it in parts.",
        )
    if outside := sparse.outside_patterns(repo, moves):
        message = f"{min(outside)} is outside the sparse checkout, so git does not add it."
        hint = "Leave it out of `paths`, or ask the person to run `git sparse-checkout add`."
        raise Failure("rejected", message, hint=hint)


def _save_for_hooks(repo: Repository, record: Record) -> None:
    """Save the files to be committed, because a hook may reformat them.

    Until the receipt replaces them, these ops change nothing and only hold the saved copies.
    """
    for path in map(repo.path, record.index):
        node = repo.view.node(path)
        if node and node.kind == "file" and node.size <= MAX_MERGE_BYTES:
            record.script.ops.append(Op(path, saved := repo.view.capture(path), saved))


def run(repo: Repository, runner: Runner, record: Record) -> str:
    """Make the commit. Returns an error message, or an empty string."""
    # A commit that someone has just added does no harm, but a switch to another branch would.
    if (
        lookup.read_name(repo, repo.own, "HEAD") != f"ref: {record.branch}"
        and repo.head != record.branch
    ):
        return f"Someone has just switched to {short(repo.head)}."
    if problem := runner.write_message(record.message):
        return problem
    words = ("commit", "--quiet", "--file", str(runner.message_file))
    mark = {"GIT_REFLOG_ACTION": f"commit ({runner.mark})"}
    if record.is_staged_apart:
        index = {"GIT_INDEX_FILE": str(runner.file("index"))}
        return _stage_apart(repo, runner, record, index) or runner.error_from(
            *words, env=mark | index
        )
    new = [name for name, (staged, entry) in record.index.items() if entry and not staged]
    stdin = entries.join_nul(entries.literal_pathspecs(record.index))
    return plumbing.add_intent(runner, new) or runner.error_from(
        *words, "--only", *plumbing.FROM_INPUT, stdin=stdin, env=mark
    )


def _stage_apart(repo: Repository, runner: Runner, record: Record, index: dict[str, str]) -> str:
    """Add the paths to the real index, and to a temporary one without a person's staged work."""
    new_entries = entries.new_entries(record.index)
    kept = entries.join_nul(name for name, entry in new_entries.items() if entry)
    gone = entries.join_nul(name for name, entry in new_entries.items() if not entry)
    whole = entries.index_info(new_entries, repo.no_object)
    return (
        runner.error_from("update-index", "--force-remove", "-z", "--stdin", stdin=gone)
        or runner.error_from("update-index", "--add", "--replace", "-z", "--stdin", stdin=kept)
        or runner.error_from("read-tree", record.old or repo.empty_tree, env=index)
        or runner.error_from("update-index", "-z", "--index-info", stdin=whole, env=index)
    )


def capture(repo: Repository, record: Record, only: Entries | None = None) -> Script:
    """Return a script of what hooks did to the committed files.

    With `only`, a file is included only if it now matches its entry there.
    """
    script = Script(record.effect)
    names = [repo.name(op.path) for op in record.script.ops]
    working = Survey(repo, names, others=False).working(names) if only is not None else {}
    for name, op in zip(names, record.script.ops, strict=True):
        if only is not None and (name not in only or working[name] != only[name]):
            continue
        if repo.view.kind(op.path) in ("file", None):
            now = repo.view.capture(op.path)
            if not same_contents(now, op.before):
                script.subjects.append(op.path)
                script.ops.append(Op(op.path, op.before, now))
    return script


def finish(repo: Repository, record: Record, runner: Runner | None) -> list[str]:
    """Update the record of a finished commit to match what was committed. Returns residue.

    `runner` is given if this process saw git end. In that case the index is corrected too.
    """
    made = repo.changes_between(record.old, record.new)
    record.script = capture(repo, record, None if runner else entries.new_entries(made))
    forecast, residue = record.index, []
    extra = sorted(made.keys() - forecast.keys())
    differing = {
        n
        for n in made.keys() | forecast.keys()
        if n not in made or n not in forecast or made[n][1] != forecast[n][1]
    }
    if differing:
        # What a hook stages goes into the commit, but git leaves the real index as it was.
        index, head = (
            Survey(repo, differing, others=False).index,
            repo.entries(record.new, differing),
        )
        stale = {}
        for name in differing:
            before, expected = forecast.get(name) or (made[name][0], made[name][0])
            if index.get(name, ABSENT) == expected:
                stale[name] = head.get(name, ABSENT)
                forecast[name] = before, stale[name] if runner else expected
            elif name in forecast and index.get(name) == head.get(name):
                # A filter that no preview runs has made another entry of the same file.
                forecast[name] = before, head.get(name, ABSENT)
        if runner:
            plumbing.set_index(repo, runner, stale)
    if extra:
        files = f"{counted(len(extra), 'file')}, such as {repo.shown(extra[0])},"
        residue.append(f"A hook added {files} to the commit. An undo leaves the working copy.")
    return residue


def as_made(stage: Stage, record: Record) -> str | None:
    """Return the message and patch of the real commit, for as long as the repository has it."""
    if record.kind != "commit" or record.is_undo or record.makes_commit or not record.branch:
        return None
    with suppress(Failure, OSError):
        patch = lookup.at(stage, record.top).patch(record.old, record.new)
        return f"{record.message.strip()}\n\n{patch}"
    return None
