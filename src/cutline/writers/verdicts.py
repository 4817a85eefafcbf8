"""The review file: what `cutline review` knows that the user's own files have no place for.

It is JSON lines: a header, then notes, of which a later one replaces an earlier one about the same
thing. Paths in it are relative to its folder, so it can be moved and committed with the pictures.
Captions are saved in the user's files first, so losing this one loses no caption.
"""

import json
import os
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast, get_args

from cutline.documents import NewerFormatError, check_format, numbered_lines, parse_json
from cutline.errors import CutlineError, DataError, cause_of
from cutline.files import locked, naming, read_within, write_whole
from cutline.limits import MAX_FILE_BYTES

REVIEW_FILE = ".cutline-review.jsonl"
REVIEW_FORMAT = 1
_KIND = "cutline-review"

State = Literal["accepted", "corrected", "replaced", "decorative"]
"""`replaced` is a correction by find and replace, where nobody has looked at the picture yet."""
_STATES = (None, *get_args(State))


class Verdict(NamedTuple):
    """What a person decided about one picture's captions in one file."""

    picture: str
    file: str
    """The caption file; or, for sidecars, their layout's name."""
    state: State | None
    """None takes an earlier verdict back."""
    captions: tuple[str, ...] = ()
    at: float = 0
    """Seconds since 1970."""
    otherwise: State | None = None
    """Of a decorative picture: its state once that mark is taken off."""

    @property
    def decorative(self) -> bool:
        return self.state == "decorative"

    @property
    def text(self) -> str:
        """The caption to publish. Empty if the picture is decorative, or was left without one."""
        return "" if self.decorative else next(filter(None, self.captions), "")


class Suggestion(NamedTuple):
    """What a model says of a picture."""

    picture: str
    model: str
    stamp: str
    """Of the picture. With another stamp, or another model, the suggestion is out of date."""
    suggested: tuple[str, ...]
    """The best caption, then the runners-up."""
    confidence: float | None = None


class Receipt(NamedTuple):
    """With this hash, the file is an output of cutline's, changed only as the verdicts say."""

    file: str
    sha256: str


Note = Verdict | Suggestion | Receipt


class ReviewFile:
    def __init__(self, folder: Path) -> None:
        """Reads the folder's file, if it has one. Raises DataError if that is damaged."""
        self.folder = Path(os.path.realpath(folder))
        self.path = folder / REVIEW_FILE
        self.verdicts: dict[str, dict[str, Verdict]] = {}
        """By picture, and then by file."""
        self.suggestions: dict[str, Suggestion] = {}
        self.receipts: dict[str, str] = {}
        self._size_as_left: int | None = None
        for note in _read(self.path) if os.path.isfile(self.path) else ():
            self._take(note)

    def name_of(self, path: str | Path) -> str:
        """What this file calls a picture or a caption file."""
        folder, name = os.path.split(path)
        return self.name_of_real(os.path.join(os.path.realpath(folder), name))

    def name_of_real(self, path: str) -> str:
        """The same, for an absolute path whose folders are known to be no links."""
        if (name := path.removeprefix(f"{self.folder}{os.sep}")) == path:
            try:
                name = os.path.relpath(path, self.folder)
            except ValueError:  # On another drive.
                name = path
        return unicodedata.normalize("NFC", name.replace(os.sep, "/"))

    def add(self, notes: Iterable[Note], durably: bool = True) -> None:
        """Only for whoever has it from `held_for_review`."""
        if not (notes := list(notes)):
            return
        for note in notes:
            self._take(note)
        size = self.path.stat().st_size if self.path.exists() else None
        as_left, self._size_as_left = size is not None and size == self._size_as_left, None
        if as_left:
            self.append(notes, durably)
        else:  # Which also drops replaced notes, and a line that a kill cut short.
            header = {"kind": _KIND, "format": REVIEW_FORMAT}
            lines = [header, *(note._asdict() for note in self._notes())]
            write_whole(self.path, b"".join(map(_line, lines)), owner=REVIEW_FILE)
        self._size_as_left = self.path.stat().st_size

    def append(self, notes: Iterable[Note], durably: bool = True) -> None:
        """Without the lock, a review that is open may drop these. So may a line cut short."""
        with naming(self.path), self.path.open("a+b") as file:
            file.seek(-1, os.SEEK_END)
            if file.read(1) == b"\n":
                file.write(b"".join(_line(note._asdict()) for note in notes))
                file.flush()
            if durably:
                os.fsync(file.fileno())

    def _take(self, note: Note) -> None:
        if isinstance(note, Suggestion):
            self.suggestions[note.picture] = note
        elif isinstance(note, Receipt):
            self.receipts[note.file] = note.sha256
        elif note.state is None:
            self.verdicts.get(note.picture, {}).pop(note.file, None)
        else:
            self.verdicts.setdefault(note.picture, {})[note.file] = note

    def _notes(self) -> Iterator[Note]:
        for by_file in self.verdicts.values():
            yield from by_file.values()
        yield from (Receipt(*it) for it in self.receipts.items())
        yield from self.suggestions.values()


