"""What a write left in its subject, when a read may already show someone else's later work."""

from counterfoil.registry.values import Json
from counterfoil.tools.remote.record import Part, Snapshot


def is_own(part: Part, now: Snapshot, echo: Json, *, late: bool, verified: bool) -> bool:
    """Whether a read shows the write's own doing. `echo` is the body of the service's yes."""
    if part.left and part.left.version and now.version:
        return now.version == part.left.version
    if late:
        return False
    if part.state == "mismatched":
        # The service may have altered the value, or someone may have replaced it.
        return echo is not None and now.body == echo
    told, fields = Snapshot(True, echo, None), part.request.fields
    return verified or not (told.holds(fields) and now.holds(fields)) or told.same_as(now, fields)


def as_asked(part: Part, now: Snapshot) -> Snapshot | None:
    """The state that a write asked for, with the version that it was given."""
    request, body = part.request, part.request.body
    if request.removes:
        return Snapshot(False, None, None)
    if isinstance(body, dict):
        earlier = part.found.body if part.found and isinstance(part.found.body, dict) else {}
        if request.sets == "whole":
            # A service keeps some fields, such as an id, whatever it is sent.
            kept = now.body.items() if isinstance(now.body, dict) else earlier.items()
            earlier = {name: value for name, value in earlier.items() if (name, value) in kept}
        body = {**earlier, **body}
    elif body is None or request.sets != "whole":
        return part.left or (now if now.body == body else None)
    if now.exists and now.body == body:
        return now
    return Snapshot(True, body, part.left.version if part.left else None)
