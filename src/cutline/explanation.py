"""`explain`: a caption word by word, with where the model looked and what else it weighed."""

import io
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cutline.arguments import checked
from cutline.errors import CutlineError
from cutline.files import check_not_an_input
from cutline.images import ImageInput, load_preview, name_of
from cutline.inference.captioner import Captioner, open_captioner
from cutline.inference.engine import Caption, Source
from cutline.model.folder import DEFAULT_MODEL, refuse_if_large
from cutline.options import SearchOptions, Speed
from cutline.report.heatmaps import Lettering, contact_sheet, shade_of
from cutline.report.pages import checked_page, write_page
from cutline.writers.output import check_picture_output, write_picture

_RUNNERS_UP = 3
_PHOTO_SIDE = 720


@dataclass(frozen=True)
class ExplainedWord:
    text: str
    probability: float
    runners_up: tuple[tuple[str | None, float], ...]
    """The likeliest other words in its place, with their probabilities. None is the end."""
    attention: NDArray[np.float32] | None
    """(heads, rows, columns), each head's summing to 1. None if the decoder doesn't attend."""


@dataclass(frozen=True)
class Explanation:
    caption: Caption
    """Its `alternatives` are the rest of the beam."""
    words: tuple[ExplainedWord, ...]


@checked
def explain(
    image: ImageInput,
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    output: str | os.PathLike[str] | None = None,
    heads: bool = False,
    font: str | os.PathLike[str] | None = None,
    beam: int | None = None,
    search: SearchOptions | None = None,
) -> Explanation:
    """`output` is a PNG or an HTML file to draw it in; with `heads`, each head apart."""
    path = None if output is None else Path(output)
    if path and (suffix := path.suffix.lower()) not in (".png", ".html", ".htm"):
        raise CutlineError(f"{path}: --output ends in .png or .html")
    if path:
        check_picture_output(path) if suffix == ".png" else checked_page(path)
        check_not_an_input(path, [name_of(image), font])
    refuse_if_large(model)
    captioner = open_captioner(model, Speed(), beam, search)
    explanation = _explained(image, captioner)
    if path is None:
        return explanation
    photo, seen = load_preview(image, _PHOTO_SIDE), captioner._engine.about.seen
    # For each word, the heads' mean, and then each head if they were asked for and are several.
    shades = [
        [shade_of(it, seen) for it in (own.mean(axis=0), *(own if heads and len(own) > 1 else ()))]
        for word in explanation.words
        if (own := word.attention) is not None
    ]
    if suffix == ".png":
        lettering = Lettering.for_text(explanation.caption.text, font)
        rows = [(it.text, it.probability, it.runners_up) for it in explanation.words]
        sheet = contact_sheet(photo, explanation.caption.text, rows, shades, lettering)
        sheet.save(file := io.BytesIO(), "PNG")
        write_picture(path, file.getvalue())
    else:
        title = os.path.basename(name_of(image) or "A picture")
        write_page(path, "explanation", title=title, it=explanation, photo=photo, shades=shades)
    return explanation


def _explained(image: ImageInput, captioner: Captioner) -> Explanation:
    caption, words = captioner._explained(Source(image, name_of(image)), _RUNNERS_UP)
    explained = (
        ExplainedWord(it.text, it.probability, it.runners_up, _as_grids(it.attention))
        for it in words
        if it.text.strip()
    )
    return Explanation(caption, tuple(explained))


def _as_grids(attention: NDArray[np.float32] | None) -> NDArray[np.float32] | None:
    """A decoder of one's own may attend to something that is no grid."""
    if attention is None or (side := round(attention.shape[1] ** 0.5)) ** 2 != attention.shape[1]:
        return None
    return attention.reshape(-1, side, side)
