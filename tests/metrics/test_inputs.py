"""The files that `score` is given, and how they can disagree."""

import html
import json
import os
import sys
from pathlib import Path

import pytest
from layouts import BY_SPLIT, ITEMS, SAVERS, put

import cutline
from cutline.writers.output import write_output
from cutline.writers.rows import ROW_FORMATS, Row

REFERENCES = {
    42: ["a dog runs on grass", "a brown dog"],
    43: ["a cat on a mat"],
    44: ["two red birds"],
}
PREDICTIONS = {42: "a dog on grass", 43: "a cat", 44: "two birds, flying"}
EXPECTED = cutline.score(PREDICTIONS, REFERENCES).scores


@pytest.fixture
def score(run, tmp_path):
    images = [{"id": it, "file_name": f"p{it}.jpg"} for it in REFERENCES]
    annotations = [
        {"image_id": it, "caption": text} for it, own in REFERENCES.items() for text in own
    ]
    references = put(
        tmp_path / "references.json", json.dumps({"images": images, "annotations": annotations})
    )
    return lambda text, *flags, name="ours.json": run(
        "score", put(tmp_path / name, text), references, *flags
    )


def results(pairs):
    return json.dumps([{"image_id": image, "caption": text} for image, text in pairs])


@pytest.mark.parametrize(
    "text",
    [
        results(PREDICTIONS.items()),
        results(reversed([(str(image), text) for image, text in PREDICTIONS.items()])),
        *(
            results((it, text.replace(" ", gap)) for it, text in PREDICTIONS.items())
            for gap in "\n\r\u2028"
        ),
        json.dumps(PREDICTIONS),
        json.dumps({image: [text] for image, text in PREDICTIONS.items()}),
        "".join(
            json.dumps({"file_name": f"val/p{it}.jpg", "text": text}) + "\r\n"
            for it, text in PREDICTIONS.items()
        ),
        "\ufeffFile_Name;Text\n"
        + "".join(f"p{it}.jpg;{text}\n" for it, text in PREDICTIONS.items()),
        "id,caption,prediction\n"
        + "".join(f'{it},x,"{text}"\n' for it, text in PREDICTIONS.items()),
        "image_id,caption\n" + "".join(f'{it},"{text}"\n' for it, text in PREDICTIONS.items()),
        "".join(f"COCO_val2014_{it:012}.jpg\t{text}\n" for it, text in PREDICTIONS.items()),
    ],
    ids=range(12),
)
def test_every_form_of_predictions_scores_the_same(score, text):
    ran = score(text, "--json", name="ours")
    assert (ran.status, json.loads(ran.out)["scores"]) == (0, EXPECTED)


@pytest.mark.parametrize(
    ("ids", "said", "shared"),
    [
        ([42, 43], "1 missing (44)", 2),
        ([42, 43, 44, 7, 8], "2 unknown (7, 8)", 3),
        ([42, "42", 43, 44], "1 repeated (42)", 3),
        ([42, 42, 9], "2 missing (43, 44); 1 unknown (9); 1 repeated (42)", 1),
    ],
)
def test_images_that_differ_are_counted_and_named_and_a_flag_scores_the_overlap(
    score, ids, said, shared
):
    text = results((image, "a dog") for image in ids)
    assert score(text).refused("ours.json", said, "--overlap")
    ran = score(text, "--overlap", "--json")
    assert (ran.status, json.loads(ran.out)["images"]) == (0, shared)
    assert said in ran.err


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[]", "holds no predictions"),
        ("[{", "ours.json:1: not valid JSON"),
        ('[{"image_id": 42}]', "entry 1: needs image_id and caption"),
        (results([(42, None)]), "the caption is None"),
        (results([(None, "a")]), "the image is None"),
        (results([(1, "a")]), "none of its images"),
        (json.dumps(REFERENCES), "swapped"),
        ('{"42": "a", "43": "a", "44": "a", "42": "b"}', "1 repeated (42)"),
    ],
)
def test_malformed_predictions_get_one_line(score, text, said):
    assert score(text).refused(said)


def test_a_like_name_in_another_folder_or_under_another_id_is_no_match(tmp_path):
    with pytest.raises(cutline.CutlineError, match="none of its images"):
        cutline.score({"cats/1.jpg": "a"}, {"dogs/1.jpg": "a"})
    references = put(tmp_path / "a.csv", "file_name,image_id,caption\n1.jpg,10,a")
    with pytest.raises(cutline.CutlineError, match="none of its images"):
        cutline.score({1: "a"}, references)
    assert cutline.score({"/data/dogs/1.jpg": "a"}, {"dogs/1.jpg": "a"}).images == 1


def test_an_empty_prediction_scores_nothing_and_is_named(score):
    ran = score(results((PREDICTIONS | {43: " "}).items()), "--json", "--worst", 3)
    (empty,) = (it for it in json.loads(ran.out)["worst"] if it["image_id"] == 43)
    assert max(empty["scores"].values()) < 1e-6
    assert "1 empty predictions match nothing (43)" in ran.err


