"""`--grounding`, with a tiny SigLIP on random weights, against the library's own forward pass."""

import json
from pathlib import Path

import pytest
from PIL import Image
from pretrained import save_tiny_siglip

import cutline
from cutline.metrics.objects import objects_in

GROUNDING = cutline.ScoreOptions(grounding=True)


@pytest.fixture
def siglip(made_once, monkeypatch):
    folder = made_once("siglip", save_tiny_siglip)
    monkeypatch.setattr("cutline.networks.grounder._MODEL", str(folder))
    return folder


def test_the_score_is_the_cosine_that_transformers_gives(siglip, photos, run):
    from transformers import AutoModel, AutoProcessor

    for path in photos:  # So that no resizing differs.
        Image.open(path).resize((16, 16)).save(path)
    inputs = AutoProcessor.from_pretrained(siglip)(
        images=list(map(Image.open, photos)), text=list(photos.values()), padding="max_length",
        max_length=8, return_tensors="pt",
    )  # fmt: skip
    output = AutoModel.from_pretrained(siglip)(inputs.input_ids, inputs.pixel_values)
    expected = 100 * (output.image_embeds * output.text_embeds).sum(dim=1).clamp(min=0)
    assert expected.std() > 1

    Path("said.json").write_text(
        json.dumps({Path(at).name: it.title() for at, it in photos.items()})
    )
    job = ("score", "said.json", "--images", "photos", "--grounding")
    result = json.loads(run(*job, "--json", "--per-image", "each.jsonl").out)
    each = [json.loads(it)["scores"] for it in Path("each.jsonl").read_text().splitlines()]
    assert each == [{"siglip2": pytest.approx(it, abs=1e-3)} for it in expected.tolist()]
    least = [it["scores"]["siglip2"] for it in result["least_grounded"]]
    assert least == pytest.approx(sorted(expected.tolist())[:5], abs=1e-3)
    assert result["signature"].endswith("|tok:ptb|grounding:siglip2-base-224")
    assert "The least grounded, by SigLIP2Score:" in run(*job).out


def test_invented_objects_are_counted_and_paired(siglip, photos):
    first, second, third, fourth = list(photos)[:4]
    references = {
        first: ["A man with a puppy."],
        second: ["A hot dog.", "Lunch on a table."],
        third: ["Two giraffes."],
        fourth: ["A field."],
    }
    said = {first: "A woman and dogs.", second: "A dog.", third: "A baby giraffe.", fourth: "Sky."}
    baseline = dict.fromkeys(said, "A toaster.")
    result = cutline.score(said, references, baseline=baseline, scoring=GROUNDING)
    assert [it.scores["invented"] for it in result.per_image] == [0, 100, 0, 0]
    assert result.comparison["invented"].difference == -75
    assert {"siglip2", "invented", "cider"} <= result.intervals.keys() & result.comparison.keys()


def test_evaluate_and_score_agree(siglip, shapes, model):
    result = cutline.evaluate(shapes, model, scoring=GROUNDING)
    said = {it.file_name: it.text for it in result.per_image}
    assert cutline.score(said, shapes, scoring=GROUNDING).scores == pytest.approx(result.scores)


def test_what_is_lacking_is_named(siglip, photos, run):
    Path("said.json").write_text(json.dumps({"000.png": "A", "gone.png": "B"}))
    assert run("score", "said.json").refused("give the references")
    assert run("score", "said.json", "--grounding").refused("gone.png", "--images")
    assert run("score", "said.json", "--grounding", "--meteor").refused("--meteor needs references")


@pytest.mark.parametrize(
    ("caption", "objects"),
    [
        ("an orange cat on two benches", {"cat", "bench"}),
        ("teddy bears and hot dogs", {"teddy bear", "hot dog"}),
        ("a baby with puppies", {"person", "dog"}),
        ("a passenger train", {"train"}),
        ("ladies with glasses", {"person"}),
    ],
)
def test_objects_are_found_by_any_of_their_names(caption, objects):
    assert objects_in(caption) == objects
