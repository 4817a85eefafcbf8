"""Telling which files hold a corpus's captions, and in what layout, from their content."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cutline.corpus.corrections import corrections_path, corrects_another
from cutline.corpus.layouts import LAYOUTS, xmp
from cutline.corpus.layouts.sidecar import SUFFIXES, lone_sidecars, pair_sidecars
from cutline.corpus.splits import is_split_list, split_in_name, split_of_folders
from cutline.documents import Decoding, read_head, read_json
from cutline.errors import DataError, some_of
from cutline.folders import walk
from cutline.options import ReadOptions

TEACHER_SUFFIX = ".teacher.csv"
"""Of a teacher's table, which is never taken for a folder's own captions."""

_CAPTION_SUFFIXES = frozenset(
    ".txt .token .json .jsonl .ndjson .csv .tsv .psv .parquet .tar .tgz .gz .xlsx .xlsm".split()
)


class NoCaptionsError(DataError):
    """A folder holds none in any layout, or all that a corpus has are empty."""


def detect(data: Path, options: ReadOptions) -> tuple[str, list[Path]]:
    """The layout's name, and the files to read in it."""
    if options.layout is not None and options.layout not in LAYOUTS:
        raise DataError(f"--layout: {options.layout!r} is none of {', '.join(LAYOUTS)}")
    if not data.exists():
        raise DataError(f"{data}: no such file or folder")
    if data.is_dir():
        return _detect_in_folder(data, options)
    if layout := options.layout or _layout_of(data, options) or _likely_layout_of(data, options):
        return layout, [data]
    if data.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise DataError(f"{data}: save this spreadsheet as .xlsx or .csv, which cutline reads")
    if not read_head(data).strip():
        raise DataError(f"{data}: the file is empty")
    if data.suffix.lower() == ".json":  # If it isn't JSON, this says where.
        read_json(data, Decoding(options.encoding), reduce=lambda record: None)
    raise DataError(
        f"{data}: not a caption file that cutline recognises; if it is one, give --layout "
        f"({', '.join(LAYOUTS)})"
    )


def files_read(sources: Iterable[object], options: ReadOptions | None = None) -> Iterator[Path]:
    """The caption files, sidecars and split lists that reading these would open."""
    options = options or ReadOptions()
    for data in (Path(it) for it in sources if isinstance(it, str | os.PathLike)):
        yield data
        with suppress(DataError):  # Reading it will say why.
            layout, files = detect(data, options) if data.is_dir() else ("", [data])
            if suffixes := {"sidecar": SUFFIXES, "xmp": xmp.SUFFIXES}.get(layout):
                files = [it for it in walk(data) if it.suffix.lower() in suffixes]
            yield from files
            yield from filter(os.path.exists, map(corrections_path, files))
            for folder in {options.splits or file.parent for file in files}:
                yield from filter(is_split_list, Path(folder).glob("*"))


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


def _likely_layout_of(file: Path, options: ReadOptions) -> str | None:
    head = read_head(file, options.encoding)
    likely = (name for name, it in LAYOUTS.items() if it.may_be and it.may_be(file, head, options))
    return next(likely, None)


def _detect_in_folder(folder: Path, options: ReadOptions) -> tuple[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    files = list(walk(folder))
    if sidecars := set(pair_sidecars(files).values()) - {None}:
        found["sidecar"] = [folder]
    candidates = [
        file
        for file in files
        if file.suffix.lower() in _CAPTION_SUFFIXES
        and ".lemma." not in file.name  # Flickr8k ships its captions a second time, lemmatised.
        and not file.name.endswith(TEACHER_SUFFIX)
        and file not in sidecars
        and os.path.isfile(file)
        and not is_split_list(file)
        and not corrects_another(file)
    ]
    for layout_of in (_layout_of, _likely_layout_of):
        for file in candidates:
            if layout := layout_of(file, options):
                found.setdefault(layout, []).append(file)
        if found := {name: it for name, it in found.items() if options.layout in (None, name)}:
            break
    may_be_apart = options.layout == "sidecar" or (options.images and options.layout is None)
    if not found and may_be_apart and lone_sidecars(files):
        found["sidecar"] = [folder]
    # Photo managers leave these everywhere, so they count only where nothing else does.
    if not found and options.layout in (None, "xmp"):
        if any(pair_sidecars(files, xmp.SUFFIXES).values()):
            found["xmp"] = [folder]
    if not found:
        kind = f"in the {options.layout} layout " if options.layout else ""
        raise NoCaptionsError(
            f"{folder}: found no captions {kind}here; give the caption file itself"
        )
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
