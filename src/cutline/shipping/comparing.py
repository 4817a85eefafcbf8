"""An export beside its original, on the user's own data."""

import os
import time
from dataclasses import dataclass

from cutline.corpus.layout import ReadOptions
from cutline.corpus.reading import read_corpus
from cutline.evaluation import Evaluation, evaluate
from cutline.events import Listener, Notice, Progress
from cutline.metrics.results import Scores
from cutline.metrics.scoring import score

_Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Comparison:
    scores: Scores
    """The export's, with the original in float32 as their baseline."""
    pictures_a_second: float
    original_pictures_a_second: float
    same_captions: int
    failures: tuple[str, ...]


def split_to_compare_on(data: _Path, split: str | None, reading: ReadOptions | None) -> str:
    """Whatever is wrong with the data shows here, before the export is made."""
    corpus = read_corpus(data, reading)
    split = split or ("val" if corpus.own_split and "val" in corpus.split_sizes() else "all")
    corpus.split(split)
    return split


def compare(
    original: _Path,
    export: _Path,
    data: _Path,
    split: str | None,
    reading: ReadOptions | None,
    listener: Listener,
) -> Comparison:
    def timed(model: _Path, stage: str) -> tuple[Evaluation, float]:
        times = []

        def on_event(event: Progress | Notice) -> None:
            if isinstance(event, Progress):
                times.append(time.perf_counter())
                event = Progress(stage, event.done, event.total, event.unit)
            listener(event)

        result = evaluate(
            data, model, split=split, device="cpu", reading=reading, on_event=on_event
        )
        return result, result.images / (times[-1] - times[0])

    (before, old_rate), (after, rate) = timed(original, "Original"), timed(export, "Export")
    old, new = ({it.image_id: it.text for it in own.per_image} for own in (before, after))
    references = {it.image_id: list(it.references) for it in after.per_image}
    same = sum(old.get(image) == text for image, text in new.items())
    scores = score(new, references, baseline=old, overlap=True)
    return Comparison(scores, rate, old_rate, same, after.failures)
