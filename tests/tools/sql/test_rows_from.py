"""`rows_from` runs a statement for each row of a CSV file, as one write."""

import json

import pytest

from counterfoil.support.errors import Failure
from counterfoil.tools.sql.csv_rows import CsvRows
from tests.harness.databases import statement
from tests.harness.rig import writing
from tests.test_docs import blocks

TABLE = "CREATE TABLE t (id int PRIMARY KEY, name text, price numeric, sold date, paid boolean)"
LOAD = "INSERT INTO t VALUES (:id, :name, :unit_price, :sold, :paid)"
HEADER = "ID,Name,Unit Price,Sold,Paid\n"
FILE = f'{HEADER}1,"Zoë, ""Z""\nLtd",1.5,2026-01-31,TRUE\n2,007,,,no\n'
SHOWN = "SELECT id, name, CAST(price AS text), CAST(sold AS text), CAST(paid AS int) FROM t"


def test_a_file_is_loaded_undone_and_redone(db):
    db.run(TABLE)
    db.rig.put("in.csv", FILE)
    done = db.execute(LOAD, rows_from="in.csv")
    assert (done["class"], done["result"]["changed"]) == ("reversible", 2)
    loaded = [(1, 'Zoë, "Z"\nLtd', "1.5", "2026-01-31", 1), (2, "007", None, None, 0)]
    assert db.rows(SHOWN) == loaded
    db.run("INSERT INTO t (id) VALUES (3)")
    db.undo(done)
    assert db.rows("SELECT id FROM t") == [(3,)]
    (db.rig.root / "in.csv").unlink()
    db.rig.cli("redo", "--yes", "--all-projects")
    assert db.rows(f"{SHOWN} WHERE id < 3 ORDER BY id") == loaded


def test_the_manuals_example_runs(lite):
    lite.run("CREATE TABLE items (name text, price real)")
    lite.rig.put("items.csv", "Name;Unit Price\nTea;2,50\n")
    (example,) = (text for text in blocks("json", "docs/sql.md") if "rows_from" in text)
    lite.rig.call("sql_execute", **json.loads(example))
    assert lite.dump() == {"items": [("Tea", 2.5)]}


@pytest.mark.slow
def test_many_rows_are_updated_by_key_with_a_constant(db):
    db.run(TABLE)
    db.rig.put("ids.csv", "id\n" + "".join(f"{n}\n" for n in range(2500)))
    db.execute("INSERT INTO t (id) VALUES (:id)", rows_from="ids.csv")
    before = db.dump()
    update = "UPDATE t SET name = :label WHERE id = :id"
    done = db.execute(update, {"label": "x"}, rows_from="ids.csv", run=db.rig.begin())
    assert db.one("SELECT count(*) FROM t WHERE name = 'x'") == 2500
    db.undo(done)
    assert db.dump() == before


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("1,again,,,", "unique"),
        ('3,a,"1,50",,', 'unit_price is "1,50"'),
        ("3,a,,01/02/2026,", 'sold is "01/02/2026"'),
        ("1.2E+11,a,,,", "whole number"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_loaded(db, line, said):
    db.run(TABLE)
    db.rig.put("in.csv", f"{FILE}{line}\n9,fine,,,\n")
    told = db.rig.refused("sql_execute", sql=LOAD, rows_from="in.csv").text
    assert "Line 5 of in.csv" in told and said.lower() in told.lower()
    assert db.dump() == {"t": []}


@pytest.mark.slow
def test_a_load_that_cannot_be_tried_has_its_values_checked_before_anyone_is_asked(pg):
    pg.run(f"{TABLE}; CREATE SEQUENCE s")
    pg.trigger("outside", "INSERT", "t", "PERFORM setval('s', new.id)")
    pg.rig.put("in.csv", f"{FILE}3,a,,soon,")
    assert "Line 5" in pg.rig.refused("sql_execute", sql=LOAD, rows_from="in.csv").text
    pg.rig.put("in.csv", FILE)
    pg.rig.approve(pg.execute(LOAD, rows_from="in.csv")["draft"])
    assert (len(pg.dump()["t"]), pg.one("SELECT last_value FROM s")) == (2, 2)


def test_a_draft_loads_the_file_as_it_was_staged(lite):
    lite.run(TABLE)
    steps = writing("in.csv", FILE), statement(LOAD, rows_from="in.csv")
    lite.rig.commit(*steps)
    lite.rig.put("more.csv", f"{HEADER}3,previewed,,,")
    draft = lite.rig.stage(statement(LOAD, rows_from="more.csv"))["draft"]
    lite.rig.put("more.csv", f"{HEADER}3,changed,,,")
    lite.rig.call("commit_draft", draft=draft)
    assert lite.rows("SELECT name FROM t WHERE id > 1") == [("007",), ("previewed",)]


def test_only_a_file_that_the_file_tools_would_give_is_loaded(lite):
    lite.run(TABLE)
    (outside := lite.rig.folder / "outside.csv").write_text(FILE, encoding="utf-8")
    lite.rig.put(".git/config", FILE)
    for path, code in ((outside, "outside_roots"), (".git/config", "protected_path")):
        assert lite.rig.refused("sql_execute", sql=LOAD, rows_from=str(path)).code == code
    lite.rig.put("in.csv", FILE)
    for sql in ("DELETE FROM t", f"{LOAD}; DELETE FROM t", f"{LOAD} RETURNING *"):
        assert (
            "With `rows_from`" in lite.rig.refused("sql_execute", sql=sql, rows_from="in.csv").text
        )
    assert lite.dump() == {"t": []}


def read(data):
    rows = CsvRows("in.csv", data if isinstance(data, bytes) else data.encode(), ["a", "b_c"])
    return [values for _, values in rows.values({1: "numeric"})]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffa,b c\r\nx y,1.5\r\n",
        "sep=;\nA;B-C;;\n\nx y;1,5;;\n;;;\n",
        'Report, 2026\n\n"b c"\t"other"\t"a"\r"1.5"\t""\t"x y"',
        'a, b_c\n"x y", 1.5 \n',
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_rows(text):
    assert read(text) == [["x y", "1.5"]]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("a,b c\né,1".encode("cp1252"), "Line 2 .* not UTF-8"),
        ("a,b c\nx,1".encode("utf-16"), "not UTF-8"),
        ("x,1\ny,2", "no header line"),
        ("a,price\nx,1", "named b_c. It has a, price"),
        ("a,b c,A\nx,1,y", "two columns"),
        ("a,b c\nx,1,5", "Line 2 .* 3 cells"),
        ('a,b c\nx,1\n"y,2\nz,3', "Line 3 .* not valid CSV"),
        ("a;b c\nx;1,5\ny;1.234", 'Line 3 .* "1.234"'),
        ("a;b c\nx;1.234", "decimals or thousands"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_with_the_cause(data, said):
    with pytest.raises(Failure, match=said):
        read(data)
