"""The review page, in real Chromium, by keyboard alone."""

import re
from pathlib import Path

import pytest
from browsing import accessibility_faults, chromium, needs_chromium, visiting
from drawing import draw_many
from layouts import put
from playwright.sync_api import expect
from serving import cutline_process

import cutline
from cutline.writers.verdicts import Verdicts

pytestmark = needs_chromium
expect.set_options(timeout=60_000)

MARKUP = '<img src=x onerror="alert(1)">'
SERVER_GONE = ("ERR_CONNECTION_REFUSED", "ERR_CONNECTION_RESET", "ERR_EMPTY_RESPONSE")


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def fill_in(page, one_field, the_next):
    page.keyboard.type(one_field)
    page.keyboard.press("Tab")
    page.keyboard.type(the_next)


def sidecars_in(folder):
    return {f"{it.stem}.png": it.read_text().strip() for it in folder.glob("*.txt")}


def test_corrections_by_keyboard_survive_a_kill_and_are_learned(
    browser, model, tmp_path, run, monkeypatch
):
    truth = draw_many(data := tmp_path / "photos", 45, seed=4)
    expected = {name: f"A {text[2:]}." for name, text in truth.items()}
    for name, text in (expected | {"001.png": MARKUP}).items():
        if name not in ("030.png", "031.png"):
            put((data / name).with_suffix(".txt"), text + "\n")

    with (
        cutline_process("review", data, "--no-model", "--port", 0) as server,
        visiting(browser, server.url, SERVER_GONE) as page,
    ):
        name, status = page.locator("#name"), page.locator("#status")
        expect(name).to_have_text("030.png")  # The missing come first.
        press(page, "Enter")
        expect(status).to_contain_text("There is no caption to accept")
        press(page, "e")
        page.keyboard.type(expected["030.png"])
        press(page, "Enter", "x", "Escape", "d", "Enter")
        expect(page.get_by_role("textbox")).to_have_value(MARKUP)
        press(page, "e", "Control+a")
        page.keyboard.type(expected["001.png"])
        press(page, "PageDown", "Escape", "d", "u")
        expect(status).to_have_text("Undid the change to 002.png.")
        del expected["031.png"]

        press(page, "/")
        page.keyboard.type("red -circle")
        press(page, "Enter", "Shift+ArrowDown", "r")
        fill_in(page, "a red", "a pink")
        expect(page.locator("#matches")).to_have_text("This changes 2 pictures.")
        press(page, "Enter")
        expect(status).to_have_text("Replaced in 2 pictures.")
        assert sidecars_in(data) == expected | {
            "003.png": "A pink square.",
            "006.png": "A pink cross.",
        }
        press(page, "Control+z")
        expect(status).to_have_text("Undid the change to 2 pictures.")
        assert sidecars_in(data) == expected
        press(page, "Escape", "/", "Escape", "r")
        fill_in(page, "red", "crimson\n")
        expect(status).to_have_text("Replaced in 15 pictures.")
        expected = {name: text.replace("red", "crimson") for name, text in expected.items()}

        press(page, "/")
        page.keyboard.type("name:044\ne Half")
        server.kill()
        server.wait()
        assert sidecars_in(data) == expected
        verdicts = [Verdicts().of(data / f"{number:03}.png") for number in (0, 1, 2, 3, 31)]
        states = [it and it.state for it in verdicts]
        assert states == ["corrected", "corrected", None, "replaced", "decorative"]

        page.keyboard.type(" done.\n")
        expect(page.locator("#offline")).to_contain_text("1 change will be saved")
        port = server.url.rpartition(":")[2]
        with cutline_process("review", data, "--no-model", "--port", port):
            expect(status).to_have_text("Saved 044.png.")
            expect(page.locator("#offline")).to_be_hidden()
        assert (data / "044.txt").read_text() == expected["044.png"] + " Half done.\n"

    monkeypatch.setattr("cutline.model.folder._SHIPPED", {"default": model})
    settings = ("--set", "train.epochs=12", "--set", "train.learning_rate=0.01")
    ran = run("train", data, "--from", "default", "--out", tmp_path / "mine", *settings)
    assert ran.status == 0, ran.err
    draw_many(tmp_path / "new", 1, seed=9)
    assert cutline.caption(tmp_path / "new/000.png").text == "a red circle"
    assert cutline.caption(tmp_path / "new/000.png", tmp_path / "mine").text == "A crimson circle."


def test_the_model_orders_and_suggests_and_a_conflict_keeps_both_texts(browser, model, photos, run):
    flags = ("--format", "sidecar", "--min-confidence", 0, "--prefix", "ohwx, ")
    assert run("caption", "photos", "--model", model, *flags).status == 0
    put(Path("photos/000.tags"), "red, round")
    sure = {it.file_name: it for it in cutline.Captioner.load(model).caption_many(photos)}
    with (
        cutline_process("review", "photos", "--model", model, "--port", 0, token="t0") as server,
        visiting(browser, server.url, ["401"], viewport={"width": 1280, "height": 800}) as page,
    ):
        expect(page.locator("#token")).to_be_focused()
        page.keyboard.type("wrong\n")
        expect(page.locator("#status")).to_have_text("That isn’t this server’s token.")
        page.keyboard.type("t0\n")
        states = page.locator("#list .state")
        expect(states).to_have_text([re.compile(r"\d\.\d\d")] * 9)
        page.reload()
        expect(states).to_have_count(9)
        by_confidence = sorted(photos, key=lambda it: round(sure[it].confidence, 3))
        names = [Path(it).name for it in by_confidence]
        assert page.locator("#list .name").all_inner_texts() == names

        sidecar, box = Path(by_confidence[0]).with_suffix(".txt"), page.get_by_role("textbox")
        second = page.locator("#others bdi").first.inner_text()
        assert re.fullmatch(r"ohwx, a .*\.", second)
        assert second != sidecar.read_text().strip()
        press(page, "1")
        expect(page.locator("#status")).to_contain_text("Saved")
        assert sidecar.read_text() == second + "\n"

        page.keyboard.type("e Mine.")
        put(sidecar, "Theirs.\n")
        press(page, "Enter")
        expect(page.locator("#unsaved")).to_be_visible()
        press(page, "Escape", "n")
        expect(page.locator("#trouble")).to_contain_text("now says “Theirs.”")
        expect(box).to_have_value(second + " Mine.")
        assert sidecar.read_text() == "Theirs.\n"
        assert accessibility_faults(page) == []
        press(page, "Enter")
        expect(page.locator("#status")).to_contain_text("Saved")
        assert sidecar.read_text() == second + " Mine.\n"

        page.keyboard.type("/keyword:round\n")
        expect(page.locator("#keywords li")).to_have_text(["red", "round"])
        expect(page.locator("#photo")).to_be_visible()
        page.emulate_media(color_scheme="dark")
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert accessibility_faults(page) == []
        page.keyboard.type("rohwx")
        assert accessibility_faults(page) == []
