"""Scoring captions against examples: everything that `score` and `evaluate` share."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

from cutline._version import VERSION
from cutline.corpus.detection import files_read
from cutline.corpus.examples import Corpus, Example, ImageId, length_fault
from cutline.corpus.predictions import as_image_id
from cutline.corpus.reader import read_corpus
from cutline.documents import Decoding
from cutline.errors import CutlineError, DataError, some_of
from cutline.metrics import LABELS
from cutline.metrics.meteor_and_spice import (
    find_meteor,
    find_spice,
    meteor_statistics,
    spice_statistics,
)
from cutline.metrics.objects import invention
from cutline.metrics.references import References
from cutline.metrics.statistics import (
    Difference,
    Statistics,
    compare,
    corpus_scores,
    image_scores,
    intervals,
)
from cutline.metrics.tokenisers import TOKENISERS, fitting_tokeniser
from cutline.options import CaptionSource, ReadOptions, ScoreOptions

_FEW_DOCUMENTS = 100


@dataclass(frozen=True)
class ImageScore:
    image_id: ImageId
    file_name: str
    text: str
    references: tuple[str, ...]
    scores: dict[str, float]


@dataclass(frozen=True)
class Scores:
    """Every score is × 100."""

    images: int
    scores: dict[str, float]
    signature: str
    """Two results can be compared when their signatures are equal."""
    intervals: dict[str, tuple[float, float]]
    """95%, from resampling images. Empty for one image."""
    captions: dict[str, float | None]
    """`mean_length` and `vocabulary`, in tokens; `distinct` and `novel`, in percent."""
    comparison: dict[str, Difference]
    """Empty without a baseline."""
    warnings: tuple[str, ...]
    per_image: tuple[ImageScore, ...] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints: all but the scores of each image."""
        return {
            "images": self.images,
            "scores": self.scores,
            "signature": self.signature,
            "intervals": self.intervals,
            "captions": self.captions,
            "comparison": {name: asdict(it) for name, it in self.comparison.items()},
            "warnings": list(self.warnings),
        }


def read_captions(
    source: CaptionSource, reading: ReadOptions | None = None, decoding: Decoding | None = None
) -> Corpus:
    if isinstance(source, str | os.PathLike):
        return read_corpus(source, reading, pictures=False, decoding=decoding)
    if not isinstance(source, Mapping) or not source:
        raise DataError("references: expected a path, or a dictionary of captions by image")
    examples: dict[str, Example] = {}
    for key, given in source.items():
        image, where = as_image_id(key, "references"), f"references, image {key!r}"
        texts = [given] if isinstance(given, str) else given
        if not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
            raise DataError(f"{where}: expected a caption or a list of them, not {given!r}")
        if fault := next(filter(None, map(length_fault, texts)), None):
            raise DataError(f"{where}: {fault}")
        if not (kept := tuple(text for text in texts if text.strip())):
            raise DataError(f"{where}: has no caption that isn't empty")
        if str(image) in examples:
            raise DataError(f"{where}: given twice, as a number and as text")
        empty = len(texts) - len(kept)
        examples[str(image)] = Example(str(image), image, kept, "test", where, None, empty)
    return Corpus("references", "dictionary", tuple(examples.values()), (), own_split=False)


class Grounding(Protocol):
    """A score of captions against their pictures, which needs no references."""

    name: str

    def __call__(self, examples: Sequence[Example], captions: Sequence[str]) -> Statistics: ...


