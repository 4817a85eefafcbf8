"""`vlm:`, on a tiny model that has SmolVLM's architecture."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
from PIL import Image
from pretrained import save_tiny_vlm

import cutline

ASKED = ("--model", "vlm:seer", "--prompt", "Describe")


@pytest.fixture(autouse=True)
def _seer(made_once, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(made_once("vlm", save_tiny_vlm), "seer")
    for colour in ("red", "blue", "green"):
        Image.new("RGB", (40, 40), colour).save(f"{colour}.png")


def test_a_batch_equals_its_pictures_one_by_one(run):
    expected = {"red.png": "a red square", "blue.png": "a blue blue cross"}
    lines = [f"{name}\t{text}\n" for name, text in expected.items()]
    assert run("caption", *expected, *ASKED).out == "".join(lines)
    assert [run("caption", name, *ASKED).out for name in expected] == lines


def test_it_goes_on_from_an_opening(run):
    assert run("caption", "red.png", *ASKED, "--opening", "a red").out == "red.png\ta red square\n"


def test_a_reply_that_loops_or_is_cut_off_fails_its_picture_alone(run, monkeypatch):
    ran = run("caption", "red.png", "green.png", *ASKED)
    assert (ran.status, ran.out) == (1, "red.png\ta red square\n")
    assert "green.png: the reply repeats itself without end" in ran.err
    monkeypatch.setenv("CUTLINE_MAX_TOKENS", "4")
    ran = run("caption", "red.png", "blue.png", *ASKED)
    assert ran.out == "red.png\ta red square\n"
    assert "blue.png: the reply was cut off at 4 tokens" in ran.err


def test_a_pickle_finds_its_folder_from_elsewhere(monkeypatch):
    pickled = pickle.dumps(cutline.Captioner.load("vlm:seer", prompt="Describe"))
    monkeypatch.chdir("seer")
    assert pickle.loads(pickled).caption("../red.png").text == "a red square"


def test_a_repositorys_own_code_is_never_run(run):
    Path("seer/own.py").write_text("open('ran', 'w').close()\nclass Own: ...\n")
    config = json.loads((path := Path("seer/config.json")).read_text())
    classes = dict.fromkeys(("AutoConfig", "AutoModelForImageTextToText"), "own.Own")
    path.write_text(json.dumps(config | {"model_type": "own", "auto_map": classes}))
    assert run("caption", "red.png", *ASKED).refused("vlm:seer", "needs code of its own")
    assert not Path("ran").exists()


def test_weights_that_are_a_pickle_or_incomplete_are_refused(run):
    import torch
    from safetensors.torch import load, save_file

    weights = load((path := Path("seer/model.safetensors")).read_bytes())
    save_file({key: it for key, it in weights.items() if "connector" not in key}, path)
    assert run("caption", "red.png", *ASKED).refused("vlm:seer", "its weights lack")
    path.unlink()
    torch.save(weights, "seer/pytorch_model.bin")
    assert run("caption", "red.png", *ASKED).refused("vlm:seer", "model.safetensors")


def test_a_name_that_is_nothing_is_refused(run):
    assert run("caption", "red.png", "--model", "vlm:nowhere").refused("neither a folder nor a hub")
