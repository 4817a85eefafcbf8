"""The formats that hold one row for each picture."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cutline.corpus.examples import ImageId
from cutline.errors import CONTROL, CutlineError, printable
from cutline.limits import LOW_CONFIDENCE
from cutline.tables import guard_cell

_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Row(NamedTuple):
    """The journal and JSON lines hold each field that is set, under its name."""

    file_name: str
    text: str
    score: float | None = None
    image_id: ImageId | None = None
    confidence: float | None = None
    """Of the first caption."""
    alternatives: Sequence[tuple[str, float | None]] = ()
    keywords: Sequence[str] | None = None
    """None unless they were asked for."""

    def captions(self) -> list[tuple[str, float | None]]:
        return [(self.text, self.score), *self.alternatives]

    def keyword_cells(self) -> list[str]:
        return [] if self.keywords is None else [keyword_line(self.keywords)]

    def keyword_field(self) -> dict[str, object]:
        return {} if self.keywords is None else {"keywords": list(self.keywords)}


def keyword_line(keywords: Iterable[str]) -> str:
    """A comma or a line break within a keyword would be read back as the end of it."""
    return ", ".join(" ".join(it.replace(",", " ").split()) for it in keywords)


def without_unset(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value not in (None, (), [])}


@dataclass(frozen=True)
class RowFormat:
    suffix: str
    render: Callable[[Iterable[Row]], Iterator[str]]
    """Lazy, so that each row can be shown as soon as it is made."""


def json_text(value: object) -> str:
    """Readable, but escaping what UTF-8 can't hold and what some readers take for a line's end."""
    text = json.dumps(value, ensure_ascii=False)
    for risky in (CONTROL, _SURROGATE):
        text = risky.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return text


def _text(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        for text, _ in row.captions():
            yield "\t".join(map(printable, (row.file_name, text, *row.keyword_cells()))) + "\n"


def tsv_lines(rows: Iterable[Row]) -> Iterator[str]:
    """The text format, for a file that a spreadsheet will open."""
    for row in rows:
        for text, _ in row.captions():
            cells = (
                guard_cell(printable(it)) for it in (row.file_name, text, *row.keyword_cells())
            )
            csv.writer(line := io.StringIO(), csv.excel_tab).writerow(cells)
            yield line.getvalue().removesuffix("\r\n") + "\n"


def marked_lines(rows: Iterable[Row]) -> Iterator[str]:
    """The text format for a person to read, which says where the model is guessing."""
    for row in rows:
        if row.text and row.confidence is not None and row.confidence < LOW_CONFIDENCE:
            row = row._replace(text=f"{row.text}  [unsure: confidence {row.confidence:.3f}]")
        yield from _text([row])


def _rounded(score: float | None) -> float | None:
    return None if score is None else round(score, 4)


def _jsonl(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        others = [without_unset(text=text, score=_rounded(it)) for text, it in row.alternatives]
        shown = {"score": _rounded(row.score), "image_id": None, "alternatives": others}
        yield json_text(without_unset(**row._asdict() | shown) | row.keyword_field()) + "\n"


def csv_lines(
    rows: Iterable[Row], with_confidence: bool = False, with_keywords: bool = False
) -> Iterator[str]:
    """The last columns are on request, since programs may count on there being three."""
    columns = 4 if with_confidence else 3
    header = ["file_name", "text", "score", "confidence"][:columns]
    yield ",".join([*header, "keywords"] if with_keywords else header) + "\n"
    for row in rows:
        for text, score in row.captions():
            cells = [guard_cell(row.file_name), guard_cell(text), _rounded(score), row.confidence]
            # Its own line ending is "\r\n", so it quotes a cell that holds either character.
            csv.writer(line := io.StringIO()).writerow(
                [*cells[:columns], *map(guard_cell, row.keyword_cells())]
            )
            yield line.getvalue().removesuffix("\r\n") + "\n"


def _coco(rows: Iterable[Row]) -> Iterator[str]:
    yield "["
    for number, row in enumerate(rows):
        # ASCII, because pycocotools opens the file in the system's own encoding.
        yield (",\n" if number else "\n") + json.dumps(
            {"image_id": row.image_id, "caption": row.text, **row.keyword_field()}
        )
    yield "\n]\n"


ROW_FORMATS = {
    "text": RowFormat(".txt", _text),
    "jsonl": RowFormat(".jsonl", _jsonl),
    "csv": RowFormat(".csv", csv_lines),
    "coco": RowFormat(".json", _coco),
}


# Programs would open such a file as what its name says. Any other name may well mean plain text.
_OTHER_FORMATS = frozenset(
    ".html .htm .xml .xmp .yaml .yml .toml .ndjson .xlsx .xls .ods .docx .pdf .parquet .arrow "
    ".db .sqlite .pkl .zip .tar .gz .bz2 .xz .zst".split()
)


def format_named_by(path: Path, otherwise: str) -> str:
    if path.suffix.lower() in _OTHER_FORMATS:
        ours = ", ".join(it.suffix for it in ROW_FORMATS.values())
        raise CutlineError(f"{path}: captions aren't written as {path.suffix}; use one of {ours}")
    fitting = (name for name, it in ROW_FORMATS.items() if it.suffix == path.suffix.lower())
    return next(fitting, otherwise)
