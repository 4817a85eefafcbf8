"""A person's corrections to a caption file that `cutline review` can't write, in a file beside it.

Whatever reads the caption file takes them in place of the captions that they correct.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cutline.corpus.examples import Entry, Problem
from cutline.corpus.names import canonical
from cutline.documents import Decoding, check_format, numbered_lines, parse_json, read_text
from cutline.errors import DataError

CORRECTIONS_FORMAT = 1
_SUFFIX = ".corrections.jsonl"


def corrections_path(file: Path) -> Path:
    return file.with_name(file.name + _SUFFIX)


def corrects_another(file: Path) -> bool:
    return file.name.endswith(_SUFFIX) and os.path.exists(str(file).removesuffix(_SUFFIX))


def name_in_corrections(entry: Entry) -> str:
    return canonical(f"{entry.folder}/{entry.name}" if entry.folder else entry.name)


def read_corrections(file: Path) -> dict[str, list[str]]:
    """All the captions of each picture that has been corrected."""
    if file.is_dir() or not (path := corrections_path(file)).is_file():
        return {}
    corrections = {}
    for number, line in numbered_lines(read_text(path, Decoding("utf-8", spares_unicode=True))):
        try:
            match parse_json(line):
                case {"file_name": str(name), "text": list(texts), **rest} if all(
                    isinstance(text, str) for text in texts
                ):
                    check_format(rest.get("format", 1), "corrections", CORRECTIONS_FORMAT)
                    corrections[canonical(name)] = texts
                case _:
                    raise ValueError("a correction needs a file_name, and a list of texts as text")
        except ValueError as error:
            raise DataError(f"{path}:{number}: {getattr(error, 'msg', error)}") from error
    return corrections


def corrections_as_bytes(corrections: Mapping[str, Sequence[str]]) -> bytes:
    rows = (
        {"file_name": name, "text": texts, "format": CORRECTIONS_FORMAT}
        for name, texts in corrections.items()
    )
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return lines.encode("utf-8", "backslashreplace")


def corrected(
    entries: Iterable[Entry | Problem], corrections: Mapping[str, Sequence[str]]
) -> Iterator[Entry | Problem]:
    """A corrected picture's first entry has all its captions, and its other entries go."""
    seen: set[str] = set()
    for entry in entries:
        if isinstance(entry, Problem) or (name := name_in_corrections(entry)) not in corrections:
            yield entry
        elif name not in seen:
            seen.add(name)
            yield entry._replace(captions=corrections[name], fault=None)
