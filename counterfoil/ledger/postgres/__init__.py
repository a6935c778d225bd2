"""The store for a team: one PostgreSQL database, and any number of processes on any hosts."""
