"""`git_status`, `git_diff` and `git_log`, on the repository or on a draft's view of it."""

import posixpath
import re
from collections.abc import Collection, Iterable
from itertools import islice

from counterfoil.registry.contract import Reading
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject, canonical, clip, encodable
from counterfoil.tools.files.extension import PAGE_CHARACTERS
from counterfoil.tools.git import commits, lookup
from counterfoil.tools.git.repository import BRANCHES, Repository
from counterfoil.tools.git.survey import Survey
from counterfoil.tools.git_cli import entries
from counterfoil.tools.git_cli.entries import ABSENT, INTENDED, UNMERGED, short
from counterfoil.tools.git_cli.named_programs import how_to_trust

MAX_DIFF_BYTES = 32 << 20
_DEFAULT_LOG_LIMIT = 20
_LETTERS = {
    None: " ",
    "added": "A",
    "deleted": "D",
    "modified": "M",
    "untracked": "?",
    "unmerged": "U",
}


def _page(
    rows: Iterable[Json], start: int, more: bool = False, room: int = PAGE_CHARACTERS
) -> tuple[list[Json], JsonObject]:
    """Return the rows that fit in one page, and `next_offset` if there are more."""
    page = list[Json]()
    for row in rows:
        if (room := room - len(canonical(row))) < 0 and page:
            return page, {"next_offset": start + len(page)}
        page.append(row)
    return page, {"next_offset": start + len(page)} if more else {}


def _reading(value: JsonObject, lines: Iterable[str]) -> Reading:
    rest = value.get("next_offset")
    cut = [f"There is more: pass offset={rest}."] if rest else []
    return Reading(value, "\n".join((*lines, *cut)))


def _unfiltered(survey: Survey, names: Collection[str]) -> dict[str, str]:
    """Return a note for the result if these files were compared without a filter that git uses."""
    if not (keys := survey.withheld_filters(names)):
        return {}
    message = f"Files were compared without {min(keys)}, which no read runs."
    return {"note": encodable(f"{message} {how_to_trust(min(keys))}")}


def _commit_id(repo: Repository, commit: str) -> str | None:
    return commit if commit and commit not in repo.store.placeholders else None


def _change_kind(old: str, new: str) -> str | None:
    if UNMERGED in (old, new):
        return "unmerged"
    old, new = (ABSENT if entry == INTENDED else entry for entry in (old, new))
    return None if old == new else "added" if not old else "deleted" if not new else "modified"


def _from(folder: str, name: str) -> str:
    """Return one of git's names as a path from a folder."""
    return (
        posixpath.relpath(f"/{name}", f"/{folder}") + "/" * name.endswith("/") if folder else name
    )


def status(repo: Repository, arguments: JsonObject) -> Reading:
    survey, tip = Survey(repo, repo.served), repo.tip(repo.head)
    # The paths start at a folder that `repo` can name, so that they can be passed on as `paths`.
    base = repo.stage.paths.root_of(lookup.folder_of(repo.stage, arguments))
    base = base if base and repo.served_pathspecs else repo.top
    head, working = repo.entries(tip, repo.served), survey.working(survey.maybe_changed)
    others = survey.untracked | {f"{name}/" for name in survey.nested}
    names = {name for name, _ in survey.index.items() ^ head.items()} | working.keys() | others
    changes = []
    for name in sorted(names):
        staged = survey.index.get(name, ABSENT)
        ways = {
            "staged": _change_kind(head.get(name, ABSENT), staged),
            "unstaged": "untracked"
            if name in others
            else _change_kind(staged, working.get(name, staged)),
        }
        if any(ways.values()) and not repo.stage.paths.protection.hides(repo.path(name)):
            changes.append({"path": encodable(_from(repo.name(base), name)), **ways})
    start = int(arguments.get("offset", 0))
    branch = encodable(short(repo.head)) if repo.head.startswith(BRANCHES) else None
    local = [encodable(short(ref)) for ref in sorted(repo.refs) if ref.startswith(BRANCHES)][:50]
    page, rest = _page(changes[start:], start, room=PAGE_CHARACTERS - len(canonical(local)))
    value = {
        "repo": encodable(base),
        "branch": branch,
        "commit": _commit_id(repo, tip),
        "in_progress": lookup.operation_in_progress(repo),
        "branches": local,
        "changes": page,
        **rest,
    }
    lines = [
        f"On branch {branch}{'' if tip else ', with no commit yet'}"
        if branch
        else f"HEAD is detached at {short(tip)}"
    ]
    lines += [f"Branches: {', '.join(local)}"] * (len(local) > 1)
    lines += [f"A {value['in_progress']} is in progress."] * bool(value["in_progress"])
    for row in page:
        letters = _LETTERS[row["staged"]] + _LETTERS[row["unstaged"]]
        lines.append(f"{letters.replace(' ?', '??')} {row['path']}")
    unstaged = (posixpath.join(repo.name(base), row["path"]) for row in page if row["unstaged"])
    note = _unfiltered(survey, list(map(posixpath.normpath, unstaged)))
    lines += note.values()
    return _reading({**value, **note}, lines if changes else [*lines, "Nothing is uncommitted."])


