"""Captions a second of whole updates: reading the cache, both passes, and the optimiser.

The captions and vocabularies are the corpus's. Features and weights are random, which takes the
same time.
"""

import random
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import plain_training
import timm
import torch
from rounds import Contestant, race, show_ratio

from cutline.corpus.pictures import content_of
from cutline.corpus.reader import read_corpus
from cutline.events import ignore
from cutline.images import load_pixels
from cutline.model.encoder_files import encoder_size
from cutline.model.folder import ModelFolder
from cutline.networks.decoder import build_decoder, pool_for
from cutline.networks.fast import fused_attention as attention
from cutline.recipe import load_recipe
from cutline.training.data import TrainingData, pack_captions, plan_epoch
from cutline.training.distributed import Group
from cutline.training.feature_cache import FeatureCache
from cutline.training.features import Features
from cutline.training.hardware import Hardware
from cutline.training.likelihood import Likelihood
from cutline.training.updates import Updater

_UPDATES = 6


@cache
def training_data(corpus: str) -> TrainingData:
    return TrainingData.gather([read_corpus(corpus)], (), ignore)


class _Epoch:
    """The first batches of a recipe's epoch, as `cutline train` makes and takes them."""

    def __init__(self, name: str, grid: int, asked: Namespace, **settings: object) -> None:
        recipe = load_recipe(name).updated({"train.augment": "none"} | settings)
        data, size = training_data(str(asked.corpus)), encoder_size(recipe.encoder)
        vocabulary = data.vocabulary(recipe.text, None)
        samples = data.samples(vocabulary, recipe.text)
        self.batches = plan_epoch(samples, recipe.train, 0, 0)[:_UPDATES]
        sizes = {"grid": grid, "channels": size.channels, "embedding": size.embedding}
        record = ModelFolder.open("small").manifest.encoder.model_copy(update=sizes)
        self.cache = FeatureCache(record, precision=f"random for {name}")
        keys = [sample.key for batch in self.batches for sample in batch]
        noise = np.random.default_rng(0).random
        self.cache.add((it, noise((grid**2, size.channels)), noise(size.embedding)) for it in keys)

        hardware = Hardware.detect(recipe.train.precision, torch.device(asked.device))
        self.decoder = build_decoder(recipe, record, vocabulary.symbols).to(hardware.device)
        pool = pool_for(recipe, record)
        features = Features(None, self.cache, pool, recipe.train.augment, hardware, Group())
        features.freeze(record.sha256, keys, [], ignore)
        self._updater = Updater(
            dict(self.decoder.named_parameters()), Likelihood(self.decoder, recipe.train, hardware),
            features, recipe, "train", hardware, Group(),
        )  # fmt: skip
        self()

    def __call__(self) -> int:
        for number, batch in enumerate(self.batches):
            if number + 1 < len(self.batches):
                self._updater.expect(self.batches[number + 1], (0, number + 1))
            self._updater.update(batch, 1e-4, (0, number))
        return sum(len(sample.captions) for batch in self.batches for sample in batch)

    def unfused(self) -> int:
        with patch.object(attention, "compiled", lambda *sizes: None):
            return self()


def run(asked: Namespace) -> None:
    ours = _Epoch("show-attend-tell", 8, asked)
    rates = race(
        {"show-attend-tell": ours, **_the_usual_ways(ours, asked)},
        asked.rounds,
        "captions a second",
    )
    for name in list(rates)[1:]:
        show_ratio(f"show-attend-tell / {name}", rates["show-attend-tell"], rates[name])
    for what, epoch in (
        ("comic-256, 14 × 14", _Epoch("comic-256", 14, asked)),
        ("comic-dinov2, 8 × 8", _Epoch("comic-dinov2", 8, asked, **{"encoder.grid": 8})),
        ("comic-dinov2, 4 × 4", _Epoch("comic-dinov2", 8, asked)),
    ):
        rates = race({"fused": epoch, "eager": epoch.unfused}, asked.rounds, "captions a second")
        show_ratio(f"{what}: fused / eager", rates["fused"], rates["eager"])
        _show_where_time_goes(epoch)
    race({"default": (epoch := _Epoch("default", 8, asked))}, asked.rounds, "captions a second")
    _show_where_time_goes(epoch)


def _the_usual_ways(ours: _Epoch, asked: Namespace) -> dict[str, Contestant]:
    examples = dict(training_data(str(asked.corpus)).train)
    encoder = timm.create_model("resnet101").eval().to(asked.device)

    def encoded(keys: Sequence[bytes]) -> torch.Tensor:
        pixels = np.stack([load_pixels(content_of(examples[key]), 256) for key in keys])
        normalised = torch.from_numpy(pixels).to(asked.device).permute(0, 3, 1, 2) / 127.5 - 1
        return encoder.forward_features(normalised).flatten(2).mT

    def cached(keys: Sequence[bytes]) -> torch.Tensor:
        return torch.from_numpy(ours.cache.read(keys)[0]).to(asked.device).float()

    _check_same_loss(ours, cached)
    pairs = [(it.key, caption) for own in ours.batches for it in own for caption in it.captions]
    draw = partial(random.Random(0).sample, pairs, 80)
    update = partial(
        plain_training.update, ours.decoder, torch.optim.Adam(ours.decoder.parameters(), 1e-4)
    )
    update(cached, draw())
    return {
        "the usual way, with cached features": lambda: update(cached, draw()),
        "the usual way": lambda: update(encoded, draw()),
    }


@torch.no_grad()
def _check_same_loss(ours: _Epoch, features_of: Callable[..., torch.Tensor]) -> None:
    sample, decoder = ours.batches[0][0], ours.decoder.eval()
    features, captions = features_of([sample.key]), sorted(sample.captions, key=len, reverse=True)
    packed, _ = pack_captions([captions], features.device)
    logits, coverage = decoder(features, features[:, 0], packed)
    loss = torch.nn.functional.cross_entropy(logits, packed.targets)
    plain = plain_training.loss_of(decoder, features.expand(len(captions), -1, -1), captions)
    torch.testing.assert_close(plain, loss + (1 - coverage).square().mean(), rtol=1e-4, atol=0)
    decoder.train()


def _show_where_time_goes(epoch: _Epoch) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        epoch()
    times = {it.key: it.self_cpu_time_total for it in profile.key_averages()}
    products, fused = (
        sum(time for name, time in times.items() if name.startswith(starts)) / sum(times.values())
        for starts in (("aten::mm", "aten::addmm", "aten::bmm", "mkldnn"), ("_Score", "_Weigh"))
    )
    print(f"  matrix products {products:.0%}, attention {fused:.0%}")
