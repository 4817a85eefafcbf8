import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from drawing import draw_many
from PIL import Image

import cutline
from cutline.machine import has_fast_int8


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "cutline", "caption", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"numpy", "onnxruntime", "PIL", "torch", "regex", "cutline.recipe"}


def test_evaluate_takes_fp32_unless_told_and_signs_with_what_it_took(run, model, shapes):
    def evaluated(*asked):
        return json.loads(run("evaluate", shapes, "--model", model, "--json", *asked).out)

    plain, int8 = evaluated(), evaluated("--precision", "int8")
    assert plain["signature"].endswith("|precision:fp32")
    assert int8["signature"].endswith("|precision:int8")
    assert int8["scores"] == plain["scores"]
    assert evaluated("--fast")["signature"].endswith("|precision:fp32|fast")
    fastest = "int8" if has_fast_int8() else "fp32"
    assert evaluated("--precision", "auto", "--device", "cpu")["signature"].endswith(fastest)


def test_each_speed_reaches_the_encoder_from_the_command_and_through_a_pickle(run, model, photos):
    path, scores = next(iter(photos)), set()
    for asked, options in (
        (["--precision", "fp32"], {"precision": "fp32"}),
        (["--precision", "int8"], {"precision": "int8"}),
        (["--fast"], {"fast": True}),
    ):
        row = json.loads(run("caption", path, "--model", model, "--format", "jsonl", *asked).out)
        captioner = pickle.loads(pickle.dumps(cutline.Captioner.load(model, **options)))
        assert captioner.caption(path).score == pytest.approx(row["score"], abs=1e-4)
        assert cutline.caption(path, model, **options) == captioner.caption(path)
        scores.add(captioner.caption(path).score)
    assert len(scores) == 3


def test_threads_change_no_caption_though_the_caller_reuses_its_buffers(
    model, tmp_path, monkeypatch
):
    monkeypatch.setattr("cutline.inference.compact.usable_cores", lambda: 5)
    paths = [tmp_path / name for name in draw_many(tmp_path, 45, seed=5)]
    captioner, frame = cutline.Captioner.load(model), np.zeros((64, 64, 3), np.uint8)

    def reused():
        for number, path in enumerate(paths):
            with Image.open(path) as picture:
                frame[:] = picture
                Path(tmp_path, "frame").write_bytes(path.read_bytes())
                yield (picture, frame, tmp_path / "frame")[number % 3]

    for streamed, path in zip(captioner.caption_many(reused()), paths, strict=True):
        alone = captioner.caption(path)
        assert (streamed.text, streamed.score) == (alone.text, pytest.approx(alone.score, abs=1e-4))


def test_speeds_that_cannot_be_had_are_refused(run, model, shapes, tmp_path):
    caption = ("caption", shapes, "--model", model)
    assert run(*caption, "--precision", "int8", "--device", "cuda").refused("is for the CPU")
    assert run("evaluate", shapes, "--backend", "torch", "--fast").refused("--backend onnx")
    train = ("train", shapes, "--out", tmp_path / "out", "--device")
    assert run(*train, "tpu").refused("--device must be")
    assert run(*train, "cuda:63").refused("--device cuda:63: torch sees")
    with pytest.raises(cutline.CutlineError, match="precision must be one of auto, fp32, int8"):
        cutline.Captioner.load(model, precision="int4")
