"""The page's files, and the static site that they make of an exported model."""

import hashlib
import html
import json
import lzma
from pathlib import Path
from string import Template

from cutline.errors import CutlineError
from cutline.files import sha256_of
from cutline.inference.engine import About
from cutline.limits import LOW_CONFIDENCE
from cutline.model.folder import ModelFolder

MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}

_HERE = Path(__file__).parent

_VENDOR = Path(__file__).parent / "vendor"
_SERVICE_WORKER = "offline.js"
_KEYWORDS_SHOWN = 10


def served_page(model: About, keywords: int = 0) -> dict[str, bytes]:
    then = f"passes them on to {model.destination}" if model.destination else "keeps none of them"
    keywords = keywords or (_KEYWORDS_SHOWN if model.has_keywords else 0)
    return _page(model, "served", f"Pictures are sent to this server, which {then}.", keywords)


def site_page(model: About) -> dict[str, bytes]:
    privacy = "The model runs in your browser. Pictures never leave this device."
    return _page(model, "site", privacy, _KEYWORDS_SHOWN)  # A model that has none gives none.


def _page(model: About, backend: str, privacy: str, keywords: int) -> dict[str, bytes]:
    paths = (path for folder in ("page", backend) for path in sorted((_HERE / folder).iterdir()))
    files = {path.name: path.read_bytes() for path in paths if path.suffix[1:] in MEDIA_TYPES}
    facts = {
        "backend": backend,
        "privacy": privacy,
        "language": model.language,
        "seen": str(model.seen),
        "keywords": str(keywords),
        "unsure": str(LOW_CONFIDENCE),
    }
    template = Template(files["index.html"].decode("utf-8"))
    filled = template.substitute({name: html.escape(it) for name, it in facts.items()})
    return files | {"index.html": filled.encode("utf-8")}


def write_site(folder: Path, model: ModelFolder) -> None:
    files = site_page(About.of([model])) | _runtime()
    service_worker = files.pop(_SERVICE_WORKER)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    needed = [it for it in sorted(folder.iterdir()) if it.suffix not in (".md", ".txt")]
    sizes = {path.name: path.stat().st_size for path in needed}
    # A browser renews its copy of the site only when the service worker's own bytes change.
    version = hashlib.sha256("".join(map(sha256_of, needed)).encode()).hexdigest()[:16]
    listing = f'const VERSION = "{version}";\nconst FILES = {json.dumps([*sizes, "sizes.json"])};\n'
    (folder / _SERVICE_WORKER).write_bytes(listing.encode() + service_worker)
    (folder / "sizes.json").write_text(json.dumps(sizes), encoding="utf-8")


def _runtime() -> dict[str, bytes]:
    files = {"onnxruntime-license.txt": (_VENDOR / "LICENSE").read_bytes()}
    for name, pin in json.loads((_VENDOR / "pins.json").read_bytes())["files"].items():
        packed = _VENDOR / f"{name}.xz"
        try:
            files[name] = lzma.decompress(packed.read_bytes())
        except lzma.LZMAError:
            files[name] = b""
        if hashlib.sha256(files[name]).hexdigest() != pin["sha256"]:
            raise CutlineError(f"{packed}: damaged; install cutline again")
    return files
