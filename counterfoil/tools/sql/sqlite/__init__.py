"""SQLite, through APSW and its session extension."""
