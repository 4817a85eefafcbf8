"""Sidecars: what every kind must do, and the plain text kind."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, Protocol

from cutline.documents import encoding_of, numbered_lines
from cutline.errors import CutlineError, DataError
from cutline.files import read_within, write_whole
from cutline.folders import has_picture_or_raw_suffix, has_picture_suffix
from cutline.limits import MAX_NOTE_BYTES
from cutline.text.words import as_sentence
from cutline.writers.rows import keyword_line

Existing = Literal["skip", "overwrite", "append", "prefix"]
KEYWORDS_EXTENSION = ".tags"

# A line, less the spaces around it and a mark of its encoding or of its file's end.
_CAPTION = re.compile(r"[^\s\ufeff\x1a](?:[^\r\n]*[^\s\x1a])?", re.ASCII)


class Sidecars(Protocol):
    IF_SHARED: ClassVar[str]
    """What to do about two pictures whose sidecars have one name."""

    def path_for(self, picture: Path) -> Path: ...

    def targets(self, picture: Path) -> tuple[Path, Path]:
        """The files that its caption and its keywords are written to."""

    def wants(self, picture: Path) -> bool:
        """False if there is text that must stay. Asked before captioning and before writing."""

    def wants_keywords(self, picture: Path) -> bool:
        """The same for keywords, whatever becomes of the caption."""

    def write(
        self, picture: Path, text: str | None, keywords: Sequence[str] | None, job: str
    ) -> None:
        """Whichever is None stays as it is."""


def beside(picture: Path, suffix: str) -> Path:
    """`a.jpg` → `a.txt`. In a name such as `scan.2019`, the dot starts no suffix."""
    has_suffix = has_picture_or_raw_suffix(picture.name)
    stem = picture.stem if has_suffix else picture.name
    return picture.with_name(stem + suffix)


def replace_sidecar(path: Path, content: bytes, job: str) -> None:
    check_replaceable(path)
    write_whole(path, content, owner=job, same_file=True)


def check_replaceable(path: Path) -> None:
    if path.is_symlink():
        raise DataError(f"{path}: a link, which cutline doesn't write through")
    if path.exists() and not os.access(path, os.W_OK):
        raise DataError(f"{path}: read-only, so it is left alone")


def sidecar_content(path: Path) -> bytes:
    if not os.path.exists(path):
        return b""
    if not path.is_file():  # Reading a pipe would hang.
        raise DataError(f"{path}: not a file, so it is left alone")
    return read_within(path, MAX_NOTE_BYTES)


@dataclass(frozen=True)
class TextSidecars:
    IF_SHARED: ClassVar[str] = "rename one of them"

    existing: Existing = "skip"
    extension: str = ".txt"

    def path_for(self, picture: Path) -> Path:
        """The one that training would read, or else `a.txt`."""
        suffixes = (self.extension, self.extension.upper())
        whole = [picture.with_name(picture.name + suffix) for suffix in suffixes]
        names = [*whole, *(beside(picture, suffix) for suffix in suffixes)]
        return next(filter(os.path.lexists, names), beside(picture, self.extension))

    def wants(self, picture: Path) -> bool:
        return self.existing in ("overwrite", "append") or not _has_text(self.path_for(picture))

    def wants_keywords(self, picture: Path) -> bool:
        return self.existing in ("overwrite", "append") or not _has_text(self.targets(picture)[1])

    def targets(self, picture: Path) -> tuple[Path, Path]:
        """A picture with `a.jpg.txt` gets `a.jpg.tags`, since `a.png` may have `a.tags`."""
        own, tags = (
            self.path_for(picture),
            TextSidecars(extension=KEYWORDS_EXTENSION).path_for(picture),
        )
        if own.name[: -len(self.extension)] == picture.name and not os.path.lexists(tags):
            tags = picture.with_name(picture.name + KEYWORDS_EXTENSION)
        return own, tags

    def write(
        self, picture: Path, text: str | None, keywords: Sequence[str] | None, job: str
    ) -> None:
        own, tags = self.targets(picture)
        if keywords is not None and (content := self._with_keywords(tags, keywords)) is not None:
            replace_sidecar(tags, content, job)
        if text is not None and (content := self.with_caption(picture, text)) is not None:
            replace_sidecar(own, content, job)

    def _with_keywords(self, path: Path, keywords: Sequence[str]) -> bytes | None:
        """One line, which `append` makes longer. As with captions, no file is emptied."""
        if not (line := keyword_line(keywords)):
            return None if os.path.lexists(path) else b""
        held, encoding = _text_in(path, adding=line if self.existing == "append" else "")
        if self.existing != "append" or not _has_text(path):
            return f"{line}\n".encode()
        known = {it.strip("\ufeff \t").casefold() for it in re.split(r"[,\r\n]", held)}
        if not (new := [it for it in line.split(", ") if it.casefold() not in known]):
            return None
        ending = "\r\n" if "\r\n" in held else "\n"
        return (", ".join([held.rstrip(", \t\r\n"), *new]) + ending).encode(encoding)

    def with_caption(self, picture: Path, text: str) -> bytes | None:
        """An empty caption makes an empty sidecar, and replaces nothing."""
        path = self.path_for(picture)
        if not text:
            return None if os.path.lexists(path) else b""
        if self.existing != "append":
            if self.extension != ".txt":  # It may be a video's, or a RAW file's.
                _text_in(path, adding="")
            return f"{text}\n".encode()
        held, encoding = _text_in(path, adding=text)
        if _bare(text) in (_bare(line) for _, line in numbered_lines(held)):
            return None  # Appended by an earlier run, as a sentence or not.
        ending = "\r\n" if "\r\n" in held else "\n"
        if held and not held.endswith("\n"):
            held += ending
        return (held + text + ending).encode(encoding)

    def with_prefix(self, picture: Path, prefix: str, suffix: str) -> bytes | None:
        """Its own captions, each with whichever of these it lacks. None if none lacks any."""
        held, encoding = _text_in(self.path_for(picture), adding=prefix + suffix)

        def amended(line: re.Match[str]) -> str:
            before = "" if _starts_with(line[0], prefix) else prefix
            after = "" if _starts_with(line[0][::-1], suffix[::-1]) else suffix
            return before + line[0] + after

        changed = _CAPTION.sub(amended, held)
        return None if changed == held else changed.encode(encoding)


def sidecar_extension(given: str) -> str:
    extension = "." + given.removeprefix(".")
    if not re.fullmatch(r"(\.[\w-]+)+", extension):
        raise CutlineError(f"--extension: {given!r} is no extension, such as .caption")
    if has_picture_suffix(f"a{extension}"):
        raise CutlineError(f"--extension {given}: a picture's, and cutline never writes over one")
    if extension.lower().endswith(".xmp"):
        raise CutlineError(f"--extension {given}: for XMP sidecars, use --format xmp")
    return extension


def _has_text(path: Path) -> bool:
    content = sidecar_content(path)
    return bool(content.strip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"))  # Or any Unicode's mark.


def _text_in(path: Path, adding: str) -> tuple[str, str]:
    """With an encoding that gives the same bytes back, and can hold what is to be added."""
    content = sidecar_content(path)
    found = encoding_of(content)
    encoding = found if found.startswith("utf") else "utf-8"
    try:
        held = content.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8" or not adding.isascii():
            raise DataError(f"{path}: not UTF-8, so the text can't be added to it") from None
        # Whichever old encoding it is, this keeps its bytes, and ASCII fits in it.
        held, encoding = content.decode("latin-1"), "latin-1"
    if "\0" in held:
        raise DataError(f"{path}: not text, so it is left alone")
    return held, encoding


def _starts_with(caption: str, prefix: str) -> bool:
    """`sks dog` and `sks` have the prefix `sks, ` already, but `skstuff` hasn't."""
    word = prefix.rstrip(" ,;:，、").lstrip() or prefix.strip()
    if not caption.startswith(word):
        return False
    goes_on = word[-1:].isalnum() and caption[len(word) :][:1].isalnum()
    return not goes_on or word == prefix.lstrip()


def _bare(line: str) -> str:
    return as_sentence(line.strip()).casefold()
