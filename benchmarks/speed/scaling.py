"""A whole `cutline train` of one epoch, on a corpus and on ten times as much.

The pictures are noise, and the captions the corpus's. The networks are toys, so that their work
hides no growth elsewhere; but a picture's features are as large as the default encoder's.
"""

import json
from argparse import Namespace
from pathlib import Path

import numpy as np
from measuring import CUTLINE, Measured, measure
from PIL import Image
from transformers import Dinov2Config, Dinov2Model

from cutline.corpus.examples import Corpus
from cutline.corpus.reader import read_corpus

_TOY = {
    "encoder.image_size": 16, "encoder.grid": 2, "decoder.hidden": 16, "decoder.embedding": 8,
    "decoder.attention": 8, "decoder.heads": 1, "text.max_words": 12, "train.epochs": 1,
    "self_critical.epochs": 0, "train.batch_size": 320, "decoder.layers": 1,
    "decoder.feed_forward": 16, "encoder.early_layer": 1,
}  # fmt: skip


def run(asked: Namespace) -> None:
    config = Dinov2Config(
        hidden_size=384, num_hidden_layers=1, mlp_ratio=1, patch_size=2, image_size=16
    )
    Dinov2Model(config).save_pretrained(asked.scratch / "encoder")
    corpus = read_corpus(asked.corpus)
    _train(corpus, 100, asked)  # The first run also traces the encoder.
    few, once, tenfold = (
        _train(corpus, count, asked)
        for count in (101, *(n * len(corpus.examples) for n in (1, 10)))
    )
    print(f"ten times the pictures: {tenfold.seconds / once.seconds:.1f} times the time")
    beyond = (tenfold.seconds - few.seconds) / (once.seconds - few.seconds)
    print(f"  and {beyond:.1f} times the time beyond the smallest run's")
    print(f"ten times the pictures: {tenfold.megabytes / once.megabytes:.2f} times the peak memory")


def _train(corpus: Corpus, count: int, asked: Namespace) -> Measured:
    folder: Path = asked.scratch / f"corpus-{count}"
    folder.mkdir()
    random = np.random.default_rng(count)
    with (folder / "metadata.jsonl").open("w") as file:
        for number in range(count):
            Image.fromarray(random.integers(0, 256, (16, 16, 3), np.uint8)).save(
                folder / f"{number}.jpg"
            )
            for text in corpus.examples[number % len(corpus.examples)].captions:
                print(json.dumps({"file_name": f"{number}.jpg", "text": text}), file=file)
    settings = _TOY | {"encoder.name": asked.scratch / "encoder"}
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    out = asked.scratch / f"model-{count}"
    ran = measure(*CUTLINE, "train", folder, "--out", out, "--device", asked.device, *flags)
    print(f"  {count:,} pictures: {ran.seconds:.0f} s, {ran.megabytes:,.0f} MB", flush=True)
    return ran
