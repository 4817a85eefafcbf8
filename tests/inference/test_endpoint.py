"""`api:` against a stand-in for each thing that a real endpoint does."""

import csv
import io
import json
import os
import pickle
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import httpx
import pytest
from endpoints import completion, endpoint, names_the_colour, refusal
from PIL import Image
from serving import cutline_server

import cutline

KEY = "sk-not-a-real-key-0123456789"
COLOURS = ("blue", "lime", "red")


@pytest.fixture(autouse=True)
def _pictures(tmp_path, monkeypatch, new_cache):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr("cutline.inference.endpoint._FIRST_WAIT", 0.001)
    new_cache("cache")
    Path("p").mkdir()
    for colour in COLOURS:
        Image.new("RGB", (24, 16), colour).save(f"p/{colour}.png")


def many(count):
    Path("many").mkdir()
    for number in range(count):
        Image.new("RGB", (20 + number, 16), "red").save(f"many/{number:02}.png")
    return "many"


def but_for_red(reply):
    return lambda asked: reply if asked.colour == "red" else names_the_colour(asked)


def test_each_picture_is_asked_about_once_and_nothing_else_is(run):
    with endpoint() as server:
        ran = run("caption", "p", *server.flags, "--format", "jsonl", "--min-confidence", 0.9)
    assert [json.loads(it) for it in ran.out.splitlines()] == [
        {"file_name": "p/blue.png", "text": "Something blue."},
        {"file_name": "p/lime.png", "text": "Something green."},
        {"file_name": "p/red.png", "text": "Something red."},
    ]
    assert [(it.path, it.body["model"]) for it in server.asked] == [
        ("/v1/chat/completions", "seer")
    ] * 3
    assert "alt text" in server.asked[0].prompt
    assert "authorization" not in server.asked[0].headers


def test_python_takes_the_prompt_and_a_pickle_holds_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with endpoint() as server:
        asking = {"endpoint": server.address, "prompt": "Décris-la."}
        pickled = pickle.dumps(cutline.Captioner.load("api:seer", **asking))
        caption = pickle.loads(pickled).caption("p/red.png")
        assert cutline.caption("p/red.png", "api:seer", **asking) == caption
    assert (caption.text, caption.score, caption.confidence) == ("Something red.", None, None)
    assert {(it.prompt, it.headers["authorization"]) for it in server.asked} == {
        ("Décris-la.", f"Bearer {KEY}")
    }
    assert KEY.encode() not in pickled


def test_a_picture_goes_small_upright_and_without_its_metadata(run):
    (exif := Image.Exif()).update({0x0112: 6, 0x013B: "A secret name"})
    Image.new("RGB", (3000, 2000), "red").save("big.jpg", exif=exif, comment=b"A secret note")
    with endpoint() as server:
        assert run("caption", "big.jpg", *server.flags).status == 0
    (asked,) = server.asked
    assert Image.open(io.BytesIO(asked.jpeg)).size == (683, 1024)
    assert b"secret" not in asked.jpeg
    assert "big.jpg" not in json.dumps([asked.body, asked.headers])


@pytest.mark.parametrize(
    ("reply", "cause", "requests"),
    [
        (completion(" \n"), "the reply is empty", 1),
        (completion(None), "the reply is empty", 1),
        (completion("A red", "length"), "cut off at 300 tokens", 1),
        (completion("", "content_filter"), "filter withheld", 1),
        (completion(None, refusal="I won't."), "the model refused: I won't.", 1),
        ((200, b"<html>"), "malformed", 1),
        ((200, {"choices": []}), "malformed", 1),
        (refusal(400, "Too large."), "answered 400 (Too large.)", 1),
        (refusal(500, "Oops."), "answered 500 (Oops.), in 5 tries", 5),
        (None, "the connection broke", 5),
    ],
)
def test_a_bad_reply_fails_its_picture_by_name(run, reply, cause, requests):
    with endpoint(but_for_red(reply)) as server:
        ran = run("caption", "p", *server.flags)
    assert (ran.status, len(ran.out.splitlines())) == (1, 2)
    assert ran.err.startswith("error: p/red.png: ")
    assert cause in ran.err
    assert sum(it.colour == "red" for it in server.asked) == requests


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (refusal(401, f"Wrong key {KEY}"), "check OPENAI_API_KEY"),
        (refusal(404, "model 'seer' not found"), "check that seer is there"),
        (refusal(400, "Invalid model", param="model"), "check that seer is there"),
        (refusal(404, "Not Found"), "ends in /v1"),
        (refusal(429, "Pay.", code="insufficient_quota"), "no credit left"),
        (refusal(429, "Later.", {"Retry-After": "7200"}), "a pause of 120 minutes"),
        (refusal(307, "Moved.", {"Location": "/elsewhere"}), "follows no redirect"),
    ],
)
def test_what_every_picture_would_meet_stops_the_job_at_once(run, monkeypatch, reply, advice):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with endpoint(lambda _: reply) as server:
        ran = run("caption", many(30), *server.flags, "--output", "out.csv")
    assert ran.refused(server.address, advice)
    assert len(server.asked) <= 4
    assert KEY not in ran.err
    assert not any(KEY.encode() in it.read_bytes() for it in Path().rglob("*") if it.is_file())


