import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from default_model import skipping_without_the_hub
from editing import edit
from PIL import Image

import cutline
from cutline.model.folder import GRAPHS


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    return cutline.export_model(model, tmp_path_factory.mktemp("exports") / "plain").model


@pytest.mark.parametrize("flags", [[], ["--int8"]])
def test_an_export_needs_neither_its_encoder_nor_a_cache(run, model, photos, monkeypatch, flags):
    assert run("export", model, "--out", "shipped", *flags).status == 0
    moved = Path("shipped").rename("moved")
    edit(moved / "model.json", lambda it: it["encoder"].update(name="/nowhere"))
    monkeypatch.setenv("CUTLINE_CACHE", "unused")

    captions = list(cutline.Captioner.load(moved).caption_many(photos))
    assert {it.file_name: it.text for it in captions} == photos
    assert not Path("unused").exists()
    plain = cutline.Captioner.load(model, precision="fp32").caption_many(photos)
    tolerance = 0.15 if flags else 1e-5
    assert [it.score for it in captions] == pytest.approx([it.score for it in plain], abs=tolerance)
    assert cutline.info(moved)["exported"] == {"int8": bool(flags), "fast": False, "size": 32}


def test_a_client_written_from_the_docs_alone_gets_the_caption(exported, photos):
    docs = (Path(__file__).parents[1] / "docs" / "formats.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", docs, re.S)
    assert "cutline" not in code
    exec(code, client := {})
    assert {path: client["caption"](exported, path) for path in photos} == photos


def test_with_data_it_reports_size_speed_and_score(run, model, shapes, tmp_path):
    ran = run("export", model, "--out", tmp_path, "--int8", "--data", shapes, "--split", "test")
    now, before = map(float, re.search(r"([\d.]+) MB, from ([\d.]+) MB", ran.out).groups())
    assert ran.status == 0
    assert now <= before
    assert re.search(r"pictures a second here, from [\d.]+ in fp32", ran.out)
    original = cutline.evaluate(shapes, model)
    assert f"{original.images} of {original.images} captions are the same" in ran.out
    assert re.search(rf"CIDEr-D .* {original.scores['cider']:.2f} +\+0.00", ran.out)
    assert cutline.evaluate(shapes, tmp_path).signature.endswith("precision:int8")


def test_the_mobile_checker_has_a_verdict_on_each_graph(exported):
    report = (exported / "mobile.txt").read_text(encoding="utf-8")
    assert re.findall(r"== (\S+): (?:try NNAPI|use the CPU)", report) == list(GRAPHS)
    assert "NNAPI" in report
    assert str(exported.parent) not in report


def test_a_fast_export_is_the_model_with_fast(model, photos, shapes):
    export = cutline.export_model(model, "small", fast=True)
    expected = cutline.Captioner.load(model, precision="fp32", fast=True).caption_many(photos)
    found = cutline.Captioner.load(export).caption_many(photos)
    assert [it.score for it in found] == pytest.approx([it.score for it in expected], abs=1e-4)
    assert cutline.evaluate(shapes, export).signature.endswith("precision:fp32|fast")


def test_an_encoder_that_cannot_be_rebuilt_has_its_weights_rounded(model, photos, monkeypatch):
    monkeypatch.setattr("cutline.inference.onnx_encoder.TracedEncoder.layout", None)
    monkeypatch.setattr("cutline.inference.whole_graphs._SMALLEST_ROUNDED", 1000)
    plain, small = (cutline.export_model(model, f"{it}", int8=it).model for it in (False, True))
    graphs, pixels = (
        [it / "encoder.onnx" for it in (plain, small)],
        np.full((2, 32, 32, 3), 9, "u1"),
    )
    assert graphs[1].stat().st_size < graphs[0].stat().st_size / 2
    exact, rounded = (
        onnxruntime.InferenceSession(it).run(None, {"pixels": pixels}) for it in graphs
    )
    assert 0 < np.linalg.norm(rounded[0] - exact[0]) < 0.05 * np.linalg.norm(exact[0])


def test_what_an_export_cannot_do_is_refused_by_name(run, exported, shapes, photos):
    caption = ("caption", "photos", "--model", exported)
    assert run(*caption, "--fast").refused("--fast", "only as it was exported")
    assert run(*caption, "--precision", "int8").refused("only as it was exported")
    for command in (
        ("export", exported, "--out", "again"),
        ("train", shapes, "--from", exported, "--out", "again"),
        ("evaluate", shapes, "--model", exported, "--backend", "torch", "--split", "test"),
    ):
        assert run(*command).refused("not an export of it")


@pytest.mark.parametrize("name", GRAPHS)
def test_a_truncated_graph_is_named(run, exported, model, photos, name):
    for folder, command in (
        (exported, ("caption", "photos", "--model")),
        (model, ("export", "--out", "o")),
    ):
        copy = Path(shutil.copytree(folder, folder.name))
        (copy / name).write_bytes((copy / name).read_bytes()[:300])
        ran = run(*command, copy)
        assert (ran.status, name in ran.err.splitlines()[-1]) == (2, True)


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(run, model, photos, monkeypatch):
    assert run("export", model, "--out", "photos").refused("photos: holds 000.png")
    assert run("export", model, "--out", "photos/000.png").refused("a file")
    assert run("export", model, "--out", "new", "--data", "nowhere").refused("nowhere")

    def full(folder):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("cutline.export.mobile_report", full)
    assert run("export", model, "--out", "new").err.endswith("new: no space left on device\n")
    assert not Path("new").exists()


def test_the_small_model_in_int8_is_at_most_30_megabytes_and_sees_the_cat(tmp_path):
    with skipping_without_the_hub():
        export = cutline.export_model("small", tmp_path, int8=True)
    assert export.bytes == sum(path.stat().st_size for path in tmp_path.iterdir()) <= 30e6
    with Image.open(Path(__file__).parents[1] / "examples" / "cat.jpg") as cat:
        assert "cat" in cutline.Captioner.load(export).caption(cat).text.split()
    assert "couldn't be checked" not in (tmp_path / "mobile.txt").read_text()
    assert all(sys.prefix.encode() not in path.read_bytes() for path in tmp_path.iterdir())
