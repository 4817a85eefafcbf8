"""A model writes its user's captions as they were written."""

import json

import pytest
from drawing import draw_many, drawn_corpus, flags

import cutline

BRANDS = {"red": "H&M", "green": "iGrün", "blue": "ÖKO"}
OFFERS = {"circle": "Größe S/M, 100% Wolle.", "square": "nur $49.99!", "cross": "(红色)"}


def for_a_shop(text):
    _, colour, shape = text.split()
    return f"{BRANDS[colour]} {shape.title()}: {OFFERS[shape]}"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop") / "data"
    return drawn_corpus(folder, 150, lambda texts: list(map(for_a_shop, texts)))


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("held-out")
    return {folder / name: for_a_shop(it) for name, it in draw_many(folder, 18, seed=5).items()}


@pytest.fixture(scope="module")
def adapted(shop, lower_case, tmp_path_factory):
    faster = {"train.learning_rate": 1e-2, "train.epochs": 16, "train.precision": "float32"}
    folder = tmp_path_factory.mktemp("adapted")
    return cutline.train(shop, folder, from_model=lower_case, settings=faster).model


def right(model, held_out, **how):
    said = cutline.Captioner.load(model).caption_many(held_out, **how)
    return sum(it.text == text for it, text in zip(said, held_out.values(), strict=True))


def test_a_lower_case_model_adapts_to_case_prices_and_umlauts(adapted, lower_case, held_out):
    assert right(adapted, held_out) >= 17
    assert right(adapted, held_out, search=cutline.SearchOptions(whole_words=False)) >= 17
    old, new = (json.loads((it / "vocabulary.json").read_text()) for it in (lower_case, adapted))
    assert dict(old["words"]).items() < dict(new["words"]).items()
    assert (old["format"], new["format"]) == (1, 2)


def test_the_self_critical_stage_keeps_case_and_punctuation(adapted, shop, held_out, tmp_path):
    settings = {"train.epochs": 0, "self_critical.epochs": 2, "self_critical.batch_size": 12}
    settings |= {"self_critical.learning_rate": 1e-3, "train.precision": "float32"}
    assert (
        right(cutline.train(shop, tmp_path, from_model=adapted, settings=settings), held_out) >= 17
    )


def test_attention_and_an_opening_go_by_words(adapted, held_out, run, tmp_path):
    path, text = next(iter(held_out.items()))
    explanation = cutline.explain(path, model=adapted)
    assert [it.text for it in explanation.words] == text.split()
    opened = run("caption", path, "--model", adapted, "--opening", "Brand-new ½ Zoë’s").out
    assert opened.partition("\t")[2].startswith("Brand-new ½ Zoë’s")
    assert run("caption", path, "--model", adapted, "--opening", "a\x07").refused("--opening")


def test_a_signature_says_which_search_it_was(adapted, shop, run):
    assert "whole-words" in run("evaluate", shop, "--model", adapted).out
    assert "whole-words" not in run("evaluate", shop, "--model", adapted, "--no-whole-words").out
    assert run("evaluate", shop, "--model", adapted, "--whole-words", "--sample").refused(
        "--sample"
    )


@pytest.mark.parametrize(
    ("asked", "is_exact"),
    [
        (["--recipe", "adapt"], False),
        (["--set", "text.lowercase=true"], False),
        (["--recipe", "adapt", "--set", "text.lowercase=false"], True),
        (flags({"train.epochs": 0, "self_critical.epochs": 1}), False),
    ],
)
def test_adapting_can_keep_the_models_own_text(
    run, lower_case, shapes, tmp_path, monkeypatch, asked, is_exact
):
    monkeypatch.setattr("cutline.training.run.try_export", lambda *_: {})  # Most of the time.
    brief = flags({"train.epochs": 1, "train.epoch_pictures": 4, "self_critical.epoch_pictures": 4})
    ran = run("train", shapes, "--out", tmp_path, "--from", lower_case, *brief, *asked)
    assert ran.status == 0, ran.err
    recipe = cutline.info(tmp_path)["recipe"]
    assert (recipe["text.exact"], recipe["text.lowercase"]) == (is_exact, not is_exact)


def test_inspect_shows_what_a_recipe_would_change(run, shop):
    assert "exactly as it is written" in run("inspect", shop).out
    said = run("inspect", shop, "--recipe", "default-v1").out
    assert "written: H&M Circle: Größe S/M, 100% Wolle." in said
    assert "learned: h&m circle größe s m 100 wolle" in said
    changes = cutline.inspect(shop, settings={"text.max_words": 7})["changes"]
    assert changes["causes"] == {"cut short": changes["changed"]}
    assert 0 < changes["changed"] < changes["of"]
