"""The exported site and the server's page, in real Chromium."""

import base64
import csv
import io
import json
import shutil
import threading
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from browsing import (
    SOFTWARE_GPU,
    accessibility_faults,
    chromium,
    needs_chromium,
    replaceable_server,
    visiting,
)
from default_model import skipping_without_the_hub
from drawing import draw_many, in_linear_profile
from editing import edit, reworded
from guessing import CASES, POINTED, found_leaning_to, scales
from layouts import put
from PIL import Image
from plain_engine import KeywordEngine
from playwright.sync_api import expect
from real_data import DATA, needs_real_data
from serving import Quiet, cutline_server, engine_server, http_server, static_server

import cutline
from cutline.images import load_pixels
from cutline.inference.engine import About, Source
from cutline.model.folder import ModelFolder
from cutline.search.plan import Plan
from cutline.search.rules import MOST_SYMBOLS_A_WORD
from cutline.tables import guard_cell
from cutline.web.site import served_page

pytestmark = needs_chromium
expect.set_options(timeout=60_000)

HOSTILE = '<img src=x onerror="alert(1)"><script>alert(2)</script>'
LAPTOP = {"viewport": {"width": 1280, "height": 720}}
HAND_OVER = """([kind, bytes]) => {
  const files = new DataTransfer();
  files.items.add(new File([new Uint8Array(bytes)], kind + ".png"));
  const event = kind === "drop" ? new DragEvent(kind, { dataTransfer: files, bubbles: true })
                                : new ClipboardEvent(kind, { clipboardData: files, bubbles: true });
  document.body.dispatchEvent(event);
}"""
THROUGH_THE_MODULE = """async (folder) => {
  const { Captioner } = await import("./site/cutline.js");
  const captioner = await Captioner.load({ folder });
  return JSON.stringify(await Promise.all([...given.files].map((it) => captioner.caption(it))));
}"""
WITHOUT_GUESSES = """async ([folder, cases, scales]) => {
  const { Bank, Finding } = await import("./site/names.js");
  const vectors = await (await fetch(`${folder}/names.safetensors`)).bytes();
  const bank = new Bank(await (await fetch(`${folder}/names.json`)).json(), vectors);
  return cases.map(([embedding, text]) => {
    const found = new Finding(bank, embedding);
    const pointed = text.split(" ").map((it) => ({ text: it }));
    const words = found.filledWords(pointed, found.articleIn(text));
    const said = found.withoutGuesses({ text: found.filled(text), words }, scales);
    return [said.text, said.words.map((it) => it.text).join(" ")];
  });
}"""
PIXELS = """async () => {
  const { pixelsOf } = await import("./site/cutline.js");
  const asText = (pixels) => Array.from(pixels, (it) => String.fromCharCode(it)).join("");
  return Promise.all([...given.files].map((it) => pixelsOf(it, 224).then(asText)));
}"""
DARKEST_SHADE = """Math.max(
  ...document.querySelector(".shade").getContext("2d").getImageData(0, 0, 96, 96).data
)"""
UNTIL_KEPT = """async (files) => {
  const cache = await caches.open((await caches.keys())[0]);
  for (let tries = 0; tries < 600 && (await cache.keys()).length < files; tries++)
    await new Promise((resolve) => setTimeout(resolve, 50));
}"""
ALWAYS_OFFLINE = 'onfetch = (event) => event.respondWith(new Response("The old site"));'
# Counts the page's loads, and waits longer for its service worker, since the machine may be busy.
FIRST_VISIT = """
  sessionStorage.loads = Number(sessionStorage.loads ?? 0) + 1;
  const wait = setTimeout;
  setTimeout = (then, time) => wait(then, time === 3000 ? 60_000 : time);
"""
# A real GPU and four cores, as far as a page can tell. `devices` are those that it has opened.
GOOD_HARDWARE = """
  Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { value: false });
  Object.defineProperty(navigator, "hardwareConcurrency", { value: 4 });
  window.devices = [];
  const { requestDevice } = GPUAdapter.prototype;
  GPUAdapter.prototype.requestDevice = async function (wishes) {
    devices.unshift(await requestDevice.call(this, wishes));
    return devices[0];
  };
"""
LOAD = """async (options) => {
  document.body.innerHTML = "<input id=given type=file multiple>";
  window.captioner = await (await import("./cutline.js")).Captioner.load(options);
  return { device: captioner.device, threads: captioner.threads };
}"""
CAPTION = """async () => {
  const captions = await Promise.all([...given.files].map((it) => captioner.caption(it)));
  return [captioner.device, captions.map(({ text, score }) => [text, score])];
}"""
on_the_server = pytest.mark.parametrize("page", ["server"], indirect=True)


