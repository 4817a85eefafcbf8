"""`train --teacher`: another model captions the pictures that no person has, once, into a table."""

import csv
import hashlib
import io
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cutline.corpus.detection import TEACHER_SUFFIX
from cutline.corpus.examples import Corpus, Example, Problem, ProblemKind, Reading, Teacher
from cutline.corpus.finder import picture_roots
from cutline.corpus.layouts import LAYOUTS
from cutline.corpus.names import canonical, folders_of
from cutline.corpus.splits import SplitLists, hashed_split, split_of_folders
from cutline.documents import Decoding
from cutline.errors import CutlineError, DataError, ImageError, ReplyError, cause_of
from cutline.events import Listener, Notice, Progress
from cutline.files import locked, sha256_of, write_whole
from cutline.folders import has_picture_suffix, is_mask, walk
from cutline.inference.captioner import Captioner
from cutline.inference.engine import Caption, Source
from cutline.inference.large import LargeEngine
from cutline.machine import process_count
from cutline.options import ReadOptions
from cutline.tables import column_key, guard_cell
from cutline.text.large_replies import why_no_caption, without_opening
from cutline.writers.verdicts import Verdicts

_COLUMNS = ("file_name", "text", "note", "stamp")
_STAMP_FORMAT = "v1"
_SECONDS_BETWEEN_SAVES = 20
_TIMED_PICTURES = 8
_USUAL_SECONDS = (0.5, 5)
_FEWEST_TO_VALIDATE, _VALIDATED_SHARE = 2, 0.1

_Row = dict[str, str]


@dataclass(frozen=True)
class _Lesson:
    """One DATA's pictures without captions, and the table for the teacher's."""

    source: Path
    pictures: dict[str, Path]
    """By their names in the table."""
    table: Path


