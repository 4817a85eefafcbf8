"""XMP sidecars: the caption as the description and the alt text, merged into what is there."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cutline.errors import DataError
from cutline.writers.embedded import has_embedded_description, written_by_a_person
from cutline.writers.sidecars import beside, sidecar_content
from cutline.writers.xmp_packet import XmpPacket

Naming = Literal["auto", "a.xmp", "a.jpg.xmp"]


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
