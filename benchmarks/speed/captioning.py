"""Pictures a second, from file to text, with a shipped model and beam 3."""

import time
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean

import numpy as np
import peers
import torch
from PIL import Image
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

# The speeds in docs/benchmarks.md are of this one's encoder. Two operations for each product in
# it: 12 blocks over 257 tokens of 384 channels.
_MODEL = "small"
_ENCODER_OPERATIONS = 2 * (12 * (12 * 384 + 2 * 257) * 384 * 257 + 256 * 588 * 384)
_BATCH_SIZES = {"cpu": (1, 4, 8, 16), "cuda": (16, 64, 128)}
_PICTURES_A_CORE = 32


def run(asked: Namespace) -> None:
    device, count = asked.device, _PICTURES_A_CORE * usable_cores()
    originals = photos_in(asked.photos)
    photos = list(islice(cycle(originals), count))
    large = list(islice(cycle(_twelve_megapixels(originals[:16], asked.scratch)), count))
    load = partial(cutline.Captioner.load, _MODEL, device=device)
    usual, fp32, fast = load(), load(precision="fp32"), load(fast=True)
    default = cutline.Captioner.load(device=device)
    words = fmean(len(it.text.split()) for it in usual.caption_many(photos))
    print(f"  {words:.1f} words a caption; the peers say {(tokens := round(words) + 1)} tokens")

    def ours(captioner: cutline.Captioner, paths: Sequence[Path]) -> Contestant:
        list(captioner.caption_many(paths[:4]))
        return lambda: len(list(captioner.caption_many(paths)))

    rates = race(
        {
            "BLIP-base": _at_its_best(peers.blip_base(tokens, device), photos, device),
            "ViT-GPT2": _at_its_best(peers.vit_gpt2(tokens, device), photos, device),
            "12 megapixels": ours(usual, large),
            "cutline": ours(usual, photos),
            "default": ours(default, photos),
            "default, with keywords": lambda: len(list(default.caption_many(photos, keywords=10))),
            "its encoder alone": encoder_alone(Speed(device=device), photos),
            "--fast": ours(fast, 3 * photos),
            "--precision fp32": ours(fp32, photos),
            "the fp32 encoder alone": encoder_alone(Speed("fp32", device=device), photos),
            "torch's products": partial(_products_worth_encoders, device),
            "NumPy's products": partial(_products_worth_encoders, None),
        },
        asked.rounds,
        "pictures a second",
    )
    rates["matrix products"] = list(map(max, rates["torch's products"], rates["NumPy's products"]))
    for over, under in (
        ("torch's products", "matrix products"),
        ("cutline", "BLIP-base"),
        ("cutline", "ViT-GPT2"),
        ("default", "BLIP-base"),
        ("default", "default, with keywords"),
        ("its encoder alone", "cutline"),
        ("its encoder alone", "the fp32 encoder alone"),
        ("--fast", "--precision fp32"),
        ("12 megapixels", "cutline"),
        ("the fp32 encoder alone", "matrix products"),
        ("its encoder alone", "matrix products"),
    ):
        show_ratio(f"{over} / {under}", rates[over], rates[under])
    for name, speed, paths in (
        ("cutline", Speed(device=device), photos),
        ("--fast", Speed(fast=True, device=device), photos),
        ("12 megapixels", Speed(device=device), large),
    ):
        _show_where_time_goes(name, speed, paths[:16])


def photos_in(folder: Path) -> list[Path]:
    return [path for path in walk(folder) if has_picture_suffix(path.name)]


def encoder_alone(speed: Speed, photos: Sequence[Path]) -> Contestant:
    """On pixels that are already in memory."""
    encoder = OnnxEncoder.of(ModelFolder.open(_MODEL), speed)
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


def _products_worth_encoders(device: str | None) -> float:
    """Large float32 products, counted in pictures: the encoder's rate if it lost nothing."""
    size, times = (8192, 32) if device == "cuda" else (2048, 16)
    matrix = torch.ones(size, size, device=device) if device else np.ones((size, size), np.float32)
    for _ in range(times):
        float((matrix @ matrix)[0, 0])
    return times * 2 * size**3 / _ENCODER_OPERATIONS


def _twelve_megapixels(photos: Sequence[Path], folder: Path) -> list[Path]:
    """Enlarged, with a sensor's noise so that the files are as large as a phone's."""
    noise = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1)).astype(np.int16)
    paths = [folder / f"large-{number}.jpg" for number in range(len(photos))]
    for photo, path in zip(photos, paths, strict=True):
        enlarged = np.asarray(Image.open(photo).convert("RGB").resize((4000, 3000)))
        Image.fromarray((enlarged + noise).clip(0, 255).astype(np.uint8)).save(path, quality=92)
    print(f"  a large JPEG is {fmean(path.stat().st_size for path in paths) / 1e6:.1f} MB")
    return paths


def _show_where_time_goes(name: str, speed: Speed, photos: Sequence[Path]) -> None:
    """Each stage by itself, on one thread."""
    model = ModelFolder.open(_MODEL)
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
    print(f"{name}: reading {reading:.0%}, encoder {encoding:.0%}, search {search:.0%}")
