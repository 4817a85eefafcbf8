"""Reading a model's captions: COCO results, JSON lines, a table, or a plain dictionary."""

import os
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

from cutline.corpus.cells import texts_in
from cutline.corpus.columns import (
    SAMPLES,
    NoSuchColumnError,
    is_header,
    is_picture_word,
    names_captions,
    picture_in,
    prediction_columns,
)
from cutline.corpus.examples import ImageId, length_fault
from cutline.corpus.layouts.records import records_inside
from cutline.documents import Decoding, numbered_lines, parse_json, read_json, read_text
from cutline.errors import DataError, shortened
from cutline.folders import has_picture_suffix
from cutline.options import ReadOptions
from cutline.tables import (
    Row,
    Table,
    distinct,
    find_table,
    is_workbook,
    unguard_cell,
    with_tabs,
    workbook_as_text,
)

PredictionSource = (
    str | os.PathLike[str] | Mapping[Any, str | Sequence[str]] | Sequence[Mapping[str, Any]]
)

_LINES_OF_OBJECTS = re.compile(r"\s*\{.*\}\s*[\r\n]\s*[^\s,}]")


class Prediction(NamedTuple):
    image: ImageId
    """An id, or a file's name or path."""
    text: str


def read_predictions(
    source: PredictionSource, decoding: Decoding | None = None, column: str | None = None
) -> list[Prediction]:
    """`column` is the one that holds the predictions, where several could."""
    origin = origin_of(source)
    if isinstance(source, str | os.PathLike):
        predictions = list(_from_file(Path(source), decoding or Decoding(), column))
    else:
        predictions = list(_from_object(source, origin, column))
    if not predictions:
        raise DataError(f"{origin}: holds no predictions")
    return predictions


def origin_of(source: PredictionSource) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "predictions"


def _from_file(path: Path, decoding: Decoding, column: str | None) -> Iterator[Prediction]:
    def is_a_header(cells: list[str]) -> bool:
        has_a_name = any(has_picture_suffix(cell.strip()) for cell in cells)
        has_a_heading = any(map(is_picture_word, cells)) or names_captions(cells)
        return has_a_heading and not has_a_name and not any(map(_is_prose, cells))

    text = workbook_as_text(path, is_a_header) if is_workbook(path) else read_text(path, decoding)
    is_json = re.match(r'\s*(\[\s*([{\]]|$)|\{\s*["}])', text) or path.suffix.lower() == ".json"
    if is_json and _LINES_OF_OBJECTS.match(text):
        yield from _from_records(_json_lines(text, path), str(path), column)
    elif is_json:
        yield from _from_object(read_json(path, decoding), str(path), column)
    elif table := find_table(text, is_a_header):
        yield from _from_records(_rows_of(table, path), str(path), column)
    elif text.strip():
        _check_no_column(column, str(path))
        yield from _from_lines(text, path)


def _is_prose(cell: str) -> bool:
    """A caption may have "photo" between two commas."""
    return len(cell.split()) > 4 or "\t" in cell.strip()


def _json_lines(text: str, path: Path) -> Iterator[tuple[str, object]]:
    for number, line in numbered_lines(text):
        try:
            yield f"{path}:{number}", parse_json(line)
        except ValueError as error:
            cause = getattr(error, "msg", error)
            raise DataError(f"{path}:{number}: not valid JSON: {cause}") from error


def _rows_of(table: Table, path: Path) -> Iterator[tuple[str, object]]:
    header = table.first
    names = distinct(header.cells)
    for number, cells in table.rows():
        if number < header.line and any(has_picture_suffix(cell.strip()) for cell in cells):
            raise DataError(f"{path}:{number}: a row above the header, which is line {header.line}")
        if number <= header.line or cells == header.cells:
            continue
        if any(cell.strip() for cell in cells[len(names) :]):
            raise DataError(f"{path}:{number}: more cells than the header has; quote the caption")
        values = chain((unguard_cell(cell.strip()) for cell in cells), repeat(None))
        yield f"{path}:{number}", dict(zip(names, values, strict=False))


