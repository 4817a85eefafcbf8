"""WebDataset's tar shards, gzipped or not. Nothing is ever unpacked to disk."""

import gzip
import re
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

from cutline.corpus.columns import caption_columns, captions_in, names_captions
from cutline.corpus.examples import Entry, Layout, Problem, Reading, malformed, place
from cutline.documents import decode_text, numbered_lines, parse_json
from cutline.errors import DataError, cause_of, some_of
from cutline.files import check_size
from cutline.folders import has_picture_suffix, is_litter, is_mask
from cutline.limits import MAX_FILE_BYTES, MAX_NOTE_BYTES, MAX_TAR_MEMBERS
from cutline.options import ReadOptions

DAMAGE = (tarfile.TarError, EOFError, zlib.error, OSError, ValueError, LookupError, RecursionError)
"""What `files_in` raises, past the last good file."""

_BLOCK = 512
_SUSPICIOUSLY_MANY = 30_000
_NUMBERED = re.compile(r"[^.]*\d[^.]*\.")
_TEXT_SUFFIXES = ("txt", "text", "caption")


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
    """The members whose names agree up to the first dot, each under the rest of its name."""

    key: str
    pictures: dict[str, Member] = field(default_factory=dict)
    texts: dict[str, list[str]] = field(default_factory=dict)

    def takes(self, other: "_Sample") -> bool:
        """`tar` stores a folder's files in any order, but shards that were joined repeat keys."""
        are_both_whole = all((self.pictures, self.texts, other.pictures, other.texts))
        repeats = self.pictures.keys() & other.pictures or self.texts.keys() & other.texts
        return not repeats and not (are_both_whole and _stems(self.texts) & _stems(other.texts))


def _recognises(path: Path, head: str, options: ReadOptions) -> bool:
    return path.name.lower().endswith((".tar", ".tar.gz", ".tgz")) or "ustar" in head[150:270]


def _read(path: Path, options: Reading) -> Iterator[Entry | Problem]:
    runs: list[_Sample] = []
    try:
        for member, read in files_in(path):
            *folders, base = parts = member.name.split("/")
            if "." not in base or any(map(is_litter, parts)) or is_mask(base):
                continue
            first, _, rest = base.partition(".")
            key = "/".join([*folders, first])
            if not runs or runs[-1].key != key or rest in runs[-1].pictures | runs[-1].texts:
                runs.append(_Sample(key))
            if has_picture_suffix(base):
                runs[-1].pictures[rest] = member
                continue
            try:
                if (captions := _captions_in(member, rest, read, options)) is not None:
                    runs[-1].texts[rest] = captions
            except (DataError, ValueError, OSError) as error:
                cause = cause_of(error).removeprefix(f"{path}: ")
                yield malformed(path, member.name, cause)
    except DAMAGE as error:
        yield malformed(path, "", f"damaged after {len(runs):,} samples: {cause_of(error)}")
    by_key: dict[str, list[_Sample]] = {}
    for run in runs:
        samples = by_key.setdefault(run.key, [])
        if samples and samples[-1].takes(run):
            samples[-1].pictures |= run.pictures
            samples[-1].texts |= run.texts
        else:
            samples.append(run)
    for samples in by_key.values():
        for number, sample in enumerate(samples):
            yield from _entries(sample, number, path, options)


def _captions_in(
    member: Member, rest: str, read: Callable[[], bytes], options: Reading
) -> list[str] | None:
    """None for a member that holds none. `--caption-column` names a field, or a member's ending."""
    suffix, chosen = rest.rpartition(".")[2].lower(), options.caption_column
    is_lines = suffix in _TEXT_SUFFIXES if chosen is None else _ends_in(rest, chosen)
    if not is_lines and suffix != "json":
        return None
    check_size(member.size, MAX_NOTE_BYTES)
    text = decode_text(read(), str(member), options.decoding)
    if suffix != "json":
        return [line for _, line in numbered_lines(text)]
    if not isinstance(record := parse_json(text), dict):
        return None
    if is_lines:
        options = replace(options, caption_column=None)
    if not (names_captions(list(record)) if is_lines or chosen is None else chosen in record):
        return None
    try:
        columns = caption_columns(list(record), [], options, member.archive)
    except DataError:
        return _Undecided(record)
    captions, fault = captions_in(record, columns)
    if fault:
        raise ValueError(fault)
    return captions


