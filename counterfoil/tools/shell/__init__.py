"""`run_command`, for clients that have no shell of their own.

`confinement.py` picks the strongest sandbox that works here, and `running.py` runs a command in it.
The engine scans the roots before and after, so the command's changes are effects of their own.
"""

from counterfoil.tools.shell.backend import ShellPlugin

plugin = ShellPlugin()

__all__ = ["plugin"]
