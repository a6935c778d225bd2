"""State that the files and git backends of one server share."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from counterfoil.registry.workspace import Workspace
from counterfoil.tools.files.last_seen import LastSeen
from counterfoil.tools.files.watched_view import Answers


@dataclass
class SharedState:
    last_seen: LastSeen = field(default_factory=LastSeen)
    told_apart: set[str] = field(default_factory=set)
    """Paths that were deleted or moved from beside a name that looks the same."""
    linked_settings: Answers[list[tuple[str, str]]] = field(default_factory=Answers)
    """By folder, the links to settings."""
    special_names: Answers[set[str] | None] = field(default_factory=Answers)
    """By folder, the names that a write has to check in full."""
    has_git_tools: bool = False


_BY_WORKSPACE: WeakKeyDictionary[Workspace, SharedState] = WeakKeyDictionary()


def shared_state(workspace: Workspace) -> SharedState:
    """Return the state for a workspace, which is the only object that both plugins are given."""
    return _BY_WORKSPACE.get(workspace) or _BY_WORKSPACE.setdefault(workspace, SharedState())


def enable_index_undo(workspace: Workspace) -> None:
    """Let the undos of this workspace's writes also take their changes out of git's index."""
    shared_state(workspace).has_git_tools = True
