"""Reading a CSV file as the parameters of a statement. Nothing in it is guessed at."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from counterfoil.support.errors import Failure
from counterfoil.support.values import clip
from counterfoil.tools.sql.values import show_value

MAX_FILE_BYTES = 32 * 1024 * 1024
_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 50

_WHOLE = re.compile(r"([+-]?[0-9]+)(\.00?)?")
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_PERHAPS_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SWAPPED = str.maketrans(".,", ",.")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9:.]+ ?(Z|UTC|[+-][0-9:]+)?)?")
_TRUTHS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y"), "1"),
    **dict.fromkeys(("0", "false", "f", "no", "n"), "0"),
}
_KINDS = {
    "a whole number such as 1234": r"(tiny|small|medium|big)?int(eger|\d)?",
    "a number such as 1234.5": r"numeric|decimal|real|double|float\d?",
    "a date such as 2026-01-31": r"date|datetime|timestamp(tz)?",
    "true or false": r"bool(ean)?",
}
_INTEGER, _NUMBER, _DATE, _BOOLEAN = _KINDS
_CONVERT = (
    "Correct the file, or convert the column in the statement, "
    "as CAST(replace(:price, ',', '') AS numeric) does."
)


def _name(heading: str) -> str:
    """Return the placeholder's name for a heading: `Unit Price` is `:unit_price`."""
    return re.sub(r"\W+", "_", unicodedata.normalize("NFKC", heading).lower()).strip("_")


def _kind(declared: str) -> str | None:
    patterns = _KINDS.items()
    return next((kind for kind, it in patterns if re.match(rf"(?i)({it})\b(?!\[)", declared)), None)


class CsvRows:
    """The rows of a file. Each gives a value for each of the `wanted` placeholders."""

    def __init__(self, name: str, data: bytes, wanted: Sequence[str]) -> None:
        self.name = name
        self._wanted = wanted
        try:
            self._text = data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise self._error(line, "it is not UTF-8 text", "Save it as CSV UTF-8.") from None
        if "\0" in self._text:
            line = self._text.count("\n", 0, self._text.index("\0")) + 1
            raise self._error(line, "it holds a NUL character", "Save it as CSV UTF-8.")
        self._delimiter, self._skips_spaces = _DELIMITERS[0], False
        self._header_line, self._header = self._find_header()
        names = list(map(_name, self._header))
        if twice := [each for each in wanted if names.count(_name(each)) > 1]:
            raise self._error(self._header_line, f"two columns are named {twice[0]}", "Rename one.")
        self._positions = [names.index(_name(each)) for each in wanted]
        self.count = sum(1 for _ in self._rows())

    def _error(self, line: int, problem: str, hint: str) -> Failure:
        return Failure("invalid_arguments", f"Line {line:,} of {self.name}: {problem}.", hint=hint)

    def blame(self, failure: Failure, line: int) -> None:
        """Name in the database's error the line that caused it."""
        failure.message = f"Line {line:,} of {self.name}: {failure.message}"

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each record that is not blank, with the number of its first line."""
        reader = csv.reader(
            io.StringIO(self._text, newline=""),
            delimiter=self._delimiter,
            skipinitialspace=self._skips_spaces,
            strict=True,
        )
        line = 1
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            hint = "Check that each quote is closed, and that a quote inside a cell is doubled."
            raise self._error(line, f"it is not valid CSV ({error})", hint) from None

    def _find_header(self) -> tuple[int, list[str]]:
        """Find the first line that names every wanted column, and so the delimiter."""
        wanted, closest = set(map(_name, self._wanted)), list[str]()
        for self._delimiter in _DELIMITERS:
            with suppress(Failure):
                for line, cells in islice(self._records(), _LINES_SEARCHED):
                    names = list(map(_name, cells))
                    if wanted.issubset(names):
                        self._skips_spaces = all(cell[:1] == " " for cell in cells[1:] or [""])
                        return line, cells
                    closest = max(closest, names, key=lambda each: len(wanted.intersection(each)))
        missing = ", ".join(sorted(wanted.difference(closest)))
        # Without a match the line may be data, which the model is not meant to be shown.
        has = f" It has {clip(', '.join(filter(None, closest)), 500)}." if closest else ""
        raise Failure(
            "invalid_arguments",
            f"{self.name} has no header line with a column named {missing}.{has}",
            hint="Read its first lines. A :placeholder is a heading, with _ for spaces and signs.",
        )

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self._header)
        needed = max(pos for pos, heading in enumerate(self._header) if heading.strip()) + 1
        names = [heading.strip() for heading in self._header]
        for line, cells in self._records():
            if line <= self._header_line:
                continue
            if len(cells) < needed or any(cells[width:]):
                problem = f"it has {len(cells)} cells, and the header has {needed}"
                hint = "Put quotes around a cell that holds the delimiter, and remove any notes."
                raise self._error(line, problem, hint)
            if width > 1 and [cell.strip() for cell in cells] == names:
                raise self._error(line, "it repeats the header", "Remove that line.")
            yield line, [cells[pos] for pos in self._positions]

    def values(self, types: Mapping[int, str]) -> Iterator[tuple[int, list[str | None]]]:
        """Yield each row's line and values. `types` has those that are known, by position."""
        kinds = [_kind(types.get(pos, "")) for pos in range(len(self._wanted))]
        commas = {pos for pos, it in enumerate(kinds) if it == _NUMBER and self._has_commas(pos)}
        for line, cells in self._rows():
            values = [cell or None for cell in cells]
            for pos, kind in enumerate(kinds):
                if kind is None:
                    continue
                cell = cells[pos].strip()
                values[pos] = _typed(cell.translate(_SWAPPED) if pos in commas else cell, kind)
                if cell and values[pos] is None:
                    problem = f"{self._wanted[pos]} is {show_value(cell, 40)}, and not {kind}"
                    raise self._error(line, problem, _CONVERT)
            yield line, values

    def _has_commas(self, pos: int) -> bool:
        """Whether a column has decimal commas, as a file with semicolons may. Raises if unclear."""
        doubt = None
        for line, cells in self._rows() if self._delimiter == ";" else ():
            if _PERHAPS_THOUSANDS.fullmatch(cell := cells[pos].strip()):
                doubt = doubt or (line, f"{self._wanted[pos]} is {cell}")
            elif "." in cell or "," in cell:
                return "," in cell
        if doubt:
            problem = f"{doubt[1]}, whose mark may be for decimals or thousands"
            raise self._error(doubt[0], problem, _CONVERT)
        return False


def _typed(cell: str, kind: str) -> str | None:
    """Return a cell as both databases read it, or `None` if it is not of this kind.

    SQLite would store a misspelt value as text, and PostgreSQL would guess at a date.
    """
    if kind == _INTEGER:
        return whole[1] if (whole := _WHOLE.fullmatch(cell)) else None
    if kind == _BOOLEAN:
        return _TRUTHS.get(cell.lower())
    return cell if (_DECIMAL if kind == _NUMBER else _ISO_DATE).fullmatch(cell) else None
