"""Turning an exported model's folder into a static site."""

import hashlib
import json
import lzma
from pathlib import Path

from cutline.errors import CutlineError
from cutline.runtime.folder import ModelFolder
from cutline.storage import sha256_of
from cutline.web.page import site_page

_VENDOR = Path(__file__).parent / "vendor"
_SERVICE_WORKER = "offline.js"


def write_site(folder: Path, model: ModelFolder) -> None:
    files = site_page(model) | _runtime()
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
