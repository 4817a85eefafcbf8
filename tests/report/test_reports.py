import html
import json
import re
import shutil

import pytest
from browsing import accessibility_faults, chromium, needs_chromium, visiting
from drawing import drawn_corpus, flags
from editing import reworded

import cutline

pytestmark = needs_chromium
HOSTILE = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def hostile(tmp_path):
    folder = drawn_corpus(tmp_path / "<script>", 9, lambda own: [f"{it} {HOSTILE}" for it in own])
    (folder / "000.png").rename(folder / "<script>.png")
    text = (folder / "captions.csv").read_text().replace("000.png", "<script>.png")
    (folder / "captions.csv").write_text(text + "<script>gone.png,a ghost\n")
    return folder


def check(page):
    assert page.locator("script").count() == 0
    assert page.evaluate(
        "document.images.length && [...document.images].every((it) => it.naturalWidth)"
    )
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert accessibility_faults(page) == []
    linked = page.evaluate("[...document.links].map((it) => it.hash.slice(1))")
    assert linked == page.evaluate("[...document.querySelectorAll('h2')].map((it) => it.id)")


def cells(page, heading):
    rows = page.locator(f"xpath=//h2[.='{heading}']/following::table[1]/tbody/tr")
    return [row.split("\t") for row in rows.all_inner_texts()]


def test_a_corpus_report_has_its_counts_samples_and_problems(run, browser, hostile, tmp_path):
    report = tmp_path / "a.html"
    assert run("inspect", hostile, "--report", report).status == 0
    learned = cutline.inspect(hostile)["splits"]["train"]["captions"]
    with visiting(browser, report.as_uri()) as page:
        check(page)
        assert cells(page, "Caption lengths") == [["7", "9"]]
        assert cells(page, "The most frequent words")[0] == ["script", str(2 * learned)]
        assert int(cells(page, "The least frequent")[0][1]) <= 3
        assert cells(page, "Coverage by minimum count")[0] == ["1", "10", "100.0%"]
        assert page.get_by_text(f"a red circle {HOSTILE}").count() == 1
        assert "<script>gone.png" in page.locator("h2 + ul li").inner_text()
    assert run("inspect", hostile, "--report", hostile / "captions.csv").refused("ends in .html")
    report.write_text("my own notes")
    assert run("inspect", hostile, "--report", report).refused("a person's own")


def test_an_evaluation_report_shows_models_side_by_side(run, browser, model, hostile, tmp_path):
    other = reworded(model, tmp_path / "<b>other", {"red": "pink"})
    command = ("evaluate", hostile, "--model", model, "--split", "all", "--compare", other)
    assert run(*command).refused("--compare goes with --report")
    ours = json.loads(run(*command, "--report", report := tmp_path / "a.html", "--json").out)
    theirs = cutline.evaluate(hostile, other, split="all").scores["cider"]
    with visiting(browser, report.as_uri()) as page:
        check(page)
        _, first, second, difference, _ = (
            page.locator("tr", has_text="CIDEr-D").inner_text().split("\t")
        )
        assert first == "{:.1f} ({:.1f} to {:.1f})".format(
            ours["scores"]["cider"], *ours["intervals"]["cider"]
        )
        assert second.startswith(f"{theirs:.1f} (")
        assert difference.startswith(f"{theirs - ours['scores']['cider']:+.1f} (")
        assert ["pink", "0.0%", "0.0%", "11.1%"] in cells(
            page, "Word frequencies, human and generated"
        )
        differing = page.locator("xpath=//h2[.='Where the models differ most']/following::div[1]")
        assert all(it in differing.inner_text() for it in ("a red", "a pink", "<b>other", HOSTILE))
        assert differing.locator("dt").last.inner_text() == "Reference"
        warnings = page.locator("#warnings + ul").inner_text()
        assert "left out of the scores: 1" in warnings
        assert "<script>gone.png" in warnings


def test_a_run_report_has_curves_and_captions_by_epoch(run, browser, model, shapes, tmp_path):
    copy, report = shutil.copytree(model, tmp_path / "<script>"), tmp_path / "a.html"
    assert run("train", shapes, "--out", copy, "--resume", "--report", report).status == 0
    training = cutline.info(copy)["training"]
    with visiting(browser, report.as_uri(), color_scheme="dark") as page:
        check(page)
        assert page.locator("h1").inner_text() == "The run <script>"
        assert page.locator("svg").count() == 2
        assert [row[-1] for row in cells(page, "Epochs")] == [
            f"{it['scores']['cider']:.1f}" for it in training["epochs"]
        ]
        for example in page.locator(".example").all():
            kept = example.locator("tr", has_text="kept").locator("td").inner_text()
            assert kept == example.locator("dd").inner_text()


def test_the_loss_curve_is_of_updates_alone(run, model, shapes, tmp_path, monkeypatch):
    drawn = {}
    monkeypatch.setattr(
        "cutline.report.pages.curves", lambda lines, _, up: drawn.update({up: lines}) or ""
    )
    copy, report = shutil.copytree(model, tmp_path / "run"), tmp_path / "a.html"
    assert run("train", shapes, "--out", copy, "--resume", "--report", report).status == 0
    log = map(json.loads, (copy / "metrics.jsonl").read_text().splitlines())
    updates = [(it["updates"], it["loss"]) for it in log if it["event"] == "update"]
    assert drawn["training loss"] == {"train": updates}


def test_a_short_runs_report_has_a_curve_and_the_warnings(run, tiny, tmp_path, monkeypatch):
    drawn = {}
    monkeypatch.setattr(
        "cutline.report.pages.curves", lambda lines, _, up: drawn.update({up: lines}) or ""
    )
    monkeypatch.setattr("cutline.training.publisher.export_graphs", lambda *networks: {})
    data, report = drawn_corpus(tmp_path / "data", 18), tmp_path / "a.html"
    (data / "000.png").write_text("no picture")
    short = flags(tiny | {"train.epochs": 1, "train.batch_size": 4})
    ran = run("train", data, "--out", tmp_path / "run", "--report", report, *short)
    assert list(drawn) == ["training loss"]
    assert [update for update, _ in drawn["training loss"]["train"]][:3] == [1, 2, 3]
    warnings = re.findall("^warning: (.*)", ran.err, re.M)
    assert any("000.png" in it for it in warnings)
    page = html.unescape(report.read_text())
    assert all(it in page for it in (*warnings, "left out of training: 1"))
