"""RAW files, as DNGs whose sensor saw blue and whose preview is mostly red."""

import io
import os
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from photo_programs import needs_exiftool
from PIL import Image
from PIL.ExifTags import Base as Tag
from plain_engine import PlainEngine

import cutline
from cutline.corpus.xmp_packet import DC, KEYWORDS, XmpPacket
from cutline.images import load_pixels, load_preview

pytestmark = pytest.mark.usefixtures("colours")

SIDE = 64


def directory(at, tags):
    """A TIFF directory that lies at this offset, and then the values that don't fit in it."""
    entries, rest = b"", b""
    for tag, value in sorted(tags.items()):
        if isinstance(value, str):
            kind, count, data = 2, len(value) + 1, value.encode() + b"\0"
        elif isinstance(value, bytes):
            kind, count, data = 1, len(value), value
        else:
            numbers = value if isinstance(value, tuple) else (value,)
            kind, count, data = 3, len(numbers), struct.pack(f"<{len(numbers)}H", *numbers)
            if tag in (Tag.NewSubfileType, Tag.SubIFDs):
                kind, data = 4, struct.pack("<I", value)
        if len(data) > 4:
            data, rest = struct.pack("<I", at + 6 + 12 * len(tags) + len(rest)), rest + data
        entries += struct.pack("<HHI4s", tag, kind, count, data)
    return struct.pack("<H", len(tags)) + entries + bytes(4) + rest


