"""What a picture says of itself still shows, in other programs, once it has an XMP sidecar."""

import struct
import subprocess
from pathlib import Path

import pytest
from photo_programs import in_darktable, needs_darktable, needs_exiftool, read_with_exiftool
from PIL import ExifTags, Image, PngImagePlugin

Tag = ExifTags.Base
XMP = "XMP:Rating=4 XMP:Label=Green XMP:Title=Pier XMP:Creator=Zoë XMP:Rights=©Zoë XMP:Subject=sea"
IPTC = "IPTC:By-line=Ann IPTC:CopyrightNotice=Ann's IPTC:Keywords=gull IPTC:Keywords=Käse"
EXIF = "EXIF:Artist=Łukasz EXIF:Copyright=Łukasz's EXIF:Rating=2"
TAGGED = {
    "xmp.jpg": XMP,
    "iptc.jpg": IPTC,
    "exif.jpg": EXIF,
    "all.jpg": f"{XMP} {IPTC} {EXIF} HierarchicalSubject=places|sea ImageDescription=oznor",
    "older.jpg": f"{IPTC} {EXIF} IPTC:CodedCharacterSet=UTF8",
    "all.png": f"XMP:Rating=5 XMP:Creator=Ann {IPTC}",
    "all.tif": f"XMP:Label=Red XMP:Rating=3 {IPTC} {EXIF}",
}
EDITED = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="uuid:1" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="3"
  xmlns:darktable="http://darktable.sf.net/" darktable:xmp_version="5" darktable:history_end="1"
  xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/" crs:Exposure2012="+2.00">
 <darktable:colorlabels><rdf:Seq><rdf:li>1</rdf:li><rdf:li>3</rdf:li></rdf:Seq></darktable:colorlabels>
 <darktable:history><rdf:Seq><rdf:li darktable:operation="exposure"/></rdf:Seq></darktable:history>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


@pytest.fixture
def caption(run, model, photos):
    Path("own").mkdir()
    return lambda *flags: run("caption", "own", "--model", model, "--format", "xmp", *flags)


def saved(name, tags=(), **how):
    exif = Image.Exif()
    for tag, value in dict(tags).items():
        is_inner = tag in (Tag.UserComment, Tag.DateTimeOriginal, Tag.MakerNote)
        (exif.get_ifd(ExifTags.IFD.Exif) if is_inner else exif)[tag] = value
    with Image.open("photos/000.png") as picture:
        picture.save(path := Path("own", name), **({"exif": exif} if tags else {}), **how)
    return path


def tag_with_exiftool(tags_by_name):
    """In one process, since Perl is slow to start."""
    commands = [
        [*(f"-{tag}" for tag in tags.split()), str(saved(name)), "-execute"]
        for name, tags in tags_by_name.items()
    ]
    words = [word for command in commands for word in command][:-1]
    subprocess.run(["exiftool", *words, "-common_args", "-q", "-overwrite_original"], check=True)


@needs_exiftool
@needs_darktable
def test_darktable_shows_all_that_it_showed_and_the_caption(caption, tmp_path):
    tag_with_exiftool(TAGGED)
    saved("exported.jpg", xmp=EDITED.encode())
    twice = "<xmp:Label>Red</xmp:Label>" * 2 + "<bare>1</bare><xmp:A>b<xmp:C/></xmp:A></rdf:Desc"
    saved("bad.jpg", {Tag.Artist: "Ann"}, xmp=EDITED.replace("</rdf:Desc", twice).encode())
    before = in_darktable(tmp_path / "before")
    assert caption().err == "9 captioned\n"
    after = in_darktable(tmp_path / "after")

    creator, title, description, rights = 0, 2, 3, 4
    assert before["xmp.jpg"] == {
        "stars": 4,
        "labels": {(2,)},
        "texts": {(creator, "Zoë"), (title, "Pier"), (rights, "©Zoë")},
        "keywords": {("sea",)},
    }
    assert len(before) == 9
    before["bad.jpg"] |= {"stars": 3, "labels": {(0,)}}  # It couldn't read that packet at all.
    before["iptc.jpg"]["texts"].add((creator, "Ann"))  # darktable 4.2 overlooks IPTC's own.
    for name, shown in before.items():
        texts = {it for it in shown["texts"] if it[0] != description}
        assert after[name] == shown | {"texts": texts | {(description, "A red circle.")}}, name


