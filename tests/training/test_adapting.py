"""`train --from`"""

import json
import shutil

import pytest
from drawing import draw_many, drawn_corpus, flags

import cutline

STILL = {"train.epochs": 1, "train.learning_rate": 1e-9}


def renamed(text):
    return text.replace("red", "crimson").replace("cross", "plus sign")


def codes_of(model):
    return dict(json.loads((model / "vocabulary.json").read_text())["words"])


def test_known_words_keep_their_codes_and_skill_and_new_ones_are_learned(model, tmp_path):
    data = drawn_corpus(tmp_path / "data", 90, lambda texts: list(map(renamed, texts)))
    truth = draw_many(tmp_path / "new", 18, seed=5)

    def said(folder):
        captions = cutline.Captioner.load(folder).caption_many(
            tmp_path / "new" / it for it in truth
        )
        return [it.text for it in captions]

    run = cutline.train(data, tmp_path / "still", from_model=model, settings=STILL).model
    assert codes_of(model).items() < codes_of(run).items()
    assert cutline.info(run)["symbols"] > cutline.info(model)["symbols"]
    assert said(run) == said(model)

    settings = {"train.epochs": 12, "train.learning_rate": 5e-3}
    run = cutline.train(data, tmp_path / "run", from_model=model, settings=settings).model
    assert sum(a == renamed(b) for a, b in zip(said(run), truth.values(), strict=True)) >= 16
    facts = cutline.info(run)
    assert [it["name"] for it in facts["data"]] == ["data", "shapes"]
    assert "--from model" in facts["training"]["command"]
    with pytest.raises(cutline.CutlineError, match="its vocabulary isn't that of"):
        cutline.Captioner.load([model, run])


def test_a_self_critical_stage_raises_a_weak_models_cider(shapes, tiny, tmp_path):
    settings = tiny | {"train.epochs": 2, "train.learning_rate": 5e-3}
    weak = cutline.train(shapes, tmp_path / "weak", settings=settings)
    settings = {"train.epochs": 0, "self_critical.epochs": 5, "self_critical.batch_size": 12}
    settings |= {"self_critical.learning_rate": 3e-3}
    settings |= {"train.precision": "float32", "self_critical.warmup": 0.0}
    better = cutline.train(shapes, tmp_path / "run", from_model=weak, settings=settings)
    start = json.loads((better.model / "metrics.jsonl").read_text().splitlines()[0])
    assert (start["event"], start["cider"]) == ("start", pytest.approx(weak.scores["cider"]))
    before, after = (cutline.evaluate(shapes, it, split="all").scores for it in (weak, better))
    assert after["cider"] > 1.1 * before["cider"]


def test_it_resumes_without_the_model_that_it_started_from(run, model, shapes, tmp_path):
    first = shutil.copytree(model, tmp_path / "first")
    out = ("--out", tmp_path / "run")
    assert run("train", shapes, *out, "--from", first, *flags(STILL)).status == 0
    shutil.rmtree(first)
    assert run("train", shapes, *out, "--resume", "--set", "train.epochs=2").status == 0
    ruinous = flags({"train.epochs": 1, "train.learning_rate": 10, "train.precision": "float32"})
    ran = run("train", shapes, "--out", tmp_path / "worse", "--from", model, *ruinous)
    assert "warning: no epoch reached the CIDEr-D of the model" in ran.err
    ran = run("train", shapes, "--out", model, "--resume", "--from", tmp_path / "run")
    assert ran.refused("didn't start from this model")


@pytest.mark.parametrize("setting", ["decoder.hidden=32", "text.code=word", "encoder.grid=2"])
def test_what_the_weights_depend_on_cannot_change(run, model, shapes, tmp_path, setting):
    ran = run("train", shapes, "--out", tmp_path / "run", "--from", model, "--set", setting)
    assert ran.refused(setting.partition("=")[0], "--from")


def test_a_small_corpus_sets_its_own_epochs_and_its_new_words_get_a_symbol_each(model, tmp_path):
    data = drawn_corpus(tmp_path / "data", 63, lambda texts: list(map(renamed, texts)))
    run = cutline.train(data, tmp_path / "run", from_model=model).model
    training = cutline.info(run)["training"]
    assert training["best_epoch"] == len(training["epochs"]) > 20
    assert "the last one was kept" in (run / "README.md").read_text(encoding="utf-8")
    assert "They chose the epoch" in (model / "README.md").read_text(encoding="utf-8")
    assert "--recipe adapt-exact --from model" in training["command"]
    assert [len(codes_of(run)[it]) for it in ("crimson", "plus", "sign")] == [1, 1, 1]
    assert cutline.caption(data / "006.png", run).text == "a crimson plus sign"


@pytest.mark.parametrize(("times", "no_repeat"), [(1, 2), (2, 0)])
def test_repeats_are_allowed_where_the_captions_have_them(tiny, tmp_path, times, no_repeat):
    data = drawn_corpus(
        tmp_path / "data", 27, lambda texts: [" ".join([it] * times) for it in texts]
    )
    settings = {key: it for key, it in tiny.items() if key != "search.no_repeat"}
    run = cutline.train(data, tmp_path / "run", settings=settings | {"train.epochs": 1})
    assert cutline.info(run)["recipe"]["search.no_repeat"] == no_repeat
