"""What a rerun keeps of the rows that earlier runs finished, though it has no new ones for them.

An unplugged drive may leave a missing folder, an empty one, or errors in mid-run, and a shell's
glob or a piped list hides even those. So a row is dropped only on evidence: its picture is there
and wasn't asked for, or is missing from a folder that still holds others.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cutline.folders import has_picture_or_raw_suffix
from cutline.writers.rows import Row


class Rerun(NamedTuple):
    rows: list[Row]
    """All that the output is to hold."""
    kept: list[str]
    """The pictures that are out of reach, whose earlier rows are among those."""
    dropped: list[str]
    """The pictures that were deleted, or are no part of this job."""


def rerun(
    earlier: Iterable[Row],
    new: Sequence[Row],
    *,
    sources: Sequence[str],
    pictures: Iterable[str],
    withheld: Iterable[str],
    sources_failed: bool,
) -> Rerun:
    """Of two `earlier` rows of one picture, the second counts. A kept row keeps its place."""
    real, holds_pictures = cache(os.path.realpath), cache(_holds_pictures)

    def place_of(path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.join(real(folder), name)

    before = {place_of(row.file_name): row for row in earlier}
    if not before:
        return Rerun(list(new), [], [])
    now = {place_of(row.file_name): row for row in new}
    asked, left_out = {place_of(path): path for path in pictures}, set(map(place_of, withheld))
    named = {os.path.abspath(source): source for source in sources}
    # Otherwise the file is being used again for other pictures, and the last ones have gone.
    is_the_same_job = sources_failed or not asked.keys().isdisjoint(before)

    def is_out_of_reach(place: str, path: str) -> bool:
        if place in asked:
            return True
        if os.path.exists(path := os.path.abspath(path)):
            return False
        if path in named:
            return True
        if holds_pictures(os.path.dirname(path)):
            return False
        return is_the_same_job or any(str(folder) in named for folder in Path(path).parents)

    following: dict[str | None, list[Row]] = {}
    kept, dropped, last = [], [], None
    for place, row in before.items():
        if place in now:
            last = now[place].file_name
        elif place in left_out:
            continue
        elif is_out_of_reach(place, row.file_name):
            kept.append(name := asked.get(place) or _as_named(row.file_name, named))
            following.setdefault(last, []).append(row._replace(file_name=name))
        else:
            dropped.append(row.file_name)
    rows = following.get(None, [])
    for row in new:
        rows += [row, *following.get(row.file_name, ())]
    return Rerun(rows, kept, dropped)


def _as_named(path: str, named: Mapping[str, str]) -> str:
    """An absolute path as the job would spell it. `named` has each source under its own."""
    if not os.path.isabs(path):
        return path
    for top in map(str, (whole := Path(os.path.abspath(path)), *whole.parents)):
        if top in named:
            return str(Path(named[top], whole.relative_to(top)))
    is_near = whole.is_relative_to(os.getcwd()) and not os.path.isabs(next(iter(named.values())))
    return os.path.relpath(whole) if is_near else str(whole)


def _holds_pictures(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(has_picture_or_raw_suffix(it.name) and it.is_file() for it in entries)
    except OSError:
        return False
