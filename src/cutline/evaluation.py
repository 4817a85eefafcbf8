"""`evaluate`: caption one split of a corpus, and score the captions."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal

from cutline.arguments import checked
from cutline.corpus.detection import files_read
from cutline.corpus.examples import Corpus, Example
from cutline.corpus.pictures import content_or_fault
from cutline.corpus.reader import read_corpus
from cutline.errors import CutlineError, DataError
from cutline.events import Listener, Notice, Progress, ignore
from cutline.inference.captioner import Captioner, open_for_scores
from cutline.inference.engine import Caption, Source
from cutline.metrics.scorer import Scorer, Scores, scoring_inputs
from cutline.model.folder import DEFAULT_MODEL, Models, each_of
from cutline.options import (
    Asking,
    Device,
    Precision,
    ReadOptions,
    ScoreOptions,
    SearchOptions,
    is_large,
)
from cutline.report.pages import checked_page, write_evaluation_report
from cutline.scoring import grounding_for


@dataclass(frozen=True)
class Evaluation(Scores):
    split: str
    failures: tuple[str, ...]
    """Why each missing or broken picture of the split was left out."""
    predictions: tuple[Caption, ...] = field(repr=False)
    """In the order of `per_image`."""

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"split": self.split, "failures": list(self.failures)}


@checked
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
    report: str | os.PathLike[str] | None = None,
    compare: Models = (),
    endpoint: str | None = None,
    prompt: str | None = None,
    scoring: ScoreOptions | None = None,
    reading: ReadOptions | None = None,
    on_event: Listener | None = None,
) -> Evaluation:
    """Score a model on a split: `test` unless another is named, or the corpus has only one.

    The precision is fp32 unless another is named, or the model was exported in another.
    `report` is a page to write, which shows the models in `compare` beside this one.
    On torch, a model with a decoder of your own needs that class named again, as `decoder`.
    """
    if backend not in ("onnx", "torch") or (decoder and backend != "torch"):
        raise CutlineError("the backend is onnx or torch, and --decoder goes with torch")
    listener = on_event or ignore
    if backend == "torch" and (fast or precision == "int8" or device == "coreml"):
        raise CutlineError("--fast, --precision int8 and --device coreml go with --backend onnx")
    if (others := each_of(compare)) and report is None:
        raise CutlineError(
            "--compare goes with --report; `score --baseline` compares saved captions"
        )
    page = checked_page(report, inputs=chain(files_read([data], reading), scoring_inputs(scoring)))
    captioners = [
        open_for_scores(it, precision, fast, device, backend, decoder, own)._settled(beam, search)
        for it, own in _each_with_its_own([model, *others], Asking(prompt, endpoint))
    ]
    corpus = read_corpus(data, reading)
    notes = [] if split else _notes_on_the_usual_split(corpus)
    for note in notes:
        listener(Notice(note))
    sizes = corpus.split_sizes()
    split = split or (next(iter(sizes)) if len(sizes) == 1 else "test")
    examples = corpus.split(split)
    scoring = scoring or ScoreOptions()
    scorer = Scorer(corpus, scoring, reading, grounding_for(scoring, listener))
    failures = [str(it) for it in corpus.problems if it.split and split in (it.split, "all")]

    said: list[list[Caption]] = []
    scored: list[Scores] = []
    for captioner in captioners:
        made_with = f"|{captioner._engine.signature()}"
        read, captions = _captioned(examples, captioner, failures, listener)
        if not read or (said and len(read) < len(examples)):
            which = "a picture" if read else "no picture"
            done = "captioned" if captioner._engine.about.is_costly else "read"
            can = f"can't be {done} again" if read else f"can be {done}"
            raise DataError(f"{corpus.source}: {which} of its {split} split {can} ({failures[-1]})")
        texts, first = [it.text for it in captions], [it.text for it in said[0]] if said else None
        scored.append(scorer.score(examples := read, texts, first, made_with=made_with))
        said.append(captions)
    if page:
        names = [captioner._engine.about.name for captioner in captioners]
        title = f"{corpus.name}, {split}"
        write_evaluation_report(page, title, examples, names, scored, notes, failures)
    return Evaluation(
        **vars(scored[0]), split=split, failures=tuple(failures), predictions=tuple(said[0])
    )


def _each_with_its_own(models: list[Models], asking: Asking) -> Iterator[tuple[Models, Asking]]:
    """Beside a model that takes the prompt or the endpoint, those that don't aren't given it."""
    kinds = [{str(it)[:3] for it in each_of(model) if is_large(it)} for model in models]
    for model, own in zip(models, kinds, strict=True):
        takes_prompt = own or not any(kinds)
        takes_endpoint = "api" in own or not any("api" in it for it in kinds)
        prompt = asking.prompt if takes_prompt else None
        yield model, Asking(prompt, asking.endpoint if takes_endpoint else None)


def _captioned(
    examples: Sequence[Example], captioner: Captioner, failures: list[str], listener: Listener
) -> tuple[list[Example], list[Caption]]:
    """The examples whose pictures open, and their captions. The others' faults go in `failures`."""
    read: list[Example] = []
    captions: list[Caption] = []
    listener(Progress("Captioning", 0, len(examples), "pictures"))
    sources = (Source(content_or_fault(it), it.name, called=str(it.picture)) for it in examples)
    results = zip(examples, captioner._results(sources), strict=True)
    for done, (example, result) in enumerate(results, start=1):
        if isinstance(result, Caption):
            read.append(example)
            captions.append(result)
        else:
            failures.append(str(result))
        listener(Progress("Captioning", done, len(examples), "pictures"))
    return read, captions


def _notes_on_the_usual_split(corpus: Corpus) -> list[str]:
    sizes = corpus.split_sizes()
    if corpus.own_split or "test" not in sizes:
        return []
    held_out = f"the {sizes['test']:,} pictures that training holds out as test"
    return [f"{corpus.name} has no split of its own: scoring {held_out}; --split all takes all"]
