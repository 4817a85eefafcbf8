"""Tables, with a header or without: CSV and its kin, a workbook, or a name and then its caption."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice, takewhile
from pathlib import Path

from cutline.corpus.columns import SAMPLES, Columns, is_header, is_picture_word
from cutline.corpus.examples import Entry, Layout, Problem, Reading, malformed
from cutline.documents import read_text
from cutline.errors import DataError
from cutline.folders import has_picture_suffix
from cutline.options import ReadOptions
from cutline.tables import (
    Row,
    Table,
    distinct,
    find_table,
    is_file_like,
    is_workbook,
    unguard_cell,
    with_tabs,
    workbook_as_text,
)

_NUMBER_THEN_CAPTION = re.compile(r"\s*(\d+)\s+(\S.*)", re.DOTALL)
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')


def _picture_cell(cells: list[str]) -> int | None:
    return next((at for at, cell in enumerate(cells) if has_picture_suffix(cell.strip())), None)


def _starts_a_table(row: list[str], options: ReadOptions) -> bool:
    return is_header(row, options) or _picture_cell(row) is not None


def _recognises(path: Path, head: str, options: ReadOptions) -> bool:
    if not head.strip() or _JSON.match(head) or is_workbook(path):  # JSON has commas too.
        return False
    table = find_table(head, partial(_starts_a_table, options=options))
    return table is not None or path.suffix.lower() in (".csv", ".tsv")


def _may_be(path: Path, head: str, options: ReadOptions) -> bool:
    if is_workbook(path) or _JSON.match(head):
        return is_workbook(path)
    return with_tabs(head) is not None


def _table_in(path: Path, options: Reading) -> Table:
    fits = partial(_starts_a_table, options=options)
    text = workbook_as_text(path, fits) if is_workbook(path) else read_text(path, options.decoding)
    if table := find_table(text, fits):
        return table
    table = find_table(text, lambda row: True)
    # In "a.jpg a dog, running", the comma parts no cells.
    if (table is None or " " in table.first.cells[0].strip() or table.first.line > 1) and (
        tabbed := with_tabs(text)
    ):
        table = find_table(tabbed, lambda row: True, "\t")
    if table is None:
        raise DataError(f"{path}: has no rows with both a picture's name and a caption")
    return table


def _read(path: Path, options: Reading) -> Iterator[Entry | Problem]:
    table = _table_in(path, options)
    header, picture = _header_of(table, options)

    def rows() -> Iterator[Row]:
        below = (row for row in table.rows() if row.line > header.line)
        return (row for row in below if _without_empty_end(row.cells) != header.cells)

    samples = [dict(zip(header.cells, it.cells, strict=False)) for it in islice(rows(), SAMPLES)]
    image = None if picture is None or options.image_column else header.cells[picture]
    columns = Columns.among(header.cells, samples, options, path, image)
    for line, cells in rows():
        if (fitted := _fitted(cells, header.cells, columns, table.delimiter)) is None:
            cause = f"{len(cells)} cells where there are {len(header.cells)} columns"
            yield malformed(path, line, f"{cause}; a caption that holds the separator needs quotes")
            continue
        values = (unguard_cell(cell.strip()) for cell in fitted)
        record = dict(zip(header.cells, values, strict=True))
        yield columns.entry(record, path, line, table.delimiter)


def _header_of(table: Table, options: ReadOptions) -> tuple[Row, int | None]:
    """The header, made up if there is none, and the picture's column if the values show it."""
    first = table.first
    cells = _without_empty_end(first.cells)
    if (picture := _picture_cell(cells)) is None and not is_header(cells, options):
        picture = next((at for at in range(len(cells)) if _is_data(cells, at)), None)
    if picture is None:
        return Row(first.line, distinct(cells)), None
    above = list(takewhile(lambda row: row.line < first.line, table.rows()))
    while above and _is_data(above[-1].cells, picture):
        first = above.pop()
    named = _without_empty_end(above[-1].cells) if above else []
    if picture < len(named) > 1:  # A header in other words.
        return Row(above[-1].line, distinct(named)), picture
    # Without a header, columns go by number. Prose with commas looks like further columns.
    padded = all(cell.startswith(" ") for cell in cells[2:])
    prose = picture == 0 and padded and not "".join(cells[1:2]).strip().isdigit()
    width = 2 if prose and options.caption_column is None else len(cells)
    return Row(first.line - 1, [str(number + 1) for number in range(width)]), picture


def _is_data(cells: list[str], picture: int) -> bool:
    """Whether a row is no title or header, though its picture has no known suffix."""
    if not picture < len(_without_empty_end(cells)) > 1 or len(cells[picture].split()) != 1:
        return False
    name = cells[picture].strip()
    others = cells[:picture] + cells[picture + 1 :]
    has_a_sentence = any(len(cell.split()) > 2 for cell in others)
    is_numbered = re.search(r"\d\d|^\d|/", name) and any(" " in cell.strip() for cell in others)
    return is_file_like(name) or bool(is_numbered) or (has_a_sentence and not is_picture_word(name))


def _without_empty_end(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells = cells[:-1]
    return cells


def _fitted(
    cells: list[str], header: list[str], columns: Columns, delimiter: str
) -> list[str] | None:
    """The row with one cell for each column, where there is only one way to read it so."""
    cells, width = _without_empty_end(cells), len(header)
    caption_is_last = columns.captions == (header[-1],)
    if len(cells) > width:
        whole = [*cells[: width - 1], delimiter.join(cells[width - 1 :])]
        return whole if caption_is_last else None
    # Kaggle's Flickr30k has a row that lacks the pipe between a caption's number and its text.
    if caption_is_last and 1 < len(cells) == width - 1:
        if match := _NUMBER_THEN_CAPTION.fullmatch(cells[-1]):
            return [*cells[:-1], match[1], match[2]]
    return cells + [""] * (width - len(cells))


LAYOUT = Layout(_recognises, _read, may_be=_may_be)