def test_an_endpoint_that_keeps_failing_stops_the_job(run):
    with endpoint(lambda _: refusal(503, "Down.")) as server:
        ran = run("caption", many(40), *server.flags)
    assert ran.status == 2
    assert "pictures in a row" in ran.err
    assert len({it.jpeg for it in server.asked}) < 20


def test_a_server_that_has_stopped_is_named(run):
    with endpoint() as server:
        server.shutdown()
        server.server_close()
        assert run("caption", "p", *server.flags).refused(server.address, "can't be reached")


def test_retry_after_is_waited_for(run):
    def busy_at_first(asked):
        return "Done." if asked.number else refusal(429, "Busy.", {"Retry-After": "0.4"})

    with endpoint(busy_at_first) as server:
        assert run("caption", "p/red.png", *server.flags).out == "p/red.png\tDone.\n"
    assert server.asked[1].at - server.asked[0].at >= 0.4


def test_a_late_reply_is_asked_for_only_once_more(run, monkeypatch):
    monkeypatch.setenv("CUTLINE_TIMEOUT", "0.3")
    over = threading.Event()
    with endpoint(lambda _: over.wait(30) and None) as server:
        ran = run("caption", "p/red.png", *server.flags)
        over.set()
    assert ran.refused("p/red.png: no reply in 0.3 seconds")
    assert len(server.asked) == 2


def test_requests_are_concurrent_and_bounded(run, monkeypatch):
    monkeypatch.setenv("CUTLINE_REQUESTS", "3")
    together = threading.Barrier(3, timeout=30)

    def when_three_wait(asked):
        if asked.number < 3:
            together.wait()
        time.sleep(0.01)
        return "Done."

    with endpoint(when_three_wait) as server:
        assert run("caption", many(20), *server.flags).status == 0
    assert server.most_open == 3


def test_settings_that_a_model_refuses_are_left_out(run):
    def strict(asked):
        wrong = [it for it in ("max_tokens", "temperature") if it in asked.body]
        return refusal(400, "Unsupported.", param=wrong[0]) if wrong else "Done."

    with endpoint(strict) as server:
        assert run("caption", "p/red.png", *server.flags).status == 0
    assert server.asked[-1].body["max_completion_tokens"] == 300


@pytest.mark.parametrize("output", [("--output", "out.jsonl"), ("--format", "sidecar"), ()])
def test_no_reply_is_paid_for_twice_after_a_kill(run, output):
    """The first picture hangs, so the replies after it have arrived but can't be written."""
    killed = threading.Event()

    def width_of(asked):
        return Image.open(io.BytesIO(asked.jpeg)).width

    def hangs_on_the_first(asked):
        if width_of(asked) == 20:
            killed.wait(60)
        return f"It is {width_of(asked)} wide."

    with endpoint(hangs_on_the_first) as server:
        job = ("caption", many(6), *server.flags, *output)
        with subprocess.Popen([sys.executable, "-m", "cutline", *job]) as process:
            while len(list(Path("cache/replies").glob("[0-9a-f]" * 32))) < 5:
                assert process.poll() is None
                time.sleep(0.02)
            process.kill()
        killed.set()
        assert run(*job).status == 0
    assert Counter(map(width_of, server.asked)) == {20: 2, 21: 1, 22: 1, 23: 1, 24: 1, 25: 1}
    assert not os.listdir("cache/replies")


def test_a_stopped_job_does_not_continue_with_another_prompt(run):
    with endpoint(but_for_red(refusal(401, "No."))) as server:
        job = ("caption", "p", *server.flags, "--output", "out.csv")
        assert run(*job).status == 2
        server.answer = lambda asked: asked.prompt
        assert run(*job, "--prompt", "Another").status == 0
    assert Path("out.csv").read_text().count("Another") == 3


