"""The read tools, `sql_query` and `sql_schema`."""

from counterfoil.registry.contract import Call, Reading
from counterfoil.support.errors import Failure, did_you_mean
from counterfoil.support.values import Json, clip
from counterfoil.tools.sql import statements
from counterfoil.tools.sql.adapter import Adapter, SchemaObject, WouldBlock
from counterfoil.tools.sql.rows import label
from counterfoil.tools.sql.values import RESULT_CHARACTERS, compact, items_that_fit, truncate

_PARTS = ("index", "trigger", "sequence", "shadow", "partition")
"""The kinds of object that `sql_schema` lists only when asked for by name."""


def read(db: Adapter, database: str, call: Call) -> Reading:
    """Answer a call of either read tool."""
    try:
        with db.reading():
            if call.tool == "sql_schema":
                value = {"database": database, **_schema(db, call.arguments.get("table"))}
            else:
                value = _query(db, statements.parse(call.arguments, db.dialect))
    except WouldBlock as why:
        raise Failure(
            "busy",
            f"The read was given up, since {why.reason}.",
            hint="It needs to lock a table. If it has a `draft`, read after the commit.",
        ) from None
    return Reading(value, compact(value))


def _query(db: Adapter, statement: statements.Statement) -> Json:
    impact = db.impact(statement)
    if impact.side_effect:
        raise Failure(
            "rejected",
            f"sql_query only reads, and {impact.side_effect}.",
            hint="Use sql_execute, which asks a person first. If a function only reads, a person "
            "can list it under `safe_functions` for this database.",
        )
    if not statement.changes_schema:
        db.check_locking(statement, impact)
    return db.query(statement)


def _schema(db: Adapter, wanted: str | None) -> dict[str, Json]:
    """Describe as many tables as fit in one result, or only the `wanted` one."""
    outline = db.catalog.usable_outline()
    entries = {name: entry for name, entry in outline.items() if entry.kind not in _PARTS}
    if wanted is not None:
        plain = wanted.lower().replace('"', "")
        matching = (
            name
            for name in outline
            if plain in (name.lower().replace('"', ""), _bare(outline[name]))
        )
        if not (chosen := {name: outline[name] for name in matching}):
            hint = did_you_mean(wanted, map(label, list(entries)[:200]))
            raise Failure("not_found", f"There is no table '{clip(wanted, 80)}'.", hint=hint)
        entries = chosen
    result: dict[str, Json] = {"engine": db.dialect, "tables": []}
    names = [label(name) for name in entries]
    room = max(RESULT_CHARACTERS - len(compact(names)), RESULT_CHARACTERS // 4)
    for name, entry in entries.items():
        described = _describe(db, name, entry)
        if len(compact(described)) > room and not result["tables"]:
            described["columns"] = items_that_fit(described["columns"], room * 2 // 3)
            described["definition"] = truncate(described["definition"], room // 3)
            result["note"] = (
                f"{label(name)} is too long, and is cut. Query the catalog for the rest."
            )
        elif len(compact(described)) > room:
            rest = names[len(result["tables"]) :]
            note = f"{len(rest):,} more are not described. Pass `table` to see one of them."
            more = items_that_fit(rest, RESULT_CHARACTERS - len(compact(result)))
            return {**result, "more": more, "note": f"{result.get('note', '')} {note}".strip()}
        room -= len(compact(described))
        result["tables"].append(described)
    return result


def _bare(entry: SchemaObject) -> str:
    return entry.bare.lower().replace('"', "")


def _describe(db: Adapter, name: str, entry: SchemaObject) -> Json:
    definition, table = db.catalog.definition(name), db.catalog.table(name)
    structure = (
        sql
        for sql in (*definition.create, *definition.finish)
        if not sql.startswith(("GRANT", "CREATE SEQUENCE", "ALTER SEQUENCE"))
        and " OWNER TO " not in sql
    )
    return {
        "name": label(name),
        "kind": entry.kind,
        "columns": [{"name": column, "type": kind} for column, kind in entry.columns],
        "key": [table.columns[pos] for pos in table.key] if table and not table.keyless else [],
        "definition": ";\n".join(structure),
    }
