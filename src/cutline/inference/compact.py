"""The engine of cutline's own models: one or an ensemble, on ONNX Runtime or on torch."""

import threading
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, Self

import numpy as np

from cutline.errors import ImageError
from cutline.images import Pixels, load_pixels
from cutline.inference.confidence import Confidence, mean_probability
from cutline.inference.engine import About, Caption, Pace, Source
from cutline.inference.onnx import Array, OnnxDecoder
from cutline.inference.onnx_encoder import OnnxEncoder
from cutline.machine import usable_cores
from cutline.model.decoders import DECODERS
from cutline.model.folder import ModelFolder
from cutline.options import SearchOptions, Speed
from cutline.search import Hypothesis, State, Step
from cutline.search.beam import ensemble, search
from cutline.search.plan import Plan
from cutline.search.rules import Spelling
from cutline.search.word_details import Word, retrace

_SEARCH_BATCH = 16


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
    @property
    def step(self) -> Step: ...

    def start(self, features: Array, embedding: Array) -> State: ...


class Networks:
    """The models' encoders and decoders, opened when they are first needed."""

    def __init__(
        self,
        models: Sequence[ModelFolder],
        open_encoder: Callable[[ModelFolder, bool], _Encoder],
        open_decoder: Callable[[ModelFolder], _Decoder],
        workers: int,
    ) -> None:
        self.models, self.workers, self._lock = models, workers, threading.Lock()
        self._open_encoder, self._open_decoder = open_encoder, open_decoder
        self.encoders: list[_Encoder] = []
        self.decoders: list[tuple[int, _Decoder]] = []
        """Each with its encoder's place: models that share an encoder share its work."""

    def open(self, alone: bool) -> None:
        with self._lock:
            if self.decoders:
                return
            encoders = [(model.manifest.encoder, model.manifest.exported) for model in self.models]
            distinct = dict(zip(encoders, self.models, strict=True))
            with ThreadPoolExecutor(1) as beside:  # Opening is much of one picture's time.
                decoders = beside.map(self._open_decoder, self.models)
                self.encoders = [self._open_encoder(model, alone) for model in distinct.values()]
                self.spelling = Spelling(self.models[0].vocabulary)
                self.confidence = Confidence.of(self.models[0])
                self.decoders = list(
                    zip(map(list(distinct).index, encoders), decoders, strict=True)
                )


