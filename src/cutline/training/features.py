"""Where a batch's features come from: the cache, or the encoder itself.

A frozen encoder sees each view of a picture once. Random crops and fine-tuning need the encoder for
every batch.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from itertools import chain, groupby, islice

import numpy as np
import torch
from torch import Tensor

from cutline.corpus.examples import Example
from cutline.corpus.pictures import content_of
from cutline.events import Listener, Notice, Progress
from cutline.images import Pixels
from cutline.inference.onnx import Array
from cutline.inference.onnx_encoder import OnnxEncoder, TracedEncoder
from cutline.machine import Workers, has_fast_int8, reading_threads
from cutline.model.encoders import vit_layout_of
from cutline.model.manifest import EncoderRecord
from cutline.networks.devices import has_matrix_unit, pinned, sent
from cutline.networks.encoder import Encoder
from cutline.networks.layers import GridPool
from cutline.networks.tracing import encoder_graph
from cutline.options import Speed
from cutline.recipe import TrainSettings
from cutline.training.distributed import Group
from cutline.training.feature_cache import (
    FeatureCache,
    View,
    drawn_view,
    is_learned_fast,
    number_of,
    views_to_cache,
)
from cutline.training.hardware import Hardware

_Read = tuple[View, bytes]
_Encoded = tuple[Tensor, Tensor, Tensor | None]
"""Features and embeddings on the device; and the embeddings on the host, if they were cached."""


class Encoding:
    def __init__(
        self, examples: Mapping[bytes, Example], encoder: Encoder, hardware: Hardware
    ) -> None:
        self._examples, self._hardware = examples, hardware
        self._encoder = encoder.to(hardware.device)
        self._batch = 8 if hardware.device.type == "cpu" else 64

    def live(self, views: Sequence[View]) -> tuple[Tensor, Tensor]:
        """On torch, with gradients if the encoder is being tuned."""
        features, embedding = map(
            torch.cat, zip(*self._on_torch(views, self._encoder), strict=True)
        )
        return features, embedding

    def frozen(
        self, views: Sequence[View], record: EncoderRecord, precision: str
    ) -> Iterator[tuple[Array, Array]]:
        """Each view's features and embedding."""
        for fast, alike in groupby(views, lambda view: view.fast):
            encoder = self._fast(record) if fast else self._on_onnx(record, precision)
            yield from self._through(encoder, list(alike))

    @torch.no_grad()  # After fine-tuning, the tuned parameters still ask for gradients.
    def _through(
        self, encoder: OnnxEncoder | None, views: Sequence[View]
    ) -> Iterator[tuple[Array, Array]]:
        if encoder is None:
            for batch in self._on_torch(views, self._hastened()):
                yield from zip(*(it.half().cpu().numpy() for it in batch), strict=True)
            return

        def encode(read: _Read) -> tuple[Array, Array]:
            features, embedding = encoder.encode(np.stack([self._pixels(read, encoder.size)]))
            return features[0], embedding[0]

        with Workers(reading_threads()) as workers:
            yield from workers.map(encode, self._read(views))

    def _on_onnx(self, record: EncoderRecord, precision: str) -> OnnxEncoder | None:
        if self._hardware.device.type == "cpu" and precision in ("int8", "float32"):
            speed = Speed("auto" if precision == "int8" else "fp32", device="cpu")
            with suppress(Exception):  # An encoder that can't be exported can still be trained on.
                return OnnxEncoder.from_traced(self._traced(record), speed)
        return None

    def _fast(self, record: EncoderRecord) -> OnnxEncoder:
        return OnnxEncoder.from_traced(self._traced(record), Speed(fast=True, device="cpu"))

    def _traced(self, record: EncoderRecord) -> TracedEncoder:
        graph, keys = encoder_graph(self._encoder), self._encoder.file_keys

        def weights() -> dict[str, Array]:
            own = self._encoder.backbone.network.state_dict()
            named = {name: own[name].float().cpu().contiguous().numpy() for name in keys}
            return named | {key: named[name] for name, key in keys.items()}

        return TracedEncoder(record.name, record, graph.content, graph.weights, weights)

    def _hastened(self) -> Encoder:
        if self._hardware.precision != "bfloat16":
            return self._encoder
        encoder = deepcopy(self._encoder).requires_grad_(False)
        encoder.backbone.hasten()
        return encoder

    def _on_torch(self, views: Sequence[View], encoder: Encoder) -> Iterator[tuple[Tensor, Tensor]]:
        size = self._encoder.record.preprocessing.size
        with Workers(reading_threads()) as workers:
            pixels = workers.map(lambda read: self._pixels(read, size), self._read(views))
            while batch := list(islice(pixels, self._batch)):
                with self._hardware.autocast():
                    on_device = sent(torch.from_numpy(np.stack(batch)), self._hardware.device)
                    encoded = encoder(on_device)
                yield encoded

    def _read(self, views: Iterable[View]) -> Iterator[_Read]:
        """On the calling thread, since archives are read in turn."""
        return ((view, content_of(self._examples[view.key])) for view in views)

    def _pixels(self, read: _Read, size: int) -> Pixels:
        (view, content), crop = read, self._encoder.record.preprocessing.crop
        return view.pixels(self._examples[view.key], content, size, crop)


