"""The one image loader: training and captioning get the same pixels from the same picture."""

import hashlib
import io
import math
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from cutline.errors import ImageError, TooManyPixelsError, cause_of, shortened
from cutline.files import check_size, read_rest
from cutline.limits import MAX_FILE_BYTES, MAX_JPEG_PIXELS, MAX_NOTE_BYTES, MAX_SIDE
from cutline.raw import developed, is_raw, preview_of

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

ImageInput = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | NDArray[Any]
Pixels = NDArray[np.uint8]

# Pillow also opens formats that are no photos, and hands some of them to other programs.
_FORMATS = (
    "JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "ICO", "PSD",
    "JXL",
)  # fmt: skip
_COMMONEST_FORMATS = ("JPEG", "PNG")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
_AVIF_BRANDS = (b"avif", b"avis")
_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
_JXL_SIGNATURES = (b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n")
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0{4}", re.S
)

_ORIENTATION = ExifTags.Base.Orientation
# From Pillow, for EXIF with a wrong header, a short block, bad hexadecimal, or text for bytes.
_DAMAGED_METADATA = (SyntaxError, struct.error, ValueError, TypeError)
# The colour space that a profile must be for, by the picture's mode. For other modes it is RGB.
_PROFILE_MODES = {"CMYK": "CMYK", "1": "L", "L": "L", "LA": "L", "I": "L", "F": "L"}

# A JPEG is decoded at the smallest scale that leaves the resize this much to filter.
_DRAFT_MARGIN = 1.5
_CHECKED_SIDE = 1024
_ROUNDING = 2
_SMALLEST_PREVIEW = 256  # Its longer side. Some RAW files hold only a thumbnail of 160 pixels.
_LARGEST_HELD = 32 * 2**20


class _Decoded(NamedTuple):
    image: Image.Image
    to_srgb: "ImageCmsTransform | None"

    def resized(self, width: int, height: int) -> Image.Image:
        """Colours are converted afterwards, when there are far fewer pixels."""
        image = self.image.resize((width, height), Image.Resampling.BICUBIC)
        if self.to_srgb is None:
            return image
        return self.to_srgb.apply(image.convert(self.to_srgb.input_mode))


def load_pixels(
    image: ImageInput, size: int, name: str | None = None, most_pixels: int | None = None
) -> Pixels:
    """The picture, upright, in sRGB, on white and squashed to (size, size, 3)."""
    return np.asarray(_load(image, size, name, most_pixels).resized(size, size))


def load_preview(
    image: ImageInput,
    longest_side: int,
    name: str | None = None,
    enlarged: bool = True,
    most_pixels: int | None = None,
) -> Image.Image:
    """The picture as the model is given it, but at its own shape."""
    whole = _load(image, longest_side, name, most_pixels)
    scale = longest_side / max(whole.image.size)
    scale = scale if enlarged else min(scale, 1)
    return whole.resized(*(max(1, round(side * scale)) for side in whole.image.size))


def _load(image: ImageInput, size: int, name: str | None, most_pixels: int | None) -> _Decoded:
    with _explaining(image, name, most_pixels):
        if isinstance(image, Image.Image):
            return _plain(_copy_of(image))
        if isinstance(image, np.ndarray):
            return _plain(_from_array(image))
        if isinstance(image, str | os.PathLike):
            with Path(image).open("rb") as file:
                check_size(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES)
                whole = file if file.seekable() else io.BytesIO(_content_of(file))
                return _decode(whole, size, most_pixels)
        if isinstance(image, bytes) or is_open_file(image):
            content = image if isinstance(image, bytes) else _content_of(image)
            check_size(len(content), MAX_FILE_BYTES)
            return _decode(io.BytesIO(content), size, most_pixels)
    raise ImageError(
        f"expected a path, bytes, an open file, a PIL image or an array, not {type(image).__name__}"
    )


@contextmanager
def _explaining(
    image: ImageInput, name: str | None = None, most_pixels: int | None = None
) -> Iterator[None]:
    """Whatever goes wrong in reading a picture becomes an ImageError that names it."""
    name = shortened(name or name_of(image) or "the image")
    try:
        yield
    except Image.DecompressionBombError as error:
        limit = min(filter(None, (most_pixels, _pillows_limit())), default=0)
        raise TooManyPixelsError(f"{name}: {_over(limit)}") from error
    except TooManyPixelsError as error:
        raise TooManyPixelsError(f"{name}: {error}") from None
    except Exception as error:  # Pillow's decoders raise nearly every kind on damaged files.
        is_missing = isinstance(error, FileNotFoundError) or _is_address(name)
        if isinstance(image, str | os.PathLike) and is_missing:
            raise missing_picture(os.fspath(image)) from error
        raise ImageError(f"{name}: {cause_of(error)}") from error


def missing_picture(name: str) -> ImageError:
    """For a name that no file has."""
    if name.startswith("data:") and _is_address(name):
        return ImageError(f"{name[:30]}…: a data URI, not a file's name; decode it first")
    if _is_address(name):
        return ImageError(f"{shortened(name)}: an address, not a file's name; download it first")
    cause = "a broken link" if os.path.islink(name) else "no such file or folder"
    return ImageError(f"{shortened(name)}: {cause}")


