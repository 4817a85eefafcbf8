"""The journal of a long job, from which the same command continues where it was stopped.

It is JSON lines: a header that says which job it is, then a row for each finished picture. A row
counts only while its picture keeps its size and its time of change. It is an object with the fields
of a `Row` and that `stamp`. Format 2 had no keywords, and in format 1 a row was a list.
"""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cutline.documents import parse_json
from cutline.errors import CutlineError
from cutline.files import locked, naming
from cutline.limits import MAX_NOTE_BYTES
from cutline.writers.rows import Row, without_unset

JOURNAL_FORMAT = 3
_FIELDS_OF_FORMAT_1 = ("file_name", "stamp", "text", "score", "alternatives", "confidence")
_KIND = "cutline-journal"
NOT_A_ROW = (ValueError, TypeError, KeyError, OverflowError)


class Journal:
    def __init__(self, file: BinaryIO, path: Path, job: Mapping[str, object]) -> None:
        self._file, self.name = file, str(path)
        self._begun: dict[str, str] = {}
        self._rows: dict[str, tuple[str, Row]] = {}
        self.stays = False
        """Though the job ends, because the same command could still continue from it."""
        header, *older = (
            _line({"kind": _KIND, "format": n, "job": job}) for n in (JOURNAL_FORMAT, 2, 1)
        )
        file.seek(0)
        first, whole = file.readline(MAX_NOTE_BYTES), 0
        if first in (header, *older):
            whole = len(first) + self._read_rows()
        elif not header.startswith(first) and _KIND.encode() not in first:
            raise CutlineError(f"{path}: holds something else, and this job needs the name")
        file.truncate(whole)  # Another job's rows go, and so does a row that was cut short.
        if not whole:
            self._append(header)

    def is_current(self, picture: str) -> bool:
        row = self._rows.get(os.path.abspath(picture))
        return row is not None and row[0] == _stamp(picture)

    def noted(self, picture: str) -> Row | None:
        """The result, even if the picture has changed since; but none that is being replaced."""
        row = self._rows.get(path := os.path.abspath(picture))
        return row[1]._replace(file_name=picture) if row and path not in self._begun else None

    def rows(self) -> Iterator[Row]:
        """Every picture's latest, by its absolute path."""
        return (row._replace(file_name=path) for path, (_, row) in self._rows.items())

    def begin(self, picture: str) -> None:
        """Before the picture is read, so that a change while it is being captioned counts."""
        self._begun[os.path.abspath(picture)] = _stamp(picture)

    def note(self, row: Row) -> None:
        path = os.path.abspath(row.file_name)
        self._rows[path] = (stamp := self._begun.pop(path)), row
        self._append(row_line(row._replace(file_name=path), stamp))

    def _append(self, line: bytes) -> None:
        with naming(self.name):
            self._file.write(line)
            self._file.flush()

    def _read_rows(self) -> int:
        """The number of bytes that are whole rows."""
        size = 0
        while (line := self._file.readline(MAX_NOTE_BYTES)).endswith(b"\n"):
            try:
                stamp, row = parsed_row(line)
                self._rows[row.file_name] = stamp, row
            except NOT_A_ROW:
                break
            size += len(line)
        return size


@contextmanager
def journal_at(path: Path, job: Mapping[str, object], what: str) -> Iterator[Journal]:
    """The journal stays if the body fails, and goes when it is done."""
    path.parent.mkdir(parents=True, exist_ok=True)
    taken = CutlineError(f"{what}: another cutline is writing the same results now")
    with locked(path.with_name(f".{path.name}.lock"), taken):
        file = path.open("a+b")
        try:
            yield (journal := Journal(file, path, job))
        finally:
            with suppress(OSError):  # On a full disk, closing would fail as the last row did.
                file.close()
        if not journal.stays:
            path.unlink()


def row_line(row: Row, stamp: str = "") -> bytes:
    return _line(without_unset(stamp=stamp, **row._asdict()))


def parsed_row(line: bytes) -> tuple[str, Row]:
    """With its stamp. Raises one of `NOT_A_ROW`."""
    held = parse_json(line.decode())
    fields = held if isinstance(held, dict) else dict(zip(_FIELDS_OF_FORMAT_1, held, strict=False))
    row = Row(**{name: fields[name] for name in Row._fields if name in fields})
    texts = [(row.file_name, row.confidence), *row.captions()]
    if not all(isinstance(text, str) and math.isfinite(it or 0) for text, it in texts):
        raise ValueError("not a row")
    keywords = fields.get("keywords", [])
    if not isinstance(keywords, list) or not all(isinstance(it, str) for it in keywords):
        raise ValueError("not keywords")
    return fields["stamp"], row


def _line(value: object) -> bytes:
    return json.dumps(value, sort_keys=True).encode("ascii") + b"\n"


def _stamp(picture: str) -> str:
    try:
        status = os.stat(picture)
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"
