"""Reading a model's captions: COCO results, JSON lines, CSV, or a plain dictionary."""

import os
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cutline.corpus.examples import ImageId, length_fault
from cutline.documents import Decoding, numbered_lines, parse_json, read_json, read_text
from cutline.errors import DataError
from cutline.tables import column_key, find_table, unguard_cell

PredictionSource = (
    str | os.PathLike[str] | Mapping[Any, str | Sequence[str]] | Sequence[Mapping[str, Any]]
)

_IMAGE_KEYS = ("image_id", "file_name", "filename", "image", "id")
# In this order, because a file with both `prediction` and `caption` has the truth in the second.
_TEXT_KEYS = ("prediction", "generated_text", "caption", "text")
_A_ROW = re.compile(r'\s*\{(?>.*?"(?:' + "|".join(_TEXT_KEYS) + r')"\s*:).*\}\s*(?:\n|\r|$)')


class Prediction(NamedTuple):
    image: ImageId
    """An id, or a file's name or path."""
    text: str


def read_predictions(
    source: PredictionSource, decoding: Decoding | None = None
) -> list[Prediction]:
    origin = origin_of(source)
    if isinstance(source, str | os.PathLike):
        predictions = list(_from_file(Path(source), decoding or Decoding()))
    else:
        predictions = list(_from_object(source, origin))
    if not predictions:
        raise DataError(f"{origin}: holds no predictions")
    return predictions


def origin_of(source: PredictionSource) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "predictions"


def _from_file(path: Path, decoding: Decoding) -> Iterator[Prediction]:
    text = read_text(path, decoding)
    if _A_ROW.match(text) and '"annotations"' not in text.lstrip().partition("\n")[0]:
        for number, line in numbered_lines(text):
            try:
                yield _from_record(parse_json(line), f"{path}:{number}")
            except ValueError as error:
                cause = getattr(error, "msg", error)
                raise DataError(f"{path}:{number}: not valid JSON: {cause}") from error
    elif re.match(r'\s*(\[\s*([{\]]|$)|\{\s*["}])', text) or path.suffix.lower() == ".json":
        yield from _from_object(read_json(path, decoding), str(path))
    elif text.strip():
        yield from _from_table(text, path)


def _from_object(stored: object, origin: str) -> Iterator[Prediction]:
    if isinstance(stored, Mapping) and isinstance(stored.get("annotations"), list):
        stored = stored["annotations"]
    if isinstance(stored, Mapping):
        for image, text in stored.items():
            yield _checked(image, text, f"{origin}, image {image!r}")
    elif isinstance(stored, Sequence) and not isinstance(stored, str):
        for index, record in enumerate(stored):
            yield _from_record(record, f"{origin}, entry {index + 1}")
    else:
        raise DataError(f"{origin}: expected a list of results, or captions by image")


def _from_table(text: str, path: Path) -> Iterator[Prediction]:
    def is_header(cells: list[str]) -> bool:
        keys = set(map(column_key, cells))
        return not keys.isdisjoint(_IMAGE_KEYS) and not keys.isdisjoint(_TEXT_KEYS)

    if (table := find_table(text, is_header)) is None:
        for number, line in numbered_lines(text):  # What `cutline caption` prints by default.
            name, tab, caption = line.partition("\t")
            if not tab:
                raise DataError(
                    f"{path}:{number}: not predictions; expected COCO results, or JSON lines "
                    "or CSV with file_name and text"
                )
            yield _checked(name, caption, f"{path}:{number}")
        return
    header = table.first
    for number, cells in table.rows():
        if number <= header.line or cells == header.cells:
            continue
        if any(cell.strip() for cell in cells[len(header.cells) :]):
            raise DataError(f"{path}:{number}: more cells than the header has; quote the caption")
        values = (unguard_cell(cell.strip()) for cell in cells)
        yield _from_record(dict(zip(header.cells, values, strict=False)), f"{path}:{number}")


def _from_record(record: object, where: str) -> Prediction:
    if isinstance(record, Mapping):
        fields = {column_key(str(key)): value for key, value in record.items()}
        image = next((key for key in _IMAGE_KEYS if key in fields), None)
        text = next((key for key in _TEXT_KEYS if key in fields), None)
        if image and text:
            return _checked(fields[image], fields[text], where)
    raise DataError(f"{where}: needs image_id and caption, or file_name and text")


def _checked(image: Any, text: object, where: str) -> Prediction:
    if isinstance(text, list | tuple):  # The toolkit's own form: a list of one.
        if len(text) != 1:
            raise DataError(f"{where}: {len(text)} captions, where a prediction is one; are the "
                            "predictions and the references swapped?")  # fmt: skip
        text = text[0]
    if not isinstance(text, str):
        raise DataError(f"{where}: the caption is {reprlib.repr(text)}, not text")
    if fault := length_fault(text):
        raise DataError(f"{where}: {fault}")
    return Prediction(as_image_id(image, where), text)


def as_image_id(image: Any, where: str) -> ImageId:
    if isinstance(image, str | os.PathLike) and image != "":
        return str(os.fspath(image))
    if isinstance(image, float) and image.is_integer():
        return int(image)
    if hasattr(image, "__index__") and not isinstance(image, bool):
        return int(image)
    raise DataError(f"{where}: the image is {reprlib.repr(image)}, neither a number nor a name")