def _is_address(name: str) -> bool:
    return re.match(r"data:[\w/+.-]*[;,]|[a-z][a-z0-9]+://", name) is not None


def is_open_file(image: object) -> bool:
    return hasattr(image, "read")


def _content_of(file: Any) -> bytes:
    """From its start, as Pillow reads it: a buffer that was just saved to stands at its end."""
    if isinstance(file, io.TextIOBase):
        raise ValueError('it is open as text; open it with "rb"')
    with suppress(AttributeError, io.UnsupportedOperation):
        file.seek(0)
    return read_rest(file, MAX_FILE_BYTES)


def as_it_is_now(image: ImageInput) -> ImageInput | ImageError:
    """What another thread can read later, though the caller reuses its buffer or its file."""
    try:
        with _explaining(image):
            if isinstance(image, np.ndarray):
                return image.copy()
            if isinstance(image, Image.Image):
                return _copy_of(image)
            if isinstance(image, str | os.PathLike) and 0 < os.path.getsize(image) <= _LARGEST_HELD:
                return Path(image).read_bytes()
            return _content_of(image) if is_open_file(image) else image
    except ImageError as error:
        return error


def _copy_of(image: Image.Image) -> Image.Image:
    copy = image.copy()
    with suppress(*_DAMAGED_METADATA):  # A TIFF's orientation is not among what is copied.
        copy.getexif()[_ORIENTATION] = image.getexif().get(_ORIENTATION, 1)
    return copy


def name_of(image: ImageInput) -> str | None:
    name = getattr(image, "name", None) if is_open_file(image) else image
    return os.fspath(name) if isinstance(name, str | os.PathLike) else None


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
    _allow_long_png_text()
    with suppress(UnidentifiedImageError):  # Importing every other reader takes as long as a photo.
        return Image.open(file, formats=_COMMONEST_FORMATS)
    return Image.open(file, formats=_formats())


@cache
def _allow_long_png_text() -> None:
    """An editor's history or a generator's workflow passes Pillow's 1 MB. Its total still holds."""
    from PIL import PngImagePlugin

    PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, MAX_NOTE_BYTES)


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
    if find_spec("pillow_jxl"):
        import_module("pillow_jxl")
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _decode(file: BinaryIO, size: int, most_pixels: int | None) -> _Decoded:
    if is_raw(file):
        return _decode_raw(file, size, most_pixels)
    head = file.read(256)
    file.seek(0)
    if most_pixels and (head.startswith(_JXL_SIGNATURES) or head[4:7] == b"JXL"):
        raise ValueError(
            "JPEG XL isn't taken here, since its size is known only once it is decoded"
        )
    try:
        return _decode_at(file, size, most_pixels)
    except UnidentifiedImageError:
        raise ValueError(_what_instead(head)) from None
    except OSError as error:
        if not (head.startswith(_JPEG_START) and "truncated" in str(error)):
            raise
        if not _lacks_only_its_end(content := _content_of(file)):
            raise
    return _decode_at(io.BytesIO(content + _JPEG_END), size, most_pixels)


def _decode_raw(file: BinaryIO, size: int, most_pixels: int | None) -> _Decoded:
    """From its preview, which is far quicker than developing it, and looks as the camera meant."""
    picture, turn, sensor_pixels = preview_of(file)
    decoded = _plain(picture) if isinstance(picture, Image.Image) else None
    if isinstance(picture, bytes):
        with suppress(OSError):  # The sensor's values may be whole all the same.
            enough = max(size, _SMALLEST_PREVIEW)
            decoded = _decode_at(io.BytesIO(picture), enough, most_pixels, as_it_lies=True)
    if decoded and max(decoded.image.size) >= _SMALLEST_PREVIEW:
        return decoded if turn is None else decoded._replace(image=decoded.image.transpose(turn))
    if 0 < (limit := min(filter(None, (most_pixels, _pillows_limit())), default=0)) < sensor_pixels:
        raise TooManyPixelsError(_over(limit))
    return _plain(developed(file))


def _decode_at(
    file: BinaryIO, size: int, most_pixels: int | None, as_it_lies: bool = False
) -> _Decoded:
    with open_picture(file) as image:
        own = _pillows_limit() and max(_pillows_limit(), MAX_JPEG_PIXELS)
        if 0 < (limit := min(filter(None, (most_pixels, own)), default=0)) < math.prod(image.size):
            raise TooManyPixelsError(_over(limit))
        if max(image.size) > MAX_SIDE:  # The resize's table of weights would take gigabytes.
            raise TooManyPixelsError(f"a side is longer than the limit of {MAX_SIDE:,} pixels")
        enough = round(size * _DRAFT_MARGIN)
        image.draft(None, (enough, enough))
        if as_it_lies:
            with suppress(*_DAMAGED_METADATA):
                image.getexif()[_ORIENTATION] = 1
        return _plain(image)


