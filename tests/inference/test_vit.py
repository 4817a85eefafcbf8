"""The rebuilt DINOv2 and SigLIP graphs, against `transformers`."""

import math
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Dinov2Config, Dinov2Model, SiglipConfig, SiglipModel

from cutline import CutlineError
from cutline.inference import onnx_encoder as running
from cutline.inference import vit as folding
from cutline.inference.onnx import read_weights
from cutline.inference.onnx_encoder import OnnxEncoder, TracedEncoder
from cutline.model.encoders import KNOWN_ENCODERS
from cutline.networks.encoder import load_encoder
from cutline.networks.tracing import encoder_graph
from cutline.options import Speed
from cutline.recipe import EncoderSettings

pytestmark = pytest.mark.usefixtures("operators_listed_once")

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 72, 72, 3), np.uint8)


def traced_from(folder, outliers=20, **config):
    """No weight is left at 0 or 1, where a wrong fold wouldn't show. Two channels are outliers."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 96, "num_attention_heads": 3, "num_hidden_layers": 2, "mlp_ratio": 2}
    Dinov2Model(Dinov2Config(patch_size=4, image_size=92, **sizes, **config)).save_pretrained(
        folder
    )
    return disturbed_and_traced(folder, "embeddings.patch_embeddings.projection.weight", outliers)


def disturbed_and_traced(folder, patches, outliers):
    weights = load_file(file := folder / "model.safetensors")
    weights = {key: it + 0.05 * torch.randn_like(it) for key, it in weights.items()}
    weights[patches][:2] *= outliers
    save_file(weights, file)
    plain = load_encoder(EncoderSettings(name=str(folder), image_size=64, margin=8, early_layer=1))
    graph = encoder_graph(plain)
    return plain, TracedEncoder(
        "it", plain.record, graph.content, graph.weights, lambda: read_weights(file)
    )


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    return traced_from(tmp_path_factory.mktemp("dinov2"))


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    """Its file has a text tower too. As in the real one, a few tokens fire one unit very hard."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 96, "num_attention_heads": 3, "num_hidden_layers": 2}
    sizes |= {"intermediate_size": 192}
    text = {"vocab_size": 9, "bos_token_id": 1, "eos_token_id": 2}
    vision = {"patch_size": 4, "image_size": 92}
    config = SiglipConfig(text_config=sizes | text, vision_config=sizes | vision)
    weights = (network := SiglipModel(config)).state_dict()
    weights["vision_model.embeddings.position_embedding.weight"][:2, 5] = 10_000
    weights["vision_model.encoder.layers.0.mlp.fc1.weight"][0, 5] = 200
    weights["vision_model.encoder.layers.0.mlp.fc1.bias"][0] = -1000
    network.save_pretrained(folder := tmp_path_factory.mktemp("siglip"))
    return disturbed_and_traced(folder, "vision_model.embeddings.patch_embedding.weight", 20)


def error_of(found, expected):
    """Against what differs between pictures, since that is all that a decoder can use."""
    return max(
        np.linalg.norm(own - wanted) / np.linalg.norm(wanted - wanted.mean(axis=0))
        for own, wanted in zip(found, map(np.asarray, expected), strict=True)
    )


def test_the_fp32_graph_is_within_1e_3_of_transformers(encoders):
    plain, traced = encoders
    encoder = OnnxEncoder.from_traced(traced, Speed("fp32"))
    assert encoder._session(False).get_modelmeta().graph_name == "vit"
    for alone in (False, True):
        assert error_of(encoder.encode(PIXELS, alone), plain(torch.from_numpy(PIXELS))) < 1e-3