@needs_exiftool
def test_a_new_sidecar_starts_from_what_the_picture_holds(caption):
    tag_with_exiftool(
        {
            "a.png": f"{IPTC} IPTC:City=Köln IPTC:ObjectName=Pier PNG:Copyright=other",
            "b.webp": f"{XMP} XMP:Subject=gull EXIF:Artist=other",
            "c.jpg": "XPTitle=Pier XPAuthor=Ann;Zoë XPKeywords=sea;gull EXIF:RatingPercent=80",
        }
    )
    caption()
    wanted = [
        {"Creator": "Ann", "Rights": "Ann's", "Subject": ["gull", "Käse"], "City": "Köln"},
        {"Creator": "Zoë", "Rating": 4, "Label": "Green", "Subject": ["sea", "gull"]},
        {"Creator": ["Ann", "Zoë"], "Rating": 4, "Subject": ["sea", "gull"]},
    ]
    sidecars = read_with_exiftool(*sorted(Path("own").glob("*.xmp")))
    for read, own in zip(sidecars, wanted, strict=True):
        own |= {"Title": "Pier", "Description": "A red circle.", "Validate": "0 0 0"}
        assert {name: read.get(name) for name in own} == own


def test_a_canons_owner_is_its_pictures_creator(caption):
    note = struct.pack(">HHHII", 1, 9, 2, 8, 0) + b"Ann Lee\0"
    content = (path := saved("a.jpg", {Tag.Make: "Canon", Tag.MakerNote: note})).read_bytes()
    at = content.index(b"Ann Lee") - content.index(b"MM\0*")
    path.write_bytes(content.replace(note, note[:10] + struct.pack(">I", at) + note[14:]))
    caption()
    assert "<rdf:li>Ann Lee</rdf:li>" in Path("own/a.jpg.xmp").read_text(encoding="utf-8")


def test_what_a_sidecar_would_make_untrue_stays_out_of_it(caption):
    stale = 'xmp:CreateDate="2020-01-01" xmlns:t="http://ns.adobe.com/tiff/1.0/" t:Orientation="6"'
    packet = EDITED.replace("xmp:Rating", f"{stale} xmp:Rating").encode()
    saved("a.jpg", {Tag.Orientation: 1, Tag.DateTimeOriginal: "1999:01:01 10:00:00"}, xmp=packet)
    saved("b.jpg", xmp=packet)
    caption("--min-confidence", 0)
    a, b = (Path(f"own/{name}.jpg.xmp").read_text(encoding="utf-8") for name in "ab")
    names = ("Rating", "CreateDate", "Orientation", "history", "Exposure")
    assert [name for name in names if name in a] == ["Rating"]
    assert [name for name in names if name in b] == ["Rating", "CreateDate", "Orientation"]


def test_refresh_mends_a_sidecar_that_holds_only_our_caption_and_no_other(caption):
    saved("a.jpg"), saved("b.jpg")
    caption()
    Path("own/b.jpg.xmp").write_text(EDITED)
    saved("a.jpg", {Tag.Artist: "Ann"}), saved("b.jpg", {Tag.Artist: "Ann"})
    assert caption("--refresh").err.startswith("2 captioned")
    assert ["Ann" in Path(f"own/{it}.jpg.xmp").read_text("utf-8") for it in "ab"] == [True, False]


def test_damaged_xmp_in_a_picture_is_mended_or_else_not_hidden(caption):
    saved("a.jpg", xmp=EDITED.replace("uuid", "\xe9\1").encode("latin-1") + b"\0junk")
    saved("b.jpg", xmp=EDITED.replace("</rdf:Seq>", "").encode())
    ran = caption()
    assert (ran.status, "b.jpg: its own XMP is damaged" in ran.err) == (1, True)
    assert ['Rating="3"' in it.read_text("utf-8") for it in Path("own").glob("*.xmp")] == [True]
    assert caption("--existing", "overwrite").status == 0


