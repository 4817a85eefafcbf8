"""Opening every picture of a corpus, to find the broken ones and those in two splits."""

import hashlib
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from cutline.corpus.examples import UNASSIGNED, Corpus, Example, Problem
from cutline.errors import DataError, ImageError, cause_of
from cutline.events import Listener, Notice, Progress
from cutline.files import read_within
from cutline.images import load_pixels
from cutline.limits import MAX_FILE_BYTES
from cutline.machine import Workers, usable_cores

_TRIAL_SIZE = 8


def content_key(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[:32].encode("ascii")


def content_of(example: Example) -> bytes:
    assert example.picture is not None
    try:
        if isinstance(example.picture, Path):
            return read_within(example.picture, MAX_FILE_BYTES)
        return example.picture.read_bytes()
    except (OSError, MemoryError) as error:
        raise ImageError(f"{example.picture}: {cause_of(error)}") from error


def content_or_fault(example: Example) -> bytes | ImageError:
    try:
        return content_of(example)
    except ImageError as error:
        return error


def check_pictures(
    corpus: Corpus, listener: Listener, known_good: Container[bytes] = ()
) -> tuple[Corpus, list[bytes]]:
    """The corpus without its broken pictures, and the content key of each that is left."""
    for warning in corpus.warnings:
        listener(Notice(warning, warning=True))
    examples, keys, problems = [], [], list(corpus.problems)
    first_with: dict[bytes, Example] = {}
    tried = zip(corpus.examples, _keys_or_faults(corpus.examples, known_good), strict=True)
    for done, (example, key) in enumerate(tried, start=1):
        if isinstance(key, ImageError):
            problems.append(Problem("broken picture", example.where, str(key), example.split))
        else:
            examples.append(example)
            keys.append(key)
            first = example if example.split == UNASSIGNED else first_with.setdefault(key, example)
            if first.split != example.split:
                cause = (
                    f"{example.name} ({example.split}) is the same picture as "
                    f"{first.name} ({first.split})"
                )
                problems.append(Problem("duplicate picture", example.where, cause))
        listener(Progress(f"Checking {corpus.name}", done, len(corpus.examples), "pictures"))
    if not examples:
        raise DataError(f"{corpus.source}: none of its pictures can be read ({problems[-1].cause})")
    return replace(corpus, examples=tuple(examples), problems=tuple(problems)), keys


def _keys_or_faults(
    examples: Iterable[Example], known_good: Container[bytes]
) -> Iterator[bytes | ImageError]:
    def tried(read: tuple[Example, bytes | ImageError]) -> bytes | ImageError:
        example, content = read
        if isinstance(content, ImageError):
            return content
        try:
            if (key := content_key(content)) not in known_good:
                load_pixels(content, _TRIAL_SIZE, name=str(example.picture))
        except ImageError as error:
            return error
        return key

    with Workers(usable_cores()) as workers:  # Archives are read in turn, by this thread.
        yield from workers.map(tried, ((it, content_or_fault(it)) for it in examples))
