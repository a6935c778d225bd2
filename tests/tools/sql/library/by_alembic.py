"""Prints as JSON the SQL of each version's migration, as Alembic autogenerates and runs it.

Run it in an empty folder, with the URL of an empty database. SQLite needs batch mode, which has to
read the database, so the statements are noted as they are sent.
"""

import json
import sys
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

ENV = """
from alembic import context

context.configure(**context.config.attributes, render_as_batch=True)
with context.begin_transaction():
    context.run_migrations()
"""


def define(version):
    metadata = sa.MetaData()
    key = sa.Integer if version < 3 else sa.BigInteger().with_variant(sa.Integer, "sqlite")

    def table(name, *parts):
        sa.Table(f"library_{name}", metadata, sa.Column("id", key, primary_key=True), *parts)

    author = [sa.Column("name", sa.String(40 if version < 3 else 80), nullable=False)]
    author += [sa.Column("bio", sa.Text)] * (version < 4)
    author += [sa.Column("active", sa.Boolean, server_default=sa.true())] * (version >= 2)
    table("author", *author)
    table(
        "book",
        sa.Column("author_id", sa.Integer, sa.ForeignKey("library_author.id"), nullable=False),
        sa.Column("title", sa.String(80), nullable=version < 2),
        sa.Column("pages", sa.Integer),
        sa.Column("price", sa.Numeric(6, 2) if version < 3 else sa.Numeric(10, 3)),
        *[sa.Index("by_price", "price")] * (version in (2, 3)),
        *[sa.UniqueConstraint("author_id", "title", name="one_title")] * (version >= 2),
    )
    if version >= 2:
        table("shelf", sa.Column("label", sa.Enum("new", "old", name="age")))
    if version < 4:
        table("notice", sa.Column("text", sa.Text))
    return metadata


def main(url):
    config = Config("alembic.ini", stdout=sys.stderr)
    command.init(config, "migrations")
    Path("migrations/env.py").write_text(ENV)
    config = Config("alembic.ini", stdout=sys.stderr)
    engine, scripts, sent = (
        sa.create_engine(url.replace("postgresql", "postgresql+psycopg")),
        [],
        [],
    )

    @sa.event.listens_for(engine, "before_cursor_execute")
    def note(connection, cursor, sql, *_):
        if sql.split()[0].upper() not in ("SELECT", "PRAGMA"):
            sent.append(f"{sql.strip()};\n")

    for version in (1, 2, 3, 4):
        with engine.begin() as connection:
            config.attributes.update(connection=connection, target_metadata=define(version))
            command.revision(config, "step", autogenerate=True, rev_id=f"v{version}")
            command.upgrade(config, "head")
        scripts.append(f"BEGIN;\n{''.join(sent)}COMMIT;\n")
        sent.clear()
    print(json.dumps(scripts))


if __name__ == "__main__":
    main(sys.argv[1])
