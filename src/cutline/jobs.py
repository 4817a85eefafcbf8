"""Captioning a collection into rows or sidecars, so that a stopped job can continue."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cutline.corpus.examples import Corpus, ImageId
from cutline.corpus.names import Matcher, coco_id
from cutline.errors import CutlineError, DataError, explained
from cutline.inference.captioner import Captioner
from cutline.inference.engine import Caption, Source
from cutline.text.words import as_sentence
from cutline.writers.journal import Journal
from cutline.writers.rows import Row
from cutline.writers.sidecars import Sidecars, replace_sidecar


@dataclass
class Job:
    captioner: Captioner
    prefix: str
    sentences: bool
    min_confidence: float
    on_unsure: Callable[[Caption], None]
    on_error: Callable[[CutlineError], None]
    on_picture: Callable[[], None]
    """Called for each picture that is dealt with, whichever way."""
    captioned: int = 0
    continued: int = 0
    """Captioned by an earlier run of this job."""
    kept: int = 0
    """Left alone, because they have text already."""
    unsure: int = 0
    """Left without a caption, for its low confidence."""
    _targets: set[str] = field(default_factory=set)

    def rows(self, pictures: Iterable[str]) -> Iterator[Row]:
        for caption in self.captioner._results(Source(path, path) for path in pictures):
            if not isinstance(caption, Caption):
                self._failed(caption)
                continue
            self.on_picture()
            if (confidence := round(caption.confidence, 3)) < self.min_confidence:
                self.unsure += 1
                self.on_unsure(caption)
                continue
            self.captioned += 1
            others = tuple((self._text(it), it.score) for it in caption.alternatives)
            name = str(caption.file_name)
            yield Row(name, self._text(caption), caption.score, None, others, confidence)

    def journalled_rows(self, pictures: list[str], journal: Journal) -> Iterator[Row]:
        """All the work is done before this returns; the rows are then read back, in order."""
        for row in self.rows(self._unfinished(pictures, journal)):
            journal.note(row)
        return filter(None, map(journal.noted, pictures))

    def write_sidecars(self, pictures: Iterable[str], sidecars: Sidecars, journal: Journal) -> None:
        writable = self._in_writable_folders(self.wanting(pictures, sidecars))
        for row in self.rows(self._unfinished(writable, journal)):
            picture = Path(row.file_name)
            try:
                # A person may have written one in the meantime.
                if sidecars.wants(picture) and (
                    content := sidecars.with_caption(picture, row.text)
                ):
                    replace_sidecar(sidecars.path_for(picture), content, journal.name)
            except (OSError, DataError) as error:
                if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                    raise  # So would every other picture's.
                self.captioned -= 1
                self.on_error(_as_ours(error, picture))
            else:
                journal.note(row)

    def wanting(self, pictures: Iterable[str], sidecars: Sidecars) -> Iterator[str]:
        """The pictures to write sidecars for. Of two that share one, the first has it."""
        for path in pictures:
            try:
                target = os.path.abspath(sidecars.path_for(Path(path)))
                wanted = target not in self._targets and sidecars.wants(Path(path))
            except (OSError, DataError) as error:
                self._failed(_as_ours(error, Path(path)))
                continue
            if wanted:
                self._targets.add(target)
                yield path
            else:
                self.kept += 1
                self.on_picture()

    def _in_writable_folders(self, pictures: Iterable[str]) -> Iterator[str]:
        """One error for a folder, and before any of its pictures is captioned."""
        is_writable: dict[str, bool] = {}
        for path in pictures:
            if (folder := os.path.dirname(path) or ".") not in is_writable:
                is_writable[folder] = os.access(folder, os.W_OK)
                if not is_writable[folder]:
                    self.on_error(DataError(f"{folder}: can't write sidecars there; try --output"))
            if is_writable[folder]:
                yield path
            else:
                self.on_picture()

    def _text(self, caption: Caption) -> str:
        plain = self.prefix + caption.text
        return as_sentence(caption.text, self.prefix) if self.sentences else plain

    def _unfinished(self, pictures: Iterable[str], journal: Journal) -> Iterator[str]:
        for path in pictures:
            if not journal.is_current(path):
                journal.begin(path)
                yield path
            else:
                self.continued += 1
                self.on_picture()

    def _failed(self, error: CutlineError) -> None:
        self.on_error(error)
        self.on_picture()


def _as_ours(error: OSError | DataError, picture: Path) -> CutlineError:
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
