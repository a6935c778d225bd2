"""Recognising, by name, the files that can make a coding client or a login run something.

A `parts` argument is a path split into its names, in lower case.
"""

from collections.abc import Sequence

FOLDERS = (
    *(".claude", ".codex", ".gemini", ".opencode", ".cursor", ".copilot", ".agents"),
    *(".vscode", ".devcontainer"),
)
FILES = ("opencode.json", "opencode.jsonc", ".devcontainer.json", ".mcp.json")
LEADING_NAMES = (*FOLDERS, *FILES, ".github")
"""The names in a project that a client starts from."""
EXTENDING = ("agents", "agent", "commands", "command", "skills", "skill", "hooks", "plugins")
"""Client folders in which even a Markdown file can name a command or a hook."""
COMMAND_LISTS = (
    *(".mcp.json", "opencode.json", "opencode.jsonc", ".github/hooks"),
    *(".claude/settings.json", ".claude/settings.local.json", ".gemini/settings.json"),
    *(".codex/config.toml", ".codex/hooks.json", ".cursor/hooks.json", ".cursor/mcp.json"),
    ".vscode/mcp.json",
)
"""The files (and one folder of files) that list commands which a client runs without asking."""
START_UP = (
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_aliases", ".zshenv"),
    *(".zshrc", ".zprofile", ".zlogin", ".ssh/config", ".ssh/config.d", ".ssh/rc"),
    *(".gnupg/gpg.conf", ".gnupg/gpg-agent.conf", ".config/fish", ".config/autostart"),
    *(".config/environment.d", ".config/systemd", ".config/mimeapps.list", ".npmrc"),
    *(".local/share/applications", ".local/share/dbus-1", "Library/LaunchAgents"),
    *("Documents/PowerShell", "Documents/WindowsPowerShell"),
    "AppData/Roaming/Microsoft/Windows/Start Menu/Programs/Startup",
)
"""Paths in the home folder that a shell, ssh, gpg or the desktop loads when it starts."""
_OF_APPLICATIONS = (
    *("Claude/claude_desktop_config.json", "Code/User/mcp.json", "Code/User/settings.json"),
    *("Code - Insiders/User/mcp.json", "Code - Insiders/User/settings.json"),
    "Cursor/User/settings.json",
)
DEEP_IN_HOME = (
    *(".config/git/credentials", ".local/share/opencode/auth.json"),
    *(
        f"{folder}/{name}"
        for folder in (".config", "Library/Application Support", "AppData/Roaming")
        for name in _OF_APPLICATIONS
    ),
)
"""Files with credentials that only the home folder has."""
DOCUMENTS = (".md", ".mdc", ".txt", ".log", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf")

_ALSO_EXTENDING = ("plugin", "modes", "mode", "extensions", "chatmodes")
_WITH_PROGRAMS = (
    *("tools", "tool", "policies", "rules", "scripts", "bin", "local", "node_modules"),
    *("shell-snapshots", "session-env"),
)
_IN_GITHUB = (*EXTENDING, *_ALSO_EXTENDING, "copilot", "mcp.json", "lsp.json")
_HARMLESS = ("extensions.json", ".gitignore", ".gitkeep", "cspell.json", ".code-snippets")
_EDITORS = ("code", "code - insiders", "cursor")
_IN_PROFILE = ("settings.json", "tasks.json", "keybindings.json", "mcp.json", "prompts", "profiles")
_LEADING = {*FOLDERS, *_EDITORS, ".github", ".config"}
_SAMPLE_ENDINGS = [
    (*inner, "settings.json") for inner in ((), ("hooks",), ("opencode",), ("user",))
]
_SETTINGS = (".toml", ".env", ".cfg", ".ini", ".inc", ".local")
WITH_CREDENTIALS = (
    *(".mcp.json", ".claude.json", "claude_desktop_config.json", "opencode.json", "opencode.jsonc"),
    *(".gitconfig", ".git-credentials", ".gitmodules", ".lfsconfig"),
)


def is_near(parts: Sequence[str]) -> bool:
    """Whether a folder's own path can affect what `can_run` says about the files inside it."""
    return any(can_run([*parts, *more]) for more in _SAMPLE_ENDINGS)


def can_run(parts: Sequence[str], *, is_link: bool = False) -> bool:
    """Whether a file at this path can make a coding client run something."""
    if runs_by_name(parts[-1]) or (is_link and is_near(parts)):
        return True
    return is_in_a_clients_folder(parts) and any(
        name in _LEADING and _is_loaded_from(name, parts[at + 1 :])
        for at, name in enumerate(parts[:-1])
    )


def runs_by_name(name: str) -> bool:
    """Whether a file of this name can make a client run something, in whatever folder it is."""
    return name in FILES or name.endswith(".code-workspace")


def is_in_a_clients_folder(parts: Sequence[str]) -> bool:
    return not _LEADING.isdisjoint(parts[:-1])


def _is_loaded_from(folder: str, rest: Sequence[str]) -> bool:
    """Whether a client loads the path `rest` inside its configuration folder `folder`."""
    first, name = rest[0], rest[-1]
    if folder == ".config":
        return first == "opencode" and len(rest) > 1 and _is_loaded_from(".opencode", rest[1:])
    if folder in _EDITORS:
        return first == "user" and len(rest) > 1 and rest[1] in _IN_PROFILE
    if folder == ".github" and first not in _IN_GITHUB:
        return False
    if name == "readme.md":
        # In these folders every Markdown file defines an agent or a command.
        return first.startswith(("agent", "command"))
    if first in EXTENDING or first in _ALSO_EXTENDING:
        return True
    # Other folders hold plans, memories and whole working copies, which are not run.
    is_loaded = len(rest) == 1 or first in _WITH_PROGRAMS or folder in (".github", ".devcontainer")
    return is_loaded and not name.endswith((*DOCUMENTS, *_HARMLESS))


def may_hold_credentials(parts: Sequence[str]) -> bool:
    """Whether the path names a file of git's or of a client's that often holds a secret."""
    name, folder = parts[-1], parts[-2] if len(parts) > 1 else ""
    if name.startswith(WITH_CREDENTIALS):
        return True
    if ".git" in parts:
        # A reflog quotes the address that was given to `git pull`.
        return name.startswith(("config", "fetch_head")) or "logs" in parts[parts.index(".git") :]
    if folder == "git":
        return name in ("config", "credentials")
    if folder in (".vscode", ".github") or (folder == "user" and parts[-3] in _EDITORS):
        return name.startswith("mcp.json") or (name == "settings.json" and folder != ".github")
    is_clients = folder in FOLDERS or (folder == "opencode" and parts[-3] in (".config", "share"))
    is_settings = ".json" in name or name.endswith((".toml", ".env"))
    return is_clients and is_settings and not name.startswith("package")


def is_for_settings(parts: Sequence[str]) -> bool:
    """Whether `may_hold_credentials` takes more names in a folder than `WITH_CREDENTIALS`."""
    return ".git" in parts or parts[-1] in (*FOLDERS, ".github", "git", "user", "opencode")


def could_be_settings(name: str) -> bool:
    """Whether a name is a usual one for settings, for when it is too late to look at the links."""
    is_telling = "git" in name or "conf" in name or ".json" in name
    return is_telling or "." not in name[1:] or name.endswith(_SETTINGS)
