"""An XMP sidecar beside each picture. Only a person's description is a caption, and no model's."""

from collections.abc import Iterator
from pathlib import Path

from cutline.corpus.examples import Entry, Layout, Problem, Reading
from cutline.corpus.layouts.sidecar import pair_sidecars
from cutline.corpus.xmp_packet import XmpPacket
from cutline.errors import DataError, cause_of
from cutline.files import read_within
from cutline.folders import walk
from cutline.limits import MAX_NOTE_BYTES

SUFFIXES = (".xmp",)


def _read(folder: Path, options: Reading) -> Iterator[Entry | Problem]:
    if not folder.is_dir():
        raise DataError(f"{folder}: the xmp layout is read from a folder")
    for picture, sidecar in pair_sidecars(walk(folder), SUFFIXES).items():
        if sidecar is None or not sidecar.is_file():
            yield Problem("empty caption", str(picture), "has no .xmp beside it")
            continue
        name, line = (it.relative_to(folder).as_posix() for it in (picture, sidecar))
        try:
            packet = XmpPacket(read_within(sidecar, MAX_NOTE_BYTES))
        except (OSError, ValueError) as error:
            yield Entry(name, [], line, picture=picture, fault=f"not XMP: {cause_of(error)}")
            continue
        if (caption := packet.caption()) and caption not in packet.others_descriptions():
            cause = "has only a model's caption; cutline review makes it a person's"
            yield Problem("empty caption", str(sidecar), cause)
        else:
            yield Entry(name, [caption] if caption else [], line, picture=picture)


# No one file shows this layout, so `detect` asks `pair_sidecars`.
LAYOUT = Layout(lambda path, head, options: False, _read, image_fields=(), caption_fields=())
