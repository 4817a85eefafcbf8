"""The engine of cutline's own models: one or an ensemble, on ONNX Runtime or on torch."""

import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, Self, cast

import numpy as np

from cutline.errors import CutlineError, ImageError
from cutline.images import Pixels, load_pixels
from cutline.inference.engine import About, Caption, Pace, Source
from cutline.inference.onnx import Array, OnnxDecoder
from cutline.inference.onnx_encoder import OnnxEncoder
from cutline.inference.placement import place
from cutline.inference.wording import (
    Said,
    Sight,
    Wording,
    filled_words,
    plain_words,
    reworded_words,
)
from cutline.machine import usable_cores
from cutline.model.decoders import DECODERS
from cutline.model.folder import ModelFolder
from cutline.names.pointer import with_names
from cutline.options import Device, SearchOptions, Speed
from cutline.search import Hypothesis, State, Step
from cutline.search.beam import ensemble, search
from cutline.search.plan import Plan
from cutline.search.rules import Spelling
from cutline.search.word_details import Word, retrace

_SEARCH_BATCH, _GPU_SEARCH_BATCH = 16, 64


class Encoded(NamedTuple):
    name: str | None
    seed: int
    """A picture's samples follow from its pixels, wherever it comes in a collection."""
    outputs: list[tuple[Array, Array]]
    """Each distinct encoder's features and embedding."""
    sight: Sight = Sight(None, 0.0)
    """Filled in for a whole batch, before it is searched."""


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
        open_encoder: Callable[[ModelFolder, str, bool], _Encoder],
        open_decoder: Callable[[ModelFolder, str], _Decoder],
        on_a_device: Callable[[Callable[[str], None]], None],
        workers: int,
    ) -> None:
        """`on_a_device` calls what it is given with a device, and may try another if that fails."""
        self.models, self.workers, self._lock = models, workers, threading.Lock()
        self._open_encoder, self._open_decoder = open_encoder, open_decoder
        self._on_a_device = on_a_device
        self.encoders: list[_Encoder] = []
        self.decoders: list[tuple[int, _Decoder]] = []
        """Each with its encoder's place: models that share an encoder share its work."""

    def open(self, alone: bool) -> None:
        with self._lock:
            if not self.decoders:
                self._on_a_device(partial(self._open_on, alone=alone))

    def _open_on(self, device: str, alone: bool) -> None:
        encoders = [(model.manifest.encoder, model.manifest.exported) for model in self.models]
        distinct = dict(zip(encoders, self.models, strict=True))
        with ThreadPoolExecutor(1) as beside:  # Opening is much of one picture's time.
            decoders: Iterable[_Decoder] = beside.map(
                lambda it: self._open_decoder(it, device), self.models
            )
            wording = beside.submit(Wording.of, self.models[0])
            if device != "cpu":  # A GPU that fails shows it before an encoder is prepared for it.
                decoders = list(decoders)
            self.encoders = [self._open_encoder(it, device, alone) for it in distinct.values()]
            self.device, self.spelling = device, Spelling(self.models[0].vocabulary)
            self.wording = wording.result()
            self.decoders = list(zip(map(list(distinct).index, encoders), decoders, strict=True))