def save_dng(name, preview_size=(320, 240), **more):
    """The preview's top left corner is white."""
    preview, jpeg = Image.new("RGB", preview_size, "red"), io.BytesIO()
    preview.paste("white", (0, 0, preview_size[0] // 4, preview_size[1] // 4))
    (exif := Image.Exif())[Tag.Orientation] = more.get("Orientation", 1)
    preview.save(jpeg, "JPEG", exif=exif)
    sensor = np.tile(np.array([[50, 50], [50, 4000]], "<u2"), (SIDE // 2, SIDE // 2)).tobytes()

    def strip(content, at, size):
        names = (Tag.StripOffsets, Tag.StripByteCounts, Tag.ImageWidth, Tag.ImageLength)
        return dict(zip(names, (at, len(content), *size), strict=True))

    first = strip(jpeg.getvalue(), 2048 + len(sensor), preview_size) | {
        Tag.NewSubfileType: 1, Tag.Compression: 7, Tag.PhotometricInterpretation: 6,
        Tag.SamplesPerPixel: 3, Tag.BitsPerSample: (8, 8, 8), Tag.Make: "Acme", Tag.Model: "Z1",
        Tag.DNGVersion: b"\1\4\0\0", Tag.SubIFDs: 1024,
    } | {Tag[key]: it for key, it in more.items()}  # fmt: skip
    second = strip(sensor, 2048, (SIDE, SIDE)) | {
        Tag.NewSubfileType: 0, Tag.Compression: 1, Tag.PhotometricInterpretation: 32803,
        Tag.SamplesPerPixel: 1, Tag.BitsPerSample: 16, Tag.CFARepeatPatternDim: (2, 2),
        33422: b"\0\1\1\2", Tag.WhiteLevel: 4095,
    }  # fmt: skip
    start = (b"II*\0\x08\0\0\0" + directory(8, first)).ljust(1024, b"\0")
    tags = start + directory(1024, second).ljust(1024, b"\0")
    Path(name).write_bytes(tags + sensor + jpeg.getvalue())


def xmp(name):
    packet = XmpPacket(Path(name).read_bytes())
    return packet.caption(), packet.values(KEYWORDS)


def test_it_is_captioned_from_its_preview_whatever_it_is_called(run):
    save_dng("a.DNG")
    assert run("caption", "*.DNG").out == "a.DNG\tsomething red\n"
    assert cutline.Captioner.load().caption(Path("a.DNG").read_bytes()).text == "something red"


@pytest.mark.parametrize(
    ("orientation", "size", "corner"),
    [(1, (320, 240), (0, 0)), (3, (320, 240), (-1, -1)), (6, (240, 320), (0, -1)),
     (8, (240, 320), (-1, 0))],
)  # fmt: skip
def test_its_preview_is_turned_upright_once(orientation, size, corner):
    save_dng("a.dng", Orientation=orientation)
    assert load_preview("a.dng", 320).size == size
    assert load_pixels("a.dng", 16)[corner].min() > 200


def test_with_only_a_thumbnail_it_is_developed(run):
    save_dng("a.dng", preview_size=(160, 120))
    assert run("caption", "a.dng").out == "a.dng\tsomething blue\n"
    with pytest.raises(cutline.ImageError, match="larger than the limit"):
        load_pixels("a.dng", 16, most_pixels=1000)


def test_a_damaged_one_is_named(run):
    save_dng("a.dng")
    os.truncate("a.dng", 1000)
    assert run("caption", "a.dng").refused("a.dng: a damaged RAW file")
    assert run("caption", "red.jpg", "--output", "b.cr3").refused("never writes over a picture")


def test_without_the_extra_it_says_which_to_install(run, monkeypatch):
    save_dng("a.dng")
    monkeypatch.setitem(sys.modules, "rawpy", None)
    assert run("caption", "a.dng").refused("a.dng", 'pip install ".[raw]"')
    ran = run("caption", ".")
    assert (ran.status, 'pip install ".[raw]"' in ran.err) == (0, True)
    assert ran.err.endswith("3 captioned; 1 skipped as not pictures\n")


def test_twins_get_one_row_and_one_text_sidecar(run):
    save_dng("green.dng")
    for ran in (run("caption", "green.*"), run("caption", "-", stdin=b"green.dng\ngreen.jpg\n")):
        assert ran.out == "green.jpg\tsomething green\n"
        assert ran.err == "1 captioned; 1 RAW files share their JPEG's caption\n"
    shards = [run("caption", "green.*", "--shard", f"{part}/5").out for part in range(1, 6)]
    assert "".join(shards) == "green.jpg\tsomething green\n"
    assert "warning" not in run("caption", "green.*", "--format", "sidecar").err
    assert [it.name for it in Path().glob("*.txt")] == ["green.txt"]
    assert run("caption", "green.dng").out == "green.dng\tsomething red\n"


def test_twins_get_the_same_xmp_from_one_look(run, monkeypatch):
    save_dng("green.dng", Artist="Ann")
    seen, prepare = [], PlainEngine.prepare
    monkeypatch.setattr(
        PlainEngine, "prepare", lambda it, some, **_: seen.extend(some) or prepare(it, some)
    )
    assert run("caption", "green.*", "--format", "xmp").err == "2 captioned\n"
    assert xmp("green.dng.xmp") == xmp("green.jpg.xmp") == ("Something green.", [])
    assert len(seen) == 1
    assert XmpPacket(Path("green.dng.xmp").read_bytes()).values((DC, "creator")) == ["Ann"]
    os.remove("green.dng.xmp")
    run("caption", "green.*", "--format", "xmp")
    assert xmp("green.dng.xmp") == ("Something green.", [])


def test_a_persons_description_of_either_twin_stands_for_both(run):
    save_dng("red.dng", ImageDescription="Oma")
    ran = run("caption", "red.*", "--format", "xmp")
    assert ran.err == "2 left alone, having text already\n"


@needs_exiftool
def test_embed_never_changes_one_and_gives_it_lightrooms_sidecar(run):
    save_dng("red.dng")
    before = Path("red.dng").read_bytes()
    run("caption", "red.*", "--format", "xmp", "--embed", "--keywords", 1)
    assert (Path("red.dng").read_bytes(), xmp("red.xmp")) == (before, ("Something red.", ["red"]))
    assert b"Something red." in Path("red.jpg").read_bytes()
