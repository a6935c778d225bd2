"""Converting an MCP tool's result to the `Reply` that expressions, the ledger and agents see."""

import json
import re
from contextlib import suppress

from counterfoil.registry.contract import Reading, Verdict
from counterfoil.support.values import Json, JsonObject, clip
from counterfoil.tools.remote.service.secrets import Secrets
from counterfoil.tools.remote.service.transport import Reply
from counterfoil.tools.remote.values import reply_size

# The errors with which the official SDKs refuse arguments, before they call the tool.
_BAD_ARGUMENTS = re.compile(
    r"(MCP error -32602: )?Input validation error: "
    r"|Error executing tool (\S+): \d+ validation errors? for \2Arguments\n"
)


class NoResult(Exception):
    """A call to an upstream produced no tool result. With `may_retry`, a retry may succeed."""

    def __init__(
        self,
        verdict: Verdict,
        cause: str,
        *,
        may_retry: bool = False,
        too_large: bool = False,
        unauthorized: bool = False,
    ) -> None:
        super().__init__(cause)
        self.verdict = verdict
        self.cause = cause
        """What happened, in words that follow `the upstream`. It may hold a credential."""
        self.may_retry = may_retry
        self.too_large = too_large
        self.unauthorized = unauthorized


def reply_of(
    result: JsonObject, request: JsonObject, secrets: Secrets, limit_bytes: float
) -> Reply:
    """Convert a tool's result, removing credentials.

    Raises `RecursionError` if the result is too deeply nested, and `TooManyValues` if it is too
    large.
    """
    blocks, structured = secrets.data([result["content"], result["structuredContent"]])
    text = "\n".join(filter(None, map(_text_of, blocks)))
    body = _parsed(text, secrets, limit_bytes) if structured is None else structured
    others = [_block_summary(block) for block in blocks if block["type"] != "text"]
    if others and structured is None:
        body = {"text": text, "other_content": others}
    response = {"status": "error" if result["isError"] else "ok", "body": body}
    if result["isError"]:
        error_text = clip(secrets.clean_text(text or json.dumps(body)), 2000)
        missing = "missing" in request and request["missing"] in text
        may_have_acted = request.get("may_act_and_fail") and not _BAD_ARGUMENTS.match(text)
        verdict = Verdict.UNKNOWN if may_have_acted else Verdict.REJECTED
        return Reply(verdict, f"reported an error: {error_text}", response, missing=missing)
    value = body if isinstance(body, dict) else {"result": body}
    if others and structured is None:
        # Return no structure, because some clients would show the model only that, and hide the
        # other content.
        value = {}
    reading = Reading(value, text or json.dumps(body, ensure_ascii=False), blocks=blocks)
    return Reply(Verdict.APPLIED, "answered", response, reading=reading)


def _text_of(block: JsonObject) -> str:
    return str(block.get("text") or block.get("resource", {}).get("text", ""))


def _parsed(text: str, secrets: Secrets, limit_bytes: float) -> Json:
    """Parse text that is a JSON object or list. Any other text is returned as it is."""

    def refuse(constant: str) -> None:
        raise ValueError(constant)

    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            # Clean it again, because JSON escapes may have hidden a credential or half a character.
            return secrets.data(reply_size.loads(text, limit_bytes, parse_constant=refuse))
    return text


def _block_summary(block: JsonObject) -> JsonObject:
    """Describe a content block without its data."""
    facts = {**block, **block.get("resource", {})}
    return {key: facts[key] for key in ("type", "mimeType", "uri", "name") if key in facts}
