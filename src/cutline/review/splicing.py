"""Changing one value in the text of a CSV row or a JSON record, and no other character.

The parsers that read these give no positions, and their writers respell all that they are given.
"""

import json
import re
from collections.abc import Iterator, Sequence

from cutline.tables import guard_cell, unguard_cell

Span = tuple[int, int]
JsonPath = Sequence[str | int]

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN = re.compile(r"[ \t\r\n,:]*")


def csv_cell(text: str, delimiter: str, quoted: bool = False) -> str:
    text = guard_cell(text)
    # Tab-separated text is often split without a parser, so it is quoted only where it must be.
    has_quote = text.startswith('"') if delimiter == "\t" else '"' in text
    if quoted or has_quote or any(sign in text for sign in (delimiter, "\n", "\r")):
        return '"' + text.replace('"', '""') + '"'
    return text


def with_cell(row: str, delimiter: str, column: int, is_last: bool, old: str, new: str) -> str:
    """`row` may go on to further lines. Raises ValueError unless that cell holds `old`."""
    for with_quotes in (True, False):
        spans = list(_cells(row, delimiter, with_quotes))
        if column >= len(spans):
            if not old:
                padding, end = delimiter * (column + 1 - len(spans)), spans[-1][1]
                return row[:end] + padding + csv_cell(new, delimiter) + row[end:]
            continue
        start, end = spans[column]
        if is_last:  # It takes in the delimiters that should have been quoted.
            end = max([end, *(b for a, b in spans[column:] if row[a:b].strip())])
        cell = row[start:end].strip()
        quoted = with_quotes and len(cell) > 1 and cell[0] == cell[-1] == '"'
        value = cell[1:-1].replace('""', '"') if quoted else cell
        if unguard_cell(value.strip()).split() == old.split():
            start += len(row[start:end]) - len(row[start:end].lstrip()) if cell else end - start
            return row[:start] + csv_cell(new, delimiter, quoted) + row[start + len(cell) :]
    raise ValueError("its cells can't be told apart")


def has_cell(row: str, delimiter: str, column: int, value: str) -> bool:
    try:
        with_cell(row, delimiter, column, False, value, value)
    except ValueError:
        return False
    return True


def _cells(row: str, delimiter: str, with_quotes: bool) -> Iterator[Span]:
    edge = rf"{re.escape(delimiter)}\r\n"
    quoted = rf' *"(?:[^"]|"")*+" *(?![^{edge}])|' if with_quotes else ""
    cell, at = re.compile(rf"{quoted}[^{edge}]*"), 0
    while match := cell.match(row, at):
        yield match.span()
        if not row.startswith(delimiter, match.end()):
            return
        at = match.end() + 1


def with_value(record: str, path: JsonPath, value: str) -> str:
    """`value` is JSON. The last key or index of the path is added if it is missing."""
    start = _skip(record, 0)
    for step in path:
        members = dict(members_of(record, start))
        if step not in members:
            end = max((end for _, end in members.values()), default=start + 1)
            key = f"{json.dumps(step)}: " if isinstance(step, str) else ""
            return record[:end] + (", " if members else "") + key + value + record[end:]
        start, end = members[step]
    return record[:start] + value + record[end:]


def members_of(text: str, start: int) -> Iterator[tuple[str | int, Span]]:
    """Where each value lies in the valid object or list that begins at `start`."""
    is_object, at, index = text[start] == "{", _skip(text, start + 1), 0
    while text[at] not in "}]":
        key: str | int = index
        if is_object:
            key, at = _DECODER.raw_decode(text, at)
            at = _skip(text, at)
        _, end = _DECODER.raw_decode(text, at)
        yield key, (at, end)
        at, index = _skip(text, end), index + 1


def _skip(text: str, at: int) -> int:
    between = _BETWEEN.match(text, at)
    return between.end() if between else at