@pytest.mark.parametrize(
    ("comment", "is_a_persons"),
    [
        (b"ASCII\0\0\0Oma at the pier", True),
        (b"UNICODE\0" + "Oma".encode("utf-16-le"), True),
        (b"UNICODE\0" + "海辺の祖母".encode("utf-16-be"), True),
        (b"\0" * 8 + "Käse".encode(), True),
        ("Oma", True),
        (b"\0" * 264, False),
        (b"ASCII\0\0\0" + b" " * 36, False),
        (b"UNICODE\0" + "Screenshot".encode("utf-16-be"), False),
        (b"\0" * 8 + b"\x12\x03\0\x01KEY\x07", False),
        (b"ASCII\0\0\0filter: 0; jpegRotation: 90; \nhw-remosaic: 0; \nsceneMode: 1;", False),
    ],
)
def test_a_user_comment_counts_if_a_person_wrote_it(caption, comment, is_a_persons):
    saved("a.jpg", {Tag.UserComment: comment})
    assert (caption("--dry-run").out == "") == is_a_persons


@pytest.mark.parametrize("start", [b"", b"8BIM\4\4\0\0\0\0\0\x08"])
def test_a_caption_in_a_pngs_iptc_is_a_persons(caption, start):
    block, text = start + b"\x1c\2\x78\0\3Oma" + b"junk", PngImagePlugin.PngInfo()
    text.add_text("Raw profile type iptc", f"\niptc\n{len(block):8}\n{block.hex()}\n", zip=True)
    saved("a.png", pnginfo=text)
    assert caption().err == "1 left alone, having text already\n"


BOILERPLATE = [
    "oznor", "oznorWO", "_cuva", "smart", "fbthdr", "SAMSUNG CAMERA PICTURES", "Exif_JPEG_PICTURE",
    "Exif_JPEG_420", "MEDION DIGITAL CAMERA", "GE DIGITAL CAMERA  ", "Digital Camera",
    "KODAK Digital Still Camera", "<KENOX S630  / Samsung S630>", r"DCIM\100GOPRO", "Acme Z1",
]  # fmt: skip
PEOPLES = [
    "Smart", "a smart dog", "Dave", "Ann with her digital camera", "OUR FIRST DIGITAL CAMERA",
    "Acme Z1 on a tripod", "Who: Ann; Where: Kiel; When: 1999", "Screenshot of the bill", "<3",
]  # fmt: skip


def test_a_cameras_boilerplate_is_no_description(caption):
    texts = [*BOILERPLATE, *PEOPLES]
    for number, text in enumerate(texts):
        saved(f"{number:02}.jpg", {Tag.ImageDescription: text, Tag.Make: "ACME", Tag.Model: "Z1"})
    listed = caption("--dry-run").out.splitlines()
    assert [texts[int(line[4:6])] for line in listed] == BOILERPLATE


@needs_exiftool
def test_immich_shows_the_caption_and_later_a_correction(caption):
    """It lays ExifTool's tags of the sidecar over the picture's, and prefers ImageDescription."""

    def shown():
        paths = [f"own/{name}.jpg{suffix}" for name in "abc" for suffix in ("", ".xmp")]
        read = read_with_exiftool(*paths)
        merged = [picture | sidecar for picture, sidecar in zip(read[::2], read[1::2], strict=True)]
        return [tags.get("ImageDescription") or tags["Description"] for tags in merged]

    saved("a.jpg", {Tag.ImageDescription: "SONY DSC"})
    saved("b.jpg", {Tag.ImageDescription: " " * 31})
    saved("c.jpg")
    caption()
    assert shown() == ["A red circle."] * 3
    caption("--refresh", "--prefix", "New: ")
    sidecar = Path("own/c.jpg.xmp")
    sidecar.write_bytes(sidecar.read_bytes().replace(b"New: A red circle.", b"Mine", 1))
    assert shown() == ["New: A red circle."] * 2 + ["Mine"]
