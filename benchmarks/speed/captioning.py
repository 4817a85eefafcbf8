"""Pictures a second, from file to text, with the shipped models and beam 3, beside their peers."""

import time
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean

import numpy as np
import peers
from rounds import Contestant, race, rate, show_ratio

import cutline
from cutline.folders import has_picture_suffix, walk
from cutline.images import load_pixels
from cutline.inference.compact import CompactEngine
from cutline.inference.engine import Source
from cutline.inference.onnx_encoder import OnnxEncoder
from cutline.machine import Workers, usable_cores
from cutline.model.folder import ModelFolder
from cutline.options import Speed

_MODELS = ("default", "small")
_BATCH_SIZES = {"cpu": (1, 4, 8, 16), "cuda": (16, 64, 128)}
_PICTURES_A_CORE = 32


def run(asked: Namespace) -> None:
    device, photos = asked.device, enough_of(photos_in(asked.photos))
    default = cutline.Captioner.load(device=device)
    words = fmean(len(it.text.split()) for it in default.caption_many(photos))
    print(f"  {words:.1f} words a caption; the peers say {(tokens := round(words) + 1)} tokens")
    contestants = {
        "BLIP-base": _at_its_best(peers.blip_base(tokens, device), photos, device),
        "ViT-GPT2": _at_its_best(peers.vit_gpt2(tokens, device), photos, device),
        "default --keywords": lambda: len(list(default.caption_many(photos, keywords=10))),
    }
    for model in _MODELS:
        load = partial(cutline.Captioner.load, model, device=device)
        contestants[model] = from_file_to_text(load(), photos)
        contestants[f"{model}'s encoder"] = encoder_alone(Speed(device=device), photos, model)
        contestants[f"{model} --fast"] = from_file_to_text(load(fast=True), 2 * photos)
    rates = race(contestants, asked.rounds, "pictures a second")
    show_ratio("default / with keywords", rates["default"], rates["default --keywords"])
    for model in _MODELS:
        for over, under in (
            (model, "BLIP-base"),
            (model, "ViT-GPT2"),
            (f"{model}'s encoder", model),
            (f"{model} --fast", model),
        ):
            show_ratio(f"{over} / {under}", rates[over], rates[under])
        for fast in (False, True):
            show_where_time_goes(model, Speed(fast=fast, device=device), photos[:16])


def enough_of(photos: Sequence[Path]) -> list[Path]:
    return list(islice(cycle(photos), _PICTURES_A_CORE * usable_cores()))


def from_file_to_text(captioner: cutline.Captioner, photos: Sequence[Path]) -> Contestant:
    list(captioner.caption_many(photos[:4]))
    return lambda: len(list(captioner.caption_many(photos)))


def photos_in(folder: Path) -> list[Path]:
    return [path for path in walk(folder) if has_picture_suffix(path.name)]


def encoder_alone(speed: Speed, photos: Sequence[Path], model: str = "small") -> Contestant:
    """On pixels that are already in memory."""
    encoder = OnnxEncoder.of(ModelFolder.open(model), speed)
    pixels = np.stack([load_pixels(path, encoder.size) for path in photos])
    batches = np.split(pixels, len(pixels) // encoder.batch)
    encoder.encode(batches[0])

    def encode() -> int:
        with Workers(usable_cores()) as workers:
            return sum(len(features) for features, _ in workers.map(encoder.encode, batches))

    return encode


def _at_its_best(peer: peers.Peer, photos: Sequence[Path], device: str) -> Contestant:
    def with_batches_of(size: int, least: int) -> int:
        batch = list(islice(cycle(photos), size))
        return sum(len(peer(batch)) for _ in range(-(-least // size)))

    peer(photos[:1])
    rates = {size: rate(partial(with_batches_of, size, 2)) for size in _BATCH_SIZES[device]}
    print("  a peer's rate by batch size:", {size: round(it, 2) for size, it in rates.items()})
    return partial(with_batches_of, max(rates, key=rates.__getitem__), 4)


def show_where_time_goes(name: str, speed: Speed, photos: Sequence[Path]) -> None:
    """Each stage by itself, on one thread."""
    model = ModelFolder.open(name)
    engine = CompactEngine.on_onnx([model], speed)
    engine.open()
    size = OnnxEncoder.of(model, speed).size
    times = [time.perf_counter()]
    sources = [Source(load_pixels(path, size), None) for path in photos]
    times.append(time.perf_counter())
    encoded = engine.prepare(sources)
    times.append(time.perf_counter())
    engine.caption(encoded)
    shares = np.diff([*times, time.perf_counter()])
    reading, encoding, search = shares / shares.sum()
    name += " --fast" * speed.fast
    print(f"{name}: reading {reading:.0%}, encoder {encoding:.0%}, search {search:.0%}")
