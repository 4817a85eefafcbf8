"""A photo's time on the exported site in Chromium, against one photo at a time in Python."""

import shutil
import threading
from argparse import Namespace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from captioning import photos_in
from playwright.sync_api import sync_playwright
from rounds import race, show_ratio

import cutline

_LOAD = """async () => {
  window.captioner = await (await import("./cutline.js")).Captioner.load();
  document.body.innerHTML = "<input id=given type=file multiple>";
}"""
_CAPTION = """async () => {
  for (const file of given.files) await captioner.caption(file);
  return given.files.length;
}"""


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def run(asked: Namespace) -> None:
    photos, handler = photos_in(asked.photos)[:8], partial(_Quiet, directory=asked.scratch)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[only_here]
        )
        for name, fast in (("site", False), ("fast-site", True)):
            site = cutline.export_model(
                "default", asked.scratch / name, web=True, int8=True, fast=fast
            )
            page, native = browser.new_page(), cutline.Captioner.load(fast=fast, device="cpu")
            page.goto(f"http://127.0.0.1:{server.server_port}/{name}/client.json")
            page.evaluate(_LOAD)
            page.set_input_files("#given", photos)
            page.evaluate(_CAPTION)
            print(f"{name}: {site.bytes / 1e6:.1f} MB, in Chromium {browser.version}")
            contestants = {
                "browser": partial(page.evaluate, _CAPTION),
                "native": lambda native=native: len([native.caption(path) for path in photos]),
            }
            rates = race(contestants, asked.rounds, "pictures a second")
            show_ratio("the browser's time / native", rates["native"], rates["browser"])
            page.close()
        server.shutdown()
