"""CSV and its kin, as people and spreadsheets really write them."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from cutline.documents import numbered_lines
from cutline.errors import DataError, cause_of, missing_extra, some_of
from cutline.files import check_size
from cutline.folders import PICTURE_SUFFIXES, has_picture_suffix
from cutline.limits import MAX_FILE_BYTES

_DELIMITERS = "\t,;|"
_ROWS_SEARCHED = 30
_MOST_LINES_A_ROW = 50
# Spreadsheets run a cell that starts like this. Quotes count too, so that guarding can be undone.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
# A byte of a file's name that isn't UTF-8, as Python holds it and as JSON spells it.
_STRAY_BYTE, _SPELLED_BYTE = re.compile(r"[\udc80-\udcff]"), re.compile(r"\\u(dc[89a-f][0-9a-f])")

_SUFFIX = "|".join(map(re.escape, sorted(PICTURE_SUFFIXES)))
_NAME_THEN_TEXT = re.compile(rf"\s*(\S.{{0,500}}?(?i:{_SUFFIX}))(?:\s*:\s*|\s+|$)(.*)", re.DOTALL)
_ID_THEN_TEXT = re.compile(r"\s*(?=[\w./-]*\d)([\w./-]+)(?:\s*:\s*|\s+)(\S.*)", re.DOTALL)


def guard_cell(text: str) -> str:
    """A cell that UTF-8 can hold, and that a spreadsheet shows as text and never runs."""
    text = _STRAY_BYTE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return "'" + text if _FORMULA.match(text) else text


def unguard_cell(text: str) -> str:
    if "\\udc" in text and has_picture_suffix(text):
        text = _SPELLED_BYTE.sub(lambda match: chr(int(match[1], 16)), text)
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def column_key(header: str) -> str:
    """`File Name`, `file-name` and ` FILE_NAME` are one column."""
    return re.sub(r"[\s_-]+", "_", header.strip().casefold())


def distinct(names: list[str]) -> list[str]:
    """A repeated name gains spaces, which don't change what it means."""
    return [name + " " * names[:at].count(name) for at, name in enumerate(names)]


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    text: str
    delimiter: str
    first: Row
    """The row that `find_table` looked for."""

    def rows(self) -> Iterator[Row]:
        """All that aren't empty, whatever title stands above the header included."""
        return _rows(self.text, self.delimiter)


def find_table(
    text: str, fits: Callable[[list[str]], bool], delimiters: str = _DELIMITERS
) -> Table | None:
    """The table whose delimiter gives the earliest row of several cells that fits."""
    found = []
    for delimiter in delimiters:
        rows = islice(_rows(text[: 1 << 18], delimiter), _ROWS_SEARCHED)
        if first := next((row for row in rows if len(row.cells) > 1 and fits(row.cells)), None):
            found.append(Table(text, delimiter, first))
    return min(found, key=lambda table: table.first.line, default=None)


def with_tabs(text: str) -> str | None:
    """Lines of a name and its caption, parted by a space or a colon, as a table; or else None."""
    first = [line for _, line in islice(numbered_lines(text[: 1 << 18]), _ROWS_SEARCHED)]
    for pattern in (_NAME_THEN_TEXT, _ID_THEN_TEXT):
        fitting = sum(bool((match := pattern.match(line)) and match[2]) for line in first)
        if 2 * fitting > len(first):
            matches = ((pattern.match(line), line) for line in _lines(text))
            return _as_text([*match.groups()] if match else [line] for match, line in matches)
    return None


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def workbook_as_text(path: Path, fits: Callable[[list[str]], bool]) -> str:
    """The sheet that has a row that fits, or else the first, as a table with tabs."""
    if find_spec("openpyxl") is None:
        raise missing_extra("xlsx", f"{path}: reading a workbook")
    try:
        sheets = _sheets_of(path)
    except Exception as error:  # A damaged one raises the errors of zip, of XML and of lookups.
        raise DataError(f"{path}: can't be read as a workbook: {cause_of(error)}") from error
    fitting = [name for name, text in sheets.items() if find_table(text, fits)]
    if len(fitting) > 1:
        raise DataError(
            f"{path}: several sheets hold captions ({some_of(fitting)}); hide the others, or save "
            "the one to read as CSV"
        )
    return sheets[fitting[0]] if fitting else next(filter(str.strip, sheets.values()), "")


