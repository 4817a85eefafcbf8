"""An engine that has no score, confidence or attention serves every way to a caption."""

import json
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from PIL import Image
from plain_engine import PlainEngine

import cutline
from cutline.options import ServerSettings
from cutline.server.app import build_app


@pytest.fixture(autouse=True)
def captioner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for colour in ("red", "blue"):
        Image.new("RGB", (16, 16), colour).save(f"{colour}.png")
    captioner = cutline.Captioner._over(PlainEngine())
    monkeypatch.setattr("cutline.inference.captioner._engine_of", lambda *_: PlainEngine())
    monkeypatch.setattr("cutline.evaluation.open_for_scores", lambda *_: captioner)
    return captioner


def test_a_captioner_gives_its_captions(captioner):
    said = [(it.text, it.score) for it in captioner.caption_many(["red.png", "blue.png"])]
    assert said == [("something red", None), ("something blue", None)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("text", "red.png\tsomething red\n"),
        ("jsonl", '{"file_name": "red.png", "text": "something red"}\n'),
        ("csv", "file_name,text,score,confidence\nred.png,something red,,\n"),
        ("coco", '[\n{"image_id": "red.png", "caption": "something red"}\n]\n'),
    ],
)
def test_rows_leave_out_what_it_lacks_and_none_is_withheld(run, name, expected):
    job = ("caption", "red.png", "--format", name, "--min-confidence", 0.9)
    assert run(*job).out == expected
    assert run(*job, "--output", "out").status == 0
    assert Path("out").read_text() == expected


@pytest.mark.parametrize(("name", "sidecar"), [("sidecar", "red.txt"), ("xmp", "red.png.xmp")])
def test_no_sidecar_is_withheld(run, name, sidecar):
    assert run("caption", ".", "--format", name).err == "2 captioned\n"
    assert "Something red." in Path(sidecar).read_text(encoding="utf-8")


def test_evaluate_saves_its_predictions(run):
    Path("truth.csv").write_text("file_name,text\nred.png,something red\nblue.png,something blue\n")
    ran = run("evaluate", "truth.csv", "--split", "all", "--json", "--predictions", "said.csv")
    assert json.loads(ran.out)["scores"]["rouge_l"] == pytest.approx(100)
    assert "red.png,something red,\n" in Path("said.csv").read_text()


def test_the_server_leaves_out_what_it_lacks(captioner):
    limits = {"queue": 4, "max_megabytes": 1, "max_megapixels": 1}
    app = build_app(captioner, ServerSettings(host="localhost", port=0, token="", **limits))
    with TestClient(app, base_url="http://localhost") as client:
        reply = client.post("/caption?words=true", content=Path("red.png").read_bytes())
    assert reply.json() == {"captions": [{"text": "something red"}]}


def test_explain_refuses(run):
    assert run("explain", "red.png", "--output", "a.html").refused("plain can't say how")


def test_embedding_is_refused(captioner):
    with pytest.raises(cutline.CutlineError, match="plain gives no embeddings"):
        captioner.embed_many(["red.png"])
