"""A `.txt` beside each picture, with one caption a line. `a.jpg` and `a.png` share `a.txt`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cutline.corpus.examples import Entry, Layout, Problem, Reading, malformed
from cutline.corpus.names import canonical
from cutline.documents import numbered_lines, read_text
from cutline.errors import DataError
from cutline.folders import has_picture_suffix, walk
from cutline.limits import MAX_NOTE_BYTES


def pair_sidecars(files: Iterable[Path]) -> dict[Path, Path | None]:
    """Each picture among the files, with its text file if that is among them too."""
    files = list(files)
    texts = {canonical(str(it)[: -len(".txt")]): it for it in files if it.suffix.lower() == ".txt"}
    pairs = {}
    for file in files:
        if has_picture_suffix(file.name) or not file.suffix:
            names = (canonical(str(file)), canonical(str(file).removesuffix(file.suffix)))
            text = next((texts[name] for name in names if name in texts), None)
            if text or file.suffix:
                pairs[file] = text
    return pairs


def _read(folder: Path, options: Reading) -> Iterator[Entry | Problem]:
    if not folder.is_dir():
        raise DataError(f"{folder}: the sidecar layout is read from a folder")
    for picture, text in pair_sidecars(walk(folder)).items():
        name = picture.relative_to(folder).as_posix()
        if text is None:
            yield Problem("empty caption", str(picture), "has no .txt beside it")
            continue
        try:
            content = read_text(text, options.decoding, MAX_NOTE_BYTES)
        except DataError as error:
            yield malformed(text, "", str(error).removeprefix(str(text)).lstrip(":0123456789 "))
        else:
            captions = [line for _, line in numbered_lines(content)]
            yield Entry(name, captions, text.relative_to(folder).as_posix(), picture=picture)


# No one file shows this layout, so `detect` asks `pair_sidecars`.
LAYOUT = Layout(lambda path, head, options: False, _read)
