"""One recipe for each distinct path through the code, shrunk to the drawn pictures."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from drawing import draw_many, flags
from safetensors.torch import load_file
from transformers import SiglipVisionConfig, SiglipVisionModel

import cutline

OWN_DECODER = "gru_decoder:GruDecoder"
QUICK = {"train.schedule": "cosine", "train.final_learning_rate": 1e-4, "train.epochs": 5}
SPELLED = {"encoder.margin": 0, "train.augment": "none", "train.epochs": 10}


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unseen")
    for name, text in draw_many(folder, 35, seed=3).items():
        (folder / name).with_suffix(".txt").write_text(text)
    return folder


@pytest.fixture
def own_decoder(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    yield OWN_DECODER
    sys.modules.pop("gru_decoder", None)


def assert_learned(model, unseen, **for_torch):
    onnx = cutline.evaluate(unseen, model, split="all").predictions
    truth = [(unseen / it.file_name).with_suffix(".txt").read_text() for it in onnx]
    assert sum(it.text == text for it, text in zip(onnx, truth, strict=True)) >= 0.9 * len(truth)
    theirs = cutline.evaluate(unseen, model, split="all", backend="torch", **for_torch).predictions
    assert [it.text for it in onnx] == [it.text for it in theirs]
    assert [it.score for it in onnx] == pytest.approx([it.score for it in theirs], abs=1e-3)


def test_the_default_recipe(model, unseen):
    assert_learned(model, unseen)


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("comic-character", SPELLED | {"decoder.heads": 1}),
        (
            "comic-word-untied",
            SPELLED
            | {"text.code": "subword", "text.base": 24, "decoder.share_embeddings": True}
            | {"train.epochs": 16},
        ),
        ("show-tell", {"text.lemmatise": True, "train.augment": "flip"}),
        (
            "default",
            {
                "text.code": "character",
                "decoder.layers": 2,
                "decoder.share_layers": True,
                "encoder.grid": "auto",
                "train.epochs": 10,
            },
        ),
    ],
)
def test_codes_and_decoders(shapes, tiny, resnet, unseen, tmp_path, recipe, settings):
    settings = tiny | QUICK | {"encoder.name": resnet} | settings
    assert_learned(cutline.train(shapes, tmp_path, recipe=recipe, settings=settings), unseen)


def test_show_attend_and_tell_from_frozen_word_vectors(shapes, tiny, resnet, unseen, tmp_path):
    words = ["a", "red", "green", "blue", "circle", "square", "oval"]
    rows = [
        " ".join([word, *map(str, row.tolist())])
        for word, row in zip(words, torch.eye(7, 16), strict=True)
    ]
    (glove := tmp_path / "glove.txt").write_text("\n".join(rows))
    settings = (
        tiny
        | QUICK
        | {"encoder.name": resnet, "embeddings.source": glove, "embeddings.frozen": True}
    )
    events = []
    model = cutline.train(
        shapes,
        tmp_path / "run",
        recipe="show-attend-tell",
        settings=settings,
        on_event=events.append,
    ).model
    assert_learned(model, unseen)
    without_torch = "import sys; sys.modules.update(torch=None, timm=None); import cutline.__main__"
    command = [sys.executable, "-c", without_torch, "caption", unseen / "000.png", "--model", model]
    said = subprocess.check_output(
        command, env=os.environ | {"CUTLINE_CACHE": str(tmp_path / "empty")}
    )
    assert said.decode().split("\t")[1].strip() == "a red circle"
    assert cutline.Notice("Found vectors for 6 of 7 words") in events
    codes = dict(json.loads((model / "vocabulary.json").read_text())["words"])
    embedded = load_file(model / "decoder.safetensors")["embed.weight"]
    assert torch.equal(embedded[[codes[it][0] for it in words[:6]]].float(), torch.eye(6, 16))


def test_comic_v2_through_its_three_stages_with_crops_and_flips(
    shapes, tiny, resnet, unseen, tmp_path, monkeypatch
):
    encoder = shutil.copytree(resnet, tmp_path / "encoder")
    settings = tiny | {"encoder.name": encoder, "encoder.margin": 4, "train.epochs": 10}
    settings |= {"fine_tune.epochs": 2, "fine_tune.encoder_stages": 2}
    settings |= {"self_critical.epochs": 1, "self_critical.learning_rate": 1e-4}
    model = cutline.train(shapes, tmp_path / "run", recipe="comic-256-v2s", settings=settings).model
    stages = [it["stage"] for it in cutline.info(model)["training"]["epochs"]]
    assert stages == ["train"] * 10 + ["fine_tune"] * 2 + ["self_critical"]

    before, after = (
        load_file(resnet / "model.safetensors"),
        load_file(model / "encoder.safetensors"),
    )
    changed = {key for key in after if not torch.equal(before[key], after[key])}
    assert {key.split(".")[0] for key in changed} == {"layer3", "layer4"}
    assert not any("running" in key for key in changed)
    shutil.rmtree(encoder)
    monkeypatch.setenv("CUTLINE_CACHE", str(tmp_path / "empty"))
    assert_learned(shutil.move(model, tmp_path / "moved"), unseen)


def test_siglip_is_fine_tuned_with_its_head_and_exported(shapes, tiny, unseen, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "intermediate_size": 48, "num_attention_heads": 2}
    config = SiglipVisionConfig(num_hidden_layers=2, image_size=32, patch_size=8, **sizes)
    (network := SiglipVisionModel(config)).save_pretrained(encoder := tmp_path / "encoder")
    settings = tiny | {"encoder.name": encoder, "fine_tune.epochs": 1}
    settings |= {"fine_tune.encoder_stages": 1, "train.min_validation": 1000}
    model = cutline.train(shapes, tmp_path / "run", settings=settings).model

    before, after = network.state_dict(), load_file(model / "encoder.safetensors")
    changed = " ".join(key for key in after if not torch.equal(before[key], after[key]))
    assert [it in changed for it in ("layers.0.", "layers.1.", "head.")] == [False, True, True]
    shutil.rmtree(encoder)
    assert_learned(model, unseen)
    exported = cutline.export_model(model, tmp_path / "export", int8=True)
    assert cutline.evaluate(unseen, exported, split="all").scores["bleu1"] > 90


def test_a_decoder_from_outside_is_imported_only_where_the_user_names_it(
    run, shapes, tiny, unseen, tmp_path, own_decoder
):
    settings = tiny | {"decoder.kind": own_decoder, "decoder.options.sharpness": 2}
    model = tmp_path / "run"
    assert run("train", shapes, "--out", model, *flags(settings)).status == 0
    assert_learned(model, unseen, decoder=own_decoder)

    del sys.modules["gru_decoder"]
    assert run("caption", unseen, "--model", model).status == 0
    assert "decoder.options.sharpness" in run("info", model).out
    on_torch = ("--model", model, "--backend", "torch", "--split", "val")
    assert run("evaluate", shapes, *on_torch).refused("--decoder")
    assert run("train", shapes, "--out", model, "--resume").refused("--set decoder.kind=")
    assert run("train", shapes, "--out", tmp_path / "b", "--from", model).refused("decoder.kind")
    assert "gru_decoder" not in sys.modules


def test_a_failed_export_loses_nothing(run, shapes, tiny, tmp_path, own_decoder, monkeypatch):
    from gru_decoder import GruDecoder

    def untraceable(self, state, symbols, step=GruDecoder.step):
        return step(self, state, symbols if symbols.min() >= 0 else -symbols)

    model, settings = (
        tmp_path / "run",
        flags(tiny | {"decoder.kind": own_decoder, "train.epochs": 2}),
    )
    with monkeypatch.context() as patch:
        patch.setattr(GruDecoder, "step", untraceable)
        ran = run("train", shapes, "--out", model, *settings)
    assert "warning: the ONNX export failed" in ran.err
    assert len(ran.err.splitlines()) < 10
    assert run("caption", shapes, "--model", model).refused("--backend torch")
    on_torch = cutline.evaluate(shapes, model, split="val", backend="torch", decoder=own_decoder)
    assert on_torch.scores == pytest.approx(cutline.info(model)["scores"])

    assert run("train", shapes, "--out", model, "--resume", *settings).status == 0
    assert cutline.evaluate(shapes, model, split="val").scores == on_torch.scores
