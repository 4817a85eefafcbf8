"""A value of the wrong type is named, anywhere in the public interface, before any work."""

import inspect

import numpy as np
import pytest

import cutline

RESULTS = (
    "Caption",
    "Error",
    "Evaluation",
    "Explanation",
    "Result",
    "Notice",
    "Progress",
    "Scores",
)
NAMES = [it for it in cutline.__all__ if not it.endswith((*RESULTS, "__"))]


@pytest.fixture(scope="module")
def captioner(model):
    return cutline.Captioner.load(model)


@pytest.mark.parametrize("name", [*NAMES, "load", "caption_method", "caption_many"])
def test_every_argument_is_checked(name, captioner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    call = getattr(cutline, name, None) or getattr(captioner, name.removesuffix("_method"))
    parameters = inspect.signature(call).parameters
    needed = {key: "absent" for key, it in parameters.items() if it.default is it.empty}
    for wrong in parameters.keys() - {"image"}:
        with pytest.raises(cutline.CutlineError, match=f"^{wrong} must be"):
            call(**needed | {wrong: object()})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cutline.caption("a.jpg", beam="3"), "beam must be a whole number, not str: '3'"),
        (lambda: cutline.caption("a.jpg", fast="no"), "fast must be True or False"),
        (lambda: cutline.caption("a.jpg", ["default", 7]), r"model\[1\] must be a path, not int"),
        (lambda: cutline.caption("a.jpg", search={"n_best": 2}), "must be a SearchOptions"),
        (lambda: cutline.SearchOptions(n_best=2.5), "n_best must be a whole number"),
        (lambda: cutline.evaluate("data", backend="trch"), "one of onnx, torch, not 'trch'"),
    ],
)
def test_the_message_names_the_argument_and_what_it_takes(call, message):
    with pytest.raises(cutline.CutlineError, match=message):
        call()


def test_whatever_acts_as_the_right_type_is_taken(captioner, model, photos):
    search = cutline.SearchOptions(n_best=2.0, length_penalty=np.float32(0.5), opening=None)
    said = captioner.caption_many(np.array(list(photos)), beam=np.int64(2), search=search)
    assert [(it.text, len(it.alternatives)) for it in said] == [(it, 1) for it in photos.values()]
    assert cutline.caption(next(iter(photos)), (it for it in [model]), fast=0).text


def test_captions_and_errors_say_which_input_they_belong_to(captioner, photos):
    given, errors = [b"xx", *list(photos)[:2], b"", np.zeros((8, 8, 3), np.uint8)], []
    said = list(captioner.caption_many(given, on_error=errors.append))
    assert ([it.index for it in said], [it.index for it in errors]) == ([1, 2, 4], [0, 3])
    assert str(errors[1]) == "images[3]: the file is empty"
    with pytest.raises(cutline.ImageError) as raised:
        list(captioner.caption_many(given[1:]))
    assert raised.value.index == 2
