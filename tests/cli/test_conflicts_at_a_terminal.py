"""The real program on a real terminal, where a conflict is settled on the spot."""

import os
import select
import subprocess
from contextlib import suppress

import pytest

from tests.harness.databases import Sqlite
from tests.harness.processes import PATIENCE_SECONDS, PROGRAM

pty = pytest.importorskip("pty", exc_type=ImportError)


def converse(rig, command, *exchanges):
    """Answer each question once it has been asked. Returns the exit status and the screen."""
    ours, theirs = pty.openpty()
    config = ["--config", str(rig.config)] if rig.ledger else []
    words = [*PROGRAM, *command.split(), "--state", str(rig.state), *config]
    screen, pending, seen = b"", list(exchanges), 0
    with subprocess.Popen(words, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        # Linux reports the other end's exit as an error.
        with suppress(OSError):
            while select.select([ours], [], [], PATIENCE_SECONDS)[0] and (
                more := os.read(ours, 4096)
            ):
                screen += more
                if pending and pending[0][0].encode() in screen[seen:]:
                    answer, seen = pending.pop(0)[1], len(screen)
                    os.write(ours, f"{answer() if callable(answer) else answer}\n".encode())
        os.close(ours)
        assert not pending, screen.decode()
        return process.wait(PATIENCE_SECONDS), screen.decode()


@pytest.fixture
def contested(rig):
    for name in "abc":
        rig.put(name, f"old {name}\n")
        rig.write(name, f"agent {name}\n")
    rig.put("a", "my a\n"), rig.put("b", "my b\n")


def texts(rig):
    return [rig.text(name).strip() for name in "abc"]


def test_each_conflict_shows_both_sides_and_is_kept_or_undone(rig, contested):
    answers = ("stop?", "what"), ("stop?", "k"), ("stop?", "u"), ("Undo? [y/N]", "y")
    status, screen = converse(rig, "undo", *answers)
    assert (status, texts(rig)) == (3, ["old a", "my b", "old c"])
    for once in ("-my a", "+old a", "-my b", "+old b", "(Overwrite a):", "(Overwrite b):"):
        assert screen.count(once) == 1, screen
    assert "nothing more" in rig.cli("undo", "--yes").output
    rig.put("c", "my c\n")
    status, _ = converse(rig, "redo", ("[r] redo anyway", "r"), ("Redo? [y/N]", "y"))
    assert (status, texts(rig)) == (0, ["my a", "my b", "agent c"])


@pytest.mark.slow
def test_stopping_changes_nothing_even_after_a_choice(rig, contested):
    status, _ = converse(rig, "rollback last", ("stop?", "u"), ("stop?", "s"))
    assert (status, texts(rig)) == (3, ["my a", "my b", "agent c"])


@pytest.mark.slow
def test_an_edit_made_while_deciding_is_shown_before_it_is_overwritten(rig, contested):
    def edit_and_force():
        rig.put("b", "newer b\n")
        return "u"

    answers = ("stop?", edit_and_force), ("stop?", "keep mine"), ("[y/N]", "n")
    status, screen = converse(rig, "undo", *answers)
    assert status == 3 and "-newer b" in screen and texts(rig) == ["my a", "newer b", "agent c"]


@pytest.mark.slow
def test_only_the_conflicting_file_of_a_folder_is_kept(rig):
    rig.put("data/a", "1"), rig.put("data/b", "2")
    rig.call("delete_path", path="data", recursive=True)
    rig.put("data/a", "retyped")
    status, screen = converse(rig, "undo", ("stop?", "k"), ("[y/N]", "y"))
    assert (status, rig.text("data/a"), rig.text("data/b")) == (3, "retyped", "2")
    assert screen.count("exists again") == 1 and "1 partly undone" in screen
    assert "nothing more" in rig.cli("undo", "--yes").output


def by_part(rig, *letters):
    answers = [("each part", "e"), *(("stop?", letter) for letter in letters), ("[y/N]", "y")]
    status, screen = converse(rig, "undo", *answers)
    return status, screen.split("stop?")[1:]


@pytest.mark.slow
def test_each_conflicting_hunk_is_settled_on_its_own(rig):
    def text(*words):
        return "".join(f"{word}\n" + f"after {at}\n" * 9 for at, word in enumerate(words))

    rig.put("a", text("old 1", "old 2", "old 3", "old 4"))
    rig.write("a", text("bot 1", "bot 2", "bot 3", "bot 4"))
    rig.put("a", text("my 1", "my 2", "bot 3", "my 4"))
    status, (first, second, *_) = by_part(rig, "k", "u", "k")
    assert (status, rig.text("a")) == (3, text("my 1", "old 2", "old 3", "my 4"))
    assert "-my 1" in first and "my 2" not in first and "+old 2" in second


@pytest.mark.slow
def test_each_conflicting_file_and_row_is_settled_on_its_own(rig):
    shop = Sqlite(rig.folder / "shop.db").attach(rig)
    shop.run("CREATE TABLE t (id int PRIMARY KEY, n); INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)")
    rig.put("data/a", "1"), rig.put("data/b", "2")
    rig.call("delete_path", path="data", recursive=True)
    rig.put("data/a", "mine"), rig.put("data/b", "mine")
    assert by_part(rig, "u", "k")[0] == 3
    assert {rig.text("data/a"), rig.text("data/b")} in ({"1", "mine"}, {"2", "mine"})
    rig.restart()
    shop.execute("UPDATE t SET n = 1")
    shop.run("UPDATE t SET n = 9 WHERE id < 3")
    assert by_part(rig, "k", "u")[0] == 3
    assert sorted(shop.rows("SELECT n FROM t")) == [(0,), (0,), (9,)]
