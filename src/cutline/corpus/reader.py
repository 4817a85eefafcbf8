"""From a folder or a caption file to a `Corpus`."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from cutline.corpus.cells import JoinedTokens, marker_warning
from cutline.corpus.corrections import corrected, corrections_path, read_corrections
from cutline.corpus.detection import NoCaptionsError, detect, split_of_file
from cutline.corpus.examples import (
    UNASSIGNED,
    Corpus,
    Entry,
    Example,
    Picture,
    Problem,
    Reading,
    length_fault,
    malformed,
    place,
)
from cutline.corpus.finder import PictureFinder, Wanted
from cutline.corpus.layouts import LAYOUTS
from cutline.corpus.names import canonical, folders_of
from cutline.corpus.splits import SplitLists, hashed_split, split_called, split_of_folders
from cutline.documents import TOO_DEEP, Decoding
from cutline.errors import DataError, cause_of, shortened
from cutline.options import ReadOptions
from cutline.tables import column_key

_FLICKR8K = (
    "Flickr8k: Hodosh, Young and Hockenmaier, JAIR 2013. For research use; the photos belong to "
    "their photographers."
)
_CREDITS = {
    r"flickr8kzh": f"Chinese captions: Li, Lan, Dong and Liu, ICMR 2016. {_FLICKR8K}",
    r"flickr8k\.arabic": "Arabic captions: ElJundi, Dhaybi, Mokadam, Hajj and Asmar, VISAPP 2020. "
    + _FLICKR8K,
    r"flickr_?8k": _FLICKR8K,
    r"dataset_coco|captions_(train|val)201[47]": "COCO: Lin et al. 2014, Chen et al. 2015. "
    "Captions under CC BY 4.0; the photos belong to their photographers.",
}


@dataclass(slots=True)
class _Gathered:
    """Everything that the caption files say of one picture."""

    first: Entry
    file: Path
    split: str | None
    file_split: str | None
    """The split that its caption file stands for."""
    lines: list[int | str] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)
    empty_captions: int = 0
    why_missing: str | None = None

    def example(self, split: str, picture: Picture | None) -> Example:
        return Example(
            name=self.first.name,
            id=self.first.name if self.first.id is None else self.first.id,
            captions=tuple(self.captions),
            split=split,
            where=place(self.file, self.first.line),
            picture=picture,
            empty_captions=self.empty_captions,
        )


def read_corpus(
    data: str | os.PathLike[str],
    options: ReadOptions | None = None,
    *,
    pictures: bool = True,
    decoding: Decoding | None = None,
    among_others: bool = False,
) -> Corpus:
    """Read a corpus. What is wrong with a part of it becomes a problem, and the rest is kept.

    Without `pictures`, nothing is asked of the picture files, and none is given. A flag that
    the layout has no use for is refused, unless the corpus is `among_others` that may have one.
    """
    path, options = Path(data), options or ReadOptions()
    options = Reading(**vars(options), decoding=decoding or Decoding(options.encoding))
    for flag, folder in (("--images", options.images), ("--splits", options.splits)):
        if folder is not None and not os.path.isdir(folder):
            raise DataError(f"{folder}: no such folder, for {flag}")
    layout, files = detect(path, options)
    for unused in _unused_flags(layout, options):
        _refuse_flag(f"{path}: {unused}", options, among_others)
    problems: list[Problem] = []
    try:
        gathered = _gather(path, layout, files, options, problems)
    except MemoryError as error:
        raise DataError(f"{path}: {cause_of(error)} to read it") from None
    except RecursionError:
        raise DataError(f"{path}: {TOO_DEEP}") from None
    if not _split_by_lists(files[0], gathered, options, problems):
        _split_by_folders(gathered)
    own_split = any(item.split for item in gathered if item.captions)

    captioned = [item for item in gathered if item.captions]
    if pictures and options.images and _brings_pictures(captioned, Path(options.images)):
        _refuse_flag(f"{path}: has its own pictures, so --images has no use", options, among_others)
    if pictures:
        _find_pictures(path, captioned, options)
    examples, uncaptioned = [], []
    for item in gathered:
        split = item.split or (UNASSIGNED if own_split else hashed_split(item.first.name))
        if not item.captions:
            uncaptioned.append(item.example(split, None))
        elif item.why_missing:
            places = (place(item.file, line) for line in item.lines)
            problems += [Problem("missing picture", it, item.why_missing, split) for it in places]
        else:
            examples.append(item.example(split, item.first.picture if pictures else None))
    if not examples:
        is_blank = not captioned and all(it.kind == "empty caption" for it in problems)
        why = _why_nothing(path, len(captioned), problems)
        raise NoCaptionsError(why) if is_blank else DataError(why)
    return Corpus(
        source=str(path),
        layout=layout,
        examples=tuple(examples),
        problems=tuple(problems),
        own_split=own_split,
        credit=credit_for(files),
        uncaptioned=tuple(uncaptioned),
        warnings=(
            *options.decoding.warnings(),
            *options.warnings,
            *marker_warning(path, [text for it in examples for text in it.captions]),
        ),
    )


def _unused_flags(name: str, options: ReadOptions) -> Iterator[str]:
    layout = LAYOUTS[name]
    for flag, chosen, fields in (
        ("--image-column", options.image_column, layout.image_fields),
        ("--caption-column", options.caption_column, layout.caption_fields),
    ):
        if chosen is not None and fields is not None and column_key(chosen) not in fields:
            yield f"the {name} layout has no columns to choose from, so {flag} has no use"


def _refuse_flag(cause: str, options: Reading, among_others: bool) -> None:
    if not among_others:
        raise DataError(cause)
    options.warn(cause)


def _brings_pictures(items: list[_Gathered], images: Path) -> bool:
    """Whether all have a picture already, which isn't from that folder."""
    if not items or any(item.first.picture is None for item in items):
        return False
    source = first if isinstance(first := items[0].first.picture, Path) else items[0].file
    return not Path(os.path.realpath(source.parent)).is_relative_to(os.path.realpath(images))


