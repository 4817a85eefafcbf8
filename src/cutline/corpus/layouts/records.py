"""JSON lines, or one JSON list, of records that each name a picture and give its captions."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cutline.corpus.columns import Columns, is_header
from cutline.corpus.layout import Entry, Layout, ReadOptions, malformed
from cutline.corpus.model import Problem
from cutline.documents import parse_json, read_json
from cutline.textfiles import numbered_lines, read_text

_RECORDS_SEARCHED = 100
_FIRST_RECORD = re.compile(r"\s*\[?\s*(?=\{)")


def _recognises(path: Path, head: str, options: ReadOptions) -> bool:
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        return bool(head.strip())
    if (start := _FIRST_RECORD.match(head)) is None:
        return False
    try:
        first, _ = json.JSONDecoder(strict=False).raw_decode(head, start.end())
    except ValueError:
        return False
    except RecursionError:
        return True  # So that reading it names the limit.
    named = options.image_column or options.caption_column
    return is_header(list(first), options) or bool(named)


def _records(path: Path, options: ReadOptions) -> Iterator[tuple[int | str, Any]]:
    """Each record with its place; or, for a line that isn't JSON, the error."""
    text = read_text(path, options.encoding)
    if re.match(r"\s*\[", text):
        del text
        for index, record in enumerate(read_json(path, options.encoding)):
            yield f"entry {index + 1}", record
        return
    for number, line in numbered_lines(text):
        try:
            yield number, parse_json(line)
        except ValueError as error:
            yield number, error


def _read(path: Path, options: ReadOptions) -> Iterator[Entry | Problem]:
    fields: dict[str, None] = {}
    for _, (_, record) in zip(range(_RECORDS_SEARCHED), _records(path, options), strict=False):
        fields |= dict.fromkeys(record if isinstance(record, dict) else ())
    columns = Columns.among(list(fields), options, path) if fields else None
    for line, record in _records(path, options):
        if columns and isinstance(record, dict):
            yield columns.entry(record, path, line)
        elif isinstance(record, ValueError):
            yield malformed(path, line, f"not valid JSON: {getattr(record, 'msg', record)}")
        else:
            yield malformed(path, line, "not a JSON object")


LAYOUT = Layout(_recognises, _read)
