"""Attention drawn on a photo: clear where it is greatest, and dark where there is none."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from cutline.report.lettering import Lettering

_SHADE_SIDE, _DARKEST = 96, 220
_TILE, _HEAD_TILE, _GAP, _COLUMNS, _LINE = 240, 170, 10, 5, 22
_INK, _QUIET = "#1c1c1a", "#57554f"

Row = tuple[str, float, Sequence[tuple[str | None, float]]]
"""A word, its probability, and its runners-up."""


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
