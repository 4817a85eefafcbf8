"""What earlier versions stored opens whole in this one."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file

import cutline

STORED = Path(__file__).parent / "stored"
VERSIONS = sorted(it.parent.name for it in STORED.glob("*/expected.json"))


@pytest.fixture(params=VERSIONS)
def expected(request, tmp_path, monkeypatch, new_cache):
    """It goes into a copy of one version's folder."""
    shutil.copytree(STORED, tmp_path / "stored")
    shutil.copytree(STORED / "encoder", tmp_path / "encoders" / "example--tiny-encoder")
    new_cache(tmp_path)
    monkeypatch.chdir(tmp_path / "stored" / request.param)
    return json.loads(Path("expected.json").read_text())


def assert_says(model, rows, tolerance=1e-3, **how):
    said = cutline.evaluate("../shapes", model, split="val", **how).predictions
    assert [it.text for it in said] == [it["text"] for it in rows]
    assert [it.score for it in said] == pytest.approx([it["score"] for it in rows], abs=tolerance)


def test_a_model_says_on_torch_what_it_said(expected):
    assert_says("run", expected["run"], backend="torch")


def test_models_and_their_exports_say_what_they_said(expected):
    assert_says("run", expected["run"])
    assert_says(cutline.export_model("run", "again"), expected["run"])
    if "export" in expected:
        assert_says("export", expected["export"], tolerance=0.02)  # Processors round int8 apart.


def test_a_recipe_means_what_it_meant(expected):
    assert expected["recipe"].items() <= cutline.info(recipe="recipe.toml")["recipe"].items()


@pytest.mark.usefixtures("operators_listed_once")
def test_a_run_goes_on_with_its_weights_its_optimiser_and_its_log(expected):
    def steps():
        return load_file("run/checkpoint.safetensors")["optimiser/embed.weight/step"]

    before, log, taken = cutline.info("run"), Path("run/metrics.jsonl").read_text(), steps()
    cutline.train("../shapes", "run", resume=True, settings={"train.epochs": 13})
    *earlier, last = cutline.info("run")["training"]["epochs"]
    assert earlier == before["training"]["epochs"]
    assert last["loss"] == pytest.approx(earlier[-1]["loss"], rel=0.1)
    assert steps() == taken * 13 / 12
    assert Path("run/metrics.jsonl").read_text().startswith(log)


@pytest.mark.parametrize(
    "expected", [it for it in VERSIONS if (STORED / it / "study").exists()], indirect=True
)
def test_a_studys_results_give_the_same_figures_and_need_no_training(expected):
    assert (
        "roughly no time to go" in cutline.run_study("study.toml", "study", dry_run=True).markdown
    )
    cutline.run_study("study.toml", "study", report_only=True)
    then, now = (Path(it).read_text().splitlines() for it in ("study.csv", "study/results.csv"))
    for old, new in zip(csv.DictReader(then), csv.DictReader(now), strict=True):
        assert old.items() <= new.items()


@pytest.mark.parametrize(
    "expected", [it.parent.name for it in STORED.glob("*/*.teacher.csv")], indirect=True
)
def test_a_teachers_table_is_not_asked_for_again(expected, run, monkeypatch):
    monkeypatch.setattr("cutline.training.publisher.export_graphs", lambda *networks: {})
    Path("../shapes/captions.csv").unlink()
    table = Path(shutil.copy(next(Path().glob("*.teacher.csv")), "../shapes"))
    before, taught = table.read_bytes(), ("--from", "run", "--teacher", "run")
    ran = run("train", "../shapes", "--out", "student", *taught, "--set", "train.epochs=1")
    assert ran.status == 0, ran.err
    assert "27 as the teacher wrote them" in ran.err
    assert ("will caption" in ran.err, table.read_bytes()) == (False, before)


def test_a_review_file_of_format_1_still_guards_a_persons_caption(run, model, tmp_path):
    shutil.copy(STORED / "shapes/000.png", tmp_path)
    (tmp_path / "000.txt").write_text("Mine.\n")
    (tmp_path / ".cutline-review.jsonl").write_text(
        '{"kind": "cutline-review", "format": 1}\n{"picture": "000.png", "file": "sidecar", '
        '"state": "corrected", "captions": ["Mine."], "at": 1798501717.458}\n'
    )
    asked = ("--format", "sidecar", "--existing", "overwrite", "--min-confidence", 0)
    assert "1 reviewed" in run("caption", tmp_path / "000.png", "--model", model, *asked).err
    assert (tmp_path / "000.txt").read_text() == "Mine.\n"


def test_an_export_with_names_says_what_it_said():
    """It is the model of `tests/knowing.py`."""
    rows = json.loads((STORED / "names-format-1.json").read_text())
    paths = [STORED / "shapes" / it["file_name"] for it in rows]
    said = cutline.Captioner.load(STORED / "names-format-1").caption_many(paths, keywords=5)
    for row, caption in zip(rows, said, strict=True):
        assert (caption.text, list(caption.keywords)) == (row["text"], row["keywords"])
        assert caption.confidence == pytest.approx(row["confidence"], abs=1e-3)
