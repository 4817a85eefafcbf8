"""Plots as SVG whose text is text, so that a browser draws any script."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none", "svg.hashsalt": "cutline", "text.parse_math": False, "font.size": 10,
    "font.family": "sans-serif", "axes.spines.top": False, "axes.spines.right": False,
    "axes.grid": True, "grid.alpha": 0.25,
}  # fmt: skip
_MARKERS = "os^Dv"
_COLOURS = 10


class Point(NamedTuple):
    name: str
    parameters: int
    score: float
    interval: tuple[float, float]


def curves(lines: Mapping[str, Sequence[tuple[float, float]]], across: str, up: str) -> str:
    with _plot(across, up, svg := io.StringIO(), list(lines)) as (axes, drawn):
        for number, points in enumerate(lines.values()):
            marker = _MARKERS[number // _COLOURS % len(_MARKERS)] if len(points) < 40 else None
            drawn += axes.plot(*zip(*points, strict=True), marker=marker, markersize=4)
        axes.xaxis.get_major_locator().set_params(integer=True)
    return svg.getvalue()


def quality_against_size(points: Sequence[Point]) -> str:
    across, names = "decoder parameters, in millions", [it.name for it in points]
    with _plot(across, "CIDEr-D, with its 95% interval", svg := io.StringIO(), names) as (
        axes,
        drawn,
    ):
        for number, (_, parameters, score, (low, high)) in enumerate(points):
            marker, size = _MARKERS[number // _COLOURS % len(_MARKERS)], parameters / 1e6
            drawn += axes.plot([size], [score], marker, markersize=7)
            axes.vlines(size, low, high, drawn[-1].get_color(), alpha=0.35)
        axes.set_xlim(left=0)
    return svg.getvalue()


@contextmanager
def _plot(
    across: str, up: str, svg: io.StringIO, names: Sequence[str]
) -> Iterator[tuple[Any, list[Any]]]:
    """Yields the axes, and a list for the line that each name belongs to."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of glyphs that its own font lacks, and a browser's won't.
        figure = Figure((7, 4))
        axes = figure.add_subplot(xlabel=across, ylabel=up)
        drawn: list[Any] = []
        yield axes, drawn
        if len(names) > 1:
            axes.legend(drawn, names, loc="upper left", bbox_to_anchor=(1, 1.03), frameon=False)
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(whole := io.StringIO(), format="svg", bbox_inches="tight", metadata=unsigned)
    svg.write(whole.getvalue()[whole.getvalue().index("<svg") :])
