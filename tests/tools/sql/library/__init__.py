"""A small lending library, whose migrations Django and Alembic write. Each runs as a program."""
