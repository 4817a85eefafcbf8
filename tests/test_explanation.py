import io
import math
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from browsing import accessibility_faults, chromium, needs_chromium, visiting
from drawing import COLOURS, save_tiny_encoder
from editing import reworded
from PIL import Image, ImageDraw, features

import cutline
from cutline.model.folder import ModelFolder
from cutline.networks.torch_engine import TorchDecoder, TorchEncoder
from cutline.report import heatmaps as attention
from cutline.report.heatmaps import Lettering

CELLS = [(row, column) for row in range(4) for column in range(4)]
HOSTILE = "<script>alert(1)</script>"


def placed(colour, cell, size=(64, 64), seed=0):
    """A small square in a white frame, on tiles of its own colours: only looking at it tells."""
    tiles = random.Random(seed).choices(list(COLOURS.values()), k=16)
    picture = Image.fromarray(np.uint8(tiles).reshape(4, 4, 3).repeat(16, 0).repeat(16, 1))
    corner = (16 * cell[1], 16 * cell[0], 16 * cell[1] + 15, 16 * cell[0] + 15)
    ImageDraw.Draw(picture).rectangle(corner, COLOURS[colour], "white", width=2)
    return picture.resize(size, Image.Resampling.NEAREST)


def lit_cells(shown):
    """Those that keep most of their brightness."""
    middles = np.asarray(shown.convert("RGB").resize((4, 4), Image.Resampling.NEAREST))
    return [cell for cell in CELLS if middles[cell].max() > 140]


def trained_to_look(folder, tiny, kind, opening):
    """On pictures whose one object may be anywhere, over an encoder that mixes no cells."""
    rng = random.Random(0)
    for number in range(1, 600):
        colour, cell = rng.choice(list(COLOURS)), rng.choice(CELLS)
        placed(colour, cell, seed=number).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(f"{opening} {colour} square")
    encoder = save_tiny_encoder(folder / ".encoder", layerscale_value=0.0)
    settings = tiny | {"decoder.kind": kind, "encoder.name": encoder, "text.base": 16}
    settings |= {"train.attention_penalty": 0.0, "train.epochs": 6}
    return cutline.train(folder, folder / ".run", settings=settings)


def assert_looks_at_the_object(model):
    for seed, (cell, colour) in enumerate(zip(CELLS, list(COLOURS) * 6, strict=False), start=1000):
        word = cutline.explain(placed(colour, cell, (128, 64), seed), model).words[-2]
        weights = word.attention.mean(axis=0)
        assert (word.text, np.unravel_index(weights.argmax(), (4, 4))) == (colour, cell)
        assert weights[cell] > 1.5 / 16


@pytest.fixture(scope="module")
def looking(tmp_path_factory, tiny):
    return trained_to_look(tmp_path_factory.mktemp("placed"), tiny, "transformer", "a small")


def test_an_objects_word_attends_to_the_object_wherever_it_is(looking):
    assert_looks_at_the_object(looking)


def test_so_it_does_in_comic(tmp_path, tiny):
    """An LSTM may look at any earlier word and remember, so this caption gives it none."""
    assert_looks_at_the_object(trained_to_look(tmp_path, tiny, "comic", "a"))


def test_a_decoder_that_does_not_attend_says_so(run, shapes, tiny, tmp_path):
    settings = tiny | {"decoder.kind": "show-tell", "train.epochs": 1}
    model = cutline.train(shapes, tmp_path / "run", settings=settings).model
    ran = run("explain", shapes / "000.png", "--model", model, "--output", tmp_path / "a.html")
    assert (ran.status, "doesn't attend" in ran.err) == (0, True)
    assert "t attend" in (tmp_path / "a.html").read_text(encoding="utf-8")
    assert {it.attention for it in cutline.explain(shapes / "000.png", model).words} == {None}


def test_probabilities_and_runners_up_are_those_of_spelling_every_word_on_torch(lower_case, photos):
    folder, cpu, path = ModelFolder.open(lower_case), torch.device("cpu"), next(iter(photos))
    exported = cutline.export_model(lower_case, "fp32")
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

        def lit():
            shown = Image.open(io.BytesIO(page.locator("#view-0").screenshot())).convert("RGB")
            assert shown.width == pytest.approx(2 * shown.height, abs=3)
            return lit_cells(shown)

        assert lit() == CELLS
        page.get_by_role("button", name="red").hover()
        assert lit() == [(3, 0)]
        page.mouse.move(0, 0)
        page.get_by_role("button", name="red").focus()
        assert lit() == [(3, 0)]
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
    assert lit_cells(tile) == [(0, 3)]
    assert run(*command, picture).refused("photo.png: is there already")
    assert run(*command, tmp_path / "a.pdf").refused(".png or .html")
    assert run(*command, tmp_path / "b.png", "--font", picture).refused("as a font")


@needs_chromium
def test_words_of_any_script_are_text_on_the_page_and_arabic_runs_from_the_right(model, photos):
    copy = reworded(model, "copy", {"a": "كلب", "red": "红", "circle": HOSTILE})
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
