"""Flickr8k's token file: `name.jpg#0`, a tab, the caption. Translations use `name.jpg#zhc#0 `."""

import re
from collections.abc import Iterator
from pathlib import Path

from cutline.corpus.examples import Entry, Layout, Problem, Reading, malformed
from cutline.documents import numbered_lines, read_text
from cutline.options import ReadOptions

# A name may hold `#` and spaces, and a caption `#1 `: a tab settles it where there is one.
_TABBED = re.compile(r"([^\t]+?)(?:#[a-z]{2,4})?#\d+ *\t(.*)", re.DOTALL)
_SPACED = re.compile(r"([^\t]+?\.\w+)(?:#[a-z]{2,4})?#\d+(?: (.*))?", re.DOTALL)


def _parse(line: str) -> tuple[str, str] | None:
    match = _TABBED.fullmatch(line) or _SPACED.fullmatch(line)
    return (match[1].strip(), match[2] or "") if match else None


def _recognises(path: Path, head: str, options: ReadOptions) -> bool:
    lines = [line for _, line in numbered_lines(head)][:20]
    return 2 * sum(_parse(line) is not None for line in lines) > len(lines)


def _read(path: Path, options: Reading) -> Iterator[Entry | Problem]:
    for number, line in numbered_lines(read_text(path, options.decoding)):
        if parsed := _parse(line):
            yield Entry(parsed[0], [parsed[1]], number)
        else:
            yield malformed(path, number, "not of the form name.jpg#0, a tab, the caption")


LAYOUT = Layout(_recognises, _read, image_fields=(), caption_fields=())
