"""Seeded starting trees and random file calls, and ways to compare the results."""

import os

from tests.harness.platforms import has
from tests.harness.rig import ToolError
from tests.harness.trees import set_time, snapshot

NAMES = ("a", "b", "c.txt", "d", "é")


def seeds(count):
    """Set COUNTERFOIL_TEST_SEEDS to `FIRST:END` for a longer search."""
    first, _, end = os.environ.get("COUNTERFOIL_TEST_SEEDS", f"0:{count}").partition(":")
    return range(int(first), int(end))


def fresh_line(random, who="agent"):
    return f"{who} {random.getrandbits(48)}.\n"


def plant(root, random):
    """Text, binary files, modes, links, hard links and empty folders, each with its own date."""
    folders, files = [root], []
    for _ in range(14):
        path = random.choice(folders) / random.choice(NAMES)
        if os.path.lexists(path):
            continue
        kind = random.choice(("text", "text", "binary", "folder", "folder", "link", "twin"))
        if kind == "folder":
            path.mkdir()
            path.chmod(random.choice((0o755, 0o700, 0o775)))
            folders.append(path)
        elif kind == "link" and has("symbolic links"):
            target = random.choice([*folders, *files, root / "nowhere"])
            path.symlink_to(os.path.relpath(target, path.parent))
        elif kind == "twin" and files:
            os.link(random.choice(files), path)
        else:
            text = "".join(fresh_line(random, "start") for _ in range(random.randrange(8)))
            path.write_bytes(b"\0" + random.randbytes(300) if kind == "binary" else text.encode())
            path.chmod(random.choice((0o644, 0o600, 0o755)))
            files.append(path)
    for age, path in enumerate(paths_under(root)):
        set_time(path, (10**9 + age) * 10**9)


def paths_under(*roots):
    return [root / name for root in roots for name in sorted(snapshot(root))]


def text_files(*roots):
    files = (path for path in paths_under(*roots) if path.is_file() and not path.is_symlink())
    return [path for path in files if b"\0" not in path.read_bytes()]


def random_call(random, *roots):
    """A write that suits what is on the disk now. Some are refused, as an agent's would be."""
    present = paths_under(*roots) or [roots[0] / "a"]

    def new():
        folder = random.choice([*roots, *filter(os.path.isdir, present)])
        return str(folder.joinpath(*random.choices(NAMES, k=random.choice((1, 1, 2)))))

    def old():
        return str(random.choice(present))

    kind = random.choice(("write", "edit", "edit", "folder", "move", "replace", "copy", "delete"))
    if kind == "edit" and (texts := [path for path in text_files(*roots) if path.read_bytes()]):
        path = random.choice(texts)
        line = random.choice(path.read_bytes().decode().splitlines(keepends=True))
        replacement = random.choice(("", fresh_line(random), line + fresh_line(random)))
        return "edit_file", {
            "path": str(path),
            "edits": [{"oldText": line, "newText": replacement}],
        }
    if kind == "folder":
        return "create_directory", {"path": new()}
    if kind == "move":
        return "move_file", {"source": old(), "destination": new()}
    if kind == "replace":
        return "move_file", {"source": old(), "destination": old(), "overwrite": True}
    if kind == "copy":
        return "copy_path", {"source": old(), "destination": new()}
    if kind == "delete":
        return "delete_path", {"path": old(), "recursive": True}
    content = fresh_line(random) + fresh_line(random)
    return "write_file", {"path": random.choice((new, old))(), "content": content}


def attempt(agent, tool, arguments, *roots):
    """Make a call. Returns its error's code, having checked that a refusal changed nothing."""
    before = [snapshot(root) for root in roots]
    try:
        assert agent.call(tool, **arguments)["status"] == "applied"
    except ToolError as error:
        assert error.code in ("invalid_arguments", "not_found", "conflict", "outside_roots"), error
        assert [snapshot(root) for root in roots] == before
        return error.code
    return None


def twins(*roots):
    """The groups of names that share one file."""
    names = {}
    for path in paths_under(*roots):
        info = path.lstat()
        names.setdefault((info.st_dev, info.st_ino), []).append(str(path))
    return sorted(group for group in names.values() if len(group) > 1)


def file_dates(*roots):
    paths = paths_under(*roots)
    return {path: path.lstat().st_mtime_ns for path in paths if path.is_symlink() or path.is_file()}


def recover(agent, target, **choices):
    result = agent.roll_back(target, **choices)
    assert result["status"] == "recovered", result
    return result
