"""Reading a person's paths and globs as a shell user means them."""

import glob
import os
from collections.abc import Sequence

from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.projects import Project
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.resources import Resource, ResourceIndex
from counterfoil.support.errors import Failure
from counterfoil.support.letter_case import name_on_disk
from counterfoil.support.paths import real_path, within
from counterfoil.support.values import encodable


def full_path(tx: LedgerTransaction, given: str, folder: str) -> str:
    """Return a path as a resource's key spells it. A link at its end is not followed.

    A relative path starts at `folder`, or at the root of the project in focus if that does not
    hold the folder.
    """
    if not given or "\0" in given:
        raise Failure("invalid_arguments", "A path cannot be empty, or hold a NUL.")
    roots = _roots(tx)
    start = roots[0] if tx.focus.projects and roots and not _is_inside(folder, roots) else folder
    parent, name = os.path.split(os.path.abspath(os.path.join(start, os.path.expanduser(given))))
    path = os.path.join(parent := real_path(parent), name_on_disk(parent, name))
    # A project may be reached through a link.
    path = real if (real := real_path(path)) in roots else path
    return encodable(path.replace(os.sep, "/"))


def patterns(tx: LedgerTransaction, given: Sequence[str], folder: str) -> list[str]:
    """Make relative paths and globs start at `folder`, if that is inside the project.

    An effect's id stays as it is, and so does the name of what is no file, such as a table.
    """
    roots = _roots(tx)
    return [_pattern(tx, text, real_path(folder), roots) for text in given]


def _pattern(tx: LedgerTransaction, text: str, folder: str, roots: Sequence[str]) -> str:
    steps_out = text.replace(os.sep, "/").partition("/")[0] in (".", "..", "~")
    starts_at_root = [folder] == roots or not _is_inside(folder, roots)
    if not (os.path.isabs(text) or steps_out) and (starts_at_root or _names_an_effect(tx, text)):
        return text
    path = full_path(tx, text, folder)
    if ("*" in text or "?" in text) and path.startswith(start := folder.replace(os.sep, "/")):
        path = glob.escape(start) + path.removeprefix(start)
    return text if text[0] not in "*?" and _names_no_file(tx, text, path) else path


def _names_an_effect(tx: LedgerTransaction, text: str) -> bool:
    if kind_of(text) != "effect":
        return False
    try:
        tx.complete(text.partition("#")[0], "effect")
    except Failure as failure:
        return failure.code != "not_found"
    return True


def _names_no_file(tx: LedgerTransaction, name: str, path: str) -> bool:
    """Whether the latest effect that either spelling matches is on something other than a file."""
    if os.path.isabs(name) or name.startswith((".", "~")) or os.path.lexists(path):
        return False
    for effect in tx.effects.newest_first(scope=tx.focus):
        index = ResourceIndex(effect.intent.resources)
        if index.matching(path):
            return False
        if not all(map(is_file, index.matching(name))):
            return True
    return False


def is_file(resource: Resource) -> bool:
    """Whether a resource is a file or a folder, and not, say, a row or a branch."""
    return os.path.isabs(resource.key) and resource.key.endswith(resource.name)


def _roots(tx: LedgerTransaction) -> list[str]:
    def is_meant(project: Project) -> bool:
        return tx.focus.projects is None or project.id in tx.focus.projects

    meant = filter(is_meant, tx.projects.all())
    return list(dict.fromkeys(root for project in meant for root in project.roots))


def _is_inside(folder: str, roots: Sequence[str]) -> bool:
    real = os.path.normcase(real_path(folder))
    return any(within(real, os.path.normcase(root)) for root in roots)
