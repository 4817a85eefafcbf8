"""Keywords on their way from an engine to Python, rows, sidecars and the server."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from PIL import ExifTags, Image
from plain_engine import KeywordEngine, PlainEngine
from serving import app_over

import cutline
from cutline.corpus.xmp_packet import KEYWORD_PATHS, KEYWORDS, XmpPacket

pytestmark = pytest.mark.usefixtures("colours")

A_PERSONS = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/"
  xmlns:lr="http://ns.adobe.com/lightroom/1.0/">
 <dc:description><rdf:Alt><rdf:li xml:lang="x-default">Oma</rdf:li></rdf:Alt></dc:description>
 <dc:subject><rdf:Bag><rdf:li>Ann</rdf:li><rdf:li>Sea</rdf:li></rdf:Bag></dc:subject>
 <lr:hierarchicalSubject><rdf:Bag><rdf:li>people|Ann</rdf:li></rdf:Bag></lr:hierarchicalSubject>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def text_of(name):
    return Path(name).read_text(encoding="utf-8")


def edit(name, old, new, count=1):
    assert old in text_of(name)
    Path(name).write_text(text_of(name).replace(old, new, count), encoding="utf-8")


def xmp(name="red.jpg.xmp"):
    packet = XmpPacket(Path(name).read_bytes())
    return packet.caption(), packet.values(KEYWORDS)


def test_python_gives_as_many_as_are_asked_for():
    captioner = cutline.Captioner.load()
    assert captioner.caption("red.jpg").keywords == ()
    assert captioner.caption("red.jpg", keywords=2).keywords == ("red", "sea")
    many = captioner.caption_many(["blue.jpg", "green.jpg"], keywords=1)
    assert [it.keywords for it in many] == [("blue",), ()]
    for wrong, cause in ((-1, "from 0 to 100"), (101, "from 0 to 100"), ("3", "a whole number")):
        with pytest.raises(cutline.CutlineError, match=cause):
            captioner.caption_many([], keywords=wrong)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a.txt", "red.jpg\tsomething red\tred, a b\ngreen.jpg\tsomething green\t\n"),
        ("a.tsv", "red.jpg\tsomething red\tred, a b\ngreen.jpg\tsomething green\t\n"),
        (
            "a.csv",
            'file_name,text,score,keywords\nred.jpg,something red,,"red, a b"\n'
            "green.jpg,something green,,\n",
        ),
        (
            "a.jsonl",
            '{"file_name": "red.jpg", "text": "something red", "confidence": 0.9, '
            '"keywords": ["red", "a,b"]}\n'
            '{"file_name": "green.jpg", "text": "something green", "confidence": 0.9, '
            '"keywords": []}\n',
        ),
        (
            "a.json",
            '[\n{"image_id": "red.jpg", "caption": "something red", "keywords": ["red", "a,b"]},\n'
            '{"image_id": "green.jpg", "caption": "something green", "keywords": []}\n]\n',
        ),
    ],
)
def test_every_format_of_rows_has_them(run, colours, name, expected):
    colours("a,b", "unasked")
    assert run("caption", "red.jpg", "green.jpg", "--keywords", 2, "--output", name).status == 0
    assert text_of(name) == expected


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json"])
def test_rows_with_keywords_can_be_scored(run, name):
    run("caption", "red.jpg", "green.jpg", "--keywords", 3, "--output", name)
    truth = {"red.jpg": "something red", "green.jpg": "something green"}
    assert cutline.score(name, truth).scores["rouge_l"] == pytest.approx(100)


def test_a_keyword_is_no_formula(run, monkeypatch):
    formula = [cutline.Caption("a", None, "red.jpg", keywords=("=1+1",))]
    monkeypatch.setattr(KeywordEngine, "caption", lambda *_: formula)
    for name in ("a.csv", "a.tsv"):
        run("caption", "red.jpg", "--keywords", 1, "--output", name)
        assert text_of(name).endswith("'=1+1\n")


def test_a_withheld_caption_leaves_its_keywords(run):
    job = ("caption", "blue.jpg", "--keywords", 2, "--min-confidence", 0.1)
    assert run(*job).out == "blue.jpg\t\tblue, sea\n"
    for kind in ("sidecar", "xmp"):
        assert run(*job, "--format", kind).status == 0
    assert (text_of("blue.tags"), os.path.exists("blue.txt")) == ("blue, sea\n", False)
    assert xmp("blue.jpg.xmp") == ("", ["blue", "sea"])
    run("caption", "blue.jpg", "--format", "xmp", "--min-confidence", 0)
    assert xmp("blue.jpg.xmp") == ("Something blue.", ["blue", "sea"])


@pytest.mark.parametrize(("again", "said"), [(2, "3 done by an earlier run"), (1, "3 captioned")])
def test_a_stopped_job_continues_only_with_as_many(run, monkeypatch, again, said):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as stopping:
        stopping.setattr("cutline.jobs.Job._finish_file", stop)
        assert run("caption", ".", "--output", "a.jsonl", "--keywords", 2).status == 130
    assert run("caption", ".", "--output", "a.jsonl", "--keywords", again).err.startswith(said)
    found = [json.loads(line)["keywords"] for line in text_of("a.jsonl").splitlines()]
    assert found == [["blue", "sea"][:again], [], ["red", "sea"][:again]]


def test_a_model_without_keywords_says_so_before_any_work(run, monkeypatch):
    monkeypatch.setattr("cutline.inference.captioner._engine_of", lambda *_: PlainEngine())
    before = sorted(os.listdir())
    for command in (["caption", ".", "--format", "xmp"], ["serve", "--port", 0]):
        assert run(*command, "--keywords", 3).refused("plain has no keywords")
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--append-keywords", "goes with --keywords"),
        ("--keywords 1 --append-keywords --format xmp", "not xmp"),
        ("--keywords 1 --format sidecar --extension .TAGS", "the keywords go there"),
        ("--embed", "goes with --format xmp"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(run, flags, cause):
    assert run("caption", ".", *flags.split()).refused(cause)


def test_tags_are_written_beside_a_persons_caption_and_are_no_captions(run):
    Path("red.txt").write_text("Oma")
    job = ("caption", "red.jpg", "green.jpg", "--format", "sidecar", "--keywords", 3)
    assert run(*job, "--dry-run").out == "red.jpg\tred.tags\ngreen.jpg\tgreen.txt\tgreen.tags\n"
    assert run(*job).err == "1 captioned; 1 given only keywords, having text already\n"
    assert [text_of(it) for it in ("red.txt", "red.tags")] == ["Oma", "red, sea, Käse\n"]
    truth = {"red.jpg": "Oma", "green.jpg": "Something green."}
    assert cutline.score(truth, ".").scores["rouge_l"] == pytest.approx(100)
    os.remove("red.txt"), os.remove("green.txt")
    assert run("inspect", ".").refused("found no captions")


@pytest.mark.parametrize(
    ("existing", "result"),
    [("skip", "Ann, SEA,\r\n"), ("append", "Ann, SEA, red\r\n"), ("overwrite", "red, sea\n")],
)
def test_existing_says_what_becomes_of_a_persons_tags(run, existing, result):
    Path("red.tags").write_bytes(b"Ann, SEA,\r\n")
    for _ in range(2):
        run("caption", "red.jpg", "--format", "sidecar", "--keywords", 2, "--existing", existing)
        assert Path("red.tags").read_bytes() == result.encode()


def test_a_training_set_gets_them_after_its_new_captions(run):
    shutil.copy("red.jpg", "own.jpg")
    Path("own.txt").write_text("Oma\n")
    job = ("caption", "red.jpg", "own.jpg", "green.jpg", "--format", "sidecar", "--keywords", 2)
    for _ in range(2):
        run(*job, "--append-keywords", "--prefix", "sks, ", "--existing", "prefix")
        assert text_of("red.txt") == "sks, something red, red, sea\n"
        assert text_of("green.txt") == "sks, something green.\n"
        assert (text_of("own.txt"), text_of("own.tags")) == ("sks, Oma\n", "red, sea\n")


def test_xmp_adds_to_a_persons_keywords_and_refresh_replaces_ours_alone(run, colours):
    Path("red.jpg.xmp").write_text(A_PERSONS)
    job = ("caption", "red.jpg", "--format", "xmp", "--keywords", 3)
    assert run(*job).err == "1 given only keywords, having text already\n"
    assert xmp() == ("Oma", ["Ann", "Sea", "red", "Käse"])
    colours("boat")
    assert run(*job).err == "1 left alone, having text already\n"
    run(*job, "--refresh")
    assert xmp() == ("Oma", ["Ann", "Sea", "red", "boat"])
    paths = XmpPacket(Path("red.jpg.xmp").read_bytes()).values(KEYWORD_PATHS)
    assert paths == ["people|Ann", "red", "boat"]
    refreshed = text_of("red.jpg.xmp")
    run(*job, "--refresh")
    assert text_of("red.jpg.xmp") == refreshed
    colours()
    run(*job, "--existing", "overwrite")
    assert xmp() == ("Something red.", ["Ann", "Sea", "red"])


def test_what_a_person_does_to_our_keywords_outlasts_a_refresh(run, colours):
    Path("red.jpg.xmp").write_text(A_PERSONS)
    job = ("caption", "red.jpg", "--format", "xmp", "--keywords", 3, "--refresh")
    run(*job)
    edit("red.jpg.xmp", "<rdf:li>red</rdf:li>", "", count=2)
    edit("red.jpg.xmp", "people|Ann</rdf:li><rdf:li>Käse", "people|Ann</rdf:li><rdf:li>food|Käse")
    colours("boat")
    for _ in range(2):
        run(*job)
        assert xmp() == ("Oma", ["Ann", "Sea", "Käse", "boat"])


def test_a_captioned_library_gains_keywords_and_keeps_them_without_the_flag(run):
    job = ("caption", "red.jpg", "--format", "xmp")
    run(*job, "--prefix", "Old: ")
    run(*job, "--keywords", 1)
    assert xmp() == ("Old: Something red.", ["red"])
    assert 'xmlns:cutlineKeywords="urn:cutline:keywords:1#"' in text_of("red.jpg.xmp")
    run(*job, "--refresh")
    assert xmp() == ("Something red.", ["red"])


def test_a_sidecar_of_keywords_hides_no_description_in_the_picture(run):
    (exif := Image.Exif())[ExifTags.Base.ImageDescription] = "Oma"
    Image.new("RGB", (16, 16), "red").save("red.jpg", exif=exif)
    for _ in range(2):
        run("caption", "red.jpg", "--format", "xmp", "--keywords", 1, "--refresh")
        assert xmp() == ("Oma", ["red"])


def serving(engine, keywords=0):
    return TestClient(app_over(engine, keywords), base_url="http://localhost")


def test_each_request_gets_as_many_as_it_asks_for():
    def keywords(query):
        reply = client.post(f"/caption{query}", content=Path("red.jpg").read_bytes())
        return reply.json()["captions"][0].get("keywords")

    with serving(KeywordEngine(), keywords=1) as client, ThreadPoolExecutor(4) as requests:
        found = list(requests.map(keywords, ["", "?keywords=0", "?keywords=2", "?keywords=9"]))
        assert found == [["red"], None, ["red", "sea"], ["red", "sea", "Käse"]]
        assert client.post("/caption?keywords=101", content=b"").status_code == 422


def test_the_server_of_a_model_without_keywords_says_so():
    with serving(PlainEngine()) as client:
        reply = client.post("/caption?keywords=1", content=Path("red.jpg").read_bytes())
        assert (reply.status_code, "has no keywords" in reply.json()["error"]) == (422, True)
        assert 'data-keywords="0"' in client.get("/").text
