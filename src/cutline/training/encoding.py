"""Passing views through the encoder: on torch, or as captioning does where that is faster."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from cutline.corpus.checking import content_of
from cutline.corpus.model import Example
from cutline.export.graphs import encoder_graph
from cutline.images import Pixels
from cutline.networks.backbones.dinov2 import Dinov2
from cutline.networks.encoders import Encoder
from cutline.parallel import Workers
from cutline.processor import has_fast_int8
from cutline.runtime.encoder import OnnxEncoder
from cutline.runtime.manifest import EncoderRecord
from cutline.runtime.preparing import TracedEncoder
from cutline.runtime.sessions import Array
from cutline.runtime.speed import Speed
from cutline.settings import TrainSettings
from cutline.training.hardware import Hardware
from cutline.training.views import View

_Read = tuple[View, bytes]


def frozen_precision(encoder: Encoder, settings: TrainSettings, hardware: Hardware) -> str:
    """What the cached features are computed in."""
    is_dinov2 = isinstance(encoder.backbone, Dinov2)
    is_ours_to_choose = settings.precision == "auto" and hardware.device.type == "cpu"
    return "int8" if is_ours_to_choose and is_dinov2 and has_fast_int8() else hardware.precision


class Encoding:
    def __init__(
        self, examples: Mapping[bytes, Example], encoder: Encoder, hardware: Hardware
    ) -> None:
        self._examples, self._hardware = examples, hardware
        self._encoder = encoder.to(hardware.device)
        self._batch = 8 if hardware.device.type == "cpu" else 64

    def live(self, views: Sequence[View]) -> tuple[Tensor, Tensor]:
        """On torch, with gradients if the encoder is being tuned."""
        features, embedding = map(torch.cat, zip(*self._on_torch(views), strict=True))
        return features, embedding

    def frozen(
        self, views: Sequence[View], record: EncoderRecord, precision: str
    ) -> Iterator[tuple[Array, Array]]:
        """Each view's features and embedding."""
        if (encoder := self._on_onnx(record, precision)) is None:
            for batch in self._on_torch(views):
                yield from zip(*(it.detach().half().cpu().numpy() for it in batch), strict=True)
            return

        def encode(read: _Read) -> tuple[Array, Array]:
            features, embedding = encoder.encode(np.stack([self._pixels(read, encoder.size)]))
            return features[0], embedding[0]

        with Workers(torch.get_num_threads()) as workers:
            yield from workers.map(encode, self._read(views))

    def _on_onnx(self, record: EncoderRecord, precision: str) -> OnnxEncoder | None:
        if self._hardware.device.type == "cpu" and precision in ("int8", "float32"):
            speed = Speed("auto" if precision == "int8" else "fp32", device="cpu")
            with suppress(Exception):  # An encoder that can't be exported can still be trained on.
                return OnnxEncoder.from_traced(self._traced(record), speed)
        return None

    def _traced(self, record: EncoderRecord) -> TracedEncoder:
        graph, keys = encoder_graph(self._encoder), self._encoder.file_keys

        def weights() -> dict[str, Array]:
            own = self._encoder.backbone.network.state_dict()
            named = {name: own[name].float().cpu().contiguous().numpy() for name in keys}
            return named | {key: named[name] for name, key in keys.items()}

        return TracedEncoder(record.name, record, graph.content, graph.weights, weights)

    def _on_torch(self, views: Sequence[View]) -> Iterator[tuple[Tensor, Tensor]]:
        size = self._encoder.record.preprocessing.size
        with Workers(torch.get_num_threads()) as workers:
            pixels = workers.map(lambda read: self._pixels(read, size), self._read(views))
            while batch := list(islice(pixels, self._batch)):
                with self._hardware.autocast():
                    on_device = torch.from_numpy(np.stack(batch)).to(self._hardware.device)
                    encoded = self._encoder(on_device)
                yield encoded

    def _read(self, views: Iterable[View]) -> Iterator[_Read]:
        """On the calling thread, since archives are read in turn."""
        return ((view, content_of(self._examples[view.key])) for view in views)

    def _pixels(self, read: _Read, size: int) -> Pixels:
        (view, content), crop = read, self._encoder.record.preprocessing.crop
        return view.pixels(self._examples[view.key], content, size, crop)
