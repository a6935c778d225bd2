"""A shell command deletes files that no version control holds, and a rollback brings them back."""

import sys

from counterfoil.cli.commands.demo.folders import contents, fill, listing
from counterfoil.cli.commands.demo.sandbox import Sandbox
from counterfoil.cli.terminal import say

_FILES = {
    ".env": b"SHOP_KEY=made-up\n",
    "data/orders.csv": b"id,total\n101,12.50\n",
    "notes.txt": b"Release on Friday.\n",
}
_PERSONS_LINE = b"Ask about the new logo.\n"
_COMMAND = (
    ("cmd", "/c", "rmdir /s /q data & del .env & echo Cleaned.> notes.log")
    if sys.platform == "win32"
    else ("sh", "-c", "rm -rf data .env; echo Cleaned. > notes.log")
)


def tell(sandbox: Sandbox) -> bool:
    project = sandbox.folder / "project"
    fill(project, _FILES)
    say(["", f"A third story: a shell command. {project} holds:", *listing(project), ""])
    say([f"1. It runs under `counterfoil run`, as under a client's hooks: {_COMMAND[-1]}"])
    sandbox.command("run", "--root", ".", "--", *_COMMAND, folder=project)
    say(["", "2. The folder now holds:", *listing(project), ""])

    notes = _FILES["notes.txt"] + _PERSONS_LINE
    (project / "notes.txt").write_bytes(notes)
    say(["3. You add a line to notes.txt, and run: counterfoil rollback last --yes"])
    sandbox.command("rollback", "last", "--yes", folder=project)
    say(["", "4. It holds:", *listing(project), ""])
    if contents(project) != {**_FILES, "notes.txt": notes}:
        say(["It is NOT as it should be."], error=True)
        return False
    say(["Compared byte for byte: the command is undone, and your line is kept."])
    return True
