"""`evaluate`: caption one split of a corpus, and score the captions."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from cutline.corpus.checking import content_or_fault
from cutline.corpus.layout import ReadOptions
from cutline.corpus.model import Corpus, Example
from cutline.corpus.reading import read_corpus
from cutline.errors import CutlineError, DataError, require_training_extra
from cutline.events import Listener, Notice, Progress, ignore
from cutline.metrics.options import ScoreOptions
from cutline.metrics.results import Scores
from cutline.metrics.scorer import Scorer
from cutline.runtime.engine import Caption, Engine, Source
from cutline.runtime.folder import DEFAULT_MODEL, ModelFolder, Models, open_models
from cutline.runtime.speed import Device, Precision, Speed
from cutline.search.options import SearchOptions
from cutline.search.plan import Plan


@dataclass(frozen=True)
class Evaluation(Scores):
    split: str
    failures: tuple[str, ...]
    """Why each missing or broken picture of the split was left out."""
    predictions: tuple[Caption, ...] = field(repr=False)
    """In the order of `per_image`."""

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"split": self.split, "failures": list(self.failures)}


def evaluate(
    data: str | os.PathLike[str],
    model: Models = DEFAULT_MODEL,
    *,
    split: str | None = None,
    beam: int | None = None,
    search: SearchOptions | None = None,
    backend: Literal["onnx", "torch"] = "onnx",
    decoder: str | None = None,
    precision: Precision | None = None,
    fast: bool = False,
    device: Device = "auto",
    scoring: ScoreOptions | None = None,
    reading: ReadOptions | None = None,
    on_event: Listener | None = None,
) -> Evaluation:
    """Score a model on a split: `test` unless another is named, or the corpus has only one.

    The precision is fp32 unless another is named, or the model was exported in another.
    On torch, a model with a decoder of your own needs that class named again, as `decoder`.
    """
    if backend not in ("onnx", "torch") or (decoder and backend != "torch"):
        raise CutlineError("the backend is onnx or torch, and --decoder goes with torch")
    listener = on_event or ignore
    if backend == "torch" and (fast or precision == "int8" or device == "coreml"):
        raise CutlineError("--fast, --precision int8 and --device coreml go with --backend onnx")
    models = open_models(model)
    usual: Precision = "auto" if all(it.manifest.exported for it in models) else "fp32"
    speed = Speed(precision or usual, fast, device)
    fast = fast or any(it.manifest.exported and it.manifest.exported.fast for it in models)
    plan = Plan.settle(models[0].manifest.recipe, models[0].vocabulary, beam, search)
    corpus = read_corpus(data, reading)
    split = split or _usual_split(corpus, listener)
    examples = corpus.split(split)
    scorer = Scorer(corpus, scoring or ScoreOptions())

    engine = (
        Engine.on_onnx(models, speed) if backend == "onnx" else _on_torch(models, decoder, device)
    )
    failures = [str(it) for it in corpus.problems if it.split and split in (it.split, "all")]
    read: list[Example] = []
    captions: list[Caption] = []
    listener(Progress("Captioning", 0, len(examples), "pictures"))
    sources = (Source(content_or_fault(it), it.name, called=str(it.picture)) for it in examples)
    results = zip(examples, engine.stream(sources, plan), strict=True)
    for done, (example, result) in enumerate(results, start=1):
        if isinstance(result, Caption):
            read.append(example)
            captions.append(result)
        else:
            failures.append(str(result))
        listener(Progress("Captioning", done, len(examples), "pictures"))
    if not captions:
        raise DataError(
            f"{corpus.source}: no picture of its {split} split can be read ({failures[-1]})"
        )

    made_with = f"|{plan.signature()}|precision:{engine.precision}{'|fast' * fast}"
    made_with += f"|ensemble:{len(models)}" if len(models) > 1 else ""
    scores = scorer.score(read, [caption.text for caption in captions], made_with=made_with)
    return Evaluation(
        **vars(scores), split=split, failures=tuple(failures), predictions=tuple(captions)
    )


def _on_torch(models: Sequence[ModelFolder], decoder: str | None, device: str) -> Engine:
    require_training_extra("--backend torch")
    from cutline.networks.backend import torch_engine

    return torch_engine(models, device, may_import=decoder)


def _usual_split(corpus: Corpus, listener: Listener) -> str:
    sizes = corpus.split_sizes()
    if not corpus.own_split and "test" in sizes:
        held_out = f"the {sizes['test']:,} pictures that training holds out as test"
        listener(
            Notice(
                f"{corpus.name} has no split of its own: scoring {held_out}; --split all takes all"
            )
        )
    return next(iter(sizes)) if len(sizes) == 1 else "test"