@pytest.fixture(scope="module")
def browser():
    with chromium(*SOFTWARE_GPU) as browser:
        yield browser


@pytest.fixture(scope="module")
def site(model, tmp_path_factory):
    return cutline.export_model(model, tmp_path_factory.mktemp("www") / "site", web=True).model


@pytest.fixture(scope="module")
def site_url(site):
    with static_server(site.parent) as server:
        yield f"{server.url}/site/"


@pytest.fixture(scope="module")
def server_url(model):
    with cutline_server(model) as server:
        yield server.url


@pytest.fixture(params=["site", "server"])
def page(request, browser):
    url = request.getfixturevalue(f"{request.param}_url")
    errors = ["status of 422", "ERR_CONNECTION_REFUSED"]
    options = {"permissions": ["clipboard-read"], "service_workers": "block", **LAPTOP}
    with visiting(browser, url, errors, **options) as page:
        expect(page.get_by_role("status")).to_have_text("Ready.")
        yield page


@pytest.fixture(scope="module")
def blank(browser, site_url):
    """A page of someone else's, beside the site. Starting the runtime is slow, so it is shared."""
    with visiting(browser, site_url.removesuffix("site/")) as page:
        page.evaluate("document.body.innerHTML = '<input id=given type=file multiple>'")
        yield page


def as_a_phone_stores_it(source, path, enlarged):
    (exif := Image.Exif())[0x0112] = 6
    with Image.open(source) as picture:
        large = picture.resize((picture.width * enlarged, picture.height * enlarged))
    large.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=95)
    return path


def give(page, files):
    """In one batch, to its end."""
    page.set_input_files("#files", files)
    expect(page.get_by_role("status")).to_contain_text("Finished.", timeout=600_000)


def captions_on(page, files):
    give(page, files)
    return page.locator(".caption").all_text_contents()


def upload(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def encoded(picture, kind, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def shown_in(article):
    address = article.locator(".photo").get_attribute("src")
    return Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2])))


def test_pictures_are_picked_dropped_pasted_and_photographed(page, photos):
    paths, texts = list(photos), list(photos.values())
    page.locator("h1").click()
    for count, button in enumerate(("Choose pictures", "Take a photo"), start=1):
        with page.expect_file_chooser() as chooser:
            page.keyboard.press("Tab")
            expect(page.get_by_role("button", name=button)).to_be_focused()
            page.keyboard.press("Enter")
        chooser.value.set_files(paths[count - 1])
        expect(page.locator(".caption")).to_have_count(count)
    for kind, path in zip(("drop", "paste"), paths[2:], strict=False):
        page.evaluate(HAND_OVER, [kind, list(Path(path).read_bytes())])
    expect(page.locator(".caption")).to_have_text(texts[3::-1])
    expect(page.get_by_role("status")).to_have_text(f"paste.png: {texts[3]}")

    page.locator(".copy").first.click()
    expect(page.get_by_text("Copied.")).to_be_in_viewport(ratio=1)
    assert page.evaluate("navigator.clipboard.readText()") == texts[3]
    assert page.evaluate("scrollY") == 0, "a laptop shows the whole of a result"


def test_on_a_phone_words_light_by_keyboard_and_axe_finds_nothing(page, photos):
    page.set_viewport_size({"width": 320, "height": 640})
    files = [upload(HOSTILE, b"no picture"), upload(HOSTILE, Path("photos/000.png").read_bytes())]
    cause, text = captions_on(page, files)
    assert ("not a picture" in cause, text) == (True, "a red circle")
    expect(page.get_by_role("heading", level=2)).to_have_text([HOSTILE] * 2)

    assert page.evaluate(DARKEST_SHADE) == 0
    page.locator("#failures a").press("Enter")
    expect(page.locator("article").first).to_be_focused()
    for _ in range(2):
        page.keyboard.press("Tab")
    expect(page.locator(".where")).to_contain_text("“red”: ")
    assert page.evaluate(DARKEST_SHADE) > 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    for colours in ("light", "dark"):
        page.emulate_media(color_scheme=colours)
        assert accessibility_faults(page) == []


