"""What a review asks of the files that hold captions."""

import codecs
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from cutline.documents import Decoding, decode_text, encoding_of
from cutline.errors import DataError


class Held(NamedTuple):
    """What the user's files say of a picture."""

    captions: tuple[str, ...] = ("",)
    """One for each place that has or could have one, so there is always at least one."""
    keywords: tuple[str, ...] = ()
    confidence: float | None = None
    runners_up: tuple[str, ...] = ()
    fault: str = ""
    """Why its file can't be read."""


class Store(Protocol):
    """One caption file, or one kind of sidecar. A `key` is the store's own name for a picture."""

    @property
    def file(self) -> Path | str:
        """The caption file; or, for sidecars, their layout's name."""

    def saved_in(self, key: str) -> str:
        """The path that a change goes to."""

    def reread(self, thoroughly: bool = False) -> bool:
        """Read the caption file again if it has changed, and say whether it has."""

    def held(self, key: str) -> Held: ...

    def put(self, key: str, captions: Sequence[str]) -> None:
        """One for each of those held. What is the same as before keeps its bytes."""

    def snapshot(self, key: str) -> object:
        """The picture's part of the files, exactly."""

    def restore(self, key: str, snapshot: object) -> None: ...

    def flush(self) -> None:
        """After it, what was put or restored is on disk. If it fails, none of that is."""


class Reach:
    """The folders that a review may read and write in. A link can't lead out of them."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = tuple(os.path.join(os.path.realpath(it), "") for it in folders)
        self._real: dict[str, str] = {}

    def place_of(self, path: str) -> str | None:
        """The path through its real folder, or None if it leads outside. Folders are remembered."""
        folder, name = os.path.split(path)
        if (real := self._real.get(folder)) is None:
            real = self._real[folder] = os.path.join(os.path.realpath(folder), "")
        if not real.startswith(self._folders) or (os.path.islink(path) and not self.has(path)):
            return None
        return real + name

    def has(self, path: str | Path) -> bool:
        return os.path.realpath(path).startswith(self._folders)

    def check(self, path: str | Path) -> None:
        if not self.has(path):
            raise DataError(f"{path}: leads outside the folder under review, so it is left alone")


def stamp_of(path: str | Path) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"


def one_line(text: str) -> str:
    return " ".join(text.split())


def said(captions: Sequence[str]) -> tuple[str, ...]:
    """Captions as they are compared: without the empty ones, and whatever their spacing."""
    return tuple(filter(None, map(one_line, captions)))


def keywords_in(value: object) -> tuple[str, ...]:
    """From a list, or from a line with commas."""
    words = value.split(",") if isinstance(value, str) else value
    return said([it for it in words if isinstance(it, str)]) if isinstance(words, list) else ()


class Text(NamedTuple):
    """A file's characters, and the encoding that gives its bytes back, byte order mark and all."""

    characters: str
    encoding: str

    @classmethod
    def of(cls, content: bytes, name: str, decoding: Decoding) -> "Text":
        if content.isascii() and b"\0" not in content and decoding.encoding is None:
            return cls(content.decode("ascii"), "utf-8")
        decode_text(content, name, decoding)  # For its errors and warnings.
        encoding = codecs.lookup(decoding.encoding or encoding_of(content)).name
        if encoding in ("utf-16", "utf-32"):
            encoding += "-le" if content.startswith(codecs.BOM_UTF16_LE) else "-be"
        encoding = encoding.removesuffix("-sig")
        return cls(content.decode(encoding), encoding)

    @property
    def line_ending(self) -> str:
        found = re.search(r"\r*\n" if "\n" in self.characters else "\r", self.characters)
        return found[0] if found else "\n"

    def lines(self) -> list[str]:
        """With their endings, and numbered as the readers do."""
        ending = "\n" if "\n" in self.characters else "\r"
        *whole, last = self.characters.split(ending)
        return [line + ending for line in whole] + [last]

    def encoded(self, characters: str, name: object) -> bytes:
        try:
            return characters.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise DataError(
                f"{name}: its encoding, {self.encoding}, has no “{characters[error.start]}”. "
                "Reword the caption, or save the file as UTF-8"
            ) from error
