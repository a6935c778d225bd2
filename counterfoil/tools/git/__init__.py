"""The git tools, which run the real `git` in the repositories at the roots.

`steps.py` adds their steps to the files backend's unit of work. Preparing a step forecasts it on a
`Stage` and describes it in a `Record`. `execution.py` then applies the record to the repository.
"""

from counterfoil.tools.git.backend import GitPlugin

plugin = GitPlugin()

__all__ = ["plugin"]
