"""Which columns of a table or fields of a record hold the picture, its captions and its split.

References and predictions share these names, and differ in which kind of caption they want.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cutline.corpus.cells import is_sentence, parsed, reads_as_words, texts_in
from cutline.corpus.examples import Entry, Problem, Reading, malformed
from cutline.corpus.names import canonical
from cutline.errors import DataError, some_of
from cutline.folders import has_picture_suffix
from cutline.options import ReadOptions
from cutline.tables import column_key

Record = Mapping[str, Any]
SAMPLES = 100
"""How many records show what a column holds."""

_IMAGE = """file_name filename image image_name image_file image_path image_filename img img_path
    file file_path filepath path photo picture jpg images captioning image_id name id""".split()
_ID = ("cocoid", "image_id")


def _kind(names: str) -> re.Pattern[str]:
    """One column, or several that are numbered."""
    return re.compile(rf"({names})s?(?:_?\d+)?")


_PLAIN = _kind("text|caption|sentence|caption_str")
_TRUE = _kind(
    "reference|ref|ground_?truth|gt|(?:reference|ref|ground_truth|gt|true)_(?:caption|text)"
)
_LOOSE = _kind("comment|description|alt_?text|alt|raw|txt|caption_(?!id)[a-z]{2}")
_GENERATED = _kind(
    "prediction|pred|predicted|generated|generation|hypothesis|hyp|candidate"
    "|(?:generated|predicted|pred|gen|model|output)_(?:caption|text)|caption_(?:generated|pred)"
)
_REPLY = _kind("response|output|conversation|message")
_ANSWER = _kind("answer")
_PROMPT = _kind("prompt")
_QUESTION = _kind("question|instruction|query")
_CLASS = _kind("label|class|class_name|category|tag|keyword")
_ALL_KINDS = (_PLAIN, _TRUE, _LOOSE, _GENERATED, _REPLY, _ANSWER, _PROMPT)
_NEVER_A_CAPTION = frozenset(
    ("", "split", "score", "url", "comment_number", "alternatives", *_ID, *_IMAGE)
)


class NoSuchColumnError(DataError):
    """A flag names a column that a file lacks."""


def is_header(names: Sequence[str], options: ReadOptions) -> bool:
    """Whether these name both a picture's column and a caption's."""
    if options.caption_column is not None:
        return bool(_image_candidates(names, options) and _called(options.caption_column, names))
    return bool(_image_candidates(names, options) and _groups(names, *_ALL_KINDS))


@dataclass(frozen=True)
class Columns:
    image: str
    captions: tuple[str, ...]
    split: str | None
    id: str | None
    paths: tuple[str, ...] = ()
    """Other columns that may name the picture, with its folder."""

    @classmethod
    def among(
        cls,
        names: Sequence[str],
        samples: Sequence[Record],
        options: Reading,
        path: Path,
        image: str | None = None,
    ) -> "Columns":
        """`image` is the picture's column, if the layout has already shown which that is."""
        candidates = _image_candidates(names, options)
        if not candidates and options.image_column is None:
            candidates = _naming_pictures(names, samples)
        if (image := image or next(iter(candidates), None)) is None:
            raise _question(
                path, names, "names the picture", "--image-column", options.image_column
            )
        others = [name for name in names if name != image]
        by_key = {column_key(name): name for name in others}
        own_id = next((by_key[key] for key in _ID if key in by_key), None)
        captions = caption_columns(others, samples, options, path)
        paths = tuple(name for name in candidates if name != image)
        return cls(image, captions, by_key.get("split"), own_id, paths)

    def entry(
        self, record: Record, path: Path, line: int | str, delimiter: str | None = None
    ) -> Entry | Problem:
        name = picture_in(record.get(self.image))
        if isinstance(name, list) and name:
            return malformed(path, line, f"names {len(name)} pictures, where a caption has one")
        if not isinstance(name, str | int) or not str(name).strip():
            return malformed(path, line, f"names no picture in {self.image.strip()!r}")
        captions, fault = captions_in(record, self.captions)
        said = str(record.get(self.split) or "").strip() if self.split else ""
        own_id = record.get(self.id) if self.id else name if isinstance(name, int) else None
        return Entry(
            str(name),
            captions,
            line,
            id=own_id if isinstance(own_id, int | str) and own_id != "" else None,
            split=said or None,
            folder=self._folder_in(record, str(name)),
            fault=fault,
            record=record,
            delimiter=delimiter,
            image_column=self.image,
            caption_columns=self.captions,
        )

    def _folder_in(self, record: Record, name: str) -> str:
        for column in self.paths:
            if isinstance(whole := record.get(column), str) and "://" not in whole:
                if canonical(whole).endswith(ending := f"/{canonical(name)}"):
                    return canonical(whole).removesuffix(ending)
        return ""


