"""Reading users' text files, in the encodings that editors and spreadsheets save them in."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from cutline.errors import DataError, cause_of
from cutline.limits import MAX_FILE_BYTES
from cutline.storage import read_within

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
