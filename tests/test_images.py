import io
import random
import warnings

import numpy as np
import pillow_heif
import pillow_jxl  # noqa: F401 (it lets Pillow save JPEG XL)
import pytest
from drawing import in_linear_profile, linear_profile
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from cutline import Captioner, CutlineError, ImageError, images
from cutline.images import load_pixels

SIZE = 32


def picture():
    """Smooth, in colour, unlike itself when turned or flipped, and white in one corner."""
    y, x = np.mgrid[0:48, 0:64]
    pixels = np.stack([x * 4, y * 5, 255 - x * 2 - y], axis=-1).astype(np.uint8)
    pixels[:16, :16] = 255
    return Image.fromarray(pixels)


def saved(image, form, **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def turned(orientation, undo, form):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(picture().transpose(undo), form, exif=exif)


def see_through(mode):
    pixels = np.array(picture().convert("RGBA"))
    pixels[:16, :16] = 0
    image = Image.fromarray(pixels)
    return image.quantize() if mode == "P" else image.convert(mode)


def heic():
    file = io.BytesIO()
    pillow_heif.from_pillow(picture()).save(file, quality=95)
    return file.getvalue()


def grey(dtype, white):
    return Image.fromarray((np.asarray(picture().convert("L")) / 255 * white).astype(dtype))


SECOND_FRAME = {"save_all": True, "append_images": [Image.new("RGB", (64, 48))]}
IN_COLOUR = {
    "palette": lambda: saved(picture().quantize(), "PNG"),
    "cmyk": lambda: saved(picture().convert("CMYK"), "JPEG", quality=95),
    "webp": lambda: saved(picture(), "WEBP", lossless=True),
    "avif": lambda: saved(picture(), "AVIF", quality=95),
    "heic": heic,
    "turned-left": lambda: turned(6, Image.Transpose.ROTATE_90, "JPEG"),
    "turned-right": lambda: turned(8, Image.Transpose.ROTATE_270, "PNG"),
    "turned-tiff": lambda: turned(6, Image.Transpose.ROTATE_90, "TIFF"),
    "mirrored": lambda: turned(2, Image.Transpose.FLIP_LEFT_RIGHT, "WEBP"),
    "transparent": lambda: saved(see_through("RGBA"), "PNG"),
    "transparent-palette": lambda: saved(see_through("P"), "PNG"),
    "bad-exif": lambda: saved(picture(), "PNG", exif=b"Exif\0\0not a TIFF header"),
    "animated": lambda: saved(picture(), "GIF", **SECOND_FRAME),
    "pages": lambda: saved(picture(), "TIFF", **SECOND_FRAME),
}
IN_GREY = {
    "grey": lambda: saved(picture().convert("L"), "JPEG", quality=95),
    "grey-transparent": lambda: saved(see_through("LA"), "PNG"),
    "16-bit-png": lambda: saved(grey(np.uint16, 65535), "PNG"),
    "16-bit-tiff": lambda: saved(grey(np.uint16, 65535), "TIFF"),
    "12-bit-tiff": lambda: saved(grey(np.uint16, 4095), "TIFF"),
    "32-bit-tiff": lambda: saved(grey(np.int32, 65535), "TIFF"),
    "float-to-1": lambda: saved(grey(np.float32, 1), "TIFF"),
    "float-to-255": lambda: saved(grey(np.float32, 255), "TIFF"),
}


def distance(pixels, plain):
    return np.abs(pixels.astype(int) - np.asarray(plain.convert("RGB").resize((SIZE, SIZE)))).mean()


@pytest.mark.parametrize("kind", [*IN_COLOUR, *IN_GREY])
def test_an_odd_copy_under_a_wrong_name_gives_the_plain_pixels(kind, tmp_path):
    (path := tmp_path / "photo.JPG").write_bytes((IN_COLOUR | IN_GREY)[kind]())
    plain = picture() if kind in IN_COLOUR else picture().convert("L")
    assert distance(load_pixels(path, SIZE), plain) < 5


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_undone_as_pillow_undoes_it(orientation):
    content = turned(orientation, Image.Transpose.ROTATE_90, "PNG")
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert distance(load_pixels(content, SIZE), upright) == 0


def test_one_bit_is_black_and_white():
    plain = picture().convert("L").point(lambda value: 255 * (value > 128))
    assert distance(load_pixels(saved(plain.convert("1"), "PNG"), SIZE), plain) == 0


def test_bytes_images_and_arrays_give_the_same_pixels():
    array = np.asarray(picture())
    for given in (saved(picture(), "PNG"), picture(), array, array / 255, array.astype(np.int64)):
        assert distance(load_pixels(given, SIZE), picture()) == 0


def test_a_large_jpeg_is_decoded_at_reduced_size(monkeypatch):
    content, decoded, resize = saved(picture().resize((4000, 3000)), "JPEG"), [], Image.Image.resize
    monkeypatch.setattr(
        Image.Image, "resize", lambda it, *a: decoded.append(it.size) or resize(it, *a)
    )
    assert load_pixels(content, 224).shape == (224, 224, 3)
    assert decoded == [(500, 375)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (saved(picture(), "JPEG", quality=100)[:1200], "truncated"),
        (saved(picture(), "PNG")[:100], "truncated"),
        (b"\n<!DOCTYPE html><title>404</title>", "an HTML page"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a picture"),
        (b"P5 20000 20000 255 ", "limit of 179 megapixels"),
    ],
    ids=["empty", "jpeg", "png", "html", "postscript", "huge"],
)
def test_a_broken_picture_is_named_with_its_cause(content, cause, tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(ImageError, match=f"a.jpg: .*{cause}"):
        load_pixels(path, SIZE)


def test_a_broken_link_and_an_unreadable_file_are_named(tmp_path, monkeypatch):
    (link := tmp_path / "a.jpg").symlink_to("gone.jpg")
    with pytest.raises(ImageError, match="jpg: a broken link"):
        load_pixels(link, SIZE)

    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(type(link), "open", refuse)  # Root can read a file of any mode.
    with pytest.raises(ImageError, match="jpg: permission denied"):
        load_pixels(link, SIZE)


def test_heic_without_a_decoder_names_the_extra(monkeypatch):
    monkeypatch.setattr(images, "_formats", lambda: ("JPEG",))
    with pytest.raises(ImageError, match=r'pip install "\.\[heic\]"'):
        load_pixels(heic(), SIZE)


@pytest.mark.parametrize(
    ("given", "cause"), [(np.zeros((3, 9, 9)), "channels last"), (7, "not int")]
)
def test_what_is_no_image_is_refused(given, cause):
    with pytest.raises(ImageError, match=cause):
        load_pixels(given, SIZE)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", None])
def test_a_picture_with_a_colour_profile_gives_the_pixels_of_its_srgb_twin(form):
    twin = in_linear_profile(picture())
    lossy = {"quality": 98} if form in ("JPEG", "WEBP") else {}
    given = saved(twin, form, icc_profile=linear_profile(), **lossy) if form else twin
    assert distance(load_pixels(given, SIZE), picture()) < 5
    assert distance(load_pixels(np.asarray(twin), SIZE), picture()) > 50


@pytest.mark.parametrize(
    "profile",
    [ImageCms.ImageCmsProfile(ImageCms.createProfile(it)).tobytes() for it in ("sRGB", "LAB")]
    + [b"no profile", linear_profile()[:150]],
    ids=["srgb", "another-space", "nonsense", "cut-short"],
)
def test_srgb_and_a_profile_that_cannot_be_used_change_no_pixel(profile):
    assert distance(load_pixels(saved(picture(), "PNG", icc_profile=profile), SIZE), picture()) == 0


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_pixels(options):
    whole = saved(picture(), "JPEG", quality=90, **options)
    plain = load_pixels(whole, SIZE)
    for lost in (1, 2):
        assert (load_pixels(whole[:-lost], SIZE) == plain).all()
    for kept in range(len(whole) // 2, len(whole) - 2):
        try:
            pixels = load_pixels(whole[:kept], SIZE)
        except ImageError:
            continue
        # A progressive one that ends between two passes is a whole picture, only coarser.
        assert np.abs(pixels.astype(int) - plain).mean() <= (2 if "progressive" in options else 0)


def test_a_png_may_hold_megabytes_of_text():
    (notes := PngImagePlugin.PngInfo()).add_text("workflow", "node " * 600_000, zip=True)
    assert distance(load_pixels(saved(picture(), "PNG", pnginfo=notes), SIZE), picture()) == 0


def test_jpeg_xl_is_read_with_its_extra_and_names_it_without(monkeypatch):
    content = saved(picture(), "JXL", lossless=True)
    assert distance(load_pixels(content, SIZE), picture()) == 0
    with pytest.raises(ImageError, match="only once it is decoded"):
        load_pixels(content, SIZE, most_pixels=10**6)
    monkeypatch.setattr(images, "_formats", lambda: ("JPEG",))
    with pytest.raises(ImageError, match=r'pip install "\.\[jxl\]"'):
        load_pixels(content, SIZE)


def test_a_normalised_array_is_refused_and_a_resizes_overshoot_is_not():
    array = np.asarray(picture())
    unit = array / 255
    for given in (unit * 2 - 1, (unit - 0.45) / 0.225, array - 120.0, (unit / 2 + 0.05) / 0.225):
        with pytest.raises(ImageError, match="looks normalised"):
            load_pixels(given, SIZE)
    with pytest.raises(ImageError, match="only NaN"):
        load_pixels(unit * np.nan, SIZE)
    assert distance(load_pixels(unit * 1.04 - 0.02, SIZE), picture()) < 5


def test_a_file_of_signed_measurements_is_stretched_and_not_clipped():
    plain = ImageOps.autocontrast(picture().convert("L"))
    heights = Image.fromarray(np.asarray(plain).astype(np.float32) * 8 - 1000)
    assert distance(load_pixels(saved(heights, "TIFF"), SIZE), plain) < 1


def test_spoiled_exif_never_costs_the_pixels():
    exif = Image.Exif()
    exif.update({0x0112: 3, 0x010F: "maker", 0x011A: 72.0})
    exif.get_ifd(0x8769)[0x829A] = 0.01
    rng, good = random.Random(0), exif.tobytes()
    for _ in range(300):
        spoiled = bytearray(good[: rng.randrange(8, 2 * len(good))])
        spoiled[rng.randrange(6, len(spoiled))] = rng.randrange(13)
        with warnings.catch_warnings(action="ignore"):
            content = saved(picture(), "PNG", exif=bytes(spoiled))
            for given in (content, Image.open(io.BytesIO(content))):
                assert load_pixels(given, SIZE).shape == (SIZE, SIZE, 3)


def test_an_open_file_is_read_from_its_start_before_the_caller_closes_it(model, photos):
    def opened():
        for path in photos:
            with open(path, "rb") as file:
                yield file

    captioner = Captioner.load(model)
    assert [it.text for it in captioner.caption_many(opened())] == list(photos.values())
    path, text = next(iter(photos.items()))
    Image.open(path).save(buffer := io.BytesIO(), "PNG")
    assert captioner.caption(buffer).text == text
    with open(path) as file, pytest.raises(ImageError, match=f'{path}: .*"rb"'):
        captioner.caption(file)
    with pytest.raises(CutlineError, match="several pictures"):
        captioner.caption_many(buffer)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("data:image/png;base64," + "A" * 90_000, "a data URI"),
        ("https://a.example/a?b", "download"),
    ],
    ids=["data", "address"],
)
def test_an_address_is_called_one_in_a_short_message(run, name, cause):
    with pytest.raises(ImageError, match=cause) as raised:
        load_pixels(name, SIZE)
    assert len(str(raised.value)) < 100
    assert str(raised.value) in run("caption", name, "--dry-run").err