class Scorer:
    """Making one checks the options and reads what they name, so do it before any long work."""

    def __init__(
        self,
        corpus: Corpus,
        options: ScoreOptions,
        reading: ReadOptions | None = None,
        grounding: Grounding | None = None,
    ) -> None:
        if options.tokeniser not in ("auto", *TOKENISERS):
            raise CutlineError(
                f"--tokeniser: {options.tokeniser!r} is none of auto, {', '.join(TOKENISERS)}"
            )
        if not 0 < options.time_limit < 1e6:
            raise CutlineError(
                f"--time-limit: {options.time_limit:g} is no number of seconds to wait"
            )
        self._options, self._grounding = options, grounding
        self._jars = []
        for wanted, find, measure in (
            (options.meteor, find_meteor, meteor_statistics),
            (options.spice, find_spice, spice_statistics),
        ):
            if wanted:
                find()
                self._jars.append(measure)
        decoding = Decoding(reading.encoding if reading else None, spares_unicode=True)
        self._documents = None
        if options.frequencies is not None:
            self._documents = read_captions(options.frequencies, decoding=decoding).examples
        self._training = _training_examples(corpus, options.training, decoding)
        self._warnings = (*corpus.warnings, *decoding.warnings(), *rows_left_out(corpus))

    def score(
        self,
        examples: Sequence[Example],
        captions: Sequence[str],
        baseline: Sequence[str] | None = None,
        warnings: Sequence[str] = (),
        made_with: str = "",
    ) -> Scores:
        name = self._options.tokeniser
        if name == "auto":
            pairs = zip(examples, captions, strict=True)
            name = fitting_tokeniser(it.captions or (text,) for it, text in pairs)
        tokenise = TOKENISERS[name]

        def tokenised(images: Sequence[Example]) -> list[list[str]]:
            # The toolkit counts an empty reference like any other.
            return [[*map(tokenise, it.captions), *[""] * it.empty_captions] for it in images]

        documents = None if self._documents is None else tokenised(self._documents)
        has_references = any(it.captions for it in examples)
        references = References(tokenised(examples), documents) if has_references else None

        def measure(texts: Sequence[str]) -> list[Statistics]:
            against = self._measure(references, list(map(tokenise, texts))) if references else []
            return against + ([self._grounding(examples, texts)] if self._grounding else [])

        predicted, measured = list(map(tokenise, captions)), measure(captions)
        comparison = {} if baseline is None else compare(measured, measure(baseline))
        seen = {tokenise(text) for it in self._training for text in it.captions}
        frequencies = "refs" if documents is None else _fingerprint(documents)
        cautions = _cautions(
            examples, predicted, len(documents or examples) if references else None
        )
        signature = f"cutline:{VERSION}|tok:{name}"
        signature += (
            f"|refs:{_fingerprint(references.images)}|df:{frequencies}" if references else ""
        )
        signature += f"|grounding:{self._grounding.name}" if self._grounding else ""
        return Scores(
            images=len(examples),
            scores=_in_order(corpus_scores(measured)),
            signature=signature + made_with,
            intervals=_in_order(intervals(measured)) if len(examples) > 1 else {},
            captions=_variety(predicted, seen),
            comparison=_in_order(comparison),
            warnings=(*self._warnings, *warnings, *cautions),
            per_image=_per_image(examples, captions, measured),
        )

    def _measure(self, references: References, captions: list[str]) -> list[Statistics]:
        limit = self._options.time_limit
        from_jars = [measure(captions, references.images, limit) for measure in self._jars]
        invented = [invention(captions, references.images)] if self._grounding else []
        return references.measure(captions) + from_jars + invented


def rows_left_out(corpus: Corpus) -> list[str]:
    """One warning, if there are any."""
    rows = [str(it) for it in corpus.problems if it.kind == "malformed row"]
    return [f"{rows[0]}; {len(rows) - 1:,} more rows were left out"] if rows[1:] else rows


def scoring_inputs(options: ScoreOptions | None) -> Iterator[Path]:
    if options is not None:
        training = options.training
        listed = [training] if isinstance(training, str | os.PathLike | Mapping) else training
        yield from files_read([options.frequencies, *listed])


def _training_examples(
    corpus: Corpus, sources: CaptionSource | Sequence[CaptionSource], decoding: Decoding
) -> list[Example]:
    """The named sets' training splits (all of a set without splits), or else the corpus's own."""
    if not sources:
        return [it for it in corpus.examples if it.split == "train"] if corpus.own_split else []
    if isinstance(sources, str | os.PathLike | Mapping):
        sources = [sources]
    corpora = (read_captions(source, decoding=decoding) for source in sources)
    return [it for own in corpora for it in own.split("train" if own.own_split else "all")]


def _in_order(by_metric: dict[str, Any]) -> dict[str, Any]:
    return {name: by_metric[name] for name in LABELS if name in by_metric}


def _fingerprint(images: Sequence[Sequence[str]]) -> str:
    """Images, captions, and a hash of the tokens that neither ids, order nor layout change."""
    text = "\n".join(sorted("\t".join(sorted(captions)) for captions in images))
    digest = hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:8]
    return f"{len(images)}/{sum(map(len, images))}/{digest}"


def _variety(captions: Sequence[str], seen: set[str]) -> dict[str, float | None]:
    words = [word for caption in captions for word in caption.split()]
    novel = sum(caption not in seen for caption in captions)
    return {
        "mean_length": len(words) / len(captions),
        "vocabulary": len(set(words)),
        "distinct": 100 * len(set(captions)) / len(captions),
        "novel": 100 * novel / len(captions) if seen else None,
    }


def _cautions(
    examples: Sequence[Example], predicted: Sequence[str], documents: int | None
) -> list[str]:
    cautions = []
    if documents is not None and documents < _FEW_DOCUMENTS:
        verdict = "one image is always 0" if documents == 1 else f"{documents} images is noisy"
        cautions.append(
            f"CIDEr of {verdict}, since it weighs words by how few images have them; "
            "--frequencies takes the weights from a larger set"
        )
    if empty := [it.id for it, caption in zip(examples, predicted, strict=True) if not caption]:
        cautions.append(f"{len(empty):,} empty predictions match nothing ({some_of(empty)})")
    if hollow := [it.id for it in examples if it.empty_captions]:
        cautions.append(
            f"{len(hollow):,} images have an empty reference, which counts, as in the COCO toolkit "
            f"({some_of(hollow)})"
        )
    return cautions


def _per_image(
    examples: Sequence[Example], captions: Sequence[str], measured: Sequence[Statistics]
) -> tuple[ImageScore, ...]:
    columns = {name: values.tolist() for name, values in _in_order(image_scores(measured)).items()}
    return tuple(
        ImageScore(it.id, it.name, text, it.captions, dict(zip(columns, row, strict=True)))
        for it, text, *row in zip(examples, captions, *columns.values(), strict=True)
    )
