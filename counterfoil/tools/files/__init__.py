"""Files under the roots: the reference filesystem server's tools, with every write undoable."""

from counterfoil.tools.files.backend import FilesPlugin

plugin = FilesPlugin()

__all__ = ["plugin"]
