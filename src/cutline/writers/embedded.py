"""What a picture's own file says about it, in XMP, IPTC, EXIF and a PNG's text."""

import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image, ImageFile
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from cutline.corpus.boilerplate import written_by_a_person
from cutline.corpus.xmp_packet import (
    DC,
    EXIF,
    IPTC,
    KEYWORD_PATHS,
    KEYWORDS,
    PHOTOSHOP,
    TIFF,
    XMP,
    Property,
    XmpPacket,
)
from cutline.images import open_picture
from cutline.raw import is_raw, tiff_tags

_TITLE, _CREATOR, _RIGHTS = (DC, "title"), (DC, "creator"), (DC, "rights")
RATING = (XMP, "Rating")

# The datasets of IPTC's second record, and their places in XMP.
_IPTC_KEYWORDS, _IPTC_CONTACT, _IPTC_CAPTION, _IPTC_WRITER = 25, 118, 120, 122
_IPTC_IN_XMP = {
    5: _TITLE,
    10: (PHOTOSHOP, "Urgency"),
    15: (PHOTOSHOP, "Category"),
    20: (PHOTOSHOP, "SupplementalCategories"),
    40: (PHOTOSHOP, "Instructions"),
    80: _CREATOR,
    85: (PHOTOSHOP, "AuthorsPosition"),
    90: (PHOTOSHOP, "City"),
    92: (IPTC, "Location"),
    95: (PHOTOSHOP, "State"),
    100: (IPTC, "CountryCode"),
    101: (PHOTOSHOP, "Country"),
    103: (PHOTOSHOP, "TransmissionReference"),
    105: (PHOTOSHOP, "Headline"),
    110: (PHOTOSHOP, "Credit"),
    115: (PHOTOSHOP, "Source"),
    116: _RIGHTS,
    _IPTC_WRITER: (PHOTOSHOP, "CaptionWriter"),
}
_IPTC_RESOURCE, _IPTC_TIFF_TAG, _CANON_OWNER = 0x0404, 33723, 9
_RAW_HEADER_BYTES = 2**21

# Edits that are in the pixels already, unless the file is RAW. A sidecar would apply them again.
_DARKTABLE = "http://darktable.sf.net/"
_EDITS = (_DARKTABLE, "http://ns.adobe.com/camera-raw-settings/1.0/")
# darktable reads no description from a packet that has its prefix but not its version.
_NOT_EDITS = [(_DARKTABLE, name) for name in ("colorlabels", "version_name", "xmp_version")]
# What is true of the picture's file alone.
_OF_THE_FILE = (
    ("http://ns.adobe.com/xmp/note/", "HasExtendedXMP"),
    (XMP, "Thumbnails"),
    (TIFF, "ImageWidth"),
    (TIFF, "ImageLength"),
)
# Immich prefers any date in a sidecar to the picture's own.
_DATES = ((XMP, "CreateDate"), (EXIF, "GPSTimeStamp"))


