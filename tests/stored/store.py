"""Store what this version writes, for every later one to open: python tests/stored/store.py NAME

A second argument names the variant whose run is stored, if it isn't the transformer.
Add a folder when a release changes a format. Never change or remake one that is there.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
ENCODER = "example/tiny-encoder"
RECIPE = f"""format = 3
extends = "comic-256"

[encoder]
name = "{ENCODER}"
image_size = 32
margin = 0
grid = 2

[text]
base = 4
exact = true

[decoder]
hidden = 16
embedding = 8
attention = 16
heads = 2
dropout = 0.0

[train]
epochs = 12
batch_size = 4
learning_rate = 0.02
augment = "none"
precision = "float32"

[search]
whole_words = true
"""
STUDY = """format = 3
recipe = "recipe.toml"
split = "val"

[data]
shapes = "../shapes"

[[variants]]
name = "transformer"
set.decoder = { kind = "transformer", layers = 1, feed_forward = 16, share_embeddings = true }
set.encoder.early_layer = 1
set.train.optimiser = "muon"

[[variants]]
name = "words"
set = { decoder.kind = "show-attend-tell", text.code = "word" }

[[variants]]
name = "comic"
"""


def offer_encoder(cache):
    """Where a user without a network would put it, so that no model names a path."""
    shutil.copytree(HERE / "encoder", cache / "encoders" / ENCODER.replace("/", "--"))


def cutline(*arguments):
    command = [sys.executable, "-m", "cutline", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def store_teachers_table(scratch):
    bare = shutil.copytree("../shapes", scratch / "bare", ignore=shutil.ignore_patterns("*.csv"))
    taught = ("--from", "run", "--teacher", "run", "--set", "train.epochs=1")
    cutline("train", bare, "--out", scratch / "student", *taught)
    shutil.copy(next(bare.glob("*.teacher.csv")), ".")


def store(scratch, variant="transformer"):
    Path("recipe.toml").write_text(RECIPE)
    models = ["run"]
    if "study" in cutline("--help"):
        Path("study.toml").write_text(STUDY)
        cutline("study", "study.toml", "--out", scratch / "study")
        shutil.copytree(scratch / "study/results", "study/results")
        shutil.copy(scratch / "study/results.csv", "study.csv")
        shutil.copytree(next((scratch / "study/runs").glob(f"{variant}-*")), "run")
        cutline("export", "run", "--out", "export", "--int8")
        Path("export/mobile.txt").unlink()
        models += ["export"]
    else:
        cutline("train", "../shapes", "--out", "run", "--recipe", "recipe.toml")
    if "--teacher" in cutline("train", "--help"):
        store_teachers_table(scratch)
    facts = {"recipe": json.loads(cutline("info", "--recipe", "recipe.toml", "--json"))["recipe"]}
    for model in models:
        asked = ("--model", model, "--split", "val", "--predictions", scratch / f"{model}.jsonl")
        cutline("evaluate", "../shapes", *asked)
        facts[model] = list(map(json.loads, asked[-1].read_text().splitlines()))
    Path("expected.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    (folder := HERE / sys.argv[1]).mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CUTLINE_CACHE"] = scratch
        offer_encoder(Path(scratch))
        os.chdir(folder)
        store(Path(scratch), *sys.argv[2:])
