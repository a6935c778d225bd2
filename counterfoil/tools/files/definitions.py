"""The names, descriptions and arguments of the file tools, as a model sees them."""

from dataclasses import replace

from counterfoil.registry.tool import READ, EffectClass, Profile, Tool, parameter, parameters

_TEXT = parameter("string")
_PATH = {"path": _TEXT}
_ENDS = {
    "source": _TEXT,
    "destination": parameter("string", "The whole new path, or a folder ending in /."),
}
_OFFSET = parameter("integer", minimum=0)
_ENCODING = parameter("string", "If not UTF-8, as in cp1252.")
_GLOB = parameter("string", maxLength=1000)
_EXCLUDE = parameter("array", items=_GLOB, maxItems=200)
_EDIT = parameters(
    {
        "oldText": parameter("string", "Must match one place, unless replaceAll."),
        "newText": _TEXT,
    },
    replaceAll=parameter("boolean"),
)


def _undone_by(how: str, *, destructive: bool = True, idempotent: bool = False) -> Profile:
    profile = Profile(EffectClass.REVERSIBLE, how, "read back from the disk")
    return replace(profile, destructive=destructive, idempotent=idempotent)


TOOLS = (
    Tool(
        "read_text_file",
        "Read a text file, or some of its lines.",
        parameters(
            _PATH,
            head=parameter("integer", "The first N lines.", minimum=0),
            tail=parameter("integer", "The last N lines.", minimum=0),
            start_line=parameter("integer", "From 1.", minimum=0),
            end_line=parameter("integer", minimum=0),
            encoding=_ENCODING,
            offset={**_OFFSET, "description": "A result's next_offset."},
        ),
        READ,
    ),
    Tool(
        "read_media_file",
        "Read an image, a sound or another binary file.",
        parameters(_PATH),
        READ,
    ),
    Tool(
        "read_multiple_files",
        "Read several text files at once.",
        parameters(
            {"paths": parameter("array", minItems=1, maxItems=1000)},
            encoding=_ENCODING,
            offset=_OFFSET,
        ),
        READ,
    ),
    Tool(
        "list_directory",
        "List a folder, marking each entry [FILE] or [DIR].",
        parameters(_PATH, offset=_OFFSET),
        READ,
    ),
    Tool(
        "list_directory_with_sizes",
        "List a folder with each file's size, and totals.",
        parameters(_PATH, sortBy=parameter("string", enum=["name", "size"]), offset=_OFFSET),
        READ,
    ),
    Tool(
        "directory_tree",
        "List a folder and all below it, as JSON.",
        parameters(_PATH, excludePatterns=_EXCLUDE, offset=_OFFSET),
        READ,
    ),
    Tool(
        "search_files",
        "Find files and folders by a glob relative to path: '*.py' in it, '**/*.py' at any depth.",
        parameters(
            {**_PATH, "pattern": _GLOB},
            excludePatterns=_EXCLUDE,
            offset=_OFFSET,
        ),
        READ,
    ),
    Tool(
        "search_text",
        "Find text in files, like grep. Gives path:line:text. Skips binary and ignored files.",
        parameters(
            {"pattern": parameter("string", minLength=1, maxLength=1000)},
            path=parameter("string", "A folder or file. Default: all."),
            glob={**_GLOB, "description": "As in *.py."},
            regex=parameter("boolean", "Default: plain text."),
            ignore_case=parameter("boolean"),
            context=parameter("integer", "Lines around each.", minimum=0, maximum=100),
            encoding=_ENCODING,
            offset=_OFFSET,
        ),
        READ,
    ),
    Tool("get_file_info", "Give a path's size, times, kind and mode.", parameters(_PATH), READ),
    Tool(
        "list_allowed_directories",
        "List the folders that the file tools may use. Relative paths start at the first.",
        parameters(),
        READ,
    ),
    Tool(
        "write_file",
        "Create a text file or replace all of its contents. Missing folders are created. To "
        "change part of a file, use edit_file.",
        parameters(
            {**_PATH, "content": _TEXT},
            encoding=parameter("string", "Default: the file's own, or UTF-8."),
        ),
        _undone_by("restoring the saved contents around later edits", idempotent=True),
    ),
    Tool(
        "edit_file",
        "Replace pieces of a text file, in order, all or none. Line endings and everything "
        "outside the pieces are kept. Returns a diff.",
        parameters(
            {**_PATH, "edits": parameter("array", items=_EDIT, maxItems=1000)},
            dryRun=parameter("boolean", "Only show the diff."),
            encoding=_ENCODING,
        ),
        _undone_by("restoring the changed lines around later edits"),
        dry_run_argument="dryRun",
    ),
    Tool(
        "create_directory",
        "Create a folder and any missing above it.",
        parameters(_PATH),
        _undone_by("removing the folders if they are empty", destructive=False, idempotent=True),
    ),
    Tool(
        "move_file",
        "Move or rename a file, link or folder.",
        parameters(_ENDS, overwrite=parameter("boolean", "Replace what is at the destination.")),
        _undone_by("moving it back and restoring what it replaced"),
    ),
    Tool(
        "copy_path",
        "Copy a file or a whole folder to a path that is free.",
        parameters(_ENDS),
        _undone_by("removing the copy if it is unchanged", destructive=False),
    ),
    Tool(
        "delete_path",
        "Delete a file, a link (not its target) or a folder.",
        parameters(_PATH, recursive=parameter("boolean", "Needed if a folder is not empty.")),
        _undone_by("restoring it from a saved copy"),
    ),
)