@on_the_server
def test_a_batch_keeps_its_order_counts_its_failures_and_is_saved_whole(page, photos):
    good = [(Path(path).name, Path(path).read_bytes(), text) for path, text in photos.items()]
    good[0] = ('=1+1, "é".png', *good[0][1:])
    rows = [*good[:5], *((f"{number}.jpg", b"no", "") for number in range(45)), *good[5:]]
    shown = captions_on(page, [upload(name, content) for name, content, _ in rows])
    assert shown[:5] + shown[50:] == list(photos.values())
    expect(page.locator("#count")).to_have_text("9 of 54 captioned, 45 failed")
    expect(page.locator("#failures li").last).to_contain_text("44.jpg: not a picture")
    expect(page.get_by_role("button", name="Try again")).to_be_hidden()

    with page.expect_download() as download:
        page.get_by_role("button", name="Save as CSV").click()
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        saved = list(csv.DictReader(file))
    assert [(it["file_name"], it["text"], bool(it["error"])) for it in saved] == [
        (guard_cell(name), text, not text) for name, _, text in rows
    ]
    assert float(saved[0]["score"]) <= 0 < float(saved[0]["confidence"]) <= 1
    page.get_by_role("button", name="Copy all").click()
    expect(page.get_by_role("button", name="Copied 9")).to_be_visible()
    lines = page.evaluate("navigator.clipboard.readText()").splitlines()
    assert lines == [f"{guard_cell(name)}\t{text}" for name, _, text in good]


@pytest.mark.usefixtures("colours")
def test_keywords_are_shown_as_text_copied_and_saved(browser):
    with (
        engine_server(KeywordEngine(("a,b", HOSTILE))) as url,
        visiting(browser, url, permissions=["clipboard-read"], **LAPTOP) as page,
    ):
        expect(page.get_by_role("status")).to_have_text("Ready.")
        give(page, ["red.jpg", "green.jpg"])
        shown = page.get_by_role("list", name="Keywords").get_by_role("listitem")
        assert shown.all_text_contents() == ["red", "a,b", HOSTILE]
        page.get_by_role("button", name="Copy the keywords").click()
        expect(page.get_by_text("Copied.")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == (line := f"red, a b, {HOSTILE}")
        with page.expect_download() as download:
            page.get_by_role("button", name="Save as CSV").click()
        with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
            assert [it["keywords"] for it in csv.DictReader(file)] == [line, ""]


@on_the_server
def test_every_picture_is_shown_upright_and_on_white(page):
    pillow_heif.register_heif_opener()
    tall = Image.new("RGB", (32, 64), "blue")
    tall.paste("red", (0, 0, 32, 32))
    (exif := Image.Exif())[0x0112] = 6
    files = [
        upload("a.tif", encoded(tall, "TIFF")),
        upload("a.heic", encoded(tall, "HEIF")),
        upload("a.webp", encoded(tall.transpose(Image.Transpose.ROTATE_90), "WEBP", exif=exif)),
        upload("a.png", encoded(Image.new("RGBA", (8, 8)), "PNG")),
    ]
    give(page, files)
    *turned, clear = map(shown_in, page.locator("article").all())
    for picture in turned:
        assert picture.size == (360, 720)
        assert picture.getpixel((180, 180)) == pytest.approx((255, 0, 0), abs=20)
    assert clear.getextrema() == ((255, 255),) * 3


@on_the_server
def test_pictures_that_a_stopped_server_missed_are_tried_again(page, photos):
    page.route("**/caption?*", lambda route: route.abort("connectionrefused"))
    assert "the server didn't answer" in captions_on(page, list(photos)[:2])[0]
    page.unroute("**/caption?*")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".caption")).to_have_text(list(photos.values())[:2])
    expect(page.locator("#count")).to_have_text("2 of 2 captioned")
    expect(page.locator("#failures")).to_be_hidden()


