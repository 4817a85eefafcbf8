"""The shipped models. Captioning fetches their encoders, so those tests need the hub once."""

import json
import re
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest
from default_model import skipping_without_the_hub
from PIL import Image, ImageDraw
from real_data import DATA, needs_real_data

import cutline
from cutline.corpus.xmp_packet import KEYWORDS, XmpPacket
from cutline.images import load_pixels
from cutline.inference.onnx_encoder import OnnxEncoder
from cutline.model.folder import ModelFolder
from cutline.options import Speed
from cutline.recipe import load_recipe

DEMO = Path(__file__).parents[2] / "examples" / "cat.jpg"


@pytest.fixture(scope="module")
def captioner():
    with skipping_without_the_hub():
        return cutline.Captioner.load()


@pytest.mark.parametrize(("name", "megabytes"), [("default", 21), ("small", 9)])
def test_each_is_compact_and_is_what_its_recipe_makes(name, megabytes):
    facts = cutline.info(name)
    assert sum(path.stat().st_size for path in Path(facts["path"]).iterdir()) <= megabytes * 1e6
    assert facts["recipe"] == load_recipe(f"{name}-model").flat()
    sizes = ("decoder_parameters", "encoder_parameters", "symbols")
    assert all(facts[key] == cutline.info(recipe=f"{name}-model")[key] for key in sizes)
    assert facts["decoder_parameters"] <= 8e6
    assert [it["name"] for it in facts["data"] if it["credit"]] == ["coco-6k", "coco-35k"]


def test_a_folder_named_small_wins(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cutline.info("small")["encoder"] == "facebook/dinov2-small"
    shutil.copytree(model, "small")
    assert cutline.info("small")["encoder"] == cutline.info(model)["encoder"]


def test_without_the_defaults_encoder_the_error_names_the_small_model(
    run, tmp_path, new_cache, monkeypatch
):
    def unreachable(*arguments):
        raise OSError("no route to the hub")

    new_cache(tmp_path)
    monkeypatch.setattr("cutline.model.encoder_files.cached_hub_file", lambda *arguments: None)
    monkeypatch.setattr("cutline.model.encoder_files.hub_range", unreachable)
    assert run("caption", DEMO).refused("can't download the encoder", "--model small")


def test_pictures_unlike_photos_are_called_what_they_are(captioner):
    page, prose = Image.new("RGB", (600, 800), "white"), (DEMO.parents[1] / "LICENSE").read_text()
    ImageDraw.Draw(page).text((40, 40), textwrap.fill(2 * prose, 70), "black", font_size=16)
    chart = Image.new("RGB", (400, 300), "white")
    (pen := ImageDraw.Draw(chart)).line([(40, 20), (40, 270), (380, 270)], "black", 2)
    for at, height in enumerate((90, 170, 60, 220, 130)):
        pen.rectangle((60 + 62 * at, 270 - height, 100 + 62 * at, 269), "steelblue")
    blank = Image.new("RGB", (300, 200), "white")
    said = list(captioner.caption_many([page, chart, blank]))
    for caption, truth in zip(said, ("text|document", "chart", "blank"), strict=True):
        assert re.search(truth, caption.text)
        assert caption.confidence > 0.1


def test_it_sees_the_cat_in_the_demo_photo(captioner):
    demo = captioner.caption(DEMO)
    assert " cat " in demo.text
    assert demo.confidence > 0.2


@pytest.mark.usefixtures("captioner")
def test_the_readme_shows_what_its_command_prints(run, monkeypatch):
    monkeypatch.chdir(DEMO.parents[1])
    readme = Path("README.md").read_text("utf-8")
    command = re.search(r"^cutline (caption examples [^#]*)", readme, re.M)[1].split()
    pictures, _, *cells = re.search(r"^\| <img.*\n.*\n.*\n.*", readme, re.M)[0].splitlines()
    texts, keywords = (row.strip("| ").split(" | ") for row in cells)
    shown = zip(re.findall(r'src="(.*?)"', pictures), texts, keywords, strict=True)
    assert run(*command).out.splitlines() == sorted(map("\t".join, shown))


def test_odd_copies_of_a_photo_get_the_plain_ones_caption(captioner, tmp_path):
    with Image.open(DEMO) as photo:
        exif = Image.Exif()
        exif[0x0112] = 6
        photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
        photo.convert("CMYK").save(tmp_path / "cmyk.tif")
        photo.convert("RGBA").save(tmp_path / "alpha.png")
        grey = photo.convert("L")
    colour = {captioner.caption(path).text for path in (DEMO, *tmp_path.iterdir())}
    assert len(colour) == 1
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert captioner.caption(tmp_path / "deep.png").text == captioner.caption(grey).text


@needs_real_data
@pytest.mark.parametrize("name", ["default", "small"])
def test_each_describes_coco_photos_as_well_as_its_card_says(name):
    card = Path(cutline.info(name)["path"], "README.md").read_text(encoding="utf-8")
    promised = re.search(r"^\| 50 COCO val2017.*\| ([\d.]+) \(.*$", card, re.M)[1]
    with skipping_without_the_hub():
        result = cutline.evaluate(DATA / "coco-sample", name, precision="fp32")
    assert (result.images, result.split) == (50, "val")
    assert result.scores["cider"] == pytest.approx(float(promised), abs=1)


def test_int8_features_of_the_real_dinov2_are_near_those_of_float32():
    with skipping_without_the_hub():
        cutline.caption(DEMO, "small")
    model, pixels = ModelFolder.open("small"), load_pixels(DEMO, 224)[None]
    exact, rounded = (
        OnnxEncoder.of(model, Speed(it, device="cpu"), alone=True).encode(pixels, alone=True)
        for it in ("fp32", "int8")
    )
    for one, other, most in zip(exact, rounded, (0.08, 0.14), strict=True):  # Grid and embedding.
        assert 1e-3 < np.linalg.norm(one - other) / np.linalg.norm(one) < most


def test_its_keywords_reach_rows_and_sidecars(captioner, run, tmp_path):
    keywords = list(captioner.caption(DEMO, keywords=5).keywords)
    assert "cat" in keywords
    job = ("caption", shutil.copy(DEMO, tmp_path), "--keywords", 5, "--format")
    assert json.loads(run(*job, "jsonl").out)["keywords"] == keywords
    run(*job, "xmp")
    assert XmpPacket((tmp_path / "cat.jpg.xmp").read_bytes()).values(KEYWORDS) == keywords
    assert run(*job, "sidecar", "--model", "small").refused("small has no names")
