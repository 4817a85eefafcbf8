"""The captioning job: a collection into rows or sidecars, so that a stopped job can continue."""

import errno
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Literal

import regex

from cutline.collection import Collection, Shard
from cutline.corpus.examples import Corpus, ImageId
from cutline.corpus.names import Matcher, coco_id
from cutline.errors import (
    CutlineError,
    DataError,
    ImageError,
    explained,
    missing_extra,
    printable,
    some_of,
)
from cutline.events import Listener, Notice, Progress
from cutline.files import cache_folder
from cutline.inference.captioner import Captioner
from cutline.inference.engine import Caption, Source
from cutline.options import ReadOptions, SearchOptions
from cutline.text.words import as_sentence
from cutline.writers.exiftool import XmpInPictures, find_exiftool
from cutline.writers.journal import Journal, journal_at
from cutline.writers.output import check_output, is_stream, relative_to, rows_in, write_output
from cutline.writers.reruns import rerun
from cutline.writers.reviewed import ReviewedOutput, keeps_its_sidecar
from cutline.writers.rows import ROW_FORMATS, Row, csv_lines, keyword_line, marked_lines, tsv_lines
from cutline.writers.sidecars import Existing, Sidecars, TextSidecars, replace_sidecar
from cutline.writers.verdicts import Verdicts
from cutline.writers.xmp import Naming, XmpSidecars

_STANDARD_INPUT = 0

# A sidecar job has no one output for its journal to lie beside, so the journal is named by a hash
# of this. Any change to it would orphan stopped jobs: a new option belongs in `Job._identity`.
_SIDECAR_JOB = (
    "CaptionRequest(paths={paths!r}, models={models!r}, beam={beam}, search=SearchOptions("
    "length_penalty={search.length_penalty}, no_repeat={search.no_repeat}, n_best={search.n_best}, "
    "opening={search.opening!r}, sample={search.sample}, temperature={search.temperature}, "
    "seed={search.seed}), result_format={result_format!r}, output=None, prefix={prefix!r}, "
    "existing={existing!r}, refresh={refresh}, xmp_name={xmp_name!r}, ids=None, "
    "shard=Shard(number={shard.number}, of={shard.of}), dry_run=False)"
)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The flags of `cutline caption`, which are known to go together."""

    paths: list[str]
    models: list[str]
    beam: int | None
    search: SearchOptions
    sentences: bool
    min_confidence: float | None
    result_format: str
    output: Path | None
    prefix: str
    suffix: str = ""
    extension: str = ".txt"
    withheld: Literal["omit", "empty"] = "omit"
    marks_unsure: bool = False
    """For a person at a terminal, in the text format."""
    keywords: int = 0
    append_keywords: bool = False
    embed: bool = False
    existing: Existing
    refresh: bool
    xmp_name: Naming
    ids: Path | None
    encoding: str | None = None
    shard: Shard
    dry_run: bool

    @property
    def gives_rows_back(self) -> bool:
        return self.result_format in ROW_FORMATS and self.output is None


@dataclass
class Tally:
    listed: int = 0
    """By a dry run."""
    captioned: int = 0
    keywords_only: int = 0
    """Given keywords, while the caption that they have stays."""
    twins: int = 0
    """RAW files whose JPEG's row or sidecar stands for them too."""
    continued: int = 0
    """Captioned by an earlier run of this job."""
    prefixed: int = 0
    """Whose own captions were given the prefix or the suffix."""
    out_of_reach: int = 0
    """Captioned by an earlier run, and kept in the output though they can't be read now."""
    kept: int = 0
    """Left alone, because they have text already."""
    reviewed: int = 0
    """Left as a person's review has them."""
    sharing: int = 0
    """Left without a caption, since another picture has their sidecar's name."""
    unsure: int = 0
    """Left without a caption, for its low confidence."""
    masks: int = 0
    other_files: int = 0
    failed: int = 0

    @property
    def done(self) -> int:
        not_done = ("out_of_reach", "twins", "masks", "other_files", "failed")
        return sum(count for name, count in vars(self).items() if name not in not_done)


