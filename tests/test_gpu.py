"""Training and captioning on CUDA. Each test is skipped where its library sees no GPU.

`CUTLINE_TEST_DEVICE=cpu` runs them on the CPU instead, which checks the tests themselves.
"""

import os
import shutil
import signal
import warnings

import pytest
import torch
from safetensors.torch import load_file

import cutline
from cutline.inference.onnx import is_installed
from cutline.model.decoders import DECODERS
from cutline.networks.devices import has_fast_bfloat16
from cutline.training.updates import Updater

DEVICE = os.environ.get("CUTLINE_TEST_DEVICE", "cuda")

on_torch = pytest.mark.skipif(
    DEVICE == "cuda" and not torch.cuda.is_available(), reason="torch sees no GPU"
)
on_onnx = pytest.mark.skipif(
    DEVICE == "cuda" and not (is_installed("cuda") and shutil.which("nvidia-smi")),
    reason="no GPU, or no onnxruntime-gpu",
)


@pytest.fixture(params=["bfloat16", "float32"])
def settings(request, tiny):
    if request.param == "bfloat16" and DEVICE == "cuda":
        if not has_fast_bfloat16(torch.device(DEVICE)):
            pytest.skip("this GPU has no bfloat16")
    return tiny | {"train.precision": request.param}


def briefly(*stages):
    brief = {"epochs": 1, "epoch_pictures": 72, "batch_size": 12}
    return {f"{stage}.{key}": it for stage in stages for key, it in brief.items()}


def assert_learned(model, photos):
    """On the CPU, where a model from a GPU must work too."""
    said = cutline.Captioner.load(model, device="cpu").caption_many(photos)
    assert sum(it.text == photos[it.file_name] for it in said) >= len(photos) - 1


def assert_same(ours, theirs):
    """CUDA rounds the inputs of its float32 products to 10 bits."""
    assert [it.text for it in ours] == [it.text for it in theirs]
    assert [it.score for it in ours] == pytest.approx([it.score for it in theirs], abs=0.05)


@on_torch
@pytest.mark.parametrize("kind", DECODERS)
def test_each_decoder_learns(settings, shapes, photos, kind):
    cutline.train(shapes, "run", settings=settings | {"decoder.kind": kind}, device=DEVICE)
    assert_learned("run", photos)


@on_torch
@pytest.mark.parametrize("stage", ["fine_tune", "self_critical"])
def test_a_later_stage_changes_its_weights_and_spoils_nothing(
    settings, model, shapes, photos, stage
):
    own = briefly(stage) | {"train.precision": settings["train.precision"]}
    own = {"train.epochs": 0, "self_critical.epochs": 0, "train.min_validation": 1000} | own
    cutline.train(shapes, "run", from_model=model, settings=own, device=DEVICE)
    if stage == "fine_tune":
        before, after = f"{settings['encoder.name']}/model.safetensors", "run/encoder.safetensors"
    else:
        before, after = model / "decoder.safetensors", "run/decoder.safetensors"
    sums = [
        {it.double().sum().item() for it in load_file(path).values()} for path in (before, after)
    ]
    assert len(sums[1] - sums[0]) > 5
    assert_learned("run", photos)


@on_torch
def test_a_stopped_run_resumes_to_the_losses_of_an_unbroken_one(settings, shapes, tmp_path):
    def stop(event):
        if getattr(event, "stage", "") == "Training" and event.done == 3 * 12:
            signal.raise_signal(signal.SIGINT)

    settings |= briefly("train", "fine_tune", "self_critical") | {"train.min_validation": 1000}
    unbroken = cutline.train(shapes, tmp_path / "unbroken", settings=settings, device=DEVICE)
    with pytest.raises(KeyboardInterrupt):
        cutline.train(shapes, tmp_path / "run", settings=settings, device=DEVICE, on_event=stop)
    resumed = cutline.train(shapes, tmp_path / "run", resume=True, device=DEVICE)
    ours, theirs = (
        [it["loss"] for it in cutline.info(run)["training"]["epochs"]]
        for run in (resumed, unbroken)
    )
    assert len(ours) == 3
    # A GPU adds in no fixed order, and the last stage's reward jumps when one word changes.
    assert ours[:2] == pytest.approx(theirs[:2], rel=0.02)


@on_torch
def test_a_run_takes_the_fastest_precision_and_leaves_the_callers_generator(tiny, shapes, tmp_path):
    generator, events = torch.cuda if DEVICE == "cuda" else torch, []
    settings = tiny | briefly("train") | {"train.precision": "auto"}
    before = generator.get_rng_state()
    cutline.train(shapes, tmp_path, settings=settings, device=DEVICE, on_event=events.append)
    assert torch.equal(generator.get_rng_state(), before)
    fastest = "bfloat16" if has_fast_bfloat16(torch.device(DEVICE)) else "float32"
    assert any(f"({DEVICE}, {fastest})" in getattr(it, "text", "") for it in events)


@on_torch
def test_an_update_with_names_waits_for_the_gpu_once(knowing, tmp_path, monkeypatch):
    update, waits, is_cuda = Updater.update, [], DEVICE == "cuda"
    set_mode = torch.cuda.set_sync_debug_mode if is_cuda else str

    def watched(self, *batch):
        with warnings.catch_warnings(record=True, action="always") as caught:
            set_mode("warn")
            try:
                return update(self, *batch)
            finally:
                set_mode("default")
                waits.append(sum("called a synchronizing" in str(it.message) for it in caught))

    monkeypatch.setattr(Updater, "update", watched)
    data, settings = knowing.parent / "data", briefly("train") | {"self_critical.epochs": 0}
    cutline.train(data, tmp_path, from_model=knowing, settings=settings, device=DEVICE)
    assert set(waits[1:]) == {int(is_cuda)}  # The first makes the optimiser's state.


@on_torch
def test_torch_captions_as_it_does_on_the_cpu(model, shapes):
    said = (cutline.evaluate(shapes, model, backend="torch", device=it) for it in (DEVICE, "cpu"))
    assert_same(*(it.predictions for it in said))


def captions(model, photos, device, **how):
    """More than one batch."""
    captioner = cutline.Captioner.load(model, device=device, precision="fp32", **how)
    return list(captioner.caption_many([*photos] * 8))


@on_onnx
@pytest.mark.parametrize("kind", DECODERS)
def test_each_decoder_captions_as_it_does_on_the_cpu(tiny, shapes, photos, kind):
    cutline.train(shapes, "run", settings=tiny | {"decoder.kind": kind}, device="cpu")
    assert_same(captions("run", photos, DEVICE), captions("run", photos, "cpu"))


@on_onnx
def test_names_fast_and_an_export_caption_as_they_do_on_the_cpu(model, knowing, photos):
    cutline.export_model(model, "export")
    for folder, how in ((knowing, {}), (model, {"fast": True}), ("export", {})):
        assert_same(captions(folder, photos, DEVICE, **how), captions(folder, photos, "cpu", **how))
