"""PostgreSQL, through psycopg and a comparison of two snapshots."""