def test_the_servers_page_asks_for_its_token_and_says_when_it_is_wrong(browser, model, photos):
    with (
        cutline_server(model, token="s3cret") as server,
        visiting(browser, server.url, ["status of 401"]) as page,
    ):
        expect(page.get_by_label("token")).to_be_focused()
        expect(page.get_by_role("status")).to_have_text("Waiting for the token.")
        page.set_input_files("#files", "photos/000.png")
        page.keyboard.type("wrong\n")
        expect(page.get_by_role("alert")).to_have_text("The server refused that token.")
        assert accessibility_faults(page) == []
        page.keyboard.type("s3cret\n")
        expect(page.locator(".caption")).to_have_text("a red circle")


def test_the_site_loads_its_model_once_works_offline_and_gives_way(browser, site, photos):
    with (
        replaceable_server(partial(Quiet, directory=site)) as server,
        visiting(browser, server.url, ["status of 404"], first_script=FIRST_VISIT) as page,
    ):
        expect(page.get_by_role("status")).to_have_text("Ready.")
        assert page.evaluate("[sessionStorage.loads, crossOriginIsolated]") == ["2", True]
        bar = page.evaluate("[loading.value, loading.max]")
        assert bar[0] == bar[1] > (site / "onnxruntime.wasm").stat().st_size
        needed = [it for it in json.loads((site / "sizes.json").read_text()) if "webgpu" not in it]
        page.evaluate(UNTIL_KEPT, len(needed) + 1)
        assert server.asked.count("/encoder.onnx") == server.asked.count("/onnxruntime.wasm") == 1
        assert not [it for it in server.asked if "webgpu" in it], "its only GPU is in software"

        server.handler = lambda *_: None  # It drops every connection.
        page.context.new_cdp_session(page).send("Network.clearBrowserCache")
        page.reload()
        assert captions_on(page, list(photos)) == list(photos.values())
        threads = min(page.evaluate("navigator.hardwareConcurrency"), 4)
        expect(page.locator("#hardware")).to_contain_text(f"Using {threads} thread")

        server.handler = partial(Quiet, directory="photos")
        page.reload()
        expect(page.locator("h1")).to_contain_text("Directory listing")
        assert page.evaluate("caches.keys()") == []


@pytest.mark.parametrize("moment", ["load", "beforeunload"])
def test_a_picture_given_before_the_reload_for_threads_is_kept(browser, site, photos, moment):
    dropped = json.dumps(["drop", list(Path("photos/000.png").read_bytes())])
    drop = f'addEventListener("{moment}", () => setTimeout(() => ({HAND_OVER})({dropped})));'

    class SlowToReload(Quiet):
        def do_GET(self):
            if self.path == "/" and "/" in self.server.asked:
                finished.wait()
            else:
                super().do_GET()

    finished, script = threading.Event(), FIRST_VISIT + drop
    with (
        http_server(partial(SlowToReload, directory=site)) as server,
        visiting(browser, server.url, first_script=script) as page,
    ):
        expect(page.locator(".caption")).to_have_text("a red circle")
        expect(page.locator("#hardware")).to_have_text("Using 1 thread")
        assert page.evaluate("sessionStorage.loads") == "1"
        finished.set()


def test_a_site_that_keeps_losing_its_service_worker_reloads_once(browser, tmp_path, site):
    copy = shutil.copytree(site, tmp_path / "site", ignore=shutil.ignore_patterns("*.wasm"))
    put(copy / "offline.js", (copy / "offline.js").read_text() + "isReplaced = () => true;")
    with (
        static_server(copy) as server,
        visiting(browser, server.url, ["of 404"], first_script=FIRST_VISIT) as page,
    ):
        expect(page.get_by_role("status")).to_contain_text("onnxruntime.wasm: the server answered")
        assert page.evaluate("[sessionStorage.loads, crossOriginIsolated]") == ["2", False]


@contextmanager
def own_page(browser, site, first_script="", headers=()):
    """Someone else's page, on good hardware, whose server sends these headers."""

    class Host(Quiet):
        def end_headers(self):
            for header in headers:
                self.send_header(*header)
            super().end_headers()

    with http_server(partial(Host, directory=site)) as server:
        url, script = f"{server.url}/onnxruntime-license.txt", GOOD_HARDWARE + first_script
        with visiting(
            browser, url, ["worker-src", "ERR_FAILED", "Aborted()"], server.url, script
        ) as page:
            page.asked = server.asked
            yield page