def _resolve(repo: Repository, given: str) -> str:
    """Return the commit for a branch, tag or id, with any `~N` or `^N`. Empty if HEAD is unborn."""
    found = re.fullmatch(r"([^-\s\0:~^{][^\s\0:~^{]*)((?:[~^]\d*)*)", given)
    name, steps = found.groups() if found else ("", "")
    start = repo.tip(repo.head if name == "HEAD" else BRANCHES + name)
    if name and not steps and (start or repo.head in (name, BRANCHES + name) or name == "HEAD"):
        return start
    asked = f"{start or name}{steps}^{{commit}}"
    ran = repo.attempt("rev-parse", "-q", "--verify", asked) if name else None
    if ran is None or ran.status != 0:
        raise Failure("not_found", f"'{clip(given, 100)}' names no branch, tag or commit.")
    return ran.output.decode().strip()


def diff(repo: Repository, arguments: JsonObject) -> Reading:
    base, names = _resolve(repo, arguments.get("base", "HEAD")), commits.names_in(repo, arguments)
    moves = commits.uncommitted(repo, survey := Survey(repo, names), repo.entries(base, names))
    text, start = "", int(arguments.get("offset", 0))
    if moves:
        trees = base or repo.empty_tree, repo.tree_with(base, entries.new_entries(moves))
        text = repo.diff_text("diff-tree", "-p", "-M", *trees, limit_bytes=MAX_DIFF_BYTES)
    end = start + PAGE_CHARACTERS
    # Quotes, tabs and line endings take more room in JSON.
    while len(canonical(text[start:end])) > PAGE_CHARACTERS:
        end -= (end - start) // 10
    if end < len(text):
        end = text.rfind("\n", start, end) + 1 or end
    value = {"diff": text[start:end], **({"next_offset": end} if end < len(text) else {})}
    note = _unfiltered(survey, moves)
    return _reading(
        {**value, **note}, [text[start:end] if text else "There is no difference.", *note.values()]
    )


def log(repo: Repository, arguments: JsonObject) -> Reading:
    tip = _resolve(repo, arguments.get("branch", "HEAD"))
    start, limit = int(arguments.get("offset", 0)), int(arguments.get("limit", _DEFAULT_LOG_LIMIT))
    span = (f"--skip={start}", f"--max-count={limit + 1}", "--encoding=UTF-8")
    form = ("--no-commit-header", "--format=%H%x00%an <%ae>%x00%aI%x00%B%x00")
    asked = (*form, *span, tip, "--", *repo.served_pathspecs)
    parts = repo.git("rev-list", *asked).decode(errors="replace") if tip else ""
    values, rows = iter(parts.split("\0")[:-1]), []
    while row := [part.strip() for part in islice(values, 4)]:
        real = _commit_id(repo, row[0])
        made = {"author": real and clip(row[1], 200), "date": real and row[2]}
        rows.append({"commit": real, **made, "message": clip(row[3], 1000)})
    page, rest = _page(rows[:limit], start, more=len(rows) > limit)
    lines = [
        f"{short(row['commit'])} {row['date']} {row['author']}" if row["commit"] else "(staged)"
        for row in page
    ]
    described = (
        f"{line}\n    " + row["message"].replace("\n", "\n    ")
        for line, row in zip(lines, page, strict=True)
    )
    return _reading({"commits": page, **rest}, described if page else ["There are no commits."])


READS = {"git_status": status, "git_diff": diff, "git_log": log}
