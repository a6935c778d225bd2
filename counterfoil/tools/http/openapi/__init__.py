"""Drafting a manifest from an API's description.

`documents.py` reads the files, `operations.py` lists what they describe, `pairing.py` finds the
resources among that, and `draft.py` writes the manifest.
"""
