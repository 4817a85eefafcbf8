"""Captions under review in a caption file: changed in place, or else in a file of corrections."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from cutline.corpus.cells import texts_in
from cutline.corpus.corrections import (
    corrections_as_bytes,
    corrections_path,
    name_in_corrections,
    read_corrections,
)
from cutline.corpus.examples import Entry, Problem, Reading
from cutline.corpus.layouts import LAYOUTS
from cutline.errors import DataError, cause_of
from cutline.files import read_within, write_whole
from cutline.limits import MAX_FILE_BYTES
from cutline.review import splicing
from cutline.review.stores import Held, Reach, Text, keywords_in, stamp_of
from cutline.tables import column_key, is_workbook
from cutline.writers.output import has_receipt
from cutline.writers.rows import json_text
from cutline.writers.sidecars import replace_sidecar
from cutline.writers.verdicts import REVIEW_FILE

_WRITABLE_LAYOUTS = ("csv", "jsonl", "imagefolder")
_OUR_COLUMNS = ["file_name", "text", "score"]

_Slots = dict[tuple[str] | tuple[str, int], str]
"""Captions by their column, and by their index too if that holds a list."""


class _NotWritableError(DataError):
    """The file has captions that can't be changed where they stand."""


def store_for(
    file: Path, layout: str, reading: Reading, reach: Reach
) -> "RowStore | CorrectionStore":
    """Once a file has corrections they outrank it, so further changes go to them too."""
    can_be_replaced = all(os.access(it, os.W_OK) for it in (file, file.parent))
    if layout in _WRITABLE_LAYOUTS and can_be_replaced and not is_workbook(file):
        if not corrections_path(file).exists() and not file.is_symlink():
            try:
                return RowStore(file, layout, reading, reach)
            except _NotWritableError:
                pass
    return CorrectionStore(file, layout, reading, reach)


class CaptionFile:
    """A key is a picture's name in the file, with its folder if the file gives that apart."""

    def __init__(self, file: Path, layout: str, reading: Reading, reach: Reach) -> None:
        self.file, self._layout, self._reading, self._reach = file, layout, reading, reach
        self.entries: dict[str, list[Entry]] = {}
        self.problems: list[Problem] = []

    def _read_entries(self) -> None:
        self._reach.check(self.file)
        read = list(LAYOUTS[self._layout].read(self.file, self._reading))
        self.entries, self.problems = {}, [it for it in read if isinstance(it, Problem)]
        for entry in read:
            if isinstance(entry, Entry):
                self.entries.setdefault(name_in_corrections(entry), []).append(entry)


class CorrectionStore(CaptionFile):
    def __init__(self, file: Path, layout: str, reading: Reading, reach: Reach) -> None:
        super().__init__(file, layout, reading, reach)
        self._path = corrections_path(file)
        self._corrections: dict[str, list[str]] = {}
        self._stamp, self._own_stamp, self._is_dirty = "unread", "unread", False
        self.reread()

    def saved_in(self, key: str) -> str:
        return str(self._path)

    def reread(self, thoroughly: bool = False) -> bool:
        before, stamp, own_stamp = self._corrections, stamp_of(self.file), stamp_of(self._path)
        if has_changed := stamp != self._stamp:
            self._read_entries()
        if thoroughly or own_stamp != self._own_stamp:
            self._reach.check(self._path)
            self._corrections = read_corrections(self.file)
        self._stamp, self._own_stamp = stamp, own_stamp
        return has_changed or self._corrections != before

    def held(self, key: str) -> Held:
        entries = self.entries.get(key, [])
        if not entries:
            return Held(fault=f"{self.file}: no longer names this picture")
        own = [text for entry in entries for text in entry.captions]
        return _with_details(self._corrections.get(key, own), entries[0].record or {})

    def put(self, key: str, captions: Sequence[str]) -> None:
        if tuple(captions) != self.held(key).captions:
            self.restore(key, list(captions))

    def snapshot(self, key: str) -> list[str] | None:
        return self._corrections.get(key)

    def restore(self, key: str, snapshot: object) -> None:
        self._is_dirty = True
        if isinstance(snapshot, list):
            self._corrections[key] = snapshot
        else:
            del self._corrections[key]

    def flush(self) -> None:
        is_dirty, self._is_dirty = self._is_dirty, False
        if is_dirty and self._corrections:
            replace_sidecar(self._path, corrections_as_bytes(self._corrections), REVIEW_FILE)
        elif is_dirty:
            self._path.unlink()
        self._own_stamp = stamp_of(self._path)


@dataclass(slots=True)
class _Row:
    text: str
    """Its part of the file, up to the next row."""
    entry: Entry
    captions: _Slots
    lead: str = ""
    """What parts a new row from the one before."""


