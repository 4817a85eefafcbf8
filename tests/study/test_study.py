import csv
import json
import re
import runpy
import shutil
from pathlib import Path

import pytest
from browsing import accessibility_faults, chromium, needs_chromium, visiting
from drawing import drawn_corpus

import cutline
from cutline.training import run as session

HOSTILE = r"=1|<script>alert(1)</script> 5% $x_1$ \input{a}"
STUDY = """
seeds = [0, 1]
[data]
shapes = {shapes}
other = "other"
[set]
{settings}
[[variants]]
name = "good"
test_on = ["shapes", "other"]
[[variants]]
name = "greedy"
set.search.beam = 1
[[variants]]
name = "broken"
set.encoder.grid = 99
[[variants]]
name = "after broken"
from = "broken"
set.train.epochs = 1
[[variants]]
name = {hostile}
set.train.epochs = 1
set.train.learning_rate = 1e-4
[[variants]]
name = "continued"
from = {hostile}
set.train = {{ epochs = 2, learning_rate = 0.01 }}
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory, shapes, tiny):
    folder = tmp_path_factory.mktemp("study")
    drawn_corpus(folder / "other", 150, lambda captions: [f"just {it}" for it in captions])
    settings = "\n".join(
        f"{key} = {json.dumps(it)}" for key, it in (tiny | {"train.epochs": 5}).items()
    )
    text = STUDY.format(
        shapes=json.dumps(str(shapes)), settings=settings, hostile=json.dumps(HOSTILE)
    )
    (folder / "study.toml").write_text(text)
    return folder / "study.toml"


@pytest.fixture(scope="module")
def done(file):
    return cutline.run_study(file, file.parent / "out")


def rows_in(result):
    return {(row["variant"], row["corpus"]): row for row in result.rows}


def test_it_goes_on_past_a_failed_run_and_shares_trainings(done, file):
    assert [it.partition(" (seed")[0] for it in done.failures] == 2 * ["broken"] + 2 * [
        "after broken"
    ]
    assert "encoder.grid: 99" in done.failures[0]
    assert list(rows_in(done)) == [
        ("good", "shapes"), ("good", "other"), ("greedy", "shapes"), (HOSTILE, "shapes"),
        ("continued", "shapes"),
    ]  # fmt: skip
    assert len(list((file.parent / "out" / "runs").iterdir())) == 2 * 3
    assert "still missing for: broken, after broken" in done.markdown
    assert all(row["pictures_a_second"] > 0 for row in done.rows)


def test_its_figures_are_those_of_evaluate_and_score(done, file, shapes, tmp_path):
    out, rows = file.parent / "out", rows_in(done)
    for corpus, data in (("shapes", shapes), ("other", file.parent / "other")):
        ciders = [cutline.evaluate(data, it).scores["cider"] for it in out.glob("runs/good-*")]
        assert rows["good", corpus]["cider"] == pytest.approx(sum(ciders) / 2, abs=0.01)
        assert rows["good", corpus]["cider_best_seed"] == pytest.approx(max(ciders), abs=0.01)
    assert rows["continued", "shapes"]["baseline"] == HOSTILE

    copy = shutil.copytree(out, tmp_path / "out")
    (one_seed := tmp_path / "one.toml").write_text(file.read_text().replace("[0, 1]", "[0]"))
    of_one_seed = rows_in(cutline.run_study(one_seed, copy, report_only=True))
    alone, both = (it["continued", "shapes"] for it in (of_one_seed, rows))
    assert alone["cider_difference_low"] > 0
    # Two seeds that differ tell little of a third.
    assert both["cider_low"] < both["cider_worst_seed"] < both["cider_best_seed"]
    assert both["cider_difference_low"] < alone["cider_difference_low"]
    row = of_one_seed[HOSTILE, "shapes"]
    stored = {it.name: json.loads(it.read_text()) for it in copy.glob("results/*")}
    files = {
        it["variant"]: copy / "predictions" / name
        for name, it in stored.items()
        if (it["seed"], it["corpus"]) == (0, "shapes")
    }
    scored = cutline.score(files[HOSTILE], shapes, baseline=files["good"], split="test")
    for name in ("bleu4", "cider"):
        gap = scored.comparison[name]
        keys = ("", "_low", "_high", "_difference", "_difference_low", "_p")
        expected = (scored.scores[name], *scored.intervals[name], gap.difference, gap.interval[0])
        assert [row[name + key] for key in keys] == pytest.approx(
            [*expected, gap.p_value], abs=0.01
        )


def test_shards_divide_the_work_and_a_stopped_study_resumes(done, file, tmp_path):
    def stop(event):
        if isinstance(event, cutline.Notice) and event.text.startswith("Epoch 2/5"):
            raise KeyboardInterrupt

    events = []
    with pytest.raises(KeyboardInterrupt):
        cutline.run_study(file, tmp_path / "a", shard="1/2", on_event=stop)
    cutline.run_study(file, tmp_path / "a", shard="1/2", on_event=events.append)
    cutline.run_study(file, tmp_path / "b", shard="2/2")
    said = [it.text for it in events if isinstance(it, cutline.Notice)]
    assert [it[:9] for it in said if re.match(r"Epoch \d/5", it)] == [
        f"Epoch {n}/5" for n in (3, 4, 5)
    ]
    first, second = ({it.name for it in tmp_path.glob(f"{part}/results/*")} for part in "ab")
    assert (len(first), len(second), first & second) == (5, 5, set())
    shutil.copytree(tmp_path / "b" / "results", tmp_path / "a" / "results", dirs_exist_ok=True)
    merged = cutline.run_study(file, tmp_path / "a", report_only=True)
    assert [row["cider"] for row in merged.rows] == [row["cider"] for row in done.rows]


def test_the_plan_has_a_time_for_what_is_left_and_writes_nothing(run, done, file, tmp_path):
    fresh = run("study", file, "--out", tmp_path / "new", "--dry-run").out
    assert re.match(r"10 trainings and 14 tests; roughly \d+ min", fresh)
    assert "min  good; greedy (seed 1)" in fresh
    assert not (tmp_path / "new").exists()
    assert run("study", file, "--out", file.parent / "out", "--dry-run").out.count(" done ") == 6


def test_a_name_stays_text_in_every_table(done, file):
    out = file.parent / "out"
    with (out / "results.csv").open(encoding="utf-8", newline="") as table:
        assert [row["variant"] for row in csv.DictReader(table)][3] == f"'{HOSTILE}"
    assert r"| =1\|\<script\>alert(1)\</script\> 5% \$x\_1\$ \\input{a} |" in done.markdown
    assert (out / "results.md").read_text(encoding="utf-8") == done.markdown
    assert r"5\% \$x\_1\$ \textbackslash{}input\{a\} & " in (out / "results.tex").read_text()


@needs_chromium
def test_the_report_is_whole_in_a_browser(done, file):
    with (
        chromium() as browser,
        visiting(browser, (file.parent / "out" / "report.html").as_uri()) as page,
    ):
        assert page.get_by_role("rowheader", name=HOSTILE).count() == 1
        assert page.locator("svg").count() == 3
        assert page.locator("svg text", has_text=HOSTILE).count() == 2
        assert page.locator("script").count() == 0
        assert accessibility_faults(page) == []


def test_results_of_other_data_or_a_newer_cutline_are_refused(run, done, file, tmp_path):
    command = ("study", file, "--out", shutil.copytree(file.parent / "out", tmp_path / "out"))
    assert run(*command, "--data", f"shapes={file.parent / 'other'}").refused("other captions")
    assert run(*command, "--data", "shapes=nowhere").refused("--data shapes=PATH")
    assert run(*command, "--data", "cats=here").refused("its corpora are shapes, other")
    result = next(tmp_path.glob("out/results/*"))
    result.write_text('{"format": 2}')
    assert run(*command).refused(result.name, "upgrade cutline")
    result.write_text("{")
    assert run(*command, "--report-only").refused(result.name, "damaged")
    assert run("study", file, "--out", file.parent / "other").refused("and no study")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("seeds = [", "TOML"),
        ("format = 4", "upgrade cutline"),
        ("seed = 1", "seed: no such key"),
        ("set.train.epoch = 1", "did you mean train.epochs"),
        ("set.train.seed = 1", "go in `seeds`"),
        ("grid.decoder.heads = 4", "expected a list"),
        ("grid.decoder.heads = [8, 7]", "variant 'heads=7': decoder.heads"),
        ("test_on = ['b']", "[data] has no 'b'"),
        ("baseline = 'b'", "no variant is named 'b'"),
        ("variants = [{name = 'a'}, {name = 'a'}]", "two variants"),
        ("variants = [{name = 'a', from = 'a'}]", "no variant before it"),
    ],
)
def test_a_faulty_file_gets_one_line(run, tmp_path, text, said):
    (file := tmp_path / "study.toml").write_text(f"{text}\n[data]\na = 'a'\n")
    assert run("study", file, "--out", tmp_path / "out").refused(file, said)


STUDIES = Path(__file__).parents[2] / "studies"


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """One folder for all the files, so that they share what trainings they can."""
    folder = tmp_path_factory.mktemp("toy")
    drawn_corpus(folder / "data", 60)
    (folder / "glove.txt").write_text("red 1 0 2\nblue 0 1 3\ncross 1 1 0\n")
    return folder


@pytest.mark.parametrize("path", sorted(STUDIES.glob("*.toml")), ids=lambda it: it.stem)
def test_each_shipped_study_plans_and_runs_at_toy_size(path, toy, tiny, monkeypatch):
    monkeypatch.setattr(session, "try_export", lambda *_: {})  # It would take most of the time.
    text = re.sub(r'"data/glove.txt"|"sentence-transformers/.*"', '"glove.txt"', path.read_text())
    (file := toy / path.name).write_text(text.replace("seeds = [0, 1, 2]", "seeds = [0]"))
    data = dict.fromkeys(re.findall(r'^(\S+) = "data/', text, re.M), toy / "data")
    plan = cutline.run_study(file, toy / "unused", data=data, dry_run=True).markdown
    small = {key: tiny[key] for key in ("encoder.name", "encoder.image_size", "train.precision")}
    small |= {"encoder.grid": 2, "decoder.hidden": 8, "decoder.attention": 8, "text.max_words": 4}
    small |= {"fine_tune.encoder_stages": 1, "text.min_count": 1}
    result = cutline.run_study(file, toy / "out", data=data, settings=small, max_epochs=1)
    assert result.failures == ()
    assert f" and {len(result.rows)} tests; roughly " in plan


def test_the_findings_are_those_of_the_committed_results():
    papers, benchmarks = runpy.run_path(STUDIES / "pages.py")["pages"]().items()
    for path, text in (papers, benchmarks):
        assert text == path.read_text(encoding="utf-8")
