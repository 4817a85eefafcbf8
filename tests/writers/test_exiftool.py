"""`--embed`, checked with ExifTool and darktable themselves."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pillow_heif
import pytest
from photo_programs import in_darktable, needs_darktable, needs_exiftool
from PIL import Image

pytestmark = [needs_exiftool, pytest.mark.usefixtures("colours")]

PERSONS = "-XMP:Rating=4 -XMP:Subject=Ann -EXIF:Artist=Zoe -GPSLatitude=54 -XMP:XMPToolkit=Other"
# Where things lie in the file. HEIF keeps its XMP in the block that has its pixels.
LAYOUT = ("System:", "IFD0:StripOffsets", "QuickTime:MediaData", "Composite:")


@pytest.fixture
def embed(run):
    return lambda *given: run("caption", *given, "--format", "xmp", "--embed", "--keywords", 3)


def tag(tags, *paths):
    subprocess.run(["exiftool", "-q", "-overwrite_original", *tags.split(), *paths], check=True)


def tags_of(*paths):
    said = subprocess.check_output(["exiftool", "-json", "-n", "-a", "-u", "-G1", *paths])
    return [{k: v for k, v in it.items() if not k.startswith(LAYOUT)} for it in json.loads(said)]


def pixels_of(path):
    with Image.open(path) as picture:
        return picture.tobytes()


def stand_in(script, monkeypatch):
    Path("bin").mkdir()
    Path("bin/exiftool").write_text(f"#!/bin/sh\n{script}\n")
    Path("bin/exiftool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}")


def test_only_the_caption_and_the_keywords_change(embed):
    pillow_heif.register_heif_opener()
    names = [f"a.{suffix}" for suffix in ("jpg", "png", "tif", "webp", "heic", "avif")]
    for name in names:
        Image.new("RGB", (64, 64), "red").save(name)
    tag(PERSONS, *names)
    os.link("a.jpg", "linked")
    before, pixels = tags_of(*names), list(map(pixels_of, names))
    times, files = [os.stat(it).st_mtime_ns for it in names], sorted(os.listdir())

    assert embed(*names).err == "6 captioned\n"
    for old, new in zip(before, tags_of(*names), strict=True):
        assert {key: it for key, it in new.items() if "cutline" not in key} == old | {
            "XMP-dc:Description": "Something red.",
            "XMP-iptcCore:AltTextAccessibility": "Something red.",
            "XMP-dc:Subject": ["Ann", "red", "sea", "Käse"],
        }
    assert list(map(pixels_of, names)) == pixels
    assert ([os.stat(it).st_mtime_ns for it in names], sorted(os.listdir())) == (times, files)
    assert os.path.samefile("a.jpg", "linked")
    assert embed(*names).err == "6 left alone, having text already\n"


def test_a_persons_words_stay_and_refresh_replaces_ours(embed, colours):
    tag("-IPTC:Keywords=gull -IPTC:Caption-Abstract=Oma", "red.jpg")
    embed("red.jpg")
    colours("boat")
    embed("red.jpg", "--refresh")
    (read,) = tags_of("red.jpg")
    assert read["XMP-dc:Subject"] == ["gull", "red", "boat"]
    assert (read["IPTC:Keywords"], read["IPTC:Caption-Abstract"]) == ("gull", "Oma")
    assert "XMP-dc:Description" not in read


def test_names_and_text_are_only_data(embed, colours):
    os.rename("red.jpg", name := "-all= %d $a\n.jpg")
    colours("-all=", "base64:$b &amp; @犬")
    assert embed(f"./{name}", "--prefix", (prefix := '<"$FileName"> &#65; \\n ')).status == 0
    (read,) = tags_of(shutil.copy(name, "read.jpg"))
    assert read["XMP-dc:Description"] == f"{prefix}something red."
    assert read["XMP-dc:Subject"] == ["red", "-all=", "base64:$b &amp; @犬"]


def test_a_format_without_a_place_for_xmp_gets_a_sidecar(embed):
    Image.new("RGB", (8, 8), "red").save("a.bmp")
    assert embed("a.bmp", "red.jpg", "--dry-run").out == "a.bmp\ta.bmp.xmp\nred.jpg\tred.jpg\n"
    embed("a.bmp")
    assert b"Something red." in Path("a.bmp.xmp").read_bytes()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("head -c 99; kill -9 $$", "ExifTool can't write it: status -9"),
        ("echo 'Error: Bad format - -' >&2; exit 1", "ExifTool can't write it: Bad format\n"),
        ("cat; echo 'Warning: Bad XMP - -' >&2", "ExifTool can't write it: Bad XMP\n"),
        ("head -c 99", "doesn't read back"),
        (f'{shutil.which("exiftool")} "$@"; touch red.jpg', "another program has just changed it"),
    ],
)
def test_when_exiftool_fails_the_picture_is_as_it_was(embed, monkeypatch, script, cause):
    stand_in(script, monkeypatch)
    before, files = Path("red.jpg").read_bytes(), sorted(os.listdir())
    assert embed("red.jpg").refused("red.jpg: left alone", cause)
    assert (Path("red.jpg").read_bytes(), sorted(os.listdir())) == (before, files)


def test_a_link_and_damaged_xmp_are_left_alone(embed):
    os.symlink("red.jpg", "link.jpg")
    damaged = b"<x:xmpmeta><rdf:Description></x:xmpmeta>"
    Image.new("RGB", (8, 8), "red").save("damaged.jpg", xmp=damaged)
    assert embed("link.jpg").refused("link.jpg: a link")
    assert embed("damaged.jpg", "--existing", "overwrite").refused("its own XMP is damaged")


def test_without_exiftool_it_says_how_to_get_it(embed, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert embed(".").refused("--embed needs ExifTool", "exiftool.org")


@needs_darktable
def test_darktable_shows_our_keywords_beside_a_persons(run, embed, tmp_path):
    os.mkdir("own")
    names = [shutil.copy("red.jpg", f"own/{it}.jpg") for it in ("a", "b", "c", "d")]
    tag("-IPTC:Keywords=gull -IPTC:Caption-Abstract=Oma -EXIF:Rating=3", *names[::2])
    tag("-XMP:Subject=Ann -XMP:HierarchicalSubject=people|Ann", *names[1::2])
    embed(*names[:2])
    run("caption", *names[2:], "--format", "xmp", "--keywords", 3)
    shown, ours = in_darktable(tmp_path / "darktable"), {("red",), ("sea",), ("Käse",)}
    for name, text, own in zip(
        "abcd", ["Oma", "Something red."] * 2, ["gull", "people|Ann"] * 2, strict=True
    ):
        assert shown[f"{name}.jpg"]["keywords"] == {(own,), *ours}, name
        assert (3, text) in shown[f"{name}.jpg"]["texts"], name
    assert shown["a.jpg"]["stars"] == shown["c.jpg"]["stars"] == 3
