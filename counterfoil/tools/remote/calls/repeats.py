"""Deciding which writes make a repeated remote call a new change instead of a duplicate.

A call that sets or names a resource is made again after a write to, in or around that path. A post
under a record is made again after a write in that record. A post to a top-level collection is made
again after a DELETE there or, if it is irreversible or idempotent, after any write there. A DELETE
is also made again after another in its collection.
"""

import re

from counterfoil.registry.tool import EffectClass
from counterfoil.tools.remote.declarations.model import DeclaredTool
from counterfoil.tools.remote.state.record import Part

_API_PREFIX = re.compile(r"|api|rest|v\d[\w.]*|\d+\.\d+|\d{4}-\d\d(-\d\d)?")
"""A path segment that does not name an object, such as an API version."""


def bears_on(target: str, tool: DeclaredTool, part: Part) -> tuple[str, ...]:
    """Return the keys for `Relations.bears_on`."""
    request, path = part.request, part.request.subject.strip("/")
    parent = path.rpartition("/")[0]
    # These keys are separate from the paths, so that an addition can be repeated after a deletion
    # in its collection, but not after an update.
    members = f"{target}#members"
    if request.removes and parent:
        return (f"{members}/{parent}",)
    if tool.resource is not None or request.sets or part.look:
        return ()
    if not path:
        return (target,)
    if not _API_PREFIX.fullmatch(parent.rpartition("/")[2]):
        # An action on an object, such as /flags/7/enable, which /flags/7/disable reverses.
        return (f"{target}/{parent}",)
    if tool.idempotent or tool.effect_class is EffectClass.IRREVERSIBLE:
        return (f"{target}/{path}",)
    # Each addition creates its own object, so a replayed workflow must not make any of them twice.
    return (f"{members}/{path}/{part.id}",)
