"""WebDataset's tar shards, gzipped or not. Nothing is ever unpacked to disk."""

import gzip
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

from cutline.corpus.columns import texts_in
from cutline.corpus.examples import Entry, Layout, Problem, Reading, malformed, place
from cutline.documents import decode_text, numbered_lines, parse_json
from cutline.errors import DataError, cause_of
from cutline.files import check_size
from cutline.folders import has_picture_suffix, is_litter
from cutline.limits import MAX_FILE_BYTES, MAX_NOTE_BYTES, MAX_TAR_MEMBERS
from cutline.options import ReadOptions

DAMAGE = (tarfile.TarError, EOFError, zlib.error, OSError, ValueError, LookupError, RecursionError)
"""What `files_in` raises, past the last good file."""

_BLOCK = 512
_SUSPICIOUSLY_MANY = 30_000

_CAPTION_FIELDS = ("caption", "captions", "text", "sentences")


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


@dataclass
class _Sample:
    pictures: list[Member] = field(default_factory=list)
    from_text: list[str] = field(default_factory=list)
    from_json: list[str] = field(default_factory=list)


def _recognises(path: Path, head: str, options: ReadOptions) -> bool:
    return path.name.lower().endswith((".tar", ".tar.gz", ".tgz")) or "ustar" in head[150:270]


def _read(path: Path, options: Reading) -> Iterator[Entry | Problem]:
    samples: dict[str, _Sample] = {}
    try:
        for member, read in files_in(path):
            *folders, base = parts = member.name.split("/")
            if "." in base and not any(map(is_litter, parts)):
                sample = samples.setdefault("/".join([*folders, base.partition(".")[0]]), _Sample())
                if has_picture_suffix(base):
                    sample.pictures.append(member)
                else:
                    yield from _add_captions(sample, member, read, options)
    except DAMAGE as error:
        yield malformed(path, "", f"damaged after {len(samples):,} samples: {cause_of(error)}")
    for key, sample in samples.items():
        captions = (
            sample.from_json if options.caption_column else sample.from_text or sample.from_json
        )
        if sample.pictures:
            yield Entry(sample.pictures[0].name, captions, key, picture=sample.pictures[0])
        elif captions:
            yield Problem("missing picture", place(path, key), "this sample has no picture")


def _add_captions(
    sample: _Sample, member: Member, read: Callable[[], bytes], options: Reading
) -> Iterator[Problem]:
    if (suffix := member.name.rpartition(".")[2].lower()) not in ("txt", "text", "caption", "json"):
        return
    try:
        check_size(member.size, MAX_NOTE_BYTES)
        text = decode_text(read(), str(member), options.decoding)
        if suffix != "json":
            sample.from_text += [line for _, line in numbered_lines(text)]
        elif isinstance(record := parse_json(text), dict):
            fields = (options.caption_column,) if options.caption_column else _CAPTION_FIELDS
            sample.from_json += next((texts_in(record[it]) for it in fields if it in record), [])
    except (DataError, ValueError, OSError) as error:
        yield malformed(member.archive, member.name, cause_of(error))


LAYOUT = Layout(_recognises, _read, sharded=True)
