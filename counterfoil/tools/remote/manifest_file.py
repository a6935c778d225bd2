"""Finding and reading the file that a service's `manifest` names."""

import os
import re
import tomllib
from pathlib import Path

from counterfoil.registry.contract import Section
from counterfoil.registry.errors import did_you_mean
from counterfoil.registry.settings import misconfigured

MAX_MANIFEST_BYTES = 4 * 1024 * 1024


def locate(named: str, section: Section, bundled: Path) -> Path:
    """A bare word is a bundled manifest, `bundled/WORD.toml`. Anything else is a path."""
    if not named.isprintable():
        hint = "Put a Windows path in single quotes: 'C:\\work\\tools.toml'."
        raise misconfigured(section.origin, f"{section.name}.manifest", "it is not a path", hint)
    if not re.fullmatch(r"[\w-]+", named):
        return section.folder / os.path.expanduser(named)
    if not (path := bundled / f"{named}.toml").is_file():
        advice = did_you_mean(named, (each.stem for each in bundled.glob("*.toml")))
        hint = f"{advice} For a file of that name, write './{named}'.".lstrip()
        problem = f"no manifest named '{named}' is bundled"
        raise misconfigured(section.origin, f"{section.name}.manifest", problem, hint)
    return path


def read(path: Path) -> Section:
    try:
        if path.stat().st_size > MAX_MANIFEST_BYTES:
            raise misconfigured(str(path), "", "it is larger than 4 MiB")
        return Section("", tomllib.loads(path.read_text("utf-8-sig")), path.parent, str(path))
    except OSError as error:
        raise misconfigured(str(path), "", error.strerror or str(error)) from None
    except UnicodeError:
        raise misconfigured(str(path), "", "it is not UTF-8 text", "Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise misconfigured(str(path), "", f"it is not valid TOML: {error}") from None
