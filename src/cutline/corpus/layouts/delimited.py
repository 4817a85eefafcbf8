"""CSV and TSV, with commas, tabs, semicolons or pipes, and with a header or without."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cutline.corpus.columns import Columns, is_header
from cutline.corpus.examples import Entry, Layout, Problem, Reading, malformed
from cutline.documents import read_text
from cutline.errors import DataError
from cutline.folders import has_picture_suffix
from cutline.options import ReadOptions
from cutline.tables import Row, Table, find_table, unguard_cell

_NUMBER_THEN_CAPTION = re.compile(r"\s*(\d+)\s+(\S.*)", re.DOTALL)
_LITERAL = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
_LIST_OF_TEXTS = re.compile(rf"\[\s*(?:(?:{_LITERAL.pattern})[\s,]*+)+\]")


def _picture_cell(cells: list[str]) -> int | None:
    return next((at for at, cell in enumerate(cells) if has_picture_suffix(cell.strip())), None)


def _find(text: str, options: ReadOptions) -> Table | None:
    """The table, by its header or else by its first row that names a picture."""
    return find_table(text, lambda row: is_header(row, options) or _picture_cell(row) is not None)


def _recognises(path: Path, head: str, options: ReadOptions) -> bool:
    if not head.strip() or re.match(r'\s*(\[\s*)?\{\s*"', head):  # JSON has commas too.
        return False
    return _find(head, options) is not None or path.suffix.lower() in (".csv", ".tsv")


def _read(path: Path, options: Reading) -> Iterator[Entry | Problem]:
    text = read_text(path, options.decoding)
    if (table := _find(text, options) or find_table(text, lambda row: True)) is None:
        raise DataError(f"{path}: has no rows with both a picture's name and a caption")
    header, columns = _header_of(table, options, path)
    for line, cells in table.rows():
        if line <= header.line or _without_empty_end(cells) == header.cells:
            continue
        if (fitted := _fitted(cells, header.cells, columns, table.delimiter)) is None:
            cause = f"{len(cells)} cells where there are {len(header.cells)} columns"
            yield malformed(path, line, f"{cause}; a caption that holds the separator needs quotes")
            continue
        values = (_value(cell.strip()) for cell in fitted)
        yield columns.entry(dict(zip(header.cells, values, strict=True)), path, line)


def _header_of(table: Table, options: ReadOptions, path: Path) -> tuple[Row, Columns]:
    first = table.first
    cells = _without_empty_end(first.cells)
    if (picture := _picture_cell(cells)) is None:
        header = Row(first.line, _distinct(cells))
        return header, Columns.among(header.cells, options, path)
    above = None
    for row in table.rows():
        if row.line >= first.line:
            break
        above = Row(row.line, _without_empty_end(row.cells))
    if above is not None and picture < len(above.cells) > 1:  # A header in other words.
        header = Row(above.line, _distinct(above.cells))
    else:
        # Without a header, columns go by number. Prose with commas looks like further columns.
        padded = all(cell.startswith(" ") for cell in cells[2:])
        prose = picture == 0 and padded and not "".join(cells[1:2]).strip().isdigit()
        width = 2 if prose and options.caption_column is None else len(cells)
        header = Row(first.line - 1, [str(number + 1) for number in range(width)])
    image = header.cells[picture] if options.image_column is None else None
    return header, Columns.among(header.cells, options, path, image)


def _without_empty_end(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells = cells[:-1]
    return cells


def _distinct(names: list[str]) -> list[str]:
    """A repeated name gains spaces, which don't change what it means."""
    return [name + " " * names[:at].count(name) for at, name in enumerate(names)]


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


def _value(cell: str) -> str | list[str]:
    """pandas writes a list into one cell as Python prints it, or as NumPy does, without commas."""
    if _LIST_OF_TEXTS.fullmatch(cell):
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(literal) for literal in _LITERAL.findall(cell)]
    return unguard_cell(cell)


LAYOUT = Layout(_recognises, _read)
