"""The one image loader: training and captioning get the same pixels from the same picture."""

import io
import math
import os
import re
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from cutline.errors import ImageError, TooManyPixelsError, cause_of
from cutline.files import check_size, read_rest
from cutline.limits import MAX_FILE_BYTES, MAX_JPEG_PIXELS, MAX_SIDE

ImageInput = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]
Pixels = NDArray[np.uint8]

# Pillow also opens formats that are no photos, and hands some of them to other programs.
_FORMATS = (
    "JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "ICO", "PSD",
)  # fmt: skip
_COMMONEST_FORMATS = ("JPEG", "PNG")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
_AVIF_BRANDS = (b"avif", b"avis")
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0{4}", re.S
)

_ORIENTATION = ExifTags.Base.Orientation

# A JPEG is decoded at the smallest scale that leaves the resize this much to filter.
_DRAFT_MARGIN = 1.5
_LARGEST_HELD = 32 * 2**20


def load_pixels(
    image: ImageInput, size: int, name: str | None = None, most_pixels: int | None = None
) -> Pixels:
    """The picture, upright, on white and squashed to (size, size, 3)."""
    whole = _load(image, size, name, most_pixels)
    return np.asarray(whole.resize((size, size), Image.Resampling.BICUBIC))


def load_preview(image: ImageInput, longest_side: int, name: str | None = None) -> Image.Image:
    """The picture as the model is given it, but at its own shape."""
    whole = _load(image, longest_side, name, None)
    scale = longest_side / max(whole.size)
    width, height = (max(1, round(side * scale)) for side in whole.size)
    return whole.resize((width, height), Image.Resampling.BICUBIC)


def _load(image: ImageInput, size: int, name: str | None, most_pixels: int | None) -> Image.Image:
    name = name or name_of(image) or "the image"
    try:
        if isinstance(image, Image.Image):
            return _plain(_copy_of(image))
        if isinstance(image, np.ndarray):
            return _plain(_from_array(image))
        if isinstance(image, bytes):
            check_size(len(image), MAX_FILE_BYTES)
            return _decode(io.BytesIO(image), size, most_pixels)
        if isinstance(image, str | os.PathLike):
            with Path(image).open("rb") as file:
                check_size(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES)
                whole = file if file.seekable() else io.BytesIO(read_rest(file, MAX_FILE_BYTES))
                return _decode(whole, size, most_pixels)
    except Image.DecompressionBombError as error:
        limit = min(filter(None, (most_pixels, _pillows_limit())), default=0)
        raise TooManyPixelsError(f"{name}: {_over(limit)}") from error
    except TooManyPixelsError as error:
        raise TooManyPixelsError(f"{name}: {error}") from None
    except FileNotFoundError as error:
        cause = "a broken link" if os.path.islink(name) else "no such file or folder"
        raise ImageError(f"{name}: {cause}") from error
    except Exception as error:  # Pillow's decoders raise nearly every kind on damaged files.
        raise ImageError(f"{name}: {cause_of(error)}") from error
    raise ImageError(f"expected a path, bytes, a PIL image or an array, not {type(image).__name__}")


def as_it_is_now(image: ImageInput) -> ImageInput:
    """What another thread can read later, though the caller reuses its buffer or its file."""
    # Whatever can't be taken here is left for `load_pixels` to explain.
    with suppress(Exception):
        if isinstance(image, np.ndarray):
            return image.copy()
        if isinstance(image, Image.Image):
            return _copy_of(image)
        if isinstance(image, str | os.PathLike) and 0 < os.path.getsize(image) <= _LARGEST_HELD:
            return Path(image).read_bytes()
    return image


def _copy_of(image: Image.Image) -> Image.Image:
    copy = image.copy()
    with suppress(Exception):  # A TIFF's orientation is not among what is copied.
        copy.getexif()[_ORIENTATION] = image.getexif().get(_ORIENTATION, 1)
    return copy


def name_of(image: ImageInput) -> str | None:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else None


