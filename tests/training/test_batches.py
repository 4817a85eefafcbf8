import random

import numpy as np
import pytest

from cutline.model.folder import ModelFolder
from cutline.model.manifest import EpochRecord
from cutline.recipe import TrainSettings, load_recipe
from cutline.training.data import Sample, plan_epoch
from cutline.training.feature_cache import FeatureCache, View
from cutline.training.optimisers import learning_rate, next_stage


def test_an_epoch_holds_each_image_once_in_batches_of_like_length():
    rng = random.Random(0)
    samples = [Sample(b"%d" % n, [[0] * rng.randint(3, 30)] * 2) for n in range(1000)]
    first, second = (
        plan_epoch(samples, TrainSettings(batch_size=20), 0, epoch) for epoch in (0, 1)
    )
    assert sorted(it for batch in first for it in batch) == sorted(samples)
    assert {len(batch) for batch in first} == {10}
    spreads = [np.ptp([len(it.captions[0]) for it in batch]) for batch in first]
    assert np.mean(spreads) < 2
    assert first != second
    assert sum(map(len, plan_epoch(samples, TrainSettings(epoch_pictures=70), 0, 0))) == 70


def test_the_papers_rate_halves_every_four_epochs_down_to_its_floor():
    settings = load_recipe("comic-256").train
    rates = [learning_rate(settings, epoch) for epoch in (0, 3.9, 4, 8, 12, 29)]
    assert rates == pytest.approx([1e-3, 1e-3, 5e-4, 2.5e-4, 2e-4, 2e-4])


@pytest.mark.parametrize(("scores", "stage"), [({"bleu4": 9.0}, "fine_tune"), ({}, "train")])
def test_ties_exhaust_the_patience_but_having_no_validation_does_not(scores, stage):
    recipe = load_recipe("show-attend-tell-tuned")
    epochs = [EpochRecord(epoch=n, loss=1, seconds=1, scores=scores) for n in range(1, 7)]
    assert [next_stage(recipe, epochs[:count]) for count in (5, 6)] == ["train", stage]


def test_the_cache_outlives_its_process_and_drops_a_damaged_shard(model, tmp_path, monkeypatch):
    monkeypatch.setenv("CUTLINE_CACHE", str(tmp_path))
    record = ModelFolder.open(model).manifest.encoder
    features = np.random.default_rng(0).normal(size=(3, 16, 48)).astype(np.float16)
    cache = FeatureCache(record)
    a, b, c = b"a" * 32, b"b" * 32, b"c" * 32
    cache.add(zip([a, b, c], features, features[:, 0], strict=True))
    assert np.array_equal(FeatureCache(record).read([c, a])[0], features[[2, 0]])
    assert a not in FeatureCache(record, "int8")
    assert a not in FeatureCache(record.model_copy(update={"sha256": "0" * 64}))

    (shard,) = cache.folder.iterdir()
    shard.write_bytes(shard.read_bytes().replace(features[1, 5].tobytes(), bytes(2 * 48)))
    cache = FeatureCache(record)
    assert cache.lacking(map(View, [a, b, c])) == [View(b)]
    cache.add([(b, features[1], features[1, 0])])
    assert np.array_equal(FeatureCache(record).read([b])[0], features[[1]])

    shard.write_bytes(shard.read_bytes()[:-100])
    assert a not in FeatureCache(record)