@dataclass
class Embedded:
    xmp: XmpPacket = field(default_factory=XmpPacket)
    has_broken_xmp: bool = False
    exif: dict[int, Any] = field(default_factory=dict)
    iptc: dict[int, list[str]] = field(default_factory=dict)
    png: Mapping[str, str] = field(default_factory=dict)
    owner: str = ""
    """Of a Canon camera."""
    is_raw: bool = False

    @classmethod
    def of(cls, picture: Path) -> "Embedded":
        """Damage to one part hides no other. Pillow raises nearly every kind of error for it."""
        found = cls()
        with suppress(OSError), picture.open("rb") as file:
            if is_raw(file):
                return cls._of_raw(file)
        # If the picture can't be opened, captioning it names the cause.
        with suppress(Exception), picture.open("rb") as file, open_picture(file) as image:
            with suppress(Exception):  # This also reads the text that follows a PNG's pixels.
                found.png = dict(getattr(image, "text", {}))
            try:
                found.xmp = _parsed(_xmp_in(image))
            except ValueError:
                found.has_broken_xmp = True
            with suppress(Exception):
                found.iptc = _datasets(_iptc_in(image))
            exif = _exif_in(image)
            found.exif = dict(exif)
            found.exif = exif.get_ifd(IFD.Exif) | found.exif
            if found._tag(Tag.Make) == "Canon":
                found.owner = _canon_owner(found.exif[Tag.MakerNote], image.info["exif"])
        return found

    @classmethod
    def _of_raw(cls, file: BinaryIO) -> "Embedded":
        """Pillow opens few of these as pictures, but most are TIFFs in their layout."""
        found, start = cls(is_raw=True), file.read(_RAW_HEADER_BYTES)
        with suppress(Exception):
            tags = tiff_tags(file)
            found.exif = dict(tags)
            found.iptc = _datasets(
                tags._info._tagdata.get(_IPTC_TIFF_TAG, b"") if tags._info else b""
            )
            found.exif = tags.get_ifd(IFD.Exif) | found.exif
        # Where a format is unknown, XMP's own advice is to scan for the packet.
        begins, ends = start.find(b"<x:xmpmeta"), start.find(closing := b"</x:xmpmeta>")
        scanned = start[begins : ends + len(closing)] if 0 <= begins < ends else b""
        try:
            found.xmp = _parsed(_as_bytes(found.exif.get(Tag.XMLPacket)) or scanned)
        except ValueError:
            found.has_broken_xmp = True
        return found

    @property
    def camera(self) -> list[str]:
        return [self._tag(Tag.Make), self._tag(Tag.Model)]

    def persons_descriptions(self) -> list[str]:
        texts = [
            *sorted(self.xmp.others_descriptions()),
            *self.iptc.get(_IPTC_CAPTION, ()),
            self._tag(Tag.ImageDescription),
            self.png.get("Description", ""),
            *map(self._windows_tag, (Tag.XPComment, Tag.XPSubject)),
            _user_comment(self.exif.get(Tag.UserComment)),
            *self.xmp.comments(),
        ]
        return [text for text in texts if written_by_a_person(text, self.camera)]

    def has_image_description(self) -> bool:
        """Even one of spaces, as many cameras write."""
        return bool(_decoded(self.exif.get(Tag.ImageDescription)).strip("\0"))

    def copy_into(self, sidecar: XmpPacket) -> None:
        """Add whatever it lacks. Where the blocks disagree, they rank as in darktable 4.2."""
        sidecar.adopt(self.xmp, self._belongs_in_a_sidecar)
        for name, values in self._properties():
            if (values := [it for it in values if it.strip()]) and not sidecar.values(name):
                sidecar.add(name, values)
        self.copy_keywords_into(sidecar)

    def copy_keywords_into(self, packet: XmpPacket) -> None:
        """Programs read XMP's in place of these, and darktable only the paths, if there are any."""
        if _IPTC_KEYWORDS not in self.iptc and not packet.values(KEYWORDS):
            packet.add(KEYWORDS, self._windows_tag(Tag.XPKeywords).split(";"))
        keywords = self.iptc.get(_IPTC_KEYWORDS, [])
        packet.add(KEYWORDS, keywords)
        if packet.values(KEYWORD_PATHS):
            packet.add(KEYWORD_PATHS, keywords)

    def _belongs_in_a_sidecar(self, name: Property) -> bool:
        if name[0] in _EDITS:
            return self.is_raw or name in _NOT_EDITS
        # A copy of an EXIF tag may be stale, and from a sidecar it would outrank the tag itself.
        if name[0] in (EXIF, TIFF) and Tag.__members__.get(name[1]) in self.exif:
            return False
        if name in _DATES:
            return Tag.DateTimeOriginal not in self.exif
        return name not in _OF_THE_FILE

    def _properties(self) -> Iterator[tuple[Property, list[str]]]:
        """Of several values for one property, the best comes first."""
        yield _CREATOR, [self._tag(Tag.Artist)]
        for number, name in _IPTC_IN_XMP.items():
            yield name, self.iptc.get(number, [])
        yield _TITLE, [self._windows_tag(Tag.XPTitle) or self.png.get("Title", "")]
        yield _RIGHTS, [self._tag(Tag.Copyright) or self.png.get("Copyright", "")]
        yield _CREATOR, [self.png.get("Author", "")]
        yield _CREATOR, self._windows_tag(Tag.XPAuthor).split(";")
        # For want of a creator, darktable shows one of these.
        yield _CREATOR, self.iptc.get(_IPTC_WRITER) or self.iptc.get(_IPTC_CONTACT) or [self.owner]
        yield RATING, self.exif_ratings()[:1]

    def exif_ratings(self) -> list[str]:
        """In stars, the best first."""
        held = ((self.exif.get(Tag.Rating), 1), (self.exif.get(Tag.RatingPercent), 20))
        return [str(value // a_star) for value, a_star in held if isinstance(value, int)]

    def _tag(self, tag: int) -> str:
        return " ".join(_decoded(self.exif.get(tag)).split("\0")).strip()

    def _windows_tag(self, tag: int) -> str:
        return _as_bytes(self.exif.get(tag)).decode("utf-16-le", "replace").strip("\0 ")


def _as_bytes(value: object) -> bytes:
    if isinstance(value, str):  # Pillow reads EXIF's text as Latin-1.
        return value.encode("latin-1", "replace")
    if isinstance(value, tuple) and all(isinstance(it, int) and 0 <= it < 256 for it in value):
        return bytes(value)
    return value if isinstance(value, bytes) else b""


def _decoded(value: object) -> str:
    """EXIF and IPTC seldom name their encoding, and programs guess as this does."""
    try:
        return _as_bytes(value).decode()
    except UnicodeDecodeError:
        return _as_bytes(value).decode("cp1252", "replace")


def _user_comment(value: object) -> str:
    """Eight bytes name its encoding. Many cameras keep binary data here, which is no text."""
    content = _as_bytes(value)
    code, rest = content[:8].rstrip(b"\0 ").upper(), content[8:]
    if code == b"UNICODE":  # In either byte order, whatever the rest of the file is in.
        is_big = rest.startswith(b"\xfe\xff") or rest[::2].count(0) > rest[1::2].count(0)
        text = rest.decode("utf-16-be" if is_big else "utf-16-le", "replace").lstrip("\ufeff")
    elif code == b"JIS":
        text = rest.decode("iso2022_jp", "replace")
    else:
        text = _decoded(rest if code in (b"ASCII", b"") else content)
    text = text.strip("\0 \t\r\n")
    return "" if re.search(r"[\x00-\x08\x0e-\x1f]", text) else text


def _canon_owner(note: bytes, exif: bytes) -> str:
    """Canon's maker note is a TIFF directory, whose offsets count from the start of the EXIF."""
    exif = exif.removeprefix(b"Exif\0\0")
    order = "<" if exif.startswith(b"II") else ">"
    (entries,) = struct.unpack_from(f"{order}H", note)
    for tag, _, size, at in struct.iter_unpack(f"{order}HHII", note[2 : 2 + 12 * entries]):
        if tag == _CANON_OWNER and size > 4:
            return _decoded(exif[at : at + size].partition(b"\0")[0])
    return ""


def _raw_profile(image: ImageFile.ImageFile, kind: str) -> bytes:
    """How ImageMagick, ExifTool and Exiv2 put a block into a PNG: a name, a length, and hex."""
    with suppress(ValueError):
        return bytes.fromhex("".join(image.info.get(f"Raw profile type {kind}", "").split()[2:]))
    return b""


def _exif_in(image: ImageFile.ImageFile) -> Image.Exif:
    if (profile := _raw_profile(image, "APP1")).startswith(b"Exif"):
        image.info.setdefault("exif", profile)
    # Pillow would fill in the orientation from the XMP.
    image.info.pop("xmp", None)
    image.info.pop("XML:com.adobe.xmp", None)
    return image.getexif()


def _xmp_in(image: ImageFile.ImageFile) -> bytes:
    held = image.info.get("xmp") or image.info.get("XML:com.adobe.xmp")
    return held.encode() if isinstance(held, str) else _as_bytes(held) or _raw_profile(image, "xmp")


def _parsed(packet: bytes) -> XmpPacket:
    """Raises ValueError."""
    with suppress(ValueError):
        return XmpPacket(packet)
    # Other readers forgive junk around a packet, and control codes and Latin-1 within it.
    text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", " ", _decoded(packet))
    if not (whole := re.search(r"<(x:x[am]pmeta|rdf:RDF)\b", text)) or ":Description" not in text:
        return XmpPacket()
    end = text.rfind(closing := f"</{whole[1]}>") + len(closing)
    return XmpPacket(text[whole.start() : end].encode())


def _iptc_in(image: ImageFile.ImageFile) -> bytes:
    """Pillow's own reader knows no PNG, and gives nothing if a block ends in junk."""
    if resources := image.info.get("photoshop"):
        return bytes(resources.get(_IPTC_RESOURCE, b""))
    if tags := getattr(image, "tag_v2", None):  # Its bytes are often typed as 32-bit numbers.
        return bytes(tags._tagdata.get(_IPTC_TIFF_TAG, b""))
    block = _raw_profile(image, "iptc") or _raw_profile(image, "8bim")
    if (at := block.find(b"8BIM\x04\x04")) < 0:
        return block
    name_bytes = block[at + 6] // 2 * 2 + 2  # With its length, padded to an even size.
    return block[at + 6 + name_bytes + 4 :]


def _datasets(block: bytes) -> dict[int, list[str]]:
    """The second record's. Each is a marker, a record, a number, a size and the value."""
    found: dict[int, list[str]] = {}
    at = 0
    while block[at : at + 1] == b"\x1c" and at + 5 <= len(block):
        record, number, size = struct.unpack_from(">BBH", block, at + 1)
        at += 5
        if size >= 0x8000:  # The rest of it says how many bytes hold the size.
            start, at = at, at + size - 0x8000
            size = int.from_bytes(block[start:at])
        if record == 2 and (text := _decoded(block[at : at + size]).strip("\0 ")):
            found.setdefault(number, []).append(text)
        at += size
    return found
