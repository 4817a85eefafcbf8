"""Engines that need no model: the least that one can be, and one that has keywords too."""

from dataclasses import dataclass, replace

from cutline.errors import ImageError
from cutline.images import load_pixels
from cutline.inference.engine import About, Caption, Pace


class PlainEngine:
    """It names the channel that is strongest in the picture."""

    about = About("plain")

    def settled(self, beam, search):
        return self

    def mark(self):
        return "plain 1"

    def identity(self):
        return {"engine": "plain"}

    def signature(self):
        return "plain"

    def open(self, alone=False):
        return Pace(workers=1)

    def prepare(self, sources, alone=False):
        return [self._looked_at(source) for source in sources]

    def caption(self, prepared):
        return list(prepared)

    def _looked_at(self, source):
        if isinstance(source.image, ImageError):
            return source.image
        try:
            pixels = load_pixels(source.image, 8, source.called or source.name)
        except ImageError as error:
            return error
        colour = ("red", "green", "blue")[pixels.reshape(-1, 3).sum(axis=0).argmax()]
        return Caption(f"something {colour}", None, source.name, confidence=None)


@dataclass(frozen=True)
class KeywordEngine(PlainEngine):
    """Its keywords are the colour, then `names`. It is unsure of blue, and has none for green."""

    names: tuple[str, ...] = ("sea", "Käse")
    count: int = 0

    about = About("keywords", has_keywords=True)

    def with_keywords(self, count):
        return replace(self, count=count)

    def identity(self):
        return {"engine": "keywords", "keywords": self.count}

    def caption(self, prepared):
        return [self._named(it) if isinstance(it, Caption) else it for it in prepared]

    def _named(self, caption):
        colour = caption.text.split()[-1]
        keywords = () if colour == "green" else (colour, *self.names)[: self.count]
        return replace(caption, keywords=keywords, confidence=0.05 if colour == "blue" else 0.9)
