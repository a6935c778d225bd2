"""Reading refs that git keeps in the reftable format, from tables that need not be on the disk."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from counterfoil.support.errors import Failure
from counterfoil.tools.git_cli.program import Program

FOLDER, LIST = "reftable", "tables.list"
NO_HEAD = "refs/heads/.invalid"
"""What the file `HEAD` names, while the real one is in a table."""
OPERATION_REFS = ("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")
"""These are refs in a table, and otherwise files."""
_SETTINGS = "[core]\nrepositoryformatversion = 1\n[extensions]\nrefstorage = reftable\n"
_WITH_LONGER_IDS = b"REFT\2"
"""How a table of the format's second version begins."""

Tables = tuple[tuple[str, bytes], ...]
"""The name and contents of each file that makes up one set of tables."""


def gather(read: Callable[[str], bytes]) -> Tables:
    """Collect the tables. `read` gives a file in their folder by name, or no bytes."""
    names = [os.path.basename(name) for name in os.fsdecode(read(LIST)).split()]
    return tuple((name, read(name)) for name in (LIST, *names)) if names else ()


@contextmanager
def _repository_of(tables: Tables) -> Iterator[str]:
    """Yield a temporary git folder that has nothing but the tables."""
    with TemporaryDirectory(prefix="counterfoil-git-") as folder:
        for name in (FOLDER, "objects", "refs"):
            Path(folder, name).mkdir()
        for name, data in tables:
            Path(folder, FOLDER, name).write_bytes(data)
        is_sha256 = any(data.startswith(_WITH_LONGER_IDS) for _, data in tables)
        Path(folder, "config").write_text(_SETTINGS + "objectformat = sha256\n" * is_sha256)
        Path(folder, "HEAD").write_text(f"ref: {NO_HEAD}\n")
        yield folder


def head(program: Program, tables: Tables) -> str:
    """Return the current branch's full name, or a commit's id, or an empty string."""
    with _repository_of(tables) as folder:
        for words in (("symbolic-ref", "-q", "HEAD"), ("rev-parse", "-q", "--verify", "HEAD")):
            if (ran := program.run(words, folder, {"GIT_DIR": folder})).status == 0:
                return os.fsdecode(ran.output.strip())
    return ""


def as_files(program: Program, tables: Tables) -> dict[str, bytes]:
    """Return the files that would hold the same refs and logs, by name. Raises `Failure`."""
    with _repository_of(tables) as folder:
        how = ("-c", "core.fsync=none", "refs", "migrate", "--ref-format=files", "--dry-run")
        ran = program.run(how, folder, {"GIT_DIR": folder})
        if ran.status != 0 or not (made := next(Path(folder).glob("ref_migration.*"), None)):
            raise Failure("rejected", program.explain("refs migrate", ran))
        files = (path for path in made.rglob("*") if path.is_file())
        return {path.relative_to(made).as_posix(): path.read_bytes() for path in files}
