"""A `.txt` or `.caption` beside each picture, with one caption a line.

`a.jpg` and `a.png` share `a.txt`.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cutline.corpus.examples import Entry, Layout, Problem, Reading, malformed
from cutline.corpus.names import canonical
from cutline.corpus.splits import is_split_list
from cutline.documents import numbered_lines, read_text
from cutline.errors import DataError, cause_of, some_of
from cutline.folders import has_picture_suffix, is_mask, walk
from cutline.limits import MAX_NOTE_BYTES

SUFFIXES = (".txt", ".caption")
_NOTES = ("readme", "license", "licence", "notice", "classes")


def pair_sidecars(
    files: Iterable[Path], suffixes: tuple[str, ...] = SUFFIXES
) -> dict[Path, Path | None]:
    """Each picture among the files, with its sidecar if that is among them too."""
    files = list(files)
    sidecars = {
        (canonical(str(it).removesuffix(it.suffix)), suffix): it
        for it in files
        if (suffix := it.suffix.lower()) in suffixes
    }
    pairs = {}
    for file in files:
        if (has_picture_suffix(file.name) or not file.suffix) and not is_mask(file.name):
            names = (canonical(str(file)), canonical(str(file).removesuffix(file.suffix)))
            keys = ((name, suffix) for suffix in suffixes for name in names)
            sidecar = next((sidecars[key] for key in keys if key in sidecars), None)
            if sidecar or file.suffix:
                pairs[file] = sidecar
    return pairs


def lone_sidecars(files: list[Path], suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """Those that are beside no picture, and don't look like a note or a split's list."""
    paired = {text for it in suffixes for text in pair_sidecars(files, (it,)).values()}
    return [
        it
        for it in files
        if it.suffix.lower() in suffixes
        and it not in paired
        and not it.stem.lower().startswith(_NOTES)
        and not is_split_list(it)
    ]


def _read(folder: Path, options: Reading) -> Iterator[Entry | Problem]:
    if not folder.is_dir():
        raise DataError(f"{folder}: the sidecar layout is read from a folder")
    unreadable: list[OSError] = []
    files = list(walk(folder, unreadable.append))
    yield from (malformed(Path(it.filename), "", cause_of(it)) for it in unreadable)
    suffixes = _suffixes_to_read(files, folder, options)
    pairs, lone = pair_sidecars(files, suffixes), lone_sidecars(files, suffixes)
    if not any(pairs.values()):  # The captions are kept apart from the pictures.
        yield from (_entry(it.with_suffix(""), it, folder, options) for it in lone)
        return
    for picture, text in pairs.items():
        if text is None:
            yield Problem("empty caption", str(picture), f"has no {suffixes[0]} beside it")
        else:
            yield _entry(picture, text, folder, options)._replace(picture=picture)
    if lone:  # Notes, or captions whose pictures have gone.
        options.warn(f"{some_of(lone, 3)}: beside no picture, so not read")


def _suffixes_to_read(files: list[Path], folder: Path, options: Reading) -> tuple[str, ...]:
    """kohya keeps tags in `.txt` and sentences in `.caption`, so they are as two columns."""
    present = tuple(it for it in SUFFIXES if any(file.suffix.lower() == it for file in files))
    if options.caption_column is not None:
        if (chosen := "." + options.caption_column.lower().removeprefix(".")) not in present:
            raise DataError(
                f"{folder}: has no {chosen} files; for sidecars, --caption-column is txt or caption"
            )
        return (chosen,)
    if len(present) > 1:
        texts, captions = (pair_sidecars(files, (it,)) for it in present)
        if both := sum(bool(text and captions.get(it)) for it, text in texts.items()):
            options.warn(
                f"{folder}: {both:,} pictures have a .txt and a .caption, and the .txt is read; "
                "--caption-column caption reads the other"
            )
    return present or SUFFIXES


def _entry(picture: Path, text: Path, folder: Path, options: Reading) -> Entry:
    name, line = (it.relative_to(folder).as_posix() for it in (picture, text))
    try:
        content = read_text(text, options.decoding, MAX_NOTE_BYTES)
    except DataError as error:
        return Entry(
            name, [], line, fault=str(error).removeprefix(str(text)).lstrip(":0123456789 ")
        )
    return Entry(name, [caption for _, caption in numbered_lines(content)], line)


# No one file shows this layout, so `detect` asks `pair_sidecars`.
LAYOUT = Layout(lambda path, head, options: False, _read, image_fields=())