def device_that_agrees_with_python(page, site, photos):
    paths = list(photos)[:2]
    page.set_input_files("#given", paths)
    device, found = page.evaluate(CAPTION)
    expected = cutline.Captioner.load(site).caption_many(paths)
    assert found == [[it.text, pytest.approx(it.score, abs=1e-3)] for it in expected]
    return device


@pytest.mark.parametrize(("allowed", "threads"), [("'self'", 2), ("'none'", 1)])
def test_the_module_has_the_threads_asked_for_if_they_can_start(
    browser, site, photos, allowed, threads
):
    headers = [
        ("Cross-Origin-Opener-Policy", "same-origin"),
        ("Cross-Origin-Embedder-Policy", "require-corp"),
        ("Content-Security-Policy", f"worker-src {allowed}"),
    ]
    with own_page(browser, site, headers=headers) as page:
        assert page.evaluate(LOAD, {"device": "wasm", "threads": 2})["threads"] == threads
        assert device_that_agrees_with_python(page, site, photos) == "wasm"
        assert sum(it.url.endswith("/onnxruntime.js") for it in page.workers) == threads - 1


@pytest.mark.parametrize(
    "fault",
    [
        # In the middle of a picture, whose result then never comes.
        "GPUBuffer.prototype.mapAsync = () => new Promise(() => devices[0].destroy())",
        # More work than the device allows, which it drops without throwing.
        """const { dispatchWorkgroups } = GPUComputePassEncoder.prototype;
        GPUComputePassEncoder.prototype.dispatchWorkgroups = function () {
          dispatchWorkgroups.call(this, 2 ** 31);
        }""",
    ],
    ids=["lost", "refused"],
)
def test_the_encoder_runs_on_webgpu_until_that_fails(browser, site, photos, fault):
    with own_page(browser, site) as page:
        assert page.evaluate(LOAD, {}) == {"device": "webgpu", "threads": 1}
        assert device_that_agrees_with_python(page, site, photos) == "webgpu"
        page.evaluate(f"() => {{ {fault} }}")
        assert device_that_agrees_with_python(page, site, photos) == "wasm"
        assert page.asked.count("/encoder.onnx") == 1


@pytest.mark.parametrize("fault", ["device", "download"])
def test_webassembly_takes_over_if_webgpu_cannot_start(browser, site, photos, fault):
    refuse = 'GPUAdapter.prototype.requestDevice = () => Promise.reject(new Error("busy"));'
    with own_page(browser, site, refuse) as page:
        if fault == "download":
            page.route("**/onnxruntime-webgpu.wasm", lambda route: route.abort())
        with page.expect_console_message(lambda it: "WebAssembly takes over" in it.text):
            assert page.evaluate(LOAD, {})["device"] == "wasm"
        assert device_that_agrees_with_python(page, site, photos) == "wasm"


def test_the_module_refuses_an_unknown_device_and_a_bad_number_of_threads(blank):
    load = """(options) => import("./site/cutline.js")
      .then((it) => it.Captioner.load(options)).catch((error) => error.message)"""
    assert blank.evaluate(load, {"device": "cuda"}) == "device must be one of auto, wasm, webgpu"
    assert blank.evaluate(load, {"threads": 0}) == "threads must be a whole number from 1"


def test_the_server_removes_a_site_that_never_gives_way(browser, tmp_path):
    put(tmp_path / "index.html", '<script>navigator.serviceWorker.register("offline.js")</script>')
    put(tmp_path / "offline.js", ALWAYS_OFFLINE)
    put(tmp_path / "new/index.html", "The server's page")
    put(tmp_path / "new/offline.js", served_page(About("a"))["offline.js"])
    started = threading.Event()

    class LikeServe(Quiet):
        def do_GET(self):
            started.wait()
            del self.headers["If-Modified-Since"]  # `serve` never answers 304.
            super().do_GET()

    with (
        replaceable_server(partial(Quiet, directory=tmp_path)) as server,
        visiting(browser, server.url) as page,
    ):
        page.evaluate("navigator.serviceWorker.ready.then(() => {})")
        # Before the visit, since `update()` may only join the check that the visit sets off.
        server.handler = partial(LikeServe, directory=tmp_path / "new")
        page.reload()
        expect(page.locator("body")).to_have_text("The old site")
        # As a browser does by itself, some seconds after any visit.
        page.evaluate("void navigator.serviceWorker.ready.then((it) => it.update())")
        started.set()
        expect(page.locator("body")).to_have_text("The server's page")