def _sheets_of(path: Path) -> dict[str, str]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        unpacked = (it.file_size for it in archive.infolist() if "/media/" not in it.filename)
        check_size(sum(unpacked), MAX_FILE_BYTES)
    sheets = {}
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # Of styles it lacks.
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # Some programs state too few rows.
                rows = sheet.iter_rows(values_only=True)
                sheets[sheet.title] = _as_text(list(map(_shown, row)) for row in rows)
    return sheets


def _shown(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(unescape(str(value)))


def _as_text(rows: Iterable[list[str]]) -> str:
    """One line for each row, so that messages give the rows' own numbers."""
    writer = csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n")
    writer.writerows([re.sub(r"[\t\r\n]", " ", cell) for cell in row] for row in rows)
    return text.getvalue()


def _lines(text: str) -> list[str]:
    return re.split(r"\r*\n" if "\n" in text else "\r", text)


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    lines = _lines(text)
    at = 0
    while at < len(lines):
        cells, used = lines[at].split(delimiter), 1
        if '"' in lines[at] and any(cell.lstrip(" ").startswith('"') for cell in cells):
            cells, used = _quoted(lines[at : at + _MOST_LINES_A_ROW], delimiter) or (cells, 1)
        if any(cell.strip() for cell in cells):
            yield Row(at + 1, cells)
        at += used


def _quoted(lines: list[str], delimiter: str) -> tuple[list[str], int] | None:
    """The first row's cells and how many lines it takes; None if its quotes are only text."""
    padded = re.compile(rf'" +(?={re.escape(delimiter)}|$)')
    for clean in (str, lambda line: padded.sub('"', line)):
        feed = (clean(line) + "\n" for line in lines)
        reader = csv.reader(feed, delimiter=delimiter, strict=True, skipinitialspace=True)
        try:
            cells = next(reader)
        except csv.Error:
            continue
        # A stray quote must not swallow the rows that follow it.
        own, *swallowed = (line.split(delimiter) for line in lines[: reader.line_num])
        if not any(len(it) > 1 and (_names_a_picture(it) or _is_like(it, own)) for it in swallowed):
            return cells, reader.line_num
    return None


def _names_a_picture(cells: list[str]) -> bool:
    # A name after the quote that closes a long cell belongs to that cell's own row.
    for cell in map(str.strip, cells):
        if cell.endswith('"') and (cell.count('"') % 2 or not cell.startswith('"')):
            return False
        if has_picture_suffix(cell.strip('"')):
            return True
    return False


def _is_like(row: list[str], other: list[str]) -> bool:
    """Whether two lines are rows of one table: some column has a name of one kind in both."""
    has_prose_commas = any(it.startswith(" ") for it in row[1:]) and not any(
        it.startswith(" ") for it in other[1:2]
    )
    if has_prose_commas:
        return False
    for at, (ours, theirs) in enumerate(zip(row, other, strict=False)):
        is_lined_up = at == 0 or len(row) == len(other)
        if is_lined_up and (kind := _kind_of_name(ours)) and kind == _kind_of_name(theirs):
            return True
    return False


def _kind_of_name(cell: str) -> str | None:
    """None for what has spaces or quotes, as prose does."""
    if not re.fullmatch(r'[^\s"]+', cell := cell.strip()):
        return None
    if is_file_like(cell):
        return "file"
    return "numbered" if re.search(r"\d", cell) else "word"


def is_file_like(cell: str) -> bool:
    """An address, or a name with any suffix."""
    return re.match(r"\w+://|data:\w+/|\S+\.[A-Za-z]\w{1,4}$", cell.strip()) is not None
