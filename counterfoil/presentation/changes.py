"""The JSON of net changes, changed rows and a file's history."""

from counterfoil.engine.api import Listing
from counterfoil.engine.api.changes import ChangedRows, FileChange, FileEvent, NetChange
from counterfoil.presentation.json_form import to_json
from counterfoil.presentation.paging import Page
from counterfoil.support.values import Json, JsonObject, encodable

_LISTED_DIFF_CHARACTERS = 50_000


def net_change_json(change: NetChange, page: Page) -> JsonObject:
    """Give a page of the files, tables and other effects.

    Where a page lists several files, a long diff is cut, and marked `is_cut`.
    """
    is_whole = page.is_everything or len(change.files) == 1
    lists = page.cut(files=change.files, tables=change.tables, others=change.others)
    shown = change.files[page.start :][: len(lists["files"])]
    lists["files"] = [_file_json(file, is_whole=is_whole) for file in shown]
    return to_json(change, files=lists, tables={}, others={})


def _file_json(file: FileChange, *, is_whole: bool) -> Json:
    diff: dict[str, Json] = {"diff": encodable(file.diff)}
    if not is_whole and len(text := diff["diff"]) > _LISTED_DIFF_CHARACTERS:
        diff = {"diff": text[: text.rfind("\n", 0, _LISTED_DIFF_CHARACTERS) + 1], "is_cut": True}
    return to_json(file, diff=diff)


def rows_json(found: ChangedRows, page: Page) -> JsonObject:
    rows = page.take("rows", found.rows, lambda last: str(found.start + last + 1))
    return to_json(found, rows=rows)


def history_json(events: Listing[FileEvent], page: Page) -> JsonObject:
    return page.take("effects", events, lambda last: events.items[last].row.effect)
