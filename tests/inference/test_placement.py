"""Captioning on CUDA, with a made-up provider that computes on the CPU."""

import shutil
from types import SimpleNamespace

import onnxruntime as ort
import pytest

import cutline
from cutline.inference import onnx_encoder, placement
from cutline.inference.compact import CompactEngine
from cutline.inference.onnx import PROVIDERS
from cutline.model.folder import ModelFolder
from cutline.options import SearchOptions, Speed

CUDA, CPU = PROVIDERS["cuda"], PROVIDERS["cpu"]


@pytest.fixture
def cuda(monkeypatch):
    """Notes what it `ran` and was `sent`. It `fails` to open or to run the graph with an input."""
    gpu = SimpleNamespace(ran=[], sent=[], fails=None)
    from_numpy = ort.OrtValue.ortvalue_from_numpy

    class Session(ort.InferenceSession):
        def __init__(self, graph, options, providers, provider_options, **others):
            super().__init__(graph, options, providers=[CPU], **others)
            self.asked = providers
            self.perhaps_fail("open")

        def get_providers(self):
            return self.asked

        def run(self, outputs, inputs):
            self.perhaps_fail("run")
            gpu.ran.append((self.asked[0], self.get_inputs()[0].name, inputs))
            return super().run(outputs, inputs)

        def perhaps_fail(self, doing):
            if CUDA in self.asked and gpu.fails == (doing, self.get_inputs()[0].name):
                raise RuntimeError("CUDA failure 100")

    def send(array, device="cpu", number=0):
        if device == "cuda":
            gpu.sent.append(array)
        return from_numpy(array)

    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    monkeypatch.setattr(ort.OrtValue, "ortvalue_from_numpy", send)
    placement._warn_once.cache_clear()
    return gpu


def test_all_three_graphs_run_there_in_batches_and_a_pictures_state_is_sent_once(
    cuda, model, photos
):
    captioner = cutline.Captioner.load(model)
    cuda.ran.clear(), cuda.sent.clear()
    said = captioner.caption_many([*photos] * 3, beam=1, search=SearchOptions(whole_words=False))
    assert [it.text for it in said] == [*photos.values()] * 3
    assert {provider for provider, _, _ in cuda.ran} == {CUDA}
    largest = dict(sorted((name, len(inputs[name])) for _, name, inputs in cuda.ran))
    assert largest == {"pixels": 8, "features": 27, "symbols": 27}
    steps = [inputs for _, name, inputs in cuda.ran if name == "symbols"]
    assert all(isinstance(it["keys_0"], ort.OrtValue) for it in steps)
    batches = {len(it["symbols"]) for it in steps}
    assert len(cuda.sent) == 3 * len(batches) < 3 * len(steps)


@pytest.mark.parametrize("whole_words", [False, True])
def test_an_ensemble_says_there_what_it_says_on_the_cpu(cuda, model, photos, whole_words):
    search = SearchOptions(whole_words=whole_words, n_best=3)
    there, here = (
        list(
            cutline.Captioner.load([model] * 2, precision="fp32", device=it).caption_many(
                photos, search=search
            )
        )
        for it in ("cuda", "cpu")
    )
    assert len({len(it) for it in cuda.sent}) > 2  # Some captions ended before others.
    assert [it.text for it in there] == [it.text for it in here]
    assert [it.score for it in there] == pytest.approx([it.score for it in here], abs=1e-3)


@pytest.mark.parametrize("graph", ["pixels", "features", "symbols"])
@pytest.mark.parametrize("doing", ["open", "run"])
def test_a_failure_is_one_warning_unless_cuda_was_asked_for(cuda, run, model, photos, doing, graph):
    cuda.fails, (path, text) = (doing, graph), next(iter(photos.items()))
    first, second = (run("caption", path, "--model", model) for _ in range(2))
    assert (first.status, first.out) == (0, f"{path}\t{text}\n")
    assert first.err.startswith("warning: CUDA failed, so the CPU is used")
    assert first.err.endswith("CUDA failure 100)\n")
    assert first.err.count("\n") == 1
    assert cuda.ran[-1][:2] == (CPU, "symbols")
    assert (second.out, second.err) == (first.out, "")
    asked = run("caption", path, "--model", model, "--device", "cuda")
    assert asked.refused("--device cuda: ", "CUDA failure 100")


@pytest.mark.parametrize("fast", [False, True])
def test_only_a_fault_of_its_own_has_the_encoder_prepared_again(
    cuda, model, tmp_path, new_cache, monkeypatch, fast
):
    def open_on_cuda():
        CompactEngine.on_onnx([ModelFolder.open(model)], Speed(fast=fast, device="cuda")).open()

    cache, vouch, prepared = new_cache(tmp_path / "cache"), onnx_encoder._vouch_for, []
    monkeypatch.setattr(onnx_encoder, "_vouch_for", lambda *it: prepared.append(vouch(*it)))
    cuda.fails = ("open", "pixels")
    for _ in range(2):
        with pytest.raises(cutline.CutlineError, match="CUDA failure 100"):
            open_on_cuda()
    assert len(prepared) == 1

    (path,), cuda.fails = cache.glob("prepared/*.onnx"), None
    path.write_bytes(b"of another version")
    vouch(path, path.read_bytes())
    open_on_cuda()
    assert len(prepared) == 2


def test_an_int8_export_stays_on_the_cpu(cuda, run, model, photos):
    cutline.export_model(model, "int8", int8=True)
    assert run("caption", "photos", "--model", "int8").status == 0
    asked = run("caption", "photos", "--model", "int8", "--device", "cuda")
    assert asked.status == 0
    assert "is in int8, so the CPU is used" in asked.err
    assert {provider for provider, _, _ in cuda.ran} == {CPU}


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="CUDA may really start here")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_onnx_runtime_passes_over_is_noticed(model, monkeypatch):
    if not placement.is_installed("cuda"):
        with pytest.raises(cutline.CutlineError, match="onnxruntime-gpu"):
            cutline.Captioner.load(model, device="cuda")
    monkeypatch.setattr(placement, "is_installed", lambda device: True)
    placement._warn_once.cache_clear()
    with pytest.warns(RuntimeWarning, match="CUDA failed"):
        cutline.Captioner.load(model)
    with pytest.raises(cutline.CutlineError, match="--device cuda: "):
        cutline.Captioner.load(model, device="cuda")