def test_a_site_opened_as_a_file_says_what_to_do(browser, site):
    with visiting(browser, (site / "index.html").as_uri(), ["CORS", "ERR_FAILED"], "file:") as page:
        expect(page.get_by_role("alert")).to_contain_text("python3 -m http.server")
        expect(page.get_by_role("button", name="Choose pictures")).to_be_disabled()


@pytest.mark.parametrize(
    "search",
    [
        {},
        {"beam": 1, "max_words": 2},
        {"beam": 5, "length_penalty": 4.0, "no_repeat": 1, "max_words": 8},
        {"beam": 5, "length_penalty": 4.0, "no_repeat": 1, "max_words": 8, "whole_words": False},
    ],
)
def test_the_module_gives_pythons_scores_and_attention(site, blank, tmp_path, search):
    variant = shutil.copytree(site, site.parent / tmp_path.name)
    settings = json.loads((variant / "client.json").read_text()) | search
    settings["max_symbols"] = MOST_SYMBOLS_A_WORD * settings["max_words"]
    (variant / "client.json").write_text(json.dumps(settings))
    paths = [tmp_path / name for name in draw_many(tmp_path, 12, seed=3)]
    keys = ("beam", "max_words", None, "length_penalty", "no_repeat")
    plan = Plan(*(settings.get(key, 1) for key in keys), whole_words=settings["whole_words"])
    captioner = cutline.Captioner._over(replace(cutline.Captioner.load(site)._engine, plan=plan))
    blank.set_input_files("#given", paths)
    found = json.loads(blank.evaluate(THROUGH_THE_MODULE, variant.name))
    for own, path in zip(found, paths, strict=True):
        caption, words = captioner._explained(Source(path, None))
        assert (own["text"], own["score"]) == (caption.text, pytest.approx(caption.score, abs=1e-3))
        assert own["confidence"] == pytest.approx(caption.confidence, abs=1e-3)
        for theirs, word in zip(
            own["words"], filter(lambda it: it.text.strip(), words), strict=True
        ):
            assert theirs["text"] == word.text
            assert theirs["probability"] == pytest.approx(word.probability, abs=1e-3)
            assert theirs["attention"] == pytest.approx(word.attention.mean(axis=0), abs=1e-3)


@pytest.mark.parametrize("bias", [1, -1])
def test_the_module_points_and_finds_keywords_as_python_does(knowing, site, blank, tmp_path, bias):
    export = cutline.export_model(knowing, site.parent / tmp_path.name, web=True).model
    edit(export / "names.json", lambda it: it["thresholds"].update(borne_out=[bias, 0, 0, 0]))
    paths = [tmp_path / name for name in draw_many(tmp_path, 9, seed=3)]
    blank.set_input_files("#given", paths)
    script = THROUGH_THE_MODULE.replace("caption(it)", "caption(it, { keywords: 5 })")
    expected = cutline.Captioner.load(export).caption_many(paths, keywords=5)
    for own, caption in zip(json.loads(blank.evaluate(script, export.name)), expected, strict=True):
        assert (own["text"], tuple(own["keywords"])) == (caption.text, caption.keywords)
        assert " ".join(it["text"] for it in own["words"]) == caption.text
        figures = pytest.approx([caption.score, caption.confidence], abs=2e-3)
        assert [own["score"], own["confidence"]] == figures


def test_the_module_mends_genders_and_articles_as_python_does(site, blank, tmp_path):
    shutil.copytree(ModelFolder.open("default").path, site.parent / tmp_path.name)
    cases = [[found_leaning_to(name).direction.tolist(), text] for name, text, _ in CASES + POINTED]
    said = blank.evaluate(WITHOUT_GUESSES, [tmp_path.name, cases, scales()])
    assert said == [[expected, expected] for _, _, expected in CASES + POINTED]


