"""Which pictures `caption` takes, and how a job continues."""

import json
import os
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from drawing import draw_many
from filelock import FileLock

from cutline.inference import compact


@pytest.fixture
def caption(run, model, photos):
    return lambda *arguments, **more: run("caption", *arguments, "--model", model, **more)


def named(ran):
    return [line.partition("\t")[0] for line in ran.out.splitlines()]


def test_a_folder_is_captioned_in_order(caption, photos):
    ran = caption("photos")
    assert (ran.status, ran.err) == (0, "")
    assert ran.out == "".join(f"{path}\t{text}\n" for path, text in photos.items())


def test_litter_is_ignored_and_other_files_are_counted(caption, photos):
    for name in (
        "._000.png",
        ".DS_Store",
        "Thumbs.db",
        "__MACOSX/a.png",
        ".ipynb_checkpoints/a.png",
    ):
        Path("photos", name).parent.mkdir(exist_ok=True)
        Path("photos", name).write_text("litter")
    for name, content in {
        "a.mp4": b"\0\0\0 ftypisom",
        "a.raw": b"MM\0*",
        "a.xmp": b"<x/>",
        "notes": b"BM",
    }.items():
        Path("photos", name).write_bytes(content)
    Path("photos/deep").mkdir()
    Path("photos/deep/loop").symlink_to("..")
    odd = ["photos/deep/[1] #2, 'é'.JPG", "photos/deep/no-suffix", "photos/deep/犬.scan"]
    for path in odd:
        shutil.copy("photos/000.png", path)
    ran = caption("photos")
    assert (ran.status, named(ran)) == (0, [*photos, *odd])
    assert ran.err == "12 captioned; 4 skipped as not pictures\n"
    assert named(caption(odd[0])) == odd[:1]
    Path("photos/deep/second-loop").symlink_to(".")
    assert named(caption("photos/**/*.png")) == list(photos)
    assert sorted(named(caption("photos/**"))) == sorted([*photos, *odd])


def test_on_windows_a_name_with_brackets_is_no_glob(caption, monkeypatch):
    shutil.copy("photos/000.png", "IMG[1].png")
    shutil.copy("photos/001.png", "IMG1.png")
    monkeypatch.setattr("typer.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    assert named(caption("IMG[1].png")) == ["IMG[1].png"]


def test_a_beam_that_is_widened_for_n_best_is_mentioned(caption):
    assert "--n-best 4 widens the beam from 3 to 4" in caption("photos", "--n-best", 4).err
    for flags in (["--n-best", 3], ["--n-best", 4, "--beam", 4], ["--n-best", 4, "--sample"]):
        assert caption("photos/000.png", *flags).err == ""


def test_each_broken_picture_gets_a_line_and_the_good_ones_their_captions(caption, photos):
    Path("photos/003x.jpg").write_bytes(b"")
    Path("photos/004x.jpg").symlink_to("gone.jpg")
    ran = caption("photos", "absent.jpg")
    assert (ran.status, named(ran)) == (1, list(photos))
    assert sorted(ran.err.splitlines()[:-1]) == [
        "error: absent.jpg: no such file or folder",
        "error: photos/003x.jpg: the file is empty",
        "error: photos/004x.jpg: a broken link",
    ]


def test_when_nothing_can_be_done_the_status_is_two(caption):
    Path("empty").mkdir()
    Path("bad.jpg").write_text("x")
    assert caption("empty").refused("empty: found no pictures")
    assert caption("bad.jpg").refused("bad.jpg: not a picture")
    assert caption("*.heic").refused("*.heic: nothing matches")
    assert caption("bad.jpg", "--output", "out.csv").refused("bad.jpg")
    assert sorted(os.listdir()) == ["bad.jpg", "empty", "photos"]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\0"])
def test_globs_and_lists_on_standard_input_give_each_picture_once(caption, photos, ending):
    paths = list(photos)
    listed = ending.join([paths[8], "", paths[1], paths[5]]).encode()
    assert named(caption("**/00[01].png", "-", stdin=listed)) == [paths[at] for at in (0, 1, 8, 5)]


def test_shards_part_a_collection_and_new_pictures_move_none(caption):
    draw_many(Path("photos"), 30, seed=0)
    before = [named(caption("photos", "--shard", f"{k}/3", "--dry-run")) for k in (1, 2, 3)]
    assert all(before)
    assert sorted(path for shard in before for path in shard) == named(caption("photos"))
    shutil.copy("photos/000.png", "photos/-new.png")
    assert (
        set(before[1])
        <= set(named(caption("photos", "--shard", "2/3")))
        <= {*before[1], "photos/-new.png"}
    )
    assert caption("photos", "--shard", "0/3").refused("from 1 to N")


@pytest.mark.parametrize(
    "flags",
    [["--format", "xmp", "--output", "a"], ["--refresh"], ["--existing", "append"], ["--ids", "a"]],
)
def test_a_flag_that_would_do_nothing_is_refused(caption, flags):
    assert caption("photos", *flags).refused("goes with --format")


@pytest.fixture
def loads(monkeypatch):
    """The pictures that get read. Reading the 21st of them stops the job, as Ctrl-C would."""
    paths, load_pixels = [], compact.load_pixels

    def load(image, *others):
        paths.append(image)
        if len(paths) == 21:
            raise KeyboardInterrupt
        return load_pixels(image, *others)

    def at_once(pool, work, *arguments):
        (done := Future()).set_result(work(*arguments))
        return done

    monkeypatch.setattr(compact, "load_pixels", load)
    monkeypatch.setattr(ThreadPoolExecutor, "submit", at_once)  # So that the counts are exact.
    return paths


@pytest.mark.parametrize("output", ["out.txt", "out.jsonl", "out.csv", "out.json"])
def test_a_stopped_job_continues_to_the_file_of_an_unbroken_one(caption, loads, output):
    draw_many(Path("photos"), 30, seed=0)
    assert caption("photos", "--output", output).status == 130
    assert not Path(output).exists()
    with Path(f"{output}.partial").open("a") as journal:
        journal.write('["a row that was cut sh')
    shutil.copy("photos/029.png", "photos/000.png")

    assert caption("photos", "--output", output).err == "15 captioned; 15 done by an earlier run\n"
    assert loads[21:] == [f"photos/{number:03}.png" for number in (0, *range(16, 30))]
    continued = Path(output).read_bytes()
    assert caption("photos", "--output", output).err == "30 captioned\n"
    assert Path(output).read_bytes() == continued
    assert sorted(os.listdir()) == [output, "photos"]


def test_another_job_does_not_take_over_a_stopped_ones_results(caption, loads):
    draw_many(Path("photos"), 30, seed=0)
    caption("photos", "--output", "out.jsonl")
    assert caption("photos", "--output", "out.jsonl", "--prefix", "x: ").err == "30 captioned\n"
    assert all(
        json.loads(line)["text"][:3] == "x: " for line in Path("out.jsonl").read_text().splitlines()
    )


def test_a_stopped_sidecar_job_continues(caption, loads):
    draw_many(Path("photos"), 30, seed=0)
    job = ("photos", "--format", "sidecar", "--existing", "overwrite")
    assert caption(*job).status == 130
    assert caption(*job).err.startswith("14 captioned; 16 done by an earlier run")
    assert len(list(Path("photos").glob("*.txt"))) == 30


def test_two_jobs_cannot_share_an_output(caption):
    with FileLock(".out.csv.partial.lock"):
        assert caption("photos", "--output", "out.csv").refused("another cutline")
