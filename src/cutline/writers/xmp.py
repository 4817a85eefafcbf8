"""XMP sidecars: the caption as the description and the alt text, merged into what is there."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from PIL import Image, ImageFile, IptcImagePlugin

from cutline.errors import DataError
from cutline.images import open_picture
from cutline.writers.sidecars import beside, sidecar_content
from cutline.writers.xmp_packet import XmpPacket

Naming = Literal["auto", "a.xmp", "a.jpg.xmp"]

_IMAGE_DESCRIPTION, _XP_COMMENT, _XP_SUBJECT, _MAKE, _MODEL = 0x010E, 0x9C9C, 0x9C9F, 0x010F, 0x0110
_IPTC_CAPTION = (2, 120)
# What cameras and other programs put in the description when nobody has said anything.
_BOILERPLATE = re.compile(
    r"(OLYMPUS|(KONICA )?MINOLTA|SAMSUNG|SANYO|KODAK|LEICA) DIGITAL (STILL )?CAMERA|SONY DSC"
    r"|default|dav|hdr|sdr|cof|rhdr|Created with GIMP|DCIM[\\/]\S*"
    r'|ImageJ=.*|<\?xml .*|\{"shape": .*\}',
    re.DOTALL,
)


@dataclass(frozen=True)
class XmpSidecars:
    model: str
    naming: Naming = "auto"
    refresh: bool = False
    """Replace the text that cutline wrote."""
    overwrite: bool = False
    """Replace anyone's."""

    def path_for(self, picture: Path) -> Path:
        full, short = _both_names(picture)
        if self.naming == "auto":
            return short if short.exists() and not full.exists() else full
        return short if self.naming == "a.xmp" else full

    def wants(self, picture: Path) -> bool:
        packets = {path: _read(path) for path in _both_names(picture)}
        if self.overwrite:
            return True
        others = [text for packet in packets.values() for text in packet.others_descriptions()]
        if any(map(written_by_a_person, others)) or has_embedded_description(picture):
            return False
        own = packets[self.path_for(picture)]
        return self.refresh or own.descriptions() == own.others_descriptions()

    def with_caption(self, picture: Path, text: str) -> bytes:
        packet = _read(self.path_for(picture))
        packet.describe(text, self.model, replace_others=self.overwrite)
        return packet.to_bytes()


def _both_names(picture: Path) -> tuple[Path, Path]:
    """`a.jpg.xmp` and `a.xmp`, in capitals where that is what exists."""
    full, short = (
        upper if not lower.exists() and (upper := lower.with_suffix(".XMP")).exists() else lower
        for lower in (picture.with_name(picture.name + ".xmp"), beside(picture, ".xmp"))
    )
    return full, short


def _read(path: Path) -> XmpPacket:
    try:
        return XmpPacket(sidecar_content(path))
    except ValueError as error:
        raise DataError(
            f"{path}: not XMP that can be merged into, so it is left alone: {error}"
        ) from error


def written_by_a_person(text: str) -> bool:
    text = text.strip("\0 \t\r\n")
    return bool(text) and not _BOILERPLATE.fullmatch(text)


def has_embedded_description(picture: Path) -> bool:
    try:
        with picture.open("rb") as file, open_picture(file) as image:
            exif = image.getexif()  # For a PNG, this also reads the text that follows the pixels.
            camera = {str(exif.get(tag, "")).strip("\0 ") for tag in (_MAKE, _MODEL)}
            texts = (text.strip("\0 ") for text in _descriptions(image, exif))
            return any(written_by_a_person(text) and text not in camera for text in texts)
    except Exception:  # Captioning opens it next, and names what is wrong with it.
        return False


def _descriptions(image: ImageFile.ImageFile, exif: Image.Exif) -> Iterator[str]:
    yield _as_text(exif.get(_IMAGE_DESCRIPTION), "utf-8")
    yield from (_as_text(exif.get(tag), "utf-16-le") for tag in (_XP_COMMENT, _XP_SUBJECT))
    yield _as_text(getattr(image, "text", image.info).get("Description"), "utf-8")
    if packet := image.info.get("xmp") or image.info.get("XML:com.adobe.xmp"):
        content = packet.encode() if isinstance(packet, str) else bytes(packet)
        try:
            yield from XmpPacket(content).others_descriptions()
        except ValueError:
            if b":description" in content or b"AltTextAccessibility" in content:
                yield "a description that can't be parsed"
    yield _as_text((IptcImagePlugin.getiptcinfo(image) or {}).get(_IPTC_CAPTION), "utf-8")


def _as_text(value: object, encoding: str) -> str:
    if isinstance(value, tuple) and all(isinstance(item, int) for item in value):
        value = bytes(value)
    return value.decode(encoding, "replace") if isinstance(value, bytes) else str(value or "")
