"""The real loading code of every named encoder, on random weights in their makers' formats."""

import urllib.error

import numpy as np
import pytest
import timm
import torch
import torchvision
from drawing import flags
from safetensors.torch import save_file

import cutline
from cutline.errors import CutlineError
from cutline.model.encoders import KNOWN_ENCODERS
from cutline.networks.encoder import load_encoder
from cutline.recipe import EncoderSettings

LAST_STAGE = {
    "vgg-19": "features.34.",
    "densenet-121": "features.denseblock4.denselayer1.",
    "mobilenet": "blocks.6.",
}
IMAGENET = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    def refuse(*arguments, **options):
        raise urllib.error.URLError("no network")

    monkeypatch.setenv("CUTLINE_CACHE", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", refuse)


def pictures(size):
    """As cutline takes them, and as torchvision's models do."""
    pixels = torch.from_numpy(
        np.random.default_rng(0).integers(0, 256, (2, size, size, 3), np.uint8)
    )
    return pixels, IMAGENET(pixels.permute(0, 3, 1, 2) / 255)


def assert_close(ours, theirs):
    assert float((ours - theirs).abs().max()) < 1e-4 * float(theirs.std())


@pytest.mark.parametrize(
    "name", sorted(name for name, it in KNOWN_ENCODERS.items() if it.source.startswith("timm/"))
)
def test_a_timm_encoder_gives_its_last_map_from_the_weights_put_in_the_cache(name, tmp_path):
    known = KNOWN_ENCODERS[name]
    network = timm.create_model(known.source.removeprefix("timm/"), num_classes=0).eval()
    weights = {key: it for key, it in network.state_dict().items() if "pre_logits" not in key}
    (folder := tmp_path / "encoders" / known.source.replace("/", "--")).mkdir(parents=True)
    save_file(weights, folder / "model.safetensors")

    encoder = load_encoder(EncoderSettings(name=name, image_size=64, grid="full"))
    record, (pixels, normalised) = encoder.record, pictures(64)
    assert (record.parameters, record.channels, record.embedding) == known.size
    assert not record.inside
    expected = network.forward_features(normalised).detach()
    assert_close(encoder(pixels)[0], expected.flatten(2).mT)
    assert_close(encoder(pixels)[1], expected.mean(dim=(2, 3)))
    kernels = [key for key, it in encoder.tunable(1).items() if it.ndim == 4]
    assert kernels[0].startswith(LAST_STAGE.get(name, "layer4.0."))


def test_googlenet_gives_mixed_4f_and_the_last_pool_of_the_middle_crop(shapes, tmp_path):
    network = torchvision.models.googlenet(init_weights=False, transform_input=True)
    pixels, normalised = pictures(256)
    with torch.no_grad():
        for module in network.modules():
            module.momentum = 1.0  # One batch sets the statistics, so that no layer fades out.
        network(middle := normalised[:, :, 16:240, 16:240])
        seen = {}
        for name in ("inception4e", "avgpool"):
            getattr(network, name).register_forward_hook(
                lambda _, __, it, n=name: seen.update({n: it})
            )
        network.eval()(middle)
    (folder := tmp_path / "encoders" / "googlenet").mkdir(parents=True)
    torch.save(network.state_dict(), folder / "googlenet-1378be20.pth")

    encoder = load_encoder(EncoderSettings(name="googlenet", margin=32, grid="full"))
    features, embedding = encoder(pixels)
    assert (features.shape, embedding.shape) == ((2, 196, 832), (2, 1024))
    assert encoder.record.parameters == KNOWN_ENCODERS["googlenet"].size.parameters
    assert encoder.record.inside
    torch.testing.assert_close(features, seen["inception4e"].flatten(2).mT, atol=0.02, rtol=0)
    torch.testing.assert_close(embedding, seen["avgpool"].flatten(1), atol=0.02, rtol=0)

    futile = {"encoder.name": "googlenet", "encoder.image_size": 64, "fine_tune.encoder_stages": 1}
    with pytest.raises(CutlineError, match="the decoder reads nothing of them"):
        cutline.train(shapes, tmp_path / "run", recipe="show-attend-tell-tuned", settings=futile)


def test_a_transformer_by_bare_name_and_local_file_has_its_own_preprocessing(tmp_path):
    network = timm.create_model("test_vit").eval()
    save_file(network.state_dict(), path := tmp_path / "mine.safetensors")
    settings = EncoderSettings(name="test_vit", weights=str(path), image_size=160, grid="full")
    pixels, _ = pictures(160)
    tokens = network.forward_features(pixels.permute(0, 3, 1, 2) / 127.5 - 1).detach()
    features, embedding = load_encoder(settings)(pixels)
    assert_close(features, tokens[:, 1:])
    assert_close(embedding, tokens[:, 0])

    with pytest.raises(CutlineError, match=r"encoder\.image_size: .* takes only 160"):
        load_encoder(settings.model_copy(update={"image_size": 224}))
    save_file({key: it for key, it in network.state_dict().items() if key != "norm.bias"}, path)
    with pytest.raises(CutlineError, match=r"mine\.safetensors: .* lacks norm\.bias"):
        load_encoder(settings)


def test_a_pickle_that_is_more_than_tensors_is_refused(tmp_path):
    torch.save(torch.nn.Linear(1, 1), path := tmp_path / "whole.pth")
    with pytest.raises(CutlineError, match=r"whole\.pth: can't be read as weights"):
        load_encoder(EncoderSettings(name="resnet-18", weights=str(path)))


@pytest.mark.parametrize("name", ["googlenet", "resnet-101"])
def test_weights_that_cannot_be_had_stop_the_run_and_another_encoder_is_named(
    run, shapes, tmp_path, name
):
    ran = run("train", shapes, "--out", tmp_path / "run", *flags({"encoder.name": name}))
    assert ran.refused("can't download", tmp_path / "encoders", "encoder.name=resnet-50")
