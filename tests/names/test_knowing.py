"""A model with a bank, from training to its export, over a tiny SigLIP."""

import json
import shutil
from pathlib import Path

import pytest
from drawing import TINY
from editing import edit
from PIL import Image

import cutline


def crosses(photos):
    return {path: text for path, text in photos.items() if "cross" in text}


def with_thresholds(model, folder, **changes):
    copy = shutil.copytree(model, folder)
    edit(copy / "names.json", lambda it: it["thresholds"].update(changes))
    return copy


@pytest.fixture
def trusting(knowing, tmp_path):
    return with_thresholds(knowing, tmp_path / "trusting", borne_out=[1, 0, 0, 0])


def test_it_writes_a_name_that_it_never_saw_in_training(trusting, photos):
    assert "cross" not in (trusting / "vocabulary.json").read_text(encoding="utf-8")
    said = [it.text for it in cutline.Captioner.load(trusting).caption_many(photos)]
    assert [it.split()[-1] for it in said] == [f"{it.split()[-1]}." for it in photos.values()]
    assert all(it.startswith("There is a ") for it in said)
    path = next(iter(crosses(photos)))
    explained = cutline.explain(path, trusting)
    assert " ".join(it.text for it in explained.words) == explained.caption.text
    assert explained.words[-1].attention is not None


def test_a_caption_that_isnt_borne_out_gives_way_to_a_plain_one(knowing, photos):
    model = with_thresholds(knowing, Path("doubting"), borne_out=[-1, 0, 0, 0])
    captioner, (path, truth) = cutline.Captioner.load(model), next(iter(photos.items()))
    said = [it.text for it in captioner.caption_many(photos)]
    assert said == [f"{it.capitalize()}." for it in photos.values()]
    best = captioner.caption(path, search=cutline.SearchOptions(n_best=2), keywords=5)
    assert [it.text for it in best.alternatives] == [f"There is {truth}."]
    assert best.keywords == ("circle", "shape")
    assert best.confidence > 0.5
    opened = captioner.caption(path, search=cutline.SearchOptions(opening="There"))
    assert opened.text == f"There is {truth}."
    explained = cutline.explain(path, model, output="plain.png")
    assert [(it.text, it.attention) for it in explained.words][-1] == ("circle.", None)


def test_its_export_and_torch_say_the_same(trusting, photos, shapes):
    export = cutline.export_model(trusting, "export")
    ours, theirs = (
        [
            (it.text, it.keywords)
            for it in cutline.Captioner.load(it).caption_many(photos, keywords=3)
        ]
        for it in (trusting, export)
    )
    assert ours == theirs
    assert json.loads(Path("export/client.json").read_text())["format"] == 3
    on_onnx, on_torch = (
        [it.text for it in cutline.evaluate(shapes, trusting, split="val", backend=it).predictions]
        for it in ("onnx", "torch")
    )
    assert on_onnx == on_torch


@pytest.mark.usefixtures("operators_listed_once")
def test_an_adapted_model_keeps_the_names_and_speaks_only_as_it_is_taught(knowing, photos):
    for path, text in photos.items():
        Path(path).with_suffix(".txt").write_text(f"Voilà {text}!", encoding="utf-8")
    settings = {"train.epochs": 25, "train.learning_rate": 0.005, "train.fast_share": 0.3}
    adapted = cutline.train("photos", "adapted", from_model=knowing, settings=settings)
    assert not cutline.info(adapted)["recipe"]["names.plain"]
    said = cutline.caption(next(iter(crosses(photos))), adapted, keywords=1)
    assert said.text.startswith("Voilà a ")
    assert said.text.endswith(" cross!")
    assert said.keywords == ("cross",)


def test_a_run_takes_no_names_from_a_model_that_replaced_its_origin(model, knowing, photos):
    def stop(event):
        if getattr(event, "stage", "") == "Training":
            raise KeyboardInterrupt

    for path, text in photos.items():
        Path(path).with_suffix(".txt").write_text(text)
    origin, settings = shutil.copytree(model, "origin"), {"train.epochs": 1}
    with pytest.raises(KeyboardInterrupt):
        cutline.train("photos", "run", from_model=origin, settings=settings, on_event=stop)
    assert not Path("run/model.json").exists()
    shutil.rmtree(origin)
    shutil.copytree(knowing, origin)
    assert cutline.info(cutline.train("photos", "run", resume=True))["names"] == 0


def test_a_users_names_go_into_a_copy(knowing, photos):
    # The tiny tokenizer knows few words, so the brackets say what each name means.
    listed = "Kreis [a circle]\r\n\r\n  Übereck  [a cross]\r\nKreis [a circle]\r\n"
    Path("names.txt").write_text(listed, encoding="utf-16")
    copy = cutline.add_names(knowing, "names.txt", "copy")
    assert cutline.info(copy)["names"] == cutline.info(knowing)["names"] + 2
    for path, text in photos.items():
        own = {"circle": {"Kreis"}, "cross": {"Übereck"}, "square": set()}[text.split()[-1]]
        assert set(cutline.caption(path, copy, keywords=9).keywords) & {"Kreis", "Übereck"} == own


@pytest.mark.parametrize(
    ("listed", "said"),
    [
        ("", "names.txt: it has 0 names"),
        ("cup\nmug, bowl", "names.txt:2: a comma"),
        ("cup\t12", "names.txt:1: a comma, a semicolon or a tab"),
        ("cup\n\n---", "names.txt:3: '---' is no name"),
        ("x" * 101, "at most 100 characters"),
    ],
)
def test_a_bad_list_is_refused_by_its_line(run, knowing, tmp_path, listed, said):
    (tmp_path / "names.txt").write_text(listed)
    assert run("names", knowing, tmp_path / "names.txt", "--out", tmp_path / "a").refused(said)
    assert not (tmp_path / "a").exists()


def test_a_bank_needs_its_own_encoder(model, knowing, shapes, tiny, tmp_path):
    with pytest.raises(cutline.CutlineError, match="has no names to add to"):
        cutline.add_names(model, ["cup"], tmp_path / "a")
    for bank, said in ((knowing, "goes with"), (model, "has none"), ("everyday", "needs a SigLIP")):
        with pytest.raises(cutline.CutlineError, match=f"names.bank: .*{said}"):
            cutline.train(shapes, tmp_path / "b", settings=tiny | {"names.bank": str(bank)})
    with pytest.raises(cutline.CutlineError, match=r"needs text\.exact"):
        cutline.info(recipe="default-v1", settings=TINY | {"names.bank": "default"})


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda it: it.update(format=2), "upgrade cutline"),
        (lambda it: it["names"].pop(), "doesn't fit names.safetensors"),
        (lambda it: it["names"][0].__setitem__(4, 0), "under nothing that comes before it"),
        (lambda it: it.update(own={"99": None}), "names that it hasn't"),
    ],
)
def test_a_damaged_bank_is_refused_by_name(run, knowing, tmp_path, change, said):
    edit(path := shutil.copytree(knowing, tmp_path / "copy") / "names.json", change)
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    assert run("caption", tmp_path / "a.png", "--model", path.parent).refused(path, said)