class Teaching:
    def __init__(
        self,
        sources: Sequence[Path],
        captioner: Captioner,
        reading: ReadOptions,
        out: Path,
        listener: Listener,
    ) -> None:
        self._sources, self._captioner, self._reading = sources, captioner, reading
        self._out, self._listener = out, listener
        engine, self._verdicts = captioner._engine, Verdicts()
        prompt = engine.question.prompt if isinstance(engine, LargeEngine) else ""
        self._teacher = Teacher(engine.about.name, prompt)
        # Without the endpoint, so that a server which moves isn't asked everything again.
        self._tag = _short(repr(self._teacher) if prompt else engine.mark(), 6)

    def completed(self, corpora: Sequence[Corpus]) -> list[Corpus]:
        """The people's corpora, and after them the teacher's."""
        taken = {_place(it.picture) for corpus in corpora for it in corpus.examples}
        lessons = [self._lesson(source, taken) for source in self._sources]
        if not (lessons := [it for it in lessons if it.pictures]):
            if not corpora:
                raise DataError(f"{self._sources[0]}: found no pictures")
            self._listener(Notice("No picture file lacks a caption, so the teacher isn't asked"))
        taught = [self._taught(it, corpora) for it in lessons]
        if not corpora and not any(it.examples for it in taught):
            raise DataError(f"{lessons[0].table}: the teacher gave no caption to learn from")
        return _validated_by_people(
            [*corpora, *(it for it in taught if it.examples)], self._listener
        )

    def _lesson(self, source: Path, taken: set[str]) -> _Lesson:
        roots = picture_roots(source, self._reading.images)
        folder = Path(os.path.commonpath(map(os.path.abspath, roots))) if roots[1:] else roots[0]
        pictures = {}
        for path in (path for root in roots for path in walk(root)):
            if has_picture_suffix(path.name) and not is_mask(path.name) and os.path.isfile(path):
                verdict = self._verdicts.of(path)
                if _place(path) not in taken and not (verdict and verdict.decorative):
                    taken.add(_place(path))
                    pictures[Path(os.path.relpath(path, folder)).as_posix()] = path
        model = re.sub(r"[^\w.-]+", "-", re.split("[:/]", self._teacher.name, maxsplit=1)[-1])
        name = f"{model[-50:]}-{self._tag}{TEACHER_SUFFIX}"
        if not os.access(folder, os.W_OK):
            name, folder = f"{Path(os.path.abspath(folder)).name}-{name}", self._out.parent
        return _Lesson(source, pictures, folder / name)

    def _taught(self, lesson: _Lesson, corpora: Sequence[Corpus]) -> Corpus:
        hashes, problems = {}, []
        for name, path in lesson.pictures.items():
            try:
                hashes[name] = sha256_of(path)[:12]
            except OSError as error:
                problems.append(Problem("broken picture", str(path), cause_of(error), "train"))
        rows = _by_picture(_read(lesson.table))
        unasked = [
            name
            for name, digest in hashes.items()
            if not any(_holds_for(row, digest) for row in rows.get(canonical(name), ()))
        ]
        if unasked:
            problems += self._ask(lesson, unasked, hashes)
            rows = _by_picture(_read(lesson.table))
        examples, left_out = [], 0
        for name, split in zip(hashes, self._splits(lesson, list(hashes), corpora), strict=True):
            own = [it for it in rows.get(canonical(name), ()) if _holds_for(it, hashes[name])]
            if not (captions := tuple(filter(None, (it["text"] for it in own)))):
                left_out += bool(own)
                continue
            verdict = self._verdicts.of(path := lesson.pictures[name])
            is_checked = any(map(_is_edited, own)) or bool(verdict and verdict.captions == captions)
            where, by_model = str(lesson.table), not is_checked
            examples.append(Example(name, name, captions, split, where, path, 0, by_model))
        counts = {
            "as the teacher wrote them": sum(it.model_labelled for it in examples),
            "checked by a person": sum(not it.model_labelled for it in examples),
            "left out": left_out,
        }
        if said := ", ".join(f"{count:,} {what}" for what, count in counts.items() if count):
            self._listener(Notice(f"Captions from {lesson.table}: {said}"))
        if not examples and problems:
            raise DataError(f"the teacher captioned none of the pictures ({problems[0]})")
        return Corpus(
            str(lesson.source), "csv", tuple(examples), tuple(problems), own_split=False,
            teacher=self._teacher,
        )  # fmt: skip

    def _splits(self, lesson: _Lesson, names: list[str], corpora: Sequence[Corpus]) -> list[str]:
        """A picture that the data holds out stays out, though it has no caption."""
        named = {
            canonical(it.name): it.split
            for corpus in corpora
            for it in corpus.uncaptioned
            if corpus.own_split and corpus.source == str(lesson.source)
        }
        folder = lesson.source if lesson.source.is_dir() else lesson.source.parent
        listed = SplitLists(Path(self._reading.splits or folder), Decoding()).splits_of(names)
        return [
            named.get(canonical(name))
            or by_list
            or split_of_folders(folders_of(name))
            or hashed_split(name)
            for name, by_list in zip(names, listed, strict=True)
        ]

    def _ask(self, lesson: _Lesson, names: list[str], hashes: dict[str, str]) -> list[Problem]:
        if process_count() > 1:
            raise CutlineError(
                f"{lesson.table}: lacks {len(names):,} pictures; let the teacher finish in one "
                "process before you train in several"
            )
        self._announce(lesson, len(names))
        lesson.table.parent.mkdir(parents=True, exist_ok=True)
        lock = lesson.table.with_name(f".{lesson.table.name}.lock")
        problems: list[Problem] = []
        unsaved: list[_Row] = []
        with locked(lock, CutlineError(f"{lesson.table}: another cutline is writing it now")):
            self._captioner._engine.open()
            began = saved = time.monotonic()
            paths = [lesson.pictures[name] for name in names]
            results = self._captioner._results(Source(path, str(path)) for path in paths)
            try:
                for done, (name, result) in enumerate(zip(names, results, strict=True), start=1):
                    if isinstance(result, Caption):
                        unsaved.append(_row_of(name, result.text, hashes[name]))
                    else:
                        problems.append(_problem(lesson.pictures[name], result))
                    # The engine keeps what isn't saved yet, until it has given its last result.
                    if done == len(names) or time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                        _add(lesson.table, unsaved)
                        unsaved, saved = [], time.monotonic()
                    self._tell(done, len(names), time.monotonic() - began)
            finally:
                _add(lesson.table, unsaved)
        return problems

    def _announce(self, lesson: _Lesson, count: int) -> None:
        """No trial request is paid for, so the pace is known only once the work has begun."""
        said = f"{self._teacher.name} will caption {count:,} pictures, into {lesson.table}."
        if earlier := len(lesson.pictures) - count:
            said += f" {earlier:,} more are there already."
        if self._teacher.prompt:
            least, most = (_duration(count * it) for it in _USUAL_SECONDS)
            said += f" At half a second to five seconds each, that takes {least} to {most}."
        self._listener(Notice(said))

    def _tell(self, done: int, total: int, seconds: float) -> None:
        if done == _TIMED_PICTURES < total:
            left = _duration(seconds / done * (total - done))
            self._listener(Notice(f"It takes {seconds / done:.1f} s a picture: about {left} more"))
        self._listener(Progress("Asking the teacher", done, total, "pictures"))


