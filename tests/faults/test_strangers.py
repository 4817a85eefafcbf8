"""A model or a run from a stranger is data."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from editing import edit, reseal
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import cutline
from cutline.networks.backbones import read_tensors

GRAPHS = ("encoder.onnx", "start.onnx", "step.onnx")
FILES = ("vocabulary.json", "confidence.json", "decoder.safetensors", *GRAPHS)
OTHER = Path(__file__).parents[1] / "stored/0.1/run"


@pytest.fixture
def copy(model, photos):
    return Path(shutil.copytree(model, "copy"))


@pytest.fixture
def caption(run):
    return lambda folder="copy": run("caption", "photos", "--model", folder)


@pytest.mark.parametrize("name", FILES)
def test_a_file_with_one_bit_changed_or_from_another_model_is_named(run, caption, copy, name):
    content = bytearray((copy / name).read_bytes())
    content[len(content) // 2] ^= 1
    for wrong in (content, (OTHER / name).read_bytes()):
        (copy / name).write_bytes(wrong)
        assert caption().refused(copy / name, "checksum")
        assert run("export", copy, "--out", "shipped").refused(copy / name, "checksum")


@pytest.mark.parametrize("name", ["decoder.safetensors", "vocabulary.json", *GRAPHS])
def test_another_models_file_is_refused_even_under_a_new_seal(caption, copy, name):
    shutil.copy(OTHER / name, copy)
    if name == "vocabulary.json":
        edit(copy / name, lambda it: it.update(symbols=40))
    reseal(copy)
    assert caption().refused(copy)


def test_an_edited_manifest_is_refused_and_one_that_is_only_laid_out_anew_is_not(caption, copy):
    for path in copy.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    edit(copy / "model.json", lambda it: None, sealed=False)
    assert caption().status == 0
    edit(copy / "model.json", lambda it: it["recipe"]["search"].update(beam=2), sealed=False)
    assert caption().refused("model.json: edited")
    edit(copy / "model.json", lambda it: it.update(format=1), sealed=False)
    assert caption().refused("model.json: edited")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda it: it["encoder"].update(name="../../elsewhere"), "encoder.name"),
        (lambda it: it["encoder"].update(name="/a/../../b"), "encoder.name"),
        (lambda it: it["encoder"].update(name="a/b", revision="../../c"), "encoder.revision"),
        (lambda it: it["graphs"].update({"../a.onnx": []}), "graphs: expected"),
    ],
)
def test_a_path_out_of_the_folder_in_the_manifest_is_refused(caption, copy, change, said):
    edit(copy / "model.json", change)
    assert caption().refused("model.json", said)


@pytest.mark.parametrize("name", ["model.json", "README.md", *FILES])
def test_a_link_out_of_the_folder_is_refused_and_a_link_to_the_folder_is_not(run, copy, name):
    Path("link").symlink_to(copy)
    assert run("info", "link").status == 0
    (copy / name).rename("outside")
    (copy / name).symlink_to("../outside")
    assert run("export", copy, "--out", "shipped").refused(copy / name, "leads out")
    assert not Path("shipped").exists()


@pytest.mark.parametrize("as_attribute", [False, True])
@pytest.mark.parametrize("is_exported", [False, True])
def test_a_graph_that_would_read_another_file_is_refused(caption, copy, as_attribute, is_exported):
    folder = cutline.export_model(copy, "shipped").model if is_exported else copy
    Path("secret").write_bytes(b"password")
    graph = onnx.load(folder / "step.onnx", load_external_data=False)
    tensor = onnx.numpy_helper.from_array(np.zeros(8, np.uint8), "stolen")
    onnx.external_data_helper.set_external_data(tensor, "secret")
    tensor.ClearField("raw_data")
    if as_attribute:
        graph.graph.node.append(onnx.helper.make_node("Constant", [], ["stolen"], value=tensor))
    else:
        graph.graph.initializer.append(tensor)
    (folder / "step.onnx").write_bytes(graph.SerializeToString())
    reseal(folder)
    assert caption(folder).refused("step.onnx", "'stolen' names another file")


def test_a_configuration_that_asks_for_remote_code_gets_none(run, copy, shapes, tiny):
    config = json.loads(Path(tiny["encoder.name"], "config.json").read_text())
    config |= {"auto_map": {"AutoModel": "someone/code--evil.Model"}, "quantization_config": {}}
    config |= {"attn_implementation": "someone/kernel"}
    on_torch = ("evaluate", shapes, "--split", "val", "--model", copy, "--backend", "torch")
    plain = run(*on_torch).out
    edit(copy / "model.json", lambda it: it["encoder"].update(config=json.dumps(config)))
    assert run(*on_torch).out == plain != ""
    for wrong in ({"architecture": "hf-hub:someone/code"}, config | {"hidden_size": "x"}):
        edit(copy / "model.json", lambda it, to=wrong: it["encoder"].update(config=json.dumps(to)))
        assert run(*on_torch).refused()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_no_file_is_unpickled(run, caption, copy, shapes):
    for name in ("checkpoint.safetensors", "decoder.safetensors"):
        torch.save({"weight": Trap()}, copy / name)
    reseal(copy)
    assert caption().refused("decoder.safetensors")
    assert run("train", shapes, "--out", copy, "--resume").refused("checkpoint.safetensors")
    torch.save({"weight": torch.ones(2), "trap": Trap()}, "weights.pth")
    with pytest.raises(cutline.CutlineError, match=r"weights\.pth: .* torch refuses it"):
        read_tensors(Path("weights.pth"))
    assert not Path("sprung").exists()
    pickle.loads(pickle.dumps(Trap()))
    assert Path("sprung").exists()


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_pth_file_gives_the_tensors_that_were_saved(tmp_path, is_zip):
    whole = torch.arange(24.0).reshape(2, 3, 4)
    saved = torch.nn.BatchNorm1d(3).state_dict()
    saved |= {"view": whole[1, :, 1:].T, "whole": whole, "none": torch.ones(0), "flag": whole > 3}
    saved |= {"half": whole.bfloat16(), "learned": torch.nn.Parameter(whole.double())}
    torch.save(
        {"epoch": 3, "state_dict": saved}, path := tmp_path / "a.pth",
        _use_new_zipfile_serialization=is_zip,
    )  # fmt: skip
    torch.testing.assert_close(read_tensors(path), dict(saved), rtol=0, atol=0)


def spoil_run(path, change):
    """And leave its checksum out, as the first runs did."""
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    run = json.loads(metadata["cutline-run"])
    change(run, tensors := {key: it.clone() for key, it in load_file(path).items()})
    save_file(tensors, path, {"cutline-run": json.dumps(run)})


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda run, tensors: run.update(format=4), "upgrade cutline"),
        (lambda run, tensors: run.update(best_epoch=99), "best epoch"),
        (lambda run, tensors: run.update(vocabulary="{}"), "vocabulary"),
        (lambda run, tensors: run["epochs"][0]["scores"].pop("cider"), "scores"),
        (lambda run, tensors: tensors.pop("decoder/norm.bias"), "don't fit"),
        (lambda run, tensors: tensors.update({"best/norm.bias": torch.ones(1)}), "don't fit"),
        (lambda run, it: it.update({"optimiser/norm.bias/exp_avg": torch.ones(1)}), "doesn't fit"),
        (lambda run, tensors: tensors.pop("optimiser/norm.bias/exp_avg"), "not whole"),
    ],
)
def test_a_checkpoint_that_does_not_hold_together_is_refused(run, copy, shapes, change, said):
    spoil_run(copy / "checkpoint.safetensors", change)
    ran = run("train", shapes, "--out", copy, "--resume", "--set", "train.epochs=13")
    last = ran.err.splitlines()[-1]
    assert (ran.status, "checkpoint.safetensors" in last, said in last) == (2, True, True)
    assert run("caption", "photos", "--model", copy).status == 0


def test_a_changed_checkpoint_and_a_log_that_leads_elsewhere_are_refused(run, copy, shapes):
    content = bytearray((path := copy / "checkpoint.safetensors").read_bytes())
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert run("train", shapes, "--out", copy, "--resume").refused(path, "checksum")
    path.write_bytes(content)
    Path("thesis").write_text("mine" * 10_000)
    (copy / "metrics.jsonl").unlink()
    (copy / "metrics.jsonl").symlink_to("../thesis")
    assert run("train", shapes, "--out", copy, "--resume").refused("metrics.jsonl", "leads out")
    assert Path("thesis").read_text() == "mine" * 10_000
