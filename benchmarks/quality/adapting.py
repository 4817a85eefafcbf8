"""`train --from` on 300 pictures with one caption each, against the other things one could do."""

import math
import random
import time
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from showing import show_scores

import cutline
from cutline.corpus.pictures import content_of
from cutline.corpus.reader import read_corpus
from cutline.images import load_pixels
from cutline.inference.confidence import unit_rows
from cutline.inference.onnx_encoder import OnnxEncoder
from cutline.model.folder import ModelFolder
from cutline.options import Speed

_LEARNED, _TESTED = 300, 500
_COLOURS = ("red", "green", "blue", "yellow", "purple")
# Corners, and the length of every other spoke.
_SHAPES = {
    "pentagon": (5, 1), "rhombus": (4, 0.55), "pentagram": (10, 0.4), "cogwheel": (28, 0.75),
    "trigon": (3, 1),
}  # fmt: skip

Captioned = Mapping[Path, Sequence[str]]


def run(asked: Namespace) -> None:
    assert not _SHAPES.keys() & ModelFolder.open(asked.model).vocabulary.codes.keys()
    for name, (learned, tested) in corpora(asked).items():
        print(name)
        _compare(next(iter(learned)).parent, learned, tested, asked.model)


def corpora(asked: Namespace) -> dict[str, tuple[Captioned, Captioned]]:
    flickr = asked.data / "flickr8k"
    reading = cutline.ReadOptions(images=flickr, splits=flickr)
    chinese = read_corpus(asked.data / "flickr8k-zh", reading)
    drawn = _drawn(asked.scratch / "drawn", _LEARNED, "train")
    photos = {}
    for name, split, count in (("zh", "train", _LEARNED), ("zh-test", asked.split, _TESTED)):
        (folder := asked.scratch / name).mkdir()
        examples = random.Random(0).sample(list(chinese.split(split)), count)
        photos[name] = {folder / Path(it.name).name: it.captions for it in examples}
        for path, example in zip(photos[name], examples, strict=True):
            path.write_bytes(content_of(example))
    for path, captions in (*drawn.items(), *photos["zh"].items()):
        path.with_suffix(".txt").write_text(captions[0], encoding="utf-8")
    return {
        "drawn": (drawn, _drawn(asked.scratch / "drawn-test", _TESTED, asked.split)),
        "Chinese": (photos["zh"], photos["zh-test"]),
    }


def _drawn(folder: Path, count: int, seed: str) -> Captioned:
    folder.mkdir()
    rng, captions = random.Random(seed), {}
    for number in range(count):
        picture, names = Image.new("RGB", (224, 224), (rng.randint(230, 255),) * 3), []
        for x, y in rng.choice([[(60, 112), (164, 112)], [(112, 60), (112, 164)]]):
            colour, shape = rng.choice(_COLOURS), rng.choice(list(_SHAPES))
            (corners, inner), size, turn = _SHAPES[shape], rng.uniform(36, 48), rng.random()
            middle = complex(x + rng.uniform(-8, 8), y + rng.uniform(-8, 8))
            points = [
                middle + size * inner ** (at % 2) * math.e ** (2j * math.pi * (turn + at / corners))
                for at in range(corners)
            ]
            ImageDraw.Draw(picture).polygon([(it.real, it.imag) for it in points], colour)
            names.append(f"a {colour} {shape}")
        picture.save(path := folder / f"{number}.png")
        captions[path] = [(" above " if x == 112 else " beside ").join(names)]
    return captions


def _compare(data: Path, learned: Captioned, tested: Captioned, model: str) -> None:
    def said_by(model: str | Path) -> dict[str, str]:
        captions = cutline.Captioner.load(model).caption_many(tested)
        return {path.name: it.text for path, it in zip(tested, captions, strict=True)}

    began = time.perf_counter()
    adapted = cutline.train(data, f"{data}-adapted", from_model=model).model
    epochs = len(cutline.info(adapted)["training"]["epochs"])
    print(f"  adapting took {epochs} epochs and {time.perf_counter() - began:.0f} s")
    ours, references = said_by(adapted), {path.name: list(it) for path, it in tested.items()}
    show_scores("adapted", cutline.score(ours, references))
    for name, theirs in {
        "from nothing": said_by(cutline.train(data, f"{data}-new").model),
        "unadapted": said_by(model),
        "the nearest picture's caption": _copied(learned, tested, model),
    }.items():
        show_scores(name, cutline.score(theirs, references, baseline=ours))


def _copied(learned: Captioned, tested: Captioned, model: str) -> dict[str, str]:
    """Nearest by the cosine of the encoder's whole output: the grid, and the embedding."""
    encoder = OnnxEncoder.of(ModelFolder.open(model), Speed())

    def encoded(paths: Captioned) -> np.ndarray:
        pixels = np.stack([load_pixels(path, encoder.size) for path in paths])
        parts = (it.reshape(len(paths), -1) for it in encoder.encode(pixels, alone=True))
        return np.hstack(list(map(unit_rows, parts)))

    texts, nearest = list(learned.values()), (encoded(tested) @ encoded(learned).T).argmax(axis=1)
    return {path.name: texts[at][0] for path, at in zip(tested, nearest, strict=True)}
