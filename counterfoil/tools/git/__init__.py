"""Repositories under the roots, worked on by the real `git`, in one domain with the files."""

from counterfoil.tools.git.backend import GitPlugin

plugin = GitPlugin()

__all__ = ["plugin"]