def test_the_modules_pixels_are_pillows(blank, tmp_path):
    cat = Path(__file__).parents[2] / "examples" / "cat.jpg"
    tolerances = {cat: 0.01, as_a_phone_stores_it(cat, tmp_path / "turned.jpg", 5): 1}
    with Image.open(cat) as picture:
        small = picture.resize((50, 31))
        in_linear_profile(picture).save(tmp_path / "profiled.png")
        picture.putalpha(picture.convert("L"))
        picture.save(tmp_path / "clear.png")
    tolerances |= {tmp_path / "clear.png": 0.5, tmp_path / "profiled.png": 3}
    for name in ("1.png", "6.png", *(f"{orientation}.webp" for orientation in range(1, 9))):
        (exif := Image.Exif())[0x0112] = int(name[0])
        exif.endian = "<>"[int(name[0]) % 2]
        small.save(tmp_path / name, exif=exif, lossless=True)
        tolerances[tmp_path / name] = 0.01
    blank.set_input_files("#given", list(tolerances))
    for (path, tolerance), found in zip(tolerances.items(), blank.evaluate(PIXELS), strict=True):
        pixels = np.frombuffer(found.encode("latin-1"), np.uint8).astype(int)
        assert np.abs(pixels - load_pixels(path, 224).ravel()).mean() < tolerance, path


def test_where_the_model_looked_is_told_with_its_share(blank):
    def told(cells, seen=1):
        grid = [cells.get(at, (1 - sum(cells.values())) / (36 - len(cells))) for at in range(36)]
        place = '(given) => import("./site/attention.js").then((it) => it.placeOf(...given))'
        return blank.evaluate(place, [grid, seen]).removeprefix("The model looked ")

    assert told({2: 0.05}) == told({}, seen=0.5) == "all over the picture."
    assert told({30: 0.65}) == "mostly at the bottom left (68% of its attention)."
    # The brightest cell is at the top, but the four on the right hold more.
    spread = told({2: 0.2, 16: 0.1, 17: 0.1, 22: 0.1, 23: 0.1})
    assert spread == "at several places; the right had the largest share (40%)."


@pytest.mark.parametrize("is_exact", [False, True])
def test_after_a_failed_download_the_site_joins_words_of_any_script_as_python_does(
    browser, model, lower_case, photos, is_exact
):
    words = {"red": "红", "green": "'s", "blue": "🙂", "cross": "🙃", "square": HOSTILE}
    wanted = {"a红circle", "a's circle", "a 🙂🙃", f"a 🙂 {HOSTILE}"}
    if is_exact:
        words |= {"red": "␈红", "green": "␈'s", "circle": "␎ölig", "cross": "␈␏ßk"}
        wanted = {"a红 Ölig", "a's Ölig", "a 🙂SSK", f"a 🙂 {HOSTILE}"}
    copy = reworded(model if is_exact else lower_case, "copy", words)
    export = cutline.export_model(copy, "site", web=True)
    expected = [it.text for it in cutline.Captioner.load(export).caption_many(photos)]
    assert wanted < set(expected)
    (export.model / "start.onnx").rename("start.onnx")
    with static_server(export.model) as server, visiting(browser, server.url, ["of 404"]) as page:
        expect(page.get_by_role("button", name="Try again")).to_be_visible()
        page.set_input_files("#files", list(photos))
        expect(page.locator("#count")).to_have_text("0 of 9 captioned, 9 failed")
        expect(page.get_by_role("status")).to_contain_text("start.onnx: the server answered 404")
        expect(page.locator("#loading")).to_be_hidden()
        Path("start.onnx").rename(export.model / "start.onnx")
        page.get_by_role("button", name="Try again").click()
        expect(page.get_by_role("status")).to_have_text("Finished. 9 of 9 captioned.")
        assert page.locator(".caption").all_text_contents() == expected


@needs_real_data
def test_the_small_site_gives_pythons_caption_for_90_percent_of_50_photos(browser, tmp_path):
    with skipping_without_the_hub():
        export = cutline.export_model("small", tmp_path / "site", web=True, int8=True)
    first, *others = sorted((DATA / "coco-sample" / "images").iterdir())
    paths = [as_a_phone_stores_it(first, tmp_path / "phone.jpg", 6), *others]
    # Without its service worker it has one thread, which leaves the other cores to other tests.
    with (
        static_server(export.model) as server,
        visiting(browser, server.url, service_workers="block") as page,
    ):
        found = captions_on(page, paths)
    expected = cutline.Captioner.load(export).caption_many(paths)
    same = [own == it.text for own, it in zip(found, expected, strict=True)]
    assert len(same) == 50
    assert sum(same) >= 45
