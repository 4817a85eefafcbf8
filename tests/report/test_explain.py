import io
import json
import math
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from browsing import accessibility_faults, chromium, needs_chromium, visiting
from drawing import COLOURS
from PIL import Image, ImageDraw, features

import cutline
from cutline.networks.backend import TorchDecoder, TorchEncoder
from cutline.report import attention
from cutline.report.lettering import Lettering
from cutline.runtime.folder import ModelFolder

CELLS = [(row, column) for row in range(4) for column in range(4)]
HOSTILE = "<script>alert(1)</script>"


def placed(colour, cell, size=(64, 64)):
    picture, (row, column) = Image.new("RGB", (64, 64), "white"), cell
    corner = (16 * column, 16 * row, 16 * column + 15, 16 * row + 15)
    ImageDraw.Draw(picture).rectangle(corner, fill=COLOURS[colour])
    return picture.resize(size, Image.Resampling.NEAREST)


@pytest.fixture(scope="module", params=["comic", "show-attend-tell"])
def looking(request, tmp_path_factory, tiny):
    """A model of pictures whose one object may be anywhere."""
    folder, rng = tmp_path_factory.mktemp("placed"), random.Random(0)
    for number in range(300):
        picture = placed(colour := rng.choice(list(COLOURS)), rng.choice(CELLS))
        picture.putpixel((number % 64, number // 64), (250, 250, 250))
        picture.save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(f"a small {colour} square")
    settings = tiny | {
        "decoder.kind": request.param,
        "train.attention_penalty": 0.0,
        "train.epochs": 8,
    }
    return cutline.train(folder, tmp_path_factory.mktemp("looking"), settings=settings)


def test_an_objects_word_attends_to_the_object_wherever_it_is(looking):
    for cell, colour in zip(CELLS, list(COLOURS) * 6, strict=False):
        words = cutline.explain(placed(colour, cell, (128, 64)), looking).words
        assert [word.text for word in words] == ["a", "small", colour, "square"]
        weights = words[2].attention.mean(axis=0)
        assert np.unravel_index(weights.argmax(), (4, 4)) == cell
        assert weights[cell] > 3 / 16


def test_probabilities_and_runners_up_are_those_of_spelling_every_word_on_torch(model, photos):
    folder, cpu, path = ModelFolder.open(model), torch.device("cpu"), next(iter(photos))
    exported = cutline.export_model(model, "fp32")
    words, vocabulary = cutline.explain(path, exported).words, folder.vocabulary
    decoder, pixels = TorchDecoder(folder, cpu, None), cutline.images.load_pixels(path, 32)
    encoded = TorchEncoder(folder, cpu).encode(pixels[None].copy())

    def probability(symbols):
        state, total = decoder.start(*encoded), 0
        for before, symbol in zip([vocabulary.start, *symbols], symbols, strict=False):
            scores, _, state = decoder.step(state, np.array([[before]]))
            total += scores[0, 0, symbol]
        return math.exp(total)

    assert any(len(vocabulary.codes[word.text]) > 1 for word in words)
    codes = {**vocabulary.codes, None: [vocabulary.end]}
    for at, word in enumerate(words):
        said = vocabulary.encode(it.text for it in words[:at])
        chances = {
            it: probability([*said, *code]) / probability(said) for it, code in codes.items()
        }
        assert word.probability == pytest.approx(chances.pop(word.text), rel=1e-3)
        del chances["<unk>"]
        best = sorted(chances, key=lambda it: -chances[it])[:3]
        assert word.runners_up == tuple((it, pytest.approx(chances[it], rel=1e-3)) for it in best)


@needs_chromium
def test_on_the_page_pointing_at_a_word_lights_its_region(run, looking, tmp_path):
    placed("red", (3, 0), (128, 64)).save(picture := tmp_path / "<script>.png")
    ran = run(
        "explain", picture, "--model", looking.model, "--output", tmp_path / "a.html", "--heads"
    )
    assert (ran.status, ran.out, ran.err) == (0, "a small red square\n", "")
    with chromium() as browser, visiting(browser, (tmp_path / "a.html").as_uri()) as page:

        def reds():
            shown = Image.open(io.BytesIO(page.locator("#view-0").screenshot())).convert("RGB")
            assert shown.width == pytest.approx(2 * shown.height, abs=3)
            return np.asarray(shown.resize((4, 4), Image.Resampling.NEAREST))[..., 0]

        assert reds().min() > 200
        page.get_by_role("button", name="red").hover()
        assert reds()[3, 0] > 180 > reds()[0, 3]
        page.mouse.move(0, 0)
        page.get_by_role("button", name="red").focus()
        assert reds()[3, 0] > 180 > reds()[0, 3]
        assert page.locator("h1").inner_text() == "<script>.png"
        assert page.locator(".heads figure").count() in (0, 4)
        assert accessibility_faults(page) == []


def test_the_picture_has_a_lit_tile_for_each_word_and_replaces_no_photo(run, looking, tmp_path):
    placed("blue", (0, 3), (128, 64)).save(picture := tmp_path / "photo.png")
    command = ("explain", picture, "--model", looking.model, "--output")
    assert [run(*command, tmp_path / "a.png").status for _ in range(2)] == [0, 0]
    left, top = (
        attention._GAP + 2 * (attention._TILE + attention._GAP),
        4 * attention._LINE + 2 * attention._GAP,
    )
    tile = Image.open(tmp_path / "a.png").crop((left, top, left + 240, top + 120))
    blues = np.asarray(tile.resize((4, 4), Image.Resampling.NEAREST))[..., 2]
    assert blues[0, 3] > 180 > blues[3, 0]
    assert run(*command, picture).refused("photo.png: is there already")
    assert run(*command, tmp_path / "a.pdf").refused(".png or .html")
    assert run(*command, tmp_path / "b.png", "--font", picture).refused("as a font")


@needs_chromium
def test_words_of_any_script_are_text_on_the_page_and_arabic_runs_from_the_right(model, photos):
    copy = Path(shutil.copytree(model, "copy"))
    vocabulary = (copy / "vocabulary.json").read_text(encoding="utf-8")
    for old, new in {"a": "كلب", "red": "红", "circle": HOSTILE}.items():
        vocabulary = vocabulary.replace(f'"{old}"', json.dumps(new))
    (copy / "vocabulary.json").write_text(vocabulary, encoding="utf-8")
    cutline.explain("photos/000.png", copy, output="a.html")
    with chromium() as browser, visiting(browser, Path("a.html").resolve().as_uri()) as page:
        words = page.locator(".word").all()
        assert [it.inner_text().split("\n")[0] for it in words] == ["كلب", "红", HOSTILE]
        assert words[0].bounding_box()["x"] > words[1].bounding_box()["x"]
        assert page.locator("script").count() == 0


@pytest.mark.skipif(not features.check("raqm"), reason="Pillow has no FriBiDi here")
@pytest.mark.parametrize("text", ["两只狗在雪地上", "كلب في الثلج"])
def test_a_picture_is_lettered_in_a_font_that_has_the_script(text):
    try:
        lettering = Lettering.for_text(text)
    except cutline.CutlineError as error:
        pytest.skip(str(error))
    assert len({bytes(lettering.font.getmask(sign)) for sign in text}) == len(set(text))
    if lettering.is_right_to_left:  # Joined letters are narrower than the same ones apart.
        assert lettering.font.getlength(text) < 0.9 * sum(map(lettering.font.getlength, text))


def test_letters_that_cannot_be_drawn_are_refused_and_never_shown_as_boxes(monkeypatch):
    with pytest.raises(cutline.CutlineError, match="name one with --font"):
        Lettering.for_text("a \U00016fe4\U0001b170\U00018b00\U00030000")
    monkeypatch.setattr(features, "check", lambda name: False)
    with pytest.raises(cutline.CutlineError, match="FriBiDi"):
        Lettering.for_text("كلب")