def picture_in(value: object) -> object:
    """ShareGPT puts a name in a list, and `datasets` in an object."""
    value = parsed(value) if isinstance(value, str) else value
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value.get("path") if isinstance(value, dict) else value


def captions_in(record: Record, columns: Sequence[str]) -> tuple[list[str], str | None]:
    """The captions, or else why they can't be read."""
    if len(columns) == 1 and is_sentence(value := record.get(columns[0])):
        return [str(value)], None
    if not any(column in record for column in columns):
        return [], f"has no {columns[0].strip()!r}"
    try:
        captions = [text for column in columns for text in texts_in(record.get(column))]
    except ValueError as error:
        return [], str(error)
    if len(columns) > 1:  # A picture may fill fewer of the numbered columns than others.
        captions = [text for text in captions if text.strip()]
    return captions, None


def caption_columns(
    names: Sequence[str], samples: Sequence[Record], options: Reading, path: Path
) -> tuple[str, ...]:
    """Where a corpus has its captions. Others that could be them are named in a warning."""
    if (chosen := options.caption_column) is not None:
        groups = [[name] for name in _called(chosen, names)[:1]]
    else:
        groups = _likeliest_captions(names) or _only_other(names, samples)
    if len(groups) != 1:
        raise _question(path, names, "is the caption", "--caption-column", chosen)
    rivals = [
        repr(group[0].strip())
        for group in _groups(names, _LOOSE, _GENERATED, _REPLY, _ANSWER)
        if group != groups[0] and any(reads_as_words(it.get(group[0])) for it in samples)
    ]
    if rivals and chosen is None:
        options.warn(
            f"the captions are read from {groups[0][0].strip()!r}, not from {some_of(rivals)}; "
            "--caption-column chooses"
        )
    return tuple(groups[0])


def _likeliest_captions(names: Sequence[str]) -> list[list[str]]:
    replies = _groups(names, _REPLY, _ANSWER)
    if plain := _groups(names, _PLAIN, _TRUE):
        # Beside a reply, `text` may as well be the question.
        return plain + replies if all(column_key(it[0]) == "text" for it in plain) else plain
    if replies and not _groups(names, _LOOSE):
        return replies
    # With no reply to it, a prompt is what a picture was made from.
    return _groups(names, _LOOSE, _PROMPT) or _groups(names, _GENERATED)


def prediction_columns(
    names: Sequence[str], samples: Sequence[Record], chosen: str | None, where: str
) -> tuple[str, str] | None:
    """The image's column and the prediction's. Such files often hold the truth too."""
    images = _called("image_id", names) or _image_candidates(names, ReadOptions())
    images = images or _naming_pictures(names, samples)
    if not images and len(names) == 2 and names_captions(names):
        images = [name for name in names if not names_captions([name])]
    if not images:
        return None
    others = [name for name in names if name != images[0]]
    if chosen is not None:
        fitting = _called(chosen, others)[:1]
    else:
        fitting = _likeliest_predictions(others, samples)
        if not fitting and _NEVER_A_CAPTION.issuperset(map(column_key, others)):
            return None
    if len(fitting) != 1:
        asked = fitting or others
        raise _question(where, asked, "is the prediction", "--prediction-column", chosen)
    return images[0], fitting[0]


