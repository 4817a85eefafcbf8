"""JSON that gives pictures their captions: as lines or a list of records, or keyed by picture."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from cutline.corpus.cells import texts_in
from cutline.corpus.columns import SAMPLES, Columns, captions_in, is_header, names_captions
from cutline.corpus.examples import UNASSIGNED, Entry, Layout, Problem, Reading, malformed
from cutline.corpus.splits import split_called
from cutline.documents import numbered_lines, parse_json, read_json, read_text
from cutline.errors import DataError, shortened, some_of
from cutline.folders import has_picture_suffix
from cutline.options import ReadOptions

_FIRST_RECORD = re.compile(r"\s*\[?\s*(?=\{)")
_LIST_OF_RECORDS = re.compile(r'"[^"]*"\s*:\s*\[\s*(?=\{)')
_FIRST_KEY = re.compile(r'\s*\{\s*"([^"]+)"\s*:\s*')
_NESTED_TWICE = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\{\s*"[^"]*"\s*:\s*\{')
_KEY = "\0key"

_Placed = tuple[int | str, Any]


def _value_after(start: re.Match[str] | None, head: str) -> Any:
    """None if there is none, or if it goes on past the head."""
    try:
        return start and json.JSONDecoder(strict=False).raw_decode(head, start.end())[0]
    except (ValueError, RecursionError):
        return None


def _is_records(path: Path, head: str, options: ReadOptions) -> bool:
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        return bool(head.strip())
    first = _value_after(_FIRST_RECORD.match(head), head)
    if not isinstance(first, dict):
        return False
    return is_header(list(first), options) or any(
        column in first for column in (options.image_column, options.caption_column)
    )


def _may_be_records(path: Path, head: str, options: ReadOptions) -> bool:
    """Any list of objects, lines of them, or such a list under a key, as in TextCaps."""
    if re.match(r'\s*(\[\s*\{\s*"|\{.*\}\s*\n\s*\{)', head):
        return True
    starts = islice(_LIST_OF_RECORDS.finditer(head), 10) if _FIRST_KEY.match(head) else ()
    return any(is_header(list(_value_after(it, head) or ()), options) for it in starts)


def _records(path: Path, options: Reading) -> Callable[[], Iterable[_Placed]]:
    """Gives each record with its place; or, for a line that isn't JSON, the error."""
    text = read_text(path, options.decoding)
    if _is_lines(text, path):
        return lambda: ((number, _parsed(line)) for number, line in numbered_lines(text))
    text = ""  # It is read again, and may be large.
    stored = read_json(path, options.decoding)
    listed = stored if isinstance(stored, list) else records_inside(stored, str(path), options)
    return lambda: ((f"entry {at + 1}", _flat(record)) for at, record in enumerate(listed))


def _is_lines(text: str, path: Path) -> bool:
    if re.match(r"\s*\[", text):
        return False
    is_named_so = path.suffix.lower() in (".jsonl", ".ndjson")
    return is_named_so or re.match(r"\s*\{.*\}\s*[\r\n]\s*\{", text) is not None


def _parsed(line: str) -> Any:
    try:
        return _flat(parse_json(line))
    except ValueError as error:
        return error


def records_inside(stored: Any, origin: str, options: ReadOptions) -> list[Any]:
    """Of one object: the list of records under one of its keys, its columns' rows, or itself."""
    if not isinstance(stored, dict):
        return [stored]
    lists = [
        key
        for key, value in stored.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if not is_header(list(stored), options):
        fitting = [key for key in lists if is_header(list(stored[key][0]), options)] or lists
        if len(fitting) > 1:
            if not all(map(split_called, fitting)):
                raise DataError(f"{origin}: has several lists ({some_of(fitting)}); keep only one")
            return [
                {"split": key} | it if isinstance(it, dict) else it
                for key in fitting
                for it in stored[key]
            ]
        return list(stored[fitting[0]]) if fitting else [stored]
    columns = list(stored.values())
    if all(isinstance(it, dict) and it.keys() == columns[0].keys() for it in columns):  # pandas's.
        return [{name: cells[row] for name, cells in stored.items()} for row in columns[0]]
    if all(isinstance(it, list) and len(it) == len(columns[0]) for it in columns):
        return [dict(zip(stored, row, strict=True)) for row in zip(*columns, strict=True)]
    return [stored]


def _flat(record: Any) -> Any:
    """A task of Label Studio's becomes its data, with a field for each box that was typed in."""
    match record:
        case {"data": dict(data), "annotations": list(annotations)}:
            typed: dict[str, list[Any]] = {}
            for annotation in annotations:
                match annotation:
                    case {"result": list(results)} if not annotation.get("was_cancelled"):
                        for result in results:
                            match result:
                                case {"from_name": str(box), "value": {"text": list(texts)}}:
                                    typed.setdefault(box, []).extend(texts)
            return {**data, **typed}
    return record


def _read_records(path: Path, options: Reading) -> Iterator[Entry | Problem]:
    records = _records(path, options)
    samples = [it for _, it in islice(records(), SAMPLES) if isinstance(it, dict)]
    if not names_captions(_fields(samples)):  # The first may not have been captioned yet.
        later = (it for _, it in records() if isinstance(it, dict) and names_captions(list(it)))
        samples += islice(later, SAMPLES)
    columns = Columns.among(_fields(samples), samples, options, path) if any(samples) else None
    for line, record in records():
        if columns and isinstance(record, dict):
            yield columns.entry(record, path, line)
        elif isinstance(record, ValueError):
            yield malformed(path, line, f"not valid JSON: {getattr(record, 'msg', record)}")
        else:
            yield malformed(path, line, "not a JSON object")


def _fields(records: Iterable[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(field for record in records for field in record))


RECORDS = Layout(_is_records, _read_records, may_be=_may_be_records)


def _is_mapping(path: Path, head: str, options: ReadOptions) -> bool:
    first = _FIRST_KEY.match(head)
    if first is None or isinstance(_value_after(first, head), int | float):  # Classes or licences.
        return False
    return first[1].isdecimal() or has_picture_suffix(first[1])


def _may_be_mapping(path: Path, head: str, options: ReadOptions) -> bool:
    """Its keys are names without a suffix, as in kohya's `meta_cap.json`."""
    if _may_be_records(path, head, options):
        return False
    value = _value_after(_FIRST_KEY.match(head), head)
    if isinstance(value, dict):
        is_uncaptioned = not value or "tags" in value
        return names_captions(list(value)) or options.caption_column in value or is_uncaptioned
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, str) and (" " in first or not first.isascii())


def _read_mapping(path: Path, options: Reading) -> Iterator[Entry | Problem]:
    stored = read_json(path, options.decoding)
    if not isinstance(stored, dict):
        raise DataError(f"{path}: not a JSON object of captions by picture")
    objects = [it for it in stored.values() if isinstance(it, dict)]
    columns = None
    if any(objects):
        columns = Columns.among(_fields(objects), objects[:SAMPLES], options, path, _KEY)
        columns = replace(columns, id=None, paths=())
    elif options.caption_column is not None:
        raise DataError(f"{path}: its captions have no fields, so --caption-column has no use")
    for name, value in stored.items():
        line = f"key {shortened(name)}"
        if columns and isinstance(value, dict):
            yield columns.entry({**value, _KEY: name}, path, line)
        else:
            captions, fault = captions_in({name: value}, [name])
            yield Entry(name, captions, line, fault=fault)


MAPPING = Layout(_is_mapping, _read_mapping, may_be=_may_be_mapping, image_fields=())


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


INSTAPIC = Layout(_is_instapic, _read_instapic, image_fields=(), caption_fields=("caption",))
