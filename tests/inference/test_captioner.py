import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cutline
from cutline import Captioner, CutlineError, ImageError


def test_a_path_bytes_an_image_and_an_array_get_one_caption(model, photos):
    path, text = next(iter(photos.items()))
    with Image.open(path) as image:
        given = [path, Path(path), Path(path).read_bytes(), image, np.asarray(image)]
        captions = [Captioner.load(model).caption(it) for it in given]
    assert {it.text for it in captions} == {text} == {cutline.caption(path, model).text}
    assert [it.file_name for it in captions] == [path, path, None, None, None]
    assert -2 < captions[0].score < 0


def test_embeddings_find_a_pictures_copy_and_are_the_same_one_by_one(model, photos):
    captioner, errors = Captioner.load(model), []
    library = np.stack(list(captioner.embed_many(["no.png", *photos], on_error=errors.append)))
    assert (len(library), library.dtype, [it.index for it in errors]) == (9, np.float32, [0])
    assert np.linalg.norm(library, axis=1) == pytest.approx(1, abs=1e-5)
    for at, path in enumerate(photos):
        assert captioner.embed(path) == pytest.approx(library[at], abs=1e-5)
        assert (library @ captioner.embed(Path(path).read_bytes())).argmax() == at
    with pytest.raises(ImageError, match=r"no\.png"):
        captioner.embed("no.png")
    with pytest.raises(CutlineError, match="use embed for one"):
        captioner.embed_many(path)


def test_many_equal_one_by_one_and_are_read_lazily(model, photos):
    captioner, paths = Captioner.load(model), iter(list(photos) * 10)
    many = captioner.caption_many(paths)
    for path in photos:
        one, other = captioner.caption(path), next(many)
        assert (one.text, one.score) == (other.text, pytest.approx(other.score, abs=1e-4))
    assert len(list(paths)) > 50


def test_a_broken_picture_raises_in_its_turn_or_goes_to_on_error(model, photos):
    captioner, (first, second, *_) = Captioner.load(model), photos
    captions = captioner.caption_many([first, b"junk", second])
    assert next(captions).file_name == first
    with pytest.raises(ImageError):
        next(captions)
    errors = []
    kept = captioner.caption_many([first, "gone.jpg", second], on_error=errors.append)
    assert [it.file_name for it in kept] == [first, second]
    assert [str(it) for it in errors] == ["gone.jpg: no such file or folder"]


def test_misuse_is_explained(model):
    with pytest.raises(CutlineError, match="use caption for one"):
        Captioner.load(model).caption_many("dog.jpg")
    with pytest.raises(CutlineError, match="beam must be from 1 to 64"):
        Captioner.load(model).caption("dog.jpg", beam=0)


def test_a_pickle_is_small_and_a_worker_opens_the_model_once(model, photos):
    stored = pickle.dumps(Captioner.load(model))
    assert len(stored) < 500
    assert pickle.loads(stored) is pickle.loads(stored)
    path, text = next(iter(photos.items()))
    assert pickle.loads(stored).caption(path).text == text


def test_what_version_0_1_pickled_still_loads(model, photos):
    stored = (
        "(ccutline.runtime.captioner\n_reopen\n((cpathlib\nPath\n(V{}\ntRt"
        "ccopy_reg\n_reconstructor\np0\n(ccutline.runtime.speed\nSpeed\nc__builtin__\nobject\np1\nNtR"
        "(dVprecision\nVauto\nsVfast\nI00\nsVdevice\nVauto\nsbtR"
        "g0\n(ccutline.runtime.engine\nCaption\ng1\nNtR(dVtext\nVa cat\nsVscore\nF-1.5\n"
        "sVfile_name\nVa.jpg\nsValternatives\n(tsVconfidence\nF0.0\nsbt."
    )
    captioner, caption = pickle.loads(stored.format(model.as_posix()).encode())
    assert caption == cutline.Caption("a cat", -1.5, "a.jpg")
    path, text = next(iter(photos.items()))
    assert captioner.caption(path).text == text


def test_the_dask_example_captions_on_a_local_cluster(model, photos, monkeypatch, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "dask_cluster.py"))
    monkeypatch.setattr(sys, "argv", ["dask_cluster.py", "photos", str(model)])
    example["main"]()
    expected = [f"{path}\t{cutline.caption(path, model).text}" for path in photos]
    assert capsys.readouterr().out.splitlines() == expected
