"""The shipped model. Captioning with it fetches its encoder, so those tests need the hub once."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from default_model import skipping_without_the_hub
from PIL import Image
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


def test_it_is_small_and_is_what_its_recipe_makes():
    facts = cutline.info()
    assert sum(path.stat().st_size for path in Path(facts["path"]).iterdir()) <= 10e6
    assert facts["recipe"] == load_recipe("default-v1").updated({"search.whole_words": True}).flat()
    sizes = ("decoder_parameters", "encoder_parameters", "symbols")
    assert all(facts[key] == cutline.info(recipe="default-v1")[key] for key in sizes)
    assert all(data["credit"] for data in facts["data"])


def test_it_sees_the_cat_in_the_demo_photo(captioner):
    demo, readme = captioner.caption(DEMO), (DEMO.parents[1] / "README.md").read_text("utf-8")
    said = set(demo.text.split())
    shown = set(re.search(r"^examples/cat.jpg\s+(.*)", readme, re.M)[1].split())
    assert "cat" in said
    assert len(said & shown) >= 0.7 * len(said | shown)  # Processors round int8 apart.
    assert demo.confidence > 0.2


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
def test_it_describes_coco_photos_as_well_as_its_card_says(captioner):
    card = Path(cutline.info()["path"], "README.md").read_text(encoding="utf-8")
    promised = re.search(r"^\| 50 COCO val2017.*\| ([\d.]+) \(.*$", card, re.M)[1]
    result = cutline.evaluate(DATA / "coco-sample", precision="fp32")
    assert (result.images, result.split) == (50, "val")
    assert result.scores["cider"] == pytest.approx(float(promised), abs=1)


def test_int8_features_of_the_real_encoder_are_near_those_of_float32(captioner):
    model, pixels = ModelFolder.open("default"), load_pixels(DEMO, 224)[None]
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
