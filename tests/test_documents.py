"""Bytes become the text that was saved, or the user is told what was guessed."""

import json
from pathlib import Path

import pytest
from PIL import Image

import cutline
from cutline import ReadOptions, ScoreOptions

WESTERN = [
    "été", "un chien à la plage", "une île", "Fußball", "BÄR MÄDCHEN", "¿Él?", "una niña", "balões",
    "maçã e pão", "blåbær", "þrír fuglar", "tyttö syö jäätelöä", "a dog’s “ball” – €5", "I’m",
]  # fmt: skip
OTHERS = {
    "cp1250": "žlutý kůň u řeky",
    "cp1254": "dağda yürüyen kadın",
    "cp1251": "собака бежит",
    "gb18030": "一只狗",
}
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def saved(path, text, encoding):
    path.write_bytes(text.encode(encoding))
    return path


def guesses(result):
    return [it for it in result.warnings if "not Unicode" in it]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_a_short_western_file_is_read_as_it_was_saved(tmp_path, encoding):
    for caption in WESTERN:
        path = saved(tmp_path / "a.tsv", f"a.jpg\t{caption}\r\n", encoding)
        result = cutline.score(path, {"a.jpg": ["x"]})
        assert result.per_image[0].text == caption
        assert len(guesses(result)) == (encoding == "cp1252")


@pytest.mark.parametrize(("encoding", "caption"), OTHERS.items())
def test_a_guess_is_named_and_the_flag_overrules_it_in_every_file(tmp_path, encoding, caption):
    text = f"image,caption\na.jpg,{caption}\n"
    old, new = (
        saved(tmp_path / "old.csv", text, encoding),
        saved(tmp_path / "new.csv", text, "utf-8"),
    )
    plain = {"a.jpg": [caption]}
    for sides, more in (
        ((old, plain), {}),
        ((new, old), {}),
        ((new, plain), {"baseline": old}),
        ((new, plain), {"scoring": ScoreOptions(frequencies=old)}),
        ((new, plain), {"scoring": ScoreOptions(training=[old])}),
    ):
        (warning,) = guesses(cutline.score(*sides, **more))
        assert all(part in warning for part in (str(old), "cp1252", "--encoding"))
        result = cutline.score(*sides, **more, reading=ReadOptions(encoding=encoding))
        (image,) = result.per_image
        assert (image.text, image.references, guesses(result)) == (caption, (caption,), [])
        assert not result.captions["novel"]
        assert not any(it.difference for it in result.comparison.values())


def test_an_accent_far_into_a_file_counts(tmp_path):
    rows = {f"{number}.jpg": "a dog " * 100 for number in range(500)} | {"z.jpg": "un café"}
    path = saved(tmp_path / "a.json", json.dumps(rows, ensure_ascii=False), "cp1252")
    assert cutline.score({"z.jpg": "x"}, path, overlap=True).per_image[0].references == ("un café",)


def test_every_command_that_reads_captions_gives_the_warning(run, tmp_path):
    Image.new("RGB", (8, 8)).save(picture := tmp_path / "a.png")
    path = saved(tmp_path / "a.csv", "image,caption,image_id\na.png,un café,7", "cp1252")
    model = ("--model", Path(__file__).parent / "stored/0.1/export")
    for command in (
        ("score", saved(tmp_path / "said.txt", "a.png\tx", "utf-8"), path),
        ("evaluate", path, *model),
        ("caption", picture, *model, "--format", "coco", "--ids", path),
    ):
        assert run(*command).err.count("a.csv: not Unicode") == 1
        assert "not Unicode" not in run(*command, "--encoding", "cp1252").err


def test_a_folder_of_old_text_files_gets_one_warning(run, tmp_path):
    for number in range(5):
        Image.new("RGB", (8, 8), (number, 0, 0)).save(tmp_path / f"{number}.png")
        saved(tmp_path / f"{number}.txt", "un café", "cp1252")
    (warning,) = run("inspect", tmp_path).err.splitlines()
    assert "and 2 more: not Unicode" in warning
    assert run("inspect", tmp_path, "--encoding", "cp1252").err == ""
