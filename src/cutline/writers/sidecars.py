"""Sidecars: what every kind must do, and the plain `.txt` kind."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from cutline.errors import DataError
from cutline.folders import has_picture_suffix
from cutline.storage import written_aside
from cutline.text.sentences import as_sentence
from cutline.textfiles import evident_encoding, numbered_lines

Existing = Literal["skip", "overwrite", "append"]


class Sidecars(Protocol):
    def path_for(self, picture: Path) -> Path: ...

    def wants(self, picture: Path) -> bool:
        """False if there is text that must stay. Asked before captioning and before writing."""

    def write(self, picture: Path, text: str) -> None: ...


def beside(picture: Path, suffix: str) -> Path:
    """`a.jpg` → `a.txt`. In a name such as `scan.2019`, the dot starts no suffix."""
    stem = picture.stem if has_picture_suffix(picture.name) else picture.name
    return picture.with_name(stem + suffix)


def replace_sidecar(path: Path, content: bytes) -> None:
    if path.is_symlink():
        raise DataError(f"{path}: a link, which cutline doesn't write through")
    with written_aside(path) as aside:
        aside.write_bytes(content)
        if path.exists():
            shutil.copymode(path, aside)


@dataclass(frozen=True)
class TextSidecars:
    existing: Existing = "skip"

    def path_for(self, picture: Path) -> Path:
        """The one that training would read, or else `a.txt`."""
        whole = [picture.with_name(picture.name + suffix) for suffix in (".txt", ".TXT")]
        names = [*whole, beside(picture, ".txt"), beside(picture, ".TXT")]
        return next(filter(os.path.lexists, names), beside(picture, ".txt"))

    def wants(self, picture: Path) -> bool:
        return self.existing != "skip" or not _content(self.path_for(picture)).strip()

    def write(self, picture: Path, text: str) -> None:
        path = self.path_for(picture)
        before = _content(path) if self.existing == "append" else b""
        encoding = evident_encoding(before)
        try:
            held = before.decode(encoding)
        except UnicodeDecodeError:
            if encoding != "utf-8" or not text.isascii():
                raise DataError(f"{path}: not UTF-8, so the caption can't be added to it") from None
            # Whichever old encoding it is, this keeps its bytes, and ASCII fits in it.
            held, encoding = before.decode("latin-1"), "latin-1"
        if _bare(text) in (_bare(line) for _, line in numbered_lines(held)):
            return  # Appended by an earlier run, as a sentence or not.
        ending = "\r\n" if "\r\n" in held else "\n"
        if held and not held.endswith("\n"):
            held += ending
        replace_sidecar(path, (held + text + ending).encode(encoding))


def _bare(line: str) -> str:
    return as_sentence(line.strip()).casefold()


def _content(path: Path) -> bytes:
    return path.read_bytes() if os.path.exists(path) else b""
