"""Finding out what a command or a client's own editor did to the roots, by comparing scans.

`scanner.py` brings the `Baseline` up to date and notes the `Differences`. `file_effects.py` and
`git_effects.py` describe those as changes of the files and git backends, which undo them.
"""

from counterfoil.tools.capture.backend import CapturePlugin

plugin = CapturePlugin()

__all__ = ["plugin"]
