"""The DATABASE_URL of a Prisma project works as it is."""

import pytest

from counterfoil.support.errors import Failure
from counterfoil.tools.sql.prisma_urls import for_libpq

URL = "postgresql://app:p?w@127.0.0.1/shop"


def test_the_schema_in_a_url_is_where_names_are_looked_up(pg):
    table = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);"
    pg.run(f"""{table} CREATE SCHEMA "Joe's app"; SET search_path = "Joe's app"; {table}""")
    pg.url += "?schema=Joe%27s%20app&connection_limit=1&pgbouncer=true&connect_timeout=5"
    pg.attach(pg.rig)
    assert pg.rig.call("sql_schema")["tables"][0]["name"] == '"Joe\'s app".t'
    done = pg.rig.commit(
        *(
            {"tool": "sql_execute", "arguments": {"sql": sql}}
            for sql in ("UPDATE t SET id = 2", "UPDATE t SET id = id + 1", "CREATE TABLE u ()")
        )
    )
    assert (pg.query("SELECT id FROM t"), pg.dump()) == ([[3]], {"t": [(1,)]})
    pg.undo(done)
    assert pg.query("SELECT id, to_regclass('u') FROM t") == [[1, None]]


@pytest.mark.parametrize(
    ("given", "taken"),
    [
        ("?sslcert=me.pem", "?sslcert=me.pem"),
        ("?pool_timeout=0", ""),
        ("?sslmode=require&sslaccept=accept_invalid_certs", "?sslmode=require"),
        ("?sslaccept=strict", "?sslrootcert=system&sslmode=verify-full"),
        ("?sslaccept=strict&sslcert=ca.pem", "?sslrootcert=ca.pem&sslmode=verify-full"),
    ],
)
def test_prismas_parameters_keep_their_meaning(given, taken):
    assert for_libpq(URL + given, "config.toml", "url") == (URL + taken, None)


def test_a_client_identity_is_not_silently_left_out():
    with pytest.raises(Failure, match="sslidentity"):
        for_libpq(f"{URL}?sslidentity=me.p12", "config.toml", "url")