def _from_lines(text: str, path: Path) -> Iterator[Prediction]:
    """A name and its caption on each line, as `cutline caption` prints them by default."""
    table = find_table(text, lambda cells: True, "\t")
    table = table or find_table(text, lambda cells: has_picture_suffix(cells[0].strip()))
    table = table or find_table(with_tabs(text) or "", lambda cells: True, "\t")
    for number, cells in table.rows() if table else [Row(1, [])]:
        # After a comma and a space, the caption goes on. Anything else is another column.
        if not table or len(cells) < 2 or any(it[:1].strip() for it in cells[2:]):
            raise DataError(
                f"{path}:{number}: not predictions; expected COCO results, JSON lines or CSV with "
                "file_name and text, or a name and one caption on each line"
            )
        yield checked_prediction(
            cells[0], table.delimiter.join(cells[1:]).strip(), f"{path}:{number}"
        )


def _from_object(stored: object, origin: str, column: str | None) -> Iterator[Prediction]:
    if isinstance(stored, Mapping) and isinstance(stored.get("annotations"), list):
        stored = stored["annotations"]
    elif isinstance(stored, dict) and _holds_records(stored, column):
        stored = records_inside(stored, origin, ReadOptions(caption_column=column))
    if isinstance(stored, Mapping):
        placed = [
            (f"{origin}, image {shortened(repr(key))}", key, it) for key, it in stored.items()
        ]
        if placed and all(isinstance(it, Mapping) for _, _, it in placed):
            records = ((where, {**it, "image_id": key}) for where, key, it in placed)
            yield from _from_records(records, origin, column)
        else:
            _check_no_column(column, origin)
            yield from (checked_prediction(key, it, where) for where, key, it in placed)
    elif isinstance(stored, Sequence) and not isinstance(stored, str):
        entries = ((f"{origin}, entry {index + 1}", it) for index, it in enumerate(stored))
        yield from _from_records(entries, origin, column)
    else:
        raise DataError(f"{origin}: expected a list of results, or captions by image")


def _holds_records(stored: dict[Any, Any], column: str | None) -> bool:
    """Whether an object is a record or has a list of them, and isn't captions by image."""
    options = ReadOptions(caption_column=column)
    if all(isinstance(key, str) for key in stored) and any(map(is_picture_word, stored)):
        return True
    lists = [it for key, it in stored.items() if isinstance(it, list) and not _names_an_image(key)]
    return any(
        it and isinstance(it[0], dict) and is_header(list(map(str, it[0])), options) for it in lists
    )


def _names_an_image(key: object) -> bool:
    return not isinstance(key, str) or has_picture_suffix(key) or any(map(str.isdigit, key))


def _from_records(
    placed: Iterable[tuple[str, object]], origin: str, column: str | None
) -> Iterator[Prediction]:
    placed = iter(placed)
    first = list(islice(placed, SAMPLES))
    samples = [it for _, it in first if isinstance(it, Mapping)]
    names = list(dict.fromkeys(key for it in samples for key in it if isinstance(key, str)))
    columns = prediction_columns(names, samples, column, origin)
    for where, record in chain(first, placed):
        if not columns or not isinstance(record, Mapping):
            raise DataError(f"{where}: needs image_id and caption, or file_name and text")
        if lacking := [name for name in columns if name not in record]:
            raise DataError(f"{where}: has no {lacking[0]!r}, as the others have")
        yield checked_prediction(picture_in(record[columns[0]]), record[columns[1]], where)


def _check_no_column(column: str | None, origin: str) -> None:
    if column is not None:
        raise NoSuchColumnError(f"{origin}: has no columns, so --prediction-column has no use")


def checked_prediction(image: Any, said: object, where: str) -> Prediction:
    if isinstance(said, list | tuple) and len(said) == 1:  # The toolkit's own form.
        said = said[0]
    if not isinstance(said, str | list | tuple | dict):
        raise DataError(f"{where}: the caption is {reprlib.repr(said)}, not text")
    try:
        texts = texts_in(said)
    except ValueError as error:
        raise DataError(f"{where}: {error}") from None
    if len(texts) != 1:
        raise DataError(f"{where}: {len(texts)} captions, where a prediction is one; are the "
                        "predictions and the references swapped?")  # fmt: skip
    if fault := length_fault(texts[0]):
        raise DataError(f"{where}: {fault}")
    return Prediction(as_image_id(image, where), str(texts[0]))


def as_image_id(image: Any, where: str) -> ImageId:
    if isinstance(image, str | os.PathLike) and image != "":
        return str(os.fspath(image))
    if isinstance(image, float) and image.is_integer():
        return int(image)
    if hasattr(image, "__index__") and not isinstance(image, bool):
        return int(image)
    raise DataError(f"{where}: the image is {reprlib.repr(image)}, neither a number nor a name")
