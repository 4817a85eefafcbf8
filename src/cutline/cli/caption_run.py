"""Carrying out a `cutline caption` whose flags are known to go together."""

import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from cutline.cli.console import NOTHING_DONE, SOME_FAILED, complain, say, showing_progress
from cutline.collection import Collection, Shard
from cutline.corpus.examples import ImageId
from cutline.errors import CutlineError, printable
from cutline.events import Listener, Progress
from cutline.files import cache_folder
from cutline.inference.captioner import Captioner, open_captioner
from cutline.inference.engine import Caption
from cutline.jobs import Job, coco_ids
from cutline.options import SearchOptions, Speed
from cutline.writers.journal import journal_at
from cutline.writers.output import check_output, is_stream, write_output
from cutline.writers.rows import ROW_FORMATS, Row, csv_lines
from cutline.writers.sidecars import Existing, Sidecars, TextSidecars
from cutline.writers.xmp import Naming, XmpSidecars


@dataclass(frozen=True)
class CaptionRequest:
    paths: list[str]
    models: list[str]
    beam: int | None
    search: SearchOptions
    speed: Speed = field(repr=False)
    sentences: bool = field(repr=False)
    min_confidence: float | None = field(repr=False)
    result_format: str
    output: Path | None
    prefix: str
    existing: Existing
    refresh: bool
    xmp_name: Naming
    ids: Path | None
    shard: Shard
    dry_run: bool


def run_request(request: CaptionRequest, sources: Iterable[str]) -> int:
    """The exit status."""
    captioner = open_captioner(request.models, request.speed, request.beam, request.search)
    _check_output(request)
    to_terminal = (
        request.output is None and request.result_format in ROW_FORMATS and sys.stdout.isatty()
    )
    with showing_progress(bar=not to_terminal) as listener:
        run = _Run(request, captioner, sources, listener)
        run.carry_out()
    return run.summarise()


def _check_output(request: CaptionRequest) -> None:
    if request.output is not None:
        overwrite = request.existing == "overwrite"
        check_output(request.output, [request.ids], overwrite, "--existing overwrite replaces it")