@contextmanager
def held_for_review(folder: Path) -> Iterator[ReviewFile]:
    taken = CutlineError(f"{folder}: another cutline review has it open")
    with locked(folder / f"{REVIEW_FILE}.lock", taken):
        if (folder / REVIEW_FILE).is_symlink():
            raise DataError(f"{folder / REVIEW_FILE}: a link, which cutline doesn't write through")
        yield ReviewFile(folder)


class Verdicts:
    """Looks pictures up in the review files of their folders and those above."""

    def __init__(self) -> None:
        self._above: dict[str, tuple[Path, ...]] = {}
        self._read: dict[Path, tuple[tuple[int, int], ReviewFile]] = {}

    def of(self, picture: str | Path) -> Verdict | None:
        """The latest verdict on a picture, or None if nobody has reviewed it."""
        found = (
            verdict
            for file in self.files_above(picture)
            for verdict in file.verdicts.get(file.name_of(picture), {}).values()
        )
        return max(found, key=lambda verdict: verdict.at, default=None)

    def files_above(self, path: str | Path) -> list[ReviewFile]:
        """As they are now, since a person may be reviewing while a long job runs."""
        if (folder := os.path.dirname(path)) not in self._above:
            real = Path(os.path.realpath(folder))
            self._above[folder] = tuple(it / REVIEW_FILE for it in (real, *real.parents))
        return [self._current(it) for it in self._above[folder] if os.path.isfile(it)]

    def _current(self, path: Path) -> ReviewFile:
        stamp = ((status := path.stat()).st_size, status.st_mtime_ns)
        if path not in self._read or self._read[path][0] != stamp:
            self._read[path] = stamp, ReviewFile(path.parent)
        return self._read[path][1]


def _line(fields: dict[str, Any]) -> bytes:
    if fields.get("otherwise", "") is None:
        del fields["otherwise"]
    text = json.dumps(fields, ensure_ascii=False) + "\n"
    return text.encode("utf-8", "backslashreplace")  # A name that is no text gets JSON's escapes.


def _read(path: Path) -> Iterator[Note]:
    try:
        text = read_within(path, MAX_FILE_BYTES).decode("utf-8-sig", "replace")
    except OSError as error:
        raise DataError(f"{path}: {cause_of(error)}") from error
    lines = list(numbered_lines(text))
    for at, (number, line) in enumerate(lines):
        try:
            fields = parse_json(line)
            if at:
                yield _note(fields)
            elif fields["kind"] == _KIND:
                check_format(fields["format"], "review", REVIEW_FORMAT)
            else:
                raise ValueError("another kind of file")
        except NewerFormatError as error:
            raise DataError(f"{path}: {error}") from None
        except (ValueError, TypeError, KeyError) as error:
            if 0 < at == len(lines) - 1 and not text.endswith("\n"):
                return  # A kill cut it short.
            raise DataError(
                f"{path}:{number}: not a line of a review file. Remove it, or delete the file, "
                "which loses no caption but forgets what was reviewed"
            ) from error


def _note(fields: object) -> Note:
    match fields:
        case {
            "picture": str(picture),
            "file": str(file),
            "state": state,
            "captions": list(captions),
            "at": int(at) | float(at),
            **rest,
        } if state in _STATES and rest.get("otherwise") in _STATES and _are_texts(captions):
            otherwise = cast("State | None", rest.get("otherwise"))
            return Verdict(picture, file, state, tuple(captions), at, otherwise)
        case {
            "picture": str(picture),
            "model": str(model),
            "stamp": str(stamp),
            "suggested": list(suggested),
            "confidence": None | int() | float() as confidence,
        } if suggested and _are_texts(suggested) and 0 <= (confidence or 0) <= 1:
            return Suggestion(picture, model, stamp, tuple(suggested), confidence)
        case {"file": str(file), "sha256": str(sha256)}:
            return Receipt(file, sha256)
    raise ValueError("no kind of note")


def _are_texts(values: list[object]) -> bool:
    return all(isinstance(value, str) for value in values)
