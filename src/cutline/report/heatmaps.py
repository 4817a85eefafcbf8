"""Attention drawn on a photo, lettered in a font of this machine's that has the script."""

import os
import shutil
import subprocess
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, features

from cutline.errors import CutlineError, cause_of

# Pillow looks for these among the system's fonts: those of Linux, then macOS, then Windows.
_USUAL_FONTS = (
    "DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "Hiragino Sans GB.ttc",
    "segoeui.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttc", "LeelawUI.ttf",
)  # fmt: skip
_ALSO_WRITTEN = "0123456789%,()adehn"
_SMALLEST_SIZE = 9
_NO_LETTER = "\U0010fffe"
_INSTEAD = "or write an .html file, which the browser letters"

_SHADE_SIDE, _DARKEST = 96, 220
_TILE, _HEAD_TILE, _GAP, _COLUMNS, _LINE = 240, 170, 10, 5, 22
_INK, _QUIET = "#1c1c1a", "#57554f"

Row = tuple[str, float, Sequence[tuple[str | None, float]]]
"""A word, its probability, and its runners-up."""


@dataclass(frozen=True)
class Lettering:
    font: ImageFont.FreeTypeFont
    is_right_to_left: bool

    @classmethod
    def for_text(cls, text: str, given: str | os.PathLike[str] | None = None) -> "Lettering":
        is_right_to_left = any(unicodedata.bidirectional(sign) in ("R", "AL") for sign in text)
        is_shaped = is_right_to_left or any(unicodedata.category(sign)[0] == "M" for sign in text)
        if is_shaped and not features.check("raqm"):
            raise CutlineError(
                f"Pillow needs FriBiDi to join these letters; install it, {_INSTEAD}"
            )
        for font in _fonts(text, given):
            if (lettering := cls(font, is_right_to_left)).has(text + _ALSO_WRITTEN):
                return lettering
        cause = f"{given} lacks" if given else "no font on this machine has"
        raise CutlineError(f"{cause} the letters of {text!r}; name one with --font, {_INSTEAD}")

    def has(self, text: str) -> bool:
        missing = bytes(self.font.getmask(_NO_LETTER))
        visible = {sign for sign in text if unicodedata.category(sign)[0] not in "CZ"}
        return all(bytes(self.font.getmask(sign)) != missing for sign in visible)

    def write(
        self,
        pen: ImageDraw.ImageDraw,
        at: tuple[int, int],
        text: str,
        size: int,
        room: int,
        ink: str,
    ) -> None:
        """Smaller, and then shorter, until it fits."""
        font = self.font.font_variant(size=size)
        while font.getlength(text) > room and font.size > _SMALLEST_SIZE:
            font = font.font_variant(size=font.size - 1)
        while text and font.getlength(text) > room:
            text = text[:-1]
        if self.is_right_to_left:
            pen.text((at[0] + room, at[1]), text, ink, font, anchor="ra")
        else:
            pen.text(at, text, ink, font)


def _fonts(text: str, given: str | os.PathLike[str] | None) -> Iterator[ImageFont.FreeTypeFont]:
    if given is not None:
        try:
            yield ImageFont.truetype(os.fspath(given), 18)
        except OSError as error:
            raise CutlineError(f"{given}: can't be read as a font: {cause_of(error)}") from error
        return
    for name in (*_from_fontconfig(text + _ALSO_WRITTEN), *_USUAL_FONTS):
        with suppress(OSError):
            yield ImageFont.truetype(name, 18)
    if isinstance(own := ImageFont.load_default(18), ImageFont.FreeTypeFont):
        yield own


def _from_fontconfig(text: str) -> list[str]:
    if not shutil.which("fc-match"):
        return []
    pattern = "sans-serif:charset=" + " ".join(f"{ord(sign):x}" for sign in sorted(set(text)))
    found = subprocess.run(["fc-match", "--format=%{file}", pattern], capture_output=True)
    return [os.fsdecode(found.stdout)]


def shade_of(weights: NDArray[np.float32], seen: float) -> Image.Image:
    """To be stretched over the whole photo, as the photo was squashed for the model."""
    side = round(_SHADE_SIDE * seen)
    smooth = Image.fromarray(weights / weights.max()).resize((side, side), Image.Resampling.BICUBIC)
    dark = (_DARKEST * (1 - np.asarray(smooth).clip(0, 1))).astype(np.uint8)
    alpha = Image.new("L", (_SHADE_SIDE,) * 2, _DARKEST)
    alpha.paste(Image.fromarray(dark), ((_SHADE_SIDE - side) // 2,) * 2)
    return Image.merge("LA", (Image.new("L", alpha.size), alpha))


def contact_sheet(
    photo: Image.Image,
    caption: str,
    words: Sequence[Row],
    shades: Sequence[Sequence[Image.Image]],
    lettering: Lettering,
) -> Image.Image:
    """A tile for each word; or where words have several shades, a row for each."""
    across = len(shades[0]) if shades else 1
    (tile := photo.copy()).thumbnail((_TILE if across == 1 else _HEAD_TILE,) * 2)
    width = max(tile.width, _HEAD_TILE) + _GAP
    height = tile.height + 2 * _LINE + 2 * _GAP
    columns = across if across > 1 else _COLUMNS
    rows, top = -(-len(words) * across // columns), 2 * _LINE + 2 * _GAP + _LINE * (not shades)
    sheet = Image.new("RGB", (_GAP + columns * width, top + rows * height), "white")
    pen = ImageDraw.Draw(sheet)
    lettering.write(pen, (_GAP, _GAP), caption, 26, sheet.width - 2 * _GAP, _INK)
    if not shades:
        note = "This decoder doesn't attend, so no region is lit."
        lettering.write(pen, (_GAP, top - _LINE - _GAP), note, 14, sheet.width, _QUIET)
    for number, (word, probability, others) in enumerate(words):
        for head in range(across):
            row, column = divmod(number * across + head, columns)
            column = columns - 1 - column if lettering.is_right_to_left else column
            x, y = _GAP + column * width, top + row * height
            sheet.paste(tile, (x, y + 2 * _LINE))
            if shades:
                shade = shades[number][head].resize(tile.size, Image.Resampling.BILINEAR)
                sheet.paste("black", (x, y + 2 * _LINE), shade.getchannel("A"))
            if head:
                lettering.write(pen, (x, y + _LINE), f"head {head}", 13, width - _GAP, _QUIET)
                continue
            fitting = others[:2] if width < _TILE else others
            rest = ", ".join(
                f"{it or '(end)'} {p:.0%}" for it, p in fitting if lettering.has(it or "")
            )
            lettering.write(pen, (x, y), f"{word}  {probability:.0%}", 18, width - _GAP, _INK)
            lettering.write(pen, (x, y + _LINE + 2), rest, 13, width - _GAP, _QUIET)
    return sheet
