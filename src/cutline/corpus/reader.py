"""From a folder or a caption file to a `Corpus`."""

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from cutline.corpus.detection import detect, split_of_file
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
from cutline.corpus.layouts import LAYOUTS
from cutline.corpus.names import (
    base_name,
    canonical,
    folders_of,
    is_absolute,
    shared_folders,
    stem_of,
)
from cutline.corpus.splits import SplitLists, hashed_split, split_called, split_of_folders
from cutline.documents import TOO_DEEP, Decoding
from cutline.errors import DataError, cause_of, some_of
from cutline.folders import has_picture_suffix, walk
from cutline.options import ReadOptions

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

# As the archives of COCO, Flickr8k, VizWiz and InstaPIC unpack: captions and pictures side by side.
_CAPTIONS_FOLDER = re.compile(r"annotations?|captions?|json|labels?|meta(data)?|.*[_-]text", re.I)
_PICTURES_FOLDER = re.compile(
    r".*(images?|imgs?|photos?|pictures?|_dataset)|(train|val|test)\d*", re.I
)


class PictureFinder:
    def __init__(self, roots: Sequence[Path], chosen_by_user: bool) -> None:
        self._roots, self._chosen_by_user = list(dict.fromkeys(roots)), chosen_by_user

    def find(self, name: str, folder: str, split: str | None, beside: Path | None) -> list[Path]:
        """The files that fit a name best: one, or none, or several if it is ambiguous.

        `split` is the caption file's own, whose pictures are in no other split's folder.
        """
        for root in [beside, *self._roots] if beside else self._roots:
            for subfolder in dict.fromkeys((folder, "", "images")):
                if os.path.isfile(direct := os.path.join(root, subfolder, name)):
                    return [Path(direct)]
        fitting, base = self._by_stem.get(stem_of(name).casefold(), []), base_name(name)
        if has_picture_suffix(name):
            fitting = [path for path in fitting if base_name(path).casefold() == base.casefold()]
        fitting = [path for path in fitting if self._is_in_place(path, name, split)]
        for fits in (
            lambda path: base_name(path) == base,
            lambda path: shared_folders(path, f"{folder}/{name}" if folder else name) > 0,
        ):
            if len(fitting) > 1:
                fitting = list(filter(fits, fitting)) or fitting
        return [Path(path) for path in fitting]

    def _is_in_place(self, path: str, name: str, split: str | None) -> bool:
        root = next(root for root in self._roots if Path(path).is_relative_to(root))
        folders = Path(path).relative_to(root).parts[:-1]
        if self._chosen_by_user and not folders:
            return True
        if split and split_of_folders([root.name, *folders]) not in (split, None):
            return False
        # cats/1.jpg is not dogs/1.jpg, but a path from another machine says nothing of this one.
        here = os.path.abspath(path).casefold()
        return is_absolute(name) or shared_folders(here, name.casefold()) >= 0

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for root in self._roots:
            for path in walk(root):
                if has_picture_suffix(path.name) or not path.suffix or "_@_" in path.name:
                    paths = index.setdefault(stem_of(path.name).casefold(), [])
                    if str(path) not in paths:
                        paths.append(str(path))
        return index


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
) -> Corpus:
    """Read a corpus. What is wrong with a part of it becomes a problem, and the rest is kept.

    Without `pictures`, nothing is asked of the picture files, and none is given.
    """
    path, options = Path(data), options or ReadOptions()
    options = Reading(**vars(options), decoding=decoding or Decoding(options.encoding))
    for flag, folder in (("--images", options.images), ("--splits", options.splits)):
        if folder is not None and not os.path.isdir(folder):
            raise DataError(f"{folder}: no such folder, for {flag}")
    layout, files = detect(path, options)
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

    near = [path] if path.is_dir() else roots_near(path)
    finder = PictureFinder([Path(options.images)] if options.images else near, bool(options.images))
    examples, uncaptioned = [], []
    for item in gathered:
        split = item.split or (UNASSIGNED if own_split else hashed_split(item.first.name))
        if not item.captions:
            uncaptioned.append(item.example(split, None))
        elif not pictures:
            examples.append(item.example(split, None))
        elif picture := _picture_of(item, split, finder, options, problems):
            examples.append(item.example(split, picture))
    if not examples:
        raise DataError(_why_nothing(path, len(gathered) - len(uncaptioned), problems))
    return Corpus(
        source=str(path),
        layout=layout,
        examples=tuple(examples),
        problems=tuple(problems),
        own_split=own_split,
        credit=credit_for(files),
        uncaptioned=tuple(uncaptioned),
        warnings=options.decoding.warnings(),
    )


def _gather(
    data: Path, layout: str, files: list[Path], options: Reading, problems: list[Problem]
) -> list[_Gathered]:
    """The pictures, in the order in which they are first named."""
    by_name: dict[tuple[Path, str | None, str, str], _Gathered] = {}
    for file in files:
        file_split = split_of_file(file, data)
        for entry in LAYOUTS[layout].read(file, options):
            if isinstance(entry, Problem):
                problems.append(entry)
                continue
            if too_long := [fault for text in entry.captions if (fault := length_fault(text))]:
                problems.append(malformed(file, entry.line, too_long[0]))
                entry = entry._replace(captions=list(filterfalse(length_fault, entry.captions)))
                if not entry.captions:
                    continue
            split = (split_called(entry.split) or UNASSIGNED) if entry.split else file_split
            if split == UNASSIGNED != entry.split:
                cause = f"the split {entry.split!r} is none of train, val and test"
                problems.append(malformed(file, entry.line, cause))
            key = (file, split, entry.folder, canonical(entry.name))
            if (item := by_name.get(key)) is None:
                item = by_name[key] = _Gathered(
                    entry._replace(captions=()), file, split, file_split
                )
            item.lines.append(entry.line)
            captions = [text for text in map(_tidy, entry.captions) if text]
            item.captions += captions
            item.empty_captions += len(entry.captions) - len(captions)
            if len(captions) < max(1, len(entry.captions)):
                cause = f"{entry.name} has {'an empty' if entry.captions else 'no'} caption"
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
    splits = [lists.split_of(item.first.name) for item in gathered]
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


def _picture_of(
    item: _Gathered,
    split: str,
    finder: PictureFinder,
    options: ReadOptions,
    problems: list[Problem],
) -> Picture | None:
    entry = item.first
    if entry.picture is not None:
        return entry.picture
    beside = None if options.images else item.file.parent
    fitting = finder.find(entry.name, entry.folder, item.file_split, beside)
    if len(fitting) == 1:
        return fitting[0]
    cause = f"no picture is named {entry.name}"
    if fitting:
        cause = f"{entry.name} could be {some_of(fitting, 3)}; say which folder with --images"
    problems += [
        Problem("missing picture", place(item.file, line), cause, split) for line in item.lines
    ]
    return None


def _why_nothing(path: Path, captioned: int, problems: list[Problem]) -> str:
    if captioned:
        first = next(problem for problem in problems if problem.kind == "missing picture")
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


def roots_near(caption_file: Path) -> list[Path]:
    """Where to look for pictures when the user hasn't said."""
    folder = caption_file.parent
    if not _CAPTIONS_FOLDER.fullmatch(folder.absolute().name):
        return [folder]
    above = Path(os.path.normpath(folder / ".."))
    beside = sorted(path for path in above.iterdir() if _PICTURES_FOLDER.fullmatch(path.name))
    return [folder, *(path for path in beside if path.is_dir())]
