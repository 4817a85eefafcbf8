"""Telling which files hold a corpus's captions, and in what layout, from their content."""

import os
from pathlib import Path

from cutline.corpus.layouts import LAYOUTS
from cutline.corpus.layouts.sidecar import pair_sidecars
from cutline.corpus.splits import is_split_list, split_in_name, split_of_folders
from cutline.documents import read_head
from cutline.errors import DataError, some_of
from cutline.folders import walk
from cutline.options import ReadOptions

_CAPTION_SUFFIXES = frozenset(
    ".txt .token .json .jsonl .ndjson .csv .tsv .psv .parquet .tar .tgz .gz".split()
)


def detect(data: Path, options: ReadOptions) -> tuple[str, list[Path]]:
    """The layout's name, and the files to read in it."""
    if options.layout is not None and options.layout not in LAYOUTS:
        raise DataError(f"--layout: {options.layout!r} is none of {', '.join(LAYOUTS)}")
    if not data.exists():
        raise DataError(f"{data}: no such file or folder")
    if data.is_dir():
        return _detect_in_folder(data, options)
    if layout := options.layout or _layout_of(data, options):
        return layout, [data]
    if not read_head(data).strip():
        raise DataError(f"{data}: the file is empty")
    raise DataError(
        f"{data}: not a caption file that cutline recognises; if it is one, give --layout "
        f"({', '.join(LAYOUTS)})"
    )


def split_of_file(file: Path, data: Path) -> str | None:
    """The split that a caption file's name, or a folder from DATA down to it, stands for."""
    if file == data and data.is_dir():
        return split_of_folders([data.resolve().name])
    top = data if data.is_dir() else data.parent
    folders = [top.resolve().name] if data.is_dir() or file.stem.lower() == "metadata" else []
    return split_in_name(file.name) or split_of_folders(
        [*folders, *file.parent.relative_to(top).parts]
    )


def _layout_of(file: Path, options: ReadOptions) -> str | None:
    head = read_head(file, options.encoding)
    return next((name for name, it in LAYOUTS.items() if it.recognises(file, head, options)), None)


def _detect_in_folder(folder: Path, options: ReadOptions) -> tuple[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    files = list(walk(folder))
    if sidecars := set(pair_sidecars(files).values()) - {None}:
        found["sidecar"] = [folder]
    for file in files:
        # Flickr8k ships its captions a second time, lemmatised.
        if (
            file.suffix.lower() not in _CAPTION_SUFFIXES
            or ".lemma." in file.name
            or file in sidecars
        ):
            continue
        if (
            os.path.isfile(file)
            and not is_split_list(file)
            and (layout := _layout_of(file, options))
        ):
            found.setdefault(layout, []).append(file)
    if options.layout is not None:
        found = {name: parts for name, parts in found.items() if name == options.layout}
    if not found:
        kind = f"in the {options.layout} layout " if options.layout else ""
        raise DataError(f"{folder}: found no captions {kind}here; give the caption file itself")
    if len(found) > 1:
        each = ", ".join(
            name if parts == [folder] else f"{name} ({parts[0].relative_to(folder)})"
            for name, parts in found.items()
        )
        raise DataError(f"{folder}: holds captions as {each}; give one file, or --layout")
    ((layout, files),) = found.items()
    if len(files) > 1 and not _are_parts_of_one(files, folder, layout):
        names = some_of([file.relative_to(folder) for file in files])
        raise DataError(f"{folder}: holds several caption files ({names}); give the one to read")
    return layout, files


def _are_parts_of_one(files: list[Path], folder: Path, layout: str) -> bool:
    """Shards, or a file for each split: not two copies or translations of the same captions."""
    if LAYOUTS[layout].sharded:
        return layout != "imagefolder" or len({file.parent for file in files}) == len(files)
    splits = [split_of_file(file, folder) for file in files]
    return all(splits) and (layout == "instapic" or len(set(splits)) == len(splits))
