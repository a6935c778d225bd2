"""A schema and a change to it, as data. Nothing here reaches a database.

`parts` is the schema, `stored` a change's undo data, and `table_data` compares and merges the rows
that it rewrote, which a `grid` holds. `review` puts a change in words, and `editor` is what each
database provides.
"""
