"""What int8 gains and large photos cost, with `small`; and how near its encoder is to the peak."""

from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from captioning import encoder_alone, enough_of, from_file_to_text, photos_in, show_where_time_goes
from PIL import Image
from rounds import race, show_ratio

import cutline
from cutline.options import Speed

# Two operations for each product in it: 12 blocks over 257 tokens of 384 channels.
_ENCODER_OPERATIONS = 2 * (12 * (12 * 384 + 2 * 257) * 384 * 257 + 256 * 588 * 384)


def run(asked: Namespace) -> None:
    device, photos = asked.device, enough_of(photos_in(asked.photos))
    large = enough_of(_twelve_megapixels(photos[:16], asked.scratch))
    captioner = cutline.Captioner.load("small", device=device)
    rates = race(
        {
            "small photos": from_file_to_text(captioner, photos),
            "12 megapixels": from_file_to_text(captioner, large),
            "the encoder": encoder_alone(Speed(device=device), photos),
            "the fp32 encoder": encoder_alone(Speed("fp32", device=device), photos),
            "torch's products": partial(_products_worth_encoders, device),
            "NumPy's products": partial(_products_worth_encoders, None),
        },
        asked.rounds,
        "pictures a second",
    )
    rates["matrix products"] = list(map(max, rates["torch's products"], rates["NumPy's products"]))
    for over, under in (
        ("12 megapixels", "small photos"),
        ("the encoder", "the fp32 encoder"),
        ("the fp32 encoder", "matrix products"),
    ):
        show_ratio(f"{over} / {under}", rates[over], rates[under])
    show_where_time_goes("small", Speed(device=device), large[:16])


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
