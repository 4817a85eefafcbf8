"""The files in a tar, gzipped or not, within the limits. Nothing is ever unpacked to disk."""

import gzip
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

from cutline.corpus.layout import place
from cutline.errors import DataError, cause_of
from cutline.limits import MAX_FILE_BYTES, MAX_NOTE_BYTES, MAX_TAR_MEMBERS
from cutline.storage import check_size

DAMAGE = (tarfile.TarError, EOFError, zlib.error, OSError, ValueError, LookupError, RecursionError)
"""What `files_in` raises, past the last good file."""

_BLOCK = 512
_SUSPICIOUSLY_MANY = 30_000


@dataclass(frozen=True, slots=True)
class Member:
    """Only its place is kept, and it is read when it is wanted."""

    archive: Path
    name: str
    offset: int
    size: int
    compressed: bool

    def __str__(self) -> str:
        return place(self.archive, self.name)

    def read_bytes(self) -> bytes:
        if not self.compressed:
            with self.archive.open("rb") as file:
                return self.read_from(file)
        try:
            return self.read_from(_decompressing(self.archive, self.archive.stat().st_mtime_ns))
        except (EOFError, zlib.error) as error:
            raise OSError(cause_of(error)) from error

    def read_from(self, file: IO[bytes] | gzip.GzipFile) -> bytes:
        file.seek(self.offset)
        if len(content := file.read(self.size)) < self.size:
            raise OSError("the archive ends inside it")
        return content


@lru_cache(maxsize=1)
def _decompressing(archive: Path, written_at: int) -> gzip.GzipFile:
    """Kept open: gzip can only be read forwards, which is the order that pictures are wanted in."""
    return gzip.open(archive)


class _Headers:
    """What `tarfile` reads through, since it takes an extended header whole, however large."""

    def __init__(self, file: IO[bytes] | gzip.GzipFile) -> None:
        self._read, self.seek, self.tell = file.read, file.seek, file.tell
        self.taken = 0
        """For one member. Newer Pythons ask for a large header in pieces."""

    def read(self, size: int) -> bytes:
        self.taken += size if size >= 0 else MAX_FILE_BYTES
        check_size(self.taken, MAX_NOTE_BYTES)
        return self._read(size)


def files_in(archive: Path) -> Iterator[tuple[Member, Callable[[], bytes]]]:
    """Each plain file, with a way to read it now, which costs nothing even in a gzipped tar."""
    with archive.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    with _opened(archive, compressed) as stream:
        headers: Any = _Headers(stream)
        tar: Any = tarfile.TarFile(fileobj=headers)
        for number, info in enumerate(iter(tar.next, None), start=1):
            tar.members.clear()
            headers.taken = 0
            name = "/".join(part for part in info.name.split("/") if part != ".")
            if not 0 <= info.size <= MAX_FILE_BYTES or tar.offset < info.offset_data:
                limit = f"{MAX_FILE_BYTES / 1e6:,.0f} MB"
                raise DataError(f"{place(archive, name)}: larger than the limit of {limit}")
            is_early = number == _SUSPICIOUSLY_MANY
            if number > MAX_TAR_MEMBERS or (is_early and _has_too_many(archive, compressed)):
                raise DataError(
                    f"{archive}: has more members than the limit of {MAX_TAR_MEMBERS:,}; "
                    "split it into shards"
                )
            if info.isfile() and not info.issparse():
                member = Member(archive, name, info.offset_data, info.size, compressed)
                yield member, partial(member.read_from, stream)


def _opened(archive: Path, compressed: bool) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(archive) if compressed else archive.open("rb")


def _has_too_many(archive: Path, compressed: bool) -> bool:
    """From the headers' types and sizes alone, many times as fast as `tarfile` would find out."""
    members = 0
    with suppress(*DAMAGE), _opened(archive, compressed) as stream:
        while members <= MAX_TAR_MEMBERS:
            header = stream.read(_BLOCK)
            size = int(header[124:136].strip(b"\0 "), 8)  # The empty block at the end is no number.
            members += header[156:157] not in b"xgLK"
            if size > 0:
                stream.seek(size + -size % _BLOCK, 1)
    return members > MAX_TAR_MEMBERS
