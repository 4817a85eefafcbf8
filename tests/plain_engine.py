"""The least that an engine can be: no score, no confidence and no attention."""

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
