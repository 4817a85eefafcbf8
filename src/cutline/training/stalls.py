"""Keeping a run from learning no more than how common each symbol is, and noticing if it does."""

import math
from collections import Counter
from collections.abc import Sequence

import torch

from cutline.networks.comic import Comic
from cutline.networks.decoder import Decoder
from cutline.networks.layers import GridPool
from cutline.training.data import Keyed, Sample, spread
from cutline.training.feature_cache import View
from cutline.training.features import Encoding, Features
from cutline.training.likelihood import Objective, Part

CHECKED_AT_UPDATE = 300

_PICTURES = 32
_COUNTED_PICTURES = 2000
_STALLED_SHARE = 0.9


@torch.no_grad()
def balance_inputs(
    decoder: Decoder, pictures: Sequence[Keyed], encoding: Encoding, pool: GridPool
) -> None:
    """Of a new COMIC decoder, whose LSTM takes the encoder's output at whatever size it has."""
    if isinstance(decoder, Comic):
        features, embedding = encoding.live([View(key) for key, _ in spread(pictures, _PICTURES)])
        decoder.balance_inputs(pool(features.float().cpu()), embedding.cpu())


@torch.no_grad()
def is_stalled(
    decoder: Decoder, surprise: Objective, samples: Sequence[Sample], features: Features
) -> bool:
    """Whether it predicts some training captions hardly better than the symbols' frequencies do.

    `surprise` is the plain cross-entropy, with no smoothing or penalty.
    """
    counted = spread(samples, _COUNTED_PICTURES)
    counts = Counter(it for sample in counted for own in sample.captions for it in own[1:])
    total = counts.total()
    entropy = -sum(count / total * math.log(count / total) for count in counts.values())
    chosen = spread(samples, _PICTURES)
    decoder.eval()
    encoded = features.to_learn_from([it.key for it in chosen], seed=[0])
    _, loss = surprise(Part(chosen, *encoded[:2], batch=chosen, seed=0))
    return float(loss) > _STALLED_SHARE * entropy
