"""A `Corpus` of examples, its problems, and the entries that a layout's reader yields for it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from cutline.documents import Decoding
from cutline.errors import DataError
from cutline.events import Listener, Notice
from cutline.limits import MAX_CAPTION_CHARACTERS
from cutline.options import ReadOptions

SPLITS = ("train", "val", "test")
UNASSIGNED = "unassigned"
"""The split of a picture that the corpus's own split leaves out."""
ALL = "all"

ImageId = int | str
ProblemKind = Literal[
    "missing picture", "broken picture", "empty caption", "malformed row", "duplicate picture",
    "no reply",
]  # fmt: skip

_PROBLEMS_SHOWN = 10


class Picture(Protocol):
    """A file, or a member of one. `str` of it names it in messages."""

    def read_bytes(self) -> bytes: ...


@dataclass(frozen=True, slots=True)
class Example:
    name: str
    """The picture, as the caption file spells it."""
    id: ImageId
    """What COCO results call it: the corpus's own id if it has one, or else the name."""
    captions: tuple[str, ...]
    split: str
    where: str
    """The file and line that first name it."""
    picture: Picture | None = None
    """None if the corpus was read without its pictures."""
    empty_captions: int = 0
    model_labelled: bool = False
    """Whether a teacher wrote its captions, and no person has checked them."""


@dataclass(frozen=True, slots=True)
class Problem:
    kind: ProblemKind
    where: str
    cause: str
    split: str | None = None
    """For a missing or broken picture, the split that lost it."""

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}"


class Teacher(NamedTuple):
    name: str
    prompt: str
    """Empty for one of cutline's own models."""


@dataclass(frozen=True)
class Corpus:
    source: str
    """The path that it was read from."""
    layout: str
    examples: tuple[Example, ...]
    """The usable ones."""
    problems: tuple[Problem, ...]
    own_split: bool
    """Whether the corpus brought its split, or was given one by hashing names."""
    credit: str = ""
    uncaptioned: tuple[Example, ...] = ()
    """Named by the corpus, but with no caption that isn't empty."""
    warnings: tuple[str, ...] = ()
    """What was guessed in reading it."""
    teacher: Teacher | None = None

    @property
    def name(self) -> str:
        return os.path.basename(os.path.abspath(self.source))

    def split_sizes(self) -> dict[str, int]:
        splits = [example.split for example in self.examples]
        return {name: splits.count(name) for name in (*SPLITS, UNASSIGNED) if name in splits}

    def split(self, name: str) -> list[Example]:
        """The examples of a split that has some."""
        if chosen := [example for example in self.examples if name in (ALL, example.split)]:
            return chosen
        sizes = ", ".join(f"{split} ({size:,})" for split, size in self.split_sizes().items())
        raise DataError(f"{self.source}: no pictures in a {name!r} split; it has {sizes}")


def length_fault(caption: str) -> str | None:
    if len(caption) <= MAX_CAPTION_CHARACTERS:
        return None
    return f"a caption of {len(caption):,} characters, over the limit of {MAX_CAPTION_CHARACTERS:,}"


def warn_of(problems: Iterable[Problem], listener: Listener) -> None:
    """Name the first problems of each kind, and count the rest."""
    by_kind: dict[str, list[Problem]] = {}
    for problem in problems:
        by_kind.setdefault(problem.kind, []).append(problem)
    for kind, found in by_kind.items():
        for problem in found[:_PROBLEMS_SHOWN]:
            listener(Notice(str(problem), warning=True))
        if (rest := len(found) - _PROBLEMS_SHOWN) > 0:
            more = f"{rest:,} more of the kind {kind!r}"
            more += "" if kind == "no reply" else "; `cutline inspect` lists them all"
            listener(Notice(more, warning=True))


class Entry(NamedTuple):
    """Some captions of one picture. Entries that name the same picture are merged."""

    name: str
    captions: Sequence[str]
    line: int | str
    """A line number, or a place such as "row 3" in a file that has no lines to speak of."""
    id: ImageId | None = None
    split: str | None = None
    """As the file spells it."""
    folder: str = ""
    """Where the caption file says that the picture is, relative to the pictures' root."""
    picture: Picture | None = None
    """Set by layouts that hold their pictures, or that find them on their own."""
    fault: str | None = None
    """Why its captions can't be read."""
    record: Mapping[str, Any] | None = None
    """In a layout with columns: the whole row, and which of them were read."""
    image_column: str = ""
    caption_columns: tuple[str, ...] = ()
    delimiter: str | None = None


@dataclass(frozen=True, kw_only=True)
class Reading(ReadOptions):
    """The options, as one corpus is being read with them."""

    decoding: Decoding
    warnings: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        """Of a choice that was made for the user. Each is said once."""
        if text not in self.warnings:
            self.warnings.append(text)


@dataclass(frozen=True)
class Layout:
    recognises: Callable[[Path, str, ReadOptions], bool]
    """Whether a file, whose first characters are given, is in this layout."""
    read: Callable[[Path, Reading], Iterator[Entry | Problem]]
    sharded: bool = False
    """Whether several such files in one folder are parts of one corpus, whatever their names."""
    may_be: Callable[[Path, str, ReadOptions], bool] | None = None
    """A looser test, for when no layout recognises anything."""
    image_fields: tuple[str, ...] | None = None
    """All that `--image-column` may name, in a layout that leaves no choice."""
    caption_fields: tuple[str, ...] | None = None


def place(path: Path, line: int | str) -> str:
    if isinstance(line, int):
        return f"{path}:{line}"
    return f"{path}, {line}" if line else str(path)


def malformed(path: Path, line: int | str, cause: str) -> Problem:
    return Problem("malformed row", place(path, line), cause)
