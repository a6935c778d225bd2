"""What models and clients do to arguments, and what they mean by it.

Each rule applies only where there is one thing that could be meant. Anything else is left as it
came, for the schema to refuse.
"""

import json
import re
from collections.abc import Container
from contextlib import suppress

from counterfoil.support.json_size import Meter
from counterfoil.support.values import Json, JsonObject

_ADDED_BY_CLIENTS = frozenset(
    {
        "_meta",
        "random_string",  # Cursor
        "task_progress",  # Cline
        "toolCallId",  # n8n
        "tool_call_id",
        "wait_for_previous",  # Gemini CLI
    }
)
_ADDED_WITH_CALL_ID = _ADDED_BY_CLIENTS | {"action", "chatInput", "sessionId", "tool"}
"""n8n adds these too. From any other client, they could be an option that a model meant."""

_DOCUMENTS = frozenset({"content", "contents", "data", "json", "notes", "payload", "value"})
"""The names of text arguments that can hold JSON. A path, a name or an address cannot."""
_WRAPPED = frozenset({"text", "content", "$from"})
_WRAPPING = _WRAPPED | {"type", "annotations", "_meta", "mimeType", "encoding", "path"}
"""The fields of an object that stands for some other text, and is not itself the document."""

_BLANKS: tuple[Json, ...] = ("", "null", [], [""], {})
_KINDS = {
    bool: "boolean",
    dict: "object",
    float: "number",
    int: "integer",
    list: "array",
    str: "string",
    type(None): "null",
}
_BRACKETED = re.compile(r"\s*(\[\s*[\"'{]|\[.*\]\s*$)", re.DOTALL)
_GROUP = re.compile(r'"[^"]*"|\{[^{}]*\}')


def without_clients_fields(arguments: JsonObject, declared: Container[str]) -> dict[str, Json]:
    """Drop the fields that some clients add to every call, unless the tool has one of that name."""
    added = _ADDED_WITH_CALL_ID if "toolCallId" in arguments else _ADDED_BY_CLIENTS
    return {k: v for k, v in arguments.items() if k not in added or k in declared}


def is_blank(value: Json) -> bool:
    """Whether a value is one that models give for an option that they do not want."""
    return value is None or value in _BLANKS


def selects_nothing(value: Json, schema: JsonObject) -> bool:
    """Whether a blank is a list or an object that has to have something in it.

    It may be a selection that came out empty. To leave it out could then select everything.
    """
    least = "minItems" if isinstance(value, list) else "minProperties"
    return isinstance(value, list | dict) and bool(form_for(value, schema).get(least))


def reshaped(value: Json, schema: JsonObject, name: str | int, parsed: Meter) -> Json:
    """Give a value the type that its schema wants, if it has another and its meaning is plain."""
    wanted = _kinds_of(schema)
    if not wanted or _kind(value) in wanted:
        return value
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            parsed.add(value.encode())
            decoded = json.loads(value)
            if _kind(decoded) in wanted:
                return decoded
            if isinstance(decoded, dict | list):
                value = decoded
    if "string" in wanted and name in _DOCUMENTS and _is_document(value):
        with suppress(ValueError, RecursionError):
            return json.dumps(value, ensure_ascii=False, allow_nan=False, indent=2) + "\n"
    return [value] if "array" in wanted and _is_one_item(value) else value


def form_for(value: Json, schema: JsonObject) -> JsonObject:
    """Return the alternative of a schema that is for this type of value, if there is just one."""
    forms = [form for form in _forms_of(schema) if _kind(value) in _kinds_of(form)]
    return forms[0] if len(forms) == 1 and "type" not in schema else schema


def _kind(value: Json) -> str | None:
    return "integer" if isinstance(value, float) and value.is_integer() else _KINDS.get(type(value))


def _forms_of(schema: JsonObject) -> list[JsonObject]:
    forms = schema.get("anyOf") or schema.get("oneOf") or ()
    return [form if isinstance(form, dict) else {} for form in forms]


def _kinds_of(schema: JsonObject) -> set[str]:
    """Return the types that a schema takes. The set is empty if the schema does not say."""
    if named := schema.get("type"):
        kinds = {named} if isinstance(named, str) else set(named)
        return kinds | {"integer"} if "number" in kinds else kinds
    of_forms = [_kinds_of(form) for form in _forms_of(schema)]
    return set().union(*of_forms) if all(of_forms) else set()


def _is_document(value: Json) -> bool:
    if isinstance(value, list):
        # A list of strings could as well be the lines of a text.
        return any(not isinstance(item, str) and not _is_wrapper(item) for item in value)
    return isinstance(value, dict) and bool(value) and not _is_wrapper(value)


def _is_wrapper(value: Json) -> bool:
    return isinstance(value, dict) and value.keys() <= _WRAPPING and not _WRAPPED.isdisjoint(value)


def _is_one_item(value: Json) -> bool:
    """Whether a value is surely one item of a list, and not a list that was written badly."""
    if not isinstance(value, str):
        return value is not None
    if value in _BLANKS or _BRACKETED.match(value):
        return False
    return not re.search(r"[,\n]", _GROUP.sub("", value))
