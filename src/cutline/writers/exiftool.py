"""`--embed`: XMP written into the picture itself, by ExifTool.

ExifTool reads the picture from one pipe and writes the new one to another. So it never sees a
file's name, it ends when cutline does, and the picture is replaced whole or not at all.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cutline.corpus.xmp_packet import (
    KEYWORD_PATHS,
    KEYWORDS,
    WRITTEN,
    Property,
    XmpPacket,
    prefixed,
)
from cutline.errors import CutlineError, DataError
from cutline.files import read_within, written_aside
from cutline.folders import has_raw_suffix
from cutline.limits import MAX_FILE_BYTES
from cutline.raw import is_raw
from cutline.writers.embedded import RATING, Embedded
from cutline.writers.sidecars import beside, check_replaceable
from cutline.writers.xmp import XmpSidecars

_CONFIG = Path(__file__).with_name("exiftool.config")
_SECONDS = 300
# JPEG, PNG, WebP, TIFF, HEIF and AVIF: those whose XMP both ExifTool writes and Pillow reads back.
_HOLDS_XMP = re.compile(
    rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|II\*\0|MM\0\*|....ftyp(hei[cx]|mif1|avif)", re.S
)


def find_exiftool() -> str:
    if found := shutil.which("exiftool"):
        return found
    raise CutlineError(
        "--embed needs ExifTool, which is not on the PATH. Install it from https://exiftool.org, "
        "or with apt install libimage-exiftool-perl or brew install exiftool"
    )


@dataclass(frozen=True)
class XmpInPictures(XmpSidecars):
    """A RAW file is never changed. It gets a sidecar, as does a format with no place for XMP."""

    def path_for(self, picture: Path) -> Path:
        path = super().path_for(picture)
        is_for_lightroom = self.naming == "auto" and has_raw_suffix(picture.name)
        return beside(picture, ".xmp") if is_for_lightroom and not path.exists() else path

    def targets(self, picture: Path) -> tuple[Path, Path]:
        return (picture, picture) if _holds_xmp(picture) else super().targets(picture)

    def wants(self, picture: Path) -> bool:
        if not _holds_xmp(picture):
            return super().wants(picture)
        embedded = _undamaged(picture)
        if self.overwrite:
            return True
        has_ours = embedded.xmp.descriptions() != embedded.xmp.others_descriptions()
        return (self.refresh or not has_ours) and not self._is_described(picture, embedded)

    def wants_keywords(self, picture: Path) -> bool:
        if not _holds_xmp(picture):
            return super().wants_keywords(picture)
        return self.refresh or self.overwrite or not _undamaged(picture).xmp.has_our_keywords()

    def write(
        self, picture: Path, text: str | None, keywords: Sequence[str] | None, job: str
    ) -> None:
        if not _holds_xmp(picture):
            super().write(picture, text, keywords, job)
            return
        status, embedded = picture.stat(), _undamaged(picture)
        before = _values_in(packet := embedded.xmp)
        if text is None and not keywords and not packet.has_our_keywords():
            return
        if packet.holds_only_captions():  # Once there is XMP, darktable ignores EXIF's rating.
            packet.add(RATING, embedded.exif_ratings()[:1])
        if text is not None:
            packet.describe(text, self.model)
        if keywords is not None:
            if keywords and not packet.has_our_keywords():
                embedded.copy_keywords_into(packet)
            packet.put_keywords(keywords, self.model)
        if (wanted := _values_in(packet)) != before:
            check_replaceable(picture)
            changes = list(_assignments(before, wanted, packet.toolkit()))
            _replace(picture, _rewritten(picture, changes), wanted, status, job)


def _holds_xmp(picture: Path) -> bool:
    if has_raw_suffix(picture.name) or not picture.is_file():
        return False
    with picture.open("rb") as file:
        return not is_raw(file) and _HOLDS_XMP.match(file.read(16)) is not None


def _undamaged(picture: Path) -> Embedded:
    if (embedded := Embedded.of(picture)).has_broken_xmp:
        raise DataError(f"{picture}: its own XMP is damaged, so it is left alone")
    return embedded


_Values = Mapping[Property, list[str]]


def _values_in(packet: XmpPacket) -> _Values:
    return {name: packet.values(name) for name in (*WRITTEN, RATING)}


def _assignments(before: _Values, wanted: _Values, toolkit: str) -> Iterator[str]:
    for name, values in wanted.items():
        tag = "-XMP-" + prefixed(name).replace("Iptc4xmpCore", "iptcCore")
        if name in (KEYWORDS, KEYWORD_PATHS):  # A person's are never written anew.
            yield from (f"{tag}-={_escaped(it)}" for it in before[name] if it not in values)
            yield from (f"{tag}+={_escaped(it)}" for it in values if it not in before[name])
        elif values != before[name]:
            yield from (f"{tag}={_escaped(it)}" for it in values or [""])
    if toolkit:  # ExifTool would put its own name there.
        yield f"-XMP-x:XMPToolkit={_escaped(toolkit)}"


def _escaped(text: str) -> str:
    """As XML's character references, which mean the same in every locale and to no shell."""
    return re.sub(r"[^A-Za-z0-9 ]", lambda it: f"&#{ord(it[0])};", text)


def _rewritten(picture: Path, changes: list[str]) -> bytes:
    command = [find_exiftool(), "-config", str(_CONFIG), "-ex", "-n", *changes, "-"]
    content = read_within(picture, MAX_FILE_BYTES)
    try:
        ran = subprocess.run(command, input=content, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise DataError(
            f"{picture}: left alone, since ExifTool took over {_SECONDS} seconds"
        ) from None
    if ran.returncode or ran.stdout in (b"", content):  # With bad XMP, it only warns.
        said = ran.stderr.decode(errors="replace").splitlines()
        cause = next((it for it in said if it.startswith("Error")), "".join(said[-1:]))
        cause = re.sub(r"^(Error|Warning): | - -$", "", cause) or f"status {ran.returncode}"
        raise DataError(f"{picture}: left alone, since ExifTool can't write it: {cause}")
    return ran.stdout


def _replace(picture: Path, content: bytes, wanted: _Values, old: os.stat_result, job: str) -> None:
    """It keeps its time of change, which is the only date that a scan or a screenshot has."""
    times = (old.st_atime_ns, old.st_mtime_ns)
    with written_aside(picture, job, same_file=True) as aside:
        aside.write_bytes(content)
        found = _values_in(Embedded.of(aside).xmp)
        if any(set(found[name]) != set(values) for name, values in wanted.items()):
            raise DataError(f"{picture}: left alone, since what ExifTool wrote doesn't read back")
        now = picture.stat()
        if (now.st_size, now.st_mtime_ns) != (old.st_size, old.st_mtime_ns):
            raise DataError(f"{picture}: left alone, since another program has just changed it")
        with suppress(OSError):
            os.utime(aside, ns=times)
    with suppress(OSError):  # A file with hard links is filled again, after the rename.
        os.utime(picture, ns=times)
