"""The migrations that Django and Alembic write for an app with data run, and roll back."""

import json
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.harness.databases import Postgres, Sqlite

pytestmark = pytest.mark.slow

DATA = """
INSERT INTO library_author (name, bio) VALUES ('Ann', 'Writes'), ('Bo', NULL);
INSERT INTO library_book (author_id, title, pages, price)
  VALUES (1, 'One', 120, 9.5), (1, 'Two', NULL, NULL), (2, 'Three', 33, 12.25);
INSERT INTO library_notice (text) VALUES ('Closed on Monday');
"""
LATER = """
INSERT INTO library_author (id, name{}) VALUES (7, 'Cy'{});
INSERT INTO library_book (id, author_id, {}, pages, price) VALUES (7, 7, 'Four', 44, 4.5);
UPDATE library_author SET name = 'Anne' WHERE id = 1;
UPDATE library_book SET price = 8.75, pages = 121 WHERE id = 1;
DELETE FROM library_book WHERE id = 3;
"""


def another(db, stack, name):
    if db.engine == "sqlite":
        return Sqlite(db.rig.folder / f"{name}.db")
    return Postgres(db.server, stack.enter_context(db.server.database()))


@pytest.mark.parametrize("tool", ["django", "alembic"])
def test_they_ask_only_to_destroy_values_and_roll_back_around_later_work(
    db, tool, tmp_path_factory
):
    with ExitStack() as stack:
        scratch, twin = another(db, stack, "scratch"), another(db, stack, "twin")
        program = Path(__file__).with_name("library") / f"by_{tool}.py"
        command, folder = [sys.executable, program, scratch.url], tmp_path_factory.mktemp(tool)
        first, *scripts = json.loads(subprocess.check_output(command, cwd=folder).splitlines()[-1])
        empty = db.state()
        db.undo(db.execute(first, run=db.rig.begin()))
        assert db.state() == empty
        for each in (db, twin):
            each.run(first + DATA)

        def migrate(scripts, run):
            done = [db.migrate(script, run=run) for script in scripts]
            assert {each["class"] for each in done} == {"reversible"}, done
            return done

        before = db.state()
        done = migrate(scripts, db.rig.begin())
        lost = "it destroys 1 row and 1 value, which a rollback can restore"
        assert [each["asked"] for each in done] == ["", "", lost]
        with closing(scratch.connect()) as connection:
            connection.execute("DROP TABLE IF EXISTS django_migrations")
        assert db.state()[0] == scratch.state()[0]
        db.undo(done[0])
        assert db.state() == before

        done = migrate(scripts, db.rig.begin())
        is_django = tool == "django"
        db.run(
            LATER.format(*((", active", ", true", "heading") if is_django else ("", "", "title")))
        )
        twin.run(LATER.format("", "", "title"))
        db.undo(done[0])
        assert db.state() == twin.state()
