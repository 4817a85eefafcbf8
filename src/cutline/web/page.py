"""The page's files, by name."""

import html
from pathlib import Path
from string import Template

from cutline.runtime.folder import ModelFolder

MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}

_HERE = Path(__file__).parent


def served_page(model: ModelFolder) -> dict[str, bytes]:
    return _page(model, "served", "Pictures are sent to this server, which keeps none of them.")


def site_page(model: ModelFolder) -> dict[str, bytes]:
    return _page(model, "site", "The model runs in your browser. Pictures never leave this device.")


def _page(model: ModelFolder, backend: str, privacy: str) -> dict[str, bytes]:
    paths = (path for folder in ("page", backend) for path in sorted((_HERE / folder).iterdir()))
    files = {path.name: path.read_bytes() for path in paths if path.suffix[1:] in MEDIA_TYPES}
    manifest = model.manifest
    facts = {
        "privacy": privacy,
        "language": manifest.recipe.text.language,
        "seen": str(manifest.encoder.preprocessing.seen),
    }
    template = Template(files["index.html"].decode("utf-8"))
    filled = template.substitute({name: html.escape(it) for name, it in facts.items()})
    return files | {"index.html": filled.encode("utf-8")}
