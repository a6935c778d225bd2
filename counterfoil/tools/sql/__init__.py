"""SQL on SQLite and PostgreSQL, with each statement's rows captured so that it can be undone."""

from counterfoil.tools.sql.databases import DatabasesPlugin

plugin = DatabasesPlugin()

__all__ = ["plugin"]
