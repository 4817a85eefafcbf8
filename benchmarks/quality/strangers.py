"""Pictures that are unlike everyday photos. Even ones are for tuning, and odd ones for reporting.

Screenshots and drawings are those of Debian's packages debian-handbook and openclipart-png.
"""

import io
import random
import textwrap
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

COUNT = 50
_SCREENS = (
    "aptitude", "cinnamon", "evolution", "firefox", "fwbuilder", "gnome", "gnome-packagekit",
    "inst-*", "kde", "kmail", "lxde", "lxqt", "mate", "synaptic", "testkvm", "thunderbird",
    "webmin", "wireshark", "xfce",
)  # fmt: skip


def strangers(share: Path, words: list[str], half: int) -> dict[str, list[bytes]]:
    """Files' contents, by kind. `share` is /usr/share, or where those packages were unpacked."""
    kinds = {}
    for name, draw in (("blank", _blank), ("noise", _noise), ("text", _text)):
        seeds = range(half, 2 * COUNT, 2)
        kinds[name] = [_png(draw(random.Random(seed), words)) for seed in seeds]
    handbook = share / "doc/debian-handbook/html/en-US/images"
    screens = sorted(path for name in _SCREENS for path in handbook.glob(f"{name}.png"))
    drawings = sorted((share / "openclipart/png").rglob("*.png"))
    drawings = [it for it in drawings if not it.is_symlink() and it.stat().st_size < 300_000]
    kinds["screenshots"] = [it.read_bytes() for it in screens[half::2]]
    chosen = random.Random(0).sample(drawings, 2 * COUNT)
    kinds["drawings"] = [it.read_bytes() for it in chosen[half::2]]
    return kinds


def _blank(rng: random.Random, words: list[str]) -> Image.Image:
    colour = tuple(rng.randrange(256) for _ in range(3))
    return Image.new("RGB", (640, 480), rng.choice([colour, colour, colour[:1] * 3]))


def _noise(rng: random.Random, words: list[str]) -> Image.Image:
    side = rng.choice([16, 64, 224, 480])
    shape = rng.choice([(side, side, 3), (side, side)])
    pixels = np.random.default_rng(rng.randrange(2**32)).integers(0, 256, shape, np.uint8)
    return Image.fromarray(pixels).resize((480, 480), Image.Resampling.BICUBIC)


def _text(rng: random.Random, words: list[str]) -> Image.Image:
    paper, ink = rng.choice([("white", "black"), ("ivory", "navy"), ("black", "white")])
    size, page = rng.choice([14, 20, 32, 60]), Image.new("RGB", (640, 800), paper)
    lines = textwrap.fill(" ".join(rng.choices(words, k=rng.randint(20, 500))), 1200 // size)
    ImageDraw.Draw(page).text((20, 20), lines, ink, ImageFont.load_default(size))
    return page


def _png(picture: Image.Image) -> bytes:
    picture.save(content := io.BytesIO(), "PNG")
    return content.getvalue()
