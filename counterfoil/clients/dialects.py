"""The clients that have hooks: what each calls its events, and its tools that write."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Moment = Literal["start", "prompt", "before", "after", "batch_end", "turn_end", "session_end"]

COMMAND, _WRITE, _EDIT, _DELETE = "run_command", "write_file", "edit_file", "delete_path"
_COMMON: Mapping[str, Moment] = {
    "SessionStart": "start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "before",
    "PostToolUse": "after",
    "Stop": "turn_end",
}


@dataclass(frozen=True)
class Dialect:
    """How one client words its events."""

    moments: Mapping[str, Moment]
    tools: Mapping[str, str]
    """For each of its tools that writes, ours that rules and pauses take it for."""
    server_tools: str
    """A pattern for the names that it gives to MCP servers' tools."""
    own_prefix: str
    """What it puts in front of our own tools' names."""
    edits_exactly: bool = False
    """Its editor writes what the call says. Others may correct the call, or run a formatter."""


DIALECTS: Mapping[str, Dialect] = {
    "claude-code": Dialect(
        {
            **_COMMON,
            "PostToolUseFailure": "after",
            "PostToolBatch": "batch_end",
            "SessionEnd": "session_end",
        },
        {
            **dict.fromkeys(("Bash", "PowerShell"), COMMAND),
            **dict.fromkeys(("Edit", "MultiEdit", "NotebookEdit"), _EDIT),
            "Write": _WRITE,
        },
        "mcp__.*",
        "mcp__counterfoil__",
        edits_exactly=True,
    ),
    "codex": Dialect(
        {**_COMMON, "Interrupt": "session_end", "SessionEnd": "session_end"},
        {"Bash": COMMAND, "apply_patch": _EDIT},
        "mcp__.*",
        "mcp__counterfoil__",
    ),
    "gemini": Dialect(
        {
            "SessionStart": "start",
            "BeforeAgent": "prompt",
            "BeforeTool": "before",
            "AfterTool": "after",
            "AfterAgent": "turn_end",
            "SessionEnd": "session_end",
        },
        {"run_shell_command": COMMAND, "replace": _EDIT, "write_file": _WRITE},
        "mcp_.*",
        "mcp_counterfoil_",
    ),
    # Our plugin words opencode's events as Claude Code does.
    "opencode": Dialect(
        _COMMON,
        {
            "bash": COMMAND,
            **dict.fromkeys(("edit", "multiedit", "patch", "apply_patch"), _EDIT),
            "write": _WRITE,
        },
        "(?!plan_).+_.+",
        "counterfoil_",
    ),
    "cursor": Dialect(
        {
            "sessionStart": "start",
            "beforeSubmitPrompt": "prompt",
            "preToolUse": "before",
            "postToolUse": "after",
            "postToolUseFailure": "after",
            "stop": "turn_end",
            "sessionEnd": "session_end",
        },
        {"Shell": COMMAND, "Write": _WRITE, "Delete": _DELETE},
        "MCP:.*",
        # It does not say which server a tool is from.
        "MCP:(?=(plan_rollback|rollback|show|list_runs|list_effects|open_review)$)",
    ),
    "vscode": Dialect(
        _COMMON,
        {
            **dict.fromkeys(("run_in_terminal", "runTerminalCommand", "run_task"), COMMAND),
            **dict.fromkeys(("create_file", "createFile", "create_directory"), _WRITE),
            **dict.fromkeys(("replace_string_in_file", "multi_replace_string_in_file"), _EDIT),
            **dict.fromkeys(("insert_edit_into_file", "apply_patch", "editFiles"), _EDIT),
            "edit_notebook_file": _EDIT,
            "deleteFile": _DELETE,
        },
        "mcp_.*",
        "mcp_counterfoil_",
    ),
}