class _Run:
    def __init__(
        self,
        request: CaptionRequest,
        captioner: Captioner,
        sources: Iterable[str],
        listener: Listener,
    ) -> None:
        self._request, self._engine, self._listener = request, captioner._engine, listener
        self._failures = self._seen = self._total = self._listed = 0
        self._collection = Collection(sources, request.shard, self._fail)
        self._job = Job(
            captioner, request.prefix, request.sentences, request.min_confidence or 0,
            self._leave_out, self._fail, self._advance,
        )  # fmt: skip
        self._ids: dict[str, ImageId] = {}

    def carry_out(self) -> None:
        request = self._request
        pictures: Iterable[str] = self._collection
        if request.result_format == "coco":
            from cutline.corpus.reader import read_corpus

            references = read_corpus(request.ids, pictures=False) if request.ids else None
            pictures = self._ids = coco_ids(pictures, references, self._fail)
        if "-" not in request.paths or request.output:  # A piped list is captioned as it comes.
            pictures = list(pictures)
            self._total = len(pictures)
            if not pictures and (self._failures or not self._collection.pictures):
                return
        if request.dry_run:
            self._list(pictures)
        elif request.result_format not in ROW_FORMATS:
            self._write_sidecars(pictures)
        elif request.output is None:
            for chunk in self._rendered(self._job.rows(pictures)):
                print(chunk, end="", flush=True)
        elif is_stream(request.output):
            write_output(request.output, self._rendered(self._job.rows(pictures)))
        else:
            self._write_file(list(pictures), request.output)

    def summarise(self) -> int:
        job, others = self._job, self._collection.other_files
        if not self._collection.pictures and not self._failures:
            passed = f" among {others:,} other files" if others else ""
            raise CutlineError(f"{', '.join(self._request.paths)}: found no pictures{passed}")
        counts = {
            "would be captioned": self._listed,
            "captioned": job.captioned,
            "done by an earlier run": job.continued,
            "left alone, having text already": job.kept,
            f"left uncaptioned, being under --min-confidence {job.min_confidence:g}": job.unsure,
            "skipped as not pictures": others,
            "failed": self._failures,
        }
        done = self._listed + job.captioned + job.continued + job.kept + job.unsure
        to_stdout = self._request.result_format in ROW_FORMATS and self._request.output is None
        if others or job.unsure or (done and (self._failures or not to_stdout)):
            say("; ".join(f"{count:,} {what}" for what, count in counts.items() if count))
        return 0 if not self._failures else SOME_FAILED if done else NOTHING_DONE

    def _list(self, pictures: Iterable[str]) -> None:
        sidecars = None if self._request.result_format in ROW_FORMATS else self._sidecars()
        for path in self._job.wanting(pictures, sidecars) if sidecars else pictures:
            target = f"\t{printable(str(sidecars.path_for(Path(path))))}" if sidecars else ""
            print(printable(path) + target)
            self._listed += 1

    def _write_file(self, pictures: list[str], output: Path) -> None:
        with journal_at(
            output.with_name(f"{output.name}.partial"), self._identity(), str(output)
        ) as journal:
            rows = self._job.journalled_rows(pictures, journal)
            if self._job.captioned or self._job.continued or not self._failures:
                _check_output(self._request)  # Again, since hours may have passed.
                write_output(output, self._rendered(rows), owner=journal.name)

    def _write_sidecars(self, pictures: Iterable[str]) -> None:
        # There is no one output for the journal to lie beside, so it is named after the command.
        command = json.dumps([os.getcwd(), repr(self._request)]).encode()
        name = f"{hashlib.sha256(command).hexdigest()[:24]}.jsonl"
        with (
            _folder_for_journals() as folder,
            journal_at(
                Path(folder, name), self._identity(), ", ".join(self._request.paths)
            ) as journal,
        ):
            self._job.write_sidecars(pictures, self._sidecars(), journal)

    def _sidecars(self) -> Sidecars:
        request = self._request
        if request.result_format == "sidecar":
            return TextSidecars(request.existing)
        mark = self._engine.mark()
        return XmpSidecars(mark, request.xmp_name, request.refresh, request.existing == "overwrite")

    def _identity(self) -> dict[str, object]:
        asked = {
            it: own for it in ("sentences", "min_confidence") if (own := getattr(self._job, it))
        }
        return {**self._engine.identity(), "prefix": self._job.prefix, **asked}

    def _rendered(self, rows: Iterable[Row]) -> Iterator[str]:
        output = self._request.output
        if self._ids:
            rows = (row._replace(image_id=self._ids[row.file_name]) for row in rows)
        elif output is not None and output.stem == "metadata":  # `datasets` looks from its folder.
            rows = (row._replace(file_name=_from(output.parent, row.file_name)) for row in rows)
        if self._request.result_format == "csv":
            return csv_lines(rows, with_confidence=self._request.min_confidence is not None)
        return ROW_FORMATS[self._request.result_format].render(rows)

    def _leave_out(self, caption: Caption) -> None:
        say(f"{caption.file_name}: left uncaptioned: its confidence is {caption.confidence:.3f}")

    def _fail(self, error: CutlineError) -> None:
        self._failures += 1
        complain(str(error))

    def _advance(self) -> None:
        self._seen += 1
        self._listener(Progress("Captioning", self._seen, self._total, "pictures"))


def _folder_for_journals() -> AbstractContextManager[str | Path]:
    """A cache that can't be written only means that a stopped job begins again."""
    with suppress(OSError):
        if os.access(folder := cache_folder("jobs"), os.W_OK):
            return nullcontext(folder)
    return tempfile.TemporaryDirectory()


def _from(folder: Path, path: str) -> str:
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # On another drive.
        return path
