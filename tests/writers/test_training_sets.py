"""Suffixes, extensions, trigger words, and what shows of a caption that the model is unsure of."""

import csv
import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image
from plain_engine import PlainEngine

from cutline.inference import captioner

SIDECARS = ("--format", "sidecar", "--no-sentences")


class Engine(PlainEngine):
    """It is unsure of blue."""

    def caption(self, prepared):
        return [replace(it, confidence=0.04 if "blue" in it.text else 0.9) for it in prepared]


@pytest.fixture
def caption(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for colour in ("blue", "red"):
        Image.new("RGB", (4, 4), colour).save(f"{colour}.png")
    monkeypatch.setattr(captioner, "_engine_of", lambda *_: Engine())
    return lambda *flags, given="*.png": run("caption", given, *flags)


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        (["--suffix", ", grain"], "something red, grain"),
        (["--suffix", ", grain", "--sentences"], "Something red, grain"),
        (["--suffix", " (AI)", "--sentences", "--prefix", "Alt: "], "Alt: Something red. (AI)"),
    ],
)
def test_a_suffix_follows_the_caption(caption, flags, text):
    assert caption(*flags, given="red.png").out == f"red.png\t{text}\n"


@pytest.mark.parametrize("extension", ["caption", ".caption"])
def test_sidecars_take_another_extension_and_leave_the_txt(caption, extension):
    Path("red.txt").write_text("tags")
    caption(*SIDECARS, "--extension", extension)
    assert [Path(f"red.{it}").read_text() for it in ("txt", "caption")] == [
        "tags",
        "something red\n",
    ]


def test_an_extension_reaches_no_picture_and_no_other_binary_file(caption):
    Path("red.mov").write_bytes(video := b"\0\0\0\x14ftypqt  \0\0\0\0\xfe\x01moov")
    for extension in (".JPG", ".a.png", ".xmp", "/../a", "", ".mov"):
        flags = (*SIDECARS, "--existing", "overwrite", "--extension", extension)
        assert caption(*flags, given="red.png").refused(extension)
    assert (Path("red.mov").read_bytes(), len(os.listdir())) == (video, 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1250"])
def test_a_trigger_word_goes_before_each_existing_caption_once(caption, encoding):
    own = "łąka\r\n\r\n  skstuff \r\nsks dog\r\nsks, cat\r\nsks"
    Path("blue.txt").write_bytes(own.encode(encoding))
    flags = (*SIDECARS, "--prefix", "sks, ", "--existing", "prefix")
    assert caption(*flags, "--dry-run").err == "1 would be captioned; 1 would be given the prefix\n"
    assert caption(*flags).err == "1 captioned; 1 given the prefix\n"
    assert caption(*flags).err == "2 left alone, having text already\n"
    wanted = own.replace("łąka", "sks, łąka").replace("skstuff", "sks, skstuff")
    assert Path("blue.txt").read_bytes() == wanted.encode(encoding)
    assert Path("red.txt").read_text() == "sks, something red\n"


@pytest.mark.parametrize(
    ("prefix", "suffix"),
    [("", ", grain"), ("[x] ", " [y]"), ("犬", "。"), (" a", "b "), (", ", " ,")],
)
def test_any_prefix_and_suffix_are_added_only_once(caption, prefix, suffix):
    Path("blue.txt").write_text("猫 one\n", encoding="utf-8")
    for _ in range(3):
        caption(*SIDECARS, "--prefix", prefix, "--suffix", suffix, "--existing", "prefix")
    assert Path("blue.txt").read_text(encoding="utf-8") == f"{prefix}猫 one{suffix}\n"
    assert Path("red.txt").read_text(encoding="utf-8") == f"{prefix}something red{suffix}\n"


def test_a_withheld_picture_can_have_an_empty_row(caption):
    flags = ("--min-confidence", 0.5, "--withheld", "empty", "--prefix", "x ")
    ran = caption(*flags, "--output", "out.csv")
    assert ran.err.endswith("1 captioned; 1 left uncaptioned, being under --min-confidence 0.5\n")
    assert list(csv.reader(Path("out.csv").read_text().splitlines()))[1:] == [
        ["blue.png", "", "", "0.04"],
        ["red.png", "x something red", "", "0.9"],
    ]
    first = caption(*flags, "--format", "jsonl").out.splitlines()[0]
    assert json.loads(first) == {"file_name": "blue.png", "text": "", "confidence": 0.04}
    caption("--min-confidence", 0.5, "--output", "out.csv")
    assert "blue" not in Path("out.csv").read_text()


def test_an_empty_sidecar_replaces_nothing_and_is_filled_later(caption):
    caption(*SIDECARS, "--withheld", "empty")
    assert Path("blue.txt").read_text() == ""
    caption(*SIDECARS, "--min-confidence", 0)
    caption(*SIDECARS, "--withheld", "empty", "--existing", "overwrite")
    assert Path("blue.txt").read_text() == "something blue\n"


def test_only_a_terminal_marks_an_unsure_caption(caption, monkeypatch):
    plain = "blue.png\tsomething blue\nred.png\tsomething red\n"
    assert caption().out == plain
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert caption().out == plain.replace("blue\n", "blue  [unsure: confidence 0.040]\n")
    caption("--output", "out.txt")
    assert Path("out.txt").read_text() == plain


@pytest.mark.parametrize(
    "flags",
    [
        ["--extension", ".caption"],
        ["--existing", "prefix", "--prefix", "a"],
        ["--existing", "prefix", "--format", "sidecar"],
        ["--withheld", "empty"],
        ["--withheld", "empty", "--format", "xmp"],
        ["--suffix", "a\nb"],
    ],
)
def test_a_flag_that_cannot_be_followed_is_refused(caption, flags):
    assert caption(*flags).refused(flags[0])
