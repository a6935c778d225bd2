"""Where each client keeps the list of its servers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

CLIENTS = {
    "claude-desktop": "Claude Desktop",
    "claude-code": "Claude Code",
    "codex": "Codex",
    "gemini": "Gemini CLI",
    "opencode": "opencode",
    "cursor": "Cursor",
    "vscode": "VS Code",
}
_DESKTOP = "Claude/claude_desktop_config.json"
_PORTABLE = (".mcp.json", "mcp-config.json")


@dataclass(frozen=True)
class Machine:
    """What decides where a user's clients keep their files."""

    platform: str
    """As `sys.platform` spells it."""
    home: Path
    environment: Mapping[str, str]

    def folder(self, variable: str, otherwise: str) -> Path:
        """Return the folder that a variable names, or else `otherwise` in the home folder."""
        return Path(self.environment.get(variable) or self.home / otherwise)

    @property
    def settings(self) -> Path:
        """The folder in which desktop applications keep their settings."""
        if self.platform == "darwin":
            return self.home / "Library/Application Support"
        if self.platform == "win32":
            return self.folder("APPDATA", "AppData/Roaming")
        return self.folder("XDG_CONFIG_HOME", ".config")


def file_of(client: str, machine: Machine) -> Path:
    """Return the path of a client's user-level configuration file, which may not exist."""
    if client == "claude-code":
        return machine.folder("CLAUDE_CONFIG_DIR", "") / ".claude.json"
    if client == "codex":
        return machine.folder("CODEX_HOME", ".codex") / "config.toml"
    if client == "gemini":
        return machine.folder("GEMINI_CLI_HOME", "") / ".gemini/settings.json"
    if client == "opencode":
        plain = machine.folder("XDG_CONFIG_HOME", ".config") / "opencode/opencode.json"
        return commented if (commented := plain.with_suffix(".jsonc")).exists() else plain
    if client == "cursor":
        return machine.home / ".cursor/mcp.json"
    if client == "vscode":
        return machine.settings / "Code/User/mcp.json"
    usual = machine.settings / _DESKTOP
    if machine.platform != "win32":
        return usual
    # The Windows installer gives the app a roaming folder of its own, which it reads first.
    packages = machine.folder("LOCALAPPDATA", "AppData/Local") / "Packages"
    private = [app / "LocalCache/Roaming" / _DESKTOP for app in sorted(packages.glob("Claude_*"))]
    return next((path for path in (*private, usual) if path.exists()), (*private, usual)[0])


def key_of(client: str, file: Path) -> str:
    """Return the key under which this file lists its servers."""
    if client in ("codex", "opencode"):
        return "mcp_servers" if client == "codex" else "mcp"
    return "servers" if client == "vscode" and file.name not in _PORTABLE else "mcpServers"


def present(machine: Machine) -> list[str]:
    """List the clients that have been run on this machine."""
    files = {client: file_of(client, machine) for client in CLIENTS}
    return [
        client
        for client, file in files.items()
        if file.exists() or (client != "claude-code" and file.parent.is_dir())
    ]
