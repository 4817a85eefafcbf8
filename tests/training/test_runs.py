"""Resuming, and what `train` refuses."""

import shutil

import pytest
import torch
from drawing import drawn_corpus, flags
from filelock import FileLock
from safetensors.torch import load_file

import cutline
from cutline.training import validation


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_finished_run_takes_more_epochs(run, model, shapes, tmp_path):
    out = shutil.copytree(model, tmp_path / "run")
    assert run("train", shapes, "--out", out, "--resume", "--set", "train.epochs=13").status == 0
    assert len(cutline.info(out)["training"]["epochs"]) == 13
    card = (out / "README.md").read_text(encoding="utf-8")
    assert " of 13, " in card
    (out / "README.md").write_text(edited := card + "My notes.", encoding="utf-8")
    assert run("train", shapes, "--out", out, "--resume").status == 0
    assert (out / "README.md").read_text(encoding="utf-8") == edited


@pytest.mark.parametrize(("keep_by", "other"), [("cider", "bleu4"), ("bleu4", "cider")])
def test_worse_epochs_keep_the_best_and_exhaust_the_patience(
    shapes, tiny, tmp_path, monkeypatch, keep_by, other
):
    scores, weights = iter([10.0, 30.0, 20.0, 25.0]), []

    def score(self, decoder, listener):
        weights.append(decoder.embed.weight.detach().half())
        return {other: float(len(weights)), keep_by: next(scores)}

    monkeypatch.setattr(validation.Validator, "score", score)
    result = cutline.train(
        shapes, tmp_path / "run", settings=tiny | {"train.keep_by": keep_by, "train.patience": 2}
    )
    assert (len(weights), result.best_epoch, result.scores[keep_by]) == (4, 2, 30)
    assert torch.equal(load_file(result.model / "decoder.safetensors")["embed.weight"], weights[1])


def test_a_few_validation_pictures_choose_no_epoch(run, shapes, tiny, tmp_path, monkeypatch):
    scores = iter([30.0, 10.0])
    monkeypatch.setattr(
        validation.Validator, "score", lambda *_: dict.fromkeys(("bleu4", "cider"), next(scores))
    )
    settings = tiny | {"train.epochs": 2, "decoder.projection": "untied"}
    del settings["train.min_validation"]
    ran = run("train", shapes, "--out", tmp_path / "run", *flags(settings))
    assert "so the last epoch is kept, and confidence is uncalibrated" in ran.err
    assert "warning: decoder.projection does nothing for a transformer" in ran.err
    assert cutline.info(tmp_path / "run")["training"]["best_epoch"] == 2


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_learns_too(shapes, tiny, tmp_path, precision):
    settings = tiny | {"train.epochs": 2, "train.precision": precision}
    result = cutline.train(shapes, tmp_path / "run", settings=settings)
    first, second = cutline.info(result)["training"]["epochs"]
    assert second["loss"] < 0.8 * first["loss"]