def _validated_by_people(corpora: list[Corpus], listener: Listener) -> list[Corpus]:
    """Scores on a teacher's captions would only measure agreement with it."""
    examples = [it for corpus in corpora for it in corpus.examples if it.split in ("train", "val")]
    peoples = [it for it in examples if not it.model_labelled]
    if len(peoples) == len(examples):
        return corpora
    if len(peoples) < 2 * _FEWEST_TO_VALIDATE:
        few = "Too few pictures have" if peoples else "No picture has"
        said = f"{few} a person's caption, so validation measures only agreement with the teacher"
        listener(Notice(said))
        held = [it for it in examples if it.model_labelled and it.split == "val"]
    else:
        held = [it for it in peoples if it.split == "val"]
        wanted = max(_FEWEST_TO_VALIDATE, int(_VALIDATED_SHARE * min(len(peoples), 1000)))
        others = sorted(
            (it for it in peoples if it.split == "train"), key=lambda it: _short(it.name)
        )
        held += others[: max(0, wanted - len(held))]
        listener(Notice(f"Validation uses {len(held):,} pictures that have people's captions"))
    splits = {id(it): "train" for it in examples} | {id(it): "val" for it in held}
    return [
        replace(
            corpus,
            examples=tuple(
                replace(it, split=splits.get(id(it), it.split)) for it in corpus.examples
            ),
            own_split=False,  # Or training would hold out more of it.
        )
        for corpus in corpora
    ]


def _row_of(name: str, reply: str, picture_hash: str) -> _Row:
    text, note = without_opening(reply), ""
    if cause := why_no_caption(text):
        text, note = "", f"left out, as {cause}: {reply[:300]}"
    stamp = f"{_STAMP_FORMAT}:{picture_hash}:{_short(text)}"
    return dict(zip(_COLUMNS, (name, text, note, stamp), strict=True))


def _is_edited(row: _Row) -> bool:
    return row.get("stamp", "").rpartition(":")[2] != _short(row["text"])


def _holds_for(row: _Row, picture_hash: str) -> bool:
    """The teacher's word is about the picture as it was then. A person's stands."""
    return _is_edited(row) or f":{picture_hash}:" in row["stamp"]


def _read(table: Path) -> list[_Row]:
    """However a spreadsheet has saved it since."""
    if not table.exists():
        return []
    reading = Reading(decoding=Decoding(), image_column="file_name", caption_column="text")
    rows = []
    for entry in LAYOUTS["csv"].read(table, reading):
        if isinstance(entry, Problem):
            raise DataError(f"{entry}; mend that row, or remove it")
        row = {
            column_key(key) if column_key(key) in _COLUMNS else key: str(value)
            for key, value in (entry.record or {}).items()
        }
        if (version := re.match(r"v\d+(?=:)", row.get("stamp", ""))) and version[
            0
        ] != _STAMP_FORMAT:
            raise DataError(f"{table}: a newer cutline wrote it; upgrade cutline")
        rows.append(row | {"text": " ".join(row["text"].split())})
    return rows


def _by_picture(rows: list[_Row]) -> dict[str, list[_Row]]:
    grouped: dict[str, list[_Row]] = {}
    for row in rows:
        grouped.setdefault(canonical(row["file_name"]), []).append(row)
    return grouped


def _add(table: Path, new: list[_Row]) -> None:
    """It is read again first, since a person may be correcting it meanwhile."""
    if not new:
        return
    renewed = _by_picture(new)
    old = (it for it in _read(table) if canonical(it["file_name"]) not in renewed or _is_edited(it))
    rows = [*old, *new]
    columns = list(dict.fromkeys([*_COLUMNS, *(key for row in rows for key in row)]))
    writer = csv.writer(text := io.StringIO())
    writer.writerows([columns, *([guard_cell(row.get(it, "")) for it in columns] for row in rows)])
    # Without the mark, Excel garbles every language but English.
    write_whole(table, text.getvalue().encode("utf-8-sig"), same_file=True)


def _problem(picture: Path, error: ImageError) -> Problem:
    kind: ProblemKind = "no reply" if isinstance(error, ReplyError) else "broken picture"
    cause = str(error).removeprefix(f"{picture}: ")
    return Problem(kind, str(picture), cause, "train")


def _place(picture: object) -> str:
    return os.path.realpath(picture) if isinstance(picture, Path) else ""


def _short(text: str, letters: int = 8) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:letters]


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
