"""Text, JSON and TOML that someone else wrote: within the limits, and in a format that we know."""

import codecs
import json
import re
import tomllib
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

from cutline.errors import DataError, RecipeError, cause_of
from cutline.files import read_within
from cutline.limits import MAX_FILE_BYTES, MAX_NESTING, MAX_NOTE_BYTES

_HEAD_BYTES = 1 << 16
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_HIGH_RUN = re.compile(rb"[\x80-\xff]+")
# Windows-1252's ³, ¹, ¾ and the like are letters in the Central European encodings.
_SIGN_INSIDE_A_WORD = re.compile(rb"[\xb3\xb9\xbe\xa5][a-z\xe0-\xff]|[a-z][\xbf\xb1\xb6][a-z]")
_UTF8_LETTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")

_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_STRING = re.compile(rb'"[^"]*"?')
_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_CHUNK = 1 << 20
_TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels"


def read_text(path: Path, encoding: str | None = None, most: int = MAX_FILE_BYTES) -> str:
    try:
        return decode_text(read_within(path, most), path, encoding)
    except (OSError, MemoryError) as error:
        raise DataError(f"{path}: {cause_of(error)}") from error


def decode_text(content: bytes, path: Path | str, encoding: str | None = None) -> str:
    """UTF-8, UTF-16 or UTF-32; or Windows-1252 where the bytes can hardly be anything else."""
    chosen = encoding or evident_encoding(content)
    try:
        return content.decode(chosen).lstrip("\ufeff").rstrip("\x1a")
    except LookupError as error:
        raise DataError(f"--encoding: no encoding is called {encoding!r}") from error
    except UnicodeDecodeError as error:
        if encoding is None and chosen == "utf-8" and _looks_western(content):
            return content.decode("cp1252")
        line = content[: error.start].decode(chosen, "replace").count("\n") + 1
        raise DataError(
            f"{path}:{line}: not {chosen.removesuffix('-sig').upper()} text. Save it as UTF-8; for "
            "DATA or REFERENCES, --encoding can name another (such as cp1251 or gb18030)"
        ) from error


def read_head(path: Path, encoding: str | None = None) -> str:
    """The start of a file, well enough decoded to tell what it is."""
    try:
        with path.open("rb") as file:
            content = file.read(_HEAD_BYTES)
        return content.decode(encoding or evident_encoding(content), "replace").lstrip("\ufeff")
    except OSError as error:
        raise DataError(f"{path}: {cause_of(error)}") from error
    except (LookupError, UnicodeError) as error:  # Some of Python's codecs are not for files.
        raise DataError(f"--encoding: no encoding is called {encoding!r}") from error


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that aren't blank. U+2028 and its kin end no line: captions may hold them."""
    ending = "\n" if "\n" in text else "\r"
    for number, line in enumerate(text.split(ending), start=1):
        if line.strip():
            yield number, line.rstrip("\r")


def evident_encoding(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    # UTF-16 without a mark: file names are mostly ASCII, so every other byte of them is zero.
    even, odd = content[0:400:2].count(0), content[1:400:2].count(0)
    if max(even, odd) > 4 * min(even, odd) + 3:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _looks_western(content: bytes) -> bool:
    """Accents come in ones and twos; Cyrillic, Arabic and CJK encodings fill whole words."""
    runs = _HIGH_RUN.findall(content)
    in_long_runs = sum(len(run) for run in runs if len(run) > 2)
    as_utf8 = sum(len(letter) for letter in _UTF8_LETTER.findall(content))
    undefined = any(byte in content for byte in b"\x81\x8d\x8f\x90\x9d")
    misread = undefined or _SIGN_INSIDE_A_WORD.search(content)
    return not misread and 10 * max(in_long_runs, as_utf8) <= sum(map(len, runs))


class NewerFormatError(ValueError):
    """A file that is not damaged, but of a later cutline."""


def parse_json(text: str, **hooks: Any) -> Any:
    """Raises ValueError. Line breaks may stand in its strings as they are."""
    if text.count("[") + text.count("{") > MAX_NESTING and _is_too_deep(text):
        raise ValueError(_TOO_DEEP)
    return json.loads(text, strict=False, **hooks)


def _is_too_deep(text: str) -> bool:
    """Python's own limit differs by version, and what passes it can still overflow a caller."""
    depth, open_string, open_escape = 0, b"", b""
    for first in range(0, len(text), _CHUNK):
        chunk = _ESCAPE.sub(
            b"", open_escape + text[first : first + _CHUNK].encode(errors="replace")
        )
        signs = open_string + chunk.translate(None, _ALL_BUT_STRUCTURE).replace(b'""', b"")
        depths = list(accumulate(map(_STEPS.__getitem__, _STRING.sub(b"", signs)), initial=depth))
        if max(depths) > MAX_NESTING:
            return True
        depth, open_string = depths[-1], b'"' * (signs.count(b'"') % 2)
        open_escape = b"\\" * chunk.endswith(b"\\")
    return False


class _AllPairs(dict[str, Any]):
    """A JSON object whose `items` keeps a key that is repeated, where `json` keeps the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self._pairs = pairs

    def items(self) -> Any:
        return self._pairs


def read_json(
    path: Path, encoding: str | None = None, reduce: Callable[[dict[str, Any]], Any] | None = None
) -> Any:
    """`reduce` sees each object as it is parsed, so that a large file's bulk need not be kept."""
    hook: dict[str, Any] = {"object_hook": reduce} if reduce else {"object_pairs_hook": _AllPairs}
    try:
        return parse_json(read_text(path, encoding), **hook)
    except json.JSONDecodeError as error:
        raise DataError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error
    except ValueError as error:
        raise DataError(f"{path}: not usable JSON: {cause_of(error)}") from error


def read_toml(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """A recipe or a study, which may leave its format out."""
    try:
        table = tomllib.loads(read_note(path))
    except RecursionError:
        raise RecipeError(f"{path}: {_TOO_DEEP}") from None
    except OSError as error:
        raise RecipeError(f"{path}: {cause_of(error)}") from error
    except ValueError as error:
        raise RecipeError(f"{path}: not a TOML file in UTF-8: {cause_of(error)}") from error
    try:
        _check_depth(table, MAX_NESTING)  # Dotted keys nest without the parser's recursing.
        check_format(table.get("format", newest), kind, newest)
    except ValueError as error:
        raise RecipeError(f"{path}: {error}") from None
    return table


def _check_depth(value: object, levels: int) -> None:
    if isinstance(value, dict | list):
        if not levels:
            raise ValueError(_TOO_DEEP)
        for inner in value.values() if isinstance(value, dict) else value:
            _check_depth(inner, levels - 1)


def read_note(path: Path) -> str:
    """A small file in UTF-8. Raises OSError and ValueError."""
    return read_within(path, MAX_NOTE_BYTES).decode("utf-8-sig")


def check_format(stored: object, kind: str, newest: int) -> None:
    """Raises ValueError."""
    if type(stored) is not int or stored < 1:
        raise ValueError(f"format: {stored!r:.40} is no {kind} format's number")
    if stored > newest:
        raise NewerFormatError(
            f"{kind} format {stored}, but this cutline reads up to {newest}; upgrade cutline"
        )