def test_fine_tuning_that_is_added_later_and_fails_leaves_the_best_encoder(model, shapes, tmp_path):
    out = shutil.copytree(model, tmp_path / "run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(validation.Validator, "score", lambda *_: {"bleu4": 0.0, "cider": 0.0})
        cutline.train(shapes, out, resume=True, settings={"fine_tune.epochs": 1})
    before, after = (cutline.evaluate(shapes, it, backend="torch") for it in (model, out))
    assert after.predictions == before.predictions


def test_an_export_that_fails_on_resuming_keeps_the_graphs(
    run, model, shapes, tmp_path, monkeypatch
):
    out = shutil.copytree(model, tmp_path / "run")
    monkeypatch.setattr("cutline.training.publisher.export_graphs", None)
    assert "its earlier graphs stay" in run("train", shapes, "--out", out, "--resume").err
    assert run("caption", shapes / "000.png", "--model", out).status == 0


def test_resuming_with_another_recipe_or_other_data_is_refused(run, model, shapes, tmp_path):
    out = shutil.copytree(model, tmp_path / "run")
    before = contents(out)
    resume = ("--out", out, "--resume")
    assert run("train", shapes, *resume, "--set", "decoder.hidden=32").refused(
        "decoder.hidden", "64"
    )
    assert run("train", shapes, *resume, "--set", "train.epochs=2").refused("reached epoch 12")
    assert run("train", drawn_corpus(tmp_path / "other", 100), *resume).refused("other pictures")
    assert run("train", shapes, "--out", out).refused(out, "--resume")
    assert contents(out) == before


@pytest.mark.parametrize("resume", [[], ["--resume"]])
@pytest.mark.parametrize(
    "name", ["thesis.tex", "README.md", "model.json", "checkpoint.safetensors"]
)
def test_a_folder_that_holds_something_else_is_never_written_to(
    run, shapes, tmp_path, name, resume
):
    (tmp_path / name).write_text("mine")
    assert run("train", shapes, "--out", tmp_path, *resume).refused(tmp_path)
    assert run("train", shapes, "--out", tmp_path / name, *resume).refused(name, "a file")
    assert contents(tmp_path) == {name: b"mine"}


def test_two_runs_cannot_share_a_folder(run, shapes, tmp_path):
    with FileLock(tmp_path / ".cutline.lock"):
        assert run("train", shapes, "--out", tmp_path).refused("another run")


def test_broken_and_missing_pictures_are_named_before_training_and_left_out(run, tiny, tmp_path):
    data = drawn_corpus(tmp_path / "data", 60)
    (data / "000.png").write_bytes(b"")
    (data / "001.png").unlink()
    ran = run("train", data, "--out", tmp_path / "run", *flags(tiny | {"train.epochs": 1}))
    assert ran.status == 1
    before_training = ran.err[: ran.err.index("Epoch 1/1")]
    assert f"captions.csv:2: {data / '000.png'}: the file is empty" in before_training
    assert "captions.csv:3: no picture is named 001.png" in before_training
    assert cutline.caption(data / "002.png", tmp_path / "run").text


def test_corpora_train_together_and_a_missing_validation_split_is_held_out(shapes, tiny, tmp_path):
    other = drawn_corpus(tmp_path / "train", 100)
    result = cutline.train([shapes, other], tmp_path / "run", settings=tiny | {"train.epochs": 1})
    facts, splits = cutline.info(result), cutline.inspect(shapes)["splits"]
    held_out = facts["training"]["validation_images"] - splits["val"]["images"]
    assert held_out > 0
    assert [it["images"] for it in facts["data"]] == [splits["train"]["images"], 100 - held_out]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"encoder.grid": 5}, "finer than"),
        ({"encoder.image_size": 30}, "not a multiple"),
        ({"encoder.name": "goolenet"}, "googlenet, resnet-18"),
        ({"text.code": "radix", "text.digits": 1}, "need 2 digits"),
        ({"text.code": "subword", "text.base": 5}, "characters alone need"),
        ({"fine_tune.epochs": 1, "fine_tune.encoder_stages": 3}, "has only 2"),
        ({"self_critical.epochs": 1, "train.epochs": 0}, "or --from"),
        ({"text.lemmatise": True, "text.language": "xx"}, "no lemmatiser"),
        ({"embeddings.source": "glove.txt"}, "text.code must be word"),
        ({"decoder.kind": "nowhere:Nothing"}, "No module named"),
        ({"decoder.kind": "json:JSONDecoder"}, "not a subclass"),
        ({"text.exact": False, "text.min_count": 1000}, "no word occurs"),
        (
            {
                "decoder.kind": "comic",
                "decoder.projection": "none",
                "decoder.attention": 64,
                "decoder.heads": 64,
            },
            "48 channels",
        ),
    ],
)
def test_an_impossible_recipe_is_refused_and_leaves_no_folder(
    run, shapes, tiny, tmp_path, setting, cause
):
    ran = run("train", shapes, "--out", tmp_path / "run", *flags(tiny | setting))
    assert ran.refused(list(setting)[-1], cause)
    assert not (tmp_path / "run").exists()


def test_a_loss_that_is_no_number_stops_the_run(shapes, tiny, tmp_path):
    with pytest.raises(cutline.CutlineError, match="stopped being a number"):
        cutline.train(shapes, tmp_path / "run", settings=tiny | {"train.learning_rate": 1e30})


def test_training_leaves_the_callers_random_numbers_alone(shapes, tiny, tmp_path):
    state = torch.get_rng_state()
    cutline.train(shapes, tmp_path / "run", settings=tiny | {"train.epochs": 1})
    assert torch.equal(torch.get_rng_state(), state)


def test_a_finished_run_goes_back_to_a_stage_that_is_given_more_epochs(run, shapes, tiny, tmp_path):
    command = ("train", shapes, "--out", tmp_path / "run")
    assert run(*command, *flags(tiny | {"train.epochs": 2, "self_critical.epochs": 1})).status == 0
    assert run(*command, "--resume", "--set", "train.epochs=1").refused("already past that stage")
    assert run(*command, "--resume", "--set", "train.epochs=3").status == 0
    stages = [it["stage"] for it in cutline.info(tmp_path / "run")["training"]["epochs"]]
    assert stages == ["train", "train", "self_critical", "train"]
