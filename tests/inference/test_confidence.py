import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from default_model import skipping_without_the_hub
from drawing import drawn_corpus
from editing import edit
from PIL import Image, ImageDraw

import cutline
from cutline.search import Hypothesis
from cutline.text.words import as_sentence
from cutline.training.validation import calibrated, confirmed_shares, familiar_with

DEMO = Path(__file__).parents[2] / "examples" / "cat.jpg"


@pytest.fixture
def mixed(tmp_path):
    """A photo among pictures that are unlike one."""
    with skipping_without_the_hub():
        cutline.caption(DEMO, "small")
    shutil.copy(DEMO, tmp_path)
    Image.new("RGB", (300, 200), "white").save(tmp_path / "blank.png")
    noise = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "noise.png")
    page = Image.new("RGB", (400, 400), "white")
    ImageDraw.Draw(page).text(
        (9, 9), "Dear reader, this is a letter.\n" * 15, "black", font_size=22
    )
    page.save(tmp_path / "text.png")
    return tmp_path


@pytest.mark.parametrize(("kind", "name"), [("sidecar", "cat.txt"), ("xmp", "cat.jpg.xmp")])
def test_alt_text_is_a_sentence_and_is_written_only_for_the_photo(run, mixed, kind, name):
    ran = run("caption", mixed, "--model", "small", "--format", kind)
    assert ran.status == 0
    assert "noise.png: left uncaptioned: its confidence is 0.0" in ran.err
    assert "1 captioned; 3 left uncaptioned, being under --min-confidence 0.1" in ran.err
    assert [it.name for it in mixed.iterdir() if it.suffix in (".txt", ".xmp")] == [name]
    text = cutline.caption(DEMO, "small").text
    assert as_sentence(text) in (mixed / name).read_text()

    flags = ("--min-confidence", 0, "--no-sentences", "--existing", "overwrite")
    assert "4 captioned" in run("caption", mixed, "--model", "small", "--format", kind, *flags).err
    assert text in (mixed / name).read_text()


def test_rows_keep_every_picture_unless_told_otherwise(run, mixed):
    rows = [
        json.loads(it)
        for it in run("caption", mixed, "--model", "small", "--format", "jsonl").out.splitlines()
    ]
    assert [it["confidence"] > 0.3 for it in rows] == [False, True, False, False]
    assert rows[1]["confidence"] == pytest.approx(
        cutline.caption(DEMO, "small").confidence, abs=1e-3
    )
    run("caption", mixed, "--model", "small", "--output", mixed / "a.csv", "--min-confidence", 0.2)
    (row,) = csv.DictReader(io.StringIO((mixed / "a.csv").read_text()))
    assert (row["text"], float(row["confidence"])) == (rows[1]["text"], rows[1]["confidence"])


@pytest.mark.parametrize(
    ("prefix", "text"),
    [("", "A red circle."), ("Image: ", "Image: A red circle."), ("sks, ", "sks, a red circle.")],
)
def test_a_prefix_stays_as_it_was_typed(run, model, photos, prefix, text):
    ran = run("caption", "photos/000.png", "--model", model, "--sentences", "--prefix", prefix)
    assert ran.out == f"photos/000.png\t{text}\n"


@pytest.mark.parametrize("value", ["-0.1", "1.5", "nan"])
def test_a_threshold_out_of_range_is_refused(run, value):
    assert run("caption", DEMO, "--min-confidence", value).refused("from 0 to 1")


def test_confirmed_shares_are_as_worked_out_by_hand():
    references = [["a dog runs", "a pet"], ["a cat"], ["a dog sits"]]
    shares = confirmed_shares(["a dog flies", "a cat a cat", "two birds"], references)
    a, dog, flies = np.log([4 / 3, 4 / 2, 4 / 1])
    assert shares == pytest.approx([(a + dog) / (a + dog + flies), 1, 0])


def test_calibrated_confidence_is_the_chance_of_being_right_and_falls_far_from_the_data():
    random = np.random.default_rng(0)
    embeddings = np.eye(32)[random.integers(4, size=4000)] + random.normal(0, 0.1, (4000, 32))
    probabilities = random.uniform(0.2, 0.9, 4000)
    chances = 1 / (1 + np.exp(3 - 6 * probabilities))
    said = [Hypothesis((0,) * 4, 5 * np.log(it)) for it in probabilities]
    confidence = calibrated(
        familiar_with(embeddings), said, embeddings, random.binomial(1, chances)
    )
    found = list(map(confidence.in_caption, said, confidence.distances(embeddings)))
    assert np.abs(found - chances).mean() < 0.02
    assert confidence.in_caption(said[0], confidence.distances(np.eye(32)[9:10])[0]) < 0.01


def test_a_hundred_validation_pictures_calibrate_a_model(model, tiny, tmp_path):
    for split, count in (("train", 108), ("val", 100)):
        drawn_corpus(tmp_path / "data" / split, count)
    run = cutline.train(tmp_path / "data", tmp_path / "run", settings=tiny | {"train.epochs": 2})
    assert [cutline.info(it)["confidence"] for it in (model, run)] == ["uncalibrated", "calibrated"]
    result = cutline.evaluate(tmp_path / "data", run, split="val")
    images = result.per_image
    shares = confirmed_shares([it.text for it in images], [it.references for it in images])
    mean = np.mean([it.confidence for it in result.predictions])
    assert mean == pytest.approx(np.mean(shares), abs=0.03)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"format": 3}, "upgrade cutline"),
        ({"channels": 1}, "isn't of this model's encoder"),
        ({"prototypes": "AAAA"}, "reshape"),
        ({"softness": 0}, "greater than 0"),
    ],
)
def test_a_damaged_file_is_refused_by_name(run, model, tmp_path, change, said):
    path = shutil.copytree(model, tmp_path / "copy") / "confidence.json"
    edit(path, lambda it: it.update(change))
    assert run("caption", DEMO, "--model", path.parent).refused(path, said)


def test_a_model_without_the_file_is_as_sure_as_its_symbols_are_likely(model, photos):
    copy = Path(shutil.copytree(model, "copy"))
    (copy / "confidence.json").unlink()
    edit(copy / "model.json", lambda it: it.pop("confidence"))
    caption = cutline.caption("photos/000.png", copy)
    codes = dict(json.loads((copy / "vocabulary.json").read_text())["words"])
    symbols = 1 + sum(len(codes[word]) for word in caption.text.split())
    assert caption.confidence == pytest.approx(np.exp(caption.score / symbols))
