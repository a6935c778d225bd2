"""What both actors do to the database: to rows, and to the schema."""

import re

from simulator.cells import below, removing
from simulator.places import Kind, unmarked
from simulator.places.database import ENGINE, SQL, TRIGGER
from simulator.writes import Write

PARENTS = (1, 2, 3, 4)
_SCHEMA = ("rows", "schema")


def _statement(mark, rows, sql, wanted, **more):
    things, verb = tuple(("rows", row) for row in rows), sql.partition(" ")[0]
    more = {"kind": verb, "relies_on": (_SCHEMA,), "split": "row" if rows[1:] else None, **more}
    return Write(mark, "sql_execute", {"sql": sql}, wanted, things or (("rows",),), **more)


def _present(cells):
    return [row for row in PARENTS if ("rows", row, "a") in cells]


def _some_rows(random, cells):
    rows = _present(cells) or PARENTS
    return sorted(random.sample(rows, min(len(rows), random.choice((1, 1, 2)))))


def _among(rows):
    return f"WHERE id IN ({', '.join(map(str, rows))})"


def _columns(cells):
    return [name for (name,) in below(cells, *_SCHEMA) if name in "ab" or name.startswith("c_")]


def _with_child(cells, row, note):
    cell = ("rows", row, "child", note)
    return {cell: cells.get(cell, 0) + 1}


def update_rows(random, mark, cells):
    rows, column = _some_rows(random, cells), random.choice(["a", *_columns(cells)])

    def wanted(cells):
        found = {}
        for row in set(rows).intersection(_present(cells)):
            found["rows", row, column] = mark
            found.update(
                _with_child(cells, row, mark) if TRIGGER in cells and column == "a" else {}
            )
        return found

    sql = f"UPDATE parents SET {column} = '{mark}' {_among(rows)}"
    return _statement(mark, rows, sql, wanted, whole=False)


def insert_row(random, mark, cells):
    row = random.choice([row for row in PARENTS if row not in _present(cells)] or PARENTS)
    columns = _columns(cells)
    values = ", ".join(f"'{mark}'" for _ in columns)
    sql = f"INSERT INTO parents (id, {', '.join(columns)}) VALUES ({row}, {values})"
    return _statement(mark, [row], sql, lambda _: {("rows", row, c): mark for c in columns})


def insert_child(random, mark, cells):
    row = random.choice(_present(cells) or PARENTS)
    sql = f"INSERT INTO children (parent, note) VALUES ({row}, '{mark}')"
    return _statement(mark, [row], sql, lambda now: _with_child(now, row, mark))


def delete_rows(random, mark, cells):
    rows = _some_rows(random, cells)

    def wanted(cells):
        return {cell: None for row in rows for cell in removing("rows", row)(cells)}

    return _statement(mark, rows, f"DELETE FROM parents {_among(rows)}", wanted)


def _migration(mark, sql, wanted, **more):
    # Equal calls share one request for approval, and the model could not tell them apart.
    kind = re.search(r"(CREATE|ADD|DROP) \w+", sql)[0]
    return _statement(mark, [], f"{sql} /* {mark} */", wanted, kind=kind, **more)


def add_column(random, mark, cells):
    sql, cell = f"ALTER TABLE parents ADD COLUMN c_{mark} text", (*_SCHEMA, f"c_{mark}")
    values = tuple(("rows", row, cell[2]) for row in PARENTS)
    return _migration(mark, sql, lambda _: {cell: 1}, relies_on=(_SCHEMA, *values))


def drop_column(random, mark, cells):
    column = random.choice(_columns(cells)[1:] or ["b"])
    gone = dict.fromkeys(("rows", row, column) for row in ("schema", *PARENTS))
    sql = f"ALTER TABLE parents DROP COLUMN {column}"
    return _migration(mark, sql, lambda _: gone, destroys=True)


def add_index(random, mark, cells):
    sql = f"CREATE INDEX i_{mark} ON children (note)"
    return _migration(mark, sql, lambda _: {(*_SCHEMA, f"i_{mark}"): 1})


def copy_table(random, mark, cells):
    def wanted(cells):
        rows = {("rows", f"copy_{mark}", row): cells["rows", row, "a"] for row in _present(cells)}
        return {**rows, (*_SCHEMA, f"copy_{mark}"): 1}

    sql = f"CREATE TABLE copy_{mark} AS SELECT id, a FROM parents"
    return _migration(mark, sql, wanted, relies_on=(("rows",),))


def toggle_trigger(random, mark, cells):
    is_there = TRIGGER in cells
    sql = SQL[cells[ENGINE]]["drop" if is_there else "create"]
    return _migration(mark, sql, lambda _: {TRIGGER: None if is_there else 1})


def change_row(random, mark, db):
    column = random.choice(_columns(db.cells()))
    db.attempt(f"UPDATE parents SET {column} = '{mark}' WHERE id = {random.choice(PARENTS)}")


def add_child(random, mark, db):
    db.attempt(f"INSERT INTO children (parent, note) VALUES ({random.choice(PARENTS)}, '{mark}')")


@unmarked
def remove_row(random, mark, db):
    db.attempt(f"DELETE FROM parents WHERE id = {random.choice(PARENTS)}")


@unmarked
def add_own_column(random, mark, db):
    db.attempt(f"ALTER TABLE parents ADD COLUMN c_{mark} text")


KINDS = {
    "sql": Kind(
        (update_rows, update_rows, update_rows, insert_row, insert_child, delete_rows),
        (change_row, change_row, change_row, add_child, remove_row),
    ),
    "schema": Kind(
        (add_column, drop_column, add_index, copy_table, toggle_trigger, update_rows),
        (add_own_column, change_row, change_row, remove_row),
    ),
}
