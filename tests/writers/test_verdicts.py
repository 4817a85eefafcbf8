"""The review file, and what later runs make of it."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from drawing import draw_many
from layouts import put
from reviewing import files_in, reviewing

from cutline.errors import DataError
from cutline.writers.verdicts import REVIEW_FILE, Verdicts

A, B, C, D = (f"00{number}.png" for number in range(4))


def judge(review, folder=""):
    assert not review.change({folder + A: "My own words."})
    assert not review.change({folder + B: None}, "accepted")
    assert not review.change({folder + C: None}, "decorative")


def test_verdicts_are_found_from_below_after_a_move_and_can_be_undone(photos):
    put(Path("photos/001.txt"), "A circle.")
    with reviewing(".") as review:
        judge(review, "photos/")
        review.change({f"photos/{D}": None}, "decorative")
        review.undo()
    Path("site").mkdir()
    for name in ("photos", REVIEW_FILE):
        shutil.move(name, "site")
    a, b, c, d = (Verdicts().of(f"site/photos/{name}") for name in (A, B, C, D))
    assert (a.text, b.text, c.decorative, d) == ("My own words.", "A circle.", True, None)
    with reviewing("site") as review:
        states = [it.get("state") for it in review.pictures.values()]
        assert states[:4] == ["corrected", "accepted", "decorative", None]


def test_a_line_cut_short_is_dropped_and_other_damage_is_named(photos):
    with reviewing("photos") as review:
        review.change({A: "one"})
    file = Path("photos", REVIEW_FILE)
    put(file, file.read_text().replace("\n", "\r\n") + '{"picture": "00', "utf-8-sig")
    with reviewing("photos") as review:
        review.change({B: "two"})
    assert [Verdicts().of(f"photos/{it}").text for it in (A, B)] == ["one", "two"]
    whole = file.read_text()
    for damaged, cause in (
        (whole + "<<<<<<< HEAD\n", ":4: not a line of a review file"),
        (whole.replace('["two"]', "[2]"), ":3: not a line"),
        (whole.replace('"format": 1', '"format": 2'), "upgrade cutline"),
    ):
        put(file, damaged)
        with pytest.raises(DataError, match=cause):
            Verdicts().of(f"photos/{A}")


@pytest.mark.parametrize(
    ("form", "suffix", "flags"),
    [
        ("sidecar", ".txt", ["--existing", "overwrite"]),
        ("sidecar", ".txt", ["--existing", "append"]),
        ("xmp", ".png.xmp", ["--refresh"]),
        ("xmp", ".png.xmp", ["--existing", "overwrite"]),
    ],
)
def test_no_run_changes_a_reviewed_sidecar(photos, model, run, form, suffix, flags):
    command = ["caption", "photos", "--model", model, "--format", form, "--min-confidence", 0]
    assert run(*command).status == 0
    Path(f"photos/002{suffix}").unlink()
    with reviewing("photos") as review:
        judge(review)
    before = files_in("photos")
    ran = run(*command, *flags, "--prefix", "New: ")
    changed = sorted(name for name, _ in files_in("photos").items() - before.items())
    assert changed == [f"00{number}{suffix}" for number in range(3, 9)], ran.err
    assert "3 reviewed" in ran.err

    Path("photos", REVIEW_FILE).unlink()
    assert run(*command, *["--refresh"] * (form == "xmp"), "--prefix", "Newer: ").status == 0
    assert all(files_in("photos")[f"00{it}{suffix}"] == before[f"00{it}{suffix}"] for it in (0, 1))


def texts_in(file):
    with file.open(encoding="utf-8") as opened:
        if file.suffix == ".txt":
            return {Path(name).name: text for name, text in csv.reader(opened, delimiter="\t")}
        if file.suffix == ".json":
            return {it["image_id"]: it["caption"] for it in json.load(opened)}
        rows = csv.DictReader(opened) if file.suffix == ".csv" else map(json.loads, opened)
        return {Path(it["file_name"]).name: it["text"] for it in rows}


@pytest.mark.parametrize("name", ["x.csv", "x.jsonl", "x.txt", "x.json", "photos/metadata.jsonl"])
def test_a_rerun_into_a_reviewed_output_keeps_what_was_reviewed(photos, model, run, name):
    output, folder = Path(name), "" if name.endswith((".json", "metadata.jsonl")) else "photos/"
    command = ["caption", "photos", "--model", model, "--output", output]
    assert run(*command).status == 0
    with reviewing(output) as review:
        judge(review, folder)
    with reviewing(output) as review:
        assert not review.change({folder + D: "Replaced."}, "replaced")
    reviewed = {name: text for name, text in texts_in(output).items() if name in (A, B, C, D)}
    draw_many(Path("photos"), 10, seed=2)
    Path("photos", D).unlink()
    for prefix in ("new ", "newer "):
        ran = run(*command, "--prefix", prefix)
        assert ran.status == 0, ran.err
        now = texts_in(output)
        assert {name: text for name, text in now.items() if not text.startswith(prefix)} == reviewed
        assert len(now) == 10

    edited = put(output, output.read_text().replace("newer ", "by hand ")).read_bytes()
    assert run(*command).refused("may be a person's own")
    with reviewing(output) as review:  # A review doesn't vouch for what was done before it.
        assert not review.change({folder + B: "Other."}) + review.undo()
    assert run(*command).refused("may be a person's own")
    assert output.read_bytes() == edited
    assert run(*command, "--existing", "overwrite").status == 0
    assert reviewed.items() < texts_in(output).items()

    (output.parent / REVIEW_FILE).unlink()
    assert run(*command).refused("may be a person's own")
    assert reviewed.items() < texts_in(output).items()
