"""Writing a caption on a picture in a font of this machine's that has its letters."""

import os
import shutil
import subprocess
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from PIL import ImageDraw, ImageFont, features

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
