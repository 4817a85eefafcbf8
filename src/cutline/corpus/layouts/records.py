"""JSON that gives pictures their captions: as lines or a list of records, or keyed by picture."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cutline.corpus.columns import Columns, is_header, texts_in
from cutline.corpus.examples import UNASSIGNED, Entry, Layout, Problem, Reading, malformed
from cutline.documents import numbered_lines, parse_json, read_json, read_text
from cutline.errors import DataError
from cutline.folders import has_picture_suffix
from cutline.options import ReadOptions

_RECORDS_SEARCHED = 100
_FIRST_RECORD = re.compile(r"\s*\[?\s*(?=\{)")

_FIRST_KEY = re.compile(r'\s*\{\s*"([^"]+)"\s*:')

_NESTED_TWICE = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\{\s*"[^"]*"\s*:\s*\{')


def _is_records(path: Path, head: str, options: ReadOptions) -> bool:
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


def _records(path: Path, options: Reading) -> Iterator[tuple[int | str, Any]]:
    """Each record with its place; or, for a line that isn't JSON, the error."""
    text = read_text(path, options.decoding)
    if re.match(r"\s*\[", text):
        del text
        for index, record in enumerate(read_json(path, options.decoding)):
            yield f"entry {index + 1}", record
        return
    for number, line in numbered_lines(text):
        try:
            yield number, parse_json(line)
        except ValueError as error:
            yield number, error


def _read_records(path: Path, options: Reading) -> Iterator[Entry | Problem]:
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


RECORDS = Layout(_is_records, _read_records)


def _is_mapping(path: Path, head: str, options: ReadOptions) -> bool:
    first = _FIRST_KEY.match(head)
    return first is not None and (first[1].isdecimal() or has_picture_suffix(first[1]))


def _read_mapping(path: Path, options: Reading) -> Iterator[Entry]:
    stored = read_json(path, options.decoding)
    if not isinstance(stored, dict):
        raise DataError(f"{path}: not a JSON object of captions by picture")
    for name, captions in stored.items():
        yield Entry(name, texts_in(captions), f"key {name}")


MAPPING = Layout(_is_mapping, _read_mapping)


def _is_instapic(path: Path, head: str, options: ReadOptions) -> bool:
    # The same archive holds the hashtag task's files.
    return bool(_NESTED_TWICE.match(head)) and '"caption"' in head and "hashtag" not in path.name


def _post_as_captions(record: dict[str, Any]) -> Any:
    is_post = "caption" in record and not isinstance(record["caption"], dict | tuple)
    return tuple(texts_in(record["caption"])) if is_post else record


def _read_instapic(path: Path, options: Reading) -> Iterator[Entry | Problem]:
    users = read_json(path, options.decoding, _post_as_captions)
    if not isinstance(users, dict):
        raise DataError(f"{path}: not an InstaPIC file: it has no posts by user")
    split = UNASSIGNED if "test2" in path.name else None  # COMIC's test split is `test1`.
    for user, posts in users.items():
        for post, captions in posts.items() if isinstance(posts, dict) else [("", None)]:
            line = f"user {user}, post {post}"
            if isinstance(captions, tuple):
                yield Entry(f"{user}_@_{post}", captions, line, split=split)
            else:
                yield malformed(path, line, "has no caption")


INSTAPIC = Layout(_is_instapic, _read_instapic)