class _Undecided(list[str]):
    """The fields of a record in which several could be the caption."""


def _ends_in(rest: str, chosen: str) -> bool:
    return f".{rest}".lower().endswith("." + chosen.lower().removeprefix("."))


def _stem(rest: str) -> str:
    """What a member's name has between the key and the suffix, with a dot after it."""
    return rest[: rest.rfind(".") + 1]


def _stems(rests: Iterable[str]) -> set[str]:
    return set(map(_stem, rests))


def _entries(
    sample: _Sample, repeat: int, path: Path, options: Reading
) -> Iterator[Entry | Problem]:
    """WebDataset takes what follows the first dot for a field, but people's names have dots too.

    So a text belongs to the picture whose name it repeats or extends, as `0.en.txt` does `0.jpg`.
    """
    pictures = sample.pictures
    if (chosen := options.image_column) is not None:
        pictures = {rest: it for rest, it in pictures.items() if _ends_in(rest, chosen)}
    stems = _stems(pictures)
    by_owner: dict[str | None, list[str]] = {}
    for rest in sample.texts:
        owner = max((it for it in stems if rest.startswith(it)), key=len, default=None)
        by_owner.setdefault(owner, []).append(rest)
    unclaimed = [rest for rest in pictures if _stem(rest) not in by_owner]
    for owner, texts in by_owner.items():
        where = f"{sample.key}.{_stem(texts[0]) if owner is None else owner}".removesuffix(".")
        own = [rest for rest in pictures if _stem(rest) == owner]
        if owner is None and not any(_NUMBERED.search(_stem(it)) for it in texts):
            own, unclaimed = unclaimed, []  # Fields, as in `0.rgb.png` with `0.txt`.
        texts = _plainest(texts)
        if not own:
            wanted = "picture" if chosen is None else f"{chosen}, for --image-column"
            yield Problem("missing picture", place(path, where), f"this sample has no {wanted}")
        elif len(own) > 1:
            cause = f"say which of {some_of(own)} is the picture, with --image-column"
            yield malformed(path, where, cause)
        else:
            captions = [text for rest in texts for text in sample.texts[rest]]
            rivals = captions if isinstance(sample.texts[texts[0]], _Undecided) else texts
            picture, fault = pictures[own[0]], None
            if rivals is captions or len({_NUMBERED.sub("", it) for it in texts}) > 1:
                fault = f"say which of {some_of(rivals)} is the caption, with --caption-column"
            # A folder of its own keeps a picture apart from an earlier one of its name.
            yield Entry(
                picture.name, [] if fault else captions, where, folder=str(repeat or ""),
                picture=picture, fault=fault,
            )  # fmt: skip
    for rest in unclaimed:
        if "" in by_owner and not _NUMBERED.search(_stem(rest)):
            options.warn(f"pictures whose names end in .{rest} aren't used; --image-column chooses")
        else:
            yield Entry(pictures[rest].name, [], pictures[rest].name, folder=str(repeat or ""))


def _plainest(texts: list[str]) -> list[str]:
    """Text files before JSON, and `0.txt` before `0.tags.txt`."""
    texts = [it for it in texts if not it.lower().endswith("json")] or texts
    dots = {it: _NUMBERED.sub("", it).count(".") for it in texts}
    return [it for it in texts if dots[it] == min(dots.values())]


LAYOUT = Layout(_recognises, _read, sharded=True)
