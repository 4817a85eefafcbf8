"""Self-contained HTML: no script, no request, and users' text escaped wherever it goes."""

import base64
import io
import os
from importlib.util import find_spec
from pathlib import Path

from PIL import Image

from cutline.corpus.checking import content_of
from cutline.corpus.model import Example
from cutline.errors import CutlineError, ImageError, missing_extra
from cutline.images import load_preview
from cutline.metrics.names import LABELS
from cutline.writers.output import check_output, write_output

_THUMBNAIL_SIDE = 280


def checked_page(path: str | os.PathLike[str] | None, needs_plots: bool = False) -> Path | None:
    """Call it before the work whose report this is."""
    if path is None:
        return None
    if (page := Path(path)).suffix.lower() not in (".html", ".htm"):
        raise CutlineError(f"{page}: a report's name ends in .html")
    if needs_plots and not find_spec("matplotlib"):
        raise missing_extra("train", "a report's plots")
    check_output(page)
    return page


def rendered(template: str, **facts: object) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader("cutline.report"), autoescape=True, undefined=StrictUndefined,
        trim_blocks=True, lstrip_blocks=True,
    )  # fmt: skip
    templates.filters |= {"thumbnail": _thumbnail, "address": address_of, "count": "{:,}".format}
    page = templates.get_template(f"{template}.html").render(labels=LABELS, **facts)
    return page.encode("utf-8", "replace").decode()  # A file's name may be no text.


def write_page(path: Path, template: str, **facts: object) -> None:
    write_output(path, [rendered(template, **facts)])


def address_of(image: Image.Image) -> str:
    kind, file = "jpeg" if image.mode == "RGB" else "png", io.BytesIO()
    image.save(file, kind, quality=85, exif=b"", icc_profile=None, comment=b"", xmp=b"")
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _thumbnail(example: Example) -> str:
    try:
        return address_of(load_preview(content_of(example), _THUMBNAIL_SIDE))
    except ImageError:  # It has gone since it was used, which is no reason to lose the report.
        return address_of(Image.new("RGB", (_THUMBNAIL_SIDE,) * 2, "grey"))
