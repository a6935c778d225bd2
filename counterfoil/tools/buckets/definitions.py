"""The five tools, and the checks of their arguments that a schema cannot make."""

from typing import Any

from counterfoil.backend import (
    Attaches,
    EffectClass,
    Example,
    ExampleCall,
    Failure,
    JsonObject,
    Profile,
    Tool,
    parameter,
    parameters,
)

MAX_DELETED_OBJECTS = 10_000
_MAX_KEY_BYTES = 1024
_MAX_UPLOAD_BYTES = 5 * 1024**3
_KEY = parameter("string", minLength=1, maxLength=_MAX_KEY_BYTES)
_TEXTS: JsonObject = {"additionalProperties": {"type": "string", "maxLength": 1024}}
_READ = Profile(EffectClass.READ, destructive=False, idempotent=True)
_WRITE = Profile(
    EffectClass.REVERSIBLE,
    "restoring the earlier version, or a saved copy",
    "the object is read back",
)
_SCHEMAS = {
    "s3_list": parameters(
        prefix=parameter("string", "Such as reports/2024/."),
        recursive=parameter("boolean", "List every key, and no folders."),
        limit=parameter("integer", minimum=1, maximum=1000),
        cursor=parameter("string"),
    ),
    "s3_get": parameters(
        {"key": _KEY}, offset=parameter("integer", "The `next_offset` of a long text.", minimum=0)
    ),
    "s3_put": parameters(
        {"key": _KEY},
        content=parameter("string", "The object's text.", minLength=0),
        file=parameter("string", "Or the path of a file to upload."),
        content_type=parameter("string", "By default, from the key's ending.", maxLength=255),
        metadata=parameter("object", **_TEXTS),
        tags=parameter("object", maxProperties=10, **_TEXTS),
    ),
    "s3_copy": parameters({"source": _KEY, "key": {**_KEY, "description": "The new key."}}),
    "s3_delete": parameters(
        key=_KEY,
        prefix=parameter("string", "Or every key that starts with this. End a folder with /."),
        dry_run=parameter("boolean", "Only count what would be deleted."),
    ),
}


def tools_for(name: str) -> list[Tool]:
    """Build the tools of the bucket that the configuration calls `name`."""
    folder = "counterfoil-drill/"
    first, second = f"{folder}a.txt", f"{folder}b.txt"
    listing = ExampleCall(tool="s3_list", arguments={"bucket": name, "prefix": folder})
    put = {"bucket": name, "key": first, "content": "drill"}

    def example(arguments: JsonObject, *given: JsonObject) -> Example:
        return Example.model_validate(
            {
                "given": [{"tool": "s3_put", "arguments": each} for each in given],
                "arguments": {"bucket": name, **arguments},
                "read": listing,
                "compare": "result.objects.map(each, [each.key, each.size])",
            }
        )

    def tool(tool: str, description: str, profile: Profile, **more: Any) -> Tool:
        return Tool(tool, description, _SCHEMAS[tool], profile, chosen_by=("bucket", name), **more)

    return [
        tool("s3_list", "List a bucket's objects and folders, a page at a time.", _READ),
        tool("s3_get", "Read an object's text, content type, metadata and tags.", _READ),
        tool(
            "s3_put",
            "Create an object, or replace it with its metadata and tags.",
            _WRITE,
            example=example(put),
            attaches=Attaches("file", _MAX_UPLOAD_BYTES),
        ),
        tool(
            "s3_copy",
            "Copy an object within its bucket, with its metadata and tags.",
            _WRITE,
            example=example({"source": first, "key": second}, put),
        ),
        tool(
            "s3_delete",
            "Delete an object, or all those under a prefix.",
            _WRITE,
            example=example({"key": first}, put),
            dry_run_argument="dry_run",
        ),
    ]


def one_of(arguments: JsonObject, first: str, second: str) -> str:
    """Return the name of whichever argument is given. Raises unless that is exactly one."""
    if (first in arguments) == (second in arguments):
        raise Failure("invalid_arguments", f"Give either `{first}` or `{second}`.")
    return first if first in arguments else second


def checked_key(key: str) -> str:
    """Refuse a key that some servers would take for another key, even in another bucket."""
    # Some take a backslash for a slash.
    if not {"", ".", ".."}.isdisjoint(key.removesuffix("/").replace("\\", "/").split("/")):
        raise Failure(
            "invalid_arguments",
            f"The key {key!r} starts with /, or has a part that is empty, . or ..",
            hint="A key is like reports/2024/q3.csv, without the bucket's name.",
        )
    if len(key.encode()) > _MAX_KEY_BYTES:
        raise Failure("invalid_arguments", f"A key can have at most {_MAX_KEY_BYTES:,} bytes.")
    return key


def checked_prefix(prefix: str) -> str:
    """Check a prefix's folders as a key. Its last part may be the start of any name."""
    if folders := prefix[: max(prefix.rfind("/"), prefix.rfind("\\")) + 1].removesuffix("\\"):
        checked_key(folders)
    return prefix
