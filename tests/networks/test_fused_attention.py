"""The compiled attention and the cheap dropout, against eager torch."""

import shutil

import numpy as np
import pytest
import torch

from cutline.networks.comic import Comic
from cutline.networks.decoder import Decoder
from cutline.networks.fast import fused_attention
from cutline.networks.fast.fused_attention import FusedAttention
from cutline.networks.layers import Dropout
from cutline.networks.show_tell import ShowAttendTell
from cutline.recipe import DecoderSettings
from cutline.training.data import pack_captions

needs_a_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")


def results(kind, forward, dtype=torch.float32, **settings):
    """The outputs and every gradient, the features' too, over captions of unlike lengths."""
    torch.manual_seed(0)
    sizes = {"hidden": 9, "embedding": 5, "attention": 66, "heads": 3, "dropout": 0.0}
    network = kind(DecoderSettings(**sizes, **settings), 11, 21, 4)
    for parameter in network.parameters():
        parameter.data += 0.5 * torch.randn_like(parameter)
    features, embedding = torch.randn(3, 7, 21).to(dtype).requires_grad_(), torch.randn(3, 4)
    random = np.random.default_rng(0)
    spelled = [
        [random.integers(11, size=n).tolist() for n in own] for own in ((3, 8), (5,), (2, 6))
    ]
    captions, _ = pack_captions(spelled, torch.device("cpu"))
    logits, coverage = forward(network.to(dtype), features, embedding.to(dtype), captions)
    scores = logits.log_softmax(dim=1)
    (torch.nn.functional.nll_loss(scores, captions.targets) + coverage.square().sum()).backward()
    return [scores, coverage, features.grad, *(it.grad for it in network.parameters())]


def assert_within(found, expected, share):
    for own, wanted in zip(found, expected, strict=True):
        assert (own - wanted).norm() <= share * wanted.norm()


@needs_a_compiler
@pytest.mark.parametrize("threads", [1, 3, 8])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (Comic, {"projection": "tied"}),
        (Comic, {"projection": "untied", "start": "first_input"}),
        (Comic, {"projection": "none"}),
        (ShowAttendTell, {}),
    ],
)
def test_fused_training_is_within_1e_4_of_stepping_in_double(kind, settings, threads, monkeypatch):
    used, scores = [], FusedAttention.scores
    monkeypatch.setattr(FusedAttention, "scores", lambda *it: used.append(1) or scores(*it))
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    fused = results(kind, kind.forward, **settings)
    assert len(used) == 7
    assert_within(fused, results(kind, Decoder.forward, torch.float64, **settings), 1e-4)


@needs_a_compiler
def test_fused_attention_runs_in_half_precision_and_passes_on_what_is_no_number():
    with torch.autocast("cpu", torch.bfloat16):
        half = results(Comic, Comic.forward)
    assert_within(half[:2], results(Comic, Comic.forward)[:2], 0.05)
    keys, images = torch.full((1, 2, 66), torch.nan), torch.zeros(1, dtype=torch.int64)
    fused = FusedAttention.where_possible(
        keys, keys, images, torch.ones(66), 3, torch.nn.LayerNorm(66)
    )
    assert fused.scores(torch.ones(1, 1, 66)).isnan().all()


@pytest.mark.parametrize("compiler", ["", "no-such-compiler", "false"])
def test_without_a_working_compiler_training_is_eager_and_silent(compiler, monkeypatch, capfd):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setattr(
        "cutline.networks.fast.fused_attention.compiled", fused_attention.compiled.__wrapped__
    )
    monkeypatch.delattr(FusedAttention, "scores")
    eager = results(Comic, Comic.forward)
    assert_within(eager, results(Comic, Decoder.forward, torch.float64), 1e-4)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("rate", [0.05, 0.35, 0.9])
def test_dropout_drops_its_share_in_every_place_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropped = Dropout(rate)(torch.ones(100_001, 4))
    assert (dropped == 0).float().mean(dim=0).tolist() == pytest.approx([rate] * 4, abs=0.006)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-3)
    assert Dropout(rate).eval()(torch.ones(9)).tolist() == [1] * 9