class Job:
    def __init__(
        self,
        request: Request,
        captioner: Captioner,
        listener: Listener,
        on_error: Callable[[CutlineError], None],
    ) -> None:
        self._request, self._captioner = request, captioner._with_keywords(request.keywords)
        if request.embed:
            find_exiftool()
        self._listener, self._on_error = listener, on_error
        self._seen = self._total = 0
        self._ids: dict[str, ImageId] = {}
        self._references: Corpus | None = None
        self._withheld: list[str] = []
        self._pictures: list[str] = []
        self._keeping_text: set[str] = set()
        """Pictures that go to the model for their keywords alone."""
        self._prefixed: set[str] = set()
        self._jpeg_of: dict[str, str] = {}
        self._twins: dict[Path, list[Path]] = {}
        self._verdicts = Verdicts()
        self._reviewed: ReviewedOutput | None = None
        self._sources_failed = False
        """Whether a path that was given, or a folder below one, couldn't be reached."""
        self.tally = Tally()

    def run(self, sources: Iterable[str]) -> Iterator[str]:
        """Do the work. It yields the text that has no file to go to, as soon as that is made.

        `sources` are the request's paths, with the names of a piped list in place of `-`.
        """
        request = self._request
        self._check_output()
        collection = Collection(sources, request.shard, self._fail_to_reach)
        pictures: Iterable[str] = self._with_twins(collection)
        if request.result_format == "coco":
            from cutline.corpus.reader import read_corpus

            reading = ReadOptions(encoding=request.encoding)
            references = read_corpus(request.ids, reading, pictures=False) if request.ids else None
            for warning in references.warnings if references else ():
                self._warn(warning)
            pictures = self._ids = coco_ids(pictures, references, self._fail)
            self._references = references
        is_piped = "-" in request.paths and not request.output  # It is captioned as it comes.
        if not is_piped:
            pictures = list(pictures)
            self._total = len(pictures)
        if is_piped or pictures or (collection.pictures and not self.tally.failed):
            yield from self._deliver(pictures)
        self.tally.masks = collection.masks
        self.tally.other_files = collection.other_files + collection.raw_files
        others = self.tally.masks + self.tally.other_files
        if collection.raw_files:
            self._listener(Notice(str(missing_extra("raw", "Captioning RAW files"))))
        if not collection.pictures and not self.tally.failed:
            passed = f" among {others:,} other files" if others else ""
            raise CutlineError(f"{', '.join(request.paths)}: found no pictures{passed}")

    def _with_twins(self, collection: Collection) -> Iterator[str]:
        """A photo has one row and one text sidecar, but photo managers keep XMP for each file."""
        yield from collection
        if self._request.result_format != "xmp":
            self.tally.twins = len(collection.twins)
            return
        self._jpeg_of = collection.twins
        for raw, jpeg in collection.twins.items():
            self._twins[Path(raw)] = [Path(jpeg)]
            self._twins.setdefault(Path(jpeg), []).append(Path(raw))
        yield from collection.twins

    def _deliver(self, pictures: Iterable[str]) -> Iterator[str]:
        request = self._request
        if request.dry_run:
            yield from self._listing(pictures)
        elif request.result_format not in ROW_FORMATS:
            self._write_sidecars(pictures)
        elif request.output is None:
            yield from self._rendered(self._rows(pictures))
        elif is_stream(request.output):
            write_output(request.output, self._rendered(self._rows(pictures)))
        else:
            self._write_file(list(pictures), request.output)

    def _listing(self, pictures: Iterable[str]) -> Iterator[str]:
        sidecars = None if self._request.result_format in ROW_FORMATS else self._sidecars()
        for path in (
            self._wanting(self._after_prefixing(pictures), sidecars) if sidecars else pictures
        ):
            files: list[Path] = []
            if sidecars:
                for_caption, for_keywords = sidecars.targets(Path(path))
                if path not in self._keeping_text:
                    files.append(for_caption)
                if for_keywords not in files and self._wants_keywords(Path(path), sidecars):
                    files.append(for_keywords)
            yield "\t".join(printable(str(it)) for it in (path, *files)) + "\n"
            self.tally.listed += 1

    def _captions(self, pictures: Iterable[str]) -> Iterator[Caption | ImageError]:
        """A RAW file with a twin gets its JPEG's caption, which is made once."""
        asked: set[str] = set()
        said: dict[str | None, Caption] = {}
        repeated: list[str] = []
        may_have_twins = self._request.result_format == "xmp"

        def sources() -> Iterator[Source]:
            for path in pictures:
                if (seen := self._jpeg_of.get(path, path)) != path and seen in asked:
                    repeated.append(path)
                    continue
                if may_have_twins:
                    asked.add(path)
                yield Source(seen, path, seen)

        for result in self._captioner._results(sources()):
            if may_have_twins and isinstance(result, Caption):
                said[result.file_name] = result
            yield result
        for path in repeated:
            if caption := said.get(self._jpeg_of[path]):
                yield replace(caption, file_name=path)
            else:  # Its JPEG is damaged.
                yield from self._captioner._results([Source(path, path)])

    def _rows(self, pictures: Iterable[str]) -> Iterator[Row]:
        for caption in self._captions(pictures):
            if not isinstance(caption, Caption):
                self._fail(caption)
                self._advance()
                continue
            self._advance()
            name = str(caption.file_name)
            keywords = caption.keywords if self._request.keywords else None
            if name in self._keeping_text:
                self.tally.keywords_only += 1
                yield Row(name, "", keywords=keywords)
                continue
            confidence = None if caption.confidence is None else round(caption.confidence, 3)
            if confidence is not None and confidence < (self._request.min_confidence or 0):
                self.tally.unsure += 1
                self._withheld.append(name)
                cause = f"its confidence is {confidence:.3f}"
                self._listener(Notice(f"{name}: left uncaptioned: {cause}"))
                if self._request.withheld == "empty" or keywords:
                    yield Row(name, "", confidence=confidence, keywords=keywords)
                continue
            self.tally.captioned += 1
            others = tuple((self._text(it.text, keywords), it.score) for it in caption.alternatives)
            text = self._text(caption.text, keywords)
            yield Row(name, text, caption.score, None, confidence, others, keywords)

    def _text(self, text: str, keywords: Iterable[str] | None) -> str:
        prefix, suffix = self._request.prefix, self._request.suffix
        if keywords and self._request.append_keywords:
            text, suffix = text.removesuffix("."), f", {keyword_line(keywords)}{suffix}"
        if not self._request.sentences:
            return prefix + text + suffix
        if regex.match(r"\p{Terminal_Punctuation}", suffix):  # It takes the full stop's place.
            return regex.sub(r"\p{Sentence_Terminal}$", "", as_sentence(text, prefix)) + suffix
        return as_sentence(text, prefix) + suffix

    def _identity(self) -> dict[str, object]:
        """All that a row depends on. Options at their defaults stay out, as in older journals."""
        request = self._request
        options = {
            "sentences": request.sentences,
            "min_confidence": request.min_confidence,
            "suffix": request.suffix,
            "empty_rows": request.withheld == "empty",
            "append_keywords": request.append_keywords,
        }
        asked = {name: value for name, value in options.items() if value}
        return {**self._captioner._engine.identity(), "prefix": request.prefix, **asked}

    def _unfinished(self, pictures: Iterable[str], journal: Journal) -> Iterator[str]:
        for path in pictures:
            if not journal.is_current(path):
                journal.begin(path)
                yield path
            else:
                self.tally.continued += 1
                self._advance()

    def _fail(self, error: CutlineError) -> None:
        self.tally.failed += 1
        self._on_error(error)

    def _fail_to_reach(self, error: CutlineError) -> None:
        self._sources_failed = True
        self._fail(error)

    def _warn(self, text: str) -> None:
        self._listener(Notice(text, warning=True))

    def _advance(self) -> None:
        """For each picture that is dealt with, whichever way."""
        self._seen += 1
        self._listener(Progress("Captioning", self._seen, self._total, "pictures"))

    def _check_output(self, pictures: Iterable[str] = ()) -> None:
        request = self._request
        if request.output is not None:
            remedy = "--existing overwrite replaces it"
            inputs = chain(_files_read_by(request), pictures)
            near = [*(os.path.join(it, "") for it in request.paths), *self._pictures]
            self._reviewed = ReviewedOutput(request.output, near)
            may_go = request.existing == "overwrite" or self._reviewed.is_accounted_for()
            check_output(request.output, inputs, may_go, remedy)

    def _write_file(self, pictures: list[str], output: Path) -> None:
        self._pictures = pictures
        self._check_output(pictures)
        if not pictures and output.exists() and output.stat().st_size:
            self._warn(f"{output}: left as it was, since this shard holds no pictures")
            return
        if not pictures:  # Without the journal, which may be a stopped job's.
            write_output(output, self._rendered(()))
            return
        beside = output.with_name(f"{output.name}.partial")
        with journal_at(beside, self._identity(), str(output)) as journal:
            for row in self._rows(self._unfinished(pictures, journal)):
                journal.note(row)
            self._check_output()  # Again, since hours may have passed.
            self._finish_file(pictures, output, journal)

    def _finish_file(self, pictures: list[str], output: Path, journal: Journal) -> None:
        """No caption that an earlier run finished goes because its picture is out of reach."""
        noted = {path: journal.noted(path) for path in pictures}
        new = [row for row in noted.values() if row]
        used = {os.path.abspath(row.file_name) for row in new}
        stopped = {row.file_name: row for row in journal.rows() if row.file_name not in used}
        if not new and self.tally.failed:
            journal.stays = bool(stopped)
            return
        has_vanished = (not row and not os.path.exists(path) for path, row in noted.items())
        is_cut_off = self._sources_failed or any(has_vanished)
        written, sources = rows_in(output), self._request.paths
        rerun_over = partial(
            rerun, [*(written or ()), *stopped.values()], new,
            sources=sources, withheld=self._withheld, sources_failed=is_cut_off,
        )  # fmt: skip
        rows, kept, dropped = rerun_over(pictures=pictures)
        if dropped:  # Their drive may have come back since the pictures were listed.
            listed_now = Collection(sources, self._request.shard, lambda _: None)
            rows, kept, dropped = rerun_over(pictures=[*pictures, *listed_now])
        # The rows of a stopped job's other pictures wait there for its own command.
        waiting = {path for path in dropped if path in stopped and os.path.exists(path)}
        journal.stays = is_cut_off or bool(waiting)
        if reviewed := self._reviewed:
            rows, self.tally.reviewed = reviewed.merged(rows, pictures), len(reviewed)
        if (kept or reviewed) and self._ids:
            self._ids = coco_ids((it.file_name for it in rows), self._references, lambda _: None)
            rows = [row for row in rows if row.file_name in self._ids]
        if written is None and is_cut_off and _has_more_lines(output, self._rendered(rows)):
            self._warn(
                f"{output}: left as it was, since it may hold captions of what is out of reach. "
                f"The new ones wait in {journal.name} for the same command"
            )
            return
        write_output(output, self._rendered(rows), journal.name, rows, is_all_ours=not reviewed)
        if reviewed:
            reviewed.note_rewritten()
            dropped = sorted(set(dropped) - {row.file_name for row in rows})
        self._tell_of_earlier_rows(kept, [path for path in dropped if path not in waiting])

    def _tell_of_earlier_rows(self, kept: list[str], dropped: list[str]) -> None:
        output, self.tally.out_of_reach = self._request.output, len(kept)
        if kept:
            self._warn(
                f"{output}: kept the earlier captions of pictures that couldn't be read: "
                f"{some_of(kept, 3)}. If they are gone for good, delete it and run again"
            )
        if dropped:
            self._warn(
                f"{output}: no longer has the captions of pictures that were deleted, or aren't "
                f"part of this job: {some_of(dropped, 3)}"
            )

    def _rendered(self, rows: Iterable[Row]) -> Iterator[str]:
        output, with_keywords = self._request.output, bool(self._request.keywords)
        # Rows that earlier runs left must have this one's columns.
        rows = (it._replace(keywords=(it.keywords or ()) if with_keywords else None) for it in rows)
        if self._ids:
            rows = (row._replace(image_id=self._ids[row.file_name]) for row in rows)
        elif output is not None and output.stem == "metadata":  # `datasets` looks from its folder.
            rows = (
                row._replace(file_name=relative_to(output.parent, row.file_name)) for row in rows
            )
        if self._request.marks_unsure:
            return marked_lines(rows)
        if self._request.result_format == "text" and output and output.suffix.lower() == ".tsv":
            return tsv_lines(rows)
        if self._request.result_format == "csv":
            return csv_lines(rows, self._request.min_confidence is not None, with_keywords)
        return ROW_FORMATS[self._request.result_format].render(rows)

    def _sidecars(self) -> Sidecars:
        request = self._request
        if request.result_format == "sidecar":
            return TextSidecars(request.existing, request.extension)
        mark, overwrite = self._captioner._engine.mark(), request.existing == "overwrite"
        kind = XmpInPictures if request.embed else XmpSidecars
        return kind(mark, request.xmp_name, request.refresh, overwrite, self._twins)

    def _write_sidecars(self, pictures: Iterable[str]) -> None:
        request, sidecars = self._request, self._sidecars()
        job = _SIDECAR_JOB.format_map(vars(request))
        job += "" if request.extension == ".txt" else request.extension  # Other files, other job.
        job += " --embed" if request.embed else ""
        command = json.dumps([os.getcwd(), job]).encode()
        name = f"{hashlib.sha256(command).hexdigest()[:24]}.jsonl"
        with (
            _folder_for_journals() as folder,
            journal_at(Path(folder, name), self._identity(), ", ".join(request.paths)) as journal,
        ):
            pictures = self._after_prefixing(pictures, journal)
            writable = self._in_writable_folders(self._wanting(pictures, sidecars))
            for row in self._rows(self._unfinished(writable, journal)):
                self._write_sidecar(row, sidecars, journal)

    def _write_sidecar(self, row: Row, sidecars: Sidecars, journal: Journal) -> None:
        picture, keeps_text = Path(row.file_name), row.file_name in self._keeping_text
        has_text = not keeps_text and (row.text or self._request.withheld == "empty")
        try:
            # A person may have written or reviewed one in the meantime.
            may_write = has_text and not self._is_reviewed(picture, sidecars)
            text = row.text if may_write and sidecars.wants(picture) else None
            keywords = row.keywords if self._wants_keywords(picture, sidecars) else None
            if text is not None or keywords is not None:
                sidecars.write(picture, text, keywords, journal.name)
        except (OSError, DataError) as error:
            self.tally.keywords_only -= keeps_text
            self.tally.captioned -= bool(row.text)
            self.tally.unsure -= not row.text and not keeps_text
            self._fail(_as_ours(error, picture))
        else:
            if self._request.embed:
                journal.begin(row.file_name)  # Our own change is no reason to caption it again.
            journal.note(row)

    def _is_reviewed(self, picture: Path, sidecars: Sidecars) -> bool:
        return keeps_its_sidecar(picture, sidecars.path_for(picture), self._verdicts)

    def _wants_keywords(self, picture: Path, sidecars: Sidecars) -> bool:
        return bool(self._request.keywords) and sidecars.wants_keywords(picture)

    def _after_prefixing(
        self, pictures: Iterable[str], journal: Journal | None = None
    ) -> Iterator[str]:
        """Do `--existing prefix`, and yield the other pictures. A dry run has no journal."""
        request, sidecars = self._request, TextSidecars(extension=self._request.extension)
        for path in pictures:
            if request.existing != "prefix":
                yield path
                continue
            try:
                content = sidecars.with_prefix(
                    picture := Path(path), request.prefix, request.suffix
                )
                if content and journal:
                    replace_sidecar(sidecars.path_for(picture), content, journal.name)
            except (OSError, DataError) as error:
                self._fail(_as_ours(error, Path(path)))
            else:
                if not content:
                    yield path
                    continue
                self.tally.prefixed += 1
                if request.keywords:
                    self._prefixed.add(path)
                    yield path
                    continue
            self._advance()

    def _wanting(self, pictures: Iterable[str], sidecars: Sidecars) -> Iterator[str]:
        """The pictures to write sidecars for. Of two that share one, the first has it."""
        taken: dict[str, str] = {}
        for path in pictures:
            try:
                target, _ = sidecars.targets(picture := Path(path))
                first = taken.get(os.path.abspath(target))
                is_reviewed = self._is_reviewed(picture, sidecars)
                wanted = first is None and not is_reviewed and sidecars.wants(picture)
                if first is None and not wanted and self._wants_keywords(picture, sidecars):
                    self._keeping_text.add(path)
                    wanted = True
            except (OSError, DataError) as error:
                self._fail(_as_ours(error, Path(path)))
            else:
                if wanted:
                    taken[os.path.abspath(target)] = path
                    yield path
                    continue
                if is_reviewed:
                    self.tally.reviewed += 1
                elif first is None:
                    self.tally.kept += path not in self._prefixed
                elif first == self._jpeg_of.get(path):
                    self.tally.twins += 1
                else:
                    self.tally.sharing += 1
                    cause = f"it shares {target.name} with {first}; {sidecars.IF_SHARED}"
                    self._warn(f"{path}: left uncaptioned: {cause}")
            self._advance()

    def _in_writable_folders(self, pictures: Iterable[str]) -> Iterator[str]:
        """One error for a folder, and before any of its pictures is captioned."""
        is_writable: dict[str, bool] = {}
        for path in pictures:
            if (folder := os.path.dirname(path) or ".") not in is_writable:
                is_writable[folder] = os.access(folder, os.W_OK)
                if not is_writable[folder]:
                    what = "pictures" if self._request.embed else "sidecars"
                    self._fail(DataError(f"{folder}: can't write {what} there; try --output"))
            if is_writable[folder]:
                yield path
            else:
                self._advance()


