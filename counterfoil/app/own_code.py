"""Protecting the places that Counterfoil imports from, so that an agent cannot plant code there."""

import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import distributions
from importlib.util import find_spec
from pkgutil import iter_modules

from counterfoil.registry import command_code, plugins
from counterfoil.registry.workspace import Code, Workspace
from counterfoil.support import scripts
from counterfoil.support.paths import real_path, within
from counterfoil.support.programs import Programs

USER = "Counterfoil"


def guard(workspace: Workspace) -> None:
    """Protect all that this Python imports from, now or when Counterfoil is next started."""
    installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    if site.ENABLE_USER_SITE:
        installed.append(site.getusersitepackages())
    installed += (entry for entry in sys.path if entry.endswith(("-packages", ".zip")))

    def is_elsewhere(path: str) -> bool:
        return not any(within(path, folder) for folder in installed)

    other_folders = list(filter(is_elsewhere, map(os.path.abspath, sys.path)))
    reachable = filter(workspace.root_of, map(real_path, other_folders))
    workspace.guard(
        USER,
        [
            *map(Code, (*installed, sysconfig.get_path("scripts"))),
            *command_code.installation_of(sys.executable),
            *map(Code, filter(os.path.isfile, sys.argv[:1])),
            *(Code(folder, is_search_folder=True) for folder in other_folders),
            *map(Code, filter(is_elsewhere, _modules())),
            *(Code(path) for folder in reachable for path in _libraries_in(folder, installed)),
            *_found_first_by_dash_m(),
        ],
    )
    command_code.guard_search_path(workspace, Programs(workspace.environment, workspace.roots))


def _modules() -> Iterator[str]:
    """Yield the paths of the loaded top-level modules and of the backends' packages.

    A package that is installed as editable can be anywhere.
    """
    backends = {point.module.partition(".")[0] for point in plugins.installed().values()}
    specs = [
        getattr(module, "__spec__", None)
        for name, module in list(sys.modules.items())
        if "." not in name
    ]
    for spec in filter(None, (*specs, *map(find_spec, backends - sys.modules.keys()))):
        yield from spec.submodule_search_locations or [spec.origin] * spec.has_location


def _libraries_in(folder: str, installed: list[str]) -> Iterator[str]:
    """Yield the modules that were installed into a search folder, or would hide installed ones.

    Some libraries are imported only at their first use, so they are not among the loaded modules.
    """
    libraries = {module.name for module in iter_modules(installed)}
    for distribution in distributions(path=[folder]):
        libraries.update(re.findall(r"(?m)^\w+", distribution.read_text("RECORD") or ""))
    with suppress(OSError):
        for name in os.listdir(folder):
            stem, dot, _ = name.partition(".")
            if stem in libraries and (not dot or name.endswith(scripts.PYTHON)):
                yield os.path.join(folder, name)


def _found_first_by_dash_m() -> Iterator[Code]:
    """Yield the paths in the current folder that `python -m counterfoil` would run first."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    if spec and spec.name == "counterfoil.__main__" and not sys.flags.safe_path:
        yield from (Code(os.path.abspath(f"counterfoil{end}")) for end in ("", ".py", ".pyc"))
