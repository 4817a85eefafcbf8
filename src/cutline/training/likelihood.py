"""What training minimises. The usual objective is COMIC's equation 11."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from cutline.names.finding import Finding
from cutline.networks.decoder import Decoder
from cutline.networks.devices import sent
from cutline.recipe import TrainSettings
from cutline.training.data import Sample, pack_captions
from cutline.training.hardware import Hardware


class Part(NamedTuple):
    """What one process takes of a batch in one pass."""

    samples: Sequence[Sample]
    features: Tensor
    embedding: Tensor
    batch: Sequence[Sample]
    seed: int
    """The same for all the batch's parts."""
    findings: Sequence[Finding | None] = ()
    """What each sample's pointer stands for, if the decoder has one."""
    embedding_on_host: Tensor | None = None
    """If it came from there, so that reading it needn't wait for a GPU."""


Share = Tensor | float
"""A number to report. One that a GPU computes stays there until the update needs it."""


class Objective(Protocol):
    def __call__(self, part: Part) -> tuple[Tensor, Share]:
        """The part's share of what to differentiate, and of what to report.

        The shares of a batch add up to the same, however it is split.
        """


class Likelihood:
    """A mean over symbols, and the doubly stochastic penalty, a mean over captions."""

    def __init__(self, decoder: Decoder, settings: TrainSettings, hardware: Hardware) -> None:
        self._decoder, self._settings, self._hardware = decoder, settings, hardware

    def __call__(self, part: Part) -> tuple[Tensor, Share]:
        own = [it.captions for it in part.samples]
        captions, places = pack_captions(own, self._hardware.device)
        with self._hardware.autocast():
            logits, coverage = self._decoder(part.features, part.embedding, captions)
        lengths = [len(symbols) - 1 for sample in part.batch for symbols in sample.captions]
        surprise = nn.functional.cross_entropy(
            logits.to(part.features.dtype), captions.targets, reduction="none",
            label_smoothing=self._settings.label_smoothing,
        )  # fmt: skip
        by_caption = [it.weight for it in part.samples for _ in it.captions]
        weights = sent(torch.tensor(by_caption, dtype=surprise.dtype), surprise.device)
        loss = (surprise * weights[places]).sum() / sum(lengths)
        if coverage is not None:
            penalties = (1 - coverage.to(part.features.dtype)).square().flatten(1).mean(dim=1)
            loss = loss + self._settings.attention_penalty * penalties.sum() / len(lengths)
        return loss, loss.detach()
