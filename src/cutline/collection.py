"""Finding the pictures that files, folders, globs and lists of them mean."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cutline.corpus.names import stem_of
from cutline.errors import CutlineError, ImageError, cause_of
from cutline.folders import has_picture_suffix, has_raw_suffix, is_mask, matching, walk
from cutline.images import looks_like_a_picture, missing_picture
from cutline.raw import can_read_raw

# A video's thumbnail, and what may be a camera's RAW file or a dump of anything.
_PASSED_OVER = (".thm", ".raw")
_TWIN_SUFFIXES = (".jpg", ".jpeg", ".heic", ".heif", ".hif")


@dataclass(frozen=True)
class Shard:
    number: int = 1
    of: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise CutlineError(f"--shard: {text!r} is not K/N with K from 1 to N, such as 3/8")
        return cls(int(match[1]), int(match[2]))

    def holds(self, path: str) -> bool:
        """By the bare name, so that new files move none, and `a.jpg` stays with `a.png`."""
        if self.of == 1:
            return True
        name = f"{os.path.splitext(path)[0]}.jpg" if has_raw_suffix(path) else path
        digest = hashlib.sha256(stem_of(name).encode("utf-8", "surrogatepass")).digest()
        return int.from_bytes(digest[-8:]) % self.of == self.number - 1


class Collection:
    """The pictures' paths, each once, in a stable order. Iterating counts what it passes over.

    A RAW file whose JPEG is among them is the same photo. It is left out, and listed in `twins`.
    """

    def __init__(
        self, sources: Iterable[str], shard: Shard, on_error: Callable[[ImageError], None]
    ) -> None:
        self._sources, self._shard, self._on_error = sources, shard, on_error
        self.pictures = 0
        """In all shards."""
        self.masks = 0
        self.other_files = 0
        self.raw_files = 0
        """Passed over for want of the extra that reads them."""
        self.twins: dict[str, str] = {}
        """Each such RAW file's JPEG. It is filled when the iteration ends."""

    def __iter__(self) -> Iterator[str]:
        seen: dict[str, str] = {}
        waiting: dict[str, list[str]] = {}  # For the end, since a JPEG may be named at any time.
        for source in self._sources:
            for path in self._expand(source):
                if (place := self._place_of(path)) not in seen:
                    seen[place] = path
                    self.pictures += 1
                    if not self._shard.holds(path):
                        continue
                    if jpegs := _jpegs_beside(place):
                        waiting[path] = jpegs
                    else:
                        yield path
        for path, jpegs in waiting.items():
            if twin := next((seen[it] for it in jpegs if it in seen), None):
                self.twins[path] = twin
            else:
                yield path

    @staticmethod
    def _place_of(path: str) -> str:
        """The same by whatever link its folder is reached; a link to a file is its own file."""
        folder, name = os.path.split(path)
        return os.path.join(os.path.realpath(folder), name)

    def _expand(self, source: str) -> Iterator[str]:
        if os.path.isdir(source):
            yield from self._pictures_among(map(str, walk(Path(source), self._unreadable)))
        elif os.path.lexists(source):
            yield source  # Named outright, so it is tried whatever it is called.
        elif matches := matching(os.path.expanduser(source)):
            for match in matches:
                yield from (
                    self._expand(match) if os.path.isdir(match) else self._pictures_among([match])
                )
        elif re.search(r"[*?]", source) and "://" not in source:
            self._on_error(ImageError(f"{source}: nothing matches"))
        else:
            self._on_error(missing_picture(source))

    def _pictures_among(self, paths: Iterable[str]) -> Iterator[str]:
        for path in paths:
            # Reading a pipe would hang.
            special = os.path.exists(path) and not os.path.isfile(path)
            if is_mask(path):
                self.masks += 1
            elif not special and has_raw_suffix(path):
                if can_read_raw():
                    yield path
                else:
                    self.raw_files += 1
            elif not special and (has_picture_suffix(path) or _is_picture_inside(path)):
                yield path
            else:
                self.other_files += 1

    def _unreadable(self, error: OSError) -> None:
        self._on_error(ImageError(f"{error.filename}: {cause_of(error)}"))


def _is_picture_inside(path: str) -> bool:
    return os.path.splitext(path)[1].lower() not in _PASSED_OVER and looks_like_a_picture(path)


def _jpegs_beside(path: str) -> list[str]:
    """Of a RAW file. Some cameras save HEIF in a JPEG's place."""
    if not has_raw_suffix(path):
        return []
    stem = os.path.splitext(path)[0]
    names = (stem + it for suffix in _TWIN_SUFFIXES for it in (suffix, suffix.upper()))
    return list(filter(os.path.isfile, names))
