"""GloVe's and word2vec's text files: a word and its numbers on each line, perhaps gzipped."""

import gzip
import unicodedata
import zlib
from collections.abc import Container, Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cutline.errors import RecipeError, cause_of
from cutline.events import Listener, Progress

_LINES_BETWEEN_REPORTS = 10_000
_LONGEST_LINE = 1 << 20
_NOT_TEXT = "expected GloVe's or word2vec's text format in UTF-8; unpack a zip, convert a .bin"


class _Fault(Exception):
    """A line's number, and what is wrong there."""


def read_vectors(
    path: Path, wanted: Container[str], listener: Listener
) -> dict[str, NDArray[np.float32]]:
    """A word takes its own row, or else the first row that is the word in lower case."""
    try:
        with path.open("rb") as file:
            is_packed = file.peek(2)[:2] == b"\x1f\x8b"
            source = gzip.GzipFile(fileobj=file) if is_packed else file
            return _read(iter(lambda: source.readline(_LONGEST_LINE), b""), wanted, listener)
    except _Fault as fault:
        raise RecipeError(f"embeddings.source: {path}:{fault.args[0]}: {fault.args[1]}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise RecipeError(f"embeddings.source: {path}: {cause_of(error)}") from error


def _read(
    lines: Iterable[bytes], wanted: Container[str], listener: Listener
) -> dict[str, NDArray[np.float32]]:
    exact: dict[str, NDArray[np.float32]] = {}
    lowered: dict[str, NDArray[np.float32]] = {}
    width = promised = rows = number = 0
    for number, line in enumerate(lines, start=1):
        if len(line) == _LONGEST_LINE:
            raise _Fault(number, _NOT_TEXT)
        if not (fields := line.removeprefix(b"\xef\xbb\xbf").split()):
            continue
        if not width and len(fields) == 2 and all(it.isdigit() and len(it) < 12 for it in fields):
            promised, width = map(int, fields)  # word2vec's header
            continue
        if not rows and (b"\0" in line or not _is_number(fields[-1]) or len(fields) < 2):
            raise _Fault(number, _NOT_TEXT)
        width, rows = width or len(fields) - 1, rows + 1
        if len(fields) != width + 1:
            # Published files have a few "words" that hold a space, such as ". . .", or are one.
            if (len(fields) > width and not _is_number(fields[-width - 1])) or (
                len(fields) == width and line[:1].isspace()
            ):
                continue
            raise _Fault(number, f"{len(fields) - 1} numbers, where the other rows have {width}")
        word = unicodedata.normalize("NFC", fields[0].decode("utf-8", "replace"))
        for table, key in ((exact, word), (lowered, word.lower())):
            if key in wanted and key not in table:
                table[key] = _vector(fields[1:], number)
        if number % _LINES_BETWEEN_REPORTS == 0:
            listener(Progress("Reading vectors", number, promised, "words"))
    if not rows:
        raise _Fault(1, "the file is empty")
    if rows < promised:
        raise _Fault(number, f"it ends after {rows:,} of its {promised:,} rows")
    return lowered | exact


def _vector(fields: list[bytes], line: int) -> NDArray[np.float32]:
    if not all(map(_is_number, fields)):
        raise _Fault(line, "something that is no finite number")
    return np.array([float(field) for field in fields], np.float32)


def _is_number(field: bytes) -> bool:
    try:
        return abs(float(field)) < 1e30
    except ValueError:
        return False