def _likeliest_predictions(names: Sequence[str], samples: Sequence[Record]) -> list[str]:
    if generated := _groups(names, _GENERATED):
        return [name for group in generated for name in group]
    groups = _groups(names, _REPLY) or _groups(names, _PLAIN) or _groups(names, _LOOSE, _ANSWER)
    if not groups:
        groups = _only_other([it for it in names if not _groups([it], _TRUE, _PROMPT)], samples)
    fitting = [name for group in groups for name in group]
    # Beside `caption`, a column that is named after a model may be what it said.
    return fitting + [
        name
        for name in names
        if name not in fitting
        and column_key(name) not in _NEVER_A_CAPTION
        and not _groups([name], _PLAIN, _TRUE, _PROMPT, _QUESTION, _CLASS)
        and _holds_sentences(name, samples)
    ]


def _holds_sentences(name: str, samples: Sequence[Record]) -> bool:
    """Not one setting, such as the model's name, that every row repeats."""
    values = [it.get(name) for it in samples]
    texts = {text for value in values if reads_as_words(value) for text in texts_in(value)}
    are_phrases = any(" " in text.strip() or not text.isascii() for text in texts)
    return are_phrases and (len(texts) > 1 or len(samples) == 1)


def _only_other(names: Sequence[str], samples: Sequence[Record]) -> list[list[str]]:
    """A lone column under a name in another language, unless it holds numbers or classes."""
    others = [name for name in names if column_key(name) not in _NEVER_A_CAPTION]
    if len(others) != 1 or _groups(others, _QUESTION):
        return []
    values = [value for it in samples if (value := it.get(others[0])) not in (None, "")]
    worded = [value for value in values if reads_as_words(value)]
    if _groups(others, _CLASS):
        worded = [it for it in worded if any(len(text.split()) > 2 for text in texts_in(it))]
    return [others] if 2 * len(worded) >= len(values) else []


def _question(
    where: object, names: Sequence[str], role: str, flag: str, chosen: str | None
) -> DataError:
    listed = some_of([repr(name.strip()) for name in names], 20)
    if chosen is not None:
        return NoSuchColumnError(f"{where}: has no column {chosen!r}, for {flag}; it has {listed}")
    if len(names) > 1:
        return DataError(f"{where}: say which of {listed} {role}, with {flag}")
    return DataError(f"{where}: found no column that {role}; if {listed or 'one'} is, give {flag}")


def _called(wanted: str, names: Sequence[str]) -> list[str]:
    return [name for name in names if column_key(name) == column_key(wanted)]


def _image_candidates(names: Sequence[str], options: ReadOptions) -> list[str]:
    if options.image_column is not None:
        return _called(options.image_column, names)
    keys = [column_key(name) for name in names]
    return [names[keys.index(key)] for key in _IMAGE if key in keys]


def _naming_pictures(names: Sequence[str], samples: Sequence[Record]) -> list[str]:
    """The one column whose values are pictures' names, if only one's are."""
    found = [
        name
        for name in names
        if any(
            isinstance(value := it.get(name), str) and has_picture_suffix(value) for it in samples
        )
    ]
    return found if len(found) == 1 else []


def _groups(names: Sequence[str], *kinds: re.Pattern[str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        for kind in kinds:
            if match := kind.fullmatch(column_key(name)):
                groups.setdefault(match[1], []).append(name)
    return list(groups.values())


def names_captions(names: Sequence[str]) -> bool:
    return bool(_groups(names, *_ALL_KINDS))


def is_picture_word(name: str) -> bool:
    return column_key(name) in _IMAGE
