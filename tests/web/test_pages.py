"""The exported site and the server's page, in real Chromium."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from browsing import accessibility_faults, chromium, needs_chromium, visiting
from default_model import skipping_without_the_hub
from drawing import draw_many, in_linear_profile
from editing import reworded
from PIL import Image
from playwright.sync_api import expect
from real_data import DATA, needs_real_data
from serving import cutline_server, static_server

import cutline
from cutline.images import load_pixels
from cutline.inference.engine import Source
from cutline.search.plan import Plan

pytestmark = needs_chromium
expect.set_options(timeout=60_000)

HOSTILE = '<img src=x onerror="alert(1)"><script>alert(2)</script>'
PHONE = {"viewport": {"width": 320, "height": 640}}
HAND_OVER = """([kind, bytes]) => {
  const files = new DataTransfer();
  files.items.add(new File([new Uint8Array(bytes)], kind + ".png"));
  const event = kind === "drop" ? new DragEvent(kind, { dataTransfer: files, bubbles: true })
                                : new ClipboardEvent(kind, { clipboardData: files, bubbles: true });
  document.body.dispatchEvent(event);
}"""
THROUGH_THE_MODULE = """async ([folder, pictures]) => {
  const { Captioner } = await import("./cutline.js");
  const captioner = await Captioner.load({ folder });
  return Promise.all(pictures.map((it) => captioner.caption(new Blob([new Uint8Array(it)]))));
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def site(model, tmp_path_factory):
    return cutline.export_model(model, tmp_path_factory.mktemp("www") / "site", web=True).model


@pytest.fixture(scope="module")
def site_url(site):
    with static_server(site.parent) as server:
        yield f"{server.url}/site/"


@pytest.fixture(scope="module", params=["site", "server"])
def url(request, model):
    if request.param == "site":
        yield request.getfixturevalue("site_url")
    else:
        with cutline_server(model) as server:
            yield server.url


def as_a_phone_stores_it(source, path, enlarged):
    (exif := Image.Exif())[0x0112] = 6
    with Image.open(source) as picture:
        large = picture.resize((picture.width * enlarged, picture.height * enlarged))
    large.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=95)
    return path


def captions_on(page, paths):
    page.set_input_files("#files", paths)
    expect(page.locator(".caption")).to_have_count(len(paths), timeout=600_000)
    return page.locator(".caption").all_text_contents()[::-1]


def test_pictures_are_picked_dropped_pasted_and_photographed(browser, url, photos):
    paths, texts = list(photos), list(photos.values())
    with visiting(browser, url) as page:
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


@pytest.mark.parametrize("colours", ["light", "dark"])
def test_on_a_phone_words_light_by_keyboard_and_axe_finds_nothing(browser, url, photos, colours):
    good = {"name": HOSTILE, "mimeType": "image/png", "buffer": Path("photos/000.png").read_bytes()}
    with visiting(browser, url, ["status of 422"], color_scheme=colours, **PHONE) as page:
        cause, text = captions_on(page, [good | {"buffer": b"no picture"}, good])
        assert ("not a picture" in cause, text) == (True, "a red circle")
        expect(page.get_by_role("heading", level=2)).to_have_text([HOSTILE] * 2)

        shade = "Math.max(...document.querySelector('.shade').getContext('2d').getImageData(0, 0, 96, 96).data)"  # noqa: E501
        assert page.evaluate(shade) == 0
        for _ in range(4):
            page.keyboard.press("Tab")
        expect(page.locator(".where")).to_contain_text("“red”: ")
        assert page.evaluate(shade) > 0
        assert accessibility_faults(page) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_the_servers_page_asks_for_its_token(browser, model, photos):
    with (
        cutline_server(model, token="s3cret") as server,
        visiting(browser, server.url, ["status of 401"]) as page,
    ):
        page.set_input_files("#files", "photos/000.png")
        expect(page.get_by_label("token")).to_be_focused()
        assert accessibility_faults(page) == []
        page.keyboard.type("s3cret\n")
        expect(page.locator(".caption")).to_have_text("a red circle")


def test_the_site_loads_its_model_once_with_progress_and_then_works_offline(browser, site, photos):
    with static_server(site) as server, visiting(browser, server.url) as page:
        expect(page.get_by_role("status")).to_have_text("Ready.")
        bar = page.evaluate("[loading.value, loading.max]")
        assert bar[0] == bar[1] > (site / "onnxruntime.wasm").stat().st_size
        files = len(json.loads((site / "sizes.json").read_text())) + 1
        page.evaluate(
            """async (files) => {
              const cache = await caches.open((await caches.keys())[0]);
              for (let tries = 0; tries < 600 && (await cache.keys()).length < files; tries++)
                await new Promise((resolve) => setTimeout(resolve, 50));
            }""",
            files,
        )
        assert server.asked.count("/encoder.onnx") == 1
        server.shutdown()
        server.server_close()
        page.context.new_cdp_session(page).send("Network.clearBrowserCache")
        page.reload()
        assert captions_on(page, list(photos)) == list(photos.values())


