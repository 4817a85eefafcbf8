"""Pictures of shapes in colours, and a tiny encoder that can see them."""

import csv
import json
import random

from PIL import Image, ImageDraw

COLOURS = {"red": (220, 30, 30), "green": (30, 170, 50), "blue": (40, 60, 220)}
SHAPES = ("circle", "square", "cross")
SIDE = 32

# A base of 4 makes even this vocabulary use codes of one symbol and of two.
TINY = {
    "encoder.image_size": SIDE,
    "encoder.grid": 4,
    "text.base": 4,
    "decoder.hidden": 64,
    "decoder.embedding": 16,
    "decoder.attention": 32,
    "decoder.heads": 4,
    "decoder.layers": 1,
    "decoder.feed_forward": 64,
    "decoder.dropout": 0.05,
    "self_critical.epochs": 0,
    "search.no_repeat": 0,
    "search.length_penalty": 0.0,
    "train.min_validation": 0,
    "train.epochs": 12,
    "train.batch_size": 12,
    "train.learning_rate": 0.01,
    "train.precision": "float32",
}


def flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def draw(colour, shape, rng):
    image = Image.new("RGB", (2 * SIDE, 2 * SIDE), (rng.randint(240, 255),) * 3)
    x, y, r = SIDE + rng.randint(-3, 3), SIDE + rng.randint(-3, 3), rng.randint(23, 27)
    fill = tuple(value + rng.randint(-20, 20) for value in COLOURS[colour])
    pen = ImageDraw.Draw(image)
    if shape == "cross":
        pen.rectangle((x - r, y - 6, x + r, y + 6), fill=fill)
        pen.rectangle((x - 6, y - r, x + 6, y + r), fill=fill)
    elif shape == "circle":
        pen.ellipse((x - r, y - r, x + r, y + r), fill=fill)
    else:
        pen.rectangle((x - r, y - r, x + r, y + r), outline=fill, width=3)
    return image


def draw_many(folder, count, seed):
    """Saves the pictures, and returns each one's caption by its name."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, captions = random.Random(seed), {}
    for number in range(count):
        colour, shape = list(COLOURS)[number % 3], SHAPES[number // 3 % 3]
        draw(colour, shape, rng).save(folder / f"{number:03}.png")
        captions[f"{number:03}.png"] = f"a {colour} {shape}"
    return captions


def drawn_corpus(folder, count, change=lambda captions: captions):
    captions = draw_many(folder, count, seed=1)
    with (folder / "captions.csv").open("w", newline="", encoding="utf-8") as file:
        rows = zip(captions, change(list(captions.values())), strict=True)
        csv.writer(file).writerows([("image", "caption"), *rows])
    return folder


def save_tiny_encoder(folder, **changes):
    """DINOv2's architecture on random weights, so that its real loading code runs, offline."""
    import torch
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(
        hidden_size=48, num_hidden_layers=1, num_attention_heads=2, mlp_ratio=1, patch_size=8,
        image_size=48, initializer_range=0.2, **changes,
    )  # fmt: skip
    Dinov2Model(config).save_pretrained(folder)
    return folder


def save_tiny_resnet(folder):
    """A small timm model as the hub would give it, briefly pretrained on drawings."""
    import numpy as np
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    arguments, rng = {"output_stride": 8, "zero_init_last": False}, random.Random(0)
    network = timm.create_model("test_resnet", **arguments)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(40):
        drawn = [draw(c, shape, rng).resize((SIDE, SIDE)) for c in COLOURS for shape in SHAPES]
        logits = network(torch.from_numpy(np.stack(drawn)).permute(0, 3, 1, 2) / 127.5 - 1)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, torch.arange(9)).backward()
        optimiser.step()
    save_file(
        {k: it.contiguous() for k, it in network.state_dict().items()}, folder / "model.safetensors"
    )
    config = {"architecture": "test_resnet", "num_features": network.num_features}
    config |= {"model_args": arguments, "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3}}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def linear_profile():
    """An ICC profile with sRGB's colours in the order green, blue, red, and no gamma."""

    def xyz(*values):
        return b"XYZ \0\0\0\0" + b"".join(round(it * 65536).to_bytes(4) for it in values)

    white, straight = xyz(0.9642, 1, 0.8249), b"curv" + bytes(8)
    tags = {
        b"rXYZ": xyz(0.3851, 0.7169, 0.0971),
        b"gXYZ": xyz(0.1431, 0.0606, 0.7139),
        b"bXYZ": xyz(0.4360, 0.2225, 0.0139),
        b"wtpt": white,
    } | dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), straight)
    table, body, start = b"", b"", 132 + 12 * len(tags)
    for name, content in tags.items():
        table += name + (start + len(body)).to_bytes(4) + len(content).to_bytes(4)
        body += content
    head = (
        (start + len(body)).to_bytes(4) + bytes(4) + b"\2\x10\0\0mntrRGB XYZ " + bytes(12) + b"acsp"
    )
    return (
        (head.ljust(68, b"\0") + white[8:]).ljust(128, b"\0") + len(tags).to_bytes(4) + table + body
    )


def in_linear_profile(image):
    """The same colours under `linear_profile`, by sRGB's own formula."""
    shares = [it / 255 for it in range(256)]
    light = [it / 12.92 if it <= 0.04045 else ((it + 0.055) / 1.055) ** 2.4 for it in shares]
    red, green, blue = image.point([round(255 * it) for it in light] * 3).split()
    twin = Image.merge("RGB", (green, blue, red))
    twin.info["icc_profile"] = linear_profile()
    return twin
