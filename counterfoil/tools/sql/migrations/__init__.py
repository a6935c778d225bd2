"""Making changes to the schema, and undoing them. No rule depends on how a statement is spelt.

`recording` compares the schema's parts before and after some statements, and saves the data that
they rewrote or destroyed. `undo` works out the parts that there should be without that change,
removes and makes parts until the catalog agrees, and checks the rows. `obstacles` finds later work
in its way, and `trials` runs it straight after the change. A rename changes the text of many parts
at once, so `renames` takes it back by itself. `format_1` undoes what the first release recorded.
"""
