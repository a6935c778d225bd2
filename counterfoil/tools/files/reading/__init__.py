"""The tools that read files, list folders and search them.

For `text_search.py`, `candidates.py` narrows a folder down, and `matching_lines.py` reads the rest.
"""
