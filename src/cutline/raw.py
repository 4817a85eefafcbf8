"""Cameras' RAW files: telling one from its content, and getting its preview through rawpy."""

import re
import struct
from contextlib import suppress
from importlib.util import find_spec
from typing import BinaryIO, NamedTuple

from PIL import Image
from PIL.ExifTags import Base as Tag

from cutline.errors import missing_extra

# Canon's three, then Fujifilm, Olympus, Panasonic, Minolta, Sigma and Phase One.
_SIGNATURE = re.compile(
    rb"II\*\0....CR\x02|....ftypcrx |II\x1a\0\0\0HEAPCCDR|FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0|\0MRM"
    rb"|FOVb|II\*\0....IIII",
    re.S,
)
_TIFF = (b"II*\0", b"MM\0*")
_COLOUR_FILTER_ARRAY = 32803
_TURNS = {
    1: Image.Transpose.FLIP_LEFT_RIGHT,
    2: Image.Transpose.FLIP_TOP_BOTTOM,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.TRANSPOSE,
    5: Image.Transpose.ROTATE_90,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
}
"""By LibRaw's `flip`."""


class Preview(NamedTuple):
    picture: bytes | Image.Image | None
    """A JPEG or a bitmap, lying as the sensor did. None if the file has none."""
    turn: Image.Transpose | None
    sensor_pixels: int


def can_read_raw() -> bool:
    return find_spec("rawpy") is not None


def is_raw(file: BinaryIO) -> bool:
    """Most are TIFFs, which would pass for pictures with only their thumbnail read."""
    try:
        head = file.read(16)
        if _SIGNATURE.match(head):
            return True
        with suppress(Exception):  # Pillow raises nearly every kind for a damaged directory.
            return head.startswith(_TIFF) and _is_a_cameras(tiff_tags(file))
        return False
    finally:
        file.seek(0)


def tiff_tags(file: BinaryIO) -> Image.Exif:
    """The first directory's, whatever number a maker has put in the place of TIFF's 42."""
    file.seek(0)
    head, tags = file.read(8), Image.Exif()
    if order := {b"II": "<", b"MM": ">"}.get(head[:2]):
        tags.endian = order
        tags.load_from_fp(file, struct.unpack(f"{order}I", head[4:])[0])
    return tags


def _is_a_cameras(tags: Image.Exif) -> bool:
    if Tag.DNGVersion in tags or tags.get(Tag.PhotometricInterpretation) == _COLOUR_FILTER_ARRAY:
        return True
    starts_with_no_photo = tags.get(Tag.NewSubfileType) == 1 or Tag.ImageWidth not in tags
    return starts_with_no_photo and Tag.Make in tags and Tag.SubIFDs in tags


def preview_of(file: BinaryIO) -> Preview:
    """The largest that the camera or a converter put in it. Raises ValueError."""
    if not can_read_raw():
        raise ValueError(str(missing_extra("raw", "a RAW file")))
    import rawpy

    file.seek(0)
    try:
        with rawpy.imread(file) as raw:
            sizes, picture = raw.sizes, None
            with suppress(rawpy.LibRawError):
                held = raw.extract_thumb().data
                picture = held if isinstance(held, bytes) else Image.fromarray(held.squeeze())
    except rawpy.LibRawError as error:
        raise _unreadable(error) from error
    return Preview(picture, _TURNS.get(sizes.flip), sizes.raw_width * sizes.raw_height)


def developed(file: BinaryIO) -> Image.Image:
    """Upright, from the sensor's own values. Raises ValueError."""
    import rawpy

    file.seek(0)
    try:
        with rawpy.imread(file) as raw:
            return Image.fromarray(raw.postprocess(half_size=True, use_camera_wb=True).squeeze())
    except rawpy.LibRawError as error:
        raise _unreadable(error) from error


def _unreadable(error: Exception) -> ValueError:
    said = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
    return ValueError(f"a damaged RAW file, or one from a camera that LibRaw doesn't know ({said})")
