"""Everything that a backend in another package may import. `docs/backends.md` explains it."""

from counterfoil.registry.contract import (
    AlreadyDone,
    Backend,
    Blobs,
    Call,
    Change,
    Concern,
    LostBlob,
    Outcome,
    Plugin,
    Reading,
    Recorded,
    Relations,
    Undo,
    UnitOfWork,
    Verdict,
)
from counterfoil.registry.errors import Conflict, Left, Stays, check_format
from counterfoil.registry.example import Example, ExampleCall
from counterfoil.registry.findings import Finding
from counterfoil.registry.resources import Resource
from counterfoil.registry.sections import Section, Today, named_entries, parse, still_configured
from counterfoil.registry.tool import Attaches, EffectClass, Profile, Tool, parameter, parameters
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure, misconfigured
from counterfoil.support.settings import Bytes, Seconds, Settings
from counterfoil.support.values import Json, JsonObject

__all__ = [
    "AlreadyDone",
    "Attaches",
    "Backend",
    "Blobs",
    "Bytes",
    "Call",
    "Change",
    "Concern",
    "Conflict",
    "EffectClass",
    "Example",
    "ExampleCall",
    "Failure",
    "Finding",
    "Json",
    "JsonObject",
    "Left",
    "LostBlob",
    "Outcome",
    "Plugin",
    "Profile",
    "Reading",
    "Recorded",
    "Relations",
    "Resource",
    "Seconds",
    "Section",
    "Settings",
    "Stays",
    "Today",
    "Tool",
    "Undo",
    "UnitOfWork",
    "Verdict",
    "Workspace",
    "check_format",
    "misconfigured",
    "named_entries",
    "parameter",
    "parameters",
    "parse",
    "still_configured",
]
