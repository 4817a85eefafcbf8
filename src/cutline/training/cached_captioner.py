"""Captioning a split from the feature cache, so that models over one encoder encode it once."""

from dataclasses import replace

import torch

from cutline.corpus.examples import Corpus, Example, warn_of
from cutline.corpus.pictures import check_pictures
from cutline.events import Listener
from cutline.model.folder import ModelFolder
from cutline.networks.decoder import pool_for, trained_decoder
from cutline.networks.encoder import reload_encoder
from cutline.networks.torch_engine import device_named
from cutline.options import SearchOptions
from cutline.search.plan import Plan
from cutline.search.rules import Spelling
from cutline.training.distributed import Group
from cutline.training.feature_cache import FeatureCache
from cutline.training.features import Encoding, Features, frozen_precision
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
        self,
        corpus: Corpus,
        split: str,
        beam: int | None,
        search: SearchOptions,
        listener: Listener,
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
        spelling, plan = self._spelling, self._plan(beam, search)
        found = best_hypotheses(keys, self._decoder, features, spelling, plan, "Testing", listener)
        return part.examples, [spelling.vocabulary.decode(it.symbols) for it in found]

    def signature(self, beam: int | None, search: SearchOptions) -> str:
        return f"{self._plan(beam, search).signature()}|features:{self.precision}"

    def _plan(self, beam: int | None, search: SearchOptions) -> Plan:
        return Plan.settle(self._recipe, self._spelling.vocabulary, beam, search)
