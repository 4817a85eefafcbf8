"""The docs' commands and programs run, at toy size, and their links lead somewhere."""

import csv
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer
from drawing import drawn_corpus
from endpoints import endpoint
from layouts import put
from pretrained import save_tiny_siglip
from serving import cutline_server

from cutline import Captioner, recipe
from cutline.cli import app
from cutline.model import folder
from cutline.training import publisher

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# They install, publish, reach beyond this machine, never end, or take minutes at any size.
NOT_RUN = (
    "python3 -m venv", "python3 -m http.server", "python benchmarks/", "python tests/",
    "python studies/", "hf upload", "export CUTLINE_TOKEN", "curl -H", "cutline serve",
    "cutline review",
)  # fmt: skip
STAND_INS = {"/data/photos": "photos", "encoder.name=resnet-50": "encoder.name=./encoder"}


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    return [(language, code) for language, code in found if language in languages]


@pytest.fixture
def toy_world(tmp_path, monkeypatch, model, tiny):
    """Every name that the docs use, where each recipe and the default model is a tiny one."""
    monkeypatch.chdir(tmp_path)
    photos = drawn_corpus(Path("my-photos"), 63)
    with (photos / "captions.csv").open() as file:
        captions = dict(list(csv.reader(file))[1:])
    splits = {name: ("train", "train", "val", "test")[int(name[:3]) % 4] for name in captions}
    for name in ("flickr8k", "coco", "coco-6k", "holiday", "new-photos", "photos"):
        shutil.copytree(photos, name)
    for name in ("coco-35k", "coco-claims"):
        Path(name).symlink_to("flickr8k")
    for name in ("dog.jpg", "a.jpg", "b.jpg", "scans/old/a.tif"):
        put(Path(name), (photos / "000.png").read_bytes())
    for name in ("flowers", "new-flowers"):
        shutil.copytree(photos, name, ignore=shutil.ignore_patterns("*.csv"))
    Path("holiday/captions.csv").unlink()
    put(Path("manual/index.html"), '<img src="../dog.jpg">')
    for split in ("train", "val", "test"):
        for corpus in ("flickr8k", "coco", "coco-6k"):
            listed = "\n".join(name for name in captions if splits[name] == split)
            put(Path(corpus, f"{split}.txt"), listed)
    put(Path("flickr8k-zh/zh.txt"), "".join(f"{name}#zhc#0 一个圆\n" for name in captions))
    images = [
        {"filename": name, "split": splits[name], "sentences": [{"raw": text}]}
        for name, text in captions.items()
    ]
    for name in ("dataset_coco.json", "coco/dataset_coco.json"):
        put(Path(name), json.dumps({"images": images}))
    for name in ("predictions.json", "captions_val2014.json"):
        put(Path(name), json.dumps(captions))
    for name in ("new.jsonl", "old.jsonl"):
        rows = (json.dumps({"file_name": name, "text": text}) for name, text in captions.items())
        put(Path(name), "\n".join(rows))
    shutil.copy(photos / "captions.csv", "references.csv")
    Path("coco/captions.csv").unlink()
    Path("encoder").symlink_to(tiny["encoder.name"])
    for name in ("examples", "studies"):
        Path(name).symlink_to(ROOT / name)

    small = {key: it for key, it in tiny.items() if key != "self_critical.epochs"}
    small |= {"train.epochs": 1, "text.min_count": 1, "encoder.margin": 0, "train.augment": "none"}
    read, toy = recipe._read, {}
    for dotted, value in small.items():
        section, key = dotted.split(".")
        toy.setdefault(section, {})[key] = value

    def read_small(path, extending):
        table = read(path, extending)
        return recipe._laid_over(table, toy) if path.parent == recipe._BUILT_IN else table

    monkeypatch.setattr(recipe, "_read", read_small)
    monkeypatch.setattr(folder, "_SHIPPED", dict.fromkeys(("default", "small"), model))
    monkeypatch.setattr("cutline.model.folder._from_hub", lambda name: model)
    monkeypatch.setattr(Captioner, "_with_keywords", lambda it, count: it)  # The toy has none.
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")
    monkeypatch.syspath_prepend("examples")
    yield
    sys.modules.pop("gru_decoder", None)


