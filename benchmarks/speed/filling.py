"""Filling the feature cache, from checking the files to the last shard, against the encoder."""

import shutil
from argparse import Namespace
from dataclasses import replace

import torch
from captioning import encoder_alone
from rounds import race, show_ratio

from cutline.corpus.reader import read_corpus
from cutline.events import ignore
from cutline.machine import usable_cores
from cutline.networks.decoder import pool_for
from cutline.networks.encoder import load_encoder
from cutline.options import Speed
from cutline.recipe import load_recipe
from cutline.training.data import TrainingData
from cutline.training.distributed import Group
from cutline.training.feature_cache import FeatureCache
from cutline.training.features import Encoding, Features, frozen_precision
from cutline.training.hardware import Hardware

_PICTURES_A_CORE = 64


def run(asked: Namespace) -> None:
    recipe, corpus = load_recipe("default-v2"), read_corpus(asked.corpus)
    examples = tuple(corpus.split("train")[: _PICTURES_A_CORE * usable_cores()])
    encoder = load_encoder(recipe.encoder)
    hardware = Hardware.detect(recipe.train.precision, torch.device(asked.device))

    def fill(count: int = len(examples)) -> int:
        cache = FeatureCache(encoder.record, frozen_precision(encoder, recipe.train, hardware))
        data = TrainingData.gather([replace(corpus, examples=examples[:count])], cache, ignore)
        pictures = dict(data.train + data.validation)
        encoding, pool = Encoding(pictures, encoder, hardware), pool_for(recipe, encoder.record)
        features = Features(encoding, cache, pool, recipe.train.augment, hardware, Group())
        features.freeze(encoder.record.sha256, pictures, [], ignore)
        shutil.rmtree(cache.folder)
        return len(pictures)

    fill(4)
    alone = encoder_alone(Speed(device=asked.device), [it.picture for it in examples])
    rates = race({"filling": fill, "the encoder alone": alone}, asked.rounds, "pictures a second")
    show_ratio("the encoder alone / filling", rates["the encoder alone"], rates["filling"])
