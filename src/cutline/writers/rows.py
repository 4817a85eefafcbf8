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
from cutline.errors import CONTROL, printable
from cutline.tables import guard_cell

_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Row(NamedTuple):
    file_name: str
    text: str
    score: float
    image_id: ImageId | None = None
    alternatives: Sequence[tuple[str, float]] = ()
    confidence: float | None = None
    """Of the first caption."""

    def captions(self) -> list[tuple[str, float]]:
        return [(self.text, self.score), *self.alternatives]


@dataclass(frozen=True)
class RowFormat:
    suffix: str
    render: Callable[[Iterable[Row]], Iterator[str]]
    """Lazy, so that each row can be shown as soon as it is made."""


def _json(value: object) -> str:
    """Readable, but escaping what UTF-8 can't hold and what some readers take for a line's end."""
    text = json.dumps(value, ensure_ascii=False)
    for risky in (CONTROL, _SURROGATE):
        text = risky.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return text


def _text(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        for text, _ in row.captions():
            yield f"{printable(row.file_name)}\t{printable(text)}\n"


def _jsonl(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        best, *others = ({"text": text, "score": round(it, 4)} for text, it in row.captions())
        extra: dict[str, object] = {} if row.confidence is None else {"confidence": row.confidence}
        extra |= {"alternatives": others} if others else {}
        yield _json({"file_name": row.file_name, **best, **extra}) + "\n"


def csv_lines(rows: Iterable[Row], with_confidence: bool = False) -> Iterator[str]:
    """The last column is on request, since programs may count on there being three."""
    yield f"file_name,text,score{',confidence' * with_confidence}\n"
    for row in rows:
        for text, score in row.captions():
            line = io.StringIO()
            # Its own line ending is "\r\n", so it quotes a cell that holds either character.
            cells = [guard_cell(row.file_name), guard_cell(text), round(score, 4)]
            csv.writer(line).writerow(cells + [row.confidence] * with_confidence)
            yield line.getvalue().removesuffix("\r\n") + "\n"


def _coco(rows: Iterable[Row]) -> Iterator[str]:
    yield "["
    for number, row in enumerate(rows):
        # ASCII, because pycocotools opens the file in the system's own encoding.
        yield (",\n" if number else "\n") + json.dumps(
            {"image_id": row.image_id, "caption": row.text}
        )
    yield "\n]\n"


ROW_FORMATS = {
    "text": RowFormat(".txt", _text),
    "jsonl": RowFormat(".jsonl", _jsonl),
    "csv": RowFormat(".csv", csv_lines),
    "coco": RowFormat(".json", _coco),
}


def format_named_by(path: Path, otherwise: str) -> str:
    fitting = (name for name, it in ROW_FORMATS.items() if it.suffix == path.suffix.lower())
    return next(fitting, otherwise)
