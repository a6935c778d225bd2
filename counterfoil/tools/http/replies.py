"""Converting an HTTP response to a `Reply`, with a verdict on whether the request took effect."""

import json
import math
import re

import httpx

from counterfoil.registry.contract import Verdict
from counterfoil.support.values import Json, clip
from counterfoil.tools.remote.service import rate_limits
from counterfoil.tools.remote.service.secrets import TOO_DEEP, Secrets, names_a_credential
from counterfoil.tools.remote.service.transport import Reply
from counterfoil.tools.remote.values import reply_size, templates

# These do not prove a refusal. A service may send 302 or 303 after doing the work, and a proxy
# sends 408 or 499 when it has stopped waiting.
_PROVES_NOTHING = (302, 303, 408, 499)
_TRANSIENT = (408, 425, 429, 499, 500, 502, 503, 504)


def reply_of(
    response: httpx.Response, content: bytearray, secrets: Secrets, limit_bytes: float
) -> Reply:
    """Convert a response whose whole body is `content`, removing credentials."""
    status = response.status_code
    try:
        body = secrets.data(_body(content, response.encoding or "utf-8", limit_bytes))
    except reply_size.TooManyValues as error:
        return unreadable(response, str(error))
    except RecursionError:
        return unreadable(response, TOO_DEEP)
    headers = {k: v for k, v in response.headers.items() if not names_a_credential(k)}
    evidence, error_text = f"answered {status}", ""
    if response.is_redirect:
        evidence += f", a redirect to {clip(secrets.clean_text(headers.get('location', '')), 200)}"
    elif not response.is_success and body is not None:
        # Remove credentials before clipping, so that no piece of one is left at the cut.
        error_text = clip(" ".join(secrets.clean_text(templates.text_of(body)).split()), 400)
        evidence += f": {error_text}"
    asked = rate_limits.retry_after(headers)
    transient = status in _TRANSIENT or (asked is not None and status == 409)
    tag = secrets.data(headers.get("etag")) if response.is_success else None
    if tag and tag.startswith("W/") and response.request.method not in ("GET", "HEAD"):
        # Frameworks derive a weak ETag from the reply's bytes, so it is not the object's version.
        tag = None
    return Reply(
        _verdict(status),
        evidence,
        {"status": status, "headers": secrets.data(headers), "body": body},
        error_text=error_text,
        unauthorized=status == 401,
        missing=status in (404, 410),
        # A 200 may as well be a proxy's login page.
        accepted=200 < status < 300,
        unfinished=status == 202,
        retry_after_seconds=(asked or 0) if transient else None,
        version=tag,
        next_address=secrets.data(_next_address(response)),
        total=_total(response),
    )


def _next_address(response: httpx.Response) -> str | None:
    links = response.links.values()
    return next((link["url"] for link in links if "next" in link.get("rel", "").split()), None)


def _total(response: httpx.Response) -> int | None:
    """Return `X-Total-Count`, unless the service links its pages and so needs no counting."""
    count = response.headers.get("x-total-count", "")
    linked = {"prev", "first", "last"} & response.links.keys()
    return int(count) if re.fullmatch(r"[0-9]{1,15}", count) and not linked else None


def unreadable(response: httpx.Response, why: str, *, transient: bool = False) -> Reply:
    """Build the reply for a response whose status arrived but whose body cannot be used.

    With `transient`, the body broke off and a retry may help. Otherwise it is too large.
    """
    verdict = _verdict(response.status_code)
    return Reply(
        Verdict.REJECTED if verdict is Verdict.REJECTED else Verdict.UNKNOWN,
        f"answered {response.status_code}, but its reply {why}",
        accepted=response.is_success,
        unauthorized=response.status_code == 401,
        unfinished=response.status_code == 202,
        too_large=not transient,
        retry_after_seconds=0 if transient else None,
    )


def _verdict(status: int) -> Verdict:
    if 200 <= status < 300:
        return Verdict.APPLIED
    return (
        Verdict.REJECTED
        if 300 <= status < 500 and status not in _PROVES_NOTHING
        else Verdict.UNKNOWN
    )


def _body(content: bytearray, encoding: str, limit_bytes: float) -> Json:
    """Parse a body as JSON if possible, whatever its content type, and otherwise as text."""
    if not content:
        return None
    try:
        text = content.decode(json.detect_encoding(content), "surrogatepass")
        return reply_size.loads(text, limit_bytes, parse_constant=str, parse_float=_number)
    except ValueError:
        return content.decode(encoding, errors="replace")


def _number(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text
