import json
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

needs_exiftool = pytest.mark.skipif(
    not shutil.which("exiftool"), reason="exiftool is not installed"
)

DARKTABLE = """<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="XMP Core 4.4.0-Exiv2">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <!-- a comment -->
  <rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
    xmlns:dc="http://purl.org/dc/elements/1.1/" xmp:Rating="4">
   <dc:subject><rdf:Bag><rdf:li>Käse &amp; Brot</rdf:li></rdf:Bag></dc:subject>
   <dc:description><rdf:Alt><rdf:li xml:lang="{language}">{text}</rdf:li></rdf:Alt></dc:description>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
"""


def files():
    return {path.name: path.read_bytes() for path in Path("photos").iterdir()}


@pytest.fixture
def caption(run, model, photos):
    def caption(kind, *arguments, given="photos/000.png"):
        pictures = {name: it for name, it in files().items() if name.endswith((".png", ".jpg"))}
        ran = run(
            "caption", given, "--model", model, "--format", kind, "--no-sentences", *arguments
        )
        assert pictures.items() <= files().items()
        return ran

    return caption


def exiftool(*arguments):
    return subprocess.run(["exiftool", *arguments], capture_output=True, check=True).stdout


def tags(path):
    return json.loads(exiftool("-json", "-G1", "-validate", "-all", path))[0]


def write_sidecar(name, text="", language="x-default"):
    (path := Path("photos", name)).write_text(
        DARKTABLE.format(text=text, language=language), encoding="utf-8"
    )
    return path


@pytest.mark.parametrize(
    ("existing", "result"),
    [
        ("skip", "mine, café"),
        ("overwrite", "sks, a red circle\n"),
        ("append", "mine, café\nsks, a red circle\n"),
    ],
)
def test_text_sidecars_skip_overwrite_or_append_once(caption, photos, existing, result):
    Path("photos/000.txt").write_text("mine, café", encoding="utf-8")
    for _ in range(2):
        assert (
            caption("sidecar", "--existing", existing, "--prefix", "sks, ", given="photos").status
            == 0
        )
        assert Path("photos/000.txt").read_text(encoding="utf-8") == result
    assert Path("photos/008.txt").read_text() == f"sks, {photos['photos/008.png']}\n"