def _folder_for_journals() -> AbstractContextManager[str | Path]:
    """A cache that can't be written only means that a stopped job begins again."""
    with suppress(OSError):
        if os.access(folder := cache_folder("jobs"), os.W_OK):
            return nullcontext(folder)
    return tempfile.TemporaryDirectory()


def _files_read_by(request: Request) -> Iterator[object]:
    """Beside the pictures."""
    yield request.ids
    if "-" in request.paths:
        yield _STANDARD_INPUT
    for model in request.models:
        yield from Path(model).glob("*")


def _has_more_lines(path: Path, chunks: Iterable[str]) -> bool:
    if not path.exists():
        return False
    with path.open("rb") as file:
        return sum(1 for _ in file) > sum(chunk.count("\n") for chunk in chunks)


def _as_ours(error: OSError | DataError, picture: Path) -> CutlineError:
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        raise error  # Every other picture would fail too.
    return error if isinstance(error, DataError) else DataError(explained(error, picture))


def coco_ids(
    pictures: Iterable[str], references: Corpus | None, on_error: Callable[[CutlineError], None]
) -> dict[str, ImageId]:
    """Each picture's id in the references; or else in its name, if that is COCO's; or its name."""
    matcher = Matcher(references.examples) if references else None
    ids: dict[str, ImageId] = {}
    taken: dict[ImageId, str] = {}
    for path in pictures:
        number = coco_id(path)
        found: list[ImageId] = [os.path.basename(path) if number is None else number]
        if references and matcher:
            found = [references.examples[at].id for at in matcher.positions(path)]
        elif found[0] in taken and number is None:
            found = [path]
        if len(found) != 1:
            cause = "has no image" if not found else "has several images"
            on_error(DataError(f"{path}: {references and references.source} {cause} of this name"))
        elif (first := taken.setdefault(found[0], path)) != path:
            on_error(DataError(f"{path}: has the same id as {first}, {found[0]}"))
        else:
            ids[path] = found[0]
    return ids
