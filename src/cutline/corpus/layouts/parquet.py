"""Hugging Face's Parquet files, whose pictures are `{bytes, path}`."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from cutline.corpus.columns import SAMPLES, Columns
from cutline.corpus.examples import Entry, Layout, Problem, Reading, place
from cutline.errors import DataError, cause_of, missing_extra
from cutline.files import read_within
from cutline.limits import MAX_FILE_BYTES
from cutline.options import ReadOptions
from cutline.tables import column_key

_PICTURES_AT_ONCE = 8


def _open(path: Path) -> Any:
    import pyarrow.parquet

    # Buffered, so that a file that is one huge row group is still read a page at a time.
    return pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)


class _Cursor:
    """Reads one column of pictures forwards, and starts a row group again to go back."""

    def __init__(self, path: Path, column: str) -> None:
        self._file, self._column = _open(path), column
        self._batches: Iterator[Any] = iter(())
        self._held: list[Any] = []
        self._first = self._group_end = 0

    def content(self, row: int) -> bytes | None:
        if not self._first <= row < self._group_end:
            self._start_group_of(row)
        while row >= self._first + len(self._held):
            self._first += len(self._held)
            self._held = next(self._batches).column(0).to_pylist()
        value = self._held[row - self._first]
        content: bytes | None = value["bytes"] if isinstance(value, dict) else value
        return content

    def _start_group_of(self, row: int) -> None:
        group, self._group_end, self._held = -1, 0, []
        while self._group_end <= row:
            group, self._first = group + 1, self._group_end
            self._group_end += self._file.metadata.row_group(group).num_rows
        self._batches = self._file.iter_batches(
            _PICTURES_AT_ONCE, row_groups=[group], columns=[self._column], use_threads=False
        )


@lru_cache(maxsize=1)
def _cursor(path: Path, column: str, written_at: int) -> _Cursor:
    return _Cursor(path, column)


@dataclass(frozen=True, slots=True)
class _Cell:
    """A picture in a Parquet file: only its row is kept, and it is read when it is wanted."""

    file: Path
    column: str
    row: int
    path: str | None

    def __str__(self) -> str:
        return place(self.file, f"row {self.row + 1}")

    def read_bytes(self) -> bytes:
        if linked := self.linked_file():
            return read_within(linked, MAX_FILE_BYTES)
        return self._content() or b""

    def linked_file(self) -> Path | None:
        """`datasets` may store the path of a file in its place."""
        return self.file.parent / self.path if self.path and self._content() is None else None

    def _content(self) -> bytes | None:
        import pyarrow

        try:
            return _cursor(self.file, self.column, self.file.stat().st_mtime_ns).content(self.row)
        except (pyarrow.ArrowException, OSError, StopIteration) as error:
            _cursor.cache_clear()
            raise OSError(cause_of(error)) from error


def _recognises(path: Path, head: str, options: ReadOptions) -> bool:
    # img2dataset leaves a table of addresses beside each tar shard.
    return head.startswith("PAR1") and not path.with_suffix(".tar").exists()


def _read(path: Path, options: Reading) -> Iterator[Entry | Problem]:
    if find_spec("pyarrow") is None:
        raise missing_extra("parquet", f"{path}: reading Parquet")
    import pyarrow

    try:
        with _open(path) as file:
            yield from _entries(file, path, options)
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{path}: can't be read as Parquet: {cause_of(error)}") from error


def _entries(file: Any, path: Path, options: Reading) -> Iterator[Entry | Problem]:
    schema = file.schema_arrow
    packed = [field.name for field in schema if _holds_pictures(field.type)]
    if options.image_column is not None:
        packed = [name for name in packed if column_key(name) == column_key(options.image_column)]
    if len(packed) > 1:
        raise DataError(f"{path}: {' and '.join(packed)} hold pictures; choose with --image-column")
    light = [field.name for field in schema if "binary" not in str(field.type)]
    samples = list(islice(_records(file, light, SAMPLES), SAMPLES))
    columns = Columns.among(schema.names, samples, options, path, next(iter(packed), None))
    wanted = [*columns.captions, *filter(None, (columns.split, columns.id))]
    if not packed:
        for row, record in enumerate(_records(file, [columns.image, *columns.paths, *wanted])):
            yield columns.entry(record, path, f"row {row + 1}")
        return

    cells = _cells(file, path, columns.image)
    by_name = replace(columns, image="\0name")
    named = zip(cells, _names(cells, file), _records(file, wanted), strict=True)
    for cell, name, record in named:
        entry = by_name.entry(record | {by_name.image: name}, path, f"row {cell.row + 1}")
        yield entry._replace(picture=cell) if isinstance(entry, Entry) else entry


def _holds_pictures(kind: Any) -> bool:
    from pyarrow import types

    if types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(types.is_binary(kind) or types.is_large_binary(kind))


def _records(file: Any, columns: list[str], at_once: int = 1024) -> Iterator[dict[str, Any]]:
    for batch in file.iter_batches(at_once, columns=columns):
        yield from batch.to_pylist()


def _cells(file: Any, path: Path, column: str) -> list[_Cell]:
    paths = [None] * file.metadata.num_rows
    if any(file.schema.column(at).path == f"{column}.path" for at in range(len(file.schema))):
        paths = [
            (record[column] or {}).get("path") for record in _records(file, [f"{column}.path"])
        ]
    return [_Cell(path, column, row, stored) for row, stored in enumerate(paths)]


def _names(cells: list[_Cell], file: Any) -> list[str]:
    """A name for each row. Rows get the same name only if they hold the same picture."""
    names = [cell.path for cell in cells]
    spelled = [it for it in file.schema_arrow.names if column_key(it) in ("file_name", "filename")]
    if spelled:
        names = [
            record[spelled[0]] or name
            for record, name in zip(_records(file, spelled), names, strict=True)
        ]
    if all(names) and len(set(names)) == len(names):
        return [str(name) for name in names]
    # `datasets` keeps only base names, or none, so equal names prove nothing.
    first_content: dict[str, str] = {}
    distinct = []
    for cell, name in zip(cells, names, strict=True):
        try:
            digest = hashlib.sha256(cell.read_bytes()).hexdigest()[:16]
        except OSError:
            digest = f"row-{cell.row + 1}"
        name = str(name or digest)
        distinct.append(
            name if first_content.setdefault(name, digest) == digest else f"{digest}/{name}"
        )
    return distinct


LAYOUT = Layout(_recognises, _read, sharded=True)
