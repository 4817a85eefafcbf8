"""Sidecars: what every kind must do, and the plain `.txt` kind."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, Protocol

from cutline.documents import encoding_of, numbered_lines
from cutline.errors import DataError
from cutline.files import read_within, write_whole
from cutline.folders import has_picture_suffix
from cutline.limits import MAX_NOTE_BYTES
from cutline.text.words import as_sentence

Existing = Literal["skip", "overwrite", "append"]


class Sidecars(Protocol):
    IF_SHARED: ClassVar[str]
    """What to do about two pictures whose sidecars have one name."""

    def path_for(self, picture: Path) -> Path: ...

    def wants(self, picture: Path) -> bool:
        """False if there is text that must stay. Asked before captioning and before writing."""

    def with_caption(self, picture: Path, text: str) -> bytes | None:
        """What the sidecar is to hold. None if it says so already."""


def beside(picture: Path, suffix: str) -> Path:
    """`a.jpg` → `a.txt`. In a name such as `scan.2019`, the dot starts no suffix."""
    stem = picture.stem if has_picture_suffix(picture.name) else picture.name
    return picture.with_name(stem + suffix)


def replace_sidecar(path: Path, content: bytes, job: str) -> None:
    if path.is_symlink():
        raise DataError(f"{path}: a link, which cutline doesn't write through")
    if path.exists() and not os.access(path, os.W_OK):
        raise DataError(f"{path}: read-only, so it is left alone")
    write_whole(path, content, owner=job, same_file=True)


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

    def path_for(self, picture: Path) -> Path:
        """The one that training would read, or else `a.txt`."""
        whole = [picture.with_name(picture.name + suffix) for suffix in (".txt", ".TXT")]
        names = [*whole, beside(picture, ".txt"), beside(picture, ".TXT")]
        return next(filter(os.path.lexists, names), beside(picture, ".txt"))

    def wants(self, picture: Path) -> bool:
        return self.existing != "skip" or not sidecar_content(self.path_for(picture)).strip()

    def with_caption(self, picture: Path, text: str) -> bytes | None:
        path = self.path_for(picture)
        before = sidecar_content(path) if self.existing == "append" else b""
        found = encoding_of(before)
        encoding = found if found.startswith("utf") else "utf-8"
        try:
            held = before.decode(encoding)
        except UnicodeDecodeError:
            if encoding != "utf-8" or not text.isascii():
                raise DataError(f"{path}: not UTF-8, so the caption can't be added to it") from None
            # Whichever old encoding it is, this keeps its bytes, and ASCII fits in it.
            held, encoding = before.decode("latin-1"), "latin-1"
        if _bare(text) in (_bare(line) for _, line in numbered_lines(held)):
            return None  # Appended by an earlier run, as a sentence or not.
        ending = "\r\n" if "\r\n" in held else "\n"
        if held and not held.endswith("\n"):
            held += ending
        return (held + text + ending).encode(encoding)


def _bare(line: str) -> str:
    return as_sentence(line.strip()).casefold()