def follow(line, run, url):
    if line.startswith(NOT_RUN) or ("--embed" in line and not shutil.which("exiftool")):
        return
    if line.startswith("pip install"):
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        assert {*re.findall(r"\[(\w+)\]", line)} <= extras["optional-dependencies"].keys()
    elif line.startswith("curl"):
        words = shlex.split(line.replace("http://127.0.0.1:8000", url))
        assert words[-1].startswith(f"{url}/")
        said = subprocess.check_output([*words, "--silent", "--fail", "--noproxy", "*"])
        assert json.loads(said)["captions"][0]["text"]
    else:
        before, _, line = line.rpartition(" | ")
        stdin = subprocess.check_output(before, shell=True) if before else b""
        words = shlex.split(os.path.expandvars(line), comments=True)
        words = [STAND_INS.get(it, it) for it in words[words.index("cutline") + 1 :]]
        words = [f"{url}/v1" if it == "http://127.0.0.1:11434/v1" else it for it in words]
        if any(it.startswith("vlm:") for it in words):  # tests/networks runs such a model.
            words = ["api:large" if it.startswith("vlm:") else it for it in words]
            words += ["--endpoint", f"{url}/v1"]
        if words[0] == "study" and words[1].startswith("studies/"):
            words += ["--dry-run"]  # tests/study runs these.
        ran = run(*words, stdin=stdin)
        assert ran.status == 0, f"{line}\n{ran.err}"


@pytest.mark.parametrize(
    "page", [it for it in PAGES if blocks(it, "sh", "python")], ids=lambda it: it.name
)
@pytest.mark.usefixtures("toy_world")
def test_a_pages_commands_and_programs_run_in_order(
    page, run, model, monkeypatch, made_once, request
):
    if page.stem == "names":
        monkeypatch.setitem(folder._SHIPPED, "default", request.getfixturevalue("knowing"))
        put(Path("species.txt"), "Kreis [a circle]")
    if page.stem == "scoring":
        siglip = made_once("siglip", save_tiny_siglip)
        monkeypatch.setattr("cutline.networks.grounder._MODEL", str(siglip))
    if page.stem in ("papers", "recipes"):  # They only train; tests/training traces such models.
        monkeypatch.setattr(publisher, "export_graphs", lambda *networks: {})
    if page.stem not in ("README", "training", "python"):  # These train it.
        shutil.copytree(model, "my-model")
    with cutline_server(model) if page.stem == "deploying" else endpoint() as server:
        url = server.url
        for language, code in blocks(page, "sh", "python", "toml"):
            if language == "toml":
                put(Path("codes.toml"), code)
                is_recipe = "extends" in code
                assert (
                    not is_recipe or run("info", "--recipe", "codes.toml", "--words", 9).status == 0
                )
            elif language == "python":
                exec(code.replace("http://127.0.0.1:8000", url), {})
            else:
                for line in code.replace("\\\n", " ").splitlines():
                    follow(line, run, url)


@pytest.mark.parametrize("page", PAGES, ids=lambda it: it.name)
def test_every_flag_and_link_exists(page):
    text, commands = page.read_text(encoding="utf-8"), typer.main.get_command(app).commands
    for name, rest in re.findall(rf"(?:^|`)cutline ({'|'.join(commands)})\b([^`\n#]*)", text, re.M):
        known = {flag for it in commands[name].params for flag in (*it.opts, *it.secondary_opts)}
        assert {*re.findall(r"--[a-z][\w-]*", rest)} <= known, rest
    prose = re.sub(r"`!\[[^`\n]*`", "", text)  # Examples of Markdown, which link to nothing.
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / (target or page.name)
        assert linked.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert heading in [
                re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in titles
            ]


def test_the_reference_is_what_the_code_makes():
    made = runpy.run_path(str(ROOT / "docs/make_reference.py"))["page"]()
    assert (ROOT / "docs/reference.md").read_text(encoding="utf-8") == made
