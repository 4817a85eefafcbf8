import shutil
from collections import namedtuple

import numpy as np
import pytest
import torch
from drawing import flags

from cutline.corpus.pictures import content_key
from cutline.corpus.reader import read_corpus
from cutline.model.folder import ModelFolder
from cutline.networks.encoder import reload_encoder
from cutline.training.feature_cache import View
from cutline.training.features import Encoding
from cutline.training.hardware import Hardware


@pytest.mark.parametrize(
    ("precision", "least", "most"), [("float32", 0, 1e-4), ("int8", 1e-3, 0.1)]
)
def test_cached_features_are_those_of_torch(model, shapes, precision, least, most, monkeypatch):
    monkeypatch.setattr("cutline.inference.onnx_encoder.has_fast_int8", lambda: True)
    manifest = ModelFolder.open(model).manifest
    encoder = reload_encoder(manifest.recipe.encoder, manifest.encoder, model)
    examples = {content_key(it.picture.read_bytes()): it for it in read_corpus(shapes).examples[:9]}
    encoding = Encoding(examples, encoder, Hardware(torch.device("cpu"), "float32"))
    views = [View(key, flipped) for key in examples for flipped in (False, True)]
    cached = map(np.stack, zip(*encoding.frozen(views, encoder.record, precision), strict=True))
    for own, plain in zip(cached, encoding.live(views), strict=True):
        assert least < np.linalg.norm(own - plain.numpy()) / plain.norm() < most


def test_a_cache_that_the_disk_cannot_hold_is_refused_before_it_is_begun(
    run, tiny, shapes, tmp_path, monkeypatch, new_cache
):
    new_cache(tmp_path / "cache")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(100_000))
    ran = run("train", shapes, "--out", tmp_path / "out", *flags(tiny))
    assert ran.status == 2
    assert "set CUTLINE_CACHE to a folder with room" in ran.err
    assert not list(tmp_path.glob("cache/features/*/*"))
