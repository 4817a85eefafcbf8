"""No finished caption is lost because its picture is out of reach."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from drawing import draw_many
from forking import started
from plain_engine import PlainEngine

from cutline.inference import captioner

JOB = ("local", "usb", "--output")


@pytest.fixture
def caption(run, tmp_path, monkeypatch):
    """`caption.before[n]` is called just before the nth picture of a run is read."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUTLINE_CACHE", str(tmp_path / "cache"))
    draw_many(Path("local"), 2, seed=1)
    draw_many(Path("usb/day"), 3, seed=2)

    class Engine(PlainEngine):
        def prepare(self, sources, alone=False):
            caption.read += 1
            caption.before.pop(caption.read, lambda: None)()
            return super().prepare(sources)

    def caption(*arguments, **more):
        caption.read = 0
        return run("caption", *arguments, **more)

    caption.before = {}
    monkeypatch.setattr(captioner, "_engine_of", lambda *_: Engine())
    return caption


def unplug():
    os.rename("usb", "away")


def unmount():
    unplug()
    os.mkdir("usb")


def interrupt():
    raise KeyboardInterrupt


def names_in(path):
    return [json.loads(line)["file_name"] for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize("output", ["all.txt", "all.jsonl", "all.csv", "all.json", "metadata.csv"])
@pytest.mark.parametrize(("vanish", "status"), [(unplug, 1), (unmount, 0)])
def test_a_rerun_without_a_drive_keeps_its_rows_and_says_so(caption, output, vanish, status):
    caption("usb", "local", "--output", output)
    before = Path(output).read_bytes()
    vanish()
    for flags in ([], ["--existing", "overwrite"]):
        ran = caption("usb", "local", "--output", output, *flags)
        assert (ran.status, Path(output).read_bytes()) == (status, before)
        assert "couldn't be read: usb/day/000.png" in ran.err
        assert "3 kept from an earlier run" in ran.err


def test_so_does_one_whose_list_of_pictures_hides_the_loss(caption):
    caption(*JOB, "all.jsonl")
    before = names_in("all.jsonl")
    unplug()
    caption("-", "--output", "all.jsonl", stdin=b"local/000.png\nlocal/001.png")
    assert names_in("all.jsonl") == before


def test_rows_are_kept_from_another_directory_and_in_a_moved_one(caption, monkeypatch):
    os.mkdir("project")
    for name in ("local", "usb"):
        shutil.move(name, "project")
    monkeypatch.chdir("project")
    caption(*JOB, "all.jsonl")
    before = names_in("all.jsonl")
    unmount()
    monkeypatch.chdir("..")
    os.rename("project", "moved")
    caption("moved/local", "moved/usb", "--output", "moved/all.jsonl")
    assert names_in("moved/all.jsonl") == [f"moved/{name}" for name in before]


def test_a_drive_that_goes_in_mid_run_costs_nothing_and_the_job_continues(caption):
    caption(*JOB, "all.jsonl")
    before = Path("all.jsonl").read_bytes()
    caption.before[4] = unplug
    assert caption(*JOB, "all.jsonl").status == 1
    assert Path("all.jsonl").read_bytes() == before
    os.rename("away", "usb")
    assert caption(*JOB, "all.jsonl").err == "2 captioned; 3 done by an earlier run\n"
    assert not Path("all.jsonl.partial").exists()


def test_a_drive_that_comes_back_in_mid_run_keeps_its_rows(caption):
    caption(*JOB, "all.jsonl")
    unmount()
    caption.before[2] = lambda: os.replace("away", "usb")
    caption(*JOB, "all.jsonl")
    assert len(names_in("all.jsonl")) == 5


def test_an_empty_shard_leaves_an_output_and_makes_a_missing_one(caption):
    caption(*JOB, "all.jsonl")
    ran = caption(*JOB, "all.jsonl", "--shard", "1/1000")
    assert (ran.status, len(names_in("all.jsonl"))) == (0, 5)
    assert "all.jsonl: left as it was" in ran.err
    caption(*JOB, "part.json", "--shard", "1/1000")
    assert json.loads(Path("part.json").read_text()) == []


def test_rows_go_when_their_pictures_are_deleted_or_others_are_asked_for(caption):
    caption(*JOB, "all.jsonl")
    os.remove("local/000.png")
    assert (
        "were deleted, or aren't part of this job: local/000.png" in caption(*JOB, "all.jsonl").err
    )
    assert len(names_in("all.jsonl")) == 4
    caption("usb", "--output", "all.jsonl")
    assert len(names_in("all.jsonl")) == 3
    unplug()
    caption("local", "--output", "all.jsonl")
    assert names_in("all.jsonl") == ["local/001.png"]


def test_an_output_whose_rows_are_unknown_is_left_as_it_was(caption):
    """Version 0.1 left empty receipts."""
    caption(*JOB, "all.jsonl")
    for receipt in Path("cache/outputs").iterdir():
        receipt.write_bytes(b"")
    unplug()
    assert "all.jsonl: left as it was" in caption(*JOB, "all.jsonl").err
    assert len(names_in("all.jsonl")) == 5
    os.rename("away", "usb")
    assert caption(*JOB, "all.jsonl").err == "3 captioned; 2 done by an earlier run\n"


def test_the_cache_holds_the_rows_of_only_the_latest_run(caption):
    for prefix in "abc":
        caption(*JOB, "all.jsonl", "--prefix", prefix)
    assert sum(bool(it.stat().st_size) for it in Path("cache/outputs").iterdir()) == 1


def test_an_output_is_none_of_the_inputs(caption):
    Path("list.txt").write_text("local/000.png\n")
    os.link("list.txt", "other.txt")
    for flags in (["--ids", "list.txt", "--format", "coco"], ["list.txt"], ["--model", "."]):
        ran = caption("local", "--output", "other.txt", "--existing", "overwrite", *flags)
        assert ran.refused("other.txt: is also an input")


def test_a_name_that_promises_another_format_is_refused(caption):
    assert caption("local", "--output", "review.HTML").refused("aren't written as .HTML", ".csv")
    assert caption("local", "--output", "review.html", "--format", "text").status == 0
    assert caption("local", "--output", "captions.tsv").status == 0


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_through_random_kills_reruns_and_vanishing_folders_nothing_finished_is_lost(tmp_path):
    script = str(Path(__file__).parents[1] / "faults/vanishing.py")
    program = f"import runpy; runpy.run_path({script!r}, run_name='__main__')"
    with started(program, "--histories", 6) as finish:
        said, status = finish()
    assert (said.splitlines()[-1], status) == ("6 of 6 histories lost nothing", 0), said
