"""Captioning a split from the feature cache, so that models over one encoder encode it once."""

from dataclasses import replace

import torch

from cutline.corpus.checking import check_pictures
from cutline.corpus.model import Corpus, Example, warn_of
from cutline.events import Listener
from cutline.networks.decoders import pool_for, trained_decoder
from cutline.networks.devices import device_named
from cutline.networks.loading import reload_encoder
from cutline.runtime.folder import ModelFolder
from cutline.search.plan import Plan
from cutline.search.spelling import Spelling
from cutline.training.encoding import Encoding, frozen_precision
from cutline.training.feature_cache import FeatureCache
from cutline.training.features import Features
from cutline.training.group import Group
from cutline.training.hardware import Hardware, within_usable_cores
from cutline.training.validation import best_hypotheses


class CachedCaptioner:
    """It imports the decoder's class that the model names: the caller must have trained it."""

    def __init__(self, model: ModelFolder, device: str) -> None:
        self._recipe, record = model.manifest.recipe, model.manifest.encoder
        self._hardware = Hardware.detect(self._recipe.train.precision, device_named(device))
        with torch.random.fork_rng(devices=[]):
            self._encoder = reload_encoder(self._recipe.encoder, record, model.path)
            self._decoder = trained_decoder(model).to(self._hardware.device)
        self._spelling = Spelling(model.vocabulary)
        self.precision = frozen_precision(self._encoder, self._recipe.train, self._hardware)

    @within_usable_cores()
    def caption(
        self, corpus: Corpus, split: str, plan: Plan, listener: Listener
    ) -> tuple[tuple[Example, ...], list[str]]:
        """The split's examples whose pictures open, and their captions."""
        record, hardware = self._encoder.record, self._hardware
        cache = FeatureCache(record, self.precision)
        part = replace(corpus, examples=tuple(corpus.split(split)), problems=())
        part, keys = check_pictures(part, listener, known_good=cache)
        warn_of(part.problems, listener)
        encoding = Encoding(dict(zip(keys, part.examples, strict=True)), self._encoder, hardware)
        pool = pool_for(self._recipe, record)
        features = Features(encoding, cache, pool, "none", hardware, Group())
        features.freeze(record.sha256, [], keys, listener)
        spelling = self._spelling
        found = best_hypotheses(keys, self._decoder, features, spelling, plan, "Testing", listener)
        return part.examples, [spelling.vocabulary.decode(it.symbols) for it in found]
