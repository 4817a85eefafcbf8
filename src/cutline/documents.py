"""Text, JSON and TOML that someone else wrote: within the limits, and in a format that we know."""

import json
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cutline.errors import DataError, RecipeError, cause_of, some_of
from cutline.files import read_within
from cutline.limits import MAX_FILE_BYTES, MAX_NOTE_BYTES

_HEAD_BYTES = 1 << 16
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# The only code page that is guessed: beside any other, short French and German captions are
# sometimes taken for Czech, Cyrillic or Chinese.
_WESTERN = "cp1252"
TOO_DEEP = "nested deeper than the parser's limit"


@dataclass
class Decoding:
    """What `--encoding` says of some files, and what had to be guessed without it."""

    encoding: str | None = None
    guessed: dict[str, None] = field(default_factory=dict)
    """The files that aren't Unicode."""
    spares_unicode: bool = False

    def of_other_files(self) -> "Decoding":
        """`--encoding` may be meant for the corpus alone, so Unicode beside it stays Unicode."""
        return Decoding(self.encoding, self.guessed, spares_unicode=True)

    def warnings(self) -> tuple[str, ...]:
        taken = f"not Unicode, so read as Windows-1252 ({_WESTERN}); --encoding overrules that"
        return (f"{some_of(list(self.guessed), 3)}: {taken}",) if self.guessed else ()


def encoding_of(content: bytes, most: int = MAX_FILE_BYTES) -> str:
    import chardet

    found = chardet.detect(
        content, max_bytes=most, include_encodings=(*_UNICODE, _WESTERN), compat_names=False
    )["encoding"]
    return "utf-8" if found in (None, "ascii") else str(found)


def read_text(path: Path, decoding: Decoding, most: int = MAX_FILE_BYTES) -> str:
    try:
        return decode_text(read_within(path, most), str(path), decoding)
    except (OSError, MemoryError) as error:
        raise DataError(f"{path}: {cause_of(error)}") from error


def decode_text(content: bytes, name: str, decoding: Decoding) -> str:
    chosen = decoding.encoding
    if chosen is None or decoding.spares_unicode:
        found = encoding_of(content)
        chosen = found if found in _UNICODE else chosen or found
    try:
        text = content.decode(chosen).lstrip("\ufeff").rstrip("\x1a")
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(chosen, "replace").count("\n") + 1
        raise DataError(
            f"{name}:{line}: not {chosen.removesuffix('-sig').upper()} text. Save it as UTF-8, or "
            "name its encoding with --encoding (such as cp1251 or gb18030)"
        ) from error
    except (LookupError, UnicodeError) as error:
        raise DataError(f"--encoding: no encoding is called {chosen!r}") from error
    if decoding.encoding is None and chosen not in _UNICODE:
        decoding.guessed[name] = None
    return text


def read_head(path: Path, encoding: str | None = None) -> str:
    """The start of a file, well enough decoded to tell what it is."""
    try:
        with path.open("rb") as file:
            content = file.read(_HEAD_BYTES + 1)  # One more shows that the last letter may be cut.
        chosen = encoding or encoding_of(content, _HEAD_BYTES)
        return content.decode(chosen, "replace").lstrip("\ufeff")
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


def parse_json(text: str, **hooks: Any) -> Any:
    """Raises ValueError. Line breaks may stand in its strings as they are."""
    try:
        return json.loads(text, strict=False, **hooks)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


class _AllPairs(dict[str, Any]):
    """A JSON object whose `items` keeps a key that is repeated, where `json` keeps the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self._pairs = pairs

    def items(self) -> Any:
        return self._pairs


def read_json(
    path: Path, decoding: Decoding, reduce: Callable[[dict[str, Any]], Any] | None = None
) -> Any:
    """`reduce` sees each object as it is parsed, so that a large file's bulk need not be kept."""
    hook: dict[str, Any] = {"object_hook": reduce} if reduce else {"object_pairs_hook": _AllPairs}
    try:
        return parse_json(read_text(path, decoding), **hook)
    except json.JSONDecodeError as error:
        raise DataError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error
    except ValueError as error:
        raise DataError(f"{path}: not usable JSON: {cause_of(error)}") from error


def read_toml(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """A recipe or a study, which may leave its format out."""
    try:
        table = tomllib.loads(read_note(path))
    except RecursionError:
        raise RecipeError(f"{path}: {TOO_DEEP}") from None
    except OSError as error:
        raise RecipeError(f"{path}: {cause_of(error)}") from error
    except ValueError as error:
        raise RecipeError(f"{path}: not a TOML file in UTF-8: {cause_of(error)}") from error
    try:
        check_format(table.get("format", newest), kind, newest)
    except ValueError as error:
        raise RecipeError(f"{path}: {error}") from None
    return table


def read_note(path: Path) -> str:
    """A small file in UTF-8. Raises OSError and ValueError."""
    return read_within(path, MAX_NOTE_BYTES).decode("utf-8-sig")


class NewerFormatError(ValueError):
    """A file that is not damaged, but of a later cutline."""


def check_format(stored: object, kind: str, newest: int) -> None:
    """Raises ValueError."""
    if type(stored) is not int or stored < 1:
        raise ValueError(f"format: {stored!r:.40} is no {kind} format's number")
    if stored > newest:
        raise NewerFormatError(
            f"{kind} format {stored}, but this cutline reads up to {newest}; upgrade cutline"
        )