def test_a_reply_is_text_in_every_output(run):
    reply = '=cmd|"a"\r\n</x:xmpmeta>\t<script>&amp;\x1b[2J\u202e'
    line = '=cmd|"a" </x:xmpmeta> <script>&amp; [2J'
    with endpoint(lambda _: f"<think>Hm.</think>{reply}") as server:
        job = ("caption", "p/red.png", *server.flags, "--no-sentences")
        assert run(*job).out == f"p/red.png\t{line}\n"
        for output in ("out.csv", "out.tsv", "out.jsonl", "out.json"):
            run(*job, "--output", output)
        for kind in ("sidecar", "xmp"):
            run(*job, "--format", kind)
        Path("p/page.html").write_text("<img src=red.png>")
        assert run("alt", "p/page.html", *server.flags, "--write").status == 0
    for name, delimiter in (("out.csv", ","), ("out.tsv", "\t")):
        rows = list(csv.reader(Path(name).read_text().splitlines(), delimiter=delimiter))
        assert rows[-1][:2] == ["p/red.png", f"'{line}"]
    assert json.loads(Path("out.jsonl").read_text())["text"] == line
    assert json.loads(Path("out.json").read_text())[0]["caption"] == line
    assert Path("p/red.txt").read_text().splitlines() == [line]
    assert line in [it.text for it in ElementTree.parse("p/red.png.xmp").iter()]
    assert "<script>" not in Path("p/page.html").read_text()


def test_alt_writes_the_replies_that_its_diff_showed(run):
    Path("p/page.html").write_text("<img src=red.png><img src=blue.png>")
    with endpoint() as server:
        assert "Something blue." in run("alt", "p", *server.flags).out
        assert run("alt", "p", *server.flags, "--write").status == 0
    assert len(server.asked) == 2
    assert not os.listdir("cache/replies")


def test_evaluate_scores_it_beside_one_of_ours(run, model):
    rows = "".join(f"p/{it}.png,Something {it}\n" for it in ("red", "blue"))
    Path("truth.csv").write_text(f"file_name,text\n{rows}")
    with endpoint() as server:
        job = ("evaluate", "truth.csv", "--split", "all", *server.flags, "--json")
        result = json.loads(run(*job, "--compare", model, "--report", "both.html").out)
    assert result["scores"]["rouge_l"] == pytest.approx(100)
    assert "|model:api:seer|prompt:" in result["signature"]


def test_serve_passes_pictures_on_and_says_so():
    with (
        endpoint(but_for_red(completion(""))) as large,
        cutline_server("api:seer", "--endpoint", large.address) as server,
        httpx.Client(base_url=server.url, trust_env=False) as client,
    ):
        blue, red = (Path(f"p/{it}.png").read_bytes() for it in ("blue", "red"))
        assert client.post("/", content=blue).json() == [{"generated_text": "Something blue."}]
        assert client.post("/caption", content=red).status_code == 502
        large.answer = lambda _: refusal(401, "No.")
        assert client.post("/caption", content=blue).status_code == 502
        assert f"passes them on to {large.url.removeprefix('http://')}" in client.get("/").text


@pytest.mark.parametrize(
    "flags",
    [
        ("--beam", 3), ("--n-best", 2), ("--sample",), ("--no-repeat", 2), ("--opening", "A"),
        ("--length-penalty", 1), ("--whole-words",), ("--fast",), ("--precision", "int8"),
    ],
)  # fmt: skip
def test_a_flag_that_it_cannot_follow_is_refused_by_name(run, flags):
    with endpoint() as server:
        assert run("caption", "p", *server.flags, *flags).refused("api:seer", flags[0])
    assert not server.asked


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("explain p/red.png --model api:seer --output a.html", "is a large model"),
        ("export vlm:a/b --out out", "is a large model"),
        ("info api:seer", "is a large model"),
        ("train p --from api:seer --out out", "is a large model"),
        ("caption p --model api:seer --model default", "ensemble"),
        ("caption p --model api:seer", "needs --endpoint"),
        ("caption p --model api: --endpoint http://127.0.0.1/v1", "needs a model's name"),
        ("caption p --model api:seer --endpoint 127.0.0.1/v1", "a whole address"),
        ("caption p --model api:seer --endpoint http://a:b@127.0.0.1/v1", "takes no password"),
        ("caption p --model vlm:a/b --endpoint http://127.0.0.1/v1", "--endpoint goes with"),
        ("caption p --endpoint http://127.0.0.1/v1", "--endpoint goes with"),
        ("caption p --prompt Why", "--prompt goes with"),
        ("train p --prompt Why --out out", "go with --teacher"),
    ],
)
def test_what_does_not_go_together_is_refused(run, command, cause):
    assert run(*command.split()).refused(cause)


def test_a_folder_with_such_a_name_is_still_a_model(run, model):
    Path("api:mine").symlink_to(model)
    assert run("caption", "p/red.png", "--model", "api:mine").status == 0