@pytest.mark.parametrize("encoding", ["cp1250", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize("name", ["000.txt", "000.TXT", "000.png.txt"])
def test_a_persons_sidecar_keeps_its_name_and_its_encoding(caption, name, encoding):
    (path := Path("photos", name)).write_bytes("łąka\r\n".encode(encoding))
    before = files()
    caption("sidecar")
    assert files() == before
    caption("sidecar", "--existing", "append")
    assert path.read_bytes() == "łąka\r\na red circle\r\n".encode(encoding)


@pytest.mark.parametrize("text", ["&lt;p&gt;Oma&lt;/p&gt;", "{Ann} and {Tom}", "MY DIGITAL CAMERA"])
def test_a_description_that_only_resembles_boilerplate_stays(caption, text):
    write_sidecar("000.xmp", text)
    before = files()
    caption("xmp")
    assert files() == before


def test_of_two_pictures_that_share_a_sidecar_the_first_has_it(caption):
    shutil.copy("photos/001.png", "photos/000.jpg")
    ran = caption("sidecar", "--existing", "overwrite", given="photos/000.*g")
    assert Path("photos/000.txt").read_text() == "a green circle\n"
    assert "000.png: left uncaptioned: it shares 000.txt with photos/000.jpg" in ran.err
    assert ran.err.endswith("1 captioned; 1 left uncaptioned, sharing a sidecar\n")


def test_two_pictures_that_share_an_xmp_sidecar_each_get_a_copy_of_their_own(caption):
    shutil.copy("photos/001.png", "photos/000.jpg")
    shared = write_sidecar("000.xmp").read_bytes()
    assert caption("xmp", given="photos/000.*g").err == "2 captioned\n"
    assert files()["000.xmp"] == shared
    for name, text in (("000.jpg.xmp", b"a green circle"), ("000.png.xmp", b"a red circle")):
        assert all(part in files()[name] for part in (text, b'Rating="4"', b"Brot"))
    ran = caption("xmp", "--xmp-name", "a.xmp", given="photos/000.*g")
    assert "it shares 000.xmp with photos/000.jpg; --xmp-name a.jpg.xmp gives" in ran.err


@needs_exiftool
@pytest.mark.parametrize(("word", "length"), [("a word ", 247), ("犬", 250)])
def test_alt_text_keeps_to_iptcs_250_characters_and_stays_ours(caption, word, length):
    caption("xmp", "--prefix", word * 260)
    read = tags("photos/000.png.xmp")
    alt_text = read["XMP-iptcCore:AltTextAccessibility"]
    assert read["XMP-dc:Description"] == word * 260 + "a red circle"
    assert alt_text == (word * 260)[: length - 1] + "…"
    assert caption("xmp", "--refresh").err == "1 captioned\n"


@pytest.mark.parametrize(("kind", "target"), [("sidecar", "000.txt"), ("xmp", "000.png.xmp")])
def test_a_dry_run_lists_and_writes_nothing(caption, kind, target):
    before = files()
    assert caption(kind, "--dry-run").out == f"photos/000.png\tphotos/{target}\n"
    assert files() == before


@needs_exiftool
@pytest.mark.parametrize(
    ("flags", "name"), [([], "000.png.xmp"), (["--xmp-name", "a.xmp"], "000.xmp")]
)
def test_exiftool_reads_a_new_sidecar(caption, flags, name):
    caption("xmp", "--prefix", "<b> & ]]> 犬 ", *flags)
    read = tags(f"photos/{name}")
    assert (
        read["XMP-dc:Description"]
        == read["XMP-iptcCore:AltTextAccessibility"]
        == "<b> & ]]> 犬 a red circle"
    )
    assert read["XMP-cutline:Model"].startswith("model ")
    assert read["ExifTool:Validate"] == "OK"


@needs_exiftool
def test_a_sidecar_is_merged_into(caption):
    path = write_sidecar("000.xmp")
    caption("xmp")
    read = tags(path)
    assert [read[f"XMP-{tag}"] for tag in ("xmp:Rating", "dc:Subject", "dc:Description")] == [
        4,
        "Käse & Brot",
        "a red circle",
    ]
    assert "<!-- a comment -->" in path.read_text(encoding="utf-8")
    assert "000.png.xmp" not in files()


def test_refresh_replaces_our_text_and_is_stable(caption):
    caption("xmp")
    first = files()
    caption("xmp", "--prefix", "new ")
    assert files() == first
    caption("xmp", "--prefix", "new ", "--refresh")
    assert files()["000.png.xmp"] == first["000.png.xmp"].replace(b"a red", b"new a red")


@needs_exiftool
def test_our_text_is_a_persons_once_they_edit_it(caption):
    caption("xmp")
    exiftool("-overwrite_original", "-XMP-dc:Description=Our front door", "photos/000.png.xmp")
    edited = files()
    assert caption("xmp", "--refresh").err == "1 left alone, having text already\n"
    assert files() == edited


@pytest.mark.parametrize(("name", "language"), [("000.xmp", "x-default"), ("000.png.XMP", "de")])
def test_a_persons_text_in_either_sidecar_stays_unless_told(caption, name, language):
    path, before = write_sidecar(name, "Oma", language), files()
    for flags in ([], ["--refresh"], ["--xmp-name", "a.xmp"], ["--xmp-name", "a.jpg.xmp"]):
        assert caption("xmp", *flags).status == 0
        assert files() == before
    caption("xmp", "--existing", "overwrite")
    assert "Oma" not in path.read_text(encoding="utf-8")


@needs_exiftool
@pytest.mark.parametrize(
    ("suffix", "tag", "is_a_persons"),
    [
        ("jpg", "EXIF:ImageDescription=Oma", True),
        ("jpg", "EXIF:XPComment=Oma", True),
        ("jpg", "IPTC:Caption-Abstract=Oma", True),
        ("jpg", "XMP-dc:Description=Oma", True),
        ("jpg", "XMP-iptcCore:AltTextAccessibility=Oma", True),
        ("png", "XMP-dc:Description=Oma", True),
        ("png", "PNG:Description=Oma", True),
        ("png", "IPTC:Caption-Abstract=Oma", True),
        ("jpg", "XMP-exif:UserComment=Oma", True),
        ("tif", "XMP-dc:Description=Oma", True),
        ("tif", "IPTC:Caption-Abstract=Oma", True),
        ("webp", "XMP-dc:Description=Oma", True),
        ("jpg", "EXIF:ImageDescription=OLYMPUS DIGITAL CAMERA   ", False),
        ("jpg", "XMP:Rating=3", False),
    ],
)
def test_text_embedded_in_the_photo_is_not_hidden_by_a_sidecar(caption, suffix, tag, is_a_persons):
    Image.open("photos/000.png").save(path := f"photos/own.{suffix}")
    exiftool("-overwrite_original", f"-{tag}", path)
    assert caption("xmp", "--refresh", given=path).status == 0
    assert Path(f"{path}.xmp").exists() != is_a_persons


@pytest.mark.parametrize("content", ["<x:xmpmeta", "<a/>", '<!DOCTYPE a [<!ENTITY b "c">]><a/>'])
def test_a_sidecar_that_cannot_be_merged_into_is_named_and_kept(caption, content):
    Path("photos/000.png.xmp").write_text(content)
    ran = caption("xmp", "--existing", "overwrite", given="photos")
    assert ran.status == 1
    assert "000.png.xmp: not XMP" in ran.err
    assert Path("photos/000.png.xmp").read_text() == content
    assert len(list(Path("photos").glob("*.xmp"))) == 9


def test_a_sidecar_that_is_a_link_to_a_picture_is_not_written_through(caption):
    Path("photos/000.txt").symlink_to("001.png")
    assert caption("sidecar", "--existing", "overwrite").refused("000.txt: a link")
