"""XMP sidecars: the caption as the description and the alt text, merged into what is there.

Programs take a sidecar in place of what the picture itself holds, so a new one starts from that.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from cutline.corpus.boilerplate import written_by_a_person
from cutline.corpus.xmp_packet import XmpPacket
from cutline.errors import DataError
from cutline.folders import PICTURE_SUFFIXES
from cutline.writers.embedded import Embedded
from cutline.writers.sidecars import beside, sidecar_content

Naming = Literal["auto", "a.xmp", "a.jpg.xmp"]


@dataclass(frozen=True)
class XmpSidecars:
    IF_SHARED: ClassVar[str] = "--xmp-name a.jpg.xmp gives each its own"

    model: str
    naming: Naming = "auto"
    refresh: bool = False
    """Replace the text that cutline wrote."""
    overwrite: bool = False
    """Replace anyone's."""

    def path_for(self, picture: Path) -> Path:
        full, short = _both_names(picture)
        if self.naming == "auto":
            is_its_own = short.exists() and not full.exists() and not _has_a_namesake(picture)
            return short if is_its_own else full
        return short if self.naming == "a.xmp" else full

    def wants(self, picture: Path) -> bool:
        packets = {path: read_packet(path) for path in _both_names(picture)}
        if self.overwrite:
            return True
        own = packets[self.path_for(picture)]
        if own.descriptions() != own.others_descriptions() and not self.refresh:
            return False
        embedded = Embedded.of(picture)
        others = [text for it in packets.values() for text in it.others_descriptions()]
        others += [text for it in packets.values() for text in it.comments()]
        if any(written_by_a_person(text, embedded.camera) for text in others):
            return False
        if embedded.persons_descriptions():
            return False
        if embedded.has_broken_xmp:
            raise DataError(
                f"{picture}: its own XMP is damaged, and a sidecar would hide what that says; "
                "--existing overwrite writes one all the same"
            )
        return True

    def with_caption(self, picture: Path, text: str) -> bytes:
        embedded = Embedded.of(picture)
        packet = _to_merge_into(self.path_for(picture), picture, embedded)
        packet.describe(text, self.model, embedded.has_image_description())
        return packet.to_bytes()


def with_correction(picture: Path, sidecar: Path, text: str) -> bytes:
    """What the sidecar is to hold once a person has written or accepted the caption."""
    packet = read_packet(sidecar)
    if text == packet.caption() and packet.descriptions() == packet.others_descriptions():
        if text or packet.has_description():
            return sidecar_content(sidecar)
    embedded = Embedded.of(picture)
    if embedded.has_broken_xmp and packet.holds_only_captions():
        raise DataError(
            f"{picture}: its own XMP is damaged, and a sidecar would hide what that says"
        )
    packet = _to_merge_into(sidecar, picture, embedded)
    packet.correct(text, embedded.has_image_description())
    return packet.to_bytes()


def _to_merge_into(path: Path, picture: Path, embedded: Embedded) -> XmpPacket:
    """Another program's sidecar gains nothing: a person may have taken out what it lacks."""
    if (packet := read_packet(path)).holds_only_captions():
        for other in _both_names(picture):
            if other != path:
                packet.adopt(read_packet(other))
        embedded.copy_into(packet)
    return packet


def _both_names(picture: Path) -> tuple[Path, Path]:
    """`a.jpg.xmp` and `a.xmp`, in capitals where that is what exists."""
    full, short = (
        upper if not lower.exists() and (upper := lower.with_suffix(".XMP")).exists() else lower
        for lower in (picture.with_name(picture.name + ".xmp"), beside(picture, ".xmp"))
    )
    return full, short


def _has_a_namesake(picture: Path) -> bool:
    """Such as `a.png` beside `a.jpg`. A RAW file doesn't count, being the same photo."""
    stem = str(beside(picture, ""))
    others = PICTURE_SUFFIXES - {picture.suffix.lower()}
    return any(os.path.exists(stem + it) or os.path.exists(stem + it.upper()) for it in others)


def read_packet(path: Path) -> XmpPacket:
    try:
        return XmpPacket(sidecar_content(path))
    except ValueError as error:
        raise DataError(
            f"{path}: not XMP that can be merged into, so it is left alone: {error}"
        ) from error
