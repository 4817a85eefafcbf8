"""`evaluate`, `inspect` and `info`, progress, and what the base install can do."""

import json
import os
import subprocess
import sys

import pytest
from drawing import drawn_corpus

import cutline

WITHOUT_EXTRAS = """
import sys
for name in ("torch", "timm", "transformers", "onnxscript", "pyarrow", "pycocoevalcap"):
    sys.modules[name] = None
from cutline.cli import main
main()
"""


def on_the_base_install(*arguments):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_the_base_install_evaluates_and_says_how_to_get_the_rest(model, shapes, tmp_path):
    assert json.loads(on_the_base_install("evaluate", shapes, "--model", model, "--json").stdout)[
        "images"
    ]
    assert "parameters" in on_the_base_install("info", model).stdout
    (tmp_path / "a.parquet").write_bytes(b"PAR1")
    for extra, arguments in {
        "train": ("train", shapes, "--out", tmp_path / "out"),
        "parquet": ("inspect", tmp_path / "a.parquet"),
        "java": ("evaluate", shapes, "--model", model, "--meteor"),
    }.items():
        ran = on_the_base_install(*arguments)
        assert ran.returncode == 2
        assert ran.stderr.endswith(f'pip install ".[{extra}]"\n')


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "cutline", "caption", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint({"numpy", "onnxruntime", "torch", "PIL"})


def test_every_public_name_exists():
    assert all(getattr(cutline, name) for name in cutline.__all__)


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".csv"])
def test_saved_predictions_score_as_evaluate_did(run, model, shapes, tmp_path, suffix):
    saved = tmp_path / f"predictions{suffix}"
    ran = run("evaluate", shapes, "--model", model, "--json", "--predictions", saved, "--worst", 2)
    evaluated, scored = json.loads(ran.out), json.loads(run("score", saved, shapes, "--json").out)
    assert ran.status == 0
    assert (
        evaluated["images"]
        == scored["images"]
        == cutline.inspect(shapes)["splits"]["test"]["images"]
    )
    assert evaluated["scores"] == scored["scores"]
    assert evaluated["signature"] == scored["signature"] + "|beam:3|whole-words|precision:fp32"
    assert len(evaluated["worst"]) == 2


def test_evaluate_names_broken_pictures_and_scores_the_rest(run, model, tmp_path):
    data = drawn_corpus(tmp_path / "test", 9)
    (data / "004.png").write_text("<html>")
    (data / "005.png").unlink()
    ran = run("evaluate", data, "--model", model, "--json")
    assert (ran.status, json.loads(ran.out)["images"]) == (1, 7)
    assert "004.png: an HTML page" in ran.err
    assert "no picture is named 005.png" in ran.err
    assert run("evaluate", data, "--model", model, "--split", "val").refused("it has test (8)")


@pytest.mark.parametrize(
    "arguments", [["train", "--out", "out"], ["evaluate"], ["inspect"], ["caption"], ["score", "b"]]
)
def test_a_missing_path_gets_one_line(run, photos, arguments):
    assert run(arguments[0], "nowhere", *arguments[1:]).refused("nowhere: no such file")


def test_inspect_counts_what_is_usable_and_places_every_problem(run, tmp_path):
    drawn_corpus(tmp_path, 6)
    (tmp_path / "002.png").write_bytes(b"")
    (tmp_path / "005.png").write_bytes((tmp_path / "000.png").read_bytes())
    rows = [
        "image,split,caption",
        "000.png,train,a red circle",
        "000.png,train,a circle",
        "001.png,train,",
        "002.png,train,a",
        "gone.png,val,a",
        "004.png,val,a green square",
        "005.png,test,a",
    ]
    (captions := tmp_path / "captions.csv").write_text("\n".join(rows))
    facts = json.loads(run("inspect", tmp_path, "--json").out)
    assert (facts["layout"], facts["images"], facts["captions"]) == ("csv", 3, 4)
    assert {(it["kind"], it["where"]) for it in facts["problems"]} == {
        ("empty caption", f"{captions}:4"),
        ("broken picture", f"{captions}:5"),
        ("missing picture", f"{captions}:6"),
        ("duplicate picture", f"{captions}:8"),
    }
    assert facts["vocabulary"] == {"distinct": 3, "min_count": 1, "kept": 3}
    assert facts["splits"]["val"]["unknown_rate"] == pytest.approx(200 / 3)
    assert (facts["codes"]["word"]["symbols"], facts["codes"]["word"]["steps"]) == (6, 3.5)
    assert f"{captions}:6: no picture is named gone.png" in run("inspect", tmp_path).out


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_on_a_terminal_the_bar_shows_loss_speed_and_time_left():
    script = """
import time
from cutline import Progress
from cutline.cli.console import showing_progress
with showing_progress() as listener:
    for done in range(4):
        listener(Progress("Training", done, 100, "captions", "loss 2.500"))
        time.sleep(0.12)
"""
    screen, terminal = os.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    subprocess.run([sys.executable, "-c", script], stderr=terminal, env=env, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert all(part in shown for part in ("Training", "loss 2.500", "captions/s", " left"))


def test_names_refuses_a_model_that_has_none_and_makes_no_folder(run, tmp_path):
    (names := tmp_path / "names.txt").write_text("quokka\n")
    assert run("names", "small", names, "--out", tmp_path / "out").refused("has no names")
    assert not (tmp_path / "out").exists()
