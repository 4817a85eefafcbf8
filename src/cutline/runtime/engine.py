"""From pictures to captions, with one model or an ensemble, on either backend.

Worker threads each read and encode a picture of their own, and search a batch when one is ready.
So every core always has work, and none waits for another in the middle of a layer.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, Protocol

import numpy as np

from cutline.errors import ImageError
from cutline.images import ImageInput, Pixels, load_pixels
from cutline.parallel import Workers
from cutline.processor import usable_cores
from cutline.runtime.confidence import Confidence, mean_probability
from cutline.runtime.decoder import OnnxDecoder
from cutline.runtime.encoder import OnnxEncoder
from cutline.runtime.folder import ModelFolder
from cutline.runtime.sessions import Array
from cutline.runtime.speed import Speed
from cutline.search.beam import Hypothesis, search
from cutline.search.ensemble import ensemble
from cutline.search.plan import Plan
from cutline.search.retracing import Word, retrace
from cutline.search.spelling import Spelling
from cutline.search.state import State, Step
from cutline.text.sentences import as_sentence

SEARCH_BATCH = 16


@dataclass(frozen=True)
class Caption:
    text: str
    score: float
    """The natural logarithm of the probability that the model gives this caption."""
    file_name: str | None = None
    """The picture's path as it was given, if it was given by path."""
    alternatives: tuple["Caption", ...] = ()
    """The runners-up, or the further samples, where `n_best` asks for them."""
    confidence: float = 0.0
    """From 0 to 1: the share of its words, weighed by their rarity, that people would use too."""

    @property
    def sentence(self) -> str:
        """The text with a capital and a full stop, as its script has them."""
        return as_sentence(self.text)


class Source(NamedTuple):
    image: ImageInput | ImageError
    """Another thread reads it, later. An error takes its turn among the results."""
    name: str | None
    called: str | None = None
    """By errors, where that isn't `name`."""
    most_pixels: int | None = None


class Encoded(NamedTuple):
    name: str | None
    seed: int
    """A picture's samples follow from its pixels, wherever it comes in a collection."""
    outputs: list[tuple[Array, Array]]
    """Each distinct encoder's features and embedding."""


class _Encoder(Protocol):
    size: int
    batch: int
    precision: str

    def encode(self, pixels: Pixels, alone: bool = False) -> tuple[Array, Array]: ...


class _Decoder(Protocol):
    attends_ahead: bool

    @property
    def step(self) -> Step: ...

    def start(self, features: Array, embedding: Array) -> State: ...


class Engine:
    def __init__(
        self,
        models: Sequence[ModelFolder],
        open_encoder: Callable[[ModelFolder], _Encoder],
        open_decoder: Callable[[ModelFolder], _Decoder],
        workers: int,
    ) -> None:
        # Models that share an encoder share its work.
        encoders = [(model.manifest.encoder, model.manifest.exported) for model in models]
        distinct = dict(zip(encoders, models, strict=True))
        places = list(map(list(distinct).index, encoders))
        with ThreadPoolExecutor(1) as beside:  # Opening is a good part of captioning one picture.
            decoders = beside.map(open_decoder, models)
            self._encoders = [open_encoder(model) for model in distinct.values()]
            self._spelling, self._workers = Spelling(models[0].vocabulary), workers
            self._confidence = Confidence.of(models[0])
            self._decoders = list(zip(places, decoders, strict=True))

    @classmethod
    def on_onnx(cls, models: Sequence[ModelFolder], speed: Speed, alone: bool = False) -> "Engine":
        """`alone` if it is likely to be given one picture at a time."""
        for model in models:
            model.check_has_graphs()
        return cls(models, lambda it: OnnxEncoder.of(it, speed, alone), OnnxDecoder, usable_cores())

    @property
    def precision(self) -> str:
        return "+".join(sorted({encoder.precision for encoder in self._encoders}))

    def stream(self, sources: Iterable[Source], plan: Plan) -> Iterator[Caption | ImageError]:
        """One result for each source, in order."""
        waiting = iter(sources)
        if len(first := list(islice(waiting, 2))) < 2:
            yield from self.caption(self.encode(first, alone=True), plan)
            return
        together = max(encoder.batch for encoder in self._encoders)
        with Workers(self._workers) as workers:
            encoded = workers.map_batches(self.encode, chain(first, waiting), together)
            yield from workers.map_batches(partial(self.caption, plan=plan), encoded, SEARCH_BATCH)

    def encode(self, sources: Sequence[Source], alone: bool = False) -> list[Encoded | ImageError]:
        read = [self._read(source) for source in sources]
        good = [it for it in read if not isinstance(it, ImageError)]
        outputs = [
            zip(*encoder.encode(np.stack([it[encoder.size] for it in good]), alone), strict=True)
            for encoder in (self._encoders if good else ())
        ]
        return [
            pixels
            if isinstance(pixels, ImageError)
            else Encoded(
                source.name, zlib.crc32(pixels[min(pixels)].tobytes()), list(map(next, outputs))
            )
            for source, pixels in zip(sources, read, strict=True)
        ]

    def caption(
        self, batch: Sequence[Encoded | ImageError], plan: Plan
    ) -> list[Caption | ImageError]:
        good = [it for it in batch if isinstance(it, Encoded)]
        found = iter(self._search(good, plan) if good else ())
        return [self._worded(next(found), it) if isinstance(it, Encoded) else it for it in batch]

    def words_of(
        self, picture: Encoded, plan: Plan, runners_up: int = 0
    ) -> tuple[Caption, list[Word]]:
        """The caption, and where the first model looked for each of its words."""
        (found,), (at, decoder) = self._search([picture], plan), self._decoders[0]
        state = decoder.start(*(part[None] for part in picture.outputs[at]))
        vocabulary, symbols = self._spelling.vocabulary, found[0].symbols
        words = retrace(decoder.step, state, vocabulary, symbols, decoder.attends_ahead, runners_up)
        return self._worded(found, picture), words

    def _read(self, source: Source) -> dict[int, Pixels] | ImageError:
        """At each size that an encoder takes."""
        if isinstance(source.image, ImageError):
            return source.image
        try:
            sizes, called = {it.size for it in self._encoders}, source.called or source.name
            return {
                size: load_pixels(source.image, size, called, source.most_pixels) for size in sizes
            }
        except ImageError as error:
            return error

    def _search(self, batch: Sequence[Encoded], plan: Plan) -> list[list[Hypothesis]]:
        states = [
            decoder.start(*map(np.stack, zip(*(it.outputs[at] for it in batch), strict=True)))
            for at, decoder in self._decoders
        ]
        step, state = ensemble([decoder.step for _, decoder in self._decoders], states)
        seeds = [it.seed for it in batch] if plan.temperature is not None else []
        return search(step, state, self._spelling, plan, seeds)

    def _worded(self, found: Sequence[Hypothesis], picture: Encoded) -> Caption:
        decode, trust = self._spelling.vocabulary.decode, mean_probability
        if self._confidence is not None:
            (distance,) = self._confidence.distances(picture.outputs[0][1][None])
            trust = partial(self._confidence.in_caption, distance=float(distance))
        best, *others = (
            Caption(decode(it.symbols), it.log_probability, picture.name, confidence=trust(it))
            for it in found
        )
        return replace(best, alternatives=tuple(others))