def looks_like_a_picture(path: str) -> bool:
    """From a file's first bytes, for a name that doesn't say."""
    try:
        with Path(path).open("rb") as file:
            head = file.read(16)
    except OSError:
        return False
    branded = head[4:8] == b"ftyp" and head[8:12] in (*_HEIF_BRANDS, *_AVIF_BRANDS)
    return branded or _SIGNATURE.match(head) is not None


def open_picture(file: BinaryIO) -> ImageFile.ImageFile:
    with suppress(SyntaxError, OSError):  # Not through `open`, whose limit is for decoding whole.
        return JpegImageFile(file)
    with suppress(UnidentifiedImageError):  # Importing every other reader takes as long as a photo.
        return Image.open(file, formats=_COMMONEST_FORMATS)
    return Image.open(file, formats=_formats())


def _pillows_limit() -> int:
    """A program may have changed it, or lifted it, which is 0 here."""
    return int(2 * (Image.MAX_IMAGE_PIXELS or 0))


def _over(limit: int) -> str:
    return f"larger than the limit of {limit / 1e6:.3g} megapixels"


@cache
def _formats() -> tuple[str, ...]:
    Image.init()
    if decoder := next(filter(find_spec, ("pillow_heif", "pi_heif")), None):
        import_module(decoder).register_heif_opener()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _decode(file: BinaryIO, size: int, most_pixels: int | None) -> Image.Image:
    try:
        image = open_picture(file)
    except UnidentifiedImageError:
        file.seek(0)
        raise ValueError(_what_instead(file.read(256))) from None
    with image:
        own = _pillows_limit() and max(_pillows_limit(), MAX_JPEG_PIXELS)
        if 0 < (limit := min(filter(None, (most_pixels, own)), default=0)) < math.prod(image.size):
            raise TooManyPixelsError(_over(limit))
        if max(image.size) > MAX_SIDE:  # The resize's table of weights would take gigabytes.
            raise TooManyPixelsError(f"a side is longer than the limit of {MAX_SIDE:,} pixels")
        enough = round(size * _DRAFT_MARGIN)
        image.draft(None, (enough, enough))
        return _plain(image)


def _what_instead(head: bytes) -> str:
    if not head:
        return "the file is empty"
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html", b"<head")):
        return "an HTML page, not a picture"
    if head[4:8] == b"ftyp":
        if head[8:12] in _AVIF_BRANDS and "AVIF" not in _formats():
            return "this Pillow can't read AVIF; run: pip install --upgrade pillow"
        if head[8:12] in _HEIF_BRANDS and "HEIF" not in _formats():
            return 'HEIC needs the "heic" extra; in the cutline checkout: pip install ".[heic]"'
    return "not a picture in a format that cutline reads, or a damaged one"


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise ValueError(f"an array must be height × width, with 1, 3 or 4 channels last, "
                         f"not of shape {array.shape}")  # fmt: skip
    return Image.fromarray(_eight_bit(array))


def _eight_bit(values: NDArray[Any]) -> Pixels:
    """Scale to the range that the values are most likely in; Pillow would clip them to white."""
    if values.dtype == np.uint8:
        return values
    is_integer = values.dtype.kind in "iu"
    scaled = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    peak = float(scaled.max())
    # Floats may overshoot 1 a little. 10 and 12 bits are what scanners and sensors store.
    whites = (255, 1023, 4095, 65535)
    if not is_integer and peak <= 2:
        white = 1.0
    else:
        white = next((float(white) for white in whites if peak <= white), peak)
    eight_bit: Pixels = np.clip(np.rint(scaled * (255 / white)), 0, 255).astype(np.uint8)
    return eight_bit


def _plain(image: Image.Image) -> Image.Image:
    """Decoded, upright, and in RGB on white. It may change `image`."""
    image.load()
    with suppress(Exception):  # Damaged metadata is no reason to refuse good pixels.
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = Image.fromarray(_eight_bit(np.asarray(image)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if not image.width * image.height:
        raise ValueError("it has no pixels")
    return image if image.mode == "RGB" else image.convert("RGB")
