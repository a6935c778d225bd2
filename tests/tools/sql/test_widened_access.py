"""A change waits for a person if it shows a role more by way of another object, with no GRANT."""

import pytest

# As on Supabase, every new table and view is open to the application's role.
SCHEMA = """
CREATE TABLE closed (id int, mail text); INSERT INTO closed VALUES (1, 'a@x');
CREATE VIEW inner_view AS SELECT id FROM closed WHERE id > 1;
CREATE SCHEMA private; CREATE TABLE private.keys (id int);
CREATE FUNCTION private.peek() RETURNS text LANGUAGE sql SECURITY DEFINER AS 'SELECT masked()';
ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO clerk;
CREATE TABLE open (id int); INSERT INTO open VALUES (1);
CREATE TABLE own (id int, body text); INSERT INTO own VALUES (1, 'x');
CREATE TABLE logs (at int) PARTITION BY RANGE (at);
CREATE VIEW outer_view AS SELECT id FROM inner_view;
CREATE VIEW small WITH (check_option = local) AS SELECT id FROM open WHERE id < 5;
CREATE FUNCTION masked() RETURNS text LANGUAGE sql AS 'SELECT NULL';
CREATE FUNCTION is_admin() RETURNS bool LANGUAGE sql AS 'SELECT false';
CREATE FUNCTION may_read() RETURNS bool LANGUAGE sql AS 'SELECT is_admin()';
CREATE FUNCTION unused() RETURNS bool LANGUAGE sql AS 'SELECT false';
ALTER TABLE own ENABLE ROW LEVEL SECURITY; ALTER TABLE logs ENABLE ROW LEVEL SECURITY;
CREATE POLICY admins ON own USING (may_read());
ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
"""
REPLACE = "CREATE OR REPLACE FUNCTION {}() RETURNS {} LANGUAGE sql AS 'SELECT {}'"
WIDENING = {
    "CREATE VIEW v AS SELECT body FROM own": "lets clerk reach own through v",
    "CREATE MATERIALIZED VIEW v AS SELECT mail FROM closed": "lets clerk reach closed through v",
    "CREATE TABLE backup AS SELECT * FROM own": "lets clerk reach own through backup",
    "CREATE TABLE early PARTITION OF logs DEFAULT": "lets clerk reach logs through early",
    "ALTER TABLE closed INHERIT open": "lets clerk reach closed through open",
    "CREATE OR REPLACE VIEW inner_view AS SELECT id FROM closed": "the view outer_view relies on",
    "CREATE RULE r AS ON INSERT TO open DO ALSO DELETE FROM closed": "through the rule r of open",
    "CREATE OR REPLACE VIEW outer_view AS SELECT id, mail FROM closed": "reach closed through",
    "ALTER VIEW small RESET (check_option)": "drops the setting check_option",
    REPLACE.format("is_admin", "bool", "true"): "the policy admins of own relies on",
    REPLACE.format("masked", "text", "mail FROM closed"): "the function private.peek() relies on",
    "ALTER FUNCTION private.peek SET SCHEMA public": "to a schema that PUBLIC may use",
    "ALTER DEFAULT PRIVILEGES GRANT EXECUTE ON FUNCTIONS TO PUBLIC": "withheld privileges",
}
HARMLESS = (
    "CREATE TABLE fresh (id int); INSERT INTO fresh VALUES (1); CREATE VIEW v1 AS TABLE fresh",
    "CREATE VIEW v2 WITH (security_invoker = on) AS SELECT body FROM own",
    "CREATE VIEW v3 AS SELECT id FROM open; CREATE VIEW private.v AS SELECT body FROM own",
    "CREATE TABLE copy AS SELECT * FROM own; ALTER TABLE copy ENABLE ROW LEVEL SECURITY",
    "ALTER TABLE private.keys SET SCHEMA public",
    REPLACE.format("unused", "bool", "true"),
)


@pytest.mark.slow
def test_only_what_shows_a_role_more_waits(pg):
    pg.run(f"SET check_function_bodies = off; {SCHEMA}")
    for sql, why in WIDENING.items():
        held = pg.execute(sql)
        assert (held["class"], held["status"]) == ("reversible", "awaiting_approval"), sql
        assert why in " ".join(held["approval_reasons"]), sql
    for sql in HARMLESS:
        assert pg.execute(sql)["status"] == "applied", sql