def test_int8_is_within_a_quarter_thanks_to_its_rotation(encoders, monkeypatch, tmp_path):
    plain, traced = encoders
    expected = plain(torch.from_numpy(PIXELS))
    encoder = OnnxEncoder.from_traced(traced, Speed("int8"))
    assert encoder.precision == "int8"
    assert 1e-3 < (error := error_of(encoder.encode(PIXELS), expected)) < 0.25

    monkeypatch.setenv("CUTLINE_CACHE", str(tmp_path))
    unturned = lambda size: np.eye(size, dtype=np.float32)  # noqa: E731
    monkeypatch.setattr(folding, "_rotation_that_keeps_means", unturned)
    assert (
        error_of(OnnxEncoder.from_traced(traced, Speed("int8")).encode(PIXELS), expected)
        > 1.3 * error
    )


@pytest.mark.parametrize(("precision", "most"), [("fp32", 1e-3), ("int8", 0.25)])
def test_siglip_and_its_pooling_head_are_as_close(siglip, precision, most):
    plain, traced = siglip
    scaled = (torch.from_numpy(PIXELS[:, 4:68, 4:68]) / 127.5 - 1).permute(0, 3, 1, 2)
    whole = SiglipModel.from_pretrained(plain.record.name)
    with torch.no_grad():
        pooled = whole.vision_model(scaled, interpolate_pos_encoding=True).pooler_output
    encoder = OnnxEncoder.from_traced(traced, Speed(precision))
    assert encoder.precision == precision
    assert encoder._session(False).get_modelmeta().graph_name.startswith("vit")
    assert error_of(encoder.encode(PIXELS), (plain(torch.from_numpy(PIXELS))[0], pooled)) < most


def test_siglip_needs_a_scale_for_each_token(siglip, monkeypatch, tmp_path):
    monkeypatch.setenv("CUTLINE_CACHE", str(tmp_path))
    monkeypatch.setattr(folding, "_scaled_by_token", lambda graph, *it: graph.linear(*it, True))
    with pytest.raises(CutlineError, match="would lose too much"):
        OnnxEncoder.from_traced(siglip[1], Speed("int8"))


def test_fast_siglip_pools_the_patches_that_it_saw(siglip, monkeypatch):
    plain, traced = siglip
    small, interpolate = PIXELS[:, :45, :45], torch.nn.functional.interpolate
    found = OnnxEncoder.from_traced(traced, Speed("fp32", fast=True)).encode(small)
    monkeypatch.setattr(
        torch.nn.functional, "interpolate", lambda *a, **k: interpolate(*a, **k, antialias=True)
    )
    network = getattr(plain.backbone.network, "vision_model", plain.backbone.network)
    centre = (torch.from_numpy(small[:, 2:42, 2:42]) / 127.5 - 1).permute(0, 3, 1, 2)
    seen = [math.dist(it, (4.5, 4.5)) < 5 for it in product(range(10), repeat=2)]
    tokens = network.embeddings(centre, interpolate_pos_encoding=True)[:, seen]
    pooled = network.head(network.post_layernorm(network.encoder(tokens).last_hidden_state))
    assert error_of(found[1:], [pooled]) < 1e-3


def test_fast_keeps_an_encoders_registers_and_blends_no_positions(siglip, monkeypatch, tmp_path):
    plain, traced = siglip
    monkeypatch.setenv("CUTLINE_CACHE", str(tmp_path))
    known = KNOWN_ENCODERS["siglip2-base"]._replace(registers=(1, 22 * 23 + 21))
    monkeypatch.setattr(folding, "known_encoder", lambda name: known)
    small = PIXELS[:, :45, :45]
    found = OnnxEncoder.from_traced(traced, Speed("fp32", fast=True)).encode(small)

    network = getattr(plain.backbone.network, "vision_model", plain.backbone.network)
    centre = (torch.from_numpy(small[:, 2:42, 2:42]) / 127.5 - 1).permute(0, 3, 1, 2)
    patches = network.embeddings.patch_embedding(centre).permute(2, 3, 0, 1)
    positions = network.embeddings.position_embedding.weight.view(23, 23, -1)
    lines = [0, 7, 8, 9, 10, 11, 12, 13, 14, 22]
    seen = [it for it in product(range(10), repeat=2) if math.dist(it, (4.5, 4.5)) < 5]
    tokens = [patches[y, x] + positions[lines[y], lines[x]] for y, x in seen]
    tokens += [patches[0, 0] + positions[0, 1], patches[9, 9] + positions[22, 21]]
    last = network.encoder(torch.stack(tokens, dim=1)).last_hidden_state
    assert error_of(found[1:], [network.head(network.post_layernorm(last))]) < 1e-3


