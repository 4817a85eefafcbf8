"""A photo's time on the exported site in Chromium: on threads, on one, and against Python's."""

import shutil
import threading
from argparse import Namespace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from captioning import photos_in
from PIL import ExifTags, Image
from playwright.sync_api import Page, sync_playwright
from rounds import Contestant, race, show_ratio

import cutline

_LOAD = """async (options) => {
  const { Captioner } = await import("./cutline.js");
  window.captioner = await Captioner.load({ device: "wasm", ...options });
  document.body.innerHTML = "<input id=given type=file multiple>";
  return captioner.threads;
}"""
_CAPTION = """async () => {
  const texts = [];
  for (const file of given.files) texts.push((await captioner.caption(file)).text);
  return texts;
}"""


class _Isolating(SimpleHTTPRequestHandler):
    """It sends the headers that the site's service worker adds, so that a bare page has threads."""

    def end_headers(self) -> None:
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()

    def log_message(self, *_: object) -> None:
        pass


def _as_a_phone_stores_it(photo: Path, path: Path) -> Path:
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    large = Image.open(photo).convert("RGB").resize((4000, 3000))
    large.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=92)
    return path


def _captioned(page: Page) -> int:
    return len(page.evaluate(_CAPTION))


def _captioned_natively(captioner: cutline.Captioner, photos: list[Path]) -> int:
    return len([captioner.caption(path) for path in photos])


def run(asked: Namespace) -> None:
    first, *others = photos_in(asked.photos)[:50]
    everything = [_as_a_phone_stores_it(first, asked.scratch / "phone.jpg"), *others]
    photos, handler = [first, *others[:7]], partial(_Isolating, directory=asked.scratch)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[only_here]
        )
        for name, fast in (("site", False), ("fast-site", True)):
            site = cutline.export_model(
                "small", asked.scratch / name, web=True, int8=True, fast=fast
            )
            native = cutline.Captioner.load("small", fast=fast, device="cpu")
            single, page = browser.new_page(), browser.new_page()  # A page's threads are set once.
            for each in (single, page):
                each.goto(f"http://127.0.0.1:{server.server_port}/{name}/client.json")
            single.evaluate(_LOAD, {"threads": 1})
            threads = page.evaluate(_LOAD, {})
            page.set_input_files("#given", everything)
            expected = cutline.Captioner.load(site).caption_many(everything)
            same = sum(a == b.text for a, b in zip(page.evaluate(_CAPTION), expected, strict=True))
            print(f"Python's caption for {same} of {len(everything)} photos")
            for each in (single, page):
                each.set_input_files("#given", photos)
            _captioned(single)  # The other page is warm already.
            print(f"{name}: {site.bytes / 1e6:.1f} MB, in Chromium {browser.version}")
            contestants: dict[str, Contestant] = {
                "one thread": partial(_captioned, single),
                "threads": partial(_captioned, page),
                "native": partial(_captioned_natively, native, photos),
            }
            rates = race(contestants, asked.rounds, "pictures a second")
            show_ratio(f"{threads} threads' speed / one's", rates["threads"], rates["one thread"])
            show_ratio("the browser's time / native", rates["native"], rates["threads"])
            single.close()
            page.close()
        server.shutdown()