def _lacks_only_its_end(jpeg: bytes) -> bool:
    """Whether all its pixels are there: then it decodes the same, whatever is put after it.

    A marker alone proves nothing, since the decoder then fills in what is missing with grey.
    """
    scan = jpeg[jpeg.rfind(b"\xff\xda") + 2 :]
    header = scan[: int.from_bytes(scan[:2])]
    if not header or header[-1] & 0xF:
        return False  # A progressive one, whose last pass leaves out the lowest bits.
    # It starts with ones, where the decoder would put zeros.
    noise = b"\xff\0" + hashlib.sha512().digest().replace(b"\xff", b"")
    restarts = b"".join(noise + bytes([0xFF, 0xD0 + number]) for number in range(8))
    decoded = []
    try:
        for ending in (b"", restarts + noise):
            with JpegImageFile(io.BytesIO(jpeg + ending + _JPEG_END)) as image:
                image.draft(None, (_CHECKED_SIDE, _CHECKED_SIDE))
                decoded.append(image.tobytes())
    except (OSError, SyntaxError):
        return False
    return decoded[0] == decoded[1]


def _what_instead(head: bytes) -> str:
    if not head:
        return "the file is empty"
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html", b"<head")):
        return "an HTML page, not a picture"
    if head.startswith(_JXL_SIGNATURES) and "JXL" not in _formats():
        return 'JPEG XL needs the "jxl" extra; in the cutline checkout: pip install ".[jxl]"'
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
    if array.dtype.kind in "fi":
        _check_not_normalised(array)
    return Image.fromarray(_eight_bit(array))


def _check_not_normalised(array: NDArray[Any]) -> None:
    """Another model's input can't be turned back into a picture without its mean and scale."""
    if not (values := array[np.isfinite(array)]).size:
        raise ValueError("the array holds only NaN or infinities")
    low, peak = float(values.min()), float(values.max())
    # Too high for 0 to 1 and black in 0 to 255: a bright picture, less its mean, over its spread.
    is_between_ranges = 2 < peak < 8 and bool((values % 1).any())
    if _is_signed(low, peak) or is_between_ranges:
        raise ValueError(
            f"the array's values run from {low:.3g} to {peak:.3g}, so it looks normalised; "
            "give the pixels as they were, from 0 to 1 or from 0 to 255"
        )


def _is_signed(low: float, peak: float) -> bool:
    """Further below 0 than a resize overshoots."""
    return low < -0.2 * max(peak, 1)


def _eight_bit(values: NDArray[Any]) -> Pixels:
    """Scale to the range that the values are most likely in; Pillow would clip them to white."""
    if values.dtype == np.uint8:
        return values
    is_integer = values.dtype.kind in "iu"
    scaled = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    low, peak = float(scaled.min()), float(scaled.max())
    # Floats may overshoot 1 a little. 10 and 12 bits are what scanners and sensors store.
    whites = (255, 1023, 4095, 65535)
    if _is_signed(low, peak):  # Measurements, as of a scan or of heights, have no usual range.
        scaled, white = scaled - low, (peak - low) or 1.0
    elif not is_integer and peak <= 2:
        white = 1.0
    else:
        white = next((float(white) for white in whites if peak <= white), peak)
    eight_bit: Pixels = np.clip(np.rint(scaled * (255 / white)), 0, 255).astype(np.uint8)
    return eight_bit


def _plain(image: Image.Image) -> _Decoded:
    """Upright, on white, and in RGB unless a profile is to convert it. It may change `image`."""
    image.load()
    profile, mode = image.info.get("icc_profile"), image.mode.partition(";")[0]
    to_srgb = None
    if profile and isinstance(profile, bytes):
        to_srgb = _transform_to_srgb(profile, _PROFILE_MODES.get(mode, "RGB"))
    with suppress(*_DAMAGED_METADATA):  # That is no reason to refuse good pixels.
        image.getexif()
        # Now that it is read, it is dropped: Pillow would write it anew, which fails in many ways.
        image.info = {key: value for key, value in image.info.items() if key == "transparency"}
        ImageOps.exif_transpose(image, in_place=True)
    if mode in ("I", "F"):
        image = Image.fromarray(_eight_bit(np.asarray(image)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if not image.width * image.height:
        raise ValueError("it has no pixels")
    is_ready = image.mode == "RGB" or (to_srgb and image.mode == to_srgb.input_mode)
    return _Decoded(image if is_ready else image.convert("RGB"), to_srgb)


@lru_cache(maxsize=16)
def _transform_to_srgb(profile: bytes, mode: str) -> "ImageCmsTransform | None":
    """None if it would change nothing. As in a browser, a profile that doesn't fit is ignored."""
    from PIL import ImageCms

    try:
        given = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(given, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    if mode == "CMYK":
        return transform
    # sRGB has many profiles, which differ by their rounding.
    colours = np.mgrid[0:256:17, 0:256:17, 0:256:17].reshape(3, 1, -1).T.astype(np.uint8)
    probe = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > _ROUNDING else None
