"""XMP sidecars: the caption, as description and alt text, and keywords, merged into what is there.

Programs take a sidecar in place of what the picture itself holds, so a new one starts from that.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from cutline.corpus.boilerplate import written_by_a_person
from cutline.corpus.xmp_packet import XmpPacket
from cutline.errors import DataError
from cutline.folders import PICTURE_SUFFIXES
from cutline.writers.embedded import Embedded
from cutline.writers.sidecars import beside, replace_sidecar, sidecar_content

Naming = Literal["auto", "a.xmp", "a.jpg.xmp"]


@dataclass(frozen=True)
class XmpSidecars:
    IF_SHARED: ClassVar[str] = "--xmp-name a.jpg.xmp gives each its own"

    model: str
    naming: Naming = "auto"
    refresh: bool = False
    """Replace the text and the keywords that cutline wrote."""
    overwrite: bool = False
    """Replace anyone's text. A person's keywords stay even so."""
    twins: Mapping[Path, Sequence[Path]] = field(default_factory=dict)
    """A RAW file's JPEG, and a JPEG's RAW files."""

    def path_for(self, picture: Path) -> Path:
        full, short = _both_names(picture)
        if self.naming == "auto":
            is_its_own = short.exists() and not full.exists() and not _has_a_namesake(picture)
            return short if is_its_own else full
        return short if self.naming == "a.xmp" else full

    def targets(self, picture: Path) -> tuple[Path, Path]:
        return (path := self.path_for(picture)), path

    def wants(self, picture: Path) -> bool:
        packets = {path: read_packet(path) for path in _both_names(picture)}
        if self.overwrite:
            return True
        own = packets[self.path_for(picture)]
        if own.descriptions() != own.others_descriptions() and not self.refresh:
            return False
        if self._is_described(picture, embedded := Embedded.of(picture)):
            return False
        _check_nothing_is_hidden(picture, embedded)
        return True

    def wants_keywords(self, picture: Path) -> bool:
        own = read_packet(self.path_for(picture))
        if self.overwrite:
            return True
        if own.has_our_keywords() and not self.refresh:
            return False
        if own.holds_only_captions():
            _check_nothing_is_hidden(picture, Embedded.of(picture))
        return True

    def write(
        self, picture: Path, text: str | None, keywords: Sequence[str] | None, job: str
    ) -> None:
        path = self.path_for(picture)
        if text is not None or keywords or read_packet(path).has_our_keywords():
            if (content := self.with_caption(picture, text, keywords)) != sidecar_content(path):
                replace_sidecar(path, content, job)

    def with_caption(
        self, picture: Path, text: str | None, keywords: Sequence[str] | None = None
    ) -> bytes:
        embedded, path = Embedded.of(picture), self.path_for(picture)
        packet = _to_merge_into(path, picture, embedded)
        if text is not None:
            packet.describe(text, self.model, embedded.has_image_description())
        elif not path.exists() and (persons := embedded.persons_descriptions()):
            packet.keep_description(persons[0])
        if keywords is not None:
            packet.put_keywords(keywords, self.model)
        return packet.to_bytes()

    def _is_described(self, picture: Path, embedded: Embedded) -> bool:
        """By a person, in any file of the photo."""
        twins = {it: Embedded.of(it) for it in self.twins.get(picture, ())}
        for file, own in ({picture: embedded} | twins).items():
            packets = [read_packet(path) for path in _both_names(file)]
            others = [text for it in packets for text in it.others_descriptions() | it.comments()]
            if own.persons_descriptions() or any(
                written_by_a_person(it, own.camera) for it in others
            ):
                return True
        return False


def _check_nothing_is_hidden(picture: Path, embedded: Embedded) -> None:
    if embedded.has_broken_xmp:
        raise DataError(
            f"{picture}: its own XMP is damaged, and a sidecar would hide what that says; "
            "--existing overwrite writes one all the same"
        )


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
