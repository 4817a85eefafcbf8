"""`cutline review` on 20,000 pictures: how long it takes to open, to move on, and to save."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

from captioning import photos_in
from playwright.sync_api import Browser, sync_playwright

from cutline.corpus.xmp_packet import XmpPacket

_PICTURES, _MOVES = 20_000, 30
_SECONDS_A_PICTURE = 0.4  # A person at their quickest.
_SHOWN = """() => !photo.hidden && photo.complete
  && `row-${photo.dataset.id}` === list.getAttribute("aria-activedescendant")"""
# Milliseconds from a key to the frame that shows the next picture, and to the word "Saved".
_PRESS = f"""async (key) => {{
  const frame = () => new Promise(requestAnimationFrame), began = performance.now();
  list.dispatchEvent(new KeyboardEvent("keydown", {{ key }}));
  if (key === "e") {{
    document.activeElement.value += " again";
    captions.dispatchEvent(new KeyboardEvent("keydown", {{ key: "Enter" }}));
  }}
  do await frame(); while (!({_SHOWN})());
  const shown = performance.now() - began;
  while (document.getElementById("status").textContent === "Saving…") await frame();
  return [shown, performance.now() - began];
}}"""


def _fill(folder: Path, photos: list[Path], layout: str) -> None:
    folder.mkdir()
    copies = [Path(shutil.copy(it, folder / f".{at}")) for at, it in enumerate(photos)]
    rows = []
    for number in range(_PICTURES):
        os.link(copies[number % len(copies)], picture := folder / f"{number:05}.jpg")
        text = f"a man riding a wave on top of surfboard number {number}"
        rows.append({"file_name": picture.name, "text": text, "confidence": number % 997 / 997})
        if layout == "sidecar":
            picture.with_suffix(".txt").write_text(text + "\n")
        elif layout == "xmp":
            (packet := XmpPacket()).describe(text, "a model")
            picture.with_suffix(".jpg.xmp").write_bytes(packet.to_bytes())
    if layout == "jsonl":
        (folder / "metadata.jsonl").write_text("".join(json.dumps(it) + "\n" for it in rows))


def _measure(browser: Browser, folder: Path, flags: list[str]) -> str:
    command = [sys.executable, "-m", "cutline", "review", str(folder), "--port", "0", *flags]
    page, began = browser.new_page(), time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
            started = time.perf_counter()
            page.goto(url)
            page.locator("#photo").wait_for()
            opened, times = time.perf_counter(), []
            for _ in range(_MOVES):
                time.sleep(_SECONDS_A_PICTURE)
                times.append(page.evaluate(_PRESS, "e"))
        finally:
            page.close()
            server.terminate()
    moves, saves = (
        f"{statistics.median(it):.0f} (most {max(it):.0f}) ms" for it in zip(*times, strict=True)
    )
    opening = f"starts in {started - began:.1f} s, opens in {opened - started:.2f} s"
    return f"{opening}, moves in {moves}, saves in {saves}"


def run(asked: Namespace) -> None:
    photos = photos_in(asked.photos)[:50]
    with sync_playwright() as playwright:
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[only_here]
        )
        for layout in ("jsonl", "sidecar", "xmp"):
            _fill(folder := asked.scratch / layout, photos, layout)
            print(f"{layout}: {_measure(browser, folder, ['--no-model'])}", flush=True)
        print(f"sidecar, with the model: {_measure(browser, asked.scratch / 'sidecar', [])}")