@dataclass(frozen=True)
class CompactEngine:
    networks: Networks
    speed: Speed
    plan: Plan

    @classmethod
    def of(cls, networks: Networks, speed: Speed) -> Self:
        first = networks.models[0]
        return cls(networks, speed, Plan.settle(first.manifest.recipe, first.vocabulary))

    @classmethod
    def on_onnx(cls, models: Sequence[ModelFolder], speed: Speed) -> Self:
        def open_encoder(model: ModelFolder, alone: bool) -> OnnxEncoder:
            return OnnxEncoder.of(model, speed, alone)

        for model in models:
            model.check_has_graphs()
        return cls.of(Networks(models, open_encoder, OnnxDecoder, usable_cores()), speed)

    @property
    def about(self) -> About:
        return About.of(self.networks.models)

    def settled(self, beam: int | None, search: SearchOptions | None) -> Self:
        first = self.networks.models[0]
        plan = Plan.settle(first.manifest.recipe, first.vocabulary, beam, search)
        return replace(self, plan=plan)

    def mark(self) -> str:
        return " + ".join(f"{model.name} {model.digest()}" for model in self.networks.models)

    def identity(self) -> dict[str, object]:
        # Only what differs from the default, so that journals without these keys still continue.
        search = {key: it for key, it in asdict(self.plan).items() if it or key != "whole_words"}
        identity = {"models": [model.digest() for model in self.networks.models], "search": search}
        asked = {key: getattr(self.speed, key) for key in ("precision", "fast")}
        return identity | {key: it for key, it in asked.items() if it != getattr(Speed, key)}

    def signature(self) -> str:
        self.open()
        models = self.networks.models
        precision = "+".join(sorted({encoder.precision for encoder in self.networks.encoders}))
        parts = [self.plan.signature(), f"precision:{precision}"]
        exports = [model.manifest.exported for model in models]
        if self.speed.fast or any(export and export.fast for export in exports):
            parts.append("fast")
        if len(models) > 1:
            parts.append(f"ensemble:{len(models)}")
        return "|".join(parts)

    def open(self, alone: bool = False) -> Pace:
        self.networks.open(alone)
        together = max(encoder.batch for encoder in self.networks.encoders)
        return Pace(self.networks.workers, together, _SEARCH_BATCH)

    def prepare(self, sources: Sequence[Source], alone: bool = False) -> list[Encoded | ImageError]:
        read = [self._read(source) for source in sources]
        good = [it for it in read if not isinstance(it, ImageError)]
        outputs = [
            zip(*encoder.encode(np.stack([it[encoder.size] for it in good]), alone), strict=True)
            for encoder in (self.networks.encoders if good else ())
        ]
        return [
            pixels
            if isinstance(pixels, ImageError)
            else Encoded(
                source.name, zlib.crc32(pixels[min(pixels)].tobytes()), list(map(next, outputs))
            )
            for source, pixels in zip(sources, read, strict=True)
        ]

    def caption(self, prepared: Sequence[Encoded | ImageError]) -> list[Caption | ImageError]:
        good = [it for it in prepared if isinstance(it, Encoded)]
        found = iter(self._search(good, self.plan) if good else ())
        return [self._worded(next(found), it) if isinstance(it, Encoded) else it for it in prepared]

    def words_of(self, prepared: Encoded, runners_up: int = 0) -> tuple[Caption, list[Word]]:
        """The caption, and where the first model looked for each of its words."""
        plan = replace(self.plan, results=self.plan.width) if runners_up else self.plan
        (found,), (at, decoder) = self._search([prepared], plan), self.networks.decoders[0]
        state = decoder.start(*(part[None] for part in prepared.outputs[at]))
        spelling, symbols = self.networks.spelling, found[0].symbols
        family = DECODERS.get(self.networks.models[0].manifest.recipe.decoder.kind)
        attends_ahead = family is not None and family.attends_ahead
        words = retrace(decoder.step, state, spelling, symbols, attends_ahead, runners_up)
        return self._worded(found, prepared), words

    def _read(self, source: Source) -> dict[int, Pixels] | ImageError:
        """At each size that an encoder takes."""
        if isinstance(source.image, ImageError):
            return source.image
        try:
            sizes, called = {it.size for it in self.networks.encoders}, source.called or source.name
            return {
                size: load_pixels(source.image, size, called, source.most_pixels) for size in sizes
            }
        except ImageError as error:
            return error

    def _search(self, batch: Sequence[Encoded], plan: Plan) -> list[list[Hypothesis]]:
        states = [
            decoder.start(*map(np.stack, zip(*(it.outputs[at] for it in batch), strict=True)))
            for at, decoder in self.networks.decoders
        ]
        step, state = ensemble([decoder.step for _, decoder in self.networks.decoders], states)
        seeds = [it.seed for it in batch] if plan.temperature is not None else []
        return search(step, state, self.networks.spelling, plan, seeds)

    def _worded(self, found: Sequence[Hypothesis], picture: Encoded) -> Caption:
        decode, trust = self.networks.spelling.vocabulary.decode, mean_probability
        if self.networks.confidence is not None:
            (distance,) = self.networks.confidence.distances(picture.outputs[0][1][None])
            trust = partial(self.networks.confidence.in_caption, distance=float(distance))
        best, *others = (
            Caption(
                decode(it.symbols).strip(), it.log_probability, picture.name, confidence=trust(it)
            )
            for it in found
        )
        return replace(best, alternatives=tuple(others))
