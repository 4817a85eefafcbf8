"""Finding the file that a caption's name means, and only where the evidence says it is that one."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cutline.corpus.examples import Reading
from cutline.corpus.names import (
    base_name,
    before_upload,
    folder_parts,
    is_absolute,
    misplaced,
    outclaimed,
    shared_folders,
    stem_of,
)
from cutline.corpus.splits import split_of_folders
from cutline.errors import shortened, some_of
from cutline.folders import has_picture_suffix, walk

# As the archives of COCO, Flickr8k, VizWiz and InstaPIC unpack: captions and pictures side by side.
_CAPTIONS_FOLDER = re.compile(r"annotations?|captions?|json|labels?|meta(data)?|.*[_-]text", re.I)
_PICTURES_FOLDER = re.compile(
    r".*(images?|imgs?|photos?|pictures?|_dataset)|(train|val|test)\d*", re.I
)


class Wanted(NamedTuple):
    name: str
    folder: str
    """Where another field says that it is, which is only a hint."""
    caption_file: Path
    split: str | None
    """The caption file's own, whose pictures are in no other split's folder."""


class _Found(NamedTuple):
    path: str
    spelling: str
    """The name by which it was found."""
    is_exact: bool
    """It is just where the caption file says."""


def picture_roots(data: Path, images: str | os.PathLike[str] | None) -> list[Path]:
    """Where to look for a corpus's pictures."""
    if images or data.is_dir():
        return [Path(images or data)]
    folder = data.parent
    if not _CAPTIONS_FOLDER.fullmatch(folder.absolute().name):
        return [folder]
    above = Path(os.path.normpath(folder / ".."))
    beside = sorted(path for path in above.iterdir() if _PICTURES_FOLDER.fullmatch(path.name))
    return list(dict.fromkeys([folder, *(path for path in beside if path.is_dir())]))


class PictureFinder:
    """It takes all of a corpus's names at once, since each is evidence about the others."""

    def __init__(self, data: Path, wanted: Sequence[Wanted], options: Reading) -> None:
        self._roots, self._wanted = picture_roots(data, options.images), wanted
        self._options = options

    def find_all(self) -> list[Path | str]:
        """For each name its file, or else why it has none."""
        fitting = [self._fitting(it) for it in self._wanted]
        found = {at: fits[0] for at, fits in enumerate(fitting) if len(fits) == 1}
        doubtful = self._doubtful(found)
        self._warn_of_moves([it for at, it in found.items() if at not in doubtful])
        results: list[Path | str] = []
        for at, (wanted, fits) in enumerate(zip(self._wanted, fitting, strict=True)):
            name = shortened(wanted.name)
            if len(fits) > 1:
                paths = some_of([it.path for it in fits], 3)
                results.append(f"{name} could be {paths}; say which folder with --images")
            elif at in doubtful:
                results.append(f"no picture is named {name}, and {fits[0].path} may be another")
            else:
                results.append(Path(fits[0].path) if fits else f"no picture is named {name}")
        return results

    def _fitting(self, wanted: Wanted) -> list[_Found]:
        """The files that fit a name best: one, or none, or several if it is ambiguous."""
        name = wanted.name
        own = self._own_root(wanted)
        for root in dict.fromkeys([own, *self._roots]):
            for subfolder in dict.fromkeys((wanted.folder, "", "images")):
                if os.path.isfile(direct := os.path.join(root, subfolder, name)):
                    return [_Found(direct, name, root == own and subfolder == wanted.folder)]
        for spelling in dict.fromkeys((name, before_upload(name))):
            if paths := self._namesakes(wanted._replace(name=spelling)):
                return [_Found(path, spelling, is_exact=False) for path in paths]
        return []

    def _own_root(self, wanted: Wanted) -> Path:
        """What the name is relative to. A folder of sidecars stands for their caption file."""
        if self._options.images or wanted.caption_file == self._roots[0]:
            return self._roots[0]
        return wanted.caption_file.parent

    def _namesakes(self, wanted: Wanted) -> list[str]:
        name, base = wanted.name, base_name(wanted.name)
        fitting = self._by_stem.get(stem_of(name).casefold(), [])
        if has_picture_suffix(name):
            fitting = [path for path in fitting if base_name(path).casefold() == base.casefold()]
        fitting = [path for path in fitting if self._is_in_place(path, wanted)]
        if len(fitting) > 1:
            whole = f"{wanted.folder}/{name}".casefold()
            ranks = [
                (max(0, shared_folders(path.casefold(), whole)), base_name(path) == base)
                for path in fitting
            ]
            best = max(ranks)
            fitting = [path for path, rank in zip(fitting, ranks, strict=True) if rank == best]
        return fitting

    def _is_in_place(self, path: str, wanted: Wanted) -> bool:
        root, folders = self._place_of(path)
        if self._options.images and not folders:
            return True
        if wanted.split and split_of_folders([root.name, *folders]) not in (wanted.split, None):
            return False
        if is_absolute(wanted.name):  # A path from another machine says nothing of this one.
            return True
        # 2019/100CANON/1.jpg is not 2020/100CANON/1.jpg, nor 1.jpg unless all of 2019 came here.
        written = folder_parts(wanted.name)
        shared = max(0, shared_folders(os.path.abspath(path).casefold(), wanted.name.casefold()))
        if shared == len(written) or shared >= max(1, len(folders)):
            return True
        return not folders and self._all_names_share_a_folder

    def _doubtful(self, found: dict[int, _Found]) -> set[int]:
        """The namesakes that the other names speak against."""
        if all(it.is_exact for it in found.values()):
            return set()
        # Where a folder's pictures are in place, one that isn't there is missing, and not moved.
        by_folder: dict[object, list[int]] = {}
        for at, it in found.items():
            wanted = self._wanted[at]
            key = (wanted.caption_file, wanted.folder, folder_parts(it.spelling))
            by_folder.setdefault(key, []).append(at)
        pairs = {at: (it.spelling, os.path.abspath(it.path)) for at, it in found.items()}
        doubtful: set[int] = set()
        for together in by_folder.values():
            wanted, name = self._wanted[together[0]], found[together[0]].spelling
            said = os.path.abspath(os.path.join(self._own_root(wanted), wanted.folder, name))
            elsewhere = [at for at in together if folder_parts(pairs[at][1]) != folder_parts(said)]
            if 2 * len(elsewhere) <= len(together):
                doubtful.update(elsewhere)
        hinted = {
            at: (os.path.join(self._wanted[at].folder, name), path)
            for at, (name, path) in pairs.items()
            if self._wanted[at].folder
        }
        doubtful |= misplaced(pairs) | outclaimed(pairs | hinted)
        return {at for at in doubtful if not found[at].is_exact}

    def _warn_of_moves(self, found: list[_Found]) -> None:
        moved = [
            it
            for it in found
            if not (it.is_exact or self._options.images)
            and folder_parts(it.spelling)
            and shared_folders(os.path.abspath(it.path).casefold(), it.spelling.casefold()) < 0
        ]
        if moved:
            self._options.warn(
                f"{len(moved):,} pictures aren't in the folder that their names give, and were "
                f"found by name alone, such as {moved[0].path}; --images says where they are"
            )

    def _place_of(self, path: str) -> tuple[Path, tuple[str, ...]]:
        root = next(root for root in self._roots if Path(path).is_relative_to(root))
        return root, Path(path).relative_to(root).parts[:-1]

    @cached_property
    def _all_names_share_a_folder(self) -> bool:
        return len({folder_parts(it.name) for it in self._wanted}) == 1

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
