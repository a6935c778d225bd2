"""Routing a read call to the function that answers it."""

from counterfoil.registry.contract import Call, Reading
from counterfoil.support.values import JsonObject
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.nodes import system_errors
from counterfoil.tools.files.reading import listings, reads


# The searches are imported at their first use, so that start-up does not pay for them and RE2.
def _search_files(paths: Paths, arguments: JsonObject) -> Reading:
    from counterfoil.tools.files.reading.name_search import search_files

    return search_files(paths, arguments)


def _search_text(paths: Paths, arguments: JsonObject) -> Reading:
    from counterfoil.tools.files.reading.text_search import search_text

    return search_text(paths, arguments)


# These take the whole call, because they record which version of a file the caller has seen.
_READS_OF_CONTENTS = {
    "read_text_file": reads.read_text_file,
    "read_media_file": reads.read_media_file,
    "read_multiple_files": reads.read_multiple_files,
}
_READS = {
    "get_file_info": reads.get_file_info,
    "edit_file": reads.preview_edit,
    "list_allowed_directories": listings.list_allowed_directories,
    "list_directory": listings.list_directory,
    "list_directory_with_sizes": listings.list_directory_with_sizes,
    "directory_tree": listings.directory_tree,
    "search_files": _search_files,
    "search_text": _search_text,
}


def run_read(paths: Paths, call: Call) -> Reading:
    """Run a read tool against the view in `paths`. Blocks."""
    with system_errors():
        if read_contents := _READS_OF_CONTENTS.get(call.tool):
            return read_contents(paths, call)
        return _READS[call.tool](paths, call.arguments)