def test_an_encoder_that_int8_would_spoil_stays_in_fp32(encoders, monkeypatch, tmp_path):
    monkeypatch.setenv("CUTLINE_CACHE", str(tmp_path))
    monkeypatch.setattr("cutline.inference.vit._LARGEST_WEIGHT", 1)
    assert OnnxEncoder.from_traced(encoders[1], Speed()).precision == "fp32"
    with pytest.raises(CutlineError, match="would lose too much"):
        OnnxEncoder.from_traced(encoders[1], Speed("int8"))


def test_int8_features_depend_on_neither_batch_nor_threads(encoders, monkeypatch):
    monkeypatch.setattr(running, "usable_cores", lambda: 3)
    encoder = OnnxEncoder.from_traced(encoders[1], Speed("int8"))
    together = encoder.encode(np.concatenate([PIXELS, 255 + 0 * PIXELS]))
    for own, in_batch in zip(encoder.encode(PIXELS[1:2], alone=True), together, strict=True):
        assert np.array_equal(own[0], in_batch[1])


def test_fast_is_within_1e_3_of_transformers_on_fewer_patches(encoders, monkeypatch):
    plain, traced = encoders
    encoder = OnnxEncoder.from_traced(traced, Speed("fp32", fast=True))
    assert encoder.size == 45
    small, interpolate = PIXELS[:, :45, :45], torch.nn.functional.interpolate
    monkeypatch.setattr(
        torch.nn.functional, "interpolate", lambda *a, **k: interpolate(*a, **k, antialias=True)
    )
    centre, network = (
        (torch.from_numpy(small[:, 2:42, 2:42]) - plain.mean) / plain.std,
        plain.backbone.network,
    )
    places = list(product(range(10), repeat=2))
    seen = [(y, x) for y, x in places if math.dist((y, x), (4.5, 4.5)) < 5]
    tokens = network.embeddings(centre.permute(0, 3, 1, 2))[
        :, [0, *(1 + 10 * y + x for y, x in seen)]
    ]
    early = network.encoder.layer[0](tokens)
    last = network.layernorm(network.encoder.layer[1](early))
    tokens = torch.cat([last, 4 * torch.nn.functional.layer_norm(early, [96], eps=1e-6)], dim=-1)
    grid = tokens[:, [1 + seen.index(min(seen, key=partial(math.dist, it))) for it in places]]
    fine = grid.mT.unflatten(2, (10, 10)).repeat_interleave(8, 2).repeat_interleave(8, 3)
    features = torch.nn.functional.avg_pool2d(fine, 10).flatten(2).mT
    assert error_of(encoder.encode(small), (features, last[:, 0])) < 1e-3


def test_an_encoder_that_only_looks_like_dinov2_runs_as_it_was_traced(tmp_path):
    plain, traced = traced_from(tmp_path, hidden_act="relu")
    encoder = OnnxEncoder.from_traced(traced, Speed())
    assert encoder.precision == "fp32"
    assert error_of(encoder.encode(PIXELS), plain(torch.from_numpy(PIXELS))) < 1e-3
    for speed, flag in ((Speed("int8"), "--precision int8"), (Speed(fast=True), "--fast")):
        with pytest.raises(CutlineError, match=f"{flag} is for DINOv2 and SigLIP"):
            OnnxEncoder.from_traced(traced, speed)


@pytest.mark.parametrize(("is_fast", "precision"), [(True, "int8"), (False, "fp32")])
def test_auto_takes_int8_only_where_it_is_faster(encoders, monkeypatch, is_fast, precision):
    monkeypatch.setattr(running, "has_fast_int8", lambda: is_fast)
    assert OnnxEncoder.from_traced(encoders[1], Speed(device="cpu")).precision == precision