def _gather(
    data: Path, layout: str, files: list[Path], options: Reading, problems: list[Problem]
) -> list[_Gathered]:
    """The pictures, in the order in which they are first named."""
    by_name: dict[tuple[Path, str | None, str, str], _Gathered] = {}
    for file in files:
        file_split = split_of_file(file, data)
        entries = LAYOUTS[layout].read(file, options)
        if corrections := read_corrections(file):
            entries = corrected(entries, corrections)
            options.warn(
                f"{len(corrections):,} pictures have their captions from {corrections_path(file)}"
            )
        for entry in entries:
            if isinstance(entry, Problem):
                problems.append(entry)
                continue
            if too_long := [fault for text in entry.captions if (fault := length_fault(text))]:
                kept = list(filterfalse(length_fault, entry.captions))
                entry = entry._replace(captions=kept, fault=too_long[0])
            if entry.fault:
                problems.append(malformed(file, entry.line, entry.fault))
            if JoinedTokens in map(type, entry.captions):
                options.warn(f"{data}: a list of single words is read as the words of one caption")
            split = (split_called(entry.split) or UNASSIGNED) if entry.split else file_split
            if split == UNASSIGNED != entry.split:
                cause = f"the split {entry.split!r} is none of train, val and test"
                problems.append(malformed(file, entry.line, cause))
            key = (file, split, entry.folder, canonical(entry.name))
            if (item := by_name.get(key)) is None:
                item = by_name[key] = _Gathered(
                    entry._replace(captions=(), record=None), file, split, file_split
                )
            item.lines.append(entry.line)
            captions = [text for text in map(_tidy, entry.captions) if text]
            item.captions += captions
            item.empty_captions += len(entry.captions) - len(captions)
            if len(captions) < max(1, len(entry.captions)) and not entry.fault:
                cause = (
                    f"{shortened(entry.name)} has {'an empty' if entry.captions else 'no'} caption"
                )
                problems.append(Problem("empty caption", place(file, entry.line), cause))
    return list(by_name.values())


def _tidy(caption: str) -> str:
    """One line, in NFC. JSON can spell half of an emoji, which could never be written out."""
    if not caption.isascii():
        caption = unicodedata.normalize("NFC", caption.encode("utf-8", "ignore").decode("utf-8"))
    return " ".join(caption.split())


def _split_by_lists(
    file: Path, gathered: list[_Gathered], options: Reading, problems: list[Problem]
) -> bool:
    """Whether there were lists to go by."""
    if options.splits is None and any(item.first.split for item in gathered):
        return False
    folder = Path(options.splits or (file if file.is_dir() else file.parent))
    lists = SplitLists(folder, options.decoding.of_other_files())
    splits = lists.splits_of([item.first.name for item in gathered])
    if any(splits):
        problems += lists.conflicts
        for item, split in zip(gathered, splits, strict=True):
            item.split = split
    elif options.splits is not None and gathered:
        raise DataError(
            f"{options.splits}: no list there names these pictures; --splits needs files such as "
            "train.txt, val.txt and test.txt, with one picture's name a line"
        )
    return any(splits)


def _split_by_folders(gathered: list[_Gathered]) -> None:
    open_items = [item for item in gathered if item.split is None]
    splits = [split_of_folders(folders_of(item.first.name)) for item in open_items]
    # One such folder among others, as in bus/, car/ and train/, is a subject and no split.
    if all(splits) or len(set(splits) - {None}) > 1:
        for item, split in zip(open_items, splits, strict=True):
            item.split = split


def _find_pictures(data: Path, items: list[_Gathered], options: Reading) -> None:
    """Give each its picture, or the reason why it has none."""
    items = [item for item in items if item.first.picture is None]
    wanted = [Wanted(it.first.name, it.first.folder, it.file, it.file_split) for it in items]
    for item, found in zip(items, PictureFinder(data, wanted, options).find_all(), strict=True):
        if isinstance(found, Path):
            item.first = item.first._replace(picture=found)
        else:
            item.why_missing = found


def _why_nothing(path: Path, captioned: int, problems: list[Problem]) -> str:
    if captioned:
        first = next(problem for problem in problems if problem.split)
        return (
            f"{path}: found none of its {captioned:,} pictures ({first.cause}); "
            "say where they are with --images"
        )
    return f"{path}: holds no captions" + (f" ({problems[0]})" if problems else "")


def credit_for(files: Sequence[Path]) -> str:
    for pattern, credit in _CREDITS.items():
        if any(re.match(pattern, file.name, re.IGNORECASE) for file in files):
            return credit
    return ""