@dataclass(frozen=True)
class CompactEngine:
    networks: Networks
    speed: Speed
    plan: Plan
    keywords: int = 0

    @classmethod
    def of(cls, networks: Networks, speed: Speed) -> Self:
        first = networks.models[0]
        return cls(networks, speed, Plan.settle(first.manifest.recipe, first.vocabulary))

    @classmethod
    def on_onnx(cls, models: Sequence[ModelFolder], speed: Speed) -> Self:
        def open_encoder(model: ModelFolder, device: str, alone: bool) -> OnnxEncoder:
            return OnnxEncoder.of(model, replace(speed, device=cast(Device, device)), alone)

        for model in models:
            model.check_has_graphs()
        placed = partial(place, models, speed)
        return cls.of(Networks(models, open_encoder, OnnxDecoder, placed, usable_cores()), speed)

    @property
    def about(self) -> About:
        return About.of(self.networks.models)

    def settled(self, beam: int | None, search: SearchOptions | None) -> Self:
        first = self.networks.models[0]
        plan = Plan.settle(first.manifest.recipe, first.vocabulary, beam, search)
        return replace(self, plan=plan)

    def with_keywords(self, count: int) -> Self:
        if not self.about.has_keywords:
            raise CutlineError(
                f"--keywords: {self.about.name} has no names to choose from; the default model has"
            )
        return replace(self, keywords=count)

    def embedding_of(self, prepared: Encoded) -> Array:
        return prepared.outputs[0][1].astype(np.float32)

    def mark(self) -> str:
        return " + ".join(f"{model.name} {model.digest()}" for model in self.networks.models)

    def identity(self) -> dict[str, object]:
        # Only what differs from the default, so that journals without these keys still continue.
        search = {key: it for key, it in asdict(self.plan).items() if it or key != "whole_words"}
        identity: dict[str, object] = {
            "models": [model.digest() for model in self.networks.models],
            "search": search,
        }
        if self.keywords:
            identity |= {"keywords": self.keywords}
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
        searched = _GPU_SEARCH_BATCH if self.networks.device == "cuda" else _SEARCH_BATCH
        return Pace(self.networks.workers, together, searched)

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
            else Encoded(source.name, _seed_of(pixels), list(map(next, outputs)))
            for source, pixels in zip(sources, read, strict=True)
        ]

    def caption(self, prepared: Sequence[Encoded | ImageError]) -> list[Caption | ImageError]:
        good = [it for it in prepared if isinstance(it, Encoded)]
        good = self._with_sights(good) if good else []
        found = zip(self._search(good, self.plan) if good else (), good, strict=True)
        return [
            self._worded(*next(found), self.plan).caption if isinstance(it, Encoded) else it
            for it in prepared
        ]

    def words_of(self, prepared: Encoded, runners_up: int = 0) -> tuple[Caption, list[Word]]:
        """The caption, and where the first model looked for each of its words."""
        plan = replace(self.plan, results=self.plan.width) if runners_up else self.plan
        (prepared,) = self._with_sights([prepared])
        said = self._worded(self._search([prepared], plan)[0], prepared, plan)
        caption, best = said.caption, said.hypothesis
        if best is None:
            return caption, plain_words(caption)
        networks, (_, decoder) = self.networks, self.networks.decoders[0]
        family = DECODERS.get(networks.models[0].manifest.recipe.decoder.kind)
        attends_ahead = family is not None and family.attends_ahead
        state, spelling = self._started(0, [prepared]), networks.spelling
        words = retrace(decoder.step, state, spelling, best.symbols, attends_ahead, runners_up)
        words = filled_words(words, networks.wording.name_in(best, prepared.sight))
        return caption, reworded_words(words, said.replaced)

    def _with_sights(self, batch: Sequence[Encoded]) -> list[Encoded]:
        embeddings = np.stack([it.outputs[0][1] for it in batch])
        sights = self.networks.wording.sights_of(embeddings, self.keywords)
        return [it._replace(sight=sight) for it, sight in zip(batch, sights, strict=True)]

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
        states = [self._started(at, batch) for at in range(len(self.networks.decoders))]
        step, state = ensemble([decoder.step for _, decoder in self.networks.decoders], states)
        seeds = [it.seed for it in batch] if plan.temperature is not None else []
        if self.networks.wording.chooses(plan):
            plan = replace(plan, results=plan.width)
        return search(step, state, self.networks.spelling, plan, seeds)

    def _started(self, model: int, batch: Sequence[Encoded]) -> State:
        at, decoder = self.networks.decoders[model]
        features, embedding = map(np.stack, zip(*(it.outputs[at] for it in batch), strict=True))
        if self.networks.wording.points:
            embedding = with_names(
                embedding, [it.sight.finding for it in batch if it.sight.finding]
            )
        return decoder.start(features, embedding)

    def _worded(self, found: Sequence[Hypothesis], picture: Encoded, plan: Plan) -> Said:
        said = self.networks.wording.ranked(found, picture.sight, plan, self.keywords)
        best, *others = (replace(it.caption, file_name=picture.name) for it in said)
        return said[0]._replace(caption=replace(best, alternatives=tuple(others)))


def _seed_of(by_size: dict[int, Pixels]) -> int:
    return zlib.crc32(by_size[min(by_size)].tobytes())
