"""What training does for a GPU's sake, as far as a CPU can show it. See also test_gpu.py."""

import threading
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from drawing import TINY, drawn_corpus
from safetensors.torch import load_file

import cutline
from cutline.model.decoders import DECODERS
from cutline.model.folder import ModelFolder
from cutline.names.bank import Bank
from cutline.networks.decoder import build_decoder
from cutline.networks.encoder import Encoder
from cutline.recipe import load_recipe
from cutline.training import features, updates
from cutline.training.data import Sample
from cutline.training.distributed import Group
from cutline.training.feature_cache import FeatureCache, View
from cutline.training.hardware import Hardware, keeping_generators
from cutline.training.likelihood import Likelihood
from cutline.training.pointing import Pointing


@pytest.mark.parametrize("kind", DECODERS)
def test_an_update_reads_from_the_device_once(knowing, monkeypatch, kind):
    """The meta device holds no values, so any read but the one that is answered here raises."""
    model, meta = ModelFolder.open(knowing), torch.device("meta")
    settings = {"decoder.kind": kind, "train.accumulate": 2, "names.bank": "everyday"}
    recipe, record = load_recipe("default").updated(TINY | settings), model.manifest.encoder
    decoder = build_decoder(recipe, record, 9).to(meta)
    scaler = torch.amp.GradScaler("cpu", enabled=False)
    hardware = SimpleNamespace(
        device=meta, autocast=nullcontext, loss_scaler=lambda: scaler, seed=torch.manual_seed
    )

    def to_learn_from(keys, seed):
        on_host = torch.randn(len(keys), record.embedding)
        return torch.empty(len(keys), 4, record.channels, device=meta), on_host.to(meta), on_host

    def tolist(tensor, usual=torch.Tensor.tolist):
        if not tensor.is_meta:
            return usual(tensor)
        reads.append(len(tensor))
        return [1.0] * len(tensor)

    reads = []
    monkeypatch.setattr(torch.Tensor, "tolist", tolist)
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: False)
    monkeypatch.setattr("cutline.networks.transformer._is_on_cuda", lambda tensor: True)
    monkeypatch.setattr(updates, "optimisers_for", lambda *_: [])
    inner = Likelihood(decoder, recipe.train, hardware)
    objective = Pointing(inner, Bank.of(model), model.vocabulary, recipe.text)
    updater = updates.Updater(
        dict(decoder.named_parameters()), objective,
        SimpleNamespace(to_learn_from=to_learn_from), recipe, "train", hardware, Group(),
    )  # fmt: skip
    batch = [Sample(b"", [[7, 1, 2, 8], [7, *[3] * length, 8]]) for length in range(1, 5)]
    assert updater.update(batch, 0.1, (0, 0)) == 2
    assert reads == [3]  # The norm, and each pass's loss.


def test_reading_ahead_is_on_another_thread_and_changes_no_weight(tiny, tmp_path, monkeypatch):
    data = drawn_corpus(tmp_path / "data", 45)
    settings = tiny | {"train.epochs": 2, "train.augment": "flip", "train.accumulate": 2}
    read, learn, is_learning, readers = FeatureCache.read, updates.Updater.update, [], []

    def watched_read(self, keys):
        is_main = threading.current_thread() is threading.main_thread()
        if is_learning or not is_main:
            readers.append("main" if is_main else "other")
        return read(self, keys)

    def watched_update(self, *batch):
        is_learning.append(True)
        loss = learn(self, *batch)
        is_learning.clear()
        return loss

    monkeypatch.setattr(FeatureCache, "read", watched_read)
    monkeypatch.setattr(updates.Updater, "update", watched_update)
    cutline.train(data, tmp_path / "plain", settings=settings, device="cpu")
    assert set(readers) == {"main"}
    passes = len(readers)
    readers.clear()
    monkeypatch.setattr(features, "_reads_ahead", lambda hardware: True)
    cutline.train(data, tmp_path / "ahead", settings=settings, device="cpu")
    assert readers.count("main") == 2 * 2  # The two passes of each epoch's first batch.
    assert len(readers) == passes > 2 * 2
    ahead, plain = (
        load_file(tmp_path / it / "checkpoint.safetensors") for it in ("ahead", "plain")
    )
    torch.testing.assert_close(ahead, plain, rtol=0, atol=0)


def test_a_shard_is_opened_once_to_check_its_records_and_once_to_read_them(
    model, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUTLINE_CACHE", str(tmp_path))
    record, keys = ModelFolder.open(model).manifest.encoder, [b"%032d" % n for n in range(20)]
    stored = np.random.default_rng(0).normal(size=(20, 16, 48)).astype(np.float16)
    for half in np.s_[::2, 1::2]:
        FeatureCache(record).add(zip(keys[half], stored[half], stored[half, 0], strict=True))
    cache, opened, usual = FeatureCache(record), [], Path.open
    monkeypatch.setattr(Path, "open", lambda *it, **how: opened.append(it) or usual(*it, **how))
    assert cache.lacking(map(View, keys)) == []
    assert len(opened) == 2
    assert np.array_equal(cache.read(keys[::-1])[0], stored[::-1])
    assert len(opened) == 4


def test_a_tuned_encoder_fills_the_cache_without_gradients(tiny, tmp_path, monkeypatch):
    forward, stages, seen = Encoder.forward, [""], set()

    def watched(self, pixels):
        outputs = forward(self, pixels)
        if "Fine-tuning" in stages:
            seen.add((stages[-1], outputs[0].requires_grad))
        return outputs

    monkeypatch.setattr(Encoder, "forward", watched)
    monkeypatch.setattr(features.Encoding, "_on_onnx", lambda *_: None)  # As on a GPU.
    settings = tiny | {"train.epochs": 0, "fine_tune.epochs": 1, "self_critical.epochs": 1}
    cutline.train(
        drawn_corpus(tmp_path / "data", 18), tmp_path / "run", settings=settings,
        on_event=lambda event: stages.append(getattr(event, "stage", stages[-1])),
    )  # fmt: skip
    assert {("Fine-tuning", True), ("Encoding", False)} <= seen
    assert ("Encoding", True) not in seen


@pytest.fixture
def generators(monkeypatch):
    """The states of two made-up GPUs' generators."""
    states, current = ["first", "second"], [0]

    def choose(device):
        current[0] = device.index
        return nullcontext()

    for name, stand_in in {
        "device": choose,
        "manual_seed": lambda seed: states.__setitem__(current[0], seed),
        "manual_seed_all": lambda seed: states.__setitem__(slice(None), [seed] * 2),
        "get_rng_state": lambda device: states[device.index],
        "set_rng_state": lambda state, device: states.__setitem__(device.index, state),
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return states


def test_only_the_runs_gpu_is_seeded_and_its_generator_is_put_back(generators):
    device, before = torch.device("cuda", 1), torch.get_rng_state()
    with keeping_generators(device):
        Hardware(device, "bfloat16").seed(7)
        assert (generators, torch.initial_seed()) == (["first", 7], 7)
    assert generators == ["first", "second"]
    assert torch.equal(torch.get_rng_state(), before)


def test_a_run_on_the_cpu_seeds_no_gpu(tiny, tmp_path, generators):
    data, settings = drawn_corpus(tmp_path / "data", 18), tiny | {"train.epochs": 1}
    cutline.train(data, tmp_path / "run", settings=settings, device="cpu")
    assert generators == ["first", "second"]
