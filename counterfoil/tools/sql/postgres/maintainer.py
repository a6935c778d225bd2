"""The `Maintainer` for PostgreSQL.

A concurrent build commits several times. If it is interrupted it leaves an invalid index, which no
query uses, but which every write still maintains and may be refused by.
"""

import re
import time
from itertools import count, takewhile

from counterfoil.support.errors import Failure
from counterfoil.support.values import clip
from counterfoil.tools.sql import targets
from counterfoil.tools.sql.adapter import Refused
from counterfoil.tools.sql.maintenance import Ending, Job
from counterfoil.tools.sql.postgres.catalog import NAME, RELATIONS, PostgresCatalog
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.rows import label
from counterfoil.tools.sql.statements import Statement
from counterfoil.tools.sql.tokens import identifier, split, tokens

_WAIT_SECONDS = 5.0
_MOST_WARNINGS = 10
_NAME_BYTES = 55
"""Leaves room for `_idx` and a number in PostgreSQL's 63."""
_STATISTICS = "SELECT sum(pg_stat_get_analyze_count(oid)) FROM pg_class WHERE relkind IN ('r', 'm')"
_BESIDE = f"SELECT format('%I.%I', nspname, $2::name) FROM {RELATIONS} WHERE c.oid = $1::regclass"
_INDEX = f"""
SELECT {NAME}, NOT indisvalid OR indisclustered OR indisreplident, c.relkind = 'p'
FROM pg_index, {RELATIONS} WHERE indexrelid = $1::regclass AND c.oid = indrelid
"""
_INDEXES = f"""
SELECT c.oid, {NAME}, indisvalid FROM pg_index, {RELATIONS}
WHERE indrelid = to_regclass($1) AND c.oid = indexrelid
"""
_END_OURS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE state = 'active' AND backend_type = 'client backend' AND starts_with(query, $1)
"""
_OTHER_BUILDS = """
SELECT FROM pg_stat_progress_create_index JOIN pg_locks USING (pid)
WHERE relation = to_regclass($1) AND datname = current_database()
"""
_OF_A_REINDEX = re.compile(r'_cc(new|old)\d*"?$')


class PostgresMaintainer:
    def __init__(self, session: Session, catalog: PostgresCatalog) -> None:
        self._session = session
        self._catalog = catalog

    def plan(self, statement: Statement, effect: str) -> Job | None:
        job: Job | None
        if statement.verb == "create":
            job = self._build(statement)
        elif statement.verb in ("drop", "reindex"):
            job = self._of_an_index(statement)
        else:
            job = self._analysis(statement)
        if job:
            # By this comment, a later session finds the statement if it is still running.
            job.sql = f"/* counterfoil {effect} */ {job.sql}"
        return job

    def _resolved(self, target: targets.Target) -> str:
        """Return a full name, since a pooler keeps a search path only for a transaction."""
        if (name := self._catalog.resolve(target.sql_name)) is None:
            raise Refused(f"There is no table or index {target.sql_name}.")
        return name

    def _analysis(self, statement: Statement) -> Job:
        rest = list(statement.tokens[1:])
        if rest and rest[0].text == "(":
            rest = rest[[token.text for token in rest].index(")") + 1 :]
        rest = rest[1:] if rest and rest[0].text.lower() == "verbose" else rest
        sql = statement.sql
        for name in reversed([targets.named_at(part) for part in split(rest, ",")]):
            end = name.name[-1].start + len(name.name[-1].text)
            sql = sql[: name.name[0].start] + self._resolved(name) + sql[end:]
        return Job(kind="analyze", sql=sql, before=[*self._session.run(_STATISTICS)[0]])

    def _build(self, statement: Statement) -> Job | None:
        on, named = targets.after(statement, "on"), targets.after(statement, "index").name[0]
        table = self._resolved(on)
        if named.text.lower() == "on":
            index = self._unused_name(table, on)
        elif self._catalog.resolve(index := self._beside(table, identifier(named))):
            if "concurrently if not " in statement.opening:
                return None
            raise Refused(f"There is a {label(index)} already.")
        unique = "UNIQUE " * (statement.tokens[1].plain == "unique")
        bare = list(tokens(index, "postgresql"))[-1].text
        rest = statement.sql[on.rest[0].start :]
        sql = f"CREATE {unique}INDEX CONCURRENTLY {bare} ON {table} {rest}"
        return Job(kind="build", sql=sql, index=index, table=table, before=self._index_ids(table))

    def _beside(self, table: str, bare: str) -> str:
        """Return the full name for an index of this table."""
        return str(self._session.run(_BESIDE, table, bare)[0][0])

    def _unused_name(self, table: str, on: targets.Target) -> str:
        """Name an index as PostgreSQL would, so that it can be found if the build is cut short."""
        columns = self._catalog.columns(table)
        listed = map(identifier, takewhile(lambda token: token.text.lower() != "where", on.rest))
        stem = "_".join((identifier(on.name[-1]), *(name for name in listed if name in columns)))
        stem = stem.encode()[:_NAME_BYTES].decode(errors="ignore")
        names = (self._beside(table, f"{stem}_idx{number or ''}") for number in count())
        return next(name for name in names if not self._catalog.resolve(name))

    def _of_an_index(self, statement: Statement) -> Job | None:
        target = targets.after(statement, "index")
        if not target.name or any(token.plain != "restrict" for token in target.rest):
            raise Refused("It takes one INDEX, and no CASCADE.", "Send a call for each index.")
        if "if exists " in statement.opening and not self._catalog.resolve(target.sql_name):
            return None
        if not (found := self._session.run(_INDEX, index := self._resolved(target))):
            raise Refused(f"{label(index)} is not an index.")
        ((table, is_special, is_partitioned),) = found
        if is_partitioned == "t":
            raise Refused(f"{label(table)} is partitioned.", "Leave out CONCURRENTLY.")
        job = Job(kind="drop", sql=f"DROP INDEX CONCURRENTLY {index}", index=index, table=table)
        job.before = self._index_ids(table)
        if statement.verb == "reindex":
            job.kind, job.sql = "reindex", statement.sql[: target.name[0].start] + index
        elif is_special == "t":
            job.why_irreversible = (
                "the index is invalid, or is its table's clustering or replica identity."
            )
        return job

    def _index_ids(self, table: str) -> list[str]:
        return [oid for oid, _, _ in self._session.run(_INDEXES, table)]

    def run(self, job: Job) -> list[str]:
        # An ANALYZE of everything warns of each of the server's own tables that it skips.
        warnings = [line for line in self._session.run_alone(job.sql) if '"pg_' not in line]
        return [clip(line, 200) for line in warnings[:_MOST_WARNINGS]]

    def settle(self, job: Job) -> Ending:
        self._session.end()
        self._stop(job)
        if job.kind == "analyze":
            if [*self._session.run(_STATISTICS)[0]] == job.before:
                return Ending(False, "No table has been analyzed since.")
            return Ending(True, "Tables have been analyzed since, though perhaps not all.")
        indexes = self._session.run(_INDEXES, job.table)
        half_made = [
            name
            for oid, name, is_valid in indexes
            if is_valid == "f" and _is_left_by(job, name, is_new=oid not in job.before)
        ]
        for name in half_made:
            self._remove(name, job.table)
        now = {name: oid for oid, name, _ in indexes if name not in half_made}.get(job.index)
        removed = "".join(f" The invalid index {label(it)} has been removed." for it in half_made)
        if job.kind == "drop":
            is_gone = now not in job.before
            return Ending(is_gone, f"The index is {'gone' if is_gone else 'still there'}.")
        is_built = now is not None and now not in job.before
        return Ending(is_built, f"The index was {'' if is_built else 'not '}built.{removed}")

    def _stop(self, job: Job) -> None:
        deadline = time.monotonic() + _WAIT_SECONDS
        while self._session.run(_END_OURS, job.sql[: job.sql.index("*/")]):
            if time.monotonic() > deadline:
                raise Failure("busy", "The statement is still running.")
            time.sleep(0.02)

    def _remove(self, index: str, table: str) -> None:
        try:
            if self._session.run(_OTHER_BUILDS, table):
                raise Failure("busy", "Someone is building an index on its table.")
            self._session.run_alone(f"DROP INDEX CONCURRENTLY IF EXISTS {index}")
        except Failure as failure:
            failure.message = (
                f"It left the invalid index {label(index)}, which `reconcile` will try to remove "
                f"again. An open transaction may be using {label(table)}. {failure.message}"
            )
            raise


def _is_left_by(job: Job, invalid: str, *, is_new: bool) -> bool:
    """Whether an invalid index is what a job would leave if it were interrupted."""
    if job.kind == "reindex":
        # The old index is the one that is left once the new one has taken its name.
        found = _OF_A_REINDEX.search(invalid)
        return bool(found and (is_new or found[1] == "old"))
    return invalid == job.index and is_new == (job.kind == "build")
