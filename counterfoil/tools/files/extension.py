"""The extension point of the files backend, and all that an extension may import from it.

An extension is a backend whose steps also change files, as git's do. It shares the files backend's
lock and staged view, so that one draft or one rollback can mix the steps of both. To write one:

1. Give the backend `extends = Files.target`, which sends it the file tools' steps as well.
2. Implement `Extension` for the backend's own steps.
3. In `begin`, take the workspace's lock and yield `Unit(paths, blobs, extension)`.

An extension's step describes its changes to files as a `Script`, which a `Builder` stages in the
view. `Builder.change` gives an ordinary files effect, and `undo_script` undoes any script.
"""

from counterfoil.support.paths import portable
from counterfoil.tools.files import sqlite_files
from counterfoil.tools.files.access import client_files
from counterfoil.tools.files.access.masking import masked_diff, masked_patch, masked_script_diff
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.backend import Files
from counterfoil.tools.files.builder import Builder
from counterfoil.tools.files.diagnostics import HOOK_MANAGERS, add_trees
from counterfoil.tools.files.diffs import saved_contents
from counterfoil.tools.files.disk.evidence import read_back, remove_scratch_files
from counterfoil.tools.files.disk.executor import apply_scripts
from counterfoil.tools.files.disk.index_writer import write_objects
from counterfoil.tools.files.git.checkouts import Forecast
from counterfoil.tools.files.git.places import GIT_FILES
from counterfoil.tools.files.merging.three_way import MAX_MERGE_BYTES, Unmergeable, merge
from counterfoil.tools.files.nodes import (
    FOLDER,
    Node,
    describe,
    describe_error,
    has_contents,
    node_at,
    read_attributes,
    same_contents,
    system_errors,
)
from counterfoil.tools.files.paging import PAGE_CHARACTERS
from counterfoil.tools.files.script import Op, Restaged, Script
from counterfoil.tools.files.shared_state import enable_index_undo
from counterfoil.tools.files.undo.by_parts import undo_script
from counterfoil.tools.files.undo_context import note_moved
from counterfoil.tools.files.unit import Extension, Unit
from counterfoil.tools.files.versions import FileVersions
from counterfoil.tools.files.view import View

__all__ = [  # noqa: RUF022
    # The protocol, and the unit of work that calls it.
    "Extension",
    "Files",
    "Unit",
    # The staged view, and what is at a path.
    "View",
    "Paths",
    "Node",
    "FOLDER",
    "node_at",
    "has_contents",
    "same_contents",
    "saved_contents",
    "portable",
    "describe_error",
    "system_errors",
    "describe",
    "read_attributes",
    "sqlite_files",
    # Files that a program would load or run.
    "client_files",
    # Scripts.
    "Script",
    "note_moved",
    "Op",
    "Builder",
    "apply_scripts",
    "read_back",
    "remove_scratch_files",
    "undo_script",
    "FileVersions",
    # Merging.
    "merge",
    "Unmergeable",
    "MAX_MERGE_BYTES",
    # Showing changes, with credentials masked.
    "masked_diff",
    "masked_patch",
    "masked_script_diff",
    "PAGE_CHARACTERS",
    # What the file tools know about git repositories even without the git tools.
    "Forecast",
    "Restaged",
    "write_objects",
    "enable_index_undo",
    "add_trees",
    "GIT_FILES",
    "HOOK_MANAGERS",
]
