"""Which columns of a table or fields of a record hold the picture, its captions and its split."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cutline.corpus.examples import Entry, Problem, malformed
from cutline.errors import DataError
from cutline.options import ReadOptions
from cutline.tables import column_key

_IMAGE = """file_name filename image image_name image_file image_path image_filename img img_path
    file file_path filepath path photo picture jpg image_id name id""".split()
# One column, or several that are numbered. The second pattern counts only if the first fits none.
_CAPTION = (
    re.compile(r"(text|caption|sentence)s?(?:_?\d+)?"),
    re.compile(
        r"(comment|description|alt_?text|alt|prompt|raw|txt|caption_(?!id)[a-z]{2})s?(?:_?\d+)?"
    ),
)
_ID = ("cocoid", "image_id")
_NEVER_A_CAPTION = frozenset(("", "split", "score", "url", "comment_number", *_ID, *_IMAGE))


def is_header(names: Sequence[str], options: ReadOptions) -> bool:
    """Whether these name both a picture's column and a caption's."""
    return bool(_image_candidates(names, options) and _caption_groups(names, options))


@dataclass(frozen=True)
class Columns:
    image: str
    captions: tuple[str, ...]
    split: str | None
    id: str | None

    @classmethod
    def among(
        cls, names: Sequence[str], options: ReadOptions, path: Path, image: str | None = None
    ) -> "Columns":
        """`image` is the picture's column, if the values have already shown which that is."""
        listed = ", ".join(repr(name.strip()) for name in names)
        image = image or next(iter(_image_candidates(names, options)), None)
        if image is None:
            raise DataError(f"{path}: say which of {listed} names the picture, with --image-column")
        others = [name for name in names if name != image]
        groups = _caption_groups(others, options)
        unexplained = [name for name in others if column_key(name) not in _NEVER_A_CAPTION]
        if not groups and len(unexplained) == 1 and options.caption_column is None:
            groups = [unexplained]
        if len(groups) != 1:
            raise DataError(f"{path}: say which of {listed} is the caption, with --caption-column")
        by_key = {column_key(name): name for name in others}
        own_id = next((by_key[key] for key in _ID if key in by_key), None)
        return cls(image, tuple(groups[0]), by_key.get("split"), own_id)

    def entry(self, record: Mapping[str, Any], path: Path, line: int | str) -> Entry | Problem:
        name = record.get(self.image)
        if not isinstance(name, str | int) or not str(name).strip():
            return malformed(path, line, f"names no picture in {self.image.strip()!r}")
        captions = [text for column in self.captions for text in texts_in(record.get(column))]
        if len(self.captions) > 1:  # A picture may fill fewer of the numbered columns than others.
            captions = [text for text in captions if text.strip()]
        said = str(record.get(self.split) or "").strip() if self.split else ""
        own_id = record.get(self.id) if self.id else name if isinstance(name, int) else None
        return Entry(
            str(name),
            captions,
            line,
            id=own_id if isinstance(own_id, int | str) and own_id != "" else None,
            split=said or None,
        )


def texts_in(value: object) -> list[str]:
    """A caption or a list of them, plain or as Karpathy's `{"raw": ...}`."""
    if isinstance(value, list):
        return [text for item in value for text in texts_in(item)]
    if isinstance(value, dict):
        return texts_in(
            next((value[key] for key in ("raw", "caption", "text") if key in value), None)
        )
    return ["" if value is None or value != value else str(value)]  # pandas writes NaN for none.


def _image_candidates(names: Sequence[str], options: ReadOptions) -> list[str]:
    wanted = _IMAGE if options.image_column is None else [column_key(options.image_column)]
    return [name for key in wanted for name in names if column_key(name) == key]


def _caption_groups(names: Sequence[str], options: ReadOptions) -> list[list[str]]:
    if options.caption_column is not None:
        return [[name] for name in names if column_key(name) == column_key(options.caption_column)][
            :1
        ]
    for pattern in _CAPTION:
        groups: dict[str, list[str]] = {}
        for name in names:
            if match := pattern.fullmatch(column_key(name)):
                groups.setdefault(match[1], []).append(name)
        if groups:
            return list(groups.values())
    return []