class RowStore(CaptionFile):
    """CSV, JSON lines or a JSON list, held as its text and cut at each row."""

    def __init__(self, file: Path, layout: str, reading: Reading, reach: Reach) -> None:
        super().__init__(file, layout, reading, reach)
        self._content: bytes | None = None
        self._stamp = "unread"
        self.new_names: dict[str, str] = {}
        """What a row would call each picture that has none yet, by its key."""
        self.our_hashes: set[str] = set()
        """Of contents that are an output of cutline's, changed by nothing but reviews."""
        self.reread()

    def saved_in(self, key: str) -> str:
        return str(self.file)

    def reread(self, thoroughly: bool = False) -> bool:
        if (stamp := stamp_of(self.file)) == self._stamp and not thoroughly:
            return False
        self._reach.check(self.file)
        if has_changed := (content := self._on_disk()) != self._content:
            self._content = None
            self._read_entries()
            if self._on_disk() != content:
                raise DataError(f"{self.file}: another program is writing it now")
            self._cut(content)
        self._content, self._stamp = content, stamp
        return has_changed

    def held(self, key: str) -> Held:
        if not (rows := self._by_key.get(key)):
            is_new = key in self.new_names
            return Held(fault="" if is_new else f"{self.file}: no longer names this picture")
        own = self._caption_rows(key)
        captions = [text for row in own for text in row.captions.values()]
        held = _with_details(captions, rows[0].entry.record or {})
        if others := [text for row in rows[len(own) :] for text in row.captions.values()]:
            return held._replace(runners_up=tuple(others))
        return held

    def put(self, key: str, captions: Sequence[str]) -> None:
        if tuple(captions) == self.held(key).captions:
            return
        rows = self._caption_rows(key) or [self._new_row(key)]
        remaining = iter(captions)
        changed = [{slot: next(remaining) for slot in row.captions} for row in rows]
        texts = [self._text_with(row, new) for row, new in zip(rows, changed, strict=True)]
        self._text.encoded("".join(texts), self.file)  # Refused now, before anything has changed.
        if key not in self._by_key:
            self._by_key[key] = rows
            self._rows += rows
        for row, text, new in zip(rows, texts, changed, strict=True):
            row.text, row.captions = text, new

    def snapshot(self, key: str) -> list[Any]:
        return [(row.text, row.captions) for row in self._by_key.get(key, ())]

    def restore(self, key: str, snapshot: object) -> None:
        assert isinstance(snapshot, list)
        for row, (text, captions) in zip(self._by_key[key], snapshot, strict=False):
            row.text, row.captions = text, captions
        if not snapshot:
            for row in self._by_key.pop(key):
                row.text = row.lead = ""

    def flush(self) -> None:
        whole = "".join([self._head, *(row.lead + row.text for row in self._rows), self._tail])
        if (content := self._text.encoded(whole, self.file)) == (before := self._content):
            return
        self._content = None  # If it can't be written, what is on disk is read again.
        if before is None or self._on_disk() != before:
            raise DataError(f"{self.file}: another program is writing it now")
        if not os.access(self.file, os.W_OK):
            raise DataError(f"{self.file}: read-only, so it is left alone")
        was_ours = (old := _hash(before)) in self.our_hashes or has_receipt(old)
        write_whole(self.file, content, owner=REVIEW_FILE, same_file=True)
        self._content, self._stamp = content, stamp_of(self.file)
        self.our_hashes = {_hash(content)} if was_ours else set()

    def _on_disk(self) -> bytes:
        try:
            return read_within(self.file, MAX_FILE_BYTES)
        except OSError as error:
            raise DataError(f"{self.file}: {cause_of(error)}") from error

    def _cut(self, content: bytes) -> None:
        self._text = text = Text.of(content, str(self.file), self._reading.decoding)
        entries = [entry for own in self.entries.values() for entry in own]
        if not entries:
            raise DataError(f"{self.file}: has no rows that name a picture")
        whole = text.characters.rstrip("\x1a")
        self._is_list = not isinstance(entries[0].line, int)
        starts, end = self._list_starts() if self._is_list else (_line_starts(text), len(whole))
        try:
            placed = sorted(((starts[it.line], it) for it in entries), key=lambda it: it[0])
        except KeyError:
            raise _NotWritableError(f"{self.file}: its records can't be told apart") from None
        ends = [start for start, _ in placed[1:]] + [end]
        self._rows = [
            _Row(whole[start:stop], entry, self._slots(entry))
            for (start, entry), stop in zip(placed, ends, strict=True)
        ]
        self._head, self._tail = whole[: placed[0][0]], text.characters[end:]
        self._ends_its_line = whole.endswith(("\n", "\r"))
        self._delimiter = entries[0].delimiter
        captioned = (row for row in self._rows if any(row.captions.values()))
        if not self._is_as_read(next(captioned, self._rows[0])):
            raise _NotWritableError(f"{self.file}: is neither plain JSON nor a plain table")
        self._by_key: dict[str, list[_Row]] = {}
        for row in self._rows:
            self._by_key.setdefault(name_in_corrections(row.entry), []).append(row)
        if text.encoded(text.characters, self.file) != content:
            raise _NotWritableError(f"{self.file}: its encoding has several spellings of a letter")

    def _list_starts(self) -> tuple[dict[int | str, int], int]:
        if not (opening := re.match(r"\ufeff*\s*(?=\[)", self._text.characters)):
            return {}, 0
        spans = [span for _, span in splicing.members_of(self._text.characters, opening.end())]
        return {f"entry {at + 1}": span[0] for at, span in enumerate(spans)}, spans[-1][1]

    def _slots(self, entry: Entry) -> _Slots:
        slots: _Slots = {}
        for column in entry.caption_columns:
            value = (entry.record or {}).get(column)
            if isinstance(value, list):
                slots |= {(column, at): text for at, text in enumerate(value or [""])}
            else:
                slots[column,] = "" if value is None or value != value else value
        if not slots or not all(map(_is_plain, slots.values())):
            raise _NotWritableError(f"{self.file}: {entry.name} has captions inside a structure")
        filled = {slot: text for slot, text in slots.items() if text.strip()}
        if [*filled.values()] != [text for text in entry.captions if text.strip()]:
            raise _NotWritableError(f"{self.file}: {entry.name} has its caption as single words")
        return filled or dict([next(iter(slots.items()))])

    def _is_as_read(self, row: _Row) -> bool:
        """The readers reshape some files, such as lines with no delimiter, and Label Studio's."""
        record, image = row.entry.record or {}, row.entry.image_column
        if self._delimiter is not None:
            at = list(record).index(image)
            return splicing.has_cell(row.text, self._delimiter, at, record[image])
        keys = [key for key, _ in splicing.members_of(row.text.lstrip(), 0)]
        return list(dict.fromkeys(keys)) == list(record)

    def _caption_rows(self, key: str) -> list[_Row]:
        """With `--n-best`, our own CSV has the runners-up in the rows after the caption."""
        rows = self._by_key.get(key, [])
        is_ours = len(rows) > 1 and list(rows[0].entry.record or ())[:3] == _OUR_COLUMNS
        return rows[:1] if is_ours else rows

    def _text_with(self, row: _Row, captions: _Slots) -> str:
        text, columns = row.text, list(row.entry.record or ())
        for slot, new in captions.items():
            if (old := row.captions[slot]) == new:
                continue
            if self._delimiter is None:
                text = splicing.with_value(text, slot, self._json(new))
                continue
            at = columns.index(slot[0])
            is_last = row.entry.caption_columns == (columns[-1],)
            try:
                text = splicing.with_cell(text, self._delimiter, at, is_last, old, new)
            except ValueError as error:
                where = f"{self.file}:{row.entry.line}"
                raise DataError(f"{where}: {error}; mend that row in an editor") from error
        return text

    def _new_row(self, key: str) -> _Row:
        """With no caption yet, and shaped like the first."""
        first, ending = self._rows[0], self._text.line_ending
        slot, image = next(iter(first.captions)), first.entry.image_column
        if (delimiter := self._delimiter) is not None:
            record: dict[str, Any] = dict.fromkeys(first.entry.record or (), "")
            record[image] = self.new_names[key]
            text = delimiter.join(splicing.csv_cell(it, delimiter) for it in record.values())
        else:
            record = {image: self.new_names[key], slot[0]: [""] if len(slot) > 1 else ""}
            slot, text = (slot[0], 0) if len(slot) > 1 else slot, self._json(record)
        if self._is_list or not self._ends_its_line:
            before, after = ("," if self._is_list else "") + ending, ""
        else:
            before, after = "", ending
        return _Row(text + after, first.entry._replace(record=record), {slot: ""}, before)

    def _json(self, value: object) -> str:
        """A file in ASCII may be so for a reader that knows no other encoding, as pycocotools."""
        is_unicode = self._text.encoding.startswith("utf")
        is_escaped = self._text.characters.isascii() and (
            self._is_list or "\\u" in self._text.characters
        )
        return json.dumps(value) if is_escaped or not is_unicode else json_text(value)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _is_plain(value: object) -> bool:
    try:
        return isinstance(value, str) and texts_in(value) == [value]
    except ValueError:
        return False


def _line_starts(text: Text) -> dict[int | str, int]:
    starts: dict[int | str, int] = {}
    at = 0
    for number, line in enumerate(text.lines(), start=1):
        starts[number] = at + len(line) - len(line.lstrip("\ufeff"))
        at += len(line)
    return starts


def _with_details(captions: Sequence[str], record: Any) -> Held:
    """With what `cutline caption` writes beside a caption."""
    fields = {key: value for name, value in record.items() if (key := _detail_called(name))}
    try:
        confidence = float(fields.get("confidence", ""))
    except (ValueError, TypeError):
        confidence = -1
    listed = fields.get("alternatives")
    others = (
        [it.get("text") for it in listed if isinstance(it, dict)] if type(listed) is list else []
    )
    return Held(
        tuple(captions) or ("",),
        keywords_in(fields.get("keywords")),
        confidence if 0 <= confidence <= 1 else None,
        tuple(text for text in others if isinstance(text, str)),
    )


@lru_cache(maxsize=256)
def _detail_called(column: str) -> str | None:
    key = column_key(column)
    return key if key in ("confidence", "alternatives", "keywords") else None
