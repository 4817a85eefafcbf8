"""Batches: images with all their captions, of like length, in an order that the seed decides."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_sequence

from cutline.networks.decoder import Captions
from cutline.settings import StageSettings
from cutline.training.data import Sample

# Sorting runs over this many batches at a time, so that an image meets others in each epoch.
_BATCHES_SORTED_TOGETHER = 32
# With `batch_size = "auto"`, a small corpus gets small batches and so enough updates to learn.
_AUTO_UPDATES_AN_EPOCH, _AUTO_SMALLEST = 50, 8


def plan_epoch(
    samples: Sequence[Sample], stage: StageSettings, seed: int, epoch: int
) -> list[list[Sample]]:
    captions = sum(len(sample.captions) for sample in samples)
    if (batch_size := stage.batch_size) == "auto":
        batch_size = min(
            max(captions // _AUTO_UPDATES_AN_EPOCH, _AUTO_SMALLEST), stage.largest_batch
        )
    images = max(1, round(batch_size * len(samples) / captions))

    random = np.random.default_rng([seed, epoch])
    most = None if stage.epoch_pictures == "all" else stage.epoch_pictures
    shuffled = [samples[at] for at in random.permutation(len(samples))[:most]]
    batches = []
    for first in range(0, len(shuffled), span := images * _BATCHES_SORTED_TOGETHER):
        # A batch takes as many steps as its longest caption.
        alike = sorted(shuffled[first : first + span], key=lambda it: max(map(len, it.captions)))
        batches += [alike[at : at + images] for at in range(0, len(alike), images)]
    return [batches[at] for at in random.permutation(len(batches))]


def pack_captions(
    captions: Sequence[Sequence[Sequence[int]]], device: torch.device
) -> tuple[Captions, Tensor]:
    """From each image's captions. Also, for each target, its caption's place in the given order."""
    owned = [(image, symbols) for image, own in enumerate(captions) for symbols in own]
    order = sorted(range(len(owned)), key=lambda at: -len(owned[at][1]))
    inputs = pack_sequence([torch.tensor(owned[at][1][:-1]) for at in order])
    targets = pack_sequence([torch.tensor(owned[at][1][1:]) for at in order])
    images = torch.tensor([owned[at][0] for at in order], device=device)
    running: list[int] = inputs.batch_sizes.tolist()
    places = torch.tensor([at for count in running for at in order[:count]], device=device)
    return Captions(images, inputs.data.to(device), targets.data.to(device), running), places