@pytest.mark.parametrize(
    ("references", "said"),
    [
        ({42: []}, "has no caption"),
        ({42: "a", "42": "b"}, "given twice"),
        ({42: [1]}, "expected a caption"),
    ],
)
def test_unusable_references_are_refused(references, said):
    with pytest.raises(cutline.CutlineError, match=said):
        cutline.score({42: "a"}, references)


def test_an_image_whose_references_are_all_empty_is_named_for_that(tmp_path):
    references = put(tmp_path / "references.json", json.dumps(REFERENCES | {43: ["", " "]}))
    with pytest.raises(cutline.CutlineError, match=r"only empty ones \(43\)"):
        cutline.score(PREDICTIONS, references)
    assert cutline.score(PREDICTIONS, references, overlap=True).images == 2


def test_the_table_shows_the_comparison_and_the_extremes_and_each_image_is_saved(score, tmp_path):
    baseline = put(tmp_path / "theirs.json", results((image, "a bus") for image in PREDICTIONS))
    flags = ("--baseline", baseline, "--best", 1, "--per-image", tmp_path / "each.jsonl")
    for _ in range(2):
        ran = score(results(PREDICTIONS.items()), *flags)
        assert ran.status == 0
    each = [json.loads(line) for line in (tmp_path / "each.jsonl").read_text().splitlines()]
    assert sum(it["scores"]["cider"] for it in each) / 3 == pytest.approx(EXPECTED["cider"])
    best = max(each, key=lambda it: it["scores"]["cider"])
    assert f"{best['file_name']}: {best['text']}" in ran.out
    gain = EXPECTED["cider"] - cutline.score(baseline, REFERENCES).scores["cider"]
    assert f"{gain:+.2f}" in ran.out
    assert score(results(PREDICTIONS.items()), "--per-image", baseline).refused("a person's own")


@pytest.mark.parametrize("name", ["flickr", "karpathy", "spreadsheet", "webdataset", "sidecar"])
def test_references_in_any_layout_are_scored_on_the_predictions_split(name, tmp_path):
    SAVERS[name][1](tmp_path)
    predictions = {it.name: it.captions[0] for it in BY_SPLIT["test"]}
    result = cutline.score(predictions | {BY_SPLIT["test"][0].name: ITEMS[0].captions[0]}, tmp_path)
    assert result.images == 15
    assert result.captions["novel"] == pytest.approx(100 * 14 / 15)
    assert [it.scores["rouge_l"] for it in result.per_image].count(pytest.approx(100)) == 14


def table(header, row):
    return header + "\n" + "".join(row(it, text) + "\n" for it, text in PREDICTIONS.items())


def as_lines(record):
    return "".join(json.dumps(record(it, text)) + "\n" for it, text in PREDICTIONS.items())


def with_truth(image, text):
    return f"p{image}.jpg\t{REFERENCES[image][0]}\t{text}"


@pytest.mark.parametrize(
    "text",
    [
        *(
            table(f"image\tcaption\t{it}", with_truth)
            for it in ("generated_caption", "Pred", "output")
        ),
        *(table(f"img_path\t{it}\tcaption", with_truth) for it in ("ground_truth", "prompt")),
        table("Bild\tText", lambda it, text: f"p{it}.jpg\t{text}"),
        table("photo_id\tprediction", lambda it, text: f"{it}\t{text}"),
        table("image_name\tblip", lambda it, text: f"p{it}.jpg\t{text}"),
        table("image\tmodel\ttext", lambda it, text: f"p{it}.jpg\tBLIP base\t{text}"),
        table("image\tcaption", lambda it, text: f"p{it}.jpg\t{[text]}"),
        table("image\tcaption", lambda it, text: f"p{it}.jpg\t{[{'generated_text': text}]}"),
        *(table("", lambda it, text, gap=gap: f"p{it}.jpg{gap}{text}") for gap in (" ", ": ", ",")),
        as_lines(lambda it, text: {"image": f"p{it}.jpg", "prompt": "Say it.", "response": text}),
        as_lines(lambda it, text: {"image_id": it, "caption": [*text.split(), "."]}),
        json.dumps({it: {"caption": text} for it, text in PREDICTIONS.items()}),
        json.dumps({"model": "x", "results": json.loads(results(PREDICTIONS.items()))}),
    ],
    ids=range(18),
)
def test_the_prediction_is_found_among_other_columns_and_inside_structure(score, text):
    ran = score(text, "--json", name="ours")
    assert (ran.status, json.loads(ran.out)["scores"]) == (0, EXPECTED)


@pytest.mark.parametrize("first", ["caption", "text", "answer"])
def test_two_columns_that_could_be_the_prediction_are_asked_about(score, first, tmp_path):
    second = "blip" if first == "caption" else "caption"
    text = table(f"image\t{first}\t{second}", with_truth)
    assert score(text, name="a.tsv").refused(first, second, "--prediction-column")
    baseline = ("--baseline", put(tmp_path / "b.json", results(PREDICTIONS.items())))
    ran = score(text, "--prediction-column", second, *baseline, "--json", name="a.tsv")
    assert json.loads(ran.out)["scores"] == EXPECTED
    assert "word for word" in score(text, "--prediction-column", first, name="a.tsv").err
    assert score(text, "--prediction-column", "other", name="a.tsv").refused("no column 'other'")


