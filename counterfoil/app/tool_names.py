"""Checking the tools that a configuration names. A misspelt one would guard nothing."""

import fnmatch
from collections.abc import Sequence
from difflib import get_close_matches

from counterfoil import config
from counterfoil.engine.policy import invariants
from counterfoil.engine.policy.evaluation import judged_tools
from counterfoil.registry.catalogue import Catalogue
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.support.errors import Failure, did_you_mean, misconfigured

LEDGER_TOOL_NAMES = (
    *("begin_run", "checkpoint", "end_run", "stage_draft", "commit_draft", "discard_draft"),
    *("list_drafts", "plan_rollback", "rollback", "reconcile", "open_review", "list_runs"),
    *("list_effects", "show"),
)
"""The names in `server.ledger_tools`, which a person's command should not have to import."""
_FOR_DRAFTS = ("stage_draft", "commit_draft", "discard_draft", "list_drafts", "reconcile")


def left_out_when_lean(opened: Sequence[tuple[str, LoadedBackend]]) -> list[str]:
    """Return the tools that a client with hooks has no use for. `opened` has each plugin's name.

    Its own tools edit files, and its prompts begin runs.
    """
    for_files = [tool.name for name, backend in opened if name == "files" for tool in backend.tools]
    has_others = any(name not in ("files", "capture") for name, _ in opened)
    return [*for_files, "begin_run", "checkpoint", "end_run", *(() if has_others else _FOR_DRAFTS)]


def check_tool_names(catalogue: Catalogue, settings: config.Config) -> None:
    """Refuse a rule, budget, invariant or `hide_tools` entry whose tool is plainly a mistake."""
    rules, origin = settings.general, str(settings.path)
    judged = judged_tools(catalogue)
    every = [*catalogue.names(), *LEDGER_TOOL_NAMES]

    def refuse_if_misspelt(place: str, glob: str, names: list[str]) -> None:
        # A name that resembles none here may belong to a backend that another server configures.
        if not fnmatch.filter(names, glob) and get_close_matches(glob, names, 1, 0.8):
            problem, advice = f"no tool matches '{glob}'", did_you_mean(glob, names)
            raise misconfigured(origin, place, problem, advice)

    for place, glob in rules.tool_globs():
        if not catalogue.may_match_later(glob):
            if not fnmatch.filter(judged, glob) and fnmatch.filter(every, glob):
                problem = f"policy judges writes, and '{glob}' matches none"
                raise misconfigured(origin, place, problem, "See hide_tools.")
            refuse_if_misspelt(place, glob, judged)
    for number, glob in enumerate(rules.hide_tools, 1):
        if not catalogue.may_match_later(glob):
            refuse_if_misspelt(f"hide_tools[{number}]", glob, every)
    for number, invariant in enumerate(rules.invariants, 1):
        try:
            if not catalogue.may_discover(invariant.read.tool):
                invariants.read_of(catalogue, invariant)
        except Failure as failure:
            place = f"invariants[{number}].read"
            raise misconfigured(origin, place, failure.message.rstrip("."), failure.hint) from None
