"""An agent spoils files and a database, a person works on beside it, and one rollback follows."""

import sqlite3
from contextlib import closing
from pathlib import Path

from counterfoil.cli.commands.demo.folders import contents, fill, listing
from counterfoil.cli.commands.demo.sandbox import Sandbox, ToolCaller
from counterfoil.cli.terminal import say

_FILES = {
    "settings.ini": b"[shop]\r\ncurrency = EUR\r\ntimeout = 30\r\nretries = 3\r\n",
    "README.md": b"# Shop\n\nRun the tests before each release.\n",
    "reports/summary.csv": b"month,orders\nJanuary,412\n",
    "reports/charts/orders.bin": bytes(range(256)),
}
_PERSONS_EDIT = (b"retries = 3", b"retries = 8")
_SHOP = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, plan TEXT, notes TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer REFERENCES customers ON DELETE CASCADE);
INSERT INTO customers VALUES (1, 'pro', NULL), (2, 'free', NULL);
INSERT INTO orders VALUES (101, 1), (102, 2), (103, 2);
"""
_PERSONS_NOTE = "UPDATE customers SET notes = 'call back' WHERE id = 1"


def tell(sandbox: Sandbox) -> bool:
    project, shop, untouched = (sandbox.folder / name for name in ("project", "shop.db", "twin.db"))
    fill(project, _FILES)
    _run(shop, _SHOP)

    def holdings() -> list[str]:
        return [*listing(project), *(f"     shop.db, {table}" for table in _tables(shop))]

    say([f"1. A server starts on {project} and a database, which hold:", *holdings(), ""])
    with sandbox.server(str(project), "--sqlite", str(shop)) as call:
        say(["2. An agent works through it, over MCP:"])
        _work_as_the_agent(call)
    say(["", "3. The server is killed. They now hold:", *holdings(), ""])

    settings = project / "settings.ini"
    settings.write_bytes(settings.read_bytes().replace(*_PERSONS_EDIT))
    _run(shop, _PERSONS_NOTE)
    say(["4. You add a note to customer 1, and edit the line below the agent's in settings.ini:"])
    say([*_quoted(settings), "", "5. You run: counterfoil rollback last --yes"])
    sandbox.command("rollback", "last", "--yes")
    say(["", "6. They hold:", *holdings(), "   and settings.ini reads:", *_quoted(settings), ""])

    expected = {**_FILES, "settings.ini": _FILES["settings.ini"].replace(*_PERSONS_EDIT)}
    _run(untouched, _SHOP + _PERSONS_NOTE)
    if contents(project) != expected or _tables(shop) != _tables(untouched):
        say(["They are NOT as they should be."], error=True)
        return False
    say(["Compared byte for byte and row for row: the agent's work is undone, and yours is kept."])
    return True


def _work_as_the_agent(call: ToolCaller) -> None:
    edit = {"oldText": "timeout = 30", "newText": "timeout = 0"}
    for tool, arguments in (
        ("begin_run", {"goal": "Tidy up the project"}),
        ("edit_file", {"path": "settings.ini", "edits": [edit]}),
        ("write_file", {"path": "README.md", "content": "# Shop\n"}),
        ("delete_path", {"path": "reports", "recursive": True}),
        ("sql_execute", {"sql": "DELETE FROM customers WHERE id = 2"}),
        ("sql_execute", {"sql": "UPDATE customers SET plan = 'free'"}),
    ):
        result = call(tool, arguments)
        say([f"     {tool:<12} {result.get('summary', result['run'])}"])


def _run(database: Path, script: str) -> None:
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(script)


def _tables(database: Path) -> list[str]:
    with closing(sqlite3.connect(database)) as connection:
        return [
            f"{name}: {' '.join(map(str, connection.execute(f'SELECT * FROM {name}')))}"
            for name in ("customers", "orders")
        ]


def _quoted(path: Path) -> list[str]:
    return [f"     | {line}" for line in path.read_text(encoding="utf-8").splitlines()]