def test_a_row_without_its_prediction_is_not_scored_by_its_truth(score):
    rows = [{"image_id": 42, "caption": "x", "prediction": "y"}, {"image_id": 43, "caption": "x"}]
    assert score(json.dumps(rows), "--overlap").refused("entry 2: has no 'prediction'")
    assert score("id,caption,prediction\n42,x", "--overlap", name="a.csv").refused("a.csv:2")


def test_a_models_markers_are_scored_as_the_toolkit_does_with_a_warning(score):
    ran = score(results((it, f"<start> {text} <end>") for it, text in PREDICTIONS.items()))
    assert "every caption has a model's markers (<start> and <end>)" in ran.err
    assert "markers" not in score(results(PREDICTIONS.items())).err


def test_a_prediction_for_another_years_folder_is_not_scored_in_its_place():
    references = {"2020/A/1.jpg": "a dog", "2020/A/2.jpg": "a cat"}
    said = {"2019/A/1.jpg": "wrong", "2020/A/1.jpg": "right", "2019/A/2.jpg": "wrong"}
    assert [it.text for it in cutline.score(said, references, overlap=True).per_image] == ["right"]


def test_a_reference_that_cannot_be_read_is_not_blamed_on_the_predictions(tmp_path):
    path = put(tmp_path / "a.csv", f"image,caption\na.jpg,a dog\nb.jpg,{'word ' * 5000}")
    with pytest.raises(cutline.CutlineError, match=r"^\S*a\.csv:3: a caption of 24,999 characters"):
        cutline.score({"a.jpg": "x", "b.jpg": "x"}, path)
    put(path, "caption,image\na dog,a.jpg\na cat, asleep,b.jpg")
    with pytest.raises(cutline.CutlineError, match=r"a\.csv:3: 3 cells"):
        cutline.score({"a.jpg": "x", "b.jpg": "x"}, path)


def test_a_folder_of_our_sidecars_is_predictions(run, model, photos):
    def said(**options):
        scored = cutline.score("photos", photos, **options).per_image
        return {it.file_name: it.text.lower().rstrip(".") for it in scored}

    for form, kind in (("xmp", "xmp"), ("sidecar", "txt")):
        assert run("caption", "photos", "--model", model, "--format", form).status == 0
        assert said(prediction_column=kind) == photos
        if form == "xmp":
            assert said() == photos
    with pytest.raises(cutline.CutlineError, match="which of txt, xmp"):
        said()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_our_csv_is_read_back_though_a_name_is_not_utf_8(tmp_path):
    said = {os.fsdecode(b"caf\xe9.jpg"): "un café", "犬.jpg": "犬"}
    path = tmp_path / "a.csv"
    write_output(path, ROW_FORMATS["csv"].render(Row(*it) for it in said.items()))
    assert {it.file_name: it.text for it in cutline.score(path, path).per_image} == said


def test_no_output_is_an_input_even_one_that_cutline_wrote(run, model, photos, tmp_path):
    own = Path("photos/metadata.jsonl")
    run("caption", "photos", "--model", model, "--output", own)
    other, before = put(tmp_path / "other.jsonl", own.read_bytes()), own.read_bytes()
    os.link(own, "linked.html")
    evaluate = ("evaluate", other, "--model", model)
    for command in (
        ("score", other, other, "--frequencies", own, "--per-image", own),
        ("score", other, other, "--training", "photos", "--per-image", own),
        ("score", other, "photos", "--per-image", own),
        ("evaluate", "photos", "--model", model, "--predictions", own),
        (*evaluate, "--frequencies", own, "--per-image", own),
        (*evaluate, "--training", own, "--report", "linked.html"),
        ("inspect", "photos", "--report", "linked.html"),
        ("train", "photos", "--out", "new", "--report", "linked.html"),
    ):
        assert run(*command).refused("is also an input"), command
    assert own.read_bytes() == before
    assert run(*evaluate, "--predictions", "a.html", "--report", "./a.html").refused("a file each")
    explain = ("explain", "--model", model, "--output", "drawn.png")
    assert run(*explain, next(iter(photos))).status == 0
    assert run(*explain, "drawn.png").refused("is also an input")


def test_evaluates_report_has_the_warnings_that_the_terminal_had(run, model, photos):
    rows = "".join(f"{text},{name}\n" for name, text in photos.items())
    put(Path("a.csv"), f"caption,image\n{rows}a cat,gone.png\na cat, asleep,b.png")
    ran = run("evaluate", "a.csv", "--model", model, "--split", "all", "--report", "a.html")
    page = html.unescape(Path("a.html").read_text())
    warned = [it.removeprefix("warning: ") for it in ran.err.splitlines() if "a.csv:" in it]
    assert [it in page for it in warned] == [True, True]