@pytest.mark.parametrize(
    "search",
    [{}, {"beam": 1}, {"beam": 5, "length_penalty": 4.0, "no_repeat": 1}, {"max_words": 2}],
)
def test_the_module_gives_pythons_scores_and_attention(browser, site, site_url, tmp_path, search):
    variant = shutil.copytree(site, site.parent / tmp_path.name)
    settings = json.loads((variant / "client.json").read_text()) | search
    (variant / "client.json").write_text(json.dumps(settings))
    paths = [tmp_path / name for name in draw_many(tmp_path, 12, seed=3)]
    keys = ("beam", "max_words", None, "length_penalty", "no_repeat")
    plan = Plan(*(settings.get(key, 1) for key in keys))
    captioner = cutline.Captioner._over(replace(cutline.Captioner.load(site)._engine, plan=plan))
    with visiting(browser, site_url.removesuffix("site/")) as page:
        page.goto(site_url)
        pictures = [list(path.read_bytes()) for path in paths]
        found = page.evaluate(THROUGH_THE_MODULE, [f"../{variant.name}", pictures])
    for own, path in zip(found, paths, strict=True):
        caption, words = captioner._explained(Source(path, None))
        assert (own["text"], own["score"]) == (caption.text, pytest.approx(caption.score, abs=1e-3))
        assert own["confidence"] == pytest.approx(caption.confidence, abs=1e-3)
        for theirs, word in zip(own["words"], words, strict=True):
            assert theirs["probability"] == pytest.approx(word.probability, abs=1e-3)
            assert theirs["attention"] == pytest.approx(word.attention.mean(axis=0), abs=1e-3)


def test_the_modules_pixels_are_pillows(browser, site_url, tmp_path):
    cat = Path(__file__).parents[2] / "examples" / "cat.jpg"
    with Image.open(cat) as picture:
        picture.resize((50, 31)).save(tmp_path / "small.png")
        in_linear_profile(picture).save(tmp_path / "profiled.png")
        picture.putalpha(picture.convert("L"))
        picture.save(tmp_path / "clear.png")
    turned = as_a_phone_stores_it(cat, tmp_path / "turned.jpg", 5)
    read = 'import("./cutline.js").then((it) => it.pixelsOf(given.files[0], 224)).then(String)'
    with visiting(browser, site_url) as page:
        page.evaluate("document.body.innerHTML += '<input id=given type=file>'")
        for path, tolerance in (
            (cat, 0.01), (tmp_path / "small.png", 0.01), (tmp_path / "clear.png", 0.5),
            (turned, 1), (tmp_path / "profiled.png", 3),
        ):  # fmt: skip
            page.set_input_files("#given", path)
            pixels = np.array(page.evaluate(read).split(","), int)
            assert np.abs(pixels - load_pixels(path, 224).ravel()).mean() < tolerance


def test_words_in_any_script_are_joined_as_python_joins_them_and_stay_text(browser, model, photos):
    words = {"red": "红", "green": "'s", "blue": "🙂", "cross": "🙃", "square": HOSTILE}
    copy = reworded(model, "copy", words)
    export = cutline.export_model(copy, "site", web=True)
    expected = [it.text for it in cutline.Captioner.load(export).caption_many(photos)]
    assert {"a红circle", "a's circle", "a 🙂🙃", f"a 🙂 {HOSTILE}"} < set(expected)
    with static_server(export.model) as server, visiting(browser, server.url) as page:
        assert captions_on(page, list(photos)) == expected


@needs_real_data
def test_the_default_site_gives_pythons_caption_for_90_percent_of_50_photos(browser, tmp_path):
    with skipping_without_the_hub():
        export = cutline.export_model("default", tmp_path / "site", web=True, int8=True)
    first, *others = sorted((DATA / "coco-sample" / "images").iterdir())
    paths = [as_a_phone_stores_it(first, tmp_path / "phone.jpg", 6), *others]
    with static_server(export.model) as server, visiting(browser, server.url) as page:
        found = captions_on(page, paths)
    expected = cutline.Captioner.load(export).caption_many(paths)
    same = [own == it.text for own, it in zip(found, expected, strict=True)]
    assert len(same) == 50
    assert sum(same) >= 45
