"""The journal of a long job, from which the same command continues where it was stopped.

It is JSON lines: a header that says which job it is, then a row for each finished picture. A row
counts only while its picture keeps its size and its time of change.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cutline.errors import CutlineError
from cutline.writers.rows import Row

JOURNAL_FORMAT = 1
_KIND = "cutline-journal"


class Journal:
    def __init__(self, file: BinaryIO, path: Path, job: Mapping[str, object]) -> None:
        self._file = file
        self._rows: dict[str, tuple[str, Row]] = {}
        header = _line({"kind": _KIND, "format": JOURNAL_FORMAT, "job": job})
        file.seek(0)
        first, whole = file.readline(), 0
        if first == header:
            whole = len(header) + self._read_rows()
        elif not header.startswith(first) and _KIND.encode() not in first:
            raise CutlineError(f"{path}: holds something else, and this job needs the name")
        file.truncate(whole)  # Another job's rows go, and so does a row that was cut short.
        if not whole:
            file.write(header)
            file.flush()

    def __len__(self) -> int:
        return len(self._rows)

    def is_current(self, picture: str) -> bool:
        row = self._rows.get(os.path.abspath(picture))
        return row is not None and row[0] == _stamp(picture)

    def noted(self, picture: str) -> Row | None:
        """The result, even if the picture has changed since."""
        row = self._rows.get(os.path.abspath(picture))
        return row[1]._replace(file_name=picture) if row else None

    def forget(self, picture: str) -> None:
        self._rows.pop(os.path.abspath(picture), None)

    def note(self, row: Row) -> None:
        path = os.path.abspath(row.file_name)
        self._rows[path] = (stamp := _stamp(path)), row
        self._file.write(
            _line([path, stamp, row.text, row.score, row.alternatives, row.confidence])
        )
        self._file.flush()

    def _read_rows(self) -> int:
        """The number of bytes that are whole rows."""
        size = 0
        for line in self._file:
            try:
                path, stamp, text, score, *more = json.loads(line if line.endswith(b"\n") else b"")
                self._rows[path] = stamp, Row(path, text, score, None, *more)
            except (ValueError, TypeError):
                break
            size += len(line)
        return size


@contextmanager
def journal_at(path: Path, job: Mapping[str, object], what: str) -> Iterator[Journal]:
    """The journal stays if the body fails, and goes when it is done."""
    from filelock import FileLock, Timeout  # It imports asyncio, which is slow.

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise CutlineError(f"{what}: another cutline is writing the same results now") from None
    try:
        with path.open("a+b") as file:
            yield Journal(file, path, job)
        path.unlink()
    finally:
        lock.release()
        with suppress(OSError):
            os.unlink(lock.lock_file)


def _line(value: object) -> bytes:
    return json.dumps(value, sort_keys=True).encode("ascii") + b"\n"


def _stamp(picture: str) -> str:
    try:
        status = os.stat(picture)
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"