class Features:
    def __init__(
        self,
        encoding: Encoding,
        cache: FeatureCache,
        pool: GridPool,
        augment: str,
        hardware: Hardware,
        group: Group,
        fast_share: float = 0.0,
    ) -> None:
        self._encoding, self._cache, self._augment = encoding, cache, augment
        self._pool, self._hardware, self._group = pool.to(hardware.device), hardware, group
        self._fast_share, self._is_frozen = fast_share, False
        self._reader = ThreadPoolExecutor(1, "cutline-features") if _reads_ahead(hardware) else None
        self._ahead: dict[tuple[View, ...], Future[list[Tensor]]] = {}

    def freeze(
        self, weights: str, train: Iterable[bytes], validation: Iterable[bytes], listener: Listener
    ) -> None:
        """Cache what can be, for an encoder whose weights have this hash and will keep it."""
        self._ahead.clear()
        if weights != self._cache.encoder.sha256:
            tuned = self._cache.encoder.model_copy(update={"sha256": weights})
            self._cache = FeatureCache(tuned, self._cache.precision)
        cache, group = self._cache, self._group
        to_learn = chain.from_iterable(views_to_cache(key, self._augment) for key in train)
        wanted = dict.fromkeys(chain(map(self._as_cached, to_learn), map(View, validation)))
        missing = sorted(wanted, key=lambda view: view.fast)
        # First as if all the machines shared one cache; then each makes up what it still lacks.
        for rank, size in ((group.rank, group.size), (group.local_rank, group.local_size)):
            if missing := cache.lacking(missing):
                where = f"{cache.reserve(len(missing)) / 1e6:,.0f} MB in {cache.folder}"
                listener(Notice(f"Encoding {len(missing):,} pictures, once: {where}"))
            group.gathered(None)  # So that all count before any adds.
            own = [view for view in missing if number_of(view.key) % size == rank]
            cache.add(self._encoded(own, listener))
            group.gathered(None)
        cache.lacking(missing)
        self._is_frozen = True

    def thaw(self) -> None:
        self._is_frozen = False

    def read_ahead(self, keys: Sequence[bytes], seed: Sequence[int]) -> None:
        """Begin to read, on another thread, what `to_learn_from` will take from the cache."""
        if self._reader and self._learns_from_cache():
            views = self._drawn(keys, seed)
            self._ahead[tuple(views)] = self._reader.submit(self._stored, views)

    def to_learn_from(self, keys: Sequence[bytes], seed: Sequence[int]) -> _Encoded:
        return self._of(self._drawn(keys, seed), self._learns_from_cache())

    def _learns_from_cache(self) -> bool:
        return self._is_frozen and self._augment != "crop-flip"

    def _drawn(self, keys: Sequence[bytes], seed: Sequence[int]) -> list[View]:
        preprocessing = self._cache.encoder.preprocessing
        views = [drawn_view(key, seed, self._augment, preprocessing) for key in keys]
        return list(map(self._as_cached, views)) if self._learns_from_cache() else views

    def seen_whole(self, keys: Sequence[bytes]) -> list[bytes]:
        """Those that aren't learned as `--fast` sees them, unless that is all."""
        return [key for key in keys if not is_learned_fast(key, self._fast_share)] or list(keys)

    def _as_cached(self, view: View) -> View:
        return view._replace(fast=is_learned_fast(view.key, self._fast_share))

    @torch.no_grad()
    def to_validate_on(self, keys: Sequence[bytes]) -> tuple[Tensor, Tensor]:
        return self._of([View(key) for key in keys], self._is_frozen)[:2]

    def has_cached(self, keys: Sequence[bytes]) -> bool:
        return self._is_frozen and all(key in self._cache for key in keys)

    @torch.no_grad()
    def embeddings(self, keys: Sequence[bytes]) -> Array:
        if self.has_cached(keys):
            return self._cache.read(keys)[1]
        return self._encoding.live([View(key) for key in keys])[1].float().cpu().numpy()

    def _of(self, views: Sequence[View], are_cached: bool) -> _Encoded:
        if are_cached:
            ahead = self._ahead.pop(tuple(views), None)
            stored = ahead.result() if ahead else self._stored(views)
            features, embedding = (sent(it, self._hardware.device) for it in stored)
        else:
            features, embedding = self._encoding.live(views)
        return self._pool(features.float()), embedding.float(), stored[1] if are_cached else None

    def _stored(self, views: Sequence[View]) -> list[Tensor]:
        device = self._pool.matrix.device  # With its number: on a new thread, `cuda` is the first.
        arrays = self._cache.read([view.cache_key for view in views])
        return [pinned(torch.from_numpy(it), device) for it in arrays]

    def _encoded(
        self, views: Sequence[View], listener: Listener
    ) -> Iterator[tuple[bytes, Array, Array]]:
        if not views:
            return
        listener(Progress("Encoding", 0, len(views), "pictures"))
        outputs = self._encoding.frozen(views, self._cache.encoder, self._cache.precision)
        for done, (view, output) in enumerate(zip(views, outputs, strict=True), start=1):
            yield view.cache_key, *output
            listener(Progress("Encoding", done, len(views), "pictures"))


def _reads_ahead(hardware: Hardware) -> bool:
    """On a CPU the reader would take a core from one of torch's threads, and all would wait."""
    return hardware.device.type != "cpu"


def frozen_precision(encoder: Encoder, settings: TrainSettings, hardware: Hardware) -> str:
    """What the cached features are computed in."""
    is_rebuilt = vit_layout_of(encoder.file_keys) is not None
    is_ours_to_choose = settings.precision == "auto" and hardware.device.type == "cpu"
    if hardware.precision == "bfloat16" and has_matrix_unit():
        return hardware.precision
    return "int8" if is_ours_to_choose and is_rebuilt and has_fast_int8() else hardware.precision
