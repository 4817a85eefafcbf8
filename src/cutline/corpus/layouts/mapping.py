"""One JSON object of captions by picture: `{"a.jpg": "a caption"}`, or `{"42": [...]}`."""

import re
from collections.abc import Iterator
from pathlib import Path

from cutline.corpus.columns import texts_in
from cutline.corpus.layout import Entry, Layout, ReadOptions
from cutline.documents import read_json
from cutline.errors import DataError
from cutline.folders import has_picture_suffix

_FIRST_KEY = re.compile(r'\s*\{\s*"([^"]+)"\s*:')


def _recognises(path: Path, head: str, options: ReadOptions) -> bool:
    first = _FIRST_KEY.match(head)
    return first is not None and (first[1].isdecimal() or has_picture_suffix(first[1]))


def _read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    stored = read_json(path, options.encoding)
    if not isinstance(stored, dict):
        raise DataError(f"{path}: not a JSON object of captions by picture")
    for name, captions in stored.items():
        yield Entry(name, texts_in(captions), f"key {name}")


LAYOUT = Layout(_recognises, _read)
